"""Cut trails where they leave their fibril, and link the stretches that continue one another, by a learned verdict."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves, Indices, owners_and_ranks, starts_of
from sunkit_fibril.fibrils.centrelines.strips import step_length
from sunkit_fibril.fibrils.curves.joining import headings, join_ends, match_ends
from sunkit_fibril.fibrils.curves.resampling import interpolate

#: Gives, for each point of some curves, the logits that it is on a fibril and that this is one on both sides.
Judge = Callable[[Curves], NDArray[np.float32]]

#: "Both sides" of a point are this many steps away. A step is half a width.
SIDE = 2
# Points that are less likely than this to be on a fibril are dropped.
_LEAST_ON_FIBRIL = 0.4
# The links that are judged: at most so many for each end, so many steps long, and with turns of so many radians.
_LINKS_AN_END, _LONGEST_LINK, _LARGEST_TURN = 2, 12, 1.1
# The steps of each stretch that are shown with a bridge.
_CONTEXT = 12


class Links(NamedTuple):
    """Bridges that may be made, as for `join_ends`."""

    ends: Indices
    feet: Indices
    sizes: Indices


def cut_trails(trails: Curves, logits: NDArray[np.float32]) -> Curves:
    """Return the stretches that are likely one fibril each, with the fields ``on_fibril`` and ``link_probability``."""
    on_fibril, link = special.expit(logits.T.astype(float))
    trails = trails.with_fields(on_fibril=on_fibril, link_probability=link)
    stretches = trails.runs((on_fibril > _LEAST_ON_FIBRIL) & ~(weakest_points(trails, link) & (link < 0.5)))
    stretches = stretches.select(stretches.sizes > 2 * SIDE)
    # Near an end, the far side is beyond the fibril, which says nothing against the stretch itself.
    first, last = stretches.starts[stretches.owners], stretches.starts[stretches.owners + 1] - 1
    middle = (first + last) // 2
    inner = np.arange(len(first)).clip(np.minimum(first + SIDE + 1, middle), np.maximum(last - SIDE - 1, middle))
    return stretches.with_fields(link_probability=np.maximum(stretches["link_probability"][inner], 0.5))


def weakest_points(curves: Curves, link: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return the local minima of a link's probability. The points around one all doubt the same link."""
    weakest = np.ones(len(link), bool)
    for steps in range(1, SIDE + 2):
        before = curves.neighbours(-steps)
        weakest &= (link <= link[curves.neighbours(steps)]) & ((link < link[before]) | (before == np.arange(len(link))))
    return weakest


def possible_links(stretches: Curves) -> Links:
    """Return, for each end, the few others that lie best in line with it."""
    tips, heading, step = stretches.tips, headings(stretches), step_length(stretches)[stretches.tips]
    # From a little way in, two ends that overlap still face one another.
    behind = stretches.points[tips] - 3 * step * heading
    places = stretches.xy[tips]
    nearby = KDTree(places).query_ball_point(places, _LONGEST_LINK * step)
    one = np.repeat(np.arange(len(tips)), [len(others) for others in nearby])
    other = np.concatenate([[], *nearby]).astype(np.intp)
    chord, broader = behind[other] - behind[one], np.maximum(step[one], step[other])
    onto, off = np.angle(chord / heading[one]), np.angle(-chord / heading[other])
    change = np.abs(np.log(step[one] / step[other]))
    fits = (one // 2 != other // 2) & (np.maximum(np.abs(onto), np.abs(off)) < _LARGEST_TURN) & (change < np.log(3))
    # The sum of the two turns is 0 along an arc, and large in a step to the side.
    side_step = np.abs(onto + off) * np.abs(chord) / broader / 2
    fits &= side_step < 3
    cost = (side_step + np.abs(onto - off) + change + np.abs(chord) / broader / 4)[fits]
    ends = np.column_stack([one, other])[fits][np.lexsort([cost, one[fits]])]
    ends = np.unique(np.sort(ends[owners_and_ranks(np.bincount(ends[:, 0]))[1] < _LINKS_AN_END]), axis=0)

    # A bridge starts behind the tips, which go astray, and far enough behind to lead smoothly round a side step.
    gap = np.diff(stretches.points[tips[ends]])[:, 0] / np.exp(1j * np.angle(-np.diff(heading[ends])[:, 0]))
    back = np.ceil((2.5 * np.abs(gap.imag) - gap.real)[:, None] / step[ends] / 2).clip(1)
    back = np.minimum(back, (stretches.sizes[ends // 2] - 2) // 2).astype(np.intp)
    feet = tips[ends] + back * (1 - 2 * (ends % 2))
    sizes = np.round(np.abs(np.diff(stretches.points[feet])[:, 0]) / step[ends].mean(axis=1)) - 1
    return Links(ends, feet, sizes.clip(1).astype(np.intp))


def bridged(stretches: Curves, links: Links) -> Curves:
    """Return each bridge between the last steps of its two stretches. ``near_bridge`` marks it and its feet."""
    inward = 1 - 2 * (links.ends % 2)
    shown = np.minimum(np.abs(stretches.tips[links.ends ^ 1] - links.feet), _CONTEXT)
    sizes = shown.sum(axis=1) + links.sizes + 2
    owners, ranks = owners_and_ranks(sizes)
    ranks, span = ranks - shown[owners, 0], links.sizes[owners] + 1
    before = links.feet[owners, 0] + inward[owners, 0] * np.maximum(-ranks, 0)
    after = links.feet[owners, 1] + inward[owners, 1] * np.maximum(ranks - span, 0)
    points, fields = interpolate(stretches, before, after, (ranks / span).clip(0, 1))
    fields |= {"presence": fields["presence"] * ((ranks <= 0) | (ranks >= span))}
    return Curves(points, starts_of(sizes), fields | {"near_bridge": (ranks >= 0) & (ranks <= span)})


def link_stretches(stretches: Curves, judge: Judge) -> Curves:
    """
    Return chains of the stretches, each end linked to its likeliest partner, however unlikely that is.

    The ``link_probability`` of a link is on both of its feet, and on the bridge between them if it is over a half.
    """
    links = possible_links(stretches)
    bridges = bridged(stretches, links)
    logits = np.where(bridges["near_bridge"], judge(bridges)[:, 1], np.inf)
    probability = special.expit(np.minimum.reduceat(logits, bridges.starts[:-1]).astype(float))
    chosen = match_ends(links.ends, -probability)
    links, probability = Links(*(values[chosen] for values in links)), probability[chosen]
    made = probability >= 0.5
    feet, link = np.where(made[:, None], links.feet, stretches.tips[links.ends]), stretches["link_probability"].copy()
    link[feet] = probability[:, None]
    stretches = stretches.with_fields(link_probability=link)
    return join_ends(stretches, links.ends, -probability, feet=feet, bridge_sizes=links.sizes * made)
