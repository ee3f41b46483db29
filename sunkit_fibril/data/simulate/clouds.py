"""A simulated scan of fibrils that follow the cloud model, whose answer is known."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.colors import CenteredNorm
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.h_alpha import quiet_h_alpha
from sunkit_fibril._world.cube.make import make_cube
from sunkit_fibril._world.cube.wcs import checked_wavelengths
from sunkit_fibril.data.simulate.scans import CONTINUUM, check_scan_options, scan_pointing, truth_map

_REST = 6562.8
# The ranges of optical depth, source function over the continuum, velocity in km/s, and Doppler width in Angstrom.
_RANGES = ((0.6, 2.5), (0.08, 0.2), (-25, 25), (0.3, 0.5))
_PIXELS_FOR_A_FIBRIL = 900


@dataclass(frozen=True)
class SimulatedClouds:
    """
    A simulated scan of clouds, and the truth that it was made from. The Maps are NaN where there is no cloud.

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_clouds
    >>> simulate_clouds(shape=(40, 40)).background.shape
    (31,)
    """

    cube: NDCube
    """The scan, with wavelength as its first axis. Its WCS holds the rest wavelength."""
    background: u.Quantity
    """The background profile, which lights every cloud from below."""
    optical_depth: GenericMap
    """The optical depth at the centre of the cloud's line."""
    source_function: GenericMap
    """The source function."""
    velocity: GenericMap
    """The Doppler velocity."""
    doppler_width: GenericMap
    """The Doppler width, which is the half width at 1/e."""


def simulate_clouds(
    *,
    shape: tuple[int, int] = (200, 200),
    wavelengths: u.Quantity | None = None,
    noise: float = 0.005,
    rng: Any = 0,
) -> SimulatedClouds:
    """
    Simulate an H-alpha scan of moving fibrils, each a uniform cloud over the quiet Sun.

    Parameters
    ----------
    shape : `tuple` of `int`, optional
        The numbers of rows and columns. The scale is 0.1 arcsec per pixel.
    wavelengths : `~astropy.units.Quantity`, optional
        The wavelengths of the scan. By default there are 31, evenly spaced within 1.5 Angstrom of H-alpha in air.
    noise : `float`, optional
        The standard deviation of the Gaussian noise, divided by the continuum (1000 counts).
    rng : `int` or `numpy.random.Generator`, optional
        The random seed or generator for the noise and the fibrils.

    Returns
    -------
    `SimulatedClouds`
        The scan, and Maps of the true parameters of its clouds.

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_clouds
    >>> simulate_clouds(shape=(40, 60)).cube.data.shape
    (31, 40, 60)
    """
    check_scan_options(shape, noise)
    angstrom = _REST + np.linspace(-1.5, 1.5, 31) if wavelengths is None else checked_wavelengths(wavelengths)
    rng, truth = np.random.default_rng(rng), np.full((4, *shape), np.nan, np.float32)
    for _ in range(1 + shape[0] * shape[1] // _PIXELS_FOR_A_FIBRIL):
        row, column, angle, length = rng.uniform((0, 0, 0.2, 15), (*shape, 1.0, 40))
        box = tuple(
            slice(max(int(at - length), 0), min(int(at + length) + 1, size))
            for at, size in zip((row, column), shape, strict=True)
        )
        y, x = np.ogrid[box]
        along = ((x - column) * np.cos(angle) + (y - row) * np.sin(angle)) / length
        across = ((y - row) * np.cos(angle) - (x - column) * np.sin(angle) - 5 * along**2) / 3.5
        truth[:, box[0], box[1]][:, along**2 + across**2 < 1] = rng.uniform(*np.transpose(_RANGES))[:, None]
    depth, source, velocity, width = truth
    source *= CONTINUUM
    background, data = CONTINUUM * quiet_h_alpha(angstrom - _REST), np.empty((len(angstrom), *shape), np.float32)
    for plane, offset, incident in zip(data, angstrom - _REST, background, strict=True):
        passed = np.exp(-depth * np.exp(-(((offset - _REST * velocity / 299_792.458) / width) ** 2)))
        cloud = incident * passed + source * (1 - passed)
        plane[:] = np.nan_to_num(cloud, nan=incident) + CONTINUUM * noise * rng.standard_normal(shape, np.float32)
    return SimulatedClouds(
        cube=make_cube(data, angstrom * u.AA, unit=u.ct, rest_wavelength=_REST * u.AA, **scan_pointing()),
        background=background * u.ct,
        optical_depth=truth_map(depth, "optical depth", "", "viridis"),
        source_function=truth_map(source, "source function", "ct", "inferno"),
        velocity=truth_map(velocity, "velocity", "km/s", "RdBu_r", CenteredNorm()),
        doppler_width=truth_map(width, "Doppler width", "Angstrom", "magma"),
    )
