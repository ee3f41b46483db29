import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.analysis.scans.bands import Bands
from sunkit_fibril.analysis.scans.merging import join_by_spectrum, merge

STEP = 0.1
BLUE, RED = np.eye(2, dtype=np.float32)


def piece_of(positions, width=0.5):
    tangents = np.exp(2j * np.angle(np.gradient(positions)))
    return Curves.single(positions, axis=tangents, width=np.full(len(positions), width))


def arc(start, stop, radius=2.0):
    return radius * np.exp(1j * np.arange(start, stop, STEP) / radius)


@given(order=st.permutations(range(3)), ways=st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_parts_of_a_bend_are_joined_in_any_order(order, ways):
    parts = [arc(0, 2), arc(2.3, 5), arc(4.8, 8)]
    pieces = [piece_of(parts[index][::way]) for index, way in zip(order, ways, strict=True)]
    (whole,) = join_by_spectrum(Curves.concatenate(pieces), np.transpose([BLUE] * 3), STEP)
    assert whole.lengths == pytest.approx([7.9], abs=0.1)


@pytest.mark.parametrize(
    ("second", "spectrum"),
    [
        (np.arange(3.2, 6, STEP) + 0j, RED),
        (3 + 1j * np.arange(0.2, 3, STEP), BLUE),
        (np.arange(3, 6, STEP) + 0.6j, BLUE),
    ],
    ids=["another velocity", "a corner", "a neighbour"],
)
def test_different_fibrils_stay_apart(second, spectrum):
    pieces = [piece_of(np.arange(0, 3, STEP) + 0j), piece_of(second)]
    assert len(join_by_spectrum(Curves.concatenate(pieces), np.transpose([BLUE, spectrum]), STEP)) == 2


def test_a_wing_that_a_large_flow_darkens_does_not_hide_the_fibrils_of_the_other():
    images = (1 + np.multiply.outer([-0.2, 0.2], np.tile(np.linspace(-1, 1, 300), (80, 1)))).astype(np.float32)
    images[0, 20] -= 0.1
    images[1, 60] -= 0.1
    layer = Bands(np.array([-1.0, 1]), images, True, []).layer(np.arange(2), bright=False)
    np.testing.assert_allclose((layer[40] - layer[[20, 60]])[:, 32:-32], 0.1, atol=0.01)


def test_overlapping_sightings_make_one_fibril_and_a_crossing_another():
    curves = [np.arange(0, 5, STEP) + 0j, np.arange(3, 8, STEP) + 0.05j, 2 + 1j * np.arange(-3, 3, STEP)]
    merged = merge(
        Curves.concatenate([piece_of(curve) for curve in curves]).with_properties(prominence=[3, 2, 1]), STEP
    )
    assert merged.lengths == pytest.approx([7.9, 5.9], abs=0.1)
