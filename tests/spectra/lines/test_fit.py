import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit

import sunkit_fibril as sf
from sunkit_fibril import FitStatus
from sunkit_fibril._world.cube import output as cube_output

C = 299_792.458
OFFSETS = np.linspace(-1.5, 1.5, 17)
CRISP = np.array([-1.5, -1, -0.8, -0.6, -0.3, -0.15, 0, 0.15, 0.3, 0.6, 0.8, 1, 1.5])
MAPS = ("depth", "width", "velocity", "depth_error", "width_error", "velocity_error", "reduced_chi_square", "status")


def gaussian(x, level, slope, height, centre, sigma):
    return level + slope * x + height * np.exp(-0.5 * ((x - centre) / sigma) ** 2)


def winged(x):
    """A flat-bottomed core in damping wings, like H-alpha's."""
    return 1 - 0.4 / (1 + (x / 1.6) ** 2) - 0.44 * np.exp(-(np.abs(x / 0.55) ** 2.8))


def cube_of(spectra, offsets=OFFSETS, centre=6562.8, **options):
    """One row of pixels, from spectra (pixel, wavelength)."""
    return sf.make_cube(np.atleast_2d(spectra).T[:, None], (centre + offsets) * u.AA, scale=1 * u.arcsec, **options)


@pytest.fixture(scope="module")
def scan():
    return sf.data.simulate_scan(shape=(60, 80))


@pytest.fixture(scope="module")
def fit(scan):
    return sf.fit_line(scan.cube)


