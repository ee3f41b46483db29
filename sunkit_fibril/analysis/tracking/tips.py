"""The rise and fall of the tip of a dynamic fibril."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from ndcube import NDCube
from numpy.typing import NDArray
from scipy import ndimage, stats

from sunkit_fibril._world.cuts import slice_axes
from sunkit_fibril._world.grid import Floats
from sunkit_fibril.analysis.tracking.frames import kilometres_per_arcsec
from sunkit_fibril.analysis.tracking.measurement import Measurement
from sunkit_fibril.io.result_table import ResultTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In the half pixels of a cut: the smoothing that finds edges, how near a parabola a tip must be, and the least rise.
_SMOOTHING, _TOLERANCE, _LEAST_RISE = 3.0, 3.0, 10.0
# An edge must be this many times the noise, and on the parabola in this many frames and this share of its span.
_SIGNIFICANT, _FEWEST_FRAMES, _MOST = 4, 7, 0.7
_LONGEST_TRIAL = 60
# The edge of a track's own end lies within this many arcsec of the traced end, or this many half pixels if more.
_REACH_ARCSEC, _REACH_SAMPLES = 0.6, 8
_FALSE_ALARM = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class TipMotion(Measurement):
    """
    The parabola of the tip of a fibril, as fitted by `fit_tip`, in the plane of the sky.

    Unless ``false_alarm`` is under 0.01, the other numbers are NaN and there are no points. Errors are standard errors.

    Examples
    --------
    >>> import astropy.units as u
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> seconds, noise = np.arange(20) * 10.0, np.random.default_rng(0).normal(0, 0.01, (20, 9, 80))
    >>> heights = 30 + (15 * seconds - 0.08 * seconds**2) / 72.5
    >>> images = 1 + 0.1 * np.tanh(np.arange(80) - heights[:, None, None]) + noise
    >>> maps = [sf.make_map(image, scale=0.1 * u.arcsec / u.pix) for image in images]
    >>> path = maps[0].pixel_to_world([5, 75] * u.pix, [4, 4] * u.pix)
    >>> tip = sf.analysis.fit_tip(sf.analysis.time_distance(path, maps, times=seconds * u.s, normalise=False))
    >>> tip.deceleration.round(-2)
    <Quantity 200. m / s2>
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
    #: The chance that an edge which wanders at random slows down as steadily, in any stretch of the series.
    false_alarm: float

    def _key_numbers(self) -> dict[str, Any]:
        return {
            "Deceleration": f"{self.deceleration:.0f}",
            "Top speed": f"{self.top_speed:.1f}",
            "False-alarm probability": f"{self.false_alarm:.2g}",
        }

    def _draw(self, axes: "Axes") -> None:
        from sunkit_fibril.visualization._measurements import draw_tip

        axes.set(xlabel="Time since the cut began [s]", ylabel="Distance of the tip [arcsec]")
        draw_tip(self, axes, 0)


