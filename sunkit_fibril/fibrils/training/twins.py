"""Two views of one part of a real frame, turned against each other, and the points of their curves that match."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves, Indices
from sunkit_fibril.data.simulate.grounds import mottling
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.whole_fibrils import Followed, follow
from sunkit_fibril.fibrils.training.truth import Frame

# The most noise that the mirrored twin gets, on intensities of order 1.
_NOISE = 0.02


class Twin(NamedTuple):
    """A round part of a frame, with its trails."""

    followed: Followed
    turn: complex
    mirrored: bool

    def upright(self, curves: Curves) -> Curves:
        """Return its curves on the grid that both twins share."""
        offsets = curves.points - (len(self.followed.within) - 1) / 2 * (1 + 1j)
        return curves.with_points(self.turn * (offsets.conj() if self.mirrored else offsets))


def random_twins(network: OrientedNetwork, frames: Sequence[Frame], side: int, rng: Generator) -> list[Twin]:
    """Return two views round a labelled point. Half of the pairs are as a smaller telescope would see it."""
    frame = frames[rng.choice(np.flatnonzero([len(frame.truth) for frame in frames]))]
    coarser = rng.uniform(-0.1, 0.1) if rng.random() < 0.5 else rng.uniform(0, 0.6)
    source = ndimage.gaussian_filter(frame.intensity.astype(np.float32), 2 * max(coarser, 0))
    centre, (y, x) = rng.choice(frame.truth.points), np.indices((side, side)) - (side - 1) / 2
    twins = []
    for mirrored in (False, True):
        turn = np.exp(2j * np.pi * rng.random())
        places = centre + frame.zoom * np.exp(coarser) * turn * (x + (-1j if mirrored else 1j) * y)
        image = ndimage.map_coordinates(source, [places.imag, places.real])
        image += _NOISE * mirrored * rng.random() * mottling(image.shape, rng, 0.4)
        valid = ndimage.map_coordinates(frame.valid, [places.imag, places.real], order=0) & (np.hypot(x, y) < side / 2)
        twins.append(Twin(follow(network, image, valid), turn, mirrored))
    return twins


def nearest_alike(curves: Curves, others: Curves, widths: float = 0.45) -> Indices:
    """Return the point of ``others``, within so many ``widths``, that is most alike in direction and width, or -1."""
    if not len(others):
        return np.full(len(curves.points), -1)
    width, other_width = (
        each["width"] if "width" in each.fields else np.exp(each["log_width"]) for each in (curves, others)
    )
    distance, near = KDTree(others.xy).query(curves.xy, 8)
    near = near.clip(max=len(other_width) - 1)
    turn = np.angle((others.tangents(2)[near] / curves.tangents(2)[:, None]) ** 2) / 2
    misfit = (distance / np.maximum(widths * other_width[near], 2)) ** 4 + (turn / 0.5) ** 4
    misfit += (np.log(other_width[near] / width[:, None]) / 0.9) ** 4
    best = np.arange(len(near)), misfit.argmin(axis=1)
    return np.where(misfit[best] < 1, near[best], -1)