@given(
    height=st.floats(0.05, 0.9),
    sign=st.sampled_from([-1, 1]),
    centre=st.floats(-0.6, 0.6),
    sigma=st.floats(0.15, 0.6),
    slope=st.floats(-0.1, 0.1),
    exponent=st.integers(-25, 25),
)
def test_exact_line_is_recovered_at_any_scale(height, sign, centre, sigma, slope, exponent):
    spectrum = gaussian(OFFSETS, 1, slope, sign * height, centre, sigma)
    fit = sf.fit_line(cube_of(spectrum * 10.0**exponent), window=[6561, 6565] * u.AA, rest_wavelength=656.28 * u.nm)
    assert fit.status.data.item() == 0
    assert fit.velocity.data.item() == pytest.approx(centre / 6562.8 * C, abs=2e-3)
    assert fit.width.data.item() == pytest.approx(2.35482 * sigma, rel=1e-4)
    assert fit.depth.data.item() == pytest.approx(-sign * height / spectrum.mean(), rel=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_errors_are_honest(scan, fit, weighted):
    if weighted:
        clean = sf.data.simulate_scan(shape=(60, 80), noise=0).cube.data
        deviations = np.sqrt(clean) / 3
        noisy = np.random.default_rng(1).normal(clean, deviations)
        options = {"scale": 1 * u.arcsec, "uncertainty": deviations, "rest_wavelength": 6562.8 * u.AA}
        fit = sf.fit_line(sf.make_cube(noisy, (6562.8 + OFFSETS) * u.AA, **options))
    assert not fit.status.data.any()
    assert fit.reduced_chi_square.data.mean() == pytest.approx(1, abs=0.03)
    for name in ("depth", "width", "velocity"):
        pull = (getattr(fit, name).data - getattr(scan, name).data) / getattr(fit, f"{name}_error").data
        assert abs(pull.mean()) < 0.06
        assert pull.std() == pytest.approx(1, abs=0.08)
        assert np.mean(np.abs(pull) < 1) == pytest.approx(0.683, abs=0.025)


def test_optimum_and_errors_are_scipys():
    rng = np.random.default_rng(2)
    deviations = rng.uniform(0.005, 0.03, (20, 13))
    spectra = rng.normal(winged(CRISP - rng.normal(0, 0.1, (20, 1))), deviations)
    cube = cube_of(spectra, CRISP, uncertainty=deviations.T[:, None], rest_wavelength=6562.8 * u.AA)
    fit = sf.fit_line(cube, window=2 * u.AA)
    for pixel in range(20):
        best, covariance = curve_fit(gaussian, CRISP, spectra[pixel], (1, 0, -0.6, 0, 0.4), deviations[pixel], True)
        assert fit.velocity.data[0, pixel] == pytest.approx(best[3] / 6562.8 * C, abs=0.005)
        assert fit.width_error.data[0, pixel] == pytest.approx(2.35482 * covariance[4, 4] ** 0.5, rel=0.005)


def test_each_failure_is_flagged_and_spoils_nothing_else():
    good = gaussian(OFFSETS, 1, 0, -0.7, 0.1, 0.4)
    noise = np.random.default_rng(0).normal(0, 0.003, 17)
    cases = [
        (np.full(17, np.nan), FitStatus.MASKED),
        (np.where(np.arange(17) % 4, np.nan, good), FitStatus.TOO_FEW_POINTS),
        (gaussian(OFFSETS, 1, 0, -0.7, 1.7, 0.4), FitStatus.OUTSIDE_WINDOW),
        (gaussian(OFFSETS, 2, 0, -1.5, 0, 1.6), FitStatus.DEGENERATE),
        (0.3 + 0.2 * OFFSETS**2, FitStatus.NOT_CONVERGED),
        (1 + noise, FitStatus.NO_LINE),
        (good + gaussian(OFFSETS, 0, 0, 0.5, 0.0, 0.15), FitStatus.REVERSED),
        (good + gaussian(OFFSETS, 0, 0, 0.6, 0.05, 0.22), FitStatus.POOR_FIT),
    ]
    gappy = np.where(np.arange(17) == 7, np.nan, good)
    spectra = [good + noise] * 100 + [gappy] + [spectrum for spectrum, _ in cases]
    fit = sf.fit_line(cube_of(spectra), rest_wavelength=6562.8 * u.AA)
    alone = sf.fit_line(cube_of(spectra[0]), rest_wavelength=6562.8 * u.AA)
    for status, (_, flag) in zip(fit.status.data[0, 101:], cases, strict=True):
        assert flag in FitStatus(int(status))
    assert not fit.status.data[0, :101].any()
    assert all(np.isnan(getattr(fit, name).data[0, 101:]).all() for name in MAPS[:-1])
    assert (fit.velocity.data[0, :100] == alone.velocity.data.item()).all()
    assert fit.depth.data[0, 0] == pytest.approx(alone.depth.data.item(), rel=0.03)


@pytest.mark.parametrize("uncertainty", [None, 1.0])
@pytest.mark.parametrize("count", [9, 17, 60])
def test_noise_is_not_a_line(count, uncertainty):
    spectra = np.random.default_rng(0).normal(100, 1, (2000, count))
    fit = sf.fit_line(
        cube_of(spectra, np.linspace(-1.5, 1.5, count), uncertainty=uncertainty), window=[6561, 6565] * u.AA
    )
    assert np.mean(fit.status.data == 0) < 0.003


def test_polarity_can_be_required():
    cube = cube_of([gaussian(OFFSETS, 1, 0, height, 0, 0.4) for height in (-0.7, 0.3)])
    assert np.sign(sf.fit_line(cube).depth.data).tolist() == [[1, -1]]
    assert (sf.fit_line(cube, polarity="absorption").status.data == 0).tolist() == [[True, False]]
    assert (sf.fit_line(cube, polarity="emission").status.data == 0).tolist() == [[False, True]]


@pytest.mark.parametrize("centre", [6562.82, 6563.0, 6564.72, 8542.1])
def test_default_zero_is_the_line_wherever_it_lies(centre):
    fit = sf.fit_line(cube_of([winged(CRISP - shift) for shift in (-0.05, 0, 0.05)], CRISP, centre))
    assert fit.rest_wavelength_source == fit.velocity.meta["velzsrc"] == "mean profile"
    assert fit.rest_wavelength.value == pytest.approx(centre, abs=1e-4)
    np.testing.assert_allclose(fit.velocity.data[0], np.array([-0.05, 0, 0.05]) / centre * C, atol=0.25)


def test_order_of_the_zeros_of_velocity():
    def zero(own, given=None, medium=None):
        cube = cube_of(winged(OFFSETS), rest_wavelength=own * u.AA, medium=medium)
        fit = sf.fit_line(cube, rest_wavelength=given and given * u.AA)
        return round(fit.rest_wavelength.value, 2), fit.rest_wavelength_source

    assert zero(6562.7, given=6562.9) == (6562.9, "argument")
    assert zero(6562.7) == zero(6562.7, medium="air") == (6562.7, "cube")
    assert zero(6564.66, medium="air") == (6562.85, "cube")
    with pytest.warns(sf.SunkitFibrilWarning, match="not that of the line") as caught:
        assert zero(6569.2) == (6562.8, "mean profile")
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(sf.SunkitFibrilWarning, match="air and vacuum"):
        zero(6562.7, given=6564.6)


def test_quiet_sun_sets_the_depth_and_the_zero(scan):
    cube = sf.make_cube(scan.cube.data, (6562.8 + OFFSETS) * u.AA, scale=1 * u.arcsec)
    mask = np.zeros((60, 80), bool)
    mask[2:13, 5:11] = True
    fit = sf.fit_line(cube, quiet_sun=mask)
    assert fit.quiet_intensity.value == pytest.approx(cube.data[:, mask].mean(), rel=1e-5)
    assert fit.rest_wavelength_source == "quiet Sun"
    assert abs(fit.velocity.data[mask].mean()) < 0.05
    corners = fit.depth.pixel_to_world([10, 5] * u.pix, [2, 12] * u.pix)
    for region in (corners, tuple(corners), sunpy.map.Map(mask.astype(np.uint8), fit.status.meta)):
        np.testing.assert_array_equal(sf.fit_line(cube, quiet_sun=region).depth.data, fit.depth.data)
    with pytest.raises(ValueError, match="covers no pixel"):
        sf.fit_line(cube, quiet_sun=SkyCoord([900, 910], [0, 9], unit="arcsec", frame="helioprojective"))


def test_default_window_follows_a_large_flow():
    x, shifts = np.linspace(-5, 5, 201), np.repeat([0, 1.2], [14, 6])
    fit = sf.fit_line(cube_of([gaussian(x, 1, 0, -0.6, shift, 0.2) for shift in shifts], x))
    np.testing.assert_allclose(fit.velocity.data[0] - fit.velocity.data[0, 0], shifts / 6562.8 * C, atol=0.02)


def test_wing_of_a_noisy_dip_is_not_an_emission_line():
    noise = np.random.default_rng(0).normal(0, 0.12, (4000, 17))
    heights = np.repeat([-0.6, 0.6], [3900, 100])
    fit = sf.fit_line(cube_of(gaussian(OFFSETS, 1, 0, heights[:, None], 0, 0.42) + noise, uncertainty=0.12))
    assert np.mean(fit.status.data == 0) > 0.95
    assert not np.any(fit.depth.data[0] * heights > 0)
    assert np.mean(fit.depth.data[0, 3900:] < 0) > 0.8


def test_line_that_fills_the_window_needs_a_very_good_fit():
    x = np.linspace(-0.8, 0.8, 17)
    exact = gaussian(x, 1, 0, -0.6, 0, 0.58)
    fit = sf.fit_line(cube_of([exact, exact + 0.01 * (-1) ** np.arange(17)], x))
    assert fit.status.data[0].tolist() == [0, FitStatus.DEGENERATE]


def test_default_window_stops_short_of_blends():
    x = np.arange(-5, 5, 0.02)
    profile = winged(x) * np.prod(
        [gaussian(x, 1, 0, -depth, at, 0.06) for at, depth in ((-3.2, 0.2), (-2.2, 0.3), (1.5, 0.2))], 0
    )
    cube = cube_of(profile, x)
    fit = sf.fit_line(cube)
    assert 1.1 < fit.window[1].value - 6562.8 < 1.35
    assert fit.width.meta["window2"] == fit.window[1].value
    assert fit.rest_wavelength.value == pytest.approx(6562.8, abs=0.001)
    blend = sf.fit_line(cube, rest_wavelength=6560.6 * u.AA)
    assert blend.width.data.item() == pytest.approx(0.14, rel=0.05)


@pytest.mark.parametrize("sign", [-1, 1])
def test_one_line_of_a_doublet_is_fitted(sign):
    x = np.arange(-1, 1, 0.02)
    profile = gaussian(x, 1, 0, sign * 0.6, -0.5, 0.06) + gaussian(x, 0, 0, sign * 0.55, 0.5, 0.06)
    assert sf.fit_line(cube_of(profile, x, 6302)).rest_wavelength.value == pytest.approx(6301.5, abs=1e-3)


def test_forms_of_window(scan):
    for window in ([6562.05, 6563.55] * u.AA, (656.355 * u.nm, 6562.05 * u.AA), 0.8 * u.AA, [-0.8, 0.8] * u.AA):
        assert u.allclose(sf.fit_line(scan.cube, window=window).window, [6562.05, 6563.55] * u.AA, rtol=1e-10)


def test_narrow_window_gives_no_number():
    x = np.arange(-3, 3, 0.02)
    with pytest.warns(sf.SunkitFibrilWarning, match="measure_line"):
        fit = sf.fit_line(cube_of(winged(x), x), window=0.6 * u.AA)
    assert fit.status.data.item() & FitStatus.DEGENERATE
    assert np.isnan(fit.width.data.item())


def test_one_wing_is_not_a_line(scan):
    with pytest.warns(sf.SunkitFibrilWarning, match=r"not that of the line|degenerate"):
        assert np.mean(sf.fit_line(scan.cube[:7]).status.data == 0) < 0.01


@pytest.mark.parametrize("planes", [np.s_[10:31], np.s_[10:35], np.s_[20:43]])
def test_a_real_scan_that_ends_on_a_flank_gives_no_number(real_data, planes):
    with pytest.warns(sf.SunkitFibrilWarning, match="degenerate|lies at"):
        assert np.mean(sf.fit_line(sf.data.fiss_scan()[planes, :60]).status.data == 0) < 0.02


def test_five_points_are_sent_to_the_measures():
    x = np.array([-0.6, -0.4, 0, 0.4, 0.6])
    with pytest.raises(ValueError, match=r"5 wavelengths.*measure_line"):
        sf.fit_line(cube_of(winged(x), x))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": (6562, 6564)}, TypeError, "window is .*; give a Quantity in Angstrom"),
        ({"window": [8541, 8543] * u.AA}, ValueError, "window=.*holds 0"),
        ({"window": 0.4 * u.AA}, ValueError, "window=.*measure_line"),
        ({"window": [1, 2, 3] * u.AA}, ValueError, "two wavelengths"),
        ({"rest_wavelength": 6562.8}, TypeError, "rest_wavelength"),
        ({"rest_wavelength": 656.28 * u.AA}, ValueError, "Check its unit"),
        ({"quiet_sun": np.ones((3, 3), bool)}, ValueError, "quiet_sun must be"),
        ({"model": "cloud"}, ValueError, "fit_cloud"),
        ({"normalise_planes": [1, 2]}, ValueError, "each of the cube's 17"),
        ({"polarity": "dark"}, ValueError, "polarity"),
    ],
)
def test_bad_options_are_named(scan, options, error, message):
    with pytest.raises(error, match=message):
        sf.fit_line(scan.cube, **options)


