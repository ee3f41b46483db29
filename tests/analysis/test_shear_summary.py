import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

import sunkit_fibril as sf
from sunkit_fibril.analysis import shear_by_fibril, shear_by_region


def bare(values, scale=0.1):
    return sf.make_map(values, scale=scale * u.arcsec / u.pix)


def test_by_fibril(scene, tracing):
    table = shear_by_fibril(
        sf.shear_angle(tracing.orientation, *scene.magnetic_field()[:2], min_field=0 * u.G), tracing
    )
    assert np.array_equal(table["label"], tracing.catalog["label"])
    assert np.array_equal(table["pixels"], np.bincount(scene.labels.data.ravel())[1:])
    assert u.allclose(table["shear"], 25 * u.deg, atol=1.5 * u.deg)


def test_no_fibrils(scene, no_fibrils):
    shear = sf.shear_angle(no_fibrils.orientation, *scene.magnetic_field()[:2])
    assert len(shear_by_fibril(shear, no_fibrils, error=shear)) == 0
    assert np.isnan(shear_by_region(shear, error=shear)["shear"]).all()


def test_regions_on_another_grid_and_the_wrap():
    shear = np.full((8, 12), np.nan)
    shear[1, :4], shear[5, :4], shear[1, 4:8], shear[5, 4:8] = 88, -86, 20, -20
    table = shear_by_region(
        bare(shear * u.deg), bare(np.array([[2, 8, 9]] * 2), 0.4), error=bare(np.full((8, 12), 2) * u.deg)
    )
    assert table["label"].tolist() == [2, 8, 9]
    assert table["pixels"].tolist() == [8, 8, 0]
    for name, expected in {"shear": [-89, 0], "absolute_shear": [87, 20], "shear_error": [2**0.5] * 2}.items():
        assert table[name].to_value(u.deg) == pytest.approx([*expected, np.nan], nan_ok=True, abs=1e-6)


def test_rectangle():
    shear = bare(np.repeat([[10, -30]], 4, axis=1).repeat(8, axis=0) * u.deg)
    corners = SkyCoord([0, 1] * u.arcsec, [-1, 1] * u.arcsec, frame=shear.coordinate_frame)
    assert u.allclose(shear_by_region(shear, corners)["shear"], -30 * u.deg)


def test_interpolated_region_numbers_are_refused():
    with pytest.raises(ValueError, match="fractions"):
        shear_by_region(bare(np.ones((4, 4)) * u.deg), bare(np.full((4, 4), 1.5)))
