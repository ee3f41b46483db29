import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sunpy.physics.differential_rotation import solar_rotate_coordinate

import sunkit_fibril as sf
from sunkit_fibril.analysis import shear_error

PIXEL = u.arcsec / u.pix


def bare(values, shape=(40, 40)):
    return sf.make_map(np.ones(shape) * values, scale=0.1 * PIXEL)


def edited(smap, data=None, **cards):
    return sunpy.map.Map(smap.data if data is None else data, {**smap.meta, **cards})


@given(st.integers(0, 179), st.integers(-360, 360))
def test_sign_and_range(fibril, field):
    vector = 500 * np.exp(1j * np.radians(field)) * u.G
    shear = sf.shear_angle(bare(fibril * u.deg), bare(vector.real), bare(vector.imag)).data[0, 0]
    assert -90 < shear <= 90
    assert np.sin(np.radians(field + shear - fibril)) == pytest.approx(0, abs=1e-6)


def test_a_right_angle_is_positive():
    assert sf.shear_angle(bare(0 * u.deg), bare(0 * u.G), bare(100 * u.G)).data[0, 0] == 90


@pytest.mark.parametrize(
    "matrix", [np.eye(2) * 0.1, np.eye(2) * -0.25, [[0.1, -0.2], [0.2, 0.1]], [[-0.3, 0], [0, 0.15]]]
)
@pytest.mark.parametrize("turned", ["field", "fibrils"])
def test_any_grid(scene, matrix, turned):
    other = scene.observe(scale=matrix * PIXEL)
    fibrils, field = (scene, other) if turned == "field" else (other, scene)
    shear = sf.shear_angle(fibrils.orientation, *field.magnetic_field()[:2])
    assert shear.unit == u.deg
    assert np.isfinite(shear.data).sum() > 0.95 * np.count_nonzero(fibrils.labels.data)
    assert np.isnan(shear.data[fibrils.labels.data == 0]).all()
    assert np.nanmedian(shear.data) == pytest.approx(25, abs=0.2)


def test_components_in_other_units_and_on_different_grids(scene):
    west, north = scene.magnetic_field()[0], scene.observe(scale=-0.13 * PIXEL).magnetic_field()[1]
    radians = edited(scene.orientation, np.radians(scene.orientation.data), bunit="rad")
    shear = sf.shear_angle(radians, edited(west, west.data / 1e4, bunit="T"), edited(north, bunit="Mx/cm^2"))
    assert np.nanmedian(shear.data) == pytest.approx(25, abs=0.2)


def test_the_ambiguity_need_not_be_resolved(scene):
    field = scene.observe(scale=0.23 * PIXEL).magnetic_field()[:2]
    flips = np.random.default_rng(0).choice([-1, 1], field[0].data.shape)
    flipped = sf.shear_angle(scene.orientation, *(edited(part, part.data * flips) for part in field))
    assert np.allclose(flipped.data, sf.shear_angle(scene.orientation, *field).data, equal_nan=True, atol=1e-4)


def test_a_later_field_is_turned_back_with_the_sun(scene):
    later = scene.image.date + 1 * u.hour
    observer = SkyCoord(0 * u.deg, 0 * u.deg, 1 * u.AU, frame="heliographic_stonyhurst", obstime=later)
    centre = solar_rotate_coordinate(scene.image.center, observer=observer)
    assert centre.Tx > 9 * u.arcsec
    field = [sf.make_map(part.quantity, scale=0.1 * PIXEL, center=centre) for part in scene.magnetic_field()[:2]]
    assert np.nanpercentile(np.abs(sf.shear_angle(scene.orientation, *field).data - 25), 90) < 2


def test_a_field_on_a_heliographic_grid(scene):
    centre = scene.image.center.transform_to("heliographic_stonyhurst")
    header = sunpy.map.make_fitswcs_header(
        (80, 80), centre, scale=[0.015, 0.015] * u.deg / u.pix, projection_code="CEA"
    )
    header.update({"hgln_obs": 0, "hglt_obs": 0, "dsun_obs": scene.image.dsun.to_value(u.m), "bunit": "G"})
    wcs = sunpy.map.Map(np.zeros((80, 80)), header).wcs
    field = [sunpy.map.Map(part.reproject_to(wcs).data, header) for part in scene.magnetic_field()[:2]]
    assert np.nanmedian(sf.shear_angle(scene.orientation, *field).data) == pytest.approx(25, abs=0.3)


def test_noise_has_no_direction():
    west, north = np.random.default_rng(0).normal(0, 60, (2, 40, 40))
    west[:, :20] += 800
    shear = sf.shear_angle(bare(30 * u.deg), bare(west * u.G), bare(north * u.G))
    assert shear.meta["minfield"] == pytest.approx(180, rel=0.2)
    assert np.isfinite(shear.data[:, :20]).all()
    assert np.isfinite(shear.data[:, 20:]).mean() < 0.03


RESAMPLINGS = {
    "untouched": lambda noise: noise,
    "nearest": lambda noise: ndimage.zoom(noise[:50, :50], 5, order=0),
    "linear": lambda noise: ndimage.zoom(noise[:50, :50], 5, order=1),
    "linear, much finer": lambda noise: ndimage.zoom(noise[:25, :25], 14, order=1),
    "cubic, whole gauss": lambda noise: ndimage.zoom(noise[:70, :70], 3.3, order=3).round(),
    "turned": lambda noise: ndimage.rotate(noise, 25, order=1, reshape=False, mode="wrap"),
    "smoothed": lambda noise: ndimage.gaussian_filter(noise, 3),
}


