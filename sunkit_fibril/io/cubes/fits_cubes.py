"""Cubes from FITS files."""

from numbers import Integral
from pathlib import Path
from typing import Any

import astropy.units as u
from astropy.io import fits
from ndcube import NDCube

from sunkit_fibril._utils.errors import OptionNeededError, WavelengthsError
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
from sunkit_fibril._world.cube.lookup_tables import is_tabulated, table_wcs, tabulated_wcs
from sunkit_fibril._world.cube.make import checked_axis, is_air
from sunkit_fibril._world.cube.wcs import description, spectral_wcs
from sunkit_fibril._world.headers import field_centre, orientation
from sunkit_fibril._world.headers.cards import Cards, drop, number, text
from sunkit_fibril._world.headers.scale import parse_scale
from sunkit_fibril._world.maps import STORAGE_KEYS
from sunkit_fibril._world.wcs import build_wcs
from sunkit_fibril.io.cubes import cavity_maps
from sunkit_fibril.io.cubes.arrays import read_array
from sunkit_fibril.io.cubes.options import CubeOptions
from sunkit_fibril.io.fits_files import image_shape, open_fits, whole_header


def read_fits_cube(file: Path, options: CubeOptions) -> NDCube:
    """Read a cube with a standard WCS, the SST's lookup tables or CHASE's header, or with the given wavelengths."""
    with open_fits(file) as hdus:
        index, cards = _find_cube(hdus, options)
        spectral = _spectral_number(cards, hdus[index].shape, options)
        if cards.get(orientation.ORIENTED_KEY) is False:
            warn(
                f"The orientation of {file} is unknown, as its header says. Angles are from the image's x axis, not "
                "from solar west, and it is not aligned with other observations."
            )
        add_missing_axes(cards, spectral)
        shape = tuple(cards[f"NAXIS{axis}"] for axis in range(cards["NAXIS"], 0, -1))
        sky = sky_numbers(cards, spectral)
        wcs = _wcs(cards, hdus, spectral, sky, options)
        extra = [len(shape) - axis for axis in range(1, len(shape) + 1) if axis not in (spectral, *sky)]
        added = len(shape) - len(hdus[index].shape)
        data = read_array(file, hdus, index, max(len(shape) - added - max(sky), 0), [axis - added for axis in extra])
        meta = description(cards)
        drop(meta, [*STORAGE_KEYS, *field_centre.KEYS, "ROWORDER"])
        if options.wavelengths is None and cavity_maps.are_expected(cards):
            meta = cavity_maps.with_cavity_maps(meta, cards, hdus, index, file, spectral)
    cube = NDCube(data[(None,) * added] if added else data, wcs, meta=meta, unit=cards.get("BUNIT"))
    item = (0,) * added + _selection(cards, shape, extra, options)[added:]
    return cube[item] if any(isinstance(part, Integral) for part in item) else cube


def _find_cube(hdus: fits.HDUList, options: CubeOptions) -> tuple[int, Cards]:
    """Return the index and the repaired cards of the extension to read, having looked at headers alone."""
    choice = options.hdu
    candidates = hdus[:1] if choice is None and len(image_shape(hdus[0])) >= 3 else hdus
    shapes = {index: image_shape(each) for index, each in enumerate(candidates) if each.name != cavity_maps.EXTENSION}
    filled = [index for index, shape in shapes.items() if shape and all(shape)]
    whole = [index for index in filled if len(shapes[index]) >= 3]
    cubes = {index: cube_header(whole_header(hdus, hdus[index])) for index in whole or filled}
    starts = {index: number(each, f"CRVAL{axis}") for index, each in cubes.items() if (axis := spectral_number(each))}
    # An image is a slit or a spectrum only if something gives it wavelengths.
    if not (usable := list(cubes if whole or options.wavelengths is not None else starts)):
        raise ValueError("It holds no cube, or is truncated before it. Open an image with read_map.")
    chosen = [index for index in usable if choice in (None, index) or str(choice).upper() == hdus[index].name]
    if not chosen or (choice is None and len(set(map(str, starts.values()))) > 1):
        listed = "; ".join(
            f"hdu={index}, shape {shapes[index]}" + (f", near {starts[index]:g}" if index in starts else "")
            for index in usable
        )
        problem = "holds several spectral windows" if chosen else f"has no cube in hdu={choice!r}"
        raise ValueError(f"It {problem}. Choose one of: {listed}.")
    # Each scan of a series is a cube of its own.
    check_cube_size(sorted(shapes[chosen[0]])[-3:])
    return chosen[0], cubes[chosen[0]]


