"""Measure a line without a model, one spectrum at a time."""

from typing import Any

import numpy as np

from sunkit_fibril._utils.kernels import kernel, kernel_part

# Rows of the output; a row for each bisector follows.
POINTS, CORE_VALUE, CORE_X, TOP, CONTRAST, GRAVITY_X, CORE_WIDTH, BLUE_WING, RED_WING, BISECTORS = range(10)

# The least height of a line, in standard deviations of the noise.
SIGNIFICANT = 5.0
# The sides of a line are followed across a reversal that rises up to this share of the way from the core to the top.
HIGHEST_REVERSAL = 0.8

# The parabola at the core reaches no further than this share of the pixel's own width (its area over its depth).
_OWN_REACH = 0.2
# A noisy core takes in the samples within this many standard deviations of the lowest, up to this share of the depth.
_NOISY_CORE, _MOST_OF_CORE = 12.0, 0.35


@kernel_part
def _value_at(x: np.ndarray, y: np.ndarray, count: int, position: float) -> float:
    """Interpolate linearly, and keep the last value beyond either end."""
    k = 1
    while k < count - 1 and x[k] < position:
        k += 1
    return y[k - 1] + (y[k] - y[k - 1]) * min(max((position - x[k - 1]) / (x[k] - x[k - 1]), 0.0), 1.0)


@kernel_part
def _parabola(x: np.ndarray, y: np.ndarray, first: int, lowest: int, last: int, reach: float) -> tuple[float, float]:
    """Return the vertex of a parabola through the lowest sample's neighbours, and any others within ``reach``."""
    s0 = s1 = s2 = s3 = s4 = t0 = t1 = t2 = 0.0
    left = right = 0.0
    for k in range(first, last + 1):
        d = x[k] - x[lowest]
        if abs(k - lowest) <= 1 or abs(d) <= reach:
            rise = y[k] - y[lowest]
            s0, s1, s2, s3, s4 = s0 + 1, s1 + d, s2 + d * d, s3 + d * d * d, s4 + d * d * d * d
            t0, t1, t2 = t0 + rise, t1 + rise * d, t2 + rise * d * d
            left, right = min(left, d), max(right, d)
    a, b, c = s2 - s1 * s1 / s0, s3 - s1 * s2 / s0, s4 - s2 * s2 / s0
    p, q = t1 - s1 * t0 / s0, t2 - s2 * t0 / s0
    slope, curvature = (c * p - b * q) / (a * c - b * b), (a * q - b * p) / (a * c - b * b)
    vertex = -slope / (2 * curvature)
    if not (curvature > 0 and left <= vertex <= right):
        return np.nan, np.nan
    return x[lowest] + vertex, y[lowest] + (t0 - slope * s1 - curvature * s2) / s0 + slope * vertex / 2


@kernel_part
def _last_below(y: np.ndarray, lowest: int, end: int, rise: float) -> int:
    """Return the sample after the last one, on the way to ``end``, that is less than ``rise`` above the lowest."""
    step, k, after = 1 if end > lowest else -1, lowest, lowest
    while k != end and y[k] < y[lowest] + 2 * rise:
        after = k + step if y[k] < y[lowest] + rise else after
        k += step
    return after


@kernel_part
def _crossing(x: np.ndarray, y: np.ndarray, count: int, lowest: int, end: int, level: float, stop: float) -> float:
    """Return where the profile last rises through ``level`` on its way out to ``stop``, past any reversal."""
    step, k, below = 1 if end > lowest else -1, lowest, -1
    while k != end and y[k] < max(level, stop):
        below = k if (y[k] < level) & (level <= y[k + step]) else below
        k += step
    if below < 0:
        return np.nan
    # The cubic through the four nearest samples, in Newton's divided differences.
    above, inner = below + step, below - step
    outer = above + step if 0 <= above + step < count else inner - step if count > 3 else below
    x0, x1, x2, x3 = x[below], x[above], x[inner], x[outer]
    slope = (y[above] - y[below]) / (x1 - x0)
    bend = (slope - (y[below] - y[inner]) / (x0 - x2)) / (x1 - x2)
    twist = (((y[outer] - y[above]) / (x3 - x1) - slope) / (x3 - x0) - bend) / (x3 - x2) if outer != below else 0.0
    low, high, root = x0, x1, x0 + (level - y[below]) / slope
    for _ in range(5):
        d0, d1, curve = root - x0, root - x1, bend + twist * (root - x2)
        excess = y[below] - level + d0 * (slope + d1 * curve)
        low, high = (root, high) if excess < 0 else (low, root)
        change = excess / (slope + (d0 + d1) * curve + d0 * d1 * twist)
        root = (low + high) / 2 if (root - change - low) * (root - change - high) > 0 else root - change
        if abs(change) < 1e-2 * abs(x1 - x0):
            break
    return root


