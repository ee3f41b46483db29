"""
Remake the shipped filament weights: ``python -m sunkit_fibril.filaments.training.shipped DATA OUTPUT``.

``DATA`` holds ``gong_clear``, ``gong_spoiled`` and ``bbso_2015``, as the model card describes.
"""

import argparse
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import torch
from sunpy.map import GenericMap
from torch.nn.functional import binary_cross_entropy_with_logits

from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril.fibrils.training.recipes import ConvolutionMuon
from sunkit_fibril.filaments.network import FilamentNetwork, write_model
from sunkit_fibril.filaments.prepare import prepare_disk
from sunkit_fibril.filaments.training.calibration import calibrate
from sunkit_fibril.filaments.training.patches import PlantedPatches, TrainingDisk, background
from sunkit_fibril.io.atomic import check_writable
from sunkit_fibril.io.images import read_map

# Parts of the pictures' names. The backgrounds leave out every picture that is scored against people's outlines.
_BACKGROUNDS = (
    *("20110123174914Mh", "20110408083214Th", "20110213153654Bh", "20120801124334Ch", "20150109162854Bh"),
    *("20150604093554Uh", "fl_20150801_174814", "fl_20150802_205945", "fl_20150803_163243", "fl_20150805_214732"),
)
_SERIES = ("2011042[45]", "20110509", "2011051[01]", "2011061[567]", "fl_201508")
_BATCH, _LEARNING_RATE, _MOST_SHAPES = 8, 0.015, 3000


def _read(data: Path, names: Sequence[str]) -> list[GenericMap]:
    pictures = [sorted(data.glob(f"*/*{name}*.jp*g")) for name in names]
    if not all(pictures):
        raise FileNotFoundError(f"No folder in {str(data)!r} holds a picture named *{names[pictures.index([])]}*.")
    return [
        read_map(picture, date=datetime.strptime("".join(filter(str.isdigit, picture.stem)), "%Y%m%d%H%M%S"))
        for each in pictures
        for picture in each
    ]


def _train(backgrounds: Sequence[TrainingDisk], steps: int) -> FilamentNetwork:
    torch.manual_seed(0)
    network = FilamentNetwork().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    patches = PlantedPatches(np.random.default_rng(0), min(steps, _MOST_SHAPES))
    kernels, others = ([each for each in network.parameters() if (each.ndim == 4) == is_kernel] for is_kernel in (1, 0))
    optimisers = [ConvolutionMuon(kernels, _LEARNING_RATE), torch.optim.Adam(others, _LEARNING_RATE / 5)]
    with progress_bar(steps, "Training", unit="step") as bar:
        for step in range(1, steps + 1):
            inputs, targets = map(torch.from_numpy, patches.batch(backgrounds, _BATCH))
            outputs = network(inputs.contiguous(memory_format=torch.channels_last))
            network.zero_grad()
            binary_cross_entropy_with_logits(outputs, targets.nan_to_num(), targets.isfinite().float()).backward()
            for optimiser in optimisers:
                share = min(step / 50, 1, 1.4 * (1.01 - step / steps))
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * share
                optimiser.step()
            bar.update()
    return network.eval()


def main() -> None:
    """Train from random weights, calibrate, and save."""
    parser = argparse.ArgumentParser(description="Remake the shipped filament weights.")
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=4500)
    arguments = parser.parse_args()
    output, series = check_writable(arguments.output, overwrite=False), _read(arguments.data, _SERIES)
    backgrounds = [background(prepare_disk(smap)[1]) for smap in _read(arguments.data, _BACKGROUNDS)]
    write_model(output, calibrate(_train(backgrounds, arguments.steps), series))


if __name__ == "__main__":
    main()
