import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

import sunkit_fibril as sf
from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis import dense_orientation

PIXEL = u.arcsec / u.pix


def lines(angles, shape=(60, 60), scale=0.1, **options):
    data = np.full(shape, np.nan)
    for row, angle in angles.items():
        data[row] = angle
    return sf.make_map(data * u.deg, scale=scale * PIXEL, **options)


@pytest.mark.parametrize("matrix", [np.eye(2) * 0.1, [[-0.08, 0.12], [0.08, 0.12]]])
def test_recovers_the_field_between_fibrils(matrix):
    scene = sf.data.simulate_fibrils(shear=0 * u.deg).observe(scale=matrix * PIXEL)
    dense, confidence = dense_orientation(scene.orientation)
    west, north, _ = scene.magnetic_field()
    errors = np.abs(axial_difference(dense.data, np.degrees(np.arctan2(north.data, west.data))))
    assert np.median(errors[confidence.data > 0.9]) < 2.5
    assert np.nanmedian(errors[confidence.data < 0.5]) > 3 * np.median(errors[confidence.data > 0.9])
    assert 0 <= np.nanmin(dense.data) <= np.nanmax(dense.data) < 180


def test_interpolates_through_zero_not_ninety():
    dense, confidence = dense_orientation(lines({20: 170, 40: 10}))
    assert axial_difference(dense.data[30, 30], 0) == pytest.approx(0, abs=0.01)
    assert axial_difference(dense.data[20, 30], 170) == pytest.approx(0, abs=1)
    assert confidence.data[30, 30] > 0.8


def test_confidence_falls_with_distance_and_with_disagreement():
    dense, confidence = dense_orientation(lines({10: 0}, shape=(150, 200)))
    assert confidence.data[10, 100] > 0.98
    assert confidence.data[25, 100] == pytest.approx(0.5, abs=0.02)
    assert np.isnan(dense.data[31:]).all()
    assert not confidence.data[31:].any()
    assert dense_orientation(lines({20: 45, 40: 135}))[1].data[30, 30] < 0.01


def test_uncertain_fibrils_count_less():
    dense, _ = dense_orientation(lines({20: 170, 40: 10}), error=lines({20: 1, 40: 30}))
    assert dense.data[30, 30] == pytest.approx(170, abs=0.5)


def test_nothing_off_the_limb_or_without_fibrils():
    center = SkyCoord(945 * u.arcsec, 0 * u.arcsec, frame="helioprojective")
    dense, _ = dense_orientation(lines({30: 0}, scale=1, center=center, date="2020-06-06"))
    assert np.isfinite(dense.data[20:41, :28]).all()
    assert np.isnan(dense.data[:, 32:]).all()
    dense, confidence = dense_orientation(lines({}))
    assert np.isnan(dense.data).all()
    assert not confidence.data.any()


def test_smoothing_under_a_pixel():
    with pytest.raises(ValueError, match="smoothing is"):
        dense_orientation(lines({3: 0}), smoothing=0.01 * u.arcsec)


def test_surface_angles_are_refused():
    sky = lines({3: 0})
    surface = SkyGrid.from_map(sky).to_map(
        sky.data, name="Angle", unit=u.deg, kind=MapKind.SURFACE_ORIENTATION, cmap="gray", provenance={}
    )
    with pytest.raises(ValueError, match="angles on the sky"):
        dense_orientation(surface)
