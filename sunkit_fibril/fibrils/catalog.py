"""The tables of a tracing: one row a fibril, and one row a point of its curve."""

from collections.abc import Mapping

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from numpy.typing import NDArray

from sunkit_fibril._utils.angles import axial_direction, doubled, undoubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.disk.surface import surface_steps
from sunkit_fibril._world.grid import SkyGrid

#: A fibril that ends within this many working pixels of an edge may go on beyond it.
CUT_PIXELS = 3
#: Plots and the editor mark a join whose ``link_probability`` is lower than this.
DOUBTFUL = 0.8
#: The fields of the curves that become columns of ``points``, and the properties that become columns of the catalog.
#: Those that a method does not give are NaN.
POINT_COLUMNS = {"orientation_error": u.deg, "width": u.arcsec, "contrast": u.one, "link_probability": u.one}
CATALOG_COLUMNS = {
    **dict.fromkeys(["length_error", "width"], u.arcsec),
    **dict.fromkeys(["contrast", "confidence", "probability", "aleatoric", "epistemic"], u.one),
    **dict.fromkeys(["cut_by_edge", "drawn"]),
}


def means_on_pixels(curves: Curves, pixels: NDArray, places: NDArray, planes: Mapping[str, NDArray]) -> Curves:
    """Return the curves that have some of the ``pixels`` of `draw_curves`, with the mean of each plane on those."""
    drawn, owners, counts = np.unique(curves.owners[places.astype(np.intp)], return_inverse=True, return_counts=True)
    means = {name: np.bincount(owners, plane.flat[pixels]) / counts for name, plane in planes.items()}
    return curves.select(drawn).with_properties(**means)


def make_points(curves: Curves) -> QTable:
    """Return the ordered points of all curves."""
    return QTable(
        {
            "label": curves.properties["label"][curves.owners].astype(np.int32),
            "x": curves.points.real * u.pix,
            "y": curves.points.imag * u.pix,
            "distance": curves["distance"] * u.arcsec,
            "orientation": undoubled(curves["axis"]) * u.deg,
            **{
                name: curves.fields.get(name, np.full(len(curves.points), np.nan)) * unit
                for name, unit in POINT_COLUMNS.items()
            },
        }
    )


def curves_of(points: QTable) -> Curves:
    """Return the curves of a table from `make_points`, in order of label."""
    labels = np.asarray(points["label"])
    starts = np.append(np.flatnonzero(np.diff(labels, prepend=-1)), len(labels))
    fields = {name: points[name].to_value(unit) for name, unit in POINT_COLUMNS.items()}
    fields["axis"] = doubled(points["orientation"].to_value(u.deg))
    return Curves(points["x"].value + 1j * points["y"].value, starts, fields, {"label": labels[starts[:-1]]})


def doubtful_joins(points: QTable) -> NDArray[np.intp]:
    """Return the row of the lowest ``link_probability`` in each stretch where that is under `DOUBTFUL`."""
    links = points["link_probability"].value
    runs = curves_of(points).with_fields(row=np.arange(len(points))).runs(links < DOUBTFUL)
    return runs["row"][np.lexsort((runs["link_probability"], runs.owners))[runs.starts[:-1]]]


def end_points(curves: Curves, grid: SkyGrid) -> dict[str, SkyCoord]:
    """Return the catalog's columns for the first and the last point of each curve."""
    return {name: grid.pixel_to_world(*curves.xy[curves.tips[end::2]].T) for end, name in enumerate(["start", "end"])}


def make_catalog(curves: Curves, grid: SkyGrid) -> QTable:
    """Return the geometry of each curve, followed by its properties."""
    first, last = curves.starts[:-1], curves.starts[1:] - 1
    x, y = ((curves.xy[(first + last) // 2] + curves.xy[(first + last + 1) // 2]) / 2).T
    length, tangent = curves["distance"][last], curves["tangent"]
    turns = np.abs(np.angle(tangent / tangent[curves.neighbours(-1)]))
    turn = curves.mean(turns) * curves.sizes
    # A curve that was fitted as a straight line still has the slight curvature that was measured.
    curvature = np.where(turn > 1e-6, turn / length, curves.properties["curvature"])
    columns = {
        "label": curves.properties["label"].astype(np.int32),
        "x": x * u.pix,
        "y": y * u.pix,
        "position": grid.pixel_to_world(x, y),
        **end_points(curves, grid),
        "length": length * u.arcsec,
        "orientation": undoubled(curves.mean(curves["axis"])) * u.deg,
        "orientation_error": curves.mean(curves["orientation_error"]) * u.deg,
        "curvature": curvature / u.arcsec,
    }
    for name, unit in CATALOG_COLUMNS.items():
        values = curves.properties.get(name, np.full(len(curves), np.nan))
        columns[name] = values if unit is None else values * unit
    if grid.has_pointing:
        west, north = surface_steps(grid, curves.points.real, curves.points.imag, *grid.pixel_steps(tangent))
        stretch = np.hypot(west, north)
        columns["surface_length"] = curves.mean(stretch) * length * u.Mm
        columns["surface_orientation"] = undoubled(curves.mean(stretch * doubled(axial_direction(west, north)))) * u.deg
    return QTable(columns)
