"""Read an image between its pixels. Positions and steps are x + 1j * y, in pixels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sunkit_fibril._utils.bilinear import bilinear
from sunkit_fibril._utils.kernels import kernel

Points = NDArray[np.complex128]


def sample_across(
    image: NDArray[np.floating], points: NDArray, steps: NDArray, offsets: ArrayLike, *, extend: bool = False
) -> NDArray[np.float64]:
    """
    Return the image at ``offsets`` times the step from each point, with one row a point.

    Off the image the values are NaN or, with ``extend``, those at its edge.
    """
    offsets = np.array(offsets, float)
    profiles = np.empty((len(points), len(offsets)))
    _fill_profiles(image, np.array(points, complex), np.array(steps, complex), offsets, extend, profiles)
    return profiles


@kernel
def _fill_profiles(
    image: NDArray[np.floating], points: Points, steps: Points, offsets: NDArray, extend: bool, profiles: NDArray
) -> None:
    for point in range(len(points)):
        for sample in range(len(offsets)):
            x = points[point].real + offsets[sample] * steps[point].real
            y = points[point].imag + offsets[sample] * steps[point].imag
            if extend:
                x, y = min(max(x, 0.0), image.shape[1] - 1.0), min(max(y, 0.0), image.shape[0] - 1.0)
            profiles[point, sample] = bilinear(image, x, y, 0.0)


def dips(image: NDArray[np.floating], points: Points, tangents: Points, width: NDArray) -> NDArray[np.float64]:
    """Return how far the image at each point lies above each of its two flanks, for a FWHM in pixels."""
    profiles = sample_across(image, points, 1j * tangents * (0.75 * width + 0.5), [0, -1, 1], extend=True).T
    return profiles[0] - profiles[1:]
