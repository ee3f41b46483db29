"""Level the rows or columns that are brighter or darker along their whole length, as in a raster scan."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sunkit_fibril.fibrils.cleaning import grow

# A first look takes this many pixels of each row. They are compared in this many parts of the row.
_SAMPLED, _PARTS = 64, 4
_SHORTEST_ROW = 48
# Brightness that changes over more rows than this is left alone.
_SMOOTH_ROWS = 41
# Stripes fill the image if distant parts of the rows step up or down together this much more often than not.
_AGREEMENT = 0.3
# Smooth stripes are told from parallel fibrils only in rows this long, and by this many crests and troughs.
_LONG_ROW, _FEWEST_TURNS = 256, 10
# A lone stripe of up to this many rows is a bad line, whose pixels are dropped.
_WIDEST_BAD_LINE = 3
# Where a striped row holds one value for this many pixels, it is padding.
_FLAT_RUN = 15
# A step is sought in stretches of this many pixels. It is absent from some if the log-likelihood ratio exceeds this.
_STRETCH, _ABSENT = 12, 10.0
# Stripes fill the image only if less than this share of their power is in steps that are absent somewhere.
_PARTIAL_SHARE = 0.12


def level_rows(image: NDArray[np.float32], valid: NDArray[np.bool_], step: float) -> int:
    """
    Remove the stripes along the rows of ``image``, and take the bad lines out of ``valid``, both in place.

    Returns the number of rows that changed, which is 0 without stripes. ``step`` is that of the digitisation.
    """
    columns = image.shape[1]
    if min(image.shape) < _SHORTEST_ROW:
        return 0
    # The first look is lenient, and spares a clean image the cost of the second.
    sample = np.linspace(0, columns - 1, min(_SAMPLED, columns)).astype(np.intp)
    steps = _Steps(image[:, sample], valid[:, sample])
    if not (steps.everywhere() or steps.significant(step, 0.6).any()):
        return 0
    stride = max(1, columns // 1024)
    steps = _Steps(image[:, ::stride], valid[:, ::stride])
    smooth_stripes = columns >= _LONG_ROW and steps.many() and steps.over_structure()
    # To level a feature that spans only a part of its row would draw its negative in the rest.
    partial, power = steps.partial(), steps.typical**2
    if steps.everywhere() and (steps.jagged(step) or smooth_stripes) and power @ partial < _PARTIAL_SHARE * power.sum():
        _drop_striped_padding(image, valid)
        offsets = _without_trend(np.append(0, np.cumsum(steps.typical)))
        image -= offsets[:, None].astype(np.float32) * valid
        _level_gain(image, valid, offsets, stride)
        return len(image)
    jumps = np.where(steps.significant(step, 0.8) & steps.sharp() & ~partial, steps.typical, 0)
    edges = np.flatnonzero(jumps)
    changed = np.zeros(len(image), bool)
    for first, second in pairwise(edges):
        if second - first <= _WIDEST_BAD_LINE and jumps[first] * jumps[second] < 0:
            valid[first + 1 : second + 1], changed[first + 1 : second + 1] = False, True
            jumps[[first, second]] = 0
    offsets = np.append(0, np.cumsum(jumps)).astype(np.float32)
    image -= offsets[:, None] * valid
    return int(np.count_nonzero(changed | (offsets != 0)))


def _drop_striped_padding(image: NDArray[np.float32], valid: NDArray[np.bool_]) -> None:
    flat = ndimage.minimum_filter1d(image, _FLAT_RUN) == ndimage.maximum_filter1d(image, _FLAT_RUN)
    flat = ndimage.minimum_filter1d(flat & valid, 3, axis=0)
    valid &= ~grow(ndimage.maximum_filter1d(flat, _FLAT_RUN), 3)


def _level_gain(
    image: NDArray[np.float32], valid: NDArray[np.bool_], offsets: NDArray[np.float64], stride: int
) -> None:
    """Remove the part of the stripes that grows with brightness, which is fitted since the zero is not known."""
    sample, both = image[:, ::stride], valid[1:, ::stride] & valid[:-1, ::stride]
    if not both.any():
        return
    level = np.median(sample[valid[:, ::stride]])
    expected = (np.diff(offsets)[:, None] * ((sample[1:] + sample[:-1]) / 2 - level))[both]
    found = np.diff(sample, axis=0)[both]
    usual = (np.abs(found) <= np.quantile(np.abs(found), 0.99)) & (
        np.abs(expected) <= np.quantile(np.abs(expected), 0.99)
    )
    slope = expected[usual] @ found[usual] / (expected[usual] @ expected[usual] or 1)
    # The slope is one over the mean intensity, which exceeds the spread of an intensity.
    steepest = 1 / (sample[valid[:, ::stride]].std() or 1)
    gains = np.clip(1 + np.clip(slope, -steepest, steepest) * offsets, 0.5, 2).astype(np.float32)
    image[:] = ((image - level) / gains[:, None] + level) * valid


def _without_trend(values: NDArray[np.floating]) -> NDArray[np.float64]:
    trend = ndimage.uniform_filter1d(values.astype(float), _SMOOTH_ROWS, axis=0, mode="nearest")
    return values - ndimage.uniform_filter1d(trend, _SMOOTH_ROWS, axis=0, mode="nearest")


class _Steps:
    """The differences between each row and the next: ``typical`` of the whole row, and in ``parts`` of it."""

    def __init__(self, image: NDArray[np.float32], valid: NDArray[np.bool_]) -> None:
        self.all = np.diff(np.where(valid, image, np.float32("nan")), axis=0)
        self.typical, self.spread, self.count = _middle(self.all)
        width = self.all.shape[1] // _PARTS
        self.parts, _, counts = _middle(self.all[:, : width * _PARTS].reshape(-1, _PARTS, width))
        self.seen = counts >= width / 4

    def everywhere(self) -> bool:
        """Tell whether most rows are striped, and deeply enough to matter."""
        if _without_trend(self.typical).std() <= 0.1 * self.spread.mean():
            return False
        signs = np.sign(_without_trend(self.parts)) * self.seen
        pairs = ((signs[:, i] * signs[:, j], self.seen[:, i] & self.seen[:, j]) for i, j in ((0, 2), (1, 3), (0, 3)))
        return all(same.sum() > max(_AGREEMENT * seen.sum(), 3 * np.sqrt(seen.sum() + 1)) for same, seen in pairs)

    def partial(self) -> NDArray[np.bool_]:
        """Return the steps that are plainly absent from some run of stretches of their row."""
        count = self.all.shape[1] // _STRETCH
        columns = np.linspace(0, self.all.shape[1] - _STRETCH, count).astype(np.intp)[:, None] + np.arange(_STRETCH)
        stretches, _, counts = _middle(self.all[:, columns])
        stretches[counts < _STRETCH / 2] = np.nan
        typical, scatter = self.typical[:, None], _middle(np.diff(stretches))[1][:, None]
        ratios = np.nan_to_num(typical * (typical / 2 - stretches) / np.maximum(scatter**2 / 2, 1e-12))
        # One stretch alone may be disturbed by a fibril, so it decides only at an end of the row.
        ratios[:, 1:-1] = ratios[:, 1:-1].clip(max=0.6 * _ABSENT)
        sums = np.cumsum(np.pad(ratios, ((0, 0), (1, 0))), axis=1, dtype=float)
        return np.asarray((sums - np.minimum.accumulate(sums, axis=1)).max(axis=1) > _ABSENT)

    def jagged(self, step: float) -> bool:
        """Tell whether the steps change from row to row, as those of a resolved feature cannot."""
        steps = _without_trend(self.typical)
        return bool(steps[1:] @ steps[:-1] < 0.15 * (steps @ steps) and steps.std() > 0.5 * step)

    def many(self) -> bool:
        """Tell whether the large steps change direction more often than those of one or two fibrils do."""
        steps = _without_trend(self.typical)
        return bool(np.count_nonzero(np.diff(steps[np.abs(steps) > 0.5 * steps.std()] > 0)) >= _FEWEST_TURNS)

    def over_structure(self) -> bool:
        """Tell whether the image holds resolved structure of its own, which a scene of parallel fibrils does not."""
        rest = self.all - self.typical[:, None]
        # Noise is unrelated 2 pixels on, and slightly tilted fibrils are still alike 16 pixels on.
        resolved = np.nan_to_num(rest[:, :-16] * (rest[:, 2:-14] - rest[:, 16:])).mean()
        return bool(resolved > 0.05 * np.mean(_without_trend(self.typical) ** 2))

    def significant(self, step: float, spreads: float) -> NDArray[np.bool_]:
        """Return the steps that all parts of the row share, and that exceed so many ``spreads`` of its pixels."""
        shared = (self.parts * self.typical[:, None] > 0.3 * self.typical[:, None] ** 2) | ~self.seen
        large = np.abs(self.typical) > np.maximum(spreads * self.spread, 1.5 * step)
        return large & shared.all(axis=1) & (self.count >= min(_SHORTEST_ROW, 0.7 * self.all.shape[1]))

    def sharp(self) -> NDArray[np.bool_]:
        """Return the steps that the rows on either side do not continue."""
        beside = np.pad(self.typical, 1, mode="edge")
        return np.maximum(beside[2:] * self.typical, beside[:-2] * self.typical) < 0.25 * self.typical**2


def _middle(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.intp]]:
    """Return a robust mean and standard deviation along the last axis, which are 0 if all are NaN, and the count."""
    # Sorting puts NaN last, and is many times faster than nanquantile.
    ordered, count = np.sort(values), np.isfinite(values).sum(axis=-1)
    ranks = (count[..., None] * np.linspace(0.25, 0.75, 5)).astype(np.intp)
    quantiles = np.nan_to_num(np.take_along_axis(ordered, ranks, -1))
    return quantiles.mean(axis=-1), (quantiles[..., -1] - quantiles[..., 0]) / 1.35, count
