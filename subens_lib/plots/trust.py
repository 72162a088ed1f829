"""Closeness to the deep ensemble, and what shifted data does to scores and to conformal sets."""

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import Slider, cut_and_members

_UNITS = {"noise": "noise of deviation {:g}", "blur": "a blur of {:g} pixels", "rotation": "a turn of {:g} degrees"}


def closeness(view: View) -> Scene:
    table, most = view.with_intervals("closeness"), view.largest("DE")
    titles = {
        "gain_kept": "share of DE's gain in NLL",
        "equivalent": "deep-ensemble equivalent",
        "divergence": "mean KL divergence from DE",
    }
    scene = Scene(view.caption, 3, note=f"Against DE of {most}; all calibrated. Bands: 95% intervals.")
    tables = [table[table["score"] == score] for score in titles]
    for axes, rows, title in zip(scene.axes, tables, titles.values(), strict=True):
        style.against_members(axes, rows, "value")
        # The intervals of a few members are so wide that they would flatten every line. They may run off the axis.
        framed = rows[(rows["members"] == rows["method"].map(view.largest)) & (rows["members"] >= 5)]
        axes.plot([1, 1], [framed["low"].min(), framed["high"].max()], linestyle="none")
        axes.set(title=title, ylabel="")

    def draw(cut: str, m: int) -> str:
        for axes, rows in zip(scene.axes, tables, strict=True):
            own = rows[(rows["method"] == cut) & (rows["members"] <= m)]
            axes.fill_between(own["members"], own["low"], own["high"], color=style.colour(cut), alpha=0.2, linewidth=0)
            style.highlight(axes, rows, "members", "value", cut, m)
        kept, worth, _ = (style.at(rows, cut, m).iloc[0] for rows in tables)
        return (
            f"{cut}, M = {m} keeps {kept.value:.0%} of DE's gain ({style.interval(kept, '.0%')}), "
            f"and is worth {worth.value:.1f} whole networks ({style.interval(worth, '.1f')})."
        )

    return scene.follow(draw, cut_and_members(view, table), style.keys(view.cuts))


def shift(view: View, kind: str = "noise") -> Scene:
    labels = {"accuracy": "accuracy (%)", "nll": "NLL", "ece": "ECE"}
    return _against_severity(view, kind, labels, "accuracy {accuracy:.1f}%, NLL {nll:.3f}, ECE {ece:.3f}")


def conformal(view: View, kind: str = "noise", level: str = "99%") -> Scene:
    labels = {f"coverage_{level}": "coverage: the sets that hold the label", f"size_{level}": "mean size of a set"}
    words = f"sets for {level} cover {{coverage_{level}:.1%}}, with {{size_{level}:.2f}} classes each"
    return _against_severity(view, kind, labels, words, float(level.rstrip("%")) / 100)


def _against_severity(view: View, kind: str, labels: dict[str, str], words: str, promise: float | None = None) -> Scene:
    table = view.table("shift").query("kind == @kind").eval("accuracy = 100 - error_pct")
    alone = style.at(table, view.deepest, 1)
    shifted = view.about["sizes"].get(f"{kind}-1")
    note = f"Shifted: the first {shifted:,} test images." if shifted else "These members have seen no shifted images."
    scene = Scene(view.caption, len(labels), note=f"{note} Calibrated on clean validation data.")
    for axes, (name, label) in zip(scene.axes, labels.items(), strict=True):
        axes.plot(table["severity"], table[name], linestyle="none")
        axes.plot(alone["severity"], alone[name], ":", color="0.5")
        axes.set(xlabel=f"severity of the {kind}", ylabel=label, xticks=list(alone["severity"]))
    legend = [*style.keys(view.cuts), style.key("one network", color="0.5", linestyle=":")]
    if promise:
        scene.axes[0].plot([0, table["severity"].max()], [promise] * 2, color="0.8", linewidth=4, zorder=1)
        legend.append(style.key("promised", color="0.8", linewidth=4))

    def draw(cut: str, m: int, severity: int) -> str:
        row = style.at(table, cut, m).set_index("severity").loc[severity]
        for axes, name in zip(scene.axes, labels, strict=True):
            style.each_method(axes, style.each_up_to(table, m), "severity", name, cut)
            style.dot(axes, severity, row[name], style.colour(cut))
        return f"{cut}, M = {m}, {severities[severity]}: {words.format(**row)}."

    severities = {int(r.severity): _UNITS[kind].format(r.amount) if r.severity else "clean" for r in alone.itertuples()}
    sliders = cut_and_members(view, table) | {"severity": Slider("severity", severities, 2 if shifted else 0)}
    return scene.follow(draw, sliders, legend)
