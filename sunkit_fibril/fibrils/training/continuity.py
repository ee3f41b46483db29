"""Teach the continuity network: by the truth of simulations, and by its agreement with itself on turned real images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from sunkit_fibril._utils.curves import Curves, Indices
from sunkit_fibril.fibrils.centrelines.joining import SIDE, bridged, cut_trails, possible_links
from sunkit_fibril.fibrils.centrelines.strips import Strips, straighten
from sunkit_fibril.fibrils.network.continuity import REACH, ContinuityNetwork
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.whole_fibrils import Followed, link
from sunkit_fibril.fibrils.training.recipes import RECIPES
from sunkit_fibril.fibrils.training.truth import Scene
from sunkit_fibril.fibrils.training.twins import Twin, nearest_alike

# In steps. A shorter stretch on or off a fibril is an accident of matching, and a fibril goes on through a longer gap.
_SHORTEST_RUN, _LONGEST_GAP = 3, 14
_BATCH = (32, 160)
# Twins are held to their mean verdict, made this much surer. Where only one has a trail, the other's fibrils are the
# truth, with this weight. Much more weight on agreement teaches the network to reject everything.
_SHARPENING, _UNMATCHED = 1.6, 0.5


class Lesson(NamedTuple):
    """Strips with the target and the weight of both outputs at each point, with axes (point, output, 2)."""

    strips: Strips
    targets: NDArray[np.float32]


def teach_continuity(
    network: OrientedNetwork,
    scenes: Sequence[tuple[Scene, Followed]],
    pairs: Sequence[Sequence[Twin]],
    rates: Sequence[float],
    steps: int,
) -> None:
    """Take ``steps`` at each learning rate. Each round meets the bridges and the fibrils that the last one left."""
    trails = [_lesson(each.trails, each, _true_targets(each.trails, scene)) for scene, each in scenes]
    for seed, rate in enumerate(rates):
        lessons, matched = list(trails), []
        for scene, followed in scenes:
            bridges = _bridges(network, followed)
            lessons.append(_lesson(bridges, followed, _true_targets(bridges, scene)))
        for twins in pairs:
            listed = [twin.upright(link(network, twin.followed)) for twin in twins]
            matched.append(_matched(twins, listed))
            bridges = _bridges(network, twins[0].followed)
            lessons.append(_lesson(bridges, twins[0].followed, _listed_targets(twins[0].upright(bridges), listed[1])))
        _descend(network.continuity.requires_grad_(True), _joined(lessons), matched, steps, rate, seed)
    network.continuity.requires_grad_(False)


def _bridges(network: OrientedNetwork, followed: Followed) -> Curves:
    stretches = cut_trails(followed.trails, network.continuity.logits(followed.trails, followed.levels))
    return bridged(stretches, possible_links(stretches))


def _lesson(curves: Curves, followed: Followed, targets: NDArray[np.float32]) -> Lesson:
    if "near_bridge" in curves.fields:
        targets[..., 1] *= np.outer(ndimage.maximum_filter1d(curves["near_bridge"], 3), [0, 1])
    strips = straighten(curves, followed.levels)
    return Lesson(strips._replace(channels=strips.channels.astype(np.float16)), targets)


def _joined(lessons: Sequence[Lesson]) -> Lesson:
    offsets = np.cumsum([0] + [len(each.strips.filled) for each in lessons])
    parts = [
        (*each.strips[:2], each.strips.steps + offset, each.targets)
        for each, offset in zip(lessons, offsets, strict=False)
    ]
    *strips, targets = map(np.concatenate, zip(*parts, strict=True))
    return Lesson(Strips(*strips), targets)


def _matched(twins: Sequence[Twin], listed: Sequence[Curves]) -> tuple[Lesson, Indices]:
    """Return the trails of both twins, and for each output the point that answers the same question, or -1."""
    trails, lessons, others = [twin.upright(twin.followed.trails) for twin in twins], [], []
    for own, other, offset in ((0, 1, len(trails[0].points)), (1, 0, 0)):
        followed, nearest = twins[own].followed, nearest_alike(trails[own], trails[other])
        lessons.append(_lesson(followed.trails, followed, _listed_targets(trails[own], listed[other])))
        trail = np.append(trails[other].owners, -1)[nearest]
        together = (trail[trails[own].neighbours(-SIDE)] == trail) & (trail[trails[own].neighbours(SIDE)] == trail)
        others.append(np.where(np.column_stack([trail >= 0, together & (trail >= 0)]), nearest[:, None] + offset, -1))
    return _joined(lessons), np.vstack(others)


def _true_targets(curves: Curves, scene: Scene) -> NDArray[np.float32]:
    """Return the targets that a scene's truth gives."""
    truth, tangents = scene.truth, curves.tangents(2)
    nearest = nearest_alike(curves, truth)
    # Index -1 is no fibril.
    weight, complete = np.append(truth["weight"], 1)[nearest], np.append(np.isfinite(truth["from_end"]), True)[nearest]
    if scene.doubt is not None:
        weight[(nearest < 0) & ((curves.at(scene.doubt) / tangents**2).real > 0.1)] = scene.certainty
    # The faded tip of a fibril is no part of it.
    faded = np.append(truth["from_end"] == 0, False)[nearest]
    fibril = _without_accidents(curves, np.where(faded, -1, np.append(truth.owners, -1)[nearest]))
    before, after = curves.neighbours(-SIDE), curves.neighbours(SIDE)
    known = (fibril >= 0) & complete & (weight > 0)
    link_weight = (known[before] | known[after]) & complete[before] & complete[after]
    targets = [[fibril >= 0, weight], [fibril[before] == fibril[after], link_weight]]
    return np.array(targets, np.float32).transpose(2, 0, 1)


