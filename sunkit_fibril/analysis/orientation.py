"""An orientation at every pixel, interpolated between fibrils."""

import astropy.units as u
import numpy as np
from matplotlib.colors import Normalize
from numpy.typing import NDArray
from scipy import signal
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import doubled, undoubled
from sunkit_fibril._utils.colours import ORIENTATION
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.align import align_map
from sunkit_fibril._world.disk.surface import radial_distance
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.analysis._lookup import degrees_of, require_sky_angles

_SMOOTHING_ARCSEC, _SMOOTHING_PIXELS = 0.5, 3
# In smoothing lengths: how far the weight of a fibril extends, and where its confidence is halved and its angle ends.
_REACH, _HALF_CONFIDENCE, _FURTHEST = 20, 3, 4
# Neighbouring fibrils differ by this many degrees anyway, so a smaller error earns no more weight.
_SCATTER_DEGREES = 3.0


@accepts_planes
def dense_orientation(
    orientation: GenericMap, *, error: GenericMap | None = None, smoothing: u.Quantity | None = None
) -> tuple[GenericMap, GenericMap]:
    """
    Interpolate the orientation between fibrils, as a constraint for field extrapolations.

    Where few fibrils can be traced, as on a full disk, `~sunkit_fibril.orientation_field` is better.

    Each pixel gets the axial mean of the fibrils around it, weighted by ``(1 + (r / smoothing)**2)**-2.5``
    for their distance ``r`` on the sky.

    Parameters
    ----------
    orientation : `~sunpy.map.GenericMap`
        Angles on one-pixel-wide lines, and NaN elsewhere: ``tracing.orientation``.
    error : `~sunpy.map.GenericMap`, optional
        ``tracing.orientation_error``, to give uncertain pixels less weight.
    smoothing : `~astropy.units.Quantity`, optional
        The distance over which fibrils are averaged. By default it is 0.5 arcsec, or 3 pixels if that is more.

    Returns
    -------
    orientation : `~sunpy.map.GenericMap`
        In [0, 180) deg. NaN off the limb, and over 4 smoothing lengths from a long fibril, or less from a short one.
    confidence : `~sunpy.map.GenericMap`
        From 0 to 1, and highest where fibrils are near and agree with each other. It is a weight, not a probability.

    Examples
    --------
    >>> import numpy as np
    >>> from sunkit_fibril.data import simulate_fibrils
    >>> dense, confidence = dense_orientation(simulate_fibrils(shape=(128, 128)).orientation)
    >>> bool(np.isfinite(dense.data).mean() > 0.5)
    True
    """
    require_sky_angles(orientation)
    angles = degrees_of(orientation, "orientation")
    grid = SkyGrid.from_map(orientation, name="orientation")
    if smoothing is None:
        length = max(_SMOOTHING_ARCSEC, _SMOOTHING_PIXELS * grid.pixel_size)
    elif (length := positive_value(smoothing, u.arcsec, "smoothing")) < grid.pixel_size / 2:
        raise ValueError(f"smoothing is {smoothing}, under half a pixel of {grid.pixel_size:.3g} arcsec; give more.")
    where = np.isfinite(angles)
    weights = _pixel_lengths(angles[where], grid) / length
    if error is not None:
        errors = degrees_of(align_map(error, orientation, order=0, name="error", target_name="orientation"), "error")
        weights *= np.nan_to_num(1 / (1 + (errors[where] / _SCATTER_DEGREES) ** 2))
    kernel, radius = _kernel(grid, length).astype(np.float32), radial_distance(grid)

    def spread(values: NDArray[np.float64]) -> NDArray[np.float32]:
        image = np.zeros(grid.shape, np.float32)
        image[where] = values
        return signal.fftconvolve(image, kernel, "same")

    vectors, total = weights * doubled(angles[where].astype(float)), spread(weights)
    total[(total <= _weight_at(_FURTHEST)) | (False if radius is None else radius > 1)] = np.nan
    mean = (spread(vectors.real) + 1j * spread(vectors.imag)) * (1 / total)
    nearness = total / (total + _weight_at(_HALF_CONFIDENCE))
    dense, confidence = undoubled(mean), np.fmax(np.minimum(np.abs(mean), 1) * nearness, 0)
    provenance = {"SMOOTH": length, "WEIGHTED": error is not None}
    return (
        grid.to_map(
            dense,
            name="Dense orientation",
            kind=MapKind.ORIENTATION,
            unit=u.deg,
            cmap=ORIENTATION,
            norm=Normalize(0, 180),
            provenance=provenance,
        ),
        grid.to_map(
            confidence, name="Confidence", unit=u.one, cmap="cividis", norm=Normalize(0, 1), provenance=provenance
        ),
    )


def _weight_at(distance: float) -> float:
    """Return the total weight of a long, straight fibril that is so many smoothing lengths away."""
    return 4 / 3 / (1 + distance**2) ** 2


def _pixel_lengths(angles: NDArray[np.floating], grid: SkyGrid) -> NDArray[np.float64]:
    """Return the arcsec of line that each pixel of a thin line stands for, which is more along a diagonal."""
    radians = np.radians(angles)
    return 1 / np.abs(grid.pixel_steps(np.cos(radians) + 1j * np.sin(radians))).max(axis=0)


def _kernel(grid: SkyGrid, length: float) -> NDArray[np.float64]:
    reach = np.ceil(_REACH * length * np.linalg.norm(np.linalg.inv(grid.pixel_matrix), axis=1))
    columns, rows = np.minimum(reach, grid.shape[::-1]).astype(int)
    y, x = np.mgrid[-rows : rows + 1, -columns : columns + 1]
    squared = (np.tensordot(grid.pixel_matrix / length, [x, y], axes=1) ** 2).sum(axis=0)
    return np.where(squared <= _REACH**2, (1 + squared) ** -2.5, 0)
