"""The stored outputs of a plan, as the ensembles of its first 1, 2, ... M members."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from ..plan import Method, Plan
from ..store import Store

Tables = dict[str, pd.DataFrame]


class Pooled(NamedTuple):
    probs: Tensor
    entropy: Tensor
    mutual_information: Tensor


@dataclass(frozen=True)
class Scored:
    plan: Plan
    store: Store

    def outputs(self, method: Method, name: str) -> Tensor:
        return self.store.outputs(self.plan, self.plan.methods[method], name).double()

    def growing(self, method: Method, name: str) -> Iterator[Pooled]:
        """The pooled prediction for each M. Running sums keep the work linear in M."""
        total, doubt = torch.zeros(()), torch.zeros(())
        for m, logits in enumerate(self.outputs(method, name), start=1):
            own = logits.softmax(-1)
            total, doubt = total + own, doubt + torch.special.entr(own).sum(-1)
            entropy = torch.special.entr(total / m).sum(-1)
            yield Pooled(total / m, entropy, (entropy - doubt / m).clamp(min=0))

    def row(self, method: Method, m: int) -> dict[str, Any]:
        """The columns with which a row of `metrics` begins."""
        config, (trunk, head) = self.plan.config, self._costs[method.method]
        return {
            "dataset": self.plan.data.name,
            "profile": config.profile,
            "recipe": config.recipe.name,
            "method": method.method,
            "variant": method.variant,
            "members": m,
            "seed": method.seed,
            "flops": trunk + m * head,
        }

    @cached_property
    def _costs(self) -> dict[str, tuple[int, int]]:
        return self.plan.method_costs()


def sizes(most: int) -> list[int]:
    """The values of M for a table that is too dear to make for every one."""
    return sorted({m for m in (1, 2, 3, 4, 5, 10, 15, most) if m <= most})


def seed_means(rows: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Curves are kept as their mean over the seeds."""
    return pd.concat(rows).groupby(keys, sort=False, as_index=False).mean()
