"""Small tables for reading, each from one experiment's results. `Study.summary` applies them."""

from typing import Any

import pandas as pd

from ..analysis import paper, verdicts
from ..analysis.results import View
from ..plots import style


def largest(view: View) -> pd.DataFrame:
    """The test scores of one network, and of each method at the largest M."""
    table = view.scores().eval("mflops = flops / 1e6")
    rows = pd.concat([table.head(1).assign(method="one network"), _last(table)])
    digits = {"error_pct": 2, "nll": 3, "ece": 3, "brier": 3, "mutual_information": 3, "mflops": 1}
    return rows.set_index(["method", "members"])[list(digits)].round(digits)


def beside_paper(view: View) -> pd.DataFrame:
    """Tables 3 to 5 beside ours. A dash marks what one side has not run."""
    ours = view.scores().query("method in @view.cuts")
    ours = ours.assign(speedup=ours["members"] * ours["flops"].min() / ours["flops"])
    ours = ours[ours["members"].isin([1, 5, 10, 15]) | ours.index.isin(_last(ours).index)]
    return _side_by_side(view, ours, view.papers_scores)


def toy_beside_paper(view: View) -> pd.DataFrame:
    """Table 2 beside ours: the NLL without its constant."""
    ours = view.scores("train").eval("train = nll_no_constant").assign(test=view.scores("test")["nll_no_constant"])
    ours = ours[ours["members"].isin([1, 5, 15]) | ours.index.isin(_last(ours).index)]
    return _side_by_side(view, ours, paper.regression())


def differences(view: View, score: str = "error_pct", against: str = "M = 1") -> pd.DataFrame:
    """At the largest M that both have: each method's score minus the reference's, with its 95% interval."""
    rows = _last(view.with_intervals("differences").query("score == @score and against == @against"))
    readings = [
        verdicts.TOO_SHORT
        if view.is_short and verdicts.depends_on_length(score, row.method, against)
        else verdicts.side(row.low, row.high)
        for row in rows.itertuples()
    ]
    columns = ["members", "difference", "low", "high", "interval", "reading"]
    return rows.assign(reading=readings).set_index("method")[columns].round(3)


def detection(view: View, score: str = "entropy") -> pd.DataFrame:
    """OOD detection by one network, and by each method at the largest M."""
    table = view.table("detection").query("scaling == 'alike' and score == @score")
    means = table.groupby(["method", "members"], sort=False, as_index=False)[["auroc", "aupr", "fpr_at_95_tpr"]].mean()
    rows = pd.concat([means.head(1).assign(method="one network"), _last(means)])
    return rows.set_index(["method", "members"]).round(3)


def drop_probabilities(view: View) -> pd.DataFrame:
    """The p that the validation set chooses, and whether the p of the baselines is measurably worse."""
    final = _last(view.table("metrics").query("split == 'validation'"))
    errors, rows = final.pivot(index=["method", "variant"], columns="seed", values="error_pct"), {}
    for method, own in view.with_intervals("choice").groupby("method", sort=False):
        best = own[own["chosen"]].iloc[0]
        row = {"chosen": best.p, "the paper's": paper.DROP_PROBABILITIES.get((view.about["dataset"], str(method)))}
        for used in own[own["in_use"]].itertuples():
            row |= {"in use": used.p, "its extra error": used.above_best}
            if pd.isna(used.low):
                extra = errors.loc[method, f"p={used.p:g}"] - errors.loc[method, f"p={best.p:g}"]
                row["in each instance"] = ", ".join(f"{points:.2f}" for points in extra)
            else:
                row |= {"low": used.low, "high": used.high}
            row["tuning"] = "agrees" if used.chosen else verdicts.side(used.low, used.high, 0, "agrees", "disagrees")
        rows[method] = row
    return pd.DataFrame.from_dict(rows, orient="index").round(2)


def ablation(view: View) -> pd.DataFrame:
    """What each change does to a cut's test scores, with 95% intervals. A star marks one that excludes zero."""
    table = view.with_intervals("ablation")
    digits = table["score"].map({"error_pct": 2}).fillna(3).astype(int)
    table["cell"] = [
        f"{row.value:+.{d}f} ({style.interval(row, f'+.{d}f')})"
        + (" *" if verdicts.verdict(row.low, row.high, most=0) != verdicts.UNKNOWN else "")
        for row, d in zip(table.itertuples(), digits, strict=True)
    ]
    table = table.sort_values("change", kind="stable")
    return table.pivot_table("cell", ["change", "method"], "score", "first", sort=False).rename_axis(columns=None)


def targets(view: View) -> pd.DataFrame:
    table = verdicts.of_targets(view.with_intervals("targets"), view.is_short).set_index(["target", "chosen", "score"])
    return table[["goal", "value", "low", "high", "result"]].round(3)


def worth(view: View) -> pd.DataFrame:
    """At the largest M: each cut's cost and worth, both in whole networks, and what follows from the two."""
    found = _last(view.with_intervals("closeness").query("method != 'DE'")).set_index(["score", "method"])
    table = found.loc["equivalent", ["members", "value", "low", "high"]].rename(columns={"value": "worth"})
    table.insert(1, "cost", [view.flops(cut, m) / view.flops(cut, 1) for cut, m in table["members"].items()])
    table["against DE of that cost"] = [_against_de(view, row) for row in table.itertuples()]
    return table.assign(gain_kept=found.loc["gain_kept", "value"]).round(2)


def _against_de(view: View, row: Any) -> str:
    if view.is_short:
        return verdicts.TOO_SHORT
    if row.cost > view.largest("DE"):
        return "no DE costs as much"
    return verdicts.side(row.low, row.high, row.cost, "worse", "better")


def advice_on_cuts(view: View) -> str:
    table, title = worth(view), view.about["title"]
    if view.is_short:
        return f"{title}: this run is too short to weigh a cut against DE, since its heads have had twice the training."
    better, enough = table.index[table["against DE of that cost"] == "better"], table[table["gain_kept"] >= 0.8]
    pays = f"{', '.join(better)} can be shown to" if len(better) else "No cut can be shown to"
    cheapest = "No cut keeps four fifths of DE's gain: if you need that much, use DE."
    if len(enough):
        cheapest = (
            f"The cheapest cut that keeps four fifths of DE's gain is {enough.index[0]}, "
            f"for the FLOPs of {enough['cost'].iloc[0]:.1f} networks."
        )
    return f"{title}: {pays} beat whole networks of equal cost. {cheapest}"


def _last(table: pd.DataFrame) -> pd.DataFrame:
    """Each method's rows at its largest M."""
    return table[table["members"] == table.groupby("method")["members"].transform("max")]


def _side_by_side(view: View, ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    keys, scores = ["method", "members"], list(theirs.columns[2:])
    sides = {"ours": ours, "paper": theirs[theirs["method"].isin(view.cuts)]}
    table = pd.concat({side: rows.set_index(keys)[scores] for side, rows in sides.items() if len(rows)}, axis=1)
    order = sorted(table.index, key=lambda row: (view.cuts.index(row[0]), row[1]))
    table = table.loc[order].swaplevel(axis=1)[scores]
    return table.map(lambda value: "-" if pd.isna(value) else f"{value:,.2f}")
