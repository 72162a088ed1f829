"""Error and NLL against the number of Monte Carlo samples, for each drop probability."""

import seaborn as sns

from ..analysis.results import View
from . import style
from .scene import Scene
from .sliders import Slider, members_slider


def tuning(view: View, split: str = "validation") -> Scene:
    rows = view.table("metrics").query("split == @split")
    rows = rows.assign(p=rows["variant"].str.removeprefix("p=").astype(float))
    groups = rows.groupby(["method", "p", "members"])[["error_pct", "nll"]]
    means, least, most = groups.mean(), groups.min(), groups.max()
    ps, methods = sorted(set(rows["p"])), list(dict.fromkeys(rows["method"]))
    shades = dict(zip(ps, sns.color_palette("viridis", len(ps)), strict=True))
    where = ", ".join(f"{method} in {head}" for method, head in view.table("heads")[["method", "head"]].to_numpy())
    note = f"Scored on {view.about['sizes'][split]:,} {split} examples. Band: the best to the worst instance. {where}."
    scene = Scene(view.caption, 2, 2, height=5.2, note=note, sharey="row")
    panels = list(zip(scene.axes, [(score, method) for score in means for method in methods], strict=True))
    for axes, (score, method) in panels:
        for p in ps:
            axes.plot(means.loc[method, p][score], color=shades[p], linewidth=1)
        axes.update_datalim([(1, least[score].min()), (1, most[score].max())])  # room for every band
        axes.set(title=method, xlabel="samples", ylabel=style.label(score))

    def draw(p: float, m: int) -> str:
        for axes, (score, method) in panels:
            mean, low, high = (table.loc[method, p][score] for table in (means, least, most))
            axes.fill_between(mean.index, low, high, color=shades[p], alpha=0.25, linewidth=0)
            axes.plot(mean, color=shades[p], linewidth=3)
            style.dot(axes, m, mean[m], shades[p])
        here = [(method, p, m) for method in methods]
        errors = [f"{means.error_pct[key]:.2f}% for {key[0]}" for key in here]
        return f"p = {p:g}, M = {m}: mean {split} error {' and '.join(errors)}."

    sliders = {"p": Slider("p", {p: f"p = {p:g}" for p in ps}, ps[len(ps) // 2]), "m": members_slider(rows["members"])}
    return scene.follow(draw, sliders, [style.key(f"p = {p:g}", color=shades[p]) for p in ps])
