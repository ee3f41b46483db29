"""Plots of traced fibrils. Each returns its figure; give ``axes`` to draw on your own WCSAxes."""

from typing import TYPE_CHECKING, Any, Literal

import astropy.units as u
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, LogNorm, Normalize
from matplotlib.figure import Figure, SubFigure
from numpy.typing import ArrayLike, NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.colours import ORIENTATION
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._world.maps import quantity_of
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril.fibrils.catalog import doubtful_joins
from sunkit_fibril.fibrils.metrics import angle_difference
from sunkit_fibril.spectra.quicklook import QuickLook
from sunkit_fibril.visualization import _thin
from sunkit_fibril.visualization._axes import (
    add_colour_bar,
    dress_sky_axes,
    same_projection,
    show_map,
    sky_axes,
    sky_panels,
    with_unit,
)

if TYPE_CHECKING:
    from sunkit_fibril.fibrils.result import FibrilTracing

__all__ = ["plot_angle_comparison", "plot_fibrils", "plot_orientation", "plot_tracing", "plot_uncertainty"]

_ANGLE_TICKS = np.arange(0, 181, 45)


def plot_tracing(
    tracing: "FibrilTracing", *, uncertainties: bool = False, figure: Figure | SubFigure | None = None
) -> Figure:
    """
    Show the bare image beside its fibrils. A ring marks each doubtful join.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    uncertainties : bool, optional
        Add panels of the aleatoric and the epistemic uncertainty.
    figure : `~matplotlib.figure.Figure` or `~matplotlib.figure.SubFigure`, optional
        An empty figure to draw in.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(96, 96)).image, method="threshold")
    >>> plt.close(plot_tracing(tracing))
    """
    whole, (bare, traced, *others) = sky_panels(tracing.image, 4 if uncertainties else 2, figure=figure)
    _thin.show_background(tracing.image, bare, title="Image", dim=False, inside=tracing.probability)
    plot_fibrils(tracing, axes=traced)
    if traced.get_legend_handles_labels()[0]:
        traced.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", markerscale=2, handlelength=1)
    if uncertainties:
        plot_uncertainty(tracing, "aleatoric", axes=others[0])
        plot_uncertainty(tracing, "epistemic", axes=others[1])
    for panel in (traced, *others):
        panel.sharex(bare)
        panel.sharey(bare)
    return whole


@accepts_planes
def plot_fibrils(
    tracing: "FibrilTracing",
    values: ArrayLike | None = None,
    *,
    axes: Axes | None = None,
    background: GenericMap | QuickLook | None = None,
    label: str = "",
    cmap: str | Colormap = "plasma",
    norm: Normalize | None = None,
    **style: Any,
) -> Figure:
    """
    Draw the centre lines over an image. Without ``values``, rings mark where ``link_probability`` is under 0.8.

    Parameters
    ----------
    tracing : `~sunkit_fibril.FibrilTracing`
        The fibrils.
    values : array-like or `~astropy.units.Quantity`, optional
        A value for each row of the catalog, which sets the colour of that fibril. Fibrils with NaN are not drawn.
    axes : `~astropy.visualization.wcsaxes.WCSAxes`, optional
        Where to draw. If it already shows an image, on any grid, only the lines are added.
    background : `~sunpy.map.GenericMap` or `~sunkit_fibril.QuickLook`, optional
        Shown in its own colours, in place of the traced image.
    label, cmap, norm : optional
        The name and the colours of ``values``.
    **style
        For the lines, if there are no ``values``: ``color``, ``linewidth`` and so on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(96, 96)).image, method="threshold")
    >>> plt.close(plot_fibrils(tracing, tracing.catalog["length"], label="Length"))
    """
    if values is not None and np.shape(values) != (len(tracing.catalog),):
        raise ValueError(
            f"values has shape {np.shape(values)}; give one for each of the {len(tracing.catalog)} fibrils."
        )
    shown = background.core if isinstance(background, QuickLook) else background
    figure, panel = sky_axes(tracing.image if shown is None else shown, axes)
    title = f"{len(tracing.catalog)} fibril{'' if len(tracing.catalog) == 1 else 's'}"
    if isinstance(background, QuickLook):
        background.plot(axes=panel)
    elif background is not None:
        show_map(background, panel, title=title, label=quantity_of(background), bar=values is None)
    elif not panel.has_data():
        _thin.show_background(tracing.image, panel, title=title, dim=values is not None, inside=tracing.probability)
    points, labels = _points(tracing, panel)
    if values is None:
        _thin.draw_curves(panel, points, labels, **{"color": "#ff3b30", **style})
        if len(rows := doubtful_joins(tracing.points)):
            size = 4 * _thin.line_width(panel)
            ring = _thin.DOUBTFUL_JOIN | {"ms": size, "mew": size / 5, "label": "Doubtful\njoin"}
            panel.plot(*points[:, rows], scalex=False, scaley=False, **ring)
        return figure
    quantity = u.Quantity(values, dtype=float)
    colours = ScalarMappable(norm, cmap)
    colours.set_array(quantity.value[np.isfinite(quantity)])
    colours.autoscale_None()
    add_colour_bar(colours, panel, with_unit(label, quantity.unit))
    _thin.draw_coloured_curves(
        panel, points, labels, quantity.value[rows_of(tracing.catalog["label"], labels)], colours
    )
    return figure


