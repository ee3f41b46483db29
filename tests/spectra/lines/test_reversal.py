import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits

import sunkit_fibril as sf

C, REST = 299_792.458, 8542.0
X = np.linspace(-1.2, 1.2, 41)


def bump(x, centre, sigma):
    return np.exp(-0.5 * ((x - centre) / sigma) ** 2)


def simulate(sign, heights, count=400):
    """Lines with a core of the other sign, their two velocities, and the cube."""
    rng = np.random.default_rng(0)
    line = rng.uniform(-0.1, 0.1, count)
    core = line + rng.uniform(-0.08, 0.08, count)
    spectra = 0.55 - sign * (0.45 - 0.7 * bump(X[:, None], line, 0.3) + heights * bump(X[:, None], core, 0.11))
    data = rng.normal(spectra, 0.01)[:, None]
    cube = sf.make_cube(data, (REST + X) * u.AA, scale=1 * u.arcsec, rest_wavelength=REST * u.AA, unit="ct")
    return line / REST * C, core / REST * C, cube


def pull(value, error, true):
    return (value.data[0] - true) / error.data[0]


@pytest.mark.parametrize("heights", [np.tile([0, 0.4], 200), np.full(400, 0.8)])
def test_emission_core_is_kept_where_there_is_one_with_honest_errors(heights):
    line, core, cube = simulate(-1, heights)
    fit = sf.fit_line(cube, model="reversal")
    assert np.mean(fit.components.data[0] == 1 + (heights > 0)) > 0.99
    assert np.nanstd(pull(fit.velocity, fit.velocity_error, line)) == pytest.approx(1, abs=0.15)
    assert np.nanstd(pull(fit.emission_velocity, fit.emission_velocity_error, core)) == pytest.approx(1, abs=0.15)
    assert np.isnan(fit.emission_velocity.data[fit.components.data == 1]).all()
    assert np.nanmedian(fit.emission_width.data) == pytest.approx(0.259, rel=0.05)
    assert fit.dip_velocity is None
    for result in (sf.fit_line(cube), sf.measure_line(cube)):
        assert np.mean(result.status.data[0, heights > 0] >= sf.FitStatus.REVERSED) > 0.95
        assert np.count_nonzero(result.status.data[0, heights == 0]) < 10


def test_peaks_and_dip_of_an_emission_line_survive_a_file(tmp_path):
    line, core, cube = simulate(1, 0.45, 20)
    written = sf.fit_line(cube, model="reversal")
    written.write(tmp_path / "fit.fits")
    fit = sf.LineFit.read(tmp_path / "fit.fits", cube=cube)
    assert repr(fit) == repr(written)
    assert fit.residuals.data.std() == pytest.approx(0.009, abs=0.001)
    np.testing.assert_allclose(fit.emission_velocity.data[0], line, atol=0.5)
    np.testing.assert_allclose(fit.velocity.data[0], core, atol=0.5)
    fine = np.linspace(-20, 20, 4001)[:, None]
    true = 0.1 + 0.7 * bump(fine, line, 0.3 / REST * C) - 0.45 * bump(fine, core, 0.11 / REST * C)
    for name, side, sign in (
        ("blue_peak", fine < core, 1),
        ("red_peak", fine > core, 1),
        ("dip", abs(fine - core) < 4, -1),
    ):
        turned = np.where(side, sign * true, -np.inf)
        np.testing.assert_allclose(getattr(fit, f"{name}_velocity").data[0], fine[turned.argmax(axis=0), 0], atol=0.5)
        np.testing.assert_allclose(getattr(fit, f"{name}_intensity").data[0], sign * turned.max(axis=0), atol=0.03)


def test_flat_bottom_is_not_an_emission_core():
    cube = sf.data.simulate_clouds(shape=(20, 20), noise=0.003).cube
    assert not np.any(sf.fit_line(cube, model="reversal").components.data == 2)
    assert not np.any(sf.fit_line(cube).status.data & sf.FitStatus.REVERSED)


def test_default_window_of_a_narrow_real_line_has_room_for_its_core(real_data):
    fit = sf.fit_line(sf.read_cube(real_data / "iris" / "mg_ii_raster.fits", hdu=9), model="reversal")
    assert np.mean(fit.status.data == 0) > 0.5


def test_real_ibis_scan(real_data):
    folder = real_data / "ibis"
    wavelengths, zero = np.loadtxt(folder / "ibis8542_wavelengths.txt") * u.AA, {"rest_wavelength": 8542.099145 * u.AA}
    cube = sf.read_cube(folder / "ibis8542_spectra.fits", wavelengths=wavelengths, scale=0.1 * u.arcsec)
    kind, published = (fits.getdata(folder / "ibis8542_results.fits", name) for name in ("CLASSIFICATIONS", "VLOSQ"))
    for velocity in (sf.fit_line(cube, **zero).velocity.data, sf.measure_line(cube, **zero).core_velocity.data):
        good = np.isfinite(velocity)
        assert np.mean(np.abs(velocity - published)[good] > 3) < 0.01
        assert good[kind == 0].mean() > 0.95
    velocity = sf.fit_line(cube, model="reversal", **zero).velocity.data
    assert np.mean(np.abs(velocity - published)[kind > 1] < 2) > 0.925
    assert np.nanmedian(np.abs(velocity - published)[kind == 0]) < 0.3
