"""Read the values of a Map at the points of fibrils."""

from dataclasses import dataclass
from typing import Any, Literal

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import axial_difference, doubled
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import check_map, kind_of, unit_of, values_of
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis.direction.result import OrientationField
from sunkit_fibril.fibrils.result import FibrilTracing

Interpolation = Literal["auto", "linear", "nearest"]

# A point has a value if its valid neighbours hold this much of the weight, as the pixels of a thin line do.
_LEAST_WEIGHT = 0.25
# A Map of whole numbers with more values than this is a picture, such as a PNG file, and is averaged across a path.
_MOST_CLASSES = 40
# So many positions are interpolated at once, which keeps their corners in the processor's cache.
_BLOCK = 8000


@dataclass(frozen=True)
class Corners:
    """The pixels round each of some points, and their bilinear weights, which are 0 outside the image."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    weights: NDArray[np.float64]

    @classmethod
    def around(cls, x: NDArray[np.floating], y: NDArray[np.floating], shape: tuple[int, ...]) -> "Corners":
        """Return the corners of columns ``x`` and rows ``y``, along a new first axis. That of a strip joins it."""
        x, y = np.atleast_2d(x, y)
        inside, pixels, shares = _inside(x, y, shape), [], []
        for position, length in zip((y, x), shape, strict=True):
            position = np.where(inside, position, 0).clip(0, length - 1)
            low = position.astype(np.intp)
            pixels.append(np.array([low, np.minimum(low + 1, length - 1)]))
            shares.append(np.array([1 - (position - low), position - low]))
        parts = pixels[0][:, np.newaxis], pixels[1], (shares[0] * inside)[:, np.newaxis] * shares[1]
        return cls(*(each.reshape(4 * len(x), x.shape[1]) for each in np.broadcast_arrays(*parts)))

    @property
    def box(self) -> tuple[slice, slice]:
        """The smallest part of the image that holds every pixel with weight, of which there must be one."""
        rows, columns = self.rows[self.weights > 0], self.columns[self.weights > 0]
        return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)

    def shares(self, values: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the weights of the valid ``values``, which sum to 1, or NaN where too little is known."""
        weights = self.weights * np.isfinite(values)
        total = weights.sum(axis=0)
        return weights / np.where(total >= _LEAST_WEIGHT, total, np.nan)

    def linear(self, values: NDArray[Any]) -> NDArray[Any]:
        """Interpolate between the ``values`` at the corners."""
        return (self.shares(values) * np.where(np.isfinite(values), values, 0)).sum(axis=0)

    def nearest(self, values: NDArray[Any]) -> NDArray[Any]:
        """Pick the nearest valid one of the ``values`` at the corners."""
        shares = self.shares(values)
        picked = np.take_along_axis(values, shares.argmax(axis=0)[np.newaxis], axis=0)[0]
        return np.where(np.isnan(shares[0]), np.nan, picked)

    def pooled(self, keys: NDArray[Any]) -> "Corners":
        """Return corners in which, for each point, the weights of equal ``keys`` have moved to the first of them."""
        order = np.argsort(keys, axis=0, kind="stable")
        ranked, places = np.take_along_axis(keys, order, axis=0), np.arange(len(keys))[:, np.newaxis]
        firsts = np.maximum.accumulate(np.where(ranked != np.roll(ranked, 1, axis=0), places, 0), axis=0)
        weights = np.zeros(keys.shape)
        targets = np.take_along_axis(order, firsts, axis=0), np.arange(keys.shape[1])
        np.add.at(weights, targets, np.take_along_axis(self.weights, order, axis=0))
        return Corners(self.rows, self.columns, weights)


