"""The images in a file that holds several, such as the frames of a time series or the planes of a scan."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.errors import PlaneError
from sunkit_fibril._world.headers.cards import Cards

Index = tuple[int, ...]
Plane = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Layers:
    """How the images of a file are arranged, and a function that reads one with its own header."""

    file: Path
    shape: tuple[int, ...]
    """The lengths of the axes besides the image's own, without those of length 1."""
    read: Callable[[Index], tuple[NDArray[Any], Cards]]
    time_axis: int | None = None
    """The one of those axes that is time, or that is taken for it because nothing says what it is."""

    def index(self, plane: Plane) -> Index:
        """Check the ``plane`` that the user chose, and count it from 0."""
        if plane is None and self.shape:
            raise PlaneError(
                f"{str(self.file)!r} holds a stack of {' x '.join(map(str, self.shape))} images. Choose one with "
                "plane=. Open a time series with read_sequence, and a spectral scan with read_cube or "
                "'sunkit-fibril trace-scan'; make_cube takes an array."
            )
        return self._checked(plane, self.shape)

    def frames(self, plane: Plane) -> list[Index]:
        """Return the index of each frame of a series. There are none if ``plane`` leaves no axis of time."""
        axis = self.time_axis
        if axis is None or np.size(() if plane is None else plane) != len(self.shape) - 1:
            return []
        rest = self._checked(plane, self.shape[:axis] + self.shape[axis + 1 :])
        return [(*rest[:axis], frame, *rest[axis:]) for frame in range(self.shape[axis])]

    def _checked(self, plane: Plane, shape: tuple[int, ...]) -> Index:
        numbers = (
            () if plane is None or (np.array_equal(np.ravel(plane), [0]) and not shape) else tuple(np.atleast_1d(plane))
        )
        pairs = list(zip(numbers, shape, strict=False))
        if len(numbers) != len(shape) or not all(isinstance(n, np.integer) and -size <= n < size for n, size in pairs):
            raise PlaneError(
                f"plane is {plane!r}, but {str(self.file)!r} holds {' x '.join(map(str, self.shape)) or 1} image(s). "
                "Give a whole number for each of these axes, counted from 0."
            )
        return tuple(int(number) % size for number, size in pairs)
