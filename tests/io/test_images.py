import gzip
import struct
import tracemalloc
import zlib
from contextlib import nullcontext

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import sunkit_fibril as sf
from sunkit_fibril._utils.limits import check_cube_size, check_image_size
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io import fits_images

SCALE = 0.1 * u.arcsec / u.pix
RAMP = np.arange(24 * 32, dtype=np.int16).reshape(24, 32)
NOISE = np.random.default_rng(0).integers(0, 255, (120, 160), dtype=np.uint8)


def assert_no_pointing(smap):
    grid = SkyGrid.from_map(smap)
    assert (grid.has_pointing, grid.has_date) == (False, False)


def test_a_bare_array_claims_no_place_and_no_date(tmp_path):
    smap = sf.make_map(RAMP, scale=SCALE)
    assert not {"date-obs", "hgln_obs", "dsun_obs"} & set(smap.meta)
    assert "1970" not in smap.plot().axes.get_title() + str(smap)
    assert_allclose([smap.center.Tx.arcsec, smap.center.Ty.arcsec], 0, atol=1e-9)
    smap.save(tmp_path / "bare.fits")
    corner = SkyCoord([-1, 0] * u.arcsec, [-1, 0] * u.arcsec, frame=smap.coordinate_frame)
    for other in (
        sf.read_map(tmp_path / "bare.fits"),
        sunpy.map.Map(tmp_path / "bare.fits"),
        smap.submap(corner),
        smap.rotate(20 * u.deg),
        smap.resample([8, 8] * u.pix),
        smap.reproject_to(smap.submap(corner).wcs),
        smap * 2,
    ):
        assert_no_pointing(other)
        assert "1970" not in other.name


def test_a_date_alone_gives_no_place():
    smap = sf.make_map(RAMP, scale=SCALE, date="2017-07-13 20:15")
    for each in (smap, smap.reproject_to(smap.wcs)):
        grid = SkyGrid.from_map(each)
        assert (grid.has_date, grid.has_pointing, each.date.isot) == (True, False, "2017-07-13T20:15:00.000")


def test_centre_rotation_and_two_scales():
    center = SkyCoord(400 * u.arcsec, -150 * u.arcsec, frame="helioprojective", obstime="2017-07-13", observer="earth")
    smap = sf.make_map(RAMP * u.DN, scale=[0.1, 0.2] * u.arcsec, rotation=90 * u.deg, center=center)
    assert smap.center.separation(center) < 1e-6 * u.arcsec
    assert smap.unit == u.DN
    assert SkyGrid.from_map(smap).has_pointing
    assert_allclose(SkyGrid.from_map(smap).pixel_matrix, [[0, -0.2], [0.1, 0]], atol=1e-12)


@pytest.mark.parametrize(
    "array",
    [RAMP > 9, RAMP.astype("f2"), RAMP.astype(">f8"), np.ma.masked_equal(RAMP, 5), Masked(RAMP * u.K, RAMP == 5)],
)
def test_any_array_saves_and_is_copied(array, tmp_path):
    smap = sf.make_map(array, scale=SCALE)
    smap.save(tmp_path / "a.fits")
    expected = np.where(RAMP == 5, np.nan, RAMP) if hasattr(array, "mask") else array
    assert_array_equal(sf.read_map(tmp_path / "a.fits").data, expected)
    assert not np.shares_memory(smap.data, np.asarray(array))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"scale": 0.1}, TypeError, "scale.*u.arcsec"),
        ({"scale": None}, TypeError, "scale.*u.arcsec"),
        ({"scale": 70 * u.km}, ValueError, "scale.*u.arcsec"),
        ({"scale": -SCALE}, ValueError, "scale"),
        ({"scale": np.nan * SCALE}, ValueError, "scale"),
        ({"array": np.ones((3, 4, 5))}, ValueError, "make_cube"),
        ({"array": np.ones((0, 5))}, ValueError, "shape"),
        ({"array": "image.fits"}, TypeError, "read_map"),
        ({"array": RAMP * 1j}, TypeError, "real numbers"),
        ({"rotation": 10}, TypeError, "rotation"),
        ({"date": "last week"}, ValueError, "date"),
        ({"center": (1, 2)}, TypeError, "center"),
        ({"center": SkyCoord(0 * u.deg, 0 * u.deg, frame="helioprojective")}, ValueError, "date="),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sf.make_map(**{"array": RAMP, "scale": SCALE} | arguments)


