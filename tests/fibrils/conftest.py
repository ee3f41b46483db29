import astropy.units as u
import numpy as np
import pytest
from scipy.spatial import KDTree

import sunkit_fibril as sf


@pytest.fixture(scope="session")
def scene():
    return sf.data.simulate_fibrils(shape=(200, 232), layout="separate", texture=0.02, rng=3)


@pytest.fixture(scope="session")
def tracing(scene):
    return sf.trace_fibrils(scene.image)


@pytest.fixture(scope="session")
def trace_array():
    """Trace a bare array; the scale is in arcsec a pixel."""

    def trace(data, scale=0.1, **options):
        return sf.trace_fibrils(sf.make_map(data, scale=scale * u.arcsec / u.pix), **options)

    return trace


@pytest.fixture(scope="session")
def ridge():
    """Return the profile, 1 on its crest, of a Gaussian ridge through the points (x, y)."""

    def draw(shape, x, y, fwhm=4.0):
        # A broad ridge needs fewer points, and the search for the nearest is slow if there are many.
        along = np.linspace(0, len(x) - 1, int(min(3000, 12_000 / fwhm)))
        points = np.column_stack([np.interp(along, np.arange(len(x)), axis) for axis in (y, x)])
        distance, _ = KDTree(points).query(np.indices(shape).reshape(2, -1).T, distance_upper_bound=4 * fwhm)
        return np.exp(-4 * np.log(2) * (distance.reshape(shape) / fwhm) ** 2)

    return draw
