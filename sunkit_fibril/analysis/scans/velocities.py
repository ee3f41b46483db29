"""
The Doppler velocity of a fibril, from its mean spectrum and that of its flanks.

Against its own flanks a fibril is often a thin cloud, for which least squares has several minima and lets the source
function run below zero. So the centre is averaged over a grid of clouds, each weighted by its probability.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril.analysis.scans.profiles import MeanSpectra
from sunkit_fibril.spectra.lines.models.cloud import CLOUD, PARAMETERS, WIDEST_CLOUD
from sunkit_fibril.spectra.lines.setup import SPEED_OF_LIGHT
from sunkit_fibril.spectra.lines.window import Line

# Wavelengths here are offsets from the line, in units of its FWHM.
# The first grid has these logarithms of optical depth and Doppler width. Its centres have this step, and go this far
# beyond the outermost bands.
_LOG_DEPTHS, _LOG_WIDTHS = np.log(np.geomspace(0.02, 5, 14)), np.log(np.geomspace(0.1, WIDEST_CLOUD, 9))
_STEP, _BEYOND = 0.05, 0.8
# Finer grids of this shape follow, each around the clouds of the last that are this near to the best in chi-square.
_FINE_SHAPE, _REFINEMENTS, _PLAUSIBLE = (11, 11, 15), 2, 12.0
# The prior of a dark fibril's source function: its mean and its standard deviation, over the core intensity.
_SOURCE, _SOURCE_SPREAD = 0.75, 0.4
# The flanks differ from the light that falls on the fibril by at least this share of the intensity, and that error is
# correlated over this range of wavelengths.
_BACKGROUND_ERROR, _CORRELATION = 0.005, 0.25
# A velocity is left out if its error is over this many km/s, or if the cloud explains under this share of the contrast.
_LARGEST_ERROR, _LEAST_EXPLAINED = 5.0, 0.5
# Samples closer than this are averaged, to save time.
_RESOLUTION = 0.05


class _Grid(NamedTuple):
    """Clouds to try."""

    #: The logarithms of optical depth and of Doppler width, and the centres.
    axes: tuple[np.ndarray, ...]
    #: The share of the background that each cloud absorbs, with the wavelength last.
    absorbed: np.ndarray

    @classmethod
    def of(cls, offsets: np.ndarray, *axes: np.ndarray) -> "_Grid":
        depth, width, centre = (axis[..., None].astype(np.float32) for axis in np.ix_(*axes))
        cloud = (np.exp(depth), 0, centre, np.exp(width))
        return cls(axes, 1.0 - CLOUD.profile(offsets.astype(np.float32), 1, *cloud).astype(float))

    def around(self, offsets: np.ndarray, chosen: np.ndarray) -> "_Grid":
        """Return a finer grid that holds the ``chosen`` clouds."""
        axes = (
            np.linspace(axis[max(places.min() - 1, 0)], axis[min(places.max() + 1, len(axis) - 1)], count)
            for axis, places, count in zip(self.axes, np.nonzero(chosen), _FINE_SHAPE, strict=True)
        )
        return self.of(offsets, *axes)


def cloud_centres(wavelengths: np.ndarray, bands: np.ndarray, line: Line, profiles: MeanSpectra) -> NDArray[np.float64]:
    """Return the wavelength at which each fibril's optical depth is greatest, and its error, in Angstrom."""
    offsets, (first, last) = ((each - line.centre) / line.width for each in (wavelengths, bands[[0, -1]]))
    offsets, spectra = _binned(offsets, np.stack([profiles.on, profiles.beside], axis=-1))
    tried = np.arange(first - _BEYOND, last + _BEYOND, _STEP)
    grid = _Grid.of(offsets, _LOG_DEPTHS, _LOG_WIDTHS, tried)
    centres, errors = np.transpose(
        [_centre(offsets, grid, on, beside, profiles.bright) for on, beside in spectra.transpose(1, 2, 0)]
    )
    # A cloud beyond the scan shows only its wing, and one at the end of the grid may lie further out.
    good = np.abs(centres - offsets[[0, -1]].mean()) < (np.ptp(offsets) + np.diff(offsets).max()) / 2
    good &= np.abs(centres - tried.mean()) < np.ptp(tried) / 2 - 3 * errors
    good &= errors * line.width <= _LARGEST_ERROR / SPEED_OF_LIGHT * line.centre
    return np.where(good, [centres * line.width + line.centre + profiles.shifts, errors * line.width], np.nan)


def _binned(offsets: np.ndarray, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    usable = np.isfinite(spectra).any(axis=(1, 2))
    if usable.sum() > PARAMETERS:
        offsets, spectra = offsets[usable], spectra[usable]
    _, starts, counts = np.unique(offsets // _RESOLUTION, return_index=True, return_counts=True)
    return np.add.reduceat(offsets, starts) / counts, np.add.reduceat(spectra, starts) / counts[:, None, None]


def _centre(offsets: np.ndarray, grid: _Grid, on: np.ndarray, beside: np.ndarray, bright: bool) -> tuple[float, float]:
    """Return the mean and the standard deviation of one cloud's centre."""
    valid, level = np.isfinite(on + beside), np.maximum(np.abs(on), np.abs(beside))
    if valid.sum() <= PARAMETERS or not (peak := level[valid].max()) > 0:
        return np.nan, np.nan
    independent = valid * np.minimum(np.gradient(offsets) / _CORRELATION, 1)
    weights = independent / (_BACKGROUND_ERROR * np.fmax(level, 0.1 * peak)) ** 2
    core = max(beside[valid].min(), 0.05 * peak)
    source, spread = (peak, peak) if bright else (_SOURCE * core, _SOURCE_SPREAD * core)
    change, excess = np.where(valid, [on - beside, beside - source], 0)
    cloudless, variance = weights @ change**2, 1.0
    for remaining in range(_REFINEMENTS, -1, -1):
        # The model is linear in the source function, which is solved for under its prior.
        pull, cross = np.moveaxis(grid.absorbed @ (weights * [change, change * excess]).T, -1, 0)
        norm, lean, own = np.moveaxis(grid.absorbed**2 @ (weights * excess ** np.c_[:3]).T, -1, 0)
        chi_square = cloudless + 2 * cross + own - (pull + lean) ** 2 / (norm + variance / spread**2)
        least = chi_square.min()
        # Where the best cloud fits worse than the error allows, the error is raised to match.
        variance = max(least / max(independent.sum() - PARAMETERS, 1), 1)
        if remaining:
            grid = grid.around(offsets, chi_square <= least + _PLAUSIBLE * variance)
    if not least < (1 - _LEAST_EXPLAINED) * cloudless:
        return np.nan, np.nan
    probability, centres = np.exp((least - chi_square) / (2 * variance)).sum(axis=(0, 1)), grid.axes[2]
    mean = np.average(centres, weights=probability)
    return mean, np.sqrt(np.average((centres - mean) ** 2, weights=probability) + np.diff(centres)[0] ** 2 / 12)
