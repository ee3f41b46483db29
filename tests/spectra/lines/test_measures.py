import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sunkit_fibril as sf
from sunkit_fibril import FitStatus

C = 299_792.458
REST = 6562.8 * u.AA
FINE = np.linspace(-2, 2, 161)
FIVE = np.array([-0.6, -0.4, 0, 0.4, 0.6])


def bump(x, centre=0.0, sigma=0.4):
    return np.exp(-0.5 * ((x - centre) / sigma) ** 2)


def measure(spectra, offsets=FINE, **options):
    cube = sf.make_cube(np.atleast_2d(spectra).T[:, None], REST + offsets * u.AA, scale=1 * u.arcsec, unit="ct")
    return sf.measure_line(cube, **options)


def velocities(measures):
    return np.array(
        [smap.data[0] for smap in (measures.core_velocity, measures.cog_velocity, *measures.bisectors.values())]
    )


@given(shift=st.floats(-0.4, 0.4), sign=st.sampled_from([-1, 1]))
def test_symmetric_line(shift, sign):
    measures = measure(100 + sign * 70 * bump(FINE, shift), rest_wavelength=REST, wing_offset=0.5 * u.AA)
    np.testing.assert_allclose(velocities(measures), shift / 6562.8 * C, atol=0.03)
    assert measures.core_intensity.data.item() == pytest.approx(100 + sign * 70, abs=0.05)
    assert measures.core_intensity.unit == u.ct
    assert measures.core_width.data.item() == pytest.approx(0.8 * np.sqrt(-2 * np.log((1 + bump(1)) / 2)), abs=0.002)
    blue, red = 100 + sign * 70 * bump(np.array([-0.5, 0.5]), shift)
    assert measures.dopplergram.data.item() == pytest.approx(np.sign(shift) * abs(blue - red) / (blue + red), abs=1e-5)


def test_bisectors_follow_an_asymmetric_line():
    measures = measure(1 - 0.7 * bump(FINE, sigma=np.where(FINE > 0, 0.45, 0.3)), rest_wavelength=REST, window=2 * u.AA)
    for level, smap in measures.bisectors.items():
        assert smap.data.item() == pytest.approx(0.075 * np.sqrt(-2 * np.log(1 - level)) / 6562.8 * C, abs=0.03)
    assert measures.cog_velocity.data.item() == pytest.approx(0.15 * np.sqrt(2 / np.pi) / 6562.8 * C, abs=0.03)


def test_five_points_are_enough():
    shifts = np.array([-0.1, 0, 0.1])
    measures = measure([1 - 0.7 * bump(FIVE, shift, 0.45) for shift in shifts], FIVE)
    assert measures.rest_wavelength.value == pytest.approx(6562.8, abs=1e-6)
    assert measures.core_width_offset.value == pytest.approx(0.6, abs=0.001)
    np.testing.assert_allclose(velocities(measures), np.tile(shifts / 6562.8 * C, (5, 1)), rtol=0.02, atol=1e-3)
    assert np.sign(measures.dopplergram.data[0, ::2]).tolist() == [-1, 1]


@pytest.mark.parametrize("reach", [0.8, 1])
def test_core_of_five_wide_points_follows_the_real_atlas(real_data, reach):
    atlas, true = np.loadtxt(real_data / "atlas" / "fts_disk_centre_halpha.txt").T, np.arange(-6, 7, 2)
    x = np.linspace(-reach, reach, 5)
    found = measure([np.interp((6562.81 + x) * (1 - v / C), *atlas) for v in true], x).core_velocity.data[0]
    assert np.polyfit(true, found, 1)[0] == pytest.approx(1, abs=0.05)


def test_five_points_of_the_real_atlas_are_calibrated(real_data):
    atlas, true = np.loadtxt(real_data / "atlas" / "fts_disk_centre_halpha.txt").T, np.arange(-6, 7, 2)
    found = velocities(measure([np.interp((6562.81 + FIVE) * (1 - v / C), *atlas) for v in true], FIVE))[[0, 1, 3]]
    np.testing.assert_allclose(found - found[:, 3:4], np.tile(true, (3, 1)), rtol=0.05)


def test_a_flat_core_between_coarse_samples_does_not_move_the_zero(real_data):
    cube = sf.data.fiss_scan()
    mean, x = cube.data.mean(axis=(1, 2)), cube.axis_world_coords("em.wl")[0].to_value(u.AA) - 6562.8
    zeros = [measure(mean[start::4], x[start::4]).rest_wavelength.value for start in range(4)]
    np.testing.assert_allclose(zeros, measure(mean, x).rest_wavelength.value, atol=1.2 / C * 6562.8, rtol=0)


