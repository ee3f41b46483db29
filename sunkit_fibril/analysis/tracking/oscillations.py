"""The period, amplitude and phase speed of a fibril's transverse oscillation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from numpy.typing import NDArray
from scipy import optimize, stats

from sunkit_fibril._world.grid import Floats
from sunkit_fibril.analysis.tracking import red_noise
from sunkit_fibril.analysis.tracking.frames import kilometres_per_arcsec
from sunkit_fibril.analysis.tracking.measurement import Measurement
from sunkit_fibril.analysis.tracking.result import FibrilTracks
from sunkit_fibril.io.result_table import ResultTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_SIGHTINGS = 8
# Under this many cycles, any slow wandering looks like a wave.
_FEWEST_CYCLES = 1.5
_FALSE_ALARM = 0.01
_TRIALS_PER_CYCLE = 8
# A short wave cancels in the mean position, so the fibril's tilt and two bends are searched too. These are the shares
# of the false alarms that each may raise.
_SHARES = np.array([0.7, 0.1, 0.1, 0.1])
# In pixels: the pixel grid and the background alone can make a position seem to swing by this much.
_SMALLEST_AMPLITUDE = 0.1
# In cycles over a track: the error of the registration alone can shift a running wave by this much.
_LEAST_PHASE_ERROR = 0.005
# The share by which the amplitude may be expected to change from the middle of a fibril to its ends.
_TAPER = 0.3
_UNITS = {"period": u.s, "amplitude": u.arcsec, "velocity_amplitude": u.km / u.s, "phase_speed": u.km / u.s}


@dataclass(frozen=True, eq=False, repr=False)
class Oscillation(Measurement):
    """
    A sine wave that runs along a fibril, as fitted by `fit_oscillation`.

    Unless ``false_alarm`` is under 0.01, the period, the amplitudes and the speed are NaN. Errors are standard errors.

    Examples
    --------
    >>> from sunkit_fibril.analysis import fit_oscillation, track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> maps = simulate_sequence(frames=8, shape=(96, 96), layout="separate", count=1).maps
    >>> tracks = track_fibrils(maps, method="threshold")
    >>> wave = fit_oscillation(tracks, tracks.catalog["track"][tracks.catalog["length"].argmax()])
    >>> wave.velocity_amplitude.unit
    Unit("km / s")
    """

    #: The period.
    period: u.Quantity
    #: Its error.
    period_error: u.Quantity
    #: Half of the range of the displacement, on the sky.
    amplitude: u.Quantity
    #: Its error.
    amplitude_error: u.Quantity
    #: The chance that a fibril which only drifts and wanders at random gives as good a fit at some period.
    false_alarm: float
    #: The fitted ``displacement`` at each sighting; the drift alone if there is no oscillation.
    model: u.Quantity
    #: The greatest transverse speed.
    velocity_amplitude: u.Quantity
    #: Its error.
    velocity_amplitude_error: u.Quantity
    #: The speed of the crests along the fibril, on the sky; positive from the first point of its path to the last.
    #: It is NaN if the wave stands, or is too fast for its delay along the fibril to reach three errors.
    phase_speed: u.Quantity
    #: Its error.
    phase_speed_error: u.Quantity
    #: For each sighting, the ``time`` since the first frame, the ``displacement``, its ``error`` and the ``model``.
    points: QTable

    def _key_numbers(self) -> dict[str, Any]:
        return {
            "Period": f"{self.period:.1f}",
            "Amplitude": f"{self.amplitude:.3f}",
            "Phase speed": f"{self.phase_speed:.0f}",
            "False-alarm probability": f"{self.false_alarm:.2g}",
        }

    def _draw(self, axes: "Axes") -> None:
        from sunkit_fibril.visualization._measurements import draw_oscillation

        draw_oscillation(self, axes)


def fit_oscillation(tracks: FibrilTracks, track: int) -> Oscillation:
    """
    Look for a transverse wave on a fibril, and test it against red noise.

    The fibril may also drift and wander at random, and its sightings may be unevenly spaced. Periods are tried from
    two cadences to two thirds of its lifetime.

    Parameters
    ----------
    tracks : `FibrilTracks`
        From `track_fibrils`.
    track : int
        A fibril that was seen eight times or more. A wave of a pixel needs about twenty sightings to be found.

    Returns
    -------
    Oscillation

    Examples
    --------
    >>> import astropy.units as u
    >>> from sunkit_fibril.analysis import track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> scene = {"shape": (96, 96), "layout": "separate", "count": 1}
    >>> sequence = simulate_sequence(frames=12, period=80 * u.s, **scene)
    >>> tracks = track_fibrils(sequence.maps, method="threshold")
    >>> track = tracks.catalog["track"][tracks.catalog["length"].argmax()]
    >>> fit_oscillation(tracks, track).period.round(-1)
    <Quantity 80. s>
    """
    history = tracks.history(track)
    if len(history) < _FEWEST_SIGHTINGS:
        raise ValueError(
            f"track {track} was seen {len(history)} times, but a fit needs {_FEWEST_SIGHTINGS}; choose a longer one."
        )
    return _fit(tracks, history, _FALSE_ALARM)


def fit_oscillations(tracks: FibrilTracks, *, false_discovery_rate: float = 0.05) -> QTable:
    """
    Look for a wave on every track, and allow for the number of tracks that were tried.

    Among hundreds of tracks, `fit_oscillation` finds a few waves by chance. Here a series without waves seldom gives
    any, so one ``significant`` row already shows that it holds more than chance gives.

    Parameters
    ----------
    tracks : `FibrilTracks`
        From `track_fibrils`. You may select tracks by place, size or sightings first, but not by their motion.
    false_discovery_rate : float, optional
        The largest share of the ``significant`` tracks that may be expected to have no wave.

    Returns
    -------
    `~astropy.table.QTable`
        A row for each ``track`` of the catalog. ``q_value`` is the least rate at which it would be ``significant``.
        That and ``false_alarm`` are NaN if it has under eight ``sightings``, and was not tried. The other columns are
        the numbers of `Oscillation`, and are NaN unless it is significant.

    Examples
    --------
    >>> from sunkit_fibril.analysis import track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> maps = simulate_sequence(frames=3, shape=(96, 96)).maps
    >>> waves = fit_oscillations(track_fibrils(maps, method="threshold"))
    >>> len(waves[waves["significant"]])
    0
    """
    if not isinstance(tracks, FibrilTracks):
        raise TypeError(f"tracks must be the result of track_fibrils, not {type(tracks).__name__}.")
    if not 0 < false_discovery_rate < 1:
        raise ValueError(f"false_discovery_rate is {false_discovery_rate}; give a share between 0 and 1.")
    table = ResultTable(tracks.catalog["track", "sightings"], meta={"FDR": false_discovery_rate})
    tried, chances = np.flatnonzero(table["sightings"] >= _FEWEST_SIGHTINGS), np.full((2, len(table)), np.nan)
    chances[0, tried] = [_fit(tracks, tracks.history(track), 0).false_alarm for track in table["track"][tried]]
    # Benjamini and Yekutieli's rule holds although neighbouring fibrils share their seeing and their flows.
    chances[1, tried] = stats.false_discovery_control(chances[0, tried], method="by")
    table["false_alarm"], table["q_value"] = chances
    table["significant"] = chances[1] <= false_discovery_rate
    for name, unit in _UNITS.items():
        table[name] = table[f"{name}_error"] = np.full(len(table), np.nan) * unit
    for row in np.flatnonzero(table["significant"]):
        wave = _fit(tracks, tracks.history(table["track"][row]), 1)
        for name in table.colnames[-2 * len(_UNITS) :]:
            table[name][row] = getattr(wave, name)
    return table


def _fit(tracks: FibrilTracks, history: QTable, max_false_alarm: float) -> Oscillation:
    """Search the sightings of one track, and measure its wave if the false-alarm probability is under a limit."""
    seconds, values = (history["time"] - tracks.frames["time"][0]).sec, history["displacement"].to_value(u.arcsec)
    valid, cadence = np.isfinite(values), np.median(np.diff(seconds))
    places, shapes, series = _shapes(history[valid])
    errors = history["displacement_error"].to_value(u.arcsec)[valid]
    errors = np.clip(errors / np.median(errors), 0.5, 4) if np.all(errors > 0) else np.ones(len(errors))
    times, floor = seconds[valid] / cadence, _SMALLEST_AMPLITUDE * tracks.grid.pixel_size
    chance, frequency, frequency_error = _search(times, series[:, : len(_SHARES)], errors, floor, max_false_alarm)

    swing, amplitude, amplitude_error, wavenumber, wavenumber_error = np.zeros(len(values)), *[np.nan] * 4
    if chance < max_false_alarm:
        best = red_noise.spectrum(times, series, errors, np.array([frequency]))
        waves, variances = best.amplitude[:, 0], best.variance[:, 0]
        swing = (waves[0] * np.exp(2j * np.pi * frequency * seconds / cadence)).real
        amplitude, amplitude_error, wavenumber, wavenumber_error = _along_fibril(places, shapes, waves, variances)
    drift = np.polynomial.Polynomial.fit(seconds[valid], (values - swing)[valid], min(1, valid.sum() - 1))(seconds)

    kilometres, turning = kilometres_per_arcsec(tracks.grid.frame), 2 * np.pi * frequency / cadence
    spacing = tracks.catalog["slit_spacing"][tracks.catalog["track"] == history["track"][0]][0].to_value(u.arcsec)
    velocity, speed = np.array([amplitude, spacing / wavenumber]) * turning * kilometres * u.km / u.s
    relative_error = frequency_error / frequency
    model = (drift + swing) * u.arcsec
    points = [seconds * u.s, history["displacement"], history["displacement_error"], model]
    return Oscillation(
        period=cadence / frequency * u.s,
        period_error=cadence / frequency * relative_error * u.s,
        amplitude=amplitude * u.arcsec,
        amplitude_error=amplitude_error * u.arcsec,
        false_alarm=chance,
        model=model,
        velocity_amplitude=velocity,
        velocity_amplitude_error=velocity * np.hypot(relative_error, amplitude_error / amplitude),
        phase_speed=speed,
        phase_speed_error=abs(speed) * np.hypot(relative_error, wavenumber_error / wavenumber),
        points=ResultTable(points, names=["time", "displacement", "error", "model"]),
    )


def _shapes(history: QTable) -> tuple[Floats, Floats, Floats]:
    """Return the slits that mostly have values, orthogonal polynomials on those, and each one's part in the motion."""
    slits, mean = history["slit_displacement"].to_value(u.arcsec), history["displacement"].to_value(u.arcsec)
    places = np.flatnonzero(np.isfinite(slits).mean(axis=0) >= 0.8)
    if len(places) < 4 or not np.isfinite(slits[:, places]).any(axis=1).all():
        return np.zeros(1), np.ones((1, 1)), mean[:, np.newaxis]
    filled = np.array([np.interp(places, np.flatnonzero(np.isfinite(row)), row[np.isfinite(row)]) for row in slits])
    shapes = np.linalg.qr(np.vander(places - places.mean(), increasing=True))[0]
    shapes *= np.sign(shapes[0, 0]) * np.sqrt(len(places))
    return places - places.mean(), shapes, np.column_stack([mean, filled @ shapes[:, 1:] / len(places)])


