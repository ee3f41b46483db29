"""Turn an NDCube, however it is ordered and stored, into blocks of plain spectra."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

import astropy.units as u
import numpy as np
from astropy.nddata import InverseVariance, StdDevUncertainty, VarianceUncertainty
from ndcube import NDCube

from sunkit_fibril._utils.limits import check_cube_size
from sunkit_fibril._utils.progress import progress_bar
from sunkit_fibril._utils.threads import spans, thread_map
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.blocks import is_lazy, load, release_pages
from sunkit_fibril._world.cube.fill import INFER_FILL_KEY, MissingSpectra
from sunkit_fibril._world.cube.sky import find_image_axes, sky_grid
from sunkit_fibril._world.cube.wavelengths import find_spectral_axis, own_rest_wavelength, wavelengths_at
from sunkit_fibril._world.cube.wcs import SHIFT_KEY, SHIFT_NUMBER_KEY
from sunkit_fibril._world.grid import SkyGrid

Output = TypeVar("Output")

#: In the metadata of a cube whose planes were aligned.
ALIGNED_KEY = "PLNSHIFT"
# A block fits a core's cache. A slab is as much of a cube on disk as is in memory at once.
_BLOCK_VALUES = 2**19
_SLAB_VALUES = 2**25
_ROWS_EXAMINED_FOR_FILL = 16
# Uncertainty to this power is a standard deviation.
_UNCERTAINTY_POWERS = {StdDevUncertainty: 1.0, VarianceUncertainty: 0.5, InverseVariance: -0.5}


@dataclass(frozen=True, eq=False)
class Spectra:
    """The spectra of a cube in order of wavelength, to be read some rows at a time."""

    grid: SkyGrid
    wavelengths: np.ndarray
    """In Angstrom, ascending."""
    unit: u.UnitBase
    rest_wavelength: float | None
    """In Angstrom, if the cube states one."""
    in_air: bool
    """Whether the cube says that its wavelengths are in air. If not, they may be in either medium."""
    axes: tuple[int, int, int]
    """The cube's array axes of wavelength, row and column. Those that a slit lacks lie beyond its last."""
    order: np.ndarray
    """Where each of `wavelengths` lies along the cube's spectral axis."""
    _arrays: dict[str, Any]
    _uncertainty_form: tuple[float, float]
    _shifting_wcs: Any
    _meta: Any
    _fill_by_row: np.ndarray | None
    """How many pixels of each row held fill when it was read; None if fill is not inferred."""
    _found_fill: MissingSpectra | None = None
    _first_row: int = 0

    @classmethod
    def of_images(cls, grid: SkyGrid, images: np.ndarray) -> "Spectra":
        """Return a stack of unrelated images, to be read in blocks. Their numbers stand in for wavelengths."""
        order = np.arange(len(images))
        return cls(grid, order, u.one, None, False, (0, 1, 2), order, {"data": images}, (1, 1), None, {}, None)

    @property
    def has_uncertainty(self) -> bool:
        """Whether `read_uncertainty` has anything to give."""
        return "uncertainty" in self._arrays

    @property
    def is_lazy(self) -> bool:
        """Whether the cube is Dask-backed."""
        return is_lazy(self._arrays["data"])

    @property
    def fill_pixels(self) -> int | None:
        """How many pixels held inferred fill, once `map_blocks` has read them all. None if fill is not inferred."""
        return None if self._fill_by_row is None else int(self._fill_by_row.sum())

    @property
    def plane_shift(self) -> float | None:
        """The largest displacement, in pixels, that was removed from a plane; None unless the planes were aligned."""
        return self._meta.get(ALIGNED_KEY)

    def row_blocks(self) -> list[slice]:
        """Cut the rows into blocks, in a way that depends on the cube's shape alone."""
        rows, columns = self.grid.shape
        return spans(rows, max(1, _BLOCK_VALUES // (len(self.wavelengths) * columns)))

    def read(self, rows: slice | np.ndarray, band: slice = slice(None)) -> np.ndarray:
        """Return a new C-ordered float32 array (wavelength, pixel), with NaN for masked and fill values."""
        block = self._read_unmasked(rows)
        if self._fill_by_row is None:
            block[np.isinf(block)] = np.nan
        else:
            self._fill_by_row[rows] = self._fill.blank(block).reshape(-1, self.grid.shape[1]).sum(axis=1)
        return block[band]

    def read_pixels(self, pixels: np.ndarray, description: str) -> np.ndarray:
        """Return what `read` gives for some ``pixels``, which are numbered row by row and in ascending order."""
        columns = self.grid.shape[1]

        def pick(slab: "Spectra", rows: slice) -> np.ndarray:
            start, stop = np.searchsorted(pixels, [rows.start * columns, rows.stop * columns])
            return slab._read_unmasked(rows).take(pixels[start:stop] - rows.start * columns, axis=1)

        sample = np.concatenate(self.map_blocks(pick, description), axis=1)
        if self._fill_by_row is not None:
            self._fill.blank(sample)
        sample[np.isinf(sample)] = np.nan
        return sample

    def read_uncertainty(self, rows: slice | np.ndarray, band: slice = slice(None)) -> np.ndarray:
        """Return the standard deviations that go with `read`, in the cube's unit."""
        power, factor = self._uncertainty_form
        with np.errstate(all="ignore"):
            return (self._take("uncertainty", rows, np.float64)[band] ** power * factor).astype(np.float32)

    def spread_rows(self, count: int) -> np.ndarray:
        """Return up to ``count`` evenly spread rows, from the first to the last, to `read` as a sample."""
        return np.unique(np.linspace(0, self.grid.shape[0] - 1, count).round().astype(int))

    def map_blocks(self, function: Callable[["Spectra", slice], Output], description: str) -> list[Output]:
        """
        Call ``function(spectra, rows)`` for each of `row_blocks` on several threads, showing progress.

        ``function`` reads from the `Spectra` that it is given. Memory stays bounded, and a Dask chunk is not
        computed once for each block.
        """
        blocks, outputs = self.row_blocks(), []
        count = max(1, _SLAB_VALUES // (len(self.order) * self.grid.shape[1] * blocks[0].stop))
        fill = None if self._fill_by_row is None else self._fill
        with progress_bar(self.grid.shape[0], description, unit="row") as bar:
            for span in spans(len(blocks), count):
                rows = slice(blocks[span][0].start, blocks[span][-1].stop)
                arrays = {name: load(array[:, rows]) for name, array in self._arrays.items()}
                slab = replace(self, _arrays=arrays, _found_fill=fill, _first_row=rows.start)
                outputs += thread_map(partial(function, slab), blocks[span])
                # Emptying the slab frees it before the next is loaded.
                while arrays:
                    release_pages(arrays.popitem()[1])
                bar.update(rows.stop - rows.start)
        return outputs

    def shift_bands(self) -> list[slice]:
        """Cut the wavelengths into the bands that share their `wavelength_shifts`, as those of one prefilter do."""
        edges = np.flatnonzero(np.diff(self._shift_numbers())) + 1
        return [slice(start, stop) for start, stop in pairwise([0, *edges.tolist(), len(self.order)])]

    def wavelength_shifts(self, band: slice = slice(None)) -> np.ndarray | None:
        """Return the image of how far each pixel's wavelengths in ``band`` lie above `wavelengths`, if any do."""
        numbers = self._shift_numbers()[band]
        number = np.bincount(numbers).argmax()
        if (numbers != number).any():
            warn("The window spans several prefilters, so the cavity errors of the one with most points are used.")
        errors = self._meta.get(f"{SHIFT_KEY}_{number}" if number else SHIFT_KEY)
        if errors is not None and errors.size == math.prod(self.grid.shape):
            return np.nan_to_num(load(errors)).reshape(self.grid.shape)
        if errors is not None or np.size(self._meta.get(SHIFT_NUMBER_KEY, self.order)) != len(self.order):
            warn("The cavity errors did not follow the cube when it was rebinned, so velocities include them.")
        if self._shifting_wcs is None:
            return None
        middle = len(self.order) // 2
        rows, columns = self.grid.shape

        def shifts(block: slice) -> np.ndarray:
            indices: list[Any] = [0] * (self._shifting_wcs.pixel_n_dim + 2)
            for axis, index in zip(self.axes, (self.order[middle], *np.ogrid[block, :columns]), strict=True):
                indices[axis] = index
            return np.atleast_2d(wavelengths_at(self._shifting_wcs, indices[:-2])) - self.wavelengths[middle]

        return np.concatenate([shifts(block) for block in spans(rows, 128)])

    def _shift_numbers(self) -> np.ndarray:
        numbers = np.ravel(self._meta.get(SHIFT_NUMBER_KEY, []))
        return numbers[self.order] if len(numbers) == len(self.order) else np.zeros_like(self.order)

    @cached_property
    def _is_ascending(self) -> bool:
        return bool(np.all(np.diff(self.order) == 1))

    @cached_property
    def _fill(self) -> MissingSpectra:
        if self._found_fill is not None:
            return self._found_fill
        rows = self.spread_rows(_ROWS_EXAMINED_FOR_FILL)
        return MissingSpectra.find(self._read_unmasked(rows).reshape(len(self.order), len(rows), -1))

    def _read_unmasked(self, rows: slice | np.ndarray) -> np.ndarray:
        block = self._take("data", rows, np.float32)
        if "mask" in self._arrays:
            block[self._take("mask", rows, np.bool_)] = np.nan
        return block

    def _take(self, name: str, rows: slice | np.ndarray, dtype: type) -> np.ndarray:
        array = self._arrays[name]
        if isinstance(rows, slice):
            start, stop, step = rows.indices(self.grid.shape[0])
            part = load(array[:, start - self._first_row : stop - self._first_row : step])
        else:
            part = _gather_rows(array, rows - self._first_row)
        if not self._is_ascending:
            part = part[self.order]
        block: np.ndarray = np.array(part, dtype=dtype, order="C")
        if np.ma.is_masked(part):
            block[part.mask] = np.nan
        return block.reshape(len(block), -1)


def _gather_rows(array: Any, rows: np.ndarray) -> np.ndarray:
    if is_lazy(array) and array.size <= _SLAB_VALUES:
        # A task for each row of each chunk would take a cluster far longer than the whole array does.
        return load(array)[:, rows]
    if is_lazy(array):
        # Dask passes plain slices down to the file, but would read whole chunks for a list of rows.
        return load(np.concatenate([array[:, row : row + 1] for row in rows], axis=1))
    gathered = np.empty_like(array, shape=(len(array), len(rows), array.shape[2]), subok=np.ma.isMaskedArray(array))
    for index, row in enumerate(rows):
        gathered[:, index] = array[:, row]
        release_pages(array)
    return gathered


def unpack_cube(cube: NDCube) -> Spectra:
    """Check ``cube`` and find its wavelengths and sky grid. No data are read yet."""
    if not isinstance(cube, NDCube):
        raise TypeError(
            f"cube must be an NDCube, not {type(cube).__name__}. Read a file with read_cube(path), wrap an array or "
            "a list of Maps with make_cube(data, wavelengths, ...), or take one scan of a sequence with sequence[0]."
        )
    if cube.data.dtype.kind not in "iuf":
        raise TypeError(f"cube holds {cube.data.dtype} values. Give intensities, as floats or integers.")
    spectral = find_spectral_axis(cube)
    axes = (spectral.axis, *find_image_axes(cube, spectral.axis))
    shape = tuple((*cube.data.shape, 1, 1)[axis] for axis in axes)
    check_cube_size(shape)
    unit = cube.unit if cube.unit is not None else u.dimensionless_unscaled
    arrays = {"data": cube.data}
    if cube.mask is not None and (np.ndim(cube.mask) or cube.mask):
        arrays["mask"] = np.broadcast_to(cube.mask, cube.data.shape)
    form = (1.0, 1.0)
    if cube.uncertainty is not None:
        arrays["uncertainty"] = np.broadcast_to(cube.uncertainty.array, cube.data.shape)
        form = _uncertainty_form(cube.uncertainty, unit)
    single = tuple(axis for axis in range(cube.data.ndim) if axis not in axes)
    added = (None,) * (max(*axes, cube.data.ndim - 1) + 1 - cube.data.ndim)
    arrays = {
        name: array[(..., *added)].transpose(axes + single)[(..., *[0] * len(single))] for name, array in arrays.items()
    }
    order = np.argsort(spectral.wavelengths, kind="stable")
    meta = cube.meta or {}
    return Spectra(
        grid=sky_grid(cube, axes[1:]),
        wavelengths=spectral.wavelengths[order],
        unit=unit,
        rest_wavelength=own_rest_wavelength(cube),
        in_air=spectral.in_air,
        axes=axes,
        order=order,
        _arrays=arrays,
        _uncertainty_form=form,
        _shifting_wcs=spectral.wcs,
        _meta=meta,
        _fill_by_row=np.zeros(shape[1], int) if meta.get(INFER_FILL_KEY, True) else None,
    )


def _uncertainty_form(uncertainty: Any, unit: u.UnitBase) -> tuple[float, float]:
    """Return the power and the factor that turn ``uncertainty`` into a standard deviation in ``unit``."""
    for kind, power in _UNCERTAINTY_POWERS.items():
        if isinstance(uncertainty, kind):
            return power, 1.0 if uncertainty.unit is None else (uncertainty.unit**power).to(unit)
    raise TypeError(
        f"cube.uncertainty is {type(uncertainty).__name__}, so its meaning is not known. Wrap it in "
        "astropy.nddata.StdDevUncertainty, VarianceUncertainty or InverseVariance."
    )
