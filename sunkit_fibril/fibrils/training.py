"""Train a network on users' images, with validation and checkpoints."""

import copy
import hashlib
import math
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from astropy.table import QTable
from numpy.typing import ArrayLike
from sunpy.map import GenericMap

from sunkit_fibril._progress import progress_bar
from sunkit_fibril._seeds import Rng, draw_seed
from sunkit_fibril.fibrils.dataset import make_frames, split_frames
from sunkit_fibril.fibrils.inference import choose_device, predict
from sunkit_fibril.fibrils.metrics import fcfp, thicken
from sunkit_fibril.fibrils.network import BayesianNetwork, build_network
from sunkit_fibril.fibrils.patches import Frame
from sunkit_fibril.fibrils.recipes import RECIPES
from sunkit_fibril.fibrils.weights import StoredModel, on_device, read_model, write_model
from sunkit_fibril.io.atomic import check_writable

_CHECKPOINT_SECONDS = 30
_VALIDATIONS = 5
_VALIDATION_SAMPLES = 8
# An untrained network has a loss near 1.
_DIVERGED = 100.0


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
    images: Sequence[GenericMap],
    labels: Sequence[GenericMap | ArrayLike] | None = None,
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
    from it, and ends with the same weights as if it had not stopped.

    Parameters
    ----------
    images : sequence of `~sunpy.map.GenericMap`
        The images, in order of time.
    labels : sequence of `~sunpy.map.GenericMap` or arrays, optional
        One for each image, on its pixels: 0 for the background and one other value for fibrils. Thick
        lines are thinned. By default the threshold tracer labels the images.
    output : path-like
        The model file to write.
    start : "shipped" or path-like, optional
        The model to fine-tune. By default training starts from random weights.
    architecture : {"default", "paper"}, optional
        The network to build, and with it the recipe: ours, or that of Jiang et al. (2021).
    width : int, optional
        The channels of its first level; 32 for the default network and 64 for the paper's.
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
        "cpu", "cuda" or "mps"; by default the best one present.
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
    seed, chosen_device = draw_seed(rng), choose_device(device)
    network, origin = _starting_network(start, architecture, width, seed)
    recipe = RECIPES[network.architecture]
    training, held_out = split_frames(len(images), validation)
    frames = make_frames(images, labels, polarity)
    settings = {
        "start": origin,
        "steps": int(steps),
        "learning_rate": float(learning_rate or (recipe.learning_rate if start is None else recipe.fine_tuning_rate)),
        "seed": seed,
        "bfloat16": bool(bfloat16),
        "data": _digest(frames),
        "images": len(training),
        "held_out": held_out,
    }
    run = _Run(on_device(network, chosen_device), settings, output.with_name(output.name + ".checkpoint"))
    run.resume(discard=overwrite)
    run.finish([frames[index] for index in training], [frames[index] for index in held_out])
    trained = StoredModel(read_model(run.checkpoint).network, {"training": settings, "history": run.history}, {})
    write_model(output, trained, overwrite=overwrite)
    run.checkpoint.unlink()
    return TrainingReport(output, QTable(rows=run.history, names=["step", "loss", "fcfp"]), held_out)


def _starting_network(
    start: str | os.PathLike[str] | None, architecture: str | None, width: int | None, seed: int
) -> tuple[BayesianNetwork, str]:
    """Return the network, and a note of where its weights come from."""
    if start is None:
        network = build_network(architecture or "default", width, seed)
        return network, f"random {network.architecture} {network.width}"
    network, description, _ = read_model(None if start == "shipped" else start)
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


