"""Maps from arrays."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from numpy.typing import ArrayLike
from sunpy.coordinates import Helioprojective
from sunpy.map import GenericMap

from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._world.headers import image_header
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.headers.dates import parse_date
from sunkit_fibril._world.headers.observer import frame_cards, observer_cards
from sunkit_fibril._world.headers.scale import parse_scale
from sunkit_fibril._world.headers.units import unit_string
from sunkit_fibril._world.maps import as_float, build_map, in_memory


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
        When the image was taken. The default is the time of ``center``, if that has one.
    center : `~astropy.coordinates.SkyCoord`, optional
        The helioprojective position of the middle of the image. If it has no ``obstime``, give ``date`` as well.
        If it has no ``observer``, the Earth is used.

    Returns
    -------
    `~sunpy.map.GenericMap`
        If ``center`` is not given, this is :ref:`a Map without pointing <no-pointing>`. Its coordinates are then
        offsets from the middle of the image, and lengths on the solar surface cannot be measured in it.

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
    check_image_size(getattr(array, "shape", ())[-2:])
    values = in_memory(array)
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
        cards["DATE-OBS"] = parse_date(date)
    cards["CDELT1"], cards["CDELT2"] = parse_scale(scale)
    cards.update(CUNIT1="arcsec", CUNIT2="arcsec", CROTA2=degrees)
    return image_header(cards, shape)


def _pointing(center: SkyCoord, *, dated: bool) -> Cards:
    if not (isinstance(getattr(center, "frame", center), Helioprojective) and center.isscalar):
        raise TypeError(
            f"center={center!r} is not one helioprojective position; give one such as "
            "SkyCoord(100 * u.arcsec, -200 * u.arcsec, frame='helioprojective')."
        )
    cards = {"CRVAL1": center.Tx.arcsec, "CRVAL2": center.Ty.arcsec, "RSUN_REF": center.rsun.to_value(u.m)}
    if center.obstime is None and not dated:
        raise ValueError("center has no obstime, so the size and tilt of the Sun are unknown; give date= as well.")
    return cards | observer_cards(center.observer) | frame_cards(center)
