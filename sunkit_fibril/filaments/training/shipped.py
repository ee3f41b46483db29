"""
Remake the shipped filament weights: ``python -m sunkit_fibril.filaments.training.shipped DATA OUTPUT``.

``DATA`` holds ``gong_clear`` and ``bbso_2015``, as the model card describes.
"""

import argparse
from datetime import datetime
from pathlib import Path

import numpy as np
import torch
from sunpy.map import GenericMap

from sunkit_fibril.filaments.network import FilamentModel, FilamentNetwork, write_model
from sunkit_fibril.filaments.prepare import prepare_disk
from sunkit_fibril.filaments.training.calibration import Sighted, calibrate
from sunkit_fibril.filaments.training.fit import fit
from sunkit_fibril.filaments.training.patches import PlantedPatches, background
from sunkit_fibril.io.atomic import check_writable
from sunkit_fibril.io.images import read_map

_STEPS = 5000


def _read(picture: Path) -> GenericMap:
    return read_map(picture, date=datetime.strptime("".join(filter(str.isdigit, picture.stem)), "%Y%m%d%H%M%S"))


def main() -> None:
    """Train from random weights, and save them as the training goes on."""
    parser = argparse.ArgumentParser(description="Remake the shipped filament weights.")
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    output = check_writable(arguments.output, overwrite=False)
    gong, bbso = (sorted(arguments.data.glob(pattern)) for pattern in ("gong_clear/*.jpeg", "bbso_2015/*_fl_*.jpg"))
    backgrounds = [background(prepare_disk(_read(picture))[1]) for picture in gong + bbso[::4]]
    torch.manual_seed(0)
    network = FilamentNetwork()

    def save(step: int, loss: float) -> None:
        write_model(output, FilamentModel(network))
        print(f"Step {step}: the loss is {loss:.4f}.", flush=True)

    fit(network, PlantedPatches(np.random.default_rng(0)), backgrounds, _STEPS, save)
    write_model(output, calibrate(network, [Sighted.of(network, _read(picture)) for picture in gong + bbso]))


if __name__ == "__main__":
    main()
