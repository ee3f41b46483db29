"""Maps from files and from arrays."""

import os
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.io import fits
from numpy.typing import ArrayLike, NDArray
from sunpy.coordinates import Helioprojective
from sunpy.map import GenericMap
from sunpy.map.mapbase import MapMetaValidationError
from sunpy.time import parse_time

from sunkit_fibril._quantities import to_value
from sunkit_fibril.io.cards import Cards, as_cards, card_value, drop
from sunkit_fibril.io.fits_files import existing_file, header_dict, needs_scale, open_fits, reading
from sunkit_fibril.io.limits import check_image_size
from sunkit_fibril.io.maps import STORAGE_KEYS, as_float, build_map, disown, sunpy_source
from sunkit_fibril.io.pictures import is_picture, read_picture
from sunkit_fibril.io.repairs import axes, gong, image_header
from sunkit_fibril.io.repairs.no_wcs import parse_scale
from sunkit_fibril.io.repairs.observer import OBSERVER_KEYS, SITE_KEYS
from sunkit_fibril.io.repairs.units import repair_wavelength, unit_string

__all__ = ["make_map", "read_map"]


def make_map(
    array: ArrayLike,
    *,
    scale: u.Quantity,
    rotation: u.Quantity = 0 * u.deg,
    date: Any = None,
    center: SkyCoord | None = None,
) -> GenericMap:
    """
    Make a Map from an array and its plate scale.

    Parameters
    ----------
    array : array-like or `~astropy.units.Quantity`
        The image, indexed ``[row, column]``. Row 0 is at the bottom (south) and column 0 at the left
        (east). It is copied. Masked values become NaN.
    scale : `~astropy.units.Quantity`
        The size of a pixel, such as ``0.1 * u.arcsec / u.pix``, or two sizes, for x and y.
    rotation : `~astropy.units.Quantity`, optional
        The angle of the array's x axis on the sky, counter-clockwise from solar west (FITS ``CROTA2``).
    date : time-like, optional
        When the image was taken. By default the time of ``center``, or else none.
    center : `~astropy.coordinates.SkyCoord`, optional
        The helioprojective position of the middle of the image. It needs a time, of its own or from
        ``date``. The observer is the Earth unless it has one.

    Returns
    -------
    `~sunpy.map.GenericMap`
        Without ``center``, its coordinates are offsets from the middle of the image, and nothing that
        needs a place on the Sun (the limb, lengths on the surface) is derived from them.

    Examples
    --------
    >>> import astropy.units as u
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> smap = sf.make_map(np.ones((40, 60)), scale=0.1 * u.arcsec / u.pix)
    >>> smap.scale.axis1
    <Quantity 0.1 arcsec / pix>
    >>> "date-obs" in smap.meta
    False
    """
    if isinstance(array, GenericMap):
        raise TypeError("array is already a Map; use it as it is, or pass its .data to give it another scale.")
    values = np.asanyarray(array)
    if values.dtype.kind not in "buif":
        raise TypeError(f"array must hold real numbers, not {values.dtype}. To open a file, use read_map(path).")
    if values.ndim != 2 or values.size == 0:
        raise ValueError(
            f"array has shape {values.shape}, but an image has two dimensions and some pixels. Take one plane of a "
            "cube or of a colour picture, or use make_cube for spectra."
        )
    check_image_size(values.shape)
    cards = sky_cards(values.shape, scale=scale, rotation=rotation, date=date, center=center)
    if isinstance(array, u.Quantity):
        cards["BUNIT"] = unit_string(array.unit)
    mask = getattr(values, "mask", False)
    data = np.asarray(getattr(values, "unmasked", values))
    if np.any(mask):
        return build_map(np.where(mask, np.float32("nan"), as_float(data)), cards)
    return build_map(data.astype(data.dtype.newbyteorder("="), order="C"), cards)


def sky_cards(
    shape: tuple[int, ...],
    *,
    scale: u.Quantity,
    rotation: u.Quantity = 0 * u.deg,
    date: Any = None,
    center: SkyCoord | None = None,
) -> Cards:
    """Return the standard header of an image of ``shape``, from the arguments of `make_map`."""
    if np.ndim(degrees := to_value(rotation, u.deg, "rotation")):
        raise ValueError(f"rotation is {rotation}; give one angle.")
    cards: Cards = {} if center is None else _pointing(center, dated=date is not None)
    if date is not None:
        try:
            cards["DATE-OBS"] = parse_time(date).utc.isot.strip()
        except (ValueError, AttributeError):
            raise ValueError(f"date={date!r} is not one time; give one such as '2017-07-13T20:15:00'.") from None
    cards["CDELT1"], cards["CDELT2"] = parse_scale(scale)
    cards.update(CUNIT1="arcsec", CUNIT2="arcsec", CROTA2=degrees)
    return image_header(cards, shape)


