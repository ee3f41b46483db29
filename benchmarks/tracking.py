"""Links, lifetimes, waves and tips in time series, beside their controls, and the cost of tracking."""

import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import astropy.units as u
import numpy as np
from scipy import ndimage, signal, special
from scipy.spatial import KDTree
from skimage import filters

import sunkit_fibril as sf
from benchmarks.harness import Table, real_data
from sunkit_fibril import analysis
from sunkit_fibril.analysis.tracking import red_noise
from sunkit_fibril.analysis.tracking.lifetimes import estimate_lifetimes

PIXEL = u.arcsec / u.pix
# The folder, the scale, the number of frames, and the piece of each that is traced.
REAL = {
    "NVST": ("nvst", 0.165, 60, np.s_[130:420, 150:440]),
    "GST": ("gst/train/image", 0.1, 30, np.s_[180:540, 180:540]),
}
TEN_MINUTES = 600 * u.s


@cache
def frames_of(name: str) -> analysis.FrameSeries:
    folder, scale, count, _ = REAL[name]
    paths = sorted((real_data() / folder).iterdir())[:count]
    return analysis.FrameSeries(paths, time_pattern="%Y%m%d_%H%M%S", scale=scale * PIXEL)


@cache
def observed(name: str) -> tuple[list[sf.FibrilTracing], u.Quantity, float]:
    """Return the tracings of the middle of a real series, their times, and the CPU seconds that tracing one took."""
    series, (_, scale, count, piece) = frames_of(name), REAL[name]
    images = [sf.make_map(image.data[piece], scale=scale * PIXEL) for image in series]
    tracings, start = [sf.trace_fibrils(images[0])], time.process_time()
    tracings += map(sf.trace_fibrils, images[1:])
    return tracings, (series.times - series.times[0]).to(u.s), (time.process_time() - start) / (count - 1)


@cache
def observed_tracks(name: str) -> analysis.FibrilTracks:
    tracings, times, _ = observed(name)
    return analysis.track_fibrils(tracings, times=times)


@cache
def canopy() -> tuple[sf.data.FibrilSequence, list[sf.FibrilTracing]]:
    motions = {"wander": 0.04 * u.arcsec, "distortion": 0.05 * u.arcsec}
    sequence = sf.data.simulate_sequence(frames=36, layout="canopy", lifetime=140 * u.s, rng=20, **motions)
    return sequence, [sf.trace_fibrils(scene.image) for scene in sequence.scenes]


def identities(tracks: analysis.FibrilTracks, tracings: list, sequence: sf.data.FibrilSequence) -> np.ndarray:
    """Return, for each sighting, the true fibril that most of it lies on, or 0."""
    labels = []
    for tracing, scene in zip(tracings, sequence.scenes, strict=True):
        true, found = (np.c_[points["x"].value, points["y"].value] for points in (scene.points, tracing.points))
        distance, nearest = KDTree(true).query(found)
        votes = np.zeros((len(tracing.catalog) + 1, scene.points["label"].max() + 1), int)
        np.add.at(votes, (tracing.points["label"], np.where(distance < 1.5, scene.points["label"][nearest], 0)), 1)
        labels.append(votes.argmax(axis=1))
    return np.array([labels[frame][label] for frame, label in tracks.sightings.iterrows("frame", "label")])


