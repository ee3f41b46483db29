"""Fit Beckers' cloud model to every spectrum of a cube."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril.spectra.lines.cloud.background import Background, Estimate, estimate_background
from sunkit_fibril.spectra.lines.fitted import Curves, FittedMaps, start_result
from sunkit_fibril.spectra.lines.models.cloud import CLOUD, PARAMETERS, WIDEST_CLOUD, fit_clouds
from sunkit_fibril.spectra.lines.models.least_squares import Fits
from sunkit_fibril.spectra.lines.setup import LineSetup, open_cube
from sunkit_fibril.spectra.lines.whole_cube import fit_cube
from sunkit_fibril.spectra.lines.window import core_centre, find_line

# A cloud changes the intensity by at least this share somewhere. Flat fields are seldom better than half of it.
_LEAST_CONTRAST = 0.02
# A cloud has at least this many times the squared contrast of a typical background pixel.
_ABOVE_SPREAD = 2.0
# In km/s.
_CLOUD_REACH = 75.0


@dataclass(frozen=True, eq=False, repr=False)
class CloudFit(FittedMaps):
    """
    Maps of the optical depth, source function, Doppler width and velocity of a cloud, from `fit_cloud`.

    Errors come from the cube's uncertainty, or else from each pixel's residuals. They assume that the background
    is right.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> cloud = sf.fit_cloud(sf.data.simulate_clouds(shape=(64, 64)).cube)
    >>> cloud.doppler_width.unit, cloud.contrast.data.shape
    (Unit("Angstrom"), (31, 64, 64))
    """

    optical_depth: GenericMap
    """The optical depth at the centre of the cloud's own line."""
    source_function: GenericMap
    """The source function, in the cube's unit."""
    doppler_width: GenericMap
    """The distance from the centre at which the optical depth has fallen by a factor e, in Angstrom."""
    optical_depth_error: GenericMap
    """The standard error of `optical_depth`."""
    source_function_error: GenericMap
    """The standard error of `source_function`."""
    doppler_width_error: GenericMap
    """The standard error of `doppler_width`."""

    main_maps = ("optical_depth", "source_function", "doppler_width", "velocity")
    _format = "CloudFit", 1

    @cached_property
    def background(self) -> NDCube:
        """The background profile ``I0`` of every pixel, shaped like the cube."""
        return self._as_cube(self._incident)

    @cached_property
    def contrast(self) -> NDCube:
        """The observed contrast profiles ``(I - I0) / I0``, shaped like the cube. A dark fibril is negative."""
        self._require_cube()
        return self._as_cube(self._contrast, u.one)

    def _contrast(self, rows: slice) -> np.ndarray:
        incident = self._incident(rows)
        return self._observed(rows) / np.where(incident > 0, incident, np.nan) - 1

    def _incident(self, rows: slice) -> np.ndarray:
        background = Background(*(self._arrays[f"background_{part}"] for part in Background._fields))
        return background.at(self._arrays["wavelengths"], rows)

    def _fitted(self, rows: slice) -> np.ndarray:
        return CLOUD.profile(self._offsets(self._arrays["wavelengths"]), self._incident(rows), *self._parameters(rows))

    def _curves(self, row: int, column: int) -> Curves:
        # The background is known at the cube's wavelengths only.
        rows, wavelengths = slice(row, row + 1), self._arrays["wavelengths"][self._band]
        curves = {"Fit": self._fitted(rows), "Background": self._incident(rows)}
        return {name: (wavelengths, values[self._band, column]) for name, values in curves.items()}


