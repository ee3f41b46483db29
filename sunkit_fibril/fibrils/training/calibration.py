"""After the default network has learned: the posterior of its weights, and the errors of its fibrils."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression, QuantileRegressor

from sunkit_fibril._utils.angles import axial_difference, undoubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.data.simulate.scenes import simulate_fibrils
from sunkit_fibril.fibrils.centrelines.candidates import plausible
from sunkit_fibril.fibrils.centrelines.confidence import confidence, disk_terms, fibril_terms
from sunkit_fibril.fibrils.centrelines.strips import step_length
from sunkit_fibril.fibrils.curves.drawing import draw_curves
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.whole_fibrils import Followed, follow, link, whole_fibrils
from sunkit_fibril.fibrils.preprocess import prepare_map
from sunkit_fibril.fibrils.training.posterior import fit_posterior
from sunkit_fibril.fibrils.training.scenes import random_scene
from sunkit_fibril.fibrils.training.truth import Frame, Scene
from sunkit_fibril.fibrils.training.twins import nearest_alike, random_twins
from sunkit_fibril.fibrils.working_image import rescale, resize_valid

# With fewer real or false fibrils than this, the confidence keeps the calibration that it started with.
_ENOUGH_FIBRILS = 150
# Likewise for the error of the angles, with fewer points than this.
_ENOUGH_POINTS, _POINTS_A_SCENE = 2000, 400
_ENOUGH_STEPS = 500
_SAMPLES = 16
# In working pixels.
_TWIN_SIDE = 420

#: The terms of the confidence of some curves, and which of those are real.
Verdicts = tuple[NDArray[np.float64], NDArray[np.bool_]]


def calibrate(network: OrientedNetwork, frames: Sequence[Frame], seed: int, steps: int) -> None:
    """Fit them on scenes that were not trained on, at a few per cent of the cost of the ``steps`` of training."""
    # A posterior from a few batches is far too wide. After a short fine-tuning, what came with the model holds.
    network.eval()
    if steps >= _ENOUGH_STEPS or not network.posterior.any():
        fit_posterior(network, frames, seed + 1, min(steps // 20, 100) + 1)
    if steps < _ENOUGH_STEPS:
        return
    rng = np.random.default_rng([seed, 2])
    verdicts = [judge_scene(network, random_scene(frames, rng, 0.6)) for _ in range(min(steps // 20, 320))]
    if empty := [frame for frame in frames if not (len(frame.truth) or frame.coarse)]:
        verdicts += [judge_scene(network, random_scene(empty, rng, 1)) for _ in range(len(verdicts) // 2)]
    changes = [np.empty((0, 3))]
    resolved = [frame for frame in frames if len(frame.truth) and not frame.coarse]
    for _ in range(min(steps // 150, 40) if resolved else 0):
        twins = random_twins(network, resolved, _TWIN_SIDE, rng)
        found = [_fibrils(network, twin.followed) for twin in twins]
        for own, other in ((0, 1), (1, 0)):
            fibrils, others = twins[own].upright(found[own]), twins[other].upright(found[other])
            confirmed, change = _compare(fibrils, others)
            verdicts.append((fibril_terms(found[own], twins[own].followed.intensity), confirmed))
            changes.append(change)
    fit_confidence(network.calibration[0], verdicts)
    _fit_tip_error(network.tip_error, np.vstack(changes))
    refit_angle_error(network, seed, min(steps // 100, 24))


def fit_confidence(coefficients: torch.Tensor, verdicts: Sequence[Verdicts]) -> None:
    """Fit the ``coefficients`` in place, if there are enough verdicts of both kinds."""
    real = np.concatenate([np.empty(0, bool), *(real for _, real in verdicts)])
    if min(real.sum(), (~real).sum()) >= _ENOUGH_FIBRILS:
        regression = LogisticRegression(fit_intercept=False, max_iter=500)
        fitted = regression.fit(np.vstack([terms for terms, _ in verdicts]), real).coef_[0]
        coefficients[: len(fitted)] = torch.from_numpy(fitted)


def _fit_tip_error(tip_error: torch.Tensor, changes: NDArray[np.float64]) -> None:
    """Fit it in place, so that 68% of the changes of length lie within the joint error."""
    change, scatter, step = changes.T
    if len(change) >= _ENOUGH_FIBRILS:
        tip_error.fill_(np.quantile(np.sqrt(np.maximum(change**2 - scatter**2, 0)) / step, 0.68))


def refit_angle_error(network: OrientedNetwork, seed: int, count: int) -> None:
    """Fit the powers of the angle error on ``count`` simulated scenes, whose true directions are smooth and exact."""
    terms, misses = [], []
    for index in range(count):
        rng = np.random.default_rng([seed, 4, index])
        layout, noise = ("sunspot", "canopy", "separate")[index % 3], rng.uniform(0.005, 0.05)
        scene = simulate_fibrils(shape=(256, 256), layout=layout, noise=noise, rng=rng)  # type: ignore[arg-type]
        prepared = prepare_map(scene.image, polarity="dark")
        curves = whole_fibrils(network, prepared, 0.5, "parametric", samples=_SAMPLES, seed=0).curves
        distance, nearest = KDTree(np.transpose([scene.points[axis].value for axis in "xy"])).query(curves.xy)
        miss = axial_difference(undoubled(curves["axis"]), scene.points["orientation"].value[nearest])
        # Every scene counts alike, or the crowded ones would decide.
        points = rng.permutation(np.flatnonzero(distance < 1.5))[:_POINTS_A_SCENE]
        terms.append(curves["angle_error_terms"][points])
        misses.append(np.log(np.abs(miss[points]).clip(1e-3)))
    if sum(map(len, misses)) >= _ENOUGH_POINTS:
        regression = QuantileRegressor(quantile=0.683, alpha=0, fit_intercept=False, solver="highs-ipm")
        network.angle_error_powers.copy_(
            torch.from_numpy(regression.fit(np.vstack(terms), np.concatenate(misses)).coef_)
        )


def judge_scene(network: OrientedNetwork, scene: Scene, disk_pixel: float | None = None) -> Verdicts:
    """Call a curve real if 70% of it lies on a true centre line. Those that may be unlabelled fibrils are left out."""
    followed = follow(network, scene.intensity, scene.valid, coarse_disk=disk_pixel is not None)
    fibrils, truth = _fibrils(network, followed), scene.truth
    distance, nearest = KDTree(truth.xy).query(fibrils.xy)
    on_truth = distance < np.append(np.maximum(truth["width"] / 3, 2), 0)[nearest]
    known = np.ones(len(fibrils), bool)
    if scene.doubt is not None and scene.certainty < 0.15:
        planted = on_truth & np.append(truth["exactness"] == 1, False)[nearest]
        known = (fibrils.mean(1.0 * (fibrils.at(scene.doubt) != 0)) < 0.1) | (fibrils.mean(1.0 * planted) >= 0.7)
    if disk_pixel is None:
        terms = fibril_terms(fibrils, scene.intensity)
    else:
        terms = disk_terms(fibrils, scene.intensity, scene.valid, disk_pixel, np.zeros(len(fibrils)))
    return terms[known], fibrils.mean(1.0 * on_truth)[known] >= 0.7


def _compare(fibrils: Curves, others: Curves) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """
    Tell which curves come back in a twin: one of its curves covers 70% of them, and is not much longer.

    Also returns a row for each that meets one: the change of its length, and the joint scatter and step of the two.
    """
    dense = resample(others, step=1)
    met = np.append(dense.owners, len(others))[nearest_alike(fibrils, dense, 0.25)]
    shared = np.zeros((len(fibrils), len(others) + 1))
    np.add.at(shared, (fibrils.owners, met), 1 / fibrils.sizes[fibrils.owners])
    shared[:, -1] = 0
    paired = shared.max(axis=1) >= 0.3
    one, other = fibrils.select(paired), others.select(shared.argmax(axis=1)[paired])
    scatter = np.hypot(*(each.properties["length_scatter"] for each in (one, other)))
    step = np.hypot(*(each.mean(step_length(each)) for each in (one, other)))
    same = (shared.max(axis=1) >= 0.7) & (0.7 * np.append(others.lengths, 0)[shared.argmax(axis=1)] < fibrils.lengths)
    return same, np.column_stack([one.lengths - other.lengths, scatter, step])


def traced_lines(network: OrientedNetwork, frame: Frame) -> NDArray[np.bool_]:
    """Return the centre lines that a network finds in a frame."""
    shape = tuple(round(side / frame.zoom) for side in frame.valid.shape)
    intensity, valid = resize_valid(frame.intensity.astype(np.float32), frame.valid, shape)
    fibrils = _fibrils(network, follow(network, intensity, valid))
    fibrils = fibrils.select(confidence(fibril_terms(fibrils, intensity), network.calibration.cpu().numpy()) >= 0.5)
    fibrils = fibrils.with_points(rescale(fibrils.points, *np.divide(shape, frame.valid.shape)[::-1]))
    lines = np.zeros(frame.valid.shape, bool)
    lines.flat[draw_curves(resample(fibrils, step=1), lines.shape, crossing=True)[0]] = True
    return lines


def _fibrils(network: OrientedNetwork, followed: Followed) -> Curves:
    return plausible(link(network, followed, samples=50), followed.intensity, followed.within, 0)
