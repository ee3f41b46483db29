"""The default tracer returns one curve for one fibril, however broad, faint or interrupted, and none for none."""

import astropy.units as u
import numpy as np
import pytest
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril.data.simulate.grounds import granulation, mottling
from sunkit_fibril.fibrils.network.weights import SHIPPED_WEIGHTS


def noise(shape, size=0.01):
    return np.random.default_rng(0).normal(0, size, shape)


def pixels(quantity):
    return 10 * quantity.to_value(u.arcsec)


@pytest.mark.parametrize("fwhm", [2.5, 6, 12, 20, 40])
def test_a_fibril_of_any_width_has_one_spine_and_its_width(trace_array, ridge, fwhm):
    side = int(80 + 8 * fwhm)
    x = np.linspace(0.15, 0.85, 50) * side
    y = 0.3 * side + 0.3 * x + 0.3 * (x - side / 2) ** 2 / side
    tracing = trace_array(1 - 0.3 * ridge((side, side), x, y, fwhm) + noise((side, side)))
    (row,) = tracing.catalog
    (drawn,) = tracing[:0].add(tracing.curve(1)).catalog
    assert pixels(u.Quantity([row["width"], drawn["width"]])) == pytest.approx([fwhm, fwhm], rel=0.08)
    assert pixels(row["length"]) == pytest.approx(np.hypot(np.diff(x), np.diff(y)).sum(), abs=4 + fwhm)
    assert row["confidence"] > (0.9 if fwhm > 3 else 0.7)
    assert np.median(pixels(tracing.points["width"])) == pytest.approx(fwhm, rel=0.1)
    assert np.median(tracing.points["contrast"].value) == pytest.approx(0.3, rel=0.1)


def test_the_darkest_bundle_of_the_real_test_image_is_deep(real_data, trace_array):
    tracing = trace_array(sf.data.gst_image().data[200:500, 200:500])
    broadest = tracing.catalog[np.argsort(-tracing.catalog["width"])[:2]]
    for row in broadest:
        drawn = tracing[:0].add(tracing.curve(row["label"])).catalog[0]
        assert 0.2 < row["contrast"] < 0.4
        assert u.isclose(drawn["width"], row["width"], rtol=0.2)
        assert u.isclose(drawn["contrast"], row["contrast"], rtol=0.2)


@pytest.mark.parametrize("angle", [35, 60, 90])
def test_both_fibrils_go_through_a_crossing(trace_array, ridge, angle):
    ends = 64 + 64j + 50 * np.exp(1j * np.radians([[10], [10 + angle]])) * [-1, 1]
    depth = sum(ridge((128, 128), line.real, line.imag) for line in ends)
    tracing = trace_array(np.exp(-0.3 * depth) + noise((128, 128)))
    assert pixels(tracing.catalog["length"]) == pytest.approx([102, 102], abs=7)
    for label in tracing.catalog["label"]:
        points = tracing.points[tracing.points["label"] == label]
        assert np.hypot(points["x"].value - 64, points["y"].value - 64).min() < 1
        assert (tracing.labels.data == label).sum() > 65


def test_a_fibril_goes_through_a_gap_and_from_plage_into_the_dark(trace_array, ridge):
    x = np.arange(220)
    depth = 0.3 * ridge((96, 220), [20, 200], [30, 60]) * (1 - 0.9 * np.exp(-(((x - 70) / 4) ** 2)))
    tracing = trace_array((1.2 - np.tanh((x - 130) / 20)) * (1 - depth + noise(depth.shape)))
    assert pixels(tracing.catalog["length"]) == pytest.approx([184], abs=8)
    contrast, places = tracing.points["contrast"].value, tracing.points["x"].value
    assert contrast[np.abs(places - 70) < 6].min() < 0.8 * np.median(contrast)


def test_fibrils_in_one_line_stay_apart(trace_array, ridge):
    depth = ridge((64, 200), [15, 85], [30, 33]) + ridge((64, 200), [113, 185], [34, 37])
    assert len(trace_array(1 - 0.3 * depth + noise(depth.shape)).catalog) == 2


