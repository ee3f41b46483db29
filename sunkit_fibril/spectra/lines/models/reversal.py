"""A line with a reversed core: a broad Gaussian and a narrower one of the opposite sign, on a linear background."""

from dataclasses import replace

import numpy as np

from sunkit_fibril.spectra.lines.models import gaussian, model
from sunkit_fibril.spectra.lines.models.engine import Optimum, Prior, minimise
from sunkit_fibril.spectra.lines.models.gaussian import gaussian_line
from sunkit_fibril.spectra.lines.models.least_squares import Fits, Samples, is_significant, sample_sum
from sunkit_fibril.spectra.lines.models.model import f32, scalar_function
from sunkit_fibril.spectra.lines.status import FitStatus

PARAMETERS = 8
LEVEL, SLOPE, HEIGHT, CENTRE, SIGMA, CORE_HEIGHT, CORE_CENTRE, CORE_SIGMA = range(PARAMETERS)
# Where the data leave the two Gaussians free to trade against each other, weak priors choose. These are the standard
# deviations of the distance between their centres and of the line's width, over the usual sigma, and of the core's
# height, over the range of the spectrum.
_OFFSET_PRIOR, _WIDTH_PRIOR, _HEIGHT_PRIOR = 0.3, 0.25, 1.2
# The starts: the line's height and its sigma over the usual one, and the core's offset and sigma over that.
_STARTS = ((1.5, 1.0, 0.0, 0.55), (1.0, 0.8, -0.6, 0.35), (1.0, 0.8, 0.6, 0.35))
# A core that curves the profile less than this, relative to the line, only describes a flat bottom.
_LEAST_CURVATURE = 1.5
# Three more parameters lower chi-square by this much in 5% of fits to noise.
_SOME_GAIN = 7.8


@scalar_function
def two_gaussians(
    x: f32,
    level: f32,
    slope: f32,
    height: f32,
    centre: f32,
    sigma: f32,
    core_height: f32,
    core_centre: f32,
    core_sigma: f32,
) -> tuple[f32, tuple[f32, ...]]:
    """Return the intensity and its derivatives."""
    line, by_line = gaussian_line(x, level, slope, height, centre, sigma)
    core, by_core = gaussian_line(x, f32(0), f32(0), core_height, core_centre, core_sigma)
    return line + core, by_line + by_core[2:]


REVERSAL = model.Model(two_gaussians, (*gaussian.GAUSSIAN.kinds, model.HEIGHT, model.CENTRE, model.WIDTH))


