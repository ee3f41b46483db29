"""The flattened disk: brightness as a fraction of the quiet Sun's, on pixels of one size whatever the telescope."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.arrays import finite_median
from sunkit_fibril.fibrils.working_image import resize

#: The size of a working pixel, in arcsec.
WORKING_PIXEL = 2.1
# The quiet Sun is the median of a square of cells, which is several times wider than the widest filament.
_CELL, _SQUARE = 8, 11
# In solar radii.
_RING = 0.004
# The least texture keeps the steps of the digitisation on a blank disk from counting as features.
_USUAL_TEXTURE, _LEAST_TEXTURE = 0.02, 0.003
# A quiet Sun that is not this many times brighter than its own scatter has lost its zero.
_LEAST_LEVEL = 3


class FlatDisk(NamedTuple):
    """An image on working pixels. Its arrays are 0 where it is not ``valid``."""

    #: The brightness over that of the quiet Sun, less 1.
    contrast: NDArray[np.float32]
    #: The brightness of the quiet Sun above ``zero``, which is given everywhere.
    quiet_sun: NDArray[np.float32]
    valid: NDArray[np.bool_]
    #: The distance from disk centre, in solar radii.
    radius: NDArray[np.float32]
    #: The value that stands for no light. It is 0, unless the image's mean level had been subtracted.
    zero: float = 0.0


def flatten(light: NDArray[np.float32], valid: NDArray[np.bool_], radius: NDArray[np.float32]) -> FlatDisk:
    """Divide by the limb darkening, and then by what a filter or thin cloud adds to it."""
    quiet_sun = _limb_darkening(light, valid, radius)
    scatter, faintest, zero = _scatter(light - quiet_sun, valid), float(quiet_sun[valid].min()), 0.0
    if faintest <= _LEAST_LEVEL * scatter:
        zero = faintest - (scatter / _USUAL_TEXTURE or 1)
        light, quiet_sun = light - zero, quiet_sun - zero
    quiet_sun *= _large_scales(np.where(valid, light / quiet_sun, np.nan))
    return FlatDisk(np.where(valid, light / quiet_sun - 1, 0), quiet_sun, valid, radius, zero)


def texture(contrast: NDArray[np.float32], valid: NDArray[np.bool_]) -> float:
    """Return the contrast of the quiet network, on scales that seeing and noise hardly change."""
    return max(_scatter(contrast, valid), _LEAST_TEXTURE)


def _scatter(image: NDArray[np.float32], valid: NDArray[np.bool_]) -> float:
    smooth = ndimage.gaussian_filter(image * valid, 1.5)[::3, ::3]
    # Differences over 13 arcsec leave out plage and wide filaments, which may fill much of a cut-out.
    seen = np.where(valid[::3, ::3], smooth, np.nan)
    steps = np.abs(np.concatenate([(seen[2:] - seen[:-2]).ravel(), (seen[:, 2:] - seen[:, :-2]).ravel()]))
    # For normal values, the median of such a difference is 0.954 of their standard deviation.
    return float(np.nan_to_num(finite_median(steps))) / 0.954


def _limb_darkening(
    light: NDArray[np.float32], valid: NDArray[np.bool_], radius: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return a smooth law through the medians of rings, which follows the medians themselves next to the limb."""
    rings = (radius[valid] / _RING).astype(np.int16)
    order = np.argsort(rings, kind="stable")
    numbers, starts, counts = np.unique(rings[order], return_index=True, return_counts=True)
    medians = np.array([np.median(ring) for ring in np.split(light[valid][order], starts[1:])])
    radii = (numbers + 0.5) * _RING
    terms = np.vander(np.sqrt(np.maximum(1 - radii**2, 0)), 4)
    weights = np.sqrt(counts)
    # Singular values are cut so that a small field, all at one mu, gets a gentle curve.
    law = terms @ np.linalg.lstsq(terms * weights[:, None], medians * weights, rcond=1e-3)[0]
    # A ring must be much longer than a filament for its median to be the quiet Sun.
    law += (medians - law) * np.clip((radii - 0.9) / 0.05, 0, 1) * np.clip(counts / 500 - 0.5, 0, 1)
    return np.interp(radius, radii, law).astype(np.float32)


def _large_scales(ratio: NDArray[np.floating]) -> NDArray[np.float32]:
    rows, columns = (math.ceil(size / _CELL) for size in ratio.shape)
    padded = np.full((rows * _CELL, columns * _CELL), np.nan, np.float32)
    padded[: ratio.shape[0], : ratio.shape[1]] = ratio
    cells = finite_median(padded.reshape(rows, _CELL, columns, _CELL).swapaxes(1, 2).reshape(rows, columns, -1))
    squares = sliding_window_view(np.pad(cells, _SQUARE // 2, constant_values=np.nan), (_SQUARE, _SQUARE))
    level = np.nan_to_num(finite_median(squares.reshape(rows, columns, -1)), nan=1)
    level = ndimage.gaussian_filter(level.clip(0.02), 1.5)
    return resize(level, padded.shape, linear=True)[: ratio.shape[0], : ratio.shape[1]]
