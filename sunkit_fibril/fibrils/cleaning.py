"""Repair single bad pixels, and find the flat padding that is no part of the observation."""

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# A pixel this many times its neighbours' range beyond them is a cosmic ray or a hot pixel. The number is
# not round, so that integer data never tie with it.
_SPIKE = 4.137
# Padding holds at least one square of this side with a single value.
_FLAT_SIDE = 12
# Rotating a padded frame blends the padding into this many pixels of the image.
_BLENDED = 2


@numba.njit(nogil=True, cache=True)
def mend_pixels(data: NDArray[np.float32], valid: NDArray[np.bool_]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """
    Interpolate over spikes and one-pixel gaps, so that neither cuts a fibril in two.

    Returns the image, with 0 in the gaps that remain, and the pixels that now have a value.
    """
    rows, columns = data.shape
    mended = np.zeros((rows, columns), np.float32)
    known = valid.copy()
    for row in range(rows):
        for column in range(columns):
            value = data[row, column]
            if valid[row, column]:
                mended[row, column] = value
            if not (0 < row < rows - 1 and 0 < column < columns - 1):
                continue
            above, below = data[row - 1, column], data[row + 1, column]
            left, right = data[row, column - 1], data[row, column + 1]
            vertical = valid[row - 1, column] and valid[row + 1, column]
            horizontal = valid[row, column - 1] and valid[row, column + 1]
            if valid[row, column]:
                if not (vertical and horizontal):
                    continue
                low, high = min(min(above, below), min(left, right)), max(max(above, below), max(left, right))
                if low - _SPIKE * (high - low) <= value <= high + _SPIKE * (high - low):
                    continue
                # The corners tell a thin diagonal line from a spike.
                for corner_row in (row - 1, row + 1):
                    for corner_column in (column - 1, column + 1):
                        if valid[corner_row, corner_column]:
                            low = min(low, data[corner_row, corner_column])
                            high = max(high, data[corner_row, corner_column])
                if low - _SPIKE * (high - low) <= value <= high + _SPIKE * (high - low):
                    continue
            if vertical or horizontal:
                total = (above + below if vertical else 0.0) + (left + right if horizontal else 0.0)
                mended[row, column] = total / (4 if vertical and horizontal else 2)
                known[row, column] = True
    return mended, known


def find_padding(data: NDArray[np.float32], known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the areas of one constant value around the observation, with their blended rims."""
    blocks = whole_blocks(data, _FLAT_SIDE)
    corners = blocks[:, :1, :, :1]
    flat = ((blocks == corners) & whole_blocks(known, _FLAT_SIDE)).all(axis=(1, 3))
    # Flat areas between thin features are the background of a noise-free scene.
    bulk = ndimage.binary_erosion(~flat, np.ones((5, 5), bool), border_value=1)
    if not flat.any() or bulk.sum() <= 0.3 * (~flat).sum():
        return np.zeros(data.shape, bool)
    return grow(_flood(data, np.argwhere(flat) * _FLAT_SIDE), _BLENDED)


def whole_blocks(image: NDArray, side: int) -> NDArray:
    """View the whole squares of an image with axes (block row, row, block column, column)."""
    rows, columns = image.shape[0] // side, image.shape[1] // side
    return image[: rows * side, : columns * side].reshape(rows, side, columns, side)


def grow(region: NDArray[np.bool_], pixels: int) -> NDArray[np.bool_]:
    """Widen a region on every side. Shifted copies are ten times faster than SciPy's dilation."""
    grown = region.copy()
    for view in (grown, grown.T):
        for _ in range(pixels):
            view[1:] |= view[:-1]
            view[:-1] |= view[1:]
    return grown


@numba.njit(nogil=True, cache=True)
def _flood(data: NDArray[np.float32], seeds: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return the pixels joined to any seed by a path of the seed's value."""
    rows, columns = data.shape
    reached = np.zeros((rows, columns), np.bool_)
    stack = [(seeds[index, 0], seeds[index, 1]) for index in range(len(seeds))]
    while stack:
        row, column = stack.pop()
        reached[row, column] = True
        for near_row, near_column in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            inside = 0 <= near_row < rows and 0 <= near_column < columns
            if inside and not reached[near_row, near_column] and data[near_row, near_column] == data[row, column]:
                reached[near_row, near_column] = True
                stack.append((near_row, near_column))
    return reached
