import warnings
from concurrent.futures import ThreadPoolExecutor

import astropy.units as u
import matplotlib as mpl
import numpy as np
import pytest
import sunpy.map
from astropy.io import fits
from astropy.table import MaskedColumn, QTable
from astropy.time import Time
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import colors
from numpy.testing import assert_allclose, assert_array_equal

from sunkit_fibril._utils.warnings import SunkitFibrilWarning, ignoring, warn
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.image_hdus import decode_style
from sunkit_fibril.io.results import read_result, write_result

KIND = {"kind": "example", "version": 2}
TEXT = "mod\N{LATIN SMALL LETTER E WITH GRAVE}le 'x'\\n\n" + "long " * 40 + "name"


def as_map(cards, data, **style):
    grid = SkyGrid.from_header(cards | {"CROTA2": 1e-3 / 3}, data.shape)
    return grid.to_map(data, name="Example", unit=u.AA, provenance={"MODEL": TEXT}, **{"cmap": "magma"} | style)


def round_trip(tmp_path, **parts):
    write_result(tmp_path / "result.fits", **KIND, **parts)
    return read_result(tmp_path / "result.fits", **KIND)


@pytest.mark.parametrize("size", [9, 600])
def test_maps_read_back_equal_and_open_in_sunpy(size, cards, tmp_path):
    noise = np.random.default_rng(0).random((size, size + 1))
    sparse = np.where(noise > 0.97, noise, np.nan)
    arrays = {"mask": noise > 0.97, "half": noise.astype("f2"), "sparse": sparse.astype("f4"), "double": sparse}
    arrays |= {kind: (np.iinfo(kind).max * np.nan_to_num(sparse)).astype(kind) for kind in ("i4", "u2", "i1", "u4")}
    maps = {name: as_map(cards, data) for name, data in arrays.items()}
    maps["half"].mask = noise < 0.1
    stored = round_trip(tmp_path, maps=maps, arrays={"weights": noise[:3, :3]}, tables={"rows": QTable({"a": [1]})})
    for (name, smap), plain in zip(maps.items(), sunpy.map.Map(tmp_path / "result.fits"), strict=True):
        assert_array_equal(stored.maps[name].data, smap.data, strict=True)
        assert_array_equal(stored.maps[name].mask, smap.mask)
        assert dict(stored.maps[name].meta) == dict(smap.meta)
        assert_array_equal(plain.data, smap.data)
        assert plain.unit == u.AA
    with fits.open(tmp_path / "result.fits", disable_image_compression=True, do_not_scale_image_data=True) as hdus:
        assert {(hdu.verify_checksum(), hdu.verify_datasum()) for hdu in hdus} == {(1, 1)}


def test_sparse_maps_take_little_room(cards, tmp_path):
    data = np.full((600, 600), np.nan, np.float32)
    data[::40] = 1
    round_trip(tmp_path, maps={"angle": as_map(cards, data), "labels": as_map(cards, (data == 1).astype("i4"))})
    assert (tmp_path / "result.fits").stat().st_size < data.nbytes / 10


def test_a_bare_grid_stays_bare(cards, tmp_path):
    del cards["DATE-OBS"]
    grid = SkyGrid.from_map(round_trip(tmp_path, maps={"a": as_map(cards, np.ones((4, 4)))}).maps["a"])
    assert (grid.has_pointing, grid.has_date) == (False, False)


@pytest.mark.parametrize(
    ("cmap", "norm"),
    [
        (colors.ListedColormap(["red", "blue"], "own").with_extremes(under="k"), colors.Normalize(1, 4)),
        (mpl.colormaps["twilight"].with_extremes(bad="0.3"), colors.Normalize(0, 180)),
        ("RdBu_r", colors.CenteredNorm(halfrange=np.float32(5))),
    ],
)
def test_maps_keep_their_colours(cmap, norm, cards, tmp_path):
    smap = as_map(cards, np.array([[0.5, 1.5], [3, np.nan]]), cmap=cmap, norm=norm)
    stored = round_trip(tmp_path, maps={"a": smap}).maps["a"]
    assert_allclose(*(each.plot().to_rgba(smap.data) for each in (stored, smap)))


def test_a_norm_that_version_1_stored_still_opens():
    assert decode_style({"norm": ["LogNorm", {"vmin": 0.1, "vmax": 10}]})["norm"](1) == pytest.approx(0.5)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_tables_read_back_equal(rows, cards, tmp_path):
    table = QTable(meta={"window": [1.5, 2]})
    table["label"] = np.array([1, 2], np.int32)
    table["position"] = SkyGrid.from_header(cards, (4, 4)).pixel_to_world([0, np.nan], [2, 3])
    table["curvature"] = np.array([1, np.nan], "f4") / u.arcsec
    table["profile"] = np.ones((2, 3)) * u.DN
    table["cut"], table["note"], table["step"] = [True, False], [TEXT, ""], np.array([-1, 1], np.int8)
    table["time"] = Time(["2020-01-01T00:00:00.123", "2020-01-02"])
    table["parent"] = MaskedColumn([1, 2], mask=[True, False])
    table["curvature"].info.description, table["curvature"].info.format = TEXT, ".2f"
    table = table[:rows]
    stored = round_trip(tmp_path, tables={"catalog": table}).tables["catalog"]
    assert (stored.colnames, stored.meta, stored.pformat()) == (table.colnames, table.meta, table.pformat())
    assert stored["curvature"].info.description == TEXT
    assert stored["position"].is_equivalent_frame(table["position"])
    for name in ("label", "curvature", "profile", "cut", "note", "step"):
        assert_array_equal(stored[name], table[name], strict=True)
    assert (
        QTable.read(tmp_path / "result.fits", hdu="catalog", unit_parse_strict="silent")["position_Tx"].unit == "arcsec"
    )


