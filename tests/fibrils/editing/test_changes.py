import pickle
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril.visualization.tracing import plot_fibrils

PIXEL = 0.1 * u.arcsec
X = np.linspace(20, 140, 200)
ARC = X, 40 + 15 * np.sin((X - 20) / 120 * np.pi)


def at(tracing, x, y):
    return tracing.grid.pixel_to_world(x, y)


def pixels(tracing, label):
    return np.array(tracing.grid.world_to_pixel(tracing.curve(label)))


def assert_agrees(tracing):
    """The Maps, the catalog and the points tell one story."""
    catalog, points, labels = tracing.catalog, tracing.points, tracing.labels.data
    lines = labels > 0
    assert sorted(catalog["label"]) == list(np.unique(labels[lines])) == list(np.unique(points["label"]))
    for smap in (tracing.orientation, tracing.orientation_error):
        assert np.array_equal(np.isfinite(smap.data), lines)
    assert np.array_equal(tracing.mask.data, lines)
    assert not (lines[1:, 1:] & lines[:-1, 1:] & lines[1:, :-1] & lines[:-1, :-1]).any()
    for row in catalog:
        own = points[points["label"] == row["label"]]
        xy, (y, x) = np.column_stack([own["x"].value, own["y"].value]), np.nonzero(labels == row["label"])
        apart, nearest = KDTree(xy).query(np.column_stack([x, y]))
        assert apart.max() < 1.1
        assert (
            np.median(np.abs(axial_difference(tracing.orientation.data[y, x], own["orientation"].value[nearest]))) < 2
        )
        assert KDTree(np.argwhere(lines)[:, ::-1]).query(xy)[0].max() < 2.5
        assert own["distance"][-1] == row["length"]
        assert np.hypot(*np.diff(xy, axis=0).T).sum() * 0.1 == pytest.approx(row["length"].value, rel=0.02)
        assert np.allclose([tracing.grid.world_to_pixel(row[end]) for end in ("start", "end")], xy[[0, -1]], atol=1e-3)


@pytest.fixture(scope="module")
def found(scene):
    return sf.trace_fibrils(scene.image)


@pytest.fixture(scope="module")
def blank(ridge, trace_array):
    """No fibrils, over an image with a curved ridge 4 pixels wide and a darker straight one 9 pixels beside it."""
    image = 1 - 0.2 * ridge((100, 160), *ARC) - 0.4 * ridge((100, 160), [60, 100], [64, 64])
    return trace_array(image + np.random.default_rng(0).normal(0, 0.01, image.shape), method="threshold")[[]]


def test_rows_are_selected_as_from_a_table(found):
    catalog = found.catalog
    assert len(found) == len(catalog) > 3
    assert_agrees(found)
    for rows in (catalog["length"] > np.median(catalog["length"]), slice(None, None, -2), [2, 0], [], slice(None)):
        chosen = found[rows]
        assert list(chosen.catalog["label"]) == list(catalog["label"][rows])
        assert np.array_equal(chosen.catalog["width"], catalog["width"][rows])
        assert_agrees(chosen)
    assert np.array_equal(found[:].orientation.data, found.orientation.data, equal_nan=True)
    assert [len(each) for each in found[:2]] == [1, 1]


def test_an_edited_tracing_saves_and_serves_everywhere(found, scene, tmp_path):
    label = found.catalog["label"][row := found.catalog["length"].argmax()]
    edited = found[[row, (row + 2) % len(found)]].split(label, at=found.catalog["position"][row])
    edited = edited.add(at(found, [5, 60], [100, 190]))
    edited.catalog.sort("length")
    edited.write(tmp_path / "edited.fits")
    read = sf.FibrilTracing.read(tmp_path / "edited.fits")
    assert_agrees(read)
    assert list(read.catalog["drawn"]) == list(read.catalog["label"] == read.catalog["label"].max())
    shear = sf.shear_angle(read.orientation, *scene.magnetic_field()[:2], min_field=0 * u.G)
    by_fibril = analysis.shear_by_fibril(shear, read)
    assert list(by_fibril["pixels"]) == [np.sum(read.labels.data == each) for each in read.catalog["label"]]
    assert len(analysis.sample_map(read, scene.image)) == len(read.points)
    assert np.isfinite(analysis.dense_orientation(read.orientation, error=read.orientation_error)[0].data).any()
    axes = Figure().add_subplot(projection=read.image)
    plot_fibrils(read, np.where(read.catalog["drawn"], 1, np.nan), axes=axes)
    assert np.allclose(np.vstack(axes.collections[0].get_segments())[[0, -1]], [[5, 100], [60, 190]], atol=1e-3)
    assert sf.train([read.add(at(read, [9, 9], [9, 50]))], output=tmp_path / "m", width=2, steps=1).model.exists()


