import warnings
from contextlib import suppress

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sunkit_fibril as sf
from sunkit_fibril._utils.errors import ScaleError
from sunkit_fibril._world.disk.surface import radial_distance
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers import image_header, repair_header
from sunkit_fibril._world.headers.axes import rotation
from sunkit_fibril._world.image import unpack_map
from sunkit_fibril.data.simulate.full_disk import gong_cards

STEP = 945.5 / 112
# sunpy's own complaints about a plain KSO Map, from the operations that the user applies to it.
plain_kso = pytest.mark.filterwarnings("ignore:CTYPE[12] value", "ignore:Missing metadata", "ignore:Unknown value")


def cut(smap, x, y, size):
    return smap.submap([x, y] * u.pix, top_right=[x + size - 1, y + size - 1] * u.pix)


def derived(smap):
    image = unpack_map(smap)
    return image.grid.to_map(image.data, name="Copy", unit=u.km / u.s, cmap="RdBu", provenance={})


def limb_pixels(smap):
    return (smap.rsun_obs / smap.scale[0]).to_value(u.pix)


def real_header(real_data, name):
    return fits.Header.fromtextfile(real_data / "headers" / f"{name}.header")


def test_gong_is_standard(gong_file, disk):
    path = gong_file(disk)
    smap, plain = sf.read_map(path), sunpy.map.Map(path)
    assert smap.wavelength == 6562.808 * u.AA
    assert tuple(smap.spatial_units) == (u.arcsec, u.arcsec)
    assert smap.date == plain.date
    assert smap.observer_coordinate.separation_3d(plain.observer_coordinate) < 1 * u.km
    assert_allclose(smap.wcs.pixel_to_world_values(200, 30), plain.wcs.pixel_to_world_values(200, 30), atol=1e-9)
    off_limb = plain.pixel_to_world(3 * u.pix, 5 * u.pix)
    assert_allclose(derived(plain).wcs.world_to_pixel(off_limb), [3, 5], atol=1e-6)


@pytest.mark.parametrize("instrument", ["gong_file", "kso_file"])
@pytest.mark.parametrize("route", ["read_map", "result", "result of a plain Map"])
def test_returned_maps_survive_sunpy_without_warnings(instrument, route, disk, tmp_path, request):
    path = request.getfixturevalue(instrument)(disk)
    if route == "result of a plain Map":
        with warnings.catch_warnings(action="ignore"):
            plain = sunpy.map.Map(path)
        smap = derived(plain)
    else:
        smap = sf.read_map(path) if route == "read_map" else derived(sf.read_map(path))
    smap.plot()
    assert "6562.8 " in str(smap) or "6562.808 " in str(smap)
    smap.save(tmp_path / "saved.fits")
    saved = sunpy.map.Map(tmp_path / "saved.fits")
    assert (saved.unit, saved.wavelength.unit) == (smap.unit, u.AA)
    centre = SkyCoord(0 * u.deg, 0 * u.deg, frame="helioprojective", observer="earth", obstime=smap.date)
    for changed, radius in [
        (saved.superpixel([2, 2] * u.pix), 56),
        (smap.resample([64, 64] * u.pix), 28),
        (smap.rotate(scale=0.5, order=1), 56),
        (cut(smap, 10, 20, 50), 112),
        (smap.reproject_to(sunpy.map.make_fitswcs_header((8, 8), centre, scale=[STEP, STEP] * u.arcsec / u.pix)), 112),
        (smap.reproject_to(cut(smap, 10, 20, 50).wcs), 112),
    ]:
        assert limb_pixels(changed) == pytest.approx(radius, rel=1e-3)
        assert SkyGrid.from_map(changed).pixel_size == pytest.approx(945.5 / radius)


@pytest.mark.parametrize(
    "operation",
    [
        lambda m: cut(m, 64, 64, 128),
        lambda m: m.superpixel([1, 2] * u.pix),
        lambda m: m.resample([384, 384] * u.pix),
        lambda m: m.rotate(30 * u.deg, scale=0.5, order=1, missing=0),
        lambda m: cut(m, 90, 90, 64).superpixel([2, 2] * u.pix, func=np.mean),
        lambda m: cut(m, 90, 90, 64).resample([50, 50] * u.pix),
        lambda m: cut(m.superpixel([2, 2] * u.pix), 50, 50, 30),
        lambda m: m.superpixel([2, 2] * u.pix).rotate(20 * u.deg, order=1, missing=0),
        lambda m: m.superpixel([2, 2] * u.pix).rotate(scale=2, order=1, missing=0),
    ],
)
def test_gong_changed_by_sunpy_is_refused(operation, gong_file, disk, tmp_path):
    changed = operation(sunpy.map.Map(gong_file(disk)))
    changed.save(tmp_path / "changed.fits")
    for smap in (changed, sunpy.map.Map(tmp_path / "changed.fits")):
        with pytest.raises(ValueError, match=r"GONG image that sunpy has resampled.*read_map"):
            unpack_map(smap)


