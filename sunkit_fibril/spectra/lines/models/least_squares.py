"""What every model does before and after the engine: scale the spectra, and turn the optimum into errors and flags."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import chdtri, fdtri, stdtrit

from sunkit_fibril.spectra.lines.models.engine import Optimum
from sunkit_fibril.spectra.lines.models.model import LEVEL, LineModel
from sunkit_fibril.spectra.lines.status import STATUS_TYPE, FitStatus

# How often noise alone may lower chi-square enough to pass for a line, at any one centre and width.
_FALSE_ALARM = 1e-4
_ONE_SIGMA_QUANTILE = 0.841345
# The rms residual allowed, as a share of the line's height. Ordinary H-alpha and Ca II 8542 profiles have 3 to 6%.
TOLERATED_MISFIT = 0.1


def window_middle(wavelengths: np.ndarray) -> float:
    """Return the wavelength from which fitted centres are counted, since float32 cannot hold absolute ones."""
    return float(wavelengths[0] + wavelengths[-1]) / 2


def sample_sum(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Sum (sample, pixel) over the samples, in the same order for one pixel as NumPy uses for many."""
    if values.shape[1] == 1:
        return sample_sum(values.repeat(2, axis=1), weights)[:1]
    return values.sum(axis=0) if weights is None else np.einsum("kp,k->p", values, weights)


def is_significant(gain: np.ndarray, variance: np.ndarray | float, parameters: int = 3) -> np.ndarray:
    """Tell whether some more ``parameters`` lower chi-square by more than noise of a known ``variance`` could."""
    return gain > chdtri(parameters, _FALSE_ALARM) * variance


@dataclass(frozen=True)
class Fits:
    """A model fitted to some spectra, in Angstrom and the unit of the data. The last axis is the pixel."""

    parameters: np.ndarray
    errors: np.ndarray
    scatter: np.ndarray
    """The root of chi-square per degree of freedom. Without uncertainties it is in the unit of the data."""
    correlation: np.ndarray
    """That of each residual with the next."""
    signal: np.ndarray
    """The root of how much lower chi-square is with the line or the cloud than without it."""
    size: np.ndarray
    """The height of what was fitted, against which a misfit is judged."""
    status: np.ndarray

    @classmethod
    def blank(cls, parameters: int, shape: tuple[int, ...]) -> "Fits":
        """Return the fits of pixels that have not been fitted."""
        leading = ((parameters,), (parameters,), (), (), (), ())
        return cls(*(np.full(count + shape, np.nan, np.float32) for count in leading), np.zeros(shape, STATUS_TYPE))  # type: ignore[call-arg]

    def put(self, pixels: np.ndarray | slice, other: "Fits", chosen: np.ndarray | slice = slice(None)) -> None:
        """Store the ``chosen`` fits of ``other`` at some ``pixels``, which are numbered row by row."""
        for name, values in vars(other).items():
            getattr(self, name).reshape(*values.shape[:-1], -1)[..., pixels] = values[..., chosen]


