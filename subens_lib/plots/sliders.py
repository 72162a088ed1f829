"""What a slider offers, apart from any widget."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ..analysis.results import View


@dataclass(frozen=True)
class Slider:
    label: str
    options: Mapping[Any, str]
    """Each position's value, and its words."""
    start: Any
    only: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For M: the positions that each cut has, since some stop sooner than others."""

    def nearest(self, value: Any) -> Any:
        """The position that keeps `value` as well as it can, when a menu changes the options."""
        if isinstance(value, int | float):
            return min(self.options, key=lambda option: abs(option - value))
        return value if value in self.options else self.start


def cut_slider(view: View, table: pd.DataFrame | None = None) -> Slider:
    """For the cuts that `table` has rows of, or for all."""
    layers = dict(view.table("blocks")[["block", "layers"]].to_numpy())
    options = {}
    for cut, head in view.table("heads")[["method", "head"]].to_numpy():
        if cut in view.cuts and (table is None or cut in set(table["method"])):
            blocks = ", ".join(
                f"{block} ({layers[block]})" if pd.notna(layers[block]) else block for block in head.split(", ")
            )
            options[cut] = f"{cut}. Head: {'the whole network' if view.about['cuts'][cut] == 'DE' else blocks}"
    plain = [cut for cut in options if cut in view.plain_cuts] or list(options)
    return Slider("cut", options, start_cut(plain))


def start_cut(cuts: Sequence[str]) -> str:
    """One between the two extremes, if there is any."""
    return cuts[1] if len(cuts) > 2 else cuts[0]


def members_slider(sizes: Iterable[int], start: int | None = None) -> Slider:
    options = {int(m): f"M = {m}" for m in sorted(set(sizes))}
    return Slider("M", options, start or max(options))


def cut_and_members(view: View, table: pd.DataFrame) -> dict[str, Slider]:
    """Both sliders, for the cuts and the values of M that `table` has rows of."""
    sizes = {cut: sorted(set(table["members"][table["method"] == cut])) for cut in view.cuts}
    return with_members(cut_slider(view, table), sizes)


def with_members(cuts: Slider, sizes: Mapping[str, Sequence[int]]) -> dict[str, Slider]:
    """`cuts`, and a slider for M that starts at the first cut's largest."""
    members = members_slider((m for own in sizes.values() for m in own), max(sizes[cuts.start]))
    return {"cut": cuts, "m": replace(members, only=sizes)}
