"""One trunk and M heads. A deep ensemble is the case of an empty trunk."""

import copy
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from .cutting import cuts, flops, heads
from .data import inputs, streams
from .inference import exporting, predictions
from .inference.calibration import Calibration
from .inference.predictor import Predictor
from .metrics.pooling import Classified, Regressed, classify
from .support import checks, files
from .support.runtime import as_input, derive_seed, evaluating, pick_device
from .training import methods
from .training.fitting import Fitting
from .training.recipe import Recipe
from .training.trainer import Trainee

TASKS = ("classification", "regression")


class SubEnsemble(nn.Module):
    """`members` heads on the frozen trunk of `net`, which is left untouched.

    `cut` is "DE", the name of the submodule where the head starts, or k for the paper's SE-k. `example` is a batch of
    inputs. Member 1 has the weights of `net`, and the others start afresh, from `seed` and `init`. `num_classes` gives
    every head a new last layer.
    """

    _example: Tensor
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
        self._init = init or heads.own_init(net)
        example = inputs.as_example(example, net)
        outputs = inputs.count_outputs(net, example)
        self.cut: str | None
        if isinstance(net, _ByHand):
            self.cut, (trunk, head) = None, copy.deepcopy(net)
        else:
            self.cut = cuts.resolve(net, cut)
            trunk, head = cuts.split(net, self.cut, example)
        if not set(head.parameters()) or set(head.parameters()) & set(trunk.parameters()):
            raise ValueError("the head must have weights of its own")
        self._trunk_flops, features = flops.count(trunk, example)
        if not isinstance(features, Tensor):
            raise TypeError(f"the trunk must give one tensor, not a {type(features).__name__}")
        self._outputs = 2 if task == "regression" else self.num_classes or outputs
        if self._outputs < 2:
            raise ValueError("a classifier needs a logit per class, not one: pass num_classes, or task='regression'")
        self._new_layer = self.num_classes is not None or self._outputs != outputs
        if self._new_layer:
            head = heads.replace_last_layer(head, features, self._outputs, self._seed(0), self._init)
        self._head_flops = flops.count(head, features)[0]
        self.trunk = trunk.requires_grad_(False)
        self.heads = nn.ModuleList([head.requires_grad_(True), *self._fresh_heads(head, members)])
        self.register_buffer("_example", example, persistent=False)
        if task == "regression":
            self.register_buffer("units", torch.tensor([[0.0, 1.0]] * members).to(next(head.parameters())))
        self._predictor: Predictor | None = None
        self._calibration: Calibration | None = None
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
        """For a network that cannot be traced: `head(trunk(x))` must be the whole of it."""
        return cls(
            _ByHand(trunk, head), "DE", members, example, task=task, seed=seed, num_classes=num_classes, init=init
        )

    @property
    def members(self) -> int:
        return len(self.heads)

    @property
    def flops(self) -> int:
        """Per example: the trunk once, and every head. With early exit, that is the worst case."""
        return self._trunk_flops + self.members * self._head_flops

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.eval()  # frozen means its batch-norm statistics too
        return self

    def forward(self, x: Tensor) -> Tensor:
        """Every member's outputs: (members, N, outputs)."""
        outputs = self._each_member(as_input(x))
        return predictions.outputs_in_units(outputs, self.units) if self.task == "regression" else outputs

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        recipe: Recipe | None = None,
        pretrained: bool = False,
        joint: bool = False,
        repel: bool = False,
        device: str | torch.device | None = None,
    ) -> Self:
        """Train on arrays `x` and `y`, or on a `Dataset` or `DataLoader` of pairs. If it fails, nothing has changed.

        The trunk and member 1 train first, as one network, unless `pretrained` keeps them. The other heads then start
        afresh on the frozen trunk. With `repel`, they also learn to disagree on scrambled images. With `joint`, the
        trunk and all the heads train in one phase.
        """
        if not isinstance(recipe, Recipe | None):
            raise TypeError(f"recipe must be a Recipe, such as Recipe(epochs=5), not {recipe!r}")
        if joint and (pretrained or repel):
            raise ValueError("joint trains the trunk and every head at once, so it cannot go with pretrained or repel")
        if repel and (self.task == "regression" or self._example.ndim != 4):
            raise ValueError("repel needs a classifier of images, (N, C, H, W)")
        data = Fitting(x, y, self._checked_pair, self.task == "regression", recipe or Recipe(), pick_device(device))
        trunk, first = copy.deepcopy(self.trunk), copy.deepcopy(self.heads[0])
        trained = [first, *self._fresh_heads(first, self.members)]
        trainees = [Trainee(head, i, self._seed(i), f"member {i + 1}") for i, head in enumerate(trained)]
        if joint:
            together = methods.JointNetwork(trunk, trained)
            data.whole(together, self._seed(0), "the joint ensemble", methods.Joint(self.members))
        else:
            if not pretrained:
                data.whole(nn.Sequential(trunk, first), self._seed(0), "member 1")
            elif self._new_layer:
                data.heads(trunk, trainees[:1])
            data.heads(trunk, trainees[1:], methods.Repel() if repel else methods.PLAIN)
        if not all(p.isfinite().all() for part in (trunk, *trained) for p in part.parameters()):
            raise FloatingPointError(f"the weights became NaN or infinite, with {data.recipe}. Try a lower lr")
        for own, new in zip((self.trunk, *self.heads), (trunk, *trained), strict=True):
            own.load_state_dict(new.state_dict())
        if self.task == "regression":
            self.units[int(pretrained and not self._new_layer) :] = torch.tensor(data.units)
        self._new_layer, self._calibration = False, None
        return self.eval()

    def calibrate(self, x: Any, y: Any = None, *, onward: float = 1.0) -> Self:
        """Fit a temperature on validation data, which `predict` applies after pooling until the next `fit`.

        With `onward` below 1, only that share of such inputs, those on which member 1 is least sure, run the other
        heads. Each exit then has its own temperature, and a prediction says which inputs `exited`.
        """
        if self.task == "regression":
            raise ValueError("calibrate is for classification")
        if checks.positive("onward", onward) > 1:
            raise ValueError(f"onward is a share of the inputs, above 0 and up to 1, not {onward}")
        loader = [(x, y)] if y is not None else streams.as_loader(x, 64, shuffle=False)
        pairs = [(torch.cat([*self._outputs_of([a])], 1), b) for a, b in streams.pairs(loader, self._checked_pair)]
        if not pairs:
            raise ValueError("x is empty")
        logits, labels = zip(*pairs, strict=True)
        self._calibration = Calibration.fit(torch.cat(logits, 1).cpu().double(), torch.cat(labels).cpu(), onward)
        return self

    def predict(self, x: Any) -> Any:
        """The pooled prediction and its uncertainty, in eval mode, for an array, a `Dataset` or a `DataLoader`.

        It has `probs`, `entropy` and `mutual_information`; in regression, `mean`, `variance` and `epistemic_variance`.
        """
        early = self._calibration if self._calibration and self._calibration.threshold is not None else None
        parts = [self._pool(outputs) for outputs in self._outputs_of(self._batches(x), early)]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return type(parts[0])(*map(torch.cat, columns))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights and settings as safetensors. The file holds no code and none of the data."""
        settings = {"members": self.members, "task": self.task, "seed": self.seed, "num_classes": self.num_classes}
        example = {"shape": list(self._example.shape), "type": str(self._example.dtype).removeprefix("torch.")}
        about = {"cut": self.cut, "settings": settings, "example": example, "new_layer": self._new_layer}
        calibration = self._calibration and asdict(self._calibration)
        files.save(Path(path), self.state_dict(), about | {"calibration": calibration})

    @classmethod
    def load(cls, path: str | os.PathLike[str], net: nn.Module | tuple[nn.Module, nn.Module]) -> Self:
        """The saved ensemble. `net`, or (trunk, head) after `from_parts`, gives the architecture and the device."""
        tensors, about = files.load(Path(path))
        if "settings" not in about:
            raise ValueError(f"{path} was not written by SubEnsemble.save")
        by_hand = isinstance(net, tuple | list)
        if by_hand != (about["cut"] is None):
            raise TypeError(f"{path} needs {'the whole network' if by_hand else 'a pair (trunk, head)'} to be loaded")
        example = torch.zeros(about["example"]["shape"], dtype=getattr(torch, about["example"]["type"]))
        try:
            whole = _ByHand(*net) if isinstance(net, tuple | list) else net
            ensemble = cls(whole, about["cut"], example=example, **about["settings"])
            ensemble.load_state_dict(tensors)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{path} was saved from another architecture: {str(error)[:500]}") from error
        ensemble._new_layer = about["new_layer"]
        ensemble._calibration = Calibration(**about["calibration"]) if about.get("calibration") else None
        return ensemble

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write `predict` as a program for any batch size: ONNX to a `.onnx` path, `torch.export` to a `.pt2` path."""
        own = copy.deepcopy(self).cpu().eval().requires_grad_(False)
        # Zeros keep the user's data out of the file. An example of one row would fix the batch size.
        own._example = own._example.new_zeros(2, *own._example.shape[1:])
        exporting.export(own, lambda x: own._pool(own._each_member(x)), own._example.clone(), Path(path))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_predictor": None}

    def _each_member(self, x: Tensor) -> Tensor:
        features = self.trunk(x)
        # A head may begin with an in-place layer, so each gets its own copy.
        return torch.stack([head(features.clone()) for head in self.heads])

    @torch.no_grad()
    def _outputs_of(self, batches: Iterable[Tensor], early: Calibration | None = None) -> Iterator[Tensor]:
        """The members' outputs by the fast path, a chunk at a time, on the device that the inputs are on."""
        if self._predictor is None or not self._predictor.is_current():
            self._predictor = Predictor(self, self.trunk, list(self.heads), self._each_member, self._example)
        row, goes_on = 0, early.goes_on if early else None
        for batch in batches:
            for chunk in batch.split(self._predictor.chunk) if len(batch) else []:
                inputs.check_finite(chunk, "x", row)
                yield self._predictor(as_input(chunk.to(self._example.device)), goes_on).to(batch.device)
                row += len(chunk)
        if not row:
            raise ValueError("x is empty")

    def _pool(self, outputs: Tensor) -> Classified | Regressed:
        if self.task == "regression":
            return predictions.regress(outputs, self.units.to(outputs.device))
        return self._calibration.apply(outputs) if self._calibration else classify(outputs)

    def _seed(self, index: int) -> int:
        return derive_seed(self.seed, self.cut if index else "DE", index)

    def _fresh_heads(self, like: nn.Module, members: int) -> list[nn.Module]:
        return [heads.fresh(like, self._seed(index), self._init) for index in range(1, members)]

    def _batches(self, x: Any) -> Iterator[Tensor]:
        if not isinstance(x, Dataset | DataLoader):
            yield self._checked(x)
            return
        for batch in streams.as_loader(x, 64, shuffle=False):
            yield self._checked(batch[0] if isinstance(batch, tuple | list) else batch)

    def _checked_pair(self, x: Any, y: Any, row: int) -> tuple[Tensor, Tensor]:
        x = self._checked(x)
        inputs.check_finite(x, "x", row)
        return x, inputs.as_targets(y, len(x), self._outputs if self.task == "classification" else None, "y", row)

    def _checked(self, x: Any) -> Tensor:
        x = inputs.like_example(x, self._example)
        if len(x) and x.shape[1:] != self._example.shape[1:]:
            try:  # some networks take images or sequences of any size
                with evaluating(self):
                    self._each_member(as_input(x[:1].to(self._example.device, copy=True)))
            except (RuntimeError, AssertionError) as error:
                raise inputs.wrong_shape(x, self._example) from error
        return x


class _ByHand(nn.Sequential):
    """A (trunk, head) that the user has cut."""
