"""Follow the unbroken trails of fibrils through the network's cells, in position, direction and width."""

import cmath

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril._utils.kernels import kernel, kernel_part
from sunkit_fibril.fibrils.network.views import (
    ANGLE,
    ANGLE_ERROR,
    CELL_COLUMNS,
    CELL_ROWS,
    END,
    OFFSET,
    PRESENCE,
    STRENGTH,
    VARIANCE,
    WIDTH,
    Evidence,
)

# The FWHM in a level's own pixels over which it takes over from the finer level, and hands over to the coarser.
_RISING, _FALLING = np.log([2.9, 4.5]), np.log([11.0, 17.0])
# A fibril starts from a cell of this probability. The surest go first, and among those the strongest and broadest.
_SEED, _STRONG_FIRST, _BROAD_FIRST = 0.8, 2.0, 0.3
# A trail ends below the first probability, which rises by the second where the network sees a tip. Whether its fibril
# goes on is for the continuity network to say.
_FAINTEST, _AT_END = 0.4, 0.3
# A cell counts half if it is this far off in position (pixels), in angle (radians) or in the logarithm of the width.
_MISS, _TURN, _WIDTH_CHANGE = 2.0, 0.35, 0.6
# Within these, a cell describes a fibril that is already traced.
_SAME_PLACE, _SAME_ANGLE, _SAME_WIDTH = 1.5, 0.3, 0.75
# The most steps each way from a seed, which take a thin fibril across the largest full disk.
_LONGEST = 4000
# A point of a trail has the network's outputs, and then x and y.
_COLUMNS = VARIANCE + 3
# The fields of a trail, and the network's output that each holds.
_FIELDS = {
    "presence": PRESENCE,
    "variance": VARIANCE,
    "end": END,
    "log_angle_error": ANGLE_ERROR,
    "log_width": WIDTH,
    "log_contrast": STRENGTH,
}


def typical(trails: Curves, name: str) -> NDArray[np.float64]:
    """Return the mean of a field along each fibril, in which gaps count for little."""
    return trails.mean(trails[name], trails["presence"] + 1e-6)


def follow_fibrils(evidence: Evidence, valid: NDArray[np.bool_]) -> Curves:
    """Return every fibril, starting from the clearest, so that it keeps its way where a fainter one meets it."""
    cells = evidence.cells
    seeds = np.flatnonzero((cells[:, PRESENCE] > _SEED)[evidence.slots])
    outputs, view = cells[evidence.slots[seeds]], evidence.starts.searchsorted(seeds, "right") - 1
    central = (np.abs(outputs[:, OFFSET]) <= CELL_ROWS / 2) & (np.abs(outputs[:, ANGLE]) < 0.3)
    central &= (outputs[:, WIDTH] < _FALLING.mean()) & (
        (evidence.sizes[view] == 1) | (outputs[:, WIDTH] > _RISING.mean())
    )
    clarity = (
        -np.log(1.01 - outputs[:, PRESENCE])
        + _STRONG_FIRST * outputs[:, STRENGTH]
        + _BROAD_FIRST * (outputs[:, WIDTH] + np.log(evidence.sizes[view]))
    )
    order = np.flatnonzero(central)[np.argsort(-clarity[central], kind="stable")]
    seeds, view = seeds[order], view[order]
    row, column = np.divmod(seeds - evidence.starts[view], evidence.columns[view])
    slots = evidence.slots[seeds]
    outputs, size, along = cells[slots].astype(float), evidence.sizes[view], evidence.alongs[view]
    points = evidence.origins[view] + size * along * (
        CELL_COLUMNS * column + 1j * (CELL_ROWS * row + outputs[:, OFFSET])
    )
    headings, widths = along * np.exp(1j * outputs[:, ANGLE]), outputs[:, WIDTH] + np.log(size)

    taken, sizes = np.zeros(len(cells), bool), np.zeros(len(seeds), np.intp)
    parts, done = [np.empty((0, _COLUMNS))], 0
    while done < len(seeds):
        rows, trails = np.empty((16 * _LONGEST, _COLUMNS)), np.empty((2, _LONGEST, _COLUMNS))
        rest = (values[done:] for values in (slots, points, headings, widths, sizes))
        count, used = _follow_seeds(evidence, valid, taken, trails, rows, *rest)
        parts.append(rows[:used])
        done += count
    rows = np.vstack(parts)
    fields = {name: rows[:, output] for name, output in _FIELDS.items()}
    return Curves(rows[:, -2] + 1j * rows[:, -1], starts_of(sizes[sizes > 0]), fields)


