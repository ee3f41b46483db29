"""The bearing of barbs, threads and fibrils against a filament's spine, which gives its chirality."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from sunkit_fibril._utils.arrays import bin_image, unbin_image
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.working_image import resize
from sunkit_fibril.filaments.flatten import FlatDisk

# In working pixels: how far beyond the outline the fibrils are read, the chord that gives the spine's direction, and
# the cells and the smoothing of the large-scale direction.
_REACH, _CHORD, _CELL, _LARGE_SCALE = 9, 28, 16, 144
# The number of neighbouring pixels that share one streak.
_PIXELS_A_STREAK = 16


def bearings(
    contrast: NDArray[np.float32], flat: FlatDisk, area: NDArray[np.float32], labels: NDArray[np.int32], spines: Curves
) -> NDArray[np.float64]:
    """
    Return how far the streaks along each filament's sides are turned clockwise from its spine, in standard errors.

    ``contrast`` is on the input's pixels, with 0 where nothing is seen. The rest is on the working grid.
    """
    streaks = _streaks(contrast, flat.valid, flat.radius)
    scatter = np.sqrt(np.mean(np.abs(streaks[flat.valid]) ** 2) / 2) or 1.0
    found = np.zeros(len(spines))
    for index, (box, spine) in enumerate(zip(ndimage.find_objects(labels), spines, strict=True)):
        box = tuple(slice(max(side.start - 2 * _REACH, 0), side.stop + 2 * _REACH) for side in box)
        # Inside a filament, the knots along its spine outweigh its threads.
        weight = np.exp(-((ndimage.distance_transform_edt(labels[box] != index + 1) / _REACH) ** 2)) * (1 - area[box])
        near = weight > 0.02
        places, weight = np.argwhere(near) + [side.start for side in box], weight[near]
        axes = spine.tangents(_CHORD)[KDTree(spine.xy).query(places[:, ::-1])[1]] ** 2
        # A streak at an angle a to the spine adds sin(2 a), and a is negative if it bears right.
        found[index] = -(streaks[box][near] / axes).imag @ weight / np.sqrt(_PIXELS_A_STREAK * (1 + weight @ weight))
    return found / scatter


def _streaks(contrast: NDArray[np.float32], valid: NDArray[np.bool_], radius: NDArray[np.float32]) -> NDArray:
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
    cells, seen, radius = (bin_image(each, _CELL) for each in (streaks, inner, radius))
    along_limb = seen * np.exp(2j * np.arctan2(ndimage.sobel(radius, 0), ndimage.sobel(radius, 1)))
    terms = np.stack([along_limb * radius**2, along_limb * radius**4, seen], axis=-1)
    foreshortening = terms[..., :2] @ np.linalg.lstsq(terms.reshape(-1, 3), cells.ravel(), rcond=1e-3)[0][:2]
    rest, weight = (ndimage.gaussian_filter(each, _LARGE_SCALE / _CELL) for each in (cells - foreshortening, seen))
    common = (foreshortening / (seen + 1e-6) + rest / (weight + 1e-6)).astype(np.complex64)
    return (streaks - unbin_image(common, _CELL, valid.shape)) * inner
