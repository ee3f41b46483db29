"""A line with a reversed core: a Voigt profile and a Gaussian of the opposite sign, on a linear background."""

from typing import NamedTuple

import numpy as np

from sunkit_fibril._utils.kernels import kernel
from sunkit_fibril.spectra.lines.models import gaussian, model
from sunkit_fibril.spectra.lines.models.engine import Optimum, Prior, minimise
from sunkit_fibril.spectra.lines.models.gaussian import CENTRE, GAUSSIAN, HEIGHT, SIGMA, SLOPE, chord, gaussian_line
from sunkit_fibril.spectra.lines.models.least_squares import Fits, Samples, sample_sum
from sunkit_fibril.spectra.lines.models.model import f32, scalar_function
from sunkit_fibril.spectra.lines.models.voigt import DAMPING, FLOOR_SPREAD, VOIGT, voigt_line
from sunkit_fibril.spectra.lines.status import FitStatus

PARAMETERS = 9
CORE_HEIGHT, CORE_CENTRE, CORE_SIGMA = range(DAMPING + 1, PARAMETERS)
# Where the data leave the two components free to trade against each other, priors choose. There are two kinds of
# reversal. In a flare the line stays in its usual place and the core may be anywhere. In an umbral flash the two move
# together. These are standard deviations of the line's centre, its width and the core's offset, over the usual sigma.
_SHIFTED_CORE, _CENTRED_CORE = (0.3, 0.15, 1.5), (1.0, 0.3, 0.25)
# The same for a neighbour of the line's own sign, which is tried in place of the core.
_NEIGHBOUR = (1.0, 0.5, 3.0)
# Those of the damping, and of the core's height and the slope over the range of the spectrum.
_DAMPING_PRIOR, _HEIGHT_PRIOR, _SLOPE_PRIOR = 0.08, 1.7, 0.004
# The mean and the standard deviation of the depth of an absorption line behind a centred core, over its background.
_DEPTH, _DEPTH_PRIOR = 0.7, 0.5
# The starts are the best of a grid, in usual sigmas: the line's centres, and the second component's centres and widths.
_LINE_CENTRES, _SECOND_CENTRES, _SECOND_WIDTHS = (-0.3, 0, 0.3), np.linspace(-3, 3, 21), (0.3, 0.6)
# A second component further than this many sigmas from the line is no core, and one nearer than this is no neighbour.
_FURTHEST_CORE, _NEAREST_NEIGHBOUR = 2.0, 1.2


class UsualLine(NamedTuple):
    """The line of most pixels, in Angstrom from the middle of the window."""

    sign: int
    centre: float
    sigma: float
    damping: float


@scalar_function
def reversed_line(
    x: f32,
    level: f32,
    slope: f32,
    height: f32,
    centre: f32,
    sigma: f32,
    damping: f32,
    core_height: f32,
    core_centre: f32,
    core_sigma: f32,
) -> model.Output:
    """Return the intensity and its derivatives."""
    line, by_line = voigt_line(x, level, slope, height, centre, sigma, damping)
    core, by_core = gaussian_line(x, f32(0), f32(0), core_height, core_centre, core_sigma)
    return line + core, by_line + by_core[2:]


REVERSAL = model.LineModel(reversed_line, (*VOIGT.kinds, model.HEIGHT, model.CENTRE, model.WIDTH))


def line_profile(offsets: np.ndarray, parameters: np.ndarray, with_core: bool = True) -> np.ndarray:
    """Evaluate any model of a line, which its number of ``parameters`` tells. A core of NaN is no core."""
    # Files of version 2 hold a core on a Gaussian.
    line, core = (parameters[:-3], parameters[-3:]) if len(parameters) > len(VOIGT.kinds) else (parameters, ())
    profile = (VOIGT if len(line) == len(VOIGT.kinds) else GAUSSIAN).profile(offsets, *line)
    return profile + np.nan_to_num(GAUSSIAN.profile(offsets, 0, 0, *core)) if len(core) and with_core else profile


