import astropy.units as u
import dask.array
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from scipy.optimize import curve_fit

import sunkit_fibril as sf
from sunkit_fibril._utils.h_alpha import quiet_h_alpha

X = np.linspace(-1.5, 1.5, 31)


def cloudy(x, depth, source, centre, width):
    return source + (quiet_h_alpha(x) - source) * np.exp(-depth * np.exp(-(((x - centre) / width) ** 2)))


def cube_of(data, **options):
    return sf.make_cube(data, (6562.8 + X) * u.AA, scale=0.1 * u.arcsec, rest_wavelength=6562.8 * u.AA, **options)


@pytest.fixture(scope="module")
def scene():
    return sf.data.simulate_clouds(shape=(100, 120))


@pytest.fixture(scope="module")
def cloud(scene):
    return sf.fit_cloud(scene.cube)


@pytest.mark.parametrize("kind", ["surroundings", "profile", "mask", "corners", "spectrum"])
def test_clouds_are_recovered_with_honest_errors(scene, cloud, kind):
    clear = np.isnan(scene.velocity.data)
    if kind == "corners":
        row = np.flatnonzero(clear[:, :25].all(axis=1))[0]
        corners = scene.velocity.pixel_to_world([0, 24] * u.pix, [row, row] * u.pix)
        cloud = sf.fit_cloud(scene.cube, corners)
    elif kind == "spectrum":
        cloud = sf.fit_cloud(scene.cube, cloud.background[:, 5, 5])
    elif kind != "surroundings":
        cloud = sf.fit_cloud(scene.cube, scene.background if kind == "profile" else clear)
    assert np.mean(cloud.status.data[~clear] == 0) > 0.97
    assert np.mean(cloud.status.data[clear] & sf.FitStatus.NO_LINE > 0) > 0.995
    for name in cloud.main_maps:
        pull = (getattr(cloud, name).data - getattr(scene, name).data) / getattr(cloud, f"{name}_error").data
        assert np.sqrt(np.nanmean(pull**2)) == pytest.approx(1, abs=0.15)


def test_optimum_and_errors_are_scipys():
    rng = np.random.default_rng(0)
    truth, deviations = (
        rng.uniform((0.5, 0.05, -0.7, 0.25), (3, 0.15, 0.7, 0.5), (20, 4)),
        rng.uniform(0.002, 0.008, (31, 20)),
    )
    spectra = rng.normal(cloudy(X[:, None], *truth.T), deviations)
    cloud = sf.fit_cloud(cube_of(spectra[:, None], uncertainty=deviations[:, None]), quiet_h_alpha(X))
    found = np.array([[getattr(cloud, name + end).data[0] for name in cloud.main_maps] for end in ("", "_error")])
    found = found[:, [0, 1, 3, 2]] * np.array([1, 1, 6562.8 / 299_792.458, 1])[:, None]
    for pixel in range(20):
        best, covariance = curve_fit(cloudy, X, spectra[:, pixel], truth[pixel], deviations[:, pixel], True)
        np.testing.assert_allclose((found[0, :, pixel] - best) / found[1, :, pixel], 0, atol=0.02)
        np.testing.assert_allclose(found[1, :, pixel], np.sqrt(np.diag(covariance)), rtol=0.02)


def test_thin_cloud_over_a_flat_background_is_degenerate():
    # Only the product of the optical depth and I0 - S shows.
    x, background = X[:, None, None], np.minimum(1, 0.2 + 16 * (X + 0.9) ** 2)
    spectra = 0.3 + (background[:, None, None] - 0.3) * np.exp(-0.1 * np.exp(-(((x - 0.6) / 0.3) ** 2)))
    status = sf.fit_cloud(
        cube_of(np.random.default_rng(0).normal(spectra, 0.004, (31, 1, 200))), background
    ).status.data
    assert np.mean(status & sf.FitStatus.DEGENERATE > 0) > 0.9
    assert not np.any(status & sf.FitStatus.NO_LINE)


def test_background_follows_the_photosphere(scene):
    brightness = 1 + 0.1 * np.sin(np.arange(120) / 5)
    cloud = sf.fit_cloud(cube_of(scene.cube.data * brightness))
    assert np.nanmedian(np.abs(cloud.optical_depth.data / scene.optical_depth.data - 1)) < 0.1
    assert np.mean(cloud.status.data[np.isnan(scene.velocity.data)] == 0) < 0.01


