"""How the values of a result move to other pixels: labels are never blended, and angles are averaged axially."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.angles import axial_difference, doubled, undoubled

#: Moves an image to the new pixels, by the nearest one if the flag is set, and gives 0 outside it.
Move = Callable[[NDArray[np.floating], bool], NDArray[np.floating]]


class MapKind(Enum):
    """What the values of a Map are. Results store the name in their headers."""

    #: An observation, which is treated as sunpy treats any Map.
    IMAGE = auto()
    #: A measured quantity, such as a velocity.
    VALUES = auto()
    #: Axial angles in [0, 180) deg.
    ORIENTATION = auto()
    #: The same, but on the solar surface and not on the sky.
    SURFACE_ORIENTATION = auto()
    #: Axial angles in (-90, 90] deg.
    DEVIATION = auto()
    #: Whole numbers that name regions.
    CLASSES = auto()
    #: Whole numbers on thin lines, and 0 elsewhere.
    LINES = auto()
    #: Bits that say why a pixel has no result.
    FLAGS = auto()

    @classmethod
    def from_title(cls, title: str) -> "MapKind":
        """Tell the kind of a Map that was stored before the kind had a card of its own."""
        if title.endswith("orientation"):
            return cls.ORIENTATION
        titles = {
            cls.IMAGE: ("Traced image", "Checked image", "Simulated intensity", "Greatest contrast in the scan"),
            cls.DEVIATION: ("Shear", "Radial deviation"),
            cls.LINES: ("Fibril centre lines", "Fibril labels", "True fibrils"),
            cls.FLAGS: ("Status",),
        }
        return next((kind for kind in titles if title in titles[kind]), cls.VALUES)

    @property
    def discrete(self) -> bool:
        """Whether a blend of two values means nothing."""
        return self in (MapKind.CLASSES, MapKind.LINES, MapKind.FLAGS)

    @property
    def axial(self) -> bool:
        """Whether values 180 deg apart are the same."""
        return self in (MapKind.ORIENTATION, MapKind.SURFACE_ORIENTATION, MapKind.DEVIATION)

    @property
    def blank(self) -> float:
        """The value where there are no data. For flags it is ``FitStatus.MASKED``, since 0 means a good fit."""
        return 1 if self is MapKind.FLAGS else 0 if self.discrete else np.nan

    def angles(self, vectors: NDArray[np.complexfloating], dtype: Any = float) -> NDArray[np.floating]:
        """Return the directions of `doubled` vectors in this kind's range."""
        # The wrapping comes last, because narrowing the type can round up to the excluded end.
        angles = undoubled(vectors).astype(dtype) % 180
        return axial_difference(angles, 0) if self is MapKind.DEVIATION else angles


def interpolate(data: NDArray[Any], kind: MapKind, move: Move, *, nearest: bool) -> NDArray[Any]:
    """Return ``data`` on the new pixels. Each has a value if the nearest old pixel has, so gaps do not grow."""
    if kind.discrete:
        moved = move(data + 1.0, True)
        return np.where(moved > 0, moved - 1, kind.blank).astype(data.dtype)
    valid = np.isfinite(data)
    weights = valid.astype(float)
    covered = move(weights, True) > 0
    if kind.axial:
        vectors = doubled(np.where(valid, data, 0).astype(float)) * weights
        values = kind.angles(move(vectors.real, nearest) + 1j * move(vectors.imag, nearest), data.dtype)
    else:
        total = move(weights, nearest)
        values = move(np.where(valid, data, 0).astype(float), nearest) / np.where(total > 0, total, np.nan)
        # sunpy extrapolates at the edges, which could make an error negative.
        values = values.clip(data[valid].min(), data[valid].max()) if valid.any() else values
    return np.where(covered, values, np.nan).astype(data.dtype)


def combine(values: NDArray[Any], pixels: NDArray[np.intp], shape: tuple[int, ...], kind: MapKind) -> NDArray[Any]:
    """
    Return an image of ``shape`` from ``values`` that fall on its flat ``pixels``, several to each.

    Labels give the commonest, in which any line or flag outvotes 0. Other values give their mean.
    """
    size = shape[0] * shape[1]
    if kind.discrete:
        voting = slice(None) if kind is MapKind.CLASSES else values != 0
        labels, choices = np.unique(values[voting], return_inverse=True)
        pairs, votes = np.unique(pixels[voting] * len(labels) + choices, return_counts=True)
        places, choices = np.divmod(pairs, max(len(labels), 1))
        ranked = np.lexsort([-votes, places])
        winners = ranked[np.unique(places[ranked], return_index=True)[1]]
        image = np.zeros(size, values.dtype)
        image[places[winners]] = labels[choices[winners]]
        return image.reshape(shape)
    valid = np.isfinite(values)
    pixels, values = pixels[valid], values[valid]
    counts = np.bincount(pixels, minlength=size)
    if kind.axial:
        vectors = doubled(values.astype(float))
        sums = np.bincount(pixels, vectors.real, size) + 1j * np.bincount(pixels, vectors.imag, size)
        means = kind.angles(sums, values.dtype)
    else:
        means = np.bincount(pixels, values, size) / np.maximum(counts, 1)
    return np.where(counts > 0, means, np.nan).astype(values.dtype).reshape(shape)


def line_pixels(data: NDArray[Any], kind: MapKind, *, degrees: bool) -> NDArray[np.bool_] | None:
    """Return the pixels that have a value if they form thin lines, as those of a tracing do, and otherwise `None`."""
    if kind is MapKind.LINES:
        return data != 0
    valid = np.isfinite(data)
    solid = valid[1:, 1:] & valid[:-1, 1:] & valid[1:, :-1] & valid[:-1, :-1]
    return valid if degrees and solid.sum() < valid.sum() / 4 else None


def keep_lines(moved: NDArray[Any], values: NDArray[Any], x: NDArray, y: NDArray, kind: MapKind) -> NDArray[Any]:
    """Add the line ``values``, which lie at (x, y) of ``moved``, if its pixels are so large that they miss some."""
    rows, columns = moved.shape
    x, y = np.floor(x + 0.5 + 1e-6), np.floor(y + 0.5 + 1e-6)
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    pixels = (y * columns + x)[inside].astype(np.intp)
    if len(np.unique(pixels)) > 0.85 * len(pixels):
        return moved
    combined = combine(values[inside], pixels, moved.shape, kind)
    return np.where(combined == 0 if kind.discrete else np.isnan(combined), moved, combined)
