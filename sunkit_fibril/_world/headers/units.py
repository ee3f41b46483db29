"""Units of the data and of the wavelength, in spellings that sunpy and FITS accept."""

import math
import re
from functools import lru_cache

import astropy.units as u

from sunkit_fibril._utils.warnings import FILTERS_LOCK, ignoring
from sunkit_fibril._world.headers.cards import Cards, drop, number, text

_DATA_UNITS = {
    **dict.fromkeys(["CCD COUNTS", "COUNTS", "COUNT", "CTS"], "ct"),
    **dict.fromkeys(["GAUSS", "MX/CM^2", "MX/CM2", "MX / CM2"], "G"),
    **{"ADU": "adu", "DN": "DN", "KM/S": "km/s", "M/S": "m/s", "DEGREE": "deg", "DEGREES": "deg"},
}
_WAVELENGTH_UNITS = {
    **dict.fromkeys(["A", "AA", "ANG", "ANGSTROM", "ANGSTROEM", "0.1NM", "10**-10M", "-10"], "Angstrom"),
    **dict.fromkeys(["NM", "NANOMETER", "-9"], "nm"),
    **dict.fromkeys(["UM", "MICRON", "MICROMETER", "-6"], "um"),
    **dict.fromkeys(["MM", "MILLIMETER", "-3"], "mm"),
    **dict.fromkeys(["CM", "CENTIMETER", "-2"], "cm"),
    **dict.fromkeys(["M", "METER", "0"], "m"),
    **dict.fromkeys(["PM", "PICOMETER", "-12"], "pm"),
}


def repair(cards: Cards) -> None:
    """Respell BUNIT and WAVEUNIT. A BUNIT that is no unit moves to SRCUNIT."""
    if "BUNIT" in cards:
        stated = str(cards.pop("BUNIT")).strip()
        spelling = _standard_spelling(stated)
        cards.update({"SRCUNIT": stated} if spelling is None else {"BUNIT": spelling})
    if text(cards, "INSTRUME") == "VBI" and "LINEWAV" in cards and "WAVELNTH" not in cards:
        cards.update(WAVELNTH=cards["LINEWAV"], WAVEUNIT="nm")
    repair_wavelength(cards)


def repair_wavelength(cards: Cards) -> None:
    """Respell WAVEUNIT alone."""
    spelling = re.sub(r"[\[\]() ]|S$", "", text(cards, "WAVEUNIT")).replace("METRE", "METER")
    wavelength_unit = _WAVELENGTH_UNITS.get(spelling)
    drop(cards, ["WAVEUNIT"])
    if wavelength_unit:
        cards["WAVEUNIT"] = wavelength_unit
    if math.isnan(number(cards, "WAVELNTH")):
        drop(cards, ["WAVELNTH"])


@lru_cache
def unit_string(unit: u.UnitBase) -> str:
    """Spell a unit for BUNIT: in the FITS way where there is one (there is none for DN)."""
    try:
        return str(unit.to_string("fits"))
    except ValueError:
        return str(unit.to_string())


@lru_cache
def _standard_spelling(stated: str) -> str | None:
    # Unlike "silent", "warn" accepts discouraged spellings such as DN/s/pixel.
    with FILTERS_LOCK, ignoring(u.UnitsWarning):
        unit = u.Unit(_DATA_UNITS.get(stated.upper(), stated), parse_strict="warn")
    return None if isinstance(unit, u.UnrecognizedUnit) or not unit.scale > 0 else unit_string(unit)
