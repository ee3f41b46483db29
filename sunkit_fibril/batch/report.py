"""What a batch run did, and its tables with a row for each frame or filament."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, QTable, vstack
from astropy.time import Time

from sunkit_fibril._utils.errors import OutputExistsError
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.atomic import atomic_write, check_writable
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.io.results import peek_catalog, peek_header
from sunkit_fibril.quality.result import MEASURES, REASONS_KEY, USABLE_KEY

# Each column, with its value in a row that lacks it.
_COLUMNS: dict[str, Any] = {
    **{"file": "", "time": "", "site": "", "status": "", "usable": False, "fibrils": -1},
    **{"median_length": math.nan * u.arcsec, "total_length": math.nan * u.arcsec},
    "median_surface_length": math.nan * u.Mm,
    **{name: math.nan * (unit or 1) for name, (_, unit) in MEASURES.items()},
    **{"reasons": "", "source": "", "result": ""},
}
_HEADINGS = {
    "summary": ",".join(_COLUMNS).replace("fibrils", "(fibrils|filaments)"),
    "hek": "event_type,event_starttime,event_endtime,frm_name,.*,skel_chaincode",
}
# A spreadsheet runs text that starts with one of these signs, and turns text of digits into a number or a date. In
# some countries it starts a cell at each semicolon.
_NOT_TEXT = re.compile(r"(?:^|(?<=;))(?=\s*[=+\-@]|[\t\r\n])|^(?=[\d\s.,:/%eE+-]+$)")


@dataclass(frozen=True, repr=False)
class BatchReport:
    """
    What became of each input of `trace_files` or of another call that takes many files.

    Attributes
    ----------
    results : dict
        The result file of each input that has one, in the order of the inputs.
    kept : list
        The inputs whose results were already up to date.
    set_aside : dict
        For each input whose earlier result was out of date, the new name of that earlier result.
    failures : dict
        The cause, for each input that failed.
    remedies : dict
        For each failure that an option can cure, the names of those options, such as ``("scale",)``.
    skipped : dict
        The reasons, for each full disk that was too spoiled to trace. These are not among the failures.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> report = sf.trace_files(["no_such_frame.fits"], method="threshold")
    >>> report
    <BatchReport: 0 written, 0 already up to date, 1 failed>
    >>> [path.name for path in report.failures]
    ['no_such_frame.fits']
    """

    results: dict[Path, Path]
    kept: list[Path]
    set_aside: dict[Path, Path]
    failures: dict[Path, str]
    remedies: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    skipped: dict[Path, str] = field(default_factory=dict)
    # Every input of a batch of tracings, in order, with the header cards of those that were skipped.
    _frames: dict[Path, dict[str, Any]] | None = None
    # What the summary counts in each frame.
    _counted: str = "fibrils"

    def summary(self) -> QTable:
        """Return a row for each input of `trace_files`, with its quality and fibrils; see :ref:`summary`."""
        if self._frames is None:
            raise ValueError("Only the report of trace_files, trace_scan_files or filament_files has a summary.")
        rows = []
        for source, cards in self._frames.items():
            status = "traced" if source in self.results else "skipped" if source in self.skipped else "failed"
            row = _frame_row(source, status, cards, self.results.get(source))
            rows.append(row | {"reasons": self.failures.get(source, row["reasons"])})
        table = ResultTable(rows, names=list(_COLUMNS))
        undated = np.asarray(table["time"] == "")
        table["time"] = Time(np.ma.array(np.where(undated, "2000-01-01", table["time"]), mask=undated), format="isot")
        table["fibrils"] = np.ma.masked_less(table["fibrils"].data, 0)
        table.rename_column("fibrils", self._counted)
        return table

    def __str__(self) -> str:
        written = len(self.results) - len(self.kept)
        skipped = f"{len(self.skipped)} skipped, " if self.skipped else ""
        return f"{written} written, {len(self.kept)} already up to date, {skipped}{len(self.failures)} failed"

    def __repr__(self) -> str:
        return f"<BatchReport: {self}>"


def _frame_row(source: Path, status: str, cards: Mapping[str, Any], result: Path | None) -> dict[str, Any]:
    """Return the row of a frame from its ``result``, whose Maps are not read, or from the header it would have had."""
    row = _COLUMNS | {"file": source.name, "source": str(source), "status": status}
    if result:
        cards, catalog = peek_header(result), peek_catalog(result)
        row |= {"result": str(result), "fibrils": len(catalog), "total_length": catalog["length"].sum()}
        for name in {"length", "surface_length"}.intersection(catalog.colnames):
            if np.isfinite(catalog[name]).any():
                row[f"median_{name}"] = np.nanmedian(catalog[name])
    if cards:
        grid = SkyGrid(dict(cards), (0, 0))
        row |= {"time": grid.date or "", "site": grid.site}
        row |= {"usable": cards.get(USABLE_KEY, True), "reasons": cards.get(REASONS_KEY) or ""}
        row |= {name: cards[key] * (unit or 1) for name, (key, unit) in MEASURES.items() if key in cards}
    return row


def check_table_path(path: str | os.PathLike[str], option: str, *, overwrite: bool) -> Path:
    """Raise unless the table of this ``option`` may be written there. An earlier one may always be replaced."""
    path = Path(path).expanduser()
    if path.suffix.lower() != ".csv":
        raise ValueError(f"{option} is {str(path)!r}; give a name that ends in .csv.")
    if path.is_file() and not overwrite:
        with path.open("rb") as file:
            if not re.fullmatch(_HEADINGS[option].encode(), file.readline(1000).rstrip()):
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
