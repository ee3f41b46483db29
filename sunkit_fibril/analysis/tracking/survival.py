"""The survival curve of lives that are seen only in frames. Times are in seconds."""

from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable
from numpy.typing import NDArray
from scipy import optimize, special, stats

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.grid import Floats

# The fit uses ages up to this many medians, so that a few very long lives do not raise it.
_OLDEST = 4
# After a gap of this many medians, an old fibril has changed enough to pass for a new one.
_LONGEST_GAP = 1.25
# A gamma distribution with a shape under 1 would have the young, whom no frame shows, die faster than the others.
_SHAPES = (1, 200)
# The standard error of the method itself, as a share of the median. It comes from simulated series.
_METHOD_ERROR = 0.09


class Survival(NamedTuple):
    """A median with the two ends of its interval, and the same three for the share that outlives each of the ages."""

    median: Floats
    ages: Floats
    shares: Floats


def fit_survival(times: Floats, catalog: QTable, confidence_level: float) -> Survival:
    """Fit tracks whose birth the frames at ``times`` show. Past the median, the curve is the Kaplan-Meier estimate."""
    catalog = catalog[np.argsort(catalog["duration"], kind="stable")]
    births, durations = (catalog[name].to_value(u.s) for name in ("birth", "duration"))
    # The tracer has more chances to find a long life, and may make several tracks of it. The weights undo both.
    died, weights = np.asarray(catalog["death_seen"]), np.asarray(catalog["traced_fraction"])
    # Times are stored to a millisecond or better.
    first = np.searchsorted(times, births - 1e-3).clip(1, len(times) - 1)
    last = np.maximum(np.searchsorted(times, births + durations + 1e-3) - 1, first)

    def fit(typical: float, skip: int) -> tuple[float, ...]:
        stop = np.maximum(np.searchsorted(times, times[first] + _OLDEST * typical), first + 2)
        used = (last >= first + skip) & (times[first] - times[first - 1] < _LONGEST_GAP * typical)
        lives = np.array([first, np.minimum(last, stop), died & (last < stop)])
        return _fit_gamma(times, lives[:, used], weights[used], skip)

    rough = max(fit(np.inf, 0)[0], 2 * np.median(np.diff(times)))
    (median, shape, error), longer = fit(rough, 0), fit(rough, 1)
    # What lasts for one frame may be noise, so it is left out if it shortens the median by more than chance would.
    if longer[0] > median * np.exp(3 * np.sqrt(abs(longer[2] ** 2 - error**2))):
        median, shape, error = longer
    spread = np.hypot(error, _METHOD_ERROR) * stats.norm.ppf((1 + confidence_level) / 2)
    medians = median * np.exp([0, -spread, spread])
    ages = np.linspace(0, min(median, durations.max()), 30)
    shares = special.gammaincc(shape, special.gammaincinv(shape, 0.5) * ages / medians[:, np.newaxis])
    # The Kaplan-Meier estimate takes no weights, so a life counts where their running sum reaches a new whole number.
    counts = np.diff(np.cumsum(weights * (durations > median)).round(), prepend=0).astype(int)
    if counts.any():
        curve = stats.ecdf(stats.CensoredData.right_censored(durations.repeat(counts), ~died.repeat(counts))).sf
        # The interval is undefined where the share is 0 or 1.
        with ignoring(RuntimeWarning):
            interval = curve.confidence_interval(confidence_level)
        tail = np.array([curve.probabilities, interval.low.probabilities, interval.high.probabilities])
        ages = np.r_[ages, curve.quantiles]
        shares = np.c_[shares, shares[:, -1:] * np.where(np.isnan(tail), tail[0], tail)]
    return Survival(medians, ages, shares)


def _fit_gamma(times: Floats, lives: NDArray, weights: Floats, skip: int) -> tuple[float, ...]:
    """
    Return the median and the shape of the likeliest gamma distribution, and the relative error of the median.

    A birth lies anywhere before its ``first`` frame, and a death anywhere after its ``last``. The likelihood of a life
    is the chance of that, given that it lasted for over ``skip`` frames. This holds for any spacing of the frames.
    """
    first, last, died = lives
    if not weights.any():
        return np.diff(times).min() / 2, 1, np.nan
    ends = np.array([times[first + skip], times[last], np.append(times, np.inf)[np.where(died, last + 1, -1)]])
    ages = np.minimum(ends[:, np.newaxis] - [times[first], times[first - 1]], 1e6 * times[-1])
    ages, places = np.unique(ages, return_inverse=True)

    def log_likelihoods(logs: Floats) -> Floats:
        median, shape = np.exp(logs)
        scaled = ages / median * special.gammaincinv(shape, 0.5)
        # The integral of the survival function from each age to infinity.
        left = shape * special.gammaincc(shape + 1, scaled) - scaled * special.gammaincc(shape, scaled)
        reached, alive, outlived = -np.diff(left[places.reshape(3, 2, -1)], axis=1)[:, 0]
        return np.log((np.abs(alive - outlived) + 1e-200) / (reached + 1e-100))

    bounds = np.log([(np.diff(times).min() / 2, 10 * times[-1]), _SHAPES])
    start = [np.log(np.median(times[last] - times[first - 1])), 0]
    best = optimize.minimize(lambda logs: -np.average(log_likelihoods(logs), weights=weights), start, bounds=bounds).x
    scores = optimize.approx_fprime(best, log_likelihoods).reshape(-1, 2)
    # The added terms keep the error finite if the frames say nothing about a parameter.
    error = np.sqrt(np.linalg.inv(scores.T * weights @ scores + 0.2 * np.eye(2))[0, 0])
    return float(np.exp(best[0])), float(np.exp(best[1])), float(error)
