"""Fit a line profile to every spectrum of a cube."""

from functools import partial
from typing import Any, Literal

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.threads import spans
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.cube.plane_shifts import without_plane_shifts
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril.spectra.lines.cores import add_cores
from sunkit_fibril.spectra.lines.fit_result import LineFit, ReversalFit
from sunkit_fibril.spectra.lines.fitted_profiles import FittedProfiles
from sunkit_fibril.spectra.lines.maps import KM_PER_S, MapMaker
from sunkit_fibril.spectra.lines.misfit import unusual_misfits
from sunkit_fibril.spectra.lines.models import gaussian, reversal, voigt
from sunkit_fibril.spectra.lines.models.least_squares import Fits, window_middle
from sunkit_fibril.spectra.lines.models.model import LineModel
from sunkit_fibril.spectra.lines.setup import SPEED_OF_LIGHT, LineSetup, Polarity, set_up
from sunkit_fibril.spectra.lines.status import FitStatus
from sunkit_fibril.spectra.lines.whole_cube import USE_MEASURES, check_enough, fit_cube, typical_scatter
from sunkit_fibril.spectra.lines.window import fit_profile

# The shape of a line without a core in each model, and what the headers call the model.
_MODELS = {
    "gaussian": (gaussian.GAUSSIAN, "Gaussian + linear"),
    "voigt": (voigt.VOIGT, "Voigt + linear"),
    "reversal": (voigt.VOIGT, "Voigt + Gaussian + linear"),
}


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
    cube = without_plane_shifts(cube) if align else cube
    if model not in _MODELS:
        raise ValueError(f"model must be one of {list(_MODELS)}, not {model!r}. For the cloud model use fit_cloud.")
    (shape, name), with_core, spectra = _MODELS[model], model == "reversal", unpack_cube(cube)
    count = reversal.PARAMETERS if with_core else len(shape.kinds)
    check_enough(spectra.wavelengths, "cube has", count)
    setup = set_up(
        spectra, window, rest_wavelength, quiet_sun, polarity, normalise_planes, clean=clean, expect_core=with_core
    )
    check_enough(setup.wavelengths, f"window={window} holds", count)
    fits, profile = fit_cube(setup, partial(_fit_block, setup, shape), len(shape.kinds), 3)
    fits.status[unusual_misfits(setup, fits, fits)] |= FitStatus.POOR_FIT.value
    setup.flag_filled_cores(fits.status, fits.parameters[gaussian.CENTRE])
    fits = add_cores(setup, fits) if with_core else fits
    fits.parameters[:, fits.status != 0] = np.nan

    rest, source = setup.reference(lambda: _line_centre(setup, profile, fits, shape, with_core))
    intensity = float(np.nanmean(profile)) if np.isfinite(profile).any() else 0.0
    if intensity <= 0:
        warn(f"The mean quiet-Sun intensity is {intensity:g}, so the line depth, which is divided by it, is NaN.")
    _warn_if_most_fail(fits.status)
    origin = "uncertainty" if spectra.has_uncertainty else "residuals"
    make = MapMaker(setup, fits.status, rest, source, MODEL=name, QUIETINT=intensity, ERRORS=origin)
    component = partial(_component_maps, setup, make, rest, 1 / intensity if intensity > 0 else np.nan)
    common: dict[str, Any] = make.common | {
        "reduced_chi_square": make.plain(
            (fits.scatter / typical_scatter(setup, fits)) ** 2, "Reduced chi-square", "", "inferno"
        ),
        "quiet_intensity": intensity * spectra.unit,
        "_profiles": FittedProfiles(
            fits.parameters, spectra.wavelengths, setup.band, spectra.in_air, setup.gains, cube
        ),
    }
    if shape is voigt.VOIGT:
        common["damping"] = make.plain(fits.parameters[voigt.DAMPING].copy(), "Damping", "", "plasma")
        common["damping_error"] = make.plain(fits.errors[voigt.DAMPING], "Damping error", "", "cividis")
    if not with_core:
        return LineFit(**component(fits.parameters[2:5], fits.errors[2:5], False), **common)
    line, core = (np.concatenate([fits.parameters[part], fits.errors[part]]) for part in (slice(2, 5), slice(-3, None)))
    has_core, emits = np.isfinite(core[0]), line[0] > 0
    absorption, emission = np.where(has_core & emits, core, line), np.where(emits, line, core)
    return ReversalFit(
        **component(absorption[:3], absorption[3:], False),
        **component(emission[:3], emission[3:], True),
        **(_peak_maps(setup, make, rest, fits.parameters) if setup.usual_line.sign > 0 else {}),
        components=make.labels((fits.status == 0) * (1 + has_core.astype(np.uint8)), "Components"),
        **common,
    )


