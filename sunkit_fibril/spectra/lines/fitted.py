"""What the results of all models have in common: their fitted profiles, and the cube that these were fitted to."""

import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._world.cube.output import assemble, in_order_of
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.maps import option_of
from sunkit_fibril._world.regions import nearest_pixel
from sunkit_fibril.spectra.lines.maps import LineMaps, MapMaker
from sunkit_fibril.spectra.lines.models.least_squares import Fits, window_middle
from sunkit_fibril.spectra.lines.setup import LineSetup, open_cube
from sunkit_fibril.spectra.lines.whole_cube import typical_scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Curves = dict[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False, repr=False)
class FittedMaps(LineMaps):
    """What the results of all models have in common."""

    velocity: GenericMap
    """The Doppler velocity, in km/s. A positive velocity is a redshift."""
    velocity_error: GenericMap
    """The standard error of `velocity`. It does not include the error of the zero of velocity."""
    reduced_chi_square: GenericMap
    """It is measured against the cube's uncertainty, or else against the typical residual of the field."""
    quiet_intensity: u.Quantity
    """The mean intensity of the quiet Sun over the wavelengths of the window."""
    _arrays: dict[str, np.ndarray]
    """Those of the result file: images of the parameters, the cube's wavelengths, and any gains or background."""
    _band: slice
    _in_air: bool
    _cube: NDCube | None

    @cached_property
    def model(self) -> NDCube:
        """The fitted profiles, shaped like the cube and masked outside the window. A large one is a Dask array."""
        return self._as_cube(self._fitted)

    @cached_property
    def residuals(self) -> NDCube:
        """The cube minus `model`."""
        self._require_cube()
        return self._as_cube(lambda rows: self._observed(rows) - self._fitted(rows))

    def plot_spectrum(self, coord: SkyCoord, *, axes: "Axes | None" = None) -> "Figure":
        """Draw the spectrum of the pixel at ``coord`` with its fit, in a new figure or on ``axes``."""
        from sunkit_fibril.visualization.lines import plot_spectrum

        (row, column), observed = nearest_pixel(coord, self.grid), None
        if (spectra := self._spectra) is not None:
            errors = (
                np.abs(spectra.read_uncertainty(slice(row, row + 1))[:, column]) if spectra.has_uncertainty else None
            )
            observed = spectra.wavelengths, self._observed(slice(row, row + 1))[:, column], errors
        return plot_spectrum(self, row, column, observed, self._curves(row, column), axes)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps and the fitted parameters in one FITS file. The observed spectra are not saved."""
        arrays = self._arrays | {"quiet_intensity": self.quiet_intensity}
        self._write(path, overwrite, arrays, band=[self._band.start, self._band.stop], in_air=self._in_air)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, cube: NDCube | None = None) -> Self:
        """Read a file from `write`. Give the fitted ``cube`` too if you want `residuals` or the observed spectra."""
        stored, fields = cls._read(path)
        fields |= {"_band": slice(*stored.attributes["band"]), "_in_air": stored.attributes["in_air"]}
        fields["quiet_intensity"] = u.Quantity(stored.arrays.pop("quiet_intensity"))
        arrays = {
            name: each.astype(float if name == "wavelengths" else np.float32) for name, each in stored.arrays.items()
        }
        if cube is not None:
            cube, spectra = open_cube(cube, option_of(fields["status"], "PLNSHIFT") is not None)
            own, shape = arrays["wavelengths"], arrays["parameters"].shape[1:]
            if (len(spectra.wavelengths), spectra.grid.shape) != (len(own), shape) or not np.allclose(
                spectra.wavelengths, own, rtol=1e-7
            ):
                raise ValueError(
                    f"cube is not the one that was fitted, which has {len(own)} wavelengths from "
                    f"{own[0]:.3f} Angstrom and images of shape {shape}. Give that cube, or none."
                )
        return cls._class_of(fields)(**fields, _arrays=arrays, _cube=cube)

    @classmethod
    def _class_of(cls, fields: dict[str, Any]) -> Any:
        return cls

    @abstractmethod
    def _fitted(self, rows: slice) -> np.ndarray:
        """Return the model (wavelength, pixel) of some rows."""

    @abstractmethod
    def _curves(self, row: int, column: int) -> Curves:
        """Return the wavelengths and intensities of the curves that show one pixel's fit, under their names."""

    def _maps(self) -> dict[str, GenericMap]:
        # The order of the extensions is that of version 1.
        first = [name for name in self.main_maps if not name.startswith("emission")]
        return {name + end: getattr(self, name + end) for end in ("", "_error") for name in first} | super()._maps()

    @cached_property
    def _spectra(self) -> Spectra | None:
        return None if self._cube is None else unpack_cube(self._cube)

    def _require_cube(self) -> Spectra:
        if self._spectra is None:
            raise ValueError("A result file does not hold the spectra. Give them too, with read(path, cube=cube).")
        return self._spectra

    def _observed(self, rows: slice) -> np.ndarray:
        return self._require_cube().read(rows) * np.reshape(self._arrays.get("gains", np.float32(1)), (-1, 1))

    def _parameters(self, rows: slice) -> np.ndarray:
        return self._arrays["parameters"][:, rows].reshape(len(self._arrays["parameters"]), -1)

    def _offsets(self, wavelengths: np.ndarray) -> np.ndarray:
        return (wavelengths - window_middle(self.window.value)).astype(np.float32)[:, None]

    def _as_cube(self, compute: Callable[[slice], np.ndarray], unit: u.UnitBase | None = None) -> NDCube:
        wavelengths, unit = self._arrays["wavelengths"], self.quiet_intensity.unit if unit is None else unit
        shape = (len(wavelengths), *self.grid.shape)
        data = assemble(compute, shape, lazy=self._spectra is not None and self._spectra.is_lazy)
        outside = np.ones((shape[0], 1, 1), bool)
        outside[self._band] = False
        if self._cube is None or self._spectra is None:
            wcs = self.grid.cube_wcs(wavelengths, in_air=self._in_air)
            return NDCube(data, wcs, mask=np.broadcast_to(outside, shape) if outside.any() else None, unit=unit)
        return in_order_of(self._cube, self._spectra, data, outside, unit)


def start_result(
    cube: NDCube, setup: LineSetup, fits: Fits, zero: tuple[float, str], intensity: float, **cards: Any
) -> MapMaker:
    """Return a maker that holds the fields of `FittedMaps`, but for the velocity. Failed fits lose their errors."""
    spectra, chi_square = setup.spectra, (fits.scatter / typical_scatter(setup, fits)) ** 2
    fits.errors[:, fits.status != 0] = chi_square[fits.status != 0] = np.nan
    make = MapMaker(
        setup, fits.status, *zero, **cards, ERRORS="uncertainty" if spectra.has_uncertainty else "residuals"
    )
    make.add("reduced_chi_square", chi_square, "Reduced chi-square", "", "inferno")
    arrays = {"parameters": fits.parameters, "wavelengths": spectra.wavelengths}
    make.fields["_arrays"] = arrays if setup.gains is None else arrays | {"gains": setup.gains}
    make.fields.update(quiet_intensity=intensity * spectra.unit, _band=setup.band, _in_air=spectra.in_air, _cube=cube)
    return make
