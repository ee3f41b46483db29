"""Fit a line profile to every spectrum of a cube."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.threads import spans
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.spectra.lines.cores import SECOND_COMPONENT, add_cores
from sunkit_fibril.spectra.lines.fitted import Curves, FittedMaps, start_result
from sunkit_fibril.spectra.lines.maps import MapMaker
from sunkit_fibril.spectra.lines.models import gaussian, reversal, voigt
from sunkit_fibril.spectra.lines.models.least_squares import Fits
from sunkit_fibril.spectra.lines.models.model import LineModel
from sunkit_fibril.spectra.lines.setup import USE_MEASURES, LineSetup, Polarity, open_cube
from sunkit_fibril.spectra.lines.status import FitStatus
from sunkit_fibril.spectra.lines.whole_cube import fit_cube, unusual_misfits
from sunkit_fibril.spectra.lines.window import fit_profile

# The shape of a line without a core in each model, and what the headers call the model.
_MODELS = {
    "gaussian": (gaussian.GAUSSIAN, "Gaussian + linear"),
    "voigt": (voigt.VOIGT, "Voigt + linear"),
    "reversal": (voigt.VOIGT, "Voigt + Gaussian + linear"),
}
# In FWHM: how far the window must reach beyond the line in most pixels, and else how well a centre must be known.
_LEAST_FLANK, _FIRM_CENTRE = 0.7, 0.01


@dataclass(frozen=True, eq=False, repr=False)
class LineFit(FittedMaps):
    """
    Maps of line depth, width and Doppler velocity, from `fit_line`.

    Errors come from the cube's uncertainty, or else from each pixel's residuals.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> fit = sf.fit_line(sf.data.simulate_scan(shape=(40, 60)).cube)
    >>> fit.width.unit, fit.rest_wavelength_source
    (Unit("Angstrom"), 'cube')
    """

    depth: GenericMap
    """The depth of the line, divided by `quiet_intensity`. It is negative for an emission line."""
    width: GenericMap
    """The full width at half maximum (FWHM) of the line, in Angstrom."""
    depth_error: GenericMap
    """The standard error of `depth`."""
    width_error: GenericMap
    """The standard error of `width`."""
    damping: GenericMap | None = field(default=None, kw_only=True)
    """The Lorentzian half width of a Voigt profile over its Doppler width, or `None` for a Gaussian. It is below 0
    where the wings fall off faster than a Gaussian's."""
    damping_error: GenericMap | None = field(default=None, kw_only=True)
    """The standard error of `damping`."""

    main_maps: ClassVar[tuple[str, ...]] = ("depth", "width", "velocity")
    _format = "LineFit", 3

    @classmethod
    def _class_of(cls, fields: dict[str, Any]) -> Any:
        return ReversalFit if "components" in fields else LineFit

    def _fitted(self, rows: slice) -> np.ndarray:
        return reversal.line_profile(self._offsets(self._arrays["wavelengths"]), self._parameters(rows))

    def _curves(self, row: int, column: int) -> Curves:
        fine, parameters = (
            np.linspace(self.window[0].value, self.window[1].value, 300),
            self._arrays["parameters"][:, row, column],
        )
        whole, alone = (reversal.line_profile(self._offsets(fine)[:, 0], parameters, core) for core in (True, False))
        same = np.array_equal(whole, alone, equal_nan=True)
        return {"Fit": (fine, whole)} | ({} if same else {"Without the core": (fine, alone)})


