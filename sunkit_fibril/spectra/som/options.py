"""The options of training, which a trained self-organizing map keeps."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from sunkit_fibril.spectra.som.lattice import Shape
from sunkit_fibril.spectra.subsample import default_size

BATCH_EPOCHS, _ONLINE_EPOCHS = 60, 20
_EVERY_SPECTRUM = 2**62


@dataclass(frozen=True)
class Options:
    """The options of `~sunkit_fibril.SpectralSOM`, checked."""

    method: str = "batch"
    epochs: int | None = None
    training_size: int | str | None = None
    sigma_0: float | None = None
    tau_0: float | None = None
    eta_0: float | None = None
    tau_n: float | None = None
    rng: int = 0

    def __post_init__(self) -> None:
        if self.method not in ("batch", "online"):
            raise ValueError(f"method={self.method!r} is not known. Use 'batch' or 'online'.")
        if self.epochs is not None and not _is_positive(self.epochs, Integral):
            raise ValueError(f"epochs={self.epochs!r} is not possible. Give a whole number from 1 up.")
        if self.training_size not in (None, "all") and not _is_positive(self.training_size, Integral):
            raise ValueError(
                f"training_size={self.training_size!r} is not possible. Give a number of spectra, or 'all'."
            )
        for name in ("sigma_0", "tau_0", "eta_0", "tau_n"):
            value = getattr(self, name)
            if value is not None and self.method != "online":
                raise ValueError(
                    f"{name}={value!r} belongs to the online algorithm. Add method='online', or leave it out."
                )
            if value is not None and not _is_positive(value, Real):
                raise ValueError(f"{name}={value!r} is not possible. Give a finite number above 0.")
        if self.eta_0 is not None and self.eta_0 > 1:
            raise ValueError(f"eta_0={self.eta_0!r} would make the nodes overshoot. Give a learning rate of at most 1.")

    @property
    def epoch_count(self) -> int:
        """The number of epochs, with the default filled in."""
        return self.epochs or (BATCH_EPOCHS if self.method == "batch" else _ONLINE_EPOCHS)

    def sample_size(self, shape: Shape) -> int:
        """Return how many spectra to take from a scan."""
        if self.training_size == "all":
            return _EVERY_SPECTRUM
        return int(self.training_size or default_size(shape[0] * shape[1]))


def _is_positive(value: Any, kind: type) -> bool:
    number: Any = value
    return isinstance(value, kind) and not isinstance(value, bool) and bool(0 < number < np.inf)
