"""The image straightened along curves and measured in their widths, so that it does not depend on the pixel grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves, Indices, owners_and_ranks
from sunkit_fibril.fibrils.curves.joining import headings
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.curves.sampling import sample_across
from sunkit_fibril.fibrils.pyramid import LEVEL_FACTOR, Level

# A strip is read at these numbers of steps from its curve, which is two widths to either side.
_ACROSS = np.arange(-8, 9) / 2
#: The first channels of a strip are reversed in a mirror: the profile, between the curvatures to the right and left.
SIDED_CHANNELS, CHANNELS = len(_ACROSS) + 2, len(_ACROSS) + 8
# A strip goes straight on for so many steps beyond each end, and is then blank for so many, to keep curves apart.
_BEYOND, _BLANK = 5, 3
# In its own pixels, the FWHM that a level of the pyramid shows best.
_BEST_WIDTH = 6.0


class Strips(NamedTuple):
    """The strips of many curves, one after another."""

    #: With axes (step, channel).
    channels: NDArray[np.float32]
    #: False between two strips.
    filled: NDArray[np.bool_]
    #: The step of each point of the curves.
    steps: Indices


def step_length(curves: Curves, reach: int = 6) -> NDArray[np.float64]:
    """Return half of the width around each point, or 2 pixels for a thinner fibril."""
    weight = curves["presence"] + 0.01
    return np.maximum(np.exp(curves.smooth(weight * curves["log_width"], reach) / curves.smooth(weight, reach)) / 2, 2)


def in_steps(trails: Curves) -> Curves:
    """Return the trails with their points one `step_length` apart."""
    steps = np.cumsum(np.abs(np.diff(trails.points, prepend=0)) / step_length(trails, 8))
    even = resample(trails.with_points(steps).with_fields(position=trails.points), step=1)
    return Curves(even["position"], even.starts, {name: even[name] for name in trails.fields})


def straighten(curves: Curves, levels: Sequence[Level]) -> Strips:
    """Return the strips of curves that are `in_steps`."""
    sizes = curves.sizes + 2 * (_BEYOND + _BLANK)
    owners, ranks = owners_and_ranks(sizes)
    ranks -= _BEYOND + _BLANK
    nearest = ranks.clip(0, curves.sizes[owners] - 1)
    beyond, nearest = np.abs(ranks - nearest), curves.starts[owners] + nearest
    step, long = step_length(curves)[nearest], curves.take(nearest, sizes, slice(None))
    points = long.points + beyond * step * headings(curves)[2 * owners + (ranks > 0)]
    long = long.with_points(long.smooth(points, 2))
    tangents, filled = long.tangents(), beyond <= _BEYOND
    curvature = 5 * np.angle(tangents[long.neighbours(1)] / tangents[long.neighbours(-1)])

    channels = np.zeros((len(points), CHANNELS), np.float32)
    height = (np.log(2 * step / _BEST_WIDTH) / np.log(LEVEL_FACTOR)).clip(0, len(levels) - 1)
    for index, level in enumerate(levels):
        share = 1 - np.abs(height - index)
        used = np.flatnonzero((share > 0) & filled)
        centres, normals = (long.points[used] - level.origin), (1j * tangents * step)[used]
        profiles = sample_across(level.contrast, centres / level.pixel_size, normals / level.pixel_size, _ACROSS)
        channels[used, 1 : SIDED_CHANNELS - 1] += share[used, None] * np.nan_to_num(profiles, copy=False)
    channels[:, 0], channels[:, SIDED_CHANNELS - 1] = np.maximum(-curvature, 0), np.maximum(curvature, 0)
    presence = long["presence"] * (beyond == 0)
    measures = 2, 2 * long["end"], 2 * (long["log_width"] - np.log(2 * step)), long["log_contrast"]
    for channel, measure in enumerate((*measures, long["log_angle_error"] + 3), SIDED_CHANNELS):
        channels[:, channel] = presence * measure
    channels[:, -1] = np.minimum(np.log(step / 2), 1)
    channels *= filled[:, None]
    return Strips(channels, filled, np.flatnonzero(beyond == 0))
