"""Batch and online training of a self-organizing map on normalised spectra (channel, spectrum)."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.threads import spans, thread_map
from sunkit_fibril.spectra.som import kernels
from sunkit_fibril.spectra.som.lattice import Shape, lateral_squares
from sunkit_fibril.spectra.som.options import BATCH_EPOCHS, Options

# The shares of the first BATCH_EPOCHS that order the lattice and that let it settle. All the rest refine it.
_ORDERING, _SETTLING = 0.35, 0.55
# Widths of the zone in which nodes share a spectrum, in squared node spacings.
_FIRST_MARGIN, _LAST_MARGIN = 3.0, 0.5
_LAST_SIGMA, _LAST_ONLINE_SIGMA, _LAST_ETA = 0.35, 0.2, 0.002
# A node with less than this share of the mean count has strayed.
_STRAY_SHARE = 0.05
# Multiply-adds that are worth handing to a thread.
_WORK_OF_A_PART = 2**23


def order_lattice(sample: np.ndarray, shape: Shape, weights: np.ndarray, epochs: int) -> tuple[np.ndarray, int]:
    """
    Order the lattice and let it settle. Return the nodes, and how many of the ``epochs`` are left to refine them.

    Neighbouring classes share the spectra near their border. Otherwise noise flips those spectra to and fro, and the
    epochs magnify that into different classes.
    """
    ordering, settling = (int(share * min(epochs, BATCH_EPOCHS)) for share in (_ORDERING, _SETTLING))
    first_sigma = max(max(shape) / 4, 2 * _LAST_SIGMA)
    held = ordering // 3
    sigmas = [*[first_sigma] * held, *np.geomspace(first_sigma, _LAST_SIGMA, ordering - held), *[0] * settling]
    margins = [*[_FIRST_MARGIN] * ordering, *np.geomspace(_FIRST_MARGIN, _LAST_MARGIN, settling)]
    parts = [kernels.pack_spectra(part) for part in _split(sample, len(weights))]
    counts = np.ones(len(weights))
    with progress_bar(len(sigmas), "Ordering the SOM", unit="epoch") as bar:
        for sigma, margin in zip(sigmas, margins, strict=True):
            squares = squared_distances(weights)
            totals = _share(parts, weights, margin * _squared_spacing(squares, counts))
            counts = totals[:, -1]
            totals = _spread(totals, shape, sigma) if sigma else _draw_in_strays(totals, weights, squares)
            weights = _means(totals, weights)
            bar.update()
    return weights, epochs - len(sigmas)


def refine(sample: np.ndarray, weights: np.ndarray, epochs: int) -> np.ndarray:
    """Move each node to the mean of the spectra that it wins, ``epochs`` times (Lloyd's algorithm)."""
    parts = [np.ascontiguousarray(part) for part in _split(sample, len(weights))]
    winners, totals = [np.empty(0, np.int32)] * len(parts), np.zeros((len(weights), len(sample) + 1))

    def reassign(nodes: np.ndarray, index: int) -> np.ndarray:
        """Return the change in each node's sum and count. After the first epoch, few spectra change node."""
        before, after = winners[index], kernels.nearest_nodes(parts[index], nodes)
        winners[index] = after
        if not before.size:
            return kernels.sum_members(parts[index], after, len(nodes))
        spectra = parts[index].take(moved := np.flatnonzero(before != after), axis=1)
        return np.subtract(*(kernels.sum_members(spectra, each[moved], len(nodes)) for each in (after, before)))

    with progress_bar(epochs, "Refining the SOM", unit="epoch") as bar:
        for _ in range(epochs):
            totals += sum(thread_map(partial(reassign, weights), range(len(parts))))
            weights = _means(totals, weights)
            bar.update()
    return weights


def train_online(
    sample: np.ndarray, shape: Shape, weights: np.ndarray, options: Options, rng: Any, sigma_0: float, eta_0: float
) -> np.ndarray:
    """Present every spectrum once an epoch, in random order, and adapt the nodes after each (equations 2 to 5)."""
    spectra, lateral, weights = np.ascontiguousarray(sample.T), lateral_squares(shape), weights.copy()
    epochs, sigma_0, eta_0 = options.epoch_count, options.sigma_0 or sigma_0, options.eta_0 or eta_0
    tau_0 = options.tau_0 or epochs * len(spectra) / max(np.log(sigma_0 / _LAST_ONLINE_SIGMA), 0.1)
    tau_n = options.tau_n or epochs * len(spectra) / max(np.log(eta_0 / _LAST_ETA), 0.1)
    with progress_bar(epochs, "Training the SOM", unit="epoch") as bar, np.errstate(under="ignore"):
        for epoch in range(epochs):
            time = np.arange(len(spectra)) + epoch * len(spectra)
            sigma, eta = sigma_0 * np.exp(-time / tau_0), eta_0 * np.exp(-time / tau_n)
            kernels.present_spectra(spectra[rng.permutation(len(spectra))], lateral, sigma, eta, weights)
            bar.update()
    return weights


def squared_distances(weights: np.ndarray) -> np.ndarray:
    """Return the squared distance between each pair of nodes, with infinity on the diagonal."""
    squares = cdist(weights, weights, "sqeuclidean")
    squares.flat[:: len(weights) + 1] = np.inf
    return squares


def _split(sample: np.ndarray, nodes: int) -> list[np.ndarray]:
    """Cut a sample into parts for threads. Their number follows from the work alone, so that sums do too."""
    parts, count = 2 ** int(np.log2(np.clip(sample.size * nodes / _WORK_OF_A_PART, 1, 16))), sample.shape[1]
    return [sample[:, span] for span in spans(count, -(-count // parts))]


def _share(parts: list[np.ndarray], weights: np.ndarray, margin: float) -> np.ndarray:
    """Return each node's sum of spectra and their count, given `pack_spectra` of each part of a sample."""
    packed = kernels.pack_nodes(weights)

    def add_up(tiles: np.ndarray) -> np.ndarray:
        totals = np.zeros(packed.shape)
        kernels.share_spectra(tiles, packed, np.float32(margin), totals)
        return totals

    return np.sum(thread_map(add_up, parts), axis=0)[: len(weights), : weights.shape[1] + 1]


def _squared_spacing(squares: np.ndarray, counts: np.ndarray) -> float:
    """Return the squared distance from a typical spectrum's node to the node next to that."""
    nearest = np.minimum(np.maximum(squares.min(axis=1), 1e-6), 1e6)
    return np.exp((counts * np.log(nearest)).sum() / counts.sum())


def _draw_in_strays(totals: np.ndarray, weights: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Pull the nodes that ordering left between groups of spectra halfway towards the nearest busy node."""
    counts = totals[:, -1]
    lacking = _STRAY_SHARE * counts.sum() / len(counts) - counts
    if lacking.max() <= 0:
        return totals
    halfway = (weights + weights[np.where(lacking > 0, np.inf, squares).argmin(axis=1)]) / 2
    return totals + lacking.clip(0)[:, None] * np.column_stack([halfway, np.ones(len(weights))])


def _spread(totals: np.ndarray, shape: Shape, sigma: float) -> np.ndarray:
    """Weight the totals by the neighbourhood of equation 3, which is a product of one Gaussian for each side."""
    steps = np.arange(max(shape))
    gaussian = np.exp((steps[:, None] - steps) ** 2 / (-2 * sigma**2))
    down, right = (gaussian[:side, :side] for side in shape)
    return (right @ (down @ totals.reshape(shape[0], -1)).reshape(*shape, -1)).reshape(totals.shape)


def _means(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Divide sums by counts. A node that has won nothing stays where it is."""
    return np.divide(totals[:, :-1], totals[:, -1:], out=weights.copy(), where=totals[:, -1:] > 1e-9)
