"""From scans to a trained model: the training sample, and the steps of training."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sunkit_fibril.spectra.som.brightness import Brightness
from sunkit_fibril.spectra.som.input import SPECTRA, Channels, Sample, Scan
from sunkit_fibril.spectra.som.lattice import Shape
from sunkit_fibril.spectra.som.model import Model
from sunkit_fibril.spectra.som.options import Options
from sunkit_fibril.spectra.som.scaling import Scaling, find_outliers
from sunkit_fibril.spectra.som.training import algorithms
from sunkit_fibril.spectra.som.training.layout import flat_sheet, guides_of, orient, principal_subspace
from sunkit_fibril.spectra.som.training.separate_groups import separate_groups
from sunkit_fibril.spectra.subsample import SAMPLE_SIZE, thin

# Enough to follow a change in the scan. More would only let the classes wander along the continuum of spectra.
_WARM_EPOCHS = 5
# By default, online training decays from these rates (the gentler ones for a warm start) to the last two.
_FIRST_ETA, _WARM_SIGMA, _WARM_ETA = 0.5, 0.25, 0.02
_LAST_SIGMA, _LAST_ETA = 0.2, 0.002


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A normalised ``sample`` (channel, spectrum), and what a `Model` keeps of the scans that it came from."""

    sample: np.ndarray
    channels: Channels
    scaling: Scaling
    brightness: Brightness

    @classmethod
    def gather(cls, scans: Iterable[Scan], size: int, start: Model | None = None) -> "TrainingSet":
        """Sample each scan at the brightness of ``start``, or else of the first. Memory stays bounded."""
        parts: list[np.ndarray] = []
        stride = 1
        if start is not None:
            channels, brightness, used = start.channels, start.brightness, start.scaling.used
        for scan in scans:
            first = None
            if start is None and not parts:
                first = scan.sample(size)
                values, channels, used = first.values, scan.channels, np.isfinite(first.values[:, 0])
                brightness = Brightness.of(_standard_sample(scan, first, size, used), channels)
            else:
                channels.check_same(scan.channels)
                sample = scan.sample(size, used)
                standard = _standard_sample(scan, sample, size, used)
                if start is None:
                    compared = Brightness.of(standard, channels), channels, scan.channels
                    gains = brightness.ratio_of_patches(*compared)
                    gains = brightness.ratio_of_levels(*compared) if gains is None else gains
                else:
                    gains = start.measure_brightness(scan, standard)
                values = np.divide(sample.values, gains[:, None], out=sample.values)
            parts.append(np.ascontiguousarray(values[:, ::stride]))
            if sum(part.shape[1] for part in parts) > 8 * size and stride < size:
                parts, stride = [part[:, ::2].copy() for part in parts], 2 * stride
        values = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        # A lone scan has been sorted already, to measure its brightness.
        ranked = first.ranked if first and values.shape[1] <= SAMPLE_SIZE else np.sort(thin(values), axis=1)
        outlier = find_outliers(values, ranked, spectral=channels.kind == SPECTRA)
        if 0 < outlier.sum() < len(outlier):
            values = values.compress(~outlier, axis=1)
            ranked = np.sort(thin(values), axis=1)
        scaling = Scaling.learn(ranked) if start is None else start.scaling
        return cls(scaling.apply(values), channels, scaling, brightness)

    def train(self, shape: Shape, options: Options) -> Model:
        """Train a new lattice, and orient it."""
        guides = guides_of(self.channels, self.scaling)
        if options.method == "batch":
            weights = self._train_batch(shape, guides, options)
        else:
            rng = np.random.default_rng(options.rng)
            weights = rng.standard_normal((shape[0] * shape[1], len(self.sample)))
            weights *= (self.scaling.factor > 0) / np.sqrt(np.sum(weights**2, axis=1, keepdims=True))
            weights = self._train_online(shape, weights, options, rng, max(shape) / 2, _FIRST_ETA)
        return Model(shape, options, self.channels, self.scaling, self.brightness, orient(shape, weights, guides))

    def adapt(self, start: Model, options: Options) -> Model:
        """Train ``start`` further, with each node in its place."""
        if options.method == "batch":
            weights = algorithms.refine(self.sample, start.weights, options.epochs or _WARM_EPOCHS)
        else:
            rng = np.random.default_rng(options.rng)
            weights = self._train_online(start.shape, start.weights, options, rng, _WARM_SIGMA, _WARM_ETA)
        return replace(start, weights=weights, options=options)

    def _train_batch(self, shape: Shape, guides: np.ndarray, options: Options) -> np.ndarray:
        nodes, sample = shape[0] * shape[1], self.sample
        ordering, settling, refining = algorithms.split_epochs(options.epoch_count)
        basis = principal_subspace(sample, self.scaling.factor > 0, nodes)
        if basis is not None:
            sample, guides = basis.astype(np.float32) @ sample, guides @ basis.T
        sheet = flat_sheet(shape, sample, guides)
        weights = algorithms.order_lattice(sample, shape, sheet, ordering, settling)
        if basis is not None:
            weights, sheet = weights @ basis, sheet @ basis
        return separate_groups(self.sample, algorithms.refine(self.sample, weights, refining), sheet)

    def _train_online(
        self, shape: Shape, weights: np.ndarray, options: Options, rng: np.random.Generator, sigma: float, eta: float
    ) -> np.ndarray:
        steps = options.epoch_count * self.sample.shape[1]
        sigma_0, eta_0 = options.sigma_0 or sigma, options.eta_0 or eta
        tau_0 = options.tau_0 or steps / max(np.log(sigma_0 / _LAST_SIGMA), 0.1)
        tau_n = options.tau_n or steps / max(np.log(eta_0 / _LAST_ETA), 0.1)
        rates = {"sigma_0": sigma_0, "tau_0": tau_0, "eta_0": eta_0, "tau_n": tau_n}
        return algorithms.train_online(self.sample, shape, weights, options.epoch_count, rng, **rates)


def _standard_sample(scan: Scan, sample: Sample, size: int, used: np.ndarray) -> Sample:
    """Return the pixels that brightness is always measured on, so that a scan is exactly as bright as itself."""
    same = size == SAMPLE_SIZE or scan.is_small(min(size, SAMPLE_SIZE))
    return sample if same else scan.sample(SAMPLE_SIZE, used)
