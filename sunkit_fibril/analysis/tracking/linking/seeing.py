"""The distortion by the seeing, from the motion that neighbouring fibrils share."""

import numpy as np
from scipy import fft, stats
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Indices
from sunkit_fibril._world.grid import Floats, Positions
from sunkit_fibril.analysis.tracking.linking.slits import SLITS
from sunkit_fibril.analysis.tracking.linking.views import as_points

# The seeing moves what lies within about this many resolution elements alike.
_PATCH = 20
_NEIGHBOURS = 32
# Shared motion whose power at some frequency is over this many times the seeing's belongs to the fibrils.
_MIN_WAVE_POWER = 6


def seeing_offsets(
    places: Positions, normals: Positions, offsets: Floats, rows: Indices, frames: Indices, resolution: float
) -> Floats:
    """
    Return the part of the ``offsets`` that is distortion by the seeing. The ``places`` and ``normals`` are by track.

    It is the motion that a fibril's neighbours share, as far as that is new in every frame.
    """
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    spans = np.maximum.reduceat(frames, starts) - frames[starts] + 1
    # A timeline has a row for every frame from a track's first to its last, and a column for each third of it.
    origins, owners = np.cumsum(spans) - spans, np.repeat(np.arange(len(spans)), spans)
    first_rows = origins - frames[starts]
    when, sighted = np.arange(len(owners)) - first_rows[owners], first_rows[rows] + frames
    own = np.full((len(owners), 3), np.nan)
    own[sighted] = offsets.reshape(-1, 3, SLITS // 3).mean(axis=2)
    steps, shared = np.diff(own, axis=0, prepend=np.nan), np.zeros_like(own)
    steps[origins] = np.nan
    later = np.delete(np.arange(len(owners)), origins)
    later = later[np.argsort(when[later], kind="stable")]
    for index in np.split(later, np.flatnonzero(np.diff(when[later])) + 1):
        thirds = owners[index], slice(SLITS // 6, None, SLITS // 3)
        middles, tracks = places[thirds].ravel() / (_PATCH * resolution), owners[index].repeat(3)
        shared[index] = _shared_motion(middles, normals[thirds].ravel(), steps[index].ravel(), tracks).reshape(-1, 3)

    # Neighbours that move each on its own would only add noise, so their motion counts as far as it predicts.
    mine, theirs = np.diff(steps, axis=0), np.diff(shared, axis=0)
    valid = np.isfinite(mine)
    if np.count_nonzero(theirs[valid]) < 30:
        return np.zeros_like(offsets)
    mine, theirs = (np.clip(each[valid], *np.quantile(each[valid], [0.02, 0.98])) for each in (mine, theirs))
    gain = np.clip(mine @ theirs / (theirs @ theirs + 1e-30), 0, 1)

    groups = [origins[spans == span, np.newaxis] + np.arange(span) for span in np.unique(spans[spans > 1])]
    spectra = [fft.dct(np.cumsum(shared[group], axis=1), axis=1, norm="ortho") for group in groups]
    fastest = np.concatenate([spectrum[:, spectrum.shape[1] // 2 :].ravel() for spectrum in spectra])
    limit = _MIN_WAVE_POWER * stats.median_abs_deviation(fastest, scale="normal") ** 2 + 1e-30
    for group, spectrum in zip(groups, spectra, strict=True):
        shared[group] = fft.idct(spectrum / (1 + np.minimum(spectrum**2 / limit, 1e6) ** 3), axis=1, norm="ortho")
    spread = [np.interp(np.arange(SLITS), np.arange(SLITS // 6, SLITS, SLITS // 3), third) for third in np.eye(3)]
    return gain * shared[sighted] @ spread


def _shared_motion(places: Positions, normals: Positions, offsets: Floats, owners: Indices) -> Floats:
    """
    Return the offset along its normal that each place would have if it moved as the other fibrils round it do.

    The places are in units of the patch. A fibril's own offsets have no part in its result.
    """
    valid = np.flatnonzero(np.isfinite(offsets))
    if len(valid) < 2:
        return np.zeros(len(places))
    distances, nearest = KDTree(as_points(places[valid])).query(as_points(places), min(_NEIGHBOURS, len(valid)))
    nearest = valid[nearest]
    closeness = np.exp(-0.5 * distances**2) * (owners[nearest] != owners[:, np.newaxis])
    # The neighbours' normals, along and across this place's own.
    turned = normals[nearest] * normals[:, np.newaxis].conj()
    design = np.stack([turned.real, turned.imag], axis=1)
    weighted = design * closeness[:, np.newaxis]
    # The damping draws the shift towards zero where there are few neighbours.
    normal_matrix = weighted @ design.swapaxes(1, 2) + 0.6 * np.eye(2)
    return np.linalg.solve(normal_matrix, weighted @ offsets[nearest, np.newaxis])[:, 0, 0]