@dataclass(frozen=True, eq=False, repr=False)
class ReversalFit(LineFit):
    """
    Maps of a line whose core may be reversed, from ``fit_line(cube, model="reversal")``.

    Where two components were fitted, `depth`, `width` and `velocity` describe the absorption, and the ``emission_``
    Maps describe the emission. Where one was enough, the first three describe it, as they do in a `LineFit`, and the
    ``emission_`` Maps are NaN unless it is in emission.

    The Maps of the peaks and of the dip are `None` if the line is an absorption line. For an emission line they are
    read from the fitted profile, and they are NaN where that has a single peak.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scan = sf.data.simulate_scan(shape=(40, 40), emission_core=0.5)
    >>> fit = sf.fit_line(scan.cube, model="reversal")
    >>> fit.components.data[[0, 20], [0, 20]].tolist()  # The quiet Sun and the umbra
    [1, 2]
    """

    components: GenericMap
    """The number of components: 1 or 2, and 0 where there is no fit."""
    emission_height: GenericMap
    """The height of the emission, divided by `quiet_intensity`."""
    emission_width: GenericMap
    """The FWHM of the emission, in Angstrom."""
    emission_velocity: GenericMap
    """The Doppler velocity of the emission, in km/s."""
    emission_height_error: GenericMap
    """The standard error of `emission_height`."""
    emission_width_error: GenericMap
    """The standard error of `emission_width`."""
    emission_velocity_error: GenericMap
    """The standard error of `emission_velocity`."""
    blue_peak_velocity: GenericMap | None = None
    """The velocity of the blue peak (k2v in Mg II k), in km/s."""
    blue_peak_intensity: GenericMap | None = None
    """The intensity of the blue peak, in the cube's unit."""
    dip_velocity: GenericMap | None = None
    """The velocity of the minimum between the peaks (k3), in km/s."""
    dip_intensity: GenericMap | None = None
    """The intensity of that minimum, in the cube's unit."""
    red_peak_velocity: GenericMap | None = None
    """The velocity of the red peak (k2r), in km/s."""
    red_peak_intensity: GenericMap | None = None
    """The intensity of the red peak, in the cube's unit."""

    main_maps = (*LineFit.main_maps, "emission_height", "emission_width", "emission_velocity")


