"""The result of a fit of the cloud model."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.io.results import read_result
from sunkit_fibril.spectra.lines.cloud.background import Background
from sunkit_fibril.spectra.lines.fit_result import FittedMaps
from sunkit_fibril.spectra.lines.fitted_profiles import FittedProfiles
from sunkit_fibril.spectra.lines.models.cloud import CLOUD

_PARTS = ("nodes", "brightness", "shifts")


@dataclass(frozen=True, eq=False)
class CloudProfiles(FittedProfiles):
    """The fitted cloud of every pixel, and the background that it lies over."""

    background: Background

    def incident(self, rows: slice) -> np.ndarray:
        """Return the background (wavelength, pixel) of some rows."""
        return self.background.at(self.wavelengths, rows)

    def fitted(self, rows: slice) -> np.ndarray:
        """Return the model (wavelength, pixel) of some rows."""
        parameters = self.parameters[:, rows].reshape(len(self.parameters), -1)
        return CLOUD.profile(self._offsets(self.wavelengths), self.incident(rows), *parameters)

    def curves(self, row: int, column: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the fit and the background of one pixel, which are known at the cube's wavelengths only."""
        rows, wavelengths = slice(row, row + 1), self.wavelengths[self.band]
        curves = {"Fit": self.fitted(rows), "Background": self.incident(rows)}
        return {name: (wavelengths, values[self.band, column]) for name, values in curves.items()}

    def background_cube(self, grid: SkyGrid, unit: u.UnitBase) -> NDCube:
        """Return the background of every pixel."""
        return self._cube(self.incident, grid, unit)

    def contrast(self, grid: SkyGrid) -> NDCube:
        """Return the data over the background, less one."""

        def compute(rows: slice) -> np.ndarray:
            incident = self.incident(rows)
            return self.observed(rows) / np.where(incident > 0, incident, np.nan) - 1

        self._needed_spectra()
        return self._cube(compute, grid, u.dimensionless_unscaled)

    def stored(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and the attributes for a result file."""
        arrays, attributes = super().stored()
        return arrays | {f"background_{part}": getattr(self.background, part) for part in _PARTS}, attributes


@dataclass(frozen=True, eq=False, repr=False)
class CloudFit(FittedMaps):
    """
    Maps of the optical depth, source function, Doppler width and velocity of a cloud, from `fit_cloud`.

    Errors come from the cube's uncertainty, or else from each pixel's residuals. They assume that the background
    is right.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> cloud = sf.fit_cloud(sf.data.simulate_clouds(shape=(64, 64)).cube)
    >>> cloud.doppler_width.unit, cloud.contrast.data.shape
    (Unit("Angstrom"), (31, 64, 64))
    """

    optical_depth: GenericMap
    """The optical depth at the centre of the cloud's own line."""
    source_function: GenericMap
    """The source function, in the cube's unit."""
    doppler_width: GenericMap
    """The distance from the centre at which the optical depth has fallen by a factor e, in Angstrom."""
    optical_depth_error: GenericMap
    """The standard error of `optical_depth`."""
    source_function_error: GenericMap
    """The standard error of `source_function`."""
    doppler_width_error: GenericMap
    """The standard error of `doppler_width`."""
    _profiles: CloudProfiles

    main_maps = ("optical_depth", "source_function", "doppler_width", "velocity")
    _format = "CloudFit", 1

    @cached_property
    def background(self) -> NDCube:
        """The background profile ``I0`` of every pixel, shaped like the cube."""
        return self._profiles.background_cube(self.grid, self.quiet_intensity.unit)

    @cached_property
    def contrast(self) -> NDCube:
        """The observed contrast profiles ``(I - I0) / I0``, shaped like the cube. A dark fibril is negative."""
        return self._profiles.contrast(self.grid)

    def _maps(self) -> dict[str, GenericMap]:
        first = (*self.main_maps, *(f"{name}_error" for name in self.main_maps))
        return {name: getattr(self, name) for name in first} | super()._maps()

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, cube: NDCube | None = None) -> Self:
        """Read a file from `write`. Give the fitted ``cube`` too if you want `contrast` or `residuals`."""
        stored = read_result(path, kind=cls._format[0], version=cls._format[1])
        background = Background(*(stored.arrays[f"background_{part}"].astype(np.float32) for part in _PARTS))
        return cls(
            **stored.maps,
            **cls._restore_choices(stored.attributes),
            quiet_intensity=u.Quantity(stored.arrays["quiet_intensity"]),
            _profiles=CloudProfiles.restore(stored, cube, background),
        )
