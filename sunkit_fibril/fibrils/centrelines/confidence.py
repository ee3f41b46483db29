"""The probability that a curve is a real fibril, as a logistic function of what is seen along it and around it."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.fibrils.centrelines.following import typical
from sunkit_fibril.fibrils.curves.sampling import dips
from sunkit_fibril.fibrils.normalise import sample_of
from sunkit_fibril.fibrils.working_image import rescale, resize

#: The number of `disk_terms`, of which the `fibril_terms` are the first, and the place of the curve's depth.
TERMS, DEPTH = 12, 7
# In arcsec: the pixel on which a disk's surroundings are judged, and the sigmas of its mottles, of the texture that
# gives a direction, of plage and spots, and of an active region.
_PIXEL, _MOTTLES, _TEXTURE, _PLAGE, _REGION = 2.0, 6.0, 20.0, 50.0, 40.0


def fibril_terms(fibrils: Curves, intensity: NDArray[np.float32]) -> Floats:
    """Return the terms for a resolved field, a row a fibril."""
    on_fibril = fibrils.mean(special.logit(fibrils["on_fibril"].clip(0.01, 0.998))) - 3
    presence = special.logit(fibrils.mean(fibrils["presence"]).clip(0.02, 0.98)) - 1.5
    log_width = typical(fibrils, "log_width")
    aspect = np.log(fibrils.lengths / np.exp(log_width).clip(4) / 8).clip(max=1)
    broad = (log_width - np.log(7)).clip(0, 1)
    # An edge of plage is dark beside one flank only.
    sides = _sides(fibrils, intensity)
    two_sided = (fibrils.mean(sides.min(axis=0)) / (fibrils.mean(np.abs(sides).mean(axis=0)) + 1e-12)).clip(0)
    terms = [on_fibril, presence, aspect, typical(fibrils, "log_angle_error") + 3, two_sided, broad]
    return np.column_stack([np.ones(len(fibrils)), *terms])


def disk_terms(
    fibrils: Curves, intensity: NDArray[np.float32], valid: NDArray[np.bool_], pixel: float, foreshortening: Floats
) -> Floats:
    """
    Return the terms for a full disk whose working ``pixel`` is given in arcsec.

    There, a dark streak is mostly a chance alignment of mottles, unless it is deep, or lies in the combed texture of an
    active region among others that run the same way.
    """
    shape = tuple(max(round(side * min(pixel / _PIXEL, 1)), 2) for side in valid.shape)
    image, seen = resize(intensity * valid, shape), resize(valid.astype(np.float32), shape, linear=True) > 0.99
    zoom = np.divide(valid.shape, shape)[::-1]
    coarse, axes = fibrils.with_points(rescale(fibrils.points, *zoom)), fibrils.tangents() ** 2

    def smooth(values: NDArray, sigma: float) -> NDArray:
        return ndimage.gaussian_filter(values, sigma / pixel / zoom[0], truncate=3)

    mottles = smooth(image, _MOTTLES)
    texture = np.median(sample_of(np.abs(image - mottles), seen)) + 1e-12 if seen.any() else 1.0
    depth = fibrils.mean(_sides(fibrils, intensity).mean(axis=0)) / texture
    activity = coarse.mean(coarse.at(smooth(np.abs(mottles - smooth(image, _PLAGE)) * seen, _REGION))) / texture
    slope_y, slope_x = np.gradient(image)
    slope = (slope_x + 1j * slope_y) * seen
    combing = smooth(-slope * slope / (np.abs(slope) + 1e-12), _TEXTURE) / (smooth(np.abs(slope), _TEXTURE) + 1e-12)
    neighbours = np.zeros(shape, np.complex64)
    np.add.at(neighbours.ravel(), coarse.at(np.arange(image.size).reshape(shape)), axes)
    combed, alike = (coarse.mean(coarse.at(each) / axes).real for each in (combing, smooth(neighbours, _TEXTURE)))
    terms = [np.log(depth.clip(0.3)), np.log(activity.clip(0.1)), 5 * combed, np.log(1 + 300 * alike.clip(0))]
    return np.column_stack([fibril_terms(fibrils, intensity), *terms, foreshortening])


def confidence(terms: Floats, calibration: NDArray[np.floating]) -> Floats:
    """Return the probability that each fibril is real. The second row of the ``calibration`` is for `disk_terms`."""
    return special.expit(terms @ calibration[int(terms.shape[1] == TERMS), : terms.shape[1]])


def _sides(fibrils: Curves, intensity: NDArray[np.float32]) -> Floats:
    return -dips(intensity, fibrils.points, fibrils.tangents(), np.exp(fibrils["log_width"]))
