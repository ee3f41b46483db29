import pickle

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from ndcube import NDCube
from numpy.testing import assert_allclose, assert_array_equal

import sunkit_fibril as sf
from sunkit_fibril._world.disk.surface import radial_distance, surface_steps
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers.axes import rotation
from sunkit_fibril._world.image import unpack_map

DATA = np.random.default_rng(0).integers(100, 120, (20, 30))
FRAME = {"DATE-OBS": "2020-09-01T10:00:00", "HGLN_OBS": 0.0, "HGLT_OBS": 7.2, "DSUN_OBS": 1.51e11, "RSUN_REF": 6.96e8}
AXES = {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN", "CUNIT1": "arcsec", "CUNIT2": "arcsec", "CRPIX1": 4, "CRPIX2": 5}
CARDS = FRAME | AXES | {"CRVAL1": -500.0, "CRVAL2": 600.0, "CDELT1": 0.5, "CDELT2": 0.5}
BARE = sf.make_map(DATA, scale=0.1 * u.arcsec / u.pix)


@st.composite
def maps(draw):
    """Maps with rotated, mirrored and non-square pixels, in every way that FITS can say so."""
    unit = draw(st.sampled_from(["arcsec", "deg"]))
    size = u.arcsec.to(unit)
    steps = size * np.array([draw(st.floats(0.1, 2)) * draw(st.sampled_from([1, -1])) for _ in "xy"])
    angle = draw(st.floats(-180, 180))
    header = FRAME | AXES | {"CUNIT1": unit, "CUNIT2": unit, "CRVAL1": -500 * size, "CRVAL2": 600 * size}
    form = draw(st.sampled_from(["CROTA", "PC", "CD"]))
    if form != "CD":
        header |= {"CDELT1": steps[0], "CDELT2": steps[1]}
    if form == "CROTA":
        header["CROTA2"] = angle
    else:
        matrix = rotation(angle) * (steps if form == "CD" else draw(st.sampled_from([1, (1.04, 1.06)])))
        header |= {f"{form}{i + 1}_{j + 1}": matrix[i, j] for i in (0, 1) for j in (0, 1)}
    return sunpy.map.Map(DATA.astype(float), header)


def to_map(grid, data=DATA, **options):
    return grid.to_map(data, **{"name": "Labels", "unit": None, "cmap": "tab20", "provenance": {}} | options)


@given(maps())
def test_the_grid_and_its_maps_have_the_inputs_coordinates(smap):
    grid = pickle.loads(pickle.dumps(SkyGrid.from_map(smap)))
    assert_allclose(grid.pixel_matrix, smap.wcs.pixel_scale_matrix * 3600, atol=1e-10)
    expected = smap.wcs.pixel_to_world(10.5, 6.5)
    assert grid.pixel_to_world(10.5, 6.5).separation(expected) < 1e-7 * u.arcsec
    assert_allclose(grid.world_to_pixel(expected), [10.5, 6.5], atol=1e-6)
    assert_allclose(to_map(grid).superpixel([2, 4] * u.pix).wcs.world_to_pixel(expected), [5, 1.25], atol=1e-6)


@given(maps())
def test_disk_geometry_agrees_with_sunpys_frames(smap):
    grid = SkyGrid.from_map(smap)
    point = smap.wcs.pixel_to_world(7, 3)
    assert radial_distance(grid)[3, 7] == pytest.approx(float(np.hypot(point.Tx, point.Ty) / smap.rsun_obs), rel=2e-5)
    ends = smap.wcs.pixel_to_world([6.99, 7.01], [3.02, 2.98]).heliographic_stonyhurst
    expected = 696 * np.array([np.diff(ends.lon.rad)[0] * np.cos(ends.lat.rad.mean()), np.diff(ends.lat.rad)[0]])
    assert_allclose(surface_steps(grid, 7, 3, 0.02, -0.04), expected, atol=2e-4 * np.hypot(*expected))


def test_no_surface_off_the_limb_or_without_pointing():
    grid = SkyGrid.from_header(CARDS, (20, 30))
    assert_array_equal(np.isnan(surface_steps(grid, [0, -2000], 0, 1, 0)), [[False, True]] * 2)
    for missing in (["DATE-OBS"], ["CRVAL1", "CRVAL2"]):
        grid = SkyGrid.from_header({key: CARDS[key] for key in CARDS if key not in missing}, (20, 30))
        assert radial_distance(grid) is None
        assert np.isnan(surface_steps(grid, 0, 0, 1, 0)).all()


def test_latitude_as_the_first_axis():
    swapped = CARDS | {"CTYPE1": "HPLT-TAN", "CTYPE2": "HPLN-TAN", "CDELT2": 0.25}
    grid = SkyGrid.from_header(swapped, (20, 30))
    assert_allclose(grid.pixel_matrix, [[0, 0.25], [0.5, 0]])
    assert grid.pixel_to_world(3, 4).Tx.arcsec == pytest.approx(600)


def test_positions_in_other_frames():
    grid = SkyGrid.from_header(CARDS, (20, 30))
    on_surface = grid.pixel_to_world(4, 9).heliographic_stonyhurst
    assert_allclose(grid.world_to_pixel(on_surface), [4, 9], atol=1e-6)
    offset = SkyCoord(0 * u.arcsec, 1 * u.arcsec, frame="helioprojective")
    assert_allclose(SkyGrid.from_map(BARE).world_to_pixel(offset), [14.5, 19.5])
    with pytest.raises(ValueError, match="no pointing"):
        SkyGrid.from_map(BARE).world_to_pixel(on_surface)


@pytest.mark.parametrize(
    "source", [{}, {"INSTRUME": "AIA_4", "TELESCOP": "SDO/AIA", "WAVELNTH": 304, "WAVEUNIT": "Angstrom"}]
)
def test_a_result_has_its_own_unit_and_no_stale_cards(source, tmp_path):
    stale = {"BUNIT": "ct", "BSCALE": 0.5, "BZERO": 10, "BLANK": 105, "DATAMIN": 0, "DATAMAX": 9}
    smap = sunpy.map.Map(DATA, CARDS | stale | source)
    result = to_map(SkyGrid.from_map(smap), provenance={"MODEL": "\N{GREEK SMALL LETTER ALPHA}" * 80, "CUT": np.nan})
    assert not set(stale) & set(result.fits_header)
    result.save(tmp_path / "a.fits")
    saved = sunpy.map.Map(tmp_path / "a.fits")
    assert_array_equal(saved.data, DATA)
    assert (saved.dtype.kind, saved.unit, saved.date) == ("i", None, smap.date)
    assert (saved.meta["SFVERSN"], result.cmap.name) == (sf.__version__, "tab20")
    assert_allclose(saved.wcs.world_to_pixel(smap.wcs.pixel_to_world(3, 8)), [3, 8], atol=1e-6)


def test_labels_stay_labels():
    labels = to_map(SkyGrid.from_map(BARE), 7 * (DATA > 110))
    turned = labels.rotate(30 * u.deg)
    for changed in (turned, labels.resample([17, 13] * u.pix), labels.reproject_to(turned.wcs)):
        assert set(np.nan_to_num(changed.data).flat) == {0, 7}


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">i2", "u2", "u1", "i8", "f2"])
def test_any_type_unpacks_to_the_same_floats(dtype):
    smap = sunpy.map.Map(DATA.astype(dtype), CARDS)
    image = unpack_map(smap)
    assert_array_equal(image.data, DATA.astype(np.float32), strict=True)
    assert image.valid.all()
    assert not np.shares_memory(image.data, smap.data)