def _inside(x: NDArray, y: NDArray, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    return (x >= -0.5) & (x <= shape[1] - 0.5) & (y >= -0.5) & (y <= shape[0] - 0.5)


def located(
    smap: GenericMap | SkyGrid, target: SkyGrid, x: NDArray, y: NDArray, *, name: str, target_name: str
) -> tuple[NDArray, NDArray]:
    """Return where pixels of ``target`` lie in ``smap``, which may have another grid, time or observer."""
    found = target.locate(smap, np.ravel(x), np.ravel(y), name=name, own_name=target_name)
    if np.size(x) and not _inside(*found, smap.shape if isinstance(smap, SkyGrid) else smap.data.shape).any():
        raise ValueError(f"{name} and {target_name} do not overlap; check their pointing and dates.")
    return found[0].reshape(np.shape(x)), found[1].reshape(np.shape(x))


def interpolate(smap: GenericMap, x: NDArray, y: NDArray, interpolation: Interpolation) -> u.Quantity:
    """Return a Map's values at its own pixel positions, as `sample_map` describes. A first axis is that of a strip."""
    if interpolation not in ("auto", "linear", "nearest"):
        raise ValueError(f"interpolation is {interpolation!r}; choose 'auto', 'linear' or 'nearest'.")
    (x, y), unit, kind, shape = np.atleast_2d(x, y), unit_of(smap), kind_of(smap), smap.data.shape
    image = values_of(smap) if x.size > _BLOCK else None

    def read(corners: Corners) -> NDArray[np.float64]:
        index = corners.rows, corners.columns
        return (values_of(smap, index) if image is None else image[index]).astype(float)

    angles = unit.is_equivalent(u.deg)
    if interpolation == "auto" and not angles:
        step = x.size // _BLOCK + 1
        whole = unit == u.one and not np.any(read(Corners.around(x.flat[::step], y.flat[::step], shape)) % 1 > 0)
        interpolation = "nearest" if whole and (len(x) == 1 or holds_classes(smap)) else "linear"

    def block(x: NDArray, y: NDArray) -> NDArray[np.float64]:
        values = read(corners := Corners.around(x, y, shape))
        if interpolation == "linear":
            return corners.linear(values)
        if len(x) == 1:
            return corners.nearest(values)
        if not angles:
            return corners.pooled(values).nearest(values)
        degrees = values * unit.to(u.deg)
        if kind.axial:
            return kind.angles(corners.linear(doubled(degrees))) * u.deg.to(unit)
        # Steps from one of the values are right whether the angles wrap at 180 deg, at 360 deg or not at all.
        middle = corners.nearest(degrees)
        return (middle + corners.linear(axial_difference(degrees, middle))) * u.deg.to(unit)

    blocks = (np.array_split(axis, min(x.size // _BLOCK, x.shape[1]) or 1, axis=1) for axis in (x, y))
    return np.concatenate(list(map(block, *blocks))) * unit


def read_at(
    target: SkyGrid, x: NDArray, y: NDArray, smap: GenericMap, interpolation: Interpolation, **names: str
) -> u.Quantity:
    """Return a Map's values at pixels of ``target``, with the ``names`` that `located` needs."""
    check_map(smap, names["name"])
    return interpolate(smap, *located(smap, target, x, y, **names), interpolation)


def holds_classes(smap: GenericMap) -> bool:
    """Tell whether a Map has so few different values that they must be names."""
    step = max(smap.data.shape) // 100 + 1
    return kind_of(smap).discrete or len(np.unique(np.asarray(smap.data[::step, ::step]))) <= _MOST_CLASSES


def strip_offsets(width: u.Quantity | None, grid: SkyGrid) -> NDArray[np.float64]:
    """Return a column of distances in arcsec that fill ``width``, with under a pixel between them."""
    span = 0.0 if width is None else positive_value(width, u.arcsec, "width", allow_zero=True)
    if span > (field := np.hypot(*grid.shape) * grid.pixel_size):
        raise ValueError(f"width is {width}, more than the {field:.0f} arcsec of the whole image; give less.")
    count = max(int(np.ceil(span / grid.pixel_size - 1e-6)), 1)
    return (np.arange(count)[:, np.newaxis] - (count - 1) / 2) * span / count


def require_sky_angles(source: Any) -> None:
    """Refuse a Map of angles on the solar surface."""
    if isinstance(source, GenericMap) and kind_of(source) is MapKind.SURFACE_ORIENTATION:
        raise ValueError("This needs angles on the sky. Give the field's orientation, and not its surface_orientation.")


def map_of(source: Any, name: str = "orientation") -> Any:
    """Return the Map of this ``name`` from a tracing or a direction field, and anything else as it is."""
    require_sky_angles(source)
    return getattr(source, name) if isinstance(source, FibrilTracing | OrientationField) else source


def degrees_of(smap: GenericMap, name: str) -> NDArray[np.floating]:
    """Return a Map of angles in degrees."""
    check_map(smap, name)
    unit = unit_of(smap)
    if not unit.is_equivalent(u.deg):
        raise ValueError(
            f"{name} has the unit {str(unit)!r}, which is not an angle. Give a Map such as tracing.orientation, "
            f"or state the unit with {name}.meta['bunit'] = 'deg'."
        )
    return values_of(smap) * unit.to(u.deg)


def gauss_per_unit(smap: GenericMap, name: str) -> float:
    """Return the factor that turns a Map of magnetic field into gauss."""
    check_map(smap, name)
    unit = unit_of(smap)
    if not unit.is_equivalent(u.G):
        problem = "no unit" if unit == u.one else f"the unit {unit}, which is not that of a magnetic field"
        raise ValueError(f"{name} has {problem}. If it is in gauss, say so with {name}.meta['bunit'] = 'G'.")
    return float(unit.to(u.G))
