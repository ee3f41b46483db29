"""What the user says of a scan."""

from numbers import Integral
from typing import NamedTuple

import astropy.units as u
import numpy as np

from sunkit_fibril._world.cube.make import Medium


class CubeOptions(NamedTuple):
    """The arguments of `read_cube`, with ``wavelengths`` in Angstrom."""

    wavelengths: np.ndarray | None
    scale: u.Quantity | None
    hdu: int | str | None
    spectral_axis: int | None
    medium: Medium
    scan: int | None
    stokes: int | None

    def along(self, name: str, length: int) -> int | slice:
        """Return what to take along the axis "scan" or "stokes". Unless it is chosen or of length 1, it is kept."""
        if (index := getattr(self, name)) is None:
            return 0 if length == 1 else slice(None)
        if not (isinstance(index, Integral) and -length <= int(index) < length):
            raise ValueError(f"{name} is {index!r}, but the cube has {length}. Give 0 to {length - 1}.")
        return int(index) % length

    def refuse(self, kind: str, *names: str) -> None:
        """Raise if one of these options is given for a ``kind`` of scan that has no use for it. 0 is the only one."""
        for name in names:
            if getattr(self, name) is not None and (name == "spectral_axis" or getattr(self, name) not in (0, -1)):
                raise ValueError(f"{name} has no meaning for {kind}. Leave it out.")
