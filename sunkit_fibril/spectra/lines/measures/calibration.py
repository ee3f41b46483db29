"""
Correct the velocities of a coarsely sampled scan, by measuring a copy of its own line at known shifts.

A parabola through samples that do not resolve the core overstates or understates a shift, according to the shape of
the line. The scan shows that shape, because its Doppler shifts move the line across the samples.
"""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares

from sunkit_fibril.spectra.lines.measures import kernels
from sunkit_fibril.spectra.lines.window import Line

Profile = Callable[[np.ndarray], np.ndarray]
Measure = Callable[..., np.ndarray]
#: For each row of the measuring kernel's output, positions as they were measured and as they truly were.
Curves = dict[int, tuple[np.ndarray, np.ndarray]]

# A core whose samples are closer than this share of the line's FWHM needs no correction.
_FINE_SAMPLING = 0.1
# With samples further apart than this, a spline misplaces H-alpha's flat core by up to 2 km/s. This bisector stands in.
_FLAT_CORE_SAMPLING, _LOW_BISECTOR = 0.17, 0.3
# A spline cannot follow a line through this few samples, so a formula is tried first.
_FEW_SAMPLES = 9
# It must fit to this share of the line's depth: if it is H-alpha's own shape, and if it is free.
_GOOD_H_ALPHA, _GOOD_FIT = 0.02, 0.008
_GROUPS = 7
# A few samples hardly determine a shape, so H-alpha is given its own, unless that misfits by this factor more than a
# free one. This is the `_saturated_line` that fits the FTS atlas within 1 Angstrom.
_HANDICAP, _H_ALPHA, _SOURCE_GRADIENT = 1.5, (1.533, 0.185), 0.12


def correct(raw: np.ndarray, curves: Curves) -> None:
    """Correct the kernel's output in place. Beyond the calibrated shifts, the last correction holds."""
    for row, (measured, true) in curves.items():
        if row < len(raw):
            raw[row] += np.interp(raw[row], measured, true - measured)


