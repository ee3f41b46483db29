"""After the default network has learned: the posterior of its weights, and the errors of its fibrils."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression

from sunkit_fibril._utils.angles import axial_difference, undoubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.data.simulate.scenes import simulate_fibrils
from sunkit_fibril.fibrils.centrelines.angle_error import angle_error_terms, fit_powers
from sunkit_fibril.fibrils.centrelines.candidates import candidate_fibrils
from sunkit_fibril.fibrils.centrelines.confidence import confidence, fibril_features
from sunkit_fibril.fibrils.curves.drawing import draw_curves
from sunkit_fibril.fibrils.detect import whole_fibrils
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.survey import survey
from sunkit_fibril.fibrils.preprocess import prepare_map
from sunkit_fibril.fibrils.pyramid import make_pyramid
from sunkit_fibril.fibrils.training.posterior import fit_posterior
from sunkit_fibril.fibrils.training.scenes import random_scene
from sunkit_fibril.fibrils.training.truth import Frame, Scene

# With fewer real or false fibrils than this, the confidence keeps the calibration that it started with.
_ENOUGH_FIBRILS = 150
# Likewise for the error of the angles, with fewer points than this.
_ENOUGH_POINTS = 5000
_ENOUGH_STEPS = 500
_SAMPLES = 16


def calibrate(network: OrientedNetwork, frames: Sequence[Frame], seed: int, steps: int) -> None:
    """Fit them on scenes that were not trained on, at a few per cent of the cost of the ``steps`` of training."""
    # A posterior from a few batches is far too wide. After a short fine-tuning, the one that came with the model holds.
    network.eval()
    if steps >= _ENOUGH_STEPS or not network.posterior.any():
        fit_posterior(network, frames, seed + 1, min(steps // 20, 100) + 1)
    scenes = (random_scene(frames, np.random.default_rng([seed, 2, index])) for index in range(min(steps // 25, 400)))
    judged = [_judge(network, scene) for scene in scenes]
    real = np.concatenate([np.empty(0, bool), *(real for _, real in judged)])
    if min(real.sum(), (~real).sum()) >= _ENOUGH_FIBRILS:
        regression = LogisticRegression(fit_intercept=False).fit(np.vstack([terms for terms, _ in judged]), real)
        network.calibration.copy_(torch.from_numpy(regression.coef_[0]))
    if steps >= _ENOUGH_STEPS:
        refit_angle_error(network, seed, min(steps // 100, 24))


def refit_angle_error(network: OrientedNetwork, seed: int, count: int) -> None:
    """Fit the powers of the angle error on ``count`` simulated scenes, whose true directions are smooth and exact."""
    terms, misses = [], []
    for index in range(count):
        rng = np.random.default_rng([seed, 4, index])
        layout, noise = ("sunspot", "canopy", "separate")[index % 3], rng.uniform(0.005, 0.05)
        scene = simulate_fibrils(shape=(256, 256), layout=layout, noise=noise, rng=rng)  # type: ignore[arg-type]
        prepared = prepare_map(scene.image, polarity="dark")
        levels = make_pyramid(prepared.working.intensity, prepared.working.valid, 0)
        fitted = (network.calibration.cpu().numpy(), network.angle_error_powers.cpu().numpy())
        evidence = survey(network, levels, samples=_SAMPLES, seed=0)
        curves = whole_fibrils(prepared, evidence, *fitted, 0.5, "parametric").curves
        distance, nearest = KDTree(np.transpose([scene.points[axis].value for axis in "xy"])).query(curves.xy)
        miss = axial_difference(undoubled(curves["axis"]), scene.points["orientation"].value[nearest])
        terms.append(angle_error_terms(curves)[distance < 1.5])
        misses.append(np.abs(miss[distance < 1.5]))
    if sum(map(len, misses)) >= _ENOUGH_POINTS:
        network.angle_error_powers.copy_(torch.from_numpy(fit_powers(np.vstack(terms), np.concatenate(misses))))


def _judge(network: OrientedNetwork, scene: Scene) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return the features of the fibrils found in a scene, and which are real. Doubtful ones are left out."""
    trails = _follow(network, scene.intensity, scene.valid)
    truth = scene.truth
    distance, nearest = KDTree(truth.xy).query(trails.xy)
    real = trails.mean(1.0 * (distance < np.append(np.maximum(truth["width"] / 3, 2), 0)[nearest])) >= 0.7
    valid = np.ones(len(real), bool)
    if scene.doubt is not None and scene.certainty < 0.15:
        valid = trails.mean(1.0 * (trails.at(scene.doubt) != 0)) < 0.1
    return fibril_features(trails)[valid], real[valid]


def traced_lines(network: OrientedNetwork, frame: Frame) -> NDArray[np.bool_]:
    """Return the centre lines that a network finds in a frame."""
    trails = _follow(network, frame.intensity.astype(np.float32), frame.valid)
    trails = trails.select(confidence(trails, network.calibration.cpu().numpy()) >= 0.5)
    lines = np.zeros(frame.valid.shape, bool)
    lines.flat[draw_curves(trails, lines.shape, crossing=True)[0]] = True
    return lines


def _follow(network: OrientedNetwork, intensity: NDArray[np.float32], valid: NDArray[np.bool_]) -> Curves:
    evidence = survey(network, make_pyramid(intensity, valid, 0), samples=_SAMPLES, seed=0)
    return candidate_fibrils(evidence, intensity, valid, 0)
