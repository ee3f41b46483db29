"""The edits themselves. `FibrilTracing` has a method for each, which says what it does."""

from dataclasses import replace
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.labels import rows_of
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.grid import Positions, SkyGrid
from sunkit_fibril._world.maps import require_values, with_data
from sunkit_fibril._world.paths import even_steps, place_on, vertices_of
from sunkit_fibril.fibrils.catalog import POINT_COLUMNS, curves_of
from sunkit_fibril.fibrils.curves.drawing import SHORTEST_FIBRIL
from sunkit_fibril.fibrils.curves.joining import feet_without_overlap, headings, join_ends
from sunkit_fibril.fibrils.editing.extraction import extract, in_pixels, offsets_of, working_pixel
from sunkit_fibril.fibrils.editing.rebuild import ends_at_edge, rebuild
from sunkit_fibril.fibrils.editing.snap import snap_to_ridge

if TYPE_CHECKING:
    from sunkit_fibril.fibrils.result import FibrilTracing

# Each default is so many arcsec or so many pixels, whichever is more.
_WIDEST_GAP = (2.5, 10)
_SPLIT_REACH = (1.0, 5)
_SNAP_REACH = (0.6, 4)
# The direction of a drawn path is taken to be no worse than that of a segment this many pixels long.
_SHORTEST_SEGMENT = 10


def submap(tracing: "FibrilTracing", names: tuple[str, ...], *corner: Any, **extent: Any) -> "FibrilTracing":
    """Cut the Maps of these ``names`` as sunpy does, and the fibrils at the new edges."""
    grid = SkyGrid.from_map(tracing.mask.submap(*corner, **extent))
    origin = np.round(np.subtract(tracing.grid.reference_pixel, grid.reference_pixel)).astype(int)
    if min(grid.shape) < 2:
        raise ValueError("The rectangle of bottom_left and its extent lies off the image; choose one inside it.")
    curves = curves_of(tracing.points)
    pixels = np.round(curves.xy).clip(0, np.array(tracing.grid.shape[::-1]) - 1) - origin
    inside = ((pixels >= 0) & (pixels < grid.shape[::-1])).all(axis=1)
    share, labels = curves.mean(1 * inside), curves.properties["label"]
    crossing = (share > 0) & (share < 1)
    parts = extract(tracing, labels[crossing]).runs(inside[crossing[curves.owners]])
    order = np.lexsort((-parts.sizes, parts.properties["label"]))
    parts = parts.select(order[parts.sizes[order] > 1])
    wholes = parts.properties["label"]
    again = np.diff(wholes, prepend=-1) == 0
    parts = parts.with_properties(
        label=np.where(again, _new_label(tracing) + np.cumsum(again) - 1, wholes), cut_by_edge=True
    )
    cut = rebuild(tracing, _rows_without(tracing, labels[share < 1]), parts)

    catalog, points = cut.catalog.copy(), cut.points.copy()
    sources = np.r_[labels[share == 1], wholes][
        rows_of(np.r_[labels[share == 1], parts.properties["label"]], catalog["label"])
    ]
    for name in set(tracing.inherited_columns).intersection(catalog.colnames):
        catalog[name] = tracing.catalog[name][rows_of(tracing.catalog["label"], sources)]
    for table, (axis, start) in product((catalog, points), zip("xy", origin, strict=True)):
        table[axis] = table[axis] - start * u.pix
    box = tuple(slice(start, start + size) for start, size in zip(origin[::-1], grid.shape, strict=True))
    maps = {name: with_data(getattr(cut, name), getattr(cut, name).data[box].copy(), grid.cards) for name in names}
    return replace(cut, **maps, catalog=catalog, points=points)