def _fit_block(
    setup: LineSetup, shape: LineModel, block: np.ndarray, deviations: np.ndarray | None, rows: slice
) -> Fits:
    sign = setup.usual_line.sign
    fits = gaussian.fit_lines(setup.wavelengths, block, deviations, setup.sign, sign if setup.line else 0, shape)
    # A profile that one Gaussian fits to within the noise has no reversal to find.
    noise = 1.0 if deviations is not None else setup.typical_noise
    explained = fits.scatter < noise * np.sqrt(1 + 2 / np.sqrt(len(block) - len(shape.kinds)))
    pixels = np.flatnonzero(~explained | (fits.status != 0))
    doubtful = block if len(pixels) == len(explained) else block.take(pixels, axis=1)
    fits.status[pixels[setup.core_tests.reversals(doubtful, sign).pixels]] |= FitStatus.REVERSED.value
    if (unusual := np.flatnonzero((sign * fits.parameters[2] < 0) & (fits.status == 0))).size:
        fits.status[unusual[setup.core_tests.reversals(block[:, unusual], -sign).pixels]] = FitStatus.REVERSED
    return fits


def _warn_if_most_fail(status: np.ndarray) -> None:
    # In pure noise, a few fits are degenerate by chance.
    good = max(int(np.count_nonzero(status == 0)), status.size // 100)
    other_causes = (FitStatus.NO_LINE | FitStatus.REVERSED).value
    if np.count_nonzero(status & (FitStatus.DEGENERATE.value | other_causes) == FitStatus.DEGENERATE.value) > good:
        warn(f"Most fits are degenerate, so they are NaN. Try a wider window; else {USE_MEASURES}.")


def _line_centre(setup: LineSetup, profile: np.ndarray, fits: Fits, shape: LineModel, with_core: bool) -> float:
    middle = window_middle(setup.wavelengths)
    region = np.ones_like(fits.status, bool) if setup.quiet is None else setup.quiet
    quiet = region & (fits.status == 0)
    # Second components that are common would displace the centre of the mean profile.
    double = (fits.status & (FitStatus.REVERSED | FitStatus.POOR_FIT).value != 0) | (
        with_core & np.isfinite(fits.parameters[-1])
    )
    displaced = quiet.any() and double[region].mean() > 0.05
    if not displaced and (fitted := fit_profile(setup.wavelengths, profile, np.isfinite(profile), setup.sign, shape)):
        return fitted[0]
    if (centres := fits.parameters[3][quiet]).size:
        return middle + float(np.median(centres))
    return setup.usual_line.centre


def _component_maps(
    setup: LineSetup,
    make: MapMaker,
    rest: float,
    per_intensity: float,
    values: np.ndarray,
    errors: np.ndarray,
    emission: bool,
) -> dict[str, GenericMap]:
    """Return the Maps of one Gaussian, from images of its height, centre and sigma and of their errors."""
    prefix, size, title, sign = ("emission_", "height", "Emission", 1) if emission else ("", "depth", "Line", -1)
    velocity = setup.velocity(values[1], window_middle(setup.wavelengths), rest)
    names = ("Emission velocity", "Emission velocity error") if emission else ("Doppler velocity", "Velocity error")
    maps = {
        size: make.plain(values[0] * (sign * per_intensity), f"{title} {size}", "", "viridis"),
        "width": make.plain(values[2] * gaussian.FWHM_PER_SIGMA, f"{title} width", u.AA, "magma"),
        "velocity": make.velocity(velocity, names[0]),
        f"{size}_error": make.plain(errors[0] * per_intensity, f"{title} {size} error", "", "cividis"),
        "width_error": make.plain(errors[2] * gaussian.FWHM_PER_SIGMA, f"{title} width error", u.AA, "cividis"),
        "velocity_error": make.plain(errors[1] * (SPEED_OF_LIGHT / rest), names[1], KM_PER_S, "cividis"),
    }
    return {prefix + name: smap for name, smap in maps.items()}


def _peak_maps(setup: LineSetup, make: MapMaker, rest: float, parameters: np.ndarray) -> dict[str, GenericMap]:
    """Return the velocity and the intensity of the two peaks and of the dip of an emission line."""
    flat = parameters.reshape(len(parameters), -1)
    found = np.concatenate([reversal.peaks_and_dip(flat[:, span]) for span in spans(flat.shape[1], 4096)], axis=-1)
    offsets, intensities = found.reshape(2, 3, *parameters.shape[1:]).astype(np.float32)
    maps = {}
    for name, offset, intensity in zip(("blue_peak", "dip", "red_peak"), offsets, intensities, strict=True):
        title, velocity = (
            name.capitalize().replace("_", " "),
            setup.velocity(offset, window_middle(setup.wavelengths), rest),
        )
        maps[f"{name}_velocity"] = make.velocity(velocity, f"{title} velocity")
        maps[f"{name}_intensity"] = make.plain(intensity, f"{title} intensity", setup.spectra.unit, "gray")
    return maps