def test_cube_with_nothing_in_it():
    with pytest.raises(ValueError, match="no usable spectrum"):
        sf.fit_line(cube_of(np.full((3, 17), np.nan)))


@pytest.mark.parametrize("large", [False, True])
def test_model_and_residuals_are_shaped_like_the_cube(scan, monkeypatch, large):
    if large:
        monkeypatch.setattr(cube_output, "EAGER_VALUES", 0)
    data = np.moveaxis(scan.cube.data[::-1], 0, -1)
    before = data.copy()
    cube = sf.make_cube(data, (6562.8 - OFFSETS) * u.AA, scale=1 * u.arcsec, spectral_axis=-1, unit="ct")
    fit = sf.fit_line(cube, window=[6561.4, 6565] * u.AA)
    assert isinstance(fit.model.data, np.ndarray) != large
    assert fit.model.unit == fit.residuals.unit == u.ct
    assert fit.model.mask[0, 0].tolist() == [False] * 16 + [True]
    np.testing.assert_allclose(np.asarray(fit.model.data + fit.residuals.data), data, atol=1e-3)
    assert np.asarray(fit.residuals.data)[..., :16].std() == pytest.approx(10 * np.sqrt(11 / 16), rel=0.02)
    np.testing.assert_array_equal(data, before)


