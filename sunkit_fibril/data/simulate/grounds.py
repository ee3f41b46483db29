"""What lies under and between simulated fibrils: mottling, granulation and magnetic fields. Lengths are in pixels."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial import KDTree

from sunkit_fibril.data.simulate.layers import FIELD_CELL, Plane, Positions, log_uniform


def mottling(shape: tuple[int, ...], rng: Generator, grain: float, *, slope: float = 0, stretch: complex = 1) -> Plane:
    """
    Return Gaussian noise of unit variance, smoothed by a Gaussian whose sigma is ``grain``.

    Its amplitude also falls with the wavenumber to the power ``slope``. The size of ``stretch`` draws the mottles
    out, in its direction.
    """
    # Waves that the smoothing leaves nothing of are not drawn, which is most of the work for a coarse grain.
    across, along = fft.fftfreq(shape[0]), fft.rfftfreq(shape[1])
    rows, columns = (np.flatnonzero(np.abs(axis) * grain < 0.8 + grain / len(axis)) for axis in (across, along))
    waves = ((along[columns] + 1j * across[rows, None]) * abs(stretch) / stretch).astype(np.complex64)
    squared = (abs(stretch) * waves.real) ** 2 + waves.imag**2
    amplitude = np.exp(np.maximum(-2 * float(np.pi * grain) ** 2 * squared, -30)) * (squared + 1e-5) ** (-slope / 2)
    amplitude[0, 0] = 0
    spectrum = np.zeros((shape[0], len(columns)), np.complex64)
    spectrum[rows] = amplitude / amplitude.max() * rng.standard_normal((len(rows), 2 * len(columns)), "f4").view("c8")
    noise = fft.irfft(fft.ifft(spectrum, axis=0), shape[1])
    return noise / noise.std()


def granulation(shape: tuple[int, int], rng: Generator, cell: float) -> Plane:
    """Return bright cells about ``cell`` across between dark lanes, with zero mean and unit variance."""
    warp = rng.uniform(0.02, 0.16) * cell
    y, x = (axis + warp * mottling(shape, rng, cell * rng.uniform(0.25, 0.5)) for axis in np.indices(shape, np.float32))
    lane = cell * rng.uniform(0.1, 0.45) * np.exp(rng.uniform(0, 0.4) * mottling(shape, rng, cell / 2))
    if rng.random() < 0.75:
        cells = _cells(np.stack([y, x], axis=-1), rng, cell, lane)
    else:
        # Granules that have not yet split lie between lanes that meander and stop.
        band = mottling(shape, rng, cell * 0.42, slope=-rng.uniform(0, 2))
        cells = np.tanh(np.abs(band) * cell / 3 / lane)
    cells = cells / cells.std() * np.exp(rng.uniform(0, 0.25) * mottling(shape, rng, cell / 2))
    cells += rng.uniform(0, 0.6) * mottling(shape, rng, cell * log_uniform(rng, 0.06, 0.3), slope=rng.uniform(0, 1))
    if rng.random() < 0.3:
        # Magnetic bright points gather in some of the lanes.
        lanes = np.clip(np.quantile(cells, 0.15) - cells, 0, None)
        cells += 8 * lanes * (mottling(shape, rng, 2 * cell) > 0.5) * (mottling(shape, rng, cell / 8) > 0)
    cells = ndimage.gaussian_filter(cells, max(cell * rng.uniform(0.02, 0.13), 0.5))
    return ((cells - cells.mean()) / cells.std()).astype(np.float32)


def _cells(positions: Plane, rng: Generator, cell: float, lane: Plane) -> Plane:
    """Return the Voronoi cells of scattered seeds, of which some may lie in clumps to give small granules."""
    rows, columns = (np.array(positions.shape[:2]) / cell + 3).astype(int)
    seeds = np.indices((rows, columns)).reshape(2, -1).T - 1.0
    seeds = np.vstack([seeds, rng.random((int(len(seeds) * rng.random() ** 2), 2)) * (rows, columns)])
    seeds = (seeds + rng.normal(0, rng.uniform(0.15, 0.5), seeds.shape)) * cell
    distance, nearest = KDTree(seeds).query(positions, 2)
    rise = np.tanh((distance[..., 1] - distance[..., 0]) / (2 * lane))
    # Large granules sink in the middle.
    hollow = 1 - rng.uniform(0, 0.7) * np.clip(distance[..., 1] - distance[..., 0] - 0.6 * cell, 0, cell) / cell
    return (rise ** rng.uniform(0.8, 2) * hollow * rng.uniform(0.5, 1.2, len(seeds))[nearest[..., 0]]).astype("f4")


def field_shape(shape: tuple[int, int]) -> tuple[int, int]:
    """Return the shape of the field of directions that covers an image."""
    return shape[0] // FIELD_CELL + 2, shape[1] // FIELD_CELL + 2


def combed_field(shape: tuple[int, int], rng: Generator, reach: float, swing: float) -> Positions:
    """Return unit vectors whose angle varies by ``swing`` radians over distances of about ``reach``."""
    rows, columns = field_shape(shape)
    side = fft.next_fast_len(max(rows, columns) + int(6 * reach / FIELD_CELL))
    angles = swing * mottling((side, side), rng, reach / FIELD_CELL)[:rows, :columns]
    return np.exp(1j * (rng.uniform(0, np.pi) + angles.astype(float)))


def polar_field(shape: tuple[int, int], rng: Generator, poles: int) -> Positions:
    """Return unit vectors along the horizontal field of some magnetic poles, which gives fans and arches."""
    y, x = np.indices(field_shape(shape)) * FIELD_CELL
    places = rng.uniform(-0.3, 1.3, poles) * shape[1] + 1j * rng.uniform(-0.3, 1.3, poles) * shape[0]
    offsets = (x + 1j * y)[..., None] - places
    field = (offsets / (np.abs(offsets) ** 2 + 400) ** 1.25 * rng.normal(size=poles)).sum(axis=-1)
    return np.exp(1j * (np.angle(field) + rng.normal(0, 0.3)))


def scrambled(square: NDArray[np.floating], rng: Generator) -> NDArray[np.float64]:
    """Return noise that has the mean of a square image and its power at every scale, but no direction."""
    side = len(square)
    rings = np.round(side * np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side))).astype(int)
    power = np.abs(fft.rfft2((square - square.mean()) * np.outer(*[np.hanning(side)] * 2))) ** 2
    amplitude = np.sqrt(ndimage.mean(power, rings, np.arange(rings.max() + 1)))[rings]
    noise = fft.irfft2(amplitude * fft.rfft2(rng.normal(size=square.shape)), square.shape)
    return square.mean() + noise * square.std() / noise.std()
