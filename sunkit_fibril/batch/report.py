"""What a batch run did."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from astropy.table import QTable

from sunkit_fibril.batch.summary import frame_row, make_summary, traced_row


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
            if source in self.results:
                rows.append(traced_row(source, self.results[source]))
            elif source in self.skipped:
                rows.append(frame_row(source, "skipped", cards))
            else:
                rows.append(frame_row(source, "failed", cards) | {"reasons": self.failures[source]})
        return make_summary(rows, self._counted)

    def __str__(self) -> str:
        written = len(self.results) - len(self.kept)
        skipped = f"{len(self.skipped)} skipped, " if self.skipped else ""
        return f"{written} written, {len(self.kept)} already up to date, {skipped}{len(self.failures)} failed"

    def __repr__(self) -> str:
        return f"<BatchReport: {self}>"