def test_write_and_read(scan, fit, tmp_path):
    path = tmp_path / "fit.fits"
    fit.write(path)
    with pytest.raises(FileExistsError):
        fit.write(path)
    again = sf.LineFit.read(path)
    for name in MAPS:
        np.testing.assert_array_equal(getattr(again, name).data, getattr(fit, name).data)
        assert getattr(again, name).unit == getattr(fit, name).unit
    assert repr(again) == repr(fit)
    assert again.quiet_intensity == fit.quiet_intensity
    np.testing.assert_array_equal(again.model.data, fit.model.data)
    with pytest.raises(ValueError, match="cube=cube"):
        _ = again.residuals
    np.testing.assert_array_equal(sf.LineFit.read(path, cube=scan.cube).residuals.data, fit.residuals.data)
    with pytest.raises(ValueError, match="not the one"):
        sf.LineFit.read(path, cube=scan.cube[1:])


def test_real_atlas(real_data):
    wavelengths, intensity = np.loadtxt(real_data / "atlas" / "fts_disk_centre_halpha.txt").T
    cube = cube_of(intensity, wavelengths, 0)
    with pytest.warns(sf.SunkitFibrilWarning, match="degenerate"):
        widths = [sf.fit_line(cube, window=half and half * u.AA).width.data.item() for half in (0.6, 0.8, 1.5, None)]
    np.testing.assert_allclose(widths, [np.nan, np.nan, 1.06, 1.06], atol=0.03)
    for name, centre in (("crisp_halpha_20170906", 6563.0), ("ibis_halpha_20140329_vacuum", 6564.72)):
        grid = np.loadtxt(real_data / "atlas" / f"{name}.txt")
        fit = sf.fit_line(cube_of(np.interp(grid - centre + 6562.81, wavelengths, intensity), grid, 0))
        assert fit.rest_wavelength.value == pytest.approx(centre, abs=0.01)


def test_noisy_line_seldom_gets_the_wrong_sign():
    x = np.linspace(-1.5, 1.5, 60)
    depth = sf.fit_line(cube_of(winged(x) + np.random.default_rng(0).normal(0, 0.35, (3000, 60)), x)).depth.data
    assert np.count_nonzero(depth > 0) > 500
    assert np.count_nonzero(depth < 0) < 0.01 * np.count_nonzero(depth > 0)
