"""Plots of line fits, cloud fits, line measures and colour pictures of scans."""

from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sunpy.map import GenericMap

from sunkit_fibril._world.maps import quantity_of
from sunkit_fibril.spectra.lines.status import FitStatus
from sunkit_fibril.visualization._axes import (
    dress_sky_axes,
    plain_axes,
    same_projection,
    show_map,
    sky_axes,
    sky_panels,
    with_unit,
)

if TYPE_CHECKING:
    from sunkit_fibril.spectra.lines.fitted import Curves, FittedMaps
    from sunkit_fibril.spectra.quicklook import QuickLook


def plot_line_maps(maps: list[GenericMap], figure: Figure | None) -> Figure:
    """Draw Maps of one grid side by side under their own names, each with a colour bar."""
    figure, panels = sky_panels(maps[0], len(maps), figure=figure)
    for axes, smap in zip(panels, maps, strict=True):
        show_map(smap, axes, title=quantity_of(smap))
    return figure


def plot_spectrum(
    fit: "FittedMaps", row: int, column: int, observed: Any, curves: "Curves", axes: Axes | None
) -> Figure:
    """Draw one pixel's samples with their errors, its fitted profile, the window and the rest wavelength."""
    figure, panel = plain_axes(axes)
    if observed:
        panel.errorbar(*observed, fmt="k.", label="Observed")
    for (name, curve), style in zip(curves.items(), ("C3-", "C0--"), strict=False):
        panel.plot(*curve, style, label=name)
    panel.axvspan(*fit.window.value, color="0.94", zorder=0, label="Window")
    panel.axvline(fit.rest_wavelength.value, color="0.5", linestyle=":", label="Rest wavelength")
    panel.ticklabel_format(axis="x", useOffset=False)
    panel.locator_params(axis="x", nbins=6)
    panel.set(xlabel="Wavelength [Å]", ylabel=with_unit("Intensity", fit.quiet_intensity.unit))
    panel.set_title(_caption(fit, row, column), fontsize="medium")
    panel.legend(fontsize="small")
    return figure


def _caption(fit: "FittedMaps", row: int, column: int) -> str:
    place = fit.grid.pixel_to_world(column, row)
    heading = f"({place.Tx.value:.2f}, {place.Ty.value:.2f}) arcsec, row {row}, column {column}"
    if status := FitStatus(int(fit.status.data[row, column])):
        return f"{heading}\nNo fit: {', '.join(str(flag.name).lower().replace('_', ' ') for flag in status)}"
    velocity, error = (smap.data[row, column] for smap in (fit.velocity, fit.velocity_error))
    parts = [f"Velocity {velocity:.2f} ± {error:.2f} km/s"]
    for name in fit.main_maps:
        if name != "velocity" and np.isfinite(value := getattr(fit, name).data[row, column]):
            unit = {u.AA: " Å", u.km / u.s: " km/s"}.get(getattr(fit, name).unit, "")
            parts.append(f"{name.replace('_', ' ').replace('doppler', 'Doppler')} {value:.4g}{unit}")
    lines = [", ".join(parts[start : start + 2]) for start in range(0, len(parts), 2)]
    return f"{heading}\n" + ",\n".join(lines)


def plot_quick_look(look: "QuickLook", axes: Axes | None, figure: Figure | None) -> Figure:
    """Draw a colour picture of a scan."""
    figure, panel = sky_axes(
        look.core, axes if axes is not None or figure is None else sky_panels(look.core, figure=figure)[1][0]
    )
    if same_projection(panel, look.core):
        panel.imshow(look.rgb, origin="lower", interpolation="nearest")
    else:
        rows, columns = (np.arange(size + 1) - 0.5 for size in look.core.data.shape)
        panel.pcolormesh(columns, rows, look.rgb, transform=panel.get_transform(look.core.wcs), rasterized=True)
    blue, _, red = look.wavelengths.value - look.wavelengths[1].value
    dress_sky_axes(panel, f"Blue {blue:+.2f} Å, green core, red {red:+.2f} Å")
    return figure
