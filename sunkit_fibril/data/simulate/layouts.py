"""Where simulated fibrils lie. Positions are complex numbers, west + 1j * north, in arcsec from the centre."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.interpolate import CubicHermiteSpline

from sunkit_fibril.data.simulate.grounds import field_shape
from sunkit_fibril.data.simulate.layers import FIELD_CELL, Positions, Style, grow_layer

# Lengths below are in fibril widths.
_STEP = 1 / 8
_SHORTEST, _LONGEST = 7, 22
_CROWDED_GAP, _SEPARATE_GAP = 1.5, 3.5
_HOOK_SHARE = 0.25
# The layers of a canopy from below, with their turns from the field in radians. They are grown on a grid on which the
# typical fibril is _GROWN_WIDTH wide, and their depths are shares of its depth.
_GROWN_WIDTH = 4.5
CANOPY = (
    (Style((2.4, 7), (12, 60), (0.5, 1.3), crowding=7, gap=0.58, ripple=0.15, taper=0.15), 0.0),
    (Style((9, 24), (9, 22), (0.7, 1.4), crowding=0.3, gap=1.2, bend=0.3, ripple=0.15, taper=0.3), 0.0),
    (Style((3, 8), (20, 50), (0.6, 1.3), crowding=0.03, gap=1.0, bend=0.3, ripple=0.15, taper=0.12), 0.8),
)
#: Bright threads and bands, which make the background of a canopy as streaked as the real one.
BRIGHT_STREAKS = (
    (Style((2, 6), (8, 40), (0.4, 1.6), crowding=3, gap=0.3, scatter=0.08, taper=0.5), 0.0),
    (Style((8, 30), (5, 14), (1, 4), crowding=1, gap=0.3, scatter=0.08, taper=0.5), 0.0),
)


@dataclass(frozen=True)
class Fibril:
    """Evenly spaced points of a centre line, with its FWHM and its relative depth."""

    label: int
    points: Positions
    width: float
    #: One value, or one a point.
    depth: float | NDArray[np.float64]
    #: Fibrils of different layers may cross.
    layer: int = 0

    @property
    def tangents(self) -> Positions:
        """Unit vectors along the line."""
        steps = np.gradient(self.points, edge_order=2)
        return steps / np.abs(steps)

    @property
    def step(self) -> float:
        """The distance between points."""
        return float(np.abs(np.diff(self.points)).mean())

    @property
    def curvature(self) -> NDArray[np.float64]:
        """Radians turned to the left in an arcsec."""
        return np.gradient(np.unwrap(np.angle(self.tangents)), self.step)


@dataclass(frozen=True)
class Region:
    """Magnetic point sources under the surface. The first is the sunspot."""

    positions: Positions
    depths: NDArray[np.float64]
    #: The vertical field straight above each source, in gauss.
    peaks: NDArray[np.float64]
    #: Radians from the horizontal field to the fibrils.
    shear: float

    def field(self, points: Positions) -> tuple[Positions, NDArray[np.float64]]:
        """Return the horizontal and the vertical potential field."""
        horizontal, vertical = np.zeros_like(points), np.zeros(points.shape)
        for position, depth, peak in zip(self.positions, self.depths, self.peaks, strict=True):
            offset = points - position
            squared = offset.real**2 + offset.imag**2 + depth**2
            falloff = peak * depth**2 / (squared * np.sqrt(squared))
            horizontal += falloff * offset
            vertical += falloff * depth
        return horizontal, vertical

    def heading(self, points: Positions) -> Positions:
        """Return unit vectors along the fibrils."""
        return np.exp(1j * (np.angle(self.field(points)[0]) + self.shear))

    @property
    def spot_radius(self) -> float:
        """The radius of the umbra."""
        return 0.9 * float(self.depths[0])


def make_region(size: complex, shear: float, rng: np.random.Generator) -> Region:
    """Return a sunspot ringed by plage of the other polarity, with no net flux, in a field of ``size``."""
    count, side = 6, min(size.real, size.imag)
    around = np.exp(2j * np.pi * (np.arange(count) + rng.uniform(0, 0.7, count)) / count) * rng.uniform(
        0.33, 0.43, count
    )
    depths = side * np.r_[0.09, rng.uniform(0.05, 0.07, count)]
    shares = rng.uniform(0.5, 1.5, count)
    fluxes = 2500 * depths[0] ** 2 * np.r_[1, -shares / shares.sum()]
    positions = np.r_[0, around.real * size.real + 1j * around.imag * size.imag]
    return Region(positions, depths, fluxes / depths**2, shear)


def along_field(region: Region, size: complex, width: float, rng: np.random.Generator) -> list[Positions]:
    """Fill the field with curves that follow the region's heading and do not cross."""
    trials = int(size.real * size.imag / width**2 / 2.5) + 1
    stride = 4
    step = stride * _STEP * width

    nodes = [_scatter(size, trials, rng)]
    headings = [region.heading(nodes[0])]
    for _ in range(int(_LONGEST * width / step)):
        nodes.append(nodes[-1] + step * region.heading(nodes[-1] + step / 2 * headings[-1]))
        headings.append(region.heading(nodes[-1]))
    paths, directions = np.transpose(nodes), np.transpose(headings)
    allowed = np.abs(paths - region.positions[0]) > 1.3 * region.spot_radius
    # Fibrils end where the field turns vertical or vanishes, and its direction swings round.
    swing = np.abs(np.diff(paths, axis=1, append=paths[:, -1:]) / step - directions)
    allowed &= np.logical_and.accumulate(swing < step / (8 * width), axis=1)
    allowed &= np.arange(paths.shape[1]) * step < width * rng.uniform(_SHORTEST + 2, _LONGEST, (trials, 1))
    space = _FreeSpace(size, width, _CROWDED_GAP, margin=0)
    curves = []
    for path, direction, usable in zip(paths, directions, allowed, strict=True):
        run = _longest_run(usable & space.is_free(path))
        if (run.stop - run.start - 1) * step >= _SHORTEST * width:
            spline = CubicHermiteSpline(np.arange(len(path)), path, direction * step)
            curves.append(spline(np.arange(run.start, run.stop - 1, 1 / stride)))
            space.occupy(path[run])
    return curves


