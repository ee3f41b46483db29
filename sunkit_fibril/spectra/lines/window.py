"""Find the line in a mean profile, and the wavelengths that belong to it."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import find_peaks

from sunkit_fibril.spectra.lines.models import gaussian
from sunkit_fibril.spectra.lines.models.least_squares import window_middle
from sunkit_fibril.spectra.lines.models.model import LineModel
from sunkit_fibril.spectra.lines.status import FitStatus

# Half-widths of the default window, in FWHM: the least that constrains the fit, the usual one (beyond which damping
# wings take over from the Gaussian core), and the one for lines that stay Gaussian.
_LEAST_REACH, _USUAL_REACH, _WIDE_REACH = 1.15, 1.5, 3.0
# A scan this short is a filtergraph's, whose observer has already chosen the window.
SHORT_SCAN = 25
_FEWEST_SAMPLES = 9
# Shares of the line's height: a dip that counts as a blend, and a misfit that counts as none.
_BLEND, _GOOD_FIT = 0.015, 0.005
# A wavelength within this share of a line's own (15 km/s) names that line, however narrow it is.
_NEARBY = 5e-5
# The window follows the line if this share of the field has it elsewhere; a few jets must not change every fit.
_SHIFTED_SHARE = 0.1
# The lobes of a reversed line lie within this many of their own widths of each other, and of the core.
_LOBE_REACH = 2.2


@dataclass(frozen=True)
class Line:
    """A line in a mean profile. Wavelengths are in Angstrom."""

    sign: int
    """-1 for absorption and 1 for emission."""
    centre: float
    width: float
    height: float
    has_lobes: bool = False


def find_line(wavelengths: np.ndarray, profile: np.ndarray, sign: int, near: float | None) -> Line | None:
    """Return the strongest line that covers the wavelength ``near``, or else the strongest of all."""
    typical = np.median(np.interp(np.linspace(wavelengths[0], wavelengths[-1], 255), wavelengths, profile))
    candidates = []
    for direction in (sign,) if sign else (-1, 1):
        values = direction * profile
        for peak, prominence in _peaks(values):
            # The gap between two lines is as prominent as they are, but it is not far from the typical level.
            excess = values[peak] - direction * typical
            strength = min(prominence, max(excess, 0.1 * prominence))
            candidates.append((strength, direction, peak, prominence, excess < 0.1 * prominence))
    candidates.sort(reverse=True)
    lines = [
        _describe(wavelengths, direction * profile, direction, peak, prominence)
        for strength, direction, peak, prominence, like_gap in candidates[:100]
        if strength >= 0.02 * candidates[0][0] and not (like_gap and direction != candidates[0][1])
    ]
    if near is not None:
        covering = [line for line in lines if abs(line.centre - near) <= max(line.width / 2, _NEARBY * near)]
        lines = covering or lines
    return lines[0] if lines else None


def default_window(wavelengths: np.ndarray, profile: np.ndarray, line: Line, sample: np.ndarray) -> tuple[float, float]:
    """
    Return the limits of a window that holds the core of ``line`` and enough of its wings, and no blend.

    ``sample`` (wavelength, pixel) has some of the spectra that ``profile`` is the mean of.
    """
    centre, width = line.centre, line.width
    # A width measured against far wings is too large; fits in ever better windows settle on that of the core.
    previous = np.zeros(len(wavelengths), bool)
    for _ in range(4):
        if np.array_equal(chosen := _around(wavelengths, centre, _USUAL_REACH * width), previous):
            break
        fitted, previous = fit_profile(wavelengths, profile, chosen, line.sign), chosen
        # A fit to a reversed line may take only one of its lobes.
        if fitted and not (line.has_lobes and fitted[1] < 0.7 * line.width):
            centre, width, _ = fitted
    reach = _USUAL_REACH * width
    wide = fit_profile(wavelengths, profile, _around(wavelengths, centre, _WIDE_REACH * width), line.sign)
    if (wide and wide[2] < _GOOD_FIT * line.height) or len(wavelengths) <= SHORT_SCAN:
        reach = _WIDE_REACH * width
    clear = _distance_to_blend(wavelengths, profile, line, centre, width)
    if clear < reach:
        reach = max(clear, _LEAST_REACH * width)
    inside = _around(wavelengths, centre, reach)
    if shifted := _shifted_centres(wavelengths, sample, line):
        inside |= np.any([_around(wavelengths, each, _USUAL_REACH * line.width) for each in (centre, *shifted)], axis=0)
    return float(wavelengths[inside][0]), float(wavelengths[inside][-1])


def core_centre(wavelengths: np.ndarray, profile: np.ndarray, line: Line) -> float:
    """Return the centre of a Gaussian fitted to the core of ``line``, or else the middle of its half-maximum."""
    fitted = fit_profile(wavelengths, profile, _around(wavelengths, line.centre, _LEAST_REACH * line.width), line.sign)
    return fitted[0] if fitted else line.centre


def whole_line(wavelengths: np.ndarray, profile: np.ndarray, line: Line, polarity: int, expect_core: bool) -> Line:
    """Return the line of which ``line`` is only one lobe or the reversed core, or else ``line`` itself."""
    # The lobes beside a strong core are shallow, and so are the dips beside many a true emission line.
    kinds = [(line.sign, 0.3), (-line.sign, 0.15 if expect_core else 0.4)]
    for sign, share in kinds[: 1 if polarity else 2]:
        values = sign * profile
        lobes = [
            _describe(wavelengths, values, sign, peak, prominence)
            for peak, prominence in _peaks(values)
            if prominence > share * line.height and abs(wavelengths[peak] - line.centre) < _LOBE_REACH * line.width
        ]
        lobes = [lobe for lobe in lobes if 0.4 < lobe.width / line.width < 2.5]
        if len(lobes) > 1 and (sign == line.sign or lobes[0].centre < line.centre < lobes[-1].centre):
            blue = min(lobe.centre - lobe.width / 2 for lobe in lobes)
            red = max(lobe.centre + lobe.width / 2 for lobe in lobes)
            return Line(sign, (blue + red) / 2, red - blue, line.height, True)
    return line


def fit_profile(
    wavelengths: np.ndarray,
    profile: np.ndarray,
    chosen: np.ndarray | slice,
    sign: int,
    shape: LineModel = gaussian.GAUSSIAN,
) -> tuple[float, float, float] | None:
    """Return the centre, FWHM and rms misfit of a fit to the ``chosen`` samples, unless the fit fails."""
    wavelengths, profile = wavelengths[chosen], profile[chosen]
    if len(wavelengths) <= gaussian.PARAMETERS:
        return None
    # A mean has next to no noise, so what is judged is the shape of the fit and not its significance.
    deviations = np.full((len(profile), 1), 1e-4 * (np.nanmax(profile) - np.nanmin(profile)), np.float32)
    fit = gaussian.fit_lines(wavelengths, profile[:, None].astype(np.float32), deviations, sign, shape=shape)
    if fit.status[0] not in (0, FitStatus.POOR_FIT):
        return None
    middle, parameters = window_middle(wavelengths), fit.parameters[:, 0]
    misfit = np.sqrt(np.nanmean((profile - shape.profile(wavelengths - middle, *parameters)) ** 2))
    return middle + float(parameters[3]), float(gaussian.FWHM_PER_SIGMA * parameters[4]), float(misfit)


def _around(wavelengths: np.ndarray, centre: float, reach: float) -> np.ndarray:
    distance = np.abs(wavelengths - centre)
    return distance <= max(reach, np.sort(distance)[:_FEWEST_SAMPLES][-1]) + 1e-6


def _peaks(values: np.ndarray) -> list[tuple[int, float]]:
    """Return each local maximum, or the first sample of a flat one, and its prominence."""
    _, peaks = find_peaks(values, prominence=0, plateau_size=1)
    return list(zip(peaks["left_edges"].tolist(), peaks["prominences"].tolist(), strict=True))


def _first(flags: np.ndarray) -> int:
    return int(flags.argmax()) if flags.any() else len(flags)


def _describe(wavelengths: np.ndarray, values: np.ndarray, sign: int, peak: int, prominence: float) -> Line:
    edges = []
    for side in (slice(peak, None, -1), slice(peak, None)):
        drop = (values[peak] - values[side]) / prominence
        # Go on across a central reversal, such as that of Mg II k, to the last crossing of half the height.
        last = np.flatnonzero(drop[: _first(drop > 0.8)] < 0.5)[-1]
        edges.append(np.interp(0.5, drop[last : last + 2], wavelengths[side][last : last + 2]))
    return Line(sign, float(np.mean(edges)), float(edges[1] - edges[0]), prominence)


def _shifted_centres(wavelengths: np.ndarray, sample: np.ndarray, line: Line) -> list[float]:
    """
    Return the bluest and reddest place of ``line`` in the spectra where it has left its place in the mean profile.

    In the mean these look like a blend. But a blend is in the same spectra as the line, and these are in the others.
    """
    values = line.sign * sample[:, np.isfinite(sample).all(axis=0)]
    if not values.size:
        return []
    values -= np.median(values, axis=0)
    peaks, heights = values.argmax(axis=0), values.max(axis=0)
    distance = np.abs(wavelengths - line.centre)
    core = distance <= max(line.width / 2, distance.min())
    in_place = core[peaks]
    if not in_place.any():
        return []
    usual = np.median(values[:, in_place], axis=1)
    shifted = heights - np.maximum(values[0], values[-1]) > 0.5 * usual.max()
    shifted &= (values[distance.argmin()] < 0.5 * heights) & (usual[peaks] < 0.3 * usual.max()) & ~in_place
    if shifted.mean() < _SHIFTED_SHARE:
        return []
    return list(np.percentile(wavelengths[peaks[shifted]], [5, 95], method="nearest"))


def _distance_to_blend(wavelengths: np.ndarray, profile: np.ndarray, line: Line, centre: float, width: float) -> float:
    """Return how far from ``centre`` the profile is free of other lines."""
    values, clear = line.sign * profile, np.inf
    for peak, prominence in _peaks(values):
        if prominence > _BLEND * line.height and abs(wavelengths[peak] - centre) > 0.9 * width:
            between = (wavelengths - centre) * (wavelengths - wavelengths[peak]) < 0
            if between.any():
                saddle = wavelengths[between][values[between].argmin()]
                # On the slope of a wing, a blend reaches beyond the saddle.
                clear = min(clear, abs(saddle - centre) - 0.3 * abs(wavelengths[peak] - saddle))
    return clear
