"""When each fibril is born and dies. The images decide, because the tracer may miss a fibril that they still show."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves, Indices
from sunkit_fibril.analysis.tracking.linking.views import FrameView

# A fibril is looked for in up to this many frames before and after its track. A short reach would see only the births
# of fibrils that change quickly, and so make the lifetime depend on the cadence.
_REACH = 64


class Life(NamedTuple):
    """When a fibril rose above half of its full depth and fell below it again, and whether each was seen."""

    birth: float
    death: float
    birth_seen: bool
    death_seen: bool
    #: The later track that it goes on as, or 0. The death is then that one's.
    continued_as: int


class _Sample(NamedTuple):
    time: float
    depth: float
    #: Another track that lies there, or 0.
    track: int = 0


@dataclass
class _LightCurve:
    """The depth of a fibril before its first sighting (the latest first), in its sightings, and since."""

    before: list[_Sample] = field(default_factory=list)
    during: list[_Sample] = field(default_factory=list)
    after: list[_Sample] = field(default_factory=list)

    def half_depth(self) -> float:
        # The deepest few sightings may be blends with another fibril.
        return np.sort(np.nan_to_num([sample.depth for sample in self.during]))[int(0.75 * len(self.during))] / 2

    def life(self, continued_as: int) -> Life:
        half = self.half_depth()
        if not half > 0:
            return Life(self.during[0].time, self.during[-1].time, False, False, continued_as)
        depths = np.array([sample.depth for sample in self.during])
        first = int(np.argmax(depths >= half))
        # What rises again from under a third of the full depth is a new fibril in the same place.
        faded = np.cumsum((depths < half * 2 / 3) & (np.arange(len(depths)) > first)) > 0
        last = np.flatnonzero((depths >= half) & ~faded)[-1]
        birth, birth_seen = _fading(self.during[first::-1] + self.before, half)
        death, death_seen = _fading(self.during[last:] + self.after, half)
        return Life(birth, death, birth_seen, death_seen, continued_as)


def _fading(samples: list[_Sample], level: float) -> tuple[float, bool]:
    """Return when a depth first falls below ``level``; or, if that is not seen, the last time that it was known."""
    time, depth, _ = samples[0]
    for next_time, next_depth, _ in samples[1:]:
        if next_depth < level:
            return time + (next_time - time) * (depth - level) / (depth - max(next_depth, 0)), True
        if np.isnan(next_depth):
            break
        time, depth = next_time, next_depth
    return time, False


class _Past(NamedTuple):
    number: int
    time: float
    anchor: int
    view: FrameView


class Lives:
    """Takes sharp frames in order, and keeps up to eleven of them, which lie ever further apart into the past."""

    def __init__(self, max_gap: float) -> None:
        self._max_gap = max_gap
        self._curves: dict[int, _LightCurve] = defaultdict(_LightCurve)
        self._past: list[_Past] = []
        #: The last sightings of the fibrils that may still be alive.
        self._sought: list[Curves] = []

    def add(self, view: FrameView, time: float, anchor: int) -> None:
        """Note the depths of the fibrils of a frame, which have their ``track``, and of those that it lacks."""
        if self._past and time - self._past[0].time > self._max_gap:
            self._past, self._sought = [], []
        now = _Past(self._past[0].number + 1 if self._past else 0, time, anchor, view)
        tracks = view.curves.properties["track"]
        new = view.curves.select(np.array([track not in self._curves for track in tracks], bool))
        for past in self._past:
            if past.anchor == anchor:
                # A fibril that was there as another track has no birth of its own.
                alive, others = self._look(new, past, "before")
                new = new.select(alive & (others == 0))
        for track, depth in zip(tracks, view.curves.properties["depth"], strict=True):
            self._curves[track].during.append(_Sample(time, depth))
            self._curves[track].after.clear()

        seen = view.curves.with_properties(number=now.number, anchor=anchor)
        sought = Curves.concatenate(self._sought or [seen])
        missed = ~np.isin(sought.properties["track"], tracks) & (sought.properties["number"] > now.number - _REACH)
        aligned = np.flatnonzero(missed & (sought.properties["anchor"] == anchor))
        missed[aligned] = self._look(sought.select(aligned), now, "after")[0]
        self._sought = [sought.select(missed), seen]
        self._past = [now, *(past for past in self._past if _is_kept(past.number, now.number + 1))]

    def finish(self) -> dict[int, Life]:
        """Return the life of every track that is in a sharp frame."""
        lives = {}
        # The latest tracks come first, so that each already has the sightings of those that it goes on as.
        for track, curve in reversed(self._curves.items()):
            half, successor = curve.half_depth(), 0
            for _, depth, other in curve.after:
                if not depth >= half:
                    break
                if other and self._curves[other].during[0].time > curve.during[-1].time:
                    curve.during, curve.after = curve.during + self._curves[other].during, self._curves[other].after
                    successor = other
                    break
            lives[track] = curve.life(successor)
        return lives

    def _look(self, fibrils: Curves, frame: _Past, side: str) -> tuple[NDArray[np.bool_], Indices]:
        """Note the depths of fibrils in another frame. Returns which it may still show, and its tracks under them."""
        if not len(fibrils):
            return np.empty(0, bool), np.empty(0, np.intp)
        depths, others = frame.view.depths_of(fibrils), frame.view.tracks_under(fibrils)
        for track, *found in zip(fibrils.properties["track"], depths.tolist(), others.tolist(), strict=True):
            getattr(self._curves[track], side).append(_Sample(frame.time, *found))
        return depths > fibrils.properties["depth"].clip(0) / 5, others


def _is_kept(frame: int, now: int) -> bool:
    """Keep the last three frames, every second of the four before those, every fourth of the next eight, and so on."""
    age = now - frame
    return age < _REACH and frame % 2 ** max(age.bit_length() - 2, 0) == 0
