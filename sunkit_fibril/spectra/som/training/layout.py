"""Lay a lattice out along the principal components of the spectra, and number its nodes by a physical rule."""

import numpy as np

from sunkit_fibril.spectra.som.input import Channels
from sunkit_fibril.spectra.som.lattice import Shape
from sunkit_fibril.spectra.som.scaling import Scaling
from sunkit_fibril.spectra.subsample import thin

# Steps of power iteration: enough to reach a principal component unless the next is nearly as strong.
_POWER_ITERATIONS = 20
_SPECTRA_FOR_COVARIANCE = 4096
_FEWEST_COMPONENTS, _SUBSPACE_ITERATIONS = 7, 3
# A component with less than this share of the variance at which classes would begin to divide it is left out.
_NEGLIGIBLE = 0.1


def guides_of(channels: Channels, scaling: Scaling) -> np.ndarray:
    """Return the changes of the normalised channels that lead along the lattice's two sides."""
    varying = scaling.factor > 0
    # Of unrelated quantities, the first leads along one side, and the second along the other.
    profile, guides, falling = scaling.offset[varying], np.zeros((2, len(varying))), 0.25 ** np.arange(varying.sum())
    guides[:, varying] = falling, np.roll(falling, 1)
    if channels.wavelengths and len(profile) >= 3:
        wavelengths = np.array(channels.wavelengths)[varying]
        line = np.abs(profile - np.interp(wavelengths, wavelengths[[0, -1]], profile[[0, -1]]))
        # Intensity leads, and then the core. Where the cores hardly differ, the Doppler shift decides.
        guides[:, varying] = np.ones(len(profile)), _unit(line - line.mean()) + 0.5 * _unit(-np.gradient(profile))
    return guides


def project(axes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return ``axes @ sample``. That would wake the threads of BLAS, which then spin and take the cores from ours."""
    return np.einsum("...k,kp->...p", axes.astype(np.float32), sample)


def principal_subspace(sample: np.ndarray, varying: np.ndarray, nodes: int) -> np.ndarray | None:
    """Return orthonormal rows that span the principal components that ``nodes`` can resolve; None if that is all."""
    channels = int(varying.sum())
    if channels <= _FEWEST_COMPONENTS:
        return None
    some = thin(sample, _SPECTRA_FOR_COVARIANCE)[varying]
    # Subspace iteration from the smoothest spectra. The nodes span one dimension fewer than their number.
    orders = np.arange(min(channels, max(_FEWEST_COMPONENTS, nodes - 1)))
    axes = np.cos(np.pi * np.outer(orders, np.arange(channels) + 0.5) / channels)
    for _ in range(_SUBSPACE_ITERATIONS):
        columns, stretch = np.linalg.qr(np.vecdot(some[:, None], project(axes, some)).astype(float))
        axes = columns.T
    variances = np.abs(stretch.diagonal()) + 1e-30
    # For normally distributed spectra, classes divide only the components above this level (reverse water-filling).
    level = np.exp(np.max((np.cumsum(np.log(variances)) - 2 * np.log(nodes)) / (orders + 1)))
    count = int(np.max(orders + 1, initial=_FEWEST_COMPONENTS, where=variances > _NEGLIGIBLE * level))
    if count == channels:
        return None
    basis = np.zeros((count, len(sample)))
    basis[:, varying] = axes[:count]
    return basis


def flat_sheet(shape: Shape, sample: np.ndarray, guides: np.ndarray) -> np.ndarray:
    """
    Return nodes spread evenly over a plane through the normalised ``sample``.

    The plane is that of ``guides``, pulled towards the two leading principal components. The components themselves
    would jump from scan to scan, since their signs are free and their order can swap.
    """
    some = thin(sample, _SPECTRA_FOR_COVARIANCE)
    covariance = np.vecdot(some[:, None], some).astype(float) / some.shape[1]
    offsets = []
    for axis in guides:
        for _ in range(_POWER_ITERATIONS):
            axis = _unit(covariance @ axis)
        variance = axis @ covariance @ axis
        covariance -= variance * np.outer(axis, axis)
        offsets.append(np.sqrt(abs(variance)) * axis)
    return _positions(shape).T @ offsets


def orient(shape: Shape, weights: np.ndarray, guides: np.ndarray) -> np.ndarray:
    """Turn and mirror the lattice so that the first guide rises along its longer side and the second across it."""
    along, across = guides @ (weights - weights.mean(axis=0)).T
    along = _unit(along)
    trends = np.array([along, _unit(across - np.sum(across * along) * along)])
    nodes = np.arange(len(weights)).reshape(shape)
    turns = [nodes, nodes.T] if shape[0] == shape[1] else [nodes]
    orders = [turn[::down, ::right].ravel() for turn in turns for down in (1, -1) for right in (1, -1)]
    positions = _positions(shape)
    return weights[max(orders, key=lambda order: np.sum(trends[:, order] * positions))]


def _positions(shape: Shape) -> np.ndarray:
    """Return each node's place along the longer side and across it, with mean 0 and variance 1."""
    places = np.indices(shape, dtype=float).reshape(2, -1)[:: 1 if shape[0] >= shape[1] else -1]
    return np.array([_unit(place - place.mean()) * np.sqrt(len(place)) for place in places])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)
