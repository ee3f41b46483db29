"""Link the filaments of many frames into tracks, and list their appearances and disappearances."""

import os
from collections.abc import Iterable, Sequence

import astropy.units as u
import numpy as np
from astropy.table import QTable, vstack
from astropy.time import Time
from numpy.typing import NDArray
from scipy import sparse

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril.analysis.filament_tracks.linking import COLUMNS, FilamentFrame, follow
from sunkit_fibril.analysis.filament_tracks.result import FilamentTracks
from sunkit_fibril.filaments.result import Filaments

# In days. In longer than this, the rotation of a single filament cannot be foretold.
_LONGEST_GAP = 7


def track_filaments(
    results: Iterable[Filaments | str | os.PathLike[str]], *, max_gap: u.Quantity = 3.5 * u.day
) -> FilamentTracks:
    """
    Follow filaments over hours and days, through the solar rotation, and through splits and merges.

    Parameters
    ----------
    results : iterable of `~sunkit_fibril.Filaments` or of path-like
        Two frames or more, in any order and from any sites. Only a small part of each is kept in memory, so give the
        names of their files, or a generator, if there are many.
    max_gap : `~astropy.units.Quantity`, optional
        How long a filament may be out of sight, up to 7 days, and still keep its track.

    Returns
    -------
    FilamentTracks

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> disks = [sf.data.simulate_filaments(size=400, count=2 - day, elapsed=day * u.day).image for day in (0, 1)]
    >>> parts = [disk.submap([110, 70] * u.pix, top_right=[215, 305] * u.pix) for disk in disks]
    >>> tracks = sf.analysis.track_filaments(map(sf.find_filaments, parts))
    >>> len(tracks), tracks.events["kind"].tolist()
    (2, ['disappearance'])
    """
    if (gap := positive_value(max_gap, u.day, "max_gap")) > _LONGEST_GAP:
        raise ValueError(f"max_gap is {max_gap}; give a time of up to {_LONGEST_GAP} days.")
    if isinstance(results, Filaments | str | os.PathLike):
        raise TypeError(f"results must be a list of Filaments or of their files, not one {type(results).__name__}.")
    given = sorted(enumerate(map(_as_frame, results)), key=lambda each: each[1].time)
    if len(given) < 2:
        raise ValueError(f"results has {len(given)} frames; tracking needs two or more.")
    numbers, frames = np.array([number for number, _ in given]), [frame for _, frame in given]
    times, counts = Time([frame.time for frame in frames]), [len(frame.catalog) for frame in frames]
    owners = np.repeat(np.arange(len(frames)), counts)
    links, faint, absences = _search(frames, times.jd, gap)
    graph = sparse.coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(owners),) * 2)
    sightings = vstack([frame.catalog for frame in frames])
    tracks = sparse.csgraph.connected_components(graph, directed=False)[1] + 1
    sightings.add_columns([tracks, numbers[owners], times[owners]], [0, 0, 0], ["track", "frame", "time"])
    table = QTable({"time": times, "site": [frame.grid.site for frame in frames], "filaments": counts})
    events = _events(sightings, absences, times)
    rows, others = faint[np.unique(np.c_[tracks[faint[:, 0]], faint[:, 1]], axis=0, return_index=True)[1]].T
    new = ~np.isin(tracks[rows] * len(frames) + others, tracks * len(frames) + owners)
    unlisted = sightings[rows[new]]
    unlisted["frame"], unlisted["time"] = numbers[others[new]], times[others[new]]
    for name in COLUMNS:
        unlisted[name][:] = {"label": -1, "chirality": "unknown"}.get(name, np.nan)
    sightings = vstack([sightings, unlisted])[np.argsort(np.append(owners, others[new]), kind="stable")]
    return FilamentTracks(_catalog(sightings), sightings, events, table[np.argsort(numbers)])