@pytest.mark.parametrize("name", ["a.fits", "A.FITS.FZ", "a.FTS.GZ", "no suffix, \N{GREEK SMALL LETTER ALPHA} [1]*"])
def test_the_image_is_found_whatever_the_name_and_extension(name, cards, tmp_path):
    primary = fits.PrimaryHDU(header=fits.Header({"DATE-OBS": cards.pop("DATE-OBS")}))
    image = (fits.CompImageHDU if "FZ" in name else fits.ImageHDU)(RAMP, fits.Header(cards))
    table = fits.BinTableHDU(np.zeros(3, [("a", "f4")]))
    other = fits.ImageHDU(-RAMP, fits.Header(cards), name="OTHER")
    fits.HDUList([primary, table, fits.ImageHDU(np.ones(5)), image, other]).writeto(tmp_path / "plain")
    content = (tmp_path / "plain").read_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if "GZ" in name else content)
    smap = sf.read_map(tmp_path / name)
    assert_array_equal(smap.data, RAMP)
    assert smap.data.dtype.isnative
    assert smap.date.isot.startswith("2020-09-01")
    assert_array_equal(sf.read_map(tmp_path / name, hdu="other").data, -RAMP)
    with pytest.raises(ValueError, match=r"hdu=9.*OTHER"):
        sf.read_map(tmp_path / name, hdu=9)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(("scale", "zero"), [(1, 0), (1, 32768), (0.5, 100)])
def test_scaled_integers_and_blank(kind, scale, zero, cards, tmp_path):
    hdu = kind(RAMP, fits.Header(cards))
    hdu.header.update(BSCALE=scale, BZERO=zero, BLANK=7)
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(tmp_path / "a.fits")
    smap = sf.read_map(tmp_path / "a.fits")
    expected = np.where(RAMP == 7, np.nan, RAMP.astype(float) * scale + zero)
    assert_array_equal(smap.data, expected)
    smap.save(tmp_path / "b.fits")
    assert_array_equal(fits.getdata(tmp_path / "b.fits"), expected)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(
    ("stored", "scale", "zero", "blank"),
    [("i2", 1e-6, 1000, 7), ("i2", 1, 0, 7.0), ("u1", 1, -128, 7), ("i4", 1, 2**31, -1), ("i4", 1e-3, 1e7, 7)],
)
def test_storage_loses_nothing(kind, stored, scale, zero, blank, cards, tmp_path):
    raw = (RAMP % 256).astype(stored)
    hdu = kind(raw, fits.Header(cards))
    hdu.header.update(BSCALE=scale, BZERO=zero, BLANK=77777)
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(tmp_path / "a.fits")
    (tmp_path / "a.fits").write_bytes((tmp_path / "a.fits").read_bytes().replace(b"77777", f"{blank:5}".encode()))
    expected = np.where(raw == blank, np.nan, raw.astype(float) * scale + zero)
    assert_allclose(sf.read_map(tmp_path / "a.fits").data, expected, rtol=0, atol=1e-3 * scale)


@pytest.mark.parametrize(
    "header", [{}, {"CDELT1": 0.1, "CDELT2": 0.1}, {"CDELT1": 1, "CDELT2": 1, "CUNIT1": "deg", "CUNIT2": "deg"}]
)
def test_a_file_without_a_usable_scale_needs_one(header, tmp_path):
    fits.writeto(tmp_path / "a.fits", RAMP, fits.Header(header))
    with pytest.raises(ValueError, match=r"a\.fits.*no usable plate scale.*scale="):
        sf.read_map(tmp_path / "a.fits")
    smap = sf.read_map(tmp_path / "a.fits", scale=SCALE)
    assert_allclose(SkyGrid.from_map(smap).pixel_matrix, 0.1 * np.eye(2))
    assert_no_pointing(smap)


