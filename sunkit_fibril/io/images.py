"""Maps from files."""

import os
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import sunpy.map
from astropy.io import fits
from numpy.typing import NDArray
from sunpy.map import GenericMap
from sunpy.map.mapbase import MapMetaValidationError

from sunkit_fibril._utils.errors import UndatedDiskError
from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._world.disk.whole_disk import header_with_limb
from sunkit_fibril._world.headers import axes, dates
from sunkit_fibril._world.headers.cards import Cards, as_cards, card_value, drop
from sunkit_fibril._world.headers.instruments import gong
from sunkit_fibril._world.headers.no_wcs import parse_scale
from sunkit_fibril._world.headers.units import repair_wavelength
from sunkit_fibril._world.maps import STORAGE_KEYS, build_map, disown, sunpy_source
from sunkit_fibril.io.fits_files import check_whole, existing_file, header_dict, needs_scale, open_fits, reading
from sunkit_fibril.io.formats import file_format
from sunkit_fibril.io.pictures import helioviewer, is_picture, read_picture
from sunkit_fibril.io.scaling import physical_values


def read_map(
    path: str | os.PathLike[str], *, scale: u.Quantity | None = None, date: Any = None, hdu: int | str | None = None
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
        the header's pointing cannot be trusted either, and is dropped.
    date : time-like, optional
        When the image was taken. It replaces the header's date. An image of the whole disk that has a date needs no
        ``scale``, because its limb gives the scale and the centre.
    hdu : `int` or `str`, optional
        The number or name of the FITS extension to read. The default is the first one that holds an image.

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
    steps = None if scale is None else parse_scale(scale)
    header: Cards
    if is_picture(file):
        data = read_picture(file)
        header = helioviewer.read_header(file, data.shape) if file_format(file) == "JPEG 2000" else {}
    else:
        data, header = _read_fits(file, hdu)
    if date is not None:
        dates.replace_date(header, dates.parse_date(date))
    cards = as_cards(header)
    if steps is None and not gong.matches(cards) and (sunpy_source(cards) or axes.in_other_frame(cards)):
        # sunpy knows these better. They serve as they are, or as something to align with.
        drop(header, STORAGE_KEYS)
        repair_wavelength(header)
        try:
            return sunpy.map.Map(data, header)
        except MapMetaValidationError:
            raise needs_scale(file, "CUNIT1 and CUNIT2 are not angles.") from None
    try:
        cards = header_with_limb(cards, data, steps, repr(str(file)))
    except UndatedDiskError:
        raise
    except axes.ScaleError as error:
        raise needs_scale(file, str(error)) from None
    except ValueError as error:
        raise type(error)(f"{str(file)!r}: {error}") from None
    cards = {key: card_value(value) for key, value in disown(cards).items() if len(key) <= 8}
    return build_map(data, cards | {key: header[key] for key in ("COMMENT", "HISTORY", "KEYCOMMENTS") if key in header})


def _read_fits(file: Path, hdu: int | str | None) -> tuple[NDArray[Any], Cards]:
    with open_fits(file, scaled=False) as hdus:
        image = find_image(hdus, hdu, file)
        check_whole(file, image)
        with reading(file), np.errstate(all="ignore"):
            header = header_dict(image.header)
            data = physical_values(image.data.squeeze(), header)
            if image is not hdus[0]:
                # Archives often keep the date and the instrument in an empty primary header.
                header = (header_dict(hdus[0].header) if not hdus[0].shape else {}) | header
    return data, header


def find_image(hdus: fits.HDUList, hdu: int | str | None, file: Path) -> Any:
    """Return the extension to read, having looked at headers alone."""
    try:
        candidates = iter(hdus if hdu is None else [hdus[hdu]])
    except (KeyError, IndexError):
        raise ValueError(f"hdu={hdu!r} is not in {str(file)!r}, which has {[each.name for each in hdus]}.") from None
    while True:
        with reading(file):
            candidate = next(candidates, None)
            if candidate is None:
                break
            shape = getattr(candidate, "shape", ()) if candidate.is_image else ()
            long_axes = sum(length > 1 for length in shape)
        if long_axes == 2:
            check_image_size(shape)
            return candidate
        if long_axes > 2:
            # An image that follows a cube is a mask or a preview, not what the user is after.
            raise ValueError(
                f"{str(file)!r} holds a cube of shape {shape}, not an image. Open a spectral scan with read_cube, or "
                "trace it with 'sunkit-fibril trace-scan'. Otherwise choose another extension with hdu=, or pass one "
                "plane to make_map."
            )
    raise OSError(f"{str(file)!r} holds no image, or is truncated before it; check the file, or download it again.")
