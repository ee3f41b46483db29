"""Follow fibrils from frame to frame. Positions are west + 1j * north in arcsec, and times are seconds."""

from typing import Literal, NamedTuple

import numpy as np

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.analysis.tracking.linking.lives import Lives
from sunkit_fibril.analysis.tracking.linking.matching import Limits, find_pairs, link_probabilities
from sunkit_fibril.analysis.tracking.linking.registration import FEWEST_FIBRILS, background_shift, register
from sunkit_fibril.analysis.tracking.linking.views import FrameView

# A fibril may be missed in all but one of this many sharp frames.
_RECENT_FRAMES = 3


class Alignment(NamedTuple):
    """How a frame lies against the first."""

    #: The turn of the field about its centre, in radians.
    angle: float
    #: The error of pointing, and what it was measured on. Only the background leaves out the fibrils' shared motion.
    pointing: complex
    reference: Literal["background", "fibrils", None]
    #: The first of the frames that it is aligned with. A link to any other frame would be chance.
    anchor: int


class _Recent(NamedTuple):
    """A frame that later fibrils may still link to."""

    time: float
    sharp: bool
    view: FrameView
    alignment: Alignment


class Linker:
    """Takes frames in order, and keeps the images of only a few."""

    def __init__(self, limits: Limits, resolution: float) -> None:
        self._limits, self._resolution = limits, resolution
        self._recent: list[_Recent] = []
        self._last_track = 0
        self.alignments: list[Alignment] = []
        #: The fibrils of each frame, free of its error of pointing. Those of a ``track`` all run the same way.
        self.sightings: list[Curves] = []
        self.lives = Lives(limits.max_gap)

    def add(self, view: FrameView, time: float, sharp: bool) -> None:
        """Link the fibrils of the next frame to those seen before. A frame that is not ``sharp`` ends no track."""
        view, alignment = self._align(view, time)
        self._recent = [frame for frame in self._recent if time - frame.time <= self._limits.max_gap]
        curves = view.curves
        backwards = np.angle(curves.mean(curves["step"])) % (2 * np.pi) >= np.pi
        tracks, probabilities = np.zeros(len(curves), np.int64), np.full(len(curves), np.nan)
        passed: list[int] = []
        for frame in self._best_first():
            if frame.alignment.anchor != alignment.anchor:
                continue
            known = frame.view.curves.properties
            free, unclaimed = np.flatnonzero(tracks == 0), np.flatnonzero(~np.isin(known["track"], [*passed, *tracks]))
            later, earlier = curves.select(free), frame.view.curves.select(unclaimed)
            pairs = find_pairs(later, earlier, self._limits, self._resolution)
            chances = link_probabilities(pairs, later, earlier)
            for pair in np.argsort(-chances, kind="stable")[: np.sum(chances >= self._limits.min_probability)]:
                row, last = free[pairs.later[pair]], unclaimed[pairs.earlier[pair]]
                if not tracks[row] and known["track"][last] not in tracks:
                    tracks[row], probabilities[row] = known["track"][last], chances[pair]
                    backwards[row] = pairs.opposed[pair] != known["backwards"][last]
            # Only the best sighting of a track is compared.
            passed.extend(known["track"])

        new = tracks == 0
        tracks[new] = self._last_track + 1 + np.arange(new.sum())
        self._last_track += new.sum()
        view.curves = curves.with_properties(track=tracks, backwards=backwards)
        if sharp:
            self.lives.add(view, time, alignment.anchor)
        self._recent = [_Recent(time, sharp, view, alignment), *self._recent]
        # Poor frames are kept only until a sharp one has been compared with them.
        older = [frame for frame in self._recent[1:] if frame.sharp or not sharp]
        self._recent[1:] = sorted(older, key=lambda frame: not frame.sharp)[: _RECENT_FRAMES - sharp]

        index, ends = np.arange(len(curves.points)), curves.starts[:-1] + curves.starts[1:] - 1
        order = np.where(backwards[curves.owners], ends[curves.owners] - index, index)
        points = curves.points[order] + (view.shift - alignment.pointing) * np.exp(-1j * view.angle)
        line = Curves(points, curves.starts, {"weight": curves["weight"][order]})
        self.sightings.append(line.with_properties(track=tracks, link_probability=probabilities))
        self.alignments.append(alignment)

    def _best_first(self) -> list[_Recent]:
        return sorted(self._recent, key=lambda frame: (not frame.sharp, -frame.time))

    def _align(self, view: FrameView, time: float) -> tuple[FrameView, Alignment]:
        """Line a frame up with the latest one that is like it."""
        limits = self._limits
        if not self._recent or limits.max_shift == 0:
            return view, Alignment(0, 0j, None, 0)
        last = self._recent[0]
        # A field that has been turning goes on at the same rate, but no further than that rate is known.
        ahead = min(time - last.time, limits.max_gap, last.time)
        view.remove_motion(last.view.shift, last.view.angle * (1 + ahead / (last.time or 1)))
        for _, _, other, earlier in self._best_first():
            aligned = register(view, other, limits.max_shift, limits.max_distance / 2, limits.max_angle)
            if aligned is None:
                continue
            found = earlier._replace(angle=aligned.angle, pointing=earlier.pointing + aligned.shift - other.shift)
            background = background_shift(aligned, other, self._resolution) * np.exp(1j * aligned.angle)
            if np.isfinite(background):
                return aligned, found._replace(pointing=found.pointing + background, reference="background")
            if min(len(view.curves), len(other.curves)) >= FEWEST_FIBRILS:
                return aligned, found._replace(reference="fibrils")
            # A few fibrils say nothing of the pointing, but can stand in for a background that fails once.
            return aligned, found._replace(pointing=(found if earlier.reference else earlier).pointing, reference=None)
        return view, Alignment(view.angle, last.alignment.pointing, None, len(self.alignments))
