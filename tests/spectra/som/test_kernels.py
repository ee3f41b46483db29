import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from sunkit_fibril.spectra.som.kernels import find_winners, measure_members, pack_nodes, pack_spectra, share_spectra
from sunkit_fibril.spectra.som.options import Options
from sunkit_fibril.spectra.som.training.algorithms import refine, train_online
from sunkit_fibril.spectra.som.training.layout import orient, principal_subspace

problems = st.tuples(st.integers(1, 21), st.integers(1, 1200), st.integers(2, 19), st.integers(0, 99))


def draw(channels, count, nodes, seed):
    rng = np.random.default_rng(seed)
    sample, weights = rng.standard_normal((channels, count), np.float32), rng.standard_normal((nodes, channels))
    return sample, weights, cdist(sample.T, weights, "sqeuclidean")


@given(problems)
def test_the_two_nearest_nodes_are_found(problem):
    sample, weights, squares = draw(*problem)
    offset, factor = np.arange(len(sample), dtype=np.float32), np.full(len(sample), 2, np.float32)
    found = find_winners(sample / 2 + offset[:, None], offset, factor, pack_nodes(weights))
    np.testing.assert_allclose(np.take_along_axis(squares, found.T, 1), np.sort(squares)[:, :2], atol=1e-4)
    assert (found[0] != found[1]).all()


@given(problems)
def test_spectra_are_shared_among_the_nodes_within_the_margin(problem):
    sample, weights, squares = draw(*problem)
    packed = pack_nodes(weights)
    totals = np.zeros(packed.shape)
    share_spectra(pack_spectra(sample), packed, np.float32(2), totals)
    shares = (2 - squares + squares.min(axis=1, keepdims=True)).clip(0)
    expected = (shares / shares.sum(axis=1, keepdims=True)).T @ np.column_stack([sample.T, np.ones(len(squares))])
    np.testing.assert_allclose(totals[: len(weights), : len(sample) + 1], expected, atol=2e-3)


@given(problems)
def test_members_are_measured_from_their_node(problem):
    sample, centres, _ = draw(*problem)
    winners = np.random.default_rng(0).integers(-1, len(centres), sample.shape[1], np.int32)
    factor = np.arange(1.0, len(sample) + 1)
    distance, moments = measure_members(sample, centres, factor, winners)
    offsets, belongs = sample.T - centres[winners], winners == np.arange(len(centres))[:, None]
    expected = np.where(winners < 0, np.nan, np.linalg.norm(offsets * factor, axis=1))
    np.testing.assert_allclose(distance, expected, rtol=1e-6)
    np.testing.assert_allclose(moments[..., :-1], [belongs @ offsets, belongs @ offsets**2], atol=1e-9)
    np.testing.assert_array_equal(moments[..., -1], [belongs.sum(axis=1)] * 2)


@pytest.mark.parametrize(("strong", "kept"), [(3, 7), (12, 12), (30, 15)])
def test_the_subspace_holds_every_component_that_the_nodes_can_resolve(strong, kept):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((40, strong)))[0]
    sample = axes @ rng.standard_normal((strong, 3000)) + 0.03 * rng.standard_normal((40, 3000))
    basis = principal_subspace(sample.astype(np.float32), np.ones(40, bool), 16)
    np.testing.assert_allclose(basis @ basis.T, np.eye(kept), atol=1e-9)
    np.testing.assert_allclose(np.linalg.svd(basis @ axes)[1], 1, atol=1e-3)


def test_refining_is_lloyds_algorithm():
    sample, weights, _ = draw(5, 500, 6, 0)
    expected = weights
    for _ in range(4):
        winners = cdist(sample.T, expected).argmin(axis=1)
        expected = np.array([sample[:, winners == node].mean(axis=1) for node in range(6)])
    np.testing.assert_allclose(refine(sample, weights, 4), expected, atol=1e-6)


def test_online_training_follows_the_papers_equations():
    sample, start, _ = draw(4, 50, 6, 1)
    options = Options("online", epochs=2, sigma_0=2, tau_0=40, eta_0=0.3, tau_n=70)
    trained = train_online(sample, (2, 3), start, options, np.random.default_rng(5), 1, 1)
    rng, weights, places = np.random.default_rng(5), start.copy(), np.argwhere(np.ones((2, 3)))
    for t, spectrum in enumerate(sample.T[np.concatenate([rng.permutation(50), rng.permutation(50)])]):
        winner = np.sum((spectrum - weights) ** 2, axis=1).argmin()
        excitation = np.exp(-np.sum((places - places[winner]) ** 2, axis=1) / (2 * (2 * np.exp(-t / 40)) ** 2))
        weights += 0.3 * np.exp(-t / 70) * excitation[:, None] * (spectrum - weights)
    np.testing.assert_allclose(trained, weights, atol=1e-12)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirror", [1, -1])
def test_any_turn_of_a_lattice_is_oriented_alike(turns, mirror):
    sheet = np.moveaxis(np.indices((3, 3), dtype=float), 0, -1) + np.random.default_rng(0).normal(0, 0.2, (3, 3, 2))
    turned = np.rot90(sheet, turns)[::mirror].reshape(9, 2)
    np.testing.assert_array_equal(orient((3, 3), turned, np.eye(2)), sheet.reshape(9, 2))
