"""The solar disk in an image: distance from its centre, and steps on the surface."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers.axes import linear_position

_RADIANS_PER_ARCSEC = math.pi / 648000


def radial_distance(grid: SkyGrid) -> NDArray[np.float32] | None:
    """Return each pixel's distance from disk centre, where the image's own limb is 1; `None` without pointing."""
    if not grid.has_pointing:
        return None
    rows, columns = grid.shape
    radius = grid.solar_radius
    along_row = linear_position(grid.cards, np.arange(columns), 0) / radius
    up_column = grid.pixel_matrix[:, 1:] * np.arange(rows) / radius
    west, north = (np.add.outer(up_column[i].astype(np.float32), along_row[i].astype(np.float32)) for i in (0, 1))
    west *= west
    north *= north
    west += north
    return np.sqrt(west, out=west)


def surface_steps(
    grid: SkyGrid, x: ArrayLike, y: ArrayLike, dx: ArrayLike, dy: ArrayLike
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """
    Return the Mm along local west and north on the Sun's surface of a small pixel step (dx, dy) at (x, y).

    Both are NaN off the limb, and everywhere on a grid without pointing.
    """
    x, y, dx, dy = np.broadcast_arrays(x, y, dx, dy)
    if not grid.has_pointing:
        return np.full(x.shape, np.nan), np.full(x.shape, np.nan)
    # Heliocentric axes: x to the west, y to the north, z to the observer, whose ray is (tx, ty, -1).
    tx, ty = linear_position(grid.cards, x, y) * _RADIANS_PER_ARCSEC
    step_x, step_y = np.tensordot(grid.pixel_matrix * _RADIANS_PER_ARCSEC, [dx, dy], axes=1)
    distance = grid.observer_distance / 1e6
    limb = grid.solar_radius * _RADIANS_PER_ARCSEC
    radius = distance * limb / math.hypot(1, limb)

    offset = tx**2 + ty**2
    with np.errstate(invalid="ignore", divide="ignore"):
        half_chord = np.sqrt(radius**2 * (1 + offset) - distance**2 * offset)
        depth = (distance - half_chord) / (1 + offset)
        px, py, pz = depth * tx, depth * ty, distance - depth
        # The step across the ray, plus the move along the ray that keeps it on the surface.
        along = (px * step_x + py * step_y) / half_chord
        sx, sy, sz = depth * (step_x + along * tx), depth * (step_y + along * ty), -depth * along

        tilt = math.radians(grid.cards["HGLT_OBS"])
        cos, sin = math.cos(tilt), math.sin(tilt)
        from_axis = np.hypot(px, cos * pz - sin * py)
        west = (sx * (cos * pz - sin * py) + px * (sin * sy - cos * sz)) / from_axis
        north = (cos * sy + sin * sz) * radius / from_axis
    return west, north
