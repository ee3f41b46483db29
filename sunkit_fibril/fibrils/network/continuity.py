"""A small network that reads the strip along a curve, and says where it is on a fibril and where that goes on."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.centrelines.strips import CHANNELS, SIDED_CHANNELS, straighten
from sunkit_fibril.fibrils.pyramid import Level

_FEATURES, _DILATIONS = 12, (1, 2, 3, 6, 1)
#: The steps to either side that bear on the outputs at one.
REACH = 2 + sum(_DILATIONS)


class ContinuityNetwork(nn.Module):
    """
    Residual convolutions along a strip. They give the same answer if it is reversed or mirrored.

    Each feature has four copies, one for each of those flips, whose weights are flipped likewise (Cohen & Welling
    2016). Bit 0 of the number of a copy is the reversal, and bit 1 the mirror.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(CHANNELS, _FEATURES, (1, 5))
        self.layers = nn.ModuleList(nn.Conv2d(4 * _FEATURES, _FEATURES, (1, 3)) for _ in _DILATIONS)
        self.head = nn.Linear(_FEATURES, 2)

    def forward(self, channels: Tensor, filled: Tensor) -> Tensor:
        """Return the logits that a step is on a fibril and that this is one on both sides, as (strip, step, 2)."""
        sided, plain = self.stem.weight.split(SIDED_CHANNELS, dim=1)
        mirrors = [self.stem.weight, torch.cat([sided.flip(1), plain], dim=1)]
        filled = filled[:, None, None].to(channels)
        features = channels[:, None].permute(0, 3, 1, 2)
        features = _convolve(features, [mirrors[copy // 2] for copy in range(4)], self.stem, 1).relu_() * filled
        for layer, dilation in zip(self.layers, _DILATIONS, strict=True):
            parts = layer.get_parameter("weight").chunk(4, dim=1)
            weights = [torch.cat([parts[copy ^ other] for other in range(4)], dim=1) for copy in range(4)]
            features = _convolve(features, weights, layer, dilation).add_(features).relu_() * filled
        return functional.linear(features[:, :, 0].mT, self.head.weight.repeat(1, 4), self.head.bias)

    @torch.inference_mode()
    def logits(self, curves: Curves, levels: list[Level]) -> NDArray[np.float32]:
        """Return the two outputs at each point of curves that are `in_steps`."""
        outputs = [np.empty((0, 2), np.float32)]
        for *inputs, steps in (straighten(batch, levels) for batch in curves.batches() if batch):
            read = self(*(torch.from_numpy(each[None]).to(self.head.weight.device) for each in inputs))
            outputs.append(read[0].cpu().numpy()[steps])
        return np.concatenate(outputs)


def _convolve(features: Tensor, weights: list[Tensor], layer: nn.Module, dilation: int) -> Tensor:
    weight = torch.cat([each.flip(3) if copy % 2 else each for copy, each in enumerate(weights)])
    padding = (0, weight.shape[3] // 2 * dilation)
    return functional.conv2d(features, weight, layer.get_parameter("bias").repeat(4), 1, padding, (1, dilation))
