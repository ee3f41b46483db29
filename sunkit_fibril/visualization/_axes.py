"""What all plots share: figures, panels on the sky, and colour bars."""

from copy import deepcopy
from typing import Any

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.visualization.wcsaxes import WCSAxes
from astropy.wcs.utils import proj_plane_pixel_scales, wcs_to_celestial_frame
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure, SubFigure
from sunpy.map import GenericMap
from sunpy.visualization import axis_labels_from_ctype

from sunkit_fibril._world.maps import TIME_AXIS_KEY, option_of
from sunkit_fibril._world.wcs import same_pixels

# In inches. Fixed margins draw several times faster than a layout engine does on WCSAxes.
_PANEL_SIDE = 3.8
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.9, 1.15, 0.6, 0.4
_BAR_GAP, _BAR_WIDTH = 0.1, 0.15
_NARROWEST_PANEL = 0.4
# A field whose sides are in a smaller ratio than this is stretched to fill its panel.
_MIN_SIDE_RATIO = 0.2
_SKY_LABELS = {"HPLN": "Solar X", "HPLT": "Solar Y"}


def plain_axes(axes: Axes | None = None, **subplot: Any) -> tuple[Figure, Any]:
    """Return ``axes`` with its figure, or else a new figure of one ordinary panel."""
    if axes is not None:
        return axes.figure.figure, axes
    return plt.subplots(figsize=(5.5, 4.2), layout="constrained", subplot_kw=subplot)


def empty_figure(figure: Figure | SubFigure | None, size: tuple[float, float], **options: Any) -> Figure | SubFigure:
    """Return a new figure of ``size`` inches, or resize the given one. Only the first involves pyplot."""
    if figure is None:
        return plt.figure(figsize=size, **options)
    if isinstance(figure, Figure):
        figure.set_size_inches(size)
        if "layout" in options:
            figure.set_layout_engine(options["layout"])
    return figure


