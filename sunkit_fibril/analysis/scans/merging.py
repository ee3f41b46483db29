"""Decide which of the curves that were traced at different wavelengths are the same fibril."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.curves.joining import feet_without_overlap, headings, join_ends
from sunkit_fibril.fibrils.curves.resampling import resample

# Two points are on one fibril if they are within this share of the mean of their widths, if their directions agree to
# this many degrees, and if their widths agree to this factor. A thread in a broad bundle is a fibril of its own.
_SIDEWAYS, _DEGREES, _WIDTH_RATIO = 0.5, 30.0, 2.5
# A curve is a new fibril if no more than this share of it lies on known ones, as happens at crossings.
_CHANCE_OVERLAP = 0.3
# What a curve has beyond known fibrils is a fibril of its own if it is at least this many widths long.
_SHORTEST_REST = 6.0
# A curve leaves a fibril at its end, rather than at a fork, within this many widths of that end.
_TIP = 1.5
_NEIGHBOURS = 12
# Ends meet if they lie within this many widths, and the curve turns by no more than this many degrees there.
_GAP, _TURN = 2.0, 45.0
# The two contrast profiles have at least this correlation.
_SAME_SPECTRUM = 0.9


def merge(traced: Curves, step: float) -> Curves:
    """
    Return one curve for each fibril. ``step`` is the spacing of the points, in arcsec.

    Of the curves that show one fibril, that of the greatest ``prominence`` gives its centre line.
    """
    fibrils: list[Curves] = []
    boxes = np.empty((len(traced), 4))
    for curve in traced.select(np.argsort(-traced.properties["prominence"], kind="stable")):
        box = _box(curve, step)
        # The box is stored as its lower corner and minus its upper corner.
        near = np.flatnonzero((boxes[: len(fibrils)] <= -np.roll(box, 2)).all(axis=1))
        owners, places = _match(curve, [fibrils[index] for index in near], step)
        runs = np.flatnonzero(np.diff(owners < 0, prepend=False, append=False)).reshape(-1, 2)
        rest = curve if np.mean(owners >= 0) <= _CHANCE_OVERLAP else None
        for start, stop in runs[np.argsort(runs[:, 0] - runs[:, 1], kind="stable")]:
            if stop - start == len(owners):
                break
            at_end = start == 0 or stop == len(owners)
            outwards, last = (slice(stop - 1, None, -1), stop) if start == 0 else (slice(start, stop), start - 1)
            shared = np.count_nonzero(owners == owners[last]) * step
            if at_end and shared >= min(2 * _TIP * _mean_width(curve, step), curve.lengths[0] / 2):
                index = near[owners[last]]
                if longer := _prolong(fibrils[index], places[last], curve.part(outwards), step):
                    fibrils[index], boxes[index], rest = longer, _box(longer, step), None if rest is curve else rest
                    continue
            if rest is None and (stop - start) * step >= _SHORTEST_REST * _mean_width(curve, step):
                rest = curve.part(slice(start, stop))
        if rest is not None:
            boxes[len(fibrils)] = _box(rest, step)
            fibrils.append(rest)
    return Curves.concatenate([traced.select([]), *fibrils])


def join_by_spectrum(curves: Curves, contrast: NDArray[np.float32], step: float) -> Curves:
    """Join the curves that meet end to end and have one ``contrast`` (wavelength, curve), which no image could tell."""
    tips, heading = curves.points[curves.tips], headings(curves)
    widths = np.repeat(curves.mean(_point_widths(curves, step)), 2)
    links = KDTree(curves.xy[curves.tips]).query_pairs(_GAP * widths.max(), output_type="ndarray")
    first, second = links.T
    gaps, width = tips[second] - tips[first], np.minimum(widths[first], widths[second])
    turns = np.abs(np.angle(-heading[second] / heading[first], deg=True))
    # The gap, seen along the mean direction of the two ends.
    ahead = gaps * np.exp(-1j * np.angle(heading[first] - heading[second]))
    shapes = np.nan_to_num(contrast)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=0), 1e-9)
    meet = (turns <= _TURN) & (np.abs(gaps) <= _GAP * width) & (np.abs(ahead.imag) < width / 2) & (ahead.real > -width)
    meet &= np.sum(shapes[:, first // 2] * shapes[:, second // 2], axis=0) >= _SAME_SPECTRUM
    links, cost = links[meet], (np.abs(gaps) / width + turns / _TURN)[meet]
    joined = join_ends(curves.with_fields(part=curves.owners), links, cost, feet=feet_without_overlap(curves, links))
    # The order of the curves sets their labels. A joined one takes the place of its last part.
    return resample(joined.select(np.argsort(joined["part"][joined.starts[1:] - 1])), step=step)


def _point_widths(curves: Curves, step: float) -> NDArray[np.float64]:
    """Return the width at each point, and no less than three steps."""
    return np.fmax(curves["width"], 3 * step)


def _mean_width(curve: Curves, step: float) -> float:
    return float(_point_widths(curve, step).mean())


def _box(curve: Curves, step: float) -> NDArray[np.float64]:
    return np.r_[curve.xy.min(axis=0), -curve.xy.max(axis=0)] - _SIDEWAYS * _point_widths(curve, step).max()


def _match(curve: Curves, others: list[Curves], step: float) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return for each point which of the ``others`` it lies on, or -1, and the point of that fibril."""
    if not others:
        return np.full(len(curve.points), -1), np.zeros(len(curve.points), np.intp)
    taken = Curves.concatenate(others)
    distance, nearest = KDTree(taken.xy).query(curve.xy, np.arange(min(_NEIGHBOURS, len(taken.points))) + 1)
    own, theirs = _point_widths(curve, step)[:, None], _point_widths(taken, step)[nearest]
    same = (distance <= _SIDEWAYS * (own + theirs) / 2) & (np.abs(np.log(own / theirs)) <= np.log(_WIDTH_RATIO))
    same &= np.abs(np.angle(taken["axis"][nearest] * curve["axis"][:, None].conj(), deg=True)) <= 2 * _DEGREES
    points = nearest[np.arange(len(same)), same.argmax(axis=1)]
    return np.where(same.any(axis=1), taken.owners[points], -1), points - taken.starts[taken.owners[points]]


def _prolong(fibril: Curves, place: int, beyond: Curves, step: float) -> Curves | None:
    """Return the fibril with ``beyond`` added, if that leaves it at an end, near its point ``place``, and goes on."""
    way = 1 if 2 * place >= len(fibril.points) else -1
    ahead = fibril.part(slice(None, None, way))
    tip, width = ahead.points[-1], _mean_width(fibril, step)
    heading = headings(ahead)[1]
    if abs(fibril.points[place] - tip) > _TIP * width or abs(beyond.points[-1] - tip) < width:
        return None
    if abs(np.angle((beyond.points[:10][-1] - tip) * heading.conjugate(), deg=True)) > 1.5 * _DEGREES:
        return None
    if ((beyond.points[0] - tip) * heading.conjugate()).real <= 0:
        return None
    both, link = Curves.concatenate([ahead, beyond]), np.array([[1, 2]])
    return resample(join_ends(both, link, np.zeros(1)), step=step).part(slice(None, None, way))
