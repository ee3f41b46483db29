"""From scans to a trained model: the training sample, and the steps of training."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sunkit_fibril.spectra.som.brightness import Brightness
from sunkit_fibril.spectra.som.input import SPECTRA, Channels, Scan, sort_channels
from sunkit_fibril.spectra.som.lattice import Shape
from sunkit_fibril.spectra.som.model import Model
from sunkit_fibril.spectra.som.options import Options
from sunkit_fibril.spectra.som.scaling import Scaling, find_outliers
from sunkit_fibril.spectra.som.training import algorithms
from sunkit_fibril.spectra.som.training.layout import flat_sheet, guides_of, orient, principal_subspace, project
from sunkit_fibril.spectra.som.training.separate_groups import separate_groups
from sunkit_fibril.spectra.subsample import SAMPLE_SIZE, thin

# Enough to follow a change in the scan. More would only let the classes wander along the continuum of spectra.
_WARM_EPOCHS = 5
# By default, online training decays from these rates; the gentler ones are for a warm start.
_FIRST_ETA, _WARM_SIGMA, _WARM_ETA = 0.5, 0.25, 0.02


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
        stride, used = 1, start.scaling.used if start else None
        for scan in scans:
            sample = scan.sample(size, used)
            used = np.isfinite(sample.values[:, 0])
            # Brightness is always measured on the same pixels, so that a scan is exactly as bright as itself.
            is_standard = size == SAMPLE_SIZE or scan.is_small(min(size, SAMPLE_SIZE))
            standard, values = sample if is_standard else scan.sample(SAMPLE_SIZE, used), sample.values
            if start:
                channels, brightness = start.channels, start.brightness
                values /= start.measure_brightness(scan, standard)[:, None]
            elif parts:
                values /= brightness.gains(Brightness.of(standard, scan.channels), channels, scan.channels)[0][:, None]
            else:
                channels, brightness = scan.channels, Brightness.of(standard, scan.channels)
            parts.append(np.ascontiguousarray(values[:, ::stride]))
            if sum(part.shape[1] for part in parts) > 8 * size and stride < size:
                parts, stride = [part[:, ::2].copy() for part in parts], 2 * stride
        if not parts:
            raise ValueError("cubes is empty. Give at least one cube to train on.")
        values = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        # A lone scan has been sorted already, to measure its brightness.
        is_sorted = len(parts) == 1 and not start and values.shape[1] <= SAMPLE_SIZE
        ranked = sample.ranked if is_sorted else sort_channels(thin(values))
        outlier = find_outliers(values, ranked, spectral=channels.kind == SPECTRA)
        if 0 < outlier.sum() < len(outlier):
            values = values.compress(~outlier, axis=1)
            ranked = sort_channels(thin(values))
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
            weights = algorithms.train_online(self.sample, shape, weights, options, rng, max(shape) / 2, _FIRST_ETA)
        return Model(shape, options, self.channels, self.scaling, self.brightness, orient(shape, weights, guides))

    def adapt(self, start: Model, options: Options) -> Model:
        """Train ``start`` further, with each node in its place."""
        if options.method == "batch":
            weights = algorithms.refine(self.sample, start.weights, options.epochs or _WARM_EPOCHS)
        else:
            rng = np.random.default_rng(options.rng)
            weights = algorithms.train_online(
                self.sample, start.shape, start.weights, options, rng, _WARM_SIGMA, _WARM_ETA
            )
        return replace(start, weights=weights, options=options)

    def _train_batch(self, shape: Shape, guides: np.ndarray, options: Options) -> np.ndarray:
        nodes, sample = shape[0] * shape[1], self.sample
        basis = principal_subspace(sample, self.scaling.factor > 0, nodes)
        if basis is not None:
            sample, guides = project(basis, sample), guides @ basis.T
        sheet = flat_sheet(shape, sample, guides)
        weights, epochs_left = algorithms.order_lattice(sample, shape, sheet, options.epoch_count)
        if basis is not None:
            weights, sheet = weights @ basis, sheet @ basis
        return separate_groups(self.sample, algorithms.refine(self.sample, weights, epochs_left), sheet)