def _listed_targets(curves: Curves, fibrils: Curves) -> NDArray[np.float32]:
    """Return the targets that the ``fibrils`` of a twin give, on the same grid."""
    fibril = _without_accidents(curves, np.append(fibrils.owners, -1)[nearest_alike(curves, fibrils)])
    before, after = fibril[curves.neighbours(-SIDE)], fibril[curves.neighbours(SIDE)]
    targets = [[fibril >= 0, np.ones(len(fibril))], [before == after, (before >= 0) | (after >= 0)]]
    return np.array(targets, np.float32).transpose(2, 0, 1)


def _without_accidents(curves: Curves, fibril: NDArray[np.intp]) -> NDArray[np.intp]:
    """Give each fibril its gaps, and give the points of a short run to the runs around it."""
    fibril = fibril.copy()
    for gap in range(2, _LONGEST_GAP + 2):
        for point in np.flatnonzero((fibril >= 0) & (fibril != fibril[curves.neighbours(1)])):
            if point + gap < curves.starts[curves.owners[point] + 1] and fibril[point + gap] == fibril[point]:
                fibril[point : point + gap] = fibril[point]
    runs = np.cumsum((np.diff(fibril, prepend=-2) != 0) | (np.diff(curves.owners, prepend=-1) != 0))
    short = np.bincount(runs)[runs] < _SHORTEST_RUN
    source = ndimage.distance_transform_edt(short, return_distances=False, return_indices=True)[0]
    return np.where((curves.owners[source] == curves.owners) & (fibril >= 0), fibril[source], fibril)


def _descend(
    network: ContinuityNetwork,
    lesson: Lesson,
    matched: Sequence[tuple[Lesson, Indices]],
    steps: int,
    rate: float,
    seed: int,
) -> None:
    """Learn at each step from random parts of the ``lesson``, and from one pair of twins."""
    channels, filled, points = lesson.strips
    targets = np.zeros((len(filled), 2, 2), np.float32)
    targets[points] = lesson.targets
    recipe, rng, device = RECIPES["default"], np.random.default_rng(seed), network.head.weight.device
    optimisers = recipe.optimisers(network, rate)
    for step in range(steps):
        rows = rng.integers(len(filled) - _BATCH[1], size=(_BATCH[0], 1)) + np.arange(_BATCH[1])
        *inputs, wanted = (torch.from_numpy(each[rows]).to(device).float() for each in (channels, filled, targets))
        logits = network(*inputs)[:, REACH:-REACH]
        wanted, weight = wanted[:, REACH:-REACH].unbind(-1)
        loss = binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum")
        twins, others = matched[int(rng.integers(len(matched)))]
        if len(others):
            parts = (torch.from_numpy(each).to(device) for each in (*twins.strips, twins.targets, others))
            loss = loss + _disagreement(network, *parts)
        network.zero_grad()
        (loss / logits.numel()).backward()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * recipe.schedule(step / steps)
            optimiser.step()


def _disagreement(
    network: ContinuityNetwork, channels: Tensor, filled: Tensor, points: Tensor, targets: Tensor, others: Tensor
) -> Tensor:
    logits = network(channels.float()[None], filled[None])[0, points]
    found, twin = others >= 0, logits.gather(0, others.clamp(min=0))
    mean = (logits + twin).detach() / 2
    # Off a fibril, there is no link to agree on.
    weight = found * torch.stack([torch.ones_like(mean[:, 0]), mean[:, 0].sigmoid()], dim=1)
    loss = binary_cross_entropy_with_logits(logits, (_SHARPENING * mean).sigmoid(), weight, reduction="sum")
    loss += (weight * (logits.sigmoid() - twin.sigmoid()).square()).sum()
    unmatched = _UNMATCHED * targets[..., 1] * ~found
    return loss + binary_cross_entropy_with_logits(logits, targets[..., 0], unmatched, reduction="sum")
