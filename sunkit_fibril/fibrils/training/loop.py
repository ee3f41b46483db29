"""The training loop, with its checkpoints."""

import copy
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sunkit_fibril._utils.errors import OutputExistsError
from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.rng import draw_seed
from sunkit_fibril.fibrils.metrics import fcfp, thicken
from sunkit_fibril.fibrils.network.building import Network
from sunkit_fibril.fibrils.network.inference import predict
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.symmetry import is_symmetric, symmetrise
from sunkit_fibril.fibrils.network.weights import StoredModel, read_model, write_model
from sunkit_fibril.fibrils.training.calibration import traced_lines
from sunkit_fibril.fibrils.training.recipes import RECIPES, BatchSource
from sunkit_fibril.fibrils.training.truth import Frame

_CHECKPOINT_SECONDS = 30
_VALIDATIONS = 5
_VALIDATION_SAMPLES = 8
# An untrained network has a loss of 1 to 10.
_DIVERGED = 100.0


class TrainingRun:
    """The state of one run. Each step draws from its own seed, so a checkpoint needs no random state."""

    def __init__(self, network: Network, settings: dict[str, Any], output: Path) -> None:
        self.network, self.settings = network, settings
        self.checkpoint = output.with_name(output.name + ".checkpoint")
        self.recipe = RECIPES[network.architecture]
        self.optimisers = self.recipe.optimisers(network, settings["learning_rate"])
        # Weights that start without the symmetry, as those of version 2 do, would be ruined by it.
        learning = [(name, weight) for name, weight in network.named_parameters() if weight.requires_grad]
        self.tied = learning if isinstance(network, OrientedNetwork) and is_symmetric(learning) else []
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
            raise OutputExistsError(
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
        saved, batches = -math.inf, self.recipe.batches(frames, self.settings["seed"])
        with progress_bar(steps, "Training", unit="step", initial=self.step) as bar:
            while True:
                due = time.monotonic() - saved > _CHECKPOINT_SECONDS or self.step in validated
                state = self._state() if due else None
                # Weights are saved, or returned, only once they have given a sound loss.
                loss = self._loss(batches)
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

    def _loss(self, batches: BatchSource) -> torch.Tensor:
        rng = np.random.default_rng([self.settings["seed"], self.step])
        device = next(self.network.parameters()).device
        batch = [torch.from_numpy(array).to(device) for array in batches(self.step)]
        generator = torch.Generator().manual_seed(draw_seed(rng))
        with torch.autocast(device.type, torch.bfloat16) if self.settings["bfloat16"] else nullcontext():
            loss = self.recipe.loss(self.network.train(), batch, generator)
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
        symmetrise((name, weight.grad) for name, weight in self.tied if weight.grad is not None)
        for optimiser in self.optimisers:
            share = self.recipe.schedule(self.step / self.settings["steps"])
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * share
            optimiser.step()
        symmetrise(self.tied)
        self.step += 1
        self.loss += (loss.item() - self.loss) / min(self.step, 100)

    def _score(self, frames: Sequence[Frame]) -> float:
        """Return the mean FCFP, in the labels' convention."""
        scores = []
        for frame in frames:
            if isinstance(self.network, OrientedNetwork):
                found = traced_lines(self.network, frame)
            else:
                contrast = frame.contrast.astype(np.float32)
                found = (
                    predict(self.network.eval(), contrast, frame.valid, samples=_VALIDATION_SAMPLES, seed=0)[0] >= 0.5
                )
            scores.append(fcfp(*(thicken(mask, origin="lower") for mask in (found, frame.centre_lines))))
        return float(np.mean(scores)) if scores else math.nan
