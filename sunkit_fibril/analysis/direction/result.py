"""The direction of the fibrils at every pixel."""

import os
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sunpy.map import GenericMap

from sunkit_fibril._utils.angles import axial_direction
from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.disk.surface import surface_steps
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import KIND_KEY, option_of, with_data
from sunkit_fibril._world.regrid import MapKind
from sunkit_fibril.io.results import read_result, write_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND, _VERSION = "OrientationField", 1


@dataclass(frozen=True, eq=False, repr=False)
class OrientationField(Result):
    """
    The direction of the fibrils at every pixel, from `orientation_field`.

    Pass it to `shear_angle`, or to any other function in place of a Map of orientations.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> field = sf.orientation_field(sf.data.simulate_fibrils(shape=(128, 128)).image)
    >>> field.orientation.unit, field.frame_count
    (Unit("deg"), 1)
    """

    orientation: GenericMap
    """The angle on the sky from solar west towards north, in [0, 180) deg; NaN where chance could explain it."""
    orientation_error: GenericMap
    """One standard error of `orientation`."""
    coherence: GenericMap
    """The share of the texture that is aligned, from 0 to 1, without the part due to seeing and foreshortening."""
    image: GenericMap
    """The first image."""

    @cached_property
    def grid(self) -> SkyGrid:
        """The pixel grid that the Maps share."""
        return SkyGrid.from_map(self.orientation)

    @property
    def frame_count(self) -> int:
        """The number of images that were used."""
        return int(option_of(self.orientation, "FRAMES"))

    @cached_property
    def surface_orientation(self) -> GenericMap:
        """The angle on the solar surface, from local west towards local north; NaN without pointing."""
        angles = np.array(self.orientation.data)
        y, x = np.nonzero(np.isfinite(angles))
        steps = self.grid.pixel_steps(np.exp(1j * np.radians(angles[y, x])))
        angles[y, x] = axial_direction(*surface_steps(self.grid, x, y, *steps))
        cards = {"BTYPE": "Surface orientation", KIND_KEY: MapKind.SURFACE_ORIENTATION.name}
        return with_data(self.orientation, angles % 180, cards)

    def _key_numbers(self) -> dict[str, Any]:
        errors = self.orientation_error.data[np.isfinite(self.orientation_error.data)]
        share = errors.size / max(np.isfinite(self.coherence.data).sum(), 1)
        median = {"Median error": f"{np.median(errors):.1f} deg"} if errors.size else {}
        return self.grid.summary() | {"Frames": self.frame_count, "With a direction": f"{share:.0%}"} | median

    def __repr__(self) -> str:
        return (
            f"<OrientationField of shape {self.grid.shape}, {self._key_numbers()['With a direction']} with a direction>"
        )

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the bare image beside the streamlines of the field, in ``figure`` or a new one."""
        from sunkit_fibril.visualization._streamlines import plot_orientation_field

        return plot_orientation_field(self, figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps in one FITS file, whose extensions also open with `sunpy.map.Map`."""
        maps = {each.name: getattr(self, each.name) for each in fields(self)}
        write_result(path, kind=_KIND, version=_VERSION, maps=maps, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        return cls(**read_result(path, kind=_KIND, version=_VERSION).maps)
