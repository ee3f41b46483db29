"""Join curves that meet end to end and have one spectrum. A single image could not tell that they are one fibril."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril.analysis.scans.merging import point_widths
from sunkit_fibril.fibrils.curves.joining import feet_without_overlap, headings, join_ends
from sunkit_fibril.fibrils.curves.resampling import resample

# The ends lie within this many widths of each other, and the curve turns by no more than this many degrees there.
_GAP, _DEGREES = 2.0, 45.0
# The two contrast profiles have at least this correlation.
_SAME_SPECTRUM = 0.9


def join_by_spectrum(curves: Curves, contrast: NDArray[np.float32], step: float) -> Curves:
    """Return the joined curves. ``contrast`` is (wavelength, curve), and ``step`` the spacing of points in arcsec."""
    tips, heading = curves.points[curves.tips], headings(curves)
    widths = np.repeat(curves.mean(point_widths(curves, step)), 2)
    links = KDTree(curves.xy[curves.tips]).query_pairs(_GAP * widths.max(), output_type="ndarray")
    first, second = links.T
    gaps, width = tips[second] - tips[first], np.minimum(widths[first], widths[second])
    turns = np.abs(np.angle(-heading[second] / heading[first], deg=True))
    # The gap, seen along the mean direction of the two ends.
    ahead = gaps * np.exp(-1j * np.angle(heading[first] - heading[second]))
    shapes = np.nan_to_num(contrast)
    shapes /= np.maximum(np.linalg.norm(shapes, axis=0), 1e-9)
    meet = (
        (turns <= _DEGREES) & (np.abs(gaps) <= _GAP * width) & (np.abs(ahead.imag) < width / 2) & (ahead.real > -width)
    )
    meet &= np.sum(shapes[:, first // 2] * shapes[:, second // 2], axis=0) >= _SAME_SPECTRUM
    links, cost = links[meet], (np.abs(gaps) / width + turns / _DEGREES)[meet]
    joined = join_ends(curves.with_fields(part=curves.owners), links, cost, feet=feet_without_overlap(curves, links))
    # The order of the curves sets their labels. A joined one takes the place of its last part.
    return resample(joined.select(np.argsort(joined["part"][joined.starts[1:] - 1])), step=step)
