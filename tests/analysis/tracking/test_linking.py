import astropy.units as u
import numpy as np
import pytest
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril.analysis import track_fibrils
from sunkit_fibril.analysis.tracking.linking.seeing import seeing_offsets

PIXEL = u.arcsec / u.pix


def test_fibrils_that_share_only_their_magnetic_field_are_not_linked(true_tracing):
    options = {"frames": 2, "shape": (200, 200), "layout": "canopy", "jitter": 0 * u.arcsec}
    shares = []
    for cadence in (10, 500):
        scenes = sf.data.simulate_sequence(cadence=cadence * u.s, lifetime=150 * u.s, **options).scenes
        tracks = track_fibrils([true_tracing(scene, pointing=False) for scene in scenes], max_shift=0 * u.arcsec)
        shares.append(2 * np.sum(tracks.catalog["sightings"] == 2) / len(tracks.sightings))
    assert shares[0] > 0.8
    assert shares[1] <= 0.05


@pytest.mark.parametrize("reference", ["background", "fibrils"])
def test_motion_that_all_fibrils_share_is_kept_or_else_reported(reference):
    rng = np.random.default_rng(0)
    ground = ndimage.gaussian_filter(rng.normal(size=(190, 110)), 5) * (reference == "background")
    sway, jitter = 1.5 * np.sin(np.arange(8.0)), np.r_[0, rng.normal(0, 2, 7)] * (reference == "background")
    maps = []
    for offset, shift in zip(sway, jitter, strict=True):
        depth = np.exp(-0.5 * ((np.arange(190)[:, None] - 25 - 28 * np.arange(6) - offset) / 2) ** 2).sum(axis=1)
        image = ndimage.shift((1 - 0.3 * depth[:, None]) * (1 + 0.5 * ground), (shift, 0), mode="nearest")
        maps.append(sf.make_map(image + rng.normal(0, 0.001, image.shape), scale=0.1 * PIXEL))
    tracks = track_fibrils(maps, times=np.arange(8) * 20 * u.s, method="threshold")
    assert set(tracks.frames["reference"][1:]) == {reference}
    removed = jitter if reference == "background" else sway
    assert tracks.frames["shift_north"].value == pytest.approx(0.1 * removed, abs=0.02)
    history = tracks.history(tracks.catalog["track"][tracks.catalog["length"].argmax()])
    observed = (history["displacement"] + history["removed_displacement"]).value
    way = np.sign(observed @ (sway + jitter))
    assert way * observed == pytest.approx(0.1 * (sway + jitter), abs=0.02)
    kept = way * np.polyfit(sway, history["displacement"].value, 1)[0]
    assert kept == pytest.approx(0.1 * (reference == "background"), abs=0.015)


@pytest.mark.parametrize(("swaying", "share_left"), [(1, 0.5), (60, 0.8)], ids=["one fibril", "a whole bundle"])
def test_the_seeing_is_removed_and_a_wave_is_not(swaying, share_left):
    rng, count, frames = np.random.default_rng(0), 60, 32
    places = rng.uniform(0, 8, (count, 2)) @ [1, 1j] + np.linspace(-1, 1, 9)[:, None]
    rows, index = np.repeat(np.arange(count), frames), np.tile(np.arange(frames), count)
    seeing = 0.07 * np.sin(places.T[rows].imag / 3 + rng.uniform(0, 7, frames)[index, None])
    wave = (0.1 * np.sin(2 * np.pi * index / 8) * (rows < swaying))[:, None]
    offsets = seeing + wave + rng.normal(0, 0.003, seeing.shape)
    left = offsets - seeing_offsets(places.T, np.full((count, 9), 1j), offsets, rows, index, 0.1)
    # The seeing at the frequencies of a shared wave has to stay with it.
    assert np.std((left - wave).reshape(count, frames, 9), axis=1).mean() < share_left * seeing.std()
    assert np.sum(left * wave) / np.sum(9 * wave**2) == pytest.approx(1, abs=0.2)


def test_positions_are_finer_than_a_pixel_and_have_honest_errors(true_tracing):
    options = {"shape": (200, 200), "layout": "separate", "noise": 0.03, "lifetime": np.inf * u.s}
    still = {"amplitude": 0 * u.arcsec, "drift": 0 * u.arcsec / u.s}
    sequence = sf.data.simulate_sequence(frames=6, **options, **still)
    sightings = track_fibrils([true_tracing(scene, pointing=False) for scene in sequence.scenes]).sightings
    offsets, errors = (sightings[name].value.reshape(-1, 6, 9) for name in ("slit_displacement", "slit_error"))
    # The errors leave out that of the pointing, which all slits share.
    offsets = offsets - offsets.mean(axis=2, keepdims=True)
    assert np.nanmedian(errors) < 0.03
    assert np.nanstd((offsets - offsets.mean(axis=1, keepdims=True)) / errors) == pytest.approx(1, abs=0.35)


def test_scraps_of_noise_cast_no_doubt_on_a_long_fibril():
    rng, (y, x), tracings = np.random.default_rng(0), np.indices((80, 150)), []
    for rows in ((8, 58), (20, 70)):
        image = 1 - 0.25 * np.exp(-0.5 * ((y - 40) / 2) ** 2) * (np.abs(x - 75) < 55) + rng.normal(0, 0.01, x.shape)
        tracing = sf.trace_fibrils(sf.make_map(image, scale=0.1 * PIXEL), method="threshold")
        tracing = tracing[tracing.catalog["length"].argmax()]
        for row in rows:
            tracing = tracing.add(tracing.grid.pixel_to_world([row, row + 7], [row, row]))
        tracings.append(tracing)
    assert np.nanmax(track_fibrils(tracings, times=[0, 10] * u.s).sightings["link_probability"]) > 0.95
