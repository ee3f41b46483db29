"""A simulated scan of a sunspot, whose answer is known."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from matplotlib.colors import CenteredNorm
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.cube.make import make_cube
from sunkit_fibril._world.cube.wcs import checked_wavelengths
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.make_map import sky_cards

CONTINUUM = 1000.0
# For each region: background over the quiet Sun's, height of the dip over the background, FWHM in Angstrom, km/s.
_REGIONS = {
    "quiet Sun": (1.0, 0.70, 1.00, 0.0),
    "penumbra": (0.75, 0.74, 1.15, 3.0),
    "umbra": (0.35, 0.50, 0.80, -0.5),
    "plage": (1.05, 0.48, 1.10, -1.5),
}
_SCATTER = (0.015, 0.012, 0.025, 0.8)


@dataclass(frozen=True)
class SimulatedScan:
    """
    A simulated scan, and the truth that it was made from.

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_scan
    >>> scan = simulate_scan(shape=(40, 40))
    >>> scan.region_names[scan.regions.data[20, 20] - 1]
    'umbra'
    """

    cube: NDCube
    """The scan, with wavelength as its first axis. Its WCS holds the rest wavelength."""
    depth: GenericMap
    """The line depth, divided by the mean intensity of the whole cube without its noise."""
    width: GenericMap
    """The full width of the line at half its depth."""
    velocity: GenericMap
    """The Doppler velocity."""
    regions: GenericMap
    """The kind of region to which each pixel belongs, numbered from 1 to 4."""
    region_names: tuple[str, ...]
    """The names of the four kinds of region, in the order of their numbers."""


def simulate_scan(
    *,
    shape: tuple[int, int] = (200, 200),
    wavelengths: u.Quantity | None = None,
    rest_wavelength: u.Quantity | None = None,
    noise: float = 0.01,
    variation: float = 1.0,
    emission_core: float = 0.0,
    rng: Any = 0,
) -> SimulatedScan:
    """
    Simulate a scan of a sunspot and a plage, in a Gaussian absorption line on a sloping background.

    Parameters
    ----------
    shape : `tuple` of `int`, optional
        The numbers of rows and columns. The scale is 0.1 arcsec per pixel.
    wavelengths : `~astropy.units.Quantity`, optional
        The wavelengths of the scan. By default there are 17, evenly spaced within 1.5 Angstrom of H-alpha.
    rest_wavelength : `~astropy.units.Quantity`, optional
        The wavelength of the line at zero velocity. The default is the middle of ``wavelengths``.
    noise : `float`, optional
        The standard deviation of the Gaussian noise, divided by the background of the quiet Sun (1000 counts).
    variation : `float`, optional
        A factor on the differences between the pixels of one region. With 0, they all have the same profile.
    emission_core : `float`, optional
        The height of an emission core in the umbra, divided by the depth of the line there. The core has a third of
        the line's width, and is blueshifted from it by 3 km/s.
    rng : `int` or `numpy.random.Generator`, optional
        The random seed or generator for the noise and the variation.

    Returns
    -------
    `SimulatedScan`
        The scan, and Maps of its true line depth, width, velocity and regions.

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_scan
    >>> simulate_scan(shape=(40, 60)).cube.data.shape
    (17, 40, 60)
    """
    check_scan_options(shape, noise)
    if not (0 <= variation <= 10 and 0 <= emission_core <= 10):
        raise ValueError(f"variation and emission_core must be from 0 to 10, not {variation!r} and {emission_core!r}.")
    angstrom = 6562.8 + np.linspace(-1.5, 1.5, 17) if wavelengths is None else checked_wavelengths(wavelengths)
    rest = (angstrom.min() + angstrom.max()) / 2
    rest = rest if rest_wavelength is None else positive_value(rest_wavelength, u.AA, "rest_wavelength")
    rng = np.random.default_rng(rng)
    regions, texture = _sunspot(shape, rng)
    typical = np.array(list(_REGIONS.values())).T[:, regions - 1]
    level, dip, width, velocity = typical + variation * np.array(_SCATTER)[:, None, None] * texture
    level, height, centre = CONTINUUM * level, CONTINUUM * level * dip, rest * velocity / 299_792.458
    data, total = np.empty((len(angstrom), *shape), np.float32), 0.0
    for plane, offset in zip(data, angstrom - rest, strict=True):
        clean = level * (1 + 0.01 * offset) - height * 0.5 ** ((2 * (offset - centre) / width) ** 2)
        if emission_core:
            core = 0.5 ** ((6 * (offset - centre + rest * 3 / 299_792.458) / width) ** 2)
            clean += emission_core * height * (regions == 3) * core
        plane[:] = clean + CONTINUUM * noise * rng.standard_normal(shape, np.float32)
        total += clean.mean()
    return SimulatedScan(
        cube=make_cube(data, angstrom * u.AA, unit=u.ct, rest_wavelength=rest * u.AA, **scan_pointing()),
        depth=truth_map(height / (total / len(angstrom)), "line depth", "", "viridis"),
        width=truth_map(width, "line width", "Angstrom", "magma"),
        velocity=truth_map(velocity, "velocity", "km/s", "RdBu_r", CenteredNorm()),
        regions=truth_map(regions, "regions", None, "viridis"),
        region_names=tuple(_REGIONS),
    )


def check_scan_options(shape: tuple[int, int], noise: float) -> None:
    """Check the options that every simulated scan has."""
    if np.shape(shape) != (2,) or min(shape) < 1:
        raise ValueError(f"shape must be the numbers of rows and columns, such as (200, 200), not {shape!r}.")
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be 0 or more, not {noise!r}.")


def scan_pointing() -> dict[str, Any]:
    """Return where and when every simulated scan was taken."""
    center = SkyCoord(-150 * u.arcsec, 220 * u.arcsec, frame="helioprojective")
    return {"scale": 0.1 * u.arcsec / u.pix, "center": center, "date": "2020-01-01T12:00:00"}


def truth_map(values: np.ndarray, name: str, unit: str | None, cmap: str, norm: Any = None) -> GenericMap:
    """Return a Map on the grid of a simulated scan."""
    grid = SkyGrid(sky_cards(values.shape, **scan_pointing()), values.shape)
    return grid.to_map(values, name=f"True {name}", unit=unit, cmap=cmap, norm=norm, provenance={})


def _sunspot(shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of the regions, and four smooth fields of unit scatter."""
    y, x = np.ix_(np.linspace(-1, 1, shape[0]), np.linspace(-1, 1, shape[1]))
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    regions = np.ones(shape, np.uint8)
    regions[np.hypot(x - 0.8, y - 0.75) + 0.04 * np.sin(9 * x + 5 * y) < 0.5] = 4
    regions[radius < 0.62 + 0.03 * np.sin(11 * angle)] = 2
    regions[radius < 0.3 + 0.02 * np.sin(5 * angle)] = 3
    texture = np.empty((4, *shape))
    for field in texture:
        along_y, along_x = (
            np.sin(np.outer(rng.uniform(4, 25, 8), side) + rng.uniform(0, 7, (8, 1))) for side in (y, x)
        )
        field[:] = along_y.T @ along_x / np.sqrt(2)
        filaments = np.sqrt(2) * np.sin(rng.integers(20, 36) * angle[regions == 2] + rng.uniform(0, 7))
        field[regions == 2] = 0.6 * field[regions == 2] + 0.8 * filaments
    return regions, texture
