"""Small tables for reading, each from one experiment's results. `Study.summary` applies them."""

from typing import Any

import pandas as pd

from ..analysis import paper, verdicts, words
from ..analysis.results import View
from ..plots import style
from .table import MISSING, Table

GAIN_WANTED = 0.8
_NO_INTERVAL = "A dash: too few members or seeds for an interval."


def blocks(view: View) -> pd.DataFrame:
    table = view.table("blocks").fillna({"layers": ""}).set_index("block")
    table.insert(2, "share of the FLOPs (%)", 100 * table["flops"] / table["flops"].sum())
    table = table.rename(columns={"method": "head of"})
    return Table(table, "The blocks from input to output, each with the ensemble whose head starts there.", digits=1)


def largest(view: View) -> pd.DataFrame:
    table = view.scores().eval("mflops = flops / 1e6")
    rows = pd.concat([table.head(1).assign(method="one network"), _last(table)])
    digits = {"error_pct": 2, "nll": 3, "ece": 3, "brier": 3, "mutual_information": 3, "mflops": 1}
    rows = rows.set_index(["method", "members"])[list(digits)].round(digits)
    caption = ["Test scores of one network, and of each method at its largest M."]
    if len(theirs := view.papers_scores):
        errors = theirs.set_index(["method", "members"])["error_pct"]
        errors["one network", 1] = errors["DE", 1]
        rows.insert(1, "paper_error_pct", errors.reindex(rows.index))
        caption.append("A dash: the paper tabulates only M = 1, 5, 10 and 15, for the cuts of SVHN and CIFAR-10.")
    return Table(rows, *caption)


def beside_paper(view: View) -> pd.DataFrame:
    """Tables 3 to 5 beside ours."""
    ours = view.scores().query("method in @view.cuts")
    ours = ours.assign(speedup=ours["members"] * ours["flops"].min() / ours["flops"])
    ours = ours[ours["members"].isin([1, 5, 10, 15]) | ours.index.isin(_last(ours).index)]
    return _side_by_side(view, ours, view.papers_scores, "Test scores, and the saving in FLOPs over DE of the same M.")


def toy_beside_paper(view: View) -> pd.DataFrame:
    """Table 2 beside ours."""
    ours = view.scores("train").eval("train = nll_no_constant").assign(test=view.scores("test")["nll_no_constant"])
    ours = ours[ours["members"].isin([1, 5, 15]) | ours.index.isin(_last(ours).index)]
    caption = "The NLL without its constant, on the training points and beyond them. Ours are means over the seeds."
    return _side_by_side(view, ours, paper.regression(), caption)


def differences(view: View, score: str = "error_pct", against: str = "M = 1") -> pd.DataFrame:
    rows = _last(view.with_intervals("differences").query("score == @score and against == @against"))
    readings = [
        verdicts.TOO_SHORT
        if view.is_short and verdicts.depends_on_length(score, row.method, against)
        else verdicts.side(row.low, row.high)
        for row in rows.itertuples()
    ]
    columns = ["members", "difference", "low", "high", "interval", "reading"]
    table = rows.assign(reading=readings).set_index("method")[columns]
    size = "its largest M" if against.startswith("M = ") else "the largest M that both have"
    caption = [f"Each method's {words.of_score(score)} minus that of {words.of_reference(against)}, at {size}."]
    if table["low"].isna().any():
        caption.append(_NO_INTERVAL)
    if table.empty:
        caption.append(f"{view.about['title']} has nothing to compare.")
    return Table(table, *caption, digits=2 if score.endswith("_pct") else 3)


def detection(view: View, score: str = "entropy") -> pd.DataFrame:
    table = view.table("detection").query("scaling == 'alike' and score == @score")
    means = table.groupby(["method", "members"], sort=False, as_index=False)[["auroc", "aupr", "fpr_at_95_tpr"]].mean()
    rows = pd.concat([means.head(1).assign(method="one network"), _last(means)])
    caption = f"OOD detection by {style.label(score)}: one network, and each method at its largest M."
    return Table(rows.set_index(["method", "members"]).round(3), caption, "The paper only plots its curves.")


def drop_probabilities(view: View) -> pd.DataFrame:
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
    return Table(
        pd.DataFrame.from_dict(rows, orient="index").round(2),
        f"The p with the least validation error at {view.about['members']} samples, beside the paper's.",
        "The p in use is that of the other notebooks' baseline, and its extra error is in points over the chosen p.",
        "A dash: there is no such baseline, or the paper does not use this data.",
        digits=2,
    )


