import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sunkit_fibril as sf
from sunkit_fibril._utils.h_alpha import quiet_h_alpha
from sunkit_fibril.spectra.lines.outliers import outliers
from sunkit_fibril.spectra.lines.planes import find_bad_planes
from sunkit_fibril.spectra.lines.survey import Survey

X = np.linspace(-1.5, 1.5, 41)
SHIFTS = np.linspace(-0.1, 0.1, 400).reshape(20, 20)
CLEAN = np.random.default_rng(0).normal(quiet_h_alpha(X[:, None, None] - SHIFTS), 0.001)


def cube_of(data, x=X):
    return sf.make_cube(data, (6562.8 + x) * u.AA, scale=1 * u.arcsec, rest_wavelength=6562.8 * u.AA)


def velocities(cube, **options):
    return np.array([sf.fit_line(cube, **options).velocity.data, sf.measure_line(cube, **options).core_velocity.data])


@given(width=st.floats(2, 30), centre=st.floats(-10, 10), height=st.floats(-1, 1))
def test_resolved_line_has_no_outlier(width, centre, height):
    x = np.arange(-20.0, 21)
    assert not outliers(x, 2 + height * 0.5 ** ((2 * (x[:, None] - centre) / width) ** 2), 1e-9).any()


@pytest.mark.parametrize("factor", [0.2, 3, 1e30])
def test_one_bad_sample_is_left_out(factor):
    data, planes = CLEAN.copy(), np.random.default_rng(1).integers(0, 41, (1, 20, 20))
    np.put_along_axis(data, planes, factor * np.take_along_axis(data, planes, 0), 0)
    assert np.mean(np.abs(velocities(cube_of(data)) - velocities(cube_of(CLEAN))) < 0.5) > 0.98


@pytest.mark.parametrize(("plane", "factor"), [(8, 0.5), (20, 0.5), (21, 0.88), (26, 1.5)])
def test_bad_plane_is_named_and_left_out(plane, factor):
    data = CLEAN[::-1].copy()
    data[plane] *= factor
    with pytest.warns(sf.SunkitFibrilWarning, match=f"Plane {plane} .* {6562.8 - X[plane]:.3f} Angstrom"):
        found, fit = velocities(cube_of(data, X[::-1])), sf.fit_line(cube_of(data, X[::-1]))
    np.testing.assert_allclose(found, velocities(cube_of(CLEAN)), atol=0.6)
    assert fit.velocity.meta["badplane"] == str(plane)


@pytest.mark.parametrize("planes", [[0, 1], [8, 9], [20, 21], [24, 25, 26]])
def test_bad_planes_side_by_side_are_named_and_left_out(planes):
    data = CLEAN.copy()
    data[planes] *= 0.5
    with pytest.warns(sf.SunkitFibrilWarning, match="bad frame"):
        found, fit = velocities(cube_of(data), window=2 * u.AA), sf.fit_line(cube_of(data), window=2 * u.AA)
    data[planes] = np.nan
    np.testing.assert_allclose(found, velocities(cube_of(data), window=2 * u.AA), atol=0.01)
    assert fit.velocity.meta["badplane"] == " ".join(map(str, planes))


@given(count=st.integers(9, 60), reach=st.floats(0.6, 4), samples=st.floats(2, 5), height=st.floats(0, 0.8))
def test_line_and_its_reversal_are_no_run_of_bad_planes(count, reach, samples, height):
    x = np.linspace(-reach, reach, count)
    profile = quiet_h_alpha(x) + height * 0.5 ** ((2 * x / samples / (x[1] - x[0])) ** 2)
    assert len(find_bad_planes(6562.8 + x, Survey(profile, np.inf, profile[:, None], 1e-4))) < 2


def test_planes_scaled_like_pictures_are_refused():
    low, high = CLEAN.min(axis=(1, 2), keepdims=True), CLEAN.max(axis=(1, 2), keepdims=True)
    cube = cube_of(np.round(255 * (CLEAN - low) / (high - low))[12:29:4], X[12:29:4])
    with pytest.raises(ValueError, match=r"0 to 255.*normalise_planes"):
        sf.measure_line(cube)
    with pytest.warns(sf.SunkitFibrilWarning, match="not reliable"):
        measures = sf.measure_line(cube, normalise_planes=True)
    assert np.mean(measures.dopplergram.data * SHIFTS > 0) > 0.9


def test_a_cut_out_of_such_pictures_is_refused(real_data):
    files = sorted((real_data / "gst" / "test" / "image").iterdir())
    pictures = [sf.read_map(files[index], scale=0.1 * u.arcsec).data[200:300, 200:300] for index in (1, 0, 2, 3, 4)]
    with pytest.raises(ValueError, match="8-bit"):
        sf.measure_line(cube_of(np.array(pictures), np.array([-0.6, -0.4, 0, 0.4, 0.6])), align=False)


def test_low_counts_are_not_taken_for_pictures():
    noise = np.random.default_rng(0).poisson(100, (5, 20, 20))
    assert np.mean(sf.measure_line(cube_of(noise, X[12:29:4])).status.data == 0) < 0.02
    assert not sf.measure_line(cube_of(np.round(400 * CLEAN[12:29:4]).clip(max=255), X[12:29:4])).status.data.any()


@pytest.mark.parametrize("profile", [True, 7 * CLEAN.mean(axis=(1, 2))])
def test_planes_with_gains_of_their_own_can_be_normalised(profile):
    cube = cube_of(CLEAN * np.random.default_rng(2).uniform(0.5, 2, (41, 1, 1)))
    np.testing.assert_allclose(velocities(cube, normalise_planes=profile), velocities(cube_of(CLEAN)), atol=0.7)
    fit = sf.fit_line(cube, normalise_planes=profile)
    assert np.abs(fit.residuals.data[5:-5]).max() < 0.15 * fit.quiet_intensity.value
