"""What two images of different kinds have in common, on square pixels of any size."""

import astropy.units as u
import numpy as np
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._utils.arrays import bin_image
from sunkit_fibril._world.maps import unit_of, values_of
from sunkit_fibril._world.registration import Plane, Points, blur, fine_structure, middle_of, warp

# In arcsec: the sigma of the quiet Sun round a feature, and the least diameter of an umbra, which few filaments reach.
_SURROUNDINGS, _UMBRA = 40, 7
# An umbra is darker than its surroundings by this many standard deviations of the texture.
_UMBRAL_DEPTH = 3
# An umbra counts as this much plage.
_UMBRA_WEIGHT = 1.5


def is_magnetogram(smap: GenericMap) -> bool:
    """Tell by the unit or, if there is none, by values that scatter about zero."""
    if (unit := unit_of(smap)) != u.one:
        return bool(unit.is_equivalent(u.G))
    values = values_of(smap, np.s_[:: max(smap.data.shape) // 200 + 1])
    low, middle, high = np.percentile(np.append(values[np.isfinite(values)], 0), [16, 50, 84])
    return bool(low < 0 < high and abs(middle) < (high - low) / 4)


def resampled(smap: GenericMap, pixels: Points, *, magnetic: bool) -> Plane:
    """Return the mean of a Map round each of the ``pixels``, which form a grid; of a magnetogram, without its sign."""
    seen, steps = pixels[np.isfinite(pixels)], np.abs(np.diff(pixels))
    if not np.isfinite(steps).any():
        return np.full(pixels.shape, np.nan, np.float32)
    step = float(np.nanmedian(steps))
    factor, margin = max(int(step / 1.5), 1), 3 * step + 3
    (left, right), (low, high) = (
        np.clip([at.min() - margin, at.max() + margin], 0, None).astype(int) for at in (seen.real, seen.imag)
    )
    values = values_of(smap, np.s_[low:high, left:right])
    if min(values.shape) < 2 * factor:
        return np.full(pixels.shape, np.nan, np.float32)
    values = bin_image(np.abs(values) if magnetic else values, factor)
    smooth = np.where(np.isfinite(values), blur(values, 0.4 * step / factor), np.nan)
    corner = complex(left - 0.5, low - 0.5)
    return warp(smooth, (pixels - corner) / factor - (0.5 + 0.5j) - middle_of(values.shape))


def features(image: Plane, pixel: float, kind: str) -> Plane:
    """
    Return the fine structure of one ``kind`` of feature, in an image with pixels of this size in arcsec.

    "brightness" is the image as it is, "spots" are its dark parts, and "flux" is the strength of a magnetogram.
    "activity" shows where an image has magnetic flux: in plage and in umbrae, but not in filaments.
    """
    if not np.isfinite(image).any():
        return image
    excess = image - blur(image, max(_SURROUNDINGS / pixel, 4))
    excess -= np.nanmedian(excess)
    excess /= 1.48 * np.nanmedian(np.abs(excess)) + 1e-30
    if kind == "flux":
        excess = np.arcsinh(image / (2 * np.nanmedian(image) + 1e-3 * np.nanmax(image) + 1e-30))
    elif kind == "spots":
        excess = np.minimum(excess + 1, 0)
    elif kind == "activity":
        size = int(_UMBRA / pixel / 2) * 2 + 1
        umbra = np.clip(-ndimage.grey_closing(np.nan_to_num(excess), size) - _UMBRAL_DEPTH, 0, None)
        excess = np.arcsinh(np.maximum(excess, -0.5) / 2) + np.tanh(umbra) * _UMBRA_WEIGHT
    return fine_structure(excess.astype(np.float32))
