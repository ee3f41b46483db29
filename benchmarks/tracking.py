"""Links, lifetimes, waves and tips in time series, beside their controls."""

from functools import cache, partial

import astropy.units as u
import numpy as np
from scipy import ndimage, signal, special, stats
from scipy.spatial import KDTree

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
def images_of(name: str) -> tuple[list, u.Quantity]:
    """Return the middle of each frame of a real series, and their times."""
    folder, scale, count, piece = REAL[name]
    paths = sorted((real_data() / folder).iterdir())[:count]
    series = analysis.FrameSeries(paths, time_pattern="%Y%m%d_%H%M%S", scale=scale * PIXEL)
    images = [sf.make_map(image.data[piece].astype("f4"), scale=scale * PIXEL) for image in series]
    return images, (series.times - series.times[0]).to(u.s)


@cache
def observed(name: str) -> tuple[list[sf.FibrilTracing], u.Quantity]:
    images, times = images_of(name)
    first = sf.trace_fibrils(images[0])
    return [first, *(traced_like(first, image.data) for image in images[1:])], times


def traced_like(tracing: sf.FibrilTracing, image: np.ndarray) -> sf.FibrilTracing:
    """Trace an array on the pixels of a tracing, and at its scale."""
    return sf.trace_fibrils(sf.make_map(image, scale=tracing.grid.pixel_size * PIXEL), min_width=tracing.min_width)


@cache
def observed_tracks(name: str) -> analysis.FibrilTracks:
    tracings, times = observed(name)
    return analysis.track_fibrils(tracings, times=times)


def traced(sequence: sf.data.FibrilSequence) -> list[sf.FibrilTracing]:
    first = sf.trace_fibrils(sequence.scenes[0].image)
    return [first, *(sf.trace_fibrils(scene.image, min_width=first.min_width) for scene in sequence.scenes[1:])]


@cache
def canopy() -> tuple[sf.data.FibrilSequence, list[sf.FibrilTracing]]:
    motions = {"wander": 0.04 * u.arcsec, "distortion": 0.05 * u.arcsec}
    sequence = sf.data.simulate_sequence(frames=36, layout="canopy", lifetime=140 * u.s, rng=20, **motions)
    return sequence, traced(sequence)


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
        tracings, times = observed(name)
        far = int(np.searchsorted(times, TEN_MINUTES))
        neighbours, apart = ([(first, first + lag) for first in range(0, 10, 2)] for lag in (1, far))
        rows.append([name, f"{np.median(np.diff(times.value)):.0f}", int(np.median(list(map(len, tracings))))])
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
        "NVST has 60 frames of the middle 48 arcsec, where a filament erupts, and GST has 30 frames of the middle 36 "
        "arcsec. Each figure is from five pairs of frames; those ten minutes apart are passed as if they were "
        "neighbours. The weights of the links come from other GST frames and a simulation, and not from NVST.",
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
        "A canopy of 36 frames, with links made down to a probability of 0.2. Only links between tracings of "
        f"true fibrils can be judged, which are {np.mean(true > 0):.0%} of the tracings.",
    )


def with_interval(median: u.Quantity, low: u.Quantity, high: u.Quantity) -> str:
    return "None" if np.isnan(median) else f"{median.value:.0f} ({low.value:.0f} to {high.value:.0f})"


def median_of(tracks: analysis.FibrilTracks) -> str:
    found = estimate_lifetimes(tracks)
    return with_interval(found.median, *found.interval)


def simulated_lifetimes() -> Table:
    rows = [["Canopy", 140, median_of(analysis.track_fibrils(canopy()[1]))]]
    for name, truth, options in [
        ("Canopy", 80, {"frames": 24, "layout": "canopy", "shape": (224, 224), "rng": 30}),
        ("Default scene", 140, {"frames": 36, "rng": 31}),
    ]:
        sequence = sf.data.simulate_sequence(lifetime=truth * u.s, **options)
        rows.append([name, truth, median_of(analysis.track_fibrils(traced(sequence)))])
    return Table(
        "Median lifetimes of simulated fibrils, in seconds",
        ["Scene", "True", "Measured"],
        rows,
        "The frames are 20 s apart, and the 95% intervals are in brackets.",
    )


