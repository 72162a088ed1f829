"""One trunk and M heads. A deep ensemble is the case of an empty trunk."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
import torch
from torch import Tensor, nn

from . import models
from .cutting import dissecting, heads, replaying
from .cutting.adapting import ByHand
from .data import inputs, meaning, streams
from .data.intake import Intake, after_fit, unpacked
from .data.meaning import Meaning
from .data.named import each
from .inference import exporting, predictions, saving
from .inference.calibration import Calibration
from .inference.predictor import GoesOn, Predictor
from .metrics.pooling import Classified, Regressed, classify
from .support import checks, files
from .support.devices import device_for, pick_device
from .support.runtime import as_input, chunks, copied, derive_seed, evaluating
from .training import phases, watching
from .training.fitting import Fitting, Source
from .training.recipe import Recipe

TASKS = ("classification", "regression")
log = logging.getLogger("subens")


class SubEnsemble(nn.Module):
    """`members` heads on the frozen trunk of `net`, which is left untouched.

    `cut` is "DE", the name of the submodule where the head starts, or k for the paper's SE-k. `example` is a batch of
    inputs. Member 1 has the weights of `net`, and the others start afresh, from `seed` and `init`. `num_classes` gives
    every head a new last layer.
    """

    units: Tensor

    def __init__(
        self,
        net: nn.Module,
        cut: int | str = 1,
        members: int = 5,
        example: Any = None,
        *,
        task: str = "classification",
        seed: int = 0,
        num_classes: int | None = None,
        init: heads.Init | None = None,
    ) -> None:
        super().__init__()
        checks.whole("members", members, 1, checks.MAX_MEMBERS)
        checks.one_of("task", task, TASKS)
        if num_classes is not None and task == "regression":
            raise ValueError("num_classes is for classification: leave it out with task='regression'")
        if init is not None and not callable(init):
            raise TypeError(f"init must be a function that takes a module, not {init!r}")
        self.task, self.seed = task, checks.whole("seed", seed, 0)
        self.num_classes = None if num_classes is None else checks.whole("num_classes", num_classes, 2, 1_000_000)
        self._init, self._meaning = init or heads.own_init(net), meaning.of(example)
        self._rows, self._in_bytes = inputs.as_example(example, net), inputs.holds_bytes(example)
        self.trunk, head, self._anatomy = dissecting.dissect(
            net, cut, self._rows, task == "regression", self.num_classes, derive_seed(self.seed, "DE", 0), self._init
        )
        self.cut = self._anatomy.cut
        self.heads = nn.ModuleList([head, *(heads.fresh(head, own, self._init) for own in self._seeds(members)[1:])])
        if task == "regression":
            self.register_buffer("units", torch.tensor([[0.0, 1.0]] * members).to(next(head.parameters())))
            self.register_load_state_dict_pre_hook(saving.keep_precise_units)
        self.history: pd.DataFrame | None = None
        self._as_drawn: Tensor | None = self._last_head_summed() if members > 1 or self._anatomy.new_layer else None
        self._predictor: Predictor | None = None
        self._calibration: Calibration | None = None
        self._lock = threading.RLock()
        self.eval()

    @classmethod
    def from_parts(
        cls,
        trunk: nn.Module,
        head: nn.Module,
        members: int = 5,
        example: Any = None,
        *,
        task: str = "classification",
        seed: int = 0,
        num_classes: int | None = None,
        init: heads.Init | None = None,
    ) -> Self:
        """For a network that comes in two: `head(trunk(x))` must be the whole of it."""
        return cls(
            ByHand(trunk, head), "DE", members, example, task=task, seed=seed, num_classes=num_classes, init=init
        )

    @property
    def members(self) -> int:
        return len(self.heads)

    @property
    def flops(self) -> int:
        """Per example: the trunk once, and every head. With early exit, that is the worst case."""
        return self._anatomy.trunk_flops + self.members * self._anatomy.head_flops

    @property
    def classes(self) -> list[str] | None:
        """The name of each output, if the training data had them."""
        return self._meaning.classes

    @property
    def columns(self) -> list[str] | None:
        """The name of each input, if the training data had them."""
        return self._meaning.columns

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for frozen in (self.trunk, *heads.frozen_statistics(self.heads)):
            frozen.eval()
        return self

    def forward(self, x: Any) -> Tensor:
        """Every member's outputs: (members, N, outputs)."""
        outputs = self._each_member(as_input(x if isinstance(x, Tensor) else inputs.as_batch(x, "x")))
        return predictions.outputs_in_units(outputs, self.units) if self.task == "regression" else outputs

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        recipe: Recipe | None = None,
        pretrained: bool | Literal["trunk"] = False,
        joint: bool = False,
        repel: bool = False,
        device: str | torch.device | None = None,
        validation: Any = None,
        patience: int | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        warm_start: bool = False,
    ) -> Self:
        """Train on arrays `x` and `y`, a table, or a `Dataset` or `DataLoader`. If it fails, nothing has changed.

        The trunk and member 1 train first, as one network, unless `pretrained` keeps both, or only the "trunk". The
        other heads then train on the frozen trunk: afresh, or with `warm_start` from the weights that member 1 had.
        With `repel`, they also learn to disagree on scrambled images. With `joint`, all train in one phase. With
        `validation`, each member keeps its best epoch, and stops after `patience` epochs with no better one.
        """
        recipe, regression = phases.recipe_for(self._anatomy, recipe), self.task == "regression"
        plan = phases.Phases(self._anatomy, pretrained, joint, repel, warm_start)
        plan.check(self._example, regression, self.members)
        trunk, first = plan.starting_points(self.trunk, self.heads[0])
        keeps_first = not heads.learns(trunk) and not heads.learns(first) and not joint
        x, y = unpacked(x, y)
        known = after_fit(self._meaning, meaning.of(x, y), bool(pretrained), keeps_first, regression)
        held_out = None if validation is None else self._source(known, *unpacked(*streams.as_pair(validation)))
        where = device_for(nn.Sequential(trunk, first), self._example, pick_device(device))
        data = Fitting(self._source(known, x, y), regression, recipe, where, held_out, patience, loss)
        seeds = self._seeds(self.members)
        trained = [first, *plan.other_heads(self.trunk, self.heads[0], self._example, seeds[1:], self._init)]
        plan.train(data, trunk, trained, seeds)
        if keeps_first:
            data.warn_if_guessing(trunk, trained, self.units[0].cpu() if regression else None)
        with self._lock:
            for own, new in zip((self.trunk, *self.heads), (trunk, *trained), strict=True):
                own.load_state_dict(new.state_dict())
            if regression:
                units = predictions.as_units(*data.units, next(first.parameters())).to(self.units.device)
                self.units = torch.cat(
                    [self.units[:1] if keeps_first else units[None], units.expand(self.members - 1, 2)]
                )
            self.history = pd.DataFrame(data.history, columns=watching.COLUMNS)
            self._meaning, self._calibration, self._as_drawn, self._anatomy.new_layer = known, None, None, False
            return self.eval()

    def calibrate(self, x: Any, y: Any = None, *, onward: float = 1.0) -> Self:
        """Learn, from rows that had no part in training, how far `predict` can be believed. It holds until `fit`.

        Probabilities get a temperature and variances a factor, and a prediction gains `sets` or `interval`. With
        `onward` below 1, only that share of such inputs, those on which member 1 is least sure, run the other heads.
        """
        if checks.positive("onward", onward) > 1:
            raise ValueError(f"onward is a share of the inputs, above 0 and up to 1, not {onward}")
        if onward < 1 and self.task == "regression":
            raise ValueError("onward, the early exit, is for classification")
        source = self._source(self._meaning, *unpacked(x, y))
        loader = streams.as_loader(source.x, 64, shuffle=False) if source.y is None else [(source.x, source.y)]
        pairs = [(torch.cat([*self._outputs_of([a])], 1).cpu(), b) for a, b in streams.pairs(loader, source.check)]
        if not pairs:
            raise ValueError("x is empty")
        outputs, targets = torch.cat([a for a, _ in pairs], 1), torch.cat([b for _, b in pairs])
        if self.task == "regression":
            self._calibration = Calibration.of_variance(predictions.regress(outputs, self.units.cpu()), targets)
        else:
            self._calibration = Calibration.fit(outputs, targets, onward)
        return self

    def predict(self, x: Any) -> Any:
        """The pooled prediction and its uncertainty, in eval mode, for an array, a table or a stream.

        It has `probs`, `entropy`, `mutual_information`, `labels` and `sets`; in regression, `mean`, `variance`,
        `epistemic_variance` and `interval`. Any number of threads may call it.
        """
        calibration, parts, logs = self._calibration, [], []
        early = calibration.goes_on if calibration and calibration.threshold is not None else None
        for outputs in self._outputs_of(self._intake(self._meaning, meaning.of(x)).batches(x), early):
            parts.append(self._pool(outputs))
            if calibration and self.task == "classification":
                logs.append(calibration.logs(outputs))
        return predictions.joined(parts, self.classes, calibration.scores if calibration else None, logs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings and names as safetensors. The file holds no code and no row of the data."""
        tensors, calibration = self.state_dict(), self._calibration
        if calibration and calibration.scores is not None:
            tensors[saving.SCORES] = calibration.scores
        about = {
            "cut": self.cut,
            "settings": {
                "members": self.members,
                "task": self.task,
                "seed": self.seed,
                "num_classes": self.num_classes,
            },
            "example": saving.described(self._example, self._in_bytes),
            "new_layer": self._anatomy.new_layer,
            "replays": isinstance(self.trunk, replaying.Trunk),
            "calibration": calibration and calibration.to_json(),
            "meaning": self._meaning.to_json(),
        }
        files.save(Path(path), tensors, about)

    @classmethod
    def load(cls, path: str | os.PathLike[str], net: nn.Module | tuple[nn.Module, nn.Module]) -> Self:
        """The saved ensemble. `net`, or (trunk, head) after `from_parts`, gives the architecture and the device."""
        tensors, about = files.load(Path(path))
        if "settings" not in about:
            raise ValueError(f"{path} was not written by SubEnsemble.save")
        by_hand, scores = isinstance(net, tuple | list), tensors.pop(saving.SCORES, None)
        if by_hand != (about["cut"] is None):
            raise TypeError(f"{path} needs {'the whole network' if by_hand else 'a pair (trunk, head)'} to be loaded")
        whole = ByHand(*net) if isinstance(net, tuple | list) else models.to_hold(net, tensors)
        cut = dissecting.Untraced(about["cut"]) if about.get("replays") else about["cut"]
        try:
            ensemble = cls(whole, cut, example=saving.example_of(about["example"]), **about["settings"])
            ensemble.load_state_dict(
                tensors if "replays" in about else saving.from_first_release(tensors, ensemble, whole)
            )
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{path} was saved from another architecture: {str(error)[:500]}") from error
        ensemble._anatomy.new_layer, ensemble._meaning = about["new_layer"], Meaning.from_json(about.get("meaning", {}))
        if about.get("calibration") and "replays" not in about and ensemble._anatomy.ending in ("softmax", "sigmoid"):
            log.warning("%s was calibrated on probabilities that were taken for logits. Calibrate it again.", path)
        elif about.get("calibration"):
            ensemble._calibration = Calibration(**about["calibration"], scores=scores)
        return ensemble

    def export(self, path: str | os.PathLike[str], *, example: Any = None) -> None:
        """Write `predict` as a program for any batch size: ONNX to a `.onnx` path, `torch.export` to a `.pt2` path.

        It takes inputs of the shape and type of `example`, by default the ensemble's own.
        """
        if isinstance(self.trunk, replaying.Trunk):
            raise ValueError("a network that was cut without tracing cannot be exported. Use save and load")
        own = copied(self).cpu().eval().requires_grad_(False)
        if example is not None:
            own._rows, own._in_bytes = inputs.as_example(example, own), inputs.holds_bytes(example)
        with torch.no_grad():
            joined = own._current_predictor(own._example).for_export()
        exporting.export(
            nn.ModuleList([own] if joined is None else [joined]),
            lambda x: own._pool((joined or own._each_member)(x)),
            lambda x: own._pool(own._each_member(x)),
            own._example,
            own._in_bytes,
            own._meaning.to_json(),
            Path(path),
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_predictor": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.RLock()})

    @property
    def _example(self) -> Tensor:
        """The example, in the type and on the device that the weights have now."""
        weight = next(self.heads[0].parameters())
        return each(self._rows, lambda own: own.to(weight) if own.is_floating_point() else own.to(weight.device))

    def _each_member(self, x: Tensor) -> Tensor:
        # A layer may work in place, so each part gets its own copy.
        features = self.trunk(x.clone())
        return torch.stack([head(features.clone()) for head in self.heads])

    @torch.no_grad()
    def _outputs_of(self, batches: Iterable[Tensor], goes_on: GoesOn | None = None) -> Iterator[Tensor]:
        """The members' outputs by the fast path, a chunk at a time, on the device that the inputs are on."""
        row, predictor = 0, None
        for batch in (batch for batch in batches if len(batch)):
            inputs.check_finite(batch, "x", row)
            predictor = predictor or self._current_predictor(batch)
            for rows in chunks(len(batch), predictor.chunk or len(batch)):
                with self._lock:  # a user's layer may keep a value between its calls
                    outputs = predictor(as_input(batch[rows].to(predictor.device)), goes_on)
                yield outputs.to(batch.device)
            row += len(batch)
        if not row:
            raise ValueError("x is empty")

    def _current_predictor(self, batch: Tensor) -> Predictor:
        with self._lock:
            if self._predictor is None or not self._predictor.is_current():
                if self._as_drawn is not None and torch.equal(self._as_drawn, self._last_head_summed()):
                    log.warning("This ensemble has heads that were never trained: call fit before predict.")
                rows = as_input(batch[[0, len(batch) // 2, -1]].to(self._example.device))
                if isinstance(rows, Tensor) and rows.shape[1:] == self._example.shape[1:]:
                    rows = torch.cat([rows[: len(batch)], self._example])
                self._predictor = Predictor(self, self.trunk, list(self.heads), self._each_member, rows, self._anatomy)
            return self._predictor

    def _pool(self, outputs: Tensor) -> Classified | Regressed:
        if self.task == "regression":
            pooled = predictions.regress(outputs, self.units.to(outputs.device))
            return self._calibration.widened(pooled) if self._calibration else pooled
        return self._calibration.apply(outputs) if self._calibration else classify(outputs)

    def _seeds(self, members: int) -> list[int]:
        return [derive_seed(self.seed, self.cut if index else "DE", index) for index in range(members)]

    def _last_head_summed(self) -> Tensor:
        return torch.stack([weight.detach().cpu().double().sum() for weight in self.heads[-1].parameters()])

    def _source(self, known: Meaning, x: Any, y: Any) -> Source:
        return Source(x, y, self._intake(known, meaning.of(x, y)).pair)

    def _intake(self, known: Meaning, given: Meaning) -> Intake:
        classes = self._anatomy.outputs if self.task == "classification" else None
        return Intake(self._example, classes, known, given, self._can_take)

    def _can_take(self, x: Tensor) -> bool:
        try:
            with self._lock, evaluating(self):
                self._each_member(as_input(x[[0, 0]].to(self._example.device)))
        except (RuntimeError, AssertionError, ValueError):
            return False
        return True


def for_timing(ensemble: SubEnsemble) -> SubEnsemble:
    """Its heads need no training to be timed, so `predict` is not to warn of them."""
    ensemble._as_drawn = None
    return ensemble
