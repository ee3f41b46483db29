"""The classes that a self-organizing map gives to the pixels of one scan."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.table import QTable
from matplotlib.colors import Normalize
from ndcube import NDCube
from scipy import ndimage
from sunpy.map import GenericMap

from sunkit_fibril._utils.colours import MASK
from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.align import align_map
from sunkit_fibril._world.cuts import class_channel_wcs
from sunkit_fibril._world.image import unpack_map
from sunkit_fibril._world.maps import quantity_of
from sunkit_fibril.spectra.lines.maps import check_line_result
from sunkit_fibril.spectra.som.input import SPECTRA
from sunkit_fibril.spectra.som.lattice import lattice_style
from sunkit_fibril.spectra.som.model import Classes, Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sunkit_fibril.spectra.lines.cloud.fit import CloudFit
    from sunkit_fibril.spectra.lines.fit import LineFit
    from sunkit_fibril.spectra.lines.measures.measure import LineMeasures


class ClassMaps(Result):
    """The classes of one scan as Maps, tables and plots."""

    def __init__(self, model: Model, classes: Classes) -> None:
        self._model, self._classes, self._shape, options = model, classes, model.shape, model.options
        self._provenance = {
            "SOMID": model.fingerprint,
            "SOMROWS": self._shape[0],
            "SOMCOLS": self._shape[1],
            "SOMINPUT": classes.channels.kind,
            "SOMMETH": options.method,
            "SOMEPOCH": options.epoch_count,
            "SOMTRAIN": options.training_size,
            "SOMSIGMA": options.sigma_0,
            "SOMTAU0": options.tau_0,
            "SOMETA": options.eta_0,
            "SOMTAUN": options.tau_n,
            "SOMSEED": options.rng if options.method == "online" else None,
            "FILLPIX": classes.fill_pixels,
            "SOMGAIN": self.brightness if classes.channels.kind == SPECTRA else None,
        }

    def __getstate__(self) -> dict[str, Any]:
        # Astropy 7 cannot pickle a spectral WCS that has been used, and these two are quickly made again.
        return {name: value for name, value in vars(self).items() if name not in ("profiles", "scatter")}

    @cached_property
    def labels(self) -> GenericMap:
        """The Map of classes, from 1; 0 where there is no valid spectrum. Similar classes get similar colours."""
        return self._to_map(self._classes.labels, "SOM class", None, *lattice_style(self._shape))

    @cached_property
    def distance(self) -> GenericMap:
        """The Map of each normalised spectrum's Euclidean distance to its node. Unusual spectra lie far from all."""
        distance = self._classes.distance
        some = distance[np.isfinite(distance)][:: max(1, distance.size // 100_000)]
        norm = Normalize(0, float(np.quantile(some, 0.999)) or 1.0)
        return self._to_map(distance, "Distance to the winning node", "", "magma", norm)

    @cached_property
    def profiles(self) -> NDCube:
        """The mean spectrum of each class, as (class, wavelength) in the cube's unit; NaN for an empty class."""
        return self._to_cube(self._classes.means)

    @cached_property
    def scatter(self) -> NDCube:
        """The standard deviation of each class's spectra about `profiles`."""
        return self._to_cube(self._classes.scatter)

    @property
    def quantization_error(self) -> float:
        """The mean of `distance`."""
        return float(np.nanmean(self._classes.distance, dtype=float))

    @property
    def topographic_error(self) -> float:
        """The fraction of spectra whose two nearest nodes are not neighbours on the lattice, even diagonally."""
        return self._classes.topographic_error

    @property
    def brightness(self) -> Any:
        """The factor for exposure and sky transparency that was divided out; for Maps, an array with one for each."""
        gains = self._classes.gains
        return float(gains[0]) if self._classes.channels.kind == SPECTRA else gains.copy()

    def mask(self, classes: Any) -> GenericMap:
        """
        Return a Map that is 1 in some classes and 0 elsewhere.

        Parameters
        ----------
        classes : `int` or `list` of `int`
            One class, or several to join.

        Returns
        -------
        `~sunpy.map.GenericMap`
        """
        count = len(self._classes.means)
        chosen = np.array(list(classes) if np.iterable(classes) else [classes], dtype=object)
        if not len(chosen) or not all(isinstance(label, int | np.integer) and 1 <= label <= count for label in chosen):
            raise ValueError(f"classes={classes!r} does not name classes. Give whole numbers from 1 to {count}.")
        name = f"Class{'es' * (len(chosen) > 1)} {', '.join(map(str, chosen))}"
        return self._to_map(np.isin(self._classes.labels, chosen.astype(int)), name, None, MASK, Normalize(0, 1))

    def summary(self, fit: "LineFit | LineMeasures | CloudFit | None" = None) -> QTable:
        """
        Return a table with a row for each class.

        Parameters
        ----------
        fit : `LineFit`, `LineMeasures` or `CloudFit`, optional
            A fit or a measurement of the same scan.

        Returns
        -------
        `~astropy.table.QTable`
            The columns are the class's ``label``, its ``row`` and ``column`` on the lattice (from 0), its number of
            ``pixels``, its ``area`` on the sky, and its ``fraction`` of the classified pixels. A `LineFit` adds the
            mean ``depth``, ``width`` and ``velocity``, their standard deviations (``depth_scatter`` and so on), and the
            number of pixels that were ``fitted`` successfully. The other results add their ``main_maps`` in that way.

        Examples
        --------
        >>> import sunkit_fibril as sf
        >>> cube = sf.data.simulate_scan(shape=(40, 40)).cube
        >>> table = sf.segment_spectra(cube, shape=(2, 2)).summary(sf.fit_line(cube))
        >>> table["width"][1].round(1)  # The umbra
        <Quantity 0.8 Angstrom>
        """
        labels, nodes, columns = self._classes.labels, np.arange(len(self._classes.means)), self._shape[1]
        pixels = np.bincount(labels.ravel(), minlength=len(nodes) + 1)[1:]
        table = QTable({"label": nodes + 1, "row": nodes // columns, "column": nodes % columns, "pixels": pixels})
        table["area"], table["fraction"] = (
            pixels * self._classes.grid.pixel_size**2 * u.arcsec**2,
            pixels / pixels.sum(),
        )
        counts = []
        for name in () if fit is None else check_line_result(fit).main_maps:
            smap, values = getattr(fit, name), np.full(labels.shape, np.nan)
            if np.isfinite(smap.data).any():
                values = unpack_map(align_map(smap, self.labels, order=0, name="fit", target_name="the labels")).data
            classes = np.where(np.isfinite(values), labels, 0)
            counts.append(np.bincount(classes.ravel(), minlength=len(nodes) + 1)[1:])
            for column, statistic in ((name, ndimage.mean), (f"{name}_scatter", ndimage.standard_deviation)):
                with np.errstate(invalid="ignore"):
                    table[column] = u.Quantity(
                        np.where(counts[-1] > 0, statistic(values, classes, nodes + 1), np.nan), smap.unit
                    )
        if counts:
            table["fitted"] = counts[0]
        for each in table.itercols():
            each.info.format = ".3f" if each.dtype.kind == "f" else None
        return table

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """
        Plot `labels`, with the lattice as its key, beside `distance`, in ``figure`` or a new one.

        Parameters
        ----------
        figure : `~matplotlib.figure.Figure`, optional
            An empty figure to draw in. By default a new one is made.

        Returns
        -------
        `~matplotlib.figure.Figure`
        """
        from sunkit_fibril.visualization.segmentation import plot_overview

        return plot_overview(self.labels, self.distance, self._shape, figure)

    def plot_masks(self, *, figure: "Figure | None" = None) -> "Figure":
        """
        Plot where each class lies, in panels arranged as the lattice.

        Returns
        -------
        `~matplotlib.figure.Figure`
        """
        from sunkit_fibril.visualization.segmentation import plot_masks

        return plot_masks(self.labels, self._classes.grid, self._shape, figure)

    def plot_profiles(self, *, figure: "Figure | None" = None) -> "Figure":
        """
        Plot each class's mean profile and scatter against the whole scan's, in panels arranged as the lattice.

        Returns
        -------
        `~matplotlib.figure.Figure`
        """
        from sunkit_fibril.visualization.segmentation import plot_profiles

        return plot_profiles(self._classes, self._shape, figure)

    def plot_contours(self, smap: GenericMap, classes: Any, *, axes: "Axes | None" = None) -> "Figure":
        """
        Draw a Map with the outlines of some classes over it.

        Parameters
        ----------
        smap : `~sunpy.map.GenericMap`
            The background, on any grid that overlaps the scan.
        classes : `int`, `list` or `dict`
            The classes to outline, each in its own colour. A list within the list is outlined as one region. A `dict`
            names its regions, as in ``{"umbra": [1, 2], "plage": 16}``.
        axes : `~astropy.visualization.wcsaxes.WCSAxes`, optional
            Where to draw; by default in a new figure.

        Returns
        -------
        `~matplotlib.figure.Figure`

        Examples
        --------
        >>> import sunkit_fibril as sf
        >>> scan = sf.data.simulate_scan(shape=(40, 40))
        >>> figure = sf.segment_spectra(scan.cube, shape=(2, 2)).plot_contours(scan.velocity, {"umbra": 2})
        """
        from sunkit_fibril.visualization.segmentation import plot_contours

        if isinstance(classes, dict):
            masks = {str(name): self.mask(group) for name, group in classes.items()}
        else:
            groups = list(classes) if np.iterable(classes) else [classes]
            masks = {quantity_of(mask): mask for mask in map(self.mask, groups)}
        if not masks:
            raise ValueError(f"classes={classes!r} is empty. Give the classes to outline, such as [1, 2].")
        return plot_contours(smap, masks, axes)

    def _key_numbers(self) -> dict[str, Any]:
        return self._classes.grid.summary() | {
            "Classes": "{} x {}".format(*self._shape),
            "Classified pixels": f"{np.mean(self._classes.labels > 0):.1%}",
            "Quantization error": f"{self.quantization_error:.3g}",
            "Topographic error": f"{self.topographic_error:.1%}",
        }

    def _to_cube(self, values: np.ndarray) -> NDCube:
        """Wrap (class, channel). The cube of Maps in mixed units has no unit, and lists theirs in its ``meta``."""
        channels = self._classes.channels
        meta = {
            "channels": [channels.name(index) for index in range(len(channels.units))],
            "units": list(channels.units),
        }
        wcs, unit = class_channel_wcs(channels.wavelengths, in_air=channels.in_air), u.Unit(channels.units[0])
        return NDCube(
            values,
            wcs,
            unit=unit if len(set(channels.units)) == 1 else None,
            meta=None if channels.wavelengths else meta,
        )

    def _to_map(self, data: np.ndarray, name: str, unit: str | None, cmap: Any, norm: Normalize) -> GenericMap:
        return self._classes.grid.to_map(data, name=name, unit=unit, cmap=cmap, norm=norm, provenance=self._provenance)
