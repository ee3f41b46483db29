"""The light that falls on a cloud from below, in each pixel."""

from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._world.cube.spectra import Spectra
from sunkit_fibril._world.cube.wavelengths import find_spectral_axis
from sunkit_fibril._world.regions import region_mask
from sunkit_fibril.spectra.lines.planes import given_profile
from sunkit_fibril.spectra.lines.setup import LineSetup
from sunkit_fibril.spectra.subsample import thin

# The background is estimated at nodes this many arcsec apart, each from the pixels up to one and a half steps away.
_NODE_STEP, _MOST_NODES, _FEWEST_PIXELS = 10.0, 12, 24
_SAMPLE_VALUES, _NODE_SPECTRA = 2**22, 2000
# A pixel is background if its squared distance from the estimate is within this factor of the 20th percentile.
_ALIKE = 2.0
# The surroundings of one fibril reach this many arcsec beyond it.
_MARGIN = 3.0
# The wings are the outer samples that lie at least this many FWHM from the line.
_WING_DISTANCE, _WING_SAMPLES = 1.0, 3
Wings = tuple[np.ndarray, ...]


class Background(NamedTuple):
    """The background profile of every pixel."""

    nodes: np.ndarray
    """(wavelength, row, column): profiles on an even lattice whose outer nodes are the corners of the field."""
    brightness: np.ndarray
    """An image of the factor that scales the profile to each pixel."""
    shifts: np.ndarray
    """An image of how far each pixel's wavelengths lie above those of the profile, in Angstrom."""

    def at(self, wavelengths: np.ndarray, rows: slice) -> np.ndarray:
        """Return the background (wavelength, pixel) of some rows."""
        down, across = (
            _shares(size, count) for size, count in zip(self.brightness.shape, self.nodes.shape[1:], strict=True)
        )
        profiles = (down[rows] @ self.nodes @ across.T).reshape(len(self.nodes), -1)
        if (shifts := self.shifts[rows].ravel()).any():
            usable = np.flatnonzero(np.isfinite(profiles).all(axis=1) & (np.diff(wavelengths, prepend=0) > 0))
            slope = np.gradient(profiles[usable], wavelengths[usable], axis=0)
            profiles[usable] += shifts * (slope + shifts / 2 * np.gradient(slope, wavelengths[usable], axis=0))
        return profiles * self.brightness[rows].ravel()


class Estimate:
    """A `Background` of uniform brightness that has these ``nodes``, with what the fit needs to know of it."""

    def __init__(
        self, setup: LineSetup, nodes: np.ndarray, source: str, shift: float, spread: float = 0, wings: Wings = ()
    ) -> None:
        shape = setup.spectra.grid.shape
        shifts = np.zeros(shape, np.float32) if setup.shifts is None else (setup.shifts - shift).astype(np.float32)
        self.background = Background(nodes.astype(np.float32), np.ones(shape, np.float32), shifts)
        self.source, self.profile = source, nodes.mean(axis=(1, 2))
        #: The mean wavelength shift of the pixels that it is from.
        self.shift = shift
        #: The typical sum of the squared contrast over the window, in pixels that hold no cloud.
        self.spread = spread
        #: The samples of the window by which to set `Background.brightness`, if that is to be done.
        self.wings = wings

    def under(self, setup: LineSetup, block: np.ndarray, rows: slice) -> np.ndarray:
        """Return the background of a ``block`` of spectra in the window, and note their brightness. Call it once."""
        background = self.background.at(setup.spectra.wavelengths, rows)[setup.band]
        if self.wings:
            brightness = wing_brightness(block, background, self.wings)
            self.background.brightness[rows] = brightness.reshape(-1, setup.spectra.grid.shape[1])
            background *= brightness
        return background


