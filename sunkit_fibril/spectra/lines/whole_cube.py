"""Fit a model to a cube block by block, and judge each fit against the others, since no real line suits a model."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import binary_erosion, binary_propagation, uniform_filter

from sunkit_fibril.spectra.lines.models.gaussian import LEVEL
from sunkit_fibril.spectra.lines.models.least_squares import TOLERATED_MISFIT, Fits, is_significant
from sunkit_fibril.spectra.lines.setup import LineSetup
from sunkit_fibril.spectra.lines.status import FitStatus
from sunkit_fibril.spectra.lines.survey import mean_profile, profile_sums

# A fit is poor if the logarithm of its scatter is this many standard deviations above the median. A flare may spoil
# many fits, so the standard deviation is measured on the better half.
_SIGMAS = 5.0
# A weak second component hides in the noise of one spectrum, but not in the mean over a square of this many pixels a
# side. Fits that are flagged anyway have no vote there, and others one of at most this many standard deviations.
_NEIGHBOURHOOD, _POOLED_SIGMAS, _LARGEST_VOTE = 7, 4.3, 2.0
# A region that is poor somewhere reaches as far as its mean stays this many standard deviations high.
_EDGE_SIGMAS = 2.3
# The scatter is also at least this many times the usual, and this share of the line's height.
_LEAST_RATIO, _LEAST_SHARE = 1.04, 0.005
# With this many samples in the FWHM, the residuals of a wrong shape resemble their neighbours, unlike stronger noise.
_FINE_SAMPLING, _MORE_CORRELATED, _CLEARLY_CORRELATED = 7.0, 0.05, 0.2
_FEWEST_FITS = 20


def fit_cube(
    setup: LineSetup, fit: Callable[[np.ndarray, np.ndarray | None, slice], Fits], parameters: int, added: int
) -> tuple[Fits, np.ndarray]:
    """
    Call ``fit(spectra, deviations, rows)`` on every block. Return the fits as images, and the quiet Sun's profile.

    The line or the cloud itself has ``added`` of the parameters.
    """
    shape = setup.spectra.grid.shape
    images = Fits.blank(parameters, shape)

    def fit_block(block: np.ndarray, deviations: np.ndarray | None, rows: slice) -> np.ndarray:
        images.put(slice(rows.start * shape[1], rows.stop * shape[1]), fit(block, deviations, rows))
        return profile_sums(block, setup.survey.ceiling, setup.quiet, rows)

    profile = setup.check_quiet(mean_profile(setup.map_blocks(fit_block, "Fitting")))
    status = images.status
    if not setup.spectra.has_uncertainty:
        with np.errstate(all="ignore"):
            noise = typical_scatter(setup, images)
            scatter = images.scatter / noise
            poor = (scatter > 5) & (images.scatter > TOLERATED_MISFIT * images.size)
            # A few residuals say little about the noise, but the whole field says much.
            stands_out = is_significant((images.signal / noise) ** 2, np.maximum(scatter, 1) ** 2, added)
        status[stands_out] &= ~FitStatus.NO_LINE.value
        status[poor & (status & ~FitStatus.REVERSED.value == 0)] |= FitStatus.POOR_FIT.value
    return images, profile


def typical_scatter(setup: LineSetup, fits: Fits) -> float:
    """Return the ``scatter`` of a reduced chi-square of 1. Without uncertainties, the median fit counts as good."""
    if setup.spectra.has_uncertainty:
        return 1.0
    fitted, freedom = fits.scatter[fits.scatter > 0], max(len(setup.wavelengths) - len(fits.parameters), 1)
    fitted = fitted[:: fitted.size // 20_000 | 1]
    # The median of chi-square over its degrees of freedom, after Wilson and Hilferty (1931).
    return float(np.median(fitted)) / (1 - 2 / (9 * freedom)) ** 1.5 if fitted.size else 1.0


@np.errstate(all="ignore")
def unusual_misfits(setup: LineSetup, fits: Fits, usual: Fits, pooled: bool = True) -> np.ndarray:
    """Return an image of which ``fits`` are clearly worse than the good ones of ``usual``, alone or ``pooled``."""
    good = np.flatnonzero((usual.status == 0) & (usual.scatter > 0))
    if len(good) < _FEWEST_FITS:
        return np.zeros(fits.status.shape, bool)
    some, own = good[:: len(good) // 5000 | 1], np.log(fits.scatter)
    if not setup.spectra.has_uncertainty:
        # Photon noise grows with the intensity, and that of a dark pixel may not fall.
        levels = [np.abs(each.parameters[LEVEL]) + each.size * (setup.usual_line.sign > 0) for each in (fits, usual)]
        own -= np.log(np.fmax(levels[0] / np.median(levels[1].flat[some]), 1)) / 2
    middle, spread = _middle_and_spread(np.log(usual.scatter.flat[some]))
    least = min(np.median(usual.correlation.flat[some]) + _MORE_CORRELATED, _CLEARLY_CORRELATED)
    least = least if setup.usual_line.width > _FINE_SAMPLING * np.median(np.diff(setup.wavelengths)) else -np.inf
    poor = (own > middle + max(_SIGMAS * spread, np.log(_LEAST_RATIO))) & (fits.correlation > least)
    if pooled:
        voters = ~poor & (fits.status == 0)
        # A wrong shape shows most in the sums of neighbouring residuals, which leave out half of the noise.
        own += np.log1p(fits.correlation) / 2
        middle, spread = _middle_and_spread(own.flat[some])
        votes = np.clip(own - middle, -_LARGEST_VOTE * spread, _LARGEST_VOTE * spread)
        mean, correlation, share = (
            uniform_filter(np.where(voters, each, np.float32(0)), _NEIGHBOURHOOD)
            for each in (votes, fits.correlation, 1)
        )
        # Divided so, the mean has the same noise however few have voted.
        mean, correlation = mean / np.sqrt(np.maximum(share, 1e-3)), correlation / share
        centre, pooled_spread = _middle_and_spread(mean.flat[some])
        # Few neighbourhoods, or those of a single row, give too small a spread.
        pooled_spread = max(pooled_spread, spread / np.sqrt(np.prod(np.minimum(own.shape, _NEIGHBOURHOOD))) / 1.2)
        high, raised = (
            mean > centre + max(each * pooled_spread, np.log(_LEAST_RATIO)) for each in (_POOLED_SIGMAS, _EDGE_SIGMAS)
        )
        if high.any():
            # The mean blurs the region, so its rim is left out.
            high |= binary_erosion(binary_propagation(high, mask=raised), border_value=1)
        poor |= high & (correlation > least) & (own > middle - spread)
    return poor if setup.spectra.has_uncertainty else poor & (fits.scatter > _LEAST_SHARE * fits.size)


def _middle_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the standard deviation of a normal distribution that has the same lower half."""
    low, middle = np.quantile(values, [0.1, 0.5]).tolist()
    return middle, (middle - low) / 1.28
