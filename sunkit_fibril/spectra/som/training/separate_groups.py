"""
Give a node to each separate group of spectra.

Training spends its nodes where the spectra are many, so two small regions can end in one class while a large one is
cut in two. Here a node is moved when it is idle, or when a class has a gap. Scans without gaps are left as they are.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sunkit_fibril.spectra.som.kernels import nearest_nodes
from sunkit_fibril.spectra.som.training.algorithms import refine, squared_distances
from sunkit_fibril.spectra.som.training.layout import project
from sunkit_fibril.spectra.subsample import default_size, thin

_ROUNDS = 16
_EPOCHS_AFTER_A_MOVE = 4
_MERGES_TRIED = 16
# How full a gap may be, compared with the lesser peak on its sides.
_GAP, _CLEAR_GAP = 0.4, 0.06
_EDGES = np.linspace(0, 1, 65, dtype=np.float32)
# The least share of the sample that counts as a group.
_REGION = 0.002
# Normalised spectra this close are not worth telling apart.
_SAME_SPECTRUM = 1e-2


@dataclass(frozen=True)
class _Cut:
    """The best way to cut some spectra in two."""

    spectra: np.ndarray
    upper: np.ndarray
    """Which spectra lie above the cut."""
    gap_density: float
    """The density of spectra at the cut, over that of the lesser peak on its sides."""

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.upper, minlength=2)

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([~self.upper, self.upper], np.float32) @ self.spectra.T / self.sizes[:, None]

    @property
    def gain(self) -> float:
        """The fall in summed squared distance."""
        return float(np.sum(np.diff(self.centres, axis=0) ** 2) / np.sum(1 / self.sizes))


def separate_groups(sample: np.ndarray, weights: np.ndarray, sheet: np.ndarray) -> np.ndarray:
    """Return the repaired nodes. If any has moved, all are seated anew, as near as can be to the flat ``sheet``."""
    some = thin(sample, default_size(len(weights)))
    repaired = weights
    for _ in range(_ROUNDS):
        moved = _move_nodes(some, repaired)
        if moved is None:
            break
        repaired = refine(sample, moved, _EPOCHS_AFTER_A_MOVE)
    if repaired is weights:
        return weights
    from scipy.optimize import linear_sum_assignment

    return repaired[linear_sum_assignment(sheet @ repaired.T, maximize=True)[1]]


def _move_nodes(sample: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Put the idle nodes to work, or else move one node into a gap; return None if neither is worthwhile."""
    winners = nearest_nodes(sample, weights)
    counts = np.bincount(winners, minlength=len(weights))
    by_class = sample.take(np.argsort(winners.astype(np.int16), kind="stable"), axis=1)
    classes = np.split(by_class, np.cumsum(counts)[:-1], axis=1)
    cuts = [(node, cut) for node, spectra in enumerate(classes) if (cut := _best_cut(spectra))]
    if counts.all():
        cuts = [
            (node, cut) for node, cut in cuts if cut.gap_density < _GAP and cut.sizes.min() >= _REGION * len(winners)
        ]
    cuts.sort(key=lambda item: -item[1].gain)
    if cuts and not counts.all():
        moved = weights.copy()
        for (node, cut), idle in zip(cuts, np.flatnonzero(counts == 0), strict=False):
            moved[node], moved[idle] = cut.centres
        return moved
    # In a continuous scan a shallow gap is chance, and acting on it would make the classes jump.
    if cuts and not _lie_apart(classes, weights):
        cuts = [(node, cut) for node, cut in cuts if cut.gap_density < _CLEAR_GAP]
    for node, cut in cuts:
        sides = [classes[node][:, ~cut.upper], classes[node][:, cut.upper]]
        centres = np.concatenate([np.delete(weights, node, axis=0), cut.centres])
        merged = _merge_two([*classes[:node], *classes[node + 1 :], *sides], centres, cut.gain)
        if merged is not None:
            return merged
    return None


def _lie_apart(classes: list[np.ndarray], weights: np.ndarray) -> bool:
    """Tell whether a quarter of the classes have a gap between them and the nearest."""
    nearest = squared_distances(weights).argmin(axis=1)
    gaps = sum(_has_gap(spectra, classes[other]) for spectra, other in zip(classes, nearest, strict=True))
    return 4 * gaps >= len(classes)


def _has_gap(first: np.ndarray, second: np.ndarray) -> bool:
    cut = _best_cut(np.concatenate([first, second], axis=1))
    return cut is not None and cut.gap_density < _GAP


def _merge_two(classes: list[np.ndarray], centres: np.ndarray, gain: float) -> np.ndarray | None:
    """Merge two classes, other than the last two, that cost less scatter than ``gain`` or have no gap between them."""
    counts = np.array([spectra.shape[1] for spectra in classes])
    # Ward's rise in scatter.
    costs = squared_distances(centres) / np.add.outer(1 / counts, 1 / counts)
    costs[-2, -1] = costs[-1, -2] = np.inf
    for node in np.argsort(costs.min(axis=1), kind="stable")[:_MERGES_TRIED]:
        other = costs[node].argmin()
        if costs[node, other] < np.inf and (costs[node, other] < gain or not _has_gap(classes[node], classes[other])):
            merged = centres.copy()
            merged[node] = np.average(centres[[node, other]], axis=0, weights=counts[[node, other]])
            return np.delete(merged, other, axis=0)
    return None


def _best_cut(spectra: np.ndarray) -> _Cut | None:
    """Cut spectra at its emptiest gap, or if it has none, across the middle of its longest axis."""
    count = spectra.shape[1]
    if count < 2:
        return None
    centred = spectra - np.einsum("kp->k", spectra)[:, None] / count
    squares = np.einsum("kp,kp->p", centred, centred)
    if squares.max() < _SAME_SPECTRUM**2:
        return None
    longest = centred[:, squares.argmax()]
    for _ in range(3):
        along = project(longest / np.linalg.norm(longest), centred)
        longest = np.vecdot(centred, along)
    # A small group beside a large one hardly lengthens the class, but makes it lopsided.
    skew_axis = np.vecdot(centred, squares - along**2)
    views = np.array([along, project(skew_axis, centred)] if skew_axis.any() else [along])
    gap_density, upper = _deepest_gap(views)
    if gap_density >= _GAP:
        upper = along > 0
    return _Cut(spectra, upper, gap_density) if 0 < np.count_nonzero(upper) < count else None


def _deepest_gap(views: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the lowest density between two peaks of any row, over that of the lesser, and which values lie above."""
    ranked = np.sort(views)
    edges = ranked[:, :1] + (ranked[:, -1:] - ranked[:, :1]) * _EDGES
    below = np.array([row.searchsorted(places) for row, places in zip(ranked, edges, strict=True)])
    below[:, -1] = views.shape[1]
    density = below[:, 4:] - below[:, :-4]
    peaks = np.minimum(np.maximum.accumulate(density, 1), np.maximum.accumulate(density[:, ::-1], 1)[:, ::-1])
    # Counts are taken at their upper limits, so that chance makes no gap among few spectra.
    gap_density = (density + 3 + 1.5 * np.sqrt(density)) / np.maximum(peaks, 1)
    view, place = divmod(int(gap_density.argmin()), gap_density.shape[1])
    return float(gap_density[view, place]), views[view] >= edges[view, place + 2]
