"""Reads a folder that has one subfolder of images per class."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.datasets import ImageFolder
from torchvision.transforms import functional as F

from ..support import checks
from .inputs import white_level
from .schema import Schema

log = logging.getLogger("subens")

KEPT_BYTES = 2**30
"""The size of each data set's cache of decoded images. Images that do not fit are decoded on every use."""
NO_LABEL = -1
_FORMATS = ("JPEG", "MPO", "JPEG2000", "PNG", "BMP", "DIB", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "PPM", "TGA")
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


def read_images(
    folder: str | os.PathLike[str], size: int = 32, channels: int = 3, *, classes: Sequence[str] | None = None
) -> ImageFolder:
    """Read a folder that has one subfolder of images per class.

    Each image is turned upright, laid on white if it is transparent, cropped to its central square and resized. It is
    decoded when first needed. Files that are not images are skipped.

    Args:
        folder: The folder that holds the subfolders.
        size: The height and width of the returned images, in pixels.
        channels: 3 for colour, or 1 for greyscale.
        classes: The `classes` of an earlier data set or of an ensemble, so that labels are numbered in the same way.
            The folder may then lack some classes. It may also hold images with no subfolders, whose label is -1.

    Returns:
        A torchvision `ImageFolder` of (image, label), which `fit`, `calibrate` and `predict` accept. An image is a
        float32 tensor of (channels, size, size) in [0, 1]. A label is a position in the data set's `classes`, which by
        default are the subfolders' names in sorted order.

    Example:
        >>> train = read_images("photos/train", size=64)
        >>> test = read_images("photos/test", size=64, classes=train.classes)
    """
    size = checks.whole("size", size, 1, 4096)
    if channels not in (1, 3):
        raise ValueError(f"channels must be 1 or 3, not {channels!r}")
    if classes is not None and (isinstance(classes, str) or len(set(classes)) < max(1, len(classes))):
        raise ValueError(f"classes must be a list of different names, such as train.classes, not {classes!r}")
    return _Images(Path(folder).expanduser(), size, int(channels), None if classes is None else list(map(str, classes)))


class _Labels(list[int]):
    """Labels that know the names of their classes, so that the metrics can match them to a prediction's."""

    _schema: Schema


class _Images(ImageFolder):
    """The (image, label) pairs from `read_images`. `samples` lists (path, label), and `skipped` the unused files."""

    targets: list[int]

    def __init__(self, folder: Path, size: int, channels: int, classes: list[str] | None) -> None:
        self.folder = folder
        self.size = size
        self.channels = channels
        self._wanted = classes
        self.skipped: list[Path] = []
        self._kept: dict[str, Tensor] = {}
        self._endings = {ending for ending, kind in Image.registered_extensions().items() if kind in _FORMATS}
        super().__init__(folder, loader=self._read, is_valid_file=self._is_image, allow_empty=True)
        empty = set(range(len(self.classes))) - set(self.targets)
        if not self.samples or (empty and not classes):
            where = folder if classes else folder / self.classes[min(empty)]
            raise ValueError(f"{where} holds no images ({', '.join(sorted(self._endings))})")
        if self.skipped:
            log.info("Skipped %d files that are not images of a class, such as %s.", len(self.skipped), self.skipped[0])
        labels = _Labels(self.targets)
        labels._schema = self._schema
        self.targets = labels

    @property
    def _schema(self) -> Schema:
        classes = None if self.target_transform else self.classes
        return Schema(reading={"size": self.size, "channels": self.channels}, classes=classes)

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        names = _subfolders(self.folder)
        if self._wanted is None and len(names) < 2:
            raise ValueError(
                f"{directory} must hold one subfolder per class, and at least two, but it has {names}. "
                "For a second folder, pass the first one's classes as classes="
            )
        if unknown := [name for name in names if self._wanted and name not in self._wanted]:
            raise ValueError(f"{directory} has the subfolders {unknown[:10]}, which are not among {self._wanted}")
        inner = {tuple(_subfolders(self.folder / name)) for name in names}
        are_alike = len(inner) == 1 and len(inner.pop()) > 1
        if self._wanted is None and (are_alike or len(_SPLITS & {name.casefold() for name in names}) > 1):
            raise ValueError(
                f"the subfolders of {directory}, {names[:10]}, look like splits: read each by itself. "
                "If they are the classes, pass them as classes="
            )
        classes = self._wanted or names
        return classes, {name: label for label, name in enumerate(classes)}

    def make_dataset(self, directory: str | Path, class_to_idx: dict[str, int], *args: Any, **kwargs: Any) -> Any:
        loose = [path for path in sorted(self.folder.iterdir()) if path.is_file() and self._is_image(str(path))]
        if not _subfolders(self.folder):
            return [(str(path), NO_LABEL) for path in loose]
        self.skipped += loose
        return super().make_dataset(directory, class_to_idx, *args, **kwargs)

    def _is_image(self, name: str) -> bool:
        path = Path(name)
        if any(map(_hidden, path.relative_to(self.folder).parts)):
            return False
        if path.suffix.lower() in self._endings:
            return True
        self.skipped.append(path)
        return False

    def _read(self, path: str) -> Tensor:
        pixels = self._kept.get(path)
        if pixels is None:
            pixels = _decode(path, self.size, "L" if self.channels == 1 else "RGB")
            if (len(self._kept) + 1) * pixels.nbytes <= KEPT_BYTES:
                self._kept[path] = pixels
        return pixels / 255


def _decode(path: str, size: int, mode: str) -> Tensor:
    try:
        with Image.open(path) as file:
            file.draft(None, (2 * size, 2 * size))  # a JPEG can be decoded at down to an eighth of its size
            image = _in_bytes(ImageOps.exif_transpose(file), path)
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return F.pil_to_tensor(ImageOps.fit(image.convert("RGB").convert(mode), (size, size)))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image ({error}): replace or remove it") from error


def _in_bytes(image: Image.Image, path: str) -> Image.Image:
    """Scale 16-bit, 32-bit and float pixels to bytes. Pillow would clip them at 255, and turn floats up to 1 black."""
    if not image.mode.startswith(("I", "F")):
        return image
    pixels = torch.from_numpy(np.asarray(image).astype(np.float32))
    is_16_bit = image.mode.startswith("I;16") or Path(path).suffix.lower() in (".pgm", ".pnm")
    white = 65535 if is_16_bit else white_level(pixels, path)
    return Image.fromarray((pixels * (255 / white)).round().clamp(0, 255).byte().numpy())


def _subfolders(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
