"""From the network's outputs to candidates: the fragments of each filament, and one path along them."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril.fibrils.curves.joining import join_ends

Floats = NDArray[np.floating]

#: The probability at an outline. The expected overlap with the true area is greatest a little below one half.
OUTLINE = 0.4
# The probability at the edge of a channel. It is lower, as a faint spine's probability is spread sideways.
_CHANNEL = 0.2
# A fragment needs this many working pixels of this probability. That drops the rims of sunspots.
_LEAST_AREA, _RELIABLE = 8, 0.7
# In working pixels: the longest gap, the chord that gives an end's direction, and how much of an end may be left out
# of a join, since it may have turned into a barb or run past the other end.
_LONGEST_GAP, _CHORD, _TRIMS = 60, 12, np.array([0, 5, 10, 15])
# A turn by this many radians makes a gap count twice. The direction of a fragment of this many pixels is half trusted.
_TURN, _SHORT = 0.7, 10
# A join is made below this cost, and is doubtful within this factor of it.
_MOST_COST, _DOUBT = 40, 1.5


def find_fragments(area: Floats, channel: Floats) -> tuple[NDArray[np.int32], Curves]:
    """Return the fragments' labels and spines, given the probabilities. Spine ``k`` has the label ``k + 1``."""
    parts, count = ndimage.label((area > OUTLINE) | (channel > _CHANNEL), np.ones((3, 3)))
    kept = np.bincount(parts[area > _RELIABLE], minlength=count + 1) >= _LEAST_AREA
    parts = (np.cumsum(kept) * kept).astype(np.int32)[parts]
    paths = []
    for label, box in enumerate(ndimage.find_objects(parts), 1):
        rows, columns = _spine(parts[box] == label, channel[box]).T
        paths.append(columns + box[1].start + 1j * (rows + box[0].start))
    return parts, Curves(np.concatenate([np.empty(0, complex), *paths]), starts_of(list(map(len, paths))))


def _spine(inside: NDArray[np.bool_], channel: Floats) -> NDArray[np.intp]:
    """Return the path along the crest of the channel between its two furthest points. Barbs lie outside it."""
    crest = ndimage.gaussian_filter(channel * inside, 1.0, mode="constant") * inside
    on_channel = inside & (channel >= min(_CHANNEL, channel[inside].max() / 2))
    ends = [np.unravel_index(crest.argmax(), crest.shape)]
    for _ in range(2):
        distance = MCP_Geometric(np.where(inside, 1.0, np.inf)).find_costs(ends[-1:])[0]
        # The crest's height is added so that an end lies in the middle of its tip, and not in a corner.
        ends.append(np.unravel_index(np.where(on_channel, distance + 5 * crest, -1).argmax(), crest.shape))
    route = MCP_Geometric(np.where(inside, (crest + 0.02) ** -3.0, np.inf))
    route.find_costs([ends[1]], [ends[2]])
    return np.array(route.traceback(ends[2]))


def link_fragments(labels: NDArray[np.int32], fragments: Curves, channel: Floats) -> tuple[NDArray[np.int32], Curves]:
    """Join the ends that face each other. The property ``doubtful_length`` is what hangs on the doubtful joins."""
    # A joined curve has the properties of its first part, which is thus its longest.
    order = np.argsort(-fragments.lengths, kind="stable")
    fragments = fragments.with_fields(label=fragments.owners + 1).select(order).with_properties(longest=order + 1)
    links, feet, cost = _possible_links(fragments, channel)
    bridges = np.abs(np.diff(fragments.points[feet])[:, 0]).astype(np.intp)
    numbers, lengths = np.zeros(len(order) + 1, np.int32), np.zeros((3, len(order) + 1))
    for length, most in zip(lengths, _MOST_COST * np.array([_DOUBT, 1 / _DOUBT, 1]), strict=True):
        near = cost < most
        spines = join_ends(fragments, links[near], cost[near], feet=feet[near], bridge_sizes=bridges[near])
        numbers[spines["label"]], length[spines["label"]] = spines.owners + 1, spines.lengths[spines.owners]
    doubtful = np.abs(lengths - lengths[-1]).max(axis=0)[spines.properties["longest"]]
    return numbers[labels], spines.with_properties(doubtful_length=doubtful)


def _possible_links(fragments: Curves, channel: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Return pairs of ends, the best two points at which to join each, and the gap, weighted by how unlikely it is."""
    points, tips = fragments.points, fragments.tips[:, None]
    links = KDTree(fragments.xy[fragments.tips]).query_pairs(_LONGEST_GAP, output_type="ndarray")
    # The axes are the link, the choice of two trims, and the end.
    ends, room = links[:, None], np.repeat(fragments.sizes - 1, 2)[links[:, None]]
    trims, inward = np.minimum(list(product(_TRIMS, repeat=2)), room // 3), 1 - 2 * (ends % 2)
    feet, behind = (tips[ends, 0] + inward * np.minimum(steps, room) for steps in (trims, trims + _CHORD))
    gaps = points[feet[..., ::-1]] - points[feet]
    turns = room / (room + _SHORT) * (np.angle(gaps * (points[feet] - points[behind]).conj()) / _TURN) ** 2
    cost = np.abs(gaps[..., 0]) * (1 + turns.mean(axis=-1)) + trims.sum(axis=-1) / 2
    feet = feet[np.arange(len(links)), cost.argmin(axis=1)]
    bridges = Curves.single(np.linspace(points[feet[:, 0]], points[feet[:, 1]], 20).ravel())
    across = bridges.at(ndimage.maximum_filter(channel, 5))
    return links, feet, cost.min(axis=1) * -np.log(across.clip(1e-3, 0.8)).reshape(20, -1).mean(axis=0)
