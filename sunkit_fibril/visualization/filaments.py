"""Plots of filaments, and of their tracks."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sunkit_fibril.visualization._axes import empty_figure, plain_axes, show_map, sky_axes

if TYPE_CHECKING:
    from sunkit_fibril.analysis.filament_tracks.result import FilamentTracks
    from sunkit_fibril.filaments.result import Filaments

_COLOURS = {"dextral": "orangered", "sinistral": "deepskyblue", "unknown": "gold"}
# In inches. At matplotlib's usual resolution, a pixel of the picture is then about 2 arcsec of a whole disk.
_SIDE = 12


def plot_filaments(filaments: "Filaments", figure: Figure | None, axes: Axes | None) -> Figure:
    """Draw each filament's outlines in the colour of its chirality, with its spine and its label."""
    if axes is None:
        axes = empty_figure(figure, (_SIDE, _SIDE), layout="constrained").add_subplot(projection=filaments.contrast)
    figure, axes = sky_axes(filaments.contrast, axes)
    sample = filaments.contrast.data[::3, ::3]
    # Filaments are up to ten times as dark as the usual mottle.
    usual = np.nanmedian(np.abs(sample)) or 0.01
    title = f"{len(filaments)} filaments {(filaments.spines.grid.date or '')[:19].replace('T', ' ')}"
    show_map(filaments.contrast, axes, title=title, bar=False, vmin=-12 * usual, vmax=10 * usual)
    axes.autoscale(False)
    wcs = axes.wcs  # type: ignore[union-attr]
    for label, hand in filaments.catalog.iterrows("label", "chirality"):
        for outline in filaments.outlines(label):
            axes.plot(*wcs.world_to_pixel(outline), color=_COLOURS[hand], linewidth=0.7)
        x, y = wcs.world_to_pixel(filaments.spines.curve(label))
        axes.plot(x, y, color="white", linewidth=0.4)
        axes.annotate(str(label), (x[y.argmax()], y.max()), (4, 6), textcoords="offset points", color=_COLOURS[hand])
    axes.legend(
        handles=[Line2D([], [], color=colour, label=hand) for hand, colour in _COLOURS.items()], loc="upper right"
    )
    return figure


def plot_filament_tracks(tracks: "FilamentTracks", figure: Figure | None, axes: Axes | None) -> Figure:
    """Draw each track's area against time, and mark the intervals in which filaments appeared and disappeared."""
    figure, axes = plain_axes(axes or empty_figure(figure, (9, 5), layout="constrained").add_subplot())
    start = tracks.frames["time"].min()
    days = (tracks.frames["time"] - start).jd
    for track in tracks.catalog["track"]:
        history, events = tracks.history(track), tracks.events[tracks.events["track"] == track]
        history = history[history["label"] > 0]
        frames, pieces = np.unique(history["frame"], return_inverse=True)
        order = np.argsort(days[frames])
        frames, areas = frames[order], np.bincount(pieces, history["area"].value)[order]
        (line,) = axes.plot(days[frames], areas, ".-", linewidth=1)
        place = (days[frames[areas.argmax()]], areas.max())
        axes.annotate(str(track), place, (3, 3), textcoords="offset points", fontsize="small", color=line.get_color())
        for event in events:
            times = [(event[name] - start).jd for name in ("after", "before")]
            new = event["kind"] == "appearance"
            axes.plot(
                times,
                [event["area"].value] * 2,
                ":o" if new else ":x",
                color=line.get_color(),
                markevery=[0 if new else 1],
                fillstyle="none",
            )
    marks = {"o": "Not yet there", "x": "Gone"}
    axes.legend(
        handles=[
            Line2D([], [], color="k", ls=":", marker=mark, fillstyle="none", label=text) for mark, text in marks.items()
        ]
    )
    axes.set(xlabel=f"Days after {start.iso[:16]}", ylabel="Area [Mm$^2$]", yscale="log", title="Filament tracks")
    return figure
