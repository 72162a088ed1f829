"""How a member is trained."""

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
    """The optimiser, the schedule and the augmentation.

    `name` is "modern" (AdamW, one cycle; lr 1e-2, weight decay 0.1), "finetune" (the same with 1e-4 and 0.01) or
    "paper" (Adam, a constant rate; lr 1e-3, no decay). `flip` mirrors images at random, and `shift` moves them by up to
    that many pixels each way.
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
        # Equal recipes must look equal to the store, so numbers take one type each.
        for key, (low, high) in LIMITS.items():
            object.__setattr__(self, key, checks.whole(key, getattr(self, key), low, high))
        for key, default in DEFAULTS[self.name].items():
            value = default if getattr(self, key) is None else getattr(self, key)
            object.__setattr__(self, key, checks.positive(key, value, or_zero=key == "weight_decay"))

    @property
    def augments(self) -> bool:
        return self.flip or self.shift > 0

    def rate(self, step: int, steps: int) -> float:
        """The learning rate at `step` of `steps`. One cycle rises linearly over 15% of them, then falls to zero."""
        assert self.lr is not None
        done = (step + 0.5) / steps
        return self.lr if self.name == "paper" else self.lr * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
