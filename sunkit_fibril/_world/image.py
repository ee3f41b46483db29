"""A Map as plain arrays and a grid."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers.orientation import TIME_AXIS_KEY
from sunkit_fibril._world.maps import check_map, standard_cards, values_of
from sunkit_fibril._world.planes import as_map

_SAMPLE_PIXELS = 4096
# float32 resolves 6e-8 of a value, so a contrast of this fraction keeps four digits.
_FAINTEST_CONTRAST = 1e-3
# Within this range, squares and their sums fit float32.
_MAGNITUDES = (1e-15, 1e15)


@dataclass(frozen=True)
class Image:
    """An image's own copy of its ``data``, which is NaN wherever it is not ``valid``."""

    data: NDArray[np.floating]
    valid: NDArray[np.bool_]
    grid: SkyGrid
    unit: u.UnitBase | None


def unpack_map(smap: GenericMap, *, name: str = "smap") -> Image:
    """Repair and unpack a Map or a plane of a cube, or raise an error that calls it ``name``."""
    smap = as_map(smap, name)
    check_map(smap, name)
    if smap.dtype.kind not in "buif":
        raise TypeError(f"{name} must hold real numbers, not {smap.dtype}.")
    cards = standard_cards(smap, name)
    if TIME_AXIS_KEY in cards:
        raise ValueError(f"{name} comes from a slit that stands still, so one of its axes is time. It is no image.")
    data = values_of(smap)
    valid = ~np.isnan(data)
    if not valid.any():
        raise ValueError(f"{name} has no valid pixels: all are NaN, infinite or masked. Check the file or the cut.")
    with np.errstate(over="ignore"):
        data = data.astype(np.float32 if _fits_float32(np.asarray(smap.data), valid) else np.float64, copy=False)
    unit = u.Unit(cards["BUNIT"]) if "BUNIT" in cards else None
    return Image(data, valid, SkyGrid(cards, data.shape), unit)


def _fits_float32(values: NDArray[Any], valid: NDArray[np.bool_]) -> bool:
    if values.itemsize <= 2 or (values.dtype.kind == "f" and values.itemsize == 4):
        return True
    largest = max(abs(float(extreme(values, where=valid, initial=0))) for extreme in (np.min, np.max))
    if largest and not _MAGNITUDES[0] < largest < _MAGNITUDES[1]:
        return False
    step = max(int(np.sqrt(values.size / _SAMPLE_PIXELS)), 1)
    sample = values[::step, ::step][valid[::step, ::step]].astype(float)
    # Zeros are usually padding, which would pass for contrast.
    sample = sample[sample != 0]
    if sample.size == 0:
        return True
    low, middle, high = np.quantile(sample, [0.1, 0.5, 0.9])
    return bool(high - low >= _FAINTEST_CONTRAST * abs(middle))
