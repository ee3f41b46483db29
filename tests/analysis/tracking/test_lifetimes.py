from dataclasses import replace
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from scipy import ndimage, stats

import sunkit_fibril as sf
from sunkit_fibril.analysis import FibrilTracks, lifetime_distribution, track_fibrils


@pytest.fixture(scope="module")
def tracings(true_tracing):
    sequence = sf.data.simulate_sequence(frames=24, lifetime=140 * u.s, shape=(224, 224), layout="canopy", rng=1)
    return [true_tracing(scene, pointing=False) for scene in sequence.scenes]


@pytest.fixture(scope="module")
def tracks(tracings):
    return track_fibrils(tracings)


def test_the_median_does_not_follow_the_cadence(tracings, tracks):
    full, half = map(lifetime_distribution, (tracks, track_fibrils(tracings[::2])))
    assert u.allclose(half.median, full.median, rtol=0.15)
    assert u.allclose(full.median, 140 * u.s, rtol=0.15)
    for found in (full, half):
        assert found.interval[0] < 140 * u.s < found.interval[1] < 1.6 * found.interval[0]
        assert found.deaths < found.births


@pytest.mark.parametrize(("kept", "dropped"), [(3, 3), (4, 6)])
def test_a_gap_is_not_a_death(tracings, tracks, kept, dropped):
    gapped = track_fibrils([tracing for index, tracing in enumerate(tracings) if index % (kept + dropped) < kept])
    assert u.allclose(lifetime_distribution(gapped).median, lifetime_distribution(tracks).median, rtol=0.15)


def test_a_moment_of_poor_seeing_is_not_a_death(tracings, tracks):
    spoiled = list(tracings)
    for index in range(0, len(tracings), 5):
        image = sunpy.map.Map(ndimage.gaussian_filter(tracings[index].image.data, 3), tracings[index].image.meta)
        spoiled[index] = sf.trace_fibrils(image, method="threshold")
    found = track_fibrils(spoiled)
    assert tracks.frames["sharp"].all()
    assert np.array_equal(found.frames["sharp"], np.arange(len(tracings)) % 5 > 0)
    assert u.allclose(lifetime_distribution(found).median, lifetime_distribution(tracks).median, rtol=0.15)


def test_classes_of_length_are_selections(tracks):
    classes, lengths = lifetime_distribution(tracks).by_length, tracks.catalog["length"]
    middle = lifetime_distribution(tracks[(lengths >= 3 * u.arcsec) & (lengths < 10 * u.arcsec)])
    assert (classes["median"][1], classes["births"][1]) == (middle.median, middle.births)
    assert classes["births"].sum() == lifetime_distribution(tracks).births


def test_too_slow_a_cadence_is_named(tracings):
    with pytest.warns(sf.SunkitFibrilWarning, match="cadence of 160 s is too slow"):
        assert np.isnan(lifetime_distribution(track_fibrils(tracings[::8])).median)


def with_lives(tracks, times, births, lives, traced=None):
    """Return tracks of the lives that frames at these times would show."""
    shown = np.searchsorted(times, births + lives) > np.searchsorted(times, births)
    births, lives = births[shown], lives[shown]
    catalog, frames = tracks.catalog[np.zeros(len(lives), int)], tracks.frames[np.zeros(len(times), int)]
    catalog["birth"], catalog["duration"] = births * u.s, np.minimum(lives, times[-1] - births) * u.s
    catalog["birth_seen"], catalog["death_seen"] = True, births + lives < times[-1]
    catalog["traced_fraction"] = 1.0 if traced is None else traced[shown]
    frames["time"] += times * u.s
    return replace(tracks, catalog=catalog, frames=frames, sightings=tracks.sightings[:0])


