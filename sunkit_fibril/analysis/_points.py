"""The points of a tracing as plain arrays."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from numpy.typing import NDArray

from sunkit_fibril.fibrils.editing.extraction import point_rows
from sunkit_fibril.fibrils.result import FibrilTracing


def points_of(tracing: FibrilTracing, label: int | None = None) -> QTable:
    """Return the points of all fibrils, or of one."""
    if not isinstance(tracing, FibrilTracing):
        raise TypeError(f"tracing must be the result of trace_fibrils, not {type(tracing).__name__}.")
    return tracing.points if label is None else tracing.points[point_rows(tracing, label)]


def pixels_of(points: QTable) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the columns and the rows."""
    return points["x"].to_value(u.pix).astype(float), points["y"].to_value(u.pix).astype(float)


def steps_along(values: NDArray[Any], labels: NDArray[np.integer]) -> NDArray[Any]:
    """Return each point's share of the change in ``values`` along its own fibril: half of the step to each side."""
    steps = np.zeros(len(values) + 1, dtype=values.dtype)
    steps[1:-1] = np.diff(values) * (np.diff(labels) == 0)
    return (steps[:-1] + steps[1:]) / 2


def lengths_of(points: QTable) -> NDArray[np.float64]:
    """Return the arcsec of fibril that each point stands for."""
    return steps_along(points["distance"].to_value(u.arcsec).astype(float), np.asarray(points["label"]))


def group_means(groups: NDArray[np.integer], values: NDArray, count: int) -> NDArray:
    """Return the mean of the finite ``values`` in each of ``count`` groups, and NaN for those with none."""
    valid, sums = np.isfinite(values), np.zeros(count, dtype=np.result_type(values, float))
    np.add.at(sums, groups[valid], values[valid].astype(sums.dtype))
    total = np.bincount(groups[valid], minlength=count)
    return sums * (1 / np.where(total > 0, total, np.nan))