def fit_line(
    cube: NDCube,
    *,
    model: Literal["gaussian", "voigt", "reversal"] = "gaussian",
    window: u.Quantity | Literal["all"] | None = None,
    rest_wavelength: u.Quantity | None = None,
    quiet_sun: Any = None,
    polarity: Polarity = "auto",
    normalise_planes: Any = False,
    clean: bool = True,
    align: bool = True,
) -> LineFit:
    """
    Fit the spectral line in each pixel, and return Maps of its depth, width and Doppler velocity.

    Parameters
    ----------
    cube : `~ndcube.NDCube`
        A scan with a wavelength axis and two axes on the sky, in any order. Its mask, unit and uncertainty are used.
        It may be larger than memory if its data are a memory map or a Dask array.
    model : {"gaussian", "voigt", "reversal"}, optional
        "gaussian" fits one Gaussian on a linear background, and "voigt" one Voigt profile, which has the damping wings
        of a line such as Ca II 8542. "reversal" adds to that a narrower Gaussian of the opposite sign in the pixels
        that need it: an emission core in an absorption line, or a central dip in an emission line.
    window : `~astropy.units.Quantity` or "all", optional
        The wavelengths to fit, given as two limits, as two offsets from the line, or as one half-width. The default
        window holds the core and the near wings, and excludes blends. It is placed on the strongest line of the mean
        profile, or on the line at ``rest_wavelength``.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The zero of velocity, in the medium (air or vacuum) of the cube's wavelengths. The default is the cube's own
        rest wavelength, or else the fitted centre of the quiet Sun's mean profile.
    quiet_sun : `~astropy.coordinates.SkyCoord`, `~sunpy.map.GenericMap` or array of `bool`, optional
        Two opposite corners of a rectangle, or a mask that is true in the quiet Sun. The default is every valid pixel.
    polarity : {"auto", "absorption", "emission"}, optional
        The kind of line to accept. With "auto" each pixel may have either kind, and emission has a negative depth.
    normalise_planes : `bool` or array-like, optional
        Use this if the planes are not on one intensity scale. Give the quiet Sun's true intensity at each wavelength,
        in any unit, and each plane is multiplied so that the quiet Sun has that profile. `True` takes the profile of
        H-alpha at disk centre.
    clean : `bool`, optional
        Whether to leave out bad planes, and single samples that stand out from their spectrum, such as cosmic rays.
        The result's ``outliers`` counts those samples.
    align : `bool`, optional
        Whether to shift back planes that are clearly displaced from their neighbours, as the image moves during a
        filter scan. The card ``PLNSHIFT`` then holds the largest shift in pixels. See `align_cube`.

    Returns
    -------
    `LineFit`
        It is a `ReversalFit` for ``model="reversal"``. Pixels that cannot be fitted are NaN, and ``status`` gives
        the reason.

    Raises
    ------
    ValueError
        If the window has fewer than six wavelengths, seven for "voigt" or ten for "reversal". `measure_line` needs
        only three.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> scan = sf.data.simulate_scan(shape=(40, 60))
    >>> fit = sf.fit_line(scan.cube)
    >>> fit
    <LineFit: 100.0% of 40 x 60 pixels good, window 6561.300 to 6564.300 Angstrom,
     rest wavelength 6562.800 Angstrom (cube)>
    >>> fit.velocity.unit
    Unit("km / s")
    """
    if model not in _MODELS:
        raise ValueError(f"model must be one of {list(_MODELS)}, not {model!r}. For the cloud model use fit_cloud.")
    (shape, name), with_core, (cube, spectra) = _MODELS[model], model == "reversal", open_cube(cube, align)
    count = reversal.PARAMETERS if with_core else len(shape.kinds)
    setup = LineSetup(spectra, window, rest_wavelength, quiet_sun, polarity, normalise_planes, clean, parameters=count)
    fits, profile = fit_cube(setup, partial(_fit_block, setup, shape, with_core), len(shape.kinds), 3)
    fits.status[unusual_misfits(setup, fits, fits)] |= FitStatus.POOR_FIT.value
    setup.flag_filled_cores(fits.status, fits.parameters[gaussian.CENTRE])
    fits = add_cores(setup, fits) if with_core else fits
    _flag_cut_line(setup, fits)
    fits.parameters[:, fits.status != 0] = np.nan

    zero = setup.reference(lambda: _line_centre(setup, profile, fits, shape, with_core))
    intensity = float(np.nanmean(profile)) if np.isfinite(profile).any() else 0.0
    if intensity <= 0:
        warn(f"The mean quiet-Sun intensity is {intensity:g}, so the line depth, which is divided by it, is NaN.")
    _warn_if_most_fail(fits.status)
    make = start_result(cube, setup, fits, zero, intensity, MODEL=name, QUIETINT=intensity)
    if shape is voigt.VOIGT:
        make.add("damping", fits.parameters[voigt.DAMPING].copy(), "Damping", "", "plasma", fits.errors[voigt.DAMPING])
    add_component = partial(_add_component, make, 1 / intensity if intensity > 0 else np.nan)
    line = np.array([fits.parameters[2:5], fits.errors[2:5]])
    if not with_core:
        add_component(line, emission=False)
        return LineFit(**make.fields)
    core = np.array([fits.parameters[-3:], fits.errors[-3:]])
    has_core, emits = np.isfinite(core[0, 0]), line[0, 0] > 0
    add_component(np.where(has_core & emits, core, line), emission=False)
    add_component(np.where(emits, line, core), emission=True)
    make.add("components", (fits.status == 0) * (1 + has_core.astype(np.uint8)), "Components", None, "viridis")
    if setup.usual_line.sign > 0:
        _add_peaks(make, fits.parameters, spectra.unit)
    return ReversalFit(**make.fields)


def _fit_block(
    setup: LineSetup, shape: LineModel, with_core: bool, block: np.ndarray, deviations: np.ndarray | None, rows: slice
) -> Fits:
    sign = setup.usual_line.sign

    def fit(spectra: np.ndarray, deviations: np.ndarray | None) -> Fits:
        return gaussian.fit_lines(setup.wavelengths, spectra, deviations, setup.sign, sign if setup.line else 0, shape)

    def is_reversed(sign: int, wanted: np.ndarray | bool = True) -> np.ndarray:
        return np.isfinite(setup.core_tests.reversals(block, sign, wanted)[0])

    if with_core:
        # A spectrum that plainly needs a core would be slow to fit without one, and to no purpose.
        fits, plainly = Fits.blank(len(shape.kinds), block.shape[1:]), is_reversed(sign)
        if (rest := np.flatnonzero(~plainly)).size:
            fits.put(rest, fit(block.take(rest, axis=1), None if deviations is None else deviations.take(rest, axis=1)))
    else:
        # A profile that one line fits to within the noise has no reversal to find.
        fits, noise = fit(block, deviations), 1.0 if deviations is not None else setup.typical_noise
        explained = fits.scatter < noise * np.sqrt(1 + 2 / np.sqrt(len(block) - len(shape.kinds)))
        plainly = is_reversed(sign, ~explained | (fits.status != 0))
    fits.status[plainly] |= FitStatus.REVERSED.value
    if (unusual := (sign * fits.parameters[gaussian.HEIGHT] < 0) & (fits.status == 0)).any():
        fits.status[is_reversed(-sign, unusual)] = FitStatus.REVERSED
    return fits


