"""From the network's outputs to candidates: the fragments of each filament, and one path along them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.graph import MCP_Geometric

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril.fibrils.curves.joining import headings, join_ends

Floats = NDArray[np.floating]

#: The probability at an outline. The expected overlap with the true area is greatest a little below one half.
OUTLINE = 0.4
# The probability at the edge of a channel. It is lower, as a faint spine's probability is spread sideways.
_CHANNEL = 0.2
# A fragment needs this many working pixels of this probability. That drops the rims of sunspots.
_LEAST_AREA, _RELIABLE = 8, 0.7
# In working pixels.
_LONGEST_GAP = 48
# A turn by this many radians makes a gap count twice. The direction of a fragment of this many pixels is half trusted.
_TURN, _SHORT = 0.7, 10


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


def link_fragments(
    labels: NDArray[np.int32], fragments: Curves, confidence: Floats
) -> tuple[NDArray[np.int32], Curves]:
    """Join the ends that face each other. A doubtful or short fragment is joined only across a short gap."""
    if len(fragments) < 2:
        return labels, fragments
    tips, lengths = fragments.points[fragments.tips], np.repeat(fragments.lengths, 2)
    links = KDTree(np.c_[tips.real, tips.imag]).query_pairs(_LONGEST_GAP, output_type="ndarray")
    gaps = tips[links[:, ::-1]] - tips[links]
    turns = np.angle(gaps / headings(fragments, 12)[links])
    trust = lengths[links] / (lengths[links] + _SHORT)
    cost = np.abs(gaps[:, 0]) * (1 + (trust * (turns / _TURN) ** 2).mean(axis=1))
    near = cost < np.minimum(lengths[links].sum(axis=1), _LONGEST_GAP * confidence[links // 2].min(axis=1))
    fragments, bridges = fragments.with_fields(label=fragments.owners + 1), np.abs(gaps[near, 0]).astype(np.intp)
    spines, numbers = (
        join_ends(fragments, links[near], cost[near], bridge_sizes=bridges),
        np.zeros(labels.max() + 1, "i4"),
    )
    numbers[spines["label"]] = spines.owners + 1
    return numbers[labels], spines
