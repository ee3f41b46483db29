import re
import textwrap
from importlib import import_module
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import voigt_profile, wofz

import sunkit_fibril as sf
from sunkit_fibril.spectra.lines import fit as fit_module
from sunkit_fibril.spectra.lines.models.cloud import CLOUD
from sunkit_fibril.spectra.lines.models.gaussian import GAUSSIAN
from sunkit_fibril.spectra.lines.models.model import faddeeva
from sunkit_fibril.spectra.lines.models.reversal import REVERSAL
from sunkit_fibril.spectra.lines.models.voigt import VOIGT

X = np.linspace(-2, 2, 41)
KM_S = 299_792.458 / 6562.8
RIBBON = np.indices((36, 20))[0] < 6


def bump(centre, sigma):
    return np.exp(-0.5 * ((X - centre / KM_S) / sigma) ** 2)[:, None, None]


def cube_of(data, noise=0.01, x=X, rest=6562.8 * u.AA):
    data = np.random.default_rng(0).normal(data + 0 * RIBBON, noise)
    return sf.make_cube(data, (6562.8 + x) * u.AA, scale=1 * u.arcsec, rest_wavelength=rest)


LINE = 1 - 0.8 * bump(0, 0.45)


@pytest.mark.parametrize("model", [GAUSSIAN, VOIGT, REVERSAL, CLOUD], ids=lambda model: model.function.__name__)
@given(seed=st.integers(0, 99))
def test_derivatives_are_those_of_the_value(model, seed):
    assert_derivatives(model, seed)


def assert_derivatives(model, seed):
    values, given = (
        np.random.default_rng(seed).uniform(0.2, 1, len(model.kinds)),
        (X, 1 + X)[: 1 + model.has_background],
    )
    for step, derivative in zip(1e-4 * np.eye(len(values)), model.function(*given, *values)[1], strict=True):
        change = model.profile(*given, *(values + step)) - model.profile(*given, *(values - step))
        np.testing.assert_allclose(change / 2e-4, derivative + 0 * X, atol=1e-3)


def test_the_example_for_contributors_is_a_working_model(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[3] / "CONTRIBUTING.rst").read_text("utf-8").partition("Adding a line profile")[2]
    (tmp_path / "skewed.py").write_text(textwrap.dedent(re.search(r"python\n\n((?: .*\n|\n)+)", guide)[1]))
    monkeypatch.syspath_prepend(tmp_path)
    skewed = import_module("skewed").SKEWED
    assert_derivatives(skewed, 0)
    monkeypatch.setitem(fit_module._MODELS, "skewed", (skewed, "Skewed + linear"))
    cube = cube_of(skewed.profile(X[:, None, None], 1, 0, -0.7, 3 / KM_S, 0.4, 0.03), 0.001)
    fit = sf.fit_line(cube, model="skewed", window="all")
    assert np.mean(fit.status.data == 0) > 0.99
    assert np.nanmean(fit.velocity.data) == pytest.approx(3, abs=0.02)


@given(damping=st.floats(0, 10))
def test_voigt_function_is_scipys(damping):
    np.testing.assert_allclose(faddeeva(10 * X, damping)[0], wofz(10 * X + 1j * damping).real, atol=1e-5)


def test_voigt_line_is_recovered_with_honest_errors_and_survives_a_file(tmp_path):
    fine = np.linspace(0, 2, 20001)
    shape = voigt_profile(X - 3 / KM_S, 0.25, 0.2) / voigt_profile(0, 0.25, 0.2)
    width = 2 * fine[np.abs(voigt_profile(fine, 0.25, 0.2) / voigt_profile(0, 0.25, 0.2) - 0.5).argmin()]
    cube = cube_of(1 - 0.7 * shape[:, None, None], 0.004)
    sf.fit_line(cube, model="voigt", window="all").write(tmp_path / "fit.fits")
    fit = sf.LineFit.read(tmp_path / "fit.fits", cube=cube)
    assert np.mean(fit.status.data == 0) > 0.995
    truths = {"velocity": 3, "width": width, "depth": 0.7 / cube.data.mean(), "damping": 0.2 / 0.25 / np.sqrt(2)}
    for name, true in truths.items():
        pull = (getattr(fit, name).data - true) / getattr(fit, f"{name}_error").data
        assert np.sqrt(np.nanmean(pull**2)) == pytest.approx(1, abs=0.15)
    assert np.nanstd(fit.residuals.data) == pytest.approx(0.004 * np.sqrt(35 / 41), rel=0.03)
    assert sf.fit_line(cube).damping is None


