"""From a probability of each pixel, which FibrilNet and the threshold tracer give, to smooth curves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.fitting import fit_curves
from sunkit_fibril.fibrils.centrelines.foreshortening import stretched_mottles
from sunkit_fibril.fibrils.centrelines.linking import link_chains
from sunkit_fibril.fibrils.centrelines.skeleton import find_chains
from sunkit_fibril.fibrils.curves.centring import centre_on_crest
from sunkit_fibril.fibrils.curves.drawing import SHORTEST_FIBRIL
from sunkit_fibril.fibrils.preprocess import Prepared
from sunkit_fibril.fibrils.working_image import near_invalid


class Detection(NamedTuple):
    """The fibrils of an image, before they are measured."""

    #: From `fit_curves`. The default method adds a ``confidence`` for each, and the network's ``width`` in arcsec.
    #: The field ``link_probability`` and the property ``length_error``, in arcsec, reach the result if they are there.
    curves: Curves
    #: The mean and the variance of the sampled probability, on the working grid.
    moments: NDArray[np.float32]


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
