"""How long fibrils live, from tracks of which many are cut short."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.table import QTable

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.analysis.tracking.measurement import Measurement
from sunkit_fibril.analysis.tracking.survival import Survival, fit_survival
from sunkit_fibril.io.result_table import ResultTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sunkit_fibril.analysis.tracking.result import FibrilTracks

_FEWEST_BIRTHS = 10
# A shorter median, in cadences, or a smaller share of linked fibrils, is what frames in random order can give.
_FEWEST_CADENCES, _LEAST_LINKED = 2.5, 1 / 3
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
    >>> maps = sf.data.simulate_sequence(frames=8, lifetime=80 * u.s, shape=(128, 128), layout="canopy").maps
    >>> lifetimes = sf.analysis.lifetime_distribution(sf.analysis.track_fibrils(maps, method="threshold"))
    >>> lifetimes.by_length["min_length"]
    <Quantity [ 0.,  3., 10.] arcsec>
    """

    #: The median lifetime, or NaN if there is a ``problem``.
    median: u.Quantity
    #: The two ends of its confidence interval.
    interval: u.Quantity
    #: For each ``age``, the fraction of fibrils that live longer (``share``), and its interval (``low``, ``high``).
    survival: QTable
    #: The number of tracks whose birth was seen.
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


def lifetime_distribution(tracks: "FibrilTracks", *, confidence_level: float = 0.95) -> Lifetimes:
    """
    Estimate how long fibrils live, whatever frames are missing or blurred.

    A lifetime is the time for which a fibril has more than half of its full contrast. Only fibrils whose
    birth was seen are used. One that outlasts the series or leaves the field counts as having lived at least that
    long. Each track is weighted by its ``traced_fraction``. Compare series by class of length, on which lifetimes can
    depend. See :ref:`tracking-methods` for the details.

    Parameters
    ----------
    tracks : `FibrilTracks`
        From `track_fibrils`. You may select tracks by place or size first, but not by how long they last.
    confidence_level : float, optional
        The probability of the intervals. That of a median covers the error of the method in simulations, besides
        the error from the finite number of fibrils.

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
    >>> import sunkit_fibril as sf
    >>> maps = sf.data.simulate_sequence(frames=8, lifetime=80 * u.s, shape=(128, 128), layout="canopy").maps
    >>> lifetime_distribution(sf.analysis.track_fibrils(maps, method="threshold")).median.unit
    Unit("s")
    """
    if not isinstance(getattr(tracks, "frames", None), QTable) or "sharp" not in tracks.frames.colnames:
        raise TypeError(f"tracks must be the result of track_fibrils, not {type(tracks).__name__}.")
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level is {confidence_level}; give a probability between 0 and 1.")
    lifetimes = estimate_lifetimes(tracks, confidence_level)
    if lifetimes.problem:
        warn(lifetimes.problem)
    return lifetimes


def estimate_lifetimes(tracks: "FibrilTracks", confidence_level: float = 0.95) -> Lifetimes:
    """Do the work of `lifetime_distribution`, without its warning."""
    catalog, frames = tracks.catalog, tracks.frames
    sharp, seconds = np.asarray(frames["sharp"]), (frames["time"] - frames["time"][0]).sec
    steps, durations = np.diff(seconds), catalog["duration"].to_value(u.s)
    # Frames that are missing one by one slow the cadence. Gaps between blocks of frames do not.
    cadence = steps[steps < 2.5 * np.median(steps)].mean()
    born, died = np.asarray(catalog["birth_seen"]) & np.isfinite(durations), np.asarray(catalog["death_seen"])
    numbers, index = (np.asarray(tracks.sightings[name]) for name in ("track", "frame"))
    numbers, places = numbers[sharp[index]], np.cumsum(sharp)[index[sharp[index]]] - 1
    linked = np.sum((np.diff(places) == 1) & (np.diff(numbers) == 0)) / np.sum(places > 0) if places.any() else 1
    too_slow = f"The cadence of {cadence:.0f} s is too slow to measure a lifetime"

    def estimate(rows: np.ndarray) -> tuple[Survival, str]:
        found = Survival(np.full(3, np.nan), np.zeros(1), np.ones((3, 1)))
        if len(catalog) and np.isnan(durations).all():
            return found, "These tracks come from a file of version 1, which has no durations; track the series again."
        if linked < _LEAST_LINKED:
            return found, f"{too_slow}: {linked:.0%} of the fibrils are linked, and {_LEAST_LINKED:.0%} must be."
        if rows.sum() < _FEWEST_BIRTHS:
            return found, f"The births of {rows.sum()} fibrils were seen, but a lifetime needs {_FEWEST_BIRTHS}."
        fitted = fit_survival(seconds[sharp], catalog[rows], confidence_level)
        found = fitted._replace(median=found.median)
        if fitted.median[0] < _FEWEST_CADENCES * cadence:
            return found, f"{too_slow} under {_FEWEST_CADENCES} cadences."
        if fitted.median[0] > (oldest := durations[rows].max()):
            return found, f"The series is too short to measure a lifetime: most fibrils outlived {oldest:.0f} s."
        return fitted, ""

    whole, problem = estimate(born)
    classes = born & (np.digitize(catalog["length"].to_value(u.arcsec), _LENGTHS[1:]) == np.c_[:3])
    medians = [estimate(rows)[0].median for rows in classes] * u.s
    by_length = ResultTable(
        [_LENGTHS[:-1] * u.arcsec, _LENGTHS[1:] * u.arcsec, *medians.T, classes.sum(1), (classes & died).sum(1)],
        names=["min_length", "max_length", "median", "low", "high", "births", "deaths"],
    )
    survival = ResultTable([whole.ages * u.s, *whole.shares], names=["age", "share", "low", "high"])
    median, births, deaths = whole.median * u.s, int(born.sum()), int((born & died).sum())
    return Lifetimes(median[0], median[1:], survival, births, deaths, problem, by_length)
