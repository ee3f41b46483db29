"""Plots of shear, fields, orientations and profiles. Each returns its figure."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from ndcube import NDCube
from numpy.typing import ArrayLike, NDArray
from sunpy.map import GenericMap

from sunkit_fibril._utils.colours import SHEAR
from sunkit_fibril._world.align import require_overlap
from sunkit_fibril._world.cuts import slice_axes
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril._world.planes import accepts_planes
from sunkit_fibril.analysis._lookup import degrees_of, gauss_per_unit, interpolate, map_of
from sunkit_fibril.analysis.axial import Angles, axial_dispersion, axial_mean, weighted_angles
from sunkit_fibril.analysis.direction.result import OrientationField
from sunkit_fibril.visualization import _thin
from sunkit_fibril.visualization._axes import (
    add_colour_bar,
    labelled_colour_bar,
    plain_axes,
    show_map,
    sky_axes,
    sky_panels,
    with_unit,
)
from sunkit_fibril.visualization._streamlines import draw_streamlines

__all__ = [
    "plot_dense_orientation",
    "plot_fibril_spectra",
    "plot_field",
    "plot_profile",
    "plot_rose",
    "plot_shear",
    "plot_streamlines",
]

_ARROWS_ACROSS = 26
_PIXELS_ACROSS_FOR_LIMITS = 1000
# A Map with values on more than this share of its pixels is drawn as an image, not as dots.
_DENSE = 0.3


@accepts_planes
def plot_shear(shear: GenericMap, *, image: GenericMap | None = None, axes: Axes | None = None) -> Figure:
    """
    Map the shear angle.

    Parameters
    ----------
    shear : `~sunpy.map.GenericMap`
        From `~sunkit_fibril.shear_angle`.
    image : `~sunpy.map.GenericMap`, optional
        Shown in grey underneath.
    axes : `~astropy.visualization.wcsaxes.WCSAxes`, optional
        Where to draw.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> scene = sf.data.simulate_fibrils(shape=(96, 96))
    >>> plt.close(plot_shear(sf.shear_angle(scene.orientation, *scene.magnetic_field()[:2]), image=scene.image))
    """
    angles = degrees_of(shear, "shear")
    figure, panel = sky_axes(shear, axes)
    colours = ScalarMappable(Normalize(-90, 90), SHEAR)
    _thin.show_ground(shear, image, panel, title="Shear")
    if np.isfinite(angles).mean() > _DENSE:
        show_map(shear, panel, title="Shear", bar=False, cmap=SHEAR.with_extremes(bad="none"), norm=colours.norm)
    else:
        _thin.draw_pixels(panel, shear, angles, colours)
    add_colour_bar(colours, panel, "Fibril minus field [deg]", ticks=np.arange(-90, 91, 45))
    return figure


@accepts_planes
def plot_field(b_west: GenericMap, b_north: GenericMap, b_los: GenericMap, *, axes: Axes | None = None) -> Figure:
    """
    Draw the direction of a transverse field as arrows over the line-of-sight magnetogram.

    Parameters
    ----------
    b_west, b_north : `~sunpy.map.GenericMap`
        As for `~sunkit_fibril.shear_angle`, such as from `~sunkit_fibril.analysis.potential_field`.
    b_los : `~sunpy.map.GenericMap`
        The magnetogram.
    axes : `~astropy.visualization.wcsaxes.WCSAxes`, optional
        Where to draw.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sunkit_fibril.data import simulate_fibrils
    >>> plt.close(plot_field(*simulate_fibrils(shape=(96, 96)).magnetic_field()))
    """
    grid, components = SkyGrid.from_map(b_los, name="b_los"), []
    x, y = _arrow_pixels(grid)
    for name, smap in (("b_west", b_west), ("b_north", b_north)):
        scale = gauss_per_unit(smap, name)
        require_overlap(grid, smap, name="b_los", other_name=name)
        pixels = grid.locate(smap, x, y, name=name, own_name="b_los")
        components.append(interpolate(smap, *pixels, "linear").value * scale)
    field = components[0] + 1j * components[1]
    figure, panel = sky_axes(b_los, axes)
    step = max(grid.shape) // _PIXELS_ACROSS_FOR_LIMITS + 1
    norm = CenteredNorm(0, np.nanpercentile(np.abs(values_of(b_los, np.s_[::step, ::step])), 99.5))
    show_map(b_los, panel, title="Magnetic field", label="Line of sight", cmap="RdBu_r", norm=norm)
    _draw_directions(panel, b_los, np.where(field != 0, np.angle(field), np.nan), headwidth=4)
    return figure


@accepts_planes
def plot_dense_orientation(orientation: GenericMap, confidence: GenericMap) -> Figure:
    """
    Show the two Maps of `~sunkit_fibril.analysis.dense_orientation`, with strokes along the orientation.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sunkit_fibril.analysis import dense_orientation
    >>> from sunkit_fibril.data import simulate_fibrils
    >>> plt.close(plot_dense_orientation(*dense_orientation(simulate_fibrils(shape=(96, 96)).orientation)))
    """
    angles, grid = degrees_of(orientation, "orientation"), SkyGrid.from_map(orientation, name="orientation")
    x, y = _arrow_pixels(grid)
    figure, panels = sky_panels(orientation, 2)
    colours = show_map(orientation, panels[0], title="Dense orientation", bar=False)
    add_colour_bar(colours, panels[0], f"Angle from {grid.zero_angle} [deg]", ticks=np.arange(0, 181, 45))
    _draw_directions(panels[0], orientation, np.radians(angles[y, x]), headwidth=1, headlength=0, headaxislength=0)
    show_map(confidence, panels[1], title="Confidence")
    return figure


@accepts_planes
def plot_streamlines(
    field: OrientationField | GenericMap, *, image: GenericMap | None = None, axes: Axes | None = None, **style: Any
) -> Figure:
    """
    Draw short streamlines of a direction field over its image.

    Parameters
    ----------
    field : `~sunkit_fibril.OrientationField` or `~sunpy.map.GenericMap`
        The field, or a Map of orientations, such as a submap of it.
    image : `~sunpy.map.GenericMap`, optional
        Shown in grey underneath. By default it is the field's own, unless ``axes`` already shows something.
    axes : `~astropy.visualization.wcsaxes.WCSAxes`, optional
        Where to draw.
    **style
        For the lines: ``color``, ``linewidth`` and so on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> plt.close(plot_streamlines(sf.orientation_field(sf.data.simulate_fibrils(shape=(96, 96)).image)))
    """
    smap = map_of(field)
    angles = degrees_of(smap, "field")
    figure, panel = sky_axes(smap, axes)
    if image is None and isinstance(field, OrientationField) and not panel.has_data():
        image = field.image
    _thin.show_ground(smap, image, panel, title="Direction of the fibrils")
    draw_streamlines(panel, smap, angles, **style)
    return figure


def plot_rose(angles: Angles, *, weights: ArrayLike | None = None, bins: int = 18, axes: Axes | None = None) -> Figure:
    """
    Draw a rose diagram of orientations, as on the sky, with their axial mean.

    The area of a sector, not its length, is proportional to the fraction of the angles that fall in its bin.

    Parameters
    ----------
    angles, weights
        As for `~sunkit_fibril.analysis.axial_mean`.
    bins : int, optional
        The number of bins in 180 deg. The first is centred on 0.
    axes : `~matplotlib.projections.polar.PolarAxes`, optional
        Where to draw.

    Examples
    --------
    >>> import astropy.units as u
    >>> import matplotlib.pyplot as plt
    >>> plt.close(plot_rose([10, 20, 25, 170] * u.deg))
    """
    degrees, amounts = weighted_angles(angles, weights)
    if axes is not None and axes.name != "polar":
        raise TypeError(f"axes is {axes.name}; make it with figure.add_subplot(projection='polar'), or leave it out.")
    width = 180 / bins
    shares = np.histogram((degrees + width / 2) % 180, bins, (0, 180), weights=amounts)[0] / (amounts.sum() or 1)
    figure, panel = plain_axes(axes, projection="polar")
    radii = np.sqrt(100 * shares)
    panel.bar(
        np.radians(np.arange(2 * bins) * width),
        np.tile(radii, 2),
        np.radians(width),
        color="#8fbfe0",
        edgecolor="white",
        zorder=2,
    )
    rings = np.array([1, 2, 5, 10, 20, 50, 100])
    rings = rings[rings <= max(1.1 * radii.max() ** 2, 1)][-3:]
    panel.set_rgrids(np.sqrt(rings), [f"{ring}%" for ring in rings], angle=np.argmin(radii) * width, fontsize="small")
    panel.set_thetagrids(range(0, 360, 45), ["W", "45°", "N", "135°", "E", "", "S", ""])
    panel.set(ylim=(0, 1.08 * max(radii.max(), 1)), axisbelow=False)
    panel.grid(alpha=0.5)
    mean, dispersion = axial_mean(degrees * u.deg, weights=amounts), axial_dispersion(degrees * u.deg, weights=amounts)
    if np.isfinite(mean):
        panel.plot(mean.to_value(u.rad) + np.array([0, np.pi]), [panel.get_rmax()] * 2, color="black", linewidth=1.2)
        panel.set_title(f"Mean {mean.value:.1f}°, dispersion {dispersion.value:.1f}°", fontsize="medium")
    return figure


def plot_profile(profile: QTable, *, axes: Axes | None = None) -> Figure:
    """
    Plot the values from `~sunkit_fibril.analysis.sample_map` against arc length, a line for each fibril.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(96, 96)).image
    >>> plt.close(plot_profile(sf.analysis.sample_map(sf.trace_fibrils(image, method="threshold"), image, 1)))
    """
    figure, panel = plain_axes(axes)
    labels = np.asarray(profile["label"])
    points = np.array([profile["distance"].to_value(u.arcsec), profile["value"].value])
    single = len(np.unique(labels)) == 1
    style = {"label": f"Fibril {labels[0]}" if labels[0] else "Path"} if single else {"linewidth": 0.6, "alpha": 0.6}
    panel.plot(*np.insert(points, np.flatnonzero(np.diff(labels)) + 1, np.nan, axis=1), **style)
    panel.set_xlabel("Distance along the fibril [arcsec]")
    panel.set_ylabel(with_unit(profile.meta.get("quantity", "Value"), profile["value"].unit), parse_math=False)
    if single:
        panel.legend(frameon=False)
    return figure


def plot_fibril_spectra(spectra: NDCube, *, contrast: bool = True, axes: Axes | None = None) -> Figure:
    """
    Show the result of `~sunkit_fibril.analysis.sample_cube`, wavelength against distance along the fibril.

    Parameters
    ----------
    spectra : `~ndcube.NDCube`
        The spectra along one fibril.
    contrast : bool, optional
        Show ``(I - I0) / I0``, where ``I0`` is the mean profile of the fibril's surroundings. The line itself is far
        deeper than any fibril, and would hide it. With `False`, or if ``I0`` is not above zero, show the intensity.
    axes : `~matplotlib.axes.Axes`, optional
        Where to draw.

    Examples
    --------
    >>> import astropy.units as u
    >>> import matplotlib.pyplot as plt
    >>> import sunkit_fibril as sf
    >>> image = sf.data.simulate_fibrils(shape=(96, 96)).image
    >>> cube = sf.make_cube([image, image * 0.5, image], [6562, 6563, 6564] * u.AA)
    >>> plt.close(plot_fibril_spectra(sf.analysis.sample_cube(sf.trace_fibrils(image, method="threshold"), cube, 1)))
    """
    metres, distances = slice_axes(spectra, "spectra")
    figure, panel = plain_axes(axes)
    wavelengths = u.Quantity(metres, spectra.wcs.low_level_wcs.world_axis_units[0]).to_value(u.AA)
    values, label, norm = spectra.data, with_unit("Intensity", spectra.unit), None
    background = np.asarray(spectra.meta.get("background", np.nan))
    if contrast and background.shape == wavelengths.shape and np.isfinite(background).any():
        values, label, norm = values / background - 1, "Contrast, (I - I₀) / I₀", CenteredNorm()
    mesh = panel.pcolormesh(wavelengths, distances, values, cmap="gray", norm=norm, rasterized=True)
    panel.set(xlabel="Wavelength [Å]", ylabel="Distance along the fibril [arcsec]")
    panel.ticklabel_format(useOffset=False)
    panel.locator_params(axis="x", nbins=5)
    panel.set_title(f"Fibril {number}" if (number := spectra.meta["label"]) else "Path", fontsize="medium")
    labelled_colour_bar(mesh, panel, label)
    return figure


def _arrow_pixels(grid: SkyGrid) -> NDArray[np.intp]:
    """Return the columns and the rows at which arrows are drawn."""
    stride = max(max(grid.shape) // _ARROWS_ACROSS, 1)
    return np.mgrid[stride // 2 : grid.shape[0] : stride, stride // 2 : grid.shape[1] : stride].reshape(2, -1)[::-1]


def _draw_directions(axes: Axes, smap: GenericMap, radians: NDArray[np.floating], **style: Any) -> None:
    """Draw arrows of one length at `_arrow_pixels`. Their angles are those on the sky, not those on the page."""
    grid, valid = SkyGrid.from_map(smap), np.isfinite(radians)
    x, y = _arrow_pixels(grid)[:, valid]
    steps = grid.pixel_steps(0.75 * max(grid.shape) / _ARROWS_ACROSS * grid.pixel_size * np.exp(1j * radians[valid]))
    tails, heads = (_thin.to_panel(smap, axes, *((x, y) + side * steps)) for side in (-0.5, 0.5))
    limits = axes.axis()
    if valid.any():
        axes.quiver(*tails, *(heads - tails), angles="xy", scale_units="xy", scale=1, width=0.003, **style)
    axes.axis(limits)
