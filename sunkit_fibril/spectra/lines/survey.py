"""A first look at a cube, from evenly spread rows: its mean profile, its noise and a few of its spectra."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sunkit_fibril._world.cube.spectra import Spectra
from sunkit_fibril.spectra.lines.outliers import noise_spectrum
from sunkit_fibril.spectra.subsample import spread_indices

# The line and its window are found from the mean of about this many values, and from this many single spectra.
_SURVEY_VALUES, _SURVEY_SPECTRA = 2**19, 256
# Resampling makes the noise of adjacent pixels alike, so the noise is measured between pixels this far apart.
_NOISE_DISTANCE = 3


@dataclass(frozen=True)
class Survey:
    """What is typical of a cube. The first axis of each array is the wavelength."""

    profile: np.ndarray
    ceiling: float
    """Samples above this may be cosmic rays."""
    sample: np.ndarray
    noise: np.ndarray

    @property
    def typical_noise(self) -> float:
        """The median of `noise`."""
        return float(np.median(self.noise))


def survey_cube(spectra: Spectra, gains: np.ndarray | None) -> Survey:
    """Survey a cube whose planes are multiplied by ``gains``."""
    count = max(16, _SURVEY_VALUES // (len(spectra.wavelengths) * spectra.grid.shape[1]))

    def scaled(block: np.ndarray) -> np.ndarray:
        return block if gains is None else block * gains[:, None]

    block = scaled(spectra.read(spectra.spread_rows(count)))
    magnitudes = np.abs(block[:, :: max(1, block.size // 50_000) | 1])
    magnitudes = magnitudes[magnitudes > 0]
    ceiling = 10 * float(np.percentile(magnitudes, 99, method="lower")) if magnitudes.size else np.inf
    profile = mean_profile([profile_sums(block, ceiling)])
    if np.isnan(profile).all() and np.isnan(profile := mean_spectrum(spectra, None, ceiling, scaled)).all():
        raise ValueError(
            "cube has no usable spectrum: every one is masked, not finite, fill, or the same at all wavelengths. "
            "Check the data, and that the mask is True only where they are bad."
        )
    pixels = spread_indices(block.shape[1], min(_SURVEY_SPECTRA, block.shape[1]))
    sample = block[:, pixels]
    noise = noise_spectrum(sample, block[:, (pixels + _NOISE_DISTANCE) % block.shape[1]])
    return Survey(profile, ceiling, sample, noise)


def mean_spectrum(spectra: Spectra, region: Any, ceiling: float = np.inf, clean: Any = np.asarray) -> np.ndarray:
    """Return the mean of a ``region``, or of the field if that is None, once each block has been through ``clean``."""
    return mean_profile(
        spectra.map_blocks(lambda part, rows: profile_sums(clean(part.read(rows)), ceiling, region, rows), "Averaging")
    )


def profile_sums(block: np.ndarray, ceiling: float, region: Any = None, rows: slice | None = None) -> np.ndarray:
    """Sum and count the samples at each wavelength, leaving out spikes: one would move every velocity."""
    block = block if region is None else block[:, region[rows].ravel()]
    if block.size and -ceiling <= block.min() and block.max() <= ceiling:
        return np.array([block.sum(axis=1), np.full(len(block), block.shape[1])], dtype=float)
    size = np.abs(block)
    usable = size <= ceiling
    k, pixel = np.nonzero((size > ceiling) & (size < 1e3 * ceiling))
    neighbours = np.fmax(size[np.abs(k - 1), pixel], size[np.where(k + 1 < len(block), k + 1, k - 1), pixel])
    usable[k, pixel] = size[k, pixel] < 10 * neighbours
    return np.array([np.where(usable, block, 0).sum(axis=1), np.count_nonzero(usable, axis=1)], dtype=float)


def mean_profile(sums: list[np.ndarray]) -> np.ndarray:
    """Turn the `profile_sums` of some blocks into a mean spectrum."""
    total, count = np.sum(sums, axis=0)
    # A wavelength that is mostly missing would be the mean of another part of the Sun.
    return np.where(2 * count > count.max(), total / np.maximum(count, 1), np.nan)
