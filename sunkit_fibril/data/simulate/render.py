"""Draw a simulated sky on any pixel grid. Positions are west + 1j * north, in arcsec from the centre."""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from sunkit_fibril._utils.curves import Curves, starts_of
from sunkit_fibril.data.simulate.layers import summed_depth
from sunkit_fibril.data.simulate.layouts import Fibril, Positions, Region

_COMB_STEPS = 8


@dataclass(frozen=True)
class Camera:
    """A pixel grid: ``matrix`` is arcsec of (west, north) for a step in (column, row)."""

    shape: tuple[int, int]
    matrix: NDArray[np.float64]

    @property
    def centre(self) -> NDArray[np.float64]:
        """The column and row of the middle of the field."""
        return (np.array(self.shape[::-1]) - 1) / 2

    def to_sky(self, x: NDArray, y: NDArray) -> Positions:
        """Return the positions of pixels."""
        column_step, row_step = self.matrix[0] + 1j * self.matrix[1]
        return (x - self.centre[0]) * column_step + (y - self.centre[1]) * row_step

    def to_pixels(self, points: Positions) -> NDArray[np.float64]:
        """Return the columns and the rows of positions."""
        return np.linalg.solve(self.matrix, [points.real, points.imag]) + self.centre[:, np.newaxis]

    def positions(self) -> Positions:
        """Return the position of every pixel."""
        rows, columns = np.indices(self.shape, sparse=True)
        return self.to_sky(columns, rows)


@dataclass(frozen=True)
class Sky:
    """Everything in a scene that does not depend on the pixels."""

    size: complex
    fibrils: tuple[Fibril, ...]
    region: Region
    spotted: bool
    #: Spline coefficients of the background's mottling, a periodic image with cells of ``cell`` arcsec.
    texture: NDArray[np.float64]
    cell: float
    seeing: float
    #: Structure of the background that is drawn like the fibrils, with the opposite contrast.
    streaks: tuple[Fibril, ...] = ()

    def seen_width(self, fibril: Fibril) -> float:
        """Return the FWHM of a fibril once the seeing has blurred it."""
        return float(np.hypot(fibril.width, self.seeing))


def make_texture(
    size: complex, cell: float, rms: float, region: Region | None, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return mottling that is well wider than a fibril, combed along the field of ``region`` if there is one."""
    side = fft.next_fast_len(int(abs(size) / cell) + 8, real=True)
    frequency = np.hypot(fft.fftfreq(side)[:, np.newaxis], fft.rfftfreq(side))
    spectrum = np.exp(-((frequency / 0.2) ** 2)) / (frequency + 0.02)
    spectrum[0, 0] = 0
    mottling = fft.irfft2(fft.rfft2(rng.standard_normal((side, side))) * spectrum, (side, side))
    if region is not None:
        mottling = _combed(np.sign(mottling) * np.sqrt(np.abs(mottling)), cell, region)
    return ndimage.spline_filter(mottling * rms / mottling.std(), mode="grid-wrap")


def _combed(mottling: NDArray[np.float64], cell: float, region: Region) -> NDArray[np.float64]:
    axis = fft.fftfreq(len(mottling)) * len(mottling)
    cells = axis + 1j * axis[:, np.newaxis]
    total = np.zeros_like(mottling)
    for _ in range(_COMB_STEPS):
        total += ndimage.map_coordinates(mottling, [cells.imag, cells.real], order=1, mode="grid-wrap")
        cells = cells - region.heading(cells * cell)
    return total


def render(sky: Sky, camera: Camera, shift: complex) -> NDArray[np.float64]:
    """Return the intensity, which is 1 in the quiet Sun, with the sky displaced by ``shift``."""
    positions = camera.positions() - shift
    cells = positions / sky.cell
    image = np.exp(ndimage.map_coordinates(sky.texture, [cells.imag, cells.real], mode="grid-wrap", prefilter=False))
    if sky.spotted:
        image *= _spot_and_plage(sky.region, positions)
    to_pixels = np.column_stack([np.linalg.inv(camera.matrix), camera.to_pixels(np.array([shift]))])
    for _, fibrils in groupby((*sky.streaks, *sky.fibrils), attrgetter("layer")):
        image *= np.maximum(1 - summed_depth(_as_seen(sky, list(fibrils)), camera.shape, to_pixels), 0)
    return image


def _as_seen(sky: Sky, fibrils: list[Fibril]) -> Curves:
    """Return fibrils as the seeing has widened and weakened them."""
    sizes = [len(fibril.points) for fibril in fibrils]
    width = np.repeat([sky.seen_width(fibril) for fibril in fibrils], sizes)
    area = np.concatenate([np.full(len(fibril.points), fibril.depth * fibril.width) for fibril in fibrils])
    points = np.concatenate([fibril.points for fibril in fibrils])
    return Curves(points, starts_of(sizes), {"width": width, "depth": area / width})


def _spot_and_plage(region: Region, positions: Positions) -> NDArray[np.float64]:
    offset = positions - region.positions[0]
    azimuth = np.angle(offset)
    radius = np.abs(offset) / region.spot_radius * (1 + 0.07 * np.sin(2 * azimuth + 1) + 0.04 * np.sin(5 * azimuth))
    umbra = 0.5 * (1 - np.tanh((radius - 0.9) / 0.22))
    penumbra = 0.5 * (1 - np.tanh((radius - 2.0) / 0.5))
    plage = np.clip(-region.field(positions)[1] / region.peaks[0], 0, None)
    return 1 - 0.42 * umbra - 0.14 * penumbra + 0.45 * plage
