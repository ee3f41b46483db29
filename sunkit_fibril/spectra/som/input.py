"""What a SOM reads, be it a cube, a line fit or a list of Maps: blocks of values (channel, pixel) on one grid."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import astropy.units as u
import numpy as np
from ndcube import NDCube, NDCubeSequence
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.threads import spans, thread_map
from sunkit_fibril._world.align import align_map
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.image import unpack_map
from sunkit_fibril._world.maps import quantity_of
from sunkit_fibril._world.planes import as_map
from sunkit_fibril.spectra.lines.fit import LineFit
from sunkit_fibril.spectra.lines.measures.measure import LineMeasures
from sunkit_fibril.spectra.lines.setup import LineSetup
from sunkit_fibril.spectra.lines.window import SHORT_SCAN
from sunkit_fibril.spectra.subsample import spread_indices

SPECTRA, LINE_FIT, MAPS = "cube", "line fit", "list of Maps"
LINE_PARAMETERS = ("depth", "width", "velocity")

# As a Doppler shift this is 0.15 km/s. Wavelengths that were stored as float32 stay well within it.
_WAVELENGTH_TOLERANCE = 5e-7
_ROWS_A_SORT = 9


@dataclass(frozen=True)
class Channels:
    """What the values of a pixel are. A cube has ``wavelengths``, in Angstrom, and the other kinds have ``names``."""

    kind: str
    units: tuple[str, ...]
    names: tuple[str, ...] = ()
    wavelengths: tuple[float, ...] = ()
    in_air: bool = False

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Channels":
        """Undo `dataclasses.asdict` and the trip through a result file."""
        return cls(**{key: tuple(each) if isinstance(each, list) else each for key, each in stored.items()})  # type: ignore[arg-type]

    def name(self, index: int) -> str:
        """Return what to call one channel."""
        return f"{self.wavelengths[index]:.3f} Angstrom" if self.wavelengths else self.names[index] or f"Map {index}"

    def check_same(self, other: "Channels") -> None:
        """Raise an error unless a SOM that was trained on these channels applies to ``other``."""
        if other.kind != self.kind:
            raise ValueError(f"The SOM was trained on a {self.kind}, not a {other.kind}. Train another for these data.")
        remedy = "Give the same Maps in the same order"
        if self.kind == SPECTRA:
            remedy = "Interpolate the cube to the SOM's wavelengths (som.wavelengths)"
        if len(other.units) != len(self.units):
            raise ValueError(
                f"The SOM was trained on {self._describe()}, but got {other._describe()}. {remedy}, or train a new SOM."
            )
        if self.kind == SPECTRA:
            differs = ~np.isclose(other.wavelengths, self.wavelengths, rtol=_WAVELENGTH_TOLERANCE, atol=0)
        else:
            differs = np.array([bool(a and b) and a != b for a, b in zip(self.names, other.names, strict=True)])
        if differs.any():
            index = int(differs.argmax())
            raise ValueError(
                f"The SOM was trained on {self._describe()}, and got {other.name(index)} in place of "
                f"{self.name(index)}. {remedy}, or train a new SOM."
            )

    def _describe(self) -> str:
        if self.wavelengths:
            return f"{len(self.units)} wavelengths from {self.wavelengths[0]:.3f} to {self.name(-1)}"
        return f"{len(self.units)} Maps"


@dataclass(frozen=True, eq=False)
class Sample:
    """The ``values`` (channel, spectrum) of some ``pixels``, which are numbered row by row in a ``field``."""

    values: np.ndarray
    pixels: np.ndarray
    field: tuple[int, int]

    @cached_property
    def ranked(self) -> np.ndarray:
        """Each channel's values in ascending order."""
        return sort_channels(self.values)


def sort_channels(values: np.ndarray) -> np.ndarray:
    """Return a copy with each row in ascending order."""
    ranked = values.copy()
    thread_map(lambda rows: ranked[rows].sort(), spans(len(ranked), _ROWS_A_SORT))
    return ranked


