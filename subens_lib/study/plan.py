"""Lists the members that a configuration needs. Each has a key, which is a hash of all that determines it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from torch import nn

from ..cutting.cuts import CutNetwork
from ..support.devices import device_for, pick_device
from ..support.runtime import derive_seed
from ..training import methods
from ..training.methods import PLAIN, Method
from ..training.recipe import Recipe
from . import behaviour, data, params, references
from .config import Config
from .member_files import Ensemble, base_slot
from .networks import Network

TRAINING_VERSION = 1
"""Raise this when a change to the code alters training by more than rounding, so that no stored member is reused."""


@dataclass(frozen=True)
class Member:
    """One head or whole network to train."""

    key: str
    name: str
    slot: str
    """The name of its file among an experiment's members."""
    method: Method
    parts: CutNetwork = field(compare=False)
    """The network, cut where the member's head, or its random layers, start."""
    run: int
    """Which repeat of the experiment it belongs to. The tables call this `seed`."""
    index: int
    """Its position in the ensemble, from 0."""
    seed: int
    base: "Member | None"
    """The whole network on whose trunk it trains."""

    @property
    def is_base(self) -> bool:
        return self.slot == base_slot(self.run)

    def untrained(self) -> nn.Module:
        return self.method.build(self.parts, self.seed, self.run)


class Plan:
    """The data, the network and the members of one configuration.

    `device` replaces the configuration's device in this process, if other processes do the training.
    """

    def __init__(self, config: Config, with_ood: bool = False, device: str | None = None) -> None:
        self.config = config
        self.with_ood = with_ood
        self.recipe = config.training
        with params.prefix_errors(config.source):
            wanted = pick_device(device or config.device)
            self.data = data.prepare(config, with_ood)
            self.network = Network(config, self.data.train.x, self.data.classes or 2)
            self.device = device_for(self.network.net, self.network.example, wanted)
            self._check()
            self.ensembles: dict[Ensemble, list[Member]] = {}
            """The members of each ensemble, for all the seeds."""
            self.behaviours: dict[Member, list[float] | None] = {}
            """For a member that a user's code builds or trains, numbers that describe what that code does."""
            self._list_members()
        listed = [member for group in self.ensembles.values() for member in group]
        with_bases = [one for member in listed for one in (member.base, member) if one]
        self.members = sorted(dict.fromkeys(with_bases), key=lambda member: member.run)

    @property
    def identity(self) -> str:
        """A hash that is equal for two plans whose members may be pooled. Their precision may differ."""
        return _hash(self._shared(replace(self.recipe, precision="float32")))

    def _check(self) -> None:
        if (self.recipe.augments or self.config.repel_cuts) and self.data.train.x.ndim != 4:
            raise ValueError("flip, shift and repel_cuts need images")
        if self.config.baselines and self.data.classes is None:
            raise ValueError("dropout_p and dropconnect_p need a classification data set")
        for key, cut in self.config.named_cuts:
            with params.prefix_errors(key):
                self.network.parts(cut)

    def _wanted(self) -> list[tuple[CutNetwork, Method]]:
        """The cut and the method of each ensemble."""
        config, cut = self.config, self.network.parts
        shallow_first = sorted(dict.fromkeys(map(cut, config.cuts)), key=lambda parts: parts.costs[1])
        own = [_own_method(reference, config) for reference in config.methods]
        wanted = [(parts, method) for parts in shallow_first for method in (PLAIN, *own)]
        random = methods.MonteCarloHead if config.reuse_trunk else methods.MonteCarlo
        wanted += [(cut(start), random(kind, p, config.members)) for kind, start, p in config.baselines]
        shared = [parts for parts in shallow_first if parts.name != "DE"]
        for key, method in (("joint_cuts", methods.Joint(config.members)), ("repel_cuts", methods.Repel())):
            for name in getattr(config, key):
                if cut(name) not in shared:
                    valid = ", ".join(map(self.network.label, shared))
                    raise ValueError(f"{key} must be among the experiment's cuts with a trunk ({valid}), not {name}")
                wanted.append((cut(name), method))
        if config.width:
            wider = Network(config, self.data.train.x, self.data.classes or 2, config.width)
            wanted.append((wider.parts("DE"), methods.Wider(config.width)))
        return list(dict.fromkeys(wanted))

    def _list_members(self) -> None:
        runs = range(self.config.seeds)
        whole = self.network.parts("DE")
        own_network = behaviour.measure(whole, PLAIN, self.data) if references.is_one(self.network.name) else None
        bases = [self._member("the base network", base_slot(run), PLAIN, whole, run, 0, None) for run in runs]
        for parts, method in self._wanted():
            ensemble = self._ensemble(parts, method)
            if any(other.label == ensemble.label for other in self.ensembles):
                raise ValueError(f"two methods are both called {ensemble.label}: rename one")
            members = self.ensembles[ensemble] = []
            for run in runs:
                # Monte Carlo heads are instances on one trunk. Otherwise each seed has its own base network.
                base = bases[0 if method.single else run] if method.needs_base(parts.name) else None
                if method.single:
                    members.append(self._member(ensemble.label, ensemble.slot(run, 0), method, parts, run, 0, base))
                    continue
                members.append(bases[run])
                for index in range(1, self.config.members):
                    name = f"{ensemble.label} member {index + 1}"
                    members.append(self._member(name, ensemble.slot(run, index), method, parts, run, index, base))
            measured = behaviour.measure(parts, method, self.data) if ensemble.own else own_network
            self.behaviours |= dict.fromkeys(members, measured)
        self.behaviours |= dict.fromkeys(bases, own_network)

    def _ensemble(self, parts: CutNetwork, method: Method) -> Ensemble:
        name, variant = method.names(self.network.label(parts))
        trunk_flops, head_flops = parts.costs
        return Ensemble(
            method=name,
            variant=variant,
            cut=parts.name,
            block=self.network.block(parts),
            trunk_flops=trunk_flops,
            head_flops=head_flops,
            single=method.single,
            own=isinstance(method, methods.UserMethod),
            identity=_hash([parts.name, method.identity, method.needs_base(parts.name)]),
        )

    def _member(
        self, name: str, slot: str, method: Method, parts: CutNetwork, run: int, index: int, base: Member | None
    ) -> Member:
        own = dict(method.identity)
        place = [parts.name, run, index, base and base.key, own.pop("random", None)]
        key = _hash({**self._shared(self.recipe), "member": place, **own})
        # Monte Carlo and joint networks start from the base network's weights and batches, which pairs them with it.
        seed = derive_seed(run, parts.name if index else "DE", index)
        return Member(key, f"{self.data.name}, seed {run}, {name}", slot, method, parts, run, index, seed, base)

    def _shared(self, recipe: Recipe) -> dict[str, Any]:
        return {
            "version": TRAINING_VERSION,
            "data": self.data.train.fingerprint,
            "network": self.network.identity,
            "recipe": asdict(recipe),
        }


def _hash(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def _own_method(reference: str, config: Config) -> Method:
    given = references.load(reference, config.folder)()
    if not hasattr(given, "start") and not hasattr(given, "loss"):
        raise TypeError(f"{reference} must be a class with `start(head, base)`, `loss(outputs, targets)` or both")
    return methods.UserMethod(reference.split(":")[1], references.digest(reference, config.folder), given)
