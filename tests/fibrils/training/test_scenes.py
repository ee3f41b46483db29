import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sunkit_fibril as sf
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.data.simulate.layers import summed_depth
from sunkit_fibril.fibrils.network.views import ANGLE, OFFSET, PRESENCE, WIDTH, View
from sunkit_fibril.fibrils.training.batches import Batches
from sunkit_fibril.fibrils.training.data import make_frames
from sunkit_fibril.fibrils.training.truth import Scene, truth_of, view_targets


def straight(angle, width=5.0):
    points = 50 + 50j + np.arange(-40, 41) * np.exp(1j * angle)
    return Curves.single(points, width=np.full(81, width), depth=np.full(81, 0.3), fade=np.ones(81))


@given(st.floats(0, np.pi), st.floats(2, 12))
@settings(max_examples=20)
def test_a_drawn_fibril_has_its_depth_and_width(angle, width):
    depth = summed_depth(straight(angle, width), (100, 100))
    y, x = np.indices(depth.shape)
    turned = (x + 1j * y - (50 + 50j)) * np.exp(-1j * angle)
    middle = np.abs(turned.real) < 20
    np.testing.assert_allclose(
        depth[middle], 0.3 * np.exp(-4 * np.log(2) * (turned.imag[middle] / width) ** 2), atol=0.003
    )


@given(st.floats(0, 2 * np.pi), st.floats(-0.4, 0.4), st.sampled_from([1j, -1j]))
@settings(max_examples=20)
def test_targets_point_to_the_centre_line(angle, aside, left):
    along = complex(np.exp(1j * angle))
    view = View(50 + 50j - 24 * along - 20 * along * left, along, along * left, 20, 12)
    layer = straight(angle + aside)
    depth = summed_depth(layer, (100, 100))
    scene = Scene(-depth, depth, np.ones((100, 100), bool), truth_of(layer), None, 1.0)
    targets = view_targets(scene, view)
    marked = (targets[..., PRESENCE, :] == 1).all(axis=-1)
    on_line = (view.centres() + view.across * targets[..., OFFSET, 0])[marked]
    assert marked.any(axis=0).all()
    assert np.abs(((on_line - (50 + 50j)) * np.exp(-1j * (angle + aside))).imag).max() < 1e-3
    np.testing.assert_allclose(targets[marked, ANGLE, 0], aside * left.imag, atol=1e-4)
    assert np.exp(targets[marked, WIDTH, 0]) == pytest.approx(5.17, abs=0.01)


def test_batches_are_finite_and_depend_on_the_step_alone():
    frames = make_frames([sf.data.simulate_fibrils(shape=(96, 128)).image], None, "dark")
    batches = Batches(frames, 0)
    batches(0)
    for array, again in zip(batches(1), Batches(frames, 0)(1), strict=True):
        assert np.isfinite(array).all()
        assert np.array_equal(array, again)
