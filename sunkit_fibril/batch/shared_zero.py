"""Give all the scans of a run one zero of velocity, so that their velocities can be compared."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import astropy.units as u
import numpy as np
from ndcube import NDCube
from sunpy.map import GenericMap

from sunkit_fibril._utils.warnings import collecting, warn
from sunkit_fibril._world.cube.spectra import Spectra, unpack_cube
from sunkit_fibril._world.maps import option_of
from sunkit_fibril.spectra.lines.maps import LineMaps
from sunkit_fibril.spectra.subsample import spread_indices

# To find every line of a mixed run, this many scans are opened at its start, and as many again spread through it.
_SCANS_EXAMINED = 12


@dataclass(frozen=True)
class Zero:
    """The zero of velocity of one line, in Angstrom."""

    wavelength: float
    scan: str
    """The name of the file in which it was measured."""
    stated: float | None
    """The rest wavelength in that file's header, if it had one that could not be used."""

    def suits(self, spectra: Spectra) -> bool:
        """Tell whether a scan covers this line, and has no better zero of its own."""
        covered = spectra.wavelengths[0] <= self.wavelength <= spectra.wavelengths[-1]
        return bool(covered) and spectra.rest_wavelength in (None, self.stated)


def share_zero(
    sources: Sequence[Path], read: Callable[[Path], NDCube], analyse: partial, measure: Callable[[NDCube], LineMaps]
) -> tuple[Callable[[NDCube], Any], list[dict[str, Any]]]:
    """Return ``analyse`` with the zeros that ``measure`` finds, if the run needs any, and a record of them."""
    needed = len(sources) > 1 and analyse.keywords["rest_wavelength"] is None
    zeros = _find_zeros(sources, read, measure) if needed else ()
    return partial(_analyse_with_zero, analyse, zeros) if zeros else analyse, [vars(zero) for zero in zeros]


def _analyse_with_zero(analyse: partial, zeros: tuple[Zero, ...], cube: NDCube) -> Any:
    spectra = unpack_cube(cube)
    if zero := next((zero for zero in zeros if zero.suits(spectra)), None):
        return _credit_zero_to_run(analyse(cube, rest_wavelength=zero.wavelength * u.AA), zero.scan)
    result = analyse(cube)
    if option_of(_maps_of(result)[0], "VELZSRC") != "cube":
        warn("This scan does not cover the line of the other scans, so it has a zero of velocity of its own.")
    return result


def _maps_of(result: Any) -> list[GenericMap]:
    if isinstance(result, LineMaps):
        return list(result._maps().values())
    return [value for value in vars(result).values() if isinstance(value, GenericMap)]


def _credit_zero_to_run(result: Any, scan: str) -> Any:
    """Record that the zero of velocity of a new result was measured in ``scan``, for a whole batch."""
    for smap in _maps_of(result):
        smap.meta.update({"velzsrc": "run", "velzfile": quote(scan, errors="surrogateescape")})
    return replace(result, rest_wavelength_source="run") if isinstance(result, LineMaps) else result


def _find_zeros(sources: Sequence[Path], read: Callable[[Path], NDCube], analyse: Any) -> tuple[Zero, ...]:
    """Measure the zero of each line in its first usable scan, so that adding later scans to a run changes nothing."""
    zeros: list[Zero] = []
    trusted: set[float | None] = set()
    count = min(_SCANS_EXAMINED, len(sources))
    for index in np.union1d(np.arange(count), spread_indices(len(sources), count)):
        # A bad scan is passed over here. Its faults are reported when its own turn comes.
        with suppress(Exception), collecting():
            spectra = unpack_cube(cube := read(sources[index]))
            if spectra.rest_wavelength in trusted or any(zero.suits(spectra) for zero in zeros):
                continue
            result = analyse(cube)
            if result.rest_wavelength_source == "cube":
                trusted.add(spectra.rest_wavelength)
            elif _shows_a_line(result):
                zeros.append(Zero(float(result.rest_wavelength.value), sources[index].name, spectra.rest_wavelength))
    return tuple(zeros)


def _shows_a_line(result: LineMaps) -> bool:
    """Tell a scan of the Sun from a dark or a clouded one. A quiet scan has a line, but may have no cloud."""
    return result.rest_wavelength_source == "background" or bool(np.mean(result.status.data == 0) > 0.05)
