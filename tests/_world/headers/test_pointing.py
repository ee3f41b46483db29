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
        ZEROS | {"CRPIX1": 615.5, "CRPIX2": -389.5},
        ZEROS | {"XCEN": 5.0, "YCEN": 5.0, "CRPIX1": 615.5, "CRPIX2": -389.5, "R_SUN": 1920.0},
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
    with pytest.raises(ValueError, match=r"two pointings, 298 arcsec apart.*XCEN"):
        sf.read_map(write(SOLARSOFT | ZEROS | {"CRPIX1": 20, "CRPIX2": 5}))


def test_the_centre_of_the_field_is_found_with_wavelength_last(write):
    cards = {"DATE-OBS": "2020-09-01T10:00:00", "XCEN": -300.0, "YCEN": 200.0, "CDELT2": 0.5, "CDELT3": 0.5}
    cube = sf.read_cube(write(cards, np.ones((20, 30, 3))), wavelengths=[6562, 6563, 6564] * u.AA)
    assert unpack_cube(cube).grid.to_sky(14.5, 9.5) == pytest.approx(-300 + 200j, abs=1e-3)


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


def test_text_in_place_of_a_number_is_never_zero(cards, write):
    assert not SkyGrid.from_map(sf.read_map(write(cards | {"CRVAL2": "N/A"}))).has_pointing
    with pytest.raises(ValueError, match="CROTA2 = '30 deg', which is not a number"):
        sf.read_map(write(cards | {"CROTA2": "30 deg"}))


def test_arcsec_that_are_labelled_as_degrees_are_refused(cards, write):
    header = cards | {"CUNIT1": "deg", "CUNIT2": "deg", "CDELT1": 0.1, "CDELT2": 0.1}
    with pytest.raises(ValueError, match=r"30 degrees wide.*scale="):
        sf.read_map(write(header, np.ones((20, 300))))


@pytest.mark.parametrize("stated", [{}, ZEROS])
def test_an_instrument_that_sunpy_knows_may_lack_cards(stated, write):
    header = SOLARSOFT | stated | {"INSTRUME": "SOT/NB", "TELESCOP": "HINODE", "CUNIT1": "arcsec", "CUNIT2": "arcsec"}
    assert sf.read_map(write(header)).center.Tx.arcsec == pytest.approx(-300)


def test_a_spectral_step_of_zero_is_refused(cards, write):
    header = cards | {"CTYPE3": "WAVE", "CUNIT3": "nm", "CRVAL3": 656.3, "CDELT3": 0}
    with pytest.raises(ValueError, match="CDELT other than 0"):
        sf.read_cube(write(header, np.ones((3, 20, 30))))


def test_a_reference_day_does_not_move_a_series_to_midnight(cards, write):
    header = cards | {"CTYPE3": "TIME", "CRPIX3": 1, "CDELT3": 12, "DATEREF": "2020-09-01"}
    assert sf.read_sequence(write(header, np.ones((3, 20, 30))))[2].date.isot == "2020-09-01T10:00:24.000"
