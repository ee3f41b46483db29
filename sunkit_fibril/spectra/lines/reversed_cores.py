"""Recognise a reversed core without a model. Emission lines are turned over, so that every line is a dip here."""

from dataclasses import dataclass

import numpy as np

from sunkit_fibril._utils.kernels import kernel

# The peak rises above both minima by this many standard deviations, and by this share of the range of the spectrum.
_SIGMAS, _SHARE = 3.5, 0.03
# A minimum that lies further than this share of the way up to the wings is a blend.
_DEEP = 0.6
# A peak is emission, whatever lies beside it, if it rises above the wings by this share of the line's depth.
_ABOVE_WINGS = 0.05
# Samples closer than this share of the line's width are averaged, which lowers the noise and hides no reversal.
_RESOLUTION = 1 / 16
# A core is partly filled if this share of the line's area lies above its convex hull, if it is displaced from the
# middle of the line by this share of the width, or if it has a hump of this share of the depth. Noise raises all three.
_FILLED_AREA, _DISPLACEMENT, _HUMP = 0.03, 0.07, 0.2
_BOTH_WAYS = slice(None), slice(None, None, -1)


@dataclass(frozen=True)
class CoreTests:
    """The tests for a reversed core, for spectra (wavelength, pixel) that cover one window."""

    wavelengths: np.ndarray
    width: float
    """The FWHM of the line."""
    noise: np.ndarray
    level: float
    """The mean intensity of a pixel that has that noise at each wavelength."""

    def reversals(self, spectra: np.ndarray, sign: int, wanted: np.ndarray | bool = True) -> np.ndarray:
        """
        Find the plainly reversed cores in the ``wanted`` spectra of an absorption (``sign`` -1) or emission (1) line.

        Return the top of each peak and the higher of the two minima beside it, or NaN where there is none.
        """
        x, values, noise = self._binned(spectra, sign)
        # The more samples there are in the core, the further their noise reaches.
        in_core = int(np.count_nonzero(np.abs(x - x.mean()) < self.width / 2))
        margins = (_SIGMAS + 0.5 * np.log(max(in_core, 1))) / 2 * noise
        pixels = np.flatnonzero(np.broadcast_to(wanted, values.shape[1]))
        return _crests_and_troughs(np.ascontiguousarray(values), pixels, margins, abs(self.level) or np.inf)

    def is_filled(self, spectra: np.ndarray, sign: int, centres: np.ndarray) -> np.ndarray:
        """Tell which cores seem partly filled: they have a shoulder, or their ``centres`` are displaced."""
        x, values, noise = self._binned(spectra, sign)
        x, steps = x[:, None], np.gradient(x)[:, None]
        with np.errstate(all="ignore"):
            low = np.fmin.reduce(values)
            depth = np.fmin(np.fmax.reduce(values[:3]), np.fmax.reduce(values[-3:])) - low
            relative_noise = np.median(noise) * self.noise_factor(values) / depth
            values = (values - low) / depth
            width, deep = np.nansum(np.maximum(1 - values, 0) * steps, axis=0), values < _DEEP
            core = np.logical_or.accumulate(deep) & np.logical_or.accumulate(deep[::-1])[::-1]
            # The convex hull is the highest of the straight lines that stay below the deep samples.
            hull, floor = np.zeros_like(values), np.where(deep, values, np.inf)
            for slope in np.sinh(np.linspace(-2.5, 2.5, 30)):
                line = slope / width * (x - x.mean())
                hull = np.fmax(hull, line + (floor - line).min(axis=0))
            area = np.nansum(np.where(core, values - hull, 0) * steps, axis=0) / width
            filled = area > np.maximum(_FILLED_AREA, 0.7 * relative_noise)
            minima = np.maximum(np.fmin.accumulate(values), np.fmin.accumulate(values[::-1])[::-1])
            hump = np.where(np.abs(x - x.mean()) < self.width, values - minima, 0)
            filled |= np.fmax.reduce(hump) > np.maximum(_HUMP, 3 * relative_noise)
            displacement = np.abs(centres - _half_level_middle(x[:, 0], values)) / width
            return filled | (displacement > np.maximum(_DISPLACEMENT, relative_noise))

    def _binned(self, spectra: np.ndarray, sign: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x, values = self.wavelengths, spectra if sign < 0 else -spectra
        starts = np.unique((x - x[0]) // (_RESOLUTION * self.width), return_index=True)[1]
        if len(starts) > 0.9 * len(x) or len(starts) < 3:
            return x, values, self.noise
        counts = np.diff(starts, append=len(x))
        sums = values[starts]
        for place in range(1, counts.max()):
            sums[counts > place] += values[starts[counts > place] + place]
        values = sums / counts[:, None].astype(np.float32)
        return np.add.reduceat(x, starts) / counts, values, np.add.reduceat(self.noise, starts) / counts**1.5

    def noise_factor(self, values: np.ndarray) -> np.ndarray:
        """Return each spectrum's noise over the typical one, taking it to be photon noise."""
        with np.errstate(all="ignore"):
            brightness = np.abs(np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0) / self.level)
        return np.sqrt(np.where(np.isfinite(brightness), brightness, 1))


@kernel
def _crests_and_troughs(values: np.ndarray, pixels: np.ndarray, margins: np.ndarray, level: float) -> np.ndarray:
    """Return what `CoreTests.reversals` does. ``margins`` are the samples' errors at a mean intensity ``level``."""
    count, found = len(values), np.full((2, values.shape[1]), np.nan)
    y, error, trough = np.empty(count), np.empty(count), np.empty(count)
    for pixel in pixels:
        low, high, ends, total, valid = np.inf, -np.inf, np.nan, 0.0, 0
        for k in range(count):
            y[k] = value = values[k, pixel]
            if value == value:
                low, high, total, valid = min(low, value), max(high, value), total + value, valid + 1
                ends = ends if ends > value or 2 <= k < count - 2 else value
        factor, highest = np.sqrt(max(abs(total / valid) / level, 1.0)), 0.0
        deep, above_wings = low + _DEEP * (ends - low), ends + _ABOVE_WINGS * (ends - low)
        for k in range(count):
            error[k], trough[k] = max(margins[k] * factor, _SHARE / 2 * (high - low)), -np.inf
        for step in (1, -1):
            # The profile rises again beyond each minimum. Both are deep, unless the peak stands above the wings.
            top, minimum, deep_minimum = -np.inf, np.inf, np.inf
            for k in range(count) if step > 0 else range(count - 1, -1, -1):
                lower, upper = y[k] - error[k], y[k] + error[k]
                top = lower if lower > top else top
                if top > upper:
                    minimum, deep_minimum = min(minimum, upper), min(deep_minimum, upper if y[k] < deep else np.inf)
                trough[k] = max(trough[k], minimum if lower > above_wings else deep_minimum)
                if step < 0 and lower - trough[k] > highest:
                    highest, found[0, pixel], found[1, pixel] = lower - trough[k], y[k], trough[k] - error[k]
    return found


def _half_level_middle(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the point midway between the outermost crossings of 0.5."""
    pixels, edges = np.arange(values.shape[1]), []
    for way in _BOTH_WAYS:
        y, inner = values[way], np.maximum((values[way] < 0.5).argmax(axis=0), 1)
        share = (y[inner - 1, pixels] - 0.5) / (y[inner - 1, pixels] - y[inner, pixels])
        edges.append(x[way][inner - 1] + share * (x[way][inner] - x[way][inner - 1]))
    return np.mean(edges, axis=0)
