"""Where a fibril crosses slits that stay fixed through its life. Positions are west + 1j * north in arcsec."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats, Positions
from sunkit_fibril.fibrils.curves.resampling import resample

SLITS = 9


class Slits(NamedTuple):
    """A row of `SLITS` slits for each track, and for each sighting a row of offsets along them, with their weights."""

    places: Positions
    normals: Positions
    offsets: Floats
    weights: Floats


def cross_slits(sightings: Curves) -> Slits:
    """Lay slits across each track's sighting of median length, and find where all its ``sightings`` cross them."""
    rows = sightings.properties["track"] - 1
    counts = np.bincount(rows)
    spines = sightings.select(np.lexsort([sightings.sizes, rows])[np.cumsum(counts) - counts + counts // 2])
    ahead, behind = spines.neighbours(2), spines.neighbours(-2)
    spines = spines.with_fields(step=(spines.points[ahead] - spines.points[behind]) / (ahead - behind) + 1e-12)
    # The slits lie in the middles of equal stretches, which are counted in points of the spine.
    slits, stretches = resample(spines, sizes=np.full(len(spines), 2 * SLITS + 1)), (spines.sizes - 1) / SLITS
    places, steps = (values.reshape(-1, 2 * SLITS + 1)[:, 1::2] for values in (slits.points, slits["step"]))

    # The third coordinate keeps the tracks apart.
    tree, owners = KDTree(np.c_[spines.xy, 1e4 * spines.owners]), rows[sightings.owners]
    nearest = tree.query(np.c_[sightings.xy, 1e4 * owners])[1]
    apart = (sightings.points - spines.points[nearest]) / spines["step"][nearest]
    along = np.where(np.abs(apart.real) < 1, nearest - spines.starts[owners] + apart.real, np.nan)
    across, reach = apart.imag * np.abs(spines["step"][nearest]), np.maximum(stretches / 2, 1)
    offsets, weights = np.empty((2, len(sightings), SLITS))
    for slit in range(SLITS):
        inside = np.abs(along - (slit + 0.5) * stretches[owners]) <= reach[owners]
        count, weight, moment = (
            np.bincount(sightings.owners, inside * values)
            for values in (1, sightings["weight"], sightings["weight"] * across)
        )
        weights[:, slit] = np.where(count >= reach[rows], weight, np.nan)
        offsets[:, slit] = moment / weights[:, slit]
    return Slits(places, 1j * steps / np.abs(steps), offsets, weights)


def unit_error(offsets: Floats, weights: Floats, rows: NDArray[np.intp]) -> float:
    """Return the standard error of an offset of weight 1, from how much the fibrils change their shapes."""
    same = np.diff(rows) == 0
    start, middle, end = np.split(np.diff(offsets, axis=0)[same], 3, axis=1)
    variances = np.split((1 / weights[1:] + 1 / weights[:-1])[same], 3, axis=1)
    scores = (start - 2 * middle + end) / np.sqrt(variances[0] + 4 * variances[1] + variances[2])
    scores = scores[np.isfinite(scores)]
    return stats.median_abs_deviation(scores, scale="normal") if scores.size else np.nan


def mean_offsets(offsets: Floats, weights: Floats, rows: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """Return the motion of each fibril as a whole, and the offsets less its fixed shape, since its first."""
    valid = np.isfinite(offsets)
    weights, values = np.where(valid, weights, 0), np.where(valid, offsets, 0)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    shape = np.zeros_like(values)
    # A slit keeps one weight throughout, or a wave along the fibril would leak into the mean as the weights change.
    with np.errstate(invalid="ignore"):
        weights = (
            valid * np.nan_to_num(np.sqrt(np.add.reduceat(weights, starts) / np.add.reduceat(valid * 1, starts)))[rows]
        )
        for _ in range(5):
            motion = (weights * (values - shape)).sum(axis=1) / weights.sum(axis=1)
            rest = weights * np.nan_to_num(values - motion[:, np.newaxis])
            shape = np.nan_to_num(np.add.reduceat(rest, starts) / np.add.reduceat(weights, starts))[rows]
    measured = np.append(np.flatnonzero(np.isfinite(motion)), len(rows) - 1)
    start = motion[measured[np.searchsorted(rows[measured[:-1]], rows)]]
    return motion - start, offsets - shape - start[:, np.newaxis]
