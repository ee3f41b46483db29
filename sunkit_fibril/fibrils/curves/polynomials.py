"""Polynomial fits along centre lines: ours, parametric, and the FibrilNet paper's, of y on x."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.kernels import kernel, kernel_part

Floats = NDArray[np.float64]

# Seeing and the network tie together the errors of positions within about this many pixels.
_CORRELATION = 6.0
# The least scatter of positions that is believed, in pixels, and the scatter that a very short line is given.
_LEAST_SCATTER = 0.05
_USUAL_SCATTER = 0.15
_HIGHEST_DEGREE = 40
# Each degree costs twice what it does in the Bayesian information criterion, since slopes suffer from a degree
# too many far more than positions do.
_PENALTY = 2.0


@kernel_part
def _orthonormal_basis(abscissa: Floats, weights: Floats, total: float, degree: int) -> tuple[Floats, Floats]:
    """
    Return Forsythe's polynomials and their slopes at each point, a row a degree.

    Being orthonormal under the weights, they give the fits of all degrees at once, and stay well conditioned.
    There are fewer rows if the points do not determine them all. ``total`` is the sum of the weights.
    """
    size = len(abscissa)
    values, slopes = np.zeros((degree + 1, size)), np.zeros((degree + 1, size))
    for index in range(size):
        values[0, index] = 1 / np.sqrt(total)
    norm = 0.0
    for order in range(degree):
        centre = square = 0.0
        for index in range(size):
            centre += weights[index] * abscissa[index] * values[order, index] ** 2
        for index in range(size):
            shifted = abscissa[index] - centre
            values[order + 1, index] = shifted * values[order, index] - norm * values[order - 1, index]
            slopes[order + 1, index] = (
                values[order, index] + shifted * slopes[order, index] - norm * slopes[order - 1, index]
            )
            square += weights[index] * values[order + 1, index] ** 2
        norm = np.sqrt(square)
        if norm < 1e-4:
            return values[: order + 1], slopes[: order + 1]
        for index in range(size):
            values[order + 1, index] /= norm
            slopes[order + 1, index] /= norm
    return values, slopes


@kernel_part
def _add_term(
    ordinate: Floats, weights: Floats, values: Floats, slopes: Floats, fit: Floats, fit_slope: Floats
) -> float:
    """Add one basis polynomial's share of ``ordinate`` to a fit, and return the squared residuals that remain."""
    coefficient = remaining = 0.0
    for index in range(len(fit)):
        coefficient += weights[index] * (ordinate[index] - fit[index]) * values[index]
    for index in range(len(fit)):
        fit[index] += coefficient * values[index]
        fit_slope[index] += coefficient * slopes[index]
        remaining += weights[index] * (ordinate[index] - fit[index]) ** 2
    return remaining


def smooth_fit(curves: Curves) -> Curves:
    """
    Fit the points against their field ``along``, with their ``weight``, to the degree that the evidence prefers.

    Returns the fitted points, with their ``slope`` against ``along`` and the ``direction_error`` in radians.
    """
    x, y, slope_x, slope_y, error = _fit_parametric(
        *curves.xy.T.copy(), curves["along"], curves["weight"], curves.starts
    )
    return curves.with_points(x + 1j * y).with_fields(slope=slope_x + 1j * slope_y, direction_error=error)


@kernel
def _fit_parametric(x: Floats, y: Floats, distance: Floats, weights: Floats, starts: NDArray[np.intp]) -> Floats:
    """Return rows of x, y, their slopes and the error, at the degree with the best penalised likelihood."""
    result = np.zeros((5, len(x)))
    for path in range(len(starts) - 1):
        start, stop = starts[path], starts[path + 1]
        size, weight = stop - start, weights[start:stop]
        total = 0.0
        for index in range(size):
            total += weight[index]
        highest = min(1 + size // 7, int(2 * np.sqrt(size)), _HIGHEST_DEGREE)
        # One degree more than may be chosen: the error allows for the next term too.
        values, slopes = _orthonormal_basis(distance[start:stop], weight, total, highest + 1)
        fit = np.zeros((4, size))
        independent = max(total / _CORRELATION, 1.0) + 1
        best, degree, residual = np.inf, 1, 0.0
        for order in range(min(highest + 1, len(values))):
            squares = _add_term(x[start:stop], weight, values[order], slopes[order], fit[0], fit[2])
            squares += _add_term(y[start:stop], weight, values[order], slopes[order], fit[1], fit[3])
            misfit = independent * np.log(squares / total + _LEAST_SCATTER**2)
            criterion = misfit + _PENALTY * order * np.log(independent)
            if order <= 1 or criterion < best:
                best, degree, residual = criterion, order, squares
                for row in range(4):
                    for index in range(size):
                        result[row, start + index] = fit[row, index]
        variance = (residual + _CORRELATION * _USUAL_SCATTER**2) / (max(independent - degree - 2, 0.0) + 1)
        for index in range(size):
            leverage = 0.0
            for order in range(1, min(degree + 2, len(slopes))):
                leverage += slopes[order, index] ** 2
            result[4, start + index] = np.sqrt(variance * leverage)
    return result


@kernel
def fit_y_on_x(x: Floats, y: Floats, starts: NDArray[np.intp], highest: int) -> Floats:
    """Return the slope at each point of the polynomial up to degree ``highest`` with the best R-squared (eq. 2)."""
    result = np.full(len(x), np.inf)
    for path in range(len(starts) - 1):
        start, stop = starts[path], starts[path + 1]
        weight, fit = np.ones(stop - start), np.zeros((2, stop - start))
        values, slopes = _orthonormal_basis(x[start:stop], weight, stop - start, min(highest, stop - start - 1))
        best = np.inf
        for order in range(len(values)):
            squares = _add_term(y[start:stop], weight, values[order], slopes[order], fit[0], fit[1])
            if order > 0 and squares < best - 1e-9:
                best = squares
                for index in range(stop - start):
                    result[start + index] = fit[1, index]
    return result
