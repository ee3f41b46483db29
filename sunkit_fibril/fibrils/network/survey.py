"""Run the default network over every view of an image of any size, tile by tile."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril.fibrils.cleaning import grow
from sunkit_fibril.fibrils.network.oriented import OrientedNetwork
from sunkit_fibril.fibrils.network.tiles import cut_into_tiles
from sunkit_fibril.fibrils.network.views import (
    CELL_COLUMNS,
    CELL_ROWS,
    DIRECTIONS,
    VARIANCE,
    Evidence,
    View,
    sample_view,
)
from sunkit_fibril.fibrils.pyramid import Level

# The most rows of cells in a tile, the cells that it reads beyond what it gives, and its columns over its rows.
_TILE, _OVERLAP, _ELONGATION = 176, 16, 3


def survey(
    network: OrientedNetwork,
    levels: Sequence[Level],
    *,
    samples: int,
    seed: int,
    anchor: tuple[int, int] = (0, 0),
    prior: float = 0,
) -> Evidence:
    """
    Return the outputs, with the mean and variance of presence over the samples.

    Cells are laid from ``anchor``, and ``prior`` is added to the logits of the finest level.
    """
    views = [(level, view) for level in levels for view in _views(level, complex(*anchor[::-1]), network.stride)]
    starts = np.cumsum([0] + [view.rows * view.columns for _, view in views])
    # Only the rows that are written take up memory.
    cells, slots, used = np.zeros((starts[-1] + 1, VARIANCE + 1), np.float32), np.zeros(starts[-1], np.int32), 1
    device, weights = network.head.weight.device, network.draw_weights(samples, seed)
    tiles = [
        (index, *tile)
        for index, (level, view) in enumerate(views)
        for tile in cut_into_tiles(
            _filled(level, view, network.stride), network.stride, _TILE, _OVERLAP, 0, _ELONGATION
        )
    ]
    with torch.inference_mode(), progress_bar(len(tiles), "Tracing", unit="tile") as bar:
        for index, outer, inner, window in tiles:
            level, view = views[index]
            pixels = torch.from_numpy(sample_view(level.contrast, view.part(*outer))).to(device)
            found = network.predict(pixels, window, weights, prior * (level is levels[0]))
            places, outputs = (part.cpu().numpy() for part in found)
            plane = slots[starts[index] : starts[index + 1]].reshape(view.rows, view.columns)
            plane[inner][*places.T] = used + np.arange(len(outputs))
            cells[used : used + len(outputs)], used = outputs, used + len(outputs)
            bar.update()
    table = [
        (view.rows, view.columns, level.origin + level.pixel_size * view.origin, view.along, float(level.pixel_size))
        for level, view in views
    ]
    return Evidence(cells[:used], slots, starts[:-1], *map(np.array, zip(*table, strict=True)))


def _views(level: Level, anchor: complex, stride: int) -> Iterator[View]:
    """Return, for each direction, the cells that cover a level."""
    rows, columns = level.valid.shape
    # Between four pixels, so that the views along the rows and columns need no interpolation.
    pivot = (anchor - (0.5 + 0.5j) - level.origin) / level.pixel_size
    corners = np.array([0, columns - 1, 1j * (rows - 1), complex(columns - 1, rows - 1)]) - pivot
    # Every second view is upside down, which averages out the asymmetry of weights that are not tied.
    for along in np.exp(1j * np.pi * np.arange(DIRECTIONS) * (1 + 1 / DIRECTIONS)).tolist():
        x, y = (corners / along).real / (stride * CELL_COLUMNS), (corners / along).imag / (stride * CELL_ROWS)
        left, right, low, high = (stride * int(np.floor(edge)) for edge in (x.min(), x.max() + 1, y.min(), y.max() + 1))
        origin = pivot + along * complex(CELL_COLUMNS * (left + 0.5), CELL_ROWS * (low + 0.5))
        yield View(origin, along, 1j * along, high - low, right - left)


def _filled(level: Level, view: View, stride: int) -> NDArray[np.bool_]:
    """Return which squares of ``stride`` cells hold any contrast."""
    middle = view.origin + (stride - 1) / 2 * (CELL_COLUMNS * view.along + CELL_ROWS * view.across)
    squares = View(middle, stride * view.along, stride * view.across, view.rows // stride, view.columns // stride)
    # The samples lie a few pixels apart, so they may miss the very edge of the data.
    return grow(np.abs(sample_view(level.contrast, squares)).max(axis=-1) > 0, 1)