FRAMES = np.arange(60)
SAMPLINGS = {
    "even": 20.0 * FRAMES,
    "blocks": 20.0 * FRAMES[FRAMES % 8 < 4],
    "every fifth missing": 20.0 * FRAMES[FRAMES % 5 != 2],
    "random": np.cumsum(np.r_[0, np.random.default_rng(0).uniform(4, 40, 60)]),
}


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("distribution", [stats.expon(), stats.lognorm(0.5), stats.lognorm(1), stats.uniform(1, 0.2)])
def test_lives_cut_short_and_lives_between_frames_are_allowed_for(tracks, sampling, distribution):
    rng, times = np.random.default_rng(0), SAMPLINGS[sampling]
    lives = 100 * distribution.rvs(2000, random_state=rng) / distribution.median()
    found = lifetime_distribution(with_lives(tracks, times, rng.uniform(0, times[-1], len(lives)), lives))
    assert u.allclose(found.median, 100 * u.s, rtol=0.1)
    assert found.interval[0] < 100 * u.s < found.interval[1]
    ages, share, low, high = (np.asarray(column) for column in found.survival.itercols())
    assert np.all(np.diff(ages) > 0) & np.all(np.diff(share) <= 0) & np.all(low <= share) & np.all(share <= high)
    assert np.interp(200, ages, share) == pytest.approx(distribution.sf(2 * distribution.median()), abs=0.05)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_a_tracer_that_misses_most_sightings_does_not_favour_long_lives(tracks, sampling):
    rng, times = np.random.default_rng(0), SAMPLINGS[sampling]
    births, lives = rng.uniform(0, times[-1], 10000), 100 * rng.lognormal(0, 0.7, 10000)
    frames = np.searchsorted(times, births + lives) - np.searchsorted(times, births)
    found = (sightings := rng.binomial(frames, 0.2)) > 0
    missing = with_lives(tracks, times, births[found], lives[found], sightings[found] / frames[found])
    assert u.allclose(lifetime_distribution(missing).median, 100 * u.s, rtol=0.08)


def test_false_detections_do_not_shorten_the_median(tracks):
    rng = np.random.default_rng(0)
    lives = np.r_[rng.exponential(80 / np.log(2), 4000), np.full(2000, 20)]
    found = lifetime_distribution(with_lives(tracks, SAMPLINGS["even"], rng.uniform(0, 1180, len(lives)), lives))
    assert u.allclose(found.median, 80 * u.s, rtol=0.06)


def test_frames_that_are_missing_one_by_one_slow_the_cadence(tracks):
    rng, times = np.random.default_rng(0), 20.0 * FRAMES[np.isin(FRAMES % 7, [0, 1, 2, 3, 5])]
    with pytest.warns(sf.SunkitFibrilWarning, match="cadence of 27 s is too slow"):
        lifetime_distribution(with_lives(tracks, times, rng.uniform(0, 1180, 500), rng.lognormal(np.log(60), 0.5, 500)))


def test_too_short_a_series_and_too_few_fibrils_are_named(tracks):
    lives = np.where(np.arange(30) < 5, 50, 1000)
    with pytest.warns(sf.SunkitFibrilWarning, match="series is too short"):
        lifetime_distribution(with_lives(tracks, SAMPLINGS["even"][:8], np.arange(1.0, 31), lives))
    with pytest.warns(sf.SunkitFibrilWarning, match="births of 0 fibrils"):
        lifetime_distribution(tracks[:0])


def test_tracks_of_version_2_get_a_birth():
    old = FibrilTracks.read(Path(__file__).parents[2] / "io" / "version_2" / "tracks.fits")
    starts = (old.catalog["start"] - old.frames["time"][0]).to(u.s)
    assert u.allclose(old.catalog["birth"] + old.catalog["duration"] / 2, starts + old.catalog["span"] / 2)


def test_tracks_of_version_1_have_no_durations():
    old = FibrilTracks.read(Path(__file__).parents[2] / "io" / "version_1" / "tracks.fits")
    assert np.isnan(old.sightings["link_probability"]).all()
    with pytest.warns(sf.SunkitFibrilWarning, match="version 1"):
        lifetime_distribution(old)


def test_a_fibril_that_fades_slowly_is_followed_far_beyond_its_track():
    y, x = np.indices((40, 90))
    profile, frames = np.exp(-0.5 * ((y - 20) / 2) ** 2) * (np.abs(x - 45) < 30), np.arange(33)
    ground = 1 + 0.05 * np.sin(x / 1.5) + np.random.default_rng(0).normal(0, 0.002, (len(frames), *x.shape))
    depths = 0.3 * np.exp(-np.log(2) * ((frames - 16) / 9) ** 2)
    maps = [sf.make_map(image, scale=0.1 * u.arcsec / u.pix) for image in ground - depths[:, None, None] * profile]
    empty = sf.trace_fibrils(maps[16], method="threshold")[[]]
    traced = empty.add(empty.grid.pixel_to_world([17, 73], [20, 20]))
    tracings = [replace(traced if abs(frame - 16) < 2 else empty, image=maps[frame]) for frame in frames]
    (track,) = track_fibrils(tracings, times=10 * frames * u.s, max_shift=0 * u.arcsec).catalog
    assert (track["span"], track["truncated"]) == (20 * u.s, False)
    assert u.allclose(track["lifetime"], 180 * u.s, rtol=0.15)