SIDES = st.integers(1, 5)
STEPS = st.one_of(
    st.tuples(st.just("cut"), st.floats(0, 0.5), st.floats(0.2, 1)),
    st.tuples(st.just("bin"), st.tuples(SIDES, SIDES), st.sampled_from([np.sum, np.mean, np.max])),
    st.tuples(st.just("resample"), st.sampled_from([1 / 3, 0.5, 0.7, 1, 1.5, 3]), st.just("nearest")),
    st.tuples(st.just("rotate"), st.sampled_from([0, 20, 90]), st.sampled_from([1, 0.5])),
)


def change_with_sunpy(smap, name, amount, option):
    side = min(smap.data.shape)
    assume(side >= 10)
    if name == "cut":
        return cut(smap, int(amount * side), int(amount * side), int(option * side))
    if name == "bin":
        return smap.superpixel(amount * u.pix, func=option)
    if name == "resample":
        return smap.resample([int(amount * side)] * 2 * u.pix, option)
    return smap.rotate(amount * u.deg, scale=option, order=0, missing=0)


@settings(max_examples=40)
@given(st.lists(STEPS, min_size=1, max_size=3))
def test_gong_is_right_or_refused_whatever_sunpy_does(steps):
    smap = sunpy.map.Map(np.ones((128, 128), np.int16), gong_cards(128) | {"NAXIS1": 128, "NAXIS2": 128})
    true = sunpy.map.Map(smap.data, image_header(smap.meta, smap.data.shape))
    for step in steps:
        smap, true = change_with_sunpy(smap, *step), change_with_sunpy(true, *step)
    with suppress(ScaleError):
        assert_allclose(SkyGrid.from_map(smap).pixel_matrix, SkyGrid.from_map(true).pixel_matrix, atol=1e-6)


def test_gong_shifted_by_sunpy(gong_file, disk):
    shifted = sunpy.map.Map(gong_file(disk)).shift_reference_coord(3 * u.arcsec, 0 * u.arcsec)
    assert SkyGrid.from_map(shifted).pixel_to_world(127, 127).Tx.arcsec == pytest.approx(3)


def test_a_corrected_scale_leaves_the_limb_on_its_pixels(gong_file, disk):
    assert limb_pixels(sf.read_map(gong_file(disk), scale=1.02 * STEP * u.arcsec / u.pix)) == pytest.approx(112)


@pytest.mark.parametrize("without", [(), ("ANGLE",), ("CROTA1",), ("RSUN_ARC",)])
def test_kso_rotation_and_limb(without, kso_file, disk):
    path = kso_file(disk, "KANZ.FTS", angle=26.0)
    for key in without:
        fits.delval(path, key)
    smap = sf.read_map(path)
    assert_allclose(smap.rotation_matrix, rotation(-26))
    assert limb_pixels(smap) == pytest.approx(112)
    assert (smap.unit, smap.wavelength) == (u.ct, 6562.8 * u.AA)


@plain_kso
@pytest.mark.parametrize("angle", [None, 26 * u.deg])
def test_kso_rotated_by_sunpy_is_refused(angle, kso_file, disk, tmp_path):
    turned = sunpy.map.Map(kso_file(disk)).rotate(angle, order=1, missing=0)
    turned.save(tmp_path / "turned.fits")
    for doubtful in (turned, cut(turned, 30, 30, 40), sunpy.map.Map(tmp_path / "turned.fits")):
        with pytest.raises(ValueError, match=r"no longer says where north is.*read_map"):
            SkyGrid.from_map(doubtful)


@plain_kso
def test_kso_binned_by_sunpy(kso_file, disk):
    grid = SkyGrid.from_map(sunpy.map.Map(kso_file(disk)).superpixel([2, 2] * u.pix))
    assert_allclose(grid.pixel_matrix, 2 * STEP * rotation(-26))
    assert (radial_distance(grid) < 1).sum() == pytest.approx(np.pi * 56**2, rel=0.005)


