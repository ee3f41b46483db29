"""The Gaussian posterior of the weights with which the default network reads its stages."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from sunkit_fibril.data.simulate.grounds import mottling
from sunkit_fibril.data.simulate.layers import Plane, log_uniform
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork, read_stages
from sunkit_fibril.fibrils.network.views import PRESENCE, View, sample_view
from sunkit_fibril.fibrils.pyramid import local_contrast
from sunkit_fibril.fibrils.training.batches import Batches
from sunkit_fibril.fibrils.training.scenes import random_scene
from sunkit_fibril.fibrils.training.truth import Frame

# A ridge added to the second moments of the features, as a share of their mean.
_RIDGE = 1e-4
# The variance that the prior adds on training scenes, as a share of that of the Laplace approximation, and how strongly
# it favours the features that are the most unusual.
_PRIOR_SHARE, _PRIOR_POWER = 2.5, 2.0


@torch.no_grad()
def fit_posterior(network: OrientedNetwork, frames: Sequence[Frame], seed: int, count: int) -> None:
    """
    Set the Laplace approximation from ``count`` batches, widened along the features that only artefacts produce.

    The cells of a scene are far from independent, so their number would make it much too narrow. It is scaled instead
    to the network's disagreement with itself when a view is moved by a cell, which can come only from the weights.
    The widening is a prior, which says that the network should be unsure of what it was never taught.
    """
    device, batches = network.posterior.device, Batches(frames, seed)
    usual, unusual = torch.zeros((2, *network.posterior.shape), dtype=torch.float64)
    disagreement, total = 0.0, 1e-12
    for step in range(count):
        cells, targets, *_ = (torch.from_numpy(array).to(device) for array in batches(step))
        stages = network.stages(cells)
        logits = network.logits(stages)
        moved = network.logits(network.stages(cells.roll((1, 1), (1, 2)))).roll((-1, -1), (1, 2))
        curvature = logits.sigmoid() * (-logits).sigmoid() * (targets[..., PRESENCE, 1] > 0)
        usual += _second_moments(stages, curvature + 0.05 * (logits > 0))
        disagreement += float((curvature * (logits - moved).square()).sum()) / 2
        total += float(curvature.sum())

        rng = np.random.default_rng([seed, 3, step])
        stages = network.stages(torch.from_numpy(np.stack([_spoiled_view(frames, rng) for _ in range(2)])).to(device))
        unusual += _second_moments(stages, network.logits(stages).sigmoid())
    values, vectors = torch.linalg.eigh(usual / count)
    whitening = vectors / (values.clamp(min=0) + _RIDGE * values.mean() + 1e-12).sqrt()
    excess, directions = torch.linalg.eigh(whitening.T @ unusual @ whitening / count)
    prior = excess.clamp(min=1e-12) ** _PRIOR_POWER
    variances = (1 / len(prior) + _PRIOR_SHARE * prior / prior.sum()) * disagreement / total
    network.posterior.copy_(whitening @ directions * variances.sqrt())


def _second_moments(stages: list[Tensor], weights: Tensor) -> Tensor:
    """Return the weighted mean, over the cells that count, of the outer product of their features."""
    places = (weights > weights.max() / 20).nonzero(as_tuple=True)
    features = read_stages(stages, *places)
    return (features.T * weights[places] @ features / (weights[places].sum() + 1e-12)).cpu()


def _spoiled_view(frames: Sequence[Frame], rng: Generator) -> Plane:
    """Return the cells of a scene under fringes that are stronger than any in training, and run along them."""
    scene, along = random_scene(frames, rng), np.exp(1j * rng.uniform(0, np.pi))
    image, (y, x) = scene.intensity, np.indices(scene.valid.shape)
    across = ((x + 1j * y) / along * np.exp(1j * rng.uniform(-0.3, 0.3))).imag
    across += log_uniform(rng, 0.1, 20) * mottling(image.shape, rng, 100)
    wave = np.tanh(log_uniform(rng, 0.2, 3) * np.sin(2 * np.pi * across / log_uniform(rng, 4, 24)))
    texture = np.std((image - ndimage.uniform_filter(image, 15))[scene.valid])
    spoiled = (image + texture * log_uniform(rng, 1.2, 10) * wave / wave.std()).astype(np.float32)
    origin = complex(*image.shape[::-1]) / 2 - along * (96 + 96j)
    return sample_view(local_contrast(spoiled, scene.valid, 0), View(origin, along, 1j * along, 96, 48))