@pytest.mark.parametrize("data", [DATA + 1e9, DATA + 10**9, DATA * 1e-40, DATA * 1e40])
def test_float64_is_kept_where_float32_would_lose_the_image(data):
    assert_array_equal(unpack_map(sunpy.map.Map(data, CARDS)).data, data.astype(float), strict=True)


def test_every_kind_of_missing_pixel(tmp_path):
    missing = DATA == 105
    smaps = [
        sunpy.map.Map(np.where(missing, np.inf, DATA), CARDS),
        sunpy.map.Map(DATA, CARDS, mask=missing),
        sunpy.map.Map(np.ma.array(DATA, mask=missing), CARDS),
    ]
    for number, (scale, zero) in enumerate([(1, 0), (1, 32768), (0.5, 3)]):
        hdu = fits.PrimaryHDU(DATA.astype(np.int16), fits.Header(CARDS))
        hdu.header.update(BSCALE=scale, BZERO=zero, BLANK=105)
        hdu.writeto(tmp_path / f"{number}.fits")
        smaps.append(sunpy.map.Map(tmp_path / f"{number}.fits"))
    for smap in smaps:
        image = unpack_map(smap)
        assert_array_equal(image.valid, ~missing)
        assert_array_equal(np.isnan(image.data), missing)


@pytest.mark.parametrize(
    ("smap", "error", "message"),
    [
        (DATA, TypeError, "frame must be a sunpy Map.*make_map"),
        ("image.fits", TypeError, "read_map"),
        ([BARE, BARE], TypeError, "one Map at a time"),
        (NDCube(np.ones((3, 4, 5)), wcs=BARE.wcs.sub([1, 2, 0])), TypeError, "cube"),
        (sunpy.map.Map(DATA * np.nan, CARDS), ValueError, "frame has no valid pixels"),
        (sunpy.map.Map(DATA, FRAME | AXES), ValueError, "frame has no usable plate scale.*CDELT1.*make_map"),
        (sunpy.map.Map(DATA, CARDS | {"CDELT1": 0}), ValueError, "plate scale"),
        (sunpy.map.Map(DATA, CARDS | {"PC1_2": 1, "PC2_1": 1}), ValueError, "singular"),
        (sunpy.map.Map(DATA, CARDS | {"CTYPE1": "CRLN-CEA", "CTYPE2": "CRLT-CEA"}), ValueError, "CRLN-CEA.*Reproject"),
        (sunpy.map.Map(DATA, CARDS | {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}), ValueError, "not helioprojective"),
    ],
    ids=range(10),
)
def test_bad_input(smap, error, message):
    with pytest.raises(error, match=message):
        unpack_map(smap, name="frame")


def test_an_instrument_that_states_no_radius_fills_no_log(real_data):
    smap = sf.read_map(min((real_data / "sot").glob("*.f*ts*")))
    with sunpy.log.log_to_list() as messages:
        assert SkyGrid.from_map(smap).solar_radius == pytest.approx(960, rel=0.02)
    assert not messages
