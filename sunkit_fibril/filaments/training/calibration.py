"""Fit the confidence and the probability of a chirality to how well two frames of the same Sun agree."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.spatial import KDTree
from scipy.special import expit, log_expit
from sunpy.map import GenericMap

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.rotation import change_of_view, seconds_between
from sunkit_fibril.filaments.candidates import find_candidates
from sunkit_fibril.filaments.drift import tolerance
from sunkit_fibril.filaments.network import FilamentModel, FilamentNetwork
from sunkit_fibril.filaments.prepare import prepare_disk

# In degrees of rotation: frames of one day, and of successive days. Those of one day share some of their fibrils.
_SAME_DAY, _NEXT_DAY = 4, 17
# A candidate is found again if this share of its spine lies on another frame's spines, within so many solar radii.
_SHARE, _IN_VIEW = 0.5, 0.92


def _spines_on_sky(network: FilamentNetwork, smap: GenericMap) -> tuple[SkyGrid, Curves]:
    prepared, flat = prepare_disk(smap)
    spines, grid = find_candidates(network, prepared, flat).spines, prepared.image.grid
    pixels = prepared.working.to_input(spines.points)
    return grid, spines.with_points(grid.to_sky(pixels.real, pixels.imag))


def calibrate(network: FilamentNetwork, maps: Sequence[GenericMap]) -> FilamentModel:
    """Return the model that best predicts which candidates are found again, and whether their hands agree."""
    evidence, again, pairs = [], [], []
    for (first, spines), (second, others) in permutations([_spines_on_sky(network, smap) for smap in maps], 2):
        turned = change_of_view(first.cards, second.cards).value
        # The view is the same again after a whole rotation.
        if turned > _NEXT_DAY or abs(seconds_between(first.cards, second.cards)) > 2 * 86400:
            continue
        moved = spines.with_points(first.carry(spines.points, second))
        moved = moved.select(moved.mean(np.abs(moved.points)) < _IN_VIEW * second.solar_radius)
        partners = _partners(moved, others, tolerance(turned))
        evidence.append(np.c_[moved.properties["evidence"], np.full(len(moved), turned > _SAME_DAY)])
        again.append(partners >= 0)
        if turned > _SAME_DAY:
            pairs.append(np.c_[moved.properties["bearing"], others.properties["bearing"][partners]][again[-1]])
    terms, signs, bearings = np.vstack(evidence), 2 * np.concatenate(again) - 1, np.vstack(pairs)
    fitted = optimize.minimize(lambda weights: -log_expit(signs * (terms @ weights)).sum(), np.zeros(len(terms.T)))
    *confidence, next_day = fitted.x.tolist()
    # This is the default threshold of find_filaments.
    print(f"A candidate with a confidence of {expit(-next_day):.2f} is as likely as not to be seen on the next day.")

    def disagreement(slope: float) -> float:
        # Each frame gives the true hand with the probability p, so that two agree with p1 p2 + (1 - p1) (1 - p2).
        return -np.log1p((2 * expit(slope * bearings) - 1).prod(axis=1)).sum()

    chirality = optimize.minimize_scalar(disagreement, bounds=(0, 5)).x
    return FilamentModel(network, tuple(confidence), float(chirality))


def _partners(spines: Curves, others: Curves, reach: float) -> NDArray[np.intp]:
    """Return, for each spine, the one of the ``others`` that most of it lies on; -1 if it is not found again."""
    distance, nearest = KDTree(others.xy).query(spines.xy)
    votes = np.zeros((len(spines), len(others)))
    np.add.at(votes, (spines.owners, others.owners[nearest]), distance < reach)
    return np.where(votes.sum(axis=1) >= _SHARE * spines.sizes, votes.argmax(axis=1), -1)
