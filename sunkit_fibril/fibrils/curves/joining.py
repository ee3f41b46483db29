"""Join curves end to end. A link is a row of two ends, which are numbered as in `Curves.tips`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves, Indices, owners_and_ranks, starts_of
from sunkit_fibril.fibrils.curves.resampling import interpolate


def headings(curves: Curves, reach: int = 4) -> NDArray[np.complex128]:
    """Return the unit vector out of each end, from the point that lies ``reach`` points before it."""
    return curves.tangents(reach)[curves.tips] * np.tile([-1, 1], len(curves))


def feet_without_overlap(curves: Curves, links: Indices) -> Indices:
    """Return the tip of each link's first end, and the first point beyond it on the second curve, or else its tip."""
    feet, heading = curves.tips[links], headings(curves)
    for link, (end, other) in enumerate(links):
        points = np.arange(*curves.starts[other // 2 : other // 2 + 2])[:: -1 if other % 2 else 1]
        feet[link, 1] = points[
            np.argmax(((curves.points[points] - curves.points[feet[link, 0]]) / heading[end]).real > 0)
        ]
    return feet


def match_ends(links: Indices, cost: NDArray[np.floating], accept: Callable[[int], bool] | None = None) -> Indices:
    """
    Return the numbers of the ``links`` to make, cheapest first. Each end is joined once at most, and no ring is closed.

    ``accept`` is given the number of a link that is about to be chosen, and may refuse it.
    """
    # The other end of the chain that each free end belongs to.
    far_end, chosen = {end: end ^ 1 for end in range(links.max(initial=0) + 2)}, []
    order = np.argsort(cost, kind="stable")
    for link, (one, other) in zip(order.tolist(), links[order].tolist(), strict=True):
        if one in far_end and other in far_end and far_end[one] != other and (accept is None or accept(link)):
            far_one, far_other = far_end.pop(one), far_end.pop(other)
            far_end[far_one], far_end[far_other] = far_other, far_one
            chosen.append(link)
    return np.array(chosen, np.intp)


def join_ends(
    curves: Curves,
    links: Indices,
    cost: NDArray[np.floating],
    *,
    feet: Indices | None = None,
    bridge_sizes: Indices | None = None,
) -> Curves:
    """
    Make those of the ``links`` that `match_ends` chooses.

    A joined curve starts at its lowest free end. It has the properties of its lowest-numbered part, except that a
    boolean is true if it is true of any part.

    Parameters
    ----------
    feet : array, optional
        For each link, the two points that it connects, by default the tips. What lies beyond them is dropped.
    bridge_sizes : array, optional
        For each link, the number of points to interpolate between its feet; by default none.
    """
    chosen, tips = match_ends(links, cost), curves.tips
    made, partner, sizes = links[chosen], np.full_like(tips, -1), np.zeros_like(tips)
    partner[made] = made[:, ::-1]
    if feet is not None:
        tips[made] = feet[chosen]
    if bridge_sizes is not None:
        sizes[made] = bridge_sizes[chosen, None]

    # One row a part: its joined curve, and the end at which it is entered.
    walked, exits = [], set()
    for chain, end in enumerate(end for end in np.flatnonzero(partner < 0).tolist() if end not in exits):
        while end >= 0:
            walked.append((chain, end))
            exits.add(end ^ 1)
            end = partner[end ^ 1]
    chains, entries = np.array(walked, np.intp).reshape(-1, 2).T
    first, last, bridge_sizes = tips[entries], tips[entries ^ 1], sizes[entries ^ 1]
    steps = np.abs(last - first)
    parts, ranks = owners_and_ranks(steps + 1 + bridge_sizes)
    before = first[parts] + np.sign(last - first)[parts] * np.minimum(ranks, steps[parts])
    share = np.maximum(ranks - steps[parts], 0) / (bridge_sizes[parts] + 1)
    points, fields = interpolate(curves, before, np.where(share > 0, np.roll(first, -1)[parts], before), share)
    groups = starts_of(np.bincount(chains))[:-1]
    parents = np.minimum.reduceat(entries // 2, groups)
    properties = {
        name: np.logical_or.reduceat(values[entries // 2], groups) if values.dtype == bool else values[parents]
        for name, values in curves.properties.items()
    }
    return Curves(points, starts_of(np.bincount(chains[parts])), fields, properties)
