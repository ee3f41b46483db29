import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from skimage.io import imread
from sklearn.metrics import accuracy_score, f1_score, rand_score

from sunkit_fibril.data import simulate_fibrils
from sunkit_fibril.fibrils import metrics

masks = arrays(bool, (5, 6))


@pytest.fixture(scope="module")
def scene():
    return simulate_fibrils(shape=(96, 96))


@given(masks, masks)
def test_scores_match_scikit_learn(found, truth):
    flat = found.ravel(), truth.ravel()
    assert metrics.pixel_similarity(found, truth) == pytest.approx(accuracy_score(*flat))
    assert metrics.fcfp(found, truth) == pytest.approx(f1_score(*flat, zero_division=1))
    assert metrics.fdfp(found, truth) == pytest.approx(1 - f1_score(*flat, zero_division=1))
    assert metrics.rand_index(found, truth) == pytest.approx(rand_score(*flat))


def test_rand_index_of_the_papers_first_row():
    found = np.zeros((720, 720), bool)
    found.flat[: round((1 - 0.9576) * found.size)] = True
    assert metrics.rand_index(found, np.zeros_like(found)) == pytest.approx(0.9188, abs=5e-5)


def test_released_mask(real_data):
    found, truth = (
        imread(real_data / f"gst/test/{name}/har000_20170713_201558.png") for name in ("published_mask", "label")
    )
    assert metrics.fcfp(found, truth) == pytest.approx(0.768, abs=5e-4)
    assert metrics.centre_line_scores(found, truth).f1 == pytest.approx(0.926, abs=5e-4)


def test_centre_lines_allow_the_tolerance_only():
    truth, found = np.zeros((2, 12, 30), bool)
    truth[3, 5:25] = found[5, 5:25] = found[9, 5:25] = True
    assert metrics.centre_line_scores(found, truth) == (0, 0, 0)
    assert metrics.centre_line_scores(found, truth, tolerance=2 * u.pix) == pytest.approx((0.5, 1, 2 / 3))


def test_empty_masks():
    nothing, line = np.zeros((8, 8)), np.eye(8)
    assert metrics.centre_line_scores(nothing, nothing) == (1, 1, 1)
    assert metrics.centre_line_scores(nothing, line) == (1, 0, 0)
    assert metrics.centre_line_scores(line, nothing) == (0, 1, 0)


def test_missing_pixels_take_no_part():
    assert metrics.pixel_similarity([[1, np.nan, 0, 1]], np.ma.masked_equal([[1, 0, 1, 9]], 9)) == 0.5


@given(masks)
def test_thickening_round_trip(mask):
    thick = metrics.thicken(mask, origin="upper")
    assert np.array_equal(metrics.thicken(metrics.unthicken(thick, origin="upper"), origin="upper"), thick)
    assert np.array_equal(metrics.thicken(mask[::-1], origin="lower"), thick[::-1])


def test_maps_thicken_southwards(scene):
    thick = metrics.thicken(scene.labels)
    assert np.array_equal(thick.data, metrics.thicken(scene.labels.data, origin="lower"))
    assert metrics.fcfp(thick, thick) == 1


def test_angle_difference(scene):
    assert u.allclose(metrics.angle_difference([0, 10, 179] * u.deg, np.pi / 2 * u.rad), [90, 80, 89] * u.deg)
    difference = metrics.angle_difference(scene.orientation, scene.orientation)
    assert np.array_equal(difference.value == 0, scene.labels.data > 0)


def test_bad_input(scene):
    with pytest.raises(ValueError, match="origin is None"):
        metrics.thicken(np.eye(3))
    with pytest.raises(ValueError, match="Threshold it"):
        metrics.fcfp(np.eye(3) / 2, np.eye(3))
    with pytest.raises(ValueError, match="shape"):
        metrics.fcfp(np.eye(3), np.eye(4))
    with pytest.raises(ValueError, match="all are NaN"):
        metrics.fcfp(np.full((3, 3), np.nan), np.eye(3))
    with pytest.raises(ValueError, match="different grids"):
        metrics.fcfp(scene.labels, scene.observe(scale=[-0.1, 0.1] * u.arcsec / u.pix).labels)
    with pytest.raises(TypeError, match="first has the unit None"):
        metrics.angle_difference(10, 20 * u.deg)
