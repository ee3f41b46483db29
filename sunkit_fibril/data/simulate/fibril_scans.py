"""A simulated scan of moving fibrils, whose centre lines and velocities are known."""

from dataclasses import dataclass
from typing import Literal

import astropy.units as u
import numpy as np
from astropy.table import QTable
from ndcube import NDCube

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._utils.h_alpha import quiet_h_alpha
from sunkit_fibril._utils.rng import Rng
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.cube.make import make_cube
from sunkit_fibril._world.cube.wcs import checked_wavelengths
from sunkit_fibril.data.simulate.layers import summed_depth
from sunkit_fibril.data.simulate.scans import CONTINUUM, check_scan_options, scan_pointing
from sunkit_fibril.data.simulate.scenes import simulate_fibrils

_REST = 6562.8
_ANGSTROM_PER_KM_S = _REST / 299_792.458
# The ranges of optical depth, source function over the continuum, and Doppler width in Angstrom.
_RANGES = ((0.5, 1.5), (0.08, 0.16), (0.25, 0.45))
# The mottling of the background: its standard deviation in intensity, and in velocity in km/s.
_MOTTLING, _FLOWS = 0.04, 1.0


@dataclass(frozen=True)
class SimulatedFibrilScan:
    """
    A simulated scan, and the fibrils that it was made from.

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_fibril_scan
    >>> simulate_fibril_scan(shape=(96, 96)).catalog.colnames
    ['label', 'velocity']
    """

    cube: NDCube
    """The scan, wavelength first. It states its rest wavelength."""
    catalog: QTable
    """The ``label`` of each fibril, and its ``velocity`` halfway along."""
    points: QTable
    """The true centre lines, as in `FibrilScene.points`, with the ``velocity`` at each point."""


def simulate_fibril_scan(
    *,
    shape: tuple[int, int] = (200, 200),
    wavelengths: u.Quantity | None = None,
    layout: Literal["sunspot", "canopy", "separate"] = "separate",
    count: int | None = None,
    max_velocity: u.Quantity = 40 * u.km / u.s,
    velocity_change: u.Quantity = 0 * u.km / u.s,
    noise: float = 0.005,
    rng: Rng = 0,
) -> SimulatedFibrilScan:
    """
    Simulate an H-alpha scan of fibrils with different Doppler shifts, which are clouds over a mottled quiet Sun.

    Parameters
    ----------
    shape, layout, count
        As for `simulate_fibrils`, at 0.1 arcsec a pixel.
    wavelengths : `~astropy.units.Quantity`, optional
        The default is 31, evenly spaced within 1.5 Angstrom of H-alpha in air.
    max_velocity : `~astropy.units.Quantity`, optional
        The velocities are spread evenly between this blueshift and this redshift.
    velocity_change : `~astropy.units.Quantity`, optional
        How much the velocity of each fibril changes from one end to the other.
    noise : `float`, optional
        The standard deviation of the Gaussian noise, divided by the continuum (1000 counts).
    rng : `int` or `numpy.random.Generator`, optional
        The source of the noise and of the fibrils.

    Returns
    -------
    `SimulatedFibrilScan`

    Examples
    --------
    >>> from sunkit_fibril.data import simulate_fibril_scan
    >>> simulate_fibril_scan(shape=(80, 96)).cube.data.shape
    (31, 80, 96)
    """
    check_scan_options(shape, noise)
    fastest = positive_value(max_velocity, u.km / u.s, "max_velocity", allow_zero=True)
    change = positive_value(velocity_change, u.km / u.s, "velocity_change", allow_zero=True)
    angstrom = _REST + np.linspace(-1.5, 1.5, 31) if wavelengths is None else checked_wavelengths(wavelengths)
    generator = np.random.default_rng(rng)
    points = simulate_fibrils(shape=shape, layout=layout, count=count, rng=generator).points
    brightness, flows = (
        simulate_fibrils(shape=shape, layout="separate", count=0, noise=0, texture=_MOTTLING, rng=generator).image.data
        for _ in range(2)
    )
    flows = np.log(flows) * (_FLOWS / _MOTTLING * _ANGSTROM_PER_KM_S)

    labels, owners, sizes = np.unique(np.asarray(points["label"]), return_inverse=True, return_counts=True)
    low, high = np.transpose(_RANGES)
    depth, source, doppler_width = generator.uniform(low, high, (len(labels), 3))[owners].T
    velocity = generator.uniform(-fastest, fastest, len(labels))
    along = (np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners] + 0.5) / sizes[owners]
    points["velocity"] = (velocity[owners] + change * (along - 0.5)) * u.km / u.s
    points.remove_column("contrast")
    layer = _as_layer(points)

    data = np.empty((len(angstrom), *shape), np.float32)
    for plane, offset in zip(data, angstrom - _REST, strict=True):
        own = depth * np.exp(-(((offset - points["velocity"].value * _ANGSTROM_PER_KM_S) / doppler_width) ** 2))
        total, emitted = (
            summed_depth(layer.with_fields(depth=each[layer["row"]]), shape) for each in (own, own * source)
        )
        # Where fibrils overlap, the source function is their mean, weighted by optical depth.
        cloud = -np.expm1(-total) * emitted / np.maximum(total, 1e-20)
        clean = brightness * quiet_h_alpha(offset - flows) * np.exp(-total) + cloud
        plane[:] = CONTINUUM * (clean + noise * generator.standard_normal(shape))
    cube = make_cube(data, angstrom * u.AA, unit=u.ct, rest_wavelength=_REST * u.AA, **scan_pointing())
    return SimulatedFibrilScan(cube, QTable({"label": labels, "velocity": velocity * u.km / u.s}), points)


def _as_layer(points: QTable) -> Curves:
    """Return the fibrils in pixels, cut where they leave the image, with the ``row`` of each point in the table."""
    positions, width = points["x"].value + 1j * points["y"].value, 10 * points["width"].value
    first = (np.diff(points["label"], prepend=-1) != 0) | (np.abs(np.diff(positions, prepend=0)) > width)
    layer = Curves(positions, np.flatnonzero(np.append(first, True)), {"width": width, "row": np.arange(len(width))})
    return layer.select(layer.sizes > 1)
