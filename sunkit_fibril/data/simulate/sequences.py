"""A simulated time series whose fibrils have known identities and motions."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.spatial import KDTree
from sunpy.map import MapSequence
from sunpy.sun.models import differential_rotation

from sunkit_fibril._utils.rng import Rng
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril.data.simulate.layouts import Fibril
from sunkit_fibril.data.simulate.scenes import FibrilScene, simulate_fibrils, sky_position

# Of the fibrils that live through three frames or more.
_SHARE_THAT_BLINKS = 0.2
# The standard deviation of the logarithm of the lifetime, and the share of it that fading in or out takes.
_LIFETIME_SPREAD, _FADING = 0.5, 0.25
# Births begin this many median lifetimes before the first frame.
_RUN_UP, _MOST_GENERATIONS = 3, 100
# The seeing is a sum of this many plane waves, and is correlated over this many arcsec.
_SEEING_WAVES, _SEEING_PATCH = 16, 3.0


@dataclass(frozen=True, eq=False)
class FibrilSequence:
    """
    Simulated frames with their true fibrils, as made by `simulate_sequence`.

    Examples
    --------
    >>> sequence = simulate_sequence(frames=4, shape=(96, 96))
    >>> sequence.fibrils.colnames
    ['label', 'first_frame', 'last_frame', 'transverse_velocity', 'lifetime', 'amplitude']
    """

    #: The image and the true fibrils of each frame. A fibril has the same label in all of them.
    scenes: tuple[FibrilScene, ...]
    #: A table with a row for each fibril. Its velocity is positive towards its orientation plus 90 deg. Its
    #: ``lifetime`` includes the time before and after the series, and is NaN unless one was asked for.
    fibrils: QTable
    #: The pointing error of each frame, west and north.
    shifts: u.Quantity
    #: The label of the fibril that sways from side to side, and is in every frame.
    oscillating: int

    @property
    def maps(self) -> MapSequence:
        """The images."""
        return MapSequence([scene.image for scene in self.scenes])


def simulate_sequence(
    *,
    frames: int = 20,
    cadence: u.Quantity = 20 * u.s,
    period: u.Quantity = 150 * u.s,
    amplitude: u.Quantity = 0.15 * u.arcsec,
    drift: u.Quantity = 0.001 * u.arcsec / u.s,
    jitter: u.Quantity = 0.2 * u.arcsec,
    phase_speed: u.Quantity | None = None,
    swaying: float = 0.0,
    wander: u.Quantity = 0 * u.arcsec,
    distortion: u.Quantity = 0 * u.arcsec,
    lifetime: u.Quantity | None = None,
    rng: Rng = 0,
    **scene: Any,
) -> FibrilSequence:
    """
    Simulate a time series in which fibrils appear, drift sideways, miss a frame and vanish.

    The telescope follows the solar rotation, as the headers say, with a jitter that they do not record.

    Parameters
    ----------
    frames : int, optional
        The number of images.
    cadence : `~astropy.units.Quantity`, optional
        The time between them.
    period, amplitude : `~astropy.units.Quantity`, optional
        The period and the amplitude of the transverse oscillation of the longest fibril.
    drift : `~astropy.units.Quantity`, optional
        The standard deviation of the other fibrils' transverse velocities. They may run into each other, but
        those that would reach the oscillating one keep still.
    jitter : `~astropy.units.Quantity`, optional
        The standard deviation of the pointing error along each axis. The first frame has none.
    phase_speed : `~astropy.units.Quantity`, optional
        The speed at which the oscillation travels along a fibril. By default all its points move together.
    swaying : float, optional
        The fraction of the other fibrils that oscillate too, each with a phase of its own.
    wander : `~astropy.units.Quantity`, optional
        The standard deviation of the random sideways step that every fibril takes from one frame to the next.
    distortion : `~astropy.units.Quantity`, optional
        The standard deviation, along each axis, of the displacement of the fibrils by the seeing. It is smooth
        over a few arcsec, and new in every frame.
    lifetime : `~astropy.units.Quantity`, optional
        The median time for which a fibril has more than half of its depth. Fibrils then fade in and out, and new
        ones take their places; their lifetimes are log-normal, and two thirds lie within a factor of 1.65 of the
        median. By default they switch on and off, and live for about as long as the series. With ``np.inf * u.s``
        all are in every frame.
    rng : int or `numpy.random.Generator`, optional
        The random seed or generator.
    **scene
        Options of `simulate_fibrils`.

    Returns
    -------
    FibrilSequence
        The images, with the true fibrils of each and their true motions.

    Examples
    --------
    >>> len(simulate_sequence(frames=4, shape=(96, 96)).maps)
    4
    """
    if frames < 1:
        raise ValueError(f"frames is {frames}; give one or more.")
    generator = np.random.default_rng(rng)
    still = simulate_fibrils(rng=generator, **scene)
    fibrils = still._sky.fibrils
    if not fibrils:
        raise ValueError("No fibril fits in this scene; give a larger shape or a smaller width.")
    times = np.arange(frames) * positive_value(cadence, u.s, "cadence")
    if not 0 <= swaying <= 1:
        raise ValueError(f"swaying is {swaying}; give a share of the fibrils, from 0 to 1.")
    longest = int(np.argmax([len(fibril.points) for fibril in fibrils]))
    streaks, lifetimes = still._sky.streaks, np.full(len(fibrils), np.nan)
    streak_depths = np.ones((frames, len(streaks)))
    if lifetime is None:
        depths = _lives(frames, len(fibrils), generator).astype(float)
    elif lifetime == np.inf * u.s:
        depths, lifetimes = np.ones((frames, len(fibrils))), np.full(len(fibrils), np.inf)
    else:
        median = positive_value(lifetime, u.s, "lifetime")
        if median < times[-1] / _MOST_GENERATIONS:
            raise ValueError(
                f"lifetime is {lifetime}; give at least 1/{_MOST_GENERATIONS} of the length of the series."
            )
        layouts = [still._lay_out(generator) for _ in range(int(times[-1] / median) + _RUN_UP + 1)]
        fibrils, depths, lifetimes = _generations(
            [each[0] for each in layouts], times, median, generator, lasting=fibrils[longest]
        )
        streaks, streak_depths, _ = _generations([each[1] for each in layouts], times, median, generator)
        longest = 0
    depths[:, longest] = 1
    first, last = (depths > 0).argmax(axis=0), frames - 1 - (depths > 0)[::-1].argmax(axis=0)
    speeds = generator.normal(0, positive_value(drift, u.arcsec / u.s, "drift", allow_zero=True), len(fibrils))
    sway = positive_value(amplitude, u.arcsec, "amplitude", allow_zero=True)
    # A fibril that ran into the swaying one would leave it with no position to measure.
    room = np.array([np.abs(fibril.points[::4, None] - fibrils[longest].points[::4]).min() for fibril in fibrils])
    speeds[np.abs(speeds) * (times[last] - times[first]) / 2 > room - sway - 1.5 * fibrils[longest].width] = 0
    offsets = speeds * (times[:, np.newaxis] - (times[first] + times[last]) / 2)
    shifts = generator.normal(0, positive_value(jitter, u.arcsec, "jitter", allow_zero=True), (frames, 2))
    shifts[0] = 0
    seeds = generator.integers(2**63, size=frames)

    steps = generator.normal(0, positive_value(wander, u.arcsec, "wander", allow_zero=True), offsets.shape)
    walks = np.cumsum(steps, axis=0)
    offsets += walks - walks[(first + last) // 2, np.arange(len(fibrils))]
    amplitudes, phases = (
        sway * (generator.random(len(fibrils)) < swaying),
        generator.uniform(0, 2 * np.pi, len(fibrils)),
    )
    amplitudes[longest], phases[longest] = sway, 0
    frequency = 2 * np.pi / positive_value(period, u.s, "period")
    arcsec = (still._centre.observer.radius * u.arcsec.to(u.rad)).to_value(u.km)
    wavenumber = (
        0 if phase_speed is None else frequency * arcsec / positive_value(phase_speed, u.km / u.s, "phase_speed")
    )
    blur = positive_value(distortion, u.arcsec, "distortion", allow_zero=True)

    scenes = []
    for frame, time in enumerate(times):
        moved = []
        for index in np.flatnonzero(depths[frame]):
            along = np.arange(len(fibrils[index].points)) * fibrils[index].step
            wave = amplitudes[index] * np.sin(frequency * time + phases[index] - wavenumber * along)
            moved.append(_moved(fibrils[index], offsets[frame, index] + wave, depths[frame, index]))
        lit = [_moved(streaks[index], 0, streak_depths[frame, index]) for index in np.flatnonzero(streak_depths[frame])]
        seen = _distorted(moved + lit, blur, generator)
        scenes.append(
            replace(
                still,
                _sky=replace(still._sky, fibrils=tuple(seen[: len(moved)]), streaks=tuple(seen[len(moved) :])),
                _centre=sky_position(_rotated_west(time * u.s, still), still._centre.obstime + time * u.s),
                _noise_seed=int(seeds[frame]),
                _shift=complex(*shifts[frame]),
            )
        )
    truth = QTable(
        [[fibril.label for fibril in fibrils], first, last, speeds, lifetimes, amplitudes],
        names=["label", "first_frame", "last_frame", "transverse_velocity", "lifetime", "amplitude"],
        units=[None, None, None, u.arcsec / u.s, u.s, u.arcsec],
    )
    return FibrilSequence(tuple(scenes), truth, shifts * u.arcsec, fibrils[longest].label)


def _generations(
    layouts: list[tuple[Fibril, ...]],
    times: np.ndarray,
    median: float,
    rng: np.random.Generator,
    lasting: Fibril | None = None,
) -> tuple[tuple[Fibril, ...], np.ndarray, np.ndarray]:
    """Let fibrils be born wherever there is room. Returns them, the share of its depth in each frame, and lifetimes."""
    pool = sorted((fibril for layout in layouts for fibril in layout), key=attrgetter("layer"))
    if not pool:
        return (), np.ones((len(times), 0)), np.empty(0)
    births = rng.uniform(-_RUN_UP * median, times[-1] + median, len(pool))
    lifetimes = median * np.exp(rng.normal(0, _LIFETIME_SPREAD, len(pool)))
    edges = np.minimum(times[:, np.newaxis] - births, births + lifetimes - times[:, np.newaxis])
    depths = np.clip(0.5 + edges / (_FADING * lifetimes), 0, 1)
    if lasting is not None:
        pool[0], births[0], lifetimes[0], depths[:, 0] = lasting, np.min(births) - 1, np.inf, 1

    # Only those alive at a birth can prevent it, so that long lives are no rarer than they were drawn.
    lines = [fibril.points[:: max(round(fibril.width / 2 / fibril.step), 1)] for fibril in pool]
    owners, points = np.repeat(np.arange(len(pool)), list(map(len, lines))), np.concatenate(lines)
    tree = KDTree(
        np.column_stack([points.real, points.imag, 1e6 * np.array([fibril.layer for fibril in pool])[owners]])
    )
    ends = np.full(len(pool), -np.inf)
    for index in np.argsort(births):
        near = np.concatenate(tree.query_ball_point(tree.data[owners == index], 0.9 * pool[index].width))
        if np.count_nonzero(ends[owners[near]] > births[index]) < len(lines[index]) / 3:
            ends[index] = births[index] + lifetimes[index]
    kept = np.flatnonzero((ends > -np.inf) & depths.any(axis=0))
    return (
        tuple(replace(pool[index], label=label) for label, index in enumerate(kept, 1)),
        depths[:, kept],
        lifetimes[kept],
    )


def _distorted(fibrils: list[Fibril], size: float, rng: np.random.Generator) -> list[Fibril]:
    """Displace fibrils by a smooth random field, whose standard deviation along each axis is ``size``."""
    if size == 0:
        return fibrils
    waves, pushes = rng.normal(size=(2, _SEEING_WAVES, 2)) @ [1, 1j]
    phases, pushes = rng.uniform(0, 2 * np.pi, _SEEING_WAVES), pushes * size * np.sqrt(2 / _SEEING_WAVES)
    return [
        replace(each, points=each.points + np.sin(np.outer(each.points, waves / _SEEING_PATCH).real + phases) @ pushes)
        for each in fibrils
    ]


def _lives(frames: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return whether each fibril is there in each frame."""
    middle, half = rng.uniform(0, frames - 1, count), rng.uniform(0.2, 0.8, count) * frames + 0.5
    present = np.abs(np.arange(frames)[:, np.newaxis] - middle) <= half
    for life in present.T:
        inner = np.flatnonzero(life)[1:-1]
        if inner.size and rng.random() < _SHARE_THAT_BLINKS:
            life[rng.choice(inner)] = False
    return present


def _moved(fibril: Fibril, offset: np.ndarray | float, depth: float) -> Fibril:
    """Move every point at right angles to the fibril, towards its orientation plus 90 deg, and scale its depth."""
    sense = 1 if 0 <= np.angle(fibril.points[-1] - fibril.points[0]) < np.pi else -1
    return replace(fibril, points=fibril.points + 1j * sense * fibril.tangents * offset, depth=fibril.depth * depth)


def _rotated_west(time: u.Quantity, scene: FibrilScene) -> float:
    """Return how far, in arcsec, the Sun has carried disk centre."""
    longitude = differential_rotation(time, 0 * u.deg, frame_time="synodic")
    radius, distance = scene._centre.rsun, scene._centre.observer.radius
    return np.arctan2(radius * np.sin(longitude), distance - radius * np.cos(longitude)).to_value(u.arcsec)
