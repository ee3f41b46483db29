"""Faults of whole planes: bad frames in a scan, or images that were each scaled on their own."""

from typing import Any

import astropy.units as u
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sunkit_fibril._utils.errors import SeparatePlanesError
from sunkit_fibril._utils.h_alpha import quiet_h_alpha
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.spectra import Spectra
from sunkit_fibril.spectra.lines.models.least_squares import window_middle
from sunkit_fibril.spectra.lines.outliers import outliers
from sunkit_fibril.spectra.lines.survey import Survey, mean_spectrum

# A plane is bad if it departs from its neighbours by this share of their intensity: in the core of the line, and in
# the wings, where telluric lines do the same.
_BAD_IN_CORE, _BAD_IN_WINGS = 0.05, 0.2
# Planes side by side are bad if each departs by this share, and by this many times the roughness of the profile
# around them, or by far more if they could be a reversed core.
_BAD_IN_RUN, _ABOVE_ROUGHNESS, _ABOVE_REVERSAL, _LONGEST_RUN = 0.2, 5.0, 25.0, 3
# Samples further apart than this share of the wavelength (15 km/s) can miss even a chromospheric line.
_BROAD_LINE = 5e-5


def find_bad_planes(wavelengths: np.ndarray, survey: Survey) -> dict[int, float]:
    """Return the planes that do not belong in the mean profile, each with its intensity over the expected one."""
    profile, sample = survey.profile, survey.sample
    usable, least = np.flatnonzero(np.isfinite(profile)), 8 * survey.typical_noise / np.sqrt(sample.shape[1])
    run = _bad_run(wavelengths[usable], profile[usable], sample[usable], least)
    bad = {int(usable[place]): ratio for place, ratio in run.items()}
    return bad | _single_bad_planes(wavelengths, profile, sample, np.delete(usable, list(run)), least)


def _bad_run(wavelengths: np.ndarray, profile: np.ndarray, sample: np.ndarray, least: float) -> dict[int, float]:
    """Find bad planes side by side, which hide each other from the test for an outlier."""
    if len(profile) < 9:
        return {}
    residuals = np.abs(np.nan_to_num(_cubic_residuals(wavelengths, profile)))
    suspects = np.flatnonzero(residuals > np.maximum(_BAD_IN_RUN / 5 * np.abs(profile), least))
    for length in range(2, _LONGEST_RUN + 1) if suspects.size else ():
        worst = suspects[residuals[suspects].argmax()]
        for start in range(max(worst - length, 0), min(worst + 1, len(profile) - length) + 1):
            run = np.arange(start, start + length)
            if (ratios := _ratios_if_bad(wavelengths, profile, sample, run, least)) is not None:
                return dict(zip(run.tolist(), ratios.tolist(), strict=True))
    return {}


def _ratios_if_bad(
    wavelengths: np.ndarray, profile: np.ndarray, sample: np.ndarray, run: np.ndarray, least: float
) -> np.ndarray | None:
    """Return the planes of ``run`` over the cubic through the four nearest others, if they are bad frames."""
    rest = np.delete(np.arange(len(profile)), run)
    first = int(np.clip(run[0] - 2, 0, len(rest) - 4))
    around = rest[first : first + 4]
    x = (wavelengths - wavelengths[around].mean()) / (np.ptp(wavelengths[around]) or 1)
    cubic = np.vander(x[run], 4) @ np.linalg.pinv(np.vander(x[around], 4))
    expected, wings = cubic @ profile[around], profile[rest[[0, -1]]].mean()
    excess, height = profile[run] - expected, np.ptp(profile[rest])
    # A coarse scan may have the whole core in these planes, and cannot predict them.
    at_core = rest[np.abs(profile[rest] - wings).argmax()] in around or profile.argmin() in run
    spacing = np.diff(wavelengths[np.union1d(run, around)]).max() / wavelengths[0]
    if spacing > (0.4 if at_core else 1) * _BROAD_LINE or (expected <= 0).any() or np.abs(excess).max() > 2 * height:
        return None
    roughness = np.abs(np.nan_to_num(_cubic_residuals(wavelengths[rest], profile[rest])))[first : first + 4].max()
    like_reversal = ((wings - expected) * np.sign(excess) > 0.5 * height).any()
    least = max(least, roughness * (_ABOVE_REVERSAL if like_reversal else _ABOVE_ROUGHNESS))
    # A blend fades towards its edges.
    least = max(least, np.abs(excess).max() * (0.6 if len(run) > 2 else 0.3))
    if (np.abs(excess) <= np.maximum(_BAD_IN_RUN * expected, least)).any():
        return None
    # A narrow feature of the Sun varies over the field, and the factor of a bad frame does not.
    ratios = profile[run] / expected
    with np.errstate(all="ignore"):
        scatter = np.abs(sample[run] / (cubic @ sample[around]) - ratios[:, None])
    return ratios if np.sum(scatter < np.abs(ratios[:, None] - 1) / 4) > np.isfinite(scatter).sum() / 2 else None


