"""Beckers' cloud model: ``I = I0 exp(-tau) + S (1 - exp(-tau))``, where ``tau`` is a Gaussian in wavelength."""

import numpy as np

from sunkit_fibril.spectra.lines.models import model
from sunkit_fibril.spectra.lines.models.engine import Optimum, Prior, minimise
from sunkit_fibril.spectra.lines.models.least_squares import Fits, Samples
from sunkit_fibril.spectra.lines.models.model import decay, f32, scalar_function
from sunkit_fibril.spectra.lines.status import FitStatus

PARAMETERS = 4
DEPTH, SOURCE, CENTRE, WIDTH = range(4)
# The clouds that are tried as starts: their optical depth, and their Doppler widths over the FWHM of the line.
_START_DEPTH, _START_WIDTHS = 1.2, (0.22, 0.4)
_MOST_START_CENTRES = 33
# A firm source function has an error below this share of the cloud's largest change of the intensity.
_FIRM_SOURCE = 0.25
#: The greatest Doppler width of a cloud, over the FWHM of the line. In H-alpha it is about 0.8 Angstrom.
WIDEST_CLOUD = 0.7
# A cloud is lit from one side, so scattering gives it a source function of at most this share of the background.
_DILUTION = 0.5


@scalar_function
def cloud(x: f32, background: f32, depth: f32, source: f32, centre: f32, width: f32) -> model.Output:
    """Return the intensity and its derivatives."""
    t = (x - centre) / width
    bell = decay(t * t)
    passed = decay(depth * bell)
    direct = (background - source) * passed
    by_centre = f32(-2) * direct * bell * depth * t / width
    return source + direct, (-direct * bell, f32(1) - passed, by_centre, by_centre * t)


_OPTICAL_DEPTH = model.Kind(relative_step=0.6, low=5e-3, high=200.0)
CLOUD = model.LineModel(cloud, (_OPTICAL_DEPTH, model.LEVEL, model.CENTRE, model.WIDTH), has_background=True)


def best_clouds(
    samples: Samples, line_width: float, eligible: np.ndarray, source_prior: Prior | None = None
) -> tuple[Optimum, np.ndarray]:
    """Return the optimum and the chi-square without a cloud, over a line whose FWHM is ``line_width`` Angstrom."""
    line_width /= samples.half_span
    centres = np.linspace(-1, 1, int(np.clip(8 / line_width, 7, _MOST_START_CENTRES)) | 1)
    # With a free source function, one optical depth serves for thin clouds too.
    depths = [_START_DEPTH, _START_DEPTH / 4] if source_prior else [_START_DEPTH]
    grid = np.meshgrid(depths, centres, np.multiply(_START_WIDTHS, line_width))
    depth, centre, width = np.array(grid, np.float32).reshape(3, -1)
    absorbed = 1 - CLOUD.profile(samples.x[:, None], 1, depth, 0, centre, width)
    # Tiny numbers would slow the sums a hundredfold.
    absorbed[absorbed < 1e-6] = 0
    # The cloud changes the spectrum by (S - I0) * absorbed, so chi-square is a parabola in S.
    weights, background = samples.data[:, 1] ** 2, samples.data[:, 2]
    change = samples.data[:, 0] - background
    both, weighted_change, lit = np.vstack([absorbed, absorbed**2]), weights * change, weights * background
    pull, curvature = np.vstack([weighted_change, lit]).T @ both, weights.T @ absorbed**2 + f32(1e-20)
    if source_prior:
        pull += np.c_[source_prior.weight**2 * source_prior.mean]
        curvature += np.c_[source_prior.weight**2]
    source = pull / curvature
    pull *= source
    pull -= np.vstack([2 * weighted_change * background, lit * background]).T @ both
    best = pull.argmax(axis=1)
    start = np.array([depth[best], source[np.arange(len(best)), best], centre[best], width[best]])
    start[DEPTH, ~(eligible & samples.can_fit(PARAMETERS))] = np.nan
    optimum = minimise(CLOUD, samples.x, samples.data, start, [source_prior] if source_prior else [])
    return optimum, np.einsum("kp,kp->p", change, weighted_change)


def fit_clouds(
    wavelengths: np.ndarray,
    spectra: np.ndarray,
    deviations: np.ndarray | None,
    background: np.ndarray,
    line_width: float,
    widest: float,
    eligible: np.ndarray,
) -> Fits:
    """
    Fit the ``eligible`` ones of ``spectra`` (wavelength, pixel) over a background whose FWHM is ``line_width``.

    ``widest`` is the greatest Doppler width that a real cloud can have.
    """
    with np.errstate(all="ignore"):
        samples = Samples.scaled(wavelengths, spectra, deviations, background)
        optimum, cloudless = best_clouds(samples, line_width, eligible)
        (depth, source, centre, width), errors = optimum.values, samples.errors(optimum)
        full_width = 2 * np.sqrt(np.log(f32(2))) * width
        constrained = (errors[DEPTH] < depth) & (2 * errors[WIDTH] < width) & np.isfinite(errors).all(axis=0)
        constrained &= (width < samples.last - samples.first) & samples.is_resolved(centre, 1.5 * full_width)
        # A loose optical depth is usable if the source function is firm. If both are loose, only a product is known.
        largest_change = np.abs(samples.data[:, 0] - samples.data[:, 2]).max(axis=0)
        constrained &= (2 * errors[DEPTH] < depth) | (errors[SOURCE] < _FIRM_SOURCE * largest_change)
        # A source function below zero is how the fit says that it knows only the product of the two.
        zero = -samples.offset / samples.scale
        constrained &= source >= zero
        heated = source - zero > _DILUTION * (samples.data[:, 2].max(axis=0) - zero)
        # A cloud as bright as the wing behind it shows only one flank, which clouds at other velocities fit as well.
        bright = np.flatnonzero(heated)
        behind = samples.data[np.abs(samples.x[:, None] - centre[bright]).argmin(axis=0), 2, bright]
        constrained[bright] &= 2 * np.abs((source[bright] - behind) * np.expm1(-depth[bright])) > largest_change[bright]
        significant = samples.improves(optimum, cloudless, PARAMETERS)
        status = samples.status(optimum, centre, constrained, significant)
        # Anything broader is a difference in the damping wings or the continuum, which form in the photosphere.
        too_broad = (width - errors[WIDTH]) * samples.half_span > widest
        status[too_broad & optimum.converged] |= FitStatus.POOR_FIT.value
        # Twice the usual misfit is allowed, because the contrast is a small difference of two profiles. A cloud too
        # bright to be scattering gets half, since one hidden in a wing mimics a line that is shifted the other way.
        size = np.where(heated, f32(0.5), f32(2)) * largest_change
        return samples.fits(CLOUD, optimum, cloudless, size, status)
