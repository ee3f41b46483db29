"""Draw the curves on the input's pixels, as thin 8-connected lines."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.angles import undoubled
from sunkit_fibril._utils.curves import Curves, owners_and_ranks, starts_of
from sunkit_fibril._utils.kernels import kernel, kernel_part

#: Shorter centre lines are specks. The paper's 10 pixels are counted on lines two pixels wide.
SHORTEST_FIBRIL = 5
# In pixels. It takes in every pixel of a centre line, although smoothing moves that a little.
_BAND = 0.9


class LineImages(NamedTuple):
    """The label of the fibril on each pixel, and its orientation and the error of that, in degrees."""

    labels: NDArray[np.int32]
    orientation: NDArray[np.float32]
    orientation_error: NDArray[np.float32]

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "LineImages":
        """Return images without any fibril."""
        return cls(np.zeros(shape, np.int32), np.full(shape, np.nan, np.float32), np.full(shape, np.nan, np.float32))

    def paint(self, pixels: NDArray[np.intp], places: NDArray[np.float64], curves: Curves) -> None:
        """Set the ``pixels`` of `draw_curves`, from curves with a ``label``, ``axis`` and ``orientation_error``."""
        if len(pixels):
            points = np.arange(len(curves.points))
            self.labels.flat[pixels] = curves.properties["label"][curves.owners[places.astype(np.intp)]]
            # Rounding to float32 can give 180.
            self.orientation.flat[pixels] = undoubled(np.interp(places, points, curves["axis"])).astype("f4") % 180
            self.orientation_error.flat[pixels] = np.interp(places, points, curves["orientation_error"])

    def erase(self, pixels: NDArray[np.intp]) -> None:
        """Clear some pixels, given as flat indices."""
        self.labels.flat[pixels] = 0
        self.orientation.flat[pixels] = self.orientation_error.flat[pixels] = np.nan


def draw_curves(
    curves: Curves, shape: tuple[int, ...], *, crossing: bool
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """
    Return each drawn pixel's flat index, and its place as a fractional index into ``curves.points``.

    Longer curves are drawn first. A curve that meets another goes on beyond it if ``crossing``, and otherwise stops
    there. One that is left too short is not drawn.
    """
    # Four samples a pixel along every segment, which is fine enough to meet each pixel that matters.
    steps = np.ceil(np.abs(curves.xy[curves.neighbours(1)] - curves.xy).max(axis=1) * 4).astype(np.intp) + 1
    segment, rank = owners_and_ranks(steps)
    place = segment + rank / steps[segment]
    del segment, rank
    x, y = (np.interp(place, np.arange(len(axis)), axis) if len(axis) else axis for axis in curves.xy.T)
    column, row = (np.round(axis).clip(0, side - 1).astype(np.int32) for axis, side in ((x, shape[1]), (y, shape[0])))
    x -= column
    y -= row
    starts = starts_of(steps)[curves.starts]
    order = np.argsort(-curves.sizes, kind="stable")
    drawn, taken = np.zeros(len(row), bool), np.zeros((shape[0] + 2, shape[1] + 2), bool)
    _draw(row, column, np.hypot(x, y, out=x), starts, order, crossing, np.empty(len(row), np.intp), taken, drawn)
    return row[drawn].astype(np.intp) * shape[1] + column[drawn], place[drawn]


@kernel
def _draw(
    row: NDArray[np.int32],
    column: NDArray[np.int32],
    miss: NDArray[np.float64],
    starts: NDArray[np.intp],
    order: NDArray[np.intp],
    crossing: bool,
    line: NDArray[np.intp],
    taken: NDArray[np.bool_],
    drawn: NDArray[np.bool_],
) -> None:
    """Mark the samples that are ``drawn``; ``miss`` is the distance of each from the centre of its pixel."""
    for curve in order:
        size = 0
        for sample in range(starts[curve], starts[curve + 1]):
            last = line[size - 1] if size else sample
            if size == 0 or row[last] != row[sample] or column[last] != column[sample]:
                line[size] = sample
                size += 1
            elif miss[sample] < miss[last]:
                line[size - 1] = sample
        # Cut the corners, those furthest from the curve first, so that the line stays centred on it.
        for least_miss in (0.55, 0.48, 0.42, 0.36, 0.3, -1.0):
            kept = 1
            for index in range(1, size):
                last, following = line[kept - 1], line[min(index + 1, size - 1)]
                apart = max(abs(row[following] - row[last]), abs(column[following] - column[last]))
                if index == size - 1 or apart > 1 or miss[line[index]] < least_miss:
                    line[kept] = line[index]
                    kept += 1
            size = kept
        start = best_start = best_stop = 0
        for index in range(size):
            if not _take(taken, row[line[index]] + 1, column[line[index]] + 1):
                start, line[index] = index + 1, -1
            elif index + 1 - start > best_stop - best_start:
                best_start, best_stop = start, index + 1
        for index in range(size):
            if line[index] >= 0:
                keep = (crossing or best_start <= index < best_stop) and best_stop - best_start >= SHORTEST_FIBRIL
                drawn[line[index]] = taken[row[line[index]] + 1, column[line[index]] + 1] = keep


def fit_among(pixels: NDArray[np.intp], labels: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Tell which of the flat ``pixels`` can join the lines of ``labels`` and leave them one pixel thick."""
    rows, columns = np.divmod(pixels, labels.shape[1])
    return _take_each(np.pad(labels > 0, 1), rows + 1, columns + 1)


@kernel
def _take_each(taken: NDArray[np.bool_], rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.bool_]:
    free = np.zeros(len(rows), np.bool_)
    for index in range(len(rows)):
        free[index] = _take(taken, rows[index], columns[index])
    return free


@kernel_part
def _take(taken: NDArray[np.bool_], row: int, column: int) -> bool:
    """Mark a pixel, unless it is marked or would make the mask two pixels thick."""
    if taken[row, column]:
        return False
    for near_row in (row - 1, row + 1):
        for near_column in (column - 1, column + 1):
            if taken[near_row, near_column] and taken[near_row, column] and taken[row, near_column]:
                return False
    taken[row, column] = True
    return True


def draw_bands(curves: Curves, moments: NDArray[np.float32]) -> None:
    """Give each pixel of two stacked planes the ``mean`` and ``variance`` of the likeliest point within `_BAND`."""
    (mean, variance), likelihood, (x, y) = moments, curves["mean"].astype(np.float32), curves.xy.T
    for up, right in np.ndindex(2, 2):
        rows, columns = np.floor(y) + up, np.floor(x) + right
        near = (rows - y) ** 2 + (columns - x) ** 2 < _BAND**2
        near &= (rows >= 0) & (rows < len(mean)) & (columns >= 0) & (columns < mean.shape[1])
        pixels = (rows * mean.shape[1] + columns)[near].astype(np.intp)
        np.maximum.at(mean.ravel(), pixels, likelihood[near])
        likeliest = mean.flat[pixels] == likelihood[near]
        variance.flat[pixels[likeliest]] = curves["variance"][near][likeliest]