def ablation(view: View) -> pd.DataFrame:
    table = view.with_intervals("ablation")
    digits = table["score"].map({"error_pct": 2}).fillna(3).astype(int)
    table["cell"] = [
        f"{row.value:+z.{d}f} ({style.interval(row, f'+.{d}f')})"
        + (" *" if verdicts.verdict(row.low, row.high, most=0) != verdicts.UNKNOWN else "")
        for row, d in zip(table.itertuples(), digits, strict=True)
    ]
    table = table.sort_values("change", kind="stable")
    cells = table.pivot_table("cell", ["change", "method"], "score", "first", sort=False).rename_axis(columns=None)
    return Table(
        cells.assign(members=[view.largest(method) for _, method in cells.index]),
        "The test score after one change, minus that of the same cut's plain, calibrated ensemble.",
        "In brackets is the 95% interval, and a star marks one that excludes zero.",
    )


def targets(view: View) -> pd.DataFrame:
    table = verdicts.of_targets(view.with_intervals("targets"), view.is_short)
    table = table.set_index(["target", "chosen", "score"])[["goal", "value", "low", "high", "result"]].round(3)
    caption = ["For each target, the sub-ensemble that validation chooses within its budget, and its test scores."]
    if table["low"].isna().any():
        caption.append("A dash: DE's own gain cannot be told from zero, so a share of it has no interval.")
    return Table(table, *caption)


def worth(view: View, every_m: bool = False) -> pd.DataFrame:
    """Each cut's cost and worth, both in whole networks, and what follows from the two."""
    found = view.with_intervals("closeness").query("method != 'DE' and members > 1")
    found = found if every_m else _last(found)
    rows = found.query("score == 'equivalent'").set_index("method")
    table = rows[["members", "value", "low", "high"]].rename(columns={"value": "worth"})
    table.insert(1, "cost", [view.flops(cut, m) / view.flops(cut, 1) for cut, m in table["members"].items()])
    table["against DE of that cost"] = [_against_de(view, row) for row in table.itertuples()]
    table["gain_kept"] = found.query("score == 'gain_kept'")["value"].to_numpy()
    return Table(
        table.round(2),
        "Cost is FLOPs, in whole networks. Worth is the number of whole networks that give the same calibrated NLL.",
        "It cannot pass DE's largest M, which is also the reference for the share of the gain.",
        digits=2,
    )


def _against_de(view: View, row: Any) -> str:
    if view.is_short:
        return verdicts.TOO_SHORT
    if row.cost > view.largest("DE"):
        return "no DE costs as much"
    return verdicts.side(row.low, row.high, row.cost, "worse", "better")


def advice_on_cuts(view: View) -> str:
    title = view.about["title"]
    if view.is_short:
        return f"{title}: this run is too short to weigh a cut against DE, since its heads have had twice the training."
    table = worth(view, every_m=True).sort_values("cost", kind="stable").reset_index()
    better = table[table["against DE of that cost"] == "better"].groupby("method")["members"]
    winners = [f"{cut} (M = {', '.join(map(str, sizes))})" for cut, sizes in better]
    pays = f"{' and '.join(winners) or 'No cut'} can be shown to beat whole networks of equal cost."
    enough = table[table["gain_kept"] >= GAIN_WANTED]
    wanted = f"four fifths of the gain of a DE of {view.largest('DE')}"
    if enough.empty:
        return f"{title}: {pays} As far as it has been trained, no cut keeps {wanted}: add members, or use DE."
    best = enough.iloc[0]
    return (
        f"{title}: {pays} The cheapest way to keep {wanted} is {best.method} with M = {best.members}, "
        f"for the FLOPs of {best.cost:.1f} networks."
    )


def _last(table: pd.DataFrame) -> pd.DataFrame:
    """Each method's rows at its largest M."""
    return table[table["members"] == table.groupby("method")["members"].transform("max")]


def _side_by_side(view: View, ours: pd.DataFrame, theirs: pd.DataFrame, caption: str) -> pd.DataFrame:
    keys, scores = ["method", "members"], list(theirs.columns[2:])
    sides = {"ours": ours, "paper": theirs[theirs["method"].isin(view.cuts)]}
    table = pd.concat({side: rows.set_index(keys)[scores] for side, rows in sides.items() if len(rows)}, axis=1)
    order = sorted(table.index, key=lambda row: (view.cuts.index(row[0]), row[1]))
    table = table.loc[order].swaplevel(axis=1)[scores]
    gaps = table.isna().any().groupby(level=1).any()
    notes = [caption]
    if gaps["ours"]:
        notes.append("A dash under ours: this run has not trained that cut to that M.")
    if "paper" not in gaps:
        notes.append(f"The paper has no table of {view.about['title']} with this network.")
    elif gaps["paper"]:
        notes.append("A dash under paper: it does not tabulate that M.")
    return Table(table.map(lambda value: MISSING if pd.isna(value) else f"{value:,.2f}"), *notes)
