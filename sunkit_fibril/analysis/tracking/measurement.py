"""What the small results of a time series have in common."""

import os
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from astropy.table import QTable

from sunkit_fibril._utils.result import Result
from sunkit_fibril.io.results import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_VERSION = 1


class Measurement(Result):
    """A dataclass of a few numbers, with the tables that they come from."""

    @abstractmethod
    def _draw(self, axes: "Axes") -> None:
        """Draw the one panel of `plot`."""

    def __repr__(self) -> str:
        numbers = ", ".join(f"{heading.lower()} {value}" for heading, value in self._key_numbers().items())
        return f"<{type(self).__name__}: {numbers}>"

    def plot(self, *, figure: "Figure | None" = None, axes: "Axes | None" = None) -> "Figure":
        """Draw the result in ``axes``, in ``figure``, or in a new figure."""
        from sunkit_fibril.visualization._axes import plain_axes

        figure, axes = plain_axes(figure.add_subplot() if axes is None and figure is not None else axes)
        self._draw(axes)
        return figure

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a FITS file with an extension for each table, and the other fields as the one row of ``VALUES``."""
        tables = {name: value for name, value in vars(self).items() if isinstance(value, QTable)}
        row = {name: np.asanyarray(value)[np.newaxis] for name, value in vars(self).items() if name not in tables}
        tables["values"] = QTable(row)
        write_result(path, kind=type(self).__name__, version=_VERSION, tables=tables, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `write` wrote."""
        fields: dict[str, Any] = read_result(path, kind=cls.__name__, version=_VERSION).tables
        for name, column in fields.pop("values").columns.items():
            fields[name] = column.tolist()[0] if column.unit is None else column[0]
        return cls(**fields)
