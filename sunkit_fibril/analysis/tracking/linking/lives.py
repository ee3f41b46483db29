"""When each fibril is born and dies. The images decide, because the tracer may miss a fibril that they still show."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.analysis.tracking.linking.views import FrameView

# A fibril is looked for in up to this many frames before and after its track. A short reach would see only the births
# of fibrils that change quickly, and so make the lifetime depend on the cadence.
_REACH = 64


class Life(NamedTuple):
    """When a fibril rose above half of its full depth and fell below it again, and whether each was seen."""

    birth: float
    death: float
    birth_seen: bool = False
    death_seen: bool = False
    #: The share of the frames between the two in which this track has a sighting.
    traced_fraction: float = 0


class _Frame(NamedTuple):
    number: int
    time: float
    anchor: int
    view: FrameView


class Lives:
    """Takes sharp frames in order, and keeps up to eleven of them, which lie ever further apart into the past."""

    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._times: list[float] = []
        #: For each track, the time and the depth wherever it was measured, and whether that is a sighting.
        self._depths: dict[int, list[tuple[float, float, bool]]] = defaultdict(list)
        self._past: list[_Frame] = []
        #: The last sightings of the fibrils that may still be alive.
        self._sought: list[Curves] = []

    def add(self, view: FrameView, time: float, anchor: int) -> None:
        """Note the depths of the fibrils of a frame, which have their ``track``, and of those that it lacks."""
        if self._past and time - self._past[0].time > self._max_gap:
            self._past, self._sought = [], []
        now, tracks = _Frame(len(self._times), time, anchor, view), view.curves.properties["track"]
        new = view.curves.select(np.array([track not in self._depths for track in tracks], bool))
        for past in self._past:
            if past.anchor == anchor:
                new = new.select(self._look(new, past))
        for track, depth in zip(tracks, np.nan_to_num(view.curves.properties["depth"]), strict=True):
            self._depths[track].append((time, depth, True))

        seen = view.curves.with_properties(number=now.number, anchor=anchor)
        sought = Curves.concatenate(self._sought or [seen])
        missed = ~np.isin(sought.properties["track"], tracks) & (sought.properties["number"] > now.number - _REACH)
        aligned = np.flatnonzero(missed & (sought.properties["anchor"] == anchor))
        missed[aligned] = self._look(sought.select(aligned), now)
        self._sought = [sought.select(missed), seen]
        self._past = [now, *(past for past in self._past if _is_kept(past.number, now.number + 1))]
        self._times.append(time)

    def finish(self) -> dict[int, Life]:
        """Return the life of every track that has a depth in a sharp frame."""
        lives = {}
        for track, samples in self._depths.items():
            times, depths, sighted = np.array(sorted(samples)).T
            if (half := depths[sighted > 0].max() / 2) > 0:
                first, last = np.flatnonzero(sighted * (depths >= half))[[0, -1]]
                birth, birth_seen = _fading(times[first::-1], depths[first::-1], half)
                death, death_seen = _fading(times[last:], depths[last:], half)
                frames = np.searchsorted(self._times, death, "right") - np.searchsorted(self._times, birth)
                lives[track] = Life(birth, death, birth_seen, death_seen, sighted[first : last + 1].sum() / frames)
        return lives

    def _look(self, fibrils: Curves, frame: _Frame) -> NDArray[np.bool_]:
        """Note the depths of fibrils in another frame, and return which of them it may still show."""
        if not len(fibrils):
            return np.empty(0, bool)
        depths = frame.view.depths_of(fibrils)
        for track, depth in zip(fibrils.properties["track"], depths, strict=True):
            self._depths[track].append((frame.time, depth, False))
        return depths > fibrils.properties["depth"].clip(0) / 5


def _fading(times: NDArray, depths: NDArray, level: float) -> tuple[float, bool]:
    """Return when a depth first falls below ``level``; or, if that is not seen, the last time that it was known."""
    stop = np.argmin(np.append(depths >= level, False))
    if stop == len(times) or np.isnan(depths[stop]):
        return times[stop - 1], False
    return np.interp(level, depths[[stop, stop - 1]].clip(0), times[[stop, stop - 1]]), True


def _is_kept(frame: int, now: int) -> bool:
    """Keep the last three frames, every second of the four before those, every fourth of the next eight, and so on."""
    age = now - frame
    return age < _REACH and frame % 2 ** max(age.bit_length() - 2, 0) == 0
