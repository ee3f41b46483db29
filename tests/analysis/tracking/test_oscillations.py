from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.table import vstack
from hypothesis import given, settings
from hypothesis import strategies as st

import sunkit_fibril as sf
from sunkit_fibril.analysis import fit_oscillation, fit_oscillations, track_fibrils
from sunkit_fibril.analysis.tracking import red_noise

FRAMES = 24
ALONG, SECONDS = np.arange(9), np.arange(FRAMES)[:, None] * 20.0


@pytest.fixture(scope="module")
def tracks(true_tracing):
    scene = {"shape": (96, 96), "layout": "separate", "count": 1, "rng": 1}
    wave = {"period": 160 * u.s, "amplitude": 0.1 * u.arcsec, "phase_speed": 40 * u.km / u.s}
    sequence = sf.data.simulate_sequence(frames=FRAMES, wander=0.015 * u.arcsec, **scene, **wave)
    return track_fibrils([true_tracing(scene, pointing=False) for scene in sequence.scenes])


def fit(tracks, motion, rng):
    """Fit a motion of the nine slits, on top of a random walk and white noise."""
    motion = motion + rng.normal(0, 0.015, (FRAMES, 1)).cumsum(axis=0) + rng.normal(0, 0.01, (FRAMES, 9))
    changed = replace(tracks, sightings=tracks.history(1))
    changed.sightings["slit_displacement"] = motion * u.arcsec
    changed.sightings["displacement"] = motion.mean(axis=1) * u.arcsec
    return fit_oscillation(changed, 1)


def test_a_running_wave_is_measured_from_images(tracks):
    wave = fit_oscillation(tracks, 1)
    assert u.allclose(wave.period, 160 * u.s, rtol=0.05)
    assert u.allclose(wave.amplitude, 0.1 * u.arcsec, rtol=0.2)
    assert u.allclose(wave.velocity_amplitude, 2 * np.pi * 72.5 / 160 * u.km / u.s, rtol=0.2)
    assert u.allclose(abs(wave.phase_speed), 40 * u.km / u.s, rtol=0.2)
    assert len(wave.model) == FRAMES


@pytest.mark.parametrize("swaying", [0, 5])
def test_all_tracks_at_once_give_the_waves_and_no_others(tracks, swaying):
    rng, count = np.random.default_rng(1), 40
    motion = rng.normal(0, 0.015, (count, FRAMES, 1)).cumsum(axis=1) + rng.normal(0, 0.01, (count, FRAMES, 9))
    motion[:swaying] += 0.15 * np.sin(2 * np.pi * SECONDS / 120)
    catalog, sightings = tracks.catalog[np.zeros(count, int)], vstack([tracks.history(1)] * count)
    catalog["track"], sightings["track"] = 1 + np.arange(count), 1 + np.arange(count).repeat(FRAMES)
    catalog["sightings"][-1] = 7
    sightings["slit_displacement"] = motion.reshape(-1, 9) * u.arcsec
    sightings["displacement"] = motion.mean(axis=2).ravel() * u.arcsec
    table = fit_oscillations(replace(tracks, catalog=catalog, sightings=sightings[: 7 - FRAMES]))
    assert np.array_equal(table["significant"], np.arange(count) < swaying)
    assert np.array_equal(table["significant"], np.isfinite(table["period"]))
    assert u.allclose(table["period"][:swaying], 120 * u.s, rtol=0.05)
    assert np.all(table["q_value"][:-1] >= table["false_alarm"][:-1])
    assert np.isnan(table["q_value"][-1])


def test_all_tracks_at_once_check_their_input(tracks):
    assert len(fit_oscillations(tracks[:0])) == 0
    with pytest.raises(ValueError, match="false_discovery_rate is 5"):
        fit_oscillations(tracks, false_discovery_rate=5)


def test_a_wave_is_stored_whole(tracks, tmp_path):
    wave = fit_oscillation(tracks, 1)
    wave.write(tmp_path / "wave.fits")
    read = type(wave).read(tmp_path / "wave.fits")
    assert (read.period, read.phase_speed, read.false_alarm) == (wave.period, wave.phase_speed, wave.false_alarm)
    assert np.array_equal(read.model, wave.model)
    assert np.array_equal(read.points["displacement"], tracks.history(1)["displacement"])


