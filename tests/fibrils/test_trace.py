"""The default call, on scenes whose answer is known."""

import astropy.units as u
import numpy as np
import pytest
import sunpy.map
from scipy import ndimage
from scipy.spatial import KDTree

import sunkit_fibril as sf
from sunkit_fibril.fibrils.metrics import angle_difference, centre_line_scores, fcfp, thicken

ARCSEC = u.arcsec / u.pix
MAPS = ("mask", "labels", "probability", "aleatoric", "epistemic", "orientation", "orientation_error", "image")


def against_truth(tracing, scene):
    """Return the share of true points found, and each mask pixel's angle error and offset."""
    truth = np.column_stack([scene.points["x"].value, scene.points["y"].value])
    found = np.argwhere(tracing.mask.data)[:, ::-1]
    reach = 1.5 * max(1, (0.1 * ARCSEC / min(scene.image.scale)).decompose().value)
    distance, nearest = KDTree(truth).query(found)
    angles = tracing.orientation.data[found[:, 1], found[:, 0]] * u.deg
    errors = angle_difference(angles, scene.points["orientation"][nearest]).value
    near = distance < reach
    return np.mean(KDTree(found).query(truth)[0] < reach), errors[near], (found - truth[nearest])[near]


def turned(degrees):
    angle = np.radians(degrees)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize(
    "matrix",
    [np.eye(2), turned(33), turned(110) @ np.diag([-1, 1]), turned(-20) @ np.diag([1, 1.5]), np.eye(2) / 3],
    ids=["plain", "rotated", "mirrored", "oblong", "fine"],
)
def test_ridges_are_found_with_their_angles_and_lengths_on_the_sky(scene, matrix):
    observed = scene.observe(scale=0.1 * matrix * ARCSEC)
    tracing = sf.trace_fibrils(observed.image)
    found, errors, offsets = against_truth(tracing, observed)
    assert tracing.mask.data.shape == observed.image.data.shape
    assert found > 0.95
    assert np.median(errors) < 1
    assert np.percentile(errors, 99) < 6
    assert np.abs(offsets.mean(axis=0)).max() < 0.1
    assert u.isclose(np.median(tracing.catalog["width"]), np.median(scene.points["width"]), rtol=0.15)
    assert len(tracing.catalog) == len(np.unique(observed.points["label"]))


def test_the_maps_agree_with_each_other(tracing, scene):
    mask, labels, probability = tracing.mask.data > 0, tracing.labels.data, tracing.probability.data
    assert np.array_equal(mask, labels > 0)
    assert np.array_equal(mask, np.isfinite(tracing.orientation.data))
    assert np.array_equal(mask, tracing.orientation_error.data > 0)
    assert np.array_equal(np.unique(labels[mask]), tracing.catalog["label"])
    np.testing.assert_allclose(
        tracing.aleatoric.data + tracing.epistemic.data, probability * (1 - probability), atol=1e-6
    )
    assert tracing.epistemic.data.max() > 1e-3
    for name in MAPS:
        smap = getattr(tracing, name)
        assert smap.top_right_coord.separation(scene.image.top_right_coord) < 1e-6 * u.arcsec
        assert smap.meta["samples"] == 50
        assert smap.meta["model"].startswith("default-")


def test_in_a_crowded_scene_each_fibril_is_one_thin_connected_line():
    labels = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(200, 200)).image).labels.data
    mask = labels > 0
    assert not (mask[1:, 1:] & mask[:-1, 1:] & mask[1:, :-1] & mask[:-1, :-1]).any()
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        line = labels[box] == label
        assert line.sum() >= 5
        assert ndimage.label(line, np.ones((3, 3)))[1] == 1


@pytest.mark.parametrize("fwhm", [3, 5, 8])
def test_the_catalog_of_an_arc(trace_array, ridge, fwhm):
    angles = np.radians(np.linspace(-50, 50, 200))
    image = 200 * (1 - 0.3 * ridge((128, 128), 20 + 60 * np.cos(angles), 64 + 60 * np.sin(angles), fwhm))
    tracing = trace_array(image + np.arange(128) * 0.05)
    (row,) = tracing.catalog
    assert row["length"].to_value(u.arcsec) == pytest.approx(6 * np.radians(100), rel=0.05)
    assert row["width"].to_value(u.arcsec) == pytest.approx(fwhm / 10, rel=0.04)
    assert row["contrast"].value == pytest.approx(0.3, rel=0.05)
    assert row["curvature"].to_value(1 / u.arcsec) == pytest.approx(1 / 6, rel=0.1)
    assert angle_difference(row["orientation"], 90 * u.deg) < 1 * u.deg
    assert np.allclose(u.Quantity(tracing.mask.world_to_pixel(row["position"])).value, [80, 64], atol=1)
    assert not row["cut_by_edge"]
    curve = tracing.curve(1)
    steps = curve[1:].separation(curve[:-1])
    assert u.allclose(steps, steps.mean(), rtol=0.01)
    assert u.isclose(steps.sum(), row["length"], rtol=0.001)