def _as_frame(result: Filaments | str | os.PathLike[str]) -> FilamentFrame:
    filaments = Filaments.read(result) if isinstance(result, str | os.PathLike) else result
    if not isinstance(filaments, Filaments):
        raise TypeError(f"results holds a {type(result).__name__}; pass each image to find_filaments first.")
    if not filaments.spines.grid.has_pointing:
        raise ValueError(
            "A frame has no date or no pointing, so the rotation cannot be followed. Give them to read_map."
        )
    return FilamentFrame.of(filaments)


def _search(frames: Sequence[FilamentFrame], days: NDArray[np.float64], gap: float) -> tuple[NDArray[np.intp], ...]:
    """Return rows of two linked sightings; then of a sighting and a frame in which it is faint; and is absent."""
    first = np.cumsum([0, *(len(frame.catalog) for frame in frames)])
    found: dict[str, list[tuple[int, int]]] = {"linked": [], "faint": [], "absent": []}
    for index in range(len(frames)):
        near = np.flatnonzero(np.abs(days - days[index]) <= gap)
        for others in (near[near > index], near[near < index][::-1]):
            for kind, row, other, partner in follow(frames, index, others.tolist()):
                found[kind].append((first[index] + row, first[other] + partner if kind == "linked" else other))
    return tuple(np.array(pairs, np.intp).reshape(-1, 2) for pairs in found.values())


def _events(sightings: QTable, absences: NDArray[np.intp], times: Time) -> QTable:
    """Return one event for each track and frame of absence, which is described by the largest of its pieces."""
    rows, absent = absences[np.argsort(-sightings["area"][absences[:, 0]], kind="stable")].T
    later = times[absent] > sightings["time"][rows]
    chosen = np.unique(np.c_[absent, sightings["track"][rows], later], axis=0, return_index=True)[1]
    seen, later = sightings[rows[chosen]], later[chosen]
    events = seen["track", "frame", "label", "latitude", "longitude", "carrington_longitude", "area", "length"]
    # The times of being seen, followed by those of being absent.
    both, places = np.concatenate([seen["time"], times[absent[chosen]]]), np.arange(len(seen))
    after, before = both[places + len(seen) * ~later], both[places + len(seen) * later]
    events.add_columns(
        [np.where(later, "disappearance", "appearance"), after, before], [3, 3, 3], ["kind", "after", "before"]
    )
    return events


def _catalog(sightings: QTable) -> QTable:
    """Describe each track. The pieces of a filament in one frame are added up."""
    tracks, first = np.unique(sightings["track"], return_index=True)
    last = len(sightings) - 1 - np.unique(sightings["track"][::-1], return_index=True)[1]
    values = np.empty((len(tracks), 6))
    for row, track in zip(values, tracks, strict=True):
        history = sightings[sightings["track"] == track]
        count, history = len(set(history["frame"])), history[history["label"] > 0]
        pieces = np.unique(history["frame"], return_inverse=True)[1]
        area, length = (np.median(np.bincount(pieces, history[name].value)) for name in ("area", "length"))
        weights = history["area"].value
        longitude = np.angle(weights @ np.exp(1j * history["carrington_longitude"].to_value(u.rad)), deg=True) % 360
        votes = np.sum(history["chirality"] == "dextral") - np.sum(history["chirality"] == "sinistral")
        row[:] = count, np.average(history["latitude"].value, weights=weights), longitude, area, length, votes
    counts, latitudes, longitudes, areas, lengths, hands = values.T
    return QTable(
        {
            **{"track": tracks, "first_seen": sightings["time"][first], "last_seen": sightings["time"][last]},
            **{"frames": counts.astype(int), "latitude": latitudes * u.deg, "carrington_longitude": longitudes * u.deg},
            **{"area": areas * u.Mm**2, "length": lengths * u.Mm},
            "chirality": np.array(["unknown", "dextral", "sinistral"])[np.sign(hands).astype(int)],
        }
    )