def real_links() -> Table:
    rows = []
    for name in REAL:
        series = frames_of(name)
        times = (series.times - series.times[0]).to(u.s)
        far = int(np.searchsorted(times, TEN_MINUTES + 5 * u.s))
        early, late = ((start, start + 1, start + 2) for start in (0, far))
        middle = (far // 2, far // 2 + 1)
        tracings = {index: sf.trace_fibrils(series[index]) for index in (*early, *middle, *late)}
        neighbours, apart = [*pairwise(early), middle, *pairwise(late)], list(zip(early, late, strict=True))
        rows.append([name, f"{np.median(np.diff(times.value)):.0f}", int(np.median(list(map(len, tracings.values()))))])
        for pairs, shift in [(neighbours, 3), (apart, 3), (apart, 0)]:
            found = [
                analysis.track_fibrils([tracings[a], tracings[b]], times=times[:2], max_shift=shift * u.arcsec)
                for a, b in pairs
            ]
            linked = sum(2 * np.sum(pair.catalog["sightings"] == 2) for pair in found)
            rows[-1].append(f"{linked / sum(len(pair.sightings) for pair in found):.1%}")
    return Table(
        "Fibrils linked between two real frames",
        ["Series", "Cadence [s]", "Fibrils", "Neighbours", "Ten minutes apart", "The same, without registration"],
        rows,
        "Whole frames: five pairs of neighbours, and three pairs that are ten minutes apart but are passed as if they "
        "were neighbours. The constants of the linking come from GST frames and simulations, and none from NVST.",
    )


def calibration() -> Table:
    sequence, tracings = canopy()
    tracks = analysis.track_fibrils(tracings, min_probability=0.2)
    true, chances = identities(tracks, tracings, sequence), np.asarray(tracks.sightings["link_probability"][1:])
    rows = []
    for low, high in [(0.2, 0.5), (0.5, 0.8), (0.8, 0.95), (0.95, 1)]:
        links = (chances > low) & (chances <= high) & (true[1:] > 0) & (true[:-1] > 0)
        right = np.mean(np.diff(true)[links] == 0)
        rows.append([f"{low} to {high}", int(links.sum()), f"{chances[links].mean():.0%}", f"{right:.0%}"])
    return Table(
        "Link probabilities in a simulated canopy",
        ["``link_probability``", "Links", "Mean", "Right"],
        rows,
        "The scene of the next table, with links made down to a probability of 0.2. Only links between tracings of "
        f"true fibrils can be judged, which are {np.mean(true > 0):.0%} of the tracings.",
    )


def correlation_time(tracings: list[sf.FibrilTracing], tracks: analysis.FibrilTracks) -> float:
    """Return the full width at half maximum, in seconds, of the autocorrelation of the images' fine structure."""
    pixel, frames = tracks.grid.pixel_size, tracks.frames
    shifts = -np.column_stack([frames["shift_north"].value, frames["shift_west"].value]) / pixel
    details = []
    for tracing, shift in zip(tracings, shifts, strict=True):
        image = ndimage.shift(tracing.image.data.astype(float), shift, order=1, mode="nearest")
        detail = filters.difference_of_gaussians(image, 0.2 / pixel, 0.6 / pixel)[20:-20, 20:-20]
        details.append(detail.ravel() / np.linalg.norm(detail))
    products = np.inner(details, details)
    correlation = np.minimum.accumulate([np.diagonal(products, lag).mean() for lag in range(len(details))])
    return 2 * np.interp(0.5, correlation[::-1], (frames["time"] - frames["time"][0]).sec[::-1])


def lifetimes() -> Table:
    series = {"Simulated canopy, truly 140 s": (canopy()[1], np.arange(36) * 20 * u.s)}
    series |= {name: observed(name)[:2] for name in REAL}
    rows = []
    for name, (tracings, times) in series.items():
        shuffled = [tracings[index] for index in np.random.default_rng(0).permutation(len(tracings))]
        if name not in REAL:
            # Undated copies, or the solar rotation between their true dates would be taken out.
            shuffled = [replace(each, mask=sf.make_map(each.mask.data, scale=0.1 * PIXEL)) for each in shuffled]
        whole = observed_tracks(name) if name in REAL else analysis.track_fibrils(tracings)
        halved = analysis.track_fibrils(tracings[::2], times=times[::2])
        rows.append([name])
        for found in map(estimate_lifetimes, (whole, halved, analysis.track_fibrils(shuffled, times=times))):
            low, high = found.interval.value
            refusal = "None: too slow" if "too slow" in found.problem else "None"
            rows[-1].append(refusal if found.problem else f"{found.median.value:.0f} ({low:.0f} to {high:.0f})")
        rows[-1].append(f"{correlation_time(tracings, whole):.0f}")
    return Table(
        "Median lifetimes, in seconds",
        ["Series", "All frames", "Every second frame", "Frames shuffled", "Correlation time"],
        rows,
        "The 95% intervals are in brackets. Where there is none, the median is NaN and a warning says that the cadence "
        "is too slow, which is the right answer for shuffled frames. The canopy has 36 frames, 20 s apart, in which "
        "fibrils wander and are distorted by the seeing. NVST has 60 frames of the middle 48 arcsec, where a filament "
        "erupts, and GST has 30 frames of the middle 36 arcsec. The correlation time is a rough check that uses no "
        "tracks: the full width at half maximum of the autocorrelation of the images, filtered between Gaussians of "
        "0.2 and 0.6 arcsec.",
    )


def wave_scores(swaying: list, others: list) -> list[str]:
    """Score the fits of fibrils that carry the wave, and of those that only wander. A fibril that was lost is None."""
    found, alarms = ([wave for wave in fits if wave and wave.false_alarm < 0.01] for fits in (swaying, others))
    scores = [f"{len(alarms)} of {len(others)}", f"{len(found)} of {len(swaying)}"]
    for name, truth, within in [("period", 200, 0.05), ("phase_speed", 60, 0.2), ("amplitude", 0.1, 0.2)]:
        errors = np.nan_to_num([abs(abs(getattr(wave, name).value) / truth - 1) for wave in found], nan=np.inf)
        scores.append(f"{np.mean(errors < within):.0%} ({np.median(errors):.1%})")
    return scores


def scattered_waves(step: float, seed: int) -> list[str]:
    sequence = sf.data.simulate_sequence(
        frames=30, period=200 * u.s, amplitude=0.1 * u.arcsec, phase_speed=60 * u.km / u.s, swaying=0.5,
        wander=0.1 * step * u.arcsec, distortion=0.03 * u.arcsec, drift=0 * u.arcsec / u.s,
        lifetime=np.inf * u.s, layout="separate", width=0.35 * u.arcsec, shape=(320, 320), rng=seed,
    )  # fmt: skip
    tracings = [sf.trace_fibrils(scene.image) for scene in sequence.scenes]
    tracks = analysis.track_fibrils(tracings)
    true, fits = identities(tracks, tracings, sequence), {True: [], False: []}
    for label, amplitude in sequence.fibrils.iterrows("label", "amplitude"):
        counts = np.bincount(tracks.sightings["track"][true == label], minlength=1)
        fits[bool(amplitude > 0)].append(
            analysis.fit_oscillation(tracks, counts.argmax()) if counts.max() >= 8 else None
        )
    return wave_scores(fits[True], fits[False])


def parallel_waves(step: float, seed: int, rows: int = 40, columns: int = 8) -> list[str]:
    """Each fibril has a cell of 16 x 80 pixels to itself, and those of every fourth row carry the wave."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((16, 80))
    walks = rng.normal(0, step, (30, rows, columns, 1, 1)).cumsum(axis=0)
    phases, swaying = rng.uniform(0, 2 * np.pi, walks.shape[1:]), np.arange(rows) % 4 == 0
    maps, stagger = [], np.arange(columns) * 6 % 16
    for frame, walk in enumerate(walks - walks.mean(axis=0)):
        wave = np.sin(2 * np.pi * (20 * frame - x * 72.53 / 60) / 200 + phases) * swaying[:, None, None, None]
        cells = np.exp(-0.5 * ((y - 7.5 - walk - wave) / 1.8) ** 2) * special.ndtr((32 - np.abs(x - 39.5)) / 2)
        # Fibrils that filled whole rows would be taken for stripes of the detector.
        strips = [np.pad(np.vstack(cells[:, index]), [(up, 16 - up), (0, 0)]) for index, up in enumerate(stagger)]
        image = 1 - 0.25 * np.hstack(strips)
        maps.append(sf.make_map(image + rng.normal(0, 0.01, image.shape), scale=0.1 * PIXEL))
    tracks = analysis.track_fibrils(maps, times=np.arange(30) * 20 * u.s, method="threshold")
    fits = np.full((rows, columns), None)
    for track, sightings, position in tracks.catalog.iterrows("track", "sightings", "position"):
        if sightings > 15:
            column, row = tracks.grid.to_pixels(position.Tx.arcsec + 1j * position.Ty.arcsec)
            index = int(column // 80)
            fits[int((row - stagger[index]) // 16), index] = analysis.fit_oscillation(tracks, track)
    return wave_scores(list(fits[swaying].flat), [fit for fit in fits[~swaying].flat if fit])


def waves() -> Table:
    return Table(
        "Waves of one pixel on fibrils that wander at random",
        [
            "Fibrils",
            "False alarms",
            "Waves found",
            "Period within 5%",
            "Phase speed within 20%",
            "Amplitude within 20%",
        ],
        [["Scattered", *scattered_waves(0.3, 61)], ["Parallel", *parallel_waves(0.3, 62)]],
        "Measured from 30 simulated images. Every fibril takes a random step of 0.3 pixel a frame, and some also carry "
        "three periods of a wave that runs at 60 km/s. A false alarm is a ``false_alarm`` under 0.01 on one of the "
        "others. Median errors are in brackets. The scattered fibrils are curved, are seen with jitter and distortion, "
        "and are traced by the default method. The parallel ones are 6 arcsec long, and are traced by the threshold "
        "method.",
    )


def false_alarms() -> Table:
    rng, rows = np.random.default_rng(40), []
    for count in (12, 30, 60):
        times, (white, other) = np.arange(float(count)), rng.normal(size=(2, count, 2000))
        relaxing = signal.lfilter([1], [1, -0.7], white, axis=0)
        rows.append([count])
        for series in (white, white.cumsum(axis=0), white.cumsum(axis=0) + other, relaxing, relaxing.cumsum(axis=0)):
            trials = np.linspace(0.5 / count, 0.5 - 0.25 / count, 3 * count)
            gain = red_noise.spectrum(times, series, np.ones(count), trials).gain
            alarms = (red_noise.false_alarm(gain.max(axis=1), times, 0.5) < 0.01) & (
                trials[gain.argmax(axis=1)] > 1.5 / count
            )
            rows[-1].append(f"{alarms.mean():.1%}")
    return Table(
        "Noise with a false-alarm probability under 0.01",
        ["Sightings", "White", "Random walk", "Walk and white", "Relaxing position", "Relaxing velocity"],
        rows,
        "The red-noise test alone, on 2,000 series of displacements for each figure. A quantity that relaxes keeps "
        "70% of its value from one frame to the next.",
    )


def real_waves() -> Table:
    rng, rows = np.random.default_rng(0), []
    for name in REAL:
        tracks = observed_tracks(name)
        measured = np.bincount(tracks.sightings["track"], np.isfinite(tracks.sightings["displacement"]))
        numbers = np.flatnonzero(measured >= 12)[:80]
        alarms = np.zeros(2, int)
        for number in numbers:
            history = tracks.history(number)
            alone = replace(tracks, sightings=history[np.isfinite(history["displacement"])])
            alarms[0] += analysis.fit_oscillation(alone, number).false_alarm < 0.01
            order = rng.permutation(len(alone.sightings) - 1)
            for column in (alone.sightings["displacement"], alone.sightings["slit_displacement"]):
                steps = np.diff(column, axis=0)[order]
                column[1:] = np.nan_to_num(column[0]) + np.nancumsum(steps, axis=0) + 0 * column[1:]
            alarms[1] += analysis.fit_oscillation(alone, number).false_alarm < 0.01
        error = np.nanmedian(tracks.sightings["slit_error"].value) / REAL[name][1]
        rows.append([name, float(error), len(numbers), *alarms.tolist()])
    return Table(
        "Waves in real tracks",
        ["Series", "Median ``slit_error`` [pixel]", "Tracks tried", "Significant", "With their steps shuffled"],
        rows,
        "Up to 80 tracks of twelve positions or more. Shuffling the steps of a track turns it into a random walk.",
    )


def tips() -> Table:
    rng, (y, x), seconds, errors = np.random.default_rng(50), np.indices((32, 160)), np.arange(30) * 10.0, []
    for speed in [*rng.uniform(12, 30, 12), *np.zeros(12)]:
        slowing, ground = 2 * speed / rng.uniform(180, 280), 1 + ndimage.gaussian_filter(rng.normal(size=x.shape), 5)
        heights = 60 + np.maximum(speed * seconds - slowing * seconds**2 / 2, 0) / 72.53
        dips = np.exp(-0.5 * ((y - 16) / 2) ** 2) * special.ndtr((heights[:, None, None] - x) / 2)
        images = (ground * (1 - 0.25 * dips) + rng.normal(0, 0.01, dips.shape)) * rng.uniform(0.6, 1, (30, 1, 1))
        maps = [sf.make_map(image, scale=0.1 * PIXEL) for image in images]
        path = maps[0].pixel_to_world([20, 150] * u.pix, [16, 16] * u.pix)
        tip = analysis.fit_tip(analysis.time_distance(path, maps, times=seconds * u.s))
        errors.append([tip.deceleration.value / (1000 * slowing or 1) - 1, tip.top_speed.value / (speed or 1) - 1])
    moving, still = np.split(np.array(errors), 2)
    counts = [f"{np.isfinite(each[:, 0]).sum()} of {len(each)}" for each in (moving, still)]
    return Table(
        "Tips of simulated dynamic fibrils",
        ["Found", "Found on still fibrils", "Median error of the deceleration", "Of the top speed"],
        [[*counts, *(f"{error:+.1%}" for error in np.nanmedian(moving, axis=0))]],
        "The tips leave at 12 to 30 km/s, and are seen every 10 s under changing transparency.",
    )


def real_tips() -> Table:
    rng, rows = np.random.default_rng(0), []
    for name in REAL:
        tracks, found = observed_tracks(name), np.zeros(2, int)
        numbers = tracks.catalog["track"][tracks.catalog["sightings"] >= 8][:30]
        for number in numbers:
            cut = analysis.time_distance(tracks, observed(name)[0], number, direction="along")
            found[0] += np.isfinite(analysis.fit_tip(cut).deceleration)
            rng.shuffle(cut.data)
            found[1] += np.isfinite(analysis.fit_tip(cut).deceleration)
        rows.append([name, len(numbers), *found.tolist()])
    return Table(
        "Parabolas along real tracks",
        ["Series", "Tracks tried", "Parabolas found", "With the frames shuffled"],
        rows,
        "The fit follows the strongest moving edge along each track, which need not be the tip of the fibril.",
    )


def cost() -> Table:
    tracings, times, tracing_time = observed("NVST")
    rows = []
    # Compile first.
    observed_tracks("NVST")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{index}.fits" for index in range(24)]
        for path, tracing in zip(paths, tracings, strict=False):
            tracing.write(path)
        for count in (12, 24, 60):
            start = time.process_time()
            analysis.track_fibrils(tracings[:count], times=times[:count])
            each = (time.process_time() - start) / count
            rows.append([count, 1000 * each, f"{each / tracing_time:.0%}", ""])
            if count <= len(paths):
                series = analysis.FrameSeries(paths[:count], cadence=12 * u.s)
                tracemalloc.start()
                analysis.track_fibrils(series)
                rows[-1][-1] = tracemalloc.get_traced_memory()[1] / 1e6
                tracemalloc.stop()
    return Table(
        "Cost of tracking",
        ["Frames", "CPU time a frame [ms]", "Share of the tracing", "Peak memory from files [MB]"],
        rows,
        "The NVST tracings. Apart from the tables of the result, only the last few frames and up to eleven "
        "earlier images are in memory.",
    )


def run() -> list[Table]:
    tables = (real_links, calibration, lifetimes, waves, false_alarms, real_waves, tips, real_tips, cost)
    return [table() for table in tables]