def _spectral_number(cards: Cards, shape: tuple[int, ...], options: CubeOptions) -> int:
    stated, every = spectral_number(cards), range(1, len(shape) + 1)
    if options.wavelengths is None:
        unit = str(cards.get(f"CUNIT{stated}", ""))
        if stated and (not unit or u.Unit(unit, parse_strict="silent").is_equivalent(u.AA, u.spectral())):
            return stated
        if stated:
            fault = f"CUNIT{stated} = {unit!r} is not a known unit of wavelength"
        elif any(is_spectral(cards, axis) for axis in every):
            fault = "Its spectral axis needs a CDELT other than 0, and velocities need CUNIT, and RESTWAV in metres"
        else:
            fault = "It has no spectral WCS. If it is a time series, open it with read_sequence"
        raise WavelengthsError(
            f"{fault}. Give the wavelength of each plane with wavelengths=, or build the cube with "
            "make_cube(array, wavelengths, scale=...)."
        )
    if options.spectral_axis is not None:
        stated = len(shape) - checked_axis(options.spectral_axis, len(shape))
    unnamed = [axis for axis in every if not (text(cards, f"CTYPE{axis}").startswith("HPL") or is_time(cards, axis))]
    matching = [axis for axis in ([stated] if stated else unnamed) if shape[-axis] == len(options.wavelengths)]
    if len(matching) != 1:
        raise OptionNeededError(
            f"There are {len(options.wavelengths)} wavelengths, and the cube has shape {shape}. Give one wavelength "
            "for each plane, and say which array axis they lie along with spectral_axis=.",
            "spectral_axis",
        )
    return matching[0]


def _wcs(cards: Cards, hdus: fits.HDUList, spectral: int, sky: list[int], options: CubeOptions) -> Any:
    wavelengths, scale = options.wavelengths, None if options.scale is None else parse_scale(options.scale)
    stated_air = text(cards, f"CTYPE{spectral}").startswith("AWAV") or text(cards, "WAVEREF") == "AIR"
    in_air = is_air(options.medium) if options.medium else stated_air
    sky_in_table = scale is None and is_tabulated(cards, sky[0])
    standard = cards if sky_in_table else standard_axes(cards, sky, scale)
    try:
        if sky_in_table or (wavelengths is None and is_tabulated(cards, spectral)):
            return tabulated_wcs(table_wcs(cards, hdus), standard, spectral, sky, wavelengths, in_air=in_air)
        if wavelengths is None:
            return build_wcs(standard)
        return spectral_wcs(standard, wavelengths, axis=spectral, in_air=in_air)
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"Its WCS cannot be used ({error}). If a lookup table is missing, get the whole file; or else give both "
            "wavelengths= and scale=."
        ) from error


def _selection(cards: Cards, shape: tuple[int, ...], extra: list[int], options: CubeOptions) -> tuple[Any, ...]:
    item: list[Any] = [0 if axis in extra and length == 1 else slice(None) for axis, length in enumerate(shape)]
    polarized = [axis for axis in extra if text(cards, f"CTYPE{len(shape) - axis}") == "STOKES"]
    others = sorted(set(extra) - set(polarized))
    if not polarized and len(others) == 2:
        polarized = [others.pop()]
    for name, axes in (("scan", others), ("stokes", polarized)):
        chosen = options.along(name, shape[axes[0]] if axes else 1)
        if axes:
            item[axes[0]] = chosen
    return tuple(item)