def estimate_background(background: Any, setup: LineSetup) -> Estimate:
    """Understand the argument ``background`` of `fit_cloud`."""
    spectra, region = setup.spectra, None
    if background is None:
        return _from_surroundings(setup)
    if isinstance(background, NDCube):
        profile = _from_spectrum(background, spectra)
    elif _is_region(background):
        region = region_mask(background, spectra.grid, name="background")
        profile = setup.mean_of(region)
    else:
        profile = given_profile(background, spectra, "background", spectra.unit)
    if not np.any(profile[setup.band] > 0):
        raise ValueError(
            "background has no intensity above zero in the window. Give a profile or a region on the disk."
        )
    shift = 0.0 if setup.shifts is None or region is None else float(setup.shifts[region].mean())
    return Estimate(setup, profile[:, None, None], "profile" if region is None else "region", shift)


def profile_around(spectra: Spectra, box: tuple[slice, slice]) -> np.ndarray:
    """Return the background of a ``box`` of rows and columns and its surroundings. It is NaN if there is none."""
    margin = max(round(_MARGIN / spectra.grid.pixel_size), 4)
    (bottom, top), (left, right) = (
        (max(side.start - margin, 0), min(side.stop + margin, size))
        for side, size in zip(box, spectra.grid.shape, strict=True)
    )
    rows = np.unique(np.linspace(bottom, top - 1, _FEWEST_PIXELS).round().astype(int))
    sample = spectra.read(rows).reshape(len(spectra.wavelengths), len(rows), -1)[:, :, left:right]
    sample = sample.reshape(len(sample), -1)
    usable, profile = np.isfinite(sample).any(axis=1), np.full(len(sample), np.nan)
    sample = sample[usable][:, np.isfinite(sample[usable]).all(axis=0)]
    if sample.size and (sample.mean(axis=1) > 0).all():
        profile[usable] = _common_profile(thin(sample, _NODE_SPECTRA), np.ones(len(sample), bool), ())[0]
    return profile


def wing_brightness(block: np.ndarray, background: np.ndarray, wings: Wings) -> np.ndarray:
    """Return each spectrum over its background in the far wings. A moving cloud darkens one, so the other counts."""
    ratios = [block[wing].sum(axis=0) / background[wing].sum(axis=0) for wing in wings]
    middle, high = np.mean(ratios, axis=0), np.fmax(*ratios)
    return np.nan_to_num(np.fmax(middle, high / 1.02), nan=1.0)


def _is_region(background: Any) -> bool:
    corners = background if isinstance(background, tuple | list) else [background]
    return any(isinstance(each, SkyCoord | GenericMap) for each in corners) or np.ndim(background) == 2


def _from_spectrum(spectrum: NDCube, spectra: Spectra) -> np.ndarray:
    if spectrum.data.ndim != 1:
        raise ValueError(
            f"background has shape {spectrum.data.shape}. An NDCube must be one spectrum, as cube[:, 9, 9] is."
        )
    wavelengths = find_spectral_axis(spectrum).wavelengths
    values = np.where(False if spectrum.mask is None else spectrum.mask, np.nan, np.asarray(spectrum.data, float))
    values = values if spectrum.unit is None else u.Quantity(values, spectrum.unit).to_value(spectra.unit)
    order = np.argsort(wavelengths)
    inside = (spectra.wavelengths > wavelengths.min() - 1e-6) & (spectra.wavelengths < wavelengths.max() + 1e-6)
    return np.where(inside, np.interp(spectra.wavelengths, wavelengths[order], values[order]), np.nan)


def _shares(size: int, count: int) -> np.ndarray:
    """Return the weights (pixel, node) of linear interpolation between ``count`` nodes across ``size`` pixels."""
    return np.maximum(1 - np.abs(np.linspace(0, count - 1, size)[:, None] - np.arange(count)), 0).astype(np.float32)


