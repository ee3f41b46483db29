"""Monte Carlo prediction over an image of any size, tile by tile."""

import math
from itertools import pairwise, product

import numpy as np
import torch
from numpy.typing import NDArray

from sunkit_fibril._progress import progress_bar
from sunkit_fibril.fibrils.network import BayesianNetwork

# The longest side of a tile. Larger layers would be allocated afresh each time, at more cost than the overlap.
_TILE = 480


def choose_device(device: str | torch.device | None) -> torch.device:
    """Return the device asked for, or else the best one present."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device is None:
        return torch.device(next(kind for kind, available in present.items() if available))
    kind, _, index = str(device).partition(":")
    if not present.get(kind) or (index and not (index.isdigit() and int(index) < max(torch.cuda.device_count(), 1))):
        choices = [kind for kind, available in present.items() if available]
        raise ValueError(f"device is {device!r}, which this machine does not have; choose one of {choices}.")
    return torch.device(device)


def predict(
    network: BayesianNetwork, darkness: NDArray[np.float32], known: NDArray[np.bool_], *, samples: int, seed: int
) -> NDArray[np.float32]:
    """Return the mean and the variance of the sampled probabilities, stacked."""
    rows, columns = darkness.shape
    padding = [(0, -size % network.stride) for size in darkness.shape]
    darkness, known = np.pad(darkness, padding), np.pad(known, padding)
    result = np.zeros((2, *darkness.shape), np.float32)
    device = next(network.parameters()).device
    tiles = list(product(*(_tiles(size, network) for size in darkness.shape)))
    with torch.inference_mode(), progress_bar(len(tiles), "Tracing", unit="tile") as bar:
        for tile in tiles:
            outer, inner, window = zip(*tile, strict=True)
            if known[inner].any():
                inputs = (torch.from_numpy(plane[outer][None]).to(device, torch.float32) for plane in (darkness, known))
                mean, square = network.moments(*inputs, window, samples, seed).cpu().numpy()  # type: ignore[call-arg]
                result[0][inner], result[1][inner] = mean, square - mean * mean
            bar.update()
    return np.clip(result[:, :rows, :columns], 0, 1)


def _tiles(size: int, network: BayesianNetwork) -> list[tuple[slice, slice, slice]]:
    """Cut one axis. Each tile is what the network reads, what it gives, and the second within the first."""
    reach, stride = network.reach, network.stride
    count = max(1, math.ceil((size - 2 * reach) / (_TILE - 2 * reach)))
    cuts = [reach + round(index * (size - 2 * reach) / count / stride) * stride for index in range(1, count)]
    tiles = []
    for start, stop in pairwise([0, *cuts, size]):
        first = max(start - reach, 0)
        tiles.append((slice(first, min(stop + reach, size)), slice(start, stop), slice(start - first, stop - first)))
    return tiles
