"""Polynomial fits along centre lines: ours, parametric, and the FibrilNet paper's, of y on x."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.kernels import kernel

Floats = NDArray[np.float64]
Points = NDArray[np.complex128]

# Seeing and the network tie together the errors of positions within about this many pixels.
_CORRELATION = 6.0
# The least scatter of positions that is believed, in pixels, and the scatter that a very short line is given.
_LEAST_SCATTER = 0.05
_USUAL_SCATTER = 0.15
_HIGHEST_DEGREE = 40
# Each degree costs twice what it does in the Bayesian information criterion, since slopes suffer from a degree
# too many far more than positions do.
_PENALTY = 2.0


@kernel
def _fit_degrees(abscissa: Floats, ordinate: Points, weights: Floats, degree: int) -> tuple[Points, Floats, Floats]:
    """
    Return the fit of each degree with its slope, its summed squared residuals, and the leverage of that slope.

    Forsythe's polynomials are orthonormal under the weights, so each degree adds one term to the last fit and stays
    well conditioned. There are fewer degrees if the points do not determine them all.
    """
    size = len(abscissa)
    fits, squares = np.zeros((degree + 1, 2, size), np.complex128), np.zeros(degree + 1)
    leverages, (value, slope, last_value, last_slope) = np.zeros((degree + 1, size)), np.zeros((4, size))
    norm = 0.0
    for index in range(size):
        value[index], norm = 1, norm + weights[index]
    norm = np.sqrt(norm)
    for order in range(degree + 1):
        if norm < 1e-4:
            return fits[:order], squares[:order], leverages[:order]
        coefficient, centre, next_square = 0j, 0.0, 0.0
        for index in range(size):
            value[index], slope[index] = value[index] / norm, slope[index] / norm
            coefficient += weights[index] * value[index] * (ordinate[index] - fits[order - 1, 0, index])
            centre += weights[index] * abscissa[index] * value[index] ** 2
        for index in range(size):
            fits[order, 0, index] = fits[order - 1, 0, index] + coefficient * value[index]
            fits[order, 1, index] = fits[order - 1, 1, index] + coefficient * slope[index]
            residual, shifted = ordinate[index] - fits[order, 0, index], abscissa[index] - centre
            squares[order] += weights[index] * (residual.real**2 + residual.imag**2)
            leverages[order, index] = leverages[order - 1, index] + slope[index] ** 2
            next_slope = value[index] + shifted * slope[index] - norm * last_slope[index]
            last_slope[index], slope[index] = slope[index], next_slope
            last_value[index], value[index] = value[index], shifted * value[index] - norm * last_value[index]
            next_square += weights[index] * value[index] ** 2
        norm = np.sqrt(next_square)
    return fits, squares, leverages


def smooth_fit(curves: Curves) -> Curves:
    """
    Fit the points against their field ``along``, with their ``weight``, to the degree that the evidence prefers.

    Returns the fitted points, with their ``slope`` against ``along`` and the ``direction_error`` in radians.
    """
    fitted, error = np.zeros((2, len(curves.points)), complex), np.zeros(len(curves.points))
    for part in map(slice, curves.starts[:-1], curves.starts[1:]):
        size, weights = part.stop - part.start, curves["weight"][part]
        highest = min(1 + size // 7, int(2 * size**0.5), _HIGHEST_DEGREE)
        # One degree more than may be chosen: the error allows for the next term too.
        fits, squares, leverages = _fit_degrees(curves["along"][part], curves.points[part], weights, highest + 1)
        total, squares = weights.sum(), squares[: highest + 1]
        independent = max(total / _CORRELATION, 1.0) + 1
        criterion = independent * np.log(squares / total + _LEAST_SCATTER**2)
        criterion += _PENALTY * np.log(independent) * np.arange(len(squares))
        degree = 1 + criterion[1:].argmin() if len(squares) > 1 else 0
        variance = (squares[degree] + _CORRELATION * _USUAL_SCATTER**2) / (max(independent - degree - 2, 0) + 1)
        fitted[:, part], error[part] = fits[degree], np.sqrt(variance * leverages[: degree + 2][-1])
    return curves.with_points(fitted[0]).with_fields(slope=fitted[1], direction_error=error)


def fit_y_on_x(x: Floats, y: Floats, starts: NDArray[np.intp], highest: int) -> Floats:
    """Return the slope at each point of the polynomial up to degree ``highest`` with the best R-squared (eq. 2)."""
    slopes = np.full(len(x), np.inf)
    for part in map(slice, starts[:-1], starts[1:]):
        size = part.stop - part.start
        fits, squares, _ = _fit_degrees(x[part], y[part] + 0j, np.ones(size), min(highest, size - 1))
        if len(fits) > 1:
            slopes[part] = fits[1 + np.argmax(squares[1:] < squares[-1] + 1e-9), 1].real
    return slopes
