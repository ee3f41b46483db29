import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.time import Time
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.visualization.analysis import plot_rose, plot_streamlines

PIXEL = u.arcsec / u.pix
START = Time("2020-06-06T12:00")
Y, X = np.indices((256, 256))
RADIUS = X - 127.5 + 1j * (Y - 127.5)
ALONG_RINGS = np.angle(RADIUS, deg=True) + 90


def mottles(seed=0, sigma=1.5):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=X.shape), sigma)
    return noise / noise.std()


def coarse(data, **place):
    return sf.make_map(100 + data, scale=1 * PIXEL, **place)


def at(west, north=0, minutes=0):
    return {"center": SkyCoord(west, north, unit="arcsec", frame="helioprojective"), "date": START + minutes * u.min}


def share(field):
    return np.isfinite(field.orientation.data).mean()


def misses(field, truth):
    return np.abs(axial_difference(field.orientation.data, truth))


@pytest.fixture(scope="module")
def field(scene):
    return sf.orientation_field(scene.image)


@pytest.mark.parametrize("matrix", [np.eye(2) * 0.1, [[0.08, -0.06], [0.06, 0.08]], [[-0.1, 0], [0, 0.15]]])
def test_angles_are_on_the_sky_and_within_their_errors(scene, matrix):
    seen = scene.observe(scale=matrix * PIXEL)
    field = sf.orientation_field(seen.image)
    apart = misses(field, seen.orientation.data)
    assert np.isfinite(apart).sum() > 0.7 * np.isfinite(seen.orientation.data).sum()
    assert np.nanmedian(apart) < 3.5
    assert 0.55 < np.mean((apart < field.orientation_error.data)[np.isfinite(apart)]) < 0.95
    assert np.array_equal(np.isfinite(field.orientation.data), np.isfinite(field.orientation_error.data))
    assert 0 <= np.nanmin(field.coherence.data) < np.nanmax(field.coherence.data) <= 1


@settings(max_examples=5, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 179), st.floats(1e-3, 1e3))
def test_parallel_fibrils_are_not_taken_for_seeing(angle, gain):
    across = (RADIUS * np.exp(-1j * np.radians(angle))).imag
    field = sf.orientation_field(coarse(gain * (3 * np.sin(0.7 * across) + mottles())[:96, :96]))
    assert share(field) > 0.85
    assert np.nanmedian(misses(field, angle)) < 2


NOTHING = {
    "mottles": mottles,
    "noise": lambda: mottles(sigma=0),
    "elongated seeing": lambda: mottles(sigma=(1.5, 2.3)),
    "stripes": lambda: mottles() + mottles(1, 0)[:, :1],
    "plage": lambda: mottles() + 10 * ndimage.gaussian_filter(1.0 * (mottles(1, 14) > 0.8), 1.5),
    "a spot": lambda: mottles() - 20 * ndimage.gaussian_filter(1.0 * (np.abs(RADIUS) < 40), 1.5),
    "a ramp": lambda: np.round(X / 7 + Y / 19),
    "flat": lambda: 0 * X,
}


@pytest.mark.parametrize("name", NOTHING)
def test_no_direction_without_fibrils(name):
    assert share(sf.orientation_field(coarse(NOTHING[name]()))) < 0.02


def test_foreshortening_is_no_direction():
    west = np.arcsin((X - 127.5 + 650) / 946) * 946
    surface = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 1000)), 2)
    image = ndimage.map_coordinates(surface / surface.std(), [Y, west])
    assert share(sf.orientation_field(coarse(image, **at(650)))) < 0.02


def test_the_surface_angle_is_free_of_foreshortening():
    field = sf.orientation_field(coarse(5 * np.sin(0.5 * (X - Y)) + mottles(), **at(568)))
    assert field.orientation.data[128, 128] == pytest.approx(45, abs=1.5)
    assert field.surface_orientation.data[128, 128] == pytest.approx(np.degrees(np.arctan(0.8)), abs=1.5)
    # It must not be taken for the angle on the sky.
    with pytest.raises(ValueError, match="on the sky"):
        sf.analysis.radial_deviation(field.surface_orientation, field.image.center)
    with pytest.raises(ValueError, match="compute it again"):
        sf.copy_pointing(field.surface_orientation, field.image)


