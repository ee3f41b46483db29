"""Repair single bad pixels, and find the flat padding that is no part of the observation."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from sunkit_fibril._utils.threads import spans

# A pixel this many times its neighbours' range beyond them is a cosmic ray or a hot pixel. The number is
# not round, so that integer data never tie with it.
_SPIKE = 4.137
# Padding holds at least one square of this side with a single value.
_FLAT_SIDE = 12
# Rotating a padded frame blends the padding into this many pixels of the image.
_BLENDED = 2
_ROWS_AT_ONCE = 128


def mend_pixels(data: NDArray[np.float32], valid: NDArray[np.bool_]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """
    Interpolate over spikes and one-pixel gaps, so that neither cuts a fibril in two.

    Returns the image, with 0 in the gaps that remain, and the pixels that now have a value.
    """
    vertical, horizontal = np.zeros((2, *data.shape), bool)
    vertical[1:-1, 1:-1], horizontal[1:-1, 1:-1] = (
        valid[:-2, 1:-1] & valid[2:, 1:-1],
        valid[1:-1, :-2] & valid[1:-1, 2:],
    )
    bad = (~valid & (vertical | horizontal)) | (beyond_ring(data, valid, 1, 0) & vertical & horizontal)
    rows, columns = np.divmod(np.flatnonzero(bad), data.shape[1])
    mended = np.where(valid, data, np.float32(0))
    vertical, horizontal = vertical[rows, columns], horizontal[rows, columns]
    total = vertical * (mended[rows - 1, columns] + mended[rows + 1, columns])
    total += horizontal * (mended[rows, columns - 1] + mended[rows, columns + 1])
    mended[rows, columns] = total / np.where(vertical & horizontal, 4, 2)
    return mended, valid | bad


def beyond_ring(data: NDArray[np.float32], valid: NDArray[np.bool_], radius: int, step: float) -> NDArray[np.bool_]:
    """Return the pixels that lie far beyond all those of a square ring around them, which any fibril would cross."""
    padded = np.pad(np.where(valid, data, np.float32("nan")), radius, constant_values=np.nan)
    squares = sliding_window_view(padded, (2 * radius + 1, 2 * radius + 1))
    ring = np.pad(np.zeros((2 * radius - 1, 2 * radius - 1), bool), 1, constant_values=True)

    def beyond(values: NDArray[np.float32], others: Sequence[NDArray[np.float32]]) -> NDArray[np.bool_]:
        low, high = reduce(np.fmin, others), reduce(np.fmax, others)
        margin = np.maximum(high - low, step) * np.float32(_SPIKE)
        return ~((low - margin <= values) & (values <= high + margin))

    outliers = np.zeros(data.shape, bool)
    for band in spans(len(data), _ROWS_AT_ONCE):
        # Four pixels of the ring clear nearly every pixel.
        sides = [
            squares[band, :, row, column] for row, column in ((0, radius), (-1, radius), (radius, 0), (radius, -1))
        ]
        suspects = np.divmod(np.flatnonzero(beyond(data[band], sides) & valid[band]), data.shape[1])
        others = squares[band][suspects][:, ring].T
        # A corner of the frame leaves this much of the ring.
        outliers[band][suspects] = beyond(data[band][suspects], list(others)) & (
            np.isfinite(others).sum(0) > 2 * radius
        )
    return outliers


def find_padding(data: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the areas of one constant value around the observation, with their blended rims."""
    blocks = whole_blocks(data, _FLAT_SIDE)
    corners = blocks[:, :1, :, :1]
    flat = ((blocks == corners) & whole_blocks(valid, _FLAT_SIDE)).all(axis=(1, 3))
    if not flat.any():
        return np.zeros(data.shape, bool)
    # `label` joins equal integers, so it gets the bits: adding zero turns -0.0 into 0.0, and -1 would be a NaN.
    areas = label((data + 0).view(np.int32), background=-1, connectivity=1)
    return grow(np.isin(areas, whole_blocks(areas, _FLAT_SIDE)[:, 0, :, 0][flat], kind="table"), _BLENDED)


def whole_blocks(image: NDArray, side: int) -> NDArray:
    """View the whole squares of an image with axes (block row, row, block column, column)."""
    rows, columns = image.shape[0] // side, image.shape[1] // side
    return image[: rows * side, : columns * side].reshape(rows, side, columns, side)


def grow(region: NDArray[np.bool_], pixels: int) -> NDArray[np.bool_]:
    """Widen a region on every side."""
    return ndimage.maximum_filter(region, 2 * pixels + 1, mode="constant")
