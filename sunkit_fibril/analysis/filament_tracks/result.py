"""The result of following filaments over hours and days."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from astropy.table import QTable

from sunkit_fibril._utils.labels import chosen_rows
from sunkit_fibril._utils.result import Result
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.io.results import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KIND, _VERSION = "FilamentTracks", 1
_TABLES = ("catalog", "sightings", "events", "frames")


@dataclass(frozen=True, eq=False, repr=False)
class FilamentTracks(Result):
    """
    Filaments followed through several frames, from `track_filaments`; :ref:`filament-tracks` describes the tables.

    Index the tracks as you would their catalog, to get new tracks that keep their numbers.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> disks = [sf.data.simulate_filaments(size=400, count=2 - day, elapsed=day * u.day).image for day in (0, 1)]
    >>> parts = [disk.submap([110, 70] * u.pix, top_right=[215, 305] * u.pix) for disk in disks]
    >>> tracks = sf.analysis.track_filaments(map(sf.find_filaments, parts))
    >>> tracks[tracks.catalog["frames"] == 2]
    <FilamentTracks: 1 tracks and 0 events in 2 frames>
    """

    #: One row for each track.
    catalog: QTable
    #: One row for each filament of each frame, in order of time, with its ``track``, ``frame`` and ``label``.
    sightings: QTable
    #: One row for each appearance and disappearance, which happened ``after`` one time and ``before`` another.
    events: QTable
    #: One row for each frame, in the order in which they were given.
    frames: QTable

    def __post_init__(self) -> None:
        remedy = "Select with tracks[rows], or change a copy of the table."
        vars(self).update({name: ResultTable(getattr(self, name)).lock(remedy) for name in _TABLES})
        self.catalog.lead(self._follow_catalog, remedy)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _follow_catalog(self) -> None:
        remaining = self[:]
        vars(self).update(sightings=remaining.sightings, events=remaining.events)

    def __len__(self) -> int:
        return len(self.catalog)

    def __getitem__(self, rows: Any) -> Self:
        catalog = self.catalog[chosen_rows(rows, len(self), "tracks")]
        sightings, events = (
            table[np.isin(table["track"], catalog["track"])] for table in (self.sightings, self.events)
        )
        return replace(self, catalog=catalog, sightings=sightings, events=events)

    def __repr__(self) -> str:
        return f"<FilamentTracks: {len(self)} tracks and {len(self.events)} events in {len(self.frames)} frames>"

    def _key_numbers(self) -> dict[str, Any]:
        times = self.frames["time"]
        return {
            "From": times.min(),
            "To": times.max(),
            "Frames": len(times),
            "Tracks": len(self),
            "Events": len(self.events),
        }

    def history(self, track: int) -> QTable:
        """Return the `sightings` of one track. A frame in which the filament is in pieces has a row for each."""
        if track not in self.catalog["track"]:
            raise ValueError(f"track is {track}, which no track has; tracks.catalog lists them, numbered from 1.")
        return self.sightings[self.sightings["track"] == track]

    def plot(self, *, figure: "Figure | None" = None, axes: "Axes | None" = None) -> "Figure":
        """Draw the area of each track against time, with its events, in ``axes``, in ``figure`` or in a new one."""
        from sunkit_fibril.visualization.filaments import plot_filament_tracks

        return plot_filament_tracks(self, figure, axes)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the four tables as the extensions of one FITS file."""
        tables = {name: getattr(self, name) for name in _TABLES}
        write_result(path, kind=_KIND, version=_VERSION, tables=tables, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        return cls(**read_result(path, kind=_KIND, version=_VERSION).tables)
