"""The table that results hold: astropy can write it in any format, and it never falls out of step with its result."""

import os
import weakref
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import astropy.units as u
from astropy.coordinates import SkyCoord
from astropy.table import Column as PlainColumn
from astropy.table import QTable, Table
from sunpy.coordinates import Helioprojective

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.headers.observer import frame_cards
from sunkit_fibril._world.headers.units import unit_string
from sunkit_fibril.io.atomic import atomic_write

#: The columns by which the tables and Maps of a result refer to each other. They come first in a table, so a later
#: column of such a name is the user's own.
_KEYS = ("label", "track", "frame")


def _check_not_fixed(column: Any) -> None:
    if column.info.name in _KEYS and not column.flags.writeable:
        raise ValueError(
            f"The column {column.info.name!r} cannot be changed, as it ties this table to the rest of its result. Put "
            "your own numbers in a new column, or change a copy of the table."
        )


def _unless_fixed(change: Callable[..., Any]) -> Callable[..., Any]:
    def checked(column: PlainColumn, *args: Any) -> Any:
        _check_not_fixed(column)
        return change(column, *args)

    return checked


class Column(PlainColumn):
    """A column that says why it cannot be changed, where NumPy would only call it read-only."""

    __setitem__ = _unless_fixed(PlainColumn.__setitem__)
    __iadd__ = _unless_fixed(PlainColumn.__iadd__)
    __isub__ = _unless_fixed(PlainColumn.__isub__)
    __imul__ = _unless_fixed(PlainColumn.__imul__)


class ResultTable(QTable):
    """
    A `~astropy.table.QTable` that can be written although it holds positions on the Sun and arrays.

    Its copies belong to no result, and may be changed in any way.
    """

    Column = Column
    _after_removal: Any = None
    _remedy = ""
    _keys: tuple[str, ...] = ()

    def lead(self, follow: Callable[[], None], remedy: str) -> "ResultTable":
        """Call the method ``follow`` whenever rows have been removed, and refuse new rows with this ``remedy``."""
        # A strong reference would keep the result's Maps in memory until the garbage collector next runs.
        self._after_removal = weakref.WeakMethod(follow)
        return self.lock(remedy)

    def lock(self, remedy: str) -> "ResultTable":
        """Refuse to add, remove or reorder rows, with this ``remedy``, and to change the columns that number them."""
        self._remedy, self._keys = remedy, tuple(takewhile(_KEYS.__contains__, self.colnames))
        self._set_keys(writeable=False)
        return self

    def _set_keys(self, *, writeable: bool) -> None:
        for name in self.columns.keys() & self._keys:
            self[name].flags.writeable = writeable

    def _change_rows(self, change: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._set_keys(writeable=True)
        try:
            change(*args, **kwargs)
        finally:
            self._set_keys(writeable=False)

    def replace_column(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Replace a column, unless it ties the table to a result."""
        if name in self._keys:
            _check_not_fixed(self[name])
        super().replace_column(name, *args, **kwargs)

    def rename_column(self, name: str, new_name: str) -> None:
        """Rename a column, unless it ties the table to a result."""
        if name in self._keys:
            _check_not_fixed(self[name])
        super().rename_column(name, new_name)

    def _refuse(self, change: str, *, locked_only: bool = True) -> None:
        if self._remedy and not (locked_only and self._after_removal):
            raise ValueError(f"The rows of this table cannot be {change}, as a result needs them. {self._remedy}")

    def remove_rows(self, row_specifier: Any) -> None:
        """Remove rows. If this is a result's catalog, they leave the rest of the result too."""
        self._refuse("removed")
        self._change_rows(super().remove_rows, row_specifier)
        if self._after_removal and (follow := self._after_removal()):
            follow()

    def insert_row(self, *args: Any, **kwargs: Any) -> None:
        """Add a row, unless the table belongs to a result."""
        self._refuse("added to", locked_only=False)
        super().insert_row(*args, **kwargs)

    def sort(self, *args: Any, **kwargs: Any) -> None:
        """Sort the rows, unless a result depends on their order."""
        self._refuse("sorted")
        self._change_rows(super().sort, *args, **kwargs)

    def reverse(self) -> None:
        """Reverse the rows, unless a result depends on their order."""
        self._refuse("reversed")
        self._change_rows(super().reverse)

    def write(self, output: Any, *args: Any, **kwargs: Any) -> None:
        """
        Write the table as `astropy.table.Table.write` does, in a form that opens without sunpy.

        A position becomes the columns ``NAME_Tx`` and ``NAME_Ty``, and its date and observer go into the metadata.
        Except in ECSV and FITS, a column of arrays becomes the columns ``NAME_0``, ``NAME_1`` and so on.
        """
        if isinstance(output, str | os.PathLike) and not kwargs.get("append"):
            with atomic_write(output, overwrite=kwargs.pop("overwrite", False)) as draft:
                self._write(draft, *args, **kwargs)
        else:
            self._write(output, *args, **kwargs)

    def _write(self, output: Any, *args: Any, **kwargs: Any) -> None:
        form = kwargs.get("format") or Path(str(getattr(output, "name", output)).removesuffix(".gz")).suffix
        holds_arrays = any(name in form.lower() for name in ("ecsv", "fit", "fts"))
        columns, meta = {}, dict(self.meta)
        for name, column in self.columns.items():
            if isinstance(column, SkyCoord) and isinstance(column.frame, Helioprojective):
                columns[f"{name}_Tx"], columns[f"{name}_Ty"] = (
                    u.Quantity(angle, u.arcsec) for angle in (column.Tx, column.Ty)
                )
                meta |= frame_cards(column.frame)
            elif len(column.shape) == 2 and not holds_arrays:
                columns |= {f"{name}_{index}": column[:, index] for index in range(column.shape[1])}
            else:
                columns[name] = column
        if "value" not in columns:
            QTable(columns, meta=meta).write(output, *args, **kwargs)
            return
        # astropy fails on a Quantity of this name. A plain column loses a unit that FITS lacks, unless it is spelt out.
        table = Table(columns, meta=meta)
        if table["value"].unit is not None and "ecsv" not in form.lower():
            table["value"].unit = u.UnrecognizedUnit(unit_string(table["value"].unit))
        with ignoring(u.UnitsWarning):
            table.write(output, *args, **kwargs)
