"""The result of the model-free measures."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import astropy.units as u
from sunpy.map import GenericMap

from sunkit_fibril.io.results import read_result, write_result
from sunkit_fibril.spectra.lines.maps import LineMaps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND, _VERSION = "LineMeasures", 2
_MAPS = ("core_intensity", "core_width", "core_velocity", "cog_velocity", "dopplergram")
_OFFSETS = ("core_width_offset", "wing_offset")


@dataclass(frozen=True, eq=False, repr=False)
class LineMeasures(LineMaps):
    """
    Maps of a line's shape and shift that assume no model, from `measure_line`. Positive velocities are redshifts.

    Where the status is ``REVERSED`` the Maps of the core are NaN. The centre of gravity and the bisectors keep their
    values there if they are measured on the outer sides of the line.

    Examples
    --------
    >>> import sunkit_fibril as sf
    >>> measures = sf.measure_line(sf.data.simulate_scan(shape=(40, 60)).cube)
    >>> list(measures.bisectors), measures.core_intensity.unit
    ([0.3, 0.5, 0.7], Unit("ct"))
    """

    core_intensity: GenericMap
    """The intensity at the vertex of a parabola through the core, in the cube's unit."""
    core_velocity: GenericMap
    """The Doppler velocity of that vertex, in km/s."""
    cog_velocity: GenericMap
    """The Doppler velocity of the centre of gravity of the line, in km/s."""
    bisectors: dict[float, GenericMap]
    """For each level, the velocity of the point midway between the line's two sides, in km/s."""
    core_width: GenericMap
    """The width halfway between the core and the mean intensity at `core_width_offset`, in Angstrom."""
    dopplergram: GenericMap
    """The difference of the two wings at `wing_offset`, over their sum. It has a value even where no core is found."""
    core_width_offset: u.Quantity
    """The distance from each pixel's core at which its wings were read for `core_width`."""
    wing_offset: u.Quantity
    """The distance from the rest wavelength at which the wings were read for `dopplergram`."""

    main_maps = _MAPS[:4]

    def _maps(self) -> dict[str, GenericMap]:
        maps = {name: getattr(self, name) for name in (*_MAPS, "status")}
        return maps | {f"bisector_{number}": smap for number, smap in enumerate(self.bisectors.values(), start=1)}

    def plot(self, *, figure: "Figure | None" = None) -> "Figure":
        """Draw the measures, with the middle one of the bisectors, in a new figure or in ``figure``."""
        from sunkit_fibril.visualization.lines import plot_line_maps

        middle = list(self.bisectors.values())[len(self.bisectors) // 2 :][:1]
        return plot_line_maps([getattr(self, name) for name in _MAPS] + middle, figure)

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps in one FITS file."""
        attributes = self._choices() | {name: getattr(self, name).to_value(u.AA) for name in _OFFSETS}
        attributes["bisector_levels"] = list(self.bisectors)
        write_result(path, kind=_KIND, version=_VERSION, maps=self._maps(), attributes=attributes, overwrite=overwrite)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        stored = read_result(path, kind=_KIND, version=_VERSION)
        maps, attributes = dict(stored.maps), stored.attributes
        levels = enumerate(attributes["bisector_levels"], start=1)
        bisectors = {level: maps.pop(f"bisector_{number}") for number, level in levels}
        offsets = {name: attributes[name] * u.AA for name in _OFFSETS}
        return cls(**maps, **offsets, **cls._restore_choices(attributes), bisectors=bisectors)
