"""Draw one-pixel lines so that they stay visible however large the image is."""

from typing import Any

import numpy as np
from astropy.visualization.wcsaxes import WCSAxes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage
from numpy.typing import NDArray
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._world.fill import Fill
from sunkit_fibril._world.maps import missing_pixels
from sunkit_fibril.visualization._axes import dress_sky_axes, same_projection, show_map

_PIXELS_FOR_LIMITS = 100_000
#: The style of the ring that marks a doubtful join.
DOUBTFUL_JOIN: dict[str, Any] = {"linestyle": "", "marker": "o", "fillstyle": "none", "color": "#00e5ff"}


def show_background(
    image: GenericMap, axes: WCSAxes, *, title: str, dim: bool, inside: GenericMap | None = None
) -> None:
    """Draw an image in grey, to suit the pixels where ``inside`` has values; ``dim`` lets coloured lines stand out."""
    step = int(np.sqrt(image.data.size / _PIXELS_FOR_LIMITS)) + 1
    missing = missing_pixels(image) | (False if inside is None else missing_pixels(inside))
    low, high = grey_limits(np.asarray(image.data)[::step, ::step][~missing[::step, ::step]])
    top = low + (high - low) * (1.7 if dim else 1)
    show_map(image, axes, title=title, bar=False, cmap="gray", vmin=low, vmax=top)


def grey_limits(values: NDArray, share: float = 0.2) -> tuple[float, float]:
    """Return the range of the finite values, less fill and ``share`` percent of the rest at each end."""
    sample = values.ravel()[:: values.size // _PIXELS_FOR_LIMITS | 1].astype(float)
    sample = sample[np.isfinite(sample)]
    sample = sample[~Fill.find(sample, sample).holds(sample)]
    low, high = np.percentile(sample, [share, 100 - share]) if sample.size else (0.0, 1.0)
    return low, high


def show_ground(smap: GenericMap, image: GenericMap | None, axes: WCSAxes, *, title: str) -> None:
    """Prepare a panel for the pixels of ``smap``: with ``image``, with what it already shows, or in dark grey."""
    if not axes.has_data():
        corners = to_panel(smap, axes, *(np.array([[0, 0, 1, 1], [0, 1, 0, 1]]).T * smap.data.shape[::-1] - 0.5).T)
        axes.set(xlim=(corners[0].min(), corners[0].max()), ylim=(corners[1].min(), corners[1].max()), facecolor="0.3")
        dress_sky_axes(axes, title)
    if image is not None:
        show_background(image, axes, title=title, dim=True)


def to_panel(smap: GenericMap, axes: WCSAxes, x: NDArray, y: NDArray) -> NDArray[np.float64]:
    """Return the panel's own (x, y) for pixels of a Map."""
    pixels = np.column_stack([x, y]).astype(float)
    if len(pixels) == 0 or same_projection(axes, smap):
        return pixels.T
    return (axes.get_transform(smap.wcs) - axes.transData).transform(pixels).T


def line_width(axes: WCSAxes) -> float:
    """Return about a pixel and a half of the image, in points, but never too fine to print."""
    points_per_pixel = axes.bbox.width / axes.figure.dpi * 72 / np.ptp(axes.get_xlim())
    return float(np.clip(1.5 * points_per_pixel, 0.6, 1.5))


def draw_curves(axes: WCSAxes, points: NDArray, labels: NDArray, **style: Any) -> None:
    """Join the (x, y) ``points`` that follow each other under one label."""
    broken = np.insert(points, np.flatnonzero(np.diff(labels)) + 1, np.nan, axis=1)
    axes.plot(*broken, scalex=False, scaley=False, **{"linewidth": line_width(axes), **style})


def draw_coloured_curves(
    axes: WCSAxes, points: NDArray, labels: NDArray, values: NDArray, colours: ScalarMappable
) -> None:
    """Draw as `draw_curves` does, in the colour of each point's value."""
    starts = np.flatnonzero((np.diff(labels) == 0) & np.isfinite(values[:-1]))
    segments = list(points.T[np.add.outer(starts, [0, 1])])
    lines = LineCollection(
        segments, colors=colours.to_rgba(values[starts]), linewidths=line_width(axes), capstyle="round"
    )
    axes.add_collection(lines, autolim=False)


def draw_pixels(axes: WCSAxes, smap: GenericMap, values: NDArray, colours: ScalarMappable) -> None:
    """Draw a dot for each finite one of ``values``, an image on the grid of ``smap``."""
    y, x = np.nonzero(np.isfinite(values))
    limits, size = axes.axis(), (1.3 * line_width(axes)) ** 2
    style = {"marker": "s", "linewidths": 0, "rasterized": True}
    axes.scatter(*to_panel(smap, axes, x, y), s=size, c=colours.to_rgba(values[y, x]), **style)
    axes.axis(limits)


class PeakImage(AxesImage):
    """An image that, when shrunk, shows the largest value under each dot of the screen instead of the mean."""

    def __init__(self, axes: WCSAxes, data: NDArray[np.floating], **style: Any) -> None:
        super().__init__(axes, origin="lower", interpolation="nearest", interpolation_stage="data", **style)
        self._full = np.where(np.isfinite(data), data, -np.inf)
        self.set_data(data)
        axes.add_image(self)
        self.set_extent(self.get_extent())

    def draw(self, renderer: RendererBase) -> None:
        """Widen the peaks to suit the present zoom and resolution, and draw."""
        dots = np.array(self.axes.bbox.size) * renderer.get_image_magnification()
        sizes = np.ceil(np.abs(self.axes.viewLim.size) / dots - 0.05).clip(1).astype(int)
        self.set_data(ndimage.maximum_filter(self._full, sizes[::-1]))
        super().draw(renderer)
