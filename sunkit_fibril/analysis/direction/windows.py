"""From a texture to a direction and its error, in windows whose size adapts to the signal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special
from skimage.filters import apply_hysteresis_threshold

from sunkit_fibril.analysis.direction.elongation import elongation, seeing_harmonics
from sunkit_fibril.analysis.direction.texture import ORDERS, Plane, Texture, Vectors, local_mean, smooth

# The sigmas of the Gaussian windows in cells: for the structure tensor, for long lines, and for measuring chance.
_WINDOWS, _LINE_WINDOW, _CHANCE_WINDOW = (1.0, 2.0, 4.0, 7.0), 4.0, 1.0
# In standard deviations of chance: a patch has a direction out to the first, if somewhere it reaches the second.
_LOW, _HIGH = 2.6, 4.7
# Fibrils depart from the direction of a window by about this many radians for each cell of its sigma.
_UNRESOLVED_TURN = 0.01
# A window says nothing about its centre if its evidence lies more than this many sigmas from there.
_MAX_OFFSET = 1.2


class Directions(NamedTuple):
    """The fibrils of each cell."""

    #: At twice the angle, and as long as the share of the texture that fibrils make up.
    vectors: Vectors
    #: The standard error of the angle, in radians.
    error: Plane
    #: Where the direction is beyond chance.
    significant: NDArray[np.bool_]


def find_directions(texture: Texture, foreshortening: Vectors, seeing_patch: float) -> Directions:
    """
    Average the directions of several windows, with most weight on the one that has the smallest error.

    ``foreshortening`` and ``seeing_patch`` are those of `elongation`.
    """
    line, share, line_significance = _long_lines(texture, seeing_patch)
    background = elongation(texture, line_significance, foreshortening, seeing_patch)
    significance = line_significance
    # Lines that are not beyond chance must not outweigh the structure tensor.
    noise = len(ORDERS) / (ORDERS**2).sum() / np.maximum(significance, 0.1) ** 2 + 0.05 * special.expit(
        4 * (_HIGH - significance)
    )
    estimates = [(line, share, noise + (_UNRESOLVED_TURN * _LINE_WINDOW) ** 2)]
    scatter, previous, previous_noise = chance_variance(texture.vectors, texture.weights), None, 0
    for sigma in _WINDOWS:
        weights = smooth(texture.weights, sigma) + 1e-6
        excess = smooth(texture.vectors, sigma) / weights - background
        signal = np.abs(excess) * np.sqrt(8 * np.pi * sigma**2 * weights / scatter)
        significance = np.maximum(significance, signal * _is_centred(np.abs(excess) * weights, sigma))
        direction, share = _unmix(excess, background)
        # The stronger the fibrils, the less of the texture is left to disturb them.
        noise = np.maximum(1 - share**2, 0.05) / (4 * np.maximum(signal**2 - 1, 0.1))
        variance = noise + (_UNRESOLVED_TURN * sigma) ** 2
        if previous is not None:
            # A window that departs from the last by more than their noise has taken in other fibrils.
            turn = np.angle(direction * previous.conj()) / 2
            variance += np.maximum(turn**2 - 2 * np.maximum(previous_noise - noise, 0), 0)
        previous, previous_noise = direction, noise
        estimates.append((direction, share, variance))
    directions, shares, variances = map(np.array, zip(*estimates, strict=True))
    direction, share, variance = (np.average(each, 0, variances**-2) for each in (directions, shares, variances))
    significant = apply_hysteresis_threshold(significance, _LOW, _HIGH)
    return Directions(share * np.exp(1j * np.angle(direction)), np.sqrt(variance), significant)


def chance_variance(vectors: Vectors, weights: Plane) -> float:
    """
    Return the variance that chance gives to the mean vector of an area, times the number of cells in it.

    It comes from how the direction changes between neighbouring places. That holds for granules and JPEG blocks, which
    are not Gaussian, and for sums of frames that share their mottles.
    """
    sigma, covered = _CHANCE_WINDOW, smooth(weights, _CHANCE_WINDOW)
    power = np.abs(local_mean(vectors, weights, sigma) - local_mean(vectors, weights, 2 * sigma)) ** 2 * covered
    # White noise of unit variance gives a mean power of 0.45 / (4 pi sigma**2), and mottles, which span neighbouring
    # cells, about 0.37. The median is log(2) of the mean.
    return float(np.median(power[covered >= covered.max() / 4]) / np.log(2) * 4 * np.pi * sigma**2 / 0.37) + 0.01


def _long_lines(texture: Texture, seeing_patch: float) -> tuple[Vectors, Plane, Plane]:
    """Return the direction that best fits the higher harmonics, their size, and that in units of chance."""
    weights = smooth(texture.weights, _LINE_WINDOW) + 1e-6
    harmonics, orders = smooth(texture.harmonics, _LINE_WINDOW) / weights, ORDERS[:, np.newaxis, np.newaxis]
    harmonics -= seeing_harmonics(texture, seeing_patch)
    trials = np.linspace(0, np.pi, 24, endpoint=False, dtype=np.float32)
    angle = trials[(harmonics.T @ np.exp(-1j * np.outer(ORDERS, trials)).astype(np.complex64)).real.argmax(axis=-1).T]
    turned = harmonics * np.exp(-1j * orders.astype(np.float32) * angle)
    # One step of Newton's method refines the best trial.
    angle += ((orders * turned.imag).sum(axis=0) / ((orders**2 * turned.real).sum(axis=0).clip(0) + 1e-3)).clip(
        -0.1, 0.1
    )
    # A grid, such as that of JPEG blocks, has the orders 4 and 8 alone, and an elongated mottle has little but 4.
    size = np.minimum(turned.real.mean(axis=0), 1.5 * turned.real[1]).clip(0, 1)
    chance = np.sqrt(chance_variance(texture.harmonics[1], texture.weights) / (8 * np.pi * _LINE_WINDOW**2 * weights))
    # The orders add to the evidence, but less than independent ones would.
    return np.exp(2j * angle), size, 1.3 * size / chance * _is_centred(size * weights, _LINE_WINDOW)


def _is_centred(evidence: Plane, sigma: float) -> NDArray[np.bool_]:
    return sigma * np.hypot(*np.gradient(evidence)) < _MAX_OFFSET * evidence


def _unmix(excess: Vectors, background: Vectors) -> tuple[Vectors, Plane]:
    """Solve ``background + excess = share * direction + (1 - share) * background`` for a unit ``direction``."""
    along, room = (excess * background.conj()).real, np.maximum(1 - np.abs(background) ** 2, 0.01)
    share = (along + np.sqrt(along**2 + room * np.abs(excess) ** 2)) / room + 1e-9
    return background + excess / share, np.minimum(share, 1)
