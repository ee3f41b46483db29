"""Cubes from FITS files."""

from numbers import Integral
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from ndcube import NDCube

from sunkit_fibril._utils.errors import OptionNeededError, ScaleError, WavelengthsError
from sunkit_fibril._utils.limits import check_cube_size
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.header_axes import (
    add_missing_axes,
    cube_header,
    is_spectral,
    is_time,
    sky_numbers,
    spectral_number,
    standard_axes,
)
from sunkit_fibril._world.cube.lookup_tables import is_tabulated, load_tables, table_wcs, tabulated_wcs
from sunkit_fibril._world.cube.make import Medium, checked_axis, is_air
from sunkit_fibril._world.cube.wcs import description, spectral_wcs
from sunkit_fibril._world.headers import field_centre, orientation
from sunkit_fibril._world.headers.cards import Cards, drop, number, text
from sunkit_fibril._world.headers.no_wcs import Scale, parse_scale
from sunkit_fibril._world.maps import STORAGE_KEYS
from sunkit_fibril._world.wcs import build_wcs
from sunkit_fibril.io.cubes import cavity_maps
from sunkit_fibril.io.cubes.arrays import read_array
from sunkit_fibril.io.cubes.selection import checked_index
from sunkit_fibril.io.fits_files import header_dict, image_shape, naming, needs_scale, open_fits, reading


def read_fits_cube(
    file: Path,
    given: np.ndarray | None,
    scale: u.Quantity | None,
    hdu: int | str | None,
    spectral_axis: int | None,
    medium: Medium,
    scan: int | None,
    stokes: int | None,
) -> NDCube:
    """Read a cube with a standard WCS, the SST's lookup tables or CHASE's header, or with the ``given`` wavelengths."""
    steps = None if scale is None else parse_scale(scale)
    with open_fits(file) as hdus:
        index, cards = _find_cube(hdus, hdu, file, given)
        spectral = _spectral_number(cards, hdus[index].shape, given, spectral_axis, file)
        if cards.get(orientation.ORIENTED_KEY) is False:
            warn(
                f"The orientation of {file} is unknown, as its header says. Angles are from the image's x axis, not "
                "from solar west, and it is not aligned with other observations."
            )
        add_missing_axes(cards, spectral)
        shape = tuple(cards[f"NAXIS{axis}"] for axis in range(cards["NAXIS"], 0, -1))
        sky = sky_numbers(cards, spectral)
        in_air = is_air(medium) if medium else text(cards, f"CTYPE{spectral}").startswith("AWAV")
        in_air |= medium is None and text(cards, "WAVEREF") == "AIR"
        wcs = _wcs(cards, hdus, file, spectral, sky, given, steps, in_air)
        extra = [len(shape) - axis for axis in range(1, len(shape) + 1) if axis not in (spectral, *sky)]
        added = len(shape) - len(hdus[index].shape)
        data = read_array(file, hdus, index, max(len(shape) - added - max(sky), 0), [axis - added for axis in extra])
        meta = description(cards)
        drop(meta, [*STORAGE_KEYS, *field_centre.KEYS, "ROWORDER"])
        if given is None and cavity_maps.are_expected(cards):
            meta = cavity_maps.with_cavity_maps(meta, cards, hdus, index, file, spectral)
    cube = NDCube(data[(None,) * added] if added else data, wcs, meta=meta, unit=cards.get("BUNIT"))
    item = (0,) * added + _selection(cards, shape, extra, scan, stokes)[added:]
    return cube[item] if any(isinstance(part, Integral) for part in item) else cube


def _find_cube(hdus: fits.HDUList, choice: int | str | None, file: Path, given: np.ndarray | None) -> tuple[int, Cards]:
    """Return the index and the repaired cards of the extension to read, having looked at headers alone."""
    with reading(file):
        cubes: dict[int, Cards] = {}
        slits: dict[int, Cards] = {}
        for index, each in enumerate(hdus):
            if (shape := image_shape(each)) and all(shape) and each.name != cavity_maps.EXTENSION:
                (cubes if len(shape) >= 3 else slits)[index] = header_dict(each.header)
                if choice is None and 0 in cubes:
                    break
        # Archives often keep the date and the instrument in an empty primary header.
        shared = {} if image_shape(hdus[0]) else header_dict(hdus[0].header)
    with naming(file):
        found = {index: cube_header(shared | cards) for index, cards in (cubes or slits).items()}
    cubes = {index: cards for index, cards in found.items() if cubes or given is not None or spectral_number(cards)}
    if not cubes:
        raise ValueError(f"{str(file)!r} holds no cube, or is truncated before it. Open an image with read_map.")
    starts = {
        index: number(cards, f"CRVAL{axis}") for index, cards in cubes.items() if (axis := spectral_number(cards))
    }
    chosen = [index for index in cubes if choice is None or choice == index or str(choice).upper() == hdus[index].name]
    if not chosen or (choice is None and len({f"{start}" for start in starts.values()}) > 1):
        listed = "; ".join(
            f"hdu={index}, shape {hdus[index].shape}" + (f", near {starts[index]:g}" if index in starts else "")
            for index in cubes
        )
        problem = "holds several spectral windows" if chosen else f"has no cube in hdu={choice!r}"
        raise ValueError(f"{str(file)!r} {problem}. Choose one of: {listed}.")
    # Each scan of a series is a cube of its own.
    check_cube_size(sorted(hdus[chosen[0]].shape)[-3:])
    return chosen[0], cubes[chosen[0]]


