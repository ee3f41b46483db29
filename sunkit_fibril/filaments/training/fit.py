"""The training loop."""

from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril.fibrils.training.recipes import ConvolutionMuon
from sunkit_fibril.filaments.network import FilamentNetwork
from sunkit_fibril.filaments.training.patches import PlantedPatches, TrainingDisk

_BATCH, _LEARNING_RATE, _STEPS_A_CHECKPOINT = 8, 0.015, 500


def fit(
    network: FilamentNetwork,
    patches: PlantedPatches,
    backgrounds: Sequence[TrainingDisk],
    steps: int,
    checkpoint: Callable[[int, float], None],
) -> None:
    """Train the network in place. Now and then, ``checkpoint`` is given the step and the recent mean loss."""
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    kernels, others = ([each for each in network.parameters() if (each.ndim == 4) == is_kernel] for is_kernel in (1, 0))
    optimisers = [ConvolutionMuon(kernels, _LEARNING_RATE), torch.optim.Adam(others, _LEARNING_RATE / 5)]
    recent = 0.0
    with progress_bar(steps, "Training", unit="step") as bar:
        for step in range(1, steps + 1):
            inputs, targets = map(torch.from_numpy, patches.batch(backgrounds, _BATCH))
            outputs = network(inputs.contiguous(memory_format=torch.channels_last))
            loss = functional.binary_cross_entropy_with_logits(
                outputs, targets.nan_to_num(), targets.isfinite().float()
            )
            network.zero_grad()
            loss.backward()
            for optimiser in optimisers:
                share = min(step / 50, 1, 1.4 * (1.01 - step / steps))
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * share
                optimiser.step()
            recent += (loss.item() - recent) / min(step, _STEPS_A_CHECKPOINT)
            bar.update()
            if step % _STEPS_A_CHECKPOINT == 0 or step == steps:
                checkpoint(step, recent)
    network.eval()
