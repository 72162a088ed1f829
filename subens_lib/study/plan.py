"""The members that a configuration needs, each under a key that hashes all that determines it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .. import cutting, dropout, flops, heads, models, repulsion
from ..inputs import as_example
from ..joint import Joint
from ..runtime import derive_seed, pick_device, seeded
from . import data, datasets, params
from .config import Config

TRAINING_VERSION = 1
"""Raise this when a change to the code alters what training gives, so that no stored member is reused."""

NETWORKS: dict[str, Callable[[Tensor, int, float], nn.Module]] = {
    "mnist_cnn": lambda x, outputs, width: models.mnist_cnn(outputs, width=width),
    "svhn_vgg": lambda x, outputs, width: models.svhn_vgg(outputs, width=width),
    "resnet20": lambda x, outputs, width: models.resnet20(outputs, width=width),
    "digits_cnn": lambda x, outputs, width: models.digits_cnn(outputs, channels=x.shape[1], width=width),
    "toy_mlp": lambda x, outputs, width: models.toy_mlp(),
    "mlp": lambda x, outputs, width: models.mlp(x.shape[1], outputs, [round(64 * width)] * 2, standardise=x),
}
"""From the training inputs, the number of outputs and a factor on its width to a network."""
WIDER = "Wider"
"""The method of one wider network."""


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
    kind: str = "plain"
    """Or "repel" for such a head, "joint" for a trunk with all its heads, and "wider" for that network."""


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
            self._list_members()
        needed = [] if config.published_scores else self.methods.values()
        self.members = list({member.key: member for group in needed for member in group}.values())

    def _build_network(self) -> None:
        x, outputs = self.data.train.x, self.data.classes or 2
        with seeded(0):
            self.net = NETWORKS[self.network](x, outputs, 1)
            self.wider = NETWORKS[self.network](x, outputs, self.config.width or 1)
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
        if (self.config.recipe.augments or self.config.repel_cuts) and x.ndim != 4:
            raise ValueError("flip, shift and repel_cuts need images")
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
        self.ensembles: dict[str, str] = {labels.get(name) or name: name for name in shallow_first}
        """From each ensemble's method to the submodule where its head starts."""
        self.cuts = self.ensembles | {method: names[cut] for method, cut, _ in self.config.baselines}
        for seed in range(self.config.seeds):
            base = self._member("the base network", "DE", seed, 0)
            for method, cut in self.ensembles.items():
                self.methods[Method(method, "plain", seed)] = [base] + [
                    self._member(f"{method} member {index + 1}", cut, seed, index, None if cut == "DE" else base)
                    for index in range(1, self.config.members)
                ]
            for method, cut, p in self.config.baselines:
                member = self._member(f"{method} p={p:g}", names[cut], seed, 0, random=(method, p))
                self.methods[Method(method, f"p={p:g}", seed)] = [member]
            self._list_variants(base, names)

    def _list_variants(self, base: Member, names: dict[str, str]) -> None:
        config, seed = self.config, base.run
        shared = {cut: method for method, cut in self.ensembles.items() if cut != "DE"}
        for key, cuts in {"joint_cuts": config.joint_cuts, "repel_cuts": config.repel_cuts}.items():
            if others := [cut for cut in cuts if names[cut] not in shared]:
                valid = ", ".join(shared.values())
                raise ValueError(f"{key} must be among the experiment's cuts with a trunk ({valid}), not {others[0]}")
        for cut in (names[cut] for cut in config.joint_cuts):
            member = self._member(f"{shared[cut]} of {config.members}, joint", cut, seed, 0, kind="joint")
            self.methods[Method(shared[cut], "joint", seed)] = [member]
        for cut in (names[cut] for cut in config.repel_cuts):
            self.methods[Method(shared[cut], "repel", seed)] = [base] + [
                self._member(f"{shared[cut]} member {index + 1}, repel", cut, seed, index, base, kind="repel")
                for index in range(1, config.members)
            ]
        if config.width:
            member = self._member(f"{config.width:g} times wider", "DE", seed, 0, kind="wider")
            self.methods[Method(WIDER, "plain", seed)] = [member]

    def _member(
        self,
        name: str,
        cut: str,
        seed: int,
        index: int,
        base: Member | None = None,
        random: tuple[str, float] | None = None,
        kind: str = "plain",
    ) -> Member:
        identity: dict[str, Any] = {
            "version": TRAINING_VERSION,
            "data": self.data.train.fingerprint,
            "network": [self.network, {name: list(p.shape) for name, p in self.net.named_parameters()}],
            "recipe": asdict(self.config.recipe),
            "member": [cut, seed, index, base and base.key, random],
        }
        if kind != "plain":
            identity[kind] = {"joint": self.config.members, "repel": repulsion.SHARE, "wider": self.config.width}[kind]
        key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
        # Monte Carlo and joint networks start from the base network's weights and batches, which pairs them with it.
        own_seed = derive_seed(seed, cut if index else "DE", index)
        return Member(key, f"{self.data.name}, seed {seed}, {name}", cut, seed, index, own_seed, base, random, kind)

    def untrained(self, member: Member) -> nn.Module:
        """What `member` trains, as it starts: a head, a whole network, a `Joint`, or a Monte Carlo (trunk, head)."""
        init = heads.own_init(self.net)
        if member.random is None and member.kind != "joint":
            return heads.fresh(self.wider if member.kind == "wider" else self.parts[member.cut][1], member.seed, init)
        trunk, head = cutting.split(heads.fresh(self.net, member.seed, init), member.cut, self.example)
        if member.random is None:
            seeds = (derive_seed(member.run, member.cut, index) for index in range(1, self.config.members))
            return Joint(trunk, [head, *(heads.fresh(head, seed, init) for seed in seeds)])
        return nn.Sequential(trunk, dropout.make_random(head, *member.random, takes_pixels=member.cut == "DE"))

    def costs(self, cut: str) -> tuple[int, int]:
        """The FLOPs of the trunk and of one head."""
        trunk, head = self.parts[cut]
        shared, features = flops.count(trunk, self.example)
        return shared, flops.count(head, features)[0]

    def method_costs(self) -> dict[str, tuple[int, int]]:
        wider = {WIDER: (0, flops.count(self.wider, self.example)[0])} if self.config.width else {}
        return {method: self.costs(cut) for method, cut in self.cuts.items()} | wider


def check_cuts(config: Config) -> None:
    """Refuse a cut that the network lacks, before any data is read or downloaded."""
    if name := _network_name(config):
        with seeded(0):
            net = NETWORKS[name](torch.zeros(2, 1), 2, 1)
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
    lists = {"cuts": config.cuts, "joint_cuts": config.joint_cuts, "repel_cuts": config.repel_cuts}
    return [*((key, cut) for key, cuts in lists.items() for cut in cuts), *random.items()]
