"""What the results of the fits and of the model-free measures have in common."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import astropy.units as u
import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from sunpy.map import GenericMap

from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.io.results import StoredResult, read_result, write_result
from sunkit_fibril.spectra.lines.setup import SPEED_OF_LIGHT, LineSetup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KM_PER_S = u.km / u.s
#: In these colours blueshifts are blue and redshifts red.
SHIFT_COLOURS = "RdBu_r"


@dataclass(frozen=True, eq=False, repr=False)
class LineMaps(Result):
    """Maps of one spectral line, and the choices that they were made with."""

    status: GenericMap
    """0 where the pixel was measured, else `FitStatus` bits. Where it is not 0, the Maps of the line hold NaN."""
    window: u.Quantity
    """The first and the last wavelength used."""
    rest_wavelength: u.Quantity
    """The zero of velocity."""
    rest_wavelength_source: str
    """Where that came from: "argument", "cube", "quiet Sun", "mean profile", "background" or, in a batch, "run"."""

    main_maps: ClassVar[tuple[str, ...]]
    """The names of the Maps that tables summarise, for each fibril or for each class."""
    _format: ClassVar[tuple[str, int]]
    _lengths: ClassVar[tuple[str, ...]] = ("window", "rest_wavelength")

    @property
    def outliers(self) -> int | None:
        """How many single samples were left out as outliers. It is `None` in a file that did not record that."""
        return self.status.meta.get("OUTLIERS")

    @cached_property
    def grid(self) -> SkyGrid:
        """The pixel grid of the Maps."""
        return SkyGrid.from_map(self.status)

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the main Maps side by side, in a new figure or in ``figure``."""
        from sunkit_fibril.visualization.lines import plot_line_maps

        return plot_line_maps(self._plotted(), figure)

    def _plotted(self) -> list[GenericMap]:
        return [getattr(self, name) for name in self.main_maps]

    def __repr__(self) -> str:
        rows, columns = self.status.data.shape
        return (
            f"<{type(self).__name__}: {np.mean(self.status.data == 0):.1%} of {rows} x {columns} pixels good, "
            f"window {self.window[0].value:.3f} to {self.window[1]:.3f}, "
            f"rest wavelength {self.rest_wavelength:.3f} ({self.rest_wavelength_source})>"
        )

    def _key_numbers(self) -> dict[str, Any]:
        return self.grid.summary() | {
            "Good pixels": f"{np.mean(self.status.data == 0):.1%}",
            "Outlying samples": self.outliers,
            "Window": f"{self.window[0].value:.3f} to {self.window[1]:.3f}",
            "Rest wavelength": f"{self.rest_wavelength:.3f} ({self.rest_wavelength_source})",
        }

    def _maps(self) -> dict[str, GenericMap]:
        """Return every Map, under the name that it has in a result file."""
        return {name: value for name, value in vars(self).items() if isinstance(value, GenericMap)}

    def _write(self, path: str | os.PathLike[str], overwrite: bool, arrays: dict[str, Any], **others: Any) -> None:
        (kind, version), source = self._format, {"rest_wavelength_source": self.rest_wavelength_source}
        attributes = {name: getattr(self, name).to_value(u.AA) for name in self._lengths} | source | others
        write_result(
            path,
            kind=kind,
            version=version,
            maps=self._maps(),
            arrays=arrays,
            attributes=attributes,
            overwrite=overwrite,
        )

    @classmethod
    def _read(cls, path: str | os.PathLike[str]) -> tuple[StoredResult, dict[str, Any]]:
        """Return the content of a file, and the fields that `_write` stored by itself."""
        stored = read_result(path, kind=cls._format[0], version=cls._format[1])
        fields = stored.maps | {name: stored.attributes[name] * u.AA for name in cls._lengths}
        return stored, fields | {"rest_wavelength_source": stored.attributes["rest_wavelength_source"]}


def check_line_result(fit: Any) -> LineMaps:
    """Return the argument ``fit`` if it is the result of any line fit or measurement."""
    if not isinstance(fit, LineMaps):
        raise TypeError(f"fit must be the result of fit_line, measure_line or fit_cloud, not {type(fit).__name__}.")
    return fit


class MapMaker:
    """Makes the Maps of one result, each with the same record of the options in its header."""

    def __init__(self, setup: LineSetup, status: np.ndarray, rest: float, source: str, **cards: Any) -> None:
        self._setup, self._rest = setup, rest
        first, last = setup.wavelengths[[0, -1]]
        self._cards = cards | {"WINDOW1": first, "WINDOW2": last, "VELZERO": rest, "VELZSRC": source}
        self._cards |= {"POLARITY": setup.polarity, "MEDIUM": "air" if setup.spectra.in_air else "as in the cube"}
        self._cards["PLNSHIFT"] = setup.spectra.plane_shift
        self._cards |= {"FILLPIX": setup.spectra.fill_pixels, "OUTLIERS": setup.outliers, "CLEAN": setup.drop_outliers}
        self._cards["QUIETPIX"] = None if setup.quiet is None else int(setup.quiet.sum())
        self._cards["BADPLANE"] = " ".join(str(setup.spectra.order[plane]) for plane in setup.bad_planes) or None
        self._cards["NORMPLAN"] = setup.normalised or None
        self.fields: dict[str, Any] = {"window": [first, last] * u.AA, "rest_wavelength": rest * u.AA}
        """Those of the result, so far."""
        self.fields["rest_wavelength_source"] = source
        self.fields["status"] = setup.spectra.grid.to_map(
            status,
            name="Status",
            kind=MapKind.FLAGS,
            unit="",
            cmap="inferno",
            norm=Normalize(0, 255),
            provenance=self._cards,
        )

    def add(self, field: str, values: np.ndarray, name: str, unit: Any, cmap: str, errors: Any = None) -> None:
        """Add the Map of some ``values``, and that of their ``errors`` if they have any."""
        self.fields[field] = self.make(values, name, unit, cmap)
        if errors is not None:
            name = "Velocity" if field == "velocity" else name
            self.fields[f"{field}_error"] = self.make(errors, f"{name} error", unit, "cividis")

    def add_velocity(self, field: str, offsets: np.ndarray, name: str, errors: np.ndarray | None = None) -> None:
        """Add a Doppler velocity, given the wavelengths from the middle of the window."""
        errors = None if errors is None else errors * (SPEED_OF_LIGHT / self._rest)
        self.add(field, self.velocity(offsets), name, KM_PER_S, SHIFT_COLOURS, errors)

    def velocity(self, offsets: np.ndarray) -> np.ndarray:
        """Return km/s for an image of wavelengths from the middle of the window."""
        shift, shifts = self._setup.middle - self._rest, self._setup.shifts
        shift = shift if shifts is None else (shifts + shift).astype(np.float32)
        return (offsets + shift) * (SPEED_OF_LIGHT / self._rest)

    def make(self, values: np.ndarray, name: str, unit: Any, cmap: str, **cards: Any) -> GenericMap:
        """Return a Map whose colours suit its values. Without a ``unit`` they are labels."""
        some = values.ravel()[:: values.size // 5000 | 1]
        some = some[np.isfinite(some)] if np.isfinite(some).any() else np.zeros(1)
        low, high = np.percentile(np.abs(some) if cmap == SHIFT_COLOURS else some, [0.5, 99.5]).tolist()
        norm = Normalize(low, high) if low != high and unit is not None else None
        norm, cards = CenteredNorm(0, high or 1.0) if cmap == SHIFT_COLOURS else norm, self._cards | cards
        return self._setup.spectra.grid.to_map(values, name=name, unit=unit, cmap=cmap, norm=norm, provenance=cards)
