"""A path that a user gives as a SkyCoord, in pixels and in even steps."""

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.wcs.utils import proj_plane_pixel_scales
from sunpy.coordinates import Helioprojective, propagate_with_solar_surface
from sunpy.map import GenericMap

from sunkit_fibril._world.grid import Floats, Positions, SkyGrid
from sunkit_fibril._world.headers.axes import in_other_frame
from sunkit_fibril._world.headers.cards import as_cards
from sunkit_fibril._world.headers.dates import DATE_KEYS
from sunkit_fibril._world.headers.observer import OBSERVER_KEYS, frame_cards
from sunkit_fibril._world.make_map import sky_cards

# A path this many times longer than the image's diagonal was given in the wrong unit.
_LONGEST = 50


def place_on(coord: SkyCoord, grid: SkyGrid, name: str) -> tuple[Floats, Floats]:
    """Return the columns and rows of features on the Sun, which have rotated if ``coord`` is from another time."""
    own = grid_of_path(coord, grid, name)
    x, y = _pixels(coord, own, name)
    return (x, y) if own is grid else own.locate(grid, x, y, name="the image", own_name=name)


def grid_of_path(path: SkyCoord, like: SkyGrid, name: str) -> SkyGrid:
    """Return the pixels of ``like`` at the path's own time and observer, or ``like`` itself if it states no others."""
    if not isinstance(path, SkyCoord):
        raise TypeError(f"{name} must be a SkyCoord, not {type(path).__name__}; see Map.pixel_to_world.")
    frame = path.frame
    dated = isinstance(frame, Helioprojective) and frame.obstime is not None
    if dated and not frame.obstime.isscalar:
        raise ValueError(f"{name} has a time for each point; give it one obstime.")
    if not (dated and like.has_pointing) or frame.is_equivalent_frame(like.frame) or not (view := frame_cards(frame)):
        return like
    cards = {key: value for key, value in like.cards.items() if key not in (*DATE_KEYS, *OBSERVER_KEYS, "RSUN_OBS")}
    return SkyGrid.from_header(view | cards, like.shape)


def grid_for_paths(smap: GenericMap, path: SkyCoord) -> SkyGrid:
    """Return the grid of ``smap``, or if that is heliographic, one as fine in the view of the path's observer."""
    if not in_other_frame(as_cards(smap.meta)):
        return SkyGrid.from_map(smap)
    on_sky = isinstance(path.frame, Helioprojective) and path.obstime is not None and path.observer is not None
    frame = path.frame if on_sky else Helioprojective(obstime=smap.date, observer=smap.observer_coordinate)
    centre = SkyCoord(0 * u.arcsec, 0 * u.arcsec, frame=frame.replicate_without_data())
    radius = centre.angular_radius.to_value(u.arcsec)
    pixel = radius * np.radians(proj_plane_pixel_scales(smap.wcs).min())
    shape = (int(2 * radius / pixel) + 1,) * 2
    return SkyGrid(sky_cards(shape, scale=pixel * u.arcsec / u.pix, center=centre), shape)


def follow_path(path: SkyCoord, like: SkyGrid, *, step: float) -> tuple[SkyGrid, Floats, Positions]:
    """Return `grid_of_path`, and distances and positions on it about ``step`` arcsec apart along straight segments."""
    grid = grid_of_path(path, like, "path")
    return grid, *even_steps(vertices_of(grid, *_pixels(path, grid, "path")), step)


def vertices_of(grid: SkyGrid, x: Floats, y: Floats) -> Positions:
    """Return the corners of a path on the sky, without repeats, or raise an error that says what is wrong with it."""
    if np.ndim(x) > 1:
        raise ValueError(f"path has shape {np.shape(x)}; give one list of points.")
    if (lost := np.flatnonzero(~np.isfinite(x + y))).size:
        raise ValueError(f"Point {lost[0]} of path is NaN, or cannot be seen in the image; leave it out.")
    vertices = np.atleast_1d(grid.to_sky(x, y))
    vertices = vertices[np.abs(np.diff(vertices, prepend=np.inf)) > 1e-6 * grid.pixel_size]
    if len(vertices) < 2:
        raise ValueError("path has no length; give a SkyCoord of two different points or more.")
    if (length := np.abs(np.diff(vertices)).sum()) > _LONGEST * np.hypot(*grid.shape) * grid.pixel_size:
        raise ValueError(f"path is {length:.0f} arcsec long, far longer than the image; check its units.")
    return vertices


def even_steps(vertices: Positions, step: float) -> tuple[Floats, Positions]:
    """Return distances and positions about ``step`` apart, from the first vertex to the last."""
    along = np.r_[0, np.cumsum(np.abs(np.diff(vertices)))]
    distances = np.linspace(0, along[-1], max(round(along[-1] / step), 1) + 1)
    return distances, np.interp(distances, along, vertices)


def _pixels(coord: SkyCoord, grid: SkyGrid, name: str) -> tuple[Floats, Floats]:
    if isinstance(coord.frame, Helioprojective):
        return grid.to_pixels(coord.Tx.to_value(u.arcsec) + 1j * coord.Ty.to_value(u.arcsec))
    if not grid.has_pointing:
        raise ValueError(f"The image has no pointing, so {name} cannot be found in it; give offsets in its own frame.")
    with propagate_with_solar_surface():
        seen = coord.transform_to(grid.frame)
    x, y = grid.to_pixels(seen.Tx.to_value(u.arcsec) + 1j * seen.Ty.to_value(u.arcsec))
    return np.where(seen.is_visible(), x, np.nan), np.where(seen.is_visible(), y, np.nan)
