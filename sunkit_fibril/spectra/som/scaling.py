"""Normalise each channel in a way that hot pixels cannot spoil."""

from dataclasses import dataclass

import numpy as np

# The share of values at each end of a channel that is not trusted, and the same for spikes in one wavelength.
_TAIL, _SPIKE_TAIL = 0.001, 0.02
_FEWEST_TO_TRIM = 20
_FEWEST_WAVELENGTHS_FOR_SPIKES = 5


@dataclass(frozen=True, eq=False)
class Scaling:
    """What turns values into normalised ones: ``(values - offset) * factor``, with one of each for a channel."""

    offset: np.ndarray
    """NaN for a channel that has no valid values, and is left out."""
    factor: np.ndarray
    """Zero for a channel that is constant or left out."""

    @classmethod
    def learn(cls, ranked: np.ndarray) -> "Scaling":
        """Take the mean and standard deviation of each sorted channel, once its tails are clipped."""
        # Offsets from the median are small enough to be summed in float32.
        median, (low, high) = ranked[:, ranked.shape[1] // 2], _trusted_range(ranked, _TAIL)
        width = np.where(high > low, high - low, np.float32(1))
        offsets = (ranked.clip(low, high) - median[:, None]) / width
        mean, spread = np.array([offsets.mean(axis=1), offsets.std(axis=1)], float) * width[:, 0]
        mean += median
        # Rounding alone makes a float32 plane vary by a part in 1e7.
        return cls(mean, np.divide(1, spread, out=np.zeros_like(spread), where=spread > 5e-7 * np.abs(mean)))

    @property
    def used(self) -> np.ndarray:
        """Which channels a spectrum must have."""
        return np.isfinite(self.offset)

    def brightened(self, gain: np.ndarray | float) -> "Scaling":
        """Return the scaling for values that are ``gain`` times as large."""
        return Scaling(self.offset * gain, self.factor / gain)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return normalised float32 (channel, spectrum)."""
        with np.errstate(all="ignore"):
            normalised = np.subtract(values, self.offset.astype(np.float32)[:, None], order="C")
            normalised *= self.factor.astype(np.float32)[:, None]
        normalised[~self.used] = 0
        return normalised

    def undo(self, weights: np.ndarray) -> np.ndarray:
        """Return normalised (node, channel) in the unit of the values, with 0 for the channels left out."""
        spread = np.divide(weights, self.factor, out=np.zeros_like(weights), where=self.factor > 0)
        return np.nan_to_num(self.offset) + spread


def find_outliers(sample: np.ndarray, ranked: np.ndarray, *, spectral: bool) -> np.ndarray:
    """Mark the spectra with a value so far from the ``ranked`` others that it would claim a node."""
    outlier = np.logical_or.reduce(_beyond(sample, *_trusted_range(ranked, _TAIL)))
    if spectral and len(sample) >= _FEWEST_WAVELENGTHS_FOR_SPIKES:
        extreme = _beyond(sample, *_trusted_range(ranked, _SPIKE_TAIL), reach=2)
        suspects = np.flatnonzero(extreme.any(axis=0))
        # A small region stands out at neighbouring wavelengths too, and a cosmic ray does not.
        offsets = np.pad(np.abs(sample[:, suspects] - ranked[:, [ranked.shape[1] // 2]]), ((1, 1), (0, 0)))
        alone = offsets[1:-1] > 4 * np.fmax(offsets[:-2], offsets[2:])
        outlier[suspects] |= (extreme[:, suspects] & alone).any(axis=0)
    return outlier


def _trusted_range(ranked: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    cut = max(1, int(tail * ranked.shape[1])) if ranked.shape[1] >= _FEWEST_TO_TRIM else 0
    return ranked[:, [cut]], ranked[:, [-1 - cut]]


def _beyond(sample: np.ndarray, low: np.ndarray, high: np.ndarray, reach: float = 1) -> np.ndarray:
    return (sample < low - reach * (high - low)) | (sample > high + reach * (high - low))