def in_layers(
    layers: Sequence[tuple[Style, float]],
    region: Region,
    size: complex,
    width: float,
    contrast: float,
    rng: np.random.Generator,
) -> list[Fibril]:
    """Crowd the field with fibrils of each style in turn, which keep that style's angle to the region's heading."""
    unit = width / _GROWN_WIDTH
    shape = (int(size.imag / unit) + 1, int(size.real / unit) + 1)
    y, x = np.indices(field_shape(shape)) * FIELD_CELL * unit
    places = x + 1j * y - size / 2
    field = region.heading(places) * (np.abs(places - region.positions[0]) > 1.2 * region.spot_radius)
    fibrils: list[Fibril] = []
    for height, (style, turn) in enumerate(layers):
        for one in grow_layer(field * np.exp(1j * turn), shape, style, rng):
            points, depth = one.points * unit - size / 2, np.tanh(one["depth"] * contrast)
            fibrils.append(Fibril(len(fibrils) + 1, points, one["width"].mean() * unit, depth, height))
    return fibrils


def apart(size: complex, width: float, rng: np.random.Generator) -> list[Positions]:
    """Fill the field with lines, arcs, S-curves and hooks at all angles, clear of each other and of the edge."""
    space = _FreeSpace(size, width, _SEPARATE_GAP, margin=2.5)
    curves = []
    for _ in range(int(size.real * size.imag / width**2 / 50) + 1):
        shape = _random_shape(rng) * width
        # Each shape gets many places to try, or those that are hard to fit would be rare.
        places = shape + _scatter(size, 40, rng)[:, np.newaxis]
        fits = np.flatnonzero(space.is_free(places[:, ::2]).all(axis=1))
        if fits.size:
            curves.append(places[fits[0]])
            space.occupy(curves[-1][::4])
    return curves


def _random_shape(rng: np.random.Generator) -> Positions:
    length = rng.uniform(_SHORTEST + 2, _LONGEST)
    along = np.linspace(0, 1, int(length / _STEP))
    if length > 14 and rng.random() < _HOOK_SHARE * 1.5:
        turn = rng.choice([-1, 1]) * rng.uniform(1.8, 2.6) * np.clip((along - 0.35) / 0.65, 0, 1) ** 1.3
    else:
        turn = length / _LONGEST * (rng.normal(0, 0.9) * along + rng.normal(0, 1.0) * (along - 0.5) ** 2)
    points = np.cumsum(_STEP * np.exp(1j * (turn + rng.uniform(0, 2 * np.pi))))
    return points - points.mean()


def _scatter(size: complex, count: int, rng: np.random.Generator) -> Positions:
    return size.real * rng.uniform(-0.5, 0.5, count) + 1j * size.imag * rng.uniform(-0.5, 0.5, count)


def _longest_run(flags: NDArray[np.bool_]) -> slice:
    runs = [run for (run,) in ndimage.find_objects(ndimage.label(flags)[0])]
    return max(runs, key=lambda run: run.stop - run.start, default=slice(0, 0))


class _FreeSpace:
    """The parts of the field where another fibril may still go."""

    def __init__(self, size: complex, width: float, gap: float, *, margin: float) -> None:
        self._cell = width / 4
        self._reach = int(np.ceil(gap * 4))
        self._corner = -size / 2 - self._reach * self._cell * (1 + 1j)
        cells = np.array([size.imag, size.real]) / self._cell + 2 * self._reach
        self._free = np.zeros(np.round(cells).astype(int) + 1, dtype=bool)
        border = self._reach + 1 + int(margin * 4)
        self._free[border:-border, border:-border] = True
        rows, columns = np.mgrid[-self._reach : self._reach + 1, -self._reach : self._reach + 1]
        near = np.hypot(rows, columns) <= gap * 4
        self._disk = (rows * self._free.shape[1] + columns)[near]

    def _index(self, points: Positions) -> NDArray[np.intp]:
        cells = np.round((points - self._corner) / self._cell)
        return np.ravel_multi_index((cells.imag.astype(int), cells.real.astype(int)), self._free.shape, mode="clip")

    def is_free(self, points: Positions) -> NDArray[np.bool_]:
        return self._free.ravel()[self._index(points)]

    def occupy(self, points: Positions) -> None:
        self._free.ravel()[self._index(points)[:, np.newaxis] + self._disk] = False