def test_a_slight_curvature_is_measured_though_the_curve_is_straight(trace_array, ridge):
    x = np.linspace(20, 70, 50)
    image = 1 - 0.3 * ridge((64, 96), x, 20 + 0.3 * x + (x - 45) ** 2 / 6000)
    tracing = trace_array(image + np.random.default_rng(0).normal(0, 0.001, image.shape))
    assert np.ptp(tracing.points["orientation"]) < 1e-6 * u.deg
    for each in (tracing, tracing.split(1, at=tracing.catalog["position"][0])):
        assert np.all((each.catalog["curvature"].value > 0.001) & (each.catalog["curvature"].value < 0.006))


def test_crossing_ridges_keep_their_own_angles(trace_array, ridge):
    depth = np.maximum(ridge((128, 128), [14, 114], [64, 64]), ridge((128, 128), [39, 89], [20.7, 107.3]))
    tracing = trace_array(1 - 0.3 * depth)
    assert 2 <= len(tracing.catalog) <= 4
    assert tracing.catalog["length"].max() > 9.5 * u.arcsec
    angles = tracing.orientation.data[tracing.mask.data > 0] * u.deg
    errors = np.minimum(angle_difference(angles, 0 * u.deg), angle_difference(angles, 60 * u.deg))
    assert np.percentile(errors, 95) < 5 * u.deg


def test_a_fibril_that_leaves_the_frame_or_the_valid_pixels_is_flagged(trace_array, ridge):
    depth = sum(ridge((120, 120), x, [y, y + 5]) for x, y in (([-9, 60], 20), ([30, 80], 55), ([30, 118], 90)))
    image = 1 - 0.3 * depth
    image[70:, 100:] = np.nan
    catalog = trace_array(image).catalog
    catalog.sort("y")
    assert list(catalog["cut_by_edge"]) == [True, False, True]


def test_bright_fibrils_are_dark_ones_inverted(scene, tracing, trace_array):
    bright = trace_array(2 * scene.image.data.max() - scene.image.data, polarity="bright")
    assert fcfp(bright.mask.data, tracing.mask.data) > 0.995
    assert (bright.catalog["contrast"] > 0).all()


@pytest.fixture(scope="module")
def counted(scene, trace_array):
    return trace_array(np.round(scene.image.data[:128, :128] / scene.image.data.mean() * 1000).astype(float))


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: data.astype(">i2"),
        lambda data: data.astype("u2") * 7 + 900,
        lambda data: data * 1e-20,
        lambda data: data * 1e-3 + 1e6,
        lambda data: (data - 5000).astype(">f4"),
    ],
    ids=["big-endian", "unsigned", "tiny", "faint", "negative"],
)
def test_gain_offset_and_type_do_not_matter(counted, trace_array, convert):
    assert np.array_equal(trace_array(convert(counted.image.data.astype(float))).labels.data, counted.labels.data)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e9])
def test_one_bad_pixel_on_a_fibril_changes_next_to_nothing(scene, tracing, trace_array, value):
    pixel = tuple(np.argwhere(tracing.labels.data == 2)[10])
    data = scene.image.data.copy()
    data[pixel] = value
    spoilt = trace_array(data)
    assert len(spoilt.catalog) == len(tracing.catalog)
    assert (spoilt.mask.data != tracing.mask.data).sum() <= 7
    assert np.isnan(spoilt.probability.data).sum() == (not np.isfinite(value))
    assert u.allclose(spoilt.catalog["width"], tracing.catalog["width"], rtol=0.03)


@pytest.mark.parametrize("sigma", [0, 1, 2, 4])
def test_noise_is_not_traced(trace_array, sigma):
    noise = ndimage.gaussian_filter(np.random.default_rng(sigma).standard_normal((512, 512)), sigma)
    assert trace_array(noise).mask.data.mean() < 1e-3


def featureless_images():
    y, x = np.indices((160, 160))
    noise = np.random.default_rng(0).normal(0, 1, x.shape)
    field = np.hypot(x - 79.5, y - 79.5) < 70
    return {
        "flat": np.full(x.shape, 5.0),
        "zero": np.zeros(x.shape),
        "ramp": 0.37 * x + 0.11 * y,
        "8-bit ramp": (0.13 * x + 0.05 * y).astype("u1"),
        "flat field": 100.0 * field,
        "padded field": (100 + noise) * field,
        "bright padding": np.where(field, 100 + noise, 255),
        "noisy surround": 100 * field + noise,
        "soft stop": ndimage.gaussian_filter(100.0 * field, 2) + noise / 5,
        "NaN surround": np.where(field, 100 + 0.3 * x + noise, np.nan),
    }


@pytest.mark.parametrize("name", featureless_images())
def test_edges_and_gradients_are_not_fibrils(trace_array, name):
    tracing = trace_array(featureless_images()[name])
    assert len(tracing.catalog) == 0
    assert not tracing.mask.data.any()
    assert tracing.catalog["length"].unit == u.arcsec


