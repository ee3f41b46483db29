"""Plots of fibrils through time. Each returns its figure."""

from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from ndcube import NDCube

from sunkit_fibril._world.cuts import UNDATED_START, slice_axes
from sunkit_fibril.analysis.tracking.lifetimes import estimate_lifetimes
from sunkit_fibril.visualization._axes import empty_figure, labelled_colour_bar, plain_axes, with_unit
from sunkit_fibril.visualization._measurements import draw_survival, draw_tip, period_label

if TYPE_CHECKING:
    from sunkit_fibril.analysis import FibrilTracks, Oscillation, TipMotion

__all__ = ["plot_lifetimes", "plot_motion", "plot_time_distance", "plot_tracks"]


def plot_tracks(tracks: "FibrilTracks", *, figure: Figure | SubFigure | None = None) -> Figure:
    """
    Show where the tracks lie, their lifetimes, and the pointing shifts that were taken off.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracks = sf.analysis.track_fibrils(sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps, method="threshold")
    >>> plt.close(plot_tracks(tracks))
    """
    figure = empty_figure(figure, (11, 5.4), layout="constrained")
    panels = figure.subplot_mosaic("ab;ac", width_ratios=(1.35, 1))
    _draw_paths(tracks, panels["a"])
    plot_lifetimes(tracks, axes=panels["b"])
    frames = tracks.frames
    seconds, lost = (frames["time"] - frames["time"][0]).sec, ~np.asarray(frames["aligned"])
    for name in ("west", "north"):
        panels["c"].plot(
            seconds, frames[f"shift_{name}"].to_value(u.arcsec), ".-", linewidth=1, label=name.capitalize()
        )
    if np.abs(frames["rotation"]).max() > 1 * u.deg:
        panels["c"].set_title(f"Turn {frames['rotation'][-1]:.1f}", loc="left", fontsize="small")
    if lost.any():
        panels["c"].plot(seconds[lost], np.zeros(lost.sum()), "kx", label="Not aligned")
    panels["c"].set(xlabel=_time_label(frames["time"][0].isot), ylabel="Pointing shift [arcsec]")
    panels["c"].legend(fontsize="small", ncols=3, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
    return figure.figure


def plot_lifetimes(tracks: "FibrilTracks", *, label: str = "", axes: Axes | None = None) -> Figure:
    """
    Draw the fraction of the fibrils that outlive each age, as `~sunkit_fibril.analysis.lifetime_distribution` finds it.

    To compare several series, pass the same ``axes``, and a ``label`` that names each in the legend.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracks = sf.analysis.track_fibrils(sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps, method="threshold")
    >>> plt.close(plot_lifetimes(tracks))
    """
    figure, panel = plain_axes(axes)
    draw_survival(estimate_lifetimes(tracks), panel, label)
    return figure


def plot_motion(
    tracks: "FibrilTracks", track: int, *, oscillation: "Oscillation | None" = None, axes: Axes | None = None
) -> Figure:
    """
    Plot the transverse displacement of one fibril about its mean.

    Parameters
    ----------
    tracks : `~sunkit_fibril.analysis.FibrilTracks`
        The tracks.
    track : int
        The fibril.
    oscillation : `~sunkit_fibril.analysis.Oscillation`, optional
        Its fit, to draw through the points.
    axes : `~matplotlib.axes.Axes`, optional
        Where to draw, which may be a panel of `plot_time_distance`.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> tracks = sf.analysis.track_fibrils(sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps, method="threshold")
    >>> plt.close(plot_motion(tracks, 1))
    """
    history = tracks.history(track)
    figure, panel = plain_axes(axes)
    start, mean = tracks.frames["time"][0], np.nanmean(history["displacement"])
    seconds = (history["time"] - start).sec
    if not panel.has_data():
        panel.set(xlabel=_time_label(start.isot), ylabel="Transverse displacement [arcsec]")
    panel.plot(
        seconds,
        (history["displacement"] - mean).to_value(u.arcsec),
        "o",
        color="C1",
        markersize=4,
        label=f"Track {track}",
    )
    if oscillation is not None:
        panel.plot(seconds, (oscillation.model - mean).to_value(u.arcsec), color="C9", label=period_label(oscillation))
    panel.legend(fontsize="small", loc="upper right")
    return figure


def plot_time_distance(cut: NDCube, *, tip: "TipMotion | None" = None, axes: Axes | None = None) -> Figure:
    """
    Show the result of `~sunkit_fibril.analysis.time_distance`, with gaps in time left blank.

    A ``tip`` from `~sunkit_fibril.analysis.fit_tip` is drawn over it.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> maps = sf.data.simulate_sequence(frames=3, shape=(96, 96)).maps
    >>> tracks = sf.analysis.track_fibrils(maps, method="threshold")
    >>> plt.close(plot_time_distance(sf.analysis.time_distance(tracks, maps, 1)))
    """
    distances, seconds = slice_axes(cut, "cut")
    figure, panel = plain_axes(axes)
    intervals = np.diff(seconds)
    cadence = np.median(intervals)
    halves = np.r_[cadence, np.where(intervals > 1.5 * cadence, cadence, intervals), cadence] / 2
    # Each frame gets a column, and between each two lies a blank one, which has no width unless there is a gap.
    edges = np.column_stack([seconds - halves[:-1], seconds + halves[1:]]).ravel()
    columns = np.insert(cut.data, np.arange(1, len(seconds)), np.nan, axis=0).T
    step = distances[1] - distances[0]
    mesh = panel.pcolormesh(
        edges, np.r_[distances, distances[-1] + step] - step / 2, columns, cmap="gray", rasterized=True
    )
    if tip is not None and len(tip.points):
        draw_tip(tip, panel, seconds[0])
    where = f"{cut.meta['direction']} the fibril" if "direction" in cut.meta else "along the path"
    panel.set(xlabel=_time_label(cut.axis_world_coords("time")[0][0].isot), ylabel=f"Distance {where} [arcsec]")
    labelled_colour_bar(mesh, panel, with_unit(cut.meta["quantity"], cut.unit))
    return figure


def _time_label(start: str) -> str:
    if start == UNDATED_START:
        return "Time since the first frame [s]"
    return f"Time since {start[:19].replace('T', ' ')} [s]"


def _draw_paths(tracks: "FibrilTracks", axes: Axes) -> None:
    """Draw the longest sighting of each track that was seen twice or more, the longest-lived on top."""
    sightings, catalog = tracks.sightings, tracks.catalog[np.argsort(tracks.catalog["track"])]
    longest = np.lexsort([sightings["length"].value, sightings["track"]])[np.cumsum(catalog["sightings"]) - 1]
    order = np.argsort(catalog["span"].value, kind="stable")
    order = order[catalog["sightings"][order] > 1]
    paths = np.stack([sightings[name].to_value(u.arcsec)[longest[order]] for name in ("path_west", "path_north")], -1)
    lines = LineCollection(list(paths), array=catalog["span"].to_value(u.s)[order], cmap="viridis_r")
    lines.set_linewidth(1.5 if len(order) < 300 else 0.7)
    lines.set_clim(0, catalog["span"].value.max(initial=1))
    axes.add_collection(lines)
    axes.autoscale_view()
    axes.set(aspect=1, xlabel="Solar X [arcsec]", ylabel="Solar Y [arcsec]")
    axes.set_title(f"{len(order)} tracks of two sightings or more", fontsize="medium")
    axes.figure.colorbar(lines, cax=axes.inset_axes((1.03, 0, 0.035, 1)), label="First to last sighting [s]")
