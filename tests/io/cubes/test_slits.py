"""A slit that stands still, a lone slit and a single spectrum."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import sunkit_fibril as sf

WAVELENGTHS = np.linspace(6561.3, 6564.3, 17)
REST = 6562.8 * u.AA
VELOCITY = np.linspace(-4, 4, 6 * 9).reshape(6, 9)
CENTRES = REST.value * (1 + VELOCITY / 299792.458)
SPECTRA = 1000 - 600 * np.exp(-0.5 * ((WAVELENGTHS - CENTRES[..., None]) / 0.4) ** 2)
WAVE = {
    "CTYPE1": "WAVE",
    "CUNIT1": "Angstrom",
    "CRPIX1": 1,
    "CRVAL1": 6561.3,
    "CDELT1": 0.1875,
    "DATE-OBS": "2020-01-01",
}
SLIT = {"CTYPE2": "HPLT-TAN", "CUNIT2": "arcsec", "CRPIX2": 1, "CRVAL2": 200.0, "CDELT2": 0.3}
STEP = {"CTYPE3": "HPLN-TAN", "CUNIT3": "arcsec", "CRPIX3": 1, "CRVAL3": -300.0, "CDELT3": 0.5}


def read(tmp_path, data, cards, **options):
    fits.writeto(tmp_path / "a.fits", data, fits.Header(cards))
    return sf.read_cube(tmp_path / "a.fits", **options)


def fitted(cube, expected):
    fit = sf.fit_line(cube, rest_wavelength=REST)
    assert_allclose(fit.velocity.data, np.atleast_2d(expected), atol=0.01)
    assert fit.model.data.shape == cube.data.shape
    assert fit.grid.date.startswith("2020-01-01")
    return fit


@pytest.mark.parametrize("scale", [None, 0.3 * u.arcsec])
@pytest.mark.parametrize("third", [{"CTYPE3": "TIME", "CDELT3": 5.0}, STEP | {"CDELT3": 0.0, "STEPT_AV": 5.0}])
def test_time_is_not_taken_for_space(third, scale, tmp_path):
    fit = fitted(read(tmp_path, SPECTRA, WAVE | SLIT | third, scale=scale), VELOCITY)
    fit.write(tmp_path / "fit.fits")
    velocity = sf.LineFit.read(tmp_path / "fit.fits").velocity
    assert (velocity.meta["TIMEAXIS"], fit.grid.has_pointing, fit.grid.has_north) == (2, False, False)
    assert fit.grid.pixel_size == pytest.approx(0.3)
    with pytest.raises(ValueError, match="one of its axes is time"):
        sf.trace_fibrils(velocity)


def test_time_beside_a_raster_of_one_step(tmp_path):
    cube = read(tmp_path, SPECTRA[:, None], WAVE | SLIT | STEP | {"CTYPE4": "TIME", "CDELT4": 5.0})
    assert fitted(cube, VELOCITY).velocity.meta["TIMEAXIS"] == 2


def test_slices_keep_their_place_on_the_sky(tmp_path):
    cube = read(tmp_path, SPECTRA, WAVE | SLIT | STEP)
    assert fitted(cube[2], VELOCITY[2]).grid.to_sky(4, 0) == pytest.approx(-299 + 201.2j, abs=1e-3)
    assert fitted(cube[:, 4], VELOCITY[:, 4]).grid.to_sky(2, 0) == pytest.approx(-299 + 201.2j, abs=1e-3)
    fit = fitted(cube[2, 4], VELOCITY[2, 4])
    assert fit.grid.has_pointing
    assert fit.grid.to_sky(0, 0) == pytest.approx(-299 + 201.2j, abs=1e-3)


@pytest.mark.parametrize(
    ("index", "cards", "has_pointing"), [(2, WAVE | SLIT | STEP, True), (2, WAVE | SLIT, False), ((2, 4), WAVE, False)]
)
def test_a_file_of_one_slit_or_one_spectrum(index, cards, has_pointing, tmp_path):
    cube = read(tmp_path, SPECTRA[index], cards)
    assert cube.data.shape == SPECTRA[index].shape
    assert fitted(cube, VELOCITY[index]).grid.has_pointing == has_pointing


def test_a_plot_does_not_label_time_as_space(tmp_path):
    figure = Figure()
    fitted(read(tmp_path, SPECTRA, WAVE | SLIT | {"CTYPE3": "TIME", "CDELT3": 5.0}), VELOCITY).plot(figure=figure)
    assert {axis.get_axislabel() for axis in figure.axes[0].coords} == {"Solar Y", "Time, 6 exposures"}


@pytest.mark.parametrize("options", [{}, {"scale": 0.2 * u.arcsec}])
def test_a_matrix_that_contradicts_the_axis_types_is_refused(options, tmp_path):
    header = fits.Header({"INSTRUME": "VISP", "DATE-OBS": "2022-06-03T18:34:29", "CRVAL1": 854.2})
    for axis, values in enumerate([("AWAV", "nm", 0.001), ("HPLT-TAN", "arcsec", 0.2), ("HPLN-TAN", "arcsec", 0.2)], 1):
        header.update(zip((f"CTYPE{axis}", f"CUNIT{axis}", f"CDELT{axis}"), values, strict=True))
    header.update(PC1_1=7.6, PC2_1=0.03, PC2_2=0, PC2_3=0.1, PC3_2=1000, PC3_3=0)
    fits.writeto(path := tmp_path / "visp.fits", np.ones((1, 30, 20)), header)
    with pytest.raises(ValueError, match=r"visp\.fits.*PC matrix contradicts.*0\.02 by 200"):
        sf.read_cube(path, **options)
