"""The methods of making members. Each defines what is trained, on which examples, with which loss, and its outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..cutting.cuts import CutNetwork
from ..support.runtime import FrozenModule, copied, derive_seed
from . import dropout
from .batches import rearranged
from .loop import Loss, checked_loss


@dataclass(frozen=True)
class Method:
    """The paper's method: a fresh head on the frozen trunk, with the usual loss. Other methods override parts of it."""

    single: ClassVar[bool] = False
    """Whether one training gives the whole ensemble. Otherwise the base network is member 1, and others are added."""
    added_examples: ClassVar[float] = 0
    """How many artificial training examples the method adds per real one."""
    stacks: ClassVar[bool] = True
    """Whether the loss works on several heads that are stacked into one model."""
    captures: ClassVar[bool] = True
    """Whether the loss can be captured in a CUDA graph and is the same for every member."""

    def names(self, cut: str) -> tuple[str, str]:
        """Return the values of the columns `method` and `variant` in result tables, for a `cut` such as "SE-2"."""
        return cut, "plain"

    def needs_base(self, cut: str) -> bool:
        """Whether its members train on the base network's trunk, and so have to wait for it."""
        return not self.single and cut != "DE"

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that are hashed into a member's key, besides the network, data, recipe, cut and seed."""
        return {}

    @property
    def samples(self) -> int:
        """The number of predictions per example that one trained model gives."""
        return 1

    def build(self, parts: CutNetwork, seed: int, run: int) -> nn.Module:
        """Return the model to train, with fresh weights."""
        return parts.fresh_head(seed)

    def start(self, head: nn.Module, base: nn.Module) -> nn.Module:
        """Return `head` with the weights from which its training starts. `base` is the trained base network."""
        return head

    def examples(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return x, y

    def loss(self, usual: Loss, indices: Sequence[int]) -> Loss:
        """Return the loss of the members `indices`. There are several only if their heads are stacked."""
        return usual

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        """Return the trained model's outputs on `x`, as (samples, N, outputs)."""
        return FrozenModule(model, x[:2], device).over(x)[None]


PLAIN = Method()


@dataclass(frozen=True)
class Repel(Method):
    """Trains heads to disagree away from the data. Each head learns to assign scrambled images to a different class.

    Steger et al. (arXiv:2412.15758) repel heads from each other on such images. A fixed class per head has the same
    aim, and lets each member be trained independently.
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
    """Trains the trunk and all the heads together in one phase (Lee et al., arXiv:1511.06314)."""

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

    def build(self, parts: CutNetwork, seed: int, run: int) -> nn.Module:
        trunk, first = parts.fresh_parts(seed)
        seeds = [derive_seed(run, parts.name, index) for index in range(1, self.members)]
        return JointNetwork(trunk, [first, *map(parts.fresh_head, seeds)])

    def loss(self, usual: Loss, indices: Sequence[int]) -> Loss:
        # Average the heads' losses. With the loss of their average, one head could make up for another's errors.
        return lambda outputs, targets: usual(outputs, targets[:, None].expand(outputs.shape[:2])).mean(1)

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        return FrozenModule(model, x[:2], device).over(x).transpose(0, 1)


@dataclass(frozen=True)
class MonteCarlo(Method):
    """MC-Dropout or MC-DropConnect: one network whose layers after the cut stay random while it predicts."""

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

    def build(self, parts: CutNetwork, seed: int, run: int) -> nn.Module:
        trunk, head = parts.fresh_parts(seed)
        return nn.Sequential(trunk, dropout.make_random(head, self.kind, self.p, takes_pixels=parts.name == "DE"))

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        trunk, head = model.children()
        features = FrozenModule(trunk, x[:2], device).over(x, keep_on=x.device)
        return dropout.sample(head, features, self.passes, seed, device)


@dataclass(frozen=True)
class MonteCarloHead(MonteCarlo):
    """Only the random layers are trained, as a head on the base network's trunk."""

    def needs_base(self, cut: str) -> bool:
        return True

    def build(self, parts: CutNetwork, seed: int, run: int) -> nn.Module:
        head = nn.Sequential(parts.fresh_head(seed))
        return dropout.make_random(head, self.kind, self.p, takes_pixels=parts.name == "DE")

    def outputs(self, model: nn.Module, x: Tensor, device: torch.device, seed: int) -> Tensor:
        return dropout.sample(model, x, self.passes, seed, device)


@dataclass(frozen=True)
class Wider(Method):
    """A baseline that is a single network with `width` times as many channels."""

    width: float
    single = True

    def names(self, cut: str) -> tuple[str, str]:
        return "Wider", "plain"

    @property
    def identity(self) -> dict[str, Any]:
        return {"wider": self.width}


@dataclass(frozen=True)
class UserMethod(Method):
    """A user's method (docs/extending.md). `given` has `start(head, base)`, `loss(outputs, targets)` or both."""

    name: str
    code: str
    """A hash of its source code."""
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
