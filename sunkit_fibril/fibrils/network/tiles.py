"""Cut the part of a large image that holds data into overlapping tiles."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tile(NamedTuple):
    """The rows and columns that a network reads, those that it gives, and the second within the first."""

    outer: tuple[slice, slice]
    inner: tuple[slice, slice]
    window: tuple[slice, slice]


def cut_into_tiles(
    filled: NDArray[np.bool_], stride: int, side: int, overlap: int, rim: int, elongation: int = 1
) -> list[Tile]:
    """
    Return tiles of up to ``side`` rows and ``elongation`` times as many columns.

    ``filled`` tells which squares of ``stride`` hold data. A tile reads ``overlap`` into its neighbours, and ``rim``
    beyond the data. Each row of tiles spans only its own data, which saves the corners of a turned image or a disk.
    """
    tiles = []
    for across in _spans(np.flatnonzero(filled.any(axis=1)), len(filled), stride, side, overlap, rim):
        band = filled[across[1].start // stride : across[1].stop // stride]
        columns = _spans(np.flatnonzero(band.any(axis=0)), filled.shape[1], stride, elongation * side, overlap, rim)
        tiles += [Tile(*zip(across, along, strict=True)) for along in columns]
    return tiles


def _spans(
    blocks: NDArray[np.intp], total: int, stride: int, side: int, overlap: int, rim: int
) -> list[tuple[slice, slice, slice]]:
    if not len(blocks):
        return []
    low, high = max(blocks[0] * stride - rim, 0), min((blocks[-1] + 1) * stride + rim, total * stride)
    span = high - low - 2 * overlap
    count = max(1, math.ceil(span / (side - 2 * overlap)))
    cuts = [low + overlap + round(index * span / count / stride) * stride for index in range(1, count)]
    spans = []
    for start, stop in pairwise([blocks[0] * stride, *cuts, (blocks[-1] + 1) * stride]):
        first = max(start - overlap, low)
        spans.append((slice(first, min(stop + overlap, high)), slice(start, stop), slice(start - first, stop - first)))
    return spans
