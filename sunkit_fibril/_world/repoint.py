"""Give the pixels of an image another place on the sky."""

from typing import Any

import numpy as np
from ndcube import NDCube
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.cube.wcs import SHIFT_KEY
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers import axes
from sunkit_fibril._world.headers.cards import Cards, drop
from sunkit_fibril._world.headers.dates import reference_date
from sunkit_fibril._world.headers.orientation import ORIENTED_KEY
from sunkit_fibril._world.maps import (
    FRAME_KEYS,
    build_map,
    cards_and_wcs,
    disown,
    grid_cards,
    missing_pixels,
    standard_cards,
)
from sunkit_fibril._world.wcs import key_axes


def grid_at(like: SkyGrid, shape: tuple[int, ...], middle: complex, matrix: NDArray[np.float64]) -> SkyGrid:
    """Return a grid with the time and observer of ``like``, its ``middle`` at this position, and this pixel matrix."""
    cards = like.cards | {"CRPIX1": (shape[1] + 1) / 2, "CRPIX2": (shape[0] + 1) / 2}
    cards |= {"CRVAL1": float(middle.real), "CRVAL2": float(middle.imag)}
    axes.set_matrix(cards, matrix)
    return SkyGrid(cards, shape)


def with_view_of(grid: SkyGrid, other: GenericMap, name: str) -> SkyGrid:
    """Return a grid that lacks pointing as if it had one. Without a date, it takes the time and view of ``other``."""
    cards, theirs = dict(grid.cards), cards_and_wcs(other, name)[0]
    if not axes.has_pointing(theirs):
        return grid
    drop(cards, ["WCSNAME", ORIENTED_KEY, "RSUN_OBS"])
    if not grid.has_date:
        cards |= {key: theirs[key] for key in FRAME_KEYS if key in theirs}
    return SkyGrid.from_header(cards, grid.shape)


def at_epoch_of(grid: SkyGrid, own: SkyGrid) -> SkyGrid:
    """Return ``grid`` for a frame that was moved onto it. The frame keeps its date, and the coordinates keep theirs."""
    dates = {"DATE-OBS": own.date, "DATE-AVG": reference_date(grid.cards)} if grid.has_date and own.has_date else {}
    cards = {key: value for key, value in grid.cards.items() if key not in ("DATE-BEG", "DATE-END")}
    wavelength = {key: value for key, value in own.cards.items() if key.startswith("WAVE")}
    return SkyGrid(cards | dates | wavelength, grid.shape)


def map_on(grid: SkyGrid, smap: GenericMap, data: NDArray, record: Cards, *, keep_mask: bool = False) -> GenericMap:
    """Return ``data`` under the header of ``smap``, with the coordinates of ``grid`` and the cards of ``record``."""
    cards = disown(standard_cards(smap, "smap"))
    drop(cards, [*FRAME_KEYS, "XCEN", "YCEN"])
    place = {key: value for key, value in grid_cards(grid.cards).items() if key in (*axes.GEOMETRY_KEYS, *FRAME_KEYS)}
    moved = build_map(data, cards | place | record)
    moved.plot_settings.update(smap.plot_settings)
    if keep_mask and (masked := missing_pixels(smap) & np.isfinite(data)).any():
        moved.mask = masked
    return moved


def cube_on(grid: SkyGrid, cube: NDCube) -> NDCube:
    """Return the data of a cube as (wavelength, row, column) with the coordinates of ``grid``."""
    spectra, meta = unpack_cube(cube), dict(cube.meta or {})
    others = tuple(axis for axis in range(cube.data.ndim) if axis not in spectra.axes)

    def ordered(array: Any) -> Any:
        return np.broadcast_to(array, cube.data.shape).transpose(others + spectra.axes)[(0,) * len(others)]

    drop(meta, [key for key in meta if key_axes(str(key).upper()) or str(key).upper() in FRAME_KEYS])
    if spectra.rest_wavelength is not None:
        meta["RESTWAV"] = spectra.rest_wavelength / 1e10
    if SHIFT_KEY not in meta and (shifts := spectra.wavelength_shifts()) is not None:
        meta[SHIFT_KEY] = shifts
    errors = cube.uncertainty
    return NDCube(
        ordered(cube.data),
        grid.cube_wcs(spectra.wavelengths[np.argsort(spectra.order)], in_air=spectra.in_air),
        uncertainty=errors and type(errors)(ordered(errors.array), unit=errors.unit, copy=False),
        mask=None if cube.mask is None else ordered(cube.mask),
        unit=cube.unit,
        meta=meta,
    )
