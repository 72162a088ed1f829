"""Test images under rising noise, blur and rotation."""

import torch
from torch import Tensor

from ..support.runtime import as_input, seeded

IMAGES = 2000
"""How many test images are shifted."""
AMOUNTS = {"noise": (0.03, 0.06, 0.12, 0.24), "blur": (0.5, 1.0, 2.0, 3.0), "rotation": (10, 20, 30, 45)}
"""For severities 1 to 4: the deviation of the noise, that of the blur in pixels, and the angle in degrees."""


def name(kind: str, severity: int) -> str:
    """The set that holds these images. At severity 0 they are the first of the test set."""
    return f"{kind}-{severity}" if severity else "test"


def shifted(images: Tensor) -> dict[str, Tensor]:
    if images.ndim != 4:
        raise ValueError("noise, blur and rotation need images")
    with seeded(0):
        return {
            name(kind, severity): (_shift(as_input(images), kind, amount).clamp(0, 1) * 255).round().to(torch.uint8)
            for kind, amounts in AMOUNTS.items()
            for severity, amount in enumerate(amounts, start=1)
        }


def _shift(x: Tensor, kind: str, amount: float) -> Tensor:
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional as F

    if kind == "noise":
        return x + amount * torch.randn(x.shape)
    if kind == "blur":
        return F.gaussian_blur(x, [2 * min(round(3 * amount), min(x.shape[2:]) - 1) + 1] * 2, [amount] * 2)
    # Edge pixels fill the corners, since black ones would be a shift of their own.
    turned = F.rotate(F.pad(x, [max(x.shape[2:]) // 2], padding_mode="edge"), amount, InterpolationMode.BILINEAR)
    return F.center_crop(turned, list(x.shape[2:]))