def test_the_tracing_follows_rows_removed_from_its_catalog(found):
    copy = pickle.loads(pickle.dumps(found))
    copy.catalog.remove_rows(slice(2, None))
    assert len(copy) == 2
    assert_agrees(copy)
    for change in (lambda: copy.catalog.add_row(), lambda: copy.points.remove_row(0), lambda: copy.points.sort("x")):
        with pytest.raises(ValueError, match=r"tracing\[rows\]"):
            change()


def test_split_and_join_undo_each_other(found):
    row = found.catalog[found.catalog["length"].argmax()]
    parts = found.split(row["label"], at=row["position"])
    assert_agrees(parts)
    assert u.allclose(parts.catalog["length"][-2:], row["length"] / 2, atol=PIXEL)
    whole = parts.join([row["label"], parts.catalog["label"][-1]])
    assert_agrees(whole)
    for name, tolerance in {
        "length": 1e-3,
        "orientation": 1e-2,
        "width": 0.05,
        "contrast": 0.05,
        "confidence": 1e-6,
    }.items():
        assert u.allclose(whole.catalog[name][-1], row[name], rtol=tolerance), name
    assert np.allclose(pixels(whole, row["label"])[:, [0, -1]], pixels(found, row["label"])[:, [0, -1]])


def test_join_finds_the_order_and_bridges_gaps_and_overlaps(blank):
    for ends in ([50, 20], [140, 100], [60, 104]):
        blank = blank.add(at(blank, ends, [80 + 2 * (ends[0] == 140)] * 2))
    joined = blank.join([1, 2, 3])
    assert_agrees(joined)
    assert joined.catalog["length"][0].value == pytest.approx(12, abs=0.2)
    assert joined.catalog["drawn"][0]
    with pytest.raises(ValueError, match=r"Fibril 2 ends 5.0 arcsec from fibril 1.*max_gap"):
        blank.join([1, 2])
    assert len(blank.join([1, 2], max_gap=6 * u.arcsec)) == 2


def test_a_crossing_is_closed_when_the_other_fibril_goes(blank):
    level, upright = at(blank, [20, 140], [80, 80]), at(blank, [50, 50], [60, 95])
    both = blank.add(level).add(upright)
    assert both.labels.data[80, 50] == 1
    assert np.array_equal(both[1].mask.data, blank.add(upright).mask.data)


def test_a_rough_path_snaps_to_the_nearest_ridge_and_is_measured(blank):
    rough = at(blank, [24, 60, 100, 136], [44, 55, 56, 39])
    drawn, snapped = blank.add(rough), blank.add(rough, snap=1 * u.arcsec)
    misses = [np.abs(y - np.interp(x, *ARC)) for x, y in (pixels(each, 1) for each in (drawn, snapped))]
    assert misses[0].max() > 2
    assert misses[1].max() < 0.5
    assert_agrees(snapped)
    row = snapped.catalog[0]
    assert (row["width"].value, row["contrast"].value) == pytest.approx((0.4, 0.2), rel=0.1)
    assert row["drawn"]
    assert np.isnan(row["confidence"])
    assert not row["cut_by_edge"]


def test_nothing_to_snap_to_leaves_the_path(trace_array):
    flat = trace_array(np.ones((40, 40)), method="threshold")
    assert np.allclose(pixels(flat.add(at(flat, [5, 30], [9, 9]), snap=True), 1)[1], 9, atol=1e-3)


