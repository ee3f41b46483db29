"""A trained self-organizing map: its nodes, and how it sees a new scan."""

import hashlib
import math
from dataclasses import asdict, dataclass
from threading import Lock
from typing import Any, Self

import numpy as np

from sunkit_fibril._world.cube.spectra import Spectra
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.results import StoredResult
from sunkit_fibril.spectra.som.brightness import STEADY_SHARE, Brightness, unchanged_gain, unit_factors
from sunkit_fibril.spectra.som.input import SPECTRA, Channels, Sample, Scan
from sunkit_fibril.spectra.som.kernels import find_winners, measure_members, nearest_nodes, pack_nodes
from sunkit_fibril.spectra.som.lattice import Shape, lateral_squares
from sunkit_fibril.spectra.som.options import Options
from sunkit_fibril.spectra.som.scaling import Scaling
from sunkit_fibril.spectra.subsample import SAMPLE_SIZE, thin

_SPECTRA_TO_FIT_BRIGHTNESS = 1024
# How much nearer to the nodes another brightness must bring the spectra, before it overrules their median.
_MAX_MISFIT_RATIO = 0.98
_SMALL_CHANGE, _LARGE_CHANGE = 0.01, 0.3


@dataclass(frozen=True, eq=False)
class Classes:
    """What one pass over a scan finds. ``means`` and ``scatter`` are (class, channel), in the scan's units."""

    grid: SkyGrid
    channels: Channels
    gains: np.ndarray
    labels: np.ndarray
    distance: np.ndarray
    means: np.ndarray
    scatter: np.ndarray
    topographic_error: float
    fill_pixels: int | None


