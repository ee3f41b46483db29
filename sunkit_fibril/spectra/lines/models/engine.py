"""
The Levenberg-Marquardt method, for many spectra side by side.

Each lane holds one spectrum. The loops over lanes have no branches, so they compile to vector instructions. A lane
that finishes takes the next spectrum, so a slow fit holds up no other, and no result depends on the spectra beside it.
A `LineModel` knows nothing of this layout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numba.extending import overload

from sunkit_fibril._utils.kernels import kernel, kernel_part
from sunkit_fibril.spectra.lines.models.model import FAST_MATH, LineModel, f32, scalar_function

Terms = tuple[float, ...]

_LANES = 64
_MOST_ITERATIONS, _MOST_PARAMETERS = 100, 10

# The rows of ``work`` start with the trial parameters. Then come the sums of the squared residuals and of the products
# of neighbouring ones, and the lower triangle, row by row, of the products of the derivatives and the residual.
_SQUARES, _NEIGHBOURS, _SUMS = range(_MOST_PARAMETERS, _MOST_PARAMETERS + 3)
_TRIANGLE = (_MOST_PARAMETERS + 1) * (_MOST_PARAMETERS + 2) // 2
# A copy of those rows at the best fit so far follows, and then the state of the search.
_BEST = _SUMS + _TRIANGLE
_DAMPING, _EXPECTED_GAIN, _BETTER, _SIZE, _DAMPED_SIZE, _SETTLED = range(2 * _BEST, 2 * _BEST + 6)
_NEGLIGIBLE, _ITERATIONS, _RESIDUAL, _SAMPLES = range(_SETTLED + 1, _SETTLED + 5)
# The channels of the three samples in hand come last.
_ROWS = _SAMPLES + 9

# A fit has converged when the undamped step is this share of the largest allowed. That last step is still taken.
_TOLERANCE = 2e-3
# It has also converged when a step could lower chi-square by no more than this share. The share grows with each
# iteration, because in a long flat valley single precision can do no better.
_NEGLIGIBLE_GAIN, _GROWTH, _LARGEST_NEGLIGIBLE_GAIN = 1e-8, 1.3, 1e-3
# If the residuals are only noise, the convergence is quadratic. A quick fit then ends with the step that gains this
# share, about half a standard error, provided that it is under this share of the largest allowed.
_QUICK_GAIN, _QUICK_STEP = 1e-2, 0.1


class Prior(NamedTuple):
    """A Gaussian prior on a sum of parameters. It counts as one more sample."""

    factors: dict[int, float]
    """The factor of each parameter in that sum, by its place in the model."""
    mean: np.ndarray | float
    weight: np.ndarray | float
    """The noise of a sample over the standard deviation of the prior."""
    is_floor: bool = False
    """Whether it acts only while the sum is below the mean."""


@dataclass(frozen=True)
class Optimum:
    """Where some fits ended. The last axis of every array is the pixel, and a pixel that was not fitted has NaN."""

    values: np.ndarray
    variances: np.ndarray
    """The diagonal of the covariance matrix, for the weights given."""
    chi_square: np.ndarray
    """That of the samples alone."""
    neighbour_products: np.ndarray
    """The sum of each weighted residual times the next."""
    objective: np.ndarray
    """Chi-square with the priors."""
    converged: np.ndarray

    def take_from(self, other: "Optimum", pixels: np.ndarray, chosen: np.ndarray) -> None:
        """Copy the ``chosen`` fits of ``other``, which holds fits to some of the ``pixels``."""
        chosen = np.flatnonzero(chosen)
        for name, array in vars(self).items():
            array[..., pixels[chosen]] = getattr(other, name).take(chosen, axis=-1)


def minimise(
    model: LineModel,
    x: np.ndarray,
    data: np.ndarray,
    start: np.ndarray,
    priors: Sequence[Prior] = (),
    quick: bool = False,
) -> Optimum:
    """
    Fit ``model`` to ``data`` (sample, channel, pixel), from ``start`` (parameter, pixel).

    The channels are the value, the root of its weight, and any background. A pixel whose first parameter starts as NaN
    is passed over. A ``quick`` fit ends a few hundredths of a standard error from the optimum.
    """
    (count, pixels), factors = start.shape, np.zeros((len(priors), len(start) + 1), np.float32)
    if count > _MOST_PARAMETERS:
        raise ValueError(f"The engine has room for {_MOST_PARAMETERS} parameters, not {count}.")
    targets = np.empty((2 * len(priors), pixels), np.float32)
    for k, prior in enumerate(priors):
        factors[k, [*prior.factors, -1]] = *prior.factors.values(), prior.is_floor
        targets[2 * k], targets[2 * k + 1] = prior.mean, prior.weight
    fits = np.full((2 * count + 4, pixels), np.nan, np.float32)
    fits[:count] = start
    x, kinds = np.pad(x.astype(np.float32), (0, -len(x) % 3)), np.array(model.kinds, np.float32)
    rows = np.ascontiguousarray(data).reshape(data.shape[0] * data.shape[1], pixels)
    work, matrix = np.zeros((_ROWS, _LANES), np.float32), np.zeros((_TRIANGLE + count + 1, 2 * _LANES), np.float32)
    # In the flat view of ``work`` the compiler sees that its rows do not overlap, which it needs to vectorise.
    state = work, work.ravel(), matrix, np.full(_LANES + 1, -1)
    _compile(model)(x, rows, factors, targets, kinds, quick, fits, *state)
    return Optimum(fits[:count], fits[count:-4], fits[-4], fits[-3], fits[-2], fits[-1] == 1)


@cache
def _compile(model: LineModel) -> Callable[..., None]:
    """Return a kernel into which the model's function and its number of parameters are compiled."""
    function, count, inputs = model.function, len(model.kinds), 1 + model.has_background

    @scalar_function
    def evaluate(x, flat, k, p):  # type: ignore[no-untyped-def]
        place = (_SAMPLES + k * (inputs + 1)) * _LANES + p
        value, root, given = flat[place], flat[place + _LANES], (x, flat[place + inputs * _LANES])[:inputs]
        fitted, derivatives = function(*(given + _parameters(flat, p)[:count]))
        return root * root, (*derivatives, value - fitted), root * (value - fitted)

    @kernel(fastmath=FAST_MATH)
    def fit(x, data, factors, targets, kinds, quick, fits, work, flat, matrix, queue):  # type: ignore[no-untyped-def]
        while _refill(fits, work, matrix, queue):
            flat[_SQUARES * _LANES : (_SUMS + (count + 1) * (count + 2) // 2) * _LANES] = 0
            flat[_RESIDUAL * _LANES : (_RESIDUAL + 1) * _LANES] = 0
            # Three samples at a time share the terms that depend on the parameters alone, and one update of the sums.
            for k in range(0, len(x), 3):
                _gather(data, k * (inputs + 1), (k + 3) * (inputs + 1), queue, work)
                x0, x1, x2 = x[k], x[k + 1], x[k + 2]
                for p in range(_LANES):
                    a, b, c = evaluate(x0, flat, 0, p), evaluate(x1, flat, 1, p), evaluate(x2, flat, 2, p)
                    _add_products(flat, p, (a[0], b[0], c[0]), a[1], b[1], c[1])
                    flat[_NEIGHBOURS * _LANES + p] += flat[_RESIDUAL * _LANES + p] * a[2] + b[2] * (a[2] + c[2])
                    flat[_RESIDUAL * _LANES + p] = c[2]
            _add_priors(factors, targets, queue, work)
            _step(kinds, quick, work, matrix)

    return fit


@kernel
def _gather(data: np.ndarray, start: int, stop: int, queue: np.ndarray, work: np.ndarray) -> None:
    """Copy some rows of each lane's pixel into the last rows of ``work``. Rows beyond the ``data`` are zero."""
    for k in range(start, stop):
        source, target, inside = data[min(k, len(data) - 1)], work[_SAMPLES + k - start], k < len(data)
        for p in range(_LANES):
            target[p] = source[np.uintp(max(queue[p], 0))] if inside else 0


@scalar_function
def _parameters(flat: np.ndarray, p: int) -> tuple[float, ...]:
    """Return the first `_MOST_PARAMETERS` rows of a lane. Numba cannot build a tuple in a loop."""
    a, n = flat, _LANES
    first = a[p], a[n + p], a[2 * n + p], a[3 * n + p], a[4 * n + p]
    return (*first, a[5 * n + p], a[6 * n + p], a[7 * n + p], a[8 * n + p], a[9 * n + p])


def _add_products(flat: np.ndarray, p: int, weights: Terms, a: Terms, b: Terms, c: Terms) -> None:
    """Add the weighted product of each pair of a sample's terms to a lane's triangle. Only kernels can call this."""


def _add_row(flat: np.ndarray, place: int, factors: Terms, a: Terms, b: Terms, c: Terms) -> None:
    """Add the terms of three samples, each times its factor, to the row of a triangle that starts at ``place``."""


# The recursions unroll the triangle while compiling. A loop over lanes is vectorised only if it holds no other loop.
@overload(_add_products, jit_options={"forceinline": True, "fastmath": FAST_MATH})
def _unrolled_products(flat, p, weights, a, b, c):  # type: ignore[no-untyped-def]
    last = len(a) - 1

    def add(flat, p, weights, a, b, c):  # type: ignore[no-untyped-def]
        _add_products(flat, p, weights, a[:last], b[:last], c[:last])
        factors = weights[0] * a[last], weights[1] * b[last], weights[2] * c[last]
        _add_row(flat, (_SUMS + last * (last + 1) // 2) * _LANES + p, factors, a, b, c)

    return add if last >= 0 else lambda flat, p, weights, a, b, c: None


@overload(_add_row, jit_options={"forceinline": True, "fastmath": FAST_MATH})
def _unrolled_row(flat, place, factors, a, b, c):  # type: ignore[no-untyped-def]
    def add(flat, place, factors, a, b, c):  # type: ignore[no-untyped-def]
        flat[place] = flat[place] + factors[0] * a[0] + factors[1] * b[0] + factors[2] * c[0]
        _add_row(flat, place + _LANES, factors, a[1:], b[1:], c[1:])

    return add if len(a) else lambda flat, place, factors, a, b, c: None


@kernel
def _add_priors(factors: np.ndarray, targets: np.ndarray, queue: np.ndarray, work: np.ndarray) -> None:
    """Add each prior to the triangle. The last column of ``factors`` tells which are floors."""
    count = factors.shape[1] - 1
    right = _SUMS + count * (count + 1) // 2
    for p in range(_LANES):
        work[_SQUARES, p] = work[right + count, p]
    for k in range(len(factors)):
        _gather(targets, 2 * k, 2 * k + 2, queue, work)
        residual, root = work[_SAMPLES], work[_SAMPLES + 1]
        for i in range(count):
            for p in range(_LANES if factors[k, i] else 0):
                residual[p] -= factors[k, i] * work[i, p]
        for p in range(_LANES):
            root[p] = f32(0) if (factors[k, count] > 0) & (residual[p] < 0) else root[p]
        for i in range(count + 1):
            for j in range(min(i + 1, count)):
                product = factors[k, j] * (factors[k, i] if i < count else f32(1))
                for p in range(_LANES if product else 0):
                    term = residual[p] if i == count else f32(1)
                    work[_SUMS + i * (i + 1) // 2 + j, p] += root[p] * root[p] * product * term
        for p in range(_LANES):
            work[right + count, p] += (root[p] * residual[p]) ** 2


@kernel_part
def _sweep(count: int, matrix: np.ndarray) -> None:
    """Turn normal equations into their solution (last row), with minus the inverse and minus the gain around it."""
    spare = len(matrix) - 1
    for k in range(count):
        pivot = k * (k + 3) // 2
        row = 0
        for p in range(2 * _LANES):
            matrix[pivot, p] = f32(1) / matrix[pivot, p]
        for i in range(count + 1):
            ik = i * (i + 1) // 2 + k if i > k else pivot - k + i
            for p in range(2 * _LANES):
                matrix[spare - i, p] = matrix[ik, p] * matrix[pivot, p]
            for j in range(i + 1):
                jk = j * (j + 1) // 2 + k if j > k else pivot - k + j
                if i != k and j != k:
                    for p in range(2 * _LANES):
                        matrix[row, p] -= matrix[spare - i, p] * matrix[jk, p]
                row += 1
        for p in range(2 * _LANES):
            matrix[spare - k, p] = -matrix[pivot, p]
        for i in range(count + 1):
            ik = i * (i + 1) // 2 + k if i > k else pivot - k + i
            for p in range(2 * _LANES):
                matrix[ik, p] = matrix[spare - i, p]


@kernel
def _step(kinds: np.ndarray, quick: bool, work: np.ndarray, matrix: np.ndarray) -> None:
    """Keep each lane's trial if it is better, adapt its damping, and put its next trial in ``work``."""
    count = len(kinds)
    right = count * (count + 1) // 2
    chi_square = _SUMS + right + count
    for p in range(_LANES):
        best, damping, expected = work[_BEST + chi_square, p], work[_DAMPING, p], work[_EXPECTED_GAIN, p]
        gain, rounding = best - work[chi_square, p], f32(2e-5) * best + f32(1e-12)
        damping = max(damping * f32(0.1), f32(1e-7)) if gain > f32(0.5) * expected + rounding else damping
        work[_DAMPING, p] = damping if gain >= f32(0.25) * expected - rounding else max(damping * f32(8), f32(1e-3))
        work[_BETTER, p] = f32(1) if gain >= -rounding else f32(0)
        work[_NEGLIGIBLE, p] = min(work[_NEGLIGIBLE, p] * f32(_GROWTH), f32(_LARGEST_NEGLIGIBLE_GAIN))
        work[_SIZE, p] = work[_DAMPED_SIZE, p] = 0
    for row in range(chi_square + 1):
        for p in range(_LANES):
            tried, kept = work[row, p], work[_BEST + row, p]
            work[row, p] = work[_BEST + row, p] = tried if work[_BETTER, p] > 0 else kept
    # The first half of the matrix's lanes has the undamped equations, and the second half the damped ones.
    row = 0
    for i in range(count + 1):
        for j in range(i + 1):
            diagonal, used = f32(i == j), f32(j < count)
            for p in range(_LANES):
                matrix[row, p] = value = work[_SUMS + row, p] * used
                matrix[row, _LANES + p] = value + diagonal * value * work[_DAMPING, p]
            row += 1
    _sweep(count, matrix)
    for i in range(count):
        step, relative_step, other, low, high = kinds[i, 0], kinds[i, 1], i + int(kinds[i, 2]), kinds[i, 3], kinds[i, 4]
        for p in range(_LANES):
            per_reach = f32(1) / (step + relative_step * abs(work[other, p]))
            work[_SIZE, p] += abs(matrix[right + i, p]) * per_reach
            work[_DAMPED_SIZE, p] = max(abs(matrix[right + i, _LANES + p]) * per_reach, work[_DAMPED_SIZE, p])
        for p in range(_LANES):
            work[_ITERATIONS, p] = work[_ITERATIONS, p] if (low < work[i, p]) & (work[i, p] < high) else f32(np.inf)
    for p in range(_LANES):
        size, gain = work[_SIZE, p], -matrix[right + count, p] / work[_BEST + chi_square, p]
        close = quick & (work[_NEIGHBOURS, p] < 0) & (size < f32(_QUICK_STEP)) & (gain < f32(_QUICK_GAIN))
        # At the start a floor may hold back a parameter that is about to leave it.
        close = (close & (work[_ITERATIONS, p] > 0)) | (size < f32(_TOLERANCE))
        settled = close | ((gain >= 0) & (gain < work[_NEGLIGIBLE, p]))
        share = f32(0) if settled else f32(1) / max(work[_DAMPED_SIZE, p], f32(1))
        work[_EXPECTED_GAIN, p] = -share * matrix[right + count, _LANES + p]
        work[_SETTLED, p], work[_SIZE, p], work[_DAMPED_SIZE, p] = (
            f32(settled),
            f32(close),
            share,
        )
    for i in range(count):
        for p in range(_LANES):
            last, damped = matrix[right + i, p], matrix[right + i, _LANES + p] * work[_DAMPED_SIZE, p]
            work[i, p] += last if work[_SIZE, p] > 0 else damped


@kernel
def _refill(fits: np.ndarray, work: np.ndarray, matrix: np.ndarray, queue: np.ndarray) -> bool:
    """Store the fits that have ended and start waiting spectra in their lanes. Return whether any lane is busy."""
    count, busy = len(fits) // 2 - 2, False
    objective = _BEST + _SUMS + count * (count + 3) // 2
    # The queue has each lane's pixel, and then the last pixel started.
    for lane in range(_LANES):
        pixel, settled = queue[lane], work[_SETTLED, lane]
        work[_ITERATIONS, lane] += 1
        if pixel >= 0 and (settled > 0 or work[_ITERATIONS, lane] > _MOST_ITERATIONS):
            for i in range(count):
                fits[i, pixel] = work[i if settled > 0 else _BEST + i, lane]
                fits[count + i, pixel] = -matrix[i * (i + 3) // 2, lane]
            fits[-4, pixel], fits[-3, pixel] = work[_BEST + _SQUARES, lane], work[_BEST + _NEIGHBOURS, lane]
            fits[-2, pixel], fits[-1, pixel] = work[objective, lane], settled
            pixel = -1
        while pixel < 0 and queue[_LANES] + 1 < fits.shape[1]:
            queue[_LANES] += 1
            if np.isfinite(fits[0, queue[_LANES]]):
                pixel = queue[_LANES]
                for i in range(count):
                    work[i, lane] = work[_BEST + i, lane] = fits[i, pixel]
                work[objective, lane], work[_DAMPING, lane], work[_EXPECTED_GAIN, lane] = 1e30, 3e-3, 0
                work[_NEGLIGIBLE, lane], work[_ITERATIONS, lane] = _NEGLIGIBLE_GAIN, 0
        queue[lane] = pixel
        busy |= pixel >= 0
    return busy