@dataclass(frozen=True)
class Samples:
    """Spectra scaled to suit single precision: wavelengths run from -1 to 1, and each spectrum spans 1."""

    x: np.ndarray
    half_span: float
    """The Angstrom in a unit of `x`."""
    weighted: bool
    data: np.ndarray
    """(sample, channel, pixel): the value, the root of its weight (0 if it is missing), and any background."""
    offset: np.ndarray
    scale: np.ndarray
    """What the values were divided by. It is NaN for a spectrum that is flat."""
    deviation: np.ndarray
    """The scaled uncertainty that has a weight of 1. Without uncertainties, it is one unit of the data."""
    points: np.ndarray
    first: np.ndarray
    last: np.ndarray
    """The number of usable samples, and the `x` of the first and of the last."""

    @classmethod
    def scaled(
        cls,
        wavelengths: np.ndarray,
        spectra: np.ndarray,
        deviations: np.ndarray | None,
        background: np.ndarray | None = None,
    ) -> "Samples":
        """Scale ``spectra`` (wavelength, pixel). NaN, and a deviation that is not above 0, mark a missing sample."""
        half_span = float(wavelengths[-1] - wavelengths[0]) / 2
        x = ((wavelengths - window_middle(wavelengths)) / half_span).astype(np.float32)
        data = np.empty((len(x), 2 + (background is not None), spectra.shape[1]), np.float32)
        if background is not None:
            spectra = np.where(np.isnan(background), background, spectra)
        least = np.float32(1)
        if deviations is not None:
            spectra = np.where((deviations > 0) & (deviations < np.inf), spectra, np.float32("nan"))
            least = np.where(np.isnan(spectra), np.inf, deviations).min(axis=0)
        low, high = spectra.min(axis=0), spectra.max(axis=0)
        points, first, last = (np.full(len(low), value) for value in (np.int32(len(x)), x[0], x[-1]))
        missing = np.isnan(spectra) if np.isnan(low).any() else None
        if missing is not None:
            low, high, points = np.fmin.reduce(spectra), np.fmax.reduce(spectra), len(x) - missing.sum(axis=0)
            first, last = np.where(missing, 1, x[:, None]).min(axis=0), np.where(missing, -1, x[:, None]).max(axis=0)
        offset, scale = low / 2 + high / 2, np.where(high > low, high - low, np.nan)
        np.multiply(np.subtract(spectra, offset, out=data[:, 0]), 1 / scale, out=data[:, 0])
        data[:, 1] = 1 if deviations is None else np.maximum(least / deviations, 1e-12)
        if background is not None:
            data[:, 2] = (background - offset) / scale
        if missing is not None:
            np.copyto(data, 0, where=missing[:, None])
        return cls(x, half_span, deviations is not None, data, offset, scale, least / scale, points, first, last)

    @property
    def steps(self) -> np.ndarray:
        """The stretch of `x` that each sample stands for."""
        edges = np.concatenate([self.x[:1], self.x, self.x[-1:]])
        return (edges[2:] - edges[:-2]) / 2

    def take(self, pixels: np.ndarray) -> "Samples":
        """Return some of the pixels."""
        names = ("data", "offset", "scale", "deviation", "points", "first", "last")
        return replace(self, **{name: getattr(self, name).take(pixels, axis=-1) for name in names})

    def can_fit(self, parameters: int) -> np.ndarray:
        """Tell which spectra vary and have a sample to spare, by which to judge the fit."""
        return (self.points > parameters) & (self.scale > 0)

    def variance(self, optimum: Optimum) -> np.ndarray:
        """Return the variance of a sample of weight 1: as the uncertainty states it, or else from the residuals."""
        return self.deviation**2 if self.weighted else optimum.chi_square / self._freedom(optimum).astype(np.float32)

    def errors(self, optimum: Optimum) -> np.ndarray:
        """Return the standard errors, in scaled units."""
        errors = np.sqrt(optimum.variances * self.variance(optimum))
        # Student's factor: the noise is itself estimated, from few residuals, and one error must still cover 68%.
        return errors if self.weighted else errors * _student_factors(len(self.x))[self._freedom(optimum)]

    def improves(self, optimum: Optimum, before: np.ndarray, added: int) -> np.ndarray:
        """Tell whether the ``added`` parameters lower chi-square from ``before`` by more than noise could."""
        gain, variance = before - optimum.chi_square, self.variance(optimum)
        if self.weighted:
            return is_significant(gain, variance, added)
        return gain > _f_limits(len(self.x), added)[self._freedom(optimum)] * variance

    def fits(
        self, model: LineModel, optimum: Optimum, before: np.ndarray, size: np.ndarray, status: np.ndarray
    ) -> Fits:
        """Flag fits of the wrong shape, and scale back. ``before`` is chi-square without the line or the cloud."""
        tolerated, freedom = (TOLERATED_MISFIT * size) ** 2, self._freedom(optimum).astype(np.float32)
        limit = (1.5 * self.deviation**2 if self.weighted else tolerated) * freedom
        pixels = np.flatnonzero((optimum.chi_square > limit) & (status & ~FitStatus.NO_LINE.value == 0))
        # The residuals of a wrong shape resemble their neighbours, and those of noise do not.
        count, shared = self.points[pixels], optimum.neighbour_products[pixels]
        correlated = shared / optimum.chi_square[pixels] > 3.5 / np.sqrt(count) - 4 / count
        status[pixels[correlated & (shared / count > tolerated[pixels])]] |= FitStatus.POOR_FIT.value
        parameters, errors = optimum.values.copy(), self.errors(optimum)
        for value, error, kind in zip(parameters, errors, model.kinds, strict=True):
            unit = (self.scale if kind.intensity_power else 1) * self.half_span**kind.wavelength_power
            value *= unit
            error *= unit
            value += self.offset if kind is LEVEL else 0
        scatter, signal = np.sqrt([optimum.chi_square / freedom, before - optimum.chi_square]) / self.deviation
        correlation = optimum.neighbour_products / optimum.chi_square
        return Fits(parameters, errors, scatter, correlation, signal, size * self.scale, status)

    def is_resolved(self, centre: np.ndarray, width: np.ndarray) -> np.ndarray:
        """Tell whether a component's FWHM is at least the spacing of the samples around its centre."""
        gaps = np.diff(self.x)
        resolved = width >= gaps.max()
        narrow = np.flatnonzero(~resolved)
        resolved[narrow] = width[narrow] >= np.interp(centre[narrow], self.x[:-1] + gaps / 2, gaps)
        return resolved

    def status(
        self, optimum: Optimum, centre: np.ndarray, constrained: np.ndarray, significant: np.ndarray
    ) -> np.ndarray:
        """Return the `FitStatus` bits that all models share."""
        failures = {
            FitStatus.NOT_CONVERGED: ~optimum.converged,
            FitStatus.OUTSIDE_WINDOW: (centre < self.first) | (centre > self.last),
            FitStatus.DEGENERATE: ~constrained,
            FitStatus.NO_LINE: ~significant,
        }
        status = np.zeros(len(centre), STATUS_TYPE)
        for flag, failed in failures.items():
            status[failed] |= flag.value
        status[np.isnan(optimum.chi_square)] = FitStatus.NO_LINE
        status[self.points <= len(optimum.values)] = FitStatus.TOO_FEW_POINTS
        status[self.points == 0] = FitStatus.MASKED
        return status

    def _freedom(self, optimum: Optimum) -> np.ndarray:
        # Looking up one number is much quicker, and most blocks have no missing sample.
        points = self.points[:1] if (self.points == len(self.x)).all() else self.points
        return np.maximum(points - len(optimum.values), 1)


@cache
def _student_factors(most_freedom: int) -> np.ndarray:
    return stdtrit(np.arange(most_freedom + 1), _ONE_SIGMA_QUANTILE).astype(np.float32)


@cache
def _f_limits(most_freedom: int, added: int) -> np.ndarray:
    return added * fdtri(added, np.arange(most_freedom + 1), 1 - _FALSE_ALARM).astype(np.float32)
