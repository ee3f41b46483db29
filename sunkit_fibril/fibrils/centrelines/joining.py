"""Join trails that continue one another where the image stays dark, as a filament does through a knot or a bend."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.fibrils.curves.joining import join_ends
from sunkit_fibril.fibrils.curves.sampling import dips, sample_across

# The last steps of a trail go astray, so a bridge starts one of these numbers of steps before its end.
_TIP_STEPS = (1, 3, 6)
# The longest bridge is this many pixels plus this many widths.
_SPAN = (10.0, 3.0)
# In radians: the turn onto or off a bridge, and the sum of the two, which is 0 along an arc and large in a side step.
_TURN, _SIDE_STEP = 0.9, 0.6
# A side step leads from a thread to its neighbour. Between touching ends of this FWHM, it leads round a knot.
_KNOTTED = 6.5
# Fibrils are smooth, so ends that turn by this many radians more than their curvature explains belong to two fibrils.
# Only a filament has kinks, and that is anything from this FWHM up.
_KINK, _FILAMENT_WIDTH = 0.4, 15.0
# Every part of a bridge is at least this dark, relative to the fainter of its two trails.
_CONTRAST = 0.7
# Only trails of this mean probability are joined, and only if the logarithms of their widths differ by less than this,
# in general and round a hook.
_MIN_PRESENCE, _WIDTH_CHANGE, _HOOK_WIDTH_CHANGE = 0.75, 1.15, 0.3


def flanks(trails: Curves, intensity: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return how far the image rises from each point of the trails to either side."""
    return -dips(intensity, trails.points, np.exp(1j * trails["angle"]), np.exp(trails["log_width"]))


def join_trails(trails: Curves, intensity: NDArray[np.float32], coarse_disk: bool) -> Curves:
    """Return the trails with the likeliest bridges made. On a ``coarse_disk``, a filament may have any width."""
    tips = trails.tips
    ends = np.flatnonzero(np.repeat(trails.mean(trails["presence"]) > _MIN_PRESENCE, 2))
    # Each end offers several feet for a bridge.
    ends, steps = (part.ravel() for part in np.meshgrid(ends, _TIP_STEPS))
    usable = 3 * steps < trails.sizes[ends // 2]
    ends, steps = ends[usable], steps[usable]
    inward = 1 - 2 * (ends % 2)
    feet = tips[ends] + inward * steps
    place, width = trails.points[feet], np.exp(trails["log_width"][feet])
    heading = place - trails.points[feet + 2 * inward]
    nearby = KDTree(trails.xy[feet]).query_ball_point(trails.xy[feet], _SPAN[0] + _SPAN[1] * width)
    first = np.repeat(np.arange(len(feet)), [len(others) for others in nearby])
    second = np.concatenate([[], *nearby]).astype(np.intp)

    chord = place[second] - place[first]
    onto, off = np.angle(chord * heading[first].conj()), np.angle(-chord * heading[second].conj())
    change = np.log(width[first] / width[second])
    fits = (ends[first] // 2 != ends[second] // 2) & (np.abs(change) < _WIDTH_CHANGE)
    broader = np.maximum(width[first], width[second])
    apart = np.abs(trails.points[tips[ends[first]]] - trails.points[tips[ends[second]]])
    in_line = (np.abs(onto + off) < _SIDE_STEP) | ((broader > _KNOTTED) & (apart < broader))
    fits &= (np.maximum(np.abs(onto), np.abs(off)) < _TURN) & in_line
    if not coarse_disk:
        further = feet + np.minimum(6, trails.sizes[ends // 2] - 1 - steps) * inward
        before = trails.points[feet + 2 * inward] - trails.points[further]
        curvature = 2 * np.angle(heading * before.conj()) / (np.abs(heading) + np.abs(before))
        # A hook is most curved where it was broken, so up to twice the turn of its two sides is expected.
        span = np.abs(chord) + (np.abs(heading[first]) + np.abs(heading[second])) / 2
        expected = (curvature[first] - curvature[second]) * span * (np.abs(change) < _HOOK_WIDTH_CHANGE)
        kink = onto - off - np.clip(onto - off, np.minimum(expected, 0), np.maximum(expected, 0))
        fits &= (np.abs(kink) < _KINK) | (broader > _FILAMENT_WIDTH)
    first, second, chord, cost = first[fits], second[fits], chord[fits], (np.abs(onto) + np.abs(off))[fits]

    brightest = sample_across(intensity, place[first], chord, np.linspace(0.1, 0.9, 9), extend=True).max(axis=1)
    rise = flanks(trails, intensity).mean(axis=0)
    depth, background = trails.mean(rise)[ends // 2], (trails.at(intensity) + rise)[feet]
    dark = (background[first] + background[second]) / 2 - brightest > _CONTRAST * np.minimum(
        depth[first], depth[second]
    )
    bridges, step = np.column_stack([first, second])[dark], np.abs(place - trails.points[feet + inward])
    later = np.where(ends[first] > ends[second], first, second)[dark]
    sizes = (np.abs(chord[dark]) / np.maximum(step[later], 2)).astype(np.intp)
    return join_ends(trails, ends[bridges], cost[dark], feet=feet[bridges], bridge_sizes=sizes)
