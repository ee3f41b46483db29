"""The lattice of a self-organizing map, and the colours of its classes."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.colors import Colormap, ListedColormap, Normalize

Shape = tuple[int, int]

MOST_NODES = 4096
# Blue, teal, gold and red, each dark, full and pale.
_TONES = np.array(
    [
        [[0.06, 0.07, 0.30], [0.02, 0.26, 0.24], [0.32, 0.24, 0.02], [0.36, 0.04, 0.10]],
        [[0.22, 0.38, 0.85], [0.10, 0.66, 0.58], [0.85, 0.65, 0.10], [0.85, 0.22, 0.25]],
        [[0.74, 0.81, 1.00], [0.70, 0.95, 0.86], [1.00, 0.94, 0.60], [1.00, 0.74, 0.74]],
    ]
)


def check_shape(shape: Any, name: str = "shape") -> Shape:
    """Return ``shape`` as (rows, columns), or raise an error that names the argument."""
    sides = tuple(shape) if isinstance(shape, tuple | list | np.ndarray) else ()
    if len(sides) != 2 or not all(isinstance(side, Integral) and not isinstance(side, bool) for side in sides):
        raise ValueError(f"{name}={shape!r} is not a lattice. Give two whole numbers, such as (4, 4).")
    rows, columns = map(int, sides)
    if min(rows, columns) < 1 or rows * columns > MOST_NODES:
        raise ValueError(f"{name}={shape!r} is out of range. Give positive sides and at most {MOST_NODES} nodes.")
    return rows, columns


def lateral_squares(shape: Shape) -> np.ndarray:
    """Return the squared distance on the lattice between each pair of nodes."""
    rows, columns = np.indices(shape, dtype=float).reshape(2, -1)
    return (rows[:, None] - rows) ** 2 + (columns[:, None] - columns) ** 2


def lattice_colours(shape: tuple[int, int]) -> np.ndarray:
    """Return (class, RGB): paler along the side where spectra brighten, and from blue to red across it."""
    places = [np.linspace(0, 1, side) for side in shape]
    places = [place.ravel() for place in np.meshgrid(*places, indexing="ij")]
    along, across = places if shape[0] >= shape[1] else places[::-1]
    shades, hues = _blend(along, len(_TONES)), _blend(across if min(shape) > 1 else along, _TONES.shape[1])
    return np.einsum("ns,nh,shc->nc", shades, hues, _TONES).clip(0, 1)


def lattice_style(shape: tuple[int, int]) -> tuple[Colormap, Normalize]:
    """Return the colour map and the norm of a label Map, in which label 0 is transparent."""
    colours = lattice_colours(shape)
    cmap = ListedColormap(colours, f"som_{shape[0]}x{shape[1]}").with_extremes(under=(0, 0, 0, 0))
    return cmap, Normalize(0.5, len(colours) + 0.5)


def _blend(places: np.ndarray, count: int) -> np.ndarray:
    """Return the weights that interpolate among ``count`` evenly spaced anchors."""
    return (1 - np.abs(places[:, None] * (count - 1) - np.arange(count))).clip(0)