@dataclass(frozen=True, eq=False)
class Model:
    """``weights`` (node, channel) are normalised by ``scaling``. ``brightness`` is that of the training scan."""

    shape: Shape
    options: Options
    channels: Channels
    scaling: Scaling
    brightness: Brightness
    weights: np.ndarray

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arrays and the attributes for a result file."""
        arrays = {"weights": self.weights, **vars(self.scaling), "levels": self.brightness.levels}
        arrays |= {} if self.brightness.patches is None else {"patches": self.brightness.patches}
        attributes = {"shape": self.shape, "field": self.brightness.field}
        return arrays, attributes | {"channels": asdict(self.channels), "options": asdict(self.options)}

    @classmethod
    def restore(cls, stored: StoredResult) -> Self:
        """Undo `stored`."""
        arrays, attributes = stored.arrays, stored.attributes
        weights, offset, factor, levels = (
            arrays[name].astype(float) for name in ("weights", "offset", "factor", "levels")
        )
        brightness = Brightness(levels, arrays.get("patches"), tuple(attributes.get("field", ())))
        options, channels = Options(**attributes["options"]), Channels.from_json(attributes["channels"])
        return cls(tuple(attributes["shape"]), options, channels, Scaling(offset, factor), brightness, weights)

    @property
    def fingerprint(self) -> str:
        """A digest of all that decides the classes."""
        state = (self.shape, self.channels.wavelengths, self.scaling.offset, self.scaling.factor)
        patches = () if self.brightness.patches is None else self.brightness.patches.ravel()
        numbers = np.concatenate([*state, self.brightness.levels, self.weights.ravel(), patches, self.brightness.field])
        return hashlib.sha256(np.nan_to_num(numbers).astype("<f8").tobytes()).hexdigest()[:16]

    def measure_brightness(self, scan: Scan, sample: Sample | None = None) -> np.ndarray:
        """Return the factor by which exposure and transparency have raised each channel of ``scan`` since training."""
        if not np.isfinite(self.brightness.levels).any():
            return unit_factors(self.channels, scan.channels)
        sample = sample or scan.sample(SAMPLE_SIZE, self.scaling.used)
        later = Brightness.of(sample, scan.channels)
        gains, is_same_field = self.brightness.gains(later, self.channels, scan.channels)
        is_training_scan = not np.any(np.abs(later.levels / self.brightness.levels / gains - 1) > 1e-5)
        if is_same_field or is_training_scan or self.channels.kind != SPECTRA:
            return gains
        spectra = thin(sample.values, _SPECTRA_TO_FIT_BRIGHTNESS)
        unchanged = unchanged_gain(self.channels.units[0], scan.channels.units[0])
        return np.full_like(gains, self._fit_brightness(spectra, float(gains[0]), unchanged))

    def classify(self, scan: Scan, gains: np.ndarray) -> Classes:
        """Label each pixel of ``scan`` with its nearest node, a block at a time."""
        scaling = self.scaling.brightened(gains)
        packed, centres = pack_nodes(self.weights), scaling.undo(self.weights)
        labels, distance = np.empty(scan.spectra.grid.shape, np.int16), np.empty(scan.spectra.grid.shape, np.float32)
        offset, factor = np.nan_to_num(scaling.offset).astype(np.float32), scaling.factor.astype(np.float32)
        nodes, unused = len(centres), np.flatnonzero(~scaling.used)
        moments, lock = np.zeros((2, nodes, centres.shape[1] + 1)), Lock()
        # Nodes that touch by a corner are sqrt(2) apart.
        apart = lateral_squares(self.shape).ravel() > 2

        def classify_block(spectra: Spectra, rows: slice) -> int:
            values = spectra.read(rows, scan.band)
            values[unused] = 0
            first, second = find_winners(values, offset, factor, packed)
            distance[rows].reshape(-1)[:], sums = measure_members(values, centres, scaling.factor, first)
            labels[rows].reshape(-1)[:] = first + 1
            with lock:
                np.add(moments, sums, out=moments)
            return int(np.count_nonzero(apart.take(first * nodes + second) & (first >= 0)))

        errors, members = sum(scan.spectra.map_blocks(classify_block, "Classifying spectra")), moments[0, :, -1:]
        if not members.any():
            scan.sample(SAMPLE_SIZE, scaling.used)  # Raises the error that names the cause.
        with np.errstate(all="ignore"):
            shift, square = np.where(scaling.used, moments[..., :-1] / members, np.nan)
            # In float32 the order in which threads added their sums no longer shows.
            means, scatter = np.array([centres + shift, np.sqrt((square - shift**2).clip(0))], np.float32)
        figures = float(errors / members.sum()), scan.spectra.fill_pixels
        return Classes(scan.spectra.grid, scan.channels, gains, labels, distance, means, scatter, *figures)

    def _fit_brightness(self, spectra: np.ndarray, median: float, unchanged: float) -> float:
        """Return the factor that brings spectra nearest to the nodes. The median of a cut-out of the umbra misleads."""

        def misfit(gain: float) -> float:
            # On the scan's own scale, or a large gain would shrink the noise.
            return gain * self._typical_distance(spectra, gain)

        best = median
        for reach, steps in ((3, 41), (1.05, 11), (1.008, 9)):
            best = min(best * np.geomspace(1 / reach, reach, steps), key=misfit)
        best = best if misfit(best) < _MAX_MISFIT_RATIO * misfit(median) else median
        # If part of the field fits as it is, the rest has really changed. A larger change needs better evidence.
        change = min(abs(math.log(best / unchanged)), _LARGE_CHANGE)
        as_it_is, adjusted = (self._typical_distance(spectra, gain, STEADY_SHARE) for gain in (unchanged, best))
        return unchanged if change > _SMALL_CHANGE and as_it_is < (1 + change) * adjusted else best

    def _typical_distance(self, spectra: np.ndarray, gain: float, share: float = 1) -> float:
        """Return the geometric mean of the distance to the nearest node, for the ``share`` of spectra that fit best."""
        normalised = self.scaling.brightened(gain).apply(spectra)
        residuals = normalised.T - self.weights[nearest_nodes(normalised, self.weights)]
        squares = np.sort(np.einsum("pk,pk->p", residuals, residuals))[: math.ceil(share * len(residuals))]
        return float(np.exp(0.5 * np.log(squares + 1e-6).mean()))
