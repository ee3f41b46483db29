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
from sunkit_fibril.fibrils.working_image import (
    MIN_WIDTH_PIXELS,
    SMALLEST_SIDE,
    SQUARE_TOLERANCE,
    TRAINING_SCALE,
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
        return self.disk is not None and self.disk.pixel_size > _UNRESOLVED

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


def natural_min_width(smap: GenericMap) -> u.Quantity:
    """Return the ``min_width`` at which an image is traced by default."""
    return _natural_pixel(unpack_map(smap)) * MIN_WIDTH_PIXELS * u.arcsec


def _natural_pixel(image: Image) -> float:
    """Return the size in arcsec of the working pixel that suits an image."""
    sizes = np.hypot(*image.grid.pixel_matrix)
    wanted = max(TRAINING_SCALE, sizes.min())
    if np.abs(np.log(sizes / wanted)).max() < np.log(SQUARE_TOLERANCE):
        return image.grid.pixel_size
    # Stretching the coarse axis of a sparse raster more than threefold would only invent streaks.
    return float(max(wanted, sizes.max() / 3))


def _working_grid(image: Image, min_width: u.Quantity | None, name: str) -> tuple[float, tuple[int, int]]:
    """Return ``min_width`` in arcsec and the shape of the working grid, or raise an error if that cannot be traced."""
    grid = image.grid
    width = (
        _natural_pixel(image) * MIN_WIDTH_PIXELS
        if min_width is None
        else positive_value(min_width, u.arcsec, "min_width")
    )
    sizes = np.hypot(*grid.pixel_matrix)
    finest = max(sizes.min() / _GREATEST_ENLARGEMENT, np.sqrt(np.prod(sizes * grid.shape) / MAX_IMAGE_PIXELS))
    if width < 0.999 * finest * MIN_WIDTH_PIXELS:
        raise ValueError(
            f"min_width is {width:.3g} arcsec, which is too fine for {name}, with {grid.shape} pixels of "
            f"{grid.pixel_size:.3g} arcsec; give {finest * MIN_WIDTH_PIXELS:.3g} arcsec or more."
        )
    shape = working_shape(grid.shape, grid.pixel_matrix, width / MIN_WIDTH_PIXELS)
    if min(*shape, *grid.shape) < SMALLEST_SIDE:
        raise ValueError(
            f"{name} is too small to trace: it has {grid.shape} pixels of {grid.pixel_size:.3g} arcsec. Each side "
            f"needs {SMALLEST_SIDE} pixels and {SMALLEST_SIDE * width / MIN_WIDTH_PIXELS:.1f} arcsec; give a larger "
            "field or a smaller min_width, or check the scale."
        )
    return width, shape


def prepare_map(
    smap: GenericMap,
    *,
    polarity: str,
    min_width: u.Quantity | None = None,
    off_limb: bool = False,
    keep_spoiled: bool = False,
    clean: bool = True,
    name: str = "smap",
) -> Prepared:
    """Check a Map, keep to the clear part of the solar disk unless told otherwise, and normalise it."""
    if polarity not in ("dark", "bright"):
        raise ValueError(f"polarity is {polarity!r}; choose 'dark' (H-alpha) or 'bright' (Ca II, line widths).")
    image = unpack_map(smap, name=name)
    grid = image.grid
    width, shape = _working_grid(image, min_width, name)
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
        pixel = max(disk.pixel_size, TRAINING_SCALE) / disk.solar_radius
        seen = seen & (radius < 1 - min(_LIMB_BLUR * pixel, _WIDEST_MARGIN / 2))
        inside = radius < 1 - min(_FORESHORTENED * pixel, _WIDEST_MARGIN)
        if not (inside & seen).any():
            raise ValueError(
                f"By its header (CRVAL, CRPIX), {name} lies at or off the solar limb. Pass off_limb=True to trace it "
                "all the same; if the pointing is not real, use make_map(smap.data, scale=...)."
            )
    bright = polarity == "bright"
    working = make_working_image(image.data, seen, shape, bright=bright, clean=clean, radius=radius)
    return Prepared(
        image, working, bright, width, inside & traced, working.valid & resize_mask(inside, shape), disk, quality
    )