class _Run:
    """The state of one run. Each step draws from its own seed, so a checkpoint needs no random state."""

    def __init__(self, network: BayesianNetwork, settings: dict[str, Any], checkpoint: Path) -> None:
        self.network, self.settings, self.checkpoint = network, settings, checkpoint
        self.recipe = RECIPES[network.architecture]
        self.optimisers = self.recipe.optimisers(network, settings["learning_rate"])
        self.step, self.loss = 0, 0.0
        self.history: list[list[float]] = []

    def resume(self, *, discard: bool) -> None:
        """Go on from this run's checkpoint, if there is one."""
        if not self.checkpoint.exists():
            return
        network, description, tensors = read_model(self.checkpoint)
        if description.get("training") != self.settings:
            if discard:
                return
            raise FileExistsError(
                f"The checkpoint {str(self.checkpoint)!r} is from a run with other images or options. Repeat that "
                "run to finish it, choose another output, or pass overwrite=True."
            )
        self.network.load_state_dict(network.state_dict())
        self.step, self.loss, self.history = description["step"], description["loss"], description["history"]
        states = [optimiser.state_dict() for optimiser in self.optimisers]
        for key, tensor in tensors.items():
            index, weight, name = key.split(".")
            states[int(index)]["state"].setdefault(int(weight), {})[name] = tensor
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)

    def _state(self) -> StoredModel:
        """Return a checkpoint, which is also a model that can trace. A pass changes the network, hence the copy."""
        tensors = {
            f"{index}.{weight}.{name}": tensor
            for index, optimiser in enumerate(self.optimisers)
            for weight, state in optimiser.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        description = {"training": self.settings, "step": self.step, "loss": self.loss, "history": self.history}
        return StoredModel(copy.deepcopy(self.network), description, tensors)

    def finish(self, frames: Sequence[Frame], held_out: Sequence[Frame]) -> None:
        """Take the steps that remain."""
        steps = self.settings["steps"]
        validated = {math.ceil(steps * part / _VALIDATIONS) for part in range(1, _VALIDATIONS + 1)}
        saved = -math.inf
        with progress_bar(steps, "Training", unit="step", initial=self.step) as bar:
            while True:
                due = time.monotonic() - saved > _CHECKPOINT_SECONDS or self.step in validated
                state = self._state() if due else None
                # Weights are saved, or returned, only once they have given a sound loss.
                loss = self._loss(frames)
                if state:
                    write_model(self.checkpoint, state, overwrite=True)
                    saved = time.monotonic()
                if self.step == steps:
                    return
                self._descend(loss)
                if self.step in validated:
                    self.history.append([self.step, self.loss, self._score(held_out)])
                    bar.set_postfix(loss=self.loss, fcfp=self.history[-1][-1], refresh=False)
                bar.update()

    def _loss(self, frames: Sequence[Frame]) -> torch.Tensor:
        rng = np.random.default_rng([self.settings["seed"], self.step])
        device = next(self.network.parameters()).device
        darkness, known, target = torch.from_numpy(self.recipe.batch(frames, rng)).to(device)
        generator = torch.Generator().manual_seed(draw_seed(rng))
        with torch.autocast(device.type, torch.bfloat16) if self.settings["bfloat16"] else nullcontext():
            logits = self.network.train()(darkness, known, generator)
        loss = self.recipe.loss(logits.float(), target)
        if not loss.item() < _DIVERGED:
            raise FloatingPointError(
                f"Training diverged at step {self.step}: the loss is {loss.item():.3g}. The last good weights are in "
                f"{str(self.checkpoint)!r}; pass that as start, with a learning_rate below "
                f"{self.settings['learning_rate']:g}."
            )
        return loss

    def _descend(self, loss: torch.Tensor) -> None:
        self.network.zero_grad()
        loss.backward()
        for optimiser in self.optimisers:
            share = self.recipe.schedule(self.step / self.settings["steps"])
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * share
            optimiser.step()
        self.step += 1
        self.loss += (loss.item() - self.loss) / min(self.step, 100)

    def _score(self, frames: Sequence[Frame]) -> float:
        """Return the mean FCFP, in the labels' convention."""
        scores = []
        for frame in frames:
            darkness = frame.darkness.astype(np.float32)
            probability = predict(self.network.eval(), darkness, frame.known, samples=_VALIDATION_SAMPLES, seed=0)[0]
            scores.append(fcfp(*(thicken(mask, origin="lower") for mask in (probability >= 0.5, frame.centre_lines))))
        return float(np.mean(scores)) if scores else math.nan