def test_width_follows_a_fibril_that_broadens(trace_array):
    y, x = np.indices((96, 240))
    depth = np.exp(-4 * np.log(2) * ((y - 48) / (4 + x / 24)) ** 2)
    points = trace_array(1 - 0.3 * depth + noise(depth.shape)).points
    assert set(points["label"]) == {1}
    assert np.median(np.abs(pixels(points["width"]) / (4 + points["x"].value / 24) - 1)) < 0.1


def test_a_crowded_scene_has_about_its_true_number_and_length_of_fibrils():
    scene = sf.data.simulate_fibrils(shape=(448, 448), layout="canopy")
    catalog, points = sf.trace_fibrils(scene.image).catalog, scene.points
    lengths = [np.ptp(points["distance"][points["label"] == label].value) for label in np.unique(points["label"])]
    assert len(catalog) == pytest.approx(len(lengths), rel=0.25)
    assert np.median(catalog["length"].value) == pytest.approx(np.median(lengths), rel=0.2)


@pytest.mark.parametrize("cell", [10, 18, 30])
def test_granulation_is_not_traced(trace_array, cell):
    image = 1 + 0.1 * granulation((256, 256), np.random.default_rng(cell), cell) + noise((256, 256), 0.005)
    assert trace_array(image).mask.data.mean() < 0.002
    assert trace_array(image, method="fibrilnet").mask.data.mean() > 0.002


def test_the_threshold_selects_by_confidence_which_is_low_on_mottling(trace_array, ridge):
    image = (
        1 + 0.05 * mottling((200, 200), np.random.default_rng(1), 1.5) - 0.3 * ridge((200, 200), [30, 170], [60, 120])
    )
    everything, tracing = trace_array(image, threshold=0.01).catalog, trace_array(image)
    assert len(tracing.catalog) == (everything["confidence"] >= 0.5).sum() == 1
    assert tracing.probability.data[tracing.mask.data > 0].mean() > 0.8
    assert tracing.probability.data[~ndimage.binary_dilation(tracing.mask.data > 0, iterations=2)].mean() < 0.005


def test_the_epistemic_share_rises_under_strong_fringes(trace_array):
    image = sf.data.simulate_fibrils(shape=(160, 160), layout="canopy").image.data
    y, x = np.indices(image.shape)

    def share(tracing):
        return tracing.epistemic.data.sum() / (tracing.epistemic.data + tracing.aleatoric.data).sum()

    assert share(trace_array(image * (1 + 0.4 * np.sin(x + y / 2)))) > 1.2 * share(trace_array(image))


def test_the_earlier_network_is_one_option_away(scene):
    by_method, by_model = (
        sf.trace_fibrils(scene.image, **options)
        for options in ({"method": "fibrilnet"}, {"model": SHIPPED_WEIGHTS["fibrilnet"]})
    )
    assert np.array_equal(by_method.labels.data, by_model.labels.data)
    assert by_model.mask.meta["method"] == "fibrilnet"
    assert len(by_method.catalog) == len(np.unique(scene.points["label"]))
    assert np.isnan(by_method.catalog["confidence"]).all()
    assert u.isclose(np.median(by_method.points["width"]), np.median(scene.points["width"]), rtol=0.15)
    with pytest.raises(ValueError, match="traces whole fibrils"):
        sf.trace_fibrils(scene.image, method="fibrilnet", model=SHIPPED_WEIGHTS["default"])


def test_two_fibrils_that_meet_at_a_kink_stay_two(trace_array, ridge):
    depth = np.maximum(ridge((128, 220), [20, 110], [30, 90]), ridge((128, 220), [110, 200], [90, 45]))
    assert len(trace_array(1 - 0.3 * depth + noise(depth.shape)).catalog) == 2


def test_hooks_and_s_curves_are_not_cut_at_their_bends():
    scene = sf.data.simulate_fibrils(shape=(400, 400), layout="separate", rng=4)
    assert len(sf.trace_fibrils(scene.image)) == pytest.approx(len(np.unique(scene.points["label"])), abs=1)


def test_an_umbra_is_no_fibril():
    points = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(400, 400), shear=25 * u.deg).image).points
    assert np.hypot(points["x"].value - 200, points["y"].value - 200).min() > 20
