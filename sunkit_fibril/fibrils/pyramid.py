"""An image at three resolutions, each as a local contrast, so that one network can find fibrils of any width."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril.fibrils.working_image import resize, resize_valid

#: Each level has pixels this many times larger than the last.
LEVEL_FACTOR = 3
_LEVELS = 3
_SMALLEST_LEVEL, _ANTI_ALIASING = 20, 0.7
# Backgrounds are computed on pixels this many times larger, and the sigmas below are in those.
_BIN = 4
_BACKGROUND, _GRAIN, _SURROUNDINGS = 2.5, 1.5, 6.0
_WIDE_BIN, _WIDE = 8, 3.5
# On intensities of order 1, smaller differences are the rounding of float32.
_ROUNDING = 1e-5


class Level(NamedTuple):
    """One resolution. Its pixel (0, 0) is centred on ``origin``, which is x + 1j * y in working pixels."""

    contrast: NDArray[np.float32]
    valid: NDArray[np.bool_]
    pixel_size: int
    origin: complex


def make_pyramid(
    intensity: NDArray[np.float32], valid: NDArray[np.bool_], step: float, anchor: tuple[int, int] = (0, 0)
) -> list[Level]:
    """Return the levels, finest first. Their pixels have a corner at the ``anchor`` row and column."""
    levels: list[Level] = []
    for size in LEVEL_FACTOR ** np.arange(_LEVELS):
        low, left = (place % size for place in anchor)
        rows, columns = (intensity.shape[0] - low) // size, (intensity.shape[1] - left) // size
        if levels and min(rows, columns) < _SMALLEST_LEVEL:
            break
        part = np.s_[low : low + rows * size, left : left + columns * size]
        binned, covered = resize_valid(intensity[part], valid[part], (rows, columns))
        if levels:
            # Structure at the limit of the pixels would look different in each view.
            binned = ndimage.gaussian_filter(binned * covered, _ANTI_ALIASING) / np.maximum(
                ndimage.gaussian_filter(covered.astype(np.float32), _ANTI_ALIASING), 0.1
            )
        origin = complex(left, low) + (size - 1) / 2 * (1 + 1j)
        levels.append(Level(local_contrast(binned, covered, step), covered, int(size), origin))
    return levels


def local_contrast(intensity: NDArray[np.float32], valid: NDArray[np.bool_], step: float) -> NDArray[np.float32]:
    """
    Return how far each pixel lies below its background, in units of the structure around it, compressed by asinh.

    It does not depend on gain or offset, and is 0 where pixels are not ``valid``. ``step`` is that of the digitisation.
    """
    coarse = (-(-len(valid) // _BIN), -(-valid.shape[1] // _BIN))
    share = resize(valid.astype(np.float32), coarse, linear=True)
    weighted = resize(intensity * valid, coarse, linear=True)

    def smooth(values: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
        total, weight = (ndimage.gaussian_filter(plane, sigma, mode="constant") for plane in (values, share))
        return total / np.maximum(weight, 1e-12)

    background = smooth(weighted, _BACKGROUND)
    # Binning first keeps pixel noise out of the unit, and the geometric mean keeps one strong feature out of it.
    amplitude = smooth(np.abs(weighted - share * background), _GRAIN)
    # Contrast below the digitisation is no evidence: the stairs of an 8-bit ramp are not fibrils.
    floor = 0.1 * smooth(share * amplitude, _SURROUNDINGS) + max(0.3 * step, _ROUNDING)
    nearby = share * np.log(amplitude + floor)
    # A smooth region is not magnified without limit, or the least noise would decide what is found in it.
    blocks = (-(-coarse[0] // _WIDE_BIN), -(-coarse[1] // _WIDE_BIN))
    total, weight = (
        ndimage.gaussian_filter(resize(plane, blocks, linear=True), _WIDE, mode="constant") for plane in (nearby, share)
    )
    wide = resize(np.divide(total, np.maximum(weight, 1e-12)), coarse, linear=True)
    unit = 1.2 * np.exp(smooth(nearby, _SURROUNDINGS)) + 0.8 * np.exp(wide)
    contrast = resize(background, valid.shape) - intensity
    contrast /= resize(unit.astype(np.float32), valid.shape, linear=True)
    contrast *= valid
    return np.arcsinh(contrast, out=contrast)
