"""The survival curve of fibrils, and the reasons why it may have no median."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable
from numpy.typing import NDArray
from scipy import stats

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.analysis.tracking.measurement import Measurement
from sunkit_fibril.io.result_table import ResultTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sunkit_fibril.analysis.tracking.result import FibrilTracks

_FEWEST_BIRTHS = 10
# A shorter median, in cadences, or a smaller share of linked fibrils, is what frames in random order can give.
_FEWEST_CADENCES, _LEAST_LINKED = 2.5, 1 / 3
# A median that is shorter than this many gaps comes out too long, because the short lives in the gaps are missed.
_FEWEST_GAPS = 1.5
# The standard error of the method itself, as a share of the median. It comes from simulated series.
_METHOD_ERROR = 0.05
# The edges of the classes of length, in arcsec.
_LENGTHS = (0, 3, 10, np.inf)


@dataclass(frozen=True, eq=False, repr=False)
class Lifetimes(Measurement):
    """
    The distribution of the lifetimes of fibrils, from `lifetime_distribution`.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> maps = sf.data.simulate_sequence(frames=12, lifetime=80 * u.s, shape=(128, 128), layout="canopy").maps
    >>> lifetimes = sf.analysis.lifetime_distribution(sf.analysis.track_fibrils(maps, method="threshold"))
    >>> lifetimes.by_length["min_length"]
    <Quantity [ 0.,  3., 10.] arcsec>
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
    #: For fibrils from ``min_length`` to ``max_length``, the ``median`` with its interval (``low``, ``high``), the
    #: ``births`` and the ``deaths``. A class with too few births, or too short or too long a life, has NaN.
    by_length: QTable

    def _key_numbers(self) -> dict[str, Any]:
        interval = "{:.0f} to {:.0f} s".format(*self.interval.to_value(u.s))
        return {"Median": f"{self.median:.0f}", "Interval": interval, "Births": self.births, "Deaths": self.deaths}

    def _draw(self, axes: "Axes") -> None:
        from sunkit_fibril.visualization._measurements import draw_survival

        draw_survival(self, axes)


class _Sampling(NamedTuple):
    """The median interval between frames, the mean one that a birth falls in, and a long one, in seconds."""

    cadence: float
    interval: float
    gap: float


def estimate_lifetimes(tracks: "FibrilTracks", confidence_level: float = 0.95) -> Lifetimes:
    """Do the work of `lifetime_distribution`, without its warning."""
    catalog, frames = tracks.catalog, tracks.frames
    sharp, seconds = np.asarray(frames["sharp"]), (frames["time"] - frames["time"][0]).sec
    cadence, intervals = float(np.median(np.diff(seconds))), np.diff(seconds[sharp])
    # A third of the time lies in gaps at least this long, leaving out those that no track crosses.
    bridged = np.append(intervals[intervals <= tracks.options["max_gap"]], cadence)
    gap = float(np.quantile(bridged, 2 / 3, weights=bridged, method="inverted_cdf"))
    # A birth is likelier to fall in a long interval, so gaps hide more young fibrils than the cadence suggests.
    sampling = _Sampling(cadence, float(np.average(bridged, weights=bridged)), gap)
    born = catalog[np.asarray(catalog["birth_seen"]) & np.isfinite(catalog["duration"])]
    whole, survival, problem = _estimate(born, sampling, confidence_level)

    numbers, index = (np.asarray(tracks.sightings[name]) for name in ("track", "frame"))
    numbers, places = numbers[sharp[index]], np.cumsum(sharp)[index[sharp[index]]] - 1
    linked = np.sum((np.diff(places) == 1) & (np.diff(numbers) == 0)) / np.sum(places > 0) if places.any() else 1
    classes = np.digitize(born["length"].to_value(u.arcsec), _LENGTHS[1:])
    rows = np.array([whole, *(_estimate(born[classes == index], sampling, confidence_level)[0] for index in range(3))])
    if len(catalog) and np.isnan(catalog["duration"]).all():
        problem = "These tracks come from a file of version 1, which has no durations; track the series again."
    elif linked < _LEAST_LINKED:
        rows[:, :3] = np.nan
        problem = (
            f"The cadence of {cadence:.0f} s is too slow to measure a lifetime. That needs {_LEAST_LINKED:.0%} of the "
            f"fibrils linked to the frame before (here {linked:.0%})."
        )
    times, counts = rows[:, :3] * u.s, rows[:, 3:].astype(int)
    by_length = ResultTable(
        [_LENGTHS[:-1] * u.arcsec, _LENGTHS[1:] * u.arcsec, *times[1:].T, *counts[1:].T],
        names=["min_length", "max_length", "median", "low", "high", "births", "deaths"],
    )
    births, deaths = counts[0].tolist()
    return Lifetimes(times[0, 0], times[0, 1:], survival, births, deaths, problem, by_length)


