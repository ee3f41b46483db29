"""When each fibril is born and dies. The images decide, because the tracer may miss a fibril that they still show."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sunkit_fibril._utils.curves import Curves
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


class _Sample(NamedTuple):
    time: float
    depth: float
    #: Whether another track lies there.
    taken: bool = False


@dataclass
class _LightCurve:
    """The depth of a fibril before its first sighting (the latest first), in its sightings, and since."""

    before: list[_Sample] = field(default_factory=list)
    during: list[_Sample] = field(default_factory=list)
    after: list[_Sample] = field(default_factory=list)

    def life(self) -> Life:
        depths = np.array([sample.depth for sample in self.during])
        # The deepest few sightings may be blends with another fibril.
        half = np.sort(np.nan_to_num(depths))[int(0.75 * len(depths))] / 2
        if not half > 0:
            return Life(self.during[0].time, self.during[-1].time, False, False)
        first, last = np.flatnonzero(depths >= half)[[0, -1]]
        birth, birth_seen = _fading(self.during[first::-1] + self.before, half)
        death, death_seen = _fading(self.during[last:] + self.after, half)
        return Life(birth, death, birth_seen, death_seen)


def _fading(samples: list[_Sample], level: float) -> tuple[float, bool]:
    """Return when a depth first falls below ``level``; or, if that is not seen, the last time that it was known."""
    time, depth, _ = samples[0]
    for next_time, next_depth, taken in samples[1:]:
        if next_depth < level:
            return time + (next_time - time) * (depth - level) / (depth - max(next_depth, 0)), True
        # A fibril that goes on as another track must not be counted twice.
        if np.isnan(next_depth) or taken:
            break
        time, depth = next_time, next_depth
    return time, False


class Moment(NamedTuple):
    """A frame's number and time, and the first of the frames that it is aligned with."""

    number: int
    time: float
    anchor: int


class Lives:
    """Takes frames in order, and keeps up to eleven of their images, which lie ever further apart into the past."""

    def __init__(self) -> None:
        self._curves: dict[int, _LightCurve] = defaultdict(_LightCurve)
        self._past: list[tuple[Moment, FrameView]] = []
        self._sought: list[tuple[Moment, Curves]] = []

    def add(self, view: FrameView, now: Moment) -> None:
        """Note the depths of the fibrils of a frame, which have their ``track``, and of those that it lacks."""
        tracks = view.curves.properties["track"]
        new = view.curves.select(np.array([track not in self._curves for track in tracks], bool))
        for past, image in self._past:
            new = self._look(new, now, image, past, "before")
        for track, depth in zip(tracks, view.curves.properties["depth"], strict=True):
            self._curves[track].during.append(_Sample(now.time, depth))
            self._curves[track].after.clear()

        missed = [(seen, each.select(~np.isin(each.properties["track"], tracks))) for seen, each in self._sought]
        missed = [(seen, self._look(each, seen, view, now, "after")) for seen, each in missed]
        self._sought = [(seen, each) for seen, each in missed if len(each) and now.number - seen.number < _REACH]
        self._sought.append((now, view.curves))
        self._past = [(now, view), *(each for each in self._past if _is_kept(each[0].number, now.number + 1))]

    def finish(self) -> list[Life]:
        """Return the life of every track, in order of number."""
        return [self._curves[track].life() for track in sorted(self._curves)]

    def _look(self, fibrils: Curves, seen: Moment, view: FrameView, frame: Moment, side: str) -> Curves:
        """Note the depths of fibrils in another image, and return those that must be followed further."""
        if frame.anchor != seen.anchor or not len(fibrils):
            return fibrils
        depths, taken = view.depths_of(fibrils), fibrils.mean(view.on_fibrils(fibrils.points, 0.5) * 1) > 0.5
        for track, *found in zip(fibrils.properties["track"], depths.tolist(), taken.tolist(), strict=True):
            getattr(self._curves[track], side).append(_Sample(frame.time, *found))
        return fibrils.select((depths > 0) & ~taken)


def _is_kept(frame: int, now: int) -> bool:
    """Keep the last three frames, every second of the four before those, every fourth of the next eight, and so on."""
    age = now - frame
    return age < _REACH and frame % 2 ** max(age.bit_length() - 2, 0) == 0
