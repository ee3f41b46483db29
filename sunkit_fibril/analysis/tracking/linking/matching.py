"""Pairs of fibrils that could be one, and the probability that they are."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves, Indices
from sunkit_fibril._world.grid import Floats

#: The weighted sum of a pair's evidence is the log likelihood ratio of one fibril to two.
#: ``python -m benchmarks.link_weights`` fits the weights, and writes this file.
WEIGHTS_FILE = Path(__file__).parents[3] / "data" / "weights" / "links.json"
EVIDENCE = ("constant", "offset", "correlation", "profile")
_WEIGHTS = np.array([json.loads(WEIGHTS_FILE.read_text("utf-8"))[name] for name in EVIDENCE])
# New fibrils tend to appear where old ones were, so even unrelated frames seem to share up to this many of theirs.
_RECURRING = 0.1


class Limits(NamedTuple):
    """The options of `track_fibrils`, in arcsec, radians and seconds."""

    max_shift: float
    max_distance: float
    max_angle: float
    min_overlap: float
    max_gap: float
    min_probability: float


class Pairs(NamedTuple):
    """Fibrils of two frames that lie side by side."""

    later: Indices
    earlier: Indices
    #: Whether the two run in opposite directions.
    opposed: NDArray[np.bool_]
    #: A column for each name in `EVIDENCE`. All are higher for two sightings of one fibril than for two fibrils.
    evidence: Floats


def side_by_side(curves: Curves, other: Curves, max_distance: float, max_angle: float) -> tuple[Curves, Curves]:
    """
    Return the stretches of ``curves`` and of ``other`` that are near and parallel, as pairs with matching points.

    The property ``row`` is the curve that each comes from, and the first has the ``offset`` of each point.
    """
    reach = np.hypot(max_distance, 0.55 * np.abs(other["step"]).max(initial=0))
    trees = [KDTree(each.xy, balanced_tree=False) for each in (curves, other)]
    near = trees[0].sparse_distance_matrix(trees[1], reach, output_type="ndarray")
    mine, theirs = near["i"], near["j"]
    steps = other["step"][theirs]
    apart = (curves.points[mine] - other.points[theirs]) * np.exp(-1j * np.angle(other["step"]))[theirs]
    beside = np.flatnonzero((np.abs(apart.real) <= 0.55 * np.abs(steps)) & (np.abs(apart.imag) <= max_distance))
    turn = curves["step"][mine[beside]] * steps[beside].conj()
    beside = beside[np.abs(turn.real) > np.cos(max_angle) * np.abs(turn)]
    # A point counts once for each curve that it is beside.
    beside = beside[np.unique(other.owners[theirs[beside]] * len(curves.points) + mine[beside], return_index=True)[1]]
    mine, theirs = mine[beside], theirs[beside]
    pairs, sizes = np.unique(other.owners[theirs] * len(curves) + curves.owners[mine], return_counts=True)
    their_rows, rows = np.divmod(pairs, len(curves))
    return (
        curves.take(mine, sizes, rows).with_fields(offset=apart.imag[beside]).with_properties(row=rows),
        other.take(theirs, sizes, their_rows).with_properties(row=their_rows),
    )


def find_pairs(later: Curves, earlier: Curves, limits: Limits, resolution: float) -> Pairs:
    """Return the fibrils of two `FrameView` objects that are within the ``limits`` of each other."""
    mine, theirs = side_by_side(later, earlier, limits.max_distance, limits.max_angle)
    shorter = np.minimum(mine.properties["length"], theirs.properties["length"])
    overlap = np.minimum(mine.mean(np.abs(mine["step"])) * mine.sizes, shorter)
    width, elements = np.sqrt(mine.properties["width"] * theirs.properties["width"]), overlap / resolution
    opposed = mine.mean((mine["step"] * theirs["step"].conj()).real) < 0

    # The images along the two are compared without the mean profile across each, which all fibrils have in common.
    turned = np.where(opposed[mine.owners, None], mine["profile"][:, ::-1], mine["profile"])
    valid = np.isfinite(turned + theirs["profile"]).all(axis=1)
    profiles = np.where(valid[:, None], [turned, theirs["profile"]], 0)
    means = np.add.reduceat(profiles, mine.starts[:-1], axis=1) / np.bincount(mine.owners, valid).clip(1)[:, None]
    a, b = (profiles - means[:, mine.owners]) * valid[:, None]
    product, power, their_power = (mine.mean(np.einsum("ij,ij->i", *factors)) for factors in ((a, b), (a, a), (b, b)))
    correlation = product / np.sqrt(power * their_power + 1e-9)
    means -= means.mean(axis=2, keepdims=True)
    unlike = ((means[0] - means[1]) ** 2).sum(axis=1) / ((means**2).sum(axis=(0, 2)) + 1e-9)
    # This levels off, because a few fibrils move much faster than the rest.
    nearness = 1 / (1 + (mine.mean(mine["offset"]) / (0.5 * width)) ** 2)
    detail = (np.arctanh(0.98 * correlation) - 0.3) * np.minimum(elements / 10, 9) ** 0.5
    evidence = np.column_stack([np.ones(len(width)), nearness, detail, -np.log(0.15 + unlike / 0.15)])
    kept = overlap >= limits.min_overlap * shorter
    return Pairs(mine.properties["row"][kept], theirs.properties["row"][kept], opposed[kept], evidence[kept])


def link_probabilities(pairs: Pairs, later: Curves, earlier: Curves) -> Floats:
    """Return the probability that each pair is one fibril. Those of one fibril add up to 1 at most."""
    ratios, lengths = (
        np.exp(pairs.evidence @ _WEIGHTS),
        (later.properties["length"], earlier.properties["length"]),
    )
    # Fibrils count by length, or a few scraps of noise would cast doubt on a long fibril that has not changed.
    shares = np.sqrt(lengths[0][pairs.later] * lengths[1][pairs.earlier] / (lengths[0].sum() * lengths[1].sum()))
    persisting, claims = 0.5, np.ones(len(ratios))
    # Belief propagation shares each fibril among its rival pairs, while the share of fibrils that persist is estimated.
    for _ in range(20):
        # Without the link, one fibril has vanished and another has appeared.
        odds = ratios * persisting / (1 - persisting) ** 2
        bids = odds * claims
        totals = 1 + np.bincount(pairs.later, bids)[pairs.later]
        probabilities, offers = bids / totals, odds / np.maximum(totals - bids, 1)
        claims = 1 / np.maximum(1 + np.bincount(pairs.earlier, offers)[pairs.earlier] - offers, 1)
        persisting = max(probabilities @ shares - _RECURRING, 1e-3)
    return probabilities
