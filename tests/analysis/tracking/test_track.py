from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.time import Time

import sunkit_fibril as sf
from sunkit_fibril.analysis import FibrilTracks, fit_oscillation, time_distance, track_fibrils

PIXEL = u.arcsec / u.pix
GRIDS = [np.eye(2) * 0.1, [[0.06, -0.08], [0.08, 0.06]], [[-0.08, 0], [0, 0.12]]]


@pytest.fixture(scope="module")
def sequence():
    return sf.data.simulate_sequence(frames=14, period=130 * u.s, jitter=0.4 * u.arcsec, shape=(200, 200), noise=0.002)


@pytest.fixture(scope="module")
def scenes(sequence):
    """The frames on changing pixels."""
    return [scene.observe(scale=GRIDS[index % 3] * PIXEL) for index, scene in enumerate(sequence.scenes)]


@pytest.fixture(scope="module")
def tracings(scenes, true_tracing):
    return [true_tracing(scene, backwards=index % 2) for index, scene in enumerate(scenes)]


@pytest.fixture(scope="module")
def tracks(tracings):
    return track_fibrils(tracings)


def track_of(tracks, label):
    return tracks.sightings["track"][tracks.sightings["label"] == label][0]


def with_cards(tracing, **cards):
    return replace(tracing, mask=sunpy.map.Map(tracing.mask.data, {**tracing.mask.meta, **cards}))


def test_each_fibril_makes_one_track_across_missed_frames(sequence, tracks):
    assert tracks.frames["sharp"].all()
    pairs = np.unique([tracks.sightings["track"], tracks.sightings["label"]], axis=1)
    assert pairs.shape[1] == len(tracks.catalog) == len(sequence.fibrils)
    truth = sequence.fibrils[pairs[1] - 1]
    assert u.allclose(tracks.catalog["span"], (truth["last_frame"] - truth["first_frame"]) * 20 * u.s)
    whole = tracks.catalog[~tracks.catalog["truncated"]]
    assert u.allclose(whole["lifetime"], whole["span"] + 20 * u.s, rtol=0.15)
    assert np.any(tracks.catalog["sightings"] <= truth["last_frame"] - truth["first_frame"])
    assert np.array_equal(tracks.catalog["truncated"], (truth["first_frame"] == 0) | (truth["last_frame"] == 13))
    assert np.nanmin(tracks.sightings["link_probability"]) >= 0.5
    assert np.isnan(tracks.sightings["link_probability"]).sum() == len(tracks)


def test_jitter_and_rotation_are_not_motion(sequence, tracks):
    shifts = u.Quantity([tracks.frames["shift_west"], tracks.frames["shift_north"]]).T
    assert np.abs(shifts - sequence.shifts).max() < 0.1 * u.arcsec
    truth = sequence.fibrils[sequence.fibrils["label"] != sequence.oscillating]
    measured = tracks.catalog["transverse_velocity"][[track_of(tracks, label) - 1 for label in truth["label"]]]
    errors = measured.to_value(u.km / u.s) - 725 * truth["transverse_velocity"].value
    assert np.nanmedian(np.abs(errors)) < 0.2


def test_a_header_that_stands_still_gives_the_same_motion(tracings, tracks):
    still = track_fibrils([with_cards(tracing, crval1=0.0) for tracing in tracings])
    assert u.allclose(still.sightings["displacement"], tracks.sightings["displacement"], atol=0.02 * u.arcsec)


