"""How long fibrils live, from tracks of which many are cut short."""

from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy import stats

from sunkit_fibril._utils.warnings import ignoring, warn
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.analysis.tracking.result import FibrilTracks

_FEWEST_BIRTHS = 10
# A shorter median, in cadences, or a smaller share of linked fibrils, is what frames in random order can give.
_FEWEST_CADENCES, _LEAST_LINKED = 2.5, 1 / 3


class Lifetimes(NamedTuple):
    """
    The distribution of the lifetimes of fibrils, from `lifetime_distribution`.

    Examples
    --------
    >>> Lifetimes._fields
    ('median', 'interval', 'survival', 'births', 'deaths', 'problem')
    """

    #: The median lifetime, or NaN if there is a ``problem``.
    median: u.Quantity
    #: The two ends of its confidence interval. The second is infinite if the series is too short to set it.
    interval: u.Quantity
    #: For each ``age``, the fraction of fibrils that live longer (``share``), and its interval (``low``, ``high``).
    survival: QTable
    #: The number of fibrils whose birth was seen, and which were traced twice or more.
    births: int
    #: The number of those whose death was seen too.
    deaths: int
    #: Why the median cannot be measured, or nothing.
    problem: str


def lifetime_distribution(tracks: FibrilTracks, *, confidence_level: float = 0.95) -> Lifetimes:
    """
    Estimate how long fibrils live, with the Kaplan-Meier estimator.

    A lifetime is the time for which a fibril has more than half of its full contrast, which is the ``duration``
    in the catalog. Only fibrils whose birth was seen are used. One that outlasts the series, leaves the field or is
    lost by the tracer counts as having lived at least that long. See :ref:`tracking-methods` for the details.

    Parameters
    ----------
    tracks : `FibrilTracks`
        From `track_fibrils`. You may select tracks by place or size first, but not by how long they last.
    confidence_level : float, optional
        The probability of the intervals. They cover only the error from the finite number of fibrils.

    Returns
    -------
    Lifetimes

    Warns
    -----
    ~sunkit_fibril.SunkitFibrilWarning
        If the cadence is too slow, the series too short or the fibrils too few. The median is then NaN.

    Examples
    --------
    >>> import astropy.units as u
    >>> from sunkit_fibril.analysis import track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> maps = simulate_sequence(frames=20, lifetime=120 * u.s, shape=(160, 160)).maps
    >>> lifetime_distribution(track_fibrils(maps, method="threshold")).median.unit
    Unit("s")
    """
    if not isinstance(tracks, FibrilTracks):
        raise TypeError(f"tracks must be the result of track_fibrils, not {type(tracks).__name__}.")
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level is {confidence_level}; give a probability between 0 and 1.")
    lifetimes = estimate_lifetimes(tracks, confidence_level)
    if lifetimes.problem:
        warn(lifetimes.problem)
    return lifetimes


def estimate_lifetimes(tracks: FibrilTracks, confidence_level: float = 0.95) -> Lifetimes:
    """Do the work of `lifetime_distribution`, without its warning."""
    catalog, times = tracks.catalog, tracks.frames["time"]
    cadence = float(np.median((times[1:] - times[:-1]).sec))
    born = catalog[np.asarray(catalog["birth_seen"]) & np.isfinite(catalog["duration"])]
    died = np.asarray(born["death_seen"])[born["sightings"] > 1]
    births, ages, curves = len(died), np.zeros(1), np.ones((3, 1))
    if births:
        ages, curves = _survival(born, cadence, confidence_level)
    median, low, high = (ages[np.argmax(curve <= 0.5)] if np.any(curve <= 0.5) else np.inf for curve in curves)

    frames, numbers = (np.asarray(tracks.sightings[name]) for name in ("frame", "track"))
    linked = np.sum((np.diff(frames) == 1) & (np.diff(numbers) == 0)) / np.sum(frames > 0) if frames.any() else 1
    problem = ""
    if len(catalog) and np.isnan(catalog["duration"]).all():
        problem = "These tracks come from a file of version 1, which has no durations; track the series again."
    elif linked < _LEAST_LINKED or (median < _FEWEST_CADENCES * cadence and births >= _FEWEST_BIRTHS):
        problem = (
            f"The cadence of {cadence:.0f} s is too slow to measure a lifetime. That needs a median of "
            f"{_FEWEST_CADENCES} cadences or more, and {_LEAST_LINKED:.0%} of the fibrils linked to the frame before "
            f"(here {linked:.0%})."
        )
    elif births < _FEWEST_BIRTHS:
        problem = f"The births of {births} fibrils were seen, but a lifetime needs {_FEWEST_BIRTHS}."
    elif np.isinf(median):
        problem = (
            f"The series is too short to measure a lifetime: most fibrils were still alive after {ages[-1]:.0f} s."
        )
    if problem:
        median = low = high = np.nan
    survival = QTable([ages * u.s, *curves], names=["age", "share", "low", "high"])
    return Lifetimes(median * u.s, [low, high] * u.s, survival, births, int(died.sum()), problem)


def _survival(born: QTable, cadence: float, confidence_level: float) -> tuple[Floats, Floats]:
    """Return ages, and the fraction that outlives each with the two ends of its interval."""
    confirmed = _kaplan_meier(born[born["sightings"] > 1])
    # The interval is undefined where the fraction is 0 or 1.
    with ignoring(RuntimeWarning):
        interval = confirmed.confidence_interval(confidence_level)
    shares = np.array([confirmed.probabilities, interval.low.probabilities, interval.high.probabilities])
    shares = np.where(np.isnan(shares), shares[0], shares)

    def hazard(curve: Any, cadences: float) -> float:
        return -np.log(max(curve.evaluate(cadences * cadence), 1e-3))

    # Fibrils that die within 1.5 cadences are seen once, or fall between two frames.
    young, rate = hazard(_kaplan_meier(born), 1.5), (hazard(confirmed, 3.5) - hazard(confirmed, 1.5)) / 2
    young += np.clip(young + 0.75 * (young - rate), 0, young) / 2
    # In real series most single sightings are noise or blends, which would halve the median. So the young may die no
    # faster than those that were seen twice.
    missed = max(min(young, 1.5 * rate) - hazard(confirmed, 1.5), 0)
    return np.r_[0, confirmed.quantiles], np.column_stack([np.ones(3), np.exp(-missed) * shares])


def _kaplan_meier(born: QTable) -> Any:
    durations, died = born["duration"].to_value(u.s), np.asarray(born["death_seen"])
    return stats.ecdf(stats.CensoredData.right_censored(durations, ~died)).sf