def test_random_walks_seldom_raise_an_alarm():
    times, walks = np.arange(30.0), np.random.default_rng(0).normal(size=(30, 1000)).cumsum(axis=0)
    gain = red_noise.spectrum(times, walks, np.ones(30), np.linspace(0.05, 0.49, 100)).gain.max(axis=1)
    assert 0.001 < np.mean(red_noise.false_alarm(gain, times, 0.5) < 0.01) <= 0.02


@pytest.mark.parametrize("wavenumber", [0.2, -2 * np.pi / 9], ids=["long", "cancels in the mean"])
def test_errors_match_the_scatter(tracks, wavenumber):
    rng = np.random.default_rng(0)
    speed = 2 * np.pi / 160 / wavenumber * tracks.catalog["slit_spacing"][0].value * 725.3
    motions = (0.1 * np.sin(2 * np.pi * SECONDS / 160 - wavenumber * ALONG + phase) for phase in range(8))
    waves = [fit(tracks, motion, rng) for motion in motions]
    for name, truth in [("period", 160), ("amplitude", 0.1), ("phase_speed", speed)]:
        scores = [(getattr(wave, name).value - truth) / getattr(wave, f"{name}_error").value for wave in waves]
        assert 0.3 < np.sqrt(np.mean(np.square(scores))) < 2, name


@pytest.mark.parametrize("half_waves", [0, 1, 2])
def test_a_standing_wave_has_no_phase_speed(tracks, half_waves):
    shape = np.sin(np.pi * half_waves * (ALONG + 0.5) / 9) if half_waves else np.ones(9)
    wave = fit(tracks, 0.15 * np.sin(2 * np.pi * SECONDS / 160) * shape, np.random.default_rng(0))
    assert u.allclose(wave.period, 160 * u.s, rtol=0.05)
    assert np.isnan(wave.phase_speed)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(period=st.floats(30, 2000), amplitude=st.floats(0, 1))
def test_a_result_is_significant_exactly_if_it_has_a_period(tracks, period, amplitude):
    wave = fit(tracks, amplitude * np.sin(2 * np.pi * SECONDS / period), np.random.default_rng(0))
    assert (wave.false_alarm < 0.01) == np.isfinite(wave.period) == np.isfinite(wave.velocity_amplitude_error)


def test_a_wave_needs_only_the_columns_of_version_1(tracks):
    old = replace(tracks, sightings=tracks.history(1))
    for name in ("slit_displacement", "displacement_error"):
        old.sightings[name] *= np.nan
    old.sightings["displacement"] += 0.2 * np.sin(2 * np.pi * SECONDS[:, 0] / 100) * u.arcsec
    wave = fit_oscillation(old, 1)
    assert u.allclose(wave.period, 100 * u.s, rtol=0.05)
    assert np.isnan(wave.phase_speed)


@pytest.mark.parametrize("wavelength", [300, 100, 35])
def test_waves_that_run_along_parallel_fibrils_are_not_taken_for_pointing(wavelength):
    rng, (y, x), count = np.random.default_rng(0), np.indices((112, 150)), 6
    phases, maps = rng.uniform(0, 2 * np.pi, (count, 1, 1)), []
    for frame in range(16):
        waves = np.sin(2 * np.pi * (frame / 5 - x / wavelength) + phases)
        centres = 16 * np.arange(1, count + 1)[:, None, None] + waves
        depth = np.exp(-0.5 * ((y - centres) / 1.8) ** 2).sum(axis=0) * (np.abs(x - 75) < 55)
        maps.append(sf.make_map(1 - 0.25 * depth + rng.normal(0, 0.005, x.shape), scale=0.1 * u.arcsec / u.pix))
    tracks = track_fibrils(maps, times=SECONDS[:16, 0] * u.s, method="threshold")
    # The crests travel 10 arcsec or more, and the traced ends are good to about 0.4 arcsec.
    assert np.abs(tracks.frames["shift_west"]).max() < 0.4 * u.arcsec
    waves = [fit_oscillation(tracks, track) for track in tracks.catalog["track"][tracks.catalog["sightings"] == 16]]
    assert [abs(wave.phase_speed.value) for wave in waves] == pytest.approx([wavelength * 0.7253] * count, rel=0.1)
    assert [wave.amplitude.value for wave in waves] == pytest.approx([0.1] * count, rel=0.2)
