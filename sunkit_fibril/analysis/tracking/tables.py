"""The three tables of `FibrilTracks`, from what the linking found."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from astropy.time import Time
from numpy.typing import NDArray

from sunkit_fibril._utils.angles import doubled, undoubled
from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.grid import Floats, Positions, SkyGrid
from sunkit_fibril.analysis._points import group_means
from sunkit_fibril.analysis.tracking.frames import kilometres_per_arcsec
from sunkit_fibril.analysis.tracking.linking.linker import Alignment
from sunkit_fibril.analysis.tracking.linking.lives import Life
from sunkit_fibril.analysis.tracking.linking.seeing import seeing_offsets
from sunkit_fibril.analysis.tracking.linking.slits import SLITS, cross_slits, mean_offsets, unit_error
from sunkit_fibril.fibrils.curves.resampling import resample

CATALOG_COLUMNS = ("label", "length", "width", "orientation", "cut_by_edge")
# A shift that is fitted to n independent fibrils takes up 2 / n of their motion. Jitter must exceed that clearly.
_CHANCE_SHARE = 3


def frame_table(
    sightings: list[Curves], alignments: list[Alignment], when: Time, pointings: Positions, sharp: NDArray
) -> QTable:
    """Return a row for each frame."""
    return QTable(
        {
            "time": when,
            "fibrils": list(map(len, sightings)),
            "shift_west": pointings.real * u.arcsec,
            "shift_north": pointings.imag * u.arcsec,
            "rotation": np.degrees([frame.angle for frame in alignments]) * u.deg,
            "reference": [frame.reference or "none" for frame in alignments],
            "aligned": [index == 0 or frame.anchor != index for index, frame in enumerate(alignments)],
            "sharp": sharp,
        }
    )


class Motions:
    """The positions of all sightings in their slits, in order of track and then of time."""

    def __init__(self, sightings: list[Curves], alignments: list[Alignment], centre: complex) -> None:
        lines, self._centre = Curves.concatenate(sightings), centre
        self.pointings = np.array([frame.pointing for frame in alignments])
        self._back = np.exp(-1j * np.array([frame.angle for frame in alignments]))
        self._order = np.argsort(lines.properties["track"], kind="stable")
        self._lines = lines.select(self._order)
        self._rows = self._lines.properties["track"] - 1
        self._frames = np.repeat(np.arange(len(sightings)), list(map(len, sightings)))[self._order]
        self._places, self._normals, self._offsets, self._weights = cross_slits(self._lines)

    def _relative_to(self, pointings: Positions) -> Floats:
        moved = ((self.pointings - pointings) * self._back)[self._frames, np.newaxis]
        return self._offsets + (moved * self._normals[self._rows].conj()).real

    def summed_displacement(self, pointings: Positions) -> float:
        """Return how much the fibrils move, if the field has these errors of pointing."""
        offsets = self._relative_to(pointings)
        return float(np.nansum((offsets - offsets[np.searchsorted(self._rows, self._rows)]) ** 2))

    def shows_jitter(self, drift: Positions) -> bool:
        """Tell whether the fibrils move together, about a steady ``drift``, more than independent fibrils would."""
        linked = np.diff(self._rows) == 0
        left, corrected = (
            np.nansum(np.diff(self._relative_to(pointings), axis=0)[linked] ** 2)
            for pointings in (drift, self.pointings)
        )
        return bool(left > corrected * (1 + _CHANCE_SHARE * len(self.pointings) / max(linked.sum(), 1)))

    def slit_spacing(self) -> Floats:
        """Return the distance between the slits of each track."""
        return np.abs(np.diff(self._places)).mean(axis=1)

    def table(
        self, catalogs: list[dict[str, Any]], frames: QTable, pointings: Positions, resolution: float | None
    ) -> QTable:
        """Return a row for each sighting. The seeing is taken off unless the ``resolution`` is `None`."""
        rows, offsets = self._rows, self._relative_to(pointings)
        back = self._back[self._frames, np.newaxis]
        field = (self._places[rows] - self._centre) * (1 - back) + pointings[self._frames, np.newaxis] * back
        observed = offsets + (field * self._normals[rows].conj()).real
        if resolution is not None and len(rows):
            offsets -= seeing_offsets(self._places, self._normals, offsets, rows, self._frames, resolution)
        motion, offsets = mean_offsets(offsets, self._weights, rows)
        error, weights = unit_error(offsets, self._weights, rows) * u.arcsec, np.nansum(self._weights, axis=1)

        table = QTable({"track": rows + 1, "frame": self._frames, "time": frames["time"][self._frames]})
        for name in CATALOG_COLUMNS:
            table[name] = np.concatenate([catalog[name] for catalog in catalogs])[self._order]
        table["link_probability"] = self._lines.properties["link_probability"]
        table["displacement"] = motion * u.arcsec
        table["displacement_error"] = error / np.sqrt(np.where(weights > 0, weights, np.nan))
        table["removed_displacement"] = (mean_offsets(observed, self._weights, rows)[0] - motion) * u.arcsec
        table["slit_displacement"], table["slit_error"] = offsets * u.arcsec, error / np.sqrt(self._weights)
        paths = resample(self._lines, sizes=np.full(len(rows), SLITS)).points.reshape(-1, SLITS)
        paths += ((self.pointings - pointings) * self._back)[self._frames, np.newaxis]
        table["path_west"], table["path_north"] = paths.real * u.arcsec, paths.imag * u.arcsec
        return table


def track_table(
    sightings: QTable, frames: QTable, grid: SkyGrid, lives: dict[int, Life], slit_spacing: Floats
) -> QTable:
    """Return a row for each track."""
    rows, index = np.asarray(sightings["track"]) - 1, np.asarray(sightings["frame"])
    counts = np.bincount(rows)
    first, last = index[np.cumsum(counts) - counts], index[np.cumsum(counts) - 1]
    seconds = (frames["time"] - frames["time"][0]).sec.round(6)

    def mean(values: NDArray) -> NDArray:
        return group_means(rows, values, len(counts))

    displacement = sightings["displacement"].to_value(u.arcsec)
    times, measured = seconds[index] + 0 * displacement, np.bincount(rows, np.isfinite(displacement))
    delay, offset = times - mean(times)[rows], displacement - mean(displacement)[rows]
    slope = mean(delay * offset) / np.where(measured > 1, mean(delay**2), np.nan)
    sway = np.sqrt(mean((offset - slope[rows] * delay) ** 2) * measured / np.where(measured > 2, measured - 2, np.nan))
    middles = (sightings["path_west"] + 1j * sightings["path_north"])[:, SLITS // 2].to_value(u.arcsec)
    unknown = [Life(seconds[a], seconds[b]) for a, b in zip(first, last, strict=True)]
    found = np.reshape([lives.get(row + 1, life) for row, life in enumerate(unknown)], (-1, len(Life._fields)))
    birth, death, birth_seen, death_seen, traced_fraction = found.T
    return QTable(
        {
            "track": np.arange(1, len(counts) + 1),
            "start": frames["time"][first],
            "end": frames["time"][last],
            "sightings": counts,
            "span": (seconds[last] - seconds[first]) * u.s,
            "lifetime": (death - birth) * u.s,
            "birth": birth * u.s,
            "duration": (death - birth) * u.s,
            "birth_seen": birth_seen > 0,
            "death_seen": death_seen > 0,
            "truncated": birth_seen * death_seen == 0,
            "traced_fraction": traced_fraction,
            "position": grid.as_coordinates(mean(middles)),
            "length": mean(sightings["length"].to_value(u.arcsec)) * u.arcsec,
            "orientation": undoubled(mean(doubled(sightings["orientation"].to_value(u.deg)))) * u.deg,
            "transverse_velocity": slope * kilometres_per_arcsec(grid.frame) * u.km / u.s,
            "transverse_rms": sway * u.arcsec,
            "slit_spacing": slit_spacing * u.arcsec,
        }
    )
