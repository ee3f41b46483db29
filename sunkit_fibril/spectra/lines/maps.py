"""What the results of the fits and of the model-free measures have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import astropy.units as u
import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from sunpy.map import GenericMap

from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.spectra.lines.setup import LineSetup

KM_PER_S = u.km / u.s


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

    @property
    def outliers(self) -> int | None:
        """How many single samples were left out as outliers. It is `None` in a file that did not record that."""
        return self.status.meta.get("OUTLIERS")

    @cached_property
    def grid(self) -> SkyGrid:
        """The pixel grid of the Maps."""
        return SkyGrid.from_map(self.status)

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

    def _choices(self) -> dict[str, Any]:
        return {
            "window": self.window.to_value(u.AA),
            "rest_wavelength": self.rest_wavelength.to_value(u.AA),
            "rest_wavelength_source": self.rest_wavelength_source,
        }

    @staticmethod
    def _restore_choices(attributes: dict[str, Any]) -> dict[str, Any]:
        lengths = {name: attributes[name] * u.AA for name in ("window", "rest_wavelength")}
        return lengths | {"rest_wavelength_source": attributes["rest_wavelength_source"]}


def check_line_result(fit: Any) -> LineMaps:
    """Return the argument ``fit`` if it is the result of any line fit or measurement."""
    if not isinstance(fit, LineMaps):
        raise TypeError(f"fit must be the result of fit_line, measure_line or fit_cloud, not {type(fit).__name__}.")
    return fit


class MapMaker:
    """Makes the Maps of one result, each with the same record of the options in its header."""

    def __init__(self, setup: LineSetup, status: np.ndarray, rest: float, source: str, **cards: Any) -> None:
        self._grid, self._failed = setup.spectra.grid, np.nonzero(status)
        first, last = setup.wavelengths[[0, -1]]
        self._cards = cards | {"WINDOW1": first, "WINDOW2": last, "VELZERO": rest, "VELZSRC": source}
        self._cards |= {"POLARITY": setup.polarity, "MEDIUM": "air" if setup.spectra.in_air else "as in the cube"}
        self._cards["PLNSHIFT"] = setup.spectra.plane_shift
        self._cards |= {"FILLPIX": setup.spectra.fill_pixels, "OUTLIERS": setup.outliers, "CLEAN": setup.drop_outliers}
        self._cards["QUIETPIX"] = None if setup.quiet is None else int(setup.quiet.sum())
        self._cards["BADPLANE"] = " ".join(str(setup.spectra.order[plane]) for plane in setup.bad_planes) or None
        self._cards["NORMPLAN"] = setup.normalised or None
        flags = self._grid.to_map(
            status,
            name="Status",
            kind=MapKind.FLAGS,
            unit="",
            cmap="inferno",
            norm=Normalize(0, 255),
            provenance=self._cards,
        )
        self.common = {
            "status": flags,
            "window": [first, last] * u.AA,
            "rest_wavelength": rest * u.AA,
            "rest_wavelength_source": source,
        }
        """The fields of `LineMaps`."""

    def plain(self, values: np.ndarray, name: str, unit: u.UnitBase | str, cmap: str, **cards: Any) -> GenericMap:
        """Return a Map of ``values``, which are set to NaN where the status is not 0."""
        values[self._failed] = np.nan
        norm = Normalize(*np.percentile(_sample(values), [0.5, 99.5]).tolist())
        norm = norm if norm.vmin != norm.vmax else Normalize()
        return self._grid.to_map(values, name=name, unit=unit, cmap=cmap, norm=norm, provenance=self._cards | cards)

    def labels(self, values: np.ndarray, name: str) -> GenericMap:
        """Return a Map of small whole numbers."""
        return self._grid.to_map(values, name=name, unit=None, cmap="viridis", provenance=self._cards)

    def velocity(self, values: np.ndarray, name: str, **cards: Any) -> GenericMap:
        """Return a Map as `plain` does, in km/s and in the colours of `shift`."""
        values[self._failed] = np.nan
        return self.shift(values, name, KM_PER_S, **cards)

    def shift(self, values: np.ndarray, name: str, unit: u.UnitBase | str, **cards: Any) -> GenericMap:
        """Return a Map of ``values`` as they are, in which blueshifts are blue and redshifts red."""
        norm = CenteredNorm(halfrange=float(np.percentile(np.abs(_sample(values)), 99.5)) or 1.0)
        return self._grid.to_map(values, name=name, unit=unit, cmap="RdBu_r", norm=norm, provenance=self._cards | cards)


def _sample(values: np.ndarray) -> np.ndarray:
    """Return enough of the finite values to set a colour scale by."""
    sample = values.ravel()[:: values.size // 5000 | 1]
    sample = sample[np.isfinite(sample)]
    return sample if sample.size else np.zeros(1)
