import io
import struct
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
import sunpy.data.test
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import sunkit_fibril as sf
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers.axes import rotation

SCALE = 0.1 * u.arcsec / u.pix
RAMP = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32)
BYTES = (RAMP // 4).astype(np.uint8)


def read(path):
    return sf.read_map(path, scale=SCALE).data[::-1]


def write_jp2(path, pixels, cards):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG2000")
    head, marker, code = stream.getvalue().partition(b"jp2c")
    tags = "".join(f"<{key}>{value}</{key}>" for key, value in cards.items())
    xml = f"<meta><fits><COMMENT>R & D < 3</COMMENT>{tags}</fits><helioviewer/></meta>\0".encode()
    path.write_bytes(head[:-4] + struct.pack(">I", len(xml) + 8) + b"xml " + xml + head[-4:] + marker + code)
    return path


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">", "compression": "zlib"}, {"compression": "lzw"}, {"tile": (16, 16), "bigtiff": True}],
)
def test_a_tiff_keeps_its_values(dtype, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RAMP.astype(dtype), **options)
    assert_array_equal(read(tmp_path / "a.tif"), RAMP)


@pytest.mark.parametrize("planar", [False, True])
def test_a_sixteen_bit_colour_tiff(planar, tmp_path):
    pixels = np.stack([RAMP, 2 * RAMP, 0 * RAMP], axis=0 if planar else -1)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", planarconfig="separate" if planar else "contig")
    assert_allclose(read(tmp_path / "a.tif"), RAMP * (0.299 + 2 * 0.587), rtol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_both_tiff_decoders_turn_a_picture_alike(orientation, tmp_path):
    for mode in "LP":
        Image.fromarray(BYTES).convert(mode).save(tmp_path / mode, "TIFF", tiffinfo={274: orientation})
    assert_array_equal(read(tmp_path / "L"), read(tmp_path / "P"))
    assert (orientation == 1) == np.array_equal(read(tmp_path / "L"), BYTES)


def test_a_tiff_whose_zero_is_white(tmp_path):
    for pixels, white in ((BYTES, 255), (RAMP, 65535)):
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="miniswhite")
        assert_array_equal(read(tmp_path / "a.tif"), white - pixels)


def test_a_huge_tiff_is_refused_from_its_tags(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RAMP, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[name].overwrite(60000)
    with pytest.raises(ValueError, match="60000 x 60000 pixels is too large"):
        read(tmp_path / "a.tif")


def test_helioviewer_header_is_read(cards, tmp_path):
    cards |= {"CROTA2": 30, "BZERO": 32768, "BLANK": 7, "BUNIT": "DN", "NAXIS1": 32, "NAXIS2": 24}
    smap = sf.read_map(write_jp2(tmp_path / "a.jp2", BYTES, cards))
    assert_array_equal(smap.data, BYTES[::-1])
    grid = SkyGrid.from_map(smap)
    assert_allclose(grid.pixel_matrix, 0.5 * rotation(30))
    assert grid.to_sky(9, 11) == pytest.approx(-300 + 200j)
    assert (grid.date, smap.unit) == ("2020-09-01T10:00:00.000", None)
    with pytest.warns(sf.SunkitFibrilWarning, match="whole frame"):
        reduced = SkyGrid.from_map(sf.read_map(write_jp2(tmp_path / "b.jp2", BYTES[::2, ::2], cards)))
    assert reduced.to_sky(-0.5, 11.5) == pytest.approx(grid.to_sky(-0.5, 23.5))
    with pytest.warns(sf.SunkitFibrilWarning, match="not used"), pytest.raises(ValueError, match="scale="):
        sf.read_map(write_jp2(tmp_path / "c.jp2", BYTES[:9], cards))


def test_a_jpeg_2000_without_a_header_is_a_picture(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "a.jp2")
    assert_array_equal(read(tmp_path / "a.jp2"), RAMP)
    with pytest.raises(ValueError, match=r"picture.*scale="):
        sf.read_map(tmp_path / "a.jp2")


def test_a_real_helioviewer_file():
    path = Path(sunpy.data.test.rootdir, "2013_06_24__17_31_30_84__SDO_AIA_AIA_193.jp2")
    if not path.exists():
        pytest.skip("this sunpy comes without the file")
    with pytest.warns(sf.SunkitFibrilWarning, match="4096 x 4096"):
        smap = sf.read_map(path)
    assert smap.date.isot == "2013-06-24T17:31:30.840"
    assert smap.scale[0].value == pytest.approx(0.6 * 4096 / len(smap.data))


@pytest.mark.parametrize("name", ["GIF", "BMP", "WebP", "NumPy"])
def test_other_formats_are_named(name, tmp_path):
    with (tmp_path / "a").open("wb") as file:
        np.save(file, BYTES) if name == "NumPy" else Image.fromarray(BYTES).save(file, name)
    with pytest.raises(OSError, match=f"{name}, which is unsupported"):
        read(tmp_path / "a")


@pytest.mark.filterwarnings("ignore::sunpy.util.exceptions.SunpyMetadataWarning")
def test_a_helioviewer_file_of_rhessi(cards, tmp_path):
    cards |= {"INSTRUME": "RHESSI", "TELESCOP": "RHESSI", "ENERGY_L": 6, "ENERGY_H": 12}
    smap = sf.read_map(write_jp2(tmp_path / "a.jp2", BYTES, cards))
    assert SkyGrid.from_map(smap).to_sky(9, 11) == pytest.approx(-300 + 200j)
