"""Decode a TIFF file, top row first."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril.io.pictures.pillow import read_with_pillow, upright


def tiff_stack(path: Path) -> tuple[int, ...]:
    """Return the numbers of images in a stack: of times, depths and channels for ImageJ, and else only one."""
    with tifffile.TiffFile(path, is_ome=False) as tiff:
        first, imagej = tiff.pages.first, tiff.imagej_metadata or {}
        # A second page may be a thumbnail.
        pages = len(tiff.pages) if any(other.shape == first.shape for other in tiff.pages[1:3]) else 1
        lengths = [imagej.get(name, 1) for name in ("frames", "slices", "channels")]
        lengths = lengths if math.prod(lengths) == pages else [pages]
        if imagej.get("images", 1) > pages:
            raise ValueError(f"{str(path)!r} is a stack that lists only its first image; save it as BigTIFF or FITS.")
        return tuple(int(length) for length in (*lengths, _planes_in(first)) if length > 1)


def _planes_in(page: Any) -> int:
    """Return how many images a page holds, having checked that damage has not turned its sizes into lists or text."""
    if not all(isinstance(size, int) and size > 0 for size in (*page.shaped, page.bitspersample)):
        raise OSError(f"its shape is {page.shaped}")
    grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 2
    return int(page.imagedepth * (page.samplesperpixel if grey else 1))


def read_tiff(path: Path, number: int) -> NDArray[Any]:
    """Read with tifffile, which keeps every type of number, or with Pillow if the colours are not grey or RGB."""
    with tifffile.TiffFile(path, is_ome=False) as tiff:
        planes = _planes_in(tiff.pages.first)
        page: Any = tiff.pages.get(number // planes)
        if _planes_in(page) != planes:
            raise OSError("its pages differ")
        shape = page.imagelength, page.imagewidth
        check_image_size((*shape, planes) if planes > 1 else shape)
        orientation = page.tags.valueof("Orientation")
        negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        plain = negative or page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        if not plain or page.bitspersample < 8:
            return read_with_pillow(path, "TIFF", number)
        if not all(page.databytecounts) or len(page.databytecounts) < np.prod(page.chunked):
            raise EOFError("a part of the image is missing")
        # The axes are separate samples, depth, rows, columns and interleaved samples.
        stored = page.asarray(squeeze=False, maxworkers=1)
        if stored.dtype.kind not in "uif" or stored.shape[2:4] != shape:
            raise OSError(f"its pixels are {stored.dtype}, in the shape {stored.shape}")
    pixels = stored.transpose(2, 3, 1, 0, 4).reshape(*shape, planes, -1)[:, :, number % planes]
    if pixels.shape[2] > 1 and page.extrasamples and page.extrasamples[-1] == tifffile.EXTRASAMPLE.UNSPECIFIED:
        pixels = pixels[..., :-1]
    if negative:
        pixels[..., 0] = -pixels[..., 0] if pixels.dtype.kind == "f" else ~pixels[..., 0]
    return upright(pixels, orientation)