def _single_bad_planes(
    wavelengths: np.ndarray, profile: np.ndarray, sample: np.ndarray, usable: np.ndarray, least: float
) -> dict[int, float]:
    if len(usable) < 5:
        return {}
    excess = outliers(wavelengths[usable], profile[usable, None], least)[:, 0]
    if not excess.any():
        excess = _faint_outlier(wavelengths[usable], profile[usable], least)
    bad = {}
    expected = profile[usable] - excess
    in_core = np.abs(expected - expected[[0, -1]].mean()) > 0.4 * np.ptp(expected)
    for place in np.flatnonzero(np.abs(excess) > np.where(in_core, _BAD_IN_CORE, _BAD_IN_WINGS) * np.abs(expected)):
        if not _is_the_line(wavelengths[usable], profile[usable], int(place), abs(excess[place])):
            # A fault in a few pixels moves the mean too, but there the other pixels can keep their samples.
            between = np.fmax(np.abs(_cubic_residuals(wavelengths[usable], sample[usable])[place]), 0)
            if np.mean(between > abs(excess[place]) / 3) > 0.3 or not between.any():
                bad[int(usable[place])] = float(profile[usable[place]] / expected[place])
    return bad


def _cubic_residuals(wavelengths: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """Return each sample less the cubic through the two on either side, or NaN if it has no such neighbours."""
    residuals = np.full(spectra.shape, np.nan)
    x, y = (sliding_window_view(each, 5, axis=0) for each in (wavelengths, spectra))
    with np.errstate(all="ignore"):
        # The weights of a fourth divided difference.
        weights = 1 / np.prod(x[:, :, None] - x[:, None] + np.eye(5), axis=2)
        residuals[2:-2] = np.einsum("k...i,ki->k...", y, weights / weights[:, 2:3])
    return np.where(np.isfinite(residuals), residuals, np.nan)


def _faint_outlier(wavelengths: np.ndarray, profile: np.ndarray, least: float) -> np.ndarray:
    """Find one outlier that the line's own curvature hides, in a profile that is otherwise very smooth."""
    residuals, excess = np.nan_to_num(_cubic_residuals(wavelengths, profile)), np.zeros(len(profile))
    worst = int(np.abs(residuals).argmax())
    if len(profile) >= 11 and abs(residuals[worst]) > least:
        others = np.nan_to_num(_cubic_residuals(np.delete(wavelengths, worst), np.delete(profile, worst)))
        if 3 < worst < len(profile) - 4 and abs(residuals[worst]) > 8 * np.abs(others[worst - 3 : worst + 3]).max():
            excess[worst] = residuals[worst]
    return excess


def _is_the_line(wavelengths: np.ndarray, profile: np.ndarray, place: int, excess: float) -> bool:
    """Tell whether an outlier of the mean profile is the line itself, which the scan does not resolve."""
    distance = np.abs(np.arange(len(profile)) - place)
    if np.gradient(wavelengths)[place] > _BROAD_LINE * wavelengths[place]:
        return bool(np.ptp(profile[distance > 0]) < excess < 10 * np.abs(profile[distance > 0]).max())
    return bool(np.ptp(profile[distance > 1]) < 0.2 * excess < 2 * np.abs(profile[distance > 1]).max())


def warn_of_bad_planes(spectra: Spectra, bad: dict[int, float], band: slice) -> None:
    """Name the bad planes that matter. Those far from the line are usually other lines, too narrow to be resolved."""
    for plane, ratio in bad.items():
        if band.start <= plane < band.stop or (len(bad) == 1 and abs(ratio - 1) > 0.3):
            warn(
                f"Plane {spectra.order[plane]} of the cube (counted from 0), at {spectra.wavelengths[plane]:.3f} "
                f"Angstrom, has {ratio:.0%} of the intensity that its neighbours lead one to expect. It is a bad frame "
                "or an unresolved blend, so it was left out. Mask it to silence this warning."
            )


def check_common_scale(spectra: Spectra, highs: np.ndarray, normalised: bool) -> None:
    """Refuse a scan whose planes, with these highest values, were each scaled on their own, as saved pictures are."""
    highs, cause = highs[np.isfinite(highs)], None
    if len(highs) >= 3 and np.ptp(highs) <= 1e-6 * highs[0]:
        lows = spectra.map_blocks(lambda part, rows: np.fmin.reduce(part.read(rows), axis=1), "Checking the scale")
        if np.nanmax(np.abs(np.fmin.reduce(lows))) < 0.15 * highs[0]:
            cause = f"Every plane of the cube runs from about 0 to {highs[0]:g}, so each was scaled on its own"
    if cause is None and len(highs) >= 3 and np.isin(highs, np.arange(256)).all() and _lacks_h_alpha(spectra):
        cause = "The cube has 8-bit values and hardly shows H-alpha, so each plane seems to be scaled on its own"
    if cause is None:
        return
    if not normalised:
        raise SeparatePlanesError(
            f"{cause}, as pictures are, and the spectra are not the Sun's. Use the calibrated data, or restore the "
            "mean profile with normalise_planes. If that value is the detector's saturation, mask those samples."
        )
    warn(
        f"{cause}. normalise_planes restores the mean profile but not the contrast, so velocities show the pattern "
        "of the flows, and their size is not reliable."
    )


def _lacks_h_alpha(spectra: Spectra) -> bool:
    """Tell whether a scan across H-alpha has unequal planes, but under a third of the line's logarithmic depth."""
    centre = spectra.rest_wavelength or window_middle(spectra.wavelengths)
    expected, observed = np.log([quiet_h_alpha(spectra.wavelengths - centre), mean_spectrum(spectra, None).clip(1)])
    depths = [each[[0, -1]].mean() - each[expected.argmin()] for each in (expected, observed)]
    # The planes of a dark frame, or of noise alone, are equally bright.
    return is_h_alpha(centre) and bool(depths[0] > max(0.5, 3 * abs(depths[1])) and np.ptp(observed) > 0.05)


def is_h_alpha(centre: float) -> bool:
    """Tell whether a wavelength, in Angstrom, is that of H-alpha in air or in vacuum."""
    return min(abs(centre - 6562.8), abs(centre - 6564.6)) <= 0.4


def normalising_gains(
    normalise_planes: Any, spectra: Spectra, rest: float | None, quiet: np.ndarray | None
) -> np.ndarray:
    """Return the factors that give the quiet Sun the profile asked for, and keep its mean intensity."""
    centre = rest or spectra.rest_wavelength or window_middle(spectra.wavelengths)
    target = quiet_h_alpha(spectra.wavelengths - centre)
    if normalise_planes is not True:
        target = given_profile(normalise_planes, spectra, "normalise_planes", None)
        if not (target > 0).all():
            raise ValueError("normalise_planes must hold intensities above zero, one for each wavelength.")
    elif not is_h_alpha(centre):
        raise ValueError(
            f"normalise_planes=True assumes H-alpha, but the scan is centred on {centre:.2f} Angstrom. Give "
            "rest_wavelength, or give the quiet Sun's intensity at each wavelength as normalise_planes."
        )
    observed = mean_spectrum(spectra, quiet)
    if (observed <= 0).any() or np.isnan(observed).all():
        raise ValueError("normalise_planes needs a quiet Sun whose mean intensity is above zero in every plane.")
    return (target / observed * np.nanmean(observed) / target.mean()).astype(np.float32)


def given_profile(values: Any, spectra: Spectra, name: str, unit: u.UnitBase | None) -> np.ndarray:
    """Return the argument ``name``, which has an intensity for each plane of the cube, by ascending wavelength."""
    try:
        profile = np.asarray(values.to_value(unit) if unit and isinstance(values, u.Quantity) else values, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold intensities in the unit of the cube: {error}") from error
    if profile.shape != spectra.wavelengths.shape:
        raise ValueError(
            f"{name} has shape {profile.shape}. Give an intensity for each of the cube's {len(spectra.wavelengths)} "
            "wavelengths, in the cube's order."
        )
    return np.where(np.ma.getmask(values) if np.ma.isMaskedArray(values) else False, np.nan, profile)[spectra.order]
