"""Builds a configuration's network, and cuts it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..cutting import adapting, cuts, flops, points, replaying
from ..data.inputs import as_example
from ..support.runtime import as_input, seeded
from . import params, references
from .catalogue import KNOWN, NETWORKS
from .config import Config

ARGUMENTS = ("x", "outputs")
"""The arguments of a user's function that builds a network."""


class Network:
    """The network that `config` names, for the training inputs `x`."""

    def __init__(self, config: Config, x: Tensor, outputs: int, width: float = 1) -> None:
        self.name = _name(config) or ("digits_cnn" if x.ndim == 4 else "mlp")
        self._make: Callable[[], nn.Module] | None = None
        self._parts: dict[str, cuts.CutNetwork] = {}
        code = []
        with seeded(0):
            if self.name in NETWORKS:
                self.net = NETWORKS[self.name](x, outputs, width)
            elif width != 1:
                raise ValueError(f"width needs one of the study's own networks, not {self.name}")
            else:
                self._make = partial(references.load(self.name, config.folder, *ARGUMENTS), as_input(x), outputs)
                code = [references.digest(self.name, config.folder)]
                self.net = self._make()
        if not isinstance(self.net, nn.Module):
            raise TypeError(f"{self.name} must return a torch.nn.Module, not {type(self.net).__name__}")
        self.example = as_example(x, self.net)
        self._check(outputs)
        self.identity = [self.name, {name: list(p.shape) for name, p in self.net.named_parameters()}, *code]
        self.points = points.cut_points(self.net, self.example)
        self._labels = dict(zip(self.points["cut"], self.points["method"], strict=True))

    def _check(self, outputs: int) -> None:
        try:
            found = flops.count(self.net, self.example)[1]
            cause = None if found.shape[1:] == (outputs,) else f"it gives {list(found.shape[1:])}"
        except (RuntimeError, ValueError) as error:
            cause = str(error)
        if not cause and (ending := adapting.adapt(self.net, self.example).ending) in ("softmax", "sigmoid"):
            raise ValueError(f"network {self.name} ends in {ending}, but must give logits: remove that last function")
        if cause:
            raise ValueError(
                f"network {self.name} cannot take examples of shape {list(self.example.shape[1:])} to {outputs} "
                f"outputs ({cause}). digits_cnn takes any image, and mlp any row"
            )

    def parts(self, cut: str) -> cuts.CutNetwork:
        """The trunk and the head at `cut`, which is written as in a parameter file."""
        if cut not in self._parts:
            name = cuts.resolve(self.net, cut, self.example)
            name = "DE" if self._labels.get(name) == "DE" else name
            if name not in self._parts:
                self._parts[name] = self._cut(name)
            if isinstance(self._parts[name].trunk, replaying.Trunk):
                raise ValueError(f"the study needs a network that torch.fx can trace exactly at the cut {name!r}")
            self._parts[cut] = self._parts[name]
        return self._parts[cut]

    def _cut(self, name: str) -> cuts.CutNetwork:
        if self._make:
            return _RebuiltParts(self.net, name, self.example, self._make)
        return cuts.CutNetwork(self.net, name, self.example)

    def label(self, parts: cuts.CutNetwork) -> str:
        """What the tables call a cut: the paper's name for it, if it has one."""
        return self._labels.get(parts.name) or parts.name

    def block(self, parts: cuts.CutNetwork) -> str:
        """The row of `points` at which a head starts. Several submodules can start at one place."""
        if parts.name in self._labels:
            return parts.name
        size = sum(p.numel() for p in parts.head.parameters())
        return str(self.points["cut"][(self.points["head_parameters"] - size).abs().idxmin()])

    def layers(self, block: str) -> str:
        """Describe the layers of a submodule in a few words, such as "2 x conv 64"."""
        inside = list(self.net.get_submodule(block).modules())
        convolutions = [layer.out_channels for layer in inside if isinstance(layer, nn.Conv2d)]
        dense = [f"dense {layer.out_features}" for layer in inside if isinstance(layer, nn.Linear)]
        many = f"{len(convolutions)} x " if len(convolutions) > 1 else ""
        return ", ".join([f"{many}conv {width}" for width in convolutions[-1:]] + dense)


class _RebuiltParts(cuts.CutNetwork):
    """Calls a user's function again for every member, so that each is initialised as that code says."""

    def __init__(self, net: nn.Module, name: str, example: Tensor, make: Callable[[], nn.Module]) -> None:
        super().__init__(net, name, example)
        self._make = make

    def fresh_head(self, seed: int) -> nn.Module:
        return self.fresh_parts(seed)[1]

    def fresh_parts(self, seed: int) -> tuple[nn.Module, nn.Module]:
        with seeded(seed):
            return cuts.split(self._make(), self.name, self.example)


def check(config: Config) -> None:
    """Refuse a bad reference, or a cut that one of the study's networks lacks, before any data is downloaded."""
    named = [("network", config.network), ("dataset", config.dataset), ("ood", config.ood)]
    for key, value in named + [("methods", method) for method in config.methods]:
        if value and references.is_one(value):
            with params.prefix_errors(f"{config.source}: {key}"):
                references.load(value, config.folder, *(ARGUMENTS if key == "network" else ()))
    if (name := _name(config)) in NETWORKS:
        with seeded(0):
            net = NETWORKS[name](torch.zeros(2, 1), 2, 1)
        for key, cut in config.named_cuts:
            with params.prefix_errors(f"{config.source}: {key}"):
                if cuts.resolve(net, cut) not in ("DE", *dict(net.named_modules())):
                    raise cuts.no_such_block(net, cut)


def _name(config: Config) -> str:
    return config.network or (KNOWN[config.dataset].network if config.dataset in KNOWN else "")
