"""Find the frames of a series that the seeing has blurred, or that a cloud has made noisy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import difference_of_gaussians

from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril.analysis.tracking.frames import image_of

# A frame is poor if either of its ratios is under this share of the usual one of the frames within so many of it.
_MIN_SHARES, _NEIGHBOURS = (0.8, 0.5), 20
# In resolution elements.
_MAX_SIDE = 400


def sharp_frames(frames: Sequence[Any], grids: list[SkyGrid], resolution: float) -> NDArray[np.bool_]:
    """Tell which frames are about as sharp as their neighbours in the series. The ``resolution`` is in arcsec."""
    # Sharpness depends on the scene, so every frame is measured on a middle square of the same size on the sky.
    # It stays inside the field however that is turned.
    side = min(_MAX_SIDE * resolution, *(min(grid.shape) * grid.pixel_size / np.sqrt(2) for grid in grids))
    sharpness = np.full((len(grids) + 2 * _NEIGHBOURS, 2), np.nan)
    for index, grid in enumerate(grids):
        margins = [max(int(size - side / grid.pixel_size) // 2, 0) for size in grid.shape]
        middle = tuple(slice(margin, size - margin) for margin, size in zip(margins, grid.shape, strict=True))
        values = values_of(image_of(frames[index]), middle)
        sharpness[index + _NEIGHBOURS] = _sharpness(values, resolution / grid.pixel_size)
    windows = np.lib.stride_tricks.sliding_window_view(sharpness, 2 * _NEIGHBOURS + 1, axis=0)
    return np.all(sharpness[_NEIGHBOURS:-_NEIGHBOURS] >= _MIN_SHARES * np.nanquantile(windows, 0.6, axis=2), axis=1)


def _sharpness(values: NDArray[np.floating], sigma: float) -> NDArray[np.floating]:
    """Return the structure on the scale of a fibril's width, over that four times larger, and over that of noise."""
    valid = np.isfinite(values)
    if not valid.any():
        return np.zeros(2)
    values = np.where(valid, values - np.median(values[valid]), 0)
    fine, coarse = (np.abs(difference_of_gaussians(values, each, 2 * each)).mean() for each in (sigma, 4 * sigma))
    return fine / np.array([coarse, np.abs(ndimage.laplace(values)).mean()]) if coarse else np.zeros(2)