def test_a_turning_field_is_not_motion(sequence, true_tracing):
    """The headers claim a turn that the pixels do not have, which comes to the same as the reverse."""
    still, turned = [true_tracing(scene, pointing=False) for scene in sequence.scenes], []
    for index, tracing in enumerate(still):
        cosine, sine = np.cos(np.radians(0.25 * index)), np.sin(np.radians(0.25 * index))
        mask = with_cards(tracing, pc1_1=cosine, pc1_2=-sine, pc2_1=sine, pc2_2=cosine).mask
        turned.append(replace(tracing, mask=mask, image=sunpy.map.Map(tracing.image.data, mask.meta)))
    tracks, found = track_fibrils(still), track_fibrils(turned)
    extra = found.frames["rotation"] - tracks.frames["rotation"]
    assert u.allclose(extra, 0.25 * np.arange(14) * u.deg, atol=0.2 * u.deg)
    difference = found.catalog["transverse_velocity"] - tracks.catalog["transverse_velocity"]
    assert np.nanmedian(np.abs(difference)) < 0.1 * u.km / u.s
    track = found.catalog["track"][np.abs(found.catalog["position"].Tx * (found.catalog["sightings"] > 12)).argmax()]
    cuts = time_distance(found, turned, track).data, time_distance(tracks, still, track).data
    assert np.nanstd(cuts[0] - cuts[1]) < 0.3 * np.nanstd(cuts[1])


def test_oscillation(sequence, tracks):
    wave = fit_oscillation(tracks, track_of(tracks, sequence.oscillating))
    assert u.allclose(wave.period, 130 * u.s, rtol=0.01)
    assert u.allclose(wave.amplitude, 0.15 * u.arcsec, rtol=0.15)


def test_cut_follows_the_fibril_at_uneven_times(sequence, scenes, tracings):
    kept = [0, 1, 2, 4, 5, 6]
    tracks, maps = track_fibrils([tracings[index] for index in kept]), [scenes[index].image for index in kept]
    cut = time_distance(tracks, maps, track_of(tracks, sequence.oscillating), length=0.9 * u.arcsec)
    distances, times = cut.axis_world_coords()
    assert np.abs((times - Time([smap.date for smap in maps])).sec).max() < 1e-3
    sway = 0.15 * np.sin(2 * np.pi * np.array(kept) * 20 / 130)
    assert distances[cut.data.argmin(axis=1)].to_value(u.arcsec) == pytest.approx(sway - sway.mean(), abs=0.07)


@pytest.mark.parametrize("cards", [{}, {"crval1": 0.0}], ids=["true header", "still header"])
def test_one_fibrils_motion_is_neither_jitter_nor_rotation(true_tracing, cards):
    options = {"shape": (96, 96), "layout": "separate", "count": 1, "jitter": 0 * u.arcsec, "rng": 1}
    lone = sf.data.simulate_sequence(frames=10, period=100 * u.s, **options)
    tracks = track_fibrils([with_cards(true_tracing(scene), **cards) for scene in lone.scenes])
    assert abs(tracks.sightings["displacement"][5]) < 0.01 * u.arcsec
    assert u.allclose(fit_oscillation(tracks, 1).amplitude, 0.15 * u.arcsec, rtol=0.15)


def test_blank_and_unrelated_frames_are_bridged(tracings, no_fibrils, true_tracing):
    other = true_tracing(sf.data.simulate_fibrils(shape=(200, 200), layout="separate", rng=5))
    times = Time([tracing.mask.date for tracing in tracings[:5]])
    tracks = track_fibrils([tracings[0], no_fibrils, tracings[2], other, tracings[4]], times=times)
    assert tracks.frames["aligned"].tolist() == [True, False, True, False, True]
    lasting = set.intersection(*(set(tracings[index].catalog["label"]) for index in (0, 4)))
    assert np.count_nonzero(tracks.catalog["span"] == 80 * u.s) == len(lasting)


def test_nothing_links_across_a_long_gap(tracings):
    tracks = track_fibrils(tracings[:4], times=Time("2020-06-06") + [0, 20, 40, 400] * u.s)
    assert tracks.catalog["span"].max() == 40 * u.s
    assert tracks.catalog["truncated"][tracks.catalog["end"] == tracks.frames["time"][2]].all()


