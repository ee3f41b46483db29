"""The editor's window: its panels and widgets, and how they are redrawn quickly."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.widgets import Button, Slider
from ndcube import NDCube
from numpy.typing import NDArray

from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import values_of
from sunkit_fibril.visualization._axes import empty_figure, with_unit
from sunkit_fibril.visualization._thin import DOUBTFUL_JOIN, grey_limits

if TYPE_CHECKING:
    from sunkit_fibril.fibrils.result import FibrilTracing

# The part of a scan under the image is held in memory, as float32.
_MOST_CUBE_VALUES = 2**29
_SAMPLE_SPECTRA = 20_000
_HELP = """\
click\tselect a fibril
shift+click\tselect several
d, delete\tdelete them
j\tjoin them
x\tsplit where you clicked
a\tdraw: click along a fibril
enter\tadd what you drew
n\tsnap to the ridge, or not
escape\tcancel
u, ctrl+z\tundo
t\tshow the traced image
b\thide or show the curves
w\tsave
○\ta doubtful join"""


class ScanOnGrid:
    """The spectra of a cube at the pixels of an image, each from the cube's nearest pixel."""

    def __init__(self, cube: NDCube, grid: SkyGrid) -> None:
        spectra = unpack_cube(cube)
        self.wavelengths, self.unit = spectra.wavelengths, spectra.unit
        rows, columns = np.indices(grid.shape).reshape(2, -1)
        x, y = np.round(grid.locate(spectra.grid, columns, rows, name="cube", own_name="the tracing"))
        height, width = spectra.grid.shape
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        if not inside.any():
            raise ValueError("cube and the tracing do not overlap; check their pointing and dates.")
        first, last = int(y[inside].min()), int(y[inside].max())
        if (size := (last + 1 - first) * width * len(self.wavelengths)) > _MOST_CUBE_VALUES:
            raise ValueError(
                f"cube has {size:,} values in the rows under the image, and the editor holds {_MOST_CUBE_VALUES:,}. "
                "Slice the cube to fewer wavelengths, or edit a submap of the tracing."
            )
        self._values = spectra.read(slice(first, last + 1))
        self._pixels = np.where(inside, (y - first) * width + x, -1).astype(np.intp).reshape(grid.shape)
        sample = self._values[:, self._pixels.ravel()[inside][:: inside.sum() // _SAMPLE_SPECTRA + 1]]
        self.mean = np.ma.masked_invalid(sample).mean(axis=1).filled(np.nan)
        self.limits = grey_limits(sample, share=0.01)

    def plane(self, index: int) -> NDArray[np.float32]:
        """Return the image at one wavelength."""
        return np.where(self._pixels >= 0, self._values[index][self._pixels], np.nan)

    def spectrum(self, x: float, y: float) -> NDArray[np.float32]:
        """Return the spectrum at a position in the image, which is NaN outside the cube."""
        rows, columns = self._pixels.shape
        pixel = self._pixels[round(y), round(x)] if 0 <= round(y) < rows and 0 <= round(x) < columns else -1
        return self._values[:, pixel] * (1 if pixel >= 0 else np.nan)


class EditorView:
    """
    The figure of an editor. What changes is drawn over a saved picture of what does not.

    The axes count pixels, because sky axes alone would take longer to draw than an edit may.
    """

    def __init__(
        self, tracing: "FibrilTracing", scan: ScanOnGrid | None, buttons: Iterable[str], figure: Figure | None
    ):
        self.figure = empty_figure(figure, (11.5, 7.5)).figure
        self._grid, self._traced, self._scan = tracing.grid, values_of(tracing.image), scan
        self.axes = self.figure.add_axes((0.055, 0.12, 0.615, 0.86), xlabel="Column", ylabel="Row", facecolor="0.2")
        column_step, row_step = np.hypot(*self._grid.pixel_matrix)
        self.image = self.axes.imshow(
            self._traced,
            cmap=colormaps["gray"].with_extremes(bad="0.2"),
            origin="lower",
            aspect=row_step / column_step,
            interpolation="nearest",
            interpolation_stage="data",
        )
        self.image.set_clim(grey_limits(self._traced))
        self.axes.set_autoscale_on(False)
        self.axes.format_coord = self._describe  # type: ignore[method-assign, assignment]
        (self.found,) = self.axes.plot([], [], color="#ff3b30", linewidth=0.9)
        (self.drawn,) = self.axes.plot([], [], color="#2ee66b", linewidth=0.9)
        (self.doubtful,) = self.axes.plot([], [], **DOUBTFUL_JOIN)
        self._curves = [self.found, self.drawn, self.doubtful]
        (self.selected,) = self.axes.plot([], [], color="#ffd500", linewidth=2)
        (self.path,) = self.axes.plot([], [], "o-", color="#00c8ff", linewidth=1, markersize=4)
        keys, meanings = zip(*(line.split("\t") for line in _HELP.splitlines()), strict=True)
        for left, lines, weight in ((0.72, keys, "bold"), (0.805, meanings, "normal")):
            self.figure.text(left, 0.98, "\n".join(lines), va="top", size=9, weight=weight, linespacing=1.3)
        self.status = self.axes.text(0.055, 0.018, "", transform=self.figure.transFigure, size=10, parse_math=False)
        self._changing: list[Artist] = [*self._curves, self.selected, self.path, self.status]

        self.buttons = {
            name: Button(self.figure.add_axes((0.72 + 0.053 * place, 0.63, 0.049, 0.04)), name, hovercolor="0.85")
            for place, name in enumerate(buttons)
        }
        rated = np.isfinite(tracing.catalog["confidence"]).any()
        self.confidence = self._slider(0.56, "Least confidence", 1, valfmt="%.2f") if rated else None
        self.wavelength = None if scan is None else self._add_spectrum(scan)
        self._background = self._under_spectrum = None
        if self.figure.canvas.supports_blit:
            for artist in self._changing:
                artist.set_animated(True)
            self.figure.canvas.mpl_connect("draw_event", self._draw_changing)

    def _slider(self, bottom: float, title: str, top: float, **options: Any) -> Slider:
        axes = self.figure.add_axes((0.725, bottom, 0.19, 0.03))
        axes.set_title(title, loc="left", size=9, pad=2)
        slider = Slider(axes, "", 0, top, valinit=0, initcolor="none", **options)
        slider.drawon = False
        self._changing += [slider.poly, *axes.lines, slider.valtext]
        return slider

    def _add_spectrum(self, scan: ScanOnGrid) -> Slider:
        axes = self.figure.add_axes((0.755, 0.12, 0.23, 0.3), xlabel="Wavelength [Å]")
        axes.plot(scan.wavelengths, scan.mean, "--", color="0.4", label="Mean")
        (self.spectrum,) = axes.plot(scan.wavelengths, scan.mean * np.nan, color="C0", label="Under the pointer")
        self._spectrum_box = axes.bbox
        self.marker = axes.axvline(scan.wavelengths[0], color="C1", linewidth=1, visible=False)
        low, high = scan.limits
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
        axes.set_ylabel(with_unit("Intensity", scan.unit), size=9)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.locator_params(nbins=4)
        axes.tick_params(labelsize=8)
        axes.legend(fontsize=8, ncols=2, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
        self._changing += [self.spectrum, self.marker]
        slider = self._slider(0.485, "Wavelength shown", len(scan.wavelengths) - 1, valstep=1)
        slider.valtext.set_text("")
        return slider

    def _describe(self, x: float, y: float) -> str:
        place = self._grid.to_sky(x, y)
        return f"Solar X {place.real:.2f}, Y {place.imag:.2f} arcsec"

    def show_plane(self, index: int | None) -> None:
        """Show the scan at one wavelength, or else the traced image."""
        if self._scan is None or self.wavelength is None:
            return
        plane = self._traced if index is None else self._scan.plane(index)
        self.image.set_data(plane)
        self.image.set_clim(grey_limits(plane))
        wavelength = self._scan.wavelengths[index or 0]
        self.marker.set(xdata=[wavelength] * 2, visible=index is not None)
        self.wavelength.valtext.set_text("" if index is None else f"{wavelength:.2f} Å")
        self.redraw(image=True)

    def switch_curves(self) -> bool:
        """Hide the curves or show them again, and return whether they are now shown."""
        shown = not self.found.get_visible()
        for artist in (*self._curves, self.selected):
            artist.set_visible(shown)
        self.redraw()
        return shown

    def show_spectrum(self, spectrum: NDArray[np.float32]) -> None:
        """Draw a spectrum. Only its own panel is drawn again, so that it keeps up with the pointer."""
        self.spectrum.set_ydata(spectrum)
        canvas: Any = self.figure.canvas
        if self._background is None:
            canvas.draw_idle()
            return
        canvas.restore_region(self._under_spectrum)
        for artist in (self.spectrum, self.marker):
            self.figure.draw_artist(artist)
        canvas.blit(self._spectrum_box)

    def redraw(self, *, image: bool = False) -> None:
        """Draw the curves, the text and the sliders again, and the image if it has changed."""
        canvas: Any = self.figure.canvas
        if self._background is None:
            canvas.draw_idle()
            return
        canvas.restore_region(self._background)
        if image:
            self.figure.draw_artist(self.image)
        self._draw_changing()
        canvas.blit(self.figure.bbox)

    def _draw_changing(self, event: Any = None) -> None:
        canvas: Any = self.figure.canvas
        if canvas.is_saving():
            self._background = None
            return
        self._background = canvas.copy_from_bbox(self.figure.bbox)
        if self._scan is not None:
            self._under_spectrum = canvas.copy_from_bbox(self._spectrum_box.padded(2))
        for artist in self._changing:
            self.figure.draw_artist(artist)
