"""The angle between fibrils and the transverse magnetic field."""

from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.colors import Normalize
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import axial_difference, axial_direction
from sunkit_fibril._utils.colours import SHEAR
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.grid import Positions, SkyGrid
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis._lookup import degrees_of, map_of
from sunkit_fibril.analysis._transverse_field import transverse_field
from sunkit_fibril.analysis.direction.result import OrientationField


@accepts_planes
def shear_angle(
    orientation: GenericMap | OrientationField,
    b_west: GenericMap,
    b_north: GenericMap,
    *,
    min_field: u.Quantity | None = None,
) -> GenericMap:
    """
    Return the fibril direction minus the direction of the transverse magnetic field.

    Parameters
    ----------
    orientation : `~sunpy.map.GenericMap` or `~sunkit_fibril.OrientationField`
        Angles on the sky, such as ``tracing.orientation`` or the result of `~sunkit_fibril.orientation_field`.
    b_west, b_north : `~sunpy.map.GenericMap`
        The field in the plane of the sky, with a unit, on any grid. The components point to solar west and
        solar north, not along the grid's own axes. The 180 degree ambiguity need not be resolved. They are
        matched to ``orientation`` on the rotating Sun. The two must see the region from within 2 deg of the same
        direction, which solar rotation exceeds after 3.6 hours.
    min_field : `~astropy.units.Quantity`, optional
        The shear is NaN where the transverse field is no stronger than this. By default it is three times the noise
        of the field, which may have been resampled or smoothed, and at least 1% of its 99th percentile. The
        result's ``meta["minfield"]`` holds it in gauss. See :ref:`analysis-methods`.

    Returns
    -------
    `~sunpy.map.GenericMap`
        In (-90, 90] deg on the grid of ``orientation``, positive where the fibril lies counter-clockwise from
        the field. NaN off the fibrils, outside the field's Maps, and where the field is too weak.

    Examples
    --------
    >>> import astropy.units as u
    >>> import numpy as np
    >>> from sunkit_fibril.data import simulate_fibrils
    >>> scene = simulate_fibrils(shape=(128, 128), shear=20 * u.deg)
    >>> b_west, b_north, _ = scene.magnetic_field()
    >>> shear = shear_angle(scene.orientation, b_west, b_north)
    >>> round(np.nanmedian(shear.data))
    20
    """
    orientation = map_of(orientation)
    angles = degrees_of(orientation, "orientation")
    where = np.isfinite(angles)
    field = transverse_field(b_west, b_north, orientation, where, min_field=min_field, target_name="orientation")
    grid = SkyGrid.from_map(orientation, name="orientation")
    return deviation_map(angles, field.vectors, grid, name="Shear", provenance={"MINFIELD": field.threshold})


def deviation_map(angles: NDArray[np.floating], vectors: Positions, grid: SkyGrid, **description: Any) -> GenericMap:
    """Return the Map of ``angles`` minus the directions of ``vectors``, of which there is one for each finite angle."""
    where = np.isfinite(angles)
    deviation = axial_difference(angles[where], axial_direction(vectors.real, vectors.imag)).astype(angles.dtype)
    # Narrowing to float32 can round up to the excluded end.
    angles[where] = np.where(deviation == -90, 90, deviation)
    return grid.to_map(angles, unit=u.deg, kind=MapKind.DEVIATION, cmap=SHEAR, norm=Normalize(-90, 90), **description)


@accepts_planes
def shear_error(
    orientation_error: GenericMap | OrientationField,
    b_west: GenericMap,
    b_north: GenericMap,
    *,
    field_error: u.Quantity | None = None,
    min_field: u.Quantity | None = None,
) -> GenericMap:
    """
    Return the standard error of `shear_angle`, from the errors in the directions of the fibril and of the field.

    Parameters
    ----------
    orientation_error : `~sunpy.map.GenericMap` or `~sunkit_fibril.OrientationField`
        Such as ``tracing.orientation_error``.
    b_west, b_north, min_field
        As for `shear_angle`.
    field_error : `~astropy.units.Quantity`, optional
        The standard error of each component. By default it is the noise measured in the two Maps, which does not
        include systematic errors. The result's ``meta["fielderr"]`` holds it in gauss.

    Returns
    -------
    `~sunpy.map.GenericMap`
        In deg, and NaN wherever the shear is.

    Examples
    --------
    >>> import astropy.units as u
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> def uniform(value):
    ...     return sf.make_map(np.ones((8, 8)) * value, scale=0.1 * u.arcsec / u.pix)
    >>> error = shear_error(uniform(1 * u.deg), uniform(600 * u.G), uniform(800 * u.G), field_error=50 * u.G)
    >>> round(float(error.data[0, 0]), 1)
    3.0
    """
    orientation_error = map_of(orientation_error, "orientation_error")
    errors = degrees_of(orientation_error, "orientation_error")
    where = np.isfinite(errors)
    field = transverse_field(
        b_west, b_north, orientation_error, where, min_field=min_field, target_name="orientation_error"
    )
    noise = field.noise if field_error is None else positive_value(field_error, u.G, "field_error", allow_zero=True)
    errors[where] = np.hypot(errors[where], np.degrees(noise / np.abs(field.vectors)))
    return SkyGrid.from_map(orientation_error, name="orientation_error").to_map(
        errors,
        name="Shear error",
        unit=u.deg,
        cmap="viridis",
        provenance={"MINFIELD": field.threshold, "FIELDERR": noise},
    )
