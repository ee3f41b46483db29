"""From what a network or a threshold says of the working image, to smooth curves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.fibrils.centrelines.angle_error import angle_error_terms
from sunkit_fibril.fibrils.centrelines.candidates import candidate_fibrils
from sunkit_fibril.fibrils.centrelines.confidence import confidence
from sunkit_fibril.fibrils.centrelines.fitting import fit_curves
from sunkit_fibril.fibrils.centrelines.foreshortening import stretched_mottles
from sunkit_fibril.fibrils.centrelines.linking import link_chains
from sunkit_fibril.fibrils.centrelines.skeleton import find_chains
from sunkit_fibril.fibrils.curves.centring import centre_on_crest, centre_on_valley
from sunkit_fibril.fibrils.curves.drawing import SHORTEST_FIBRIL, draw_bands
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.network.views import Evidence
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.working_image import WorkingImage, near_invalid

# The crowding counts the fibrils in a square of this side, in working pixels.
_NEIGHBOURHOOD = 61
# In working pixels. Anything larger near the limb is a filament, however it is foreshortened.
_LONGEST_MOTTLE, _BROADEST_MOTTLE = 70, 9


class Detection(NamedTuple):
    """The fibrils of an image, before they are measured."""

    #: From `fit_curves`. The default method adds a ``confidence`` for each, and the network's ``width`` in arcsec.
    #: The field ``link_probability`` and the property ``length_error``, in arcsec, reach the result if they are there.
    curves: Curves
    #: The mean and the variance of the sampled probability, on the working grid.
    moments: NDArray[np.float32]


def whole_fibrils(
    prepared: Prepared,
    evidence: Evidence,
    calibration: Floats,
    angle_error_powers: Floats,
    threshold: float,
    orientation_fit: str,
) -> Detection:
    """Return the fibrils whose confidence reaches ``threshold``."""
    working = prepared.working
    trails = candidate_fibrils(evidence, working.intensity, prepared.open, working.step, prepared.coarse_disk)
    # This is the largest array of all.
    del evidence
    trails = trails.with_properties(confidence=confidence(trails, calibration))
    moments = _draw_moments(trails, working.valid.shape)
    trails = trails.select(trails.properties["confidence"] >= threshold)
    curves = _fit_trails(trails, working, prepared.image.grid.pixel_matrix, moments[0], orientation_fit)
    error = np.minimum(np.exp(angle_error_terms(curves) @ angle_error_powers), 90)
    width = np.exp(curves["log_width"])
    filaments = (trails.lengths > _LONGEST_MOTTLE) | (curves.mean(width) > _BROADEST_MOTTLE)
    kept = filaments | ~stretched_mottles(prepared, curves, moments[0], threshold)
    curves = curves.with_fields(orientation_error=error, width=width * prepared.working_pixel)
    return Detection(curves.select(kept), moments)


def _fit_trails(
    trails: Curves, working: WorkingImage, pixel_matrix: Floats, probability: NDArray[np.float32], orientation_fit: str
) -> Curves:
    """Return `fit_curves` of the trails once they are centred on the image, with the fields that tell their errors."""
    # The fit expects two points for each step of a trail.
    points = resample(trails, sizes=2 * trails.sizes - 1)
    points = points.with_fields(weight=np.maximum(points["presence"] ** 2, 0.01))
    centres = centre_on_valley(points, working.intensity, np.exp(points["log_width"]))
    curves = fit_curves(points, centres, working, pixel_matrix, orientation_fit)
    density = points.at(ndimage.uniform_filter(probability, _NEIGHBOURHOOD)).clip(0)
    seen = resample(centres.with_fields(crowding=1 + _NEIGHBOURHOOD * density), sizes=curves.sizes)
    return curves.with_fields(**seen.fields, fit_error=curves["orientation_error"])


def _draw_moments(trails: Curves, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return the mean and variance of the probability along all trails, held down to the confidence of each."""
    share = np.minimum(trails.properties["confidence"] / trails.mean(trails["presence"]), 1)[trails.owners]
    moments = {"mean": share * trails["presence"], "variance": share**2 * trails["variance"]}
    sizes = np.ceil(2 * trails.lengths).astype(np.intp)
    return draw_bands(resample(Curves(trails.points, trails.starts, moments), sizes=sizes), shape)


def crest_fibrils(
    prepared: Prepared, moments: NDArray[np.float32], threshold: float, orientation_fit: str
) -> Detection:
    """Return the crests of a probability, less specks, lines that follow an edge, and mottles near the limb."""
    working = prepared.working
    probability = moments[0] * prepared.open
    pixels = link_chains(find_chains(probability, threshold), working.contrast)
    # Fainter parts may join the parts that reach the threshold, but not prolong them.
    reached = np.append(0, np.cumsum(pixels.at(probability) >= threshold))
    first, stop = pixels.starts[pixels.owners], pixels.starts[pixels.owners + 1]
    pixels = pixels.keep_points((reached[1:] > reached[first]) & (reached[:-1] < reached[stop]))
    pixels = pixels.select(
        (pixels.sizes >= SHORTEST_FIBRIL) & (pixels.mean(1 * pixels.at(near_invalid(working.valid, 1))) <= 0.5)
    )
    centres = centre_on_crest(pixels, probability)
    curves = fit_curves(pixels, centres, working, prepared.image.grid.pixel_matrix, orientation_fit)
    curves = curves.select(~stretched_mottles(prepared, curves, probability, threshold))
    return Detection(curves.with_properties(confidence=np.nan), moments)