@pytest.mark.parametrize(("size", "has_pointing"), [(0.51, True), (0.1, False)])
def test_a_given_scale_keeps_the_rotation_and_a_pointing_that_agrees(size, has_pointing, cards, tmp_path):
    del cards["CUNIT1"], cards["CUNIT2"]
    fits.writeto(tmp_path / "a.fits", RAMP, fits.Header(cards | {"CROTA2": 90, "CDELT1": -0.5}))
    with nullcontext() if has_pointing else pytest.warns(sf.SunkitFibrilWarning, match="pointing.*dropped"):
        grid = SkyGrid.from_map(sf.read_map(tmp_path / "a.fits", scale=size * u.arcsec / u.pix))
    assert_allclose(grid.pixel_matrix, [[0, -size], [-size, 0]], atol=1e-12)
    assert (grid.has_pointing, grid.cards["CRVAL1"]) == (has_pointing, -300 * has_pointing)


def test_cards_that_break_the_standard_are_survived(cards, tmp_path):
    fits.writeto(tmp_path / "a.fits", RAMP, fits.Header(cards | {"OBSERVER": "Muller", "SEEING": 12345}))
    content = (tmp_path / "a.fits").read_bytes().replace(b"Muller", b"M\xfcller").replace(b"12345", b"1.2.3")
    (tmp_path / "a.fits").write_bytes(content)
    sf.read_map(tmp_path / "a.fits").save(tmp_path / "b.fits")
    assert_array_equal(fits.getdata(tmp_path / "b.fits"), RAMP)


def test_sunpy_keeps_the_instruments_it_knows(cards, tmp_path):
    header = cards | {"INSTRUME": "AIA_4", "TELESCOP": "SDO/AIA", "WAVELNTH": 304, "WAVEUNIT": "angstrom"}
    fits.writeto(tmp_path / "a.fits", RAMP.astype("f4"), fits.Header(header))
    assert isinstance(sf.read_map(tmp_path / "a.fits"), sunpy.map.sources.AIAMap)


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "LA"])
def test_the_top_of_a_picture_is_north(mode, tmp_path):
    Image.fromarray(NOISE).convert(mode).save(tmp_path / "a.PNG")
    smap = sf.read_map(tmp_path / "a.PNG", scale=SCALE)
    assert_array_equal(smap.data, NOISE[::-1])
    assert_no_pointing(smap)
    with pytest.raises(ValueError, match=r"picture.*scale="):
        sf.read_map(tmp_path / "a.PNG")


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (np.array([[1, 300, 65535]], np.uint16), [1, 300, 65535]),
        (np.array([[True, False, True]]), [255, 0, 255]),
        (np.array([[[200, 0, 0, 255], [0, 100, 0, 255], [9, 9, 9, 0]]], np.uint8), [59.8, 58.7, np.nan]),
    ],
)
def test_depth_colour_and_transparency(pixels, expected, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert_allclose(sf.read_map(tmp_path / "a.png", scale=SCALE).data[0], expected, rtol=1e-6)


@pytest.mark.parametrize(("colour_type", "alpha"), [(2, []), (4, [65535]), (6, [65535])])
def test_a_sixteen_bit_png_keeps_its_low_bytes(tmp_path, colour_type, alpha):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    channels = 1 if colour_type == 4 else 3
    pixels = np.array([[[value] * channels + alpha for value in row] for row in np.rot90(RAMP).tolist()], ">u2")
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    exif = Image.Exif()
    exif[0x0112] = 6
    chunks = chunk(b"IHDR", struct.pack(">IIBBBBB", *RAMP.shape, 16, colour_type, 0, 0, 0))
    chunks += chunk(b"eXIf", exif.tobytes()[6:]) + chunk(b"IDAT", stream[:50]) + chunk(b"IDAT", stream[50:])
    chunks += chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    assert_array_equal(sf.read_map(tmp_path / "a.png", scale=SCALE).data, RAMP[::-1])


def test_a_jpeg_is_turned_as_its_exif_says(tmp_path):
    upright = (RAMP // 4).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert_allclose(sf.read_map(tmp_path / "a.jpg", scale=SCALE).data, upright[::-1], atol=2)


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.2, 0.5, 0.85])
@pytest.mark.parametrize("suffix", ["fits", "fits.gz", "fits.fz", "png", "jpg"])
def test_a_truncated_file(suffix, share, tmp_path):
    path = tmp_path / f"a.{suffix}"
    if suffix in ("png", "jpg"):
        Image.fromarray(NOISE).save(path)
    else:
        fits.HDUList([fits.PrimaryHDU(), (fits.CompImageHDU if "fz" in suffix else fits.ImageHDU)(NOISE)]).writeto(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(OSError, match=rf"a\.{suffix}.*(truncated|empty).*again"):
        sf.read_map(path, scale=SCALE)


def test_a_damaged_rice_tile(tmp_path):
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(NOISE.astype("i2"))]).writeto(tmp_path / "a.fits")
    content = (tmp_path / "a.fits").read_bytes()
    (tmp_path / "a.fits").write_bytes(content[:10000] + bytes(2000) + content[12000:])
    with pytest.raises(OSError, match=r"damaged.*decompression"):
        sf.read_map(tmp_path / "a.fits", scale=SCALE)


