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

# The least share of the usual sharpness among so many frames. The scene itself changes more in a longer stretch.
_MIN_SHARES = {5: 0.8, 15: 0.7, 41: 0.5}
# The same for the ratio of structure to noise, in the longest stretch.
_MIN_SIGNAL = 0.5
# In resolution elements.
_MAX_SIDE = 400


def sharp_frames(frames: Sequence[Any], grids: list[SkyGrid], resolution: float) -> NDArray[np.bool_]:
    """Tell which frames are about as sharp as their neighbours in the series. The ``resolution`` is in arcsec."""
    # Sharpness depends on the scene, so every frame is measured on a middle square of the same size on the sky.
    # It stays inside the field however that is turned.
    side = min(_MAX_SIDE * resolution, *(min(grid.shape) * grid.pixel_size / np.sqrt(2) for grid in grids))
    sharpness = np.empty((len(grids), 2))
    for index, grid in enumerate(grids):
        margins = [max(int(size - side / grid.pixel_size) // 2, 0) for size in grid.shape]
        middle = tuple(slice(margin, size - margin) for margin, size in zip(margins, grid.shape, strict=True))
        values = values_of(image_of(frames[index]), middle)
        sharpness[index] = _sharpness(values, resolution / grid.pixel_size)
    detail, signal = sharpness.T
    least = np.max([share * _usual(detail, count, 0.55) for count, share in _MIN_SHARES.items()], axis=0)
    return (detail >= least) & (signal >= _MIN_SIGNAL * _usual(signal, max(_MIN_SHARES), 0.4))


def _usual(values: NDArray[np.floating], count: int, quantile: float) -> NDArray[np.floating]:
    """Return a running quantile. The series is mirrored at its ends, also if it is shorter than ``count``."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, count // 2, "reflect"), count)
    return np.quantile(windows, quantile, axis=1, method="nearest")


def _sharpness(values: NDArray[np.floating], sigma: float) -> NDArray[np.floating]:
    """Return the structure on the scale of a fibril's width, over that four times larger, and over that of noise."""
    valid = np.isfinite(values)
    if not valid.any():
        return np.zeros(2)
    values = np.where(valid, values - np.median(values[valid]), 0)
    fine, coarse = (np.abs(difference_of_gaussians(values, each, 2 * each)).mean() for each in (sigma, 4 * sigma))
    return fine / np.array([coarse, np.abs(ndimage.laplace(values)).mean()]) if coarse else np.zeros(2)
