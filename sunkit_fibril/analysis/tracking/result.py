"""The result of following fibrils through a time series."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.interpolate import CubicSpline

from sunkit_fibril._utils.labels import chosen_rows
from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.grid import Positions, SkyGrid
from sunkit_fibril.analysis.tracking.linking.views import centre_of
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.io.results import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND, _VERSION = "FibrilTracks", 3
# The columns that version 1 did not have, with their units and the shapes of their cells.
_NEW_SIGHTING_COLUMNS = {
    "link_probability": (1, ()),
    "displacement_error": (u.arcsec, ()),
    "slit_displacement": (u.arcsec, (9,)),
    "slit_error": (u.arcsec, (9,)),
}


@dataclass(frozen=True, eq=False, repr=False)
class FibrilTracks(Result):
    """
    Fibrils followed through a time series, as made by `track_fibrils`.

    A sighting is one fibril in one frame, and a track is the chain of sightings of one fibril. Positions are in the
    coordinates of the first frame, free of solar rotation and of the motion of the field. Index the tracks as you would
    their catalog, as in ``tracks[tracks.catalog["sightings"] > 5]``, to get new tracks that keep their numbers.

    Examples
    --------
    >>> from sunkit_fibril.analysis import track_fibrils
    >>> from sunkit_fibril.data import simulate_sequence
    >>> tracks = track_fibrils(simulate_sequence(frames=3, shape=(96, 96)).maps, method="threshold")
    >>> tracks.frames.colnames
    ['time', 'fibrils', 'shift_west', 'shift_north', 'rotation', 'reference', 'aligned', 'sharp']
    """

    #: One row for each track; see :ref:`track-tables` for the columns.
    catalog: QTable
    #: One row for each fibril of each frame, with its ``track``, its ``link_probability`` and its ``displacement``.
    sightings: QTable
    #: One row for each frame, with the motion of the field that was removed, and whether it is ``sharp``.
    frames: QTable
    #: The grid of the first frame.
    grid: SkyGrid
    #: The limits of the linking, in arcsec, radians and seconds, and whether the pointing was ``corrected``.
    options: dict[str, Any]

    def __post_init__(self) -> None:
        remedy = "Select with tracks[rows], or change a copy of the table."
        vars(self).update(
            catalog=ResultTable(self.catalog).lead(self._follow_catalog, remedy),
            sightings=ResultTable(self.sightings).lock(remedy),
            frames=ResultTable(self.frames).lock(remedy),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _follow_catalog(self) -> None:
        vars(self)["sightings"] = self[:].sightings

    def __len__(self) -> int:
        return len(self.catalog)

    def __getitem__(self, rows: Any) -> Self:
        catalog = self.catalog[chosen_rows(rows, len(self), "tracks")]
        return replace(
            self, catalog=catalog, sightings=self.sightings[np.isin(self.sightings["track"], catalog["track"])]
        )

    def _key_numbers(self) -> dict[str, Any]:
        duration = (self.frames["time"][-1] - self.frames["time"][0]).sec
        numbers = {"Frames": f"{len(self.frames)}, over {duration:.0f} s", "Tracks": len(self)}
        if len(self):
            numbers["Most sightings of one"] = self.catalog["sightings"].max()
        return self.grid.summary() | numbers

    def __repr__(self) -> str:
        return f"<FibrilTracks: {len(self.catalog)} tracks in {len(self.frames)} frames>"

    def history(self, track: int) -> QTable:
        """Return the `sightings` of one track, in order of time."""
        rows = self.sightings[self.sightings["track"] == track]
        if len(rows) == 0:
            raise ValueError(f"track is {track}, which no track has; tracks.catalog lists them, numbered from 1.")
        return rows

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Show where the tracks lie, their lifetimes, and the pointing shifts, in ``figure`` or a new one."""
        from sunkit_fibril.visualization.tracks import plot_tracks

        return plot_tracks(self, figure=figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the three tables as the extensions of one FITS file."""
        tables = {"catalog": self.catalog, "sightings": self.sightings, "frames": self.frames}
        attributes = {"cards": self.grid.cards, "shape": self.grid.shape, "options": self.options}
        write_result(path, kind=_KIND, version=_VERSION, tables=tables, attributes=attributes, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "FibrilTracks":
        """Read what `write` wrote."""
        stored = read_result(path, kind=_KIND, version=_VERSION)
        grid = SkyGrid(stored.attributes["cards"], stored.attributes["shape"])
        catalog, sightings = stored.tables["catalog"], stored.tables["sightings"]
        if "duration" not in catalog.colnames:
            for name, (unit, cell) in _NEW_SIGHTING_COLUMNS.items():
                sightings[name] = np.full((len(sightings), *cell), np.nan) * unit
            catalog["duration"], catalog["slit_spacing"] = (
                np.full(len(catalog), np.nan) * unit for unit in (u.s, u.arcsec)
            )
            catalog["birth_seen"] = catalog["death_seen"] = ~np.asarray(catalog["truncated"])
        if "span" not in catalog.colnames:
            # Up to version 2, the span was called the lifetime. No turn was removed, and no frame was set aside.
            frames, catalog["span"] = stored.tables["frames"], catalog["lifetime"]
            starts = (catalog["start"] - frames["time"][0]).to(u.s) if len(catalog) else 0
            catalog["birth"] = starts - (catalog["duration"] - catalog["span"]) / 2
            catalog["traced_fraction"] = np.ones(len(catalog))
            sightings["removed_displacement"] = np.full(len(sightings), np.nan) * u.arcsec
            frames["rotation"], frames["reference"], frames["sharp"] = 0 * u.deg, "unknown", True
        return cls(**stored.tables, grid=grid, options=stored.attributes["options"])


def as_observed(tracks: FibrilTracks, positions: Positions, frame: int) -> Positions:
    """Put the turn and the error of pointing of one frame back into positions of the tracks."""
    row, centre = tracks.frames[frame], centre_of(tracks.grid)
    shift = (row["shift_west"] + 1j * row["shift_north"]).to_value(u.arcsec)
    return centre + (positions - centre) * np.exp(1j * row["rotation"].to_value(u.rad)) + shift


def smooth_paths(paths: Positions) -> Positions:
    """Return closer points on the splines through the paths of sightings, which lie along the last axis."""
    count = paths.shape[-1]
    return paths @ CubicSpline(np.arange(count), np.eye(count))(np.linspace(0, count - 1, 8 * count)).T