def test_a_gzip_file_that_fails_its_checksum(tmp_path):
    fits.writeto(tmp_path / "a.fits", NOISE)
    content = bytearray(gzip.compress((tmp_path / "a.fits").read_bytes(), compresslevel=0))
    content[10000] ^= 1
    (tmp_path / "a.fits.gz").write_bytes(content)
    with pytest.raises(OSError, match="damaged"):
        sf.read_map(tmp_path / "a.fits.gz", scale=SCALE)


def test_things_that_are_no_image(tmp_path):
    (tmp_path / "page.fits").write_text("<html>Not found</html>")
    fits.writeto(tmp_path / "cube.fits", np.ones((3, 4, 5)))
    fits.PrimaryHDU().writeto(tmp_path / "bare.fits")
    for name, error, message in [
        ("page.fits", OSError, "not a FITS file"),
        ("cube.fits", ValueError, "read_cube"),
        ("bare.fits", OSError, "no image"),
        ("absent.fits", FileNotFoundError, "does not exist"),
        ("", IsADirectoryError, "folder"),
    ]:
        with pytest.raises(error, match=message):
            sf.read_map(tmp_path / name, scale=SCALE)


@pytest.mark.parametrize("suffix", ["fits", "fits.gz", "fits.fz", "png", "jpg"])
def test_a_huge_claim_is_refused_from_the_header(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    if suffix in ("png", "jpg"):
        Image.fromarray(NOISE).save(path)
        content = bytearray(path.read_bytes())
        if suffix == "png":
            content[16:24] = struct.pack(">II", 60000, 60000)
            content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        else:
            content = content.replace(struct.pack(">HH", *NOISE.shape), struct.pack(">HH", 60000, 60000), 1)
    else:
        hdus = [fits.PrimaryHDU(), fits.CompImageHDU(NOISE)] if "fz" in suffix else [fits.PrimaryHDU(NOISE)]
        fits.HDUList(hdus).writeto(tmp_path / "plain")
        content = (tmp_path / "plain").read_bytes()
        for axis, length in (("1", 160), ("2", 120)):
            key = ("ZNAXIS" if "fz" in suffix else "NAXIS") + axis
            content = content.replace(f"{key:8}= {length:20}".encode(), f"{key:8}= {60000:20}".encode())
    path.write_bytes(gzip.compress(content) if "gz" in suffix else content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="60000 x 60000 pixels is too large"):
            sf.read_map(path, scale=SCALE)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_the_limits():
    check_image_size((16384, 16384))
    check_cube_size((376, 4625, 4608))
    with pytest.raises(ValueError, match="too large"):
        check_image_size((16384, 16385))
    for shape in [(5000, 4096, 4096), (2, 20000, 20000)]:
        with pytest.raises(ValueError, match="too large"):
            check_cube_size(shape)


@pytest.mark.parametrize("error", [KeyError, AttributeError, TypeError, ValueError, NameError, PermissionError])
def test_a_mistake_in_the_program_is_not_blamed_on_the_file(error, cards, tmp_path, monkeypatch):
    def broken(*arguments, **options):
        raise error("a mistake")

    fits.writeto(tmp_path / "a.fits", RAMP, fits.Header(cards))
    for module, name in ((fits_images, "physical_values"), (fits, "open")):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, broken)
            with pytest.raises(error, match=r"^(?!.*damaged).*a mistake"):
                sf.read_map(tmp_path / "a.fits")
