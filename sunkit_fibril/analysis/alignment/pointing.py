"""Pass a corrected pointing on to what was measured under the old one."""

from dataclasses import fields, replace
from typing import Any, TypeVar

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import axial_direction
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import kind_of
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril._world.repoint import cube_on, map_on
from sunkit_fibril.analysis.direction.result import OrientationField
from sunkit_fibril.fibrils.catalog import curves_of, make_catalog
from sunkit_fibril.fibrils.result import FibrilTracing

Target = TypeVar("Target", GenericMap, NDCube, FibrilTracing, OrientationField)


def copy_pointing(target: Target, source: GenericMap) -> Target:
    """
    Return a tracing, a direction field, a cube or a Map with the coordinates of ``source``, and the same pixels.

    Parameters
    ----------
    target : `FibrilTracing`, `OrientationField`, `~ndcube.NDCube` or `~sunpy.map.GenericMap`
        Something on the pixels of ``source``. Its angles, lengths and positions on the sky are converted.
    source : `~sunpy.map.GenericMap`
        The result of `coalign`.

    Returns
    -------
    same type as ``target``
        A cube shares its data with ``target``, and has its axes in the order wavelength, row, column.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(96, 96)).image
    >>> corrected = image.shift_reference_coord(30 * u.arcsec, 0 * u.arcsec)
    >>> tracing = sf.copy_pointing(sf.trace_fibrils(image, method="threshold"), corrected)
    >>> bool(tracing.catalog["position"].Tx.min() > 20 * u.arcsec)
    True
    """
    new = SkyGrid.from_map(source, name="source")
    if isinstance(target, FibrilTracing | OrientationField | GenericMap):
        old = SkyGrid.from_map(target, name="target") if isinstance(target, GenericMap) else target.grid
    elif isinstance(target, NDCube):
        old = unpack_cube(target).grid
    else:
        raise TypeError(f"target must be a tracing, a direction field, a cube or a Map, not {type(target).__name__}.")
    if old.shape != new.shape:
        raise ValueError(f"target has {old.shape} pixels and source has {new.shape}; they must be the same pixels.")
    change = new.pixel_matrix @ np.linalg.inv(old.pixel_matrix)
    if isinstance(target, GenericMap):
        return _map(target, new, change)
    if isinstance(target, NDCube):
        return cube_on(new, target)
    parts = {each.name: getattr(target, each.name) for each in fields(target)}
    changed: dict[str, Any] = {
        name: _map(part, new, change) for name, part in parts.items() if isinstance(part, GenericMap)
    }
    return replace(target, **changed, **(_tables(target, new, change) if isinstance(target, FibrilTracing) else {}))


def _turned(degrees: np.ndarray, change: np.ndarray) -> np.ndarray:
    radians = np.radians(degrees)
    return (
        axial_direction(*np.tensordot(change, [np.cos(radians), np.sin(radians)], axes=1)).astype(degrees.dtype) % 180
    )


def _map(smap: GenericMap, grid: SkyGrid, change: np.ndarray) -> GenericMap:
    if kind_of(smap) in (MapKind.DEVIATION, MapKind.SURFACE_ORIENTATION):
        raise ValueError(
            "target is a shear, a radial deviation or a surface angle, which depends on the pointing; compute it again."
        )
    data = _turned(smap.data, change) if kind_of(smap) is MapKind.ORIENTATION else np.array(smap.data)
    return map_on(grid, smap, data, {}, keep_mask=True)


def _tables(tracing: FibrilTracing, grid: SkyGrid, change: np.ndarray) -> dict[str, Any]:
    catalog, points, scale = tracing.catalog.copy(), tracing.points.copy(), np.sqrt(abs(np.linalg.det(change)))
    for table in (catalog, points):
        for name, column in table.columns.items():
            if isinstance(column, SkyCoord):
                table[name] = grid.pixel_to_world(*tracing.grid.world_to_pixel(column))
            elif getattr(column, "unit", None) == u.arcsec:
                table[name] = column * scale
    points["orientation"] = _turned(points["orientation"].to_value(u.deg), change) * u.deg
    curves = curves_of(points).with_properties(cut_by_edge=False, drawn=False, curvature=0)
    tangents = np.exp(1j * np.radians(points["orientation"].value))
    measured = make_catalog(curves.with_fields(distance=points["distance"].value, tangent=tangents), grid)
    measured = measured[rows_of(measured["label"], catalog["label"])]
    for name in ("orientation", "surface_length", "surface_orientation")[: 3 if grid.has_pointing else 1]:
        catalog[name] = measured[name]
    catalog["curvature"] = catalog["curvature"] / scale
    return {"catalog": catalog, "points": points}
