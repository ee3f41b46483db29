"""Decode a TIFF file, top row first."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril.io.fits_files import reading
from sunkit_fibril.io.pictures.pillow import read_with_pillow, upright


def read_tiff(path: Path) -> NDArray[Any]:
    """Read with tifffile, which keeps every type of number, or with Pillow if the colours are not grey or RGB."""
    with reading(path):
        tiff = tifffile.TiffFile(path, is_ome=False)
    with tiff:
        with reading(path):
            page = tiff.pages.first
            shape, channels = (int(page.imagelength), int(page.imagewidth)), int(page.samplesperpixel)
            # A second page may be a thumbnail. ImageJ lists only the first of a very large stack.
            others = [other for other in tiff.pages[1:3] if other.shape == page.shape]
            stack = others or page.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1
            orientation = int(page.tags.valueof("Orientation", 1))
            negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
            plain = negative or page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        check_image_size(shape)
        if stack or channels > 4 or (channels > 2 and page.photometric == tifffile.PHOTOMETRIC.MINISBLACK):
            raise ValueError(
                f"{str(path)!r} is a stack of images. Read it with tifffile.imread, and pass one image to make_map, or "
                "all of them to make_cube."
            )
        if not plain or page.bitspersample < 8:
            return read_with_pillow(path, "TIFF")
        with reading(path):
            if not all(page.databytecounts) or len(page.databytecounts) < np.prod(page.chunked):
                raise EOFError("a part of the image is missing")
            pixels = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            pixels = np.moveaxis(pixels, 0, -1).reshape(*shape, channels)
            if pixels.dtype.kind not in "uif":
                raise TypeError(f"its pixels are {pixels.dtype}")
    if page.extrasamples and page.extrasamples[-1] == tifffile.EXTRASAMPLE.UNSPECIFIED:
        pixels = pixels[..., :-1]
    if negative:
        pixels[..., 0] = -pixels[..., 0] if pixels.dtype.kind == "f" else ~pixels[..., 0]
    return upright(pixels, orientation)
