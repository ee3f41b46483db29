"""Tell fibrils from the mottles that foreshortening draws out along the limb."""

import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._utils.curves import Curves
from sunkit_fibril._world.disk.surface import surface_steps
from sunkit_fibril.fibrils.preprocess import Prepared

# The mean probability asked of a fibril rises with its foreshortening. Both numbers are multiples of the threshold.
_THRESHOLD_SLOPE, _HIGHEST_THRESHOLD = 2.0, 1.6
# No mottle is this many times darker than is typical; filaments are.
_FILAMENT_CONTRAST = 3.5


def foreshortening(prepared: Prepared, curves: Curves) -> NDArray[np.float64]:
    """Return 1 - mu ** 2 for a curve along the limb and 0 for a radial one. The curves are on the working grid."""
    grid, curves = prepared.disk, curves.with_points(prepared.working.to_input(curves.points))
    assert grid is not None
    tangents = curves.tangents()
    normals = np.exp(1j * np.angle([1j, -1] @ grid.pixel_matrix @ [tangents.real, tangents.imag]))
    across = np.hypot(*surface_steps(grid, *curves.xy.T, *grid.pixel_steps(normals)))
    return np.nan_to_num(curves.mean(1 - (grid.megametres_per_arcsec / across) ** 2))


def stretched_mottles(
    prepared: Prepared, curves: Curves, probability: NDArray[np.float32], threshold: float
) -> NDArray[np.bool_]:
    """Return the curves that are below a probability threshold that rises with foreshortening."""
    if not prepared.coarse_disk:
        return np.zeros(len(curves), bool)
    on_working = curves.with_points(prepared.working.from_input(curves.points))
    below_threshold = curves.mean(on_working.at(probability)) < threshold * np.minimum(
        _THRESHOLD_SLOPE * foreshortening(prepared, on_working), _HIGHEST_THRESHOLD
    )
    return below_threshold & (curves.mean(on_working.at(prepared.working.contrast)) < _FILAMENT_CONTRAST)