def _search(times: Floats, series: Floats, errors: Floats, floor: float, limit: float) -> tuple[float, float, float]:
    """Return the false-alarm probability of the best wave in any series and, if it is low, its frequency and error."""
    if len(times) < _FEWEST_SIGHTINGS:
        return 1.0, np.nan, np.nan
    cycle = 1 / np.ptp(times)
    # Gaps of many cadences add aliases, but no information, so they do not make the search any finer.
    trials = np.linspace(0.5 * cycle, 0.5 - 0.25 * cycle, int(_TRIALS_PER_CYCLE * min(0.5 / cycle, 4 * len(times))))
    gain, amplitude, _ = red_noise.spectrum(times, series, errors, trials)
    gain[np.abs(amplitude) < floor] = 0
    shares = _SHARES[: len(gain)] / _SHARES[: len(gain)].sum()
    chances = red_noise.false_alarm(gain.max(axis=1), times, 0.5) / shares
    chances[gain.argmax(axis=1) == len(trials) - 1] = 1
    chances[trials[gain.argmax(axis=1)] < _FEWEST_CYCLES * cycle] = 1
    chance = float(min(chances.min(), 1))
    if chance >= limit:
        return chance, np.nan, np.nan

    # The likelihood is far from a parabola when there is little noise, so its peak is sought on ever finer grids.
    frequency, reach = trials[gain[chances.argmin()].argmax()], cycle / 3
    for _ in range(4):
        trials = frequency + np.linspace(-reach, reach, 41)
        gain = red_noise.spectrum(times, series, errors, trials).gain.sum(axis=0)
        weights = np.exp((gain - gain.max()) / 2 * (1 - 5 / len(times)))
        frequency = np.average(trials, weights=weights)
        error = np.sqrt(np.average((trials - frequency) ** 2, weights=weights) + (reach / 40) ** 2 / 3)
        if error > reach / 15:
            break
        reach /= 3
    return chance, frequency, np.hypot(error, _LEAST_PHASE_ERROR * cycle)