@pytest.mark.parametrize("count", [3, 5, 9, 40])
def test_noise_beside_a_line_is_not_a_line(count):
    x, noise = np.linspace(-1.2, 1.2, count), np.random.default_rng(0).normal(1, 0.02, (3000, count))
    good = measure(noise - 0.6 * bump(x) * (np.arange(3000) < 1500)[:, None], x).status.data[0] == 0
    assert good[:1500].mean() > 0.99
    assert good[1500:].mean() < 0.01


def test_bisectors_of_a_cubic_are_exact():
    x = np.array([-1, -0.7, -0.3, 0, 0.25, 0.6, 1])
    cubic = np.polynomial.Polynomial([0.2, 0, 1, 0.3])
    measures = measure(cubic(x), x, rest_wavelength=REST, window=[-2, 2] * u.AA)
    core = measures.core_intensity.data.item()
    for level, smap in measures.bisectors.items():
        edges = np.sort((cubic - core - level * (cubic(-1) - core)).roots())[1:]
        assert smap.data.item() == pytest.approx(edges.mean() / 6562.8 * C, abs=1e-3)


def test_core_of_a_narrow_line_in_a_field_of_large_shifts():
    measures = measure([1 - 0.7 * bump(FINE, shift, 0.12) for shift in np.linspace(-0.9, 0.9, 30)])
    np.testing.assert_allclose(measures.core_intensity.data, 0.3, atol=0.002)


def test_gap_between_two_flows_is_not_an_emission_line():
    shifts = np.repeat([-0.45, 0.45], 5)
    measures = measure([1 - 0.7 * bump(FINE, shift, 0.17) for shift in shifts], rest_wavelength=REST)
    np.testing.assert_allclose(velocities(measures), np.tile(shifts / 6562.8 * C, (5, 1)), atol=0.05)


def test_central_reversal_is_one_line():
    measures = measure(10 + 100 * bump(FINE, 0.1) - 70 * bump(FINE, 0.1, 0.12), bisector_levels=[0.3, 0.5])
    assert measures.rest_wavelength.value == pytest.approx(6562.9, abs=0.002)
    np.testing.assert_allclose(velocities(measures)[1:], 0, atol=0.1)
    assert measures.status.data.item() == FitStatus.REVERSED
    assert np.isnan(measures.core_velocity.data.item())


def test_failures_are_flagged():
    good = 1 - 0.7 * bump(FINE)
    spectra = [
        good,
        good * np.nan,
        np.where(np.abs(FINE) < 0.01, good, np.nan),
        1 + 0.1 * FINE,
        1 + 0.01 * np.sin(50 * FINE + 1),
    ]
    spectra[2][0] = 1
    spectra[4][80] -= 0.015
    measures = measure([good] * 9 + spectra, window=2 * u.AA)
    flags = [0, FitStatus.MASKED, FitStatus.TOO_FEW_POINTS, FitStatus.OUTSIDE_WINDOW, FitStatus.NO_LINE]
    assert measures.status.data[0, 9:].tolist() == flags
    assert np.isnan(velocities(measures)[:, 10:]).all()
    assert np.isnan(measures.dopplergram.data[0, 10:]).tolist() == [True, True, False, False]


def test_repeated_wavelength_is_averaged():
    x = np.array([-0.6, -0.4, 0, 0, 0.4, 0.6])
    assert measure([0.8, 0.6, 0.25, 0.35, 0.6, 0.8], x).core_intensity.data.item() == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"bisector_levels": [50]}, "bisector_levels"), ({"core_width_offset": 1 * u.AA}, "reaches 0.600")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        measure(1 - 0.7 * bump(FIVE), FIVE, **options)


def test_write_and_read(tmp_path):
    measures = measure([1 - 0.7 * bump(FINE, shift) for shift in (0, 0.1)])
    measures.write(tmp_path / "measures.fits")
    again = sf.LineMeasures.read(tmp_path / "measures.fits")
    np.testing.assert_array_equal(velocities(again), velocities(measures))
    assert (repr(again), again.wing_offset, *again.bisectors) == (repr(measures), measures.wing_offset, 0.3, 0.5, 0.7)
