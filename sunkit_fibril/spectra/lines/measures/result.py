"""The result of the model-free measures."""

import os
from dataclasses import dataclass
from typing import Self

import astropy.units as u
from sunpy.map import GenericMap

from sunkit_fibril.spectra.lines.maps import LineMaps

_MAPS = ("core_intensity", "core_width", "core_velocity", "cog_velocity", "dopplergram")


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
    _format = "LineMeasures", 2
    _lengths = (*LineMaps._lengths, "core_width_offset", "wing_offset")

    def _maps(self) -> dict[str, GenericMap]:
        maps = {name: getattr(self, name) for name in (*_MAPS, "status")}
        return maps | {f"bisector_{number}": smap for number, smap in enumerate(self.bisectors.values(), start=1)}

    def _plotted(self) -> list[GenericMap]:
        return [getattr(self, name) for name in _MAPS] + list(self.bisectors.values())[len(self.bisectors) // 2 :][:1]

    def write(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Save the Maps in one FITS file."""
        self._write(path, overwrite, {}, bisector_levels=list(self.bisectors))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file from `write`."""
        stored, fields = cls._read(path)
        levels = enumerate(stored.attributes["bisector_levels"], start=1)
        bisectors = {level: fields.pop(f"bisector_{number}") for number, level in levels}
        return cls(**fields, bisectors=bisectors)