def plot_orientation(tracing: "FibrilTracing", *, axes: Axes | None = None) -> Figure:
    """
    Draw the centre lines in the colour of their angle on the sky, counter-clockwise from solar west.

    Parameters
    ----------
    tracing, axes
        As for `plot_fibrils`.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(96, 96)).image, method="threshold")
    >>> plt.close(plot_orientation(tracing))
    """
    figure, panel = sky_axes(tracing.image, axes)
    if not panel.has_data():
        _thin.show_background(tracing.image, panel, title="Orientation", dim=True, inside=tracing.probability)
    colours = ScalarMappable(Normalize(0, 180), ORIENTATION)
    _thin.draw_coloured_curves(panel, *_points(tracing, panel), tracing.points["orientation"].to_value(u.deg), colours)
    add_colour_bar(colours, panel, f"Angle from {tracing.grid.zero_angle} [deg]", ticks=_ANGLE_TICKS)
    return figure


def plot_uncertainty(
    tracing: "FibrilTracing", kind: Literal["aleatoric", "epistemic"], *, axes: Axes | None = None
) -> Figure:
    """
    Show the aleatoric or the epistemic uncertainty of the fibril probability, as a variance.

    Where a dot of the figure covers several pixels, it shows their largest value, so that thin lines stay visible.

    Parameters
    ----------
    tracing, axes
        As for `plot_fibrils`.
    kind : {"aleatoric", "epistemic"}
        The part that comes from the data, or that from the model.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(96, 96)).image, method="threshold")
    >>> plt.close(plot_uncertainty(tracing, "aleatoric"))
    """
    if kind not in ("aleatoric", "epistemic"):
        raise ValueError(f"kind is {kind!r}; choose 'aleatoric' or 'epistemic'.")
    smap = getattr(tracing, kind)
    figure, panel = sky_axes(smap, axes)
    title = {"aleatoric": "Aleatoric (data) uncertainty", "epistemic": "Epistemic (model) uncertainty"}[kind]
    largest = float(np.max(smap.data, where=np.isfinite(smap.data), initial=0))
    if not np.isfinite(smap.data).any():
        _thin.show_ground(smap, None, panel, title=title)
        panel.text(0.5, 0.5, "Not estimated by this method", color="white", ha="center", transform=panel.transAxes)
        return figure
    style: dict[str, Any] = {"cmap": smap.plot_settings["cmap"], "norm": Normalize(0, largest or 0.25)}
    if same_projection(panel, smap):
        image = _thin.PeakImage(panel, smap.data, **style)
        dress_sky_axes(panel, title)
        add_colour_bar(image, panel, "Variance")
    else:
        show_map(smap, panel, title=title, label="Variance", **style)
    return figure


@accepts_planes
def plot_angle_comparison(
    first: GenericMap,
    second: GenericMap,
    *,
    names: tuple[str, str] = ("First", "Second"),
    image: GenericMap | None = None,
) -> Figure:
    """
    Compare two sets of orientations on the pixels that they share, as in figure 6 of Jiang et al. (2021).

    One panel is their 2-D histogram, in bins of 2 deg, and the other maps the acute angle between them.

    Parameters
    ----------
    first, second : `~sunpy.map.GenericMap`
        Orientations on one grid.
    names : pair of str, optional
        What to call them.
    image : `~sunpy.map.GenericMap`, optional
        Shown under the differences.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(96, 96))
    >>> tracing = sf.trace_fibrils(scene.image, method="threshold")
    >>> plt.close(plot_angle_comparison(tracing.orientation, scene.orientation, names=("Traced", "True")))
    """
    difference = angle_difference(first, second).to_value(u.deg)
    common = np.isfinite(difference)
    if not common.any():
        raise ValueError("first and second have no pixel with an angle in common, so there is nothing to compare.")
    figure, (place, panel) = sky_panels(first, 2)
    axes = figure.add_axes(place.get_position().bounds)
    place.remove()

    angles = [smap.quantity[common].to_value(u.deg) % 180 for smap in (first, second)]
    counts = np.histogram2d(angles[1], angles[0], bins=90, range=[(0, 180), (0, 180)])[0]
    histogram = axes.imshow(counts, origin="lower", extent=(0, 180, 0, 180), norm=LogNorm(1, max(counts.max(), 10)))
    for axis, name in zip((axes.xaxis, axes.yaxis), names, strict=True):
        axis.set_label_text(f"{name} [deg]", parse_math=False)
        axis.set_ticks(_ANGLE_TICKS)
    axes.set_title(f"{np.count_nonzero(common)} common pixels", fontsize="medium")
    add_colour_bar(histogram, axes, "Pixels")

    title = f"Median difference {np.median(difference[common]):.1f} deg"
    _thin.show_ground(first, image, panel, title=title)
    colours = ScalarMappable(Normalize(0, min(90, max(5, np.percentile(difference[common], 99)))), "cool")
    _thin.draw_pixels(panel, first, difference, colours)
    add_colour_bar(colours, panel, "Acute angle [deg]", extend="max" if colours.get_clim()[1] < 90 else "neither")
    return figure


def plot_thumbnail(tracing: "FibrilTracing", figure: Figure) -> None:
    """Fill ``figure`` with the one panel of `plot_fibrils`."""
    plot_fibrils(tracing, axes=sky_panels(tracing.image, figure=figure)[1][0])


def _points(tracing: "FibrilTracing", axes: Any) -> tuple[NDArray[np.float64], NDArray[np.integer]]:
    x, y = (tracing.points[name].to_value(u.pix) for name in "xy")
    return _thin.to_panel(tracing.image, axes, x, y), np.asarray(tracing.points["label"])
