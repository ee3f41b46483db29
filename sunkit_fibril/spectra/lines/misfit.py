"""Find the fits that are clearly worse than is usual in their scan. No real line has exactly the shape of a model."""

import numpy as np
from scipy.ndimage import uniform_filter

from sunkit_fibril.spectra.lines.models.gaussian import LEVEL
from sunkit_fibril.spectra.lines.models.least_squares import Fits
from sunkit_fibril.spectra.lines.setup import LineSetup

# A fit is poor if the logarithm of its scatter is this many standard deviations above the median. A flare may spoil
# many fits, so the standard deviation is measured on the better half.
_SIGMAS = 5.0
# A weak second component hides in the noise of one spectrum, but not in the mean over a square of this many pixels a
# side. Fits that are flagged anyway have no vote there, and others one of at most this many standard deviations.
_NEIGHBOURHOOD, _POOLED_SIGMAS, _LARGEST_VOTE = 7, 4.0, 2.0
# The scatter is also at least this many times the usual, and this share of the line's height.
_LEAST_RATIO, _LEAST_SHARE = 1.04, 0.005
# With this many samples in the FWHM, the residuals of a wrong shape resemble their neighbours, unlike stronger noise.
_FINE_SAMPLING, _MORE_CORRELATED, _CLEARLY_CORRELATED = 7.0, 0.05, 0.2
_FEWEST_FITS = 20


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
        high = mean > centre + max(_POOLED_SIGMAS * pooled_spread, np.log(_LEAST_RATIO))
        poor |= high & (correlation > least) & (own > middle - spread)
    return poor if setup.spectra.has_uncertainty else poor & (fits.scatter > _LEAST_SHARE * fits.size)


def _middle_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the standard deviation of a normal distribution that has the same lower half."""
    low, middle = np.quantile(values, [0.1, 0.5]).tolist()
    return middle, (middle - low) / 1.28