def test_angles_are_on_the_sky_on_turned_and_oblong_pixels(blank):
    image = sf.make_map(blank.image.data, scale=[0.1, 0.2] * u.arcsec / u.pix, rotation=30 * u.deg)
    tracing = sf.trace_fibrils(image, method="threshold")[[]]
    row = tracing.add(tracing.grid.as_coordinates(np.array([-2 - 2j, 2 + 2j]))).catalog[0]
    assert (row["orientation"].value, row["length"].value) == pytest.approx((45, np.hypot(4, 4)), rel=1e-4)


def test_submap_cuts_fibrils_and_keeps_them_on_the_sky(found, blank):
    corners = at(found, 30, 40), at(found, 190, 150)
    part = found.submap(corners[0], top_right=corners[1])
    assert_agrees(part)
    assert np.array_equal(part.image.data, found.image.submap(corners[0], top_right=corners[1]).data)
    for row in part.catalog[np.isin(part.catalog["label"], found.catalog["label"])]:
        before = pixels(found, row["label"]).T
        after = np.transpose(found.grid.world_to_pixel(part.curve(row["label"])))
        assert KDTree(before).query(after)[0].max() < 0.6
        assert row["cut_by_edge"] or len(before) == len(after)
    arch = blank.add(at(blank, *ARC)).submap([0, 0] * u.pix, top_right=[130, 50] * u.pix)
    assert list(arch.catalog["label"]) == [1, 2]
    assert arch.catalog["cut_by_edge"].all()
    assert_agrees(arch)


def test_columns_of_the_user_are_kept(found, tmp_path):
    tracing = found[:2]
    tracing.catalog["speed"], tracing.catalog["note"] = [1, 2] * u.km / u.s, ["a", "b"]
    tracing.add(at(found, [5, 60], [100, 190])).write(tmp_path / "a.fits")
    catalog = sf.FibrilTracing.read(tmp_path / "a.fits").catalog
    assert list(np.isnan(catalog["speed"])) == list(catalog["note"].mask) == [False, False, True]
    assert catalog["speed"][1] == 2 * u.km / u.s


def test_a_version_1_file_gains_the_columns_and_can_be_edited():
    old = sf.FibrilTracing.read(Path(__file__).parents[2] / "io" / "version_1" / "tracing.fits")
    row = old.catalog[old.catalog["length"].argmax()]
    assert np.allclose(old.grid.world_to_pixel(row["end"]), pixels(old, row["label"])[:, -1])
    assert not old.catalog["drawn"].any()
    assert np.isfinite(old.split(row["label"], at=row["position"]).catalog["width"][-1])


@settings(max_examples=8)
@given(st.lists(st.tuples(*[st.integers(0, 159), st.integers(0, 99)] * 2), min_size=2, max_size=4), st.data())
def test_any_drawn_lines_and_selection_agree(blank, segments, data):
    for x0, y0, x1, y1 in segments:
        try:
            blank = blank.add(at(blank, [x0, x1], [y0, y1]))
        except ValueError as error:
            if "path has no" not in str(error):
                raise
    assert_agrees(blank[data.draw(st.lists(st.booleans(), min_size=len(blank), max_size=len(blank)))])


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda t: t.join([1, 999]), ValueError, "label is 999"),
        (lambda t: t.join([1, 1]), ValueError, "two different fibrils"),
        (lambda t: t[1:].split(1, at=t.catalog["position"][0]), ValueError, "label is 1,"),
        (lambda t: t.split(1, at=at(t, -50, -50)), ValueError, "arcsec from fibril 1"),
        (lambda t: t.split(1, at=t.curve(1)[1]), ValueError, "too near an end of fibril 1"),
        (lambda t: t.add(at(t, [10, 900], [10, 10])), ValueError, "path leaves the image.*column 900"),
        (lambda t: t.add(t.curve(1)), ValueError, "lies on another fibril"),
        (lambda t: t.add([[1, 2], [3, 4]]), TypeError, "path must be a SkyCoord"),
        (lambda t: t.submap([900, 900] * u.pix, top_right=[950, 950] * u.pix), ValueError, "off the image"),
        (lambda t: t["length"], TypeError, "tracing.catalog"),
        (lambda t: t[999], IndexError, "not by label.*999"),
        (np.asarray, TypeError, "not an array"),
    ],
)
def test_what_cannot_be_done_is_named(found, edit, error, message):
    with pytest.raises(error, match=message):
        edit(found)