def join(tracing: "FibrilTracing", labels: Any, max_gap: u.Quantity | None) -> "FibrilTracing":
    """Make one fibril of several, bridging the gaps with straight lines."""
    labels = list(dict.fromkeys(np.ravel(labels).tolist()))
    if len(labels) < 2:
        raise ValueError(f"labels is {labels}; give two different fibrils or more, as in join([3, 8]).")
    parts = extract(tracing, labels)
    limit = _size(tracing, _WIDEST_GAP) if max_gap is None else positive_value(max_gap, u.arcsec, "max_gap")
    links = np.array([(one, other) for one, other in combinations(range(2 * len(parts)), 2) if one // 2 != other // 2])
    tips, feet, heading = parts.tips[links], feet_without_overlap(parts, links), headings(parts)[links]
    # Where two fibrils overlap a little, the second begins at its first point beyond the tip of the first.
    straight = ((heading[:, 0] / heading[:, 1]).real < 0) & (
        (np.diff(parts.points[feet])[:, 0] / heading[:, 0]).real > 0
    )
    straight &= np.abs(feet - tips)[:, 1] < parts.sizes[links[:, 1] // 2] / 2
    feet = np.where(straight[:, None], feet, tips)
    gaps = np.abs(np.diff(parts.points[feet]))[:, 0]
    # A link that goes straight on is better than one that turns back.
    short, parts = gaps <= limit, parts.with_fields(source=np.arange(len(parts.points)))
    chains = join_ends(parts, links[short], (gaps + limit * ~straight)[short], feet=feet[short])
    chain = chains.select(chains.properties["label"] == labels[0])
    if len(chains) > 1:
        joined = np.isin(np.arange(len(parts)), parts.owners[chain["source"]])
        loose = np.where(joined[links // 2].sum(axis=1) == 1, gaps, np.inf)
        nearest = np.where(short, np.inf, loose).argmin()
        other = next(labels[end // 2] for end in links[nearest] if not joined[end // 2])
        raise ValueError(
            f"Fibril {other} ends {gaps[nearest]:.1f} arcsec from fibril "
            f"{' and '.join(map(str, np.compress(joined, labels)))}, which is too far to join. "
            f"The limit is max_gap={limit:.1f} * u.arcsec; raise it, or draw the fibril with add."
        )
    # The joined fibril runs the same way as the first of its parts.
    first = chain["source"][chain["source"] < parts.sizes[0]]
    chain = chain.part(slice(None, None, 1 if first[0] <= first[-1] else -1))
    # The user has decided that the parts are one fibril, so the points on both sides of each bridge are certain.
    bridge = np.diff(parts.owners[chain["source"]]) != 0
    certain = np.r_[bridge, False] | np.r_[False, bridge]
    chain = chain.with_fields(link_probability=np.where(certain, 1.0, chain["link_probability"]))
    chain = chain.with_properties(length_error=np.linalg.norm(parts.properties["length_error"]))
    rated = np.isfinite(confidence := parts.properties["confidence"])
    mean = np.average(confidence[rated], weights=parts.lengths[rated]) if rated.any() else np.nan
    problem = f"Fibrils {labels} have no pixels of their own when joined."
    return _with_curves(tracing, labels, chain.with_properties(confidence=mean), problem)


def split(tracing: "FibrilTracing", label: int, at: SkyCoord) -> "FibrilTracing":
    """Make two fibrils of one, which share its point nearest to ``at``."""
    whole, (x, y) = extract(tracing, [label]), place_on(at, tracing.grid, "at")
    if np.size(x) != 1:
        raise ValueError(f"at has {np.size(x)} points; give the one at which to split fibril {label}.")
    distances = np.abs(whole.points - offsets_of(tracing.grid, np.ravel(x), np.ravel(y)))
    if not distances.min() <= _size(tracing, _SPLIT_REACH):
        raise ValueError(f"at is {distances.min():.1f} arcsec from fibril {label}; give a point on that fibril.")
    index = int(distances.argmin())
    too_short = f"at is too near an end of fibril {label}: each part needs {SHORTEST_FIBRIL} pixels of its own."
    if index in (0, len(distances) - 1):
        raise ValueError(too_short)
    # If the cause lies at one end, it is found there again.
    cut = whole.properties["cut_by_edge"] & ~ends_at_edge(tracing, in_pixels(whole, tracing.grid))
    parts = Curves.concatenate([whole.part(slice(index + 1)), whole.part(slice(index, None))])
    parts = parts.with_properties(label=[int(label), _new_label(tracing)], cut_by_edge=cut)
    return _with_curves(tracing, [label], parts, too_short)


def add(tracing: "FibrilTracing", path: SkyCoord, snap: bool | u.Quantity) -> "FibrilTracing":
    """Add a fibril along a path, or along the ridge nearest to it."""
    grid, step = tracing.grid, working_pixel(tracing)
    x, y = place_on(path, grid, "path")
    x, y = grid.to_pixels(vertices_of(grid, x, y))
    rows, columns = grid.shape
    outside = np.flatnonzero((np.minimum(x, y) < -1) | (x > columns) | (y > rows))
    if outside.size:
        raise ValueError(
            f"path leaves the image: it has a point at column {x[outside[0]]:.0f}, row {y[outside[0]]:.0f}, and the "
            f"image has {columns} columns and {rows} rows. Keep all of it inside."
        )
    vertices = offsets_of(grid, x, y)
    positions, error = _as_drawn(vertices, step)
    directions = np.gradient(positions)
    if isinstance(snap, u.Quantity) or snap:
        default = isinstance(snap, bool | np.bool_)
        reach = _size(tracing, _SNAP_REACH) if default else positive_value(snap, u.arcsec, "snap")
        require_values(tracing.image)
        found = snap_to_ridge(positions, tracing.image.data, grid, step, reach, bright=tracing.polarity == "bright")
        positions, directions, error = found or (positions, directions, error)
    curve = Curves.single(positions, **{name: np.full(len(positions), np.nan) for name in POINT_COLUMNS})
    curve = curve.with_fields(
        axis=np.exp(2j * np.angle(directions)), orientation_error=error, link_probability=np.ones(len(error))
    )
    curve = curve.with_properties(
        label=_new_label(tracing), confidence=np.nan, length_error=0.0, curvature=0.0, drawn=True, cut_by_edge=False
    )
    problem = (
        f"path has no pixels of its own: it is under {SHORTEST_FIBRIL} pixels long, lies on another fibril, or lies "
        "where the image was not traced."
    )
    return _with_curves(tracing, [], curve, problem)


def _as_drawn(vertices: Positions, step: float) -> tuple[Positions, NDArray[np.float64]]:
    """Return even points on a path, and the error of their direction if each vertex is off by a pixel."""
    distances, positions = even_steps(vertices, step)
    lengths = np.abs(np.diff(vertices))
    segments = lengths[np.searchsorted(np.cumsum(lengths)[:-1], distances)]
    shortest = min(_SHORTEST_SEGMENT * step, distances[-1])
    return positions, np.degrees(np.arctan(np.sqrt(2) * step / np.maximum(segments, shortest)))


def _with_curves(tracing: "FibrilTracing", removed: list[int], added: Curves, problem: str) -> "FibrilTracing":
    rows = _rows_without(tracing, removed)
    changed = rebuild(tracing, rows, added)
    if len(changed) < len(rows) + len(added):
        raise ValueError(problem)
    return changed._measure_new(changed, added.properties["label"]) if changed._measure_new else changed


def _rows_without(tracing: "FibrilTracing", labels: Any) -> NDArray[np.intp]:
    return np.flatnonzero(~np.isin(tracing.catalog["label"], labels))


def _new_label(tracing: "FibrilTracing") -> int:
    return int(np.max(tracing.catalog["label"], initial=0)) + 1


def _size(tracing: "FibrilTracing", default: tuple[float, int]) -> float:
    return max(default[0], default[1] * tracing.grid.pixel_size)
