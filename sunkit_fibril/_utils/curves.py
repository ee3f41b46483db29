"""The one type for curves. It lies here because the simulator uses it too; its tools are in ``fibrils.curves``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.intp]

_BATCH = 256


def starts_of(sizes: ArrayLike) -> Indices:
    """Return the `Curves.starts` for curves with these numbers of points."""
    return np.append(0, np.cumsum(sizes)).astype(np.intp)


def owners_and_ranks(sizes: Indices) -> tuple[Indices, Indices]:
    """Return, for each point of curves with these numbers of points, its curve and its place in that curve."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) - starts_of(sizes)[owners]


@dataclass(frozen=True, eq=False)
class Curves:
    """Many curves in one array: curve ``k`` is ``points[starts[k]:starts[k + 1]]``. No method changes them in place."""

    #: As x + 1j * y.
    points: NDArray[np.complex128]
    starts: Indices
    #: Arrays with one row a point. ``curves[name]`` gives one of them.
    fields: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    #: Arrays with one row a curve.
    properties: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def single(cls, points: NDArray[Any], **fields: NDArray[Any]) -> "Curves":
        """Return one curve."""
        return cls(points, starts_of(len(points)), fields)

    @classmethod
    def concatenate(cls, sets: Sequence["Curves"]) -> "Curves":
        """Return the curves of one set or more, which have the same fields and properties."""
        return cls(
            np.concatenate([each.points for each in sets]),
            starts_of(np.concatenate([each.sizes for each in sets])),
            {name: np.concatenate([each[name] for each in sets]) for name in sets[0].fields},
            {name: np.concatenate([each.properties[name] for each in sets]) for name in sets[0].properties},
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator["Curves"]:
        return (self.select([index]) for index in range(len(self)))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.fields[name]

    @cached_property
    def sizes(self) -> Indices:
        """The number of points in each curve."""
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Indices:
        """The curve that each point belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def tips(self) -> Indices:
        """The point at each end. End ``2 k`` is the first point of curve ``k``, and end ``2 k + 1`` is its last."""
        return np.column_stack([self.starts[:-1], self.starts[1:] - 1]).ravel()

    @property
    def xy(self) -> NDArray[np.float64]:
        """The points as rows of (x, y)."""
        return np.column_stack([self.points.real, self.points.imag])

    @cached_property
    def along(self) -> NDArray[np.float64]:
        """The distance of each point from the start of its curve."""
        travelled = np.cumsum(np.abs(np.diff(self.points, prepend=0)))
        return travelled - travelled[self.starts[self.owners]]

    @property
    def lengths(self) -> NDArray[np.float64]:
        """The length of each curve."""
        return self.along[self.starts[1:] - 1]

    def neighbours(self, steps: int) -> Indices:
        """Return the point that lies so many ``steps`` on from each, or else the end of its curve."""
        return (np.arange(len(self.points)) + steps).clip(self.starts[self.owners], self.starts[self.owners + 1] - 1)

    def tangents(self, reach: int = 1) -> NDArray[np.complex128]:
        """Return unit vectors along the chords from ``reach`` points before each point to as many after it."""
        return np.exp(1j * np.angle(self.points[self.neighbours(reach)] - self.points[self.neighbours(-reach)]))

    def mean(self, values: NDArray[Any], weights: NDArray[Any] | None = None) -> NDArray[Any]:
        """Average one value a point over each curve."""
        if weights is not None:
            return self.mean(weights * values) / self.mean(weights)
        return np.add.reduceat(values, self.starts[:-1]) / self.sizes

    def smooth(self, values: NDArray[Any], reach: int) -> NDArray[Any]:
        """Average one value a point over ``reach`` points to either side, within each curve."""
        sums, first, stop = np.append(0, np.cumsum(values)), self.neighbours(-reach), self.neighbours(reach) + 1
        return (sums[stop] - sums[first]) / (stop - first)

    def at(self, image: NDArray[Any]) -> NDArray[Any]:
        """Return the pixel of an image that is nearest each point."""
        x, y = np.round(self.xy).astype(np.intp).T
        return image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]

    def with_points(self, points: NDArray[Any]) -> "Curves":
        """Return the curves with their points moved."""
        return replace(self, points=points)

    def with_fields(self, **fields: NDArray[Any]) -> "Curves":
        """Return the curves with new or changed values at their points."""
        return replace(self, fields={**self.fields, **fields})

    def with_properties(self, **properties: ArrayLike) -> "Curves":
        """Return the curves with new or changed properties, each given for every curve or once for all."""
        filled = {name: np.full(len(self), values) for name, values in properties.items()}
        return replace(self, properties={**self.properties, **filled})

    def take(self, points: Any, sizes: ArrayLike, parents: Any) -> "Curves":
        """Return curves of these ``sizes``, made of some of the ``points``, with the properties of ``parents``."""
        fields = {name: values[points] for name, values in self.fields.items()}
        properties = {name: values[parents] for name, values in self.properties.items()}
        return Curves(self.points[points], starts_of(sizes), fields, properties)

    def select(self, chosen: Any) -> "Curves":
        """Return some of the curves, given as one boolean a curve or by their numbers."""
        owners, ranks = owners_and_ranks(sizes := self.sizes[chosen])
        return self.take(self.starts[:-1][chosen][owners] + ranks, sizes, chosen)

    def batches(self) -> Iterator["Curves"]:
        """Yield a few hundred curves at a time, which bounds the memory of work on them. There is always one batch."""
        return (self.select(slice(start, start + _BATCH)) for start in range(0, max(len(self), 1), _BATCH))

    def part(self, points: slice) -> "Curves":
        """Return a slice of a single curve."""
        return self.take(points, len(self.points[points]), [0])

    def keep_points(self, kept: Any) -> "Curves":
        """Return the curves without the other points. A curve that keeps none is dropped."""
        parents, sizes = np.unique(self.owners[kept], return_counts=True)
        return self.take(kept, sizes, parents)

    def runs(self, kept: NDArray[np.bool_]) -> "Curves":
        """Return each unbroken run of ``kept`` points as a curve of its own."""
        points = np.flatnonzero(kept)
        first = np.flatnonzero(np.diff(points + self.owners[points], prepend=-2) > 1)
        return self.take(points, np.diff(first, append=len(points)), self.owners[points[first]])
