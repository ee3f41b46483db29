import gzip

import astropy.units as u
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.time import Time
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import sunkit_fibril as sf
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.analysis import FrameSeries
from sunkit_fibril.cli import main

SCALE = 0.1 * u.arcsec / u.pix
FRAMES = np.random.default_rng(0).integers(0, 255, (5, 12, 16), dtype=np.uint8)
TIME_AXIS = {"CTYPE3": "TIME", "CUNIT3": "s", "CRPIX3": 1, "CRVAL3": 0, "CDELT3": 12}


def seconds(maps):
    return (Time([smap.date for smap in maps]) - Time("2020-09-01T10:00:00")).sec


def write(path, cards, data=FRAMES):
    fits.writeto(path, data, fits.Header(cards), overwrite=True)
    return path


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"CTYPE3": "Time", "CUNIT3": "seconds", "CRPIX3": 3, "CRVAL3": 500},
        {"CUNIT3": "min", "CDELT3": 0.2},
        {"CTYPE3": "UTC", "DATEREF": "2020-09-01T00:00:00", "CRVAL3": 36000, "DATE-OBS": "2020-09-01T09:00:00"},
        {"CTYPE3": "TAI", "MJDREF": 59093.0, "CRVAL3": 36037},
    ],
)
def test_each_frame_has_its_own_time_and_pointing(changes, cards, tmp_path):
    header = cards | TIME_AXIS | changes
    path = write(tmp_path / "a.fits", header | {"PC1_3": 2.0, "CRVAL1": -301 + header["CRPIX3"]})
    maps = sf.read_sequence(path)
    assert_array_equal([smap.data for smap in maps], FRAMES)
    assert_allclose(seconds(maps), 12 * np.arange(5), atol=1e-3)
    assert_allclose([SkyGrid.from_map(smap).to_sky(9, 11) for smap in maps], -300 + 200j + np.arange(5))
    assert sf.read_map(path, plane=-1).meta == maps[4].meta
    assert_allclose(np.diff(seconds(later := sf.read_sequence(path, date="2020-09-01T10:01:00"))), 12, atol=1e-3)
    assert seconds(later)[0] == pytest.approx(60)


def test_time_may_be_the_last_axis_of_a_zipped_file(cards, tmp_path):
    moved = {
        key[:-1] + str(int(key[-1]) % 3 + 1) if key[0] == "C" else key: v for key, v in (cards | TIME_AXIS).items()
    }
    path = write(tmp_path / "a.fits", moved, np.moveaxis(FRAMES, 0, -1))
    path.write_bytes(gzip.compress(path.read_bytes()))
    series = FrameSeries(path)
    assert_array_equal([smap.data for smap in series], FRAMES)
    assert_allclose(seconds(series[1:3]), [12, 24], atol=1e-3)
    assert series.paths == [path] * 5


def test_frames_are_never_given_one_time_in_silence(cards, tmp_path):
    path = write(tmp_path / "a.fits", cards)
    for open_series in (sf.read_sequence, FrameSeries):
        with pytest.raises(ValueError, match="cadence"):
            open_series(path)
    assert_allclose(seconds(sf.read_sequence(path, cadence=1 * u.min)), 60 * np.arange(5), atol=1e-3)
    assert len(FrameSeries(path, cadence=1 * u.min)) == 5
    with pytest.raises(ValueError, match="date="):
        sf.read_sequence(write(path, {}), scale=SCALE, cadence=1 * u.min)
    assert not SkyGrid.from_map(sf.read_sequence(path, scale=SCALE)[2]).has_date


def test_a_frame_in_each_extension(cards, tmp_path):
    dated = [fits.Header(cards | {"DATE-OBS": f"2020-09-01T10:00:{k * k:02}"}) for k in range(5)]
    fits.HDUList([fits.PrimaryHDU(), *map(fits.ImageHDU, FRAMES, dated)]).writeto(tmp_path / "a.fits")
    for maps in (sf.read_sequence(tmp_path / "a.fits"), FrameSeries(tmp_path / "a.fits")):
        assert_allclose(seconds(maps), np.arange(5) ** 2, atol=1e-3)
        assert_array_equal(maps[3].data, FRAMES[3])


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
@pytest.mark.parametrize(("second", "count"), [({}, 2), ({"WAVELNTH": 6561.8}, 1), ({"BUNIT": "G"}, 1)])
def test_trace_takes_every_extension_that_is_a_later_frame(name, second, count, cards, tmp_path):
    image, header = sf.data.simulate_fibrils(shape=(96, 96)).image.data, cards | {"WAVELNTH": 6562.8, "BUNIT": "DN"}
    later = fits.ImageHDU(image.T, fits.Header(header | second | {"DATE-OBS": "2020-09-01T10:00:12"}))
    fits.HDUList([fits.PrimaryHDU(image, fits.Header(header)), later]).writeto(tmp_path / name)
    report = sf.trace_files(tmp_path / name, tmp_path, method="threshold")
    images = [sf.FibrilTracing.read(path).image for path in report.results.values()]
    assert_allclose(seconds(images), [0, 12][:count], atol=1e-3)
    assert_array_equal([smap.data for smap in images], [image, image.T][:count])


