"""The results of line fits."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import astropy.units as u
from astropy.coordinates import SkyCoord
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril.io.results import read_result, write_result
from sunkit_fibril.spectra.lines.fitted_profiles import FittedProfiles
from sunkit_fibril.spectra.lines.maps import LineMaps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class FittedMaps(LineMaps):
    """What the results of all models have in common."""

    velocity: GenericMap
    """The Doppler velocity, in km/s. A positive velocity is a redshift."""
    velocity_error: GenericMap
    """The standard error of `velocity`. It does not include the error of the zero of velocity."""
    reduced_chi_square: GenericMap
    """It is measured against the cube's uncertainty, or else against the typical residual of the field."""
    quiet_intensity: u.Quantity
    """The mean intensity of the quiet Sun over the wavelengths of the window."""
    _profiles: FittedProfiles

    _format: ClassVar[tuple[str, int]]

    @cached_property
    def model(self) -> NDCube:
        """The fitted profiles, shaped like the cube and masked outside the window. A large one is a Dask array."""
        return self._profiles.model(self.grid, self.quiet_intensity.unit)

    @cached_property
    def residuals(self) -> NDCube:
        """The cube minus `model`."""
        return self._profiles.residuals(self.grid, self.quiet_intensity.unit)

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the Maps of the fitted parameters side by side, in a new figure or in ``figure``."""
        from sunkit_fibril.visualization.lines import plot_line_maps

        return plot_line_maps([getattr(self, name) for name in self.main_maps], figure)

    def plot_spectrum(self, coord: SkyCoord, *, axes: "Axes | None" = None) -> "Figure":
        """Draw the spectrum of the pixel at ``coord`` with its fit, in a new figure or on ``axes``."""
        from sunkit_fibril.visualization.lines import plot_spectrum

        return plot_spectrum(self, self._profiles, coord, axes)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps and the fitted parameters in one FITS file. The observed spectra are not saved."""
        (kind, version), (arrays, attributes) = self._format, self._profiles.stored()
        write_result(
            path,
            kind=kind,
            version=version,
            maps=self._maps(),
            arrays=arrays | {"quiet_intensity": self.quiet_intensity},
            attributes=self._choices() | attributes,
            overwrite=overwrite,
        )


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

    def _maps(self) -> dict[str, GenericMap]:
        # The order of the extensions is that of version 1.
        first = ("depth", "width", "velocity", "depth_error", "width_error", "velocity_error", "status")
        return {name: getattr(self, name) for name in first} | super()._maps()

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, cube: NDCube | None = None) -> "LineFit":
        """Read a file from `write`. Give the fitted ``cube`` too if you want `residuals` or the observed spectra."""
        stored = read_result(path, kind=cls._format[0], version=cls._format[1])
        return (ReversalFit if "components" in stored.maps else LineFit)(
            **stored.maps,
            **cls._restore_choices(stored.attributes),
            quiet_intensity=u.Quantity(stored.arrays["quiet_intensity"]),
            _profiles=FittedProfiles.restore(stored, cube),
        )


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
