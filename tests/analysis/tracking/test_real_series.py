"""The middle of the NVST series. The threshold method traces it, because it is quick and has no weights to change."""

import astropy.units as u
import numpy as np
import pytest
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.analysis.tracking.sharpness import sharp_frames

SCALE = 0.165 * u.arcsec / u.pix
FRAMES = np.arange(42)


def traced(image):
    return sf.trace_fibrils(sf.make_map(image, scale=SCALE), method="threshold")


@pytest.fixture(scope="module")
def series(real_data):
    paths = sorted((real_data / "nvst").iterdir())[: len(FRAMES)]
    frames = analysis.FrameSeries(paths, time_pattern="%Y%m%d_%H%M%S", scale=SCALE)
    return [traced(frame.data[150:400, 170:420].astype(float)) for frame in frames], frames.times


@pytest.fixture(scope="module")
def tracks(series):
    return analysis.track_fibrils(series[0], times=series[1])


def median(tracks):
    return analysis.lifetime_distribution(tracks).median


def test_neighbours_are_linked_and_distant_frames_are_not(series, tracks):
    assert tracks.frames["aligned"].all()
    assert np.isfinite(tracks.sightings["link_probability"]).mean() > 0.6
    assert np.median(tracks.catalog["lifetime"]) > 12 * u.s
    apart = analysis.track_fibrils([series[0][0], series[0][-1]], times=series[1][:2], max_shift=0 * u.arcsec)
    assert np.isfinite(apart.sightings["link_probability"]).mean() < 0.02


@pytest.mark.parametrize("block", [1, 3, 5])
def test_lifetimes_with_frames_missing_in_blocks(series, tracks, block):
    kept = FRAMES[FRAMES // block % 2 == 0]
    gapped = analysis.track_fibrils([series[0][index] for index in kept], times=series[1][kept])
    assert u.allclose(median(gapped), median(tracks), rtol=0.15)


def test_lifetimes_with_every_fifth_frame_blurred(series, tracks):
    frames = list(series[0])
    frames[2::5] = [traced(ndimage.gaussian_filter(tracing.image.data, 3)) for tracing in frames[2::5]]
    blurred = analysis.track_fibrils(frames, times=series[1])
    assert np.array_equal(blurred.frames["sharp"], FRAMES % 5 != 2)
    assert u.allclose(median(blurred), median(tracks), rtol=0.15)


@pytest.mark.parametrize(
    ("spoiled", "spoil"),
    [
        (FRAMES[::5], lambda image: ndimage.gaussian_filter(image, 1.5)),
        (FRAMES[15:25], lambda image: ndimage.gaussian_filter(image, 3)),
        (FRAMES[1::2], lambda image: ndimage.gaussian_filter(image, 3)),
        (FRAMES[3::4], lambda image: np.random.default_rng(0).normal(image, image.std() / 3)),
    ],
    ids=["slight blur", "a spell of blur", "every second frame", "noise"],
)
def test_poor_frames_are_set_aside(series, spoiled, spoil):
    maps = [tracing.image for tracing in series[0]]
    for index in spoiled:
        maps[index] = sf.make_map(spoil(maps[index].data), scale=SCALE)
    sharp = sharp_frames(maps, [series[0][0].grid] * len(maps), SCALE.value)
    assert np.array_equal(FRAMES[~sharp], spoiled)


def test_a_sudden_turn_is_removed(series):
    images = [ndimage.rotate(series[0][index].image.data, angle, reshape=False) for index, angle in enumerate([0, -5])]
    tracks = analysis.track_fibrils([traced(image[15:-15, 15:-15]) for image in images], times=series[1][:2])
    assert u.allclose(tracks.frames["rotation"][1], 5 * u.deg, atol=0.3 * u.deg)