def sky_panels(
    smap: GenericMap, count: int = 1, *, columns: int | None = None, figure: Figure | SubFigure | None = None
) -> tuple[Figure, list[WCSAxes]]:
    """
    Return a figure and ``count`` panels in the projection of ``smap``, with room for colour bars.

    A given Figure is resized to suit them, and a SubFigure is filled. Neither involves pyplot.
    """
    columns = columns or (count if count <= 3 else int(np.ceil(np.sqrt(count))))
    rows = -(-count // columns)
    wcs = smap.wcs
    extent = np.array(smap.data.shape[::-1]) * proj_plane_pixel_scales(wcs)
    width, height = _PANEL_SIDE * np.maximum(extent / extent.max(), _NARROWEST_PANEL)
    cell = np.array([_LEFT + width + _RIGHT, _BOTTOM + height + _TOP])
    size = cell * (columns, rows)
    figure = empty_figure(figure, tuple(size))
    panels = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = (cell * (column, rows - 1 - row) + (_LEFT, _BOTTOM)) / size
        panels.append(figure.add_axes((left, bottom, width / size[0], height / size[1]), projection=wcs))
    return figure.figure, panels


def sky_axes(smap: GenericMap, axes: Axes | None = None) -> tuple[Figure, WCSAxes]:
    """Return ``axes`` with its figure, or else a new figure of one panel in the projection of ``smap``."""
    if axes is None:
        figure, (panel,) = sky_panels(smap)
        return figure, panel
    if not isinstance(axes, WCSAxes):
        raise TypeError(
            f"axes is a {type(axes).__name__}, which has no sky coordinates. "
            "Make it with figure.add_subplot(projection=smap), or leave it out."
        )
    return axes.figure.figure, axes


def show_map(
    smap: GenericMap, axes: WCSAxes, *, title: str = "", label: str | None = None, bar: bool = True, **style: Any
) -> ScalarMappable:
    """
    Draw a Map in its own colours, unless ``style`` (options of ``imshow``) says otherwise.

    The colour bar is labelled with ``label`` and the Map's unit.
    """
    settings = {name: smap.plot_settings.get(name) for name in ("cmap", "norm", "vmin", "vmax")}
    if "vmin" in style or "vmax" in style or "norm" in style:
        settings.update(norm=None, vmin=None, vmax=None)
    style = deepcopy(settings) | style
    # sunpy's own test for equal grids passes pointings that are 36 arcsec apart.
    if same_projection(axes, smap):
        data = np.ma.masked_array(smap.data, False if smap.mask is None else smap.mask)
        image = axes.imshow(data, origin="lower", interpolation="nearest", interpolation_stage="data", **style)
    else:
        # Seen from elsewhere, a Map has curved edges or leaves the limb, which only the slower mesh can show.
        same_view = wcs_to_celestial_frame(axes.wcs).is_equivalent_frame(smap.coordinate_frame)
        image = smap.plot(axes=axes, annotate=False, autoalign="image" if same_view else "mesh", **style)
    dress_sky_axes(axes, title)
    if (time_axis := option_of(smap, TIME_AXIS_KEY)) is not None:
        # The arcsec along the exposures of a slit that stands still are only placeholders.
        coordinate = axes.coords[np.abs(axes.wcs.pixel_scale_matrix[:, time_axis - 1]).argmax().item()]
        coordinate.set_axislabel(f"Time, {smap.data.shape[-time_axis]} exposures")
        coordinate.set_ticks_visible(False)
        coordinate.set_ticklabel(alpha=0)
    if bar:
        add_colour_bar(image, axes, with_unit(label or "", smap.unit))
    return image


def same_projection(axes: WCSAxes, smap: GenericMap) -> bool:
    """Return whether the pixels of ``axes`` are those of ``smap``."""
    return same_pixels(axes.wcs, smap.wcs, smap.data.shape)


def dress_sky_axes(axes: WCSAxes, title: str) -> None:
    """Label a panel, and give it the proportions that the field has on the sky."""
    column_step, row_step = proj_plane_pixel_scales(axes.wcs)
    stretch = _stretch(axes, row_step / column_step)
    axes.set_aspect(stretch * row_step / column_step)
    axes.coords.grid(draw_grid=False)
    narrow = axes.get_position().size * axes.figure.bbox.size / axes.figure.dpi < 0.6 * _PANEL_SIDE
    for index, (coordinate, kind) in enumerate(zip(axes.coords, axes.wcs.wcs.ctype, strict=True)):
        label = _SKY_LABELS.get(kind[:4]) or axis_labels_from_ctype(kind, None)
        # A raster's first world axis may run up the panel.
        side = np.abs(axes.wcs.pixel_scale_matrix[index] / (column_step, row_step)).argmax()
        if stretch != 1 and side == (stretch > 1):
            label += f", stretched {max(stretch, 1 / stretch):.1f} times"
        coordinate.set_axislabel(label, minpad=0.6)
        coordinate.set_ticks(number=3 if narrow[side] else 5)
        coordinate.set_ticklabel(exclude_overlapping=True)
    axes.set_title(title, fontsize="medium", parse_math=False)


def _stretch(axes: WCSAxes, pixel_aspect: float) -> float:
    """Return how much taller than on the sky to draw a field, so that a narrow raster is more than a sliver."""
    columns, rows = np.abs(axes.viewLim.size)
    shape = rows / columns * pixel_aspect
    sliver = not _MIN_SIDE_RATIO <= shape <= 1 / _MIN_SIDE_RATIO
    return float(np.clip(shape, _NARROWEST_PANEL, 1 / _NARROWEST_PANEL) / shape) if sliver else 1.0


def add_colour_bar(colours: ScalarMappable, axes: Axes, label: str, **options: Any) -> Colorbar:
    """Put a colour bar of the panel's own height beside it."""
    width = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    bar_axes = axes.inset_axes((1 + _BAR_GAP / width, 0, _BAR_WIDTH / width, 1))
    return labelled_colour_bar(colours, axes, label, cax=bar_axes, **options)


def labelled_colour_bar(colours: ScalarMappable, axes: Axes, label: str, **options: Any) -> Colorbar:
    """Add a colour bar whose label is shown as it is written, and never read as LaTeX."""
    bar = axes.figure.colorbar(colours, ax=axes, **options)
    bar.set_label(label, parse_math=False)
    return bar


def with_unit(label: str, unit: u.UnitBase | None) -> str:
    """Return an axis label such as "Velocity [km/s]"."""
    if unit is None or unit == u.dimensionless_unscaled:
        return label
    written = "deg" if unit == u.deg else unit.to_string("unicode", fraction=False)
    return f"{label} [{written}]" if label else written