def rotating_frames(count, minutes):
    """Faint rings that the Sun carries across a fixed field, under new mottles in every frame."""
    home = SkyGrid.from_map(coarse(X, **at(0)))
    for index in range(count):
        place = at(0, minutes=minutes * index)
        centre = home.carry(np.zeros(1, complex), SkyGrid.from_map(coarse(X, **place)))
        yield coarse(0.5 * np.sin(0.6 * np.abs(RADIUS - centre) + index) + mottles(index), **place)


def test_many_frames_reach_fainter_fibrils_on_the_rotating_sun():
    one, many = (sf.orientation_field(rotating_frames(count, minutes=45)) for count in (1, 8))
    assert many.frame_count == 8
    assert share(one) < 0.5 < 0.8 < share(many)
    assert np.nanmedian(misses(many, ALONG_RINGS)) < 5


def test_repeats_of_one_frame_are_no_evidence():
    assert share(sf.orientation_field([coarse(mottles())] * 6)) < 0.02


def test_a_blurred_frame_counts_less():
    sharp = coarse(np.sin(0.6 * np.abs(RADIUS)) + mottles())
    alone, both = sf.orientation_field(sharp), sf.orientation_field([sharp, coarse(mottles(1, 4))])
    assert np.nanmedian(both.coherence.data) > 0.7 * np.nanmedian(alone.coherence.data)


def test_spoiled_disks_are_skipped_and_the_sky_is_left_out():
    good, spoiled = sf.data.simulate_disk(size=256), sf.data.simulate_disk(size=256, shift=(12, 0))
    with pytest.warns(sf.SunkitFibrilWarning, match="1 of the 2 frames are spoiled"):
        field = sf.orientation_field([spoiled, good])
    assert np.isnan(field.coherence.data[np.abs(RADIUS) > 112]).all()
    with pytest.raises(ValueError, match="spoiled full disk"):
        sf.orientation_field([spoiled])


def test_the_field_serves_as_a_map_of_orientations(scene, tracing, field):
    b_west, b_north, _ = scene.magnetic_field()
    shear, error = sf.shear_angle(field, b_west, b_north), analysis.shear_error(field, b_west, b_north)
    assert np.nanmedian(analysis.shear_by_fibril(shear, tracing, error=error)["shear"].value) == pytest.approx(
        25, abs=2
    )
    assert np.nanmedian(analysis.radial_deviation(field, scene.image.center).data) == pytest.approx(25, abs=8)
    assert analysis.axial_mean(field) == analysis.axial_mean(field.orientation)
    assert plot_rose(field, axes=Figure().add_subplot(projection="polar")).axes[0].patches


def test_streamlines_follow_the_field_across_its_wrap():
    rings = sf.make_map(ALONG_RINGS % 180 * u.deg, scale=1 * PIXEL, rotation=0 * u.deg)
    (lines,) = plot_streamlines(rings, axes=Figure().add_subplot(projection=rings)).axes[0].lines
    points = lines.get_xydata() @ [1, 1j] - (127.5 + 127.5j)
    steps = (np.diff(points) * np.exp(-1j * np.angle(points[1:])))[~(np.abs(points[1:]) < 30)]
    assert np.nanmax(np.abs(steps.real)) < 0.05 * np.nanmax(np.abs(steps.imag))
    assert not np.any(steps.imag[1:] * steps.imag[:-1] < -1e-9)


def test_bad_input(scene):
    with pytest.raises(ValueError, match="maps is empty"):
        sf.orientation_field([])
    with pytest.raises(TypeError, match="make_map"):
        sf.orientation_field(scene.image.data)
    with pytest.raises(ValueError, match="do not overlap"):
        sf.orientation_field([coarse(mottles(), **at(0)), coarse(mottles(), **at(0, 500))])


def test_real_fibrils_have_a_direction_and_real_granulation_has_none(real_data):
    assert share(sf.orientation_field(sf.data.gst_image())) > 0.85
    assert share(sf.orientation_field(sf.read_map(real_data / "crisp/quiet_wideband.png", scale=0.059 * PIXEL))) < 0.05
