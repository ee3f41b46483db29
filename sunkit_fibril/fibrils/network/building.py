"""Make a network of any architecture, and put it on a device."""

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import torch

from sunkit_fibril.fibrils.network.fibrilnet import PaperNetwork, PixelNetwork, SmallNetwork
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork

Network = OrientedNetwork | PixelNetwork
Kind = TypeVar("Kind", bound=Network)

ARCHITECTURES: dict[str, type[Network]] = {
    kind.architecture: kind for kind in (OrientedNetwork, SmallNetwork, PaperNetwork)
}


def build_network(architecture: str, width: int | None = None, seed: int = 0) -> Network:
    """Return an untrained network, leaving torch's own random state as it was."""
    if architecture not in ARCHITECTURES:
        raise ValueError(f"architecture is {architecture!r}; choose one of {sorted(ARCHITECTURES)}.")
    kind = ARCHITECTURES[architecture]
    width = kind.default_width if width is None else width
    if not (isinstance(width, int) and 2 <= width <= 256):
        raise ValueError(f"width is {width!r}; give a whole number of channels from 2 to 256.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = kind(width)
    if isinstance(network, PixelNetwork):
        # Start from the share of pixels that are centre lines.
        network.get_parameter("head.bias").data.fill_(-3.0)
    return network


def choose_device(device: str | torch.device | None) -> torch.device:
    """Return the device asked for, or else CUDA if it is present."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if device is None:
        # Apple's GPU is untested, and virtual Macs report one that they cannot use.
        return torch.device("cuda" if present["cuda"] else "cpu")
    kind, _, index = str(device).partition(":")
    if not present.get(kind) or (index and not (index.isdigit() and int(index) < max(torch.cuda.device_count(), 1))):
        choices = [kind for kind, available in present.items() if available]
        raise ValueError(f"device is {device!r}, which this machine does not have; choose one of {choices}.")
    return torch.device(device)


def full_precision(network: Network) -> AbstractContextManager[None]:
    """Keep an NVIDIA GPU from rounding convolutions to 10 bits, which would change some fibrils' ends."""
    is_cuda = next(network.parameters()).is_cuda
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if is_cuda else nullcontext()


def on_device(network: Kind, device: torch.device) -> Kind:
    """Move a network to ``device``, in the memory layout that convolves fastest and right."""
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    return network.to(device, memory_format=layout)  # type: ignore[call-overload]
