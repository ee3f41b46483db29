"""From a probability map to chains: the ordered pixels of its one-pixel crests, cut at every junction."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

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
    band = height > _BAND * threshold
    pixels = np.flatnonzero(band)
    steps = _ROWS * band.shape[1] + _COLUMNS
    # Peeling the lowest pixels first leaves the line on the crest, with no bias to any side.
    heights = height.ravel()
    pixels = pixels[np.argsort(heights[pixels], kind="stable")]
    summits = sum(heights[pixels] >= np.maximum(heights[pixels - step], heights[pixels + step]) for step in steps[:4])
    # The flanks go first, ends and all. The crest then loses its corners, and last its blunt tips.
    for candidates, fewest_neighbours in ((pixels[summits < 2], 1), (pixels, 3), (pixels, 2)):
        _thin(band.ravel(), candidates, steps, _removable(fewest_neighbours))
    ordered, starts = _follow(band.ravel(), np.flatnonzero(band), steps)
    rows, columns = np.divmod(ordered, band.shape[1])
    return Curves(columns - 1 + 1j * (rows - 1), starts)


def _removable(fewest_neighbours: int) -> NDArray[np.bool_]:
    """Tell, for each pattern of neighbours, whether the centre can go without cutting a line."""
    on = (np.arange(256)[:, None] >> np.arange(8)) & 1 == 1
    # Yokoi's connectivity number is 1 for a pixel that holds nothing together.
    pieces = sum(~on[:, side] & (on[:, side + 1] | on[:, (side + 2) % 8]) for side in (0, 2, 4, 6))
    corner = (on.sum(axis=1) == 2) & ~on[:, 1::2].any(axis=1)
    return (pieces == 1) & ((on.sum(axis=1) >= fewest_neighbours) | corner)


@kernel
def _thin(band: NDArray[np.bool_], pixels: NDArray[np.intp], steps: NDArray[np.intp], removable: NDArray) -> None:
    changed = True
    while changed:
        changed = False
        for pixel in pixels:
            if band[pixel]:
                pattern = 0
                for side in range(8):
                    pattern += band[pixel + steps[side]] << side
                if removable[pattern]:
                    band[pixel], changed = False, True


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
