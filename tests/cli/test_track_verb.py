import astropy.units as u
import numpy as np
import pytest
from PIL import Image

import sunkit_fibril as sf
from sunkit_fibril.analysis import FibrilTracks, FrameSeries, track_fibrils
from sunkit_fibril.cli import main


@pytest.fixture(scope="module")
def maps():
    return sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps


@pytest.fixture
def pictures(maps, tmp_path):
    """The order of the names is not that of the times."""
    for smap, name in zip(maps, ["z_311220_235950_v2", "y_010121_000010_v2", "x_010121_000030_v2"], strict=True):
        Image.fromarray((smap.data[::-1] * 150).astype(np.uint8)).save(tmp_path / f"{name}.png")
    return tmp_path


def test_pictures_to_tracks_a_plot_and_a_movie(pictures, capsys):
    command = ["track", str(pictures), "--scale", "0.1", "--method", "threshold", "-o", str(pictures)]
    assert main(command) == 1
    assert "--time-pattern" in capsys.readouterr().err
    command += ["--time-pattern", "%d%m%y_%H%M%S", "--plot", "--movie", str(pictures / "tracks.gif")]
    assert main(command) == 0
    tracks = FibrilTracks.read(pictures / "tracks.fits")
    assert tracks.frames["time"][-1].isot == "2021-01-01T00:00:30.000"
    assert tracks.catalog["span"].max() == 40 * u.s
    with Image.open(pictures / "tracks.gif") as movie:
        assert movie.n_frames == 3
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert len(FrameSeries(pictures, cadence=20 * u.s, scale=0.1 * u.arcsec / u.pix)) == 3


def test_stored_tracings_give_the_tracks_of_their_images(maps, tmp_path):
    for number, smap in zip((9, 10, 11), maps, strict=True):
        smap.save(tmp_path / f"frame{number}.fits")
        sf.trace_fibrils(smap, method="threshold").write(tmp_path / f"frame{number}.fibrils.fits")
    assert main(["track", str(tmp_path), "--cadence", "20", "-o", str(tmp_path / "out.fits")]) == 0
    stored, direct = FibrilTracks.read(tmp_path / "out.fits"), track_fibrils(maps, method="threshold")
    assert u.allclose(stored.sightings["displacement"], direct.sightings["displacement"], atol=1e-3 * u.arcsec)


def test_a_frame_is_never_overwritten(maps, tmp_path, capsys):
    for number, smap in enumerate(maps):
        smap.save(tmp_path / f"{number}.fits")
    assert main(["track", str(tmp_path), "-o", str(tmp_path / "1.fits"), "--overwrite"]) == 1
    assert "is the input itself" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("%Y-%m-%d", "holds no time"), ("%Q", "with the codes"), ("%H%M%S", "several times"), ("%d%m%y_%H", "no time")],
)
def test_a_pattern_that_does_not_fit_is_named(pictures, pattern, message):
    with pytest.raises(ValueError, match=message):
        FrameSeries(pictures, time_pattern=pattern, scale=0.1 * u.arcsec / u.pix)


def test_times_as_offsets(maps):
    tracks = track_fibrils(maps, times=[1, 2, 3] * u.min, method="threshold")
    assert tracks.frames["time"][-1].isot == "2020-06-06T12:02:00.000"
    with pytest.raises(TypeError, match="no unit"):
        track_fibrils(maps, times=[0, 33, 66])
