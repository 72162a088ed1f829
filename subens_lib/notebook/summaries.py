"""Small tables for reading, each from one experiment's results. `Study.summary` applies them."""

import numpy as np
import pandas as pd

from ..study import paper
from ..study.results import View


def largest(view: View) -> pd.DataFrame:
    """The test scores of one network, and of each method at the largest M."""
    table = view.scores().eval("mflops = flops / 1e6")
    rows = pd.concat([table.head(1).assign(method="one network"), table[table["members"] == view.about["members"]]])
    digits = {"error_pct": 2, "nll": 3, "ece": 3, "brier": 3, "mutual_information": 3, "mflops": 1}
    return rows.set_index(["method", "members"])[list(digits)].round(digits)


def beside_paper(view: View) -> pd.DataFrame:
    """Tables 3 to 5 beside ours. A dash marks what one side has not run."""
    ours = view.scores().query("method in @view.cuts")
    ours = ours.assign(speedup=ours["members"] * ours["flops"].min() / ours["flops"])
    ours = ours[ours["members"].isin([1, 5, 10, 15, view.about["members"]])]
    return _side_by_side(view, ours, paper.classification(view.about["dataset"]))


def toy_beside_paper(view: View) -> pd.DataFrame:
    """Table 2 beside ours: the NLL without its constant."""
    ours = view.scores("train").eval("train = nll_no_constant").assign(test=view.scores("test")["nll_no_constant"])
    return _side_by_side(view, ours[ours["members"].isin([1, 5, 15, view.about["members"]])], paper.regression())


def differences(view: View, score: str = "error_pct", against: str = "M = 1") -> pd.DataFrame:
    """At the largest M: each method's score minus the reference's, with its 95% interval."""
    table, most = view.table("differences"), view.about["members"]
    rows = table[(table["score"] == score) & (table["against"] == against) & (table["members"] == most)]
    reading = np.select([rows["high"] < 0, rows["low"] > 0], ["lower", "higher"], "cannot tell")
    return (
        rows.assign(reading=reading).set_index("method")[["difference", "low", "high", "interval", "reading"]].round(3)
    )


def detection(view: View, score: str = "entropy") -> pd.DataFrame:
    """OOD detection by one network, and by each method at the largest M."""
    table = view.table("detection").query("scaling == 'alike' and score == @score")
    means = table.groupby(["method", "members"], sort=False, as_index=False)[["auroc", "aupr", "fpr_at_95_tpr"]].mean()
    rows = pd.concat([means.head(1).assign(method="one network"), means[means["members"] == view.about["members"]]])
    return rows.set_index(["method", "members"]).round(3)


def drop_probabilities(view: View) -> pd.DataFrame:
    """The p that the validation set chooses, and whether the p of the baselines is measurably worse."""
    rows = {}
    for method, own in view.table("choice").groupby("method", sort=False):
        best, used = own[own["chosen"]].iloc[0], own[own["in_use"]]
        row = {"chosen": best.p, "the paper's": paper.DROP_PROBABILITIES.get((view.about["dataset"], str(method)))}
        for one in used.itertuples():
            verdict = "agrees" if one.chosen else "disagrees" if one.low > 0 else "cannot tell"
            row |= {
                "in use": one.p,
                "its extra error": one.above_best,
                "low": one.low,
                "high": one.high,
                "tuning": verdict,
            }
        rows[method] = row
    return pd.DataFrame.from_dict(rows, orient="index").round(2)


def ablation(view: View) -> pd.DataFrame:
    """What each change does to a cut's test scores, with 95% intervals. A star marks one that excludes zero."""
    table = view.table("ablation")
    digits = table["score"].map({"error_pct": 2}).fillna(3).astype(int)
    table["cell"] = [
        f"{row.value:+.{d}f} ({row.low:+.{d}f} to {row.high:+.{d}f}){' *' if row.low > 0 or row.high < 0 else ''}"
        for row, d in zip(table.itertuples(), digits, strict=True)
    ]
    table = table.sort_values("change", kind="stable")
    return table.pivot_table("cell", ["change", "method"], "score", "first", sort=False).rename_axis(columns=None)


def targets(view: View) -> pd.DataFrame:
    table = view.table("targets").set_index(["target", "chosen", "score"])
    return table[["goal", "value", "low", "high", "result"]].round(3)


def worth(view: View) -> pd.DataFrame:
    """At the largest M: each cut's cost and worth, both in whole networks, and what follows from the two."""
    most = view.about["members"]
    found = view.table("closeness").query("members == @most and method != 'DE'").set_index(["score", "method"])
    scores = view.scores().set_index(["method", "members"])["flops"]
    table = found.loc["equivalent", ["value", "low", "high"]].rename(columns={"value": "worth"})
    table.insert(0, "cost", scores.xs(most, level="members") / scores.min())
    sides = [table["low"] > table["cost"], table["high"] < table["cost"]]
    table["against DE of that cost"] = np.select(sides, ["better", "worse"], "cannot tell")
    return table.assign(gain_kept=found.loc["gain_kept", "value"]).round(2)


def advice_on_cuts(view: View) -> str:
    table = worth(view)
    better, enough = table.index[table["against DE of that cost"] == "better"], table[table["gain_kept"] >= 0.8]
    pays = f"{', '.join(better)} can be shown to" if len(better) else "No cut can be shown to"
    cheapest = "No cut keeps four fifths of DE's gain: if you need that much, use DE."
    if len(enough):
        cheapest = (
            f"The cheapest cut that keeps four fifths of DE's gain is {enough.index[0]}, "
            f"for the FLOPs of {enough['cost'].iloc[0]:.1f} networks."
        )
    return f"{view.about['title']}, M = {view.about['members']}: {pays} beat whole networks of equal cost. {cheapest}"


def _side_by_side(view: View, ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    keys, scores = ["method", "members"], list(theirs.columns[2:])
    sides = {"ours": ours, "paper": theirs[theirs["method"].isin(view.cuts)]}
    table = pd.concat({side: rows.set_index(keys)[scores] for side, rows in sides.items() if len(rows)}, axis=1)
    order = sorted(table.index, key=lambda row: (view.cuts.index(row[0]), row[1]))
    table = table.loc[order].swaplevel(axis=1)[scores]
    return table.map(lambda value: "-" if pd.isna(value) else f"{value:,.2f}")
