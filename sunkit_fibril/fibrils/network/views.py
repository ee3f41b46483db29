"""Turned copies of an image. The network looks only for fibrils that run nearly along the rows of its view."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.bilinear import bilinear
from sunkit_fibril._utils.kernels import kernel

#: The number of directions, evenly spread over 180 degrees.
DIRECTIONS = 6
#: The pixels across and along that make one cell of the network's output.
CELL_ROWS, CELL_COLUMNS = 2, 4
#: What the network says of the fibril that passes each cell: the logit that there is one; how far it is from the cell's
#: centre, in pixels; its angle to the rows; the logarithms of its FWHM and contrast; the logit that it ends here; and
#: the logarithm of the typical error of that angle.
PRESENCE, OFFSET, ANGLE, WIDTH, STRENGTH, END, ANGLE_ERROR = range(7)
OUTPUTS = VARIANCE = 7


class View(NamedTuple):
    """A grid of cells. Cell (0, 0) is centred on ``origin``, and ``along`` and ``across`` are steps of one pixel."""

    origin: complex
    along: complex
    across: complex
    rows: int
    columns: int

    def centres(self) -> NDArray[np.complex128]:
        """Return x + 1j * y of every cell."""
        rows, columns = np.indices((self.rows, self.columns), sparse=True)
        return self.origin + CELL_ROWS * self.across * rows + CELL_COLUMNS * self.along * columns

    def part(self, rows: slice, columns: slice) -> "View":
        """Return some of the cells."""
        origin = self.origin + CELL_ROWS * self.across * rows.start + CELL_COLUMNS * self.along * columns.start
        return View(origin, self.along, self.across, rows.stop - rows.start, columns.stop - columns.start)


def sample_view(image: NDArray[np.float32], view: View) -> NDArray[np.float32]:
    """Return the pixels of each cell, with shape (row, column, pixel), and 0 beyond the image."""
    cells = np.zeros((view.rows, view.columns, CELL_ROWS * CELL_COLUMNS), np.float32)
    _fill_cells(image, view, cells)
    return cells


@kernel
def _fill_cells(image: NDArray[np.float32], view: View, cells: NDArray[np.float32]) -> None:
    corner = view.origin - (CELL_ROWS - 1) / 2 * view.across - (CELL_COLUMNS - 1) / 2 * view.along
    for line in range(view.rows * CELL_ROWS):
        start, first = corner + line * view.across, line % CELL_ROWS * CELL_COLUMNS
        for place in range(view.columns * CELL_COLUMNS):
            x, y = start.real + place * view.along.real, start.imag + place * view.along.imag
            value = bilinear(image, x, y, 0.01)
            if not np.isnan(value):
                cells[line // CELL_ROWS, place // CELL_COLUMNS, first + place % CELL_COLUMNS] = value


class Evidence(NamedTuple):
    """The network's outputs for every view of every level. The other arrays have a value a view, finest level first."""

    #: One row for each cell that may hold a fibril, after a row of zeros that serves for all the others. Presence and
    #: ends are probabilities, and the `VARIANCE` of the first is added.
    cells: NDArray[np.float32]
    #: The row of every cell, view after view.
    slots: NDArray[np.int32]
    #: The first of each view's ``slots``.
    starts: NDArray[np.intp]
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    #: As in `View`, but on the working grid. The step across is a quarter turn to the left of that along.
    origins: NDArray[np.complex128]
    alongs: NDArray[np.complex128]
    #: The working pixels in a pixel of the level.
    sizes: NDArray[np.float64]