def fit_reversals(samples: Samples, usual: UsualLine, noise: np.ndarray) -> Fits:
    """Fit a line and a core to every spectrum. The ``scatter`` of a fit that left only noise would be ``noise``."""
    usual = usual._replace(centre=usual.centre / samples.half_span, sigma=usual.sigma / samples.half_span)
    level = np.abs(chord(samples)[0] + samples.offset / samples.scale)

    def fit(start: np.ndarray, noise: np.ndarray, spreads: tuple[float, ...]) -> Optimum:
        centre, width, offset = (noise / (spread * usual.sigma) for spread in spreads)
        priors = [
            Prior({CENTRE: 1}, usual.centre, centre),
            Prior({SIGMA: 1}, usual.sigma, width),
            Prior({CORE_CENTRE: 1, CENTRE: -1}, 0, offset),
            Prior({DAMPING: 1}, usual.damping, noise / _DAMPING_PRIOR),
            Prior({DAMPING: 1}, 0, noise / FLOOR_SPREAD, is_floor=True),
            Prior({CORE_HEIGHT: 1}, 0, noise / _HEIGHT_PRIOR),
        ]
        if spreads is _CENTRED_CORE:
            priors.append(Prior({SLOPE: 1}, 0, noise / _SLOPE_PRIOR))
        if spreads is _CENTRED_CORE and usual.sign < 0:
            priors.append(Prior({HEIGHT: 1}, -_DEPTH * level, noise / (_DEPTH_PRIOR * np.maximum(level, 0.5))))
        return minimise(REVERSAL, samples.x, samples.data, start, priors, quick=True)

    with_core, with_neighbour, chi_square = _grid_starts(samples, usual)
    first_noise, freedom = np.sqrt(chi_square / samples.points), samples.points - PARAMETERS
    best, rival = fit(with_core, first_noise, _SHIFTED_CORE), fit(with_neighbour, first_noise, _NEIGHBOUR)
    # Unless only noise is left, there may be a better minimum.
    explained = best.converged & (best.chi_square < (noise * samples.deviation) ** 2 * (freedom + np.sqrt(4 * freedom)))
    middle, every = np.full_like(with_core, np.nan), np.arange(len(freedom))
    middle[:, ~explained] = _centred_start(samples.take(every[~explained]), usual)
    other = fit(middle, first_noise, _SHIFTED_CORE)
    best.take_from(other, every, ~explained & ~(best.objective <= other.objective))
    # Residuals that resemble their neighbours hold less information than their number suggests.
    correlation = np.clip(np.nan_to_num(best.neighbour_products / best.chi_square), 0, 0.8)
    variance = best.chi_square / freedom * (1 + correlation) / (1 - correlation)
    # The gap between a line and a shifted neighbour of the same sign looks like a reversed core. If neither describes
    # the profile, the neighbour must fit much better.
    has_neighbour = np.abs(rival.values[CORE_CENTRE] - rival.values[CENTRE]) > _NEAREST_NEIGHBOUR * rival.values[SIGMA]
    has_neighbour &= rival.chi_square < np.maximum(
        best.chi_square - (6 + 50 * correlation) * variance, best.chi_square / 4
    )

    centred = fit(np.where(best.converged, best.values, middle), np.sqrt(variance), _CENTRED_CORE)
    # The centred core is preferred unless it fits clearly worse. Its errors then reach halfway to the other solution.
    values, margin = np.where(best.converged, best.values, centred.values), gaussian.CLEARLY_BETTER * variance
    best.take_from(centred, every, centred.converged & ~(centred.chi_square > best.chi_square + margin))

    (_, _, height, centre, sigma, _, _, core_centre, core_sigma), errors = best.values, samples.errors(best)
    # The two heights trade against each other without harm to the centres, so the centres are what is judged.
    constrained = np.isfinite(errors).all(axis=0) & (2 * errors[CENTRE] < sigma) & (2 * errors[CORE_CENTRE] < sigma)
    constrained &= (2 * sigma < samples.last - samples.first) & (np.abs(core_centre - centre) < _FURTHEST_CORE * sigma)
    constrained &= samples.is_resolved(core_centre, gaussian.FWHM_PER_SIGMA * core_sigma)
    straight = gaussian.straight_line(samples)
    status = samples.status(best, centre, constrained, samples.improves(best, straight, PARAMETERS - 2))
    status[has_neighbour] |= FitStatus.POOR_FIT.value
    best.variances[:] = np.fmax(best.variances, ((best.values - values) / 2) ** 2 / samples.variance(best))
    return samples.fits(REVERSAL, best, straight, np.maximum(np.abs(height), 1), status)