def fit_cloud(
    cube: NDCube,
    background: Any = None,
    rest_wavelength: u.Quantity | None = None,
    *,
    window: u.Quantity | Literal["all"] | None = None,
    normalise_planes: Any = False,
    clean: bool = True,
    align: bool = True,
) -> CloudFit:
    """
    Fit Beckers' cloud model in each pixel, for the optical depth, source function, Doppler width and velocity.

    The model treats a fibril or a filament as a uniform cloud above the chromosphere. The cloud absorbs the
    background light ``I0`` and adds its own, so that ``I = I0 exp(-tau) + S (1 - exp(-tau))``. The optical depth
    ``tau`` is a Gaussian in wavelength.

    Parameters
    ----------
    cube : `~ndcube.NDCube`
        A scan with at least five wavelengths, as for `fit_line`.
    background : array-like, `~ndcube.NDCube`, `~astropy.coordinates.SkyCoord` or `~sunpy.map.GenericMap`, optional
        The profile ``I0``, in the cube's unit: an intensity for each plane of the cube, or a one-dimensional NDCube.
        It can also be the mean of a region, given as two opposite corners or as a mask that is true where there is
        no cloud. By default it is estimated for each pixel from the surrounding pixels that hold no fibril.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The zero of velocity. The default is the cube's own, or else the centre of the line in the background.
    window, normalise_planes, clean, align
        As for `fit_line`. For clouds faster than about 50 km/s in H-alpha, give a wider ``window``.

    Returns
    -------
    `CloudFit`
        A pixel with too little contrast is NaN and has the status ``NO_LINE``. A pixel whose optical depth and source
        function cannot be separated is NaN and has the status ``DEGENERATE``. A fit that is not a physical cloud, such
        as one far broader than the line, is NaN and has the status ``POOR_FIT``.

    Examples
    --------
    >>> import numpy as np
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_clouds(shape=(64, 64))
    >>> cloud = sf.fit_cloud(scene.cube)
    >>> bool(np.nanmedian(abs(cloud.velocity.data - scene.velocity.data)) < 0.5)
    True
    >>> cloud.source_function.unit
    Unit("ct")
    """
    cube, spectra = open_cube(cube, align)
    # A background is given where clouds are common, and in the mean profile they would pass for a blend.
    needs: dict[str, Any] = {"parameters": PARAMETERS, "least_speed": 0.0 if background is None else _CLOUD_REACH}
    setup = LineSetup(spectra, window, rest_wavelength, None, "absorption", normalise_planes, clean, **needs)
    estimate = estimate_background(background, setup)
    usable = np.isfinite(profile := estimate.profile[setup.band])
    wavelengths, profile = setup.wavelengths[usable], profile[usable]
    line = find_line(wavelengths, profile, -1, setup.given_rest) or setup.usual_line
    fits, _ = fit_cube(setup, lambda *block: _fit_block(setup, estimate, line.width, *block), PARAMETERS, PARAMETERS)
    fits.parameters[:, fits.status != 0] = np.nan

    rest, source = setup.reference(lambda: core_centre(wavelengths, profile, line), estimate.shift)
    zero = rest, "background" if source == "mean profile" else source
    make = start_result(cube, setup, fits, zero, float(profile.mean()), MODEL="Cloud", BACKGRND=estimate.source)
    (depth, source_function, centre, width), errors = fits.parameters.copy(), fits.errors
    make.add("optical_depth", depth, "Optical depth", "", "viridis", errors[0])
    make.add("source_function", source_function, "Source function", spectra.unit, "inferno", errors[1])
    make.add_velocity("velocity", centre, "Cloud velocity", errors[2])
    make.add("doppler_width", width, "Doppler width", u.AA, "magma", errors[3])
    make.fields["_arrays"] |= {f"background_{part}": each for part, each in estimate.background._asdict().items()}
    return CloudFit(**make.fields)


def _fit_block(
    setup: LineSetup, estimate: Estimate, width: float, block: np.ndarray, deviations: np.ndarray | None, rows: slice
) -> Fits:
    background = estimate.under(setup, block, rows)
    with np.errstate(all="ignore"):
        squared = np.fmax((block / background - 1) ** 2, 0)
    eligible = (squared.max(axis=0) >= _LEAST_CONTRAST**2) & (squared.sum(axis=0) >= _ABOVE_SPREAD * estimate.spread)
    if estimate.wings:
        # Over a background that varies, a bright patch would pass for a cloud, often with its velocity reversed.
        eligible &= np.nansum(block - background, axis=0) < 0
    # A narrow window shows only the bottom of the line, so the whole scan may know its width better.
    widest = WIDEST_CLOUD * max(width, setup.line.width if setup.line else 0.0)
    return fit_clouds(setup.wavelengths, block, deviations, background, width, widest, eligible)
