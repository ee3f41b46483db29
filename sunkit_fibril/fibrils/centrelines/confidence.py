"""The probability that a curve is a real fibril, as a logistic function of what is seen along it and around it."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.fibrils.centrelines.following import typical
from sunkit_fibril.fibrils.curves.sampling import dips
from sunkit_fibril.fibrils.normalise import levelled_gradient, sample_of
from sunkit_fibril.fibrils.working_image import rescale, resize

#: The number of `disk_terms`. The first half are for filaments, and the others for faint fibrils.
TERMS = 12
#: Added to the logits of the finest level on a full disk. The network was taught that the quiet Sun there is empty, so
#: it doubts every faint fibril, and it is left to their surroundings to tell them from mottles.
DISK_PRIOR = 2.0
# In arcsec: the pixel on which a disk's surroundings are judged, and the sigmas of its mottles, of the texture that
# gives a direction, of plage and spots, of an active region, and of the area that shares its seeing.
_PIXEL, _MOTTLES, _TEXTURE, _PLAGE, _REGION, _SEEING = 4.0, 6.0, 20.0, 50.0, 40.0, 120.0
# In working pixels: the sigma over which neighbouring curves are summed, and the side of the square that they are per.
_COMPANY, _UNIT_SQUARE = 32, 8
# No row of mottles reaches this depth, in units of the quiet Sun's texture, times the root of its length in arcsec.
_DEEP = 50.0


def fibril_terms(fibrils: Curves, intensity: NDArray[np.float32]) -> Floats:
    """Return the terms for a resolved field, a row a fibril."""
    on_fibril = fibrils.mean(special.logit(fibrils["on_fibril"].clip(0.01, 0.998))) - 3
    presence = special.logit(fibrils.mean(fibrils["presence"]).clip(0.02, 0.98)) - 1.5
    aspect = np.log(fibrils.lengths / np.exp(typical(fibrils, "log_width")).clip(4) / 8).clip(max=1)
    # An edge of plage is dark beside one flank only.
    sides = _sides(fibrils, intensity)
    two_sided = (fibrils.mean(sides.min(axis=0)) / (fibrils.mean(np.abs(sides).mean(axis=0)) + 1e-12)).clip(0)
    terms = [on_fibril, presence, aspect, typical(fibrils, "log_angle_error") + 3, two_sided]
    return np.column_stack([np.ones(len(fibrils)), *terms])


def disk_terms(
    fibrils: Curves, intensity: NDArray[np.float32], valid: NDArray[np.bool_], pixel: float, foreshortening: Floats
) -> Floats:
    """
    Return the terms for a full disk whose working ``pixel`` is given in arcsec.

    There, a deep curve is a filament, which is judged by its shape. A faint one is a chance alignment of mottles,
    unless it lies in the combed texture of an active region among others that run the same way.
    """
    shape = tuple(max(round(side * min(pixel / _PIXEL, 1)), 2) for side in valid.shape)
    image, seen = resize(intensity * valid, shape), resize(valid.astype(np.float32), shape, linear=True) > 0.99
    zoom = np.divide(valid.shape, shape)[::-1]
    coarse = fibrils.with_points(rescale(fibrils.points, *zoom))

    def smooth(values: NDArray, sigma: float) -> NDArray:
        return ndimage.gaussian_filter(values, sigma / pixel / zoom[0], truncate=3)

    mottles = smooth(image, _MOTTLES)
    texture = np.median(sample_of(np.abs(image - mottles), seen)) + 1e-12 if seen.any() else 1.0
    # A lane beside plage is dark against its flanks, but not against the quiet Sun, which is at 0.
    dip = np.minimum(fibrils.mean(_sides(fibrils, intensity).mean(axis=0)), -2 * fibrils.mean(fibrils.at(intensity)))
    depth = np.log((dip / texture * np.sqrt(fibrils.lengths * pixel) / _DEEP).clip(0.01))
    activity = coarse.mean(coarse.at(smooth(np.abs(mottles - smooth(image, _PLAGE)) * seen, _REGION))) / texture
    directions, weights = (each * seen for each in _directions(intensity, shape))
    near, far = (smooth(directions, sigma) / (smooth(weights, sigma) + 1e-6) for sigma in (_TEXTURE, _SEEING))
    axes, sums = fibrils.tangents() ** 2, np.zeros(shape, np.complex64)
    combed = coarse.mean(coarse.at(near - far) / axes).real
    # The length of the curves around each, less those that cross it.
    np.add.at(sums.ravel(), coarse.at(np.arange(sums.size).reshape(shape)), axes * _UNIT_SQUARE**2 / zoom.prod())
    company = np.log(coarse.mean(coarse.at(smooth(sums, _COMPANY * pixel)) / axes).real.clip(0) + 0.1)
    one, on_fibril, presence, aspect, _, two_sided = fibril_terms(fibrils, intensity).T
    deep = special.expit(10 * depth) * [one, on_fibril, presence, aspect, two_sided, depth]
    faint = [one, presence, np.log(activity.clip(0.1)), 5 * combed, company, foreshortening]
    return np.vstack([deep, (1 - deep[0]) * faint]).T


def _directions(intensity: NDArray[np.float32], shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    """Return, on a coarser grid, the direction across the gradient at twice its angle and times a weight, and that."""
    y, x = np.gradient(ndimage.gaussian_filter(intensity, 1, truncate=2))
    squares = -(levelled_gradient(x, y, ndimage.uniform_filter(x * x + y * y, 21).clip(0) + 1e-12) ** 2)
    cosine, sine, weights = (resize(each, shape, linear=True) for each in (squares.real, squares.imag, abs(squares)))
    return cosine + 1j * sine, weights


def confidence(terms: Floats, calibration: NDArray[np.floating]) -> Floats:
    """Return the probability that each fibril is real. The second row of the ``calibration`` is for `disk_terms`."""
    return special.expit(terms @ calibration[int(terms.shape[1] == TERMS), : terms.shape[1]])


def _sides(fibrils: Curves, intensity: NDArray[np.float32]) -> Floats:
    return -dips(intensity, fibrils.points, fibrils.tangents(), np.exp(fibrils["log_width"]))
