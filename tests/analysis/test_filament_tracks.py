from dataclasses import replace
from functools import cache

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril.analysis import FilamentTracks, track_filaments


@cache
def frame(day, count=2, fault=None):
    """The filaments in a strip that follows the first two. The second, in the south, may be spoiled."""
    disk = sf.data.simulate_filaments(size=400, count=count, sunspots=0, elapsed=day * u.day).image
    left = round(200 + 155 * np.sin(np.radians(13 * day - 20))) - 40
    part = disk.submap([left, 70] * u.pix, top_right=[min(left + 80, 399), 305] * u.pix)
    data = part.data.copy()
    if fault == "cloud":
        data[:80] = np.nan
    elif fault == "blur":
        data = ndimage.gaussian_filter(data, 2.5, mode="nearest")
    return sf.find_filaments(sunpy.map.Map(data, part.meta))


def test_a_disappearance_lies_between_the_right_frames_in_any_order(tmp_path):
    frame(2, 1).write(tmp_path / "last.fits")
    tracks = track_filaments([tmp_path / "last.fits", frame(0), frame(1)])
    assert sorted(tracks.catalog["frames"]) == [2, 3]
    (event,) = tracks.events
    assert (event["kind"], event["frame"]) == ("disappearance", 2)
    assert (event["after"].isot[:13], event["before"].isot[:13]) == ("2020-06-07T18", "2020-06-08T18")
    assert event["latitude"] < 0
    tracks.write(tmp_path / "tracks.fits")
    read = FilamentTracks.read(tmp_path / "tracks.fits")
    assert read.events["before"][0] == event["before"]
    assert len(read[read.catalog["frames"] == 3].events) == 0


def test_cloud_widens_the_interval_of_an_appearance():
    (event,) = track_filaments([frame(0, 1), frame(1, fault="cloud"), frame(2)]).events
    assert (event["kind"], event["after"].isot[:10], event["before"].isot[:10]) == (
        "appearance",
        "2020-06-06",
        "2020-06-08",
    )


@pytest.mark.parametrize(("fault", "frames"), [("cloud", [2, 3]), ("blur", [3, 3])])
def test_a_filament_that_is_not_listed_in_a_bad_frame_keeps_its_track(fault, frames):
    tracks = track_filaments([frame(0), frame(1, fault=fault)[:0], frame(2)])
    assert (sorted(tracks.catalog["frames"]), len(tracks.events)) == (frames, 0)
    faint = tracks.sightings[tracks.sightings["frame"] == 1]
    assert set(faint["label"]) == {-1}
    assert np.isnan(faint["area"]).all()
    assert np.isfinite(tracks.catalog["area"]).all()


def test_a_filament_that_passes_the_limb_has_not_disappeared():
    tracks = track_filaments([frame(2), frame(9, 0)], max_gap=7 * u.day)
    assert (len(tracks), len(tracks.events)) == (2, 0)


def test_the_pieces_of_a_split_filament_keep_its_track():
    later = frame(1)
    (x, y), labels = later.spines.catalog[0]["x", "y"], later.labels.data.copy()
    rows, columns = np.indices(labels.shape)
    along = (columns - x.value + 1j * (rows - y.value)) * np.exp(
        -1j * later.spines.catalog["orientation"][0].to_value(u.rad)
    )
    labels[labels == 2] = 0
    labels[(labels == 1) & (along.real > 0)] = 2
    split = replace(later, labels=sunpy.map.Map(labels, later.labels.meta))
    tracks = track_filaments([frame(0), split, frame(2)])
    listed = tracks.sightings[tracks.sightings["label"] > 0]
    assert tracks.history(listed["track"][listed["frame"] == 1][0])["frame"].tolist() == [0, 1, 1, 2]
    assert (len(tracks), len(tracks.events)) == (2, 0)


@pytest.mark.parametrize(("turn", "count"), [(20, 1), (70, 2)])
def test_filaments_that_merely_cross_are_not_linked(turn, count):
    def with_bar(hours, angle):
        disk = sf.data.simulate_filaments(size=700, count=0, sunspots=0, elapsed=hours * u.h).image
        part = disk.submap([310, 310] * u.pix, top_right=[389, 389] * u.pix)
        places = (np.arange(80) - 40 + 1j * (np.arange(80)[:, None] - 40)) / np.exp(1j * np.radians(angle))
        bar = np.exp(-((places.real / 14) ** 8) - (places.imag / 1.7) ** 2)
        return sf.find_filaments(sunpy.map.Map(part.data * (1 - 0.35 * bar), part.meta))

    assert len(track_filaments([with_bar(0, 0), with_bar(0.1, turn)])) == count


def test_frames_without_filaments_and_bad_input():
    tracks = track_filaments([frame(0)[:0], frame(1)[:0]])
    assert len(tracks) == len(tracks.events) == 0
    assert tracks.plot().axes
    with pytest.raises(ValueError, match="two or more"):
        track_filaments([frame(0)])
    with pytest.raises(TypeError, match="find_filaments first"):
        track_filaments([frame(0).contrast] * 2)
