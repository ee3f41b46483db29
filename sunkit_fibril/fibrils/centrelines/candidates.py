"""Drop the curves that cannot be fibrils: spots, steps of the digitisation and slopes at an edge."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.following import typical
from sunkit_fibril.fibrils.curves.sampling import dips
from sunkit_fibril.fibrils.normalise import sample_of
from sunkit_fibril.fibrils.working_image import near_invalid

# Anything shorter, in working pixels or in its own widths, is a spot or a mottle.
_SHORTEST, _ROUNDEST = 9, 2.5
# In steps of the digitisation. The stairs of an 8-bit ramp are up to half a step deep.
_SHALLOWEST = 0.6
# The darkest point of a filament, in units of the disk's usual contrast, is under 2 times the root of its length in
# arcsec, and that of a sunspot over 3 times. All are on a very smooth disk, so a spot is also under 5 widths long.
_SUNSPOT, _LONGEST_SUNSPOT = 2.4, 5


def plausible(fibrils: Curves, intensity: NDArray[np.float32], valid: NDArray[np.bool_], step: float) -> Curves:
    """Return the curves that could be fibrils in an image whose digitisation is ``step``."""
    width, tangents = np.exp(fibrils["log_width"]), fibrils.tangents()
    elongated = fibrils.lengths >= np.maximum(_SHORTEST, _ROUNDEST * np.exp(typical(fibrils, "log_width")))
    deep = -fibrils.mean(dips(intensity, fibrils.points, tangents, width).mean(axis=0)) > _SHALLOWEST * step
    # If one side is mostly unseen, the curve may be a mere slope.
    edge = near_invalid(valid, 1)
    left, right = (fibrils.with_points(fibrils.points + side * width * tangents).at(edge) for side in (0.7j, -0.7j))
    return fibrils.select(elongated & deep & (fibrils.mean(1 * (left | right)) <= 0.5))


def without_sunspots(fibrils: Curves, intensity: NDArray[np.float32], valid: NDArray[np.bool_], pixel: float) -> Curves:
    """Drop the curves on a full disk that are short, and too dark for their length. The ``pixel`` is in arcsec."""
    darkest = -np.minimum.reduceat(fibrils.at(intensity), fibrils.starts[:-1])
    usual = np.median(np.abs(sample_of(intensity, valid))) if len(fibrils) else 0
    long = fibrils.lengths > _LONGEST_SUNSPOT * np.exp(typical(fibrils, "log_width"))
    return fibrils.select(long | (darkest < _SUNSPOT * usual * np.sqrt(fibrils.lengths * pixel)))