@dataclass(frozen=True)
class Scan:
    """One observation, whose ``channels`` are a ``band`` of the ``spectra``."""

    spectra: Spectra
    channels: Channels
    band: slice

    @classmethod
    def of_cube(cls, spectra: Spectra, band: slice) -> "Scan":
        """Return some of a cube's wavelengths."""
        wavelengths, unit = tuple(spectra.wavelengths[band].tolist()), spectra.unit.to_string()
        return cls(spectra, Channels(SPECTRA, (unit,) * len(wavelengths), (), wavelengths, bool(spectra.in_air)), band)

    def in_window(self, window: Any) -> "Scan":
        """Return a cube's wavelengths in ``window``, which means what it does for a line fit."""
        if window is None and len(self.channels.wavelengths) <= SHORT_SCAN:
            return self
        if self.channels.kind != SPECTRA:
            raise ValueError(f"window={window} chooses wavelengths, and a {self.channels.kind} has none. Leave it out.")
        return Scan.of_cube(self.spectra, LineSetup(self.spectra, window).band)

    def matching(self, trained: Channels) -> "Scan":
        """Return the part of a cube that has the ``trained`` wavelengths. Raise an error if the scan lacks them."""
        scan, count = self, len(trained.wavelengths)
        if 0 < count < len(every := self.channels.wavelengths):
            first = int(np.searchsorted(every, trained.wavelengths[0] * (1 - _WAVELENGTH_TOLERANCE)))
            scan = Scan.of_cube(self.spectra, slice(first, first + count)) if first + count <= len(every) else self
        trained.check_same(scan.channels)
        return scan

    def sample(self, size: int, used: np.ndarray | None = None) -> Sample:
        """
        Return about ``size`` evenly spread spectra that have all the channels ``used``; other channels are NaN.

        By default all are used, but for wavelengths that are empty or would cost most of the spectra.
        """
        pixels = math.prod(field := self.spectra.grid.shape)
        asked = pixels if self.is_small(size) else size
        while True:
            chosen = spread_indices(pixels, asked)
            sample = self.spectra.read_pixels(chosen, "Sampling spectra")[self.band]
            finite = np.isfinite(sample)
            if used is None and finite.all():
                return Sample(sample, chosen, field)
            needed = self._usable(finite) if used is None else used
            valid = finite[needed].all(axis=0) & needed.any()
            found = int(np.count_nonzero(valid))
            if asked == pixels or 2 * found >= size:
                break
            asked = min(pixels, asked * min(size // max(found, 1) + 1, 16))
        if not found:
            raise ValueError(self._why_invalid(finite[needed].mean(axis=1), needed))
        sample[~needed] = np.nan
        return Sample(sample if valid.all() else sample.compress(valid, axis=1), chosen[valid], field)

    def is_small(self, size: int) -> bool:
        """Tell whether a sample of this size would save too little to be worth leaving any pixel out."""
        return math.prod(self.spectra.grid.shape) <= 2.5 * size

    def _usable(self, finite: np.ndarray) -> np.ndarray:
        if self.channels.kind != SPECTRA:
            return np.ones(len(finite), bool)
        counts = np.array([np.count_nonzero(channel) for channel in finite])
        complete = np.count_nonzero(finite[counts > 0].all(axis=0))
        # The ragged ends of a spectrograph's window can leave no spectrum whole.
        return counts > (0.9 * counts.max() if complete < counts.max() / 4 else 0)

    def _why_invalid(self, valid_shares: np.ndarray, used: np.ndarray) -> str:
        """Return the message for a scan with no complete spectrum, given how often each used channel is valid."""
        start = f"The {self.channels.kind} has no valid pixels to classify"
        if not valid_shares.any():
            return f"{start}: all values are masked, NaN or fill (a flat spectrum counts as fill). Check the data."
        worst = self.channels.name(np.flatnonzero(used)[valid_shares.argmin()])
        return (
            f"{start}: each is masked, NaN or fill somewhere, most often at {worst}. "
            "Leave that channel out, both for training and here."
        )


def open_scan(cube: Any) -> Scan:
    """Check one cube, line fit or list of Maps, unless it is open already."""
    if isinstance(cube, Scan):
        return cube
    if isinstance(cube, LineFit):
        return _open_maps([getattr(cube, name) for name in LINE_PARAMETERS], LINE_FIT)
    if isinstance(cube, list | tuple | MapSequence) and len(cube) and isinstance(as_map(cube[0]), GenericMap):
        return _open_maps([as_map(smap, f"Map {index}") for index, smap in enumerate(cube)], MAPS)
    if not isinstance(cube, NDCube):
        raise TypeError(
            f"cube must be an NDCube, a LineFit or a list of Maps, not {type(cube).__name__}. {_remedy(cube)}"
        )
    return Scan.of_cube(unpack_cube(cube), slice(None))


def open_scans(cubes: Any, window: Any, trained: Channels | None = None) -> Iterator[Scan]:
    """Open one scan, or each of several in turn, at the ``trained`` wavelengths or those of the first's ``window``."""
    cubes = cubes.data if isinstance(cubes, NDCubeSequence) else cubes.maps if isinstance(cubes, MapSequence) else cubes
    is_one = isinstance(cubes, NDCube | np.ndarray | str | bytes) or not isinstance(cubes, Iterable)
    for cube in (rest := iter([cubes] if is_one else cubes)):
        # Several Maps make one scan.
        whole = open_scan([cube, *rest] if not is_one and isinstance(as_map(cube), GenericMap) else cube)
        yield (scan := whole.matching(trained) if trained else whole.in_window(window))
        trained = trained or scan.channels


def _remedy(cube: Any) -> str:
    if isinstance(cube, str | os.PathLike):
        return "Open the file with read_cube(path)."
    if isinstance(cube, LineMeasures):
        return "List the Maps to segment by, such as [measures.core_intensity, measures.core_width]."
    if isinstance(cube, GenericMap):
        return "To segment one Map by its values, pass [smap]."
    if isinstance(cube, NDCubeSequence | list | tuple):
        return "For several scans, train with som = SpectralSOM().fit(cubes), then call som.predict on each."
    return "Wrap an array with make_cube(array, wavelengths, scale=...)."


def _open_maps(maps: list[GenericMap], kind: str) -> Scan:
    grid = SkyGrid.from_map(maps[0], name="Map 0")
    stack = np.empty((len(maps), *grid.shape), np.float32)
    names, units = [], []
    for index, smap in enumerate(maps):
        name = LINE_PARAMETERS[index] if kind == LINE_FIT else f"Map {index}"
        aligned = align_map(smap, grid, name=name, target_name="Map 0") if index else smap
        image = unpack_map(aligned, name=f"The fit's {name}" if kind == LINE_FIT else name)
        stack[index] = image.data
        # A Map is named by what its header says it shows, so that channels in the wrong order are noticed.
        names.append(name if kind == LINE_FIT else f"{quantity_of(smap)} {image.grid.waveband}".strip())
        units.append(u.Unit(image.unit or "").to_string())
    return Scan(Spectra.of_images(grid, stack), Channels(kind, tuple(units), tuple(names)), slice(None))
