"""The direction of a transverse magnetic field at the pixels of another Map."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.align import align_map, column_step, require_same_view
from sunkit_fibril._world.disk.surface import radial_distance
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril.analysis._lookup import Corners, gauss_per_unit, located
from sunkit_fibril.analysis._magnetogram_noise import agreeing, field_noise, longest_lag

# By default the field must exceed a multiple of its noise, a share of its 99th percentile, and a floor in gauss.
_NOISE_MULTIPLE, _SHARE_OF_STRONG, _WEAKEST = 3, 0.01, 0.1
_PIXELS_FOR_NOISE, _LEAST_MARGIN = 30_000, 8
# Further from disk centre, the vertical field adds too much to that in the plane of the sky.
_NEAR_CENTRE_DEGREES = 5


@dataclass(frozen=True)
class TransverseField:
    """West + 1j * north in gauss at some pixels, NaN below ``threshold``; and the ``noise`` of one component."""

    vectors: NDArray[np.complex128]
    noise: float
    threshold: float


def transverse_field(
    b_west: GenericMap,
    b_north: GenericMap,
    target_map: GenericMap,
    where: NDArray[np.bool_],
    *,
    min_field: u.Quantity | None,
    target_name: str,
) -> TransverseField:
    """Return the field at the pixels ``where`` of ``target_map``."""
    scales = gauss_per_unit(b_west, "b_west"), gauss_per_unit(b_north, "b_north")
    threshold = None if min_field is None else positive_value(min_field, u.G, "min_field", allow_zero=True)
    target = SkyGrid.from_map(target_map, name=target_name)
    for name, component in (("b_west", b_west), ("b_north", b_north)):
        require_same_view(component, target, name=name, target_name=target_name)
        _require_sky_component(component, target, where, name)
    b_north = align_map(b_north, b_west, name="b_north", target_name="b_west")
    if not where.any():
        return TransverseField(np.empty(0, complex), 0.0, threshold or 0.0)

    x, y = located(b_west, target, *np.nonzero(where)[::-1], name="b_west", target_name=target_name)
    corners = Corners.around(x, y, b_west.data.shape)

    def read(index: Any) -> NDArray[np.complex128]:
        return values_of(b_west, index).astype(float) * scales[0] + 1j * scales[1] * values_of(b_north, index)

    around = read((corners.rows, corners.columns))
    vectors = corners.linear(agreeing(around, corners.nearest(around)))

    # A margin lets a few fibrils still measure the noise.
    longest = longest_lag(column_step(b_west, "b_west"))
    margin = max(longest, _LEAST_MARGIN)
    rows, columns = (slice(max(side.start - margin, 0), side.stop + margin) for side in corners.box)
    area = np.asarray(b_west.data)[rows, columns].size
    field = read((slice(rows.start, rows.stop, area // _PIXELS_FOR_NOISE | 1), columns))
    # Exact zeros are padding, or pixels that someone has already thrown out as noise.
    field[field == 0] = np.nan
    noise, strengths = field_noise(field, longest), np.abs(field[np.isfinite(field)])
    if threshold is None:
        strong = float(np.percentile(strengths, 99)) if strengths.size else 0.0
        threshold = max(_NOISE_MULTIPLE * noise, _SHARE_OF_STRONG * strong, _WEAKEST)
    return TransverseField(np.where(np.abs(vectors) > threshold, vectors, np.nan), noise, threshold)


def _require_sky_component(component: GenericMap, target: SkyGrid, where: NDArray[np.bool_], name: str) -> None:
    """Refuse a SHARP CEA record away from disk centre. It is known by its grid, as no card names the component."""
    grid = str(component.meta.get("ctype1"))
    if not where.any() or not (grid == "CRLN-CEA" or ("harpnum" in component.meta and grid.endswith("CEA"))):
        return
    radius = radial_distance(target)
    if radius is not None and np.median(radius[where]) > np.sin(np.radians(_NEAR_CENTRE_DEGREES)):
        raise ValueError(
            f"{name} has the grid of a SHARP CEA record, whose Bp and Bt lie along the solar surface, and the fibrils "
            f"are over {_NEAR_CENTRE_DEGREES} deg from disk centre. Compute the components on the sky from the "
            "record's field, inclination and azimuth in hmi.sharp_720s. If you have already projected Bp, Bt and Br "
            "onto the sky, put them on the image's grid with reproject_to."
        )
