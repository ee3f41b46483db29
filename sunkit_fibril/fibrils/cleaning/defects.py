"""Find the pixels that a detector or a pipeline wrote, and the Sun did not: glare, hits and dead lines."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_FEWEST_COPIES = 8
# Glare lies this many times the middle half of the image's values above them, and this share of it is saturated.
_GLARE, _SATURATED = 6.0, 0.15
# A dead line holds one value for at least this many pixels. A wider area than the second number is padding.
_SHORTEST_RUN, _WIDEST_RUN = 16, 24
# The step from a dead line to the image is this many times the next step within the image.
_SHARP_EDGE = 2.5
_SIDES = np.array([-1, 1])[:, None, None]


def find_glare(data: NDArray[np.floating], valid: NDArray[np.bool_], sample: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return the saturated areas that are far brighter than the rest, such as flare ribbons, with their flanks."""
    top = sample.max()
    if np.count_nonzero(sample == top) >= _FEWEST_COPIES:
        low, high = np.quantile(sample.astype(float), [0.25, 0.75])
        if high < (limit := high + _GLARE * (high - low)) < top:
            areas = ndimage.label(valid & (data > limit))[0]
            glare = np.bincount(areas.ravel(), (data == top).ravel()) > _SATURATED * np.bincount(areas.ravel())
            glare[0] = False
            return glare[areas]
    return np.zeros(data.shape, bool)


def find_dead_lines(data: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the stretches of rows and columns that hold one value, and stand out sharply from the image."""
    dead = np.zeros(data.shape, bool)
    for image, usable, marks in ((data, valid, dead), (data.T, valid.T, dead.T)):
        runs = _constant_runs(image, usable)
        # A look at the middle of each run is enough to pass over padding.
        runs = runs[:, _band_edges(image, runs[0], (runs[1:2] + runs[2]) // 2)[1]]
        for row, start, stop in runs[:, _stand_out(image, usable, *runs)].T:
            marks[row, start:stop] = usable[row, start:stop]
    return dead


def _constant_runs(data: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the row, start and stop of each long run of one value along the rows, with a column a run."""
    constant, length = (data[:, 1:] == data[:, :-1]) & (valid[:, 1:] | valid[:, :-1]), 2
    while length < _SHORTEST_RUN:
        shift = min(length - 1, _SHORTEST_RUN - length)
        constant, length = constant[:, shift:] & constant[:, :-shift], length + shift
    affected = np.flatnonzero(constant.any(axis=1))
    rows, ends = np.nonzero(np.diff(constant[affected], prepend=False, append=False))
    return np.array([affected[rows[::2]], ends[::2], ends[1::2] + _SHORTEST_RUN - 1])


def _band_edges(
    data: NDArray[np.float32], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return the first row with another value below and above some ``columns`` of each run, and the narrow runs."""
    edges = rows + _SIDES + 0 * columns
    for _ in range(_WIDEST_RUN):
        same = (edges >= 0) & (edges < len(data)) & (data[edges % len(data), columns] == data[rows, columns])
        edges += _SIDES * same
    return edges, ~same.any(axis=(0, 1))


def _stand_out(
    data: NDArray[np.float32],
    valid: NDArray[np.bool_],
    rows: NDArray[np.intp],
    starts: NDArray[np.intp],
    stops: NDArray[np.intp],
) -> NDArray[np.bool_]:
    """Tell which runs are part of a narrow band with sharp edges."""
    columns = np.linspace(starts, stops - 1, _SHORTEST_RUN).round().astype(np.intp)
    edges, narrow = _band_edges(data, rows, columns)
    seen = (edges + _SIDES >= 0) & (edges + _SIDES < len(data))
    edges, next_rows = edges % len(data), (edges + _SIDES) % len(data)
    seen &= valid[edges, columns] & valid[next_rows, columns]
    beside, beyond = data[edges, columns], data[next_rows, columns]
    outer, inner = (
        np.abs(step).sum(axis=(0, 1), where=seen) for step in (beside - data[rows, columns], beyond - beside)
    )
    return narrow & (outer > _SHARP_EDGE * inner)