def test_a_turn_is_not_extrapolated_across_a_long_gap(tracings):
    tracks = track_fibrils(tracings[:4], times=[0, 20, 40, 40000] * u.s)
    assert tracks.frames["aligned"].all()
    assert np.abs(tracks.frames["rotation"]).max() < 1 * u.deg


def test_undated_maps_are_traced(sequence):
    maps = [sf.make_map(scene.image.data, scale=0.1 * PIXEL) for scene in sequence.scenes[:3]]
    with pytest.raises(ValueError, match="times="):
        track_fibrils(maps)
    tracks = track_fibrils(
        maps, times=["2020-01-01T00:00:00", "2020-01-01T00:00:20", "2020-01-01T00:00:40"], method="threshold"
    )
    assert u.allclose(tracks.frames["shift_west"], sequence.shifts[:3, 0], atol=0.05 * u.arcsec)


@pytest.mark.parametrize("empty", [False, True])
def test_write_and_read(tracks, no_fibrils, empty, tmp_path):
    tracks = track_fibrils([no_fibrils] * 2, times=tracks.frames["time"][:2]) if empty else tracks
    tracks.write(tmp_path / "tracks.fits")
    back = FibrilTracks.read(tmp_path / "tracks.fits")
    assert (len(back.catalog) == 0) == empty
    assert np.array_equal(back.sightings["path_west"], tracks.sightings["path_west"])
    assert np.array_equal(back.catalog["lifetime"], tracks.catalog["lifetime"])
    assert (back.options, back.grid.cards) == (tracks.options, tracks.grid.cards)


def test_bad_sequences(tracings, tracks):
    first, second = tracings[:2]
    for frames, message in [
        ([second, first], "out of order"),
        ([first, first], "out of order"),
        ([first], "two or more"),
        ([first, with_cards(second, crval1=200.0)], "do not overlap"),
        ([first, sf.make_map(np.ones((9, 9)), scale=1 * PIXEL)], "no pointing"),
    ]:
        with pytest.raises(ValueError, match=message):
            track_fibrils(frames)
    with pytest.raises(TypeError, match="MapSequence"):
        track_fibrils(first.image)
    with pytest.raises(TypeError, match="already traced"):
        track_fibrils([first, second], polarity="bright")
    with pytest.raises(ValueError, match="same frames"):
        time_distance(tracks, [first.image, second.image], 1)
    with pytest.raises(ValueError, match="numbered from 1"):
        fit_oscillation(tracks, 0)


@pytest.mark.parametrize("count", [3, 8])
def test_long_parallel_fibrils_and_a_fast_swing(count):
    rng, seconds = np.random.default_rng(0), np.arange(12) * 15
    jitter = rng.normal(0, 2, 12) * (count > 3)
    maps = []
    for time, shift in zip(seconds, jitter, strict=True):
        rows = 15 + 18 * np.arange(count) + shift + (np.arange(count) == 1) * 5 * np.sin(2 * np.pi * time / 90)
        depth = np.exp(-0.5 * ((np.arange(18 * count + 12)[:, None] - rows) / 2) ** 2).sum(axis=1)
        maps.append(
            sf.make_map(
                np.outer(1 - 0.3 * depth, np.ones(100)) + rng.normal(0, 0.002, (len(depth), 100)), scale=0.1 * PIXEL
            )
        )
    tracks = track_fibrils(maps, times=Time("2020-01-01") + seconds * u.s, method="threshold")
    lasting = tracks.catalog[tracks.catalog["sightings"] == 12]
    assert len(lasting) == count
    # The threshold tracer puts a level fibril on a whole row.
    assert np.sort(lasting["transverse_rms"])[-2] < 0.05 * u.arcsec
    wave = fit_oscillation(tracks, lasting["track"][lasting["transverse_rms"].argmax()])
    assert u.allclose(wave.period, 90 * u.s, rtol=0.01)
    assert u.allclose(wave.amplitude, 0.5 * u.arcsec, atol=0.05 * u.arcsec)
