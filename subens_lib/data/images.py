"""A folder with one subfolder of images per class."""

import logging
import os
from pathlib import Path

from PIL import Image, ImageOps
from torch import Tensor
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import IMG_EXTENSIONS
from torchvision.transforms import functional as F

from ..support import checks

log = logging.getLogger("subens")


def read_images(folder: str | os.PathLike[str], size: int = 32, channels: int = 3) -> ImageFolder:
    """A `Dataset` of (image, label), read as needed. Its `classes` are the subfolders' names, in order.

    Each image is turned upright, laid on white, cropped to its central square and scaled to `size`, in [0, 1].
    """
    checks.whole("size", size, 1, 4096)
    if channels not in (1, 3):
        raise ValueError(f"channels must be 1 or 3, not {channels!r}")
    return _Images(Path(folder).expanduser(), size, "L" if channels == 1 else "RGB")


class _Images(ImageFolder):
    def __init__(self, folder: Path, size: int, mode: str) -> None:
        self.size, self.mode = size, mode
        self.skipped: list[Path] = []
        self.folder = folder
        super().__init__(folder, loader=self._read, is_valid_file=self._is_image, allow_empty=True)
        if empty := set(range(len(self.classes))) - set(self.targets):
            raise ValueError(f"{folder / self.classes[min(empty)]} holds no images ({', '.join(IMG_EXTENSIONS)})")
        if self.skipped:
            log.warning("Skipped %d files that are not images, such as %s.", len(self.skipped), self.skipped[0])

    def find_classes(self, directory: str | Path) -> tuple[list[str], dict[str, int]]:
        names = sorted(path.name for path in Path(directory).iterdir() if path.is_dir() and not _hidden(path.name))
        if len(names) < 2:
            raise ValueError(f"{directory} must hold one subfolder per class, and at least two, but it has {names}")
        return names, {name: label for label, name in enumerate(names)}

    def _is_image(self, name: str) -> bool:
        path = Path(name)
        if any(map(_hidden, path.relative_to(self.folder).parts)):
            return False
        if path.suffix.lower() in (*IMG_EXTENSIONS, ".gif"):
            return True
        self.skipped.append(path)
        return False

    def _read(self, path: str) -> Tensor:
        try:
            with Image.open(path) as file:
                image = ImageOps.exif_transpose(file)
                if image.mode.startswith("I;16"):
                    image = image.point(lambda value: value / 257)  # converting would clip it at 255
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path} cannot be read as an image ({error}): replace or remove it") from error
        return F.to_tensor(ImageOps.fit(image.convert(self.mode), (self.size, self.size)))


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
