import sys
from contextlib import nullcontext

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

import sunkit_fibril as sf
from sunkit_fibril.cli import main

OFFSETS = np.array([-1.5, -1, -0.6, -0.3, 0, 0.3, 0.6, 1, 1.5])
OPTIONS = {"wavelengths": (6563 + OFFSETS) * u.AA, "scale": 0.06 * u.arcsec / u.pix}


@pytest.fixture
def series():
    """Three scans, whose line moves by 0.1 Angstrom from each to the next."""
    data = np.zeros((3, 4, 9, 6, 8))
    for scan in range(3):
        line = np.exp(-(((OFFSETS[:, None, None] - 0.1 * scan) / 0.6) ** 2))
        data[scan, 0] = 20000 - (12000 + 50 * np.arange(48).reshape(6, 8)) * line
    return data.astype("<i2")


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", "<i4", ">f4"])
@pytest.mark.parametrize("form", ["stokes=[{names}], ns={ns} : {main}", "{main} : stokes=[{names}], ns={ns}", "{main}"])
def test_frames_are_in_the_order_of_crispex(la_palma_file, dtype, form):
    count = 1 if form == "{main}" else 4
    data = np.random.default_rng(0).integers(0, 256, (3, count, 9, 6, 8)).astype(dtype)
    path = la_palma_file(data, "any.name", form)
    cube = sf.read_cube(path, **OPTIONS, scan=2, stokes=-1)
    assert isinstance(cube.data, np.memmap)
    assert_array_equal(cube.data, data[2, -1])
    assert_array_equal(sf.read_cube(path, **OPTIONS).data, data.squeeze())


def test_a_series_is_sliced_and_fitted(la_palma_file, series):
    cube = sf.read_cube(la_palma_file(series), **OPTIONS)
    with pytest.raises(ValueError, match=r"time.*Stokes.*cube\[0, 0\]"):
        sf.fit_line(cube)
    assert u.allclose(cube[1, 0].axis_world_coords(0)[0], OPTIONS["wavelengths"])
    fit = sf.fit_line(cube[1, 0], rest_wavelength=6563.1 * u.AA)
    assert_allclose(fit.velocity.data, 0, atol=0.02)
    assert (fit.grid.pixel_size, fit.grid.has_north, fit.grid.has_date) == (pytest.approx(0.06), False, False)


def test_the_command_finds_cubes_and_reads_a_spectfile(la_palma_file, idl_file, series, tmp_path):
    la_palma_file(series)
    la_palma_file(series.transpose(3, 4, 1, 0, 2), "nb_sp.icube")
    options = f"--wavelengths {idl_file('spect_pos', 6563 + OFFSETS)} --scale 0.06 --scan 2 --stokes 0"
    assert main(f"fit {tmp_path} -o {tmp_path} {options}".split()) == 0
    assert sf.LineFit.read(tmp_path / "nb_im.lines.fits").rest_wavelength.value == pytest.approx(6563.2, abs=1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot rewrite a file that is mapped into memory")
def test_what_is_wrong_is_named(la_palma_file, series):
    path = la_palma_file(series)
    for change, message in [
        ({"wavelengths": None}, "wavelengths="),
        ({"scale": None}, "scale="),
        ({"wavelengths": OPTIONS["wavelengths"][:7]}, "108 frames, which do not divide"),
        ({"scan": 3}, "scan is 3"),
        ({"hdu": 1}, "hdu has no meaning"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.read_cube(path, **OPTIONS | change)
    for name in ("nb_sp.icube", "renamed.icube"):
        with pytest.raises(ValueError, match="transposed"):
            sf.read_cube(la_palma_file(series.transpose(3, 4, 1, 0, 2), name), **OPTIONS)
    with pytest.raises(ValueError, match="the cube has 9"):
        sf.read_cube(path, **OPTIONS | {"wavelengths": OPTIONS["wavelengths"][:3]})
    whole = path.read_bytes()
    for old, new, message in [
        (b"nx=8", b"nx=8000000000", "too large"),
        (b"nx=8", b"nx=7", "header describes"),
        (b"datatype=2", b"datatype=7", "datatype='7'"),
        (b", endian=l", b"", "no endian"),
    ]:
        path.write_bytes(whole.replace(old, new))
        with pytest.raises((ValueError, OSError), match=message):
            sf.read_cube(path, **OPTIONS)


@pytest.mark.parametrize(
    ("name", "twin"), [("X.icube", "X_sp.icube"), ("X.icube", "X.sp.icube"), ("X_im.icube", "X_sp.fcube")]
)
def test_the_transposed_cube_tells_the_number_of_wavelengths(name, twin, la_palma_file, series):
    path = la_palma_file(series, name)
    la_palma_file(series.transpose(3, 4, 1, 0, 2), twin)
    with pytest.raises(ValueError, match="the cube has 9"):
        sf.read_cube(path, **OPTIONS | {"wavelengths": OPTIONS["wavelengths"][:3]})
    maps = sf.read_sequence(path, scale=OPTIONS["scale"], plane=(0, 4))
    assert_array_equal([smap.data for smap in maps], series[:, 0, 4])


def observed(planes, scans, stokes=1):
    """Scans with noise, under a sky whose transparency drifts and flickers."""
    rng = np.random.default_rng(0)
    sky = np.linspace(1, 0.8, scans)[:, None] * rng.normal(1, 0.01, (scans, len(planes)))
    data = rng.normal(0, 0.01 * planes.mean(), (scans, stokes, *planes.shape))
    data[:, 0] += sky[..., None, None] * planes
    return data.astype("<f4")


def check_counts(path, true, frames):
    for count in (count for count in range(2, frames + 1) if frames % count == 0):
        wrong = pytest.raises(ValueError, match=f"brightness of its frames shows that the cube has {true}\\.")
        with nullcontext() if count == true else wrong:
            sf.read_cube(path, **OPTIONS | {"wavelengths": np.linspace(6561, 6565, count) * u.AA})


@pytest.mark.parametrize(("scans", "stokes"), [(1, 1), (1, 4), (2, 1), (4, 4), (14, 1), (60, 1)])
def test_the_frames_tell_the_number_of_wavelengths(scans, stokes, la_palma_file):
    planes = sf.data.simulate_scan(shape=(8, 64), wavelengths=np.linspace(6561.3, 6564.3, 15) * u.AA).cube.data
    path = la_palma_file(data := observed(planes, scans, stokes))
    check_counts(path, 15, 15 * scans)
    if stokes == 1 < scans:
        assert_array_equal([smap.data for smap in sf.read_sequence(path, scale=0.1 * u.arcsec, plane=7)], data[:, 0, 7])


def test_frames_without_a_line_contradict_no_count(la_palma_file):
    for data in (observed(np.ones((9, 8, 64)), 4), np.arange(4 * 9 * 48, dtype="<i2").reshape(4, 1, 9, 6, 8)):
        assert sf.read_cube(la_palma_file(data, f"{data.dtype}.icube"), **OPTIONS).data.shape[:2] == (4, 9)


@pytest.mark.parametrize("name", ["fiss/halpha_cube.fits", "ibis/ibis8542_spectra.fits"])
def test_real_scans_tell_the_number_of_wavelengths(name, real_data, la_palma_file):
    for step in (1, 3):
        planes = fits.getdata(real_data / name)[::step, 20:28]
        check_counts(la_palma_file(observed(planes, 6), f"{step}.icube"), len(planes), 6 * len(planes))
