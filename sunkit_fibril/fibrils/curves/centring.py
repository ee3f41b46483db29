"""Move the points of curves, which are in pixels, sideways onto a ridge of a probability or a valley of an image."""

import numpy as np
from astropy.stats import gaussian_fwhm_to_sigma
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.curves.sampling import sample_across

# Where the probability is read across a line, in pixels. Neighbouring fibrils lie further off.
_ACROSS = np.linspace(-1.8, 1.8, 7)
_TANGENT_PIXELS = 3
_TIP_PIXELS = 5
# Where the image is read across a valley, how much of the offset found there is believed, and up to how many sigmas.
_SIGMAS, _IMAGE_SHARE, _LARGEST_SHIFT = np.linspace(-3, 3, 13), 0.85, 0.6
# To first order, a shifted Gaussian is a Gaussian plus its derivative. The background is a straight line.
_TERMS = np.array([-np.exp(-(_SIGMAS**2) / 2), -_SIGMAS * np.exp(-(_SIGMAS**2) / 2), _SIGMAS**0, _SIGMAS])
_SOLUTION = np.linalg.pinv(_TERMS)
# The direction and the misfit of the profile are averaged over this many points to either side.
_VALLEY_REACH = 7


def centre_on_crest(pixels: Curves, probability: NDArray[np.float32]) -> Curves:
    """Move each pixel to the centroid of the probability, and add the ``along`` and ``weight`` of `smooth_fit`."""
    index, owners, tangent = np.arange(len(pixels.points)), pixels.owners, pixels.tangents(_TANGENT_PIXELS)
    profile = sample_across(probability, pixels.points, 1j * tangent, _ACROSS, extend=True)
    centres = pixels.points + 1j * tangent * (profile @ _ACROSS) / (profile.sum(axis=1) + 0.02)
    # Only the part of each step along the line counts, or the pixels' zigzag would lengthen it.
    steps = (np.diff(centres, prepend=0) * np.exp(-1j * np.angle(tangent + tangent[pixels.neighbours(-1)]))).real
    along = np.cumsum(np.maximum(steps, 0.1))
    # A blunt crest has no sharp position, and a tip is pulled aside by whatever lies beyond it.
    from_end = np.minimum(index - pixels.starts[owners], pixels.starts[owners + 1] - 1 - index)
    taper = np.minimum((from_end + 0.5) / np.minimum(_TIP_PIXELS, pixels.sizes[owners] / 5), 1)
    weight = np.maximum(np.minimum(profile.max(axis=1) / 0.75, 1) ** 4 * taper, 0.01)
    return pixels.with_points(centres).with_fields(along=along - along[pixels.starts[owners]], weight=weight)


def centre_on_valley(
    curves: Curves, image: NDArray[np.float32], width: NDArray[np.float64], *, reach: float = _LARGEST_SHIFT
) -> Curves:
    """
    Move each point, which has a ``weight`` and is near the floor of a valley with this FWHM, onto that floor.

    Offsets of over ``reach`` Gaussian sigmas are mostly ignored.
    The field ``misfit`` tells how far the profile around each point departs from a Gaussian, as a share of its depth.
    """
    curves = curves.with_fields(along=curves.along)
    normal = 1j * curves.tangents(_VALLEY_REACH)
    sigma = np.maximum(gaussian_fwhm_to_sigma * width, 1)
    profile = sample_across(image, curves.points, normal * sigma, _SIGMAS, extend=True)
    fitted = profile @ _SOLUTION
    depth, shift = fitted.T[:2]
    offset = sigma * shift / np.maximum(depth, 1e-6)
    # A large offset comes from a neighbour, a crossing or missing data, which the network has already allowed for.
    share = _IMAGE_SHARE / (1 + (offset / np.maximum(reach * sigma, 0.6)) ** 4)
    misfit = (profile - fitted @ _TERMS).std(axis=1) / np.maximum(curves.mean(depth), 1e-6)[curves.owners]
    centred = curves.with_points(curves.points + normal * offset * share)
    return centred.with_fields(misfit=np.sqrt(curves.smooth(misfit**2, _VALLEY_REACH)))
