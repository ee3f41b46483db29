"""The noise of a transverse magnetic field, which resampling or smoothing may have spread over many pixels."""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# The distances, in pixels, at which pixels are compared.
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# Structure larger than this is taken to be solar, unless it is within a few pixels.
_LONGEST_ARCSEC, _ALWAYS_PIXELS = 6.5, 4
# When the lag doubles, the scatter of a smooth field grows fourfold, and that of noise stays the same.
_PLATEAU_GROWTH, _MAX_GROWTH = 1.25, 2.8
# Linear interpolation leaves only rounding errors at short lags. They are below this share of the median strength.
_ROUNDING = 0.01
# The scatter of a few sources also stops growing, at lags near their spacing. So this many lags must fit in a row.
_LAGS_IN_A_ROW = 14
# The lower quartile ignores compact sources. This is its value for the length of a vector of unit Gaussian noise.
_QUARTILE = np.sqrt(-2 * np.log(0.75))
# Where there is only noise, reversing neighbours to agree leaves this share of its scatter.
_LEFT_BY_REVERSING = 0.63


def agreeing(vectors: NDArray[np.complexfloating], reference: NDArray[np.complexfloating]) -> NDArray[np.complex128]:
    """Reverse the vectors that point against ``reference``, so that the 180 deg ambiguity has no effect."""
    return np.where((vectors * reference.conj()).real < 0, -vectors, vectors)


def longest_lag(pixel_size: float) -> int:
    """Return over how many pixels of this size, in arcsec, noise may be correlated."""
    return int(np.clip(_LONGEST_ARCSEC / pixel_size, _ALWAYS_PIXELS, _LAGS[-1]))


def field_noise(field: NDArray[np.complexfloating], longest: int) -> float:
    """Return the standard deviation of one component of west + 1j * north, from lags of up to ``longest`` pixels."""
    strengths = np.abs(field[np.isfinite(field)])
    if strengths.size == 0:
        return 0.0
    fitting = np.isfinite(field).any(axis=0).sum() / _LAGS_IN_A_ROW
    scatter = _first_plateau(field, min(longest / 2, fitting), least=_ROUNDING * float(np.median(strengths)))
    # The share of the pixels that hold only noise follows from how many are very weak.
    only_noise = min(np.mean(strengths < scatter) / (1 - np.exp(-(_LEFT_BY_REVERSING**2) / 2)), 1)
    return float(scatter / (1 - only_noise * (1 - _LEFT_BY_REVERSING)))


def _first_plateau(field: NDArray[np.complexfloating], last_lag: float, *, least: float) -> float:
    """
    Return the scatter of second differences at the lag where its growth first pauses, or else that of neighbours.

    It grows with the lag until the pixels are independent, and again when the field's own structure takes over.
    """
    scatter = cache(lambda lag: _scatter(field, lag))

    def growth(lag: int) -> float:
        return scatter(2 * lag) / scatter(lag) if scatter(lag) > least else np.inf

    for lag, following in pairwise(_LAGS):
        if lag > last_lag or growth(lag) == 0:
            break
        if growth(lag) < _PLATEAU_GROWTH:
            return scatter(round(1.5 * lag))
        if growth(lag) < min(_MAX_GROWTH, growth(following)):
            return scatter(lag)
    return scatter(1)


def _scatter(field: NDArray[np.complexfloating], lag: int) -> float:
    count = max(field.shape[1] - 2 * lag, 0)
    left, middle, right = (field[:, start : start + count] for start in (0, lag, 2 * lag))
    differences = np.abs(agreeing(left, middle) + agreeing(right, middle) - 2 * middle) / np.sqrt(6)
    differences = differences[np.isfinite(differences)]
    return float(np.percentile(differences, 25) / _QUARTILE) if differences.size else 0.0
