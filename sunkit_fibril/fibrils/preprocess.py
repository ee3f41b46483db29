"""From a user's Map to the working image, the same way for tracing and for training."""

import math
from typing import NamedTuple

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.limits import MAX_IMAGE_PIXELS
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.disk.surface import radial_distance
from sunkit_fibril._world.disk.whole_disk import disk_grid
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.image import Image, unpack_map
from sunkit_fibril.fibrils.resolution import resolving_pixel
from sunkit_fibril.fibrils.working_image import (
    MIN_WIDTH_PIXELS,
    SMALLEST_SIDE,
    SQUARE_TOLERANCE,
    WorkingImage,
    make_working_image,
    resize_mask,
    working_shape,
)
from sunkit_fibril.quality.check import screen
from sunkit_fibril.quality.result import DiskQuality

# Seeing and errors of centring blur the limb into the disk by about this many pixels.
_LIMB_BLUR = 6
# Nearer the limb than this many pixels, foreshortening stretches every mottle into a false fibril.
_FORESHORTENED = 25
# On a small picture of the disk, neither margin takes more than this share of the radius.
_WIDEST_MARGIN = 0.04
# In arcsec a pixel.
_UNRESOLVED = 0.4
# The pixel of the images that the FibrilNet labels are for, in arcsec.
_LABEL_PIXEL = 0.1
# In working pixels an input pixel.
_GREATEST_ENLARGEMENT = 2.5
#: A series or a batch takes the median `natural_min_width` of this many images.
FRAMES_FOR_SCALE = 5


class Prepared(NamedTuple):
    """A Map as given, and as the tracers see it."""

    image: Image
    working: WorkingImage
    bright: bool
    #: The FWHM of the narrowest fibril that can be found, in arcsec.
    min_width: float
    #: The input pixels that get a result.
    traced: NDArray[np.bool_]
    #: The working pixels that a fibril may pass through, mended ones included.
    open: NDArray[np.bool_]
    #: A grid that says where the solar disk is: the image's own, or one from its limb. `None` if that is unknown.
    disk: SkyGrid | None = None
    #: What the check of a whole disk found.
    quality: DiskQuality | None = None

    @property
    def coarse_disk(self) -> bool:
        """Whether this is the disk, or a part of it, in pixels too large to resolve the quiet Sun's mottles."""
        return _is_coarse(self.disk)

    @property
    def working_pixel(self) -> float:
        """The size of a working pixel, in arcsec."""
        return self.image.grid.pixel_size * float(np.sqrt(self.working.zoom.prod()))

    @property
    def observed(self) -> NDArray[np.floating]:
        """The image as given, with NaN where it is missing, padded or mended."""
        return np.where(self.working.trusted, self.image.data, np.nan)

    @property
    def anchor(self) -> tuple[int, int]:
        """A row and column that move with the Sun when a disk, whose fibrils are marginal, is cut to a submap."""
        x, y = self.image.grid.reference_pixel
        return (math.floor(y) + 1, math.floor(x) + 1) if self.coarse_disk else (0, 0)


def _is_coarse(disk: SkyGrid | None) -> bool:
    return disk is not None and disk.pixel_size > _UNRESOLVED


def _natural_pixel(grid: SkyGrid, native: WorkingImage, coarse_disk: bool) -> float:
    """Return the size in arcsec of the working pixel that resolves the fibrils of an image."""
    square = native.resampled(working_shape(grid.shape, grid.pixel_matrix, size := _square_pixel(grid, 0)))
    factor = resolving_pixel(square.intensity, square.valid)
    # In steps, so that a little more noise, or cutting a submap from a disk, seldom changes the grid.
    steps = 2 if coarse_disk else 14
    factor = 2 ** (round(steps * np.log2(factor)) / steps)
    return max(size * min(factor, max(min(square.valid.shape) / (2 * SMALLEST_SIDE), 1)), _finest_pixel(grid))


def _square_pixel(grid: SkyGrid, least: float) -> float:
    """Return the size in arcsec of a square pixel that holds all that the grid's own do, but is ``least`` or more."""
    sizes = np.hypot(*grid.pixel_matrix)
    wanted = max(least, sizes.min())
    if np.abs(np.log(sizes / wanted)).max() < np.log(SQUARE_TOLERANCE):
        return grid.pixel_size
    # Stretching the coarse axis of a sparse raster more than threefold would only invent streaks.
    return float(max(wanted, sizes.max() / 3))


