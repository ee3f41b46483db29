"""Bilinear interpolation for kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.kernels import kernel_part


@kernel_part(inline="always")
def bilinear(image: NDArray[Any], x: float, y: float, margin: float) -> Any:
    """Interpolate inside a kernel. The result is NaN more than ``margin`` beyond the centres of the outer pixels."""
    if not (-margin <= x <= image.shape[1] - 1 + margin and -margin <= y <= image.shape[0] - 1 + margin):
        return np.nan
    column, row = min(int(x), image.shape[1] - 2), min(int(y), image.shape[0] - 2)
    lower = image[row, column] + (x - column) * (image[row, column + 1] - image[row, column])
    upper = image[row + 1, column] + (x - column) * (image[row + 1, column + 1] - image[row + 1, column])
    return lower + (y - row) * (upper - lower)
