"""Shear averaged over fibrils and over regions."""

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from numpy.typing import NDArray
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import axial_difference, doubled
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._world.align import align_map
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import check_map, values_of
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril._world.regions import region_mask
from sunkit_fibril.analysis._lookup import degrees_of, read_at
from sunkit_fibril.analysis._points import group_means, points_of
from sunkit_fibril.analysis.axial import mean_and_dispersion
from sunkit_fibril.fibrils.result import FibrilTracing


@accepts_planes
def shear_by_fibril(shear: GenericMap, tracing: FibrilTracing, *, error: GenericMap | None = None) -> QTable:
    """
    Average the shear over each fibril.

    Parameters
    ----------
    shear : `~sunpy.map.GenericMap`
        From `shear_angle`.
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    error : `~sunpy.map.GenericMap`, optional
        From `shear_error`.

    Returns
    -------
    `~astropy.table.QTable`
        The columns of `shear_by_region`, with a row for each row of ``tracing.catalog``.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(128, 128))
    >>> tracing = sf.trace_fibrils(scene.image, method="threshold")
    >>> shear = sf.shear_angle(tracing.orientation, *scene.magnetic_field()[:2])
    >>> len(shear_by_fibril(shear, tracing)) == len(tracing.catalog)
    True
    """
    points_of(tracing)
    angles = degrees_of(shear, "shear")
    groups = _labels_at(tracing.labels, shear, np.isfinite(angles), "tracing")
    return _summarise(shear, angles, groups, np.asarray(tracing.catalog["label"]), error)


@accepts_planes
def shear_by_region(
    shear: GenericMap, regions: GenericMap | SkyCoord | None = None, *, error: GenericMap | None = None
) -> QTable:
    """
    Average the shear over regions.

    Parameters
    ----------
    shear : `~sunpy.map.GenericMap`
        From `shear_angle`.
    regions : `~sunpy.map.GenericMap` or `~astropy.coordinates.SkyCoord`, optional
        A Map, on any grid, of region numbers with 0 for none, such as a mask or ``segmentation.labels``; or two
        opposite corners of one rectangle. By default the whole Map is one region.
    error : `~sunpy.map.GenericMap`, optional
        From `shear_error`.

    Returns
    -------
    `~astropy.table.QTable`
        One row for each region, with its ``label``; the number of ``pixels`` with a shear; their axial mean
        ``shear``, in (-90, 90] deg; their ``dispersion``; and the mean ``absolute_shear``, in which opposite twists
        do not cancel. With ``error``, also the ``shear_error`` of the mean, assuming that errors are fully correlated
        along a fibril and independent between fibrils. Regions without any valid shear have NaN.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(128, 128))
    >>> shear = sf.shear_angle(scene.orientation, *scene.magnetic_field()[:2])
    >>> shear_by_region(shear)["shear"].round()
    <Quantity [15.] deg>
    """
    angles = degrees_of(shear, "shear")
    where, labels = np.isfinite(angles), np.array([1])
    if regions is None:
        groups = np.ones(np.count_nonzero(where), dtype=int)
    elif isinstance(regions, SkyCoord):
        groups = region_mask(regions, SkyGrid.from_map(shear, name="shear"), name="regions")[where].astype(int)
    else:
        check_map(regions, "regions")
        numbers = np.unique(values_of(regions))
        if np.any(numbers % 1 > 0):
            raise ValueError("regions holds fractions; give region numbers, and reproject those by the nearest pixel.")
        groups, labels = _labels_at(regions, shear, where, "regions"), numbers[numbers > 0].astype(int)
    return _summarise(shear, angles, groups, labels, error)


def _labels_at(regions: GenericMap, shear: GenericMap, where: NDArray[np.bool_], name: str) -> NDArray[np.int64]:
    grid, (y, x) = SkyGrid.from_map(shear, name="shear"), np.nonzero(where)
    return np.nan_to_num(read_at(grid, x, y, regions, "nearest", name=name, target_name="shear").value).astype(np.int64)


def _summarise(
    shear: GenericMap, angles: NDArray, groups: NDArray[np.int64], labels: NDArray, error: GenericMap | None
) -> QTable:
    """Return a row for each of the ``labels``; ``groups`` has the label of each finite pixel."""
    where, count = np.isfinite(angles), len(labels)
    listed = np.isin(groups, labels)
    where[where] = listed
    rows, values = rows_of(labels, groups[listed]), angles[where].astype(float)
    mean, dispersion = mean_and_dispersion(group_means(rows, doubled(values), count))
    table = QTable(
        {
            "label": labels,
            "pixels": np.bincount(rows, minlength=count),
            "shear": axial_difference(mean, 0) * u.deg,
            "dispersion": dispersion * u.deg,
            "absolute_shear": group_means(rows, np.abs(values), count) * u.deg,
        }
    )
    if error is not None:
        errors = degrees_of(align_map(error, shear, order=0, name="error", target_name="shear"), "error")[where]
        pieces = ndimage.label(where, np.ones((3, 3)))[0][where].astype(np.int64)
        keys, members = np.unique(pieces * count + rows, return_inverse=True)
        variance = np.bincount(keys % max(count, 1), np.bincount(members, errors) ** 2, count)
        table["shear_error"] = np.sqrt(variance) / np.where(table["pixels"], table["pixels"], np.nan) * u.deg
    return table