def test_a_call_repeats_exactly_and_changes_nothing(scene, tracing):
    import torch

    before, state, threads = scene.image.data.copy(), torch.get_rng_state(), torch.get_num_threads()
    assert np.array_equal(sf.trace_fibrils(scene.image).epistemic.data, tracing.epistemic.data)
    assert not np.array_equal(sf.trace_fibrils(scene.image, rng=1).epistemic.data, tracing.epistemic.data)
    assert np.array_equal(scene.image.data, before)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_one_sample_has_no_epistemic_uncertainty(scene):
    assert sf.trace_fibrils(scene.image, samples=1).epistemic.data.max() < 1e-6


def test_the_threshold_method_finds_ridges_but_gives_no_uncertainty():
    scene = sf.data.simulate_fibrils(shape=(160, 160), rng=1)
    tracing = sf.trace_fibrils(scene.image, method="threshold")
    assert centre_line_scores(tracing.mask, scene.labels).f1 > 0.7
    assert np.isnan(tracing.epistemic.data).all()
    assert np.isnan(tracing.aleatoric.data).all()


@pytest.mark.parametrize("fit", ["polynomial", "quadratic"])
def test_the_published_fits_follow_a_shallow_arc_but_not_a_hook(trace_array, ridge, fit):
    def errors(first, last):
        angles = np.radians(np.linspace(first, last, 200))
        image = 1 - 0.3 * ridge((128, 128), 64 + 40 * np.cos(angles), 64 + 40 * np.sin(angles))
        tracing = trace_array(image, orientation_fit=fit)
        y, x = np.nonzero(tracing.mask.data)
        truth = np.arctan2(y - 64, x - 64) * u.rad + 90 * u.deg
        return np.median(angle_difference(tracing.orientation.data[y, x] * u.deg, truth).value)

    assert errors(55, 125) < 4
    assert errors(-80, 80) > 20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"samples": 0}, "samples is 0"),
        ({"samples": 2.5}, "samples is 2.5"),
        ({"polarity": "black"}, "polarity is 'black'"),
        ({"method": "jing"}, "method is 'jing'"),
        ({"threshold": 50}, "threshold is 50"),
        ({"orientation_fit": "spline"}, "orientation_fit is 'spline'"),
        ({"device": "cuda:99"}, "device is 'cuda:99'"),
        ({"method": "threshold", "model": "mine.safetensors"}, "uses no model"),
    ],
)
def test_bad_options_are_named(scene, options, words):
    with pytest.raises(ValueError, match=words):
        sf.trace_fibrils(scene.image, **options)


def test_bad_images_are_named(trace_array):
    with pytest.raises(TypeError, match="make_map"):
        sf.trace_fibrils(np.ones((64, 64)))
    with pytest.raises(TypeError, match=r"cube|Cube"):
        sf.trace_fibrils(sf.data.simulate_scan(shape=(20, 20)).cube)
    with pytest.raises(ValueError, match="NaN"):
        trace_array(np.full((64, 64), np.nan))
    with pytest.raises(ValueError, match="too small"):
        trace_array(np.eye(8))
    with pytest.raises(ValueError, match="check the scale"):
        trace_array(np.eye(64), scale=0.001, method="fibrilnet")


@pytest.mark.parametrize("empty", [False, True])
def test_a_result_reads_back_equal_and_opens_in_sunpy(tracing, trace_array, tmp_path, empty):
    tracing = trace_array(np.ones((32, 32))) if empty else tracing
    tracing.write(tmp_path / "result.fits")
    stored = sf.FibrilTracing.read(tmp_path / "result.fits")
    for name, plain in zip(MAPS, sunpy.map.Map(tmp_path / "result.fits"), strict=True):
        np.testing.assert_array_equal(getattr(stored, name).data, getattr(tracing, name).data, strict=True)
        np.testing.assert_array_equal(plain.data, getattr(tracing, name).data)
    assert stored.catalog.colnames == tracing.catalog.colnames
    assert np.array_equal(stored.points["x"], tracing.points["x"])
    assert u.allclose(stored.catalog["position"].Tx, tracing.catalog["position"].Tx)
    with pytest.raises(FileExistsError):
        tracing.write(tmp_path / "result.fits")
    with pytest.raises(ValueError, match="label is 0"):
        stored.curve(0)
    assert len(stored.plot().axes) == 2


def test_the_papers_image_is_traced_better_than_by_the_released_mask(real_data):
    tracing, label = sf.trace_fibrils(sf.data.gst_image(), method="fibrilnet"), sf.data.gst_label()
    marked = thicken(tracing.probability.data >= 0.5, origin="lower")
    released = sf.read_map(real_data / "gst/test/published_mask/har000_20170713_201558.png", scale=0.1 * ARCSEC)
    assert fcfp(marked, label.data) > max(fcfp(released.data, label.data), 0.804) + 0.04
    assert tracing.epistemic.data.max() > 0.01