@kernel
def _follow_seeds(
    evidence: Evidence,
    valid: NDArray[np.bool_],
    taken: NDArray[np.bool_],
    trails: NDArray[np.float64],
    rows: NDArray[np.float64],
    seeds: NDArray[np.int32],
    points: NDArray[np.complex128],
    headings: NDArray[np.complex128],
    widths: NDArray[np.float64],
    sizes: NDArray[np.intp],
) -> tuple[int, int]:
    """
    Fill in a row for each point, of the outputs and then x and y, and the number of points that each seed gives.

    Stops when the ``rows`` are nearly full, and returns the numbers of seeds and of rows that were used.
    """
    used = 0
    for index in range(len(seeds)):
        if used + 2 * _LONGEST > len(rows):
            return index, used
        if taken[seeds[index]]:
            continue
        # Both walks begin with the seed's own point.
        back = _walk(evidence, valid, taken, points[index], -headings[index], widths[index], trails[0]) - 1
        size = back + _walk(evidence, valid, taken, points[index], headings[index], widths[index], trails[1])
        taken[seeds[index]] = True
        if size < 4:
            continue
        for step in range(size):
            for output in range(rows.shape[1]):
                rows[used + step, output] = trails[int(step >= back), abs(step - back), output]
            _take(evidence, taken, rows[used + step])
        sizes[index], used = size, used + size
    return len(seeds), used


@kernel_part
def _walk(
    evidence: Evidence,
    valid: NDArray[np.bool_],
    taken: NDArray[np.bool_],
    point: complex,
    heading: complex,
    width: float,
    trail: NDArray,
) -> int:
    """Fill in the ``trail`` one way from a point, and return its number of points."""
    turned = 0.0
    for index in range(len(trail)):
        outputs, step = trail[index], 2 * max(np.exp(width) / 7, 1.0)
        _read(evidence, taken, point, heading, width, outputs)
        measured = point + 1j * heading * outputs[OFFSET]
        outputs[-2], outputs[-1] = measured.real, measured.imag
        row, column = round(measured.imag), round(measured.real)
        inside = 0 <= row < valid.shape[0] and 0 <= column < valid.shape[1] and valid[row, column]
        # A ring must end somewhere.
        if not inside or outputs[PRESENCE] < _FAINTEST + _AT_END * outputs[END] or abs(turned) > 1.5 * np.pi:
            return index
        heading, turned = heading * np.exp(1j * outputs[ANGLE]), turned + outputs[ANGLE]
        point, width, outputs[ANGLE] = measured + step * heading, outputs[WIDTH], cmath.phase(heading)
    return len(trail)


@kernel_part
def _level_weight(width: float, size: float, coarsest: bool) -> float:
    own = width - np.log(size)
    rising = 1.0 if size == 1 else (own - _RISING[0]) / (_RISING[1] - _RISING[0])
    falling = 1.0 if coarsest else (_FALLING[1] - own) / (_FALLING[1] - _FALLING[0])
    return min(max(min(rising, falling), 0.0), 1.0)


