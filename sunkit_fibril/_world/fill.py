"""Recognise the values that a detector or a pipeline wrote where nothing was measured."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A value is far if it lies this many ranges of the image's levels beyond them.
_FAR = 2.0
# No measured value is this many times larger than the middle ones, which single precision would then lose.
_ABSURD = 1e7
_FEWEST_LEVELS = 16
_FEWEST_COPIES = 8


@dataclass(frozen=True)
class Fill:
    """The ``markers``, such as -32768 or the level of saturation, and every value that is not between two limits."""

    low: float = -np.inf
    high: float = np.inf
    markers: tuple[float, ...] = ()

    @classmethod
    def find(cls, values: NDArray[np.floating], sample: NDArray[np.floating]) -> "Fill":
        """Find the ``values`` that repeat exactly and lie far from the others, of which ``sample`` is a finite part."""
        # Each level counts once, so even a value that fills most of the image does not move the range.
        levels = np.unique(sample).astype(float)
        if levels.size < _FEWEST_LEVELS:
            return cls()
        trim = max(3, levels.size // 50)
        low, high = levels[trim], levels[-1 - trim]
        far = values[cls(low - _FAR * (high - low), high + _FAR * (high - low)).holds(values)]
        markers, counts = np.unique(far, return_counts=True)
        # Garbage may have as many levels as the image has, so this limit goes by pixels.
        limit = _ABSURD * max(1.0, *np.abs(np.quantile(sample.astype(float), [0.1, 0.9])))
        return cls(-limit, limit, tuple(markers[counts >= max(_FEWEST_COPIES, 0.1 * far.size)].tolist()))

    def holds(self, values: NDArray[np.floating]) -> NDArray[np.bool_]:
        """Return which of ``values`` are fill. NaN is not."""
        with np.errstate(over="ignore"):
            low, high, *markers = np.array([self.low, self.high, *self.markers]).astype(values.dtype)
        fill = (values <= low) | (values >= high)
        for marker in markers:
            fill |= values == marker
        return fill
