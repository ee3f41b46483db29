"""The fibrils of a tracing as curves to edit. Their points are in arcsec from the first pixel, as west + i north."""

from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np

from sunkit_fibril._utils.angles import undoubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._world.grid import Floats, Positions, SkyGrid
from sunkit_fibril.fibrils.catalog import curves_of
from sunkit_fibril.fibrils.working_image import MIN_WIDTH_PIXELS

if TYPE_CHECKING:
    from sunkit_fibril.fibrils.result import FibrilTracing


def extract(tracing: "FibrilTracing", labels: Any) -> Curves:
    """Return some fibrils, with the properties that cannot be measured again in the image."""
    rows = np.concatenate([np.empty(0, np.intp), *(np.r_[point_rows(tracing, label)] for label in labels)])
    curves, catalog = curves_of(tracing.points[rows]), tracing.catalog
    rows = rows_of(catalog["label"], labels)
    properties = {name: np.asarray(catalog[name])[rows] for name in ("confidence", "drawn", "cut_by_edge")}
    properties["curvature"] = catalog["curvature"].to_value(1 / u.arcsec)[rows]
    properties["length_error"] = catalog["length_error"].to_value(u.arcsec)[rows]
    return curves.with_points(offsets_of(tracing.grid, *curves.xy.T)).with_properties(**properties)


def point_rows(tracing: "FibrilTracing", label: int) -> slice:
    """Return the rows of ``points`` that one fibril has, or raise an error that names the label."""
    labels = np.asarray(tracing.points["label"])
    whole = isinstance(label, int | np.integer) or (isinstance(label, float) and label.is_integer())
    rows = slice(labels.searchsorted(label), labels.searchsorted(label, "right")) if whole else slice(0, 0)
    if rows.start == rows.stop:
        raise ValueError(f"label is {label}, which no fibril has; choose one from tracing.catalog['label'].")
    return rows


def offsets_of(grid: SkyGrid, x: Floats, y: Floats) -> Positions:
    """Return pixel positions in arcsec from the first pixel, which `SkyGrid.pixel_steps` turns back."""
    west, north = grid.pixel_matrix @ [x, y]
    return west + 1j * north


def in_pixels(curves: Curves, grid: SkyGrid) -> Curves:
    """Return the curves on the pixels of ``grid``, with the ``distance`` and ``tangent`` that the tracer's have."""
    tangent = np.exp(1j * np.radians(undoubled(curves["axis"])))
    tangent[(tangent / curves.tangents()).real < 0] *= -1
    share = (np.arange(len(tangent)) - curves.starts[curves.owners]) / (curves.sizes - 1)[curves.owners]
    x, y = grid.pixel_steps(curves.points)
    distance = share * curves.lengths[curves.owners]
    return curves.with_points(x + 1j * y).with_fields(tangent=tangent, axis=tangent**2, distance=distance)


def working_pixel(tracing: "FibrilTracing") -> float:
    """Return the size in arcsec of the pixels that the tracer worked on, which is also the spacing of points."""
    if np.isnan(tracing.min_width):
        # Files before version 3 do not give it. Their pixels were the image's, but no finer than 0.1 arcsec.
        return max(0.1, float(np.hypot(*tracing.grid.pixel_matrix).min()))
    return float(tracing.min_width.to_value(u.arcsec)) / MIN_WIDTH_PIXELS
