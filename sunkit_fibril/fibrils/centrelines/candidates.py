"""The curves that may be fibrils: followed, joined, and cleared of spots, slopes and edges."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.following import follow_fibrils, typical
from sunkit_fibril.fibrils.centrelines.joining import flanks, join_trails
from sunkit_fibril.fibrils.network.views import Evidence
from sunkit_fibril.fibrils.working_image import near_invalid

# Anything shorter, in working pixels or in its own widths, is a spot or a mottle.
_SHORTEST, _ROUNDEST = 10, 3.0
# In steps of the digitisation. The stairs of an 8-bit ramp are up to half a step deep.
_SHALLOWEST = 0.6
# A thread may lie on the slope of a broader fibril. Above this FWHM, what is dark on one side only is an edge of plage.
_BROAD, _TWO_SIDED = 11.0, 0.65


def candidate_fibrils(
    evidence: Evidence, intensity: NDArray[np.float32], valid: NDArray[np.bool_], step: float, coarse_disk: bool = False
) -> Curves:
    """Return the trails through the ``valid`` pixels of an image whose digitisation is ``step``."""
    trails = follow_fibrils(evidence, valid)
    trails = join_trails(trails.select(_valleys(trails, intensity, step)), intensity, coarse_disk)
    elongated = trails.lengths >= np.maximum(_SHORTEST, _ROUNDEST * np.exp(typical(trails, "log_width")))
    return trails.select(elongated & ~_flanked_by_edge(trails, valid))


def _valleys(trails: Curves, intensity: NDArray[np.float32], step: float) -> NDArray[np.bool_]:
    """Return the trails that are deeper than the digitisation and, if broad, have a brighter side on either hand."""
    sides = flanks(trails, intensity)
    two_sided = (trails.mean(1.0 * (sides.min(axis=0) > 0)) > _TWO_SIDED) | (
        typical(trails, "log_width") < np.log(_BROAD)
    )
    return two_sided & (trails.mean(sides.mean(axis=0)) > _SHALLOWEST * step)


def _flanked_by_edge(trails: Curves, valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the trails of which one side is mostly unseen, so that they may be mere slopes."""
    aside, edge = 0.7j * np.exp(trails["log_width"] + 1j * trails["angle"]), near_invalid(valid, 1)
    left, right = (trails.with_points(trails.points + sign * aside).at(edge) for sign in (1, -1))
    return trails.mean(1 * (left | right)) > 0.5
