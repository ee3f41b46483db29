"""Streamlines of a Map of orientations, and the plot of a direction field."""

from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.visualization.wcsaxes import WCSAxes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.visualization import _thin
from sunkit_fibril.visualization._axes import sky_panels

if TYPE_CHECKING:
    from sunkit_fibril.analysis.direction.result import OrientationField

# Streamlines start at this many places across the view, and take this many steps to each side.
_SEEDS_ACROSS, _STREAMLINE_STEPS = 45, 12


def plot_orientation_field(field: "OrientationField", figure: Figure | None) -> Figure:
    """Draw the bare image beside the streamlines."""
    figure, panels = sky_panels(field.image, 2, figure=figure)
    for panel, title in zip(panels, ("Image", "Direction of the fibrils"), strict=True):
        _thin.show_background(field.image, panel, title=title, dim=panel is panels[1], inside=field.coherence)
    draw_streamlines(panels[1], field.orientation, field.orientation.data)
    return figure


def draw_streamlines(panel: WCSAxes, smap: GenericMap, degrees: NDArray, **style: Any) -> None:
    """Draw short lines along the angles ``degrees``, which lie on the pixels of ``smap``."""
    grid = SkyGrid.from_map(smap)
    spacing, radians = max(grid.shape) / _SEEDS_ACROSS, np.pad(np.radians(degrees), 1, constant_values=np.nan)
    seeds = np.mgrid[0 : grid.shape[1] : spacing, 0 : grid.shape[0] : spacing].reshape(2, -1)
    seeds += np.random.default_rng(0).uniform(0, spacing, seeds.shape)
    # matplotlib's streamplot needs vectors, and an orientation has no sign. Each step takes that of the last.
    sides = []
    for sign in (-1, 1):
        path, heading = [seeds], None
        for _ in range(_STREAMLINE_STEPS):
            x, y = np.nan_to_num(path[-1] + 1.5).clip(0, np.array(radians.shape)[::-1, np.newaxis] - 1).astype(int)
            ahead = np.exp(1j * radians[y, x])
            heading = sign * ahead if heading is None else np.where((ahead * heading.conj()).real < 0, -ahead, ahead)
            path.append(path[-1] + grid.pixel_steps(heading * grid.pixel_size * 1.5 * spacing / _STREAMLINE_STEPS))
        sides.append(path[::sign])
    x, y = np.transpose(sides[0] + sides[1], (1, 2, 0))
    drawn = np.isfinite(x)
    points = _thin.to_panel(smap, panel, x[drawn], y[drawn])
    _thin.draw_curves(panel, points, np.nonzero(drawn)[0], **{"color": "gold", "linewidth": 0.5, **style})
