"""How each architecture is trained: its patches, loss, optimiser and learning rate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d

from sunkit_fibril.data.simulate.layers import Plane
from sunkit_fibril.fibrils.training.batches import Batches, view_loss
from sunkit_fibril.fibrils.training.patches import fibrilnet_batch, paper_batch
from sunkit_fibril.fibrils.training.truth import Frame

#: The arrays of the batch for a step.
BatchSource = Callable[[int], Sequence[Plane]]


class Recipe(NamedTuple):
    """The choices of a training run. ``schedule`` maps the share of the steps done to a share of the rate."""

    #: From the frames and the seed of the run.
    batches: Callable[[Sequence[Frame], int], BatchSource]
    loss: Callable[[nn.Module, Sequence[Tensor], torch.Generator], Tensor]
    optimisers: Callable[[nn.Module, float], list[torch.optim.Optimizer]]
    schedule: Callable[[float], float]
    learning_rate: float
    fine_tuning_rate: float


class ConvolutionMuon(torch.optim.Optimizer):
    """Muon, momentum with orthogonalised updates, for convolution kernels; torch's own takes only matrices."""

    def __init__(self, kernels: Sequence[Tensor], rate: float) -> None:
        super().__init__(kernels, {"lr": rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update the kernels."""
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            update = kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.08), 0.92).flatten(1)
            update = update / (update.norm() + 1e-12)
            # Newton-Schulz steps bring all singular values close to 1.
            for _ in range(5):
                gram = update @ update.T
                update = torch.addmm(
                    update, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            kernel.mul_(1 - 0.02 * group["lr"]).add_(update.view(kernel.shape), alpha=-group["lr"])


def _muon_and_adam(network: nn.Module, rate: float) -> list[torch.optim.Optimizer]:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    kernels, others = [each for each in weights if each.ndim == 4], [each for each in weights if each.ndim != 4]
    return [ConvolutionMuon(kernels, rate), torch.optim.Adam(others, rate / 5)]


def _falling_rate(done: float) -> float:
    return min(0.1 + done / 0.02, 1.0 - done)


def _patches(batch: Callable[[Sequence[Frame], Generator], Plane]) -> Callable[[Sequence[Frame], int], BatchSource]:
    return lambda frames, seed: lambda step: list(batch(frames, np.random.default_rng([seed, step])))


def _paper_loss(network: nn.Module, batch: Sequence[Tensor], generator: torch.Generator) -> Tensor:
    contrast, valid, target = batch
    return binary_cross_entropy_with_logits(network(contrast, valid, generator).float(), target)


def _fibrilnet_loss(network: nn.Module, batch: Sequence[Tensor], generator: torch.Generator) -> Tensor:
    """Add the cross-entropy of lines thickened 2 x 2, which forgives the choice between two adjacent pixels."""
    contrast, valid, target = batch
    logits = network(contrast, valid, generator).float()
    thick = binary_cross_entropy_with_logits(max_pool2d(logits, 2, 1), max_pool2d(target, 2, 1))
    return binary_cross_entropy_with_logits(logits, target) + thick / 2


RECIPES = {
    "default": Recipe(Batches, view_loss, _muon_and_adam, _falling_rate, learning_rate=0.009, fine_tuning_rate=0.0015),
    "fibrilnet": Recipe(
        _patches(fibrilnet_batch),
        _fibrilnet_loss,
        _muon_and_adam,
        _falling_rate,
        learning_rate=0.02,
        fine_tuning_rate=0.003,
    ),
    "paper": Recipe(
        _patches(paper_batch),
        _paper_loss,
        optimisers=lambda network, rate: [torch.optim.Adam(network.parameters(), rate)],
        schedule=lambda done: 1.0,
        learning_rate=1e-4,
        fine_tuning_rate=1e-4,
    ),
}
