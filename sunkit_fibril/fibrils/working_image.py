"""The image that the tracers work on: mended, on square pixels of a chosen size, and normalised."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sunkit_fibril._world.fill import Fill
from sunkit_fibril.fibrils.cleaning import beyond_ring, find_padding, grow, mend_pixels
from sunkit_fibril.fibrils.cleaning.defects import find_dead_lines, find_glare
from sunkit_fibril.fibrils.cleaning.stripes import level_rows
from sunkit_fibril.fibrils.normalise import box_contrast, intensity_step, limb_darkening, sample_of

#: The shortest side that can be traced, in working pixels.
SMALLEST_SIDE = 16
#: The FWHM of the narrowest fibril that can be found, in working pixels.
MIN_WIDTH_PIXELS = 2.5
#: Pixels within this factor of the wanted size are left alone, and so are those as nearly square as the second.
SCALE_TOLERANCE, SQUARE_TOLERANCE = 1.05, 1.12
# A cosmic ray's hit fits inside a square ring of this radius.
_HIT_RADIUS = 3


@dataclass(frozen=True)
class WorkingImage:
    """
    An image on the working grid.

    Attributes
    ----------
    intensity : `numpy.ndarray`
        The image on a linear scale of order 1, without limb darkening, and negated for bright fibrils so that all
        fibrils are dark.
    step : float
        The digitisation, on that scale.
    valid : `numpy.ndarray`
        The pixels that hold the observation: not missing, not padding and not off the limb.
    trusted : `numpy.ndarray`
        The same on the input grid, less the pixels that had to be mended.
    zoom : `numpy.ndarray`
        Input pixels a working pixel, along (x, y).
    cleaning : dict
        What was changed, as in `FibrilTracing.cleaning`.
    """

    intensity: NDArray[np.float32]
    step: float
    valid: NDArray[np.bool_]
    trusted: NDArray[np.bool_]
    zoom: NDArray[np.float64]
    cleaning: dict[str, int] = field(default_factory=dict)

    @cached_property
    def contrast(self) -> NDArray[np.float32]:
        """The `~sunkit_fibril.fibrils.normalise.box_contrast`."""
        return box_contrast(self.intensity, self.valid, self.step)

    def resampled(self, shape: tuple[int, ...]) -> "WorkingImage":
        """Return the image on a grid of another shape."""
        intensity, valid = resize_valid(self.intensity, self.valid, shape)
        return replace(self, intensity=intensity, valid=valid, zoom=np.divide(self.trusted.shape, shape)[::-1])

    def to_input(self, points: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Convert x + 1j * y from working pixels to input pixels."""
        return rescale(points, *1 / self.zoom)

    def from_input(self, points: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Convert x + 1j * y from input pixels to working pixels."""
        return rescale(points, *self.zoom)


def rescale(points: NDArray[np.complex128], zoom_x: float, zoom_y: float) -> NDArray[np.complex128]:
    """Return x + 1j * y on a grid with the same corner, whose pixels are larger by the zooms."""
    return (points.real + 0.5) / zoom_x - 0.5 + 1j * ((points.imag + 0.5) / zoom_y - 0.5)


def working_shape(shape: tuple[int, ...], pixel_matrix: NDArray[np.float64], wanted: float) -> tuple[int, int]:
    """Return the rows and columns of a grid with pixels of the ``wanted`` size. It and the matrix are in arcsec."""
    sizes = np.hypot(*pixel_matrix)[::-1]
    if abs(np.log(sizes / wanted).mean()) < np.log(SCALE_TOLERANCE) and sizes.max() < SQUARE_TOLERANCE * sizes.min():
        return shape[0], shape[1]
    rows, columns = np.round(np.array(shape) * sizes / wanted).astype(int).tolist()
    return rows, columns


def make_working_image(
    data: NDArray[np.floating],
    valid: NDArray[np.bool_],
    *,
    bright: bool = False,
    clean: bool = True,
    radius: NDArray[np.float32] | None = None,
) -> WorkingImage:
    """Prepare an image on its own pixels. ``radius``, in solar radii, is given to remove limb darkening."""
    sample = sample_of(data, valid)
    fill = Fill.find(data, sample).holds(data) & valid if clean else np.zeros(data.shape, bool)
    if clean and not bright:
        fill |= find_glare(data, valid, sample)
    if fill.any():
        sample = sample_of(data, valid & ~fill)
    level = np.median(sample)
    unit = (np.quantile(np.abs(sample - level), 0.999) or 1.0) * (-1 if bright else 1)
    step = intensity_step(sample) / abs(unit)
    with np.errstate(over="ignore"):
        scaled = np.clip((data - level) / unit, -1e6, 1e6).astype(np.float32, copy=False)
    untouched = (np.where(valid, scaled, np.float32(0)), valid, valid, 0)
    intensity, has_value, trusted, levelled = _clean(scaled, valid, fill, float(step)) if clean else untouched
    dropped, mended = int(np.count_nonzero(valid & ~has_value)), int(np.count_nonzero(has_value & ~trusted))
    flattened = (
        intensity if radius is None or not has_value.any() else intensity - limb_darkening(intensity, has_value, radius)
    )
    cleaning = {"dropped": dropped, "mended": mended, "levelled": levelled}
    return WorkingImage(flattened, step, has_value, trusted, np.ones(2), cleaning)


def _clean(
    scaled: NDArray[np.float32], valid: NDArray[np.bool_], fill: NDArray[np.bool_], step: float
) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], int]:
    """Return the mended image, its pixels with a value, those not interpolated, and the number of levelled lines."""
    usable = valid & ~fill
    constant = fill | find_dead_lines(scaled, usable)
    usable &= ~constant
    intensity, has_value = mend_pixels(scaled, usable & ~beyond_ring(scaled, usable, _HIT_RADIUS, step))
    # Fill that is wide enough to be padding has a blended rim too.
    has_value &= ~find_padding(
        np.where(constant, scaled, intensity) if constant.any() else intensity, has_value | constant
    )
    trusted = has_value & usable & (intensity == scaled)
    if levelled := level_rows(intensity, has_value, step) + level_rows(intensity.T, has_value.T, step):
        trusted &= has_value
        intensity, has_value = mend_pixels(intensity, has_value)
    return intensity, has_value, trusted, levelled


def near_invalid(valid: NDArray[np.bool_], pixels: int) -> NDArray[np.bool_]:
    """Return what lies within ``pixels`` of the frame's edge or of an invalid pixel."""
    return grow(np.pad(~valid, 1, constant_values=True), pixels)[1:-1, 1:-1]


def resize(image: NDArray[np.float32], shape: tuple[int, ...], *, linear: bool = False) -> NDArray[np.float32]:
    """Resample with anti-aliasing; ``linear`` keeps the values within their range."""
    if image.shape == shape:
        return image
    kernel = Image.Resampling.BILINEAR if linear else Image.Resampling.LANCZOS
    return np.array(Image.fromarray(image).resize((shape[1], shape[0]), kernel))


def resize_valid(
    image: NDArray[np.float32], valid: NDArray[np.bool_], shape: tuple[int, ...]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Resample the valid pixels alone. Returns the image, and the new pixels that they mostly cover."""
    if shape == image.shape:
        return image, valid
    share = resize(valid.astype(np.float32), shape)
    return np.divide(resize(image * valid, shape), np.maximum(share, 0.5)), share > 0.7


def resize_mask(mask: NDArray[np.bool_], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return the pixels of another grid that a mask mostly covers."""
    return mask if mask.shape == shape else resize(mask.astype(np.float32), shape, linear=True) > 0.5
