"""The settings with which a member is trained."""

from dataclasses import KW_ONLY, dataclass

from ..support import checks

DEFAULTS = {
    "modern": {"lr": 1e-2, "weight_decay": 0.1},
    "paper": {"lr": 1e-3, "weight_decay": 0.0},
    "finetune": {"lr": 1e-4, "weight_decay": 0.01},
}
PRECISIONS = ("float32", "bfloat16")
LIMITS = {"epochs": (1, 100_000), "batch_size": (1, 1_000_000), "shift": (0, 1000)}
_WARM_UP = 0.15


@dataclass(frozen=True)
class Recipe:
    """The optimiser, the learning-rate schedule and the augmentation. Pass one to `fit` or `advise` as `recipe`.

    Args:
        epochs: The number of passes over the training set, for each member.
        batch_size: The number of examples in a step. A `DataLoader` keeps its own.
        name: "modern" and "finetune" use AdamW. Their learning rate rises linearly to `lr` over the first 15% of the
            steps, and then falls linearly to zero. "paper" uses Adam with a constant rate.
        lr: The highest learning rate. The default is 1e-2 for "modern", 1e-4 for "finetune" and 1e-3 for "paper".
        weight_decay: The default is 0.1 for "modern", 0.01 for "finetune" and 0 for "paper". It applies to convolution
            weights, and also to dense weights unless the recipe is "paper".
        flip: Whether to mirror images, (N, C, H, W), left to right at random.
        shift: The most pixels by which images are moved at random along each axis. Edge pixels fill the gap.
        precision: "float32", or "bfloat16" to run the forward pass of training in mixed precision.

    Example:
        >>> ensemble.fit(x, y, recipe=Recipe(epochs=30, flip=True, shift=4))
    """

    epochs: int = 10
    batch_size: int = 128
    _: KW_ONLY
    name: str = "modern"
    lr: float | None = None
    weight_decay: float | None = None
    flip: bool = False
    shift: int = 0
    precision: str = "float32"

    def __post_init__(self) -> None:
        checks.one_of("recipe", self.name, DEFAULTS)
        checks.one_of("precision", self.precision, PRECISIONS)
        if not isinstance(self.flip, bool):
            raise TypeError(f"flip must be true or false, not {self.flip!r}")
        # Recipes are hashed into members' keys, so each number is converted to one type: lr=1 must equal lr=1.0.
        for key, (low, high) in LIMITS.items():
            object.__setattr__(self, key, checks.whole(key, getattr(self, key), low, high))
        for key, default in DEFAULTS[self.name].items():
            value = default if getattr(self, key) is None else getattr(self, key)
            object.__setattr__(self, key, checks.positive(key, value, or_zero=key == "weight_decay"))

    @property
    def augments(self) -> bool:
        """Whether images are flipped or shifted."""
        return self.flip or self.shift > 0

    def rate(self, step: int, steps: int) -> float:
        """Return the learning rate at `step`, counted from 0, in a training run of `steps` steps."""
        assert self.lr is not None
        done = (step + 0.5) / steps
        return self.lr if self.name == "paper" else self.lr * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
