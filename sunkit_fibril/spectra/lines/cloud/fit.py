"""Fit Beckers' cloud model to every spectrum of a cube."""

from typing import Any, Literal

import astropy.units as u
import numpy as np
from ndcube import NDCube

from sunkit_fibril.spectra.lines.cloud.background import Estimate, estimate_background
from sunkit_fibril.spectra.lines.cloud.result import CloudFit
from sunkit_fibril.spectra.lines.fitted import start_result
from sunkit_fibril.spectra.lines.models.cloud import PARAMETERS, WIDEST_CLOUD, fit_clouds
from sunkit_fibril.spectra.lines.models.least_squares import Fits
from sunkit_fibril.spectra.lines.setup import LineSetup, open_cube
from sunkit_fibril.spectra.lines.whole_cube import check_enough, fit_cube
from sunkit_fibril.spectra.lines.window import core_centre, find_line

# A cloud changes the intensity by at least this share somewhere. Flat fields are seldom better than half of it.
_LEAST_CONTRAST = 0.02
# A cloud has at least this many times the squared contrast of a typical background pixel.
_ABOVE_SPREAD = 2.0
# In km/s.
_CLOUD_REACH = 75.0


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
    check_enough(spectra.wavelengths, "cube has", PARAMETERS)
    # A background is given where clouds are common, and in the mean profile they would pass for a blend.
    least_speed = 0.0 if background is None else _CLOUD_REACH
    setup = LineSetup(
        spectra, window, rest_wavelength, None, "absorption", normalise_planes, clean, least_speed=least_speed
    )
    check_enough(setup.wavelengths, f"window={window} holds", PARAMETERS)
    estimate = estimate_background(background, setup)
    profile = estimate.profile[setup.band]
    usable = np.isfinite(profile)
    line = find_line(setup.wavelengths[usable], profile[usable], -1, setup.given_rest) or setup.usual_line
    fits, _ = fit_cube(setup, lambda *block: _fit_block(setup, estimate, line.width, *block), PARAMETERS, PARAMETERS)
    fits.parameters[:, fits.status != 0] = np.nan

    rest, source = setup.reference(
        lambda: core_centre(setup.wavelengths[usable], profile[usable], line), estimate.shift
    )
    zero = rest, "background" if source == "mean profile" else source
    make = start_result(cube, setup, fits, zero, float(profile[usable].mean()), MODEL="Cloud", BACKGRND=estimate.source)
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
