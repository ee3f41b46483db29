"""Plots of a self-organizing map's classes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from sunpy.map import GenericMap

from sunkit_fibril._world.align import require_overlap
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import check_map, quantity_of
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril.spectra.som.lattice import Shape, lattice_colours
from sunkit_fibril.visualization import _thin
from sunkit_fibril.visualization._axes import empty_figure, show_map, sky_axes, sky_panels, with_unit

if TYPE_CHECKING:
    from sunkit_fibril.spectra.som.model import Classes
    from sunkit_fibril.spectra.som.sweep import LatticeSweep

# In inches.
_KEY_WIDTH, _LATTICE_SIDE, _PANEL_SIDE = 0.95, 9.0, 2.2
_MOST_NUMBERED_COLUMNS = 6
_MOST_PIXELS_ACROSS_A_LATTICE = 3000
_OUTLINES = ("#ff3b30", "#00c8ff", "#ffd500", "#2ee66b", "#ff5ce1", "#ff9500", "#9d8cff", "white")
_INDICES = {
    "davies_bouldin": "Davies-Bouldin\n(lower is better)",
    "calinski_harabasz": "Calinski-Harabasz\n(higher is better)",
    "silhouette": "Silhouette\n(higher is better)",
}


def plot_overview(labels: GenericMap, distance: GenericMap, shape: Shape, figure: Figure | None) -> Figure:
    """Draw the labels, with the lattice in place of a colour bar, beside the distance to the winning node."""
    figure, (left, right) = sky_panels(labels, 2, figure=figure)
    show_map(labels, left, title="Class", bar=False)
    show_map(distance, right, title="Distance to the winning node", label="Normalised units")
    width, height = left.get_position().size * left.figure.bbox.size / figure.dpi
    cell = min(0.24, _KEY_WIDTH / shape[1], height / shape[0])
    key = left.inset_axes(
        (1 + 0.1 / width, 1 - cell * shape[0] / height, cell * shape[1] / width, cell * shape[0] / height)
    )
    colours = lattice_colours(shape)
    key.imshow(colours.reshape(*shape, 3), origin="upper", interpolation="nearest")
    key.set(xticks=[], yticks=[])
    key.set_title("Lattice", fontsize="small")
    if cell >= _KEY_WIDTH / _MOST_NUMBERED_COLUMNS:
        for node, colour in enumerate(colours):
            ink = "black" if colour @ (0.3, 0.59, 0.11) > 0.5 else "white"
            key.text(*divmod(node, shape[1])[::-1], str(node + 1), color=ink, size=33 * cell, ha="center", va="center")
    return figure


def plot_masks(labels: GenericMap, grid: SkyGrid, shape: Shape, figure: Figure | None) -> Figure:
    """Draw each class in black on its own panel (figures 6 and 7 of the SOM paper)."""
    extent = np.hypot(*grid.pixel_matrix) * grid.shape[::-1]
    panel = np.maximum(extent / extent.max(), 0.3) * min(_PANEL_SIDE, _LATTICE_SIDE / max(shape))
    figure, panels = _lattice_panels(shape, np.add(panel, (0.08, 0.3)), figure, margin=0.0)
    step = -(-max(grid.shape) * max(shape) // _MOST_PIXELS_ACROSS_A_LATTICE)
    shown = labels.data[::step, ::step]
    for label, (axes, title) in enumerate(zip(panels, _titles(_shares(labels.data, shape)), strict=True), start=1):
        image = np.where(shown == 0, 0.2, shown == label).astype(np.float32)
        axes.imshow(image, cmap="gray_r", vmin=0, vmax=1, origin="lower", aspect="auto")
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=min(9.0, 9 * panel[0] + 2), pad=3)
    return figure


def plot_profiles(classes: "Classes", shape: Shape, figure: Figure | None) -> Figure:
    """Draw each class's mean and scatter, with the mean of all classes dashed."""
    shares, channels = _shares(classes.labels, shape), classes.channels
    means, scatter = classes.means.astype(float), classes.scatter.astype(float)
    overall = np.average(means[shares > 0], axis=0, weights=shares[shares > 0])
    width = min(1.8, _LATTICE_SIDE / shape[1])
    figure, panels = _lattice_panels(shape, np.array([width, 0.85 * width]), figure, margin=0.8)
    if channels.wavelengths:
        centre = round((channels.wavelengths[0] + channels.wavelengths[-1]) / 2, 1)
        x = np.array(channels.wavelengths) - centre
        figure.supxlabel(f"Wavelength \N{MINUS SIGN} {centre} \N{ANGSTROM SIGN}", fontsize="medium")
        figure.supylabel(with_unit("Intensity", u.Unit(channels.units[0])), fontsize="medium")
    else:
        # Quantities in different units share an axis only as standard scores.
        variances = (scatter**2 + (means - overall) ** 2)[shares > 0]
        spread = np.sqrt(np.average(variances, axis=0, weights=shares[shares > 0]))
        spread[spread == 0] = 1
        x, means, scatter, overall = np.arange(len(spread)), (means - overall) / spread, scatter / spread, 0 * overall
        figure.supylabel("Standard deviations from the mean", fontsize="medium")
    low, high = np.nanmin(means - scatter), np.nanmax(means + scatter)
    pad = 0.05 * (high - low) or 1.0
    for node, (axes, title, colour) in enumerate(zip(panels, _titles(shares), lattice_colours(shape), strict=True)):
        axes.plot(x, overall, color="0.45", linestyle="--", linewidth=0.8)
        if channels.wavelengths:
            axes.fill_between(
                x, means[node] - scatter[node], means[node] + scatter[node], color=colour, alpha=0.6, lw=0
            )
            axes.plot(x, means[node], color="black", linewidth=1)
            axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        else:
            axes.bar(x, means[node], yerr=scatter[node], color=colour, edgecolor="black", linewidth=0.5)
            axes.set_xticks(x, [channels.name(index) for index in x], rotation=30, ha="right", parse_math=False)
            axes.set_xlim(-0.6, len(x) - 0.4)
        axes.set_ylim(low - pad, high + pad)
        axes.set_title(title, fontsize=min(9.0, 9 * width + 2), pad=3)
        axes.tick_params(direction="in", labelsize="small")
        axes.label_outer()
    return figure


