"""What the fits and the model-free measures share: the window, the usable samples and the zero of velocity."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

import astropy.units as u
import numpy as np
from ndcube import NDCube
from scipy.ndimage import uniform_filter

from sunkit_fibril._utils.errors import OptionNeededError
from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.plane_shifts import without_plane_shifts
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.regions import region_mask
from sunkit_fibril.spectra.lines import planes
from sunkit_fibril.spectra.lines.models import reversal
from sunkit_fibril.spectra.lines.models.least_squares import window_middle
from sunkit_fibril.spectra.lines.outliers import blank_outliers, least_outliers
from sunkit_fibril.spectra.lines.reversed_cores import CoreTests
from sunkit_fibril.spectra.lines.status import FitStatus
from sunkit_fibril.spectra.lines.survey import mean_spectrum, survey_cube
from sunkit_fibril.spectra.lines.window import Line, default_window, find_line, whole_line

Output = TypeVar("Output")
Polarity = Literal["auto", "absorption", "emission"]
SPEED_OF_LIGHT = 299_792.458  # km/s
# The refractive index of air, to 1% of its excess over one from 3500 to 20000 Angstrom: enough to recognise a mix-up.
_AIR_EXCESS = 2.77e-4
_SIGNS = {"auto": 0, "absorption": -1, "emission": 1}
# A rest wavelength is doubted if it gives the quiet Sun this many km/s, in a field of this many pixels a side.
_DOUBTFUL_VELOCITY, _LEAST_FIELD = 4.0, 4
# Reversed cores are common where this share of a square of this many pixels a side has one.
_COMMON, _NEIGHBOURHOOD = 0.04, 15
# The peak of a line that spans fewer samples than this cannot be told from a spike.
_RESOLVED_SAMPLES = 2.5
# The default window holds this many samples for a line with a core, whose model has nine parameters.
_FEWEST_WITH_CORE = 12
# Wavelengths this close, in Angstrom, are the same whatever their unit or precision was.
_SAME_WAVELENGTH = 5e-4
USE_MEASURES = (
    "measure_line(cube) gives the core intensity, velocities, bisectors, core width and Dopplergram without a model"
)


def open_cube(cube: NDCube, align: bool) -> tuple[NDCube, Spectra]:
    """Return the cube, with any displaced planes shifted back if ``align`` is true, and its spectra."""
    spectra = unpack_cube(cube)
    aligned = without_plane_shifts(cube, spectra) if align else cube
    return aligned, spectra if aligned is cube else unpack_cube(aligned)


class LineSetup:
    """
    The choices made for one cube before its pixels are measured. The options are those of `~sunkit_fibril.fit_line`.

    The default window reaches at least ``least_speed`` km/s from the line. Any window must suit a model of so many
    ``parameters``.
    """

    def __init__(
        self,
        spectra: Spectra,
        window: Any = None,
        rest_wavelength: Any = None,
        quiet_sun: Any = None,
        polarity: str = "auto",
        normalise_planes: Any = False,
        clean: bool = True,
        *,
        parameters: int = 0,
        least_speed: float = 0.0,
    ) -> None:
        if polarity not in _SIGNS:
            raise ValueError(f"polarity must be 'auto', 'absorption' or 'emission', not {polarity!r}.")
        self.spectra, self.polarity, self.sign, self.drop_outliers = spectra, polarity, _SIGNS[polarity], clean
        self._outliers_by_row: dict[int, int] = {}
        _check_enough(every := spectra.wavelengths, "cube has", parameters)
        self.given_rest = None if rest_wavelength is None else _checked_rest(rest_wavelength, every)
        limits = None if window is None else _checked_window(window, every)
        self.quiet = None if quiet_sun is None else region_mask(quiet_sun, spectra.grid, name="quiet_sun")
        self.normalised = normalise_planes is not False and normalise_planes is not None
        #: What each plane is multiplied by. It is NaN for a bad plane.
        self.gains: np.ndarray | None = None
        if self.normalised:
            self.gains = planes.normalising_gains(normalise_planes, spectra, self.given_rest, self.quiet)
        self.survey = survey_cube(spectra, self.gains)
        self.bad_planes = planes.find_bad_planes(every, self.survey) if clean else {}
        if self.bad_planes:
            self.gains = np.ones(len(every), np.float32) if self.gains is None else self.gains
            self.gains[list(self.bad_planes)] = np.nan
            self.survey = survey_cube(spectra, self.gains)
        self.line, self.band = self._find_window(limits, window, parameters >= reversal.PARAMETERS, least_speed)
        self.wavelengths, self.shifts = every[self.band], spectra.wavelength_shifts(self.band)
        _check_enough(self.wavelengths, f"window={window} holds", parameters)
        self.middle, (first, last) = window_middle(self.wavelengths), self.wavelengths[[0, -1]]
        #: The line, or a stand-in that fills half of the window if the mean profile has none.
        self.usual_line = self.line or Line(self.sign or -1, self.middle, (last - first) / 2, 0.0)
        #: The noise of one sample in the window.
        self.typical_noise = float(np.median(self.survey.noise[self.band]))
        #: The mean spectrum in the window.
        self.profile = self.survey.profile[self.band]
        level = float(np.nanmean(self.profile)) if np.isfinite(self.profile).any() else 0.0
        self.core_tests = CoreTests(self.wavelengths, self.usual_line.width, self.survey.noise[self.band], level)

    def _find_window(self, limits: Any, window: Any, with_core: bool, least_speed: float) -> tuple[Line | None, slice]:
        every, usable = self.spectra.wavelengths, np.isfinite(self.survey.profile)
        if absolute := limits is not None and limits.max() > every[0] / 2:
            band = _band(every, limits, window)
            usable[: band.start] = usable[band.stop :] = False
        wavelengths, profile = every[usable], self.survey.profile[usable]
        near = self.given_rest or self.spectra.rest_wavelength
        line = find_line(wavelengths, profile, self.sign, near) if len(profile) >= 3 else None
        line = line and whole_line(wavelengths, profile, line, self.sign, with_core)
        if limits is None and line:
            limits = default_window(wavelengths, profile, line, self.survey.sample[usable])
            nearest = np.sort(np.abs(wavelengths - line.centre))[:_FEWEST_WITH_CORE][-1] if with_core else 0
            if reach := max(least_speed / SPEED_OF_LIGHT * line.centre, nearest):
                limits = min(limits[0], line.centre - reach), max(limits[1], line.centre + reach)
        elif limits is not None and not absolute:
            limits = limits + (line.centre if line else near or every.mean())
        return line, _band(every, every[[0, -1]] if limits is None else limits, window)

    @property
    def outliers(self) -> int:
        """How many samples of the window `map_blocks` has left out as outliers."""
        return sum(self._outliers_by_row.values())

    def clean(self, block: np.ndarray, band: slice, rows: slice | None = None) -> np.ndarray:
        """Return the ``band`` of whole spectra, with gains applied and NaN for outliers, which count for ``rows``."""
        if self.gains is not None:
            block *= self.gains[:, None]
        if not self.drop_outliers:
            return block[band]
        wider = slice(max(band.start - 2, 0), band.stop + 2)
        least = self._least_outliers[wider].copy()
        # Only the scan's own ends are judged as ends.
        least[0], least[-1] = (np.inf if wider.start else least[0]), (np.inf if wider.stop < len(block) else least[-1])
        dropped = wider.start + blank_outliers(self.spectra.wavelengths[wider], block[wider], least)
        if rows is not None:
            self._outliers_by_row[rows.start] = int(np.sum((dropped >= self.band.start) & (dropped < self.band.stop)))
        return block[band]

    @cached_property
    def _least_outliers(self) -> np.ndarray:
        every, line = self.spectra.wavelengths, self.usual_line
        least = least_outliers(every, self.survey.profile, self.survey.typical_noise, line.height)
        spacing = np.gradient(every)
        unresolved = line.width < np.minimum(_RESOLVED_SAMPLES * spacing, (every[-1] - every[0]) / 3)
        return np.where(unresolved & (np.abs(every - line.centre) < line.width + spacing), np.inf, least)

    def map_blocks(self, function: Callable[..., Output], description: str, band: slice | None = None) -> list[Output]:
        """Call ``function(spectra, deviations, rows)`` on every cleaned block. Then report any faulty planes."""
        band = band or self.band

        def process(spectra: Spectra, rows: slice) -> tuple[Output, np.ndarray]:
            block, deviations = spectra.read(rows), None
            highs = np.fmax.reduce(block, axis=1)
            if spectra.has_uncertainty:
                deviations = spectra.read_uncertainty(rows, band)
                deviations *= 1 if self.gains is None else self.gains[band, None]
            return function(self.clean(block, band, rows), deviations, rows), highs

        outputs, highs = zip(*self.spectra.map_blocks(process, description), strict=True)
        planes.check_common_scale(self.spectra, np.fmax.reduce(highs), self.normalised)
        planes.warn_of_bad_planes(self.spectra, self.bad_planes, self.band)
        return list(outputs)

    def flag_filled_cores(self, status: np.ndarray, centres: np.ndarray) -> None:
        """
        Flag the cores that are only partly filled, where plainly reversed ones are common.

        Elsewhere a shoulder or an asymmetry is more likely a flow. ``centres`` are counted from the window's middle.
        """
        plain = status & FitStatus.REVERSED.value != 0
        if np.count_nonzero(plain) < _COMMON * min(_NEIGHBOURHOOD**2, plain.size):
            return
        suspects = (uniform_filter(plain.astype(np.float32), _NEIGHBOURHOOD) >= _COMMON) & (status == 0)

        def examine(spectra: Spectra, rows: slice) -> None:
            if (chosen := suspects[rows]).any():
                block = self.clean(spectra.read(rows)[:, chosen.ravel()], self.band)
                places = centres[rows][chosen].astype(float) + self.middle
                filled = self.core_tests.is_filled(block, self.usual_line.sign, places)
                status[rows][chosen] = FitStatus.REVERSED.value * filled

        if suspects.any():
            self.spectra.map_blocks(examine, "Examining cores")

    def mean_of(self, region: np.ndarray | None) -> np.ndarray:
        """Return the mean spectrum of a ``region``, or of the field, at all wavelengths, in a pass of its own."""
        clean = partial(self.clean, band=slice(0, len(self.spectra.wavelengths)))
        return mean_spectrum(self.spectra, region, self.survey.ceiling, clean)

    def check_quiet(self, profile: np.ndarray) -> np.ndarray:
        """Return the mean ``profile`` of the quiet Sun, unless that region was empty."""
        if self.quiet is not None and np.isnan(profile).all():
            raise ValueError(
                f"quiet_sun covers {self.quiet.sum()} pixels, and all are masked or fill. Choose another region."
            )
        return profile

    def reference(self, line_centre: Callable[[], float], shift: float | None = None) -> tuple[float, str]:
        """
        Return the zero of velocity and where it is from.

        ``line_centre`` measures that of a mean profile, whose pixels have the mean wavelength ``shift``. By default
        they are those of the quiet Sun.
        """
        centre = self.line.centre if self.line else float(self.wavelengths.mean())
        if shift is None:
            shift = 0.0 if self.shifts is None else self.shifts[... if self.quiet is None else self.quiet].mean()

        def check(rest: float, subject: str) -> None:
            # An emission line may really be shifted, and so may a few spectra.
            is_clear_dip = self.line and self.line.sign < 0 and self.line.height > 3 * self.typical_noise
            if not is_clear_dip or min(self.spectra.grid.shape) < _LEAST_FIELD:
                return
            if self.quiet is None and abs((centre + shift) / rest - 1) * SPEED_OF_LIGHT < _DOUBTFUL_VELOCITY / 2:
                return
            measured = line_centre() + shift
            if abs(velocity := (measured / rest - 1) * SPEED_OF_LIGHT) > _DOUBTFUL_VELOCITY:
                warn(
                    f"{subject} is {rest:.3f} Angstrom, but the quiet Sun's line lies at {measured:.3f}, so all "
                    f"velocities include {velocity:+.1f} km/s. If the wavelengths are only nominal, give "
                    f"rest_wavelength={measured:.3f} Angstrom, or no rest wavelength at all."
                )

        if self.given_rest is not None:
            if abs(abs(self.given_rest / centre - 1) / _AIR_EXCESS - 1) < 0.25:
                warn(
                    f"rest_wavelength is {self.given_rest:.3f} Angstrom but the line lies at {centre:.3f} Angstrom. "
                    "That is the difference between air and vacuum: give it in the medium of the cube's wavelengths."
                )
            else:
                check(self.given_rest, "rest_wavelength")
            return self.given_rest, "argument"
        if (own := self.spectra.rest_wavelength) is not None:
            # FITS says that RESTWAV is in vacuum even on an air axis, and files are written both ways.
            if self.spectra.in_air:
                own = min(own, _vacuum_to_air(own), key=lambda rest: abs(rest - centre))
            if self.wavelengths[0] <= own <= self.wavelengths[-1] and abs(own / centre - 1) < 0.75 * _AIR_EXCESS:
                check(own, "The cube's rest wavelength")
                return own, "cube"
            warn(
                f"The cube's rest wavelength, {own:.3f} Angstrom, is not that of the line at {centre:.3f} Angstrom, so "
                "velocities are relative to the mean profile. Give rest_wavelength to choose another zero."
            )
        return float(line_centre() + shift), "mean profile" if self.quiet is None else "quiet Sun"


def _check_enough(wavelengths: np.ndarray, subject: str, parameters: int) -> None:
    """Refuse to fit a model to wavelengths that leave no sample to judge the fit by."""
    if (count := len(np.unique(wavelengths))) <= parameters:
        raise OptionNeededError(
            f"{subject} {count} wavelengths, and a model of {parameters} parameters needs {parameters + 1}. "
            f"Use the model-free measures instead: {USE_MEASURES}.",
            "model_free",
        )


def _checked_rest(rest_wavelength: Any, wavelengths: np.ndarray) -> float:
    rest = to_value(rest_wavelength, u.AA, "rest_wavelength", example="6562.8 * u.AA")
    # 300 km/s beyond the scan allows for a scan of one wing, and for the other medium.
    if np.ndim(rest) or not 0.999 * wavelengths[0] <= rest <= 1.001 * wavelengths[-1]:
        raise ValueError(
            f"rest_wavelength must be one wavelength in or near the cube's {wavelengths[0]:.3f} to "
            f"{wavelengths[-1]:.3f} Angstrom, not {rest_wavelength}. Check its unit, or leave it out."
        )
    return float(rest)


def _checked_window(window: Any, wavelengths: np.ndarray) -> np.ndarray:
    if isinstance(window, str) and window == "all":
        return wavelengths[[0, -1]]
    limits = np.asarray(to_value(window, u.AA, "window", example="[6561.3, 6564.3] * u.AA"))
    if limits.ndim == 0 and limits > 0:
        return np.array([-limits, limits])
    if limits.shape != (2,):
        raise ValueError(f"window must be two wavelengths, one positive half-width, or 'all', not {window}.")
    return np.sort(limits)


def _band(wavelengths: np.ndarray, limits: Any, window: Any) -> slice:
    start, stop = np.searchsorted(wavelengths, [limits[0] - _SAME_WAVELENGTH, limits[1] + _SAME_WAVELENGTH])
    if len(np.unique(wavelengths[start:stop])) < 3:
        subject, options = ("cube", []) if window is None else (f"window={window}", ["window"])
        raise OptionNeededError(
            f"{subject} holds {stop - start} wavelengths, and a line needs three different ones at the least. The cube "
            f"has {len(wavelengths)}, from {wavelengths[0]:.3f} to {wavelengths[-1]:.3f} Angstrom: use more of them.",
            *options,
        )
    return slice(int(start), int(stop))


def _vacuum_to_air(wavelength: float) -> float:
    """Apply the IAU's refractive index of standard air (Morton 2000), to a wavelength in Angstrom."""
    wavenumber_squared = (1e4 / wavelength) ** 2
    return wavelength / (
        1 + 8.34254e-5 + 2.406147e-2 / (130 - wavenumber_squared) + 1.5998e-4 / (38.9 - wavenumber_squared)
    )
