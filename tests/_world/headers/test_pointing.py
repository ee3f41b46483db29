import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.io import fits
from numpy.testing import assert_allclose

import sunkit_fibril as sf
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.grid import SkyGrid

IMAGE = np.ones((20, 30))
SOLARSOFT = {"DATE-OBS": "2020-09-01T10:00:00", "CDELT1": 0.5, "CDELT2": 0.5, "XCEN": -300.0, "YCEN": 200.0}
ZEROS = {"CRVAL1": 0, "CRVAL2": 0}
UNITS = {"CUNIT1": "arcsec", "CUNIT2": "arcsec", "CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN"}


@pytest.fixture
def write(tmp_path):
    def write(cards, data=IMAGE):
        fits.writeto(tmp_path / "a.fits", data, fits.Header(cards), overwrite=True)
        return tmp_path / "a.fits"

    return write


@pytest.mark.parametrize(
    "changes",
    [
        {},
        ZEROS,
        ZEROS | {"CRPIX1": 15.5, "CRPIX2": 10.5},
        ZEROS | {"CRPIX1": 0, "CRPIX2": 0, "CROTA2": 30},
        {"CRPIX1": 615.5, "CRPIX2": -389.5},
        {"CUNIT1": "arcmin", "CUNIT2": "arcmin", "CDELT1": 0.5 / 60, "CDELT2": 0.5 / 60},
        {"XCEN": 5.0, "YCEN": 5.0, "CRVAL1": -300.0, "CRVAL2": 200.0},
        ZEROS | {"XCEN": 5.0, "YCEN": 5.0, "CRPIX1": 615.5, "CRPIX2": -389.5},
    ],
)
def test_the_centre_of_the_field_is_the_pointing_unless_the_wcs_has_one(changes, write):
    wavelengths = [6562, 6563, 6564] * u.AA
    grids = [SkyGrid.from_map(sf.read_map(write(SOLARSOFT | changes)))]
    grids += [unpack_cube(sf.read_cube(write(SOLARSOFT | changes, np.ones((3, 20, 30))), wavelengths=wavelengths)).grid]
    for grid in grids:
        assert grid.has_pointing
        assert grid.to_sky(14.5, 9.5) == pytest.approx(-300 + 200j, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Missing metadata")
def test_the_centre_of_the_field_is_that_before_sunpy_cut_it(write):
    part = sunpy.map.Map(write(SOLARSOFT | UNITS)).submap([10, 4] * u.pix, top_right=[29, 19] * u.pix)
    assert SkyGrid.from_map(part).to_sky(4.5, 5.5) == pytest.approx(-300 + 200j)


def test_a_centre_that_contradicts_the_reference_pixel_is_named(write):
    with pytest.warns(sf.SunkitFibrilWarning, match="XCEN"):
        assert not SkyGrid.from_map(sf.read_map(write(SOLARSOFT | {"CRPIX1": 100, "CRPIX2": 100}))).has_pointing


@pytest.mark.parametrize(("stated", "scale"), [({}, 0.5 * u.arcsec), ({"CDELT2": 0.5}, None), ({"CDELT2": -0.5}, None)])
def test_rows_from_the_top_down_run_south(stated, scale, cards, write):
    header = (cards | stated if stated else {}) | {"ROWORDER": "TOP-DOWN"}
    smap = sf.read_map(write(header), scale=scale)
    cube = sf.read_cube(write(header, np.ones((3, 20, 30))), wavelengths=[6562, 6563, 6564] * u.AA, scale=scale)
    for grid in (SkyGrid.from_map(smap), SkyGrid.from_map(smap.resample([30, 20] * u.pix)), unpack_cube(cube).grid):
        assert_allclose(grid.pixel_matrix, [[0.5, 0], [0, -0.5]], atol=1e-9)


def test_a_stated_rotation_overrules_the_row_order_aloud(cards, write):
    with pytest.warns(sf.SunkitFibrilWarning, match="ROWORDER"):
        smap = sf.read_map(write(cards | {"ROWORDER": "TOP-DOWN", "CROTA2": 90}))
    assert_allclose(SkyGrid.from_map(smap).pixel_matrix, [[0, -0.5], [0.5, 0]], atol=1e-9)
