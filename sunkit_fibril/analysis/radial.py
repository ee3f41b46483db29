"""Fibrils about a centre, such as a sunspot's."""

from dataclasses import replace

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from sunpy.map import GenericMap

from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import check_map, kind_of
from sunkit_fibril._world.paths import place_on
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril.analysis._lookup import degrees_of, map_of
from sunkit_fibril.analysis._points import group_means, pixels_of, points_of
from sunkit_fibril.analysis.direction.result import OrientationField
from sunkit_fibril.analysis.sampling import sample_map
from sunkit_fibril.analysis.shear import deviation_map
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.io.result_table import ResultTable

_STEP_PIXELS = 3


@accepts_planes
def radial_deviation(tracing: FibrilTracing | OrientationField | GenericMap, center: SkyCoord) -> GenericMap:
    """
    Return the fibril direction minus the direction away from a centre.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`, `~sunkit_fibril.OrientationField` or `~sunpy.map.GenericMap`
        The fibrils, their direction field, or a Map of orientations.
    center : `~astropy.coordinates.SkyCoord`
        One point, which may lie outside the image. One from another time is moved with the solar rotation.

    Returns
    -------
    `~sunpy.map.GenericMap`
        In (-90, 90] deg on the sky, and NaN off the fibrils. It is positive where a fibril is turned
        counter-clockwise from the radius, as shear is from the field, and `shear_by_fibril` and `shear_by_region`
        average it in the same way.

    Examples
    --------
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(128, 128)).image
    >>> deviation = radial_deviation(sf.trace_fibrils(image, method="threshold"), image.center)
    >>> deviation.unit, bool(np.nanmax(deviation.data) <= 90)
    (Unit("deg"), True)
    """
    orientation = map_of(tracing)
    angles, grid = degrees_of(orientation, "tracing"), SkyGrid.from_map(orientation, name="tracing")
    y, x = np.nonzero(np.isfinite(angles))
    centre = _centre_on(grid, center)
    radii = grid.to_sky(x, y) - centre
    # At the centre itself there is no radius.
    radii[np.abs(radii) < grid.pixel_size / 2] = np.nan
    provenance = {"CENTERX": centre.real, "CENTERY": centre.imag}
    return deviation_map(angles, radii, grid, name="Radial deviation", provenance=provenance)


def order_outwards(tracing: FibrilTracing, center: SkyCoord) -> FibrilTracing:
    """
    Return the same fibrils, each running from the end that is nearer to a centre.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    center : `~astropy.coordinates.SkyCoord`
        As for `radial_deviation`.

    Returns
    -------
    `~sunkit_fibril.FibrilTracing`
        Its ``start`` is the inner end, from which ``distance`` is counted. The catalog gains ``inner_radius`` and
        ``outer_radius``, the distances of the two ends from the centre on the sky.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(128, 128)).image
    >>> catalog = order_outwards(sf.trace_fibrils(image, method="threshold"), image.center).catalog
    >>> bool((catalog["inner_radius"] <= catalog["outer_radius"]).all())
    True
    """
    points, grid, catalog = points_of(tracing), tracing.grid, tracing.catalog.copy()
    labels, rows = np.asarray(points["label"]), rows_of(catalog["label"], points["label"])
    ends = np.array([labels.searchsorted(catalog["label"]), labels.searchsorted(catalog["label"], "right") - 1])
    tips = grid.to_sky(*(axis[ends.ravel()] for axis in pixels_of(points))).reshape(ends.shape)
    radii = np.abs(tips - _centre_on(grid, center))
    inwards = radii[0] > radii[1]
    index, distance = np.arange(len(points)), points["distance"]
    order = np.where(inwards[rows], ends.sum(axis=0)[rows] - index, index)
    points = points[order]
    points["distance"] = np.where(inwards[rows], distance[ends[1]][rows] - distance[order], distance)
    catalog["start"], catalog["end"] = map(grid.as_coordinates, np.where(inwards, tips[::-1], tips))
    catalog["inner_radius"], catalog["outer_radius"] = np.sort(radii, axis=0) * u.arcsec
    return replace(tracing, catalog=catalog, points=points)


