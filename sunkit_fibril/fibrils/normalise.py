"""Turn intensity into a local contrast that does not depend on gain, offset or distant pixels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

# The side of the box whose mean is the background. It reproduces the training labels best.
_BACKGROUND = 31
# The typical contrast is the median over squares of _BLOCK pixels, up to _REACH squares away.
_BLOCK = 32
_REACH = 12
# On intensities of order 1, smaller differences are the rounding of float32.
_ROUNDING = 1e-5


def box_contrast(data: NDArray[np.float32], valid: NDArray[np.bool_], step: float) -> NDArray[np.float32]:
    """
    Return how far each pixel lies below its surroundings, in units of the typical such distance nearby.

    Pixels that are not ``valid`` take no part, and get 0. ``step`` is the `intensity_step`.
    """
    total, share = (ndimage.uniform_filter(plane, _BACKGROUND, float, "constant") for plane in (data * valid, valid))
    depth = np.where(valid, total / np.maximum(share, 1e-9) - data, 0).astype(np.float32)
    typical = ndimage.gaussian_filter(_typical_depth(depth, valid), 1.0, mode="nearest")
    # Contrast below the digitisation is no evidence: the stairs of an 8-bit ramp are not fibrils.
    typical = np.maximum(typical, max(0.7 * step, _ROUNDING)).astype(np.float32)
    rows, columns = data.shape
    box = (0, 0, columns / _BLOCK, rows / _BLOCK)
    depth /= np.asarray(Image.fromarray(typical).resize((columns, rows), Image.Resampling.BILINEAR, box))
    return depth


def levelled_gradient(slope_x: NDArray, slope_y: NDArray, usual: NDArray) -> NDArray[np.complexfloating]:
    """
    Return a gradient as x + 1j * y, over the root of its own energy plus the ``usual`` energy around it.

    Minus its square is the structure tensor, as a vector at twice the angle of the fibrils. The division lets faint
    fibrils count nearly as much as dark ones.
    """
    return (slope_x + 1j * slope_y) / np.sqrt(slope_x**2 + slope_y**2 + usual)


def sample_of(data: NDArray[np.floating], valid: NDArray[np.bool_]) -> NDArray[np.floating]:
    """Return some 20,000 of the valid values, spread over the image."""
    stride = max(1, int(np.sqrt(np.count_nonzero(valid) / 20_000)))
    sample = data[::stride, ::stride][valid[::stride, ::stride]]
    return sample if sample.size else data[valid]


def intensity_step(sample: NDArray[np.floating]) -> float:
    """Return the smallest difference between values, which is the digitisation of integer data."""
    levels = np.unique(sample)
    return float(np.diff(levels).min()) if levels.size > 1 else 0.0


def limb_darkening(
    data: NDArray[np.float32], valid: NDArray[np.bool_], radius: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the quadratic in mu that fits the disk; ``radius`` is in solar radii."""
    mu = np.sqrt(np.maximum(1 - radius * radius, 0))
    # Singular values are cut so that a small field, all at one mu, gets a gentle curve.
    terms = np.linalg.lstsq(np.vander(sample_of(mu, valid).astype(float), 3), sample_of(data, valid), rcond=1e-3)[0]
    square, linear, constant = terms.astype(np.float32)
    return (square * mu + linear) * mu + constant


def _typical_depth(depth: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return, for each block, the median of the mean absolute depths of the blocks around it."""
    rows, columns = (np.arange(0, size, _BLOCK) for size in depth.shape)
    strips = (np.add.reduceat(plane, columns, axis=1, dtype=np.float32) for plane in (np.abs(depth), valid))
    total, count = (np.add.reduceat(strip, rows) for strip in strips)
    means = np.pad(total / np.where(count > 0, count, np.nan), _REACH, constant_values=np.nan)
    windows = sliding_window_view(means, (2 * _REACH + 1,) * 2).reshape(*total.shape, -1)
    return np.ma.median(np.ma.masked_invalid(windows), axis=-1).filled(0)
