"""Model files: a network's weights in the safetensors format, which cannot run code."""

import hashlib
import json
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch

from sunkit_fibril import __version__
from sunkit_fibril.fibrils.centrelines.angle_error import DEFAULT_POWERS
from sunkit_fibril.fibrils.network.building import Network, build_network, on_device
from sunkit_fibril.io.atomic import atomic_write

_SHIPPED = Path(__file__).resolve().parents[2] / "data" / "weights"
#: The model file of each architecture that comes with the package.
SHIPPED_WEIGHTS = {"default": _SHIPPED / "whole_fibrils.safetensors", "fibrilnet": _SHIPPED / "fibrilnet.safetensors"}
FORMAT_VERSION = 3
_KEY = "sunkit_fibril"
_NETWORK = "network."


class StoredModel(NamedTuple):
    """The content of a model file. A checkpoint is a model file with the optimiser's ``state``."""

    network: Network
    description: dict[str, Any]
    state: dict[str, torch.Tensor]


def write_model(path: Path, model: StoredModel, *, overwrite: bool) -> None:
    """Write a model file atomically."""
    network = model.network
    tensors = {_NETWORK + name: value for name, value in network.state_dict().items()} | model.state
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    description = model.description | {
        "format": FORMAT_VERSION,
        "version": __version__,
        "architecture": network.architecture,
        "width": network.width,
        "checksum": _checksum(tensors),
    }
    with atomic_write(path, overwrite=overwrite) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, {_KEY: json.dumps(description)}))


def read_model(path: str | os.PathLike[str] | None) -> StoredModel:
    """Read a model file, or the shipped one, and check that it is whole."""
    file = _model_file(path)
    remedy = "Reinstall sunkit_fibril." if file.parent == _SHIPPED else "Copy it again, or make one with train."
    damaged = f"The weights in {str(file)!r} are damaged, or are not a sunkit_fibril model"
    try:
        with safetensors.safe_open(file, "pt") as opened:
            description = json.loads(opened.metadata()[_KEY])
            # Without copies the file would stay mapped, and Windows could not replace a checkpoint.
            tensors = {name: opened.get_tensor(name).clone() for name in opened.offset_keys()}
        version, checksum = int(description["format"]), description["checksum"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{damaged} ({error}). {remedy}") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{str(file)!r} is in version {version} of the model format; upgrade sunkit_fibril.")
    if checksum != _checksum(tensors):
        raise ValueError(f"{damaged} (the checksum is wrong). {remedy}")
    if version == 1 and description["architecture"] == "default":
        description["architecture"] = "fibrilnet"
    if version < 3 and description["architecture"] == "default":
        tensors[_NETWORK + "angle_error_powers"] = torch.tensor(DEFAULT_POWERS)
        # The old confidence was for curves that no continuity network had judged.
        description["former_calibration"] = tensors[_NETWORK + "calibration"].tolist()
        tensors |= {_NETWORK + name: value for name, value in shipped_continuity().items()}
    network = build_network(description["architecture"], description["width"])
    names = [name for name in tensors if name.startswith(_NETWORK)]
    try:
        network.load_state_dict({name.removeprefix(_NETWORK): tensors.pop(name) for name in names})
    except RuntimeError:
        raise ValueError(f"{damaged} (they do not fit its architecture). {remedy}") from None
    return StoredModel(network, description, tensors)


def shipped_continuity() -> dict[str, torch.Tensor]:
    """Return the shipped continuity network and what is fitted to it, which serve with any default network."""
    tensors = read_model(None).network.state_dict()
    return {name: tensors[name] for name in tensors if name.startswith(("continuity.", "calibration", "tip_error"))}


def load_network(path: str | os.PathLike[str] | None, device: torch.device) -> tuple[Network, str]:
    """Return a network that is ready to predict, and a name that identifies its weights. A file is read once."""
    file = _model_file(path)
    status = file.stat()
    return _load_network(file, device, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=4)
def _load_network(file: Path, device: torch.device, revision: tuple[int, ...]) -> tuple[Network, str]:
    network, description, _ = read_model(file)
    network.eval().requires_grad_(False)
    return on_device(network, device), f"{network.architecture}-{description['checksum'][:12]}"


def _model_file(path: str | os.PathLike[str] | None) -> Path:
    file = SHIPPED_WEIGHTS["default"] if path is None else Path(path).expanduser().resolve()
    if not file.is_file():
        raise FileNotFoundError(f"There is no model file {str(file)!r}; give the path of one that train wrote.")
    return file


def _checksum(tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