def _along_fibril(
    places: Floats, shapes: Floats, waves: NDArray[np.complex128], variances: Floats
) -> tuple[float, float, float, float]:
    """Fit a running wave to the ``waves`` of the ``shapes``. Returns the amplitude and radians a slit, with errors."""
    alone = abs(waves[0]), np.sqrt(variances[0]), np.nan, np.nan
    if len(waves) == 1:
        return alone
    # No position is good to better than a few hundredths of the swing.
    errors, ends = np.sqrt(variances + 0.015**2 * np.sum(np.abs(waves) ** 2)), places / np.abs(places).max()

    def running(wavenumber: float, slope: float = 0, bulge: float = 0) -> NDArray[np.complex128]:
        envelope = 1 + slope * ends + bulge * (ends**2 - np.mean(ends**2))
        return envelope * np.exp(-1j * wavenumber * places) @ shapes / len(places) / errors

    def misfit(fitted: Floats) -> Floats:
        amplitude, phase, wavenumber, *taper = fitted
        left = amplitude * np.exp(1j * phase) * running(wavenumber, *taper) - waves / errors
        return np.r_[left.real, left.imag, np.divide(taper, _TAPER)]

    trials = np.linspace(-np.pi, np.pi, 180)
    models = np.array([running(trial) for trial in trials])
    overlaps, powers = models.conj() @ (waves / errors), np.sum(np.abs(models) ** 2, axis=1)
    best = np.argmax(np.abs(overlaps) ** 2 / powers)
    fit = optimize.least_squares(
        misfit, [abs(overlaps[best]) / powers[best], np.angle(overlaps[best]), trials[best], 0, 0]
    )
    spread = np.sqrt(np.diag(np.linalg.pinv(fit.jac.T @ fit.jac)) * max(2 * fit.cost / (len(fit.fun) - 5), 1))
    # The phase of a standing wave jumps at its nodes, and the motion of the fibril then keeps to one shape.
    second_shape = np.linalg.svd(np.array([waves.real, waves.imag]) / errors, compute_uv=False)[1]
    standing = stats.chi2.sf(second_shape**2, len(waves) - 1) > 0.03
    if standing or abs(fit.x[2]) < 3 * spread[2]:
        clear = np.abs(waves) > 3 * errors
        amplitude = np.linalg.norm(waves[clear]) if clear[1:].any() else alone[0]
        return float(amplitude), max(alone[1], spread[0] * clear[1:].any()), np.nan, np.nan
    # Each slit averages over its width, which lowers the amplitude of a short wave.
    kept = np.sinc(fit.x[2] / (2 * np.pi))
    return abs(fit.x[0]) / kept, spread[0] / kept, fit.x[2], spread[2]