@accepts_planes
def stack_profiles(
    tracing: FibrilTracing,
    smap: GenericMap,
    center: SkyCoord,
    *,
    against: str = "distance",
    step: u.Quantity | None = None,
    width: u.Quantity | None = None,
) -> QTable:
    """
    Read a Map along every fibril from its inner end outwards, and average the profiles.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    smap : `~sunpy.map.GenericMap`
        A quantity such as ``fit.velocity``, on any grid. It must not hold classes or orientations.
    center : `~astropy.coordinates.SkyCoord`
        As for `radial_deviation`.
    against : {"distance", "radius"}, optional
        Whether to bin by the distance along each fibril from its inner end, or by the distance from the centre.
    step : `~astropy.units.Quantity`, optional
        The size of the bins. By default it is three pixels of the traced image.
    width : `~astropy.units.Quantity`, optional
        As for `sample_map`.

    Returns
    -------
    `~astropy.table.QTable`
        For each bin: the ``distance`` or ``radius`` of its middle; the number of ``fibrils`` that have a value there;
        their ``mean``, in which each counts once; their standard deviation ``scatter``; and the ``error`` of the
        mean, if fibrils are independent. ``profiles`` holds the value of each fibril, in the catalog's order.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(128, 128))
    >>> tracing = sf.trace_fibrils(scene.image, method="threshold")
    >>> stack_profiles(tracing, scene.magnetic_field()[2], scene.image.center).colnames
    ['distance', 'fibrils', 'mean', 'scatter', 'error', 'profiles']
    """
    if against not in ("distance", "radius"):
        raise ValueError(f"against is {against!r}; choose 'distance' or 'radius'.")
    check_map(smap, "smap")
    if (kind := kind_of(smap)).axial or kind.discrete:
        raise ValueError("smap holds classes or axial angles, which have no plain mean; read them with sample_map.")
    profiles, grid = sample_map(order_outwards(tracing, center), smap, width=width), tracing.grid
    size = _STEP_PIXELS * grid.pixel_size if step is None else positive_value(step, u.arcsec, "step")
    if size < grid.pixel_size / 2:
        raise ValueError(f"step is {step}, under half a pixel of {grid.pixel_size:.3g} arcsec; give more.")
    places = profiles["distance"].to_value(u.arcsec)
    if against == "radius":
        places = np.abs(grid.to_sky(*pixels_of(profiles)) - _centre_on(grid, center))
    bins = (places // size).astype(int)
    span = np.arange(bins.min(), bins.max() + 1) if len(bins) else bins
    cells = np.searchsorted(span, bins) * len(tracing) + rows_of(tracing.catalog["label"], profiles["label"])
    stack = group_means(cells, profiles["value"].value, len(span) * len(tracing)).reshape(len(span), len(tracing))
    counts, unit = np.isfinite(stack).sum(axis=1), profiles["value"].unit
    mean = np.nansum(stack, axis=1) / np.where(counts > 0, counts, np.nan)
    scatter = np.sqrt(np.nansum((stack.T - mean) ** 2, axis=0) / np.where(counts > 1, counts - 1, np.nan))
    columns = {"mean": mean, "scatter": scatter, "error": scatter / np.sqrt(counts), "profiles": stack}
    table = {against: (span + 0.5) * size * u.arcsec, "fibrils": counts}
    return ResultTable(table | {name: values * unit for name, values in columns.items()}, meta=profiles.meta)


def _centre_on(grid: SkyGrid, center: SkyCoord) -> complex:
    x, y = place_on(center, grid, "center")
    if np.size(x) != 1:
        raise ValueError(f"center has {np.size(x)} points; give one.")
    if not np.isfinite(x + y):
        raise ValueError("center is NaN, or cannot be seen from where the image was taken; give a point that can.")
    return complex(np.ravel(grid.to_sky(x, y))[0])
