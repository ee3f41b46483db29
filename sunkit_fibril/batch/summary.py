"""One table for a batch of tracings, with a row for each frame."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, vstack
from astropy.time import Time

from sunkit_fibril._utils.errors import OutputExistsError
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.atomic import atomic_write, check_writable
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.io.results import peek_header, peek_table
from sunkit_fibril.quality.result import MEASURES, REASONS_KEY, USABLE_KEY

# Each column, with its value in a row that lacks it.
_COLUMNS: dict[str, Any] = {
    **{"file": "", "time": "", "site": "", "status": "", "usable": False, "fibrils": -1},
    **{"median_length": math.nan * u.arcsec, "total_length": math.nan * u.arcsec},
    "median_surface_length": math.nan * u.Mm,
    **{name: math.nan * (unit or 1) for name, (_, unit) in MEASURES.items()},
    **{"reasons": "", "source": "", "result": ""},
}
# A spreadsheet runs text that starts with one of these signs, and turns text of digits into a number or a date. In
# some countries it starts a cell at each semicolon.
_NOT_TEXT = re.compile(r"(?:^|(?<=;))(?=\s*[=+\-@]|[\t\r\n])|^(?=[\d\s.,:/%eE+-]+$)")


def frame_row(source: Path, status: str, cards: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row of a frame, from the header that its result has or would have had."""
    row = _COLUMNS | {"file": source.name, "source": str(source), "status": status}
    if cards:
        grid = SkyGrid(dict(cards), (0, 0))
        row |= {"time": grid.date or "", "site": grid.site}
        row |= {"usable": cards.get(USABLE_KEY, True), "reasons": cards.get(REASONS_KEY) or ""}
        row |= {name: cards[key] * (unit or 1) for name, (key, unit) in MEASURES.items() if key in cards}
    return row


def traced_row(source: Path, result: Path) -> dict[str, Any]:
    """Return the row of a frame that has a result, whose Maps are not read."""
    cards, catalog = peek_header(result, "mask"), peek_table(result, "catalog")
    row = frame_row(source, "traced", cards) | {"result": str(result), "fibrils": len(catalog)}
    for name in {"length", "surface_length"}.intersection(catalog.colnames):
        if np.isfinite(catalog[name]).any():
            row[f"median_{name}"] = np.nanmedian(catalog[name])
    return row | {"total_length": catalog["length"].sum()}


def make_summary(rows: list[dict[str, Any]], counted: str) -> ResultTable:
    """Return the rows as a table. What a row lacks is NaN, empty text, or masked."""
    table = ResultTable(rows, names=list(_COLUMNS))
    undated = np.asarray(table["time"] == "")
    table["time"] = Time(np.ma.array(np.where(undated, "2000-01-01", table["time"]), mask=undated), format="isot")
    table["fibrils"] = np.ma.masked_less(table["fibrils"].data, 0)
    table.rename_column("fibrils", counted)
    return table


def check_summary_path(path: str | os.PathLike[str], *, overwrite: bool, counted: str = "fibrils") -> Path:
    """Raise unless a summary may be written there. An earlier summary may always be replaced."""
    return _check_path(path, "summary", re.escape(",".join(_COLUMNS).replace("fibrils", counted)), overwrite)


def check_hek_path(path: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """Raise unless a table in HEK's columns may be written there. One from an earlier run may always be replaced."""
    return _check_path(path, "hek", "event_type,event_starttime,event_endtime,frm_name,.*,skel_chaincode", overwrite)


def _check_path(path: str | os.PathLike[str], option: str, heading: str, overwrite: bool) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() != ".csv":
        raise ValueError(f"{option} is {str(path)!r}; give a name that ends in .csv.")
    if path.is_file() and not overwrite:
        with path.open("rb") as file:
            if not re.fullmatch(heading.encode(), file.readline(1000).rstrip()):
                raise OutputExistsError(
                    f"{path} exists, and is not the summary of an earlier run. Choose another name, or pass "
                    "overwrite=True to replace it."
                )
    return check_writable(path, overwrite=True) if path.exists() else path


def write_summary(summary: ResultTable, path: Path) -> None:
    """Write a CSV file in which text stays text, and what is missing is an empty cell."""
    cells = ResultTable(summary)
    cells["time"] = np.where(summary["time"].mask, "", summary["time"].unmasked.isot)
    for name, blank in _COLUMNS.items():
        if isinstance(blank, float | u.Quantity):
            cells[name] = MaskedColumn(np.ma.masked_invalid(summary[name].value), format=".6g")
        elif blank == "" and name != "time":
            cells[name] = [_NOT_TEXT.sub("'", text) for text in summary[name]]
    _write_csv(cells, path)


def write_hek(catalogs: list[ResultTable], path: Path) -> None:
    """Write the tables of `Filaments.hek_catalog` as one CSV file."""
    cells = vstack(catalogs)
    cells["obs_observatory"] = np.array([_NOT_TEXT.sub("'", text) for text in cells["obs_observatory"]], str)
    _write_csv(cells, path)


def _write_csv(cells: ResultTable, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic_write(path, overwrite=True) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        cells.write(file, format="ascii.csv", fast_writer=False)