@kernel_part
def _moments(x: np.ndarray, y: np.ndarray, lowest: int, end: int, top: float) -> tuple[float, float]:
    """Return the area below ``top`` on one side of the line, and its first moment."""
    step, k, area, moment = 1 if end > lowest else -1, lowest, 0.0, 0.0
    while k != end and y[k] < top:
        near, far, length = top - y[k], top - y[k + step], x[k + step] - x[k]
        if far < 0:
            length, far = length * near / (near - far), 0.0
        area += abs(length) * (near + far) / 2
        moment += abs(length) * (x[k] * (near + far) / 2 + length * (near + 2 * far) / 6)
        k += step
    return area, moment


@kernel
def measure_profiles(
    offsets: np.ndarray,
    spectra: np.ndarray,
    sign: int,
    window: tuple[float, float],
    core_reach: float,
    width_offset: float,
    wings: np.ndarray,
    levels: np.ndarray,
    field_noise: float,
) -> np.ndarray:
    """
    Measure dips (``sign`` -1) or peaks (1) in float32 ``spectra`` (sample, pixel) at ascending ``offsets``.

    ``wings`` (2, pixel or 1) says where to read the two wings. Return (row, pixel), NaN where there is no value.
    """
    out = np.full((BISECTORS + len(levels), spectra.shape[1]), np.nan)
    x, y = np.empty(len(offsets)), np.empty(len(offsets))
    for pixel in range(spectra.shape[1]):
        # x and y get the usable samples, turned so that the line is a dip; first..last are in the window.
        # A plain 0 would have a type of its own, for which Numba would compile each helper once more.
        zero: Any = np.intp(0)
        count = first = points = zero
        for k in range(len(offsets)):
            value = -sign * spectra[k, pixel]
            if value == value:
                if count and offsets[k] == x[count - 1]:
                    y[count - 1] = (y[count - 1] + value) / 2
                    continue
                x[count], y[count] = offsets[k], value
                count += 1
                first += offsets[k] < window[0]
                points += window[0] <= offsets[k] <= window[1]
        out[POINTS, pixel] = points
        if points < 3:
            continue
        for side in range(2):
            out[BLUE_WING + side, pixel] = -sign * _value_at(x, y, count, wings[side, min(pixel, wings.shape[1] - 1)])
        last, lowest, travel = first + points - 1, first, 0.0
        for k in range(first + 1, last + 1):
            lowest = k if y[k] < y[lowest] else lowest
            travel += abs(y[k] - y[k - 1])
        top = min(y[first], y[last])
        if top <= y[lowest]:
            continue
        # A clean line falls once and rises once; noise adds 1.13 standard deviations to the path at each sample.
        noise = (travel - (y[first] + y[last] - 2 * y[lowest])) / (1.13 * points)
        out[TOP, pixel], out[CONTRAST, pixel] = -sign * top, (top - y[lowest]) / max(noise, 1e-300)
        blue, red = _moments(x, y, lowest, first, top), _moments(x, y, lowest, last, top)
        out[GRAVITY_X, pixel] = (blue[1] + red[1]) / (blue[0] + red[0])
        # Doppler shifts can make the mean profile, which sets core_reach, far broader than any pixel's.
        reach = min(core_reach, _OWN_REACH * (blue[0] + red[0]) / (top - y[lowest]))
        core_x, core = _parabola(x, y, first, lowest, last, reach)
        if core != core:
            core_x, core = _parabola(x, y, first, lowest, last, 0.0)
        # In a noisy core the lowest sample is a matter of chance, so the position comes from all that could be lowest.
        rise = min(_NOISY_CORE * field_noise, _MOST_OF_CORE * (top - y[lowest]))
        blue_end, red_end = _last_below(y, lowest, first, rise), _last_below(y, lowest, last, rise)
        if x[red_end] - x[blue_end] > 2 * reach and red_end - blue_end > 3:
            wider = _parabola(x, y, blue_end, lowest, red_end, np.inf)[0]
            core_x = wider if wider == wider else core_x
        out[CORE_X, pixel], out[CORE_VALUE, pixel] = core_x, -sign * core
        stop = core + HIGHEST_REVERSAL * (top - core)
        half = (
            core / 2
            + (_value_at(x, y, count, core_x - width_offset) + _value_at(x, y, count, core_x + width_offset)) / 4
        )
        for k in range(-1, len(levels)):
            level = half if k < 0 else core + levels[k] * (top - core)
            left, right = (
                _crossing(x, y, count, lowest, first, level, stop),
                _crossing(x, y, count, lowest, last, level, stop),
            )
            out[CORE_WIDTH if k < 0 else BISECTORS + k, pixel] = right - left if k < 0 else (left + right) / 2
    return out