def resampled_noise(name):
    return np.array([RESAMPLINGS[name](part) for part in np.random.default_rng(2).normal(0, 60, (2, 250, 250))])


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("name", RESAMPLINGS)
def test_resampled_noise_has_no_direction(name, folded):
    noise = resampled_noise(name)
    # An azimuth from 0 to 180 deg is how a field with its ambiguity unresolved is stored.
    west, north = noise * (np.sign(noise[1]) if folded else 1) * u.G
    shear = sf.shear_angle(*(bare(values, west.shape) for values in (30 * u.deg, west, north)))
    assert shear.meta["minfield"] == pytest.approx(3 * noise.std(), rel=0.15)
    assert np.isfinite(shear.data).mean() < 0.04


@pytest.mark.parametrize("name", ["nearest", "linear", "turned"])
def test_a_sunspot_stands_out_of_resampled_noise(name):
    noise = resampled_noise(name)
    clean = np.array([part.data for part in sf.data.simulate_fibrils(shape=(250, 250), count=0).magnetic_field()[:2]])
    field = [bare(part * u.G, part.shape) for part in clean + noise]
    error = shear_error(bare(1 * u.deg, (250, 250)), *field)
    assert 0.9 < error.meta["fielderr"] / noise.std() < 1.5
    assert np.isfinite(error.data[np.hypot(*clean) > 7 * noise.std()]).mean() > 0.99
    assert np.isfinite(error.data[np.hypot(*clean) < noise.std()]).mean() < 0.04


@pytest.mark.parametrize("side", [32, 96])
@pytest.mark.parametrize("seed", range(4))
def test_a_few_sources_are_not_taken_for_noise(side, seed):
    field = sf.data.simulate_fibrils(shape=(side, side), count=0, rng=seed).magnetic_field()[:2]
    west, north = (bare(part.quantity, (side, side)) for part in field)
    assert sf.shear_angle(bare(0 * u.deg, (side, side)), west, north).meta["minfield"] < 20


def test_weak_zero_and_missing_field():
    west = np.repeat([500, 1, 0, np.nan], 10)
    arguments = bare(30 * u.deg), bare(west * u.G), bare(0 * u.G)
    assert np.array_equal(np.isfinite(sf.shear_angle(*arguments).data[0]), west > 1)
    assert np.array_equal(np.isfinite(sf.shear_angle(*arguments, min_field=0 * u.G).data[0]), west > 0)


def test_errors_match_the_scatter():
    rng = np.random.default_rng(1)
    field = bare(rng.normal(800, 50, (40, 40)) * u.G), bare(rng.normal(0, 50, (40, 40)) * u.G)
    shear = sf.shear_angle(bare(rng.normal(30, 2, (40, 40)) * u.deg), *field)
    assert np.std((shear.data - 30) / shear_error(bare(2 * u.deg), *field).data) == pytest.approx(1, abs=0.1)


def test_no_fibrils(scene):
    nothing = edited(scene.orientation, np.full((160, 160), np.nan))
    assert np.isnan(sf.shear_angle(nothing, *scene.magnetic_field()[:2]).data).all()


def test_inputs_are_unchanged_and_the_result_saves(scene, tmp_path):
    before = scene.orientation.data.copy()
    shear = sf.shear_angle(scene.orientation, *scene.magnetic_field()[:2])
    assert np.array_equal(scene.orientation.data, before, equal_nan=True)
    shear.save(tmp_path / "shear.fits")
    assert np.array_equal(sf.read_map(tmp_path / "shear.fits").data, shear.data, equal_nan=True)


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ({"bunit": ""}, "b_west has no unit"),
        ({"crval1": 300}, "do not overlap"),
        ({"hgln_obs": 20}, "another observer"),
        ({"date-obs": "2020-06-06T20:00:00", "date-avg": "2020-06-06T20:00:00"}, "solar rotation"),
    ],
)
def test_refusals(scene, cards, message):
    with pytest.raises(ValueError, match=message):
        sf.shear_angle(scene.orientation, *(edited(part, **cards) for part in scene.magnetic_field()[:2]))


def test_wrong_arguments(scene):
    west, north, _ = scene.magnetic_field()
    with pytest.raises(ValueError, match="not an angle"):
        sf.shear_angle(scene.image, west, north)
    with pytest.raises(TypeError, match="b_north must be a sunpy Map"):
        sf.shear_angle(scene.orientation, west, north.data)
    with pytest.raises(TypeError, match="min_field is 50"):
        sf.shear_angle(scene.orientation, west, north, min_field=50)


def test_sharp_components_are_on_the_sky_only_near_disk_centre():
    def shear(west, frame="stonyhurst", **cards):
        center = SkyCoord(west * u.arcsec, 0 * u.arcsec, frame="helioprojective")
        angles = sf.make_map(np.full((8, 8), 30) * u.deg, scale=0.5 * PIXEL, center=center, date="2020-06-06")
        middle = angles.center.transform_to(f"heliographic_{frame}")
        header = sunpy.map.make_fitswcs_header(
            (40, 40), middle, scale=[0.03, 0.03] * u.deg / u.pix, projection_code="CEA"
        )
        header.update({key: angles.meta[key] for key in ("hgln_obs", "hglt_obs", "dsun_obs")} | {"bunit": "G"} | cards)
        field = (sunpy.map.Map(np.full((40, 40), gauss), header) for gauss in (500.0, 0.0))
        return np.median(sf.shear_angle(angles, *field).data)

    assert shear(30, "carrington") == shear(500) == pytest.approx(30)
    for record in ({"frame": "carrington"}, {"harpnum": 1}):
        with pytest.raises(ValueError, match="SHARP CEA record"):
            shear(500, **record)
