"""The results of line fits."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from sunpy.map import GenericMap

from sunkit_fibril.spectra.lines.fitted import Curves, FittedMaps
from sunkit_fibril.spectra.lines.models.reversal import line_profile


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
        return line_profile(self._offsets(self._arrays["wavelengths"]), self._parameters(rows))

    def _curves(self, row: int, column: int) -> Curves:
        fine, parameters = (
            np.linspace(self.window[0].value, self.window[1].value, 300),
            self._arrays["parameters"][:, row, column],
        )
        whole, alone = (line_profile(self._offsets(fine)[:, 0], parameters, core) for core in (True, False))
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
