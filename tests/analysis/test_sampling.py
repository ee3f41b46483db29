import pickle
from types import SimpleNamespace

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

import sunkit_fibril as sf
from sunkit_fibril.analysis import catalog_with_spectra, sample_cube, sample_map
from sunkit_fibril.fibrils.metrics import angle_difference

PIXEL = u.arcsec / u.pix
OFFSETS = np.array([-1.6, -1.1, -0.7, -0.4, -0.2, 0, 0.2, 0.4, 0.7, 1.1, 1.6])
WAVELENGTHS = (6562.8 + OFFSETS) * u.AA


@pytest.fixture(scope="module")
def place(scene):
    return {"scale": [0.3, 0.2] * PIXEL, "rotation": 30 * u.deg, "center": scene.image.center}


@pytest.fixture(scope="module")
def west(place):
    """The arcsec west of each pixel of a turned, coarser grid."""
    grid = sf.make_map(np.zeros((120, 80)), **place)
    return grid.wcs.pixel_to_world(*np.indices((120, 80))[::-1]).Tx.to_value(u.arcsec)


def profiles(west):
    """Spectra whose redshift, in km/s, is the arcsec west."""
    return 1000 - 700 * np.exp(-2 * np.subtract.outer(OFFSETS, west * 6562.8 / 299792.458) ** 2)


def test_a_map_on_another_grid(tracing, place, west):
    profile = sample_map(tracing, sf.make_map(west * u.km / u.s, **place), 2)
    assert profile["value"].to_value(u.km / u.s) == pytest.approx(tracing.curve(2).Tx.arcsec, abs=1e-4)
    assert np.all(np.diff(profile["distance"]) > 0)


@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_classes_are_never_blended(tracing, place, west, dtype):
    classes = sf.make_map(np.where(west > 0, 8, 2).astype(dtype), **place)
    assert set(sample_map(tracing, classes)["value"].value) == {2, 8}
    assert len(set(sample_map(tracing, classes, interpolation="linear")["value"].value)) > 2


def test_angles_on_thin_lines_do_not_blend_through_ninety(tracing):
    values = sample_map(tracing, tracing.orientation)["value"]
    assert np.isfinite(values).mean() > 0.95
    assert np.nanmax(angle_difference(values, tracing.points["orientation"])) < 5 * u.deg


def test_outside_is_nan_and_elsewhere_is_refused(scene, tracing):
    values = sample_map(tracing, scene.observe(scale=0.1 * PIXEL, shape=(160, 80)).image)["value"]
    assert np.array_equal(np.isfinite(values), np.abs(tracing.points["x"].value - 79.5) <= 40)
    far = SkyCoord(300 * u.arcsec, 0 * u.arcsec, frame=scene.image.coordinate_frame)
    with pytest.raises(ValueError, match="do not overlap"):
        sample_map(tracing, sf.make_map(np.ones((9, 9)), scale=1 * PIXEL, center=far))


@pytest.mark.parametrize("spectral_axis", [0, 2])
def test_cube(tracing, place, west, spectral_axis):
    data = np.moveaxis(profiles(west)[::-1], 0, spectral_axis) * u.ct
    cube = sf.make_cube(data, WAVELENGTHS[::-1], spectral_axis=spectral_axis, uncertainty=4, **place)
    spectra = pickle.loads(pickle.dumps(sample_cube(tracing, cube, 2)))
    assert np.allclose(spectra.data, profiles(tracing.curve(2).Tx.arcsec).T, atol=0.1)
    wavelength, distance = spectra.axis_world_coords()
    assert u.allclose(wavelength, WAVELENGTHS, rtol=1e-9)
    assert u.allclose(distance, sample_map(tracing, tracing.image, 2)["distance"], atol=0.01 * u.arcsec)
    assert spectra.unit == u.ct
    assert 2 <= spectra.uncertainty.array.min() < spectra.uncertainty.array.max() <= 4


def test_cube_is_masked_where_it_has_no_data(tracing, place, west):
    along = tracing.curve(2).Tx.arcsec
    cube = sf.make_cube(profiles(west), WAVELENGTHS, mask=west > along.mean(), **place)
    spectra = sample_cube(tracing, cube, 2)
    assert spectra.mask[along > along.mean() + 0.3].all()
    assert not spectra.mask[along < along.mean() - 0.3].any()


def test_catalog_with_a_real_fit(tracing, place, west):
    cube = sf.make_cube(profiles(west), WAVELENGTHS, mask=west > 4, **place)
    catalog = catalog_with_spectra(tracing, fit=sf.fit_line(cube, rest_wavelength=6562.8 * u.AA))
    assert "velocity" not in tracing.catalog.colnames
    whole = catalog[catalog["fit_share"] == 1]
    assert 3 < len(whole) < len(catalog)
    expected = [tracing.curve(label).Tx.arcsec.mean() for label in whole["label"]]
    assert whole["velocity"].to_value(u.km / u.s) == pytest.approx(expected, abs=0.03)
    assert u.allclose(whole["line_width"], 1.1774 * u.AA, rtol=1e-3)
    assert np.array_equal(np.isnan(catalog["line_depth"]), catalog["fit_share"] == 0)


def test_dominant_class(tracing, no_fibrils, place, west):
    segmentation = SimpleNamespace(labels=sf.make_map(np.select([west < -1, west < 3], [2, 8], 0), **place))
    for row in catalog_with_spectra(tracing, segmentation=segmentation):
        along = tracing.curve(row["label"]).Tx.arcsec
        shares = {0: 0, 2: np.mean(along < -1), 8: np.mean((along >= -1) & (along < 3))}
        assert shares[row["dominant_class"]] == pytest.approx(max(shares.values()), abs=0.15)
        assert row["class_share"] == pytest.approx(max(shares.values()), abs=0.15)
    assert len(catalog_with_spectra(no_fibrils, segmentation=segmentation)["dominant_class"]) == 0


def test_bad_arguments(tracing):
    with pytest.raises(ValueError, match="label is 999"):
        sample_map(tracing, tracing.image, 999)
    with pytest.raises(ValueError, match="interpolation is"):
        sample_map(tracing, tracing.image, interpolation="cubic")
    with pytest.raises(TypeError, match="result of trace_fibrils"):
        sample_map(tracing.image, tracing.image)
    with pytest.raises(TypeError, match="Give fit="):
        catalog_with_spectra(tracing)
