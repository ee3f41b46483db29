"""Make the Maps and both tables of a tracing agree again, after fibrils have left it or joined it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable, vstack
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import require_values, with_data
from sunkit_fibril.fibrils.catalog import CUT_PIXELS, curves_of, make_catalog, make_points, means_on_pixels
from sunkit_fibril.fibrils.centrelines.widths import likeliest_widths, measure_widths
from sunkit_fibril.fibrils.curves.drawing import LineImages, draw_curves, fit_among
from sunkit_fibril.fibrils.curves.resampling import resample
from sunkit_fibril.fibrils.editing.extraction import in_pixels, working_pixel

if TYPE_CHECKING:
    from sunkit_fibril.fibrils.result import FibrilTracing

#: The Maps that hold the centre lines. The others say what the tracer saw, which no edit changes.
LINE_MAPS = ("mask", "labels", "orientation", "orientation_error")
EVIDENCE_MAPS = ("probability", "aleatoric", "epistemic")


def rebuild(tracing: "FibrilTracing", rows: NDArray[np.intp], added: Curves | None = None) -> "FibrilTracing":
    """
    Return the tracing of some ``rows`` of the catalog, followed by the ``added`` curves, as `extract` gives them.

    A curve that gets no pixel, because it is too short or lies on another fibril, is left out.
    """
    catalog, grid = tracing.catalog[rows], tracing.grid
    kept = np.asarray(catalog["label"])
    staying = np.isin(tracing.points["label"], kept)
    points = tracing.points if staying.all() else tracing.points[staying]
    images = LineImages(*(getattr(tracing, name).data.copy() for name in LINE_MAPS[1:]))
    lines = np.flatnonzero(images.labels > 0)
    erased = lines[~np.isin(images.labels.flat[lines], kept)]
    images.erase(erased)
    new = _draw_and_measure(tracing, added, images) if added else None
    _close_gaps(tracing, points, erased, images)
    if new is not None:
        catalog, points = _append(catalog, new[0], grid), _append(points, new[1], grid)
        if (np.diff(points["label"]) < 0).any():
            points = points[np.argsort(np.asarray(points["label"]), kind="stable")]
    planes: tuple[Any, ...] = ((images.labels > 0).view(np.uint8), *images)
    maps = {name: with_data(getattr(tracing, name), plane) for name, plane in zip(LINE_MAPS, planes, strict=True)}
    maps["labels"].plot_settings["norm"] = Normalize(0, int(np.max(catalog["label"], initial=1)))
    return replace(tracing, **maps, catalog=catalog, points=points)


def ends_at_edge(tracing: "FibrilTracing", curves: Curves) -> Any:
    """Tell which curves, in pixels, have an end near the frame's edge or near pixels that were not traced."""
    reach = round(CUT_PIXELS * working_pixel(tracing) / tracing.grid.pixel_size)
    boxes = (
        tracing.probability.data[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
        for x, y in np.round(curves.xy[curves.tips]).astype(int)
    )
    return np.reshape([np.isfinite(box).sum() < (2 * reach + 1) ** 2 for box in boxes], (-1, 2)).any(axis=1)


def _draw_and_measure(tracing: "FibrilTracing", curves: Curves, images: LineImages) -> tuple[QTable, QTable] | None:
    """Draw the curves into ``images``, and return the catalog and the points of those that got pixels."""
    grid, step = tracing.grid, working_pixel(tracing)
    require_values(tracing.image)
    curves = in_pixels(resample(curves, step=step), grid)
    pixels, places = _free_pixels(tracing, curves, images)
    if not len(pixels):
        return None
    images.paint(pixels, places, curves)
    curves = means_on_pixels(curves, pixels, places, {name: getattr(tracing, name).data for name in EVIDENCE_MAPS})
    image, bright, width = tracing.image.data, tracing.polarity == "bright", curves["width"]
    if np.isnan(width).any():
        likeliest = likeliest_widths(curves, image, grid, step, bright=bright)
        width = np.where(np.isnan(width), likeliest[curves.owners], width)
    # The other methods find only thin fibrils, and measure them without an expected width.
    expected = (tracing.method == "network" or curves.properties["drawn"].all()) and np.isfinite(width).all()
    fields = {name: curves[name] for name in curves.fields if name != "width"} | ({"width": width} if expected else {})
    curves = measure_widths(replace(curves, fields=fields), image, grid, step, bright=bright)
    curves = curves.with_properties(cut_by_edge=curves.properties["cut_by_edge"] | ends_at_edge(tracing, curves))
    return make_catalog(curves, grid), make_points(curves)


def _close_gaps(tracing: "FibrilTracing", points: QTable, erased: NDArray[np.intp], images: LineImages) -> None:
    """Give the fibrils that stay the pixels which they lacked where an erased one crossed them."""
    if not (len(erased) and len(points)):
        return
    near = np.zeros(np.add(images.labels.shape, 2), bool)
    rows, columns = np.unravel_index(erased, images.labels.shape)
    for down, across in np.ndindex(3, 3):
        near[rows + down, columns + across] = True
    near, curves = near[1:-1, 1:-1], curves_of(points)
    if crossed := curves.select(curves.mean(1 * curves.at(near)) > 0):
        images.paint(*_free_pixels(tracing, crossed, images, near), crossed)


def _free_pixels(
    tracing: "FibrilTracing", curves: Curves, images: LineImages, within: NDArray[np.bool_] | None = None
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return what `draw_curves` does, less the pixels that were not traced or that other fibrils hold."""
    pixels, places = draw_curves(curves, tracing.grid.shape, crossing=True)
    free = np.isfinite(tracing.probability.data.flat[pixels]) & (True if within is None else within.flat[pixels])
    free[free] = fit_among(pixels[free], images.labels)
    return pixels[free], places[free]


def _append(table: QTable, rows: QTable, grid: SkyGrid) -> QTable:
    """Add ``rows`` to a table. In columns that the user has added they are NaN, or else masked."""
    columns = {}
    for name, column in table.columns.items():
        if name not in rows.colnames and isinstance(column, np.ndarray) and column.dtype.kind == "f":
            columns[name] = np.insert(column, [len(column)] * len(rows), np.nan, axis=0)
        elif name not in rows.colnames:
            columns[name] = vstack([QTable({name: column}), QTable({"": np.zeros(len(rows))})])[name]
        elif isinstance(column, SkyCoord):
            # vstack would compare the two frames, which is slow, and a saved frame differs in its last digits.
            sky = [each.data.lon.arcsec + 1j * each.data.lat.arcsec for each in (column, rows[name])]
            columns[name] = grid.as_coordinates(np.concatenate(sky))
        else:
            columns[name] = np.concatenate([column, rows[name]])
    return QTable(columns, meta=table.meta, copy=False)
