"""The bearing of barbs, threads and fibrils against a filament's spine, which gives its chirality."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from sunkit_fibril._utils.arrays import bin_image, unbin_image
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.working_image import resize

# In working pixels: how far beyond the outline the fibrils are read, the chord that gives the spine's direction, and
# the cells and the smoothing of the large-scale direction.
_REACH, _CHORD, _CELL, _LARGE_SCALE = 11, 14, 16, 64
# The number of neighbouring pixels that share one streak.
_PIXELS_A_STREAK = 16


def bearings(
    contrast: NDArray[np.float32], valid: NDArray[np.bool_], labels: NDArray[np.int32], spines: Curves
) -> NDArray[np.float64]:
    """
    Return how far the streaks in and around each filament are turned clockwise from its spine, in standard errors.

    ``contrast`` is on the input's pixels, with 0 where nothing is seen. The rest is on the working grid.
    """
    streaks = _streaks(contrast, valid)
    scatter = np.sqrt(np.mean(np.abs(streaks[valid]) ** 2) / 2) or 1.0
    found = np.zeros(len(spines))
    for index, (box, spine) in enumerate(zip(ndimage.find_objects(labels), spines, strict=True)):
        box = tuple(slice(max(side.start - _REACH, 0), side.stop + _REACH) for side in box)
        rows, columns = np.nonzero(ndimage.distance_transform_edt(labels[box] != index + 1) <= _REACH)
        rows, columns = rows + box[0].start, columns + box[1].start
        axes = spine.tangents(_CHORD)[KDTree(spine.xy).query(np.c_[columns, rows])[1]] ** 2
        # A streak at an angle a to the spine adds sin(2 a), and a is negative if it bears right.
        found[index] = -(streaks[rows, columns] / axes).imag.sum() / np.sqrt(_PIXELS_A_STREAK * len(rows))
    return found / scatter


def _streaks(contrast: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.complex64]:
    """Return the doubled direction of the fine structure at each working pixel, as a number of size up to 1."""
    fine = ndimage.gaussian_filter(resize(contrast, tuple(2 * size for size in valid.shape)), 1.0, radius=2)
    # Without its broad profile, a filament does not draw the directions towards its own.
    fine -= ndimage.uniform_filter(fine, 7)
    up, across = np.gradient(fine)
    squares = bin_image(up * up - across * across, 2) - 2j * bin_image(up * across, 2)
    inner = ndimage.minimum_filter(valid, 5, mode="constant")
    usual = np.median(np.abs(squares[::4, ::4][valid[::4, ::4]])) if valid[::4, ::4].any() else 0
    streaks = squares * inner / (np.abs(squares) + usual + 1e-20)
    # Foreshortening and smear turn all streaks one way. Left in, they would make the hand depend on the hemisphere.
    total, weight = (ndimage.gaussian_filter(bin_image(each, _CELL), _LARGE_SCALE / _CELL) for each in (streaks, inner))
    return (streaks - unbin_image(total / (weight + 1e-6), _CELL, valid.shape)) * inner
