"""From a probability map to chains: the ordered pixels of its one-pixel crests, cut at every junction."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import thin

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.kernels import kernel

# Blurring closes the one-pixel gaps and doubled pixels that the training labels have.
_BLUR = 0.7
# A line of probability p blurs to about 0.57 p. A crest goes on down to this share of the threshold.
_BAND = 0.37
# The eight neighbours, anticlockwise from the east.
_ROWS = np.array([0, 1, 1, 1, 0, -1, -1, -1])
_COLUMNS = np.array([1, 1, 0, -1, -1, -1, 0, 1])


def find_chains(probability: NDArray[np.float32], threshold: float) -> Curves:
    """Return the crests of ``probability``, as chains of 8-connected pixels."""
    height = np.pad(ndimage.gaussian_filter(probability, _BLUR, mode="constant", radius=2), 1)
    heights, steps = height.ravel(), _ROWS * height.shape[1] + _COLUMNS
    pixels = np.flatnonzero(heights > _BAND * threshold)
    # A crest is a maximum in at least two of the four directions, and a flank is not.
    maxima = sum(heights[pixels] >= np.maximum(heights[pixels - step], heights[pixels + step]) for step in steps[:4])
    crests = np.zeros(height.shape, bool)
    crests.flat[pixels[maxima >= 2]] = True
    lines = thin(crests).ravel()
    ordered, starts = _follow(lines, np.flatnonzero(lines), steps)
    rows, columns = np.divmod(ordered, height.shape[1])
    return Curves(columns - 1 + 1j * (rows - 1), starts)


@kernel
def _follow(
    lines: NDArray[np.bool_], pixels: NDArray[np.intp], steps: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Remove the junctions, and walk what is left: first from the free ends, then round closed loops."""
    neighbours = np.zeros(len(pixels), np.intp)
    for _ in range(2):
        for index, pixel in enumerate(pixels):
            neighbours[index] = 0
            for step in steps:
                neighbours[index] += lines[pixel + step]
        for index, pixel in enumerate(pixels):
            lines[pixel] &= neighbours[index] <= 2
    ordered, starts = np.empty(len(pixels), np.intp), np.zeros(len(pixels) + 1, np.intp)
    taken = chains = 0
    for most_neighbours in (1, 2):
        for index, pixel in enumerate(pixels):
            if not lines[pixel] or neighbours[index] > most_neighbours:
                continue
            while lines[pixel]:
                lines[pixel], ordered[taken] = False, pixel
                taken += 1
                for step in steps:
                    if lines[pixel + step]:
                        pixel += step
                        break
            chains += 1
            starts[chains] = taken
    return ordered[:taken], starts[: chains + 1]
