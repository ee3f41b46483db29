"""The filaments of one image."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import find_contours
from sunpy.map import GenericMap

from sunkit_fibril._utils.labels import chosen_rows, rows_of
from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.maps import with_data
from sunkit_fibril.fibrils.result import FibrilTracing, restore_tracing, tracing_parts
from sunkit_fibril.filaments.catalog import hek_table
from sunkit_fibril.io.result_table import ResultTable
from sunkit_fibril.io.results import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KIND, _VERSION = "Filaments", 1


@dataclass(frozen=True, eq=False, repr=False)
class Filaments(Result):
    """
    The filaments of one image, from `find_filaments`. Every Map is on the pixels of that image.

    Index it as you would its catalog to select filaments, which keep their labels.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> disk = sf.data.simulate_filaments(size=400, count=2).image
    >>> filaments = sf.find_filaments(disk.submap([110, 70] * u.pix, top_right=[215, 305] * u.pix))
    >>> largest = filaments[filaments.catalog["area"].argmax()]
    >>> len(largest), len(largest.spines)
    (1, 1)
    """

    labels: GenericMap
    """The filament's ``label`` in `catalog` on all its fragments, and 0 elsewhere."""
    contrast: GenericMap
    """The flattened disk: the brightness over that of the quiet Sun, less 1. It is NaN where nothing was searched."""
    spines: FibrilTracing
    """One curve for each filament, with the same label. It runs on across the gaps between fragments."""
    catalog: QTable
    """One row a filament, the longest first; see :ref:`filament-catalog` for the columns."""

    def __post_init__(self) -> None:
        remedy = "Use filaments[rows], or change a copy of the table."
        vars(self)["catalog"] = ResultTable(self.catalog).lead(self._follow_catalog, remedy)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def _follow_catalog(self) -> None:
        remaining = self[:]
        vars(self).update(labels=remaining.labels, spines=remaining.spines)

    def __len__(self) -> int:
        return len(self.catalog)

    def __getitem__(self, rows: Any) -> Self:
        catalog = self.catalog[chosen_rows(rows, len(self), "filaments")]
        labels = with_data(self.labels, self.labels.data * np.isin(self.labels.data, catalog["label"]))
        spines = self.spines[rows_of(self.spines.catalog["label"], catalog["label"])]
        return replace(self, labels=labels, spines=spines, catalog=catalog)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("Filaments are not an array; use one of the Maps, such as filaments.labels, or the catalog.")

    def __repr__(self) -> str:
        return f"<Filaments: {len(self)} in an image of shape {self.labels.data.shape}>"

    def _key_numbers(self) -> dict[str, Any]:
        return self.spines.grid.summary() | {"Filaments": len(self), "Total area": f"{self.catalog['area'].sum():.0f}"}

    @property
    def probability(self) -> GenericMap:
        """The probability that a pixel lies in a filament, including those that were too doubtful to be listed."""
        return self.spines.probability

    @property
    def aleatoric(self) -> GenericMap:
        """The part of the variance of `probability` that comes from the image, from 0 to 0.25."""
        return self.spines.aleatoric

    @property
    def epistemic(self) -> GenericMap:
        """The part that comes from the model: the variance between its answers for the image and its mirror image."""
        return self.spines.epistemic

    def outlines(self, label: int) -> list[SkyCoord]:
        """Return a closed line around each fragment of one filament, and around each hole, the longest first."""
        if label not in self.catalog["label"]:
            raise ValueError(f"label is {label}, which no filament has; filaments.catalog lists them.")
        return [self.spines.grid.pixel_to_world(line.real, line.imag) for line in _contours(self.labels.data == label)]

    def hek_catalog(self) -> QTable:
        """Return the catalog in the columns that HEK uses for filaments; see :ref:`filament-hek`."""
        # HEK holds one outline for a filament, so the spine ties the fragments together.
        tied = ((self.labels.data == label) | (self.spines.labels.data == label) for label in self.catalog["label"])
        return hek_table(self.catalog, self.spines, [_contours(region)[0] for region in tied])

    def plot(self, *, figure: "Figure | None" = None, axes: "Axes | None" = None) -> "Figure":
        """Draw the outlines, spines and labels over the flattened disk, in ``axes``, in ``figure`` or in a new one."""
        from sunkit_fibril.visualization.filaments import plot_filaments

        return plot_filaments(self, figure, axes)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save every Map and table in one FITS file, whose image extensions also open with `sunpy.map.Map`."""
        parts = tracing_parts(self.spines)
        parts["maps"] = {"areas": self.labels, "contrast": self.contrast} | parts["maps"]
        parts["tables"] = {"filaments": self.catalog} | parts["tables"]
        write_result(path, kind=_KIND, version=_VERSION, **parts, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        stored = read_result(path, kind=_KIND, version=_VERSION)
        labels, contrast = stored.maps.pop("areas"), stored.maps.pop("contrast")
        catalog = stored.tables.pop("filaments")
        return cls(labels, contrast, restore_tracing(stored), catalog)


def _contours(region: NDArray[np.bool_]) -> list[NDArray[np.complex128]]:
    ((rows, columns),) = ndimage.find_objects(region.view(np.uint8))
    lines = find_contours(np.pad(region[rows, columns], 1), 0.5, fully_connected="high")
    return [
        line @ [1j, 1] + complex(columns.start - 1, rows.start - 1) for line in sorted(lines, key=len, reverse=True)
    ]
