"""The rise and fall of the tip of a dynamic fibril."""

from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.table import QTable
from ndcube import NDCube
from numpy.typing import NDArray
from scipy import ndimage, stats

from sunkit_fibril._world.cuts import slice_axes
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.analysis.tracking.frames import kilometres_per_arcsec

# In the half pixels of a cut: the smoothing that finds edges, how near a parabola a tip must be, and the least rise.
_SMOOTHING, _TOLERANCE, _LEAST_RISE = 3.0, 3.0, 10.0
# An edge must be this many times the noise, and on the parabola in this many frames and this share of its span.
_SIGNIFICANT, _FEWEST_FRAMES, _MOST = 4, 7, 0.7
_LONGEST_TRIAL = 60


class TipMotion(NamedTuple):
    """
    The parabola of the tip of a fibril, as fitted by `fit_tip`, in the plane of the sky.

    The four numbers are NaN if no tip rises and falls. Errors are standard errors.

    Examples
    --------
    >>> TipMotion._fields
    ('deceleration', 'deceleration_error', 'top_speed', 'top_speed_error', 'points')
    """

    #: The constant deceleration.
    deceleration: u.Quantity
    #: Its error.
    deceleration_error: u.Quantity
    #: The speed in the first or the last frame of the parabola, whichever is greater.
    top_speed: u.Quantity
    #: Its error.
    top_speed_error: u.Quantity
    #: For each frame on the parabola, the ``time`` since the cut began, the tip's ``distance``, and the ``model``.
    points: QTable


def fit_tip(cut: NDCube) -> TipMotion:
    """
    Follow the tip of a dynamic fibril, and fit a parabola to its rise and fall.

    The tip is the strongest moving edge in the cut. The fibril may be dark or bright, and point either way. If it
    rises several times, the parabola that lasts for the most frames is fitted; slice the cut to choose another.

    Parameters
    ----------
    cut : `~ndcube.NDCube`
        From `time_distance`, along a fibril and past its tip.

    Returns
    -------
    TipMotion

    Examples
    --------
    >>> from sunkit_fibril.analysis import time_distance, track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> maps = simulate_sequence(frames=3, shape=(96, 96)).maps
    >>> cut = time_distance(track_fibrils(maps, method="threshold"), maps, 1, direction="along")
    >>> fit_tip(cut).deceleration
    <Quantity nan m / s2>
    """
    distances, seconds = slice_axes(cut, "cut")
    if cut.meta.get("direction") == "across":
        raise ValueError("cut lies across the fibril, where no tip shows; make it with direction='along'.")
    seconds = seconds - seconds[0]
    slopes = np.ma.masked_invalid(
        ndimage.gaussian_filter1d(np.asarray(cut.data, float), _SMOOTHING, order=1, mode="nearest")
    )
    # What stands still, such as the fibril's foot and the background, is no tip.
    slopes -= np.ma.median(slopes, axis=0)
    noise = stats.median_abs_deviation(slopes.compressed(), scale="normal") if slopes.count() else np.inf
    candidates = [_edges(sign * slopes.filled(0), _SIGNIFICANT * noise) for sign in (1, -1)]
    found = [(_on_a_parabola(seconds, tips), tips) for tips in candidates]
    frames, tips = max(found, key=lambda each: len(each[0]))

    times, tips = seconds[frames], distances[0] + tips[frames] * (distances[1] - distances[0])
    values, model = np.full(4, np.nan), np.empty(0)
    if len(frames):
        delays = times - times.mean()
        parabola, covariance = np.polyfit(delays, tips, 2, cov=True)
        ends = np.array([[2 * delay, 1, 0] for delay in delays[[0, -1]]])
        fastest, model = ends[np.abs(ends @ parabola).argmax()], np.polyval(parabola, delays)
        values = np.abs(
            [2 * parabola[0], 2 * covariance[0, 0] ** 0.5, fastest @ parabola, (fastest @ covariance @ fastest) ** 0.5]
        )
    values = values * kilometres_per_arcsec(cut.meta["slit"].frame) * u.km
    points = QTable([times * u.s, tips * u.arcsec, model * u.arcsec], names=["time", "distance", "model"])
    slowing, speed = values[:2].to(u.m) / u.s**2, values[2:] / u.s
    return TipMotion(slowing[0], slowing[1], speed[0], speed[1], points)


def _edges(slopes: Floats, least: float) -> Floats:
    """Return the place of the steepest rise in each row, to a fraction of a sample, or NaN if it is weak."""
    if slopes.shape[1] < 3:
        return np.full(len(slopes), np.nan)
    peaks = slopes[:, 1:-1].argmax(axis=1) + 1
    before, at, after = (slopes[np.arange(len(slopes)), peaks + step] for step in (-1, 0, 1))
    clear = (at > least) & (at > before) & (at >= after)
    return peaks + (after - before) / np.where(clear, 2 * (2 * at - before - after), np.nan)


def _on_a_parabola(seconds: Floats, tips: Floats) -> NDArray[np.intp]:
    """Return the most frames whose tips rise and fall on one parabola. The trials run through three tips each."""
    valid, best = np.flatnonzero(np.isfinite(tips)), np.empty(0, np.intp)
    times, tips = seconds[valid], tips[valid]
    for first in range(len(valid)):
        for last in range(first + _FEWEST_FRAMES - 1, min(first + _LONGEST_TRIAL, len(valid)), 2):
            chosen, delays = np.array([first, (first + last) // 2, last]), times - times[first]
            if np.isin(valid[chosen], best).all():
                continue
            for _ in range(2):
                parabola = np.polyfit(delays[chosen], tips[chosen], 2)
                chosen = np.flatnonzero(np.abs(np.polyval(parabola, delays) - tips) < _TOLERANCE)
                if len(chosen) < _FEWEST_FRAMES:
                    break
            else:
                # The apex must be seen, with a clear rise or fall on both sides of it.
                apex, ends = -parabola[1] / (2 * parabola[0] + 1e-300), delays[chosen[[0, -1]]]
                drops = np.abs(np.polyval(parabola, np.clip(apex, *ends)) - np.polyval(parabola, ends))
                whole = drops.max() > _LEAST_RISE and drops.min() > _TOLERANCE
                if whole and len(chosen) > max(len(best), _MOST * (np.ptp(valid[chosen]) + 1)):
                    best = valid[chosen]
    return best