def _grid_starts(samples: Samples, usual: UsualLine) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the best usual line with a core, that with a neighbour of its own sign, and the lower chi-square."""
    x, grid = samples.x[:, None], np.meshgrid(_LINE_CENTRES, _SECOND_CENTRES, _SECOND_WIDTHS, indexing="ij")
    shift, second_shift, second_sigma = np.reshape(grid, (3, -1)) * usual.sigma
    centre, second_centre = usual.centre + shift, usual.centre + second_shift
    line_shapes = VOIGT.profile(x, 0, 0, 1, centre, usual.sigma, usual.damping)
    # The level, the slope and both heights are linear. The gaps in a spectrum are bridged for this.
    design = np.transpose(
        np.broadcast_arrays(1, x, line_shapes, GAUSSIAN.profile(x, 0, 0, 1, second_centre, second_sigma))
    )
    design[np.abs(design) < 1e-6] = 0
    basis, triangle = np.linalg.qr(design)
    values = samples.data[:, 0].copy()
    for pixel in np.flatnonzero(samples.points < len(x)):
        valid = samples.data[:, 1, pixel] > 0
        values[:, pixel] = np.interp(samples.x, samples.x[valid], values[valid, pixel])
    # In this orthonormal basis, all candidates share the first two vectors, and those with one line share the third.
    inverse, each_line = np.linalg.pinv(triangle, 1e-6).astype(f32), len(basis) // len(_LINE_CENTRES)
    vectors = basis[0].T[:2], basis[::each_line, :, 2], basis[..., 3]
    straight, line, second = (each.astype(f32) @ values for each in vectors)
    offset, total = np.abs(second_centre - centre) / usual.sigma, sample_sum(values**2) - sample_sum(straight**2)
    every, starts, left = np.arange(len(total)), [], []
    for sign, allowed in ((-1, offset < _FURTHEST_CORE), (1, offset > _NEAREST_NEIGHBOUR)):
        heights = inverse[:, 2:, 2:] * np.array([[usual.sign], [usual.sign * sign]], f32)
        best, gain = _best_candidates(np.flatnonzero(allowed), line, second, heights)
        linear = np.einsum(
            "pij,jp->ip", inverse[best], [*straight, line[best // each_line, every], second[best, every]]
        )
        left.append(np.maximum(total - gain, 1e-6 * total))
        linear[0, gain <= 0] = np.nan
        profile = *linear[:3], centre[best], usual.sigma, usual.damping
        starts.append(np.array(np.broadcast_arrays(*profile, linear[3], second_centre[best], second_sigma[best]), f32))
    # A neighbour that is far worse than a core on the grid will not overtake it.
    starts[1][0, left[1] > 3 * left[0]] = np.nan
    return starts[0], starts[1], np.minimum(*left)


@kernel
def _best_candidates(
    candidates: np.ndarray, line: np.ndarray, second: np.ndarray, heights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate that explains most of each spectrum with two positive ``heights``, and how much."""
    best, most = np.zeros(line.shape[1], np.int32), np.zeros(line.shape[1], f32)
    for k in candidates:
        a, b = line[k * len(line) // len(second)], second[k]
        by_line, by_second, own = heights[k, 0, 0], heights[k, 0, 1], heights[k, 1, 1]
        for p in range(len(best)):
            gain = a[p] * a[p] + b[p] * b[p] if (a[p] * by_line + b[p] * by_second > 0) & (b[p] * own > 0) else f32(0)
            best[p], most[p] = k if gain > most[p] else best[p], max(gain, most[p])
    return best, most


def _centred_start(samples: Samples, usual: UsualLine) -> np.ndarray:
    """Return a strong core in the middle of each spectrum's own line, which may be far from the usual place."""
    level, slope = chord(samples)
    excess = np.where(samples.data[:, 1] > 0, samples.data[:, 0] - level - slope * samples.x[:, None], 0)
    weights = np.abs(excess) * samples.steps[:, None]
    centre = sample_sum(weights * samples.x[:, None]) / sample_sum(weights)
    line, core = (1.5 * usual.sign, centre, usual.sigma, usual.damping), (-usual.sign, centre, 0.55 * usual.sigma)
    return np.array(np.broadcast_arrays(level, slope, *line, *core))


def peaks_and_dip(parameters: np.ndarray) -> np.ndarray:
    """Return (offset or intensity; blue peak, dip or red peak; pixel) for emission lines, NaN where there is no dip."""
    steps = np.linspace(-3, 3, 121, dtype=np.float32)[:, None]
    offsets = parameters[-2] + steps * np.sqrt(parameters[SIGMA] * parameters[-1])
    profile = line_profile(offsets, parameters)
    rising = np.diff(profile, axis=0) > 0
    tops, bottoms = rising[:-1] & ~rising[1:], ~rising[:-1] & rising[1:]
    blue, red, index = tops.argmax(axis=0), len(tops) - 1 - tops[::-1].argmax(axis=0), np.arange(len(tops))[:, None]
    dip = (bottoms & (index > blue) & (index < red)).argmax(axis=0)
    before, at, after = (np.take_along_axis(profile, np.array([blue, dip, red]) + k, axis=0) for k in range(3))
    with np.errstate(all="ignore"):
        vertex = (before - after) / (2 * (before - 2 * at + after))
        places = offsets[1] + (np.array([blue, dip, red]) + vertex) * (offsets[-1] - offsets[0]) / (len(steps) - 1)
        return np.where(tops.sum(axis=0) == 2, [places, line_profile(places, parameters)], np.nan)
