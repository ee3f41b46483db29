"""The network that marks filaments on the flattened disk."""

import json
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from sunkit_fibril.io.atomic import atomic_write

SHIPPED_MODEL = Path(__file__).resolve().parents[1] / "data" / "weights" / "filaments.safetensors"
_KEY, _FORMAT_VERSION = "sunkit_fibril", 1
#: The outputs: the logits of lying in a filament, and of lying on a spine or in a gap of one.
AREA, CHANNEL = range(2)
_WIDTHS = (24, 40, 56, 64)
_STRIDE = 2 ** len(_WIDTHS)


class FilamentNetwork(nn.Module):
    """A residual U-Net whose finest stage has cells of 2 by 2 pixels."""

    def __init__(self) -> None:
        super().__init__()
        self.downs = nn.ModuleList(
            [_layer(2, _WIDTHS[0], 6, 2), *(_layer(fine, coarse, 2, 2) for fine, coarse in pairwise(_WIDTHS))]
        )
        self.encoders = nn.ModuleList(_layer(width, width, 3) for width in _WIDTHS)
        self.decoders = nn.ModuleList(_layer(width, width, 3) for width in _WIDTHS)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(_WIDTHS))
        self.head = nn.ConvTranspose2d(_WIDTHS[0], 2, 4, 2, padding=1)
        self.get_parameter("head.bias").data.fill_(-3)

    def forward(self, features: Tensor) -> Tensor:
        """Return the outputs for a batch of `network_input`, whose sides are multiples of 16."""
        stages = []
        for down, encoder in zip(self.downs, self.encoders, strict=True):
            features = down(features)
            stages.append(features := features + encoder(features))
        for level in reversed(range(len(stages))):
            if level < len(self.ups):
                features = self.ups[level](features) + stages[level]
            features = features + self.decoders[level](features)
        return self.head(features)


class FilamentModel(NamedTuple):
    """A network, and the numbers that were fitted to the agreement of its results between frames."""

    network: FilamentNetwork
    #: The coefficients that turn the ``evidence`` of a candidate into the logit of its confidence.
    confidence: tuple[float, ...] = ()
    #: The logit of being dextral, for each unit of bearing.
    chirality: float = 0.0


def _layer(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=(side - stride) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def network_input(
    signal: NDArray[np.floating], valid: NDArray[np.bool_], radius: NDArray[np.floating]
) -> NDArray[np.float32]:
    """Stack the contrast, given in units of the quiet Sun's texture, and mu. Both are 0 where nothing is seen."""
    return (np.stack([np.arcsinh(signal / 3), np.sqrt(np.maximum(1 - radius**2, 0))]) * valid).astype(np.float32)


def predict(network: FilamentNetwork, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the probabilities for the image and for its mirror image, with axes (view, output, row, column)."""
    seen = np.nonzero(inputs[1].any(axis=1))[0], np.nonzero(inputs[1].any(axis=0))[0]
    box: tuple[Any, ...] = (..., *(slice(each[0], each[-1] + 1) for each in seen))
    image, views = torch.from_numpy(inputs[box])[None], np.zeros((2, *inputs.shape), np.float32)
    rows, columns = image.shape[2:]
    with torch.inference_mode():
        for view, axes in zip(views, ([], [3]), strict=True):
            # Padding after the reflection gives a mirrored image exactly the mirrored result.
            padded = functional.pad(image.flip(axes), (0, -columns % _STRIDE, 0, -rows % _STRIDE))
            outputs = network(padded.contiguous(memory_format=torch.channels_last))
            view[box] = outputs[..., :rows, :columns].flip(axes).sigmoid()[0].numpy()
    return views


def write_model(path: Path, model: FilamentModel) -> None:
    """Write a model as safetensors, in place of any earlier file."""
    tensors = {name: value.contiguous() for name, value in model.network.state_dict().items()}
    description = {"format": _FORMAT_VERSION, "confidence": model.confidence, "chirality": model.chirality}
    with atomic_write(path, overwrite=True) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {_KEY: json.dumps(description)}))


@cache
def read_model(path: Path = SHIPPED_MODEL) -> FilamentModel:
    """Return a model that is ready to predict."""
    with torch.random.fork_rng(devices=[]):
        network = FilamentNetwork()
    try:
        with safetensors.safe_open(path, "pt") as opened:
            description = json.loads(opened.metadata()[_KEY])
            network.load_state_dict({name: opened.get_tensor(name) for name in opened.offset_keys()})
    except safetensors.SafetensorError as error:
        raise OSError(f"The weights in {str(path)!r} are damaged ({error}). Reinstall sunkit_fibril.") from None
    network = network.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return FilamentModel(network, tuple(description["confidence"]), description["chirality"])