def lifetimes() -> Table:
    spoilers = {
        "Every fifth blurred": partial(ndimage.gaussian_filter, sigma=3),
        "Every fifth smeared": partial(ndimage.uniform_filter1d, size=9),
    }
    frames = np.arange(60)
    samplings = {
        "Every second": frames % 2 == 0,
        "Every third": frames % 3 == 0,
        "3 kept, 3 dropped": frames % 6 < 3,
        "3 dropped, 3 kept": frames % 6 >= 3,
        "5 kept, 5 dropped": frames % 10 < 5,
        "5 dropped, 5 kept": frames % 10 >= 5,
        "A third dropped at random": np.random.default_rng(0).permutation(frames) >= 20,
    }
    columns = []
    for name in REAL:
        (tracings, times), found = observed(name), [observed_tracks(name)]
        for spoil in spoilers.values():
            spoiled = list(tracings)
            spoiled[2::5] = [traced_like(each, spoil(each.image.data)) for each in tracings[2::5]]
            found.append(analysis.track_fibrils(spoiled, times=times))
        for kept in (np.flatnonzero(sampling[: len(tracings)]) for sampling in samplings.values()):
            found.append(analysis.track_fibrils([tracings[index] for index in kept], times=times[kept]))
        shuffled = [tracings[index] for index in np.random.default_rng(0).permutation(len(tracings))]
        columns.append(list(map(median_of, [*found, analysis.track_fibrils(shuffled, times=times)])))
    return Table(
        "Median lifetimes of real fibrils, in seconds",
        ["Frames", *REAL],
        list(zip(["All", *spoilers, *samplings, "Shuffled"], *columns, strict=True)),
        "The blur is a Gaussian with a sigma of 3 pixels, and the smear is 9 pixels long. Where there is no median, a "
        "warning says that the cadence is too slow. That is the right answer for shuffled frames. The method was "
        "developed on these two series.",
    )


def lengths() -> Table:
    classes = {name: estimate_lifetimes(observed_tracks(name)).by_length for name in REAL}
    return Table(
        "Median lifetimes by length, in seconds",
        ["Series", "Under 3 arcsec", "3 to 10 arcsec", "Over 10 arcsec"],
        [[name, *(with_interval(*row) for row in classes[name].iterrows("median", "low", "high"))] for name in REAL],
    )


def turning() -> Table:
    (tracings, times), rows, frames = observed("NVST"), [], range(16)
    for rate in (0, 0.25):
        images = [ndimage.rotate(tracings[index].image.data, -rate * index, reshape=False) for index in frames]
        turned = [traced_like(tracings[0], image[20:-20, 20:-20]) for image in images]
        tracks = analysis.track_fibrils(turned, times=times[: len(frames)])
        speeds = tracks.catalog["transverse_velocity"][tracks.catalog["sightings"] >= 8].value
        rows.append([rate * frames[-1], tracks.frames["rotation"][-1].value, np.nanmedian(np.abs(speeds))])
    return Table(
        "A field that turns",
        ["Turn added [deg]", "Turn measured [deg]", "Median transverse speed [km/s]"],
        rows,
        "The first 16 NVST frames, and their tracks of eight sightings or more.",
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
    tracings = traced(sequence)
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
            chances = red_noise.false_alarm(gain.max(axis=1), times, 0.5)
            chances[trials[gain.argmax(axis=1)] <= 1.5 / count] = 1
            discoveries = stats.false_discovery_control(chances.reshape(-1, 100), axis=1, method="by") <= 0.05
            rows[-1].append(f"{np.mean(chances < 0.01):.1%} ({discoveries.any(axis=1).sum()})")
    return Table(
        "Noise with a false-alarm probability under 0.01",
        ["Sightings", "White", "Random walk", "Walk and white", "Relaxing position", "Relaxing velocity"],
        rows,
        "The red-noise test alone, on 2,000 series of displacements for each figure. A quantity that relaxes keeps "
        "70% of its value from one frame to the next. In brackets is how many of 20 sets of 100 such series have "
        "any wave that is ``significant`` at a false-discovery rate of 5%.",
    )


def real_waves() -> Table:
    rng, rows = np.random.default_rng(0), []
    for name in REAL:
        tracks = observed_tracks(name)
        tracks = tracks[tracks.catalog["sightings"] >= 12]
        walks = tracks[:]
        for number in walks.catalog["track"]:
            mine = np.flatnonzero((walks.sightings["track"] == number) & np.isfinite(walks.sightings["displacement"]))
            order = rng.permutation(len(mine) - 1)
            for column in (walks.sightings["displacement"], walks.sightings["slit_displacement"]):
                steps = np.diff(column[mine], axis=0)[order]
                column[mine[1:]] = np.nan_to_num(column[mine[0]]) + np.nancumsum(steps, axis=0) + 0 * column[mine[1:]]
        for steps, table in zip(("As seen", "Shuffled"), map(analysis.fit_oscillations, (tracks, walks)), strict=True):
            rows.append([name, steps, len(table), np.sum(table["false_alarm"] < 0.01), table["significant"].sum()])
    return Table(
        "Waves in real tracks",
        ["Series", "Steps", "Tracks tried", "``false_alarm`` under 0.01", "``significant``"],
        rows,
        "``fit_oscillations`` on the tracks of twelve sightings or more. Shuffling the steps of a track turns it into "
        "a random walk.",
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
        "Tracks of eight sightings or more. The shuffled frames keep the ends that were traced in the true order.",
    )


def run() -> list[Table]:
    tables = (
        real_links,
        calibration,
        simulated_lifetimes,
        lifetimes,
        lengths,
        turning,
        waves,
        false_alarms,
        real_waves,
        tips,
        real_tips,
    )
    return [table() for table in tables]
