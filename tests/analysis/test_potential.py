import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from sunpy.coordinates import Heliocentric

import sunkit_fibril as sf
from sunkit_fibril.analysis import potential_field

DATE = "2020-06-06T12:00:00"
PIXEL = u.arcsec / u.pix


def patch(data, west=0, north=0, scale=0.5, **options):
    center = SkyCoord(west * u.arcsec, north * u.arcsec, frame="helioprojective")
    return sf.make_map(data, scale=scale * PIXEL, center=center, date=DATE, **options)


def buried_sources(fluxes, *, height=0.0, **place):
    """The magnetogram of point sources 2 Mm under the round Sun, and their exact transverse field."""
    grid = patch(np.zeros((90, 110)), **place)
    y, x = np.indices(grid.data.shape)
    frame = Heliocentric(observer=grid.observer_coordinate, obstime=grid.date)
    surface = grid.wcs.pixel_to_world(x, y).transform_to(frame).cartesian.xyz.to_value(u.Mm)
    raised = surface + np.array([0, 0, height * 695.7 / surface[2, 45, 55]])[:, None, None]
    fields = np.zeros((2, *surface.shape))
    for flux, (row, column) in zip(fluxes, [(42, 48), (50, 63)], strict=True):
        offsets = np.array([surface, raised]) - surface[:, row, column, None, None] * (1 - 2 / 695.7)
        fields += 4000 * flux * offsets / np.linalg.norm(offsets, axis=1, keepdims=True) ** 3
    return patch(fields[0, 2] * u.G, **place), fields[1, 0] + 1j * fields[1, 1]


@pytest.mark.parametrize(
    "place",
    [{}, {"west": 350, "north": -250}, {"west": -200, "north": 300, "rotation": 70 * u.deg, "scale": [0.6, 0.4]}],
    ids=["centre", "slanted", "slanted-rotated-oblong"],
)
@pytest.mark.parametrize("height", [0, 1.5])
def test_bipole(place, height):
    b_los, truth = buried_sources([1, -1], height=height, **place)
    west, north = potential_field(b_los, height=height * u.Mm)
    assert west.unit == north.unit == u.G
    assert np.abs(west.data + 1j * north.data - truth).max() < 0.01 * np.abs(truth).max()


def test_one_pixel_has_no_periodic_copies():
    data = np.zeros((64, 64))
    data[10, 8] = 1e6
    west, north = potential_field(patch(data * u.G, scale=1), height=4 * 736 * u.km)
    y, x = np.indices(data.shape)
    offset = x - 8 + 1j * (y - 10)
    truth = 1e6 / (2 * np.pi) * offset / (np.abs(offset) ** 2 + 16) ** 1.5
    assert np.allclose(west.data + 1j * north.data, truth, rtol=0.005, atol=0.02)


def test_a_magnetogram_is_enough_for_the_shear():
    scene = sf.data.simulate_fibrils(shear=-20 * u.deg)
    b_los = scene.observe(scale=[[0, 0.25], [0.25, 0]] * PIXEL, shape=(160, 160)).magnetic_field()[2]
    shear = sf.shear_angle(scene.orientation, *potential_field(b_los))
    assert np.nanmedian(np.abs(shear.data + 20)) < 0.3


def test_units_and_missing_pixels():
    b_los, _ = buried_sources([1, -1])
    tesla = b_los.quantity.to(u.T)
    tesla[2, 3] = np.nan
    west = potential_field(patch(tesla))[0].data
    assert np.argwhere(np.isnan(west)).tolist() == [[2, 3]]
    assert np.nanmax(np.abs(west - potential_field(b_los)[0].data)) < 0.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: patch(data * u.G, west=600), r"3\d deg from disk centre"),
        (lambda data: patch(data * u.G, west=1200), "from disk centre"),
        (lambda data: patch(data * u.G, scale=100), "submap"),
        (lambda data: patch(data), "no unit"),
        (lambda data: patch(data * u.km), "not that of a magnetic field"),
        (lambda data: patch(data * np.nan * u.G), "no valid pixels"),
        (lambda data: sf.make_map(data * u.G, scale=1 * PIXEL), "no pointing"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        potential_field(make(np.ones((20, 20))))
