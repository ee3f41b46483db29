import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import QTable
from astropy.time import Time
from sunpy.physics.differential_rotation import solar_rotate_coordinate

import sunkit_fibril as sf
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis import sample_cube, sample_map, time_distance

Y, X = np.indices((60, 80), dtype=float)
CENTER = SkyCoord(100 * u.arcsec, -200 * u.arcsec, frame="helioprojective")
START = Time("2020-06-06T12:00")


def map_with_pointing(data, minutes=0):
    return sf.make_map(data, scale=0.5 * u.arcsec / u.pix, center=CENTER, date=START + minutes * u.min)


RAMP = map_with_pointing((X + 100 * Y) * u.G)
PATH = RAMP.wcs.pixel_to_world([10, 40, 40], [20, 20, 50])
LEVEL = RAMP.wcs.pixel_to_world([10, 40], [20, 20])


def test_a_path_is_read_once_a_pixel_in_any_frame():
    expected = np.r_[2010:2040, 2040:5041:100]
    bare = SkyCoord(PATH.Tx, PATH.Ty, frame="helioprojective")
    for path in (PATH, bare, PATH.transform_to("heliographic_stonyhurst")):
        profile = sample_map(path, RAMP)
        assert np.allclose(profile["value"].to_value(u.G), expected, atol=0.01)
        assert u.allclose(profile["distance"], np.arange(61) * 0.5 * u.arcsec, atol=1e-4 * u.arcsec)


def test_a_path_follows_the_rotation_as_a_fibril_does():
    later = map_with_pointing(X * u.G, minutes=60)
    moved = solar_rotate_coordinate(LEVEL[0], observer=later.observer_coordinate)
    profile = sample_map(LEVEL, later)
    assert profile["value"][0].value == pytest.approx(later.wcs.world_to_pixel(moved)[0], abs=0.1)
    assert profile["value"][0].value > 25
    assert np.allclose(profile["x"].value, profile["value"].value)


def test_a_path_on_a_heliographic_map():
    header = sunpy.map.make_heliographic_header(START, RAMP.observer_coordinate, (720, 1440), frame="carrington")
    latitudes = np.broadcast_to(np.linspace(-89.875, 89.875, 720)[:, np.newaxis], (720, 1440))
    profile = sample_map(PATH, sunpy.map.Map(latitudes, header))
    assert np.allclose(profile["value"][[0, -1]], PATH.heliographic_stonyhurst.lat.deg[[0, -1]], atol=0.01)


def test_a_fibrils_own_curve_gives_its_profile(scene, tracing):
    own, drawn = sample_map(tracing, scene.image, 1), sample_map(tracing.curve(1), scene.image)
    assert np.allclose(np.interp(own["distance"], drawn["distance"], drawn["value"]), own["value"], rtol=0.02)


def test_width_averages_values_angles_and_classes():
    def across(data, name=None, unit=None, kind=None):
        smap = SkyGrid.from_map(RAMP).to_map(data, name=name, unit=unit, kind=kind, cmap="gray", provenance={})
        return sample_map(LEVEL, smap if name else map_with_pointing(data), width=2.5 * u.arcsec)["value"].value

    assert np.allclose(across((Y - 20) ** 2 * 0.5), 1, atol=1e-3)
    assert np.allclose(across(np.where(Y == 20, 9, 2).astype(np.int32), "SOM class"), 2)
    assert np.allclose(across((X + 5 * (Y == 20)).astype(np.uint8)), np.arange(11, 42), atol=1e-3)
    assert np.allclose(across(np.where(Y % 2, 179.0, 1.0), "Angle", u.deg, MapKind.ORIENTATION), 0.2, atol=0.01)


def test_width_lowers_the_error_by_the_pixels_that_it_takes_in():
    cube = sf.make_cube(np.array([Y + 1, Y + 2]), [6562, 6563] * u.AA, scale=0.5 * u.arcsec / u.pix, uncertainty=1.0)
    path = SkyCoord([-5.25, 4.75] * u.arcsec, [0, 0] * u.arcsec, frame="helioprojective")
    spectra = sample_cube(path, cube, width=2.5 * u.arcsec)
    assert np.allclose(spectra.data, [30.5, 31.5])
    # The strip covers four whole pixels and two halves.
    assert np.allclose(spectra.uncertainty.array, np.sqrt(4.5) / 5, atol=1e-3)


def test_time_distance_along_a_path():
    maps = [map_with_pointing(X * u.G, minutes) for minutes in (0, 10, 30)]
    fixed = time_distance(LEVEL, maps, follow_rotation=False, width=1 * u.arcsec)
    assert np.allclose(fixed.data, np.linspace(10, 40, 61), atol=1e-3)
    assert np.allclose((fixed.axis_world_coords("time")[0] - START).sec, [0, 600, 1800], atol=1e-3)
    drift = time_distance(LEVEL, maps).data[:, 0] - 10
    assert drift[2] == pytest.approx(sample_map(LEVEL, maps[2])["value"][0].value - 10, abs=0.01)
    assert drift[2] == pytest.approx(3 * drift[1], rel=0.01)


def test_time_distance_does_not_blend_angles_or_classes():
    for data in (np.where(X % 2, 179, 1) * u.deg, np.where(X % 2, 2, 8)):
        cut = time_distance(LEVEL, [map_with_pointing(data, minutes) for minutes in (0, 1)])
        assert set(cut.data.flat) == set(np.asarray(data).flat)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (RAMP.wcs.pixel_to_world([200, 210], [0, 0]), "smap and path do not overlap"),
        (PATH[0], "path has no length"),
        (RAMP.wcs.pixel_to_world([1, np.nan], [0, 0]), "Point 1 of path"),
        (SkyCoord([0, 10] * u.deg, [0, 0] * u.deg, frame="helioprojective"), "check its units"),
    ],
)
def test_a_bad_path_is_named(path, message):
    with pytest.raises(ValueError, match=message):
        sample_map(path, RAMP)


def test_a_profile_keeps_a_unit_that_fits_lacks(tmp_path):
    profile = sample_map(PATH, map_with_pointing(X * u.DN))
    for name in ("profile.fits", "profile.ecsv"):
        profile.write(tmp_path / name)
    assert fits.getheader(tmp_path / "profile.fits", 1)["TUNIT5"] == "DN"
    assert QTable.read(tmp_path / "profile.ecsv")["value"].unit == u.DN


def test_a_path_does_not_drift_over_coaligned_frames():
    texture = np.random.default_rng(0).normal(size=X.shape) * u.G
    still = [map_with_pointing(texture, minutes) for minutes in (0, 30)]
    with pytest.raises(ValueError, match="follow_rotation=False"):
        time_distance(LEVEL, still)
    assert np.allclose(*time_distance(LEVEL, still, follow_rotation=False).data)
    assert not np.allclose(*time_distance(LEVEL, still, follow_rotation=True).data)
    turning = [still[0], map_with_pointing(np.roll(texture, 9, axis=1), 30)]
    assert np.corrcoef(time_distance(LEVEL, turning).data)[0, 1] > 0.5
