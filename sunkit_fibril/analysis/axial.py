"""Statistics of orientations, for which 0 and 180 degrees are the same."""

from typing import TypeAlias

import astropy.units as u
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import doubled, undoubled
from sunkit_fibril._world.planes import as_map
from sunkit_fibril.analysis._lookup import degrees_of
from sunkit_fibril.analysis._points import lengths_of
from sunkit_fibril.analysis.direction.result import OrientationField
from sunkit_fibril.fibrils.result import FibrilTracing

Angles: TypeAlias = FibrilTracing | OrientationField | GenericMap | u.Quantity

# A mean vector shorter than this is rounding error.
_NO_DIRECTION = 1e-6


def axial_mean(angles: Angles, *, weights: ArrayLike | None = None) -> u.Quantity:
    """
    Return the axial mean of orientations, for which 0 and 180 deg are the same.

    Parameters
    ----------
    angles : `~sunkit_fibril.FibrilTracing`, `~sunkit_fibril.OrientationField`, Map or `~astropy.units.Quantity`
        In a tracing, each fibril is weighted by its length. Prefer the tracing to its Map of orientations, in which
        a diagonal fibril has fewer pixels than a horizontal one. NaN values are left out.
    weights : array-like, optional
        One for each point of a tracing, pixel of a Map, or angle.

    Returns
    -------
    `~astropy.units.Quantity`
        In [0, 180) deg; NaN if there are no angles, or if they cancel.

    Examples
    --------
    >>> import astropy.units as u
    >>> axial_mean([170, 30] * u.deg)
    <Quantity 10. deg>
    """
    return mean_and_dispersion(_mean_vector(angles, weights))[0] * u.deg


def axial_dispersion(angles: Angles, *, weights: ArrayLike | None = None) -> u.Quantity:
    """
    Return the circular standard deviation of orientations.

    It is ``sqrt(-2 ln R) / 2`` for the mean ``R`` of unit vectors at twice the angles. That is the ordinary
    standard deviation for a narrow spread, and grows without bound as the angles become isotropic.

    Parameters
    ----------
    angles, weights
        As for `axial_mean`.

    Returns
    -------
    `~astropy.units.Quantity`
        In deg; NaN if there are no angles.

    Examples
    --------
    >>> import astropy.units as u
    >>> axial_dispersion([178, 2] * u.deg).round(1)
    <Quantity 2. deg>
    """
    return mean_and_dispersion(_mean_vector(angles, weights))[1] * u.deg


def mean_and_dispersion(vector: ArrayLike) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return both in degrees, from a mean of `doubled` angles."""
    length = np.minimum(np.abs(vector), 1)
    with np.errstate(divide="ignore"):
        dispersion = np.degrees(np.sqrt(2 * np.log(1 / length))) / 2
    return np.where(length > _NO_DIRECTION, undoubled(vector), np.nan), dispersion


def weighted_angles(angles: Angles, weights: ArrayLike | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the valid angles in degrees, and their weights."""
    own: NDArray[np.float64] | float = 1.0
    angles = angles.orientation if isinstance(angles, OrientationField) else as_map(angles, "angles")
    if isinstance(angles, FibrilTracing):
        degrees, own = angles.points["orientation"].to_value(u.deg), lengths_of(angles.points)
    elif isinstance(angles, GenericMap):
        degrees = degrees_of(angles, "angles")
    elif isinstance(angles, u.Quantity) and angles.unit.is_equivalent(u.deg):
        degrees = np.asarray(angles.to_value(u.deg))
    else:
        raise TypeError(f"angles is {type(angles).__name__} with no angular unit; give a tracing, a Map or a Quantity.")
    given = np.ones(degrees.shape) if weights is None else np.asarray(weights, dtype=float)
    if given.shape != degrees.shape or np.any(given < 0):
        raise ValueError(f"weights has shape {given.shape}; give {degrees.shape} values, none of them negative.")
    given = given * own
    valid = np.isfinite(degrees) & np.isfinite(given)
    return degrees[valid].astype(float), given[valid]


def _mean_vector(angles: Angles, weights: ArrayLike | None) -> complex:
    degrees, shares = weighted_angles(angles, weights)
    return complex(np.average(doubled(degrees), weights=shares) if shares.any() else np.nan)