def fit_tip(cut: NDCube) -> TipMotion:
    """
    Follow the tip of a dynamic fibril, and fit a parabola to its rise and fall.

    In a cut along a track, the tip is the edge at one of that fibril's own ends, and must move out and then back.
    Along a path, it is the strongest moving edge. The fibril may be dark or bright, and point either way. If it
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
    # An edge that the border of the cut or of the image touches is no tip.
    data = np.asarray(cut.data, float)
    slopes = ndimage.gaussian_filter1d(data, _SMOOTHING, order=1, mode="constant", cval=np.nan, truncate=3)
    # Nor is what stands still, such as the fibril's foot and the background.
    moving = slopes - np.ma.median(np.ma.masked_invalid(slopes), axis=0).filled(np.nan)
    noise = stats.median_abs_deviation(moving[np.isfinite(moving)], scale="normal") if np.isfinite(moving).any() else 0
    step, candidates = distances[1] - distances[0], [(moving, 0), (-moving, 0)]
    if "ends" in cut.meta:
        # A sliced cut keeps the ends of all frames.
        ends = cut.meta["ends"][np.abs(cut.meta["ends"][:, 0] - seconds[:, np.newaxis]).argmin(axis=1), 1:]
        first, last = np.abs(distances - ends.T[..., np.newaxis]) <= max(_REACH_ARCSEC, _REACH_SAMPLES * step)
        dark = np.sign(np.nansum(slopes[last]) - np.nansum(slopes[first]))
        candidates = [(np.where(near, way * dark * moving, np.nan), way) for near, way in ((first, -1), (last, 1))]
    seconds, found = seconds - seconds[0], []
    for rises, outwards in candidates:
        tips = _edges(rises, _SIGNIFICANT * noise)
        frames = _on_a_parabola(seconds, tips, outwards)
        found.append((_false_alarm(seconds, tips, frames), frames, tips))
    chance, frames, tips = max(found, key=lambda each: (len(each[1]) * (each[0] < _FALSE_ALARM), -each[0]))
    frames = frames if chance < _FALSE_ALARM else frames[:0]

    times, tips = seconds[frames], distances[0] + tips[frames] * step
    values, model = np.full(4, np.nan), np.empty(0)
    if len(frames):
        delays = times - times.mean()
        parabola, covariance = np.polyfit(delays, tips, 2, cov=True)
        speeds = np.array([[2 * delay, 1, 0] for delay in delays[[0, -1]]])
        fastest, model = speeds[np.abs(speeds @ parabola).argmax()], np.polyval(parabola, delays)
        values = np.abs(
            [2 * parabola[0], 2 * covariance[0, 0] ** 0.5, fastest @ parabola, (fastest @ covariance @ fastest) ** 0.5]
        )
    values = values * kilometres_per_arcsec(cut.meta["slit"].frame) * u.km
    points = ResultTable([times * u.s, tips * u.arcsec, model * u.arcsec], names=["time", "distance", "model"])
    slowing, speed = values[:2].to(u.m) / u.s**2, values[2:] / u.s
    return TipMotion(slowing[0], slowing[1], speed[0], speed[1], points, chance)


def _edges(slopes: Floats, least: float) -> Floats:
    """Return the place of the steepest rise in each row, to a fraction of a sample, or NaN if it is weak."""
    if slopes.shape[1] < 3:
        return np.full(len(slopes), np.nan)
    peaks = np.nan_to_num(slopes[:, 1:-1], nan=-np.inf).argmax(axis=1) + 1
    before, at, after = (slopes[np.arange(len(slopes)), peaks + step] for step in (-1, 0, 1))
    clear = (at > least) & (at > before) & (at >= after)
    return peaks + (after - before) / np.where(clear, 2 * (2 * at - before - after), np.nan)


def _on_a_parabola(seconds: Floats, tips: Floats, outwards: int) -> NDArray[np.intp]:
    """Return the most frames whose tips rise and fall on one parabola. ``outwards`` is its sense, or 0 for either."""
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
                whole = drops.max() > _LEAST_RISE and drops.min() > _TOLERANCE and outwards * parabola[0] <= 0
                if whole and len(chosen) > max(len(best), _MOST * (np.ptp(valid[chosen]) + 1)):
                    best = valid[chosen]
    return best


def _false_alarm(seconds: Floats, tips: Floats, frames: NDArray[np.intp]) -> float:
    """Return the chance that the steps of a random walk have as clear a trend as those of the tips in ``frames``."""
    if not len(frames):
        return 1.0
    # The tips that miss the parabola count too, or a walk would look smoother than it is. Wild ones count less.
    stretch = frames[0] + np.flatnonzero(np.isfinite(tips[frames[0] : frames[-1] + 1]))
    times, gaps = seconds[stretch], np.diff(seconds[stretch])
    model = np.polynomial.Polynomial.fit(seconds[frames], tips[frames], 2)(times)
    steps = np.diff(np.clip(tips[stretch], model - 3 * _TOLERANCE, model + 3 * _TOLERANCE))
    (trend, _), covariance = np.polyfit(times[1:] - gaps / 2, steps / gaps, 1, w=gaps**0.5, cov=True)
    chance = 2 * stats.t.sf(abs(trend) / np.sqrt(covariance[0, 0]), len(gaps) - 2)
    # Each of two edges was searched in every stretch that is long enough.
    starts = np.isfinite(tips).sum() - _FEWEST_FRAMES + 1
    return float(min(chance * starts * min(starts + 1, 2 * _LONGEST_TRIAL), 1))
