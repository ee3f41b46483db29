"""Scans of the Fast Imaging Solar Spectrograph, stored whole or as principal components and their coefficients."""

import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from ndcube import NDCube

from sunkit_fibril._utils.errors import WavelengthsError
from sunkit_fibril._utils.limits import check_cube_size, check_image_size
from sunkit_fibril._world.cube.output import assemble
from sunkit_fibril._world.cube.wcs import checked_wavelengths, description, spectral_wcs
from sunkit_fibril._world.headers import image_header
from sunkit_fibril._world.headers.cards import Cards, typed_value
from sunkit_fibril._world.headers.instruments import fiss
from sunkit_fibril._world.headers.scale import parse_scale
from sunkit_fibril.io.cubes.arrays import read_array
from sunkit_fibril.io.cubes.options import CubeOptions
from sunkit_fibril.io.files import first_block
from sunkit_fibril.io.fits_files import header_dict, image_shape, open_fits
from sunkit_fibril.io.layers import Layers

COMPONENTS_NAME = re.compile(r"^FISS_.*_p\.fi?ts(\.gz)?$", re.IGNORECASE)
_UNCOMPRESSED_NAME = re.compile(r"^FISS_.*_[AB]1?\.fi?ts(\.gz)?$", re.IGNORECASE)
# The pipeline in IDL copies each card into a comment. fisspy writes "KEY = value / text", without padding or quotes.
_COMMENTED_CARD = re.compile(r"([A-Z][A-Z0-9_-]{0,7}) *= *(?:'([^']*)'|([^/]*))")


def matches(file: Path) -> bool:
    """Tell whether a file is either of a pair, or a scan before compression to which nobody has given a WCS."""
    start = first_block(file)
    named = _UNCOMPRESSED_NAME.search(file.name) or re.search(rb"FISSMODE=|'DV897_BV|'DU8285_VP", start)
    return is_compressed(file) or bool(named and b"CTYPE" not in start and b"NAXIS3  =" in start)


def is_compressed(file: Path) -> bool:
    """Tell whether a file is either of a pair. The one with the coefficients names the other in PFILE."""
    return b"PFILE   = " in first_block(file) or bool(COMPONENTS_NAME.search(file.name))


def components_file(file: Path) -> Path:
    """Return the ``_p`` file that goes with a ``_c`` file. One may serve many scans."""
    with open_fits(file) as hdus:
        stated = hdus[0].header.get("PFILE")
    if not stated:
        raise ValueError(f"{str(file)!r} holds only the principal components of a FISS scan. Give its _c file.")
    # Whatever folder the header names, the file is looked for beside this one.
    name = PureWindowsPath(str(stated)).name
    for candidate in (file.parent / name, file.parent / f"{name}.gz"):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"{str(file)!r} is a compressed FISS scan, and needs {name!r} in the same folder.")


def read_scan(file: Path, options: CubeOptions) -> NDCube:
    """Return a scan as (wavelength, position along the slit, step of the raster)."""
    options.refuse("a FISS scan", "hdu", "spectral_axis", "scan", "stokes")
    data, cards = _read(file)
    if (wavelengths := options.wavelengths) is None and (wavelengths := fiss.wavelengths(cards, len(data))) is None:
        raise WavelengthsError("It has no wavelength calibration in its header. Give wavelengths=.")
    if len(wavelengths) != len(data):
        raise WavelengthsError(f"There are {len(wavelengths)} wavelengths, but the scan has {len(data)}.")
    steps = None if options.scale is None else parse_scale(options.scale)
    sky = image_header(fiss.sky_cards(cards, steps), data.shape[1:])
    wcs = spectral_wcs(sky, checked_wavelengths(wavelengths * u.AA), axis=3, in_air=options.medium != "vacuum")
    return NDCube(data, wcs, meta=description(sky), unit=u.DN)


def fiss_layers(file: Path) -> Layers:
    """Return the image at each wavelength."""
    data, cards = _read(file)
    return Layers(file, (len(data),), lambda index: (np.array(data[index[0]]), fiss.sky_cards(cards, None)))


def _stored(file: Path, axes: int, check_size: Callable[[tuple[int, ...]], None]) -> tuple[Any, fits.Header]:
    with open_fits(file) as hdus:
        if len(shape := image_shape(hdus[0])) != axes or 0 in shape:
            raise OSError(f"it should have {axes} axes, but its shape is {shape}")
        check_size(shape)
        return read_array(file, hdus, 0, 1, []), hdus[0].header


def _read(file: Path) -> tuple[Any, Cards]:
    if not is_compressed(file):
        data, header = _stored(file, 3, check_cube_size)
        return data.T, header_dict(header)
    # Both files are held whole, as an image is.
    components = np.asarray(_stored(other := components_file(file), 2, check_image_size)[0])
    coefficients, header = _stored(file, 3, check_image_size)
    coefficients, cards = np.asarray(coefficients), _original_cards(header)
    (columns, rows, count), wavelengths = coefficients.shape, components.shape[1]
    if not 0 < count - 1 <= len(components):
        raise OSError(f"it has {count - 1} coefficients, but {other.name} has {len(components)} components")
    if cards.get("NAXIS1", wavelengths) != wavelengths:
        raise OSError(f"it had {cards['NAXIS1']} wavelengths, but {other.name} has {wavelengths}")
    check_cube_size(shape := (wavelengths, rows, columns))

    def expand(rows: slice) -> np.ndarray:
        pixels = coefficients[:, rows].swapaxes(0, 1).reshape(-1, count)
        # The last coefficient is the logarithm of a factor for the whole spectrum.
        with np.errstate(all="ignore"):
            return np.asarray(components[: count - 1].T @ (pixels[:, :-1] * 10 ** pixels[:, -1:]).T, np.float32)

    return assemble(expand, shape, lazy=False), cards


def _original_cards(header: fits.Header) -> Cards:
    """Return the header of the scan before compression, each card of which has become a comment."""
    cards = filter(None, map(_COMMENTED_CARD.match, header.get("COMMENT", [])))
    original = {card[1]: typed_value((card[2] or card[3] or "").strip()) for card in reversed(list(cards))}
    return {key: value for key, value in header_dict(header).items() if not key.startswith("NAXIS")} | original