def _flag_cut_line(setup: LineSetup, fits: Fits) -> None:
    """Flag the loose fits of a scan that ends on a flank of the line, where the centre trades against the slope."""
    centres, widths = fits.parameters[gaussian.CENTRE], gaussian.FWHM_PER_SIGMA * fits.parameters[gaussian.SIGMA]
    good, is_cut = fits.status == 0, setup.wavelengths[-1] - setup.middle - np.abs(centres) < _LEAST_FLANK * widths
    if 2 * np.count_nonzero(good & is_cut) > np.count_nonzero(good):
        fits.status[good & (fits.errors[gaussian.CENTRE] > _FIRM_CENTRE * widths)] = FitStatus.DEGENERATE


def _warn_if_most_fail(status: np.ndarray) -> None:
    # In pure noise, a few fits are degenerate by chance.
    good = max(int(np.count_nonzero(status == 0)), status.size // 100)
    other_causes = (FitStatus.NO_LINE | FitStatus.REVERSED).value
    if np.count_nonzero(status & (FitStatus.DEGENERATE.value | other_causes) == FitStatus.DEGENERATE.value) > good:
        warn(f"Most fits are degenerate, so they are NaN. Try a wider window; else {USE_MEASURES}.")


def _line_centre(setup: LineSetup, profile: np.ndarray, fits: Fits, shape: LineModel, with_core: bool) -> float:
    region = np.ones_like(fits.status, bool) if setup.quiet is None else setup.quiet
    quiet = region & (fits.status == 0)
    # Second components that are common would displace the centre of the mean profile.
    double = (fits.status & SECOND_COMPONENT != 0) | (with_core & np.isfinite(fits.parameters[-1]))
    displaced = quiet.any() and double[region].mean() > 0.05
    if not displaced and (fitted := fit_profile(setup.wavelengths, profile, np.isfinite(profile), setup.sign, shape)):
        return fitted[0]
    if (centres := fits.parameters[3][quiet]).size:
        return setup.middle + float(np.median(centres))
    return setup.usual_line.centre


def _add_component(make: MapMaker, per_intensity: float, fit: np.ndarray, emission: bool) -> None:
    """Add the Maps of one line or core, from images of its height, centre and sigma and of their errors."""
    values, errors = fit
    prefix, size, title, sign = ("emission_", "height", "Emission", 1) if emission else ("", "depth", "Line", -1)
    make.add(
        prefix + size, values[0] * (sign * per_intensity), f"{title} {size}", "", "viridis", errors[0] * per_intensity
    )
    width, width_error = values[2] * gaussian.FWHM_PER_SIGMA, errors[2] * gaussian.FWHM_PER_SIGMA
    make.add(f"{prefix}width", width, f"{title} width", u.AA, "magma", width_error)
    make.add_velocity(f"{prefix}velocity", values[1], f"{title if emission else 'Doppler'} velocity", errors[1])


def _add_peaks(make: MapMaker, parameters: np.ndarray, unit: u.UnitBase) -> None:
    """Add the velocity and the intensity of the two peaks and of the dip of an emission line."""
    flat = parameters.reshape(len(parameters), -1)
    found = np.concatenate([reversal.peaks_and_dip(flat[:, span]) for span in spans(flat.shape[1], 4096)], axis=-1)
    offsets, intensities = found.reshape(2, 3, *parameters.shape[1:]).astype(np.float32)
    for name, offset, intensity in zip(("blue_peak", "dip", "red_peak"), offsets, intensities, strict=True):
        title = name.capitalize().replace("_", " ")
        make.add_velocity(f"{name}_velocity", offset, f"{title} velocity")
        make.add(f"{name}_intensity", intensity, f"{title} intensity", unit, "gray")