def _estimate(born: QTable, sampling: _Sampling, confidence_level: float) -> tuple[list[float], QTable, str]:
    """Return the median with its interval, the births and the deaths; the survival curve; and any problem."""
    cadence, interval, gap = sampling
    confirmed = np.asarray((born["sightings"] > 1) | (born["continued_as"] > 0))
    births, ages, curves = int(confirmed.sum()), np.zeros(1), np.ones((3, 1))
    if births:
        ages, curves = _survival(born, confirmed, interval, confidence_level)
    medians = [ages[np.argmax(curve <= 0.5)] if np.any(curve <= 0.5) else np.inf for curve in curves]
    problem = ""
    if births < _FEWEST_BIRTHS:
        problem = f"The births of {births} fibrils were seen, but a lifetime needs {_FEWEST_BIRTHS}."
    elif medians[0] < _FEWEST_CADENCES * cadence:
        problem = f"The cadence of {cadence:.0f} s is too slow to measure a lifetime under {_FEWEST_CADENCES} cadences."
    elif medians[0] < _FEWEST_GAPS * gap:
        problem = f"Much of the series lies in gaps of {gap:.0f} s, which hide too much of a fibril's life."
    elif np.isinf(medians[0]):
        problem = (
            f"The series is too short to measure a lifetime: most fibrils were still alive after {ages[-1]:.0f} s."
        )
    if problem:
        medians = [np.nan] * 3
    median, allowance = medians[0], _METHOD_ERROR * stats.norm.ppf((1 + confidence_level) / 2)
    low, high = median * np.exp([-1, 1] * np.hypot(np.log(np.divide(medians[1:], median)), allowance))
    numbers = [median, low, high, births, np.sum(born["death_seen"][confirmed])]
    return numbers, ResultTable([ages * u.s, *curves], names=["age", "share", "low", "high"]), problem


def _survival(born: QTable, confirmed: NDArray, cadence: float, confidence_level: float) -> tuple[Floats, Floats]:
    """Return ages, and the fraction that outlives each with the two ends of its interval."""
    durations, died = born["duration"].to_value(u.s)[confirmed], np.asarray(born["death_seen"])[confirmed]
    curve = stats.ecdf(stats.CensoredData.right_censored(durations, ~died)).sf
    # The interval is undefined where the fraction is 0 or 1.
    with ignoring(RuntimeWarning):
        interval = curve.confidence_interval(confidence_level)
    shares = np.array([curve.probabilities, interval.low.probabilities, interval.high.probabilities])
    shares = np.where(np.isnan(shares), shares[0], shares)

    def hazard(age: float) -> float:
        return -np.log(max(curve.evaluate(age), 1e-3))

    # Fibrils that die within 1.5 cadences are seen once, and about half as many more fall between two frames.
    young, seen_once = 1.5 * cadence, -1.5 * np.log1p(-np.mean(~confirmed & born["death_seen"]))
    # In real series most single sightings are noise or blends, which would halve the median. So the young may die no
    # faster than the others do up to their median age.
    age = max(curve.quantiles[min(np.sum(shares[0] > 0.5), len(curve.quantiles) - 1)], 2 * young)
    rate = (hazard(age) - hazard(young)) / (age - young)
    missed = max(min(seen_once, rate * young) - hazard(young), 0)
    return np.r_[0, curve.quantiles], np.column_stack([np.ones(3), np.exp(-missed) * shares])