def calibrate(offsets: np.ndarray, sample: np.ndarray, line: Line, is_h_alpha: bool, measure: Measure) -> Curves:
    """
    Calibrate ``measure(offsets, spectra)`` on ``sample`` (wavelength, pixel), which covers the window.

    ``line.centre`` is an offset too. With fewer than five wavelengths there is nothing to learn the shape from.
    """
    usable = np.isfinite(sample).any(axis=1) & (np.diff(offsets, prepend=-np.inf) > 0)
    offsets, sample = offsets[usable], sample[usable][:, np.isfinite(sample[usable]).all(axis=0)]
    nearest = np.sort(offsets[np.argsort(np.abs(offsets - line.centre))[:3]])
    if len(offsets) < 5 or (spacing := np.ptp(nearest) / 2 / line.width) < _FINE_SAMPLING:
        return {}
    raw = measure(offsets, np.ascontiguousarray(sample))
    good = np.flatnonzero(np.isfinite(raw[kernels.CORE_X]) & (raw[kernels.CONTRAST] >= kernels.SIGNIFICANT))
    if not good.size:
        return {}
    # Spectra of about the same shift are averaged, which removes the noise and does not broaden the line.
    groups = np.array_split(good[np.argsort(raw[kernels.GRAVITY_X, good])], min(_GROUPS, good.size))
    means = np.transpose([sample[:, group].mean(axis=1, dtype=float) for group in groups])
    centres = np.array([raw[kernels.GRAVITY_X, group].mean() for group in groups])
    means /= np.abs(means).max()
    profile = _best_shape(offsets, means, centres, line.width, is_h_alpha) if len(offsets) <= _FEW_SAMPLES else None
    # A spline is poor beyond the window, so it is trusted with the core alone.
    rows = [kernels.CORE_X, *([kernels.GRAVITY_X, *range(kernels.BISECTORS, len(raw))] if profile else [])]
    profile = profile or CubicSpline(offsets, means[:, len(groups) // 2])

    shifts, fine = np.linspace(-0.5, 0.5, 81) * line.width, np.linspace(offsets[0], offsets[-1], 40 * len(offsets) + 1)
    measured = measure(offsets, profile(offsets[:, None] - shifts).astype(np.float32))
    true = measure(fine, profile(fine[:, None] - shifts).astype(np.float32))
    # The core moves with the line exactly, so only its place at rest is needed.
    at_rest = true[kernels.CORE_X, len(shifts) // 2]
    if is_h_alpha and len(rows) == 1 and spacing > _FLAT_CORE_SAMPLING:
        low = measure(fine, profile(fine[:, None]).astype(np.float32), levels=np.array([_LOW_BISECTOR]))[-1, 0]
        at_rest = low if np.isfinite(low) else at_rest
    true[kernels.CORE_X] = at_rest + shifts
    curves = {row: _rising_part(measured[row], true[row]) for row in rows}
    return {row: curve for row, curve in curves.items() if len(curve[0]) > 1}


def _rising_part(measured: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the shifts around zero over which a larger shift is measured as a larger one."""
    breaks, middle = np.flatnonzero(~((np.diff(measured) > 0) & (np.diff(true) > 0))), len(true) // 2
    part = slice(breaks[breaks < middle].max(initial=-1) + 1, breaks[breaks >= middle].min(initial=len(true)) + 1)
    return measured[part], true[part]


def _saturated_line(distance: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a Doppler core of some optical depth, with damping wings. ``distance`` is in units of the FWHM."""
    squared = (distance / np.exp(values[2])) ** 2
    depth = np.exp(values[0]) * (np.exp(-squared) + values[1] / (1 + squared / 4))
    # A saturated core still darkens a little, because the source function falls with height.
    return (_SOURCE_GRADIENT * np.log1p(depth) - np.expm1(-depth)) / -np.expm1(-np.exp(values[0]))


def _stretched_h_alpha(distance: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _saturated_line(distance, np.array([*_H_ALPHA, values[2]]))


def _best_shape(
    offsets: np.ndarray, means: np.ndarray, centres: np.ndarray, width: float, is_h_alpha: bool
) -> Profile | None:
    """Return a profile that fits the ``means``, if a formula does."""
    misfit, free = _fit_shape(_saturated_line, offsets, means, centres, width)
    if is_h_alpha:
        own_misfit, own = _fit_shape(_stretched_h_alpha, offsets, means, centres, width)
        if own_misfit < min(_HANDICAP * misfit, _GOOD_H_ALPHA):
            return own
    return free if misfit < _GOOD_FIT else None


def _fit_shape(
    shape: Callable[..., np.ndarray], offsets: np.ndarray, means: np.ndarray, centres: np.ndarray, width: float
) -> tuple[float, Profile]:
    """Fit one ``shape`` to all the ``means``. Return the misfit as a share of their range, and the middle one's fit."""

    def amplitudes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bells = shape(offsets[:, None] / width - values[4:], values)
        bells -= bells.mean(axis=0)
        return bells, np.sum(bells * means, axis=0) / (np.sum(bells**2, axis=0) + 1e-30)

    def residuals(values: np.ndarray) -> np.ndarray:
        bells, heights = amplitudes(values)
        # A tilt that all the spectra share says nothing about the shape.
        tilt = values[3] * (offsets - offsets.mean())[:, None] / width
        misfit = (means - means.mean(axis=0) - bells * heights - tilt) / np.ptp(means)
        # If the scan has no shifts to show the shape, these faint pulls choose a moderately saturated line.
        return np.append(misfit, [3e-4 * (values[0] - 1), 2e-2 * values[1]])

    bounds = np.array([(-4, 4), (0, 1), (-3, 1), *[(-np.inf, np.inf)] * (1 + len(centres))]).T
    fit = least_squares(residuals, [0.5, 0.01, -0.7, 0, *(centres / width)], bounds=bounds, max_nfev=60)
    middle = len(centres) // 2
    height = amplitudes(fit.x)[1][middle]
    return float(np.sqrt(2 * fit.cost / means.size)), lambda x: height * shape(x / width - fit.x[4 + middle], fit.x)
