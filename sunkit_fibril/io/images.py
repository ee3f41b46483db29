"""Maps from files."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import astropy.units as u
import sunpy.map
from numpy.typing import NDArray
from sunpy.map import GenericMap
from sunpy.map.mapbase import MapMetaValidationError

from sunkit_fibril._world.disk.whole_disk import header_with_limb
from sunkit_fibril._world.headers import axes, dates
from sunkit_fibril._world.headers.cards import Cards, as_cards, card_value, drop
from sunkit_fibril._world.headers.dates import with_true_date
from sunkit_fibril._world.headers.instruments import gong
from sunkit_fibril._world.headers.scale import parse_scale
from sunkit_fibril._world.headers.units import repair_wavelength
from sunkit_fibril._world.maps import STORAGE_KEYS, build_map, disown, sunpy_source
from sunkit_fibril.io.cubes import fiss, la_palma
from sunkit_fibril.io.files import existing_file, file_format, reading
from sunkit_fibril.io.fits_images import fits_layers, read_fits_image
from sunkit_fibril.io.layers import Layers, Plane
from sunkit_fibril.io.pictures import picture_layers
from sunkit_fibril.io.pictures.pillow import PICTURE_FORMATS


def read_map(
    path: str | os.PathLike[str],
    *,
    scale: u.Quantity | None = None,
    date: Any = None,
    hdu: int | str | None = None,
    plane: int | tuple[int, ...] | None = None,
) -> GenericMap:
    """
    Read an image from a FITS, JPEG 2000, TIFF, PNG or JPEG file, and repair its header.

    :doc:`/methods/reading` says how each header card and each format is interpreted.

    Parameters
    ----------
    path : path-like
        The file. Its format is recognised from its content. A FITS file may be compressed (``.fz``, ``.gz``).
    scale : `~astropy.units.Quantity`, optional
        The size of a pixel, such as ``0.1 * u.arcsec / u.pix``, or two sizes, for x and y. It is needed for pictures,
        and for FITS files without coordinates. It replaces the header's scale. If the two differ by more than 5%,
        the header's pointing cannot be trusted either, and is dropped with a warning.
    date : time-like, optional
        When the image was taken. It replaces the header's date. An image of the whole disk that has a date needs no
        ``scale``, because its limb gives the scale and the centre.
    hdu : `int` or `str`, optional
        The number or name of the FITS extension to read. The default is the first one that holds an image.
    plane : `int`, or `tuple` of them, optional
        The image to take from a file that holds several, counted from 0: a time series, a spectral scan, a TIFF stack
        or an animated PNG. Give a number for each axis besides the image's own, in NumPy's order, leaving out those
        of length 1. The Map gets the time, pointing and wavelength of that plane.

    Returns
    -------
    `~sunpy.map.GenericMap`
        The image, with a complete, standard WCS. The top of a picture is taken as north, so its last row is row 0 of
        the Map. Colour is converted to brightness. ``BLANK`` and fully transparent pixels become NaN.

    Examples
    --------
    >>> import tempfile
    >>> import astropy.units as u
    >>> import numpy as np
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fits.writeto(f"{folder}/no_wcs.fits", np.ones((40, 60)))
    ...     smap = sf.read_map(f"{folder}/no_wcs.fits", scale=0.1 * u.arcsec / u.pix)
    >>> smap.data.shape
    (40, 60)
    """
    file = existing_file(path)
    return map_of_image(*read_image(file, hdu, plane, date), file, scale=scale, date=date)


def read_image(file: Path, hdu: int | str | None, plane: Plane = None, date: Any = None) -> tuple[NDArray[Any], Cards]:
    """Return the pixels of one image, and its header before the repairs."""
    if plane is None and not _special_layers(file) and (image := read_fits_image(file, hdu)):
        return image
    layers = open_layers(file, hdu, date)
    return layers.read(layers.index(plane))


def open_layers(file: Path, hdu: int | str | None, start: Any = None) -> Layers:
    """Return the images of a file in any format. ``start`` replaces the time of the first one."""
    if special := _special_layers(file):
        with reading(file):
            return special(file)
    layers = fits_layers(file, hdu, None if start is None else dates.parse_date(start))
    return layers or Layers(file, (), lambda _: read_image(file, hdu))


def _special_layers(file: Path) -> Callable[[Path], Layers] | None:
    if file_format(file) in PICTURE_FORMATS:
        return picture_layers
    return la_palma.la_palma_layers if la_palma.matches(file) else fiss.fiss_layers if fiss.matches(file) else None


def map_of_image(data: NDArray[Any], header: Cards, file: Path, *, scale: u.Quantity | None, date: Any) -> GenericMap:
    """Return what `read_image` gave as a Map, with the options of `read_map`."""
    steps = None if scale is None else parse_scale(scale)
    if date is not None:
        dates.replace_date(header, dates.parse_date(date))
    cards = as_cards(header)
    with reading(file):
        known = sunpy_source(cards) and not gong.matches(cards) and ("CRVAL1" in cards or "XCEN" not in cards)
        if steps is None and (known or axes.in_other_frame(cards)):
            # sunpy knows these better, unless they lack a card. They serve as they are, or as something to align with.
            drop(header, STORAGE_KEYS)
            repair_wavelength(header)
            with suppress(KeyError, MapMetaValidationError):
                if (smap := with_true_date(sunpy.map.Map(data, header))) is not None:
                    return smap
                if axes.in_other_frame(cards):
                    raise ValueError("It has no date, which its coordinates need. Give it with date=.")
        cards = header_with_limb(cards, data, steps, repr(str(file)))
    cards = {key: card_value(value) for key, value in disown(cards).items() if len(key) <= 8}
    return build_map(data, cards | {key: header[key] for key in ("COMMENT", "HISTORY", "KEYCOMMENTS") if key in header})
