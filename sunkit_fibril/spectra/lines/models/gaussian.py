"""A Gaussian on a linear background."""

from dataclasses import replace

import numpy as np

from sunkit_fibril.spectra.lines.models import model
from sunkit_fibril.spectra.lines.models.engine import Optimum, minimise
from sunkit_fibril.spectra.lines.models.least_squares import Fits, Samples, sample_sum
from sunkit_fibril.spectra.lines.models.model import decay, f32, scalar_function

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))
PARAMETERS = 5
LEVEL, SLOPE, HEIGHT, CENTRE, SIGMA = range(PARAMETERS)
# In chi-square: four standard deviations.
CLEARLY_BETTER = 16.0


@scalar_function
def gaussian_line(x: f32, level: f32, slope: f32, height: f32, centre: f32, sigma: f32) -> model.Output:
    """Return the intensity and its derivatives."""
    t = (x - centre) / sigma
    bell = decay(f32(0.5) * t * t)
    by_centre = height * bell * t / sigma
    return level + slope * x + height * bell, (f32(1), x, bell, by_centre, by_centre * t)


GAUSSIAN = model.LineModel(gaussian_line, (model.LEVEL, model.SLOPE, model.HEIGHT, model.CENTRE, model.WIDTH))


def chord(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return the level and the slope of the straight line between the ends of each spectrum."""
    blue, red = samples.data[0, 0], samples.data[-1, 0]
    if (samples.last - samples.first < samples.x[-1] - samples.x[0]).any():
        pixels = np.arange(len(blue))
        blue, red = (
            samples.data[np.searchsorted(samples.x[:-1], end), 0, pixels] for end in (samples.first, samples.last)
        )
    slope = (red - blue) / (samples.last - samples.first)
    return blue - slope * samples.first, slope


def _start(samples: Samples, sign: int) -> np.ndarray:
    """Guess the parameters from the largest excursion from the chord: a dip (-1), a peak (1) or either (0)."""
    start = np.empty((PARAMETERS, len(samples.points)), np.float32)
    start[LEVEL], start[SLOPE] = chord(samples)
    excess = samples.x[:, None] * -start[SLOPE]
    excess += samples.data[:, 0]
    excess -= start[LEVEL]
    if (samples.points < len(excess)).any():
        excess *= samples.data[:, 1] > 0
    high, low = excess.max(axis=0, initial=1e-3), excess.min(axis=0, initial=-1e-3)
    start[HEIGHT] = np.where(sign > 0 if sign else high > -low, high, low)
    # The part of a Gaussian above a fifth of its height has an area of 1.6 sigma.
    excess *= 1 / start[HEIGHT]
    excess -= f32(0.2)
    np.maximum(excess, 0, out=excess)
    area, moment = (sample_sum(excess, weights) for weights in (samples.steps, samples.steps * samples.x))
    start[CENTRE], start[SIGMA] = moment / np.maximum(area, 1e-30), np.clip(area / 1.6, 1e-3, 1)
    start[LEVEL, ~samples.can_fit(PARAMETERS)] = np.nan
    return start


def straight_line(samples: Samples) -> np.ndarray:
    """Return the chi-square of a straight line."""
    x, y = samples.x[:, None], samples.data[:, 0]
    uniform = not samples.weighted and (samples.points == len(x)).all()
    weights = np.ones_like(x) if uniform else samples.data[:, 1] ** 2
    total = sample_sum(weights)
    mean_x = sample_sum(weights, samples.x) / total
    spread, weighted = sample_sum(weights * (x - mean_x) ** 2), y if uniform else weights * y
    # A matrix product would wake the threads of BLAS, which then take the cores from ours.
    sum_y, sum_xy = weighted.sum(axis=0), np.einsum("k,kp->p", x[:, 0], weighted)
    return np.einsum("kp,kp->p", weighted, y) - sum_y**2 / total - (sum_xy - mean_x * sum_y) ** 2 / spread


def _best_gaussians(samples: Samples, sign: int, usual_sign: int) -> tuple[Optimum, np.ndarray]:
    """Return the optimum, and the pixels whose sign is in doubt."""
    optimum = minimise(GAUSSIAN, samples.x, samples.data, _start(samples, sign))
    pixels = np.flatnonzero(usual_sign * optimum.values[HEIGHT] < 0)
    if sign or not pixels.size:
        return optimum, pixels[:0]
    # The wing of a noisy dip can pass for a peak, so the unusual sign has to be clearly the better one.
    unusual = samples.take(pixels)
    second = minimise(GAUSSIAN, samples.x, unusual.data, _start(unusual, usual_sign))
    gain, margin = optimum.chi_square[pixels] - second.chi_square, samples.variance(optimum)[pixels]
    margin *= CLEARLY_BETTER
    inner = np.abs(second.values[CENTRE]) < np.abs(optimum.values[CENTRE, pixels])
    better = gain > np.where(inner, -margin, margin)
    outer = np.abs(optimum.values[CENTRE, pixels]) > 1 / 3
    doubtful = ~(gain < -margin * outer) & (usual_sign * second.values[HEIGHT] > 0)
    optimum.take_from(second, pixels, better)
    return optimum, pixels[~better & doubtful]


@np.errstate(all="ignore")
def fit_lines(
    wavelengths: np.ndarray,
    spectra: np.ndarray,
    deviations: np.ndarray | None,
    sign: int,
    usual_sign: int = 0,
    shape: model.LineModel = GAUSSIAN,
) -> Fits:
    """
    Fit ``spectra`` (wavelength, pixel) with a dip (``sign`` -1), a peak (1) or either (0); in doubt, the usual.

    Any other ``shape`` of line starts with the parameters of a Gaussian, and its first guess is made from the best one.
    """
    samples = Samples.scaled(wavelengths, spectra, deviations)
    optimum, ambiguous = _best_gaussians(samples, sign, usual_sign)
    if shape.first_guess:
        start, priors = shape.first_guess(samples, optimum)
        optimum = minimise(shape, samples.x, samples.data, start, priors, quick=True)
    (_, slope, height, centre, sigma), errors = optimum.values[:PARAMETERS], samples.errors(optimum)
    size, width, span = np.abs(height), FWHM_PER_SIGMA * sigma, samples.last - samples.first
    constrained = (width <= span) & samples.is_resolved(centre, width) & np.isfinite(errors[CENTRE])
    constrained &= (2 * errors[HEIGHT] < size) & (2 * errors[SIGMA] < sigma)
    # With no background in sight, height trades against width, and only a very good fit can tell them apart.
    constrained &= (width < 0.75 * span) | (10 * errors[HEIGHT] < size)
    # One wing of a line is fitted well by a broad bump on a steep slope, with no turning point to speak of.
    constrained &= (2 * width < span) | (np.abs(slope) * sigma < 0.4 * size)
    constrained[ambiguous] = False
    wanted, straight = sign * height >= 0, straight_line(samples)
    status = samples.status(optimum, centre, constrained, wanted & samples.improves(optimum, straight, 3))
    fits = samples.fits(shape, optimum, straight, size, status)
    return replace(fits, signal=fits.signal * wanted)