def reversal_profile(offsets: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Evaluate the model at ``offsets`` from the middle of the window, in Angstrom. A core of NaN is no core."""
    line = gaussian.GAUSSIAN.profile(offsets, *parameters[:CORE_HEIGHT])
    if len(parameters) == CORE_HEIGHT:
        return line
    return line + np.nan_to_num(gaussian.GAUSSIAN.profile(offsets, 0, 0, *parameters[CORE_HEIGHT:]))


def _fit_two(samples: Samples, sign: int, usual_sigma: float, single: np.ndarray) -> Optimum:
    """Fit both Gaussians. ``single`` is the chi-square of one, which gives the first estimate of the noise."""

    def fit(start: np.ndarray, noise: np.ndarray) -> Optimum:
        priors = (
            Prior({CORE_CENTRE: 1, CENTRE: -1}, 0, noise / (_OFFSET_PRIOR * usual_sigma)),
            Prior({SIGMA: 1}, usual_sigma, noise / (_WIDTH_PRIOR * usual_sigma)),
            Prior({CORE_HEIGHT: 1}, 0, noise / _HEIGHT_PRIOR),
        )
        return minimise(REVERSAL, samples.x, samples.data, start, priors)

    level, slope = gaussian.chord(samples)
    excess = np.where(samples.data[:, 1] > 0, samples.data[:, 0] - level - slope * samples.x[:, None], 0)
    weights = np.abs(excess) * samples.steps[:, None]
    centre = sample_sum(weights * samples.x[:, None]) / sample_sum(weights)
    optima = []
    for height, width, offset, ratio in _STARTS:
        sigma = width * usual_sigma
        line, core = (sign * height, centre, sigma), (sign * (0.5 - height), centre + offset * sigma, ratio * sigma)
        start = np.array(np.broadcast_arrays(level, slope, *line, *core))
        optima.append(fit(start, np.fmin(np.sqrt(single / samples.points), 0.1)))
    best = optima[0]
    for other in optima[1:]:
        best.take_from(other, np.arange(len(level)), other.objective < best.objective)
    for _ in range(2):
        # Residuals that resemble their neighbours hold less information than their number suggests.
        correlation = np.clip(np.nan_to_num(best.neighbour_products / best.chi_square), 0, 0.8)
        variance = best.chi_square / (samples.points - PARAMETERS) * (1 + correlation) / (1 - correlation)
        best = fit(best.values, np.sqrt(variance))
    return best


def fit_reversals(
    wavelengths: np.ndarray,
    spectra: np.ndarray,
    deviations: np.ndarray | None,
    *,
    polarity: int,
    sign: int,
    width: float,
    noise: np.ndarray,
    seen_reversed: np.ndarray,
    filled: np.ndarray,
) -> Fits:
    """
    Fit ``spectra`` (wavelength, pixel) with one Gaussian, or with two where the data call for it.

    ``sign`` and ``width`` are those of the usual line, and ``polarity`` is the sign required of a single Gaussian,
    or 0. ``seen_reversed`` lists the pixels that plainly have a reversed core, and ``filled`` tells which seem to
    have a weak one. The parameters of the core are NaN where it is not kept.
    """
    with np.errstate(all="ignore"):
        every = Samples.scaled(wavelengths, spectra, deviations)
        single, straight, ambiguous = gaussian.best_gaussians(every, polarity, sign)
        plain = gaussian.judge_gaussians(every, single, straight, ambiguous, polarity)
        plain.status[seen_reversed] |= FitStatus.REVERSED.value
        no_core = np.full((3, len(straight)), np.nan, np.float32)
        fits = replace(
            plain, parameters=np.vstack([plain.parameters, no_core]), errors=np.vstack([plain.errors, no_core])
        )
        noise = np.ones_like(noise) if every.weighted else noise
        # A second Gaussian cannot gain more than the whole chi-square of the first.
        no_room = ~is_significant(single.chi_square / every.deviation**2, noise**2)
        explained = (plain.scatter < noise) | (no_room & (sign * plain.parameters[HEIGHT] > 0))
        explained &= (plain.status == 0) & ~filled
        pixels = np.flatnonzero(every.can_fit(PARAMETERS) & ~explained)
        samples, noise = every.take(pixels), noise[pixels]
        optimum = _fit_two(samples, sign, width / gaussian.FWHM_PER_SIGMA / every.half_span, single.chi_square[pixels])
        seen = plain.status[pixels] & FitStatus.REVERSED.value != 0
        double = _judge(samples, optimum, straight[pixels], seen)

        _, _, height, centre, sigma, core_height, core_centre, core_sigma = double.parameters
        curved = np.abs(core_height / height) * (sigma / core_sigma) ** 2 > _LEAST_CURVATURE
        gain = (single.chi_square[pixels] - optimum.chi_square) / samples.deviation**2
        # No real line is a Gaussian, so a better fit is not enough. The profile must show signs of a second
        # component, or that component must be a distinct one that leaves nothing but noise.
        signs = filled[pixels] | (plain.status[pixels] != 0) | (sign * plain.parameters[HEIGHT, pixels] < 0)
        distinct = curved & (np.abs(core_centre - centre) < sigma) & (double.scatter < 1.5 * noise)
        kept = seen | (
            (double.status == 0)
            & np.where(signs, gain > _SOME_GAIN * noise**2, distinct & is_significant(gain, noise**2))
        )
        for name, array in vars(fits).items():
            array[..., pixels[kept]] = getattr(double, name)[..., kept]
        return fits


def _judge(samples: Samples, optimum: Optimum, straight: np.ndarray, seen_reversed: np.ndarray) -> Fits:
    (_, _, height, centre, sigma, _, core_centre, core_sigma), errors = optimum.values, samples.errors(optimum)
    # The two heights trade against each other without harm to the centres, so the centres are what is judged.
    constrained = np.isfinite(errors).all(axis=0) & (2 * errors[CENTRE] < sigma) & (2 * errors[CORE_CENTRE] < sigma)
    constrained &= (2 * sigma < samples.last - samples.first) & (np.abs(core_centre - centre) < 2 * sigma)
    constrained &= samples.is_resolved(core_centre, gaussian.FWHM_PER_SIGMA * core_sigma)
    significant = seen_reversed | samples.improves(optimum, straight, 6)
    status = samples.status(optimum, centre, constrained, significant)
    return samples.fits(REVERSAL, optimum, straight, np.maximum(np.abs(height), 1), status)


def peaks_and_dip(parameters: np.ndarray) -> np.ndarray:
    """Return (offset or intensity; blue peak, dip or red peak; pixel) for emission lines, NaN where there is no dip."""
    steps = np.linspace(-3, 3, 121, dtype=np.float32)[:, None]
    offsets = parameters[CORE_CENTRE] + steps * np.sqrt(parameters[SIGMA] * parameters[CORE_SIGMA])
    profile = reversal_profile(offsets, parameters)
    rising = np.diff(profile, axis=0) > 0
    tops, bottoms = rising[:-1] & ~rising[1:], ~rising[:-1] & rising[1:]
    blue, red, index = tops.argmax(axis=0), len(tops) - 1 - tops[::-1].argmax(axis=0), np.arange(len(tops))[:, None]
    dip = (bottoms & (index > blue) & (index < red)).argmax(axis=0)
    before, at, after = (np.take_along_axis(profile, np.array([blue, dip, red]) + k, axis=0) for k in range(3))
    with np.errstate(all="ignore"):
        vertex = (before - after) / (2 * (before - 2 * at + after))
        places = offsets[1] + (np.array([blue, dip, red]) + vertex) * (offsets[-1] - offsets[0]) / (len(steps) - 1)
        return np.where(tops.sum(axis=0) == 2, [places, reversal_profile(places, parameters)], np.nan)
