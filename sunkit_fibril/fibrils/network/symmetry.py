"""
Tie the default network's weights, so that a view that is mirrored or reversed gives the same fibrils.

A flip of the view flips every kernel and exchanges some channels (Cohen & Welling 2016). Weights that this leaves
unchanged give flipped outputs, and cost no more to use than any others.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from sunkit_fibril.fibrils.network.views import ANGLE, CELL_COLUMNS, CELL_ROWS, OFFSET

# The axes of a kernel that the two flips reverse.
_MIRROR, _REVERSAL = -2, -1
# Of every eight channels, four are the copies of a feature with no symmetry, two are mirror images, and two are even.
_EXCHANGES = {_MIRROR: (2, 3, 0, 1, 5, 4, 6, 7), _REVERSAL: (1, 0, 3, 2, 4, 5, 6, 7)}
_ODD_OUTPUTS = {_MIRROR: [OFFSET, ANGLE], _REVERSAL: [ANGLE]}


@torch.no_grad()
def symmetrise(tensors: Iterable[tuple[str, Tensor]]) -> None:
    """Average the named weights, or their gradients, with their flipped copies, in place."""
    for name, tensor in tensors:
        for axis in (_MIRROR, _REVERSAL):
            tensor.lerp_(_flipped(name, tensor, axis), 0.5)


def is_symmetric(tensors: Iterable[tuple[str, Tensor]]) -> bool:
    """Tell whether the named weights are tied."""
    return all(torch.allclose(tensor, _flipped(name, tensor, _MIRROR), atol=1e-6) for name, tensor in tensors)


def _flipped(name: str, tensor: Tensor, axis: int) -> Tensor:
    if name.startswith("head."):
        flipped = tensor.clone()
        flipped[_ODD_OUTPUTS[axis]] *= -1
    else:
        flipped = tensor[_exchanged(len(tensor), axis)]
    if name == "stem.weight":
        flipped = flipped[:, torch.arange(tensor.shape[1]).view(CELL_ROWS, CELL_COLUMNS).flip(axis).flatten()]
    elif name == "line_stem.weight":
        flipped = flipped.flip(1)
    elif tensor.ndim > 1:
        flipped = flipped[:, _exchanged(tensor.shape[1], axis)]
    return flipped.flip(axis) if tensor.ndim == 4 else flipped


def _exchanged(count: int, axis: int) -> Tensor:
    channels = torch.arange(count)
    groups = channels[: count // 8 * 8].view(-1, 8)
    groups.copy_(groups[:, _EXCHANGES[axis]])
    return channels