def test_chase():
    header = {"TELESCOP": "CHASE-HIS", "DATE_OBS": "2023-03-20T00:00:22", "INST_ROT": 10.0, "NAXIS": 3}
    header |= {"CRPIX3": 0.0, "CRVAL3": 6559.4, "CDELT3": 0.05, "CUNIT3": "angstrom"}
    header |= {"R_SUN": 924.0, "RSUN_OBS": 964.3, "RSUN_REF": 921.0}
    for axis in "12":
        header |= {f"CRPIX{axis}": 1100.0, f"CRVAL{axis}": 0.0, f"CDELT{axis}": 1.04, f"CUNIT{axis}": "arcsec"}
    repaired = repair_header(header)
    assert repair_header(repaired) == repaired
    assert repaired["RSUN_OBS"] == 964.3
    assert repaired["RSUN_REF"] == pytest.approx(6.96e8, rel=0.01)
    wcs = WCS(repaired, fix=False)
    assert wcs.pixel_to_world_values(0, 0, 2)[2] == pytest.approx(6559.5e-10, abs=1e-15)
    assert_allclose(SkyGrid.from_header(header, (8, 8)).pixel_matrix, 964.3 / 924 * rotation(-10))
    assert repair_header(header | {"R_SUN": 462.0})["CDELT1"] == 1.04


def test_vbi_scale_comes_from_the_whole_matrix(cards, tmp_path):
    cards |= {"INSTRUME": "VBI", "LINEWAV": 656.3, "WAVEUNIT": -9, "DATE-BEG": cards.pop("DATE-OBS"), "WCSAXES": 3}
    cards |= {"PC1_1": 1.04, "PC1_2": -0.01, "PC2_1": 0.01, "PC2_2": 1.06, "PC3_3": 1.0, "CTYPE3": "AWAV"}
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(np.ones((1, 8, 9)), fits.Header(cards))]).writeto(tmp_path / "a")
    smap = sf.read_map(tmp_path / "a")
    assert_allclose(u.Quantity(smap.scale).value, [0.52, 0.53], rtol=1e-4)
    assert_allclose(smap.wcs.pixel_scale_matrix * 3600, [[0.52, -0.005], [0.005, 0.53]])
    assert (smap.wavelength, smap.date.isot) == (656.3 * u.nm, "2020-09-01T10:00:00.000")


@pytest.mark.parametrize(
    ("name", "pixel", "angle", "limb", "wavelength"),
    [
        ("gong", 971.5446 / 900, 0, 971.5446, 6562.808),
        ("kso", 1.0119, -26.2468, 965.87, 6562),
        ("chase", 1.0436, 0, 968.67, None),
        ("dkist_vbi", 0.010652, 0.711, 970.9, 4305),
    ],
)
def test_real_headers(name, pixel, angle, limb, wavelength, real_data, tmp_path):
    header = real_header(real_data, name)
    shape = (header["NAXIS2"], header["NAXIS1"]) if name == "gong" else (32, 32)
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(np.ones(shape, np.uint8), header)]).writeto(tmp_path / "a.fits")
    smap = sf.read_map(tmp_path / "a.fits")
    grid = SkyGrid.from_map(smap)
    assert grid.has_pointing
    assert grid.pixel_size == pytest.approx(pixel, rel=1e-4)
    assert np.degrees(np.arctan2(*grid.pixel_matrix[::-1, 0])) == pytest.approx(angle, abs=1e-3)
    assert smap.rsun_obs.to_value(u.arcsec) == pytest.approx(limb, abs=0.1)
    assert wavelength is None or u.isclose(smap.wavelength, wavelength * u.AA)
    small = cut(smap, 0, 0, 16)
    small.plot()
    small.save(tmp_path / "b.fits")
    assert_allclose(sunpy.map.Map(tmp_path / "b.fits").wcs.pixel_scale_matrix * 3600, grid.pixel_matrix)


def test_real_meudon_needs_a_scale(real_data, tmp_path):
    fits.writeto(tmp_path / "a.fits", np.ones((8, 8), np.int16), real_header(real_data, "meudon"))
    with pytest.raises(ValueError, match="scale="):
        sf.read_map(tmp_path / "a.fits")
    smap = sf.read_map(tmp_path / "a.fits", scale=1.5 * u.arcsec / u.pix)
    smap.plot()
    grid = SkyGrid.from_map(smap)
    assert (grid.has_date, grid.has_pointing, smap.wavelength) == (True, False, 656.28 * u.nm)


def test_real_gong_limb(real_data):
    picture = sf.read_map(real_data / "gong" / "20110502063154Uh.jpeg", scale=1 * u.arcsec / u.pix)
    plain = sunpy.map.Map(picture.data, real_header(real_data, "gong"))
    assert_array_equal(np.flatnonzero(radial_distance(SkyGrid.from_map(plain))[1023] < 0.9999)[[0, -1]], [124, 1922])
    assert SkyGrid.from_map(plain).pixel_size == pytest.approx(971.5446 / 900)
