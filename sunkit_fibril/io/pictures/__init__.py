"""PNG, JPEG, JPEG 2000 and TIFF files as arrays of brightness, bottom row first."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril.io.files import file_format, reading
from sunkit_fibril.io.layers import Index, Layers
from sunkit_fibril.io.pictures import helioviewer
from sunkit_fibril.io.pictures.pillow import png_stack, read_with_pillow
from sunkit_fibril.io.pictures.tiff import read_tiff, tiff_stack

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def picture_layers(path: Path) -> Layers:
    """Return the one image of a picture, or those of a TIFF stack or an animated PNG, the way up that viewers show."""
    kind = str(file_format(path))

    def read(index: Index) -> tuple[NDArray[Any], Cards]:
        number = int(np.ravel_multi_index(index, shape)) if shape else 0
        # Pillow warns of damaged EXIF tags, and then goes on without them.
        with reading(path), ignoring(UserWarning, module="PIL|tifffile"):
            data = _brightness(read_tiff(path, number) if kind == "TIFF" else read_with_pillow(path, kind, number))
        return data, helioviewer.read_header(path, data.shape) if kind == "JPEG 2000" else {}

    with ignoring(UserWarning, module="PIL|tifffile"):
        shape = tiff_stack(path) if kind == "TIFF" else png_stack(path) if kind == "PNG" else ()
    return Layers(path, shape, read, 0 if shape else None)


def _brightness(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return grey values, bottom row first, with NaN where the picture is fully transparent."""
    if pixels.ndim == 3:
        transparent = pixels[..., -1] == 0 if pixels.shape[2] in (2, 4) else np.False_
        colourless = pixels.shape[2] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all()
        pixels = pixels[..., 0] if colourless else pixels[..., :3] @ _LUMA
        if transparent.any():
            pixels = np.where(transparent, np.float32("nan"), pixels)
    return pixels[::-1].astype(pixels.dtype.newbyteorder("="), order="C")