def _spectral_number(
    cards: Cards, shape: tuple[int, ...], wavelengths: np.ndarray | None, spectral_axis: int | None, file: Path
) -> int:
    stated = spectral_number(cards)
    if wavelengths is None:
        if stated is None and any(is_spectral(cards, axis) for axis in range(1, len(shape) + 1)):
            raise WavelengthsError(
                f"{str(file)!r} has a spectral axis without usable values. It needs CDELT, and an axis of velocities "
                "also needs CUNIT, and RESTWAV in metres. Or give the wavelength of each plane with wavelengths=."
            )
        if stated is None:
            raise WavelengthsError(
                f"{str(file)!r} has no spectral WCS. Give the wavelength of each plane with wavelengths=, or build "
                "the cube with make_cube(array, wavelengths, scale=...). Open a time series with read_sequence."
            )
        unit = str(cards.get(f"CUNIT{stated}", ""))
        if unit and not u.Unit(unit, parse_strict="silent").is_equivalent(u.AA, u.spectral()):
            raise WavelengthsError(
                f"{str(file)!r} has CUNIT{stated} = {unit!r}, which is not a known unit of wavelength. Give the "
                "wavelength of each plane with wavelengths=."
            )
        return stated
    if spectral_axis is not None:
        candidates = [len(shape) - checked_axis(spectral_axis, len(shape))]
    else:
        unnamed = [axis for axis in range(1, len(shape) + 1) if not text(cards, f"CTYPE{axis}").startswith("HPL")]
        unnamed = [axis for axis in unnamed if not is_time(cards, axis)]
        candidates = [stated] if stated else unnamed
    matching = [axis for axis in candidates if shape[-axis] == len(wavelengths)]
    if len(matching) != 1:
        raise OptionNeededError(
            f"There are {len(wavelengths)} wavelengths, and the cube in {str(file)!r} has shape {shape}. Give one "
            "wavelength for each plane, and say which array axis they lie along with spectral_axis=.",
            "spectral_axis",
        )
    return matching[0]


def _wcs(
    cards: Cards,
    hdus: fits.HDUList,
    file: Path,
    spectral: int,
    sky: list[int],
    wavelengths: np.ndarray | None,
    scale: Scale | None,
    in_air: bool,
) -> Any:
    sky_in_table = scale is None and is_tabulated(cards, sky[0])
    try:
        standard = cards if sky_in_table else standard_axes(cards, sky, scale)
    except ScaleError as error:
        raise needs_scale(file, str(error)) from None
    except ValueError as error:
        raise type(error)(f"{str(file)!r}: {error}") from None
    try:
        if sky_in_table or (wavelengths is None and is_tabulated(cards, spectral)):
            with reading(file):
                tables = load_tables(cards, hdus)
            return tabulated_wcs(table_wcs(cards, tables), standard, spectral, sky, wavelengths, in_air=in_air)
        if wavelengths is None:
            return build_wcs(standard)
        return spectral_wcs(standard, wavelengths, axis=spectral, in_air=in_air)
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"{str(file)!r} has a WCS that cannot be used ({' '.join(str(error).split())}). If a lookup table is "
            "missing, get the whole file; or else give both wavelengths= and scale=."
        ) from error


def _selection(
    cards: Cards, shape: tuple[int, ...], extra: list[int], scan: int | None, stokes: int | None
) -> tuple[Any, ...]:
    item: list[Any] = [0 if axis in extra and length == 1 else slice(None) for axis, length in enumerate(shape)]
    polarized = [axis for axis in extra if text(cards, f"CTYPE{len(shape) - axis}") == "STOKES"]
    others = sorted(set(extra) - set(polarized))
    if not polarized and len(others) == 2:
        polarized = [others.pop()]
    for name, index, axes in (("scan", scan, others), ("stokes", stokes, polarized)):
        chosen = checked_index(name, index, shape[axes[0]] if axes else 1)
        if axes:
            item[axes[0]] = chosen
    return tuple(item)
