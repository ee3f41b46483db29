"""Recognise the spectra, and the parts of spectra, in which nothing was measured."""

from dataclasses import dataclass

import numpy as np

from sunkit_fibril._world.fill import Fill

_IRIS_FILL = -200.0
# False under this key of a cube's `meta` means that no value is taken for fill.
INFER_FILL_KEY = "infer_fill"
# Judging fill from more values than this changes nothing and costs time.
_VALUES_EXAMINED = 20_000


@dataclass(frozen=True)
class MissingSpectra:
    """What stands for "no data" in one cube, besides NaN and spectra that are perfectly flat."""

    fill: Fill
    padding: np.ndarray | None
    """The spectrum that pads the frame, such as each frame's median."""
    distinctive: np.ndarray | None
    """The wavelengths at which a real spectrum seldom equals the padding by chance."""

    @classmethod
    def find(cls, rows: np.ndarray) -> "MissingSpectra":
        """Learn from ``rows`` (wavelength, row, column), which include the frame's first and last."""
        rows = np.where(np.isfinite(rows), rows, np.float32("nan"))
        spectra = rows.reshape(len(rows), -1)
        spectra = spectra[:, :: max(1, spectra.size // _VALUES_EXAMINED) | 1]
        fill = Fill.find(spectra, spectra[np.isfinite(spectra)])
        # The core of a narrow line is far from most values too, but is the usual value at its wavelength.
        markers = [marker for marker in fill.markers if (spectra == marker).mean(axis=1).max() < 0.5]
        return cls(Fill(max(fill.low, _find_floor(spectra)), fill.high, (_IRIS_FILL, *markers)), *_find_padding(rows))

    def blank(self, block: np.ndarray) -> np.ndarray:
        """Set what is missing in ``block`` (wavelength, pixel) to NaN, in place. Return which pixels held fill."""
        low, high = block.min(axis=0), block.max(axis=0)
        # Most spectra lie between the limits and clear of the markers, and then no value needs a look of its own.
        plain = np.isfinite(low) & np.isfinite(high) & ~self.fill.holds(low) & ~self.fill.holds(high)
        for marker in self.fill.markers:
            plain &= (low > marker) | (high < marker)
        filled, marked = low == high, np.zeros((1, 1), bool)
        if not plain.all():
            block[np.isinf(block)] = np.nan
            block[marked := self.fill.holds(block)] = np.nan
            filled = np.fmin.reduce(block) == np.fmax.reduce(block)
        if self.padding is not None and self.distinctive is not None:
            same = block == self.padding[:, None]
            # Destretching moves the border a little from frame to frame, so some spectra are only partly padding.
            filled |= same.all(axis=0) | (same[self.distinctive].sum(axis=0) >= max(3, self.distinctive.sum() // 4))
        block[:, filled] = np.nan
        return filled | marked.any(axis=0)


def _find_floor(spectra: np.ndarray) -> float:
    """Return the value at or below which an intensity is fill."""
    varying = spectra[:, np.fmin.reduce(spectra) < np.fmax.reduce(spectra)]
    values = np.sort(varying[np.isfinite(varying)])
    positive = values[values > 0]
    if 2 * len(positive) > len(values):
        faint = positive[len(positive) // 200]
        next_level = positive[min(np.searchsorted(positive, faint, side="right"), len(positive) - 1)]
        # Photon counts and noise about zero come close to it; a bright chromosphere never does.
        if faint > 0.03 * positive[len(positive) // 2] and faint > 2.5 * (next_level - faint):
            return 0.0
    # Resampling smears the fill of IRIS, so it is cut off as near to zero as the noise allows.
    marked = np.count_nonzero(np.abs(spectra - _IRIS_FILL) < 1.5)
    for floor in (-20.0, -100.0):
        if marked > 2 * np.count_nonzero((values > _IRIS_FILL + 20) & (values <= floor)):
            return floor
    return -np.inf


def _find_padding(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    """Find a spectrum that repeats far more often than the others do, and that is typical of, yet apart from, them."""
    spectra = rows.reshape(len(rows), -1)
    spectra = spectra[:, spectra.min(axis=0) < spectra.max(axis=0)]
    signature = (spectra.view(np.int32) * np.sqrt(np.arange(2.0, len(spectra) + 2))[:, None]).sum(axis=0)
    _, first, group, repeats = np.unique(signature, return_index=True, return_inverse=True, return_counts=True)
    if not 4 <= repeats.max(initial=0) <= 0.8 * len(group):
        return None, None
    padding, rest = spectra[:, first[repeats.argmax()]], group != repeats.argmax()
    others = spectra[:, rest]
    low, high = np.percentile(others, [3, 97], axis=1)
    typical = np.mean((low <= padding) & (padding <= high)) > 0.8
    apart = np.percentile(np.abs(others - padding[:, None]).max(axis=0), 10) > 1e-4 * np.ptp(padding)
    if typical and apart and repeats.max() >= 4 * np.median(repeats[group[rest]]):
        return padding, (others == padding[:, None]).mean(axis=1) < 0.02
    return None, None
