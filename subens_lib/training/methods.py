"""The ways to make a member. Each says what is trained, on what, with which loss, and what it then gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..cutting.cuts import Parts
from ..support.runtime import Frozen, copied, derive_seed
from . import dropout
from .batches import rearranged
from .loop import Loss, checked_loss


@dataclass(frozen=True)
class Method:
    """The paper's: a fresh head on the frozen trunk, with the task's own loss. Other methods override parts of it."""

    single: ClassVar[bool] = False
    """Whether one training gives the whole ensemble. Otherwise the base network is member 1, and others are added."""
    added_examples: ClassVar[float] = 0
    """For each real one."""
    stacks: ClassVar[bool] = True
    """Whether the loss takes a stack of heads."""
    captures: ClassVar[bool] = True
    """Whether a CUDA graph can hold the loss, and one loss serves every member."""

    def names(self, cut: str) -> tuple[str, str]:
        """The `method` and `variant` of the tables, for the cut that they call `cut`."""
        return cut, "plain"

    def needs_base(self, cut: str) -> bool:
        """Whether its members train on the base network's trunk, and so have to wait for it."""
        return not self.single and cut != "DE"

    @property
    def identity(self) -> dict[str, Any]:
        """All that determines a member, beyond the network, the data, the recipe, the cut and the seed."""
        return {}

    @property
    def samples(self) -> int:
        """How many members' worth of outputs one training gives."""
        return 1

    def build(self, parts: Parts, seed: int, run: int) -> nn.Module:
        """What is trained, with fresh weights."""
        return parts.fresh_head(seed)

    def start(self, head: nn.Module, base: nn.Module) -> nn.Module:
        """The head as its training begins, given the trained base network."""
        return head

    def examples(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x, y

    def loss(self, usual: Loss, indices: Sequence[int]) -> Loss:
        """What the members `indices` minimise: one, or those of a stack."""
        return usual

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        """(samples, N, outputs)."""
        return Frozen(model, x[:2], device).over(x)[None]


PLAIN = Method()


@dataclass(frozen=True)
class Repel(Method):
    """Heads that disagree away from the data: each learns to give scrambled images a class of its own.

    Steger et al. (arXiv:2412.15758) repel heads from each other on such images. A fixed class per head has the same
    aim, and leaves each member an independent job.
    """

    added_examples = 0.25
    captures = False
    STRIPS = 4
    OWN_CLASS = -1

    def names(self, cut: str) -> tuple[str, str]:
        return cut, "repel"

    @property
    def identity(self) -> dict[str, Any]:
        return {"repel": self.added_examples}

    def examples(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        chosen = x[torch.randperm(len(x))[: round(self.added_examples * len(x))]]

        def strips(size: int) -> Tensor:
            places = torch.rand(len(chosen), self.STRIPS)[:, torch.arange(size) * self.STRIPS // size]
            return places.argsort(dim=1, stable=True).to(x.device)

        scrambled = rearranged(chosen, strips(x.shape[2]), strips(x.shape[3]))
        return torch.cat([x, scrambled]), torch.cat([y, y.new_full((len(chosen),), self.OWN_CLASS)])

    def loss(self, usual: Loss, indices: Sequence[int]) -> Loss:
        def with_own_class(logits: Tensor, y: Tensor) -> Tensor:
            own = y.new_tensor(indices) % logits.shape[-1]
            return usual(logits, torch.where(y == self.OWN_CLASS, own, y))

        return with_own_class


class JointNetwork(nn.Module):
    """The whole ensemble as one network for the training loop. It gives (N, members, outputs)."""

    def __init__(self, trunk: nn.Module, heads: Iterable[nn.Module]) -> None:
        super().__init__()
        self.trunk, self.heads = trunk, nn.ModuleList(heads)

    def forward(self, x: Tensor) -> Tensor:
        features = self.trunk(x)
        return torch.stack([head(features.clone()) for head in self.heads], dim=1)


@dataclass(frozen=True)
class Joint(Method):
    """The trunk and all the heads in one phase (Lee et al., arXiv:1511.06314)."""

    members: int
    single = True

    def names(self, cut: str) -> tuple[str, str]:
        return cut, "joint"

    @property
    def identity(self) -> dict[str, Any]:
        return {"joint": self.members}

    @property
    def samples(self) -> int:
        return self.members

    def build(self, parts: Parts, seed: int, run: int) -> nn.Module:
        trunk, first = parts.fresh_parts(seed)
        seeds = [derive_seed(run, parts.name, index) for index in range(1, self.members)]
        return JointNetwork(trunk, [first, *map(parts.fresh_head, seeds)])

    def loss(self, usual: Loss, indices: Sequence[int]) -> Loss:
        # The mean of the heads' own losses. The loss of their mean would let them lean on each other.
        return lambda outputs, targets: usual(outputs, targets[:, None].expand(outputs.shape[:2])).mean(1)

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        return Frozen(model, x[:2], device).over(x).transpose(0, 1)


@dataclass(frozen=True)
class MonteCarlo(Method):
    """One network that stays random, from the cut on, while it predicts."""

    kind: str
    p: float
    passes: int
    single = True

    def names(self, cut: str) -> tuple[str, str]:
        return self.kind, f"p={self.p:g}"

    @property
    def identity(self) -> dict[str, Any]:
        return {"random": [self.kind, self.p]}

    @property
    def samples(self) -> int:
        return self.passes

    def build(self, parts: Parts, seed: int, run: int) -> nn.Module:
        trunk, head = parts.fresh_parts(seed)
        return nn.Sequential(trunk, dropout.make_random(head, self.kind, self.p, takes_pixels=parts.name == "DE"))

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        trunk, head = model.children()
        return dropout.sample(head, Frozen(trunk, x[:2], device).over(x, keep_on=x.device), self.passes, seed, device)


@dataclass(frozen=True)
class MonteCarloHead(MonteCarlo):
    """Only the random layers are trained, as a head on the base network's trunk."""

    def needs_base(self, cut: str) -> bool:
        return True

    def build(self, parts: Parts, seed: int, run: int) -> nn.Module:
        head = nn.Sequential(parts.fresh_head(seed))
        return dropout.make_random(head, self.kind, self.p, takes_pixels=parts.name == "DE")

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        return dropout.sample(model, x, self.passes, seed, device)


@dataclass(frozen=True)
class Wider(Method):
    """No ensemble, but one network with `width` times the channels."""

    width: float
    single = True

    def names(self, cut: str) -> tuple[str, str]:
        return "Wider", "plain"

    @property
    def identity(self) -> dict[str, Any]:
        return {"wider": self.width}


@dataclass(frozen=True)
class Own(Method):
    """A researcher's (docs/extending.md): an object with `start(head, base)`, `loss(outputs, targets)` or both."""

    name: str
    code: str
    """A digest of its source."""
    given: Any = field(compare=False)
    stacks = False
    captures = False

    def names(self, cut: str) -> tuple[str, str]:
        return f"{cut} {self.name}", "plain"

    def needs_base(self, cut: str) -> bool:
        return True

    @property
    def identity(self) -> dict[str, Any]:
        return {"own": [self.name, self.code]}

    def start(self, head: nn.Module, base: nn.Module) -> nn.Module:
        if hasattr(self.given, "start"):
            # A stored head is loaded into a fresh one, so `start` may change its values and nothing else.
            with torch.no_grad():
                started = self.given.start(head, copied(base))
            if isinstance(started, nn.Module) and started is not head:
                raise TypeError(f"{self.name}.start must change the weights of `head` in place, not return another")
        return head

    def loss(self, usual: Loss, indices: Sequence[int]) -> Loss:
        def checked(outputs: Tensor, targets: Tensor) -> Tensor:
            return checked_loss(self.given.loss(outputs, targets), outputs, f"{self.name}.loss")

        return checked if hasattr(self.given, "loss") else usual
