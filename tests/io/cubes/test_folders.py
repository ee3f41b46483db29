from contextlib import nullcontext
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import sunkit_fibril as sf
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril.cli import main
from sunkit_fibril.io.cubes.plane_order import is_out_of_order
from sunkit_fibril.io.suffixes import sort_by_name

OFFSETS = np.array([0, -300, 300, -600, 600, -900, 900, -1200, 1200, -1500, 1500])
SCAN = 1000 - np.exp(-((OFFSETS[:, None, None] / 600) ** 2)) * np.arange(500.0, 548).reshape(6, 8)
CARD = {"wavelength_card": "waveoff", "line_center": 6563 * u.AA}


@pytest.fixture
def folder(tmp_path, cards):
    """The pointing jitters by a third of a pixel."""
    (folder := tmp_path / "day" / "scan").mkdir(parents=True)
    for number, (offset, image) in enumerate(zip(OFFSETS, SCAN, strict=True)):
        header = fits.Header(cards | {"CRVAL1": -300 + 0.15 * (number % 2), "EXPTIME": 0.05})
        header["WAVEOFF"] = offset, "[mA] offset"
        fits.writeto(folder / f"frame_{number}.fits", image, header)
    return folder


@pytest.mark.parametrize("options", [CARD, {"wavelengths": (6563 + OFFSETS / 1000) * u.AA}])
def test_images_are_stacked_unchanged_in_order_of_wavelength(folder, options):
    cube = sf.read_cube(folder, **options)
    assert_array_equal(cube.data, SCAN[np.argsort(OFFSETS)])
    assert_allclose(unpack_cube(cube).wavelengths, 6563 + np.sort(OFFSETS) / 1000)
    assert cube.meta["files"][0] == "frame_9.fits"


@pytest.mark.parametrize(("unit", "scaled"), [("DN", True), ("counts", True), ("DN/s", False)])
def test_counts_are_brought_to_one_exposure(folder, unit, scaled):
    for number in range(len(OFFSETS)):
        with fits.open(folder / f"frame_{number}.fits", "update") as (image,):
            longer = 3 if number in (0, 2) else 1
            image.header.update(BUNIT=unit, EXPTIME=0.05 * longer)
            image.data *= longer if scaled else 1
    cube = sf.read_cube(folder, **CARD)
    assert_allclose(cube.data, SCAN[np.argsort(OFFSETS)])
    assert ("exposure_factors" in cube.meta) == scaled


def test_an_image_that_points_elsewhere_is_reprojected(folder):
    for number in range(len(OFFSETS)):
        fits.setval(folder / f"frame_{number}.fits", "CRVAL1", value=-299 if number == 9 else -300)
    assert_allclose(sf.read_cube(folder, **CARD).data[0, 1:-1, 3:], SCAN[9, 1:-1, 1:-2], rtol=1e-6)