def read_map(
    path: str | os.PathLike[str], *, scale: u.Quantity | None = None, hdu: int | str | None = None
) -> GenericMap:
    """
    Read an image from a FITS, PNG or JPEG file, and repair its header.

    Parameters
    ----------
    path : path-like
        The file. Its format is told from its content, and FITS may be compressed (``.fz``, ``.gz``).
    scale : `~astropy.units.Quantity`, optional
        The size of a pixel, such as ``0.1 * u.arcsec / u.pix``, or two sizes, for x and y. Pictures and
        FITS files without a WCS need it. It replaces the header's scale; if the two differ by over 5%,
        the header's pointing is dropped too.
    hdu : `int` or `str`, optional
        The FITS extension. By default, the first that holds an image.

    Returns
    -------
    `~sunpy.map.GenericMap`
        With a complete standard WCS. The top of a picture is north, so its last row is row 0 of the
        Map. Colour becomes brightness; ``BLANK`` and fully transparent pixels become NaN.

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
        if steps is None:
            raise needs_scale(file, "it is a picture.")
        data, header = read_picture(file), {}
    else:
        data, header = _read_fits(file, hdu)
    cards = as_cards(header)
    if steps is None and not gong.matches(cards) and (sunpy_source(cards) or axes.in_other_frame(cards)):
        # sunpy knows these better. They serve as they are, or as something to align with.
        drop(header, STORAGE_KEYS)
        repair_wavelength(header)
        try:
            return sunpy.map.Map(data, header)
        except MapMetaValidationError:
            raise needs_scale(file, "CUNIT1 and CUNIT2 are not angles.") from None
    # As in sunpy, the observer is the Earth's centre even where the header gives the site.
    drop(cards, SITE_KEYS)
    try:
        cards = image_header(cards, data.shape, data=data, scale=steps)
    except axes.ScaleError as error:
        raise needs_scale(file, str(error)) from None
    cards = {key: card_value(value) for key, value in disown(cards).items() if len(key) <= 8}
    return build_map(data, cards | {key: header[key] for key in ("COMMENT", "HISTORY", "KEYCOMMENTS") if key in header})


def _pointing(center: SkyCoord, *, dated: bool) -> Cards:
    if not (isinstance(getattr(center, "frame", center), Helioprojective) and center.isscalar):
        raise TypeError(
            f"center={center!r} is not one helioprojective position; give one such as "
            "SkyCoord(100 * u.arcsec, -200 * u.arcsec, frame='helioprojective')."
        )
    cards = {"CRVAL1": center.Tx.arcsec, "CRVAL2": center.Ty.arcsec, "RSUN_REF": center.rsun.to_value(u.m)}
    if center.obstime is not None:
        cards["DATE-OBS"] = center.obstime.utc.isot
    elif not dated:
        raise ValueError("center has no obstime, so the size and tilt of the Sun are unknown; give date= as well.")
    if hasattr(place := center.observer, "lon"):
        cards.update(zip(OBSERVER_KEYS, (place.lon.deg, place.lat.deg, place.radius.to_value(u.m)), strict=True))
    return cards


def _read_fits(file: Path, hdu: int | str | None) -> tuple[NDArray[Any], Cards]:
    with open_fits(file) as hdus:
        image = _find_image(hdus, hdu, file)
        with reading(file):
            header = header_dict(image.header)
            if image is not hdus[0]:
                # Archives often keep the date and the instrument in an empty primary header.
                header = (header_dict(hdus[0].header) if not hdus[0].shape else {}) | header
            data = image.data.squeeze()
            # gzip only checks a file against its checksum at the end.
            image.fileinfo()["file"].seek(0, os.SEEK_END)
    if data.dtype.kind in "iu" and isinstance(header.get("BLANK"), int):
        blank = data == header["BLANK"] + header.get("BZERO", 0)
        data = np.where(blank, np.float32("nan"), as_float(data)) if blank.any() else data
    if not data.dtype.isnative:
        data = data.byteswap(inplace=data.flags.writeable).view(data.dtype.newbyteorder("="))
    return data, header


def _find_image(hdus: fits.HDUList, hdu: int | str | None, file: Path) -> Any:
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
                f"{str(file)!r} holds a cube of shape {shape}, not an image. Use read_cube for spectra, choose "
                "another extension with hdu=, or pass one plane to make_map."
            )
    raise OSError(f"{str(file)!r} holds no image, or is truncated before it; check the file, or download it again.")
