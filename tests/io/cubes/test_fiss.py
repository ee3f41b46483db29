import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose

import sunkit_fibril as sf
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.grid import SkyGrid


def test_camera_b(fiss_pair):
    cube = sf.read_cube(fiss_pair)
    assert cube.data.shape == (40, 6, 5)
    assert_allclose(cube.data[0], 1000, rtol=1e-5)
    fit = sf.fit_line(cube, rest_wavelength=8542.1 * u.AA)
    assert_allclose(fit.velocity.data, 0, atol=0.01)
    assert_allclose(fit.depth.data / fit.depth.data[0, 0], np.arange(500, 530).reshape(5, 6).T / 500, rtol=1e-3)
    assert (fit.grid.date, fit.grid.has_north) == ("2014-06-03T17:08:24.000", False)
    assert fit.grid.pixel_size == pytest.approx(0.16)


def test_the_real_pair_gives_the_expanded_file(real_data):
    cube = sf.read_cube(real_data / "fiss" / "FISS_20140603_170841_A1_c.fts")
    expanded = sf.read_cube(real_data / "fiss" / "halpha_cube.fits")
    assert cube.data.shape == (512, 256, 130)
    assert_allclose(cube.data[156:365:4], expanded.data, rtol=1e-4)
    assert_allclose(unpack_cube(cube).wavelengths[156:365:4], unpack_cube(expanded).wavelengths, rtol=1e-12)


def test_a_run_takes_the_pair_as_one_input(fiss_pair, tmp_path):
    assert str(sf.fit_files(tmp_path, tmp_path)) == "1 written, 0 already up to date, 0 failed"
    components = tmp_path / "FISS_1_B1_p.fts"
    fits.writeto(components, 2 * fits.getdata(components, memmap=False), overwrite=True)
    assert list(sf.fit_files(tmp_path, tmp_path).set_aside) == [fiss_pair]


def test_what_is_wrong_is_named(fiss_pair, tmp_path):
    components = tmp_path / "FISS_1_B1_p.fts"
    with pytest.raises(ValueError, match="Give its _c file"):
        sf.read_cube(components)
    whole = fiss_pair.read_bytes()
    fiss_pair.write_bytes(whole.replace(b"NAXIS2  =                    6", b"NAXIS2  =            600000000"))
    with pytest.raises(ValueError, match="too large"):
        sf.read_cube(fiss_pair)
    fiss_pair.write_bytes(whole)
    fits.writeto(components, np.ones((2, 50)), overwrite=True)
    with pytest.raises(OSError, match="had 40 wavelengths"):
        sf.read_cube(fiss_pair)
    components.unlink()
    with pytest.raises(FileNotFoundError, match=r"FISS_1_B1_p\.fts.*same folder"):
        sf.read_cube(fiss_pair)


@pytest.mark.parametrize("compressed", [True, False])
def test_files_from_fisspy_give_the_same_mirrored_scan(compressed, fiss_pair, tmp_path):
    expected = sf.read_cube(fiss_pair)
    header = fits.Header({"STRTIME": "2014-06-03T17:08:24", "TEL_XPOS": 134, "TEL_YPOS": -318, "TARGET": "AR 1/2"})
    header.update(CRPIX1=(19.5, "reference pixel"), CDELT1=(-0.1, "angstrom/pixel"), CRVAL1=8542.09)
    fits.writeto(path := tmp_path / "FISS_20140603_170841_B1.fts", expected.data.T, header)
    if compressed:
        with fits.open(fiss_pair, "update", do_not_scale_image_data=True) as (hdu,):
            del hdu.header["COMMENT"]
            for key, value, comment in fits.getheader(path).cards:
                hdu.header.add_comment(f"{key} = {value} / {comment}")
        path = fiss_pair
    cube = sf.read_cube(path)
    assert_allclose(cube.data, expected.data)
    assert_allclose(unpack_cube(cube).wavelengths, unpack_cube(expected).wavelengths)
    plane = sf.read_map(path, plane=19)
    assert_allclose(plane.data, expected.data[19])
    for grid in (unpack_cube(cube).grid, SkyGrid.from_map(plane)):
        assert grid.date == "2014-06-03T17:08:24.000"
        assert grid.to_sky(3, 2.5) == pytest.approx(134 - 0.16 - 318j)