def _finest_pixel(grid: SkyGrid) -> float:
    sizes = np.hypot(*grid.pixel_matrix)
    return max(sizes.min() / _GREATEST_ENLARGEMENT, np.sqrt(np.prod(sizes * grid.shape) / MAX_IMAGE_PIXELS))


def label_width(grid: SkyGrid) -> float:
    """Return the ``min_width``, in arcsec, that gives the pixels of the FibrilNet labels or else the image's own."""
    return MIN_WIDTH_PIXELS * _square_pixel(grid, _LABEL_PIXEL)


def _working_shape(grid: SkyGrid, pixel: float, name: str) -> tuple[int, int]:
    """Return the shape of the grid with this pixel, in arcsec, or raise an error if that cannot be traced."""
    if pixel < 0.999 * _finest_pixel(grid):
        raise ValueError(
            f"min_width is {pixel * MIN_WIDTH_PIXELS:.3g} arcsec, which is too fine for {name}, with {grid.shape} "
            f"pixels of {grid.pixel_size:.3g} arcsec; give {_finest_pixel(grid) * MIN_WIDTH_PIXELS:.3g} arcsec or more."
        )
    shape = working_shape(grid.shape, grid.pixel_matrix, pixel)
    if min(*shape, *grid.shape) < SMALLEST_SIDE:
        raise ValueError(
            f"{name} is too small to trace: it has {grid.shape} pixels of {grid.pixel_size:.3g} arcsec. Each side "
            f"needs {SMALLEST_SIDE} pixels and {SMALLEST_SIDE * pixel:.1f} arcsec; give a larger "
            "field or a smaller min_width, or check the scale."
        )
    return shape


def prepare_map(
    smap: GenericMap,
    *,
    polarity: str,
    min_width: u.Quantity | None = None,
    like_labels: bool = False,
    off_limb: bool = False,
    keep_spoiled: bool = False,
    clean: bool = True,
    name: str = "smap",
) -> Prepared:
    """
    Check a Map, keep to the clear part of the solar disk unless told otherwise, and normalise it.

    Without ``min_width``, the pixels suit the image's resolution or, if ``like_labels``, those of the FibrilNet labels.
    """
    if polarity not in ("dark", "bright"):
        raise ValueError(f"polarity is {polarity!r}; choose 'dark' (H-alpha) or 'bright' (Ca II, line widths).")
    image = unpack_map(smap, name=name)
    grid = image.grid
    size = _square_pixel(grid, _LABEL_PIXEL * like_labels)
    if min_width is not None:
        size = positive_value(min_width, u.arcsec, "min_width") / MIN_WIDTH_PIXELS
    shape = _working_shape(grid, size, name)
    seen, inside = image.valid, np.ones(grid.shape, bool)
    disk = disk_grid(image.data, grid)
    quality = screen(image, disk, keep_spoiled=keep_spoiled, name=name)
    if quality is not None:
        # The check has left out a sky that was painted over.
        seen = np.isfinite(quality.image.data)
    if quality is not None and not keep_spoiled:
        seen = seen & (quality.obscured.data == 0)
    traced = seen
    radius = None if off_limb or disk is None else radial_distance(disk)
    if disk is not None and radius is not None:
        pixel = max(disk.pixel_size, _LABEL_PIXEL) / disk.solar_radius
        seen = seen & (radius < 1 - min(_LIMB_BLUR * pixel, _WIDEST_MARGIN / 2))
        inside = radius < 1 - min(_FORESHORTENED * pixel, _WIDEST_MARGIN)
        if not (inside & seen).any():
            raise ValueError(
                f"By its header (CRVAL, CRPIX), {name} lies at or off the solar limb. Pass off_limb=True to trace it "
                "all the same; if the pointing is not real, use make_map(smap.data, scale=...)."
            )
    bright = polarity == "bright"
    native = make_working_image(image.data, seen, bright=bright, clean=clean, radius=radius)
    if min_width is None and not like_labels:
        size = _natural_pixel(grid, native, _is_coarse(disk))
        shape = _working_shape(grid, size, name)
    working, width = native.resampled(shape), size * MIN_WIDTH_PIXELS
    return Prepared(
        image, working, bright, width, inside & traced, working.valid & resize_mask(inside, shape), disk, quality
    )
