"""Training patches: pieces of real disks, with simulated filaments and sunspots planted in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from skimage.measure import regionprops

from sunkit_fibril.data.simulate.filament_shapes import draw_filament, draw_sunspot
from sunkit_fibril.filaments.flatten import WORKING_PIXEL, FlatDisk, texture
from sunkit_fibril.filaments.network import AREA, CHANNEL, network_input

Floats = NDArray[np.floating]

_SIDE = 112


class TrainingDisk(NamedTuple):
    """A real disk, with what is known of its own filaments."""

    #: Planes: the contrast in units of the texture, validity, the radius, and the target, which is NaN if unknown.
    planes: Floats
    #: The flat indices of the pixels on which a patch may be centred, with active regions listed several times.
    centres: NDArray[np.intp]


def background(disk: FlatDisk) -> TrainingDisk:
    """Take a disk as empty, except for its dark features, which may be filaments and so are not learnt from."""
    signal = disk.contrast / texture(disk.contrast, disk.valid)
    smooth = ndimage.gaussian_filter(signal, 1.3)
    dark = 0.7 * ndimage.gaussian_filter(np.clip(smooth, -3, 1), 8) - smooth
    # The margin is wide, since a filament often goes on more faintly beyond its dark part.
    unknown = _around(dark - 2.3, 45, 5) | _around(dark - 2.3, 150, 14) | _around(_lines(signal) - 3.6, 35, 7)
    target = np.where(unknown & ~_sunspots(signal, smooth), np.nan, 0)
    active = ndimage.maximum_filter(smooth > 6, 41) & disk.valid
    centres = np.concatenate([np.flatnonzero(disk.valid)[::8], np.flatnonzero(active)])
    return TrainingDisk(np.stack([signal, disk.valid, disk.radius, target]).astype(np.float32), centres)


def _around(excess: Floats, least: float, margin: float) -> NDArray[np.bool_]:
    """Return the surroundings of the positive patches whose sum is at least ``least``."""
    parts, _ = ndimage.label(excess > 0, np.ones((3, 3)))
    return ndimage.distance_transform_edt(np.bincount(parts.ravel(), excess.clip(0).ravel())[parts] < least) < margin


def _lines(signal: Floats) -> Floats:
    """Return the strongest response to a thin dark line in any direction, in units of its scatter on the disk."""
    waves = fft.rfftfreq(signal.shape[1]) + 1j * fft.fftfreq(signal.shape[0])[:, None]
    spectrum, strongest = fft.rfft2(np.minimum(signal, 2)), np.zeros_like(signal)
    for angle in np.arange(0, np.pi, np.pi / 12):
        turned = (2 * np.pi * waves * np.exp(1j * angle)).astype(np.complex64)
        line = np.exp(-((7 * turned.real) ** 2) / 2) * (np.exp(-(turned.imag**2) / 2) - np.exp(-8 * turned.imag**2))
        response = -fft.irfft2(spectrum * line, signal.shape)
        strongest = np.maximum(strongest, response / response[signal != 0].std())
    return strongest


def _sunspots(signal: Floats, smooth: Floats) -> NDArray[np.bool_]:
    """Return the very dark, round patches that lie beside plage."""
    beside_plage, spots = ndimage.maximum_filter(smooth > 5, 31), np.zeros(signal.shape, bool)
    for part in regionprops(ndimage.label(ndimage.binary_fill_holes(signal < -4.5))[0], signal):
        if part.intensity_min < -8 and part.eccentricity < 0.8 and part.solidity > 0.85:
            spots[tuple(part.coords.T)] = beside_plage[tuple(part.coords[0])]
    return ndimage.binary_dilation(spots, iterations=4)


class PlantedPatches:
    """An endless supply of patches, as the network's inputs and their targets."""

    def __init__(self, rng: np.random.Generator, shapes: int) -> None:
        self.rng = rng
        lengths = np.clip(80 * np.exp(0.8 * rng.standard_normal(shapes)), 22, 420)
        self.filaments = [np.stack(draw_filament(rng, WORKING_PIXEL, size, 1, broken=True)[:3]) for size in lengths]
        self.sunspots = [draw_sunspot(rng, WORKING_PIXEL, 2 * 7 ** rng.uniform()) for _ in range(shapes // 5)]

    def batch(self, backgrounds: Sequence[TrainingDisk], size: int) -> tuple[Floats, Floats]:
        """Return the inputs and the targets of ``size`` patches."""
        chosen = self.rng.choice(len(backgrounds), size)
        inputs, targets = zip(*(self._patch(backgrounds[index]) for index in chosen), strict=True)
        return np.stack(inputs), np.stack(targets)

    def _patch(self, disk: TrainingDisk) -> tuple[Floats, Floats]:
        rng = self.rng
        y, x = np.indices((_SIDE, _SIDE)) - _SIDE // 2
        # Turning and stretching make many backgrounds of a few disks. The other patches keep their finest structure.
        view = (x * rng.uniform(0.75, 1.25) + 1j * y * rng.uniform(0.75, 1.25)) * 1j ** rng.uniform()
        view = view if rng.uniform() < 0.6 else x + 1j * y
        row, column = np.unravel_index(rng.choice(disk.centres), disk.planes.shape[1:])
        planes = [ndimage.map_coordinates(each, [row + view.imag, column + view.real], order=1) for each in disk.planes]
        signal, valid, radius, known = self._turned(np.stack(planes))
        valid, targets, seeing = valid > 0.99, np.stack([known, known]), rng.uniform(0.45, 1.0)
        for _ in range(rng.poisson(3)):
            shape = self._turned(self.filaments[rng.integers(len(self.filaments))])
            depth, area, channel = self._placed(shape, rng.uniform(0, _SIDE, 2))
            if (ndimage.maximum_filter(area, 9) * (targets[AREA] > 0)).any():
                continue
            # Cloud model: I = I0 exp(-tau) + S (1 - exp(-tau)). Small filaments must be dark to be told from mottles.
            thickness, faintest = rng.uniform(0.4, 1.8), 3.4 + 8 / math.sqrt(shape[2].sum() / 4)
            source = -faintest * (15 / faintest) ** rng.uniform() ** 1.5 / -math.expm1(-thickness)
            # Noise and scattered light are added after the filament, so it does not hide the finest structure.
            hidden = ndimage.gaussian_filter(signal, rng.uniform(0.5, 2.5))
            signal += (source - hidden) * ndimage.gaussian_filter(-np.expm1(-thickness * depth), seeing)
            targets[AREA][area > 0] = targets[CHANNEL][channel > 0] = 1
        plage = ndimage.uniform_filter(signal, 9).clip(0.3, 5) ** 3
        for _ in range(rng.poisson(0.04 + plage.max() / 160)):
            place = np.unravel_index((plage * rng.exponential(size=plage.shape) ** 2).argmax(), plage.shape)
            spot = self._turned(self.sunspots[rng.integers(len(self.sunspots))][None])
            darkness = ndimage.gaussian_filter(self._placed(spot, place + rng.normal(0, 9, 2))[0], seeing)
            if not (darkness * (targets[AREA] > 0) > 0.2).any():
                # In GONG's pictures, the darkest part of an umbra may have wrapped round to white.
                signal += (-rng.uniform(9, 30) - signal) * darkness + 40 * (darkness > rng.uniform(0.9, 1.3))
        if rng.uniform() < 0.15:
            # A speck of dust is sharper than anything on the Sun.
            speck = np.abs(x + 1j * y - complex(*rng.uniform(-0.5, 0.5, 2) * _SIDE)) < rng.uniform(0.7, 3)
            signal -= rng.uniform(4, 25) * ndimage.gaussian_filter(speck.astype(np.float32), 0.4)
        # Seeing blurs the image, and GONG sharpens it, which puts a bright rim around a filament.
        seen = ndimage.gaussian_filter(signal, rng.uniform(0.3, 1.3, 2) * (rng.uniform() < 0.3))
        seen += 1.5 * rng.uniform() ** 3 * (seen - ndimage.gaussian_filter(seen, rng.uniform(1, 4)))
        signal = seen * texture(signal, valid) / texture(seen, valid)
        if rng.uniform() < 0.15:
            # The edge of a cut-out, or of a cloud.
            valid &= ((x + 1j * y) * 1j ** (rng.integers(8) / 2)).real < rng.uniform(10, 50)
        signal = signal * math.exp(0.15 * rng.normal()) + rng.normal(0, 1.3 * rng.uniform() ** 3, signal.shape)
        return network_input(signal, valid, radius), np.where(valid, targets, np.nan)

    def _turned(self, planes: Floats) -> Floats:
        """Return one of the eight turns and reflections of some planes."""
        return np.rot90(planes, int(self.rng.integers(4)), (1, 2))[..., :: self.rng.choice([1, -1])]

    @staticmethod
    def _placed(planes: Floats, centre: Floats) -> Floats:
        """Return small planes on the pixels of a patch, with their middle at the row and column ``centre``."""
        shift = np.rint(np.divide(planes.shape[1:], 2) - centre).astype(int)
        rows, columns = (np.clip(np.arange(_SIDE) + shift[axis], 0, planes.shape[1 + axis] - 1) for axis in (0, 1))
        return planes[:, rows][:, :, columns]
