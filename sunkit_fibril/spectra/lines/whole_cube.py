"""Fit a model to a cube block by block, and judge the fits against the noise of the whole field."""

from collections.abc import Callable

import numpy as np

from sunkit_fibril._utils.errors import OptionNeededError
from sunkit_fibril.spectra.lines.models.least_squares import TOLERATED_MISFIT, Fits, is_significant
from sunkit_fibril.spectra.lines.setup import LineSetup
from sunkit_fibril.spectra.lines.status import STATUS_TYPE, FitStatus

USE_MEASURES = (
    "measure_line(cube) gives the core intensity, velocities, bisectors, core width and Dopplergram without a model"
)


def check_enough(wavelengths: np.ndarray, subject: str, parameters: int) -> None:
    """Refuse to fit a model to wavelengths that leave no sample to judge the fit by."""
    if (count := len(np.unique(wavelengths))) <= parameters:
        raise OptionNeededError(
            f"{subject} {count} wavelengths, and a model of {parameters} parameters needs {parameters + 1}. "
            f"Use the model-free measures instead: {USE_MEASURES}.",
            "model_free",
        )


def fit_cube(
    setup: LineSetup, fit: Callable[[np.ndarray, np.ndarray | None, slice], Fits], parameters: int, added: int
) -> tuple[Fits, np.ndarray]:
    """
    Call ``fit(spectra, deviations, rows)`` on every block. Return the fits as images, and the quiet Sun's profile.

    The line or the cloud itself has ``added`` of the parameters.
    """
    shape = setup.spectra.grid.shape
    planes = ((parameters,), (parameters,), (), (), (), ())
    images = Fits(*(np.empty(count + shape, np.float32) for count in planes), status=np.empty(shape, STATUS_TYPE))  # type: ignore[misc]

    def fit_block(block: np.ndarray, deviations: np.ndarray | None, rows: slice) -> np.ndarray:
        for name, values in vars(fit(block, deviations, rows)).items():
            getattr(images, name)[..., rows, :] = values.reshape(*values.shape[:-1], -1, shape[1])
        return setup.quiet_sums(block, rows)

    profile = setup.quiet_profile(setup.map_blocks(fit_block, "Fitting", setup.band))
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