def test_arrays_and_attributes(tmp_path):
    arrays = {"weights": np.arange(24, dtype="f4").reshape(2, 3, 4), "none": np.empty((0, 3)), "one": np.array(2)}
    attributes = {"model": TEXT, "seed": np.int64(3), "window": None}
    stored = round_trip(tmp_path, arrays=arrays | {"grid": [1, 2] * u.AA}, attributes=attributes)
    assert stored.attributes == attributes
    assert stored.arrays["grid"].unit == u.AA
    for name, array in arrays.items():
        assert_array_equal(stored.arrays[name], array, strict=True)


def test_foreign_and_newer_files(tmp_path):
    round_trip(tmp_path)
    fits.writeto(tmp_path / "image.fits", np.ones((3, 3)))
    with pytest.raises(ValueError, match="not a sunkit_fibril result"):
        read_result(tmp_path / "image.fits", **KIND)
    with pytest.raises(ValueError, match="'example' result, not a 'fit'"):
        read_result(tmp_path / "result.fits", kind="fit", version=2)
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        read_result(tmp_path / "result.fits", kind="example", version=1)


def test_a_file_cut_anywhere_is_refused(cards, tmp_path):
    round_trip(tmp_path, maps={"a": as_map(cards, np.ones((40, 40)))}, arrays={"b": np.ones(5)})
    content = (tmp_path / "result.fits").read_bytes()
    for length in [*range(0, len(content) - 2880, 1440), len(content) - 2870]:
        (tmp_path / "cut.fits").write_bytes(content[:length])
        with pytest.raises(OSError, match=r"truncated|empty"):
            read_result(tmp_path / "cut.fits", **KIND)


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(TypeError, match="attribute"):
        round_trip(tmp_path, attributes={"bad": object()})
    assert not list(tmp_path.iterdir())


def test_a_flipped_bit_is_refused_or_changes_nothing(cards, tmp_path):
    labels = as_map(cards, np.eye(300, dtype="i4"))
    round_trip(tmp_path, maps={"a": as_map(cards, np.ones((9, 9))), "labels": labels}, arrays={"b": np.ones(5)})
    whole = read_result(tmp_path / "result.fits", **KIND)
    content = (tmp_path / "result.fits").read_bytes()

    @settings(max_examples=80)
    @given(st.integers(0, len(content) - 1), st.integers(0, 7))
    def check(place, bit):
        (tmp_path / "flipped.fits").write_bytes(
            content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]
        )
        try:
            read = read_result(tmp_path / "flipped.fits", **KIND)
        except (OSError, ValueError) as error:
            assert "flipped.fits" in str(error)  # noqa: PT017
            return
        # astropy does not sum the padding that follows a header or its data.
        assert content[place] in b"\0 " or b"CHECKSUM" in content[place - 8 : place + 8]
        assert_array_equal(read.arrays["b"], whole.arrays["b"])
        for name, smap in whole.maps.items():
            assert_array_equal(read.maps[name].data, smap.data)
            assert dict(read.maps[name].meta) == dict(smap.meta)

    check()


def test_equal_results_are_equal_files_and_may_be_zipped_or_extended(tmp_path):
    for name in ("a.fits", "b.fits", "c.fits.gz"):
        write_result(tmp_path / name, **KIND, arrays={"b": np.ones(5)})
    assert (tmp_path / "a.fits").read_bytes() == (tmp_path / "b.fits").read_bytes()
    fits.append(tmp_path / "b.fits", np.arange(7))
    for name in ("b.fits", "c.fits.gz"):
        assert_array_equal(read_result(tmp_path / name, **KIND).arrays["b"], np.ones(5))


def test_threads_that_share_arrays_write_the_files_of_a_serial_write(cards, tmp_path):
    noise = np.random.default_rng(0).random((400, 400))
    maps = {"dense": as_map(cards, noise), "sparse": as_map(cards, np.where(noise > 0.995, noise, np.nan))}

    def write(name):
        write_result(tmp_path / f"{name}.fits", **KIND, maps=maps, arrays={"rows": noise[:99]})
        maps["dense"].save(tmp_path / f"{name}.map.fits")
        return [(tmp_path / f"{name}{suffix}").read_bytes() for suffix in (".fits", ".map.fits")]

    serial = write("serial")
    with ThreadPoolExecutor(4) as pool:
        assert all(files == serial for files in pool.map(write, range(16)))
    with fits.open(tmp_path / "serial.fits", disable_image_compression=True) as hdus:
        assert not any(tile[4:8].any() for tile in hdus["sparse"].data["COMPRESSED_DATA"]), "gzip has kept the time"


def test_threads_leave_the_warning_filters_alone(cards, tmp_path):
    def work(number):
        (folder := tmp_path / str(number)).mkdir()
        # A few are large enough to be compressed.
        smap = as_map(cards | {"CRVAL1": number}, np.zeros((300, 300) if number < 4 else (4, 4)))
        return round_trip(folder, maps={"a": smap}, tables={"rows": QTable({"a": [1] * u.arcsec})}).maps["a"].wcs

    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))
        assert warnings.filters == before
        with ignoring(module="PIL"):
            warnings.warn_explicit("ignored", UserWarning, "Image.py", 1, module="PIL.Image")
            assert isinstance(pool.submit(warn, "but not ours").exception(), SunkitFibrilWarning)
