"""Decode a picture with Pillow, top row first."""

from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, ImageOps, Jpeg2KImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from sunkit_fibril._utils.limits import check_image_size

# Opened by class, since PIL.Image.open has a size limit of its own, lower than ours and global.
PICTURE_FORMATS: dict[str, Any] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "JPEG 2000": Jpeg2KImagePlugin.Jpeg2KImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
}
_GREY_MODES = ("L", "I", "I;16", "I;16B", "F")


def png_stack(path: Path) -> tuple[int, ...]:
    """Return the number of frames of an animation, or nothing for a still picture."""
    with PngImagePlugin.PngImageFile(path) as picture:
        return (picture.n_frames,) if picture.n_frames > 1 else ()


def read_with_pillow(path: Path, kind: str, number: int) -> NDArray[Any]:
    """Return grey values, or channels along a last axis. The last of two or four channels is alpha."""
    # Given a name, Pillow would map an uncompressed TIFF into memory, and scramble one that is turned by 90 degrees.
    with path.open("rb") as file:
        picture = PICTURE_FORMATS[kind](file)
        check_image_size(picture.size[::-1])
        picture.seek(number)
        # Pillow cuts the channels of a colour PNG to 8 bits.
        if kind == "PNG" and picture.mode in ("RGB", "RGBA") and picture.n_frames == 1:
            orientation = picture.getexif().get(ExifTags.Base.Orientation)
            return upright(imagecodecs.png_decode(path.read_bytes()), orientation)
        ImageOps.exif_transpose(picture, in_place=True)
        pixels = np.asarray(picture if picture.mode in _GREY_MODES else picture.convert("RGBA"))
    if pixels.ndim == 2 and "transparency" in picture.info:
        return np.dstack([pixels, pixels != picture.info["transparency"]])
    return pixels


def upright(pixels: NDArray[Any], orientation: Any) -> NDArray[Any]:
    """Apply the orientation tag of TIFF and EXIF, in which 5 to 8 are 1 to 4 of the transposed image."""
    if orientation not in range(1, 9):
        return pixels
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return np.flip(pixels, [(), (1,), (0, 1), (0,)][int(orientation - 1) % 4])
