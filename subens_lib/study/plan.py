"""The members that a configuration needs, each under a key that hashes all that determines it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import cutting, dropout, flops, heads, models
from ..inputs import as_example
from ..runtime import derive_seed, pick_device, seeded
from . import data, datasets, params
from .config import Config

TRAINING_VERSION = 1
"""Raise this when a change to the code alters what training gives, so that no stored member is reused."""

NETWORKS: dict[str, Callable[[Tensor, int], nn.Module]] = {
    "mnist_cnn": lambda x, outputs: models.mnist_cnn(outputs),
    "svhn_vgg": lambda x, outputs: models.svhn_vgg(outputs),
    "resnet20": lambda x, outputs: models.resnet20(outputs),
    "digits_cnn": lambda x, outputs: models.digits_cnn(outputs, channels=x.shape[1]),
    "toy_mlp": lambda x, outputs: models.toy_mlp(),
    "mlp": lambda x, outputs: models.mlp(x.shape[1], outputs, standardise=x),
}
"""From the training inputs and the number of outputs to a network."""


class Method(NamedTuple):
    """One ensemble, or one Monte Carlo network, in the words of the tables."""

    method: str
    variant: str
    seed: int


@dataclass(frozen=True)
class Member:
    key: str
    name: str
    cut: str
    """Where its head starts; for a Monte Carlo network, where its random layers do."""
    run: int
    """The `seed` of the tables."""
    index: int
    seed: int
    base: "Member | None" = None
    """The whole network whose trunk it shares."""
    random: tuple[str, float] | None = None
    """The Monte Carlo method and its p."""


class Plan:
    def __init__(self, config: Config, with_ood: bool = False) -> None:
        self.config, self.with_ood = config, with_ood
        with params.blaming(config.source):
            self.device = pick_device(config.device)
            self.data = data.prepare(config, with_ood)
            self.network = _network_name(config) or ("digits_cnn" if self.data.train.x.ndim == 4 else "mlp")
            self._build_network()
            self.parts: dict[str, tuple[nn.Module, nn.Module]] = {}
            self.methods: dict[Method, list[Member]] = {}
            self.cuts: dict[str, str] = {}
            """From each method to the submodule where its head starts."""
            self._list_members()
        self.members = list({member.key: member for group in self.methods.values() for member in group}.values())

    def _build_network(self) -> None:
        x, outputs = self.data.train.x, self.data.classes or 2
        with seeded(0):
            self.net = NETWORKS[self.network](x, outputs)
        self.example = as_example(x, self.net)
        try:
            fits = flops.count(self.net, self.example)[1].shape[1:] == (outputs,)
        except (RuntimeError, ValueError):
            fits = False
        if not fits:
            raise ValueError(
                f"network {self.network} cannot take examples of shape {list(x.shape[1:])} to {outputs} outputs. "
                "digits_cnn takes any image, and mlp any row"
            )
        if self.config.recipe.augments and x.ndim != 4:
            raise ValueError("flip and shift need images")
        if self.config.baselines and self.data.classes is None:
            raise ValueError("dropout_p and dropconnect_p need a classification data set")

    def _list_members(self) -> None:
        points = cutting.cut_points(self.net, self.example)
        labels = dict(zip(points["cut"], points["method"], strict=True))
        self.parts["DE"] = cutting.split(self.net, "DE", self.example)
        names = {}
        for key, cut in _named_cuts(self.config):
            with params.blaming(key):
                name = cutting.resolve(self.net, cut)
                names[cut] = name = "DE" if labels.get(name) == "DE" else name
                self.parts[name] = cutting.split(self.net, name, self.example)
        shallow_first = sorted((names[cut] for cut in self.config.cuts), key=lambda name: self.costs(name)[1])
        ensembles = {labels.get(name) or name: name for name in shallow_first}
        self.cuts = ensembles | {method: names[cut] for method, cut, _ in self.config.baselines}
        for seed in range(self.config.seeds):
            base = self._member("the base network", "DE", seed, 0)
            for method, cut in ensembles.items():
                self.methods[Method(method, "plain", seed)] = [base] + [
                    self._member(f"{method} member {index + 1}", cut, seed, index, None if cut == "DE" else base)
                    for index in range(1, self.config.members)
                ]
            for method, cut, p in self.config.baselines:
                member = self._member(f"{method} p={p:g}", names[cut], seed, 0, random=(method, p))
                self.methods[Method(method, f"p={p:g}", seed)] = [member]

    def _member(
        self,
        name: str,
        cut: str,
        seed: int,
        index: int,
        base: Member | None = None,
        random: tuple[str, float] | None = None,
    ) -> Member:
        identity: dict[str, Any] = {
            "version": TRAINING_VERSION,
            "data": self.data.train.fingerprint,
            "network": [self.network, {name: list(p.shape) for name, p in self.net.named_parameters()}],
            "recipe": asdict(self.config.recipe),
            "member": [cut, seed, index, base and base.key, random],
        }
        key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
        # Monte Carlo networks start from the base network's weights and batches, which pairs them with it.
        own_seed = derive_seed(seed, "DE" if random else cut, index)
        return Member(key, f"{self.data.name}, seed {seed}, {name}", cut, seed, index, own_seed, base, random)

    def untrained(self, member: Member) -> nn.Module:
        """What `member` trains, as it starts: a head, a whole network, or a Monte Carlo network's (trunk, head)."""
        init = heads.own_init(self.net)
        if member.random is None:
            return heads.fresh(self.parts[member.cut][1], member.seed, init)
        trunk, head = cutting.split(heads.fresh(self.net, member.seed, init), member.cut, self.example)
        return nn.Sequential(trunk, dropout.make_random(head, *member.random, takes_pixels=member.cut == "DE"))

    def costs(self, cut: str) -> tuple[int, int]:
        """The FLOPs of the trunk and of one head."""
        trunk, head = self.parts[cut]
        shared, features = flops.count(trunk, self.example)
        return shared, flops.count(head, features)[0]


def check_cuts(config: Config) -> None:
    """Refuse a cut that the network lacks, before any data is read or downloaded."""
    if name := _network_name(config):
        with seeded(0):
            net = NETWORKS[name](torch.zeros(2, 1), 2)
        for key, cut in _named_cuts(config):
            with params.blaming(f"{config.source}: {key}"):
                if cutting.resolve(net, cut) not in ("DE", *dict(net.named_modules())):
                    raise cutting.no_such_block(net, cut)


def _network_name(config: Config) -> str | None:
    known = datasets.KNOWN.get(config.dataset)
    return config.network or (known.network if known else None)


def _named_cuts(config: Config) -> list[tuple[str, str]]:
    """Each cut, with the key that names it."""
    random = {f"{method[3:].lower()}_cut": cut for method, cut, _ in config.baselines}
    return [*(("cuts", cut) for cut in config.cuts), *random.items()]