@kernel_part
def _read(
    evidence: Evidence,
    taken: NDArray[np.bool_],
    point: complex,
    heading: complex,
    width: float,
    outputs: NDArray,
) -> None:
    """
    Average into ``outputs`` the cells that describe a fibril of this position, direction and logarithmic width.

    Its offset and angle are to the left of those given. Cells that other trails have taken do not count.
    """
    for output in range(len(outputs)):
        outputs[output] = 0
    views = total = 0.0
    for view in range(len(evidence.sizes)):
        size, relative = evidence.sizes[view], heading * evidence.alongs[view].conjugate()
        if abs(relative.real) < 0.87:
            continue
        slope = relative.imag / relative.real
        angle = np.arctan(slope)
        share = _level_weight(width, size, size == evidence.sizes[-1]) * min((0.51 - abs(angle)) / 0.17, 1.0)
        if share <= 0:
            continue
        local, own = (point - evidence.origins[view]) * evidence.alongs[view].conjugate() / size, width - np.log(size)
        tolerance = _MISS + 0.12 * np.exp(own)
        for column in range(int(np.floor(local.real / CELL_COLUMNS)), int(np.floor(local.real / CELL_COLUMNS)) + 2):
            weight = share * (1 - abs(local.real / CELL_COLUMNS - column))
            views += weight
            if not 0 <= column < evidence.columns[view]:
                continue
            height = local.imag + slope * (column * CELL_COLUMNS - local.real)
            free = 0.0
            first, last = int(np.ceil(height / CELL_ROWS)) - 1, int(np.floor(height / CELL_ROWS)) + 1
            for row in range(max(first, 0), min(last + 1, evidence.rows[view])):
                index = evidence.slots[evidence.starts[view] + row * evidence.columns[view] + column]
                if index == 0 or taken[index]:
                    continue
                cell = evidence.cells[index]
                miss, turn = (row * CELL_ROWS + cell[OFFSET] - height) * relative.real, cell[ANGLE] - angle
                misfit = (miss / tolerance) ** 2 + (turn / _TURN) ** 2 + ((cell[WIDTH] - own) / _WIDTH_CHANGE) ** 2
                match = cell[PRESENCE] / (1 + misfit * misfit)
                free = max(free, match)
                cell_weight = weight * match * match * (1.05 - abs(row - height / CELL_ROWS))
                total += cell_weight
                outputs[OFFSET] += cell_weight * miss * size
                outputs[ANGLE] += cell_weight * turn
                outputs[WIDTH] += cell_weight * (cell[WIDTH] - own)
                for output in (STRENGTH, END, ANGLE_ERROR, VARIANCE):
                    outputs[output] += cell_weight * cell[output]
            outputs[PRESENCE] += weight * free
    for output in (OFFSET, ANGLE, WIDTH, STRENGTH, END, ANGLE_ERROR, VARIANCE):
        outputs[output] /= total + 1e-12
    outputs[PRESENCE] /= views + 1e-12
    outputs[VARIANCE] = min(outputs[VARIANCE], outputs[PRESENCE] * (1 - outputs[PRESENCE]))
    outputs[WIDTH] += width


@kernel_part
def _take(evidence: Evidence, taken: NDArray[np.bool_], outputs: NDArray[np.float64]) -> None:
    """Mark the cells, of every view and level, that describe the fibril at one point of a trail."""
    point, heading, width = complex(outputs[-2], outputs[-1]), np.exp(1j * outputs[ANGLE]), np.exp(outputs[WIDTH])
    for view in range(len(evidence.sizes)):
        size, relative = evidence.sizes[view], heading * evidence.alongs[view].conjugate()
        own = width / size
        if abs(relative.real) < 0.72 or not (1.3 < own < 30 or own < size == 1):
            continue
        slope = relative.imag / relative.real
        angle = np.arctan(slope)
        local = (point - evidence.origins[view]) * evidence.alongs[view].conjugate() / size
        ahead, reach = max(width / 7, 1.0) / size + 1.5, 3.5 + 0.45 * own
        left, right = np.ceil((local.real - ahead) / CELL_COLUMNS), np.floor((local.real + ahead) / CELL_COLUMNS)
        for column in range(max(int(left), 0), min(int(right) + 1, evidence.columns[view])):
            height = local.imag + slope * (column * CELL_COLUMNS - local.real)
            first, last = int(np.ceil((height - reach) / CELL_ROWS)), int(np.floor((height + reach) / CELL_ROWS))
            for row in range(max(first, 0), min(last + 1, evidence.rows[view])):
                index = evidence.slots[evidence.starts[view] + row * evidence.columns[view] + column]
                cell = evidence.cells[index]
                near = abs(row * CELL_ROWS + cell[OFFSET] - height) < _SAME_PLACE + 0.25 * own
                if near and abs(cell[ANGLE] - angle) < _SAME_ANGLE and abs(cell[WIDTH] - np.log(own)) < _SAME_WIDTH:
                    taken[index] = True
