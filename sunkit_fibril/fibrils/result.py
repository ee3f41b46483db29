"""The result of tracing an image."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from sunpy.map import GenericMap

from sunkit_fibril._utils.labels import chosen_rows
from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import left_out, option_of
from sunkit_fibril.fibrils.catalog import curves_of, end_points
from sunkit_fibril.fibrils.editing import changes
from sunkit_fibril.fibrils.editing.extraction import point_rows
from sunkit_fibril.fibrils.editing.rebuild import LINE_MAPS, rebuild
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.io.results import StoredResult, read_result, write_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from ndcube import NDCube

    from sunkit_fibril.visualization.editor import TracingEditor

_KIND, _VERSION = "FibrilTracing", 3
_MAPS = ("mask", "labels", "probability", "aleatoric", "epistemic", "orientation", "orientation_error", "image")
_TABLES = ("catalog", "points")
_ATTRIBUTES = ("polarity", "method", "inherited_columns", "cleaning")
# Files up to version 2 do not list their inherited columns, and only the tracing of a scan had any.
_SCAN_COLUMNS = ("wavelength", "wavelength_min", "wavelength_max", "velocity", "velocity_error", "wing")


@dataclass(frozen=True, eq=False, repr=False)
class FibrilTracing(Result):
    """
    The fibrils of one image, from `trace_fibrils`. Every Map is on the pixels of that image.

    A tracing is a collection. Index it as you would its catalog to select fibrils, which keep their labels. That,
    `submap`, `join`, `split` and `add` each return a new tracing. `probability` and its two variances say what the
    tracer saw, so selecting and editing leave them as they are.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> tracing = sf.trace_fibrils(sf.data.simulate_fibrils(shape=(128, 128)).image)
    >>> tracing.orientation.unit, tracing.catalog["length"].unit
    (Unit("deg"), Unit("arcsec"))
    >>> longest = tracing[tracing.catalog["length"].argmax()]
    >>> len(longest), len(longest.split(longest.catalog["label"][0], at=longest.catalog["position"][0]))
    (1, 2)
    """

    mask: GenericMap
    """1 on the one-pixel-wide centre lines, and 0 elsewhere."""
    labels: GenericMap
    """The fibril's ``label`` in `catalog` on its centre line, and 0 elsewhere."""
    probability: GenericMap
    """The mean over the Monte Carlo samples of the probability that a pixel is on a centre line."""
    aleatoric: GenericMap
    """The part of the variance that comes from the image, from 0 to 0.25."""
    epistemic: GenericMap
    """The part of the variance that comes from the model, from 0 to 0.25."""
    orientation: GenericMap
    """On centre lines, the angle from solar west towards north, in [0, 180) deg."""
    orientation_error: GenericMap
    """One standard error of `orientation`."""
    image: GenericMap
    """The image that was traced, with its repaired header."""
    catalog: QTable
    """One row a fibril; see :ref:`catalog` for the columns."""
    points: QTable
    """The points of every `curve`: ``label``, ``x``, ``y``, ``distance`` along it, and the measures there."""
    polarity: str = "dark"
    """Whether the fibrils are "dark" or "bright"."""
    method: str = "network"
    """The method of `trace_fibrils` that found them."""
    inherited_columns: tuple[str, ...] = ()
    """The added columns of `catalog` that hold for any part of a fibril, so that `submap` keeps their values."""
    min_width: u.Quantity = field(default_factory=lambda: np.nan * u.arcsec)
    """The width of the narrowest fibril that could be found. It is NaN in files before version 3."""
    cleaning: dict[str, int] = field(default_factory=dict)
    """How many pixels were ``dropped`` and ``mended`` before tracing, and how many rows or columns ``levelled``."""
    # Fills added columns for the fibrils that an edit makes. It holds the scan, so it is neither saved nor pickled.
    _measure_new: Any = None

    def __post_init__(self) -> None:
        remedy = "Use tracing[rows], split or add, or change a copy of the table."
        vars(self).update(
            catalog=ResultTable(self.catalog).lead(self._follow_catalog, remedy),
            points=ResultTable(self.points, copy=False).lock(remedy),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_measure_new": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _follow_catalog(self) -> None:
        remaining = self[:]
        vars(self).update({name: getattr(remaining, name) for name in (*LINE_MAPS, "points")})

    def __len__(self) -> int:
        return len(self.catalog)

    def __getitem__(self, rows: Any) -> "FibrilTracing":
        return rebuild(self, chosen_rows(rows, len(self), "tracing"))

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        # NumPy would otherwise index the tracing, and each selection from it, without end.
        raise TypeError("A tracing is not an array; use one of its Maps, such as tracing.mask, or its catalog.")

    def _key_numbers(self) -> dict[str, Any]:
        numbers: dict[str, Any] = {"Fibrils": len(self.catalog)}
        for name in ("length", "width"):
            if np.isfinite(self.catalog[name]).any():
                numbers[f"Median {name}"] = f"{np.nanmedian(self.catalog[name].to(u.arcsec)):.2f}"
        if np.isfinite(self.min_width):
            numbers["Narrowest possible"] = f"{self.min_width:.2f}"
        return self.grid.summary() | numbers

    def _draw_thumbnail(self, figure: "Figure") -> None:
        from sunkit_fibril.visualization.tracing import plot_thumbnail

        plot_thumbnail(self, figure)

    def __repr__(self) -> str:
        return f"<FibrilTracing of {len(self.catalog)} fibrils in an image of shape {self.mask.data.shape}>"

    @cached_property
    def grid(self) -> SkyGrid:
        """The pixel grid that the Maps share."""
        return SkyGrid.from_map(self.mask)

    def curve(self, label: int) -> SkyCoord:
        """Return the centre line of one fibril, as ordered, evenly spaced, sub-pixel positions."""
        rows = point_rows(self, label)
        return self.grid.pixel_to_world(self.points["x"].value[rows], self.points["y"].value[rows])

    def submap(
        self,
        bottom_left: SkyCoord | u.Quantity,
        *,
        top_right: SkyCoord | u.Quantity | None = None,
        width: u.Quantity | None = None,
        height: u.Quantity | None = None,
    ) -> "FibrilTracing":
        """
        Return the tracing of a rectangle, which is given as for `sunpy.map.GenericMap.submap`.

        A fibril that crosses an edge is cut there, measured again and marked ``cut_by_edge``. If it enters more than
        once, its longest part keeps the label.
        """
        return changes.submap(self, _MAPS, bottom_left, top_right=top_right, width=width, height=height)

    def join(self, labels: Sequence[int], *, max_gap: u.Quantity | None = None) -> "FibrilTracing":
        """
        Return the tracing with several fibrils joined end to end, across straight bridges.

        Parameters
        ----------
        labels : list of int
            Two fibrils or more, in any order. The joined fibril takes the first label.
        max_gap : `~astropy.units.Quantity`, optional
            The longest bridge. By default it is 2.5 arcsec, or 10 pixels if that is more.
        """
        return changes.join(self, labels, max_gap)

    def split(self, label: int, at: SkyCoord) -> "FibrilTracing":
        """
        Return the tracing with one fibril cut in two.

        Parameters
        ----------
        label : int
            The fibril. The part with its ``start`` keeps this label, and the other takes the next after the highest.
        at : `~astropy.coordinates.SkyCoord`
            A point within 1 arcsec of the fibril, or within 5 pixels if that is more.
        """
        return changes.split(self, label, at)

    def add(self, path: SkyCoord, *, snap: bool | u.Quantity = False) -> "FibrilTracing":
        """
        Return the tracing with one more fibril, which is measured as the others were.

        It is the last row of the catalog and takes the next label after the highest. It is marked ``drawn``, and its
        ``confidence`` is NaN.

        Parameters
        ----------
        path : `~astropy.coordinates.SkyCoord`
            Two points or more inside the image, which are joined by straight segments.
        snap : bool or `~astropy.units.Quantity`, optional
            Move the path sideways onto the nearest ridge of the image, and smooth it. A Quantity says how far it may
            move. `True` allows 0.6 arcsec, or 4 pixels if that is more.
        """
        return changes.add(self, path, snap)

    def edit(
        self,
        *,
        cube: "NDCube | None" = None,
        output: str | os.PathLike[str] = "edited.fibrils.fits",
        figure: "Figure | None" = None,
    ) -> "TracingEditor":
        """
        Open a window in which to correct the fibrils, and return the editor, whose ``tracing`` is the result.

        In a script, call `matplotlib.pyplot.show` next; it returns when the window is closed. In a notebook, run
        ``%matplotlib widget`` first, which needs ipympl.

        Parameters
        ----------
        cube : `~ndcube.NDCube`, optional
            A scan of the same field. It adds a slider for the wavelength, and the spectrum under the pointer.
        output : path-like, optional
            Where the key ``w`` saves the tracing. If that file exists already, a number is added to the name.
        figure : `~matplotlib.figure.Figure`, optional
            An empty figure to use as the window.
        """
        from sunkit_fibril.visualization.editor import TracingEditor

        return TracingEditor(self, cube=cube, output=output, figure=figure)

    def plot(self, *, uncertainties: bool = False, figure: "Figure | None" = None) -> "Figure":
        """Draw the bare image beside the fibrils, in ``figure`` or a new one; ``uncertainties`` adds both variances."""
        from sunkit_fibril.visualization.tracing import plot_tracing

        return plot_tracing(self, uncertainties=uncertainties, figure=figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False, keep_image: bool = True) -> None:
        """
        Save every Map and table in one FITS file, whose image extensions also open with `sunpy.map.Map`.

        With ``keep_image=False``, `image` is stored as NaN. The file of a full disk is then far smaller. It can be
        selected from, plotted and analysed, but not edited, tracked or used for training.
        """
        write_result(path, kind=_KIND, version=_VERSION, **tracing_parts(self, keep_image), overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "FibrilTracing":
        """Read a file from `write`."""
        return restore_tracing(read_result(path, kind=_KIND, version=_VERSION))


def tracing_parts(tracing: FibrilTracing, keep_image: bool = True) -> dict[str, Any]:
    """Return what `write_result` stores of a tracing. The files of filaments hold their spines in this way too."""
    maps, tables = ({name: getattr(tracing, name) for name in names} for names in (_MAPS, _TABLES))
    if not keep_image:
        maps["image"] = left_out(tracing.image)
    attributes = {name: getattr(tracing, name) for name in _ATTRIBUTES}
    if np.isfinite(tracing.min_width):
        attributes["min_width"] = tracing.min_width.to_value(u.arcsec)
    return {"maps": maps, "tables": tables, "attributes": attributes}


def restore_tracing(stored: StoredResult) -> FibrilTracing:
    """Undo `tracing_parts`, for any version of the format."""
    # Version 1 had none of these columns, and version 2 lacked the last two.
    for table, name, unit in (
        ("catalog", "confidence", u.one),
        ("points", "width", u.arcsec),
        ("points", "contrast", u.one),
        ("catalog", "length_error", u.arcsec),
        ("points", "link_probability", u.one),
    ):
        if name not in stored.tables[table].colnames:
            stored.tables[table][name] = np.full(len(stored.tables[table]), np.nan) * unit
    catalog = stored.tables["catalog"]
    if "drawn" not in catalog.colnames:
        curves, grid = curves_of(stored.tables["points"]), SkyGrid.from_map(stored.maps["mask"])
        # The catalog may have been sorted, and the points are in order of label.
        ranks = np.argsort(np.argsort(catalog["label"]))
        catalog.update({name: ends[ranks] for name, ends in end_points(curves, grid).items()})
        catalog["drawn"] = np.zeros(len(catalog), bool)
    # Before version 3, only the headers told these.
    fields = {name: option_of(stored.maps["mask"], name.upper()) for name in ("polarity", "method")}
    fields["inherited_columns"] = _SCAN_COLUMNS if option_of(stored.maps["mask"], "BANDS") else ()
    fields |= stored.attributes
    fields["inherited_columns"] = tuple(fields["inherited_columns"])
    fields["min_width"] = fields.get("min_width", np.nan) * u.arcsec
    return FibrilTracing(**stored.maps, **stored.tables, **fields)