def test_what_is_wrong_is_named(folder):
    for options, message in [
        ({}, "wavelength_card="),
        ({"wavelength_card": "WAVEOFF"}, "line_center="),
        (CARD | {"wavelength_card": "TUNING"}, "no number in a card TUNING"),
        (CARD | {"wavelength_card": "EXPTIME"}, "both have EXPTIME"),
        (CARD | {"wavelength_unit": "Angstrom"}, "no offset"),
        ({"wavelengths": [6562, 6563] * u.AA}, "11 images"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.read_cube(folder, **options)
    fits.setval(path := folder / "frame_0.fits", "EXPTIME", value=0.1)
    with pytest.warns(sf.SunkitFibrilWarning, match="exposures"):
        sf.read_cube(folder, **CARD)
    path.write_bytes(path.read_bytes().replace(b"NAXIS1  =                    8", b"NAXIS1  =            400000000"))
    with pytest.raises(ValueError, match="too large"):
        sf.read_cube(folder, **CARD)


def test_the_command_takes_each_folder_as_a_scan(folder, capsys):
    command = f"fit {folder.parent} -o {folder} --wavelength-card WAVEOFF --line-center 6563".split()
    assert [main(command), main(command)] == [0, 0]
    assert "1 already up to date" in capsys.readouterr().out
    assert sf.LineFit.read(folder / "scan.lines.fits").rest_wavelength.value == pytest.approx(6563, abs=1e-3)
    (folder / "frame_10.fits").unlink()
    main(command)
    assert "1 written" in capsys.readouterr().out


def test_a_real_hinode_scan(real_data):
    options = {"wavelength_card": "WAVEOFF", "line_center": 5576.09 * u.AA}
    with pytest.raises(ValueError, match="wavelength_unit="):
        sf.read_cube(real_data / "sot", **options)
    cube = sf.read_cube(real_data / "sot", **options, wavelength_unit="mA")
    assert_array_equal(cube.data, [fits.getdata(path) for path in sorted((real_data / "sot").iterdir())])
    spectra = unpack_cube(cube)
    assert_allclose(spectra.wavelengths, 5576.09 + np.linspace(-0.16, 0.16, 9))
    middle = fits.getheader(real_data / "sot" / cube.meta["files"][4])
    assert spectra.grid.to_sky(255.5, 255.5) == pytest.approx(middle["CRVAL1"] + 1j * middle["CRVAL2"])


@pytest.mark.parametrize(
    "names",
    [
        "ha_6561.29 ha_6561.59 ha_6561.9 ha_6562",
        "ha_-1.2 ha_-0.45 ha_0 ha_+0.3 ha_+1",
        "ha-600 ha-50 ha+0 ha+50",
        "ha_-600 ha_-50",
        "frame-1 frame-2 frame-10",
        "2017-07-09_9 2017-07-13_8 2017-11-01_7",
    ],
)
def test_numbers_in_names_sort_as_numbers(names):
    files = [Path(f"{name}.fits") for name in names.split()]
    assert sort_by_name(files[::-1]) == files


def write_scan(folder, names, planes):
    for name, plane in zip(names.split(), planes, strict=True):
        fits.writeto(folder / f"{name}.fits", plane)
    return folder


@pytest.mark.parametrize("names", ["hab080 hab040 har000 har040 har080", "m2 m1 center p1 p2", "f2 f1 f3 f4 f5"])
def test_names_that_pair_with_the_wrong_wavelengths_are_refused(names, tmp_path):
    write_scan(tmp_path, names, SCAN[[5, 3, 0, 4, 6]])
    wavelengths = (6563 + OFFSETS[[5, 3, 0, 4, 6]] / 1000) * u.AA
    with pytest.raises(ValueError, match=rf"out of order.*{min(names.split())}.fits = 6562.1,"):
        sf.read_cube(tmp_path, wavelengths=wavelengths, scale=0.1 * u.arcsec)
    cube = sf.read_cube(tmp_path, wavelengths=wavelengths[np.argsort(names.split())], scale=0.1 * u.arcsec)
    assert cube.meta["files"] == [f"{name}.fits" for name in names.split()]


def test_a_scan_without_a_line_is_not_out_of_order():
    noise = np.random.default_rng(0).normal(1000, 30, (40, 9, 20, 20))
    assert not any(is_out_of_order(planes) for planes in noise)


def test_real_scans_pass_in_order_and_not_with_the_blue_wing_reversed(real_data):
    gst = {"path": real_data / "gst/test/image", "scale": 0.1 * u.arcsec}
    assert sf.read_cube(**gst, wavelengths=(6562.8 + np.array([-0.4, -0.6, 0, 0.4, 0.6])) * u.AA).data.shape[0] == 5
    with pytest.raises(ValueError, match="out of order"):
        sf.read_cube(**gst, wavelengths=(6562.8 + np.array([-0.6, -0.4, 0, 0.4, 0.6])) * u.AA)
    fiss = fits.getdata(real_data / "fiss/halpha_cube.fits")
    magnesium = fits.getdata(real_data / "iris/mg_ii_raster.fits", 9).T[15:32, 5:100]
    for planes in (fiss, fiss[2::4], fiss[16:37:5], magnesium, magnesium[2:15:2]):
        assert not is_out_of_order(planes)
    assert is_out_of_order(fiss[[21, 16, 26, 31, 36]])


@pytest.mark.parametrize(
    ("names", "card", "refused"),
    [
        ("ha_6562.1 ha_6562.4 ha_6563 ha_6563.6 ha_6563.9", None, True),
        ("ha-656210 ha-656240 ha-656300 ha-656360 ha-656390", None, True),
        ("-0.9 -0.6 0 0.6 0.9", None, True),
        ("hab090_20170713 hab060_20170713 har000_20170713 har060_20170713 har090_20170713", None, True),
        ("blue_900 blue_600 core red_600 red_900", None, True),
        ("f1 f2 f3 f4 f5", "WAVELNTH", True),
        ("f1 f2 f3 f4 f5", "EXPOSURE", False),
        ("2017-07-13_1 2017-07-13_2 2017-07-14_3 2017-07-15_4 2017-07-16_5", None, False),
    ],
)
def test_a_wholly_reversed_scan_is_refused_if_names_or_headers_show_it(names, card, refused, tmp_path):
    wavelengths = 6563 + OFFSETS[[5, 3, 0, 4, 6]] / 1000
    files = sorted(
        write_scan(tmp_path, names, SCAN[[5, 3, 0, 4, 6]]).iterdir(), key=lambda f: names.split().index(f.stem)
    )
    for file, wavelength in zip(files, wavelengths, strict=True):
        fits.setval(file, card or "OTHER", value=wavelength)
    by_name = [files.index(file) for file in sort_by_name(files)]
    sf.read_cube(tmp_path, wavelengths=wavelengths[by_name] * u.AA, scale=0.1 * u.arcsec)
    with pytest.raises(ValueError, match="out of order") if refused else nullcontext():
        sf.read_cube(tmp_path, wavelengths=wavelengths[::-1][by_name] * u.AA, scale=0.1 * u.arcsec)
