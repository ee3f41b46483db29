"""The result of a fit of the cloud model."""

from dataclasses import dataclass
from functools import cached_property

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril.spectra.lines.cloud.background import Background
from sunkit_fibril.spectra.lines.fitted import Curves, FittedMaps
from sunkit_fibril.spectra.lines.models.cloud import CLOUD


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

    main_maps = ("optical_depth", "source_function", "doppler_width", "velocity")
    _format = "CloudFit", 1

    @cached_property
    def background(self) -> NDCube:
        """The background profile ``I0`` of every pixel, shaped like the cube."""
        return self._as_cube(self._incident)

    @cached_property
    def contrast(self) -> NDCube:
        """The observed contrast profiles ``(I - I0) / I0``, shaped like the cube. A dark fibril is negative."""
        self._require_cube()
        return self._as_cube(self._contrast, u.one)

    def _contrast(self, rows: slice) -> np.ndarray:
        incident = self._incident(rows)
        return self._observed(rows) / np.where(incident > 0, incident, np.nan) - 1

    def _incident(self, rows: slice) -> np.ndarray:
        background = Background(*(self._arrays[f"background_{part}"] for part in Background._fields))
        return background.at(self._arrays["wavelengths"], rows)

    def _fitted(self, rows: slice) -> np.ndarray:
        return CLOUD.profile(self._offsets(self._arrays["wavelengths"]), self._incident(rows), *self._parameters(rows))

    def _curves(self, row: int, column: int) -> Curves:
        # The background is known at the cube's wavelengths only.
        rows, wavelengths = slice(row, row + 1), self._arrays["wavelengths"][self._band]
        curves = {"Fit": self._fitted(rows), "Background": self._incident(rows)}
        return {name: (wavelengths, values[self._band, column]) for name, values in curves.items()}
