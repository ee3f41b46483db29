"""Turn fitted parameters back into spectra."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import astropy.units as u
import numpy as np
from ndcube import NDCube

from sunkit_fibril._world.cube.output import assemble, in_order_of
from sunkit_fibril._world.cube.plane_shifts import without_plane_shifts
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import option_of
from sunkit_fibril.io.results import StoredResult
from sunkit_fibril.spectra.lines.models import reversal
from sunkit_fibril.spectra.lines.models.least_squares import window_middle


@dataclass(frozen=True, eq=False)
class FittedProfiles:
    """The fitted line of every pixel, and the cube that it was fitted to, if that is at hand."""

    parameters: np.ndarray
    """Those of the model, as images."""
    wavelengths: np.ndarray
    """All of the cube's, ascending, in Angstrom."""
    band: slice
    in_air: bool
    gains: np.ndarray | None
    """What each plane was multiplied by."""
    cube: NDCube | None

    @cached_property
    def spectra(self) -> Spectra | None:
        """The observed spectra."""
        return None if self.cube is None else unpack_cube(self.cube)

    def observed(self, rows: slice) -> np.ndarray:
        """Return the spectra (wavelength, pixel) of some rows, with the gains that they were fitted with."""
        block = self._needed_spectra().read(rows)
        return block if self.gains is None else block * self.gains[:, None]

    def fitted(self, rows: slice) -> np.ndarray:
        """Return the model (wavelength, pixel) of some rows."""
        return reversal.line_profile(
            self._offsets(self.wavelengths), self.parameters[:, rows].reshape(len(self.parameters), -1)
        )

    def curves(self, row: int, column: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the wavelengths and intensities of the curves that show one pixel's fit, under their names."""
        window = self.wavelengths[self.band]
        fine, parameters = np.linspace(window[0], window[-1], 300), self.parameters[:, row, column]
        whole, alone = (reversal.line_profile(self._offsets(fine)[:, 0], parameters, core) for core in (True, False))
        curves = {"Fit": (fine, whole)}
        if not np.array_equal(whole, alone, equal_nan=True):
            curves["Without the core"] = fine, alone
        return curves

    def model(self, grid: SkyGrid, unit: u.UnitBase) -> NDCube:
        """Return the model at all of the cube's wavelengths."""
        return self._cube(self.fitted, grid, unit)

    def residuals(self, grid: SkyGrid, unit: u.UnitBase) -> NDCube:
        """Return the data less the model."""
        self._needed_spectra()
        return self._cube(lambda rows: self.observed(rows) - self.fitted(rows), grid, unit)

    def stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and the attributes for a result file."""
        arrays = {"parameters": self.parameters, "wavelengths": self.wavelengths}
        arrays |= {} if self.gains is None else {"gains": self.gains}
        return arrays, {"band": [self.band.start, self.band.stop], "in_air": self.in_air}

    @classmethod
    def restore(cls, stored: StoredResult, cube: NDCube | None, *others: Any) -> Self:
        """Undo `stored`, and check that ``cube`` is the one that was fitted."""
        arrays, attributes = stored.arrays, stored.attributes
        if cube is not None and option_of(stored.maps["status"], "PLNSHIFT") is not None:
            cube = without_plane_shifts(cube)
        parameters, wavelengths = arrays["parameters"].astype(np.float32), arrays["wavelengths"].astype(float)
        gains = arrays["gains"].astype(np.float32) if "gains" in arrays else None
        profiles = cls(parameters, wavelengths, slice(*attributes["band"]), attributes["in_air"], gains, cube, *others)
        if (spectra := profiles.spectra) is not None and not (
            (len(spectra.wavelengths), *spectra.grid.shape) == (len(wavelengths), *parameters.shape[1:])
            and np.allclose(spectra.wavelengths, wavelengths, rtol=1e-7)
        ):
            raise ValueError(
                f"cube is not the one that was fitted, which has {len(wavelengths)} wavelengths from "
                f"{wavelengths[0]:.3f} Angstrom and images of shape {parameters.shape[1:]}. Give that cube, or none."
            )
        return profiles

    def _needed_spectra(self) -> Spectra:
        if self.spectra is None:
            raise ValueError("A result file does not hold the spectra. Give them too, with read(path, cube=cube).")
        return self.spectra

    def _offsets(self, wavelengths: np.ndarray) -> np.ndarray:
        return (wavelengths - window_middle(self.wavelengths[self.band])).astype(np.float32)[:, None]

    def _cube(self, compute: Callable[[slice], np.ndarray], grid: SkyGrid, unit: u.UnitBase) -> NDCube:
        shape = (len(self.wavelengths), *grid.shape)
        data = assemble(compute, shape, lazy=self.spectra is not None and self.spectra.is_lazy)
        outside = np.ones((shape[0], 1, 1), bool)
        outside[self.band] = False
        if self.cube is None or self.spectra is None:
            wcs = grid.cube_wcs(self.wavelengths, in_air=self.in_air)
            return NDCube(data, wcs, mask=np.broadcast_to(outside, shape) if outside.any() else None, unit=unit)
        return in_order_of(self.cube, self.spectra, data, outside, unit)
