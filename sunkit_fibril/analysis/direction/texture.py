"""The structure tensor of one image, on square cells of a few pixels. Directions are vectors at twice their angle."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from sunkit_fibril._utils.arrays import bin_image, unbin_image
from sunkit_fibril.fibrils.normalise import levelled_gradient
from sunkit_fibril.fibrils.working_image import near_invalid

Vectors = NDArray[np.complexfloating]
Plane = NDArray[np.floating]

#: The side of a cell, in pixels.
CELL = 4
# In pixels. The windows average out noise, so a smoother gradient would help only where noise exceeds all structure.
_GRADIENT_SIGMA = 0.7
#: The higher harmonics of the angle. A long, thin line has all of them, and an elongated mottle has next to none.
ORDERS = np.array([4, 6, 8])
# They are measured round this frequency, in cycles a pixel.
_LINE_FREQUENCY = 0.13
# Where the brightness rises by this share of the usual gradient, and does not fall again, there is an edge.
_EDGE_SLOPE = 1.0


class Texture(NamedTuple):
    """Sums over each cell, which may be added over cells and over frames."""

    #: The direction across the gradient, times its weight.
    vectors: Vectors
    #: Near 1 in a usual texture, and 0 where pixels are missing and on edges.
    weights: Plane
    #: Like ``vectors``, but at each of the `ORDERS` times the angle, along a first axis.
    harmonics: Vectors


def smooth(values: NDArray[Any], sigma: float) -> NDArray[Any]:
    """Return a Gaussian mean in which nothing lies beyond the border."""
    return ndimage.gaussian_filter(values, sigma, mode="constant", truncate=3, axes=(-2, -1))


def local_mean(values: NDArray[Any], weights: Plane, sigma: float) -> NDArray[Any]:
    """Return the Gaussian mean of ``values`` that have been multiplied by their ``weights``."""
    return smooth(values, sigma) / (smooth(weights, sigma) + 1e-6)


def measure_texture(image: Plane, valid: NDArray[np.bool_], step: float) -> Texture:
    """Measure an image of whole cells, in which fibrils are dark and ``step`` is the digitisation."""
    valid = ~near_invalid(valid, round(3 * _GRADIENT_SIGMA) + 1)
    slope_x, slope_y = (ndimage.gaussian_filter(image, _GRADIENT_SIGMA, order) * valid for order in ((0, 1), (1, 0)))
    energy, covered = slope_x**2 + slope_y**2, bin_image(valid, CELL)
    # Contrast below the digitisation is no evidence: the stairs of an 8-bit ramp are not fibrils.
    floor = (0.2 * step / _GRADIENT_SIGMA) ** 2 + 1e-12
    usual = local_mean(bin_image(energy, CELL), covered, 2) + floor
    gradient = levelled_gradient(slope_x, slope_y, unbin_image(usual, CELL, image.shape)) * 2**0.5
    clear = _clear_of_edges(bin_image(image, CELL), np.sqrt(usual), covered)
    squares = gradient * gradient
    vectors, weights = -bin_image(squares, CELL) * clear, bin_image(np.abs(squares), CELL) * clear
    return Texture(vectors, weights, _harmonics(gradient) * weights)


def _clear_of_edges(brightness: Plane, usual_slope: Plane, covered: Plane) -> Plane:
    """Return weights that fall to 0 on the edges of plage and spots, which remain when dark lines are filled in."""
    filled = ndimage.grey_closing(brightness, 3)
    slope = np.hypot(*np.gradient(filled, CELL))
    # The geometric mean is that of the texture, however strong the edge.
    texture = np.exp(local_mean(np.log(usual_slope) * covered, covered, 6))
    return np.clip(1 - (ndimage.maximum_filter(slope, 3) / (_EDGE_SLOPE * texture)) ** 4, 0, 1)


def _harmonics(gradient: Vectors) -> Vectors:
    """Return the squares of the higher Riesz transforms, each divided by its usual size, on the cells."""
    # The band lies below a quarter of a cycle a pixel, so every second pixel is enough.
    halved = bin_image(gradient, 2)
    shape = [fft.next_fast_len(side + 8) for side in halved.shape]
    waves = (fft.fftfreq(shape[1]) + 1j * fft.fftfreq(shape[0])[:, np.newaxis]).astype(np.complex64) / 2
    spectrum = fft.fft2(halved, shape) * np.exp(-0.5 * np.abs(waves / _LINE_FREQUENCY) ** 2)
    turn, harmonics = waves / (np.abs(waves) + 1e-9), []
    for _ in ORDERS:
        spectrum *= turn
        squares = fft.ifft2(spectrum)[: halved.shape[0], : halved.shape[1]] ** 2
        energy = bin_image(np.abs(squares), 2)
        harmonics.append(bin_image(squares, 2) * 2 / (energy + smooth(energy, 2) + 1e-12))
    return -np.array(harmonics)
