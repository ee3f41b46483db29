"""The direction that seeing and foreshortening give to a texture that has none on the Sun."""

import numpy as np

from sunkit_fibril._utils.arrays import bin_image, unbin_image
from sunkit_fibril.analysis.direction.texture import Plane, Texture, Vectors, local_mean, smooth

# The share of the geometrical foreshortening that a texture is taken to show, where that cannot be measured.
_USUAL_FORESHORTENING = 0.3
# Where less than this share of an area is free of long lines, the seeing is taken to be nearer to round.
_MIN_FREE_SHARE = 0.4
# Long lines are taken to be present from this many standard deviations of chance.
_LINES = 2.6
# The higher harmonics that a single exposure can owe to the seeing are at most this large.
_MAX_HARMONIC = 0.2
# The fits are made on squares of this many cells.
_BLOCK = 4


def seeing_harmonics(texture: Texture, seeing_patch: float) -> Vectors:
    """Return the even part of the higher harmonics. Curved fibrils cancel in it, and straight ones exceed it."""
    block = min(_BLOCK, *texture.weights.shape)
    weights, sigma = bin_image(texture.weights, block), min(seeing_patch, 2 * max(texture.weights.shape)) / block
    means = (local_mean(bin_image(each, block), weights, sigma) for each in texture.harmonics)
    capped = (mean / np.maximum(np.abs(mean) / _MAX_HARMONIC, 1) for mean in means)
    return np.array([unbin_image(each, block, texture.weights.shape) for each in capped])


def elongation(texture: Texture, line_significance: Plane, foreshortening: Vectors, seeing_patch: float) -> Vectors:
    """
    Fit a smooth vector and a share of the ``foreshortening`` to the parts of an image that have no fibrils.

    ``foreshortening`` is the mean vector that geometry alone would give to each cell. The seeing is taken to be even
    over a Gaussian whose sigma is ``seeing_patch`` cells.
    """
    block = min(_BLOCK, *foreshortening.shape)
    vectors, weights, lines, template = (
        bin_image(each, block) for each in (texture.vectors, texture.weights, line_significance, foreshortening)
    )
    sigma, local = min(seeing_patch / block, max(weights.shape)), local_mean(vectors, weights, 1)
    trust = free = np.clip(2 * (_LINES - local_mean(lines * weights, weights, 2)), 0, 1)
    vectors = vectors - _USUAL_FORESHORTENING * template * weights
    for _ in range(3):
        total = np.maximum(smooth(trust * weights, sigma), _MIN_FREE_SHARE * smooth(weights, sigma)) + 1e-12
        mean, mean_template = (smooth(trust * each, sigma) / total for each in (vectors, template * weights))
        rest = template - mean_template
        share = np.vdot(trust * rest, vectors - mean * weights).real / (
            np.vdot(trust * rest, rest * weights).real + 0.3
        )
        seeing, share = mean - share * mean_template, share + _USUAL_FORESHORTENING
        misfit = np.abs(local - seeing - share * template)
        typical = np.quantile(misfit, 0.3, weights=weights + 1e-9, method="inverted_cdf")
        trust = free / (1 + (misfit / (3 * typical + 1e-3)) ** 4)
    return unbin_image(seeing, block, foreshortening.shape) + share * foreshortening
