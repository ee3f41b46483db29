"""Cubes from arrays and from Maps."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.nddata import NDUncertainty, StdDevUncertainty
from ndcube import NDCube
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.limits import check_cube_size
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.align import align_map
from sunkit_fibril._world.cube.fill import INFER_FILL_KEY
from sunkit_fibril._world.cube.wcs import checked_wavelengths, description, spectral_wcs
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.make_map import sky_cards
from sunkit_fibril._world.maps import check_map, grid_cards, standard_cards, values_of
from sunkit_fibril._world.planes import as_map
from sunkit_fibril._world.wcs import renumber

Medium = Literal["air", "vacuum"] | None


def make_cube(
    data: Any,
    wavelengths: u.Quantity,
    *,
    scale: u.Quantity | None = None,
    spectral_axis: int = 0,
    unit: u.UnitBase | str | None = None,
    mask: Any = None,
    uncertainty: Any = None,
    rest_wavelength: u.Quantity | None = None,
    medium: Medium = None,
    rotation: u.Quantity | None = None,
    date: Any = None,
    center: SkyCoord | None = None,
    infer_fill: bool = True,
) -> NDCube:
    """
    Make a cube from an array, or from Maps taken at several wavelengths.

    Parameters
    ----------
    data : array-like, or sequence of `~sunpy.map.GenericMap`
        Either a three-dimensional array, or one Map for each wavelength. Apart from its spectral axis, an array is
        indexed ``[row, column]``. It is not copied, so it may be a memory map or a Dask array. Maps are reprojected,
        if necessary, to the pixels of the Map at the middle wavelength, with NaN where they do not overlap it.
    wavelengths : `~astropy.units.Quantity`
        The absolute wavelength of each plane, in any order and at any spacing.
    scale : `~astropy.units.Quantity`, optional
        The size of a pixel, as in `make_map`. It is needed if ``data`` is an array.
    spectral_axis : `int`, optional
        The axis of the array that is wavelength.
    unit : `~astropy.units.Unit`, optional
        The unit of the data, if they do not have one already.
    mask : array-like of `bool`, optional
        True where the data are bad. It has the shape of the cube, or of one image.
    uncertainty : array-like or `~astropy.nddata.NDUncertainty`, optional
        The standard deviation of the noise, as one number or as an array that broadcasts to the shape of the cube.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The wavelength of zero velocity, which line fits will use. It must be in the same medium as ``wavelengths``.
    medium : {"air", "vacuum"}, optional
        Whether the wavelengths are in air or in vacuum. This only labels them, and does not convert them.
    rotation, date, center : optional
        The rotation, time and pointing of an array, as in `make_map`.
    infer_fill : `bool`, optional
        Whether to treat the usual fill values as missing data, as in `read_cube`.

    Returns
    -------
    `~ndcube.NDCube`
        The scan, with its axes in the order in which they were given.

    Examples
    --------
    >>> import astropy.units as u
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> wavelengths = [6562.2, 6562.4, 6562.8, 6563.2, 6563.4] * u.AA
    >>> cube = sf.make_cube(np.ones((5, 40, 60)), wavelengths, scale=0.1 * u.arcsec / u.pix)
    >>> cube.array_axis_physical_types[0]
    ('em.wl',)
    """
    angstrom = checked_wavelengths(wavelengths)
    axis = checked_axis(spectral_axis, 3)
    place = {"scale": scale, "rotation": rotation, "date": date, "center": center}
    place = {name: value for name, value in place.items() if value is not None}
    if isinstance(data, list | tuple):
        data = [as_map(plane, f"data[{index}]") for index, plane in enumerate(data)]
    if isinstance(data, MapSequence) or (
        isinstance(data, list | tuple) and any(isinstance(m, GenericMap) for m in data)
    ):
        if place:
            raise ValueError(f"{' and '.join(place)} cannot be given with Maps, which have their own coordinates.")
        array, cards, own_unit = _stack(list(data), angstrom)
        array = np.moveaxis(array, 0, axis)
    else:
        array, own_unit = _checked_array(data, angstrom, axis), getattr(data, "unit", None)
        if scale is None:
            raise TypeError("scale is needed with an array. Give the size of a pixel: scale=0.1 * u.arcsec / u.pix.")
        cards = sky_cards(array.shape[:axis] + array.shape[axis + 1 :], **place)
    if unit is not None and own_unit is not None and own_unit != u.Unit(unit):
        raise ValueError(f"unit is {unit}, but the data are in {own_unit}. Leave it out, or convert the data.")
    if mask is not None:
        mask = _broadcast("mask", np.expand_dims(mask, axis) if np.ndim(mask) == 2 else mask, array.shape, bool)
    if np.ma.isMaskedArray(array):
        array, mask = array.data, np.ma.getmaskarray(array) | (False if mask is None else mask)
    if uncertainty is not None and not isinstance(uncertainty, NDUncertainty):
        deviations = _broadcast("uncertainty", getattr(uncertainty, "value", uncertainty), array.shape, None)
        uncertainty = StdDevUncertainty(deviations, unit=getattr(uncertainty, "unit", None), copy=False)
    if rest_wavelength is not None:
        cards["RESTWAV"] = positive_value(rest_wavelength, u.m, "rest_wavelength")
    columns, rows = (number for number in (1, 2, 3) if number != 3 - axis)
    wcs = spectral_wcs(renumber(cards, {1: columns, 2: rows}), angstrom, axis=3 - axis, in_air=is_air(medium))
    unit = unit if own_unit is None else own_unit
    meta = description(cards) | ({} if infer_fill else {INFER_FILL_KEY: False})
    return NDCube(array, wcs, uncertainty=uncertainty, mask=mask, meta=meta, unit=unit)


def checked_axis(spectral_axis: int, dimensions: int) -> int:
    """Return ``spectral_axis`` counted from zero."""
    if not isinstance(spectral_axis, Integral) or not -dimensions <= spectral_axis < dimensions:
        raise ValueError(f"spectral_axis must be an axis of the array, 0 to {dimensions - 1}, not {spectral_axis!r}.")
    return int(spectral_axis) % dimensions


def is_air(medium: Medium) -> bool:
    """Check the ``medium`` argument."""
    if medium not in ("air", "vacuum", None):
        raise ValueError(f"medium must be 'air', 'vacuum' or None, not {medium!r}.")
    return medium == "air"


def _checked_array(data: Any, wavelengths: np.ndarray, axis: int) -> Any:
    if isinstance(data, NDCube | GenericMap):
        raise TypeError(f"data is one {type(data).__name__}. Give its .data, or a list with a Map for each wavelength.")
    array = data if hasattr(data, "__dask_graph__") else np.asanyarray(getattr(data, "value", data))
    if array.dtype.kind not in "iuf":
        raise TypeError(f"data must hold real numbers, not {array.dtype}. To open a file, use read_cube(path).")
    if array.ndim != 3 or 0 in array.shape:
        raise ValueError(
            f"data has shape {array.shape}, but a scan has a wavelength, a row and a column axis. Slice away any time "
            "or Stokes axis, as in data[0], or give a slit or a spectrum axes of length 1, as in data[:, None, None]."
        )
    if array.shape[axis] != len(wavelengths):
        raise ValueError(
            f"There are {len(wavelengths)} wavelengths, but spectral_axis={axis} of data with shape {array.shape} has "
            f"length {array.shape[axis]}. Give one wavelength a plane, and the axis they lie along as spectral_axis."
        )
    check_cube_size(array.shape)
    return array


def _broadcast(name: str, values: Any, shape: tuple[int, ...], dtype: type | None) -> Any:
    values = values if hasattr(values, "astype") else np.asarray(values)
    try:
        return np.broadcast_to(values if dtype in (None, values.dtype) else values.astype(dtype), shape)
    except ValueError:
        raise ValueError(f"{name} has shape {values.shape}; give it the shape of the cube, {shape}.") from None


def _stack(maps: Sequence[GenericMap], wavelengths: np.ndarray) -> tuple[np.ndarray, Cards, u.UnitBase | None]:
    if len(maps) != len(wavelengths):
        raise ValueError(f"There are {len(maps)} Maps and {len(wavelengths)} wavelengths. Give one wavelength a Map.")
    names = [f"data[{index}]" for index in range(len(maps))]
    for smap, name in zip(maps, names, strict=True):
        check_map(smap, name)
    middle = int(np.abs(wavelengths - (wavelengths.min() + wavelengths.max()) / 2).argmin())
    check_cube_size((len(maps), *maps[middle].data.shape))
    headers = [standard_cards(smap, name) for smap, name in zip(maps, names, strict=True)]
    units = [u.Unit(header.get("BUNIT", "")) for header in headers]
    planes = []
    for smap, name, unit in zip(maps, names, units, strict=True):
        if not unit.is_equivalent(units[middle]):
            raise ValueError(f"{name} is in '{unit}' and {names[middle]} in '{units[middle]}'. Give them one unit.")
        aligned = align_map(smap, maps[middle], name=name, target_name=names[middle])
        planes.append(values_of(aligned) * float(unit.to(units[middle])))
    cards = {key: value for key, value in grid_cards(headers[middle]).items() if not key.startswith("WAVE")}
    return np.stack(planes), cards, units[middle] if "BUNIT" in headers[middle] else None