@accepts_planes
def plot_contours(smap: GenericMap, masks: Mapping[str, GenericMap], axes: Axes | None) -> Figure:
    """Outline named masks over a Map (figures 8 to 13 of the SOM paper)."""
    check_map(smap, "smap")
    grid = SkyGrid.from_map(next(iter(masks.values())))
    require_overlap(grid, smap, name="the segmentation", other_name="smap")
    figure, panel = sky_axes(smap, axes)
    show_map(smap, panel, title=quantity_of(smap))
    handles = []
    for index, (name, mask) in enumerate(masks.items()):
        colour = _OUTLINES[index % len(_OUTLINES)]
        # The outline is found on the scan's own pixels, and only its points are moved to those of the Map.
        points, codes = _outline(np.asarray(mask.data) > 0)
        places = grid.locate(smap, points[:, 0], points[:, 1], name="smap", own_name="the segmentation")
        path = Path(_thin.to_panel(smap, panel, *places).T, codes)
        lines = PathCollection([path], facecolors="none", edgecolors=colour, linewidths=0.9, zorder=2)
        panel.add_collection(lines, autolim=False)
        handles.append(Line2D([], [], color=colour, label=name))
    legend = panel.legend(
        handles=handles, loc="lower left", fontsize="x-small", facecolor="0.15", labelcolor="white", handlelength=1.2
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _outline(inside: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the edges of a region as (x, y), with their path codes. Zeros round the field close them there."""
    contours: Any = contour_generator(z=np.pad(inside, 1), line_type="ChunkCombinedCode")
    (points,), (codes,) = contours.lines(0.5)
    return np.empty((0, 2)) if points is None else points - 1, codes


def plot_sweep(sweep: "LatticeSweep", figure: Figure | None) -> Figure:
    """Draw the clustering indices against the number of classes (figure 4 of the SOM paper)."""
    table = sweep.table[np.argsort(sweep.table["classes"], kind="stable")]
    rows, columns = sweep.best_shape
    sheet = empty_figure(figure, (5.5, 6), layout="constrained")
    panels = sheet.subplots(len(_INDICES), sharex=True)
    for axes, (name, label) in zip(panels, _INDICES.items(), strict=True):
        axes.plot(table["classes"], table[name], "o-", color="black", markersize=4, linewidth=1)
        best = axes.axvline(rows * columns, color="tab:red", linestyle="--", linewidth=1, zorder=0)
        axes.set_ylabel(label)
    panels[0].legend(
        [best], [f"Lowest Davies-Bouldin index: {rows} \N{MULTIPLICATION SIGN} {columns}"], fontsize="small"
    )
    panels[-1].set_xlabel("Number of classes")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    sheet.align_ylabels()
    return sheet.figure


def _lattice_panels(
    shape: Shape, cell: np.ndarray, figure: Figure | None, *, margin: float
) -> tuple[Figure, list[Axes]]:
    """Return panels in cells of this size in inches, with a ``margin`` for labels on the left and below."""
    width, height = cell * shape[::-1] + margin + 0.1
    spacing = {"left": (margin + 0.08) / width, "right": 1 - 0.08 / width, "wspace": 0.08 / (cell[0] - 0.08)}
    spacing |= {"bottom": (0.7 * margin + 0.08) / height, "top": 1 - 0.25 / height, "hspace": 0.25 / (cell[1] - 0.25)}
    sheet = empty_figure(figure, (width, height))
    return sheet.figure, list(sheet.subplots(*shape, squeeze=False, gridspec_kw=spacing).ravel())


def _shares(labels: np.ndarray, shape: Shape) -> np.ndarray:
    counts = np.bincount(labels.ravel(), minlength=shape[0] * shape[1] + 1)[1:]
    return counts / counts.sum()


def _titles(shares: np.ndarray) -> list[str]:
    return [f"{label} ({share:.1%})" for label, share in enumerate(shares, start=1)]
