"""Put other points on curves. Their fields are interpolated, and their properties are kept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves, Indices, owners_and_ranks, starts_of


def resample(curves: Curves, *, step: float = 0, sizes: Indices | None = None) -> Curves:
    """
    Return the curves from end to end, with points about ``step`` apart or else with ``sizes`` points.

    A ``step`` is measured along the curve. With ``sizes``, each old segment gets an equal share of the new points.
    """
    index = np.arange(len(curves.points))
    first, last = curves.starts[:-1], curves.starts[1:] - 1
    if sizes is None:
        sizes = np.maximum(np.round(curves.lengths / step).astype(np.intp), 1) + 1
    if not len(curves):
        return curves
    along = np.cumsum(np.abs(np.diff(curves.points, prepend=0))) if step else index
    owners, ranks = owners_and_ranks(sizes)
    wanted = along[first][owners] + ranks * ((along[last] - along[first]) / np.maximum(sizes - 1, 1))[owners]
    places = (np.interp(wanted, along, index) if step else wanted).clip(first[owners], last[owners])
    before = places.astype(np.intp)
    points, fields = interpolate(curves, before, np.ceil(places).astype(np.intp), places - before)
    if "link_probability" in fields:
        # A doubtful join may be one point wide, and must not be smoothed away.
        nearest = np.round(np.interp(index, places, np.arange(len(places)))).astype(np.intp)
        np.fmin.at(fields["link_probability"], nearest, curves["link_probability"])
    return Curves(points, starts_of(sizes), fields, curves.properties)


def interpolate(
    curves: Curves, before: Indices, after: Indices, share: NDArray[np.float64]
) -> tuple[NDArray[np.complex128], dict[str, NDArray[Any]]]:
    """Return the points and fields at a ``share`` of the way between pairs of points. Integers are not blended."""

    def between(values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind not in "fc":
            return values[np.where(share < 0.5, before, after)]
        return values[before] + (share * (values[after] - values[before]).T).T

    return between(curves.points), {name: between(values) for name, values in curves.fields.items()}
