"""A movie of a time series with its tracks."""

from collections.abc import Iterable
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D
from sunpy.map import MapSequence

from sunkit_fibril._world.maps import values_of
from sunkit_fibril.analysis.tracking.frames import as_frames, check_same_frames, frame_grids, image_of
from sunkit_fibril.analysis.tracking.result import FibrilTracks, as_observed, smooth_paths
from sunkit_fibril.visualization._axes import dress_sky_axes, sky_panels

__all__ = ["animate_tracks"]

_COLOURS = np.delete(colormaps["tab10"](np.arange(10)), 7, axis=0)


def animate_tracks(
    tracks: FibrilTracks,
    maps: MapSequence | Iterable[Any],
    *,
    min_sightings: int = 2,
    interval: float = 200,
    figure: Figure | None = None,
) -> FuncAnimation:
    """
    Make a movie of a series in which each track keeps a colour of its own.

    The frames are shown on the sky of the first, so the solar rotation and the motion of the field are taken out.

    Parameters
    ----------
    tracks : `~sunkit_fibril.analysis.FibrilTracks`
        The tracks, or a selection of them.
    maps : `~sunpy.map.MapSequence`, `~sunkit_fibril.analysis.FrameSeries`, or list of Maps or of tracings
        The frames that were tracked, or Maps made from them one for one.
    min_sightings : int, optional
        Tracks that were seen fewer times are not drawn.
    interval : float, optional
        The milliseconds for which each frame is shown.
    figure : `~matplotlib.figure.Figure`, optional
        Where to draw. By default a new figure.

    Returns
    -------
    `~matplotlib.animation.FuncAnimation`
        Keep it in a variable while it plays. Its ``save`` writes a GIF file or, with FFmpeg, an MP4 file.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> from matplotlib.figure import Figure
    >>> maps = sf.data.simulate_sequence(frames=2, shape=(96, 96)).maps
    >>> movie = animate_tracks(sf.analysis.track_fibrils(maps, method="threshold"), maps, figure=Figure())
    >>> movie.save(getfixture("tmp_path") / "tracks.gif", writer="pillow")
    """
    frames = as_frames(maps, "maps")
    grids, home = frame_grids(frames, "maps"), tracks.grid
    check_same_frames(grids, home, len(tracks.frames))
    sightings = tracks[tracks.catalog["sightings"] >= min_sightings].sightings
    paths = (sightings["path_west"] + 1j * sightings["path_north"]).to_value(u.arcsec)
    rows, columns = home.shape
    figure, (axes,) = sky_panels(
        home.to_map(np.zeros(home.shape, bool), name="", unit=None, cmap="gray", provenance={}), figure=figure
    )
    picture = axes.imshow(np.zeros(home.shape), origin="lower", cmap="gray")
    lines = axes.add_collection(LineCollection([], linewidths=1), autolim=False)
    dress_sky_axes(axes, "")
    places = np.array([0, 1j * (rows - 1), columns - 1, columns - 1 + 1j * (rows - 1)])
    corners = home.to_sky(places.real, places.imag)

    def draw(index: int) -> tuple[Any, ...]:
        values, grid = values_of(image_of(frames[index])), grids[index]
        # An affine map is enough to hold the picture still.
        own = np.column_stack([*grid.to_pixels(home.carry(as_observed(tracks, corners, index), grid)), np.ones(4)])
        matrix = np.linalg.lstsq(own, np.column_stack([places.real, places.imag, np.ones(4)]))[0].T
        matrix[2] = 0, 0, 1
        picture.set(data=values, extent=(-0.5, grid.shape[1] - 0.5, -0.5, grid.shape[0] - 0.5))
        picture.set_transform(Affine2D(matrix) + axes.transData)
        if np.isfinite(values).any():
            picture.set_clim(*np.nanpercentile(values, [0.5, 99.5]))
        now = np.asarray(sightings["frame"]) == index
        lines.set_segments(list(np.stack(home.to_pixels(smooth_paths(paths[now])), axis=-1)) if now.any() else [])
        lines.set_color(_COLOURS[np.asarray(sightings["track"])[now] % len(_COLOURS)])
        axes.set(xlim=(-0.5, columns - 0.5), ylim=(-0.5, rows - 0.5))
        axes.set_title(f"{(tracks.frames['time'][index] - tracks.frames['time'][0]).sec:.0f} s", fontsize="medium")
        return picture, lines

    draw(0)
    return FuncAnimation(figure, draw, frames=len(frames), interval=interval, cache_frame_data=False)
