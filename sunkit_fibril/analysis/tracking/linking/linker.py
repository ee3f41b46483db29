"""Follow fibrils from frame to frame. Positions are west + 1j * north in arcsec, and times are seconds."""

from typing import Literal, NamedTuple

import numpy as np

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.analysis.tracking.linking.lives import Lives, Moment
from sunkit_fibril.analysis.tracking.linking.matching import Limits, find_pairs, link_probabilities
from sunkit_fibril.analysis.tracking.linking.registration import FEWEST_FIBRILS, background_shift, find_shift
from sunkit_fibril.analysis.tracking.linking.views import FrameView


class Alignment(NamedTuple):
    """How a frame lies against the first."""

    #: The shift that lines its fibrils up with those of the first frame.
    shift: complex
    #: The error of pointing, and what it was measured on. Only the background leaves out the fibrils' shared motion.
    pointing: complex
    reference: Literal["background", "fibrils", None]
    #: The first of the frames that it is aligned with. A link to any other frame would be chance.
    anchor: int


class _Recent(NamedTuple):
    """A frame that later fibrils may still link to."""

    time: float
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
        self.lives = Lives()

    def add(self, view: FrameView, time: float) -> None:
        """Link the fibrils of the next frame to those seen before."""
        alignment = self._align(view)
        self._recent = [frame for frame in self._recent if time - frame.time <= self._limits.max_gap]
        curves = view.curves
        backwards = np.angle(curves.mean(curves["step"])) % (2 * np.pi) >= np.pi
        tracks, probabilities = np.zeros(len(curves), np.int64), np.full(len(curves), np.nan)
        for frame in self._recent:
            if frame.alignment.anchor != alignment.anchor:
                continue
            free, known = np.flatnonzero(tracks == 0), frame.view.curves.properties
            later, earlier = curves.select(free), frame.view.curves.select(known["latest"])
            pairs = find_pairs(later, earlier, self._limits, self._resolution)
            chances = link_probabilities(pairs, later, earlier)
            rows, earlier_rows = free[pairs.later], np.flatnonzero(known["latest"])[pairs.earlier]
            for pair in np.argsort(-chances, kind="stable"):
                row, last = rows[pair], earlier_rows[pair]
                if chances[pair] >= self._limits.min_probability and not tracks[row] and known["latest"][last]:
                    known["latest"][last] = False
                    tracks[row], probabilities[row] = known["track"][last], chances[pair]
                    backwards[row] = pairs.opposed[pair] != known["backwards"][last]

        new = tracks == 0
        tracks[new] = self._last_track + 1 + np.arange(new.sum())
        self._last_track += new.sum()
        view.curves = curves.with_properties(track=tracks, backwards=backwards, latest=True)
        self.lives.add(view, Moment(len(self.alignments), time, alignment.anchor))
        self._recent.insert(0, _Recent(time, view, alignment))

        index, ends = np.arange(len(curves.points)), curves.starts[:-1] + curves.starts[1:] - 1
        order = np.where(backwards[curves.owners], ends[curves.owners] - index, index)
        points = curves.points[order] + alignment.shift - alignment.pointing
        line = Curves(points, curves.starts, {"weight": curves["weight"][order]})
        self.sightings.append(line.with_properties(track=tracks, link_probability=probabilities))
        self.alignments.append(alignment)

    def _align(self, view: FrameView) -> Alignment:
        """Register a frame on the latest one that is like it, and remove its shift."""
        limits = self._limits
        if not self._recent or limits.max_shift == 0:
            return Alignment(0j, 0j, None, 0)
        last = self.alignments[-1]
        view.remove_shift(last.shift)
        for _, other, earlier in self._recent:
            step = find_shift(view.curves, other.curves, limits.max_shift, limits.max_distance / 2, limits.max_angle)
            if np.isnan(step):
                continue
            view.remove_shift(step)
            shift, background = last.shift + step, background_shift(view, other, self._resolution)
            pointing = earlier.pointing + shift - earlier.shift
            if np.isfinite(background):
                return Alignment(shift, pointing + background, "background", earlier.anchor)
            if min(len(view.curves), len(other.curves)) >= FEWEST_FIBRILS:
                return Alignment(shift, pointing, "fibrils", earlier.anchor)
            # A few fibrils say nothing of the pointing, but can stand in for a background that fails once.
            return Alignment(shift, pointing if earlier.reference else earlier.pointing, None, earlier.anchor)
        return Alignment(last.shift, last.pointing, None, len(self.alignments))
