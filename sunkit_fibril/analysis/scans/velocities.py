"""The Doppler velocity of a fibril, from the solver and the background of `~sunkit_fibril.fit_cloud`."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves, owners_and_ranks
from sunkit_fibril.analysis.scans.profiles import MeanSpectra, read_profiles
from sunkit_fibril.spectra.lines.cloud.background import estimate_background
from sunkit_fibril.spectra.lines.models import cloud
from sunkit_fibril.spectra.lines.models.engine import Prior
from sunkit_fibril.spectra.lines.models.least_squares import Samples
from sunkit_fibril.spectra.lines.setup import SPEED_OF_LIGHT, LineSetup

# A fibril is fitted in stretches of about this many points, so that another which crosses it is outvoted.
_STRETCH = 8
# In a thin cloud the velocity trades against the source function. This is the prior of a dark fibril's source
# function: its mean and its standard deviation, over the core intensity.
_SOURCE, _SOURCE_SPREAD = 0.75, 0.4
# The background differs from the light that falls on the fibril by at least this share of the intensity, and that error
# is correlated over this share of the line's FWHM.
_BACKGROUND_ERROR, _CORRELATION = 0.005, 0.25
# It may also be off by this share of the difference between the two flanks.
_FLANK_SHARE = 0.25
# Under a fibril the background may be Doppler shifted. A flank shows that if it is free of other fibrils, which is when
# it can be made of the background and the fibril to within this share of the intensity.
_CLEAN_FLANK = 0.005
# Fewer wavelengths than this cannot tell a clean flank.
_FEWEST_FOR_SURROUNDINGS = 7
# The prior of the share of the fibril in a flank: its mean, and its standard deviation.
_SPILL, _SPILL_SPREAD = 0.15, 0.1
# A stretch is left out if its error is over this many km/s, or if the cloud explains under this share of the contrast.
_LARGEST_ERROR, _LEAST_EXPLAINED = 5.0, 0.5


def cloud_centres(setup: LineSetup, curves: Curves, bright: bool, step: float) -> NDArray[np.float64]:
    """Return the wavelength at which the optical depth of each fibril is greatest, and its error, in Angstrom."""
    counts = np.maximum(curves.sizes // _STRETCH, 1)
    owners, ranks = owners_and_ranks(counts)
    stretches = curves.take(slice(None), (curves.sizes[owners] + ranks) // counts[owners], owners)
    # The surroundings are a background only for dark fibrils in an absorption line. Else the flanks serve.
    on_disk = not bright and setup.usual_line.sign < 0 and np.sum(setup.profile > 0) >= _FEWEST_FOR_SURROUNDINGS
    estimate = estimate_background(None, setup) if on_disk else None
    profiles = read_profiles(setup, stretches, bright, step, estimate)
    background = _adjusted_to_flanks(setup, profiles) if estimate else profiles.beside
    difference = np.nan_to_num(profiles.flanks[0] - profiles.flanks[1])
    (centres, errors), (one, _), (other, _) = (
        _fit(setup, profiles.on, background + share * difference, bright) for share in (0, _FLANK_SHARE, -_FLANK_SHARE)
    )
    good = errors <= _LARGEST_ERROR / SPEED_OF_LIGHT * setup.usual_line.centre
    errors = np.hypot(errors, np.nan_to_num(np.fmax(np.abs(one - centres), np.abs(other - centres))))
    centres, result = centres + profiles.shifts, np.full((2, len(curves)), np.nan)
    for fibril, own in enumerate(np.split(np.arange(len(owners)), np.cumsum(counts)[:-1])):
        if 3 * len(chosen := own[good[own]]) >= len(own):
            # The stretches share the error of the background, so it does not average out.
            middle = np.median(centres[chosen])
            scatter = 1.25 * np.sqrt(np.sum((centres[chosen] - middle) ** 2)) / len(chosen)
            result[:, fibril] = middle, np.hypot(np.median(errors[chosen]), scatter)
    return result


def _adjusted_to_flanks(setup: LineSetup, profiles: MeanSpectra) -> np.ndarray:
    """Return the background with the brightness and the Doppler shift that the clean flanks show."""
    background, usable = profiles.beside, np.isfinite(profiles.beside).any(axis=1)
    usable &= np.diff(setup.wavelengths, prepend=0) > 0
    slope = np.zeros_like(background)
    if usable.sum() < 2:
        return background
    slope[usable] = np.gradient(background[usable], setup.wavelengths[usable], axis=0)
    level = np.fmax.reduce(background)
    # flank - background = gain * background + shift * slope + spill * (fibril - background)
    terms = np.array([background, slope, profiles.on - background]) / level
    changes, weights = [], []
    for flank in profiles.flanks:
        excess = (flank - background) / level - _SPILL * terms[2]
        valid = np.isfinite(excess + terms.sum(axis=0))
        excess, design = np.where(valid, excess, 0), np.where(valid, terms, 0)
        normal = np.einsum("ikp,jkp->pij", design, design) + np.diag(
            [1e-9, 1e-9, (2 * _CLEAN_FLANK / _SPILL_SPREAD) ** 2]
        )
        gain, shift, spill = np.linalg.solve(normal, np.einsum("ikp,kp->pi", design, excess)[..., None])[..., 0].T
        change = gain * design[0] + shift * design[1]
        variance = np.sum((excess - change - spill * design[2]) ** 2, axis=0) / np.maximum(valid.sum(axis=0) - 3, 1)
        changes.append(change * level / np.maximum(1 - _SPILL - spill, 0.5))
        weights.append((valid.sum(axis=0) > 3) * (_CLEAN_FLANK**2 / (variance + 1e-12)) ** 2)
    return background + np.einsum("fkp,fp->kp", changes, weights) / (1 + np.sum(weights, axis=0))


def _fit(setup: LineSetup, on: np.ndarray, background: np.ndarray, bright: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre of each cloud and its error, which is NaN where no cloud describes the spectrum."""
    wavelengths, width = setup.wavelengths, setup.usual_line.width
    with np.errstate(all="ignore"):
        level = np.maximum(np.abs(on), np.abs(background))
        peak = np.fmax.reduce(level)
        independent = np.minimum(np.gradient(wavelengths) / (_CORRELATION * width), 1)
        deviations = _BACKGROUND_ERROR * np.fmax(level, 0.1 * peak) / np.sqrt(independent)[:, None]
        samples = Samples.scaled(wavelengths, on, deviations.astype(np.float32), background)
        core = np.maximum(np.fmin.reduce(background), 0.05 * peak)
        source, spread = (peak, peak) if bright else (_SOURCE * core, _SOURCE_SPREAD * core)
        variance = samples.deviation**2
        for _ in range(2):
            mean, weight = (source - samples.offset) / samples.scale, np.sqrt(variance) * samples.scale / spread
            optimum, cloudless = cloud.best_clouds(samples, width, peak > 0, Prior({cloud.SOURCE: 1}, mean, weight))
            # Where the best cloud fits worse than the error allows, the error is raised to match.
            variance = np.fmax(optimum.objective / max(independent.sum() - cloud.PARAMETERS, 1), samples.deviation**2)
        centre = optimum.values[cloud.CENTRE]
        good = optimum.converged & (optimum.chi_square < (1 - _LEAST_EXPLAINED) * cloudless)
        # A cloud beyond the scan shows only its wing.
        good &= np.abs(centre) < 1 + np.diff(samples.x).max() / 2
        good &= optimum.values[cloud.WIDTH] * samples.half_span < cloud.WIDEST_CLOUD * width
        found = np.where(good, [centre, np.sqrt(optimum.variances[cloud.CENTRE] * variance)], np.nan).astype(float)
    return setup.middle + found[0] * samples.half_span, found[1] * samples.half_span
