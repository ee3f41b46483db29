"""Find the image axes of an NDCube, and the grid on the sky that they span."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.time import Time
from astropy.utils.exceptions import AstropyUserWarning
from astropy.wcs import WCS
from astropy.wcs.wcsapi import SlicedLowLevelWCS
from ndcube import NDCube
from sunpy.util.exceptions import SunpyWarning

from sunkit_fibril._utils.errors import OptionNeededError, ScaleError
from sunkit_fibril._utils.warnings import ignoring, warn
from sunkit_fibril._world.cube.lookup_tables import ScanSeriesWCS
from sunkit_fibril._world.cube.wavelengths import fits_base, world_axes, world_values, wrapper_chain
from sunkit_fibril._world.cube.wcs import SCAN_TYPE, description, fit_sky, tangent_plane
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers.axes import PIXEL_RANGE
from sunkit_fibril._world.headers.cards import Cards, as_cards, drop
from sunkit_fibril._world.headers.dates import DATE_KEYS, PLACEHOLDER_DATE
from sunkit_fibril._world.headers.observer import OBSERVER_KEYS, frame_cards
from sunkit_fibril._world.headers.orientation import TIME_AXIS_KEY, UNORIENTED

_SKY_TYPES = ("custom:pos.helioprojective.lon", "custom:pos.helioprojective.lat")


def find_image_axes(cube: NDCube, spectral_axis: int) -> tuple[int, int]:
    """
    Return the array axes of the rows and the columns. Any other axis must be the spectral one, or of length 1.

    A slit that stands still has time for one of them. A lone slit or spectrum gets axes beyond the last of the array.
    """
    wcs, shape = cube.wcs.low_level_wcs, cube.data.shape
    sky = set(world_axes(wcs, *_SKY_TYPES))
    others = [axis for axis in range(len(shape)) if axis != spectral_axis]
    # A lookup table ties every world axis to every array axis, so what each one changes is found by trying it.
    changed = {axis: _changed_along(wcs, shape, axis) for axis in others}
    names = {axis: _axis_name(wcs, changed[axis]) for axis in others}
    if len(sky) != 2 and sum(name not in ("time", "Stokes") for name in names.values()) > 1:
        raise ScaleError(
            f"cube has no helioprojective axes: its WCS describes {list(wcs.world_axis_physical_types)}. Build it "
            "with make_cube(array, wavelengths, scale=...), or read it with read_cube(path, scale=...)."
        )
    # The pointing drifts along a time axis too, and time passes along the steps of a raster.
    usable = [axis for axis in others if names[axis] != "Stokes"]
    usable.sort(key=lambda axis: (bool(changed[axis] & sky), changed[axis] <= sky, axis))
    if len(usable) > 2 and names[usable[-3]] == "time" and shape[usable[-3]] > 1:
        usable.sort(key=lambda axis: shape[axis] > 1)
    rows, columns = [len(shape) + 1, len(shape), *sorted(usable[-2:])][-2:]
    extra = [axis for axis in others if axis not in (rows, columns)]
    if any(shape[axis] > 1 for axis in extra):
        kinds = ", ".join(f"{names[axis]} along axis {axis}" for axis in extra)
        index = ", ".join("0" if axis in extra else ":" for axis in range(max(extra) + 1))
        raise OptionNeededError(
            f"cube has shape {shape}, with {kinds} besides wavelength and the sky. Slice it to one scan of Stokes I, "
            f"as in cube[{index}], or use read_cube(path, scan=0, stokes=0).",
            "scan",
            "stokes",
        )
    return rows, columns


def sky_grid(cube: NDCube, axes: tuple[int, ...]) -> SkyGrid:
    """
    Return the grid of the array ``axes`` of rows and columns.

    It is fitted to the coordinates that the cube itself gives, which works for slices, rebinning and gWCS alike.
    """
    wcs, base = cube.wcs.low_level_wcs, fits_base(cube)
    lengths = (*cube.data.shape, 1, 1)
    shape = tuple(lengths[axis] for axis in axes)
    y, x = (mesh.ravel() for mesh in np.meshgrid(*(np.linspace(0, length - 1 or 0.4, 7) for length in shape)))
    indices: list[Any] = [(length - 1) / 2 for length in lengths]
    indices[axes[0]], indices[axes[1]] = y, x
    degrees = np.broadcast_to(_degrees(wcs, indices[: cube.data.ndim]), (2, len(x)))
    degrees, marks = _widen_slit(cube, axes, shape, np.array([x, y]), degrees)
    if not np.isfinite(degrees).all():
        raise ValueError(
            "cube has sky coordinates that are not finite. Check its WCS, or build it with "
            "make_cube(array, wavelengths, scale=...)."
        )
    geometry, misfit = fit_sky(np.array([x, y]), degrees, _projection(base) or tangent_plane(degrees))
    if misfit > 0.5:
        warn(f"The cube's pixels lie up to {misfit:.1f} pixels off a regular grid, which is all that a Map can hold.")
    cards = description(as_cards(cube.meta or {}))
    drop(cards, ["LONPOLE", "LATPOLE"])
    if base is not None:
        cards |= _fits_cards(base)
    elif sky := world_axes(wcs, *_SKY_TYPES):
        stated = frame_cards(wcs.world_axis_object_classes[wcs.world_axis_object_components[sky[0]][0]][2].get("frame"))
        cards |= stated and stated | {"DATE-AVG": stated["DATE-OBS"], "TIMESYS": "UTC"}
    if (time := _scan_time(cube)) is not None:
        drop(cards, [*DATE_KEYS, "DATE_OBS", "DATE_END", "TIMESYS"])
        cards["DATE-OBS"] = time
    return SkyGrid.from_header(cards | geometry | marks, shape)


def _degrees(wcs: Any, indices: list[Any]) -> np.ndarray:
    """Return the longitudes and latitudes, also where slicing has left only one of each. They are 0 if unknown."""
    values, degrees = world_values(wcs, indices), []
    for kind in _SKY_TYPES:
        if axes := world_axes(wcs, kind):
            degrees.append(values[axes[0]] * u.Unit(wcs.world_axis_units[axes[0]]).to(u.deg))
        else:
            degrees.append(np.full(values[0].shape, _dropped_value(wcs, kind, u.deg) if _has_sky(wcs) else 0.0))
    return np.array(degrees)


def _has_sky(wcs: Any) -> bool:
    return any(len(world_axes(each, *_SKY_TYPES)) == 2 for each in wrapper_chain(wcs))


def _widen_slit(
    cube: NDCube, axes: tuple[int, ...], shape: tuple[int, ...], pixels: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, Cards]:
    """Lay an axis that does not cross the sky at right angles to the other, and return the cards that say so."""
    wcs = cube.wcs.low_level_wcs
    offsets = [1, 1j] @ ((degrees - degrees[:, :1] + 180) % 360 - 180)
    steps = np.linalg.lstsq(pixels.T, offsets, rcond=None)[0]
    still = np.abs(steps) * 3600 < PIXEL_RANGE[0]
    if any(isinstance(each, ScanSeriesWCS) for each in wrapper_chain(wcs)):
        # From one scan to the next the pointing follows the solar rotation, by as much as a pixel.
        times = set(world_axes(wcs, "time"))
        still |= [
            axis < cube.data.ndim and bool(times & _changed_along(wcs, cube.data.shape, axis)) for axis in axes[::-1]
        ]
    counting = still & (np.array(shape[::-1]) > 1)
    if not still.any() or (counting.all() and _has_sky(wcs)):
        return degrees, {}
    along = 1 / 3600 if still.all() else steps[~still][0]
    offsets = np.array([-1j * along, along] if still[0] and not still[1] else [along, 1j * along]) @ pixels
    marks: Cards = {TIME_AXIS_KEY: int(np.flatnonzero(counting)[-1]) + 1} if counting.any() else {}
    if marks or not _has_sky(wcs):
        marks |= UNORIENTED
    return degrees[:, :1] + [offsets.real, offsets.imag], marks


def _changed_along(wcs: Any, shape: tuple[int, ...], axis: int) -> set[int]:
    """Return the world axes whose values differ between the two ends of an array axis."""
    ends = world_values(wcs, [[0, length - 1 or 0.4] if other == axis else 0 for other, length in enumerate(shape)])
    return {world for world, (start, end) in enumerate(ends) if not np.isclose(start, end, 1e-12, 0)}


def _axis_name(wcs: Any, changed: set[int]) -> str:
    names = {"time": "time", "phys.polarization": "Stokes", "custom:stokes": "Stokes", SCAN_TYPE: "time"}
    return next((name for kind, name in names.items() if changed & set(world_axes(wcs, kind))), "another quantity")


def _projection(base: WCS | None) -> Cards | None:
    if base is None or base.wcs.lng < 0 or base.wcs.ctype[base.wcs.lng].endswith("TAB"):
        return None
    numbers = {base.wcs.lng: 1, base.wcs.lat: 2}
    cards = {f"PV{numbers[axis - 1]}_{m}": value for axis, m, value in base.wcs.get_pv() if axis - 1 in numbers}
    for axis, number in numbers.items():
        cards[f"CTYPE{number}"] = base.wcs.ctype[axis][:8] if len(base.wcs.ctype[axis]) > 4 else ""
        cards[f"CRVAL{number}"] = base.wcs.crval[axis] * base.wcs.cunit[axis].to(u.deg)
    return cards if cards["CTYPE1"] else None


def _fits_cards(base: WCS) -> Cards:
    wcs = base.wcs
    if wcs.dateobs == PLACEHOLDER_DATE:
        return {"WCSNAME": wcs.name}
    cards = dict(zip(DATE_KEYS, (wcs.dateobs, wcs.datebeg, wcs.dateavg, wcs.dateend), strict=True))
    if not any(cards.values()) and np.isfinite(wcs.mjdobs):
        cards["DATE-OBS"] = Time(wcs.mjdobs, format="mjd").isot
    cards |= {"WCSNAME": wcs.name, "TIMESYS": wcs.timesys}
    cards |= {key: getattr(wcs.aux, key.lower()) for key in (*OBSERVER_KEYS, "CRLN_OBS", "RSUN_REF")}
    return {key: value for key, value in cards.items() if value not in (None, "")}


def _scan_time(cube: NDCube) -> str | None:
    """Return the middle of the scan, if the cube has a time axis or was sliced from one that has."""
    outer = None
    for wcs in wrapper_chain(cube.wcs):
        if times := world_axes(wcs, "time"):
            break
        outer = wcs
    else:
        return None
    if outer is None:
        value = world_values(wcs, [(length - 1) / 2 for length in cube.data.shape])[times[0]][0]
    else:
        value = _dropped_value(outer, wcs.world_axis_physical_types[times[0]])
    if (base := fits_base(cube)) is None:
        name = wcs.world_axis_object_components[times[0]][0]
        kind, arguments, options, *factory = wcs.world_axis_object_classes[name]
        time = (factory[0] if factory else kind)(value, *arguments, **options)
        return str(time.utc.isot) if isinstance(time, Time) else None
    # Without a reference date, FITS counts from 1858.
    if not (start := base.wcs.mjdref.sum()) > 0:
        return None
    scale = (base.wcs.timesys or "utc").lower()
    elapsed = value * u.Unit(wcs.world_axis_units[times[0]] or "s")
    return str((Time(start, format="mjd", scale=scale if scale in Time.SCALES else "utc") + elapsed).utc.isot)


def _dropped_value(sliced: SlicedLowLevelWCS, kind: str, unit: u.UnitBase | None = None) -> float:
    """Return the world coordinate of this ``kind``, which slicing has dropped, at the middle of what is left."""
    shape, values = sliced.array_shape or [1] * sliced.pixel_n_dim, []
    # astropy gives it at the first pixel of a slice, so slice again from each side of the middle.
    for starts in {tuple((length - side) // 2 for length in shape) for side in (0, 1)}:
        # This builds the sky's frame too, which warns if there is no observer.
        with ignoring(SunpyWarning), ignoring(AstropyUserWarning):
            dropped = SlicedLowLevelWCS(sliced, [slice(start, None) for start in starts]).dropped_world_dimensions
        index = dropped["world_axis_physical_types"].index(kind)
        values.append(dropped["value"][index])
    return float(np.mean(values) * (1 if unit is None else u.Unit(dropped["world_axis_units"][index]).to(unit)))
