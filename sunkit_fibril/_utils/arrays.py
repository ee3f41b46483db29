"""Bin and sample images in which NaN marks a missing pixel."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage


def bin_image(data: NDArray[Any], factor: int) -> NDArray[np.floating]:
    """Return the means of whole squares of ``factor`` pixels."""
    rows, columns = (size // factor * factor for size in data.shape)
    # Strided sums take a fifth of the time of skimage's block_reduce.
    kind = np.result_type(data.dtype, np.float32)
    strips = np.asarray(data)[:rows, :columns].reshape(rows // factor, factor, columns).sum(axis=1, dtype=kind)
    return np.sum([strips[:, start::factor] for start in range(factor)], axis=0) / factor**2


def unbin_image(image: NDArray[Any], factor: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """Repeat each pixel ``factor`` times, or (along y, along x) times, and the last ones until ``shape`` is filled."""
    rows, columns = (
        np.minimum(((np.arange(new) + 0.5) / times).astype(int), old - 1)
        for new, old, times in zip(shape, image.shape, np.broadcast_to(factor, 2), strict=True)
    )
    return image[:, columns][rows]


def finite_median(values: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the median along the last axis, ignoring NaN; `numpy.nanmedian` is slower, and warns of empty rows."""
    ordered = np.sort(values, axis=-1)
    middle = np.isfinite(ordered).sum(axis=-1, keepdims=True) // 2
    return np.take_along_axis(ordered, np.minimum(middle, ordered.shape[-1] - 1), axis=-1)[..., 0]


def sample_at(data: NDArray[Any], points: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Interpolate linearly at x + 1j * y, with NaN outside the image."""
    return ndimage.map_coordinates(data, [points.imag, points.real], float, order=1, cval=np.nan)


def read_only(data: NDArray[Any]) -> NDArray[Any]:
    """Return a view to write to a FITS file. astropy swaps the bytes of any other in place, under other threads."""
    view = data.view()
    view.flags.writeable = False
    return view
