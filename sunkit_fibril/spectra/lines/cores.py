"""Add a reversed core to the fits that need one."""

import numpy as np
from scipy.ndimage import uniform_filter

from sunkit_fibril.spectra.lines.models import reversal, voigt
from sunkit_fibril.spectra.lines.models.gaussian import CENTRE, FWHM_PER_SIGMA, HEIGHT
from sunkit_fibril.spectra.lines.models.least_squares import Fits, Samples, is_significant
from sunkit_fibril.spectra.lines.setup import LineSetup
from sunkit_fibril.spectra.lines.status import FitStatus
from sunkit_fibril.spectra.lines.whole_cube import unusual_misfits

# A core that curves the profile less than this, relative to the line, only describes a flat bottom.
_LEAST_CURVATURE = 1.5
# Three more parameters lower chi-square by this much in 1% of fits to noise.
_SOME_GAIN = 11.3
_FEWEST_PLAIN, _TRIALS = 20, 128
SECOND_COMPONENT = (FitStatus.REVERSED | FitStatus.POOR_FIT).value
# A weak core is expected where this share of a square of this many pixels a side plainly needs one.
_COMMON, _NEIGHBOURHOOD = 0.3, 5


def add_cores(setup: LineSetup, plain: Fits) -> Fits:
    """Return the images of ``plain`` Voigt fits, with a core where the data call for one. Elsewhere the core is NaN."""
    good = (plain.status == 0) & (setup.usual_line.sign * plain.parameters[HEIGHT] > 0)
    good &= np.count_nonzero(good) >= max(_FEWEST_PLAIN, 0.1 * good.size)
    usual, strongest = _usual_line(setup, plain, good), _strongest_absorption(setup, plain, good)
    no_core = np.full((3, *plain.status.shape), np.nan, np.float32)
    fits = Fits(*(np.vstack([each, no_core]) if each.ndim > 2 else each.copy() for each in vars(plain).values()))
    among_cores = uniform_filter((plain.status & SECOND_COMPONENT != 0).astype(np.float32), _NEIGHBOURHOOD) > _COMMON
    suspects = (plain.status != 0) | among_cores | (usual.sign * plain.parameters[HEIGHT] < 0)

    @np.errstate(all="ignore")
    def refit(block: np.ndarray, deviations: np.ndarray | None, rows: slice) -> None:
        status, scatter = plain.status[rows].ravel(), plain.scatter[rows].ravel()
        noise = setup.typical_noise * setup.core_tests.noise_factor(block) if deviations is None else 1 + 0 * scatter
        freedom = np.isfinite(block).sum(axis=0) - len(plain.parameters)
        signs = suspects[rows].ravel()

        def try_cores(pixels: np.ndarray) -> np.ndarray:
            chosen = (None if each is None else each.take(pixels, axis=1) for each in (block, deviations))
            double = reversal.fit_reversals(Samples.scaled(setup.wavelengths, *chosen), usual, noise[pixels])  # type: ignore[arg-type]
            gain = scatter[pixels] ** 2 * freedom[pixels] - double.scatter**2 * (freedom[pixels] - 3)
            # No real line is a Voigt profile, so a better fit is not enough. The profile must show signs of a second
            # component, or that component must be a distinct one that leaves nothing but noise.
            distinct = _is_distinct(double, noise[pixels]) & is_significant(gain, noise[pixels] ** 2)
            needed = status[pixels] & SECOND_COMPONENT != 0
            double.status[needed] &= ~FitStatus.NO_LINE.value
            kept = needed | (
                (double.status == 0) & np.where(signs[pixels], ~(gain <= _SOME_GAIN * noise[pixels] ** 2), distinct)
            )
            fits.put(rows.start * plain.status.shape[1] + pixels[kept], double, np.flatnonzero(kept))
            # Among cores, one that is too weak to be sure of may still have moved the line. The error then covers that.
            centres, errors = (each[CENTRE, rows].reshape(-1) for each in (fits.parameters, fits.errors))
            moved = np.abs(double.parameters[CENTRE] - centres[pixels]) * (signs[pixels] & (double.status == 0))
            errors[pixels] = np.where(moved > 3 * errors[pixels], moved / 2, errors[pixels])
            return pixels[kept]

        possible = (freedom > 3) & (np.fmax.reduce(block) > np.fmin.reduce(block))
        # Emission weakens an absorption line. One that is unusually strong has a second absorber instead.
        possible &= strongest == np.inf or ~(_absorption(setup, block) > strongest)
        unexplained = np.flatnonzero(possible & ~signs & ((scatter / noise) ** 2 > 1 + np.sqrt(8 / freedom)))
        # In a real scan no fit leaves only noise, so a few are tried first.
        first = np.union1d(np.flatnonzero(possible & signs), unexplained[:: len(unexplained) // _TRIALS + 1])
        if first.size and not signs[try_cores(first)].all() and (rest := np.setdiff1d(unexplained, first)).size:
            try_cores(rest)

    setup.map_blocks(refit, "Fitting cores")
    # In a scan with cores nearly everywhere, those fits say what is usual.
    reference = plain if np.mean(plain.status == 0) > 0.5 else fits
    fits.status[unusual_misfits(setup, fits, reference, pooled=False) & (fits.status == 0)] = FitStatus.POOR_FIT
    return fits


def _is_distinct(double: Fits, noise: np.ndarray) -> np.ndarray:
    _, _, height, centre, sigma, _, core_height, core_centre, core_sigma = double.parameters
    curved = np.abs(core_height / height) * (sigma / core_sigma) ** 2 > _LEAST_CURVATURE
    return curved & (np.abs(core_centre - centre) < sigma) & (double.scatter < 1.5 * noise)


def _absorption(setup: LineSetup, spectra: np.ndarray) -> np.ndarray:
    """Return the equivalent width of each spectrum, against the ends of the window."""
    ends = spectra[[0, 1, -2, -1]].mean(axis=0)
    return np.trapezoid(1 - spectra / ends, setup.wavelengths, axis=0)


def _strongest_absorption(setup: LineSetup, plain: Fits, good: np.ndarray) -> float:
    """Return the equivalent width that few of the ``good`` fits exceed, or infinity if that is not known."""
    if setup.usual_line.sign > 0 or not good.any():
        return np.inf
    some = plain.parameters[:, good][:, :: np.count_nonzero(good) // 2000 | 1]
    profiles = voigt.VOIGT.profile((setup.wavelengths - setup.middle)[:, None], *some)
    return float(np.quantile(_absorption(setup, profiles), 0.9))


def _usual_line(setup: LineSetup, plain: Fits, good: np.ndarray) -> reversal.UsualLine:
    """Return the median of the good fits, or else the line of the mean profile."""
    line = setup.usual_line
    shape = line.centre - setup.middle, line.width / FWHM_PER_SIGMA, 0.0
    if good.any():
        shape = np.median(plain.parameters[CENTRE : voigt.DAMPING + 1, good], axis=1).tolist()
    return reversal.UsualLine(line.sign, *shape)