def _from_surroundings(setup: LineSetup) -> Estimate:
    spectra, band = setup.spectra, setup.band
    shape, count = spectra.grid.shape, len(spectra.wavelengths)
    step = max(_NODE_STEP / spectra.grid.pixel_size, _FEWEST_PIXELS, max(shape) / _MOST_NODES)
    places = [np.linspace(0, size - 1, round(size / step) + 1 if size > 3 * step else 1) for size in shape]
    wanted = min(_SAMPLE_VALUES // count, 4 * _NODE_SPECTRA * len(places[0]) * len(places[1]))
    rows = spectra.spread_rows(max(2 * len(places[0]) + 14, wanted // shape[1]))
    block = setup.clean(spectra.read(rows), slice(0, count))
    usable = np.isfinite(setup.survey.profile)
    pixels = np.flatnonzero(np.isfinite(block[usable]).all(axis=0) & (block[band][usable[band]].min(axis=0) > 0))
    if not pixels.size:
        raise ValueError(
            "No spectrum is complete and above zero, so there is no background to estimate. Give background."
        )
    y, x = rows[pixels // shape[1]], pixels % shape[1]
    sample, inside = block[usable][:, pixels], np.isin(np.flatnonzero(usable), np.arange(count)[band])
    wings = _wings(setup, spectra.wavelengths[usable], inside)

    overall, members = _common_profile(thin(sample, _NODE_SPECTRA), inside, ())
    # The photosphere's own pattern shows in the far wings. If there is none, scaling would only add noise.
    brightness = wing_brightness(members, overall[:, None], wings) if wings else np.ones(1)
    noise = setup.survey.typical_noise / overall[np.concatenate(wings)].mean() if wings else 0.0
    wings = wings if brightness.std() > max(noise, 0.003) else ()

    nodes, spreads = np.full((count, len(places[0]), len(places[1])), np.nan), []
    for row, column in np.ndindex(nodes.shape[1:]):
        near = np.ones(len(pixels), bool)
        for position, nodes_at, index in ((y, places[0], row), (x, places[1], column)):
            near &= (np.abs(position - nodes_at[index]) <= 1.5 * step) | (len(nodes_at) == 1)
        around = (
            sample[:, thin(np.flatnonzero(near)[None], _NODE_SPECTRA)[0]] if near.sum() >= _FEWEST_PIXELS else members
        )
        profile, chosen = _common_profile(around, inside, wings)
        nodes[usable, row, column] = profile
        spreads.append(np.median(np.sum((chosen[inside] / profile[inside, None] - 1) ** 2, axis=0)))
    shift = 0.0 if setup.shifts is None else float(setup.shifts.mean())
    in_window = tuple(np.flatnonzero(usable)[wing] - band.start for wing in wings)
    return Estimate(setup, nodes, "surroundings", shift, float(np.median(spreads)), in_window)


def _wings(setup: LineSetup, wavelengths: np.ndarray, inside: np.ndarray) -> Wings:
    line = setup.usual_line
    distance = (wavelengths - line.centre) / (_WING_DISTANCE * line.width)
    blue, red = np.flatnonzero(inside & (distance < -1)), np.flatnonzero(inside & (distance > 1))
    return (blue[:_WING_SAMPLES], red[-_WING_SAMPLES:]) if blue.size and red.size else ()


def _common_profile(spectra: np.ndarray, inside: np.ndarray, wings: Wings) -> tuple[np.ndarray, np.ndarray]:
    """
    Return the mean of the ``spectra`` that hold no cloud, and those spectra.

    Fibrils are dark, so the search starts from the brighter spectra, short of the brightest, which may be plage. It
    then keeps whatever resembles the estimate, brighter or darker, so that noise does not bias the mean.
    """
    if wings:
        spectra = spectra / wing_brightness(spectra, spectra.mean(axis=1, keepdims=True), wings)
    window = spectra[inside] / spectra[inside].mean()
    level = (window / window.mean(axis=1, keepdims=True)).mean(axis=0)
    low, high = np.quantile(level, [0.6, 0.9], method="nearest")
    estimate = np.median(window[:, (level >= low) & (level <= high)], axis=1, keepdims=True)
    for _ in range(3):
        distance = np.sum((window - estimate) ** 2, axis=0)
        chosen = distance <= _ALIKE * np.quantile(distance, 0.2)
        estimate = window[:, chosen].mean(axis=1, keepdims=True)
    return spectra[:, chosen].mean(axis=1, dtype=float), spectra[:, chosen]
