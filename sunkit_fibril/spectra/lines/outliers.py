"""Measure the noise of a scan, and find the single samples that do not belong to their spectrum."""

import math

import numpy as np

# An outlier stands out by this many standard deviations of the noise, and by this share of the range of its spectrum.
_OUTLIER_SIGMAS, _OUTLIER_SHARE = 7.0, 0.04
_FEWEST_PAIRS = 16


def noise_spectrum(spectra: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """
    Return the noise at each wavelength, from ``spectra`` (wavelength, pixel) and those of nearby pixels.

    The difference of two pixels has no line, and its fourth difference along the spectrum has no Doppler shift or
    change of width. That leaves the noise, even in a scan of five wavelengths.
    """
    order = min(4, len(spectra) - 1)
    differences = (spectra.astype(float) - neighbours) / np.sqrt(2)
    if np.isfinite(differences).sum(axis=1).max(initial=0) < _FEWEST_PAIRS:
        # Only a long spectrum is smooth enough to show its own noise.
        size = np.abs(np.diff(spectra.astype(float), order, axis=0)).reshape(1, -1) * (len(spectra) > 12)
    else:
        size = np.abs(np.diff(differences, order, axis=0))
    counts = np.isfinite(size).sum(axis=1)
    if not counts.any():
        return np.zeros(len(spectra))
    medians = np.sort(size, axis=1)[counts > 0, counts[counts > 0] // 2]
    places = np.flatnonzero(counts) + order / 2
    return np.interp(np.arange(len(spectra)), places, medians) * 1.4826 / np.sqrt(math.comb(2 * order, order))


def outliers(wavelengths: np.ndarray, spectra: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """
    Return by how much each sample of ``spectra`` (wavelength, pixel) is an outlier, or 0 if by less than ``least``.

    Three straight lines predict a sample: that between its neighbours, and those that continue the spectrum from the
    left and from the right. A resolved line stays between the three however it bends. A spike is beyond them all.
    """
    spectra, steps = spectra.astype(float), _steps(wavelengths)
    excess, between = _excess(wavelengths, spectra)
    # A spike is also alone: the spectrum is smooth two and three samples away, and on the whole.
    rough, counted = np.zeros((2, len(between) + 6, between.shape[1]))
    rough[3:-3], counted[3:-3], size = np.fmax(np.abs(between), 0), np.isfinite(between), np.abs(excess)
    nearby, count = (each[:-6] + each[1:-5] + each[5:-1] + each[6:] for each in (rough, counted))
    elsewhere = rough.sum(axis=0) - rough[2:-4] - rough[3:-3] - rough[4:-2]
    alone = (size * count >= 3 * nearby) & (size * (len(between) - 3) >= 4 * elsewhere) & (size > 0.5 * rough[3:-3])
    span = np.fmax.reduce(spectra) - np.fmin.reduce(spectra)
    excess = np.where(alone & (size > _OUTLIER_SHARE * span), excess, 0)
    # An end has neighbours on one side only, and a wing can steepen, so it must stand out much further.
    ends = []
    for end, inner, third in ((0, 1, 2), (-1, -2, -3)):
        jump, rise = spectra[end] - spectra[inner], (spectra[inner] - spectra[third]) * steps[end] / steps[inner]
        beyond = _beyond_all(jump, jump - 3 * rise, jump)
        ends.append(np.where(np.abs(beyond) > (0.25 if len(spectra) > 8 else 0.6) * span, beyond, 0))
    excess = np.vstack([ends[0] * (excess[0] == 0), excess, ends[1] * (excess[-1] == 0)])
    # Two samples at one wavelength differ by the time between them, and neither is wrong.
    repeated = np.diff(wavelengths) == 0
    excess[:-1][repeated] = excess[1:][repeated] = 0
    return np.where(np.abs(excess) > least, excess, 0)


def blank_outliers(wavelengths: np.ndarray, block: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Set the samples of ``block`` to NaN that are outliers by more than ``least``. Return the plane of each."""
    planes = np.empty(0, np.intp)
    if len(block) < 5 or not least.min() > 0:
        return planes
    # A quick test picks out the few spectra that can have one: a spike bends the spectrum one way and then back.
    steps, unit = _steps(wavelengths), float(least.min())
    with np.errstate(over="ignore", invalid="ignore"):
        slopes = np.diff(block, axis=0)
        slopes *= (1 / (steps * unit)).astype(np.float32)
        suspect = np.zeros(block.shape[1], bool)
        for end, inner in ((0, 1), (-1, -2)):
            beyond = _beyond_all(slopes[end], slopes[end] - 3 * slopes[inner], slopes[end])
            suspect |= np.abs(beyond) > float(least[end] / unit / steps[end, 0])
        bends = np.diff(slopes, axis=0)
        zigzag = np.multiply(bends[1:], bends[:-1], out=slopes[2:])
        gentlest = (1 / steps[1:-1] + 1 / np.maximum(steps[2:], steps[:-2])) / steps[1:-1]
        gentlest *= (np.minimum(least[1:-2], least[2:-1])[:, None] / unit) ** 2
        pixels = np.flatnonzero(suspect | (zigzag < -gentlest.astype(np.float32)).any(axis=0))
        if pixels.size:
            planes, columns = np.nonzero(outliers(wavelengths, block[:, pixels], least[:, None]))
            block[planes, pixels[columns]] = np.nan
    return planes


def least_outliers(wavelengths: np.ndarray, profile: np.ndarray, noise: float, height: float) -> np.ndarray:
    """Return how far a sample must stand out at each wavelength, given the mean ``profile`` and its line's height."""
    least = np.full(len(profile), max(_OUTLIER_SIGMAS * noise, _OUTLIER_SHARE * height * 0.75))
    least[[0, -1]] = max(least[0], 0.1 * height)
    if len(profile) >= 5:
        # A narrow blend is in every spectrum, and is no fault.
        usual = np.pad(np.abs(_excess(wavelengths, profile[:, None])[0][:, 0]), 2)
        least += 2 * np.fmax(np.fmax.reduce([usual[:-2], usual[1:-1], usual[2:]]), 0)
    return least


def _excess(wavelengths: np.ndarray, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each inner sample is beyond all three predictions, and how far from the first of them."""
    steps = _steps(wavelengths)
    bends = np.full((len(spectra), spectra.shape[1]), np.nan)
    bends[1:-1] = np.diff(np.diff(spectra, axis=0) / steps, axis=0)
    between = bends[1:-1] * (-steps[1:] * steps[:-1] / (steps[1:] + steps[:-1]))
    return _beyond_all(between, bends[:-2] * steps[:-1], bends[2:] * steps[1:]), between


def _steps(wavelengths: np.ndarray) -> np.ndarray:
    """Return the gaps between samples as a column. A scan may repeat a wavelength."""
    steps = np.diff(wavelengths)
    return np.maximum(steps / steps.max(), 1e-3)[:, None]


def _beyond_all(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Return the smallest of three deviations where they have one sign, and else 0. Only the first must exist."""
    return np.maximum(np.minimum(first, np.fmin(second, third)), 0) + np.minimum(np.fmax(second, third).clip(first), 0)