def test_lazy_cube_and_a_file_give_the_same(scene, cloud, tmp_path):
    lazy = sf.fit_cloud(cube_of(dask.array.from_array(scene.cube.data, 40)))
    np.testing.assert_array_equal(lazy.optical_depth.data, cloud.optical_depth.data)
    cloud.write(tmp_path / "cloud.fits")
    again = sf.CloudFit.read(tmp_path / "cloud.fits", cube=scene.cube)
    assert (repr(again), again.source_function.unit, again.contrast.unit) == (repr(cloud), u.ct, u.one)
    np.testing.assert_array_equal(again.model.data, cloud.model.data)
    for contrast in (again.contrast, lazy.contrast):
        np.testing.assert_allclose(
            contrast.data, scene.cube.data / scene.background.value[:, None, None] - 1, atol=0.01
        )
    assert np.nanstd(again.residuals.data) == pytest.approx(5 * np.sqrt(27 / 31), rel=0.03)


def test_plots(cloud):
    row, column = np.argwhere(cloud.status.data == 0)[0]
    (axes,) = cloud.plot_spectrum(cloud.grid.pixel_to_world(column, row)).axes
    assert f"optical depth {cloud.optical_depth.data[row, column]:.4g}" in axes.get_title()
    assert {"Fit", "Background"} < {line.get_label() for line in axes.lines}
    assert [axes.get_title() for axes in cloud.plot().axes][:2] == ["Optical depth", "Source function"]


def test_tables_take_any_line_result(scene, cloud):
    measures = sf.measure_line(scene.cube)
    tracing = sf.trace_fibrils(sf.quick_look(scene.cube).blue_wing, method="threshold")
    segmentation = sf.segment_spectra(scene.cube, shape=(2, 2))
    for result in (cloud, measures):
        catalog, summary = sf.analysis.catalog_with_spectra(tracing, fit=result), segmentation.summary(result)
        for name in result.main_maps:
            assert catalog[name].unit == summary[name].unit == getattr(result, name).unit
        assert summary["fitted"].sum() == np.count_nonzero(result.status.data == 0)
        assert np.median(catalog["fit_share"]) > 0.8
    assert 0.6 < np.nanmedian(sf.analysis.catalog_with_spectra(tracing, fit=cloud)["optical_depth"]) < 2.5
    with pytest.raises(TypeError, match="fit_cloud"):
        sf.analysis.catalog_with_spectra(tracing, fit=cloud.velocity)


@pytest.mark.parametrize(
    ("background", "error", "message"),
    [
        (np.ones(5), ValueError, "31 wavelengths"),
        (np.ones(31) * u.m, TypeError, "unit"),
        (np.zeros(31), ValueError, "above zero"),
    ],
)
def test_bad_background_is_named(scene, background, error, message):
    with pytest.raises(error, match=message):
        sf.fit_cloud(scene.cube, background)


def fit_copies(spectrum, **options):
    spectra = np.random.default_rng(0).normal(spectrum[:, None, None], 0.002, (31, 1, 100))
    return sf.fit_cloud(cube_of(spectra), quiet_h_alpha(X), **options)


def test_darker_damping_wings_are_not_a_cloud():
    status = fit_copies(cloudy(X, 0.2, 0.15, 0.2, 1.4)).status.data
    assert np.all(status & sf.FitStatus.POOR_FIT)


def test_cloud_as_bright_as_the_wing_behind_it_gets_no_wrong_velocity():
    cloud = fit_copies(cloudy(X, 0.5, 0.8, 0.7, 0.4))
    assert not np.any(np.abs(cloud.velocity.data - 0.7 * 45.68) > 5)


@pytest.mark.parametrize(
    ("truth", "window"),
    [((1, 0.12, 0.9, 0.4), None), ((1, 0.12, -1.2, 0.6), None), ((0.5, 1.2, 0.7, 0.4), None), ((2, 0.1, 0, 0.6), 0.6)],
    ids=["fast", "fast and broad", "bright", "broad in a narrow window"],
)
def test_unusual_clouds_stay_good(truth, window):
    cloud = fit_copies(cloudy(X, *truth), window=window and window * u.AA)
    assert np.mean(cloud.status.data == 0) > 0.95
    assert abs(np.nanmedian((cloud.velocity.data - truth[2] * 45.68) / cloud.velocity_error.data)) < 0.5


@pytest.mark.parametrize("kind", ["cropped", "region", "raw"])
def test_good_pixels_of_a_real_scan_are_physical_clouds(real_data, kind):
    cube = sf.read_cube(real_data / "fiss" / "FISS_20140603_170841_A1_c.fts") if kind == "raw" else sf.data.fiss_scan()
    frame = sf.quick_look(cube).core.coordinate_frame
    corners = SkyCoord([125, 130] * u.arcsec, [-338, -334] * u.arcsec, frame=frame)
    cloud = sf.fit_cloud(cube, corners if kind == "region" else None)
    assert np.nanmin(cloud.source_function.data) >= 0
    assert np.nanmax(cloud.doppler_width.data) < 1
    assert 20 < np.nanmax(np.abs(cloud.velocity.data)) < 35
    assert np.mean(cloud.status.data == 0) > (0.18 if kind == "raw" else 0.3)