@pytest.mark.parametrize(("height", "sigma", "velocity"), [(0.8, 0.2, 20), (1.5, 0.3, 20), (0.25, 0.3, -10)])
def test_shifted_emission_is_fitted_or_flagged(height, sigma, velocity):
    cube = cube_of(LINE + height * bump(velocity, sigma) * RIBBON)
    single, double = sf.fit_line(cube), sf.fit_line(cube, model="reversal")
    assert np.mean(single.status.data[RIBBON] == 0) < 0.03
    assert np.mean(single.status.data[~RIBBON] == 0) > 0.95
    assert np.mean(double.components.data == 1 + RIBBON) > 0.95
    assert np.mean(np.abs(double.velocity.data) > np.maximum(3, 3 * double.velocity_error.data), where=RIBBON) < 0.03
    assert np.nanmedian(double.emission_velocity.data[RIBBON]) == pytest.approx(velocity, abs=5)


@pytest.mark.parametrize("where", [RIBBON, True], ids=["in a part", "everywhere"])
def test_second_absorber_is_no_emission_core(where):
    fit = sf.fit_line(cube_of(LINE - 0.4 * bump(-40, 0.2) * where, rest=None), model="reversal", window="all")
    assert np.mean(fit.components.data == 2, where=where) < 0.02


def test_stronger_noise_is_no_misfit():
    assert np.mean(sf.fit_line(cube_of(LINE, 0.01 + 0.01 * RIBBON)).status.data[RIBBON] == 0) > 0.75


@pytest.mark.parametrize("call", [sf.fit_line, sf.measure_line])
def test_outliers_are_counted_and_can_be_kept(call):
    cube = cube_of(LINE, 0.003)
    cube.data[[14, 20, 23], [1, 9, 30], 4] += 0.5
    cleaned, kept = call(cube), call(cube, clean=False)
    assert (cleaned.outliers, kept.outliers) == (3, 0)
    assert cleaned.status.data[9, 4] == 0 != kept.status.data[9, 4]
    assert cleaned.status.data.itemsize > 1


@pytest.mark.parametrize("call", [sf.fit_line, sf.measure_line, sf.fit_cloud])
def test_a_rest_wavelength_that_moves_the_whole_sun_is_named(call):
    with pytest.warns(sf.SunkitFibrilWarning, match=r"lies at 656(3\.00|2\.99).* \+9\.\d km/s"):
        call(cube_of(LINE, x=X + 0.2, rest=None), rest_wavelength=6562.8 * u.AA)


def test_every_call_takes_the_same_window_from_a_long_scan_and_from_a_cut():
    x = np.linspace(-8, 8, 161)
    data = sf.data.simulate_scan(shape=RIBBON.shape, wavelengths=(6562.8 + x) * u.AA).cube.data
    long, cut = cube_of(data, 0, x), cube_of(data[40:-40], 0, x[40:-40])
    first, second = sf.segment_spectra(long), sf.segment_spectra(cut)
    assert np.mean(first.labels.data == second.labels.data) > 0.85
    for call in (sf.fit_line, sf.measure_line, sf.fit_cloud):
        assert u.allclose(call(cut).window, first.som.wavelengths[[0, -1]], atol=0.11 * u.AA, rtol=0)
    np.testing.assert_array_equal(first.som.predict(cut, brightness=1).labels.data, first.labels.data)
    whole = sf.segment_spectra(long, window="all").som
    assert len(whole.wavelengths) == whole.predict(long).profiles.data.shape[1] == 161
    assert len(sf.segment_spectra(long, window=0.55 * u.AA).som.wavelengths) == 11
    with pytest.raises(ValueError, match="has none"):
        sf.segment_spectra([first.distance], window="all")
