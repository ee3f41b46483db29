"""A Voigt profile on a linear background. Its height and FWHM mean what they do for a Gaussian."""

import numpy as np

from sunkit_fibril.spectra.lines.models import gaussian, model
from sunkit_fibril.spectra.lines.models.engine import Optimum, Prior
from sunkit_fibril.spectra.lines.models.least_squares import Samples
from sunkit_fibril.spectra.lines.models.model import f32, faddeeva, scalar_function

DAMPING = 5
# A weak prior keeps the damping of a Lorentzian finite, and a firm one keeps that of a flat core from falling below 0.
_DAMPING_SPREAD, FLOOR_SPREAD = 3.0, 0.02


@scalar_function
def voigt_line(x: f32, level: f32, slope: f32, height: f32, centre: f32, sigma: f32, damping: f32) -> model.Output:
    """Return the intensity and its derivatives. ``sigma`` is that of a Gaussian with the same FWHM."""
    # The half width at half maximum in Doppler widths, after Olivero & Longbothum (1977).
    root = np.sqrt(f32(0.2166) * damping * damping + f32(np.log(2)))
    half_width = f32(0.5346) * damping + root
    widening = (f32(0.5346) + f32(0.2166) * damping / root) / half_width
    per_x = half_width / (sigma * f32(gaussian.FWHM_PER_SIGMA / 2))
    v = (x - centre) * per_x
    real, by_v, by_damping = faddeeva(v, damping)
    peak, _, peak_by_damping = faddeeva(f32(0), damping)
    shape, scale = real / peak, height / peak
    by_damping = scale * (by_damping + by_v * v * widening - shape * peak_by_damping)
    derivatives = f32(1), x, shape, -scale * by_v * per_x, -scale * by_v * v / sigma, by_damping
    return level + slope * x + height * shape, derivatives


def _first_guess(samples: Samples, best: Optimum) -> tuple[np.ndarray, list[Prior]]:
    """Start from the ``best`` Gaussian, without damping."""
    noise = np.sqrt(best.chi_square / samples.points) / 2
    priors = [Prior({DAMPING: 1}, 0, noise / _DAMPING_SPREAD), Prior({DAMPING: 1}, 0, noise / FLOOR_SPREAD, True)]
    return np.vstack([best.values, 0 * noise]), priors


_KIND = model.Kind(step=0.2, relative_step=0.5, low=-0.9)
VOIGT = model.LineModel(voigt_line, (*gaussian.GAUSSIAN.kinds, _KIND), first_guess=_first_guess)
