"""Units of wavelength as people write them, and wavelengths that come without one."""

import re
from typing import Any

import astropy.units as u
import numpy as np

from sunkit_fibril._utils.errors import OptionNeededError
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.headers.units import repair_wavelength

_MILLI_ANGSTROM = u.Unit(1e-3 * u.AA)
_LETTERS = str.maketrans({"Å": "A", "å": "a", "\u212b": "A", "ö": "o", "Ö": "O", "µ": "u", "μ": "u"})
# No line is seen from the ground below 2000 Angstrom, while the lines seen there all lie below 2000 nm. Such numbers
# are Angstrom only near the far-ultraviolet lines of the chromosphere and the transition region.
_ANGSTROM_RANGE = 2000, 130_000
_ULTRAVIOLET_LINES = np.array([304, 972.5, 977, 1026, 1032, 1206.5, 1216, 1335, 1356, 1394, 1403, 1548, 1551, 1640])
_NEAR_LINE = 3


def wavelength_unit(spelling: str) -> u.UnitBase | None:
    """Return the length that a word such as "nm", "Angstroem" or "mA" stands for."""
    spelling = spelling.strip().translate(_LETTERS)
    if re.fullmatch(r"m(illi)?-?(aa?|ang|angstroe?ms?)", spelling, re.IGNORECASE):
        return _MILLI_ANGSTROM
    cards = {"WAVEUNIT": spelling}
    repair_wavelength(cards)
    return u.Unit(cards["WAVEUNIT"]) if cards else None


def unit_in_text(text: str) -> u.UnitBase | None:
    """Return the unit that a heading or a comment states, as "wavelength [nm]" does, but "the 656 nm line" does not."""
    text = text.translate(_LETTERS)
    marked = re.findall(r"(?:[\[(/_]|\bin |\bunits? ?[:=]? )\W*?([A-Za-z]+|-?\d+(?=\]))\b", text, re.IGNORECASE)
    # A single letter is a unit only where it is set off, or stands last.
    marked = [word for word in marked if len(word) > 1 or re.search(rf"\b{word} *([\])]|$)|_{word}\b", text, re.M)]
    prose = re.findall(r"(?<![\d\w])(?<!\d )[A-Za-z]{2,}|^\W*\b[Am] *$", text, re.MULTILINE)
    for words in (marked, prose):
        units = {wavelength_unit(word.lstrip("#;%! \n")) for word in words if word != "0"} - {None}
        if len(units) > 1:
            raise OptionNeededError(
                f"{' '.join(text.split())[:80]!r} names several units of wavelength.", "wavelength_unit"
            )
        if units:
            return units.pop()
    return None


def absolute_wavelengths(values: Any, unit: Any, line_center: u.Quantity | None) -> Any:
    """Give numbers that were read without a unit the user's ``unit``, or else Angstrom, and add ``line_center``."""
    stated = getattr(values, "unit", None)
    if unit is not None:
        length = wavelength_unit(unit) if isinstance(unit, str) else u.Unit(unit)
        if length is None or not length.is_equivalent(u.AA):
            raise ValueError(f"wavelength_unit is {unit!r}. Give a length, such as 'nm', 'Angstrom' or 'mA'.")
        if stated not in (None, u.one, length):
            raise ValueError(f"wavelength_unit is {unit}, but the wavelengths are in {stated}. Leave it out.")
        values = u.Quantity(getattr(values, "value", values), length)
    elif stated == u.one:
        _check_angstrom(values.value, are_offsets=line_center is not None)
        values = values.value * u.AA
    if not isinstance(values, u.Quantity) or not values.unit.is_equivalent(u.AA) or not values.size:
        return values
    if line_center is None:
        _refuse_offsets(values.value)
        return values
    center = positive_value(line_center, u.AA, "line_center") * u.AA
    if abs(values).max() > 0.1 * center:
        raise ValueError(f"line_center is {center}, but {abs(values).max()} is no offset from it. Check the units.")
    return center + values


def _refuse_offsets(values: np.ndarray) -> None:
    if np.min(values) <= 0:
        raise OptionNeededError(
            f"The wavelengths run from {np.min(values):g} to {np.max(values):g}, so they are offsets, not absolute "
            "wavelengths. Give the wavelength that they count from with line_center=.",
            "line_center",
        )


def _check_angstrom(values: np.ndarray, *, are_offsets: bool) -> None:
    if not are_offsets:
        _refuse_offsets(values)
        low, high = _ANGSTROM_RANGE
        if low <= np.min(values) <= np.max(values) <= high:
            return
        if np.abs(_ULTRAVIOLET_LINES - np.median(values)).min() < _NEAR_LINE:
            return
    problem = "are offsets" if are_offsets else "cannot be Angstrom for any known line"
    raise OptionNeededError(
        f"The wavelengths from {np.min(values):g} to {np.max(values):g} have no unit, and {problem}. Write the unit "
        "beside them, or give it with wavelength_unit=, as in 'nm', 'm' or 'mA'.",
        "wavelength_unit",
    )
