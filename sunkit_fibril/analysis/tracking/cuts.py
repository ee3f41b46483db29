"""Time-distance cuts across or along a tracked fibril, or along a path."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from ndcube import NDCube
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.cuts import time_distance_wcs
from sunkit_fibril._world.grid import Floats, Positions, SkyGrid
from sunkit_fibril._world.maps import check_map, is_intensity, kind_of, quantity_of, unit_of, values_of
from sunkit_fibril._world.paths import even_steps, follow_path
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis._lookup import Interpolation, holds_classes, interpolate, strip_offsets
from sunkit_fibril.analysis.tracking.frames import as_frames, check_same_frames, frame_grids, frame_times, image_of
from sunkit_fibril.analysis.tracking.result import FibrilTracks, as_observed, smooth_paths
from sunkit_fibril.fibrils.result import FibrilTracing

_LENGTH_ARCSEC, _LENGTH_PIXELS = 2.0, 16
# Frames are co-aligned if they correlate so much better as they are than with the solar rotation taken out.
_BETTER_STILL = 0.1


def time_distance(
    tracks: FibrilTracks | FibrilTracing | SkyCoord,
    maps: MapSequence | Iterable[GenericMap],
    track: int | None = None,
    *,
    direction: Literal["across", "along"] | None = None,
    along: float = 0.5,
    length: u.Quantity | None = None,
    width: u.Quantity | None = None,
    interpolation: Interpolation = "auto",
    times: Any = None,
    follow_rotation: bool | None = None,
    normalise: bool | None = None,
) -> NDCube:
    """
    Read every frame along a slit, which is a path or lies across or along a tracked fibril.

    The slit is fixed on the Sun. It follows the solar rotation, and the shifts and turns of the field that ``tracks``
    measured, so that none of them looks like motion of the fibril.

    Parameters
    ----------
    tracks : `FibrilTracks`, `~astropy.coordinates.SkyCoord` or `~sunkit_fibril.FibrilTracing`
        Tracks, for a slit on one of them; the corners of a path; or a tracing, for a slit along one fibril.
    maps : `~sunpy.map.MapSequence`, `FrameSeries` or list of Maps
        The frames. With tracks, these are the frames that were tracked, or Maps made from them one for one, such
        as Dopplergrams.
    track : int, optional
        The number of the track, or the label of the fibril. A path needs none.
    direction : {"across", "along"}, optional
        How the slit lies on a track; by default across it. A slit along a track follows its longest sighting, runs on
        past both ends, and moves sideways with the fibril.
    along : float, optional
        Where the slit crosses a track, from 0 to 1 along its longest sighting.
    length : `~astropy.units.Quantity`, optional
        The length of a slit across a track, or how far one along it runs past each end. By default 2 arcsec, or 16
        pixels if that is more.
    width : `~astropy.units.Quantity`, optional
        The width of the slit, which is averaged across as in `sample_map`.
    interpolation : {"auto", "linear", "nearest"}, optional
        As for `sample_map`.
    times : time-like, optional
        The time of each frame, in place of those in the headers or the tracks.
    follow_rotation : bool, optional
        Pass `False` to keep a path at the same coordinates in every frame. That suits co-aligned frames whose
        headers all repeat one pointing, although the telescope followed the Sun. By default the path follows the
        rotation, and frames that are seen to be of that kind are refused. `True` follows it without this check.
    normalise : bool, optional
        Whether to scale each frame to the usual brightness of the whole field, so that changes of transparency or
        exposure leave no stripes. By default this is done to intensities, and not to velocities and other quantities.

    Returns
    -------
    `~ndcube.NDCube`
        Time by distance, in steps of half a pixel, and NaN and masked off the image. Times are the frames' own,
        also if they are uneven. Along a path or a track, distance is from the slit's first point. Across a track, it
        is from the fibril's mean position, with the sign of its ``displacement``. ``meta["slit"]`` has the slit's two
        ends, and ``meta["normalised"]`` says whether the frames were scaled. Along a track, ``meta["ends"]`` has
        for each frame its seconds, and the distances in arcsec of the two traced ends.

    Examples
    --------
    >>> from sunkit_fibril.analysis import track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> maps = simulate_sequence(frames=3, shape=(96, 96)).maps
    >>> cut = time_distance(track_fibrils(maps, method="threshold"), maps, 1)
    >>> cut.axis_world_coords("time")[0][-1].isot
    '2020-06-06T12:00:40.000'
    """
    frames = as_frames(maps, "maps")
    grids = frame_grids(frames, "maps")
    if direction not in (None, "across", "along"):
        raise ValueError(f"direction is {direction!r}; choose 'across' or 'along'.")
    if isinstance(tracks, FibrilTracks):
        if follow_rotation not in (None, True):
            raise TypeError("follow_rotation=False is for paths; tracks have measured how the field moves.")
        check_same_frames(grids, tracks.grid, len(tracks.frames))
        home, (distances, slit, sway) = (
            tracks.grid,
            _slit_on(tracks, track, grids[0].pixel_size, direction, along, length),
        )
        when = tracks.frames["time"] if times is None else frame_times(frames, grids, times)
        meta, what = {"track": track, "direction": direction or "across"}, f"track {track}"
        if direction == "along":
            meta["ends"] = np.c_[(when - when[0]).sec, _ends_on(slit, distances, tracks, track)]
    else:
        if along != 0.5 or length is not None or direction == "across":
            raise TypeError(
                "direction, along and length place a slit on a track; a path is its own slit, so leave them out."
            )
        home, distances, slit = follow_path(_path(tracks, track), grids[0], step=grids[0].pixel_size / 2)
        sway = np.zeros(len(frames))
        when, meta, what = frame_times(frames, grids, times), {}, "the path"

    offsets, normals = strip_offsets(width, grids[0]), 1j * np.exp(1j * np.angle(np.gradient(slit)))
    rows, levels = [], []
    for index, grid in enumerate(grids):
        image = image_of(frames[index])
        check_map(image, f"maps[{index}]")
        place = slit + (offsets + sway[index]) * normals
        place = as_observed(tracks, place, index) if isinstance(tracks, FibrilTracks) else place
        place = home.carry(place, grid) if follow_rotation in (None, True) else place
        rows.append(interpolate(image, *grid.to_pixels(place), interpolation))
        observed = kind_of(image) is MapKind.IMAGE and is_intensity(unit_of(image)) and not holds_classes(image)
        levels.append(_brightness(image) if normalise or (normalise is None and observed) else np.nan)
    if follow_rotation is None and not isinstance(tracks, FibrilTracks):
        _refuse_coaligned(frames, grids[0], grids[-1])
    data, level = u.Quantity(rows), np.array(levels)
    normalised = bool(np.any(level > 0) and not np.any(level < 0))
    if normalise and not normalised:
        raise ValueError("normalise=True needs intensities, but these maps have many negative values; leave it out.")
    if normalised:
        data = data * np.nan_to_num(np.nanmedian(level) / level, nan=1)[:, np.newaxis]
    if np.isnan(data).all():
        raise ValueError(f"maps do not overlap {what}, or have no values there; check their pointing and dates.")
    described = {"slit": home.as_coordinates(slit[[0, -1]]), "quantity": quantity_of(image, "Intensity")}
    described["normalised"] = normalised
    wcs = time_distance_wcs(when, distances)
    return NDCube(data.value, wcs, mask=np.isnan(data.value), unit=data.unit, meta=meta | described)


def _refuse_coaligned(frames: Sequence[Any], first: SkyGrid, last: SkyGrid) -> None:
    """Refuse frames whose features stand still, although by their headers the Sun turns through the field."""
    x, y = (axis.ravel() for axis in np.meshgrid(*(np.linspace(0, side - 1, 64) for side in first.shape[::-1])))
    places = first.to_sky(x, y)
    if np.abs(last.to_sky(x, y) - places).max() > first.pixel_size:
        return
    carried = first.carry(places, last)
    # Much of a full disk's frame is sky, which stays where it is, as the limb does.
    if np.percentile(np.abs(carried - places), 5) < 2 * first.pixel_size:
        return
    start, end = image_of(frames[0]), image_of(frames[len(frames) - 1])
    views = (start, x, y), (end, x, y), (end, *last.to_pixels(carried))
    # Differences leave out the limb darkening, which never moves.
    steps = np.diff(np.reshape([interpolate(*view, "linear").value for view in views], (3, 64, 64)))
    steps = steps[:, np.isfinite(steps).all(axis=0)]
    has_features = steps.size and np.all(steps.std(axis=1) > 1e-3 * np.abs(steps).mean())
    if has_features and np.subtract(*np.corrcoef(steps)[0, 1:]) > _BETTER_STILL:
        raise ValueError(
            "The headers of maps repeat one pointing, but their features do not move with the solar rotation, so the "
            "path would drift. Pass follow_rotation=False for co-aligned frames, or True to follow the rotation anyway."
        )


def _path(source: Any, label: Any) -> SkyCoord:
    if isinstance(source, FibrilTracing):
        return source.curve(label)
    if not isinstance(source, SkyCoord):
        raise TypeError(f"tracks must be tracks, a tracing or a SkyCoord path, not {type(source).__name__}.")
    if label is not None:
        raise TypeError(f"track is {label!r}, but a path has no tracks; leave it out.")
    return source


def _brightness(smap: GenericMap) -> float:
    """Return the median of an image without its sky and padding; -1 if its values are signed, NaN if it has none."""
    step = max(smap.data.shape) // 256 + 1
    values = values_of(smap, np.s_[::step, ::step])
    values = values[np.isfinite(values)]
    if not values.any():
        return np.nan
    low, high = np.percentile(values, [5, 95])
    return float(np.median(values[values > high / 5])) if high > 0 and low > -high / 10 else -1.0


def _ends_on(slit: Positions, distances: Floats, tracks: FibrilTracks, track: Any) -> Floats:
    """Return how far along a slit a track begins and ends in each frame, or NaN if it was not traced there."""
    history, ends = tracks.history(track), np.full((len(tracks.frames), 2), np.nan)
    tips = (history["path_west"] + 1j * history["path_north"]).to_value(u.arcsec)[:, [0, -1], np.newaxis]
    ends[history["frame"]] = distances[np.abs(tips - slit).argmin(axis=2)]
    return ends


def _slit_on(
    tracks: FibrilTracks, track: Any, pixel: float, direction: str | None, along: float, length: u.Quantity | None
) -> tuple[Floats, Positions, Floats]:
    """Return the distances along a slit, its positions in the first frame, and its sideways move in each frame."""
    history = tracks.history(track)
    if not 0 <= along <= 1:
        raise ValueError(f"along is {along}; give a share of the fibril's length, from 0 to 1.")
    span = max(_LENGTH_ARCSEC, _LENGTH_PIXELS * pixel) if length is None else positive_value(length, u.arcsec, "length")
    history = history[np.isfinite(history["displacement"])]
    longest, displacements = history[np.argmax(history["length"])], history["displacement"].to_value(u.arcsec)
    path, own = (longest["path_west"] + 1j * longest["path_north"]).to_value(u.arcsec), longest["displacement"].value
    if direction == "along":
        ahead = span * np.exp(1j * np.angle(path[[0, -1]] - path[[2, -3]]))
        distances, slit = even_steps(np.r_[path[0] + ahead[0], smooth_paths(path), path[-1] + ahead[1]], pixel / 2)
        return distances, slit, np.interp(np.arange(len(tracks.frames)), history["frame"], displacements - own)

    reach = max(round(span / pixel), 1)
    distances = np.arange(-reach, reach + 1) * pixel / 2
    middle, tangent = (
        np.interp(along, np.linspace(0, 1, len(path)), part) for part in (path, np.gradient(path, edge_order=2))
    )
    slit = middle + 1j * tangent / abs(tangent) * (distances - own + displacements.mean())
    return distances, slit, np.zeros(len(tracks.frames))
