"""`SubEnsemble`: one shared trunk and M heads. A deep ensemble is the case in which the trunk is empty."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from .cutting import heads, preparation, replaying
from .cutting.adapting import ManualCut
from .data import copies, inputs, schema, streams
from .data.matching import DataMatcher, schema_after_fit, unpacked
from .data.named import each
from .data.schema import Schema
from .inference import exporting, predictions, saving
from .inference.calibration import Calibration
from .inference.novelty import TrainingRange
from .inference.predictor import ExitRule, Predictor, can_copy
from .inference.snapshots import Snapshot
from .metrics.pooling import Classified, Regressed, classify
from .support import checks, locks
from .support.devices import device_for, pick_device
from .support.runtime import as_input, chunks, copied, derive_seed, evaluating
from .training import monitoring, phases
from .training.fitting import DataSource, Fitter
from .training.recipe import Recipe

TASKS = ("classification", "regression")
log = logging.getLogger("subens")


class SubEnsemble(nn.Module):
    """An ensemble whose members share the first layers of a network, and differ in its last layers.

    The network is cut in two. The part before the cut is the trunk, which is frozen and runs once for each batch. The
    part after it is the head, of which each member has its own copy. Member 1 starts with the weights of `net`, and the
    other heads start with random weights. The ensemble starts in eval mode.

    Args:
        net: A network that maps a batch to outputs (N, outputs). It is copied, and is never changed.
        cut: Where the head starts. A number k gives the paper's SE-k, whose head is the last k top-level blocks that
            have weights. A name, such as "layer4", starts the head at that submodule. "DE" gives a deep ensemble, whose
            head is the whole network. `cut_points` lists the choices.
        members: M, the number of heads, from 1 to 1,000.
        example: A batch of real inputs, on which the cut is checked. It is required.
        task: "classification" or "regression". A regression network gives a mean and a raw variance, which a softplus
            makes positive. If it has a single output, it gets a new last layer.
        seed: The seed for the random weights and for the order of the batches.
        num_classes: If it is given, every head gets a new last layer with this many outputs.
        init: A function that initialises one submodule of a new head in place. By default, the networks in `models`
            use their own, and other layers use PyTorch's.

    Attributes:
        trunk: The shared module.
        heads: An `nn.ModuleList` of the M heads.
        cut: The name of the submodule where the head starts, or "DE". It is None after `from_parts`.
        history: After `fit`, a DataFrame with a row for each `member` and `epoch`. It has the `loss`, the
            `validation_loss`, and whether those weights were `kept`.
        units: In regression, (M, 2): the centre and scale with which each member's targets were standardised.

    Example:
        >>> from subens_lib import Recipe, SubEnsemble, models
        >>> x = torch.randn(200, 4)
        >>> y = (x[:, 0] > 0).long()
        >>> ensemble = SubEnsemble(models.mlp(4, 2), cut=1, members=3, example=x)
        >>> prediction = ensemble.fit(x, y, recipe=Recipe(epochs=2)).predict(x[:5])
        >>> prediction.probs.shape, prediction.entropy.shape
        (torch.Size([5, 2]), torch.Size([5]))
    """

    units: Tensor

    @torch.inference_mode(False)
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
        members = checks.whole("members", members, 1, checks.MAX_MEMBERS)
        checks.one_of("task", task, TASKS)
        if num_classes is not None and task == "regression":
            raise ValueError("num_classes is for classification: leave it out with task='regression'")
        if init is not None and not callable(init):
            raise TypeError(f"init must be a function that takes a module, not {init!r}")
        self.task = task
        self.seed = checks.whole("seed", seed, 0)
        self.num_classes = None if num_classes is None else checks.whole("num_classes", num_classes, 2, 1_000_000)
        self._init = init or heads.own_init(net)
        self._schema = schema.of(example)  # The names of the columns and the classes.
        self._rows = inputs.as_example(example, net)  # A few rows of the example. Read them through `_example`.
        self._in_bytes = inputs.holds_bytes(example)
        self._pixels = "bytes" if self._in_bytes else None  # The scale of the training images.
        self._range: TrainingRange | None = None  # Where the training rows lie, if they came from a table.
        self._seen: list[copies.SeenRows] = []  # The rows of each call of `fit`, which must not calibrate.

        self.trunk, first_head, self._network_info = preparation.prepare_network(
            net, cut, self._rows, task == "regression", self.num_classes, derive_seed(self.seed, "DE", 0), self._init
        )
        self.cut = self._network_info.cut
        other_heads = [heads.fresh(first_head, head_seed, self._init) for head_seed in self._seeds(members)[1:]]
        self.heads = nn.ModuleList([first_head, *other_heads])
        if task == "regression":
            self.register_buffer("units", torch.tensor([[0.0, 1.0]] * members).to(next(first_head.parameters())))
            self.register_load_state_dict_pre_hook(saving.keep_precise_units)

        self.history: pd.DataFrame | None = None
        # While the last head still has this checksum, `predict` warns that it was never trained.
        self._as_drawn: Tensor | None = (
            self._last_head_checksum() if members > 1 or self._network_info.new_layer else None
        )
        self._predictor: Predictor | None = None
        self._last_calibration: Calibration | None = None  # Read it through `_calibration`.
        self._snapshot: Snapshot | None = None  # The state to which the predictor and the calibration belong.
        self._lock = locks.new_lock()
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
        """Return an ensemble of a network that is already in two parts, so that `head(trunk(x))` gives its outputs.

        The two modules must share no weights. The other arguments are those of `SubEnsemble`.
        """
        return cls(
            ManualCut(trunk, head), "DE", members, example, task=task, seed=seed, num_classes=num_classes, init=init
        )

    @property
    def members(self) -> int:
        """M, the number of heads."""
        return len(self.heads)

    @property
    def flops(self) -> int:
        """The FLOPs of one example, for the trunk and all the heads. With early exit, this is the worst case."""
        return self._network_info.trunk_flops + self.members * self._network_info.head_flops

    @property
    def classes(self) -> list[str] | None:
        """The name of each class in the order of the outputs, or None if the training data had no names."""
        return self._schema.classes

    @property
    def columns(self) -> list[str] | None:
        """The name of each input column, or None if the training data had no names."""
        return self._schema.columns

    def train(self, mode: bool = True) -> Self:
        """Set the heads' training mode, and return the ensemble. The trunk and frozen batch norms stay in eval mode."""
        super().train(mode)
        for frozen in (self.trunk, *heads.frozen_statistics(self.heads)):
            frozen.eval()
        return self

    def forward(self, x: Any) -> Tensor:
        """Return every member's outputs (M, N, outputs) for a batch `x` of N inputs, with gradients.

        The outputs are logits. In regression, they are a mean and a raw variance, in the units of the targets.
        """
        if not isinstance(x, Tensor):
            x = inputs.as_batch(x, "x")
        outputs = self._each_member(as_input(x))
        return predictions.outputs_in_units(outputs, self.units) if self.task == "regression" else outputs

    @torch.inference_mode(False)  # This also turns gradients on, whatever the caller has set.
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
        """Train the ensemble and return it. This clears any calibration. If training fails, nothing is changed.

        The trunk and member 1 are trained first, as one network. The other heads are then trained on the frozen trunk.

        Args:
            x: N inputs, as a tensor, an array, a DataFrame or a mapping of tensors. It can also be something that
                includes the targets: a table from `read_csv`, a `Dataset`, a `DataLoader` or a list of batches.
            y: The targets (N,), unless `x` includes them. Classes are whole numbers from 0, or text.
            recipe: A `Recipe` with the epochs, the batch size and the optimiser. The default is `Recipe()`, or a short
                fine-tuning for a Hugging Face model.
            pretrained: True keeps the weights of the trunk, and those of member 1 unless its last layer is new.
                "trunk" keeps only those of the trunk.
            joint: Train the trunk and all the heads together, in one phase. It excludes `pretrained` and `repel`.
            repel: Also teach the other heads to disagree on scrambled images. It is for image classifiers.
            device: Where to train. The default is CUDA, MPS or the CPU, whichever works first. The ensemble itself
                stays on its device.
            validation: Held-out data, as `(x, y)` or in a form that includes the targets. Each member keeps the weights
                of the epoch with its lowest loss on this data.
            patience: Stop a member after this many epochs without a lower validation loss.
            loss: A function of one member's `(outputs, targets)`, which returns one number or one for each row. The
                default is the cross-entropy, or the Gaussian NLL of the standardised targets.
            warm_start: Start the other heads from the weights that member 1 had before this call.
        """
        regression = self.task == "regression"
        recipe = phases.recipe_for(self._network_info, recipe)
        plan = phases.Phases(self._network_info, pretrained, joint, repel, warm_start)
        plan.check(self._example, regression, self.members)
        # Training works on copies, so that a failure leaves the ensemble as it was.
        trunk, first_head = plan.starting_points(self.trunk, self.heads[0])
        keeps_first = not heads.learns(trunk) and not heads.learns(first_head) and not joint

        x, y = unpacked(x, y)
        names = schema_after_fit(self._schema, schema.of(x, y), bool(pretrained), keeps_first, regression)
        pixels = inputs.pixel_scale(streams.first_inputs(x, y)) if self._example.ndim == 4 else None
        held_out = None
        if validation is not None:
            held_out = self._source(names, *unpacked(*streams.as_pair(validation)), pixels)
        device = device_for(nn.Sequential(trunk, first_head), self._example, pick_device(device))
        source = self._source(names, x, y)
        fitting = Fitter(source, regression, recipe, device, held_out, patience, loss)

        seeds = self._seeds(self.members)
        new_heads = [first_head, *plan.other_heads(self.trunk, self.heads[0], self._example, seeds[1:], self._init)]
        plan.train(fitting, trunk, new_heads, seeds)
        if keeps_first and self.members > 1 and not self._network_info.may_guess:
            fitting.refuse_guessing(trunk, new_heads, self.units[0].cpu() if regression else None)
        training_range = None
        if names.encoding:
            rows, targets = streams.draw(source.x, source.y, source.check, 200_000, self.seed)[0]
            training_range = TrainingRange.learn(rows, targets, names.encoding, names.encoding.empty_row())

        with self._lock:
            for module, trained in zip((self.trunk, *self.heads), (trunk, *new_heads), strict=True):
                module.load_state_dict(trained.state_dict())
            if regression:
                units = predictions.as_units(*fitting.units, next(first_head.parameters())).to(self.units.device)
                first_units = self.units[:1] if keeps_first else units[None]
                self.units = torch.cat([first_units, units.expand(self.members - 1, 2)])
            self.history = pd.DataFrame(fitting.history, columns=monitoring.COLUMNS)
            self._schema = names
            self._range = training_range
            self._pixels = pixels or self._pixels
            self._seen = [*self._seen, fitting.seen]
            self._calibration = None
            self._as_drawn = None
            self._network_info.new_layer = False
            return self.eval()

    def calibrate(self, x: Any, y: Any = None, *, onward: float = 1.0) -> Self:
        """Fit the uncertainty to held-out data, and return the ensemble. It lasts until the weights change.

        `predict` then applies a temperature to the probabilities, or a factor to the variances. Its result also offers
        conformal `sets`, or an `interval`. The temperature stays 1 if there are fewer than five mistakes to fit it on,
        and the factor stays 1 if there are fewer than five rows.

        Args:
            x: Inputs that `fit` has not seen, in any form that it takes. A few of its training or validation rows are
                left out. If most of the rows are such rows, or copies of them, they are refused.
            y: Their targets (N,), unless `x` includes them.
            onward: The share of inputs that run all the heads. Below 1, the inputs on which member 1 is most confident
                exit early, and get the prediction of that member alone. This is for classification.
        """
        if checks.positive("onward", onward) > 1:
            raise ValueError(f"onward is a share of the inputs, above 0 and up to 1, not {onward}")
        if onward < 1 and self.task == "regression":
            raise ValueError("onward sets the early exit, which is for classification only")
        source = self._source(self._schema, *unpacked(x, y), self._pixels)
        loader = streams.as_loader(source.x, 64, shuffle=False) if source.y is None else [(source.x, source.y)]
        with self._lock:
            self._refresh()
            held_out = self._unseen_outputs(streams.pairs(loader, source.check))
            if self.task == "regression":
                pooled = [(predictions.regress(outputs, self.units.cpu()), targets) for outputs, targets in held_out]
                regressed = predictions.join([chunk for chunk, _ in pooled])
                self._calibration = Calibration.fit_regression(regressed, torch.cat([y for _, y in pooled]))
            else:
                self._calibration = Calibration.fit(held_out, float(onward))
        return self

    def predict(self, x: Any) -> Any:
        """Return the pooled prediction and its uncertainty, for N inputs `x` in any form that `fit` takes.

        It runs in eval mode and without gradients, a chunk of rows at a time. Any number of threads may call it.
        After training on a table from `read_csv`, a row that is unlike the training rows gets more uncertainty.

        Returns:
            For C classes, an object with `probs` (N, C), `entropy` (N,), `mutual_information` (N,) and a list of
            `labels`. After `calibrate`, it also offers `sets(level)`, and with early exit it has `exited` (N,).

            In regression, an object with `mean`, `variance` and `epistemic_variance`, each (N,). After `calibrate`, it
            also offers `interval(level)`.
        """
        calibration = self._calibration  # This also drops a predictor that is out of date.
        exit_rule = None
        if calibration and calibration.threshold is not None:
            exit_rule = calibration.needs_all_heads
        pooled, log_probs, novelties, row = [], [], [], 0
        for batch in self._matcher(self._schema, schema.of(x), self._pixels).batches(x):
            inputs.check_finite(batch, "x", row)
            for outputs in self._outputs_by_chunk(batch, row, exit_rule):
                pooled.append(self._pool(outputs, calibration))
                if calibration and self.task == "classification":
                    log_probs.append(calibration.log_probs(outputs))
            if self._range:
                novelties += [self._range.novelty(rows) for rows in batch.split(10_000)]
            row += len(batch)
        if not pooled:
            raise ValueError("x is empty")
        joined = predictions.join(pooled)
        novelty = torch.cat(novelties) if novelties else None
        if self._range and novelty is not None and novelty.any():
            joined = self._range.add_doubt(joined, novelty)
        return predictions.finish(joined, self.classes, calibration, log_probs, novelty)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings, names and calibration to a safetensors file at `path`, for `load` to read.

        The file holds no code and no row of the data. It leaves out `history`.
        """
        saving.save(self, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], net: nn.Module | tuple[nn.Module, nn.Module]) -> Self:
        """Return the ensemble that `save` wrote to `path`.

        `net` is a network of the same architecture, whose weights do not matter. The ensemble is put on its device.
        For an ensemble that was made by `from_parts`, pass the pair `(trunk, head)`.
        """
        return saving.load(cls, Path(path), net)

    def export(self, path: str | os.PathLike[str], *, example: Any = None) -> None:
        """Write `predict` as a program that takes any batch size and runs without this library.

        The program returns the tensors of a prediction, without sets or intervals. It is written only if it agrees
        with the ensemble. A network that was cut without tracing, such as a Hugging Face model, cannot be exported.

        Args:
            path: A file that ends in `.pt2` for `torch.export`, or in `.onnx`, which needs the extra `onnx`.
            example: A batch of the shape and type that the program will take. The default is the ensemble's example.
        """
        if isinstance(self.trunk, replaying.Trunk):
            raise ValueError("a network that was cut without tracing cannot be exported. Use save and load")
        ensemble = copied(self).cpu().eval().requires_grad_(False)
        if example is not None:
            ensemble._rows = inputs.as_example(example, ensemble)
            ensemble._in_bytes = inputs.holds_bytes(example)
        exporting.export(ensemble, Path(path))

    def __getstate__(self) -> dict[str, Any]:
        # A lock cannot be pickled, and the predictor and the snapshot are made again.
        calibration = self._last_calibration and self._calibration
        rebuilt = dict.fromkeys(("_predictor", "_snapshot", "_lock"))
        return super().__getstate__() | rebuilt | {"_last_calibration": calibration}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": locks.new_lock()})
        self._calibration = self._last_calibration

    def _apply(self, *args: Any, **options: Any) -> Self:
        """Keep the calibration through `to`, `double` and the like, which all call this method."""
        with self._lock:
            calibration = self._last_calibration and self._calibration
            super()._apply(*args, **options)
            self._calibration = calibration
        return self

    @property
    def _calibration(self) -> Calibration | None:
        """The calibration, if it was made for the present weights."""
        with self._lock:
            self._refresh()
            return self._last_calibration

    @_calibration.setter
    def _calibration(self, calibration: Calibration | None) -> None:
        """Tie `calibration` to the present weights."""
        self._last_calibration = calibration
        self._snapshot = Snapshot(self, with_values=True) if calibration else None
        self._predictor = None

    def _refresh(self) -> None:
        """Drop the predictor if anything has changed, and the calibration if the layers or their weights have."""
        before = self._snapshot
        if before is None or before.is_current():
            return
        self._calibration = self._last_calibration
        if self._snapshot and not self._snapshot.same_network(before):
            log.info("The weights have changed, so the calibration is dropped.")
            self._calibration = None

    @property
    def _example(self) -> Tensor:
        """The example, in the type and on the device of the weights."""
        weight = next(self.heads[0].parameters())
        return each(self._rows, lambda rows: rows.to(weight) if rows.is_floating_point() else rows.to(weight.device))

    def _each_member(self, x: Tensor) -> Tensor:
        """Run the original modules. A layer may work in place, so each module gets its own copy of its input."""
        features = self.trunk(x.clone())
        return torch.stack([head(features.clone()) for head in self.heads])

    @torch.no_grad()
    def _outputs_by_chunk(self, batch: Tensor, first_row: int, exit_rule: ExitRule | None = None) -> Iterator[Tensor]:
        """Yield the members' outputs (M, rows, outputs) for one chunk of rows at a time, on the batch's device."""
        if not len(batch):
            return
        predictor = self._current_predictor(batch)
        for rows in chunks(len(batch), predictor.chunk_size or len(batch)):
            with self._lock:  # A user's layer may keep state between its calls, so threads take turns.
                outputs = predictor(as_input(batch[rows].to(predictor.device)), exit_rule)
            predictions.check_overflow(
                outputs, self.units if self.task == "regression" else None, first_row + rows.start
            )
            yield outputs.to(batch.device)

    def _unseen_outputs(self, batches: Iterator[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield chunks of the members' outputs and of the targets, without the rows that `fit` has seen."""
        hashes, row = [], 0
        for batch, targets in batches:
            hashes.append(copies.hash_rows(batch, targets))
            is_new = torch.from_numpy(~copies.are_copies(hashes[-1], self._seen))
            start = 0
            for outputs in self._outputs_by_chunk(batch, row):
                rows = slice(start, start + outputs.shape[1])
                yield outputs.cpu()[:, is_new[rows]], targets[rows][is_new[rows]]
                start = rows.stop
            row += len(batch)
        if not row:
            raise ValueError("x is empty")
        copies.refuse_seen(np.concatenate(hashes), self._seen)

    def _current_predictor(self, batch: Tensor) -> Predictor:
        """Return the fast predictor, and build it if there is none. `_refresh` drops one that is out of date."""
        with self._lock:
            if self._predictor is None:
                if self._as_drawn is not None and torch.equal(self._as_drawn, self._last_head_checksum()):
                    log.warning("This ensemble has heads that were never trained: call fit before predict.")
                # The fast copies are checked on the first, middle and last row of this batch, and on the example.
                rows = as_input(batch[[0, len(batch) // 2, -1]].to(self._example.device))
                if isinstance(rows, Tensor) and rows.shape[1:] == self._example.shape[1:]:
                    rows = torch.cat([rows[: len(batch)], self._example])
                self._predictor = Predictor(
                    self, self.trunk, list(self.heads), self._each_member, rows, self._network_info
                )
                self._snapshot = self._snapshot or Snapshot(self, with_values=can_copy(self, self.trunk))
            return self._predictor

    def _pool(self, outputs: Tensor, calibration: Calibration | None) -> Classified | Regressed:
        if self.task == "regression":
            pooled = predictions.regress(outputs, self.units.to(outputs.device))
            return calibration.apply_regression(pooled) if calibration else pooled
        return calibration.apply(outputs) if calibration else classify(outputs)

    def _seeds(self, members: int) -> list[int]:
        """Return each member's seed. That of member 1 does not depend on the cut, because it is the base network."""
        return [derive_seed(self.seed, self.cut if index else "DE", index) for index in range(members)]

    def _last_head_checksum(self) -> Tensor:
        return torch.stack([weight.detach().cpu().double().sum() for weight in self.heads[-1].parameters()])

    def _source(self, known: Schema, x: Any, y: Any, pixels: str | None = None) -> DataSource:
        return DataSource(x, y, self._matcher(known, schema.of(x, y), pixels).pair)

    def _matcher(self, known: Schema, given: Schema, pixels: str | None) -> DataMatcher:
        """Return the object that checks new data, and matches the names that it has (`given`) to the `known` ones."""
        classes = self._network_info.outputs if self.task == "classification" else None
        return DataMatcher(self._example, classes, known, given, self._can_take, pixels)

    def _can_take(self, x: Tensor) -> bool:
        """Try whether the network accepts inputs of this shape."""
        try:
            with self._lock, evaluating(self):
                self._each_member(as_input(x[[0, 0]].to(self._example.device)))
        except (RuntimeError, AssertionError, ValueError):
            return False
        return True


def without_untrained_warning(ensemble: SubEnsemble) -> SubEnsemble:
    """Return `ensemble`, without its warning about untrained heads. Timing needs no training."""
    ensemble._as_drawn = None
    return ensemble
