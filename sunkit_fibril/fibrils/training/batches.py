"""Batches of views for the default network, and its loss on them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, grid_sample, smooth_l1_loss

from sunkit_fibril.fibrils.network.views import (
    ANGLE,
    ANGLE_ERROR,
    CELL_COLUMNS,
    CELL_ROWS,
    END,
    OFFSET,
    PRESENCE,
    STRENGTH,
    WIDTH,
    View,
    sample_view,
)
from sunkit_fibril.fibrils.training.scenes import random_scene
from sunkit_fibril.fibrils.training.truth import Frame, Scene, view_targets

# The views of a batch, how many of them are repeated at another angle, and their size in cells.
_VIEWS, _TWINS, _ROWS, _COLUMNS = 10, 4, 48, 40
# Making a scene costs as much as learning from five views of it, so each serves for many steps.
_KEPT_SCENES, _NEW_SCENES = 300, 0.35
# Real scenes are also held to their own verdicts, made this much surer, once the network has learned from labels.
_SHARPENING, _STEADINESS, _STEADYING_STEPS = 1.4, 2.2, 2000
# In radians. A twin is turned by up to this, and answers for the fibrils within it of both views.
_TWIN_ANGLE = 0.4
# The weight of each measure in the loss, and the error beyond which that grows only linearly.
_MEASURES = {OFFSET: (0.7, 0.05), ANGLE: (5.0, 0.005), WIDTH: (0.8, 0.03), STRENGTH: (0.25, 0.05)}


class Batches:
    """The views of each step. They depend on the seed and the step alone, so that a run can be resumed."""

    def __init__(self, frames: Sequence[Frame], seed: int) -> None:
        self._seed = seed
        self._frames = frames
        self._scene = lru_cache(3 * _KEPT_SCENES // 2)(self._make_scene)

    def _make_scene(self, index: int) -> Scene:
        return random_scene(self._frames, np.random.default_rng([self._seed, 0, index]))

    def __call__(self, step: int) -> list[NDArray[np.float32]]:
        """Return the cells of the views, their `view_targets`, the weight of steadiness, and where each twin lies."""
        rng = np.random.default_rng([self._seed, 1, step])
        newest = int(_NEW_SCENES * step) + min(_VIEWS + 2 * step, _KEPT_SCENES)
        scenes = [self._scene(index) for index in rng.integers(max(newest - _KEPT_SCENES, 0), newest, _VIEWS).tolist()]
        views = [(scene, _random_view(scene, rng)) for scene in scenes]
        # The real scenes that hold most unlabelled valleys come first, and again at the end, turned and noisier.
        views.sort(
            key=lambda pair: (
                0 if pair[0].noisier is None or pair[0].doubt is None else -np.count_nonzero(pair[0].doubt[::8, ::8])
            )
        )
        cells = [sample_view(scene.contrast, view) for scene, view in views]
        twins = [(scene, _turned(view, rng)) for scene, view in views[:_TWINS]]
        cells += [
            sample_view(scene.contrast if scene.noisier is None else scene.noisier, view) for scene, view in twins
        ]
        targets = [view_targets(*pair) for pair in views + twins]
        axes = np.array([view[:3] for _, view in views[:_TWINS] + twins])
        steadiness = np.array(_STEADINESS * min(step / _STEADYING_STEPS, 1) ** 2, np.float32)
        return [np.stack(cells), np.stack(targets), steadiness, np.stack([axes.real, axes.imag], -1, dtype="f4")]


def _random_view(scene: Scene, rng: Generator) -> View:
    """Return a view that, more often than not, has a fibril running roughly along it."""
    rows, columns = scene.valid.shape
    centre = complex(rng.uniform(0.2, 0.8) * columns, rng.uniform(0.2, 0.8) * rows)
    angle = rng.uniform(0, 2 * np.pi)
    if len(scene.truth.points) and rng.random() < 0.7:
        point = np.abs(scene.truth.points - centre).argmin()
        centre = (centre + 2 * scene.truth.points[point]) / 3 + complex(*rng.normal(0, 12, 2))
        angle = np.angle(scene.truth["tangent"][point]) + rng.uniform(-0.45, 0.45) + rng.integers(2) * np.pi
    if rng.random() < 0.1:
        # Two of the views of a real image lie exactly on its pixels, and are not blurred by interpolation.
        angle, centre = np.round(angle * 2 / np.pi) * np.pi / 2, np.round(centre) + 0.5 + 0.5j
    return _view_at(centre, complex(np.exp(1j * angle)), rng)


def _turned(view: View, rng: Generator) -> View:
    centre = view.centres()[_ROWS // 2, _COLUMNS // 2] + complex(*rng.normal(0, 4, 2))
    return _view_at(centre, view.along * rng.choice([-1, 1]) * np.exp(1j * _TWIN_ANGLE * rng.uniform(-1, 1)), rng)


def _view_at(centre: complex, along: complex, rng: Generator) -> View:
    across = along * (1j if rng.random() < 0.5 else -1j)
    origin = centre - _COLUMNS // 2 * CELL_COLUMNS * along - _ROWS // 2 * CELL_ROWS * across
    return View(complex(origin), along, across, _ROWS, _COLUMNS)


def view_loss(network: nn.Module, batch: Sequence[Tensor], generator: torch.Generator) -> Tensor:
    """Return the cross-entropy of presence and ends plus the errors of the measures, a tenth of the cells."""
    cells, targets, steadiness, axes = batch
    outputs = network(cells).float()
    wanted, weight = targets[..., PRESENCE, :].unbind(-1)
    loss = binary_cross_entropy_with_logits(outputs[..., PRESENCE], wanted, weight, reduction="sum")
    marked = targets[..., ANGLE, 1] > 0
    found, (wanted, weight) = outputs[marked], targets[marked].unbind(-1)
    loss += 0.5 * binary_cross_entropy_with_logits(found[:, END], wanted[:, END], weight[:, END], reduction="sum")
    for output, (share, corner) in _MEASURES.items():
        error = smooth_l1_loss(found[:, output], wanted[:, output], reduction="none", beta=corner)
        loss += share * (weight[:, output] * error).sum()
    # The likelihood of a Laplace distribution teaches the network the size of its own errors.
    miss, spread = (found[:, ANGLE] - wanted[:, ANGLE]).detach().abs(), found[:, ANGLE_ERROR]
    loss += 0.1 * ((weight[:, ANGLE] > 0.9) * (spread + (miss * (-spread).clamp(max=7).exp()))).sum()
    paired, paired_targets = (torch.cat([part[:_TWINS], part[-_TWINS:]]) for part in (outputs, targets))
    loss += steadiness * _disagreement(paired, axes, paired_targets[..., PRESENCE, 1] < 0.1)
    return loss / (marked.numel() / 10)


def _disagreement(outputs: Tensor, axes: Tensor, unlabelled: Tensor) -> Tensor:
    """
    Return the cost of describing a fibril differently in a view and in its twin, or of being undecided about it.

    The twins are the second half of the ``outputs``, and ``axes`` holds the origin and the two steps of each view.
    """
    own, other = axes[:, None, None], axes.roll(_TWINS, 0)[:, None, None]
    rows, columns = torch.arange(_ROWS).to(axes)[:, None], torch.arange(_COLUMNS).to(axes)
    offset, angle = outputs[..., OFFSET].detach(), outputs[..., ANGLE].detach()
    local = torch.stack(torch.broadcast_tensors(CELL_COLUMNS * columns, CELL_ROWS * rows + offset), -1)
    # From the axes of a view to those of its twin. The determinant is -1 if just one of them is mirrored.
    turn = own[..., 1:, :] @ other[..., 1:, :].mT
    moved = local[..., None, :] @ turn + (own[..., :1, :] - other[..., :1, :]) @ other[..., 1:, :].mT
    place = 2 * moved[..., 0, :] / axes.new_tensor([CELL_COLUMNS * (_COLUMNS - 1), CELL_ROWS * (_ROWS - 1)]) - 1
    twin = grid_sample(outputs.roll(_TWINS, 0).permute(0, 3, 1, 2), place, align_corners=True).permute(0, 2, 3, 1)
    hand = turn[..., 0, 0] * turn[..., 1, 1] - turn[..., 0, 1] * turn[..., 1, 0]
    twin_angle = hand * outputs[..., ANGLE] + (turn[..., 0, 1] / turn[..., 0, 0]).atan()
    inner = (
        (place.abs() < 0.85).all(-1)
        & ((2 * rows / _ROWS - 1).abs() < 0.85)
        & ((2 * columns / _COLUMNS - 1).abs() < 0.85)
    )
    shared = inner & (offset.abs() <= CELL_ROWS / 2) & (torch.maximum(angle.abs(), twin_angle.abs()) < _TWIN_ANGLE)
    first, second = outputs[shared], twin[shared]
    logits = torch.stack([first[:, PRESENCE], second[:, PRESENCE]])
    verdict = (_SHARPENING * logits.detach().mean(dim=0)).sigmoid()
    loss = binary_cross_entropy_with_logits(logits, verdict.expand_as(logits), unlabelled[shared] / 2, reduction="sum")
    loss += ((logits[0].sigmoid() - logits[1].sigmoid()).square() * 4).sum()
    # At the fibril that one view gives, the other should find no offset.
    misses = {OFFSET: second[:, OFFSET], ANGLE: second[:, ANGLE] - twin_angle[shared]}
    misses |= {output: first[:, output] - second[:, output] for output in (WIDTH, STRENGTH)}
    for output, miss in misses.items():
        loss += _MEASURES[output][0] / 2 * (verdict * miss.abs()).sum()
    return loss + (verdict * (first[:, END].sigmoid() - second[:, END].sigmoid()).square()).sum()