@pytest.mark.parametrize("kind", ["tiff", "imagej", "samples", "png"])
def test_stacks_of_pictures(kind, tmp_path):
    path = tmp_path / "stack"
    if kind == "png":
        first, *others = map(Image.fromarray, FRAMES)
        first.save(path, "PNG", save_all=True, append_images=others)
    else:
        options = {"imagej": {"imagej": True}, "samples": {"planarconfig": "separate"}}.get(kind, {})
        tifffile.imwrite(path, FRAMES, photometric="minisblack", **options)
    with pytest.raises(ValueError, match=r"stack of 5.*plane=.*read_sequence"):
        sf.read_map(path, scale=SCALE)
    assert_array_equal(sf.read_map(path, scale=SCALE, plane=3).data, FRAMES[3, ::-1])
    maps = sf.read_sequence(path, scale=SCALE, date="2020-09-01 10:00", cadence=12 * u.s)
    assert_array_equal([smap.data for smap in maps], FRAMES[:, ::-1])
    assert_allclose(seconds(maps), 12 * np.arange(5), atol=1e-3)


def test_a_plane_of_a_scan_or_of_a_colour_image(cards, tmp_path):
    path = write(
        tmp_path / "a.fits", cards | TIME_AXIS | {"CTYPE3": "WAVE", "CUNIT3": "nm", "CRVAL3": 656, "CDELT3": 0.1}
    )
    smap = sf.read_map(path, plane=2)
    assert (smap.wavelength, smap.date.isot) == (6562 * u.AA, "2020-09-01T10:00:00.000")
    with pytest.raises(ValueError, match="no time series"):
        sf.read_sequence(path)
    for plane in (5, -6, 1.0, (0, 0), "red"):
        with pytest.raises(ValueError, match=r"plane is .* holds 5 image"):
            sf.read_map(path, plane=plane)
    for colours in (FRAMES[:3], np.moveaxis(FRAMES[:3], 0, -1)):
        assert_array_equal(sf.read_map(write(path, {}, colours), scale=SCALE, plane=1).data, FRAMES[1])
    assert_array_equal(sf.read_map(write(path, cards, FRAMES[0]), plane=0).data, FRAMES[0])


def test_iris_times_and_pointings_come_from_its_table(cards, tmp_path):
    names = ["TIME", "EXPTIMES", "XCENIX", "YCENIX", "PC1_1IX", "PC1_2IX", "PC2_1IX", "PC2_2IX"]
    table = np.array([[5 + time, 2, time / 10, -400, 0, -1, 1, 0] for time in (0, 10, 25, 40, 44)])
    table[2] = 0
    header = cards | TIME_AXIS | {"TELESCOP": "IRIS", "INSTRUME": "SJI", "STARTOBS": "2020-09-01T09:59:55"}
    hdus = [
        fits.PrimaryHDU(FRAMES, fits.Header(header)),
        fits.ImageHDU(table, fits.Header(zip(names, range(8), strict=True))),
    ]
    fits.HDUList(hdus).writeto(path := tmp_path / "a.fits")
    maps = sf.read_sequence(path)
    assert_allclose(seconds(maps), [0, 10, 25, 40, 44], atol=1e-3)
    assert_allclose([smap.center.Tx.arcsec for smap in maps], [0, 1, 2.5, 4, 4.4], atol=1e-6)
    assert_allclose(maps[2].rotation_matrix, [[0, -1], [1, 0]])
    hdus[0].data = FRAMES[:3]
    fits.HDUList(hdus).writeto(path, overwrite=True)
    with pytest.raises(ValueError, match="3 frames, but times and pointings for 5"):
        sf.read_sequence(path)


def test_a_real_slit_jaw_series(real_data):
    (path,) = (real_data / "iris").glob("*SJI*")
    maps = sf.read_sequence(path)
    assert_array_equal([smap.data for smap in maps], fits.getdata(path))
    assert (maps[0].date.isot, maps[-1].date.isot) == ("2021-09-05T00:18:52.620", "2021-09-05T05:07:27.400")
    assert_allclose([maps[k].center.Tx.arcsec for k in (0, -1)], [-53.30, -11.04], atol=0.01)
    assert maps[0].wavelength == 2796 * u.AA


def test_the_commands_take_a_series_in_one_file(tmp_path, capsys):
    frames = sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps
    cards = {key.upper(): value for key, value in frames[0].meta.items() if not key.upper().startswith(("NAX", "SF"))}
    cards = {key: value for key, value in cards.items() if key != "KEYCOMMENTS"}
    path = write(tmp_path / "series.fits", cards | TIME_AXIS | {"CDELT3": 20}, np.array([smap.data for smap in frames]))
    command = f"trace {path} -o {tmp_path / 'traced'} --method threshold".split()
    assert [main(command), main(command)] == [0, 0]
    assert "3 already up to date" in capsys.readouterr().out
    last = sf.FibrilTracing.read(tmp_path / "traced/series.0002.fibrils.fits")
    assert_array_equal(last.image.data, frames[2].data)
    assert last.image.date == frames[2].date
    (tmp_path / "other").mkdir()
    other = write(tmp_path / "other/series.fits", cards | TIME_AXIS, np.array([smap.data for smap in frames]))
    assert main([command[0], str(other), *command[2:]]) != 0
    assert "result of another input" in capsys.readouterr().err
    assert main([*command, "--plane", "1"]) == 0
    assert sf.FibrilTracing.read(tmp_path / "traced/series.fibrils.fits").image.date == frames[1].date
    assert main(f"track {path} -o {path} --overwrite".split()) != 0
    assert "the input itself" in capsys.readouterr().err


def test_pictures_of_the_whole_disk_take_their_dates_from_their_names(tmp_path):
    disk = sf.data.simulate_disk(size=256).data
    for name in ("20200606180100", "20200606180000"):
        Image.fromarray(disk.astype(np.uint16)).save(tmp_path / f"{name}.png")
    with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
        series = FrameSeries(tmp_path, time_pattern="%Y%m%d%H%M%S")
    assert [(grid.date, grid.has_pointing) for grid in series.grids] == [(time.isot, True) for time in series.times]
