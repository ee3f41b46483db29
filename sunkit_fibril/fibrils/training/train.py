"""Train a network on users' images, with validation and checkpoints."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.table import QTable
from sunpy.map import GenericMap

from sunkit_fibril._utils.rng import Rng, draw_seed
from sunkit_fibril.fibrils.network.building import Network, build_network, choose_device, on_device
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.weights import (
    SHIPPED_WEIGHTS,
    StoredModel,
    read_model,
    shipped_continuity,
    write_model,
)
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.fibrils.training.calibration import calibrate
from sunkit_fibril.fibrils.training.data import Label, make_frames, split_frames
from sunkit_fibril.fibrils.training.loop import TrainingRun
from sunkit_fibril.fibrils.training.recipes import RECIPES
from sunkit_fibril.fibrils.training.truth import Frame
from sunkit_fibril.io.atomic import check_writable


@dataclass(frozen=True)
class TrainingReport:
    """
    What `train` did.

    Attributes
    ----------
    model : `pathlib.Path`
        The model file, for ``trace_fibrils(..., model=)``.
    history : `~astropy.table.QTable`
        At five points of the run: the ``step``, the running ``loss``, and the mean ``fcfp`` of the held-out
        images, which is NaN if there are none.
    held_out : list of int
        The positions of the images that were used only for validation.

    Examples
    --------
    >>> import tempfile
    >>> import sunkit_fibril as sf
    >>> images = [sf.data.simulate_fibrils(shape=(64, 64), rng=seed).image for seed in range(2)]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = sf.train(images, output=f"{folder}/model.safetensors", width=4, steps=1)
    >>> report.held_out, report.history.colnames
    ([0], ['step', 'loss', 'fcfp'])
    """

    model: Path
    history: QTable
    held_out: list[int]


def train(
    images: Sequence[GenericMap | FibrilTracing] | FibrilTracing,
    labels: Sequence[Label] | None = None,
    *,
    output: str | os.PathLike[str],
    start: str | os.PathLike[str] | None = None,
    architecture: str | None = None,
    width: int | None = None,
    steps: int = 2000,
    learning_rate: float | None = None,
    validation: float = 0.1,
    polarity: str = "dark",
    bfloat16: bool = False,
    device: str | None = None,
    rng: Rng = 0,
    overwrite: bool = False,
) -> TrainingReport:
    """
    Train a model for `trace_fibrils`, from scratch or by fine-tuning.

    A checkpoint is kept beside ``output`` until the run ends. After an interruption, the same call goes on
    from it. On a CPU, it ends with the same weights as if it had not stopped.

    Parameters
    ----------
    images : sequence of `~sunpy.map.GenericMap` or `FibrilTracing`
        The images, in order of time. A tracing, such as one that you have edited, is its own label.
    labels : sequence of `~sunpy.map.GenericMap`, arrays or `FibrilTracing`, optional
        One for each image, on its pixels: 0 for the background and one other value for fibrils. Thick
        lines are thinned. By default the threshold tracer labels the images.
    output : path-like
        The model file to write.
    start : "shipped" or path-like, optional
        The model to fine-tune. By default training starts from random weights.
    architecture : {"default", "fibrilnet", "paper"}, optional
        The network to build, and with it the recipe: the one for whole fibrils, the one behind
        ``method="fibrilnet"``, or that of Jiang et al. (2021).
    width : int, optional
        The channels of its first level; by default 24, 32 and 64 for those three.
    steps : int, optional
        The number of batches to learn from.
    learning_rate : float, optional
        The highest learning rate; by default that of the recipe, which is lower for fine-tuning.
    validation : float, optional
        The share of the images to hold out, in contiguous blocks. A single image is never held out.
    polarity : {"dark", "bright"}, optional
        What the fibrils look like in ``images``.
    bfloat16 : bool, optional
        Compute in 16 bits. That is about twice as fast on processors built for it, and far slower on others.
    device : str, optional
        "cpu", "cuda" or "mps"; by default "cuda" if it is present, and otherwise "cpu".
    rng : int or `numpy.random.Generator`, optional
        The seed of the weights, patches and dropout.
    overwrite : bool, optional
        Replace an existing ``output``, and a checkpoint that was left by another run.

    Returns
    -------
    TrainingReport
        The file, and the scores on the held-out images.

    Examples
    --------
    >>> import tempfile
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(96, 96)).image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = sf.train([image], output=f"{folder}/model.safetensors", start="shipped", steps=1)
    ...     tracing = sf.trace_fibrils(image, model=report.model)
    >>> len(tracing.catalog) > 0
    True
    """
    output = check_writable(output, overwrite=overwrite)
    if not (isinstance(steps, int | np.integer) and steps > 0):
        raise ValueError(f"steps is {steps!r}; give a whole number above zero.")
    if learning_rate is not None and not learning_rate > 0:
        raise ValueError(f"learning_rate is {learning_rate!r}; give a number above zero.")
    if isinstance(images, GenericMap):
        raise TypeError("images is one Map; give a list of Maps, and a list of labels if there are any.")
    images = [images] if isinstance(images, FibrilTracing) else images
    seed, chosen_device = draw_seed(rng), choose_device(device)
    network, origin = _starting_network(start, architecture, width, seed)
    recipe = RECIPES[network.architecture]
    training, held_out = split_frames(len(images), validation)
    rate = learning_rate or (recipe.learning_rate if start is None else recipe.fine_tuning_rate)
    frames = make_frames(images, labels, polarity, like_labels=not isinstance(network, OrientedNetwork))
    settings = {
        "start": origin,
        "steps": int(steps),
        "learning_rate": float(rate),
        "seed": seed,
        "bfloat16": bool(bfloat16),
        "data": _digest(frames),
        "images": len(training),
        "held_out": held_out,
    }
    run = TrainingRun(on_device(network, chosen_device), settings, output)
    run.resume(discard=overwrite)
    learned = [frames[index] for index in training]
    run.finish(learned, [frames[index] for index in held_out])
    network = on_device(read_model(run.checkpoint).network, chosen_device)
    if isinstance(network, OrientedNetwork):
        calibrate(network, learned, seed, int(steps))
    write_model(output, StoredModel(network, {"training": settings, "history": run.history}, {}), overwrite=overwrite)
    run.checkpoint.unlink()
    return TrainingReport(output, QTable(rows=run.history, names=["step", "loss", "fcfp"]), held_out)


def _starting_network(
    start: str | os.PathLike[str] | None, architecture: str | None, width: int | None, seed: int
) -> tuple[Network, str]:
    """Return the network, and a note of where its weights come from."""
    if start is None:
        network = build_network(architecture or "default", width, seed)
        if isinstance(network, OrientedNetwork):
            network.load_state_dict(shipped_continuity(), strict=False)
        return network, f"random {network.architecture} {network.width}"
    shipped = SHIPPED_WEIGHTS.get(architecture or "default")
    network, description, _ = read_model(shipped if start == "shipped" else start)
    if architecture not in (None, network.architecture) or width not in (None, network.width):
        raise ValueError(
            f"start is a {network.architecture!r} network of width {network.width}, which fine-tuning cannot change. "
            "Leave out architecture and width, or start."
        )
    return network, description["checksum"]


def _digest(frames: Sequence[Frame]) -> str:
    digest = hashlib.sha256()
    for frame in frames:
        digest.update(frame.intensity.tobytes() + np.packbits(frame.centre_lines).tobytes())
    return digest.hexdigest()
