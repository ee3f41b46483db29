"""Tell the axes of a FITS cube apart, and put their cards in standard form."""

import re

import numpy as np
from astropy.time import Time

from sunkit_fibril._world.cube.wavelength_units import wavelength_unit
from sunkit_fibril._world.headers import axes, image_header, orientation, repair_header
from sunkit_fibril._world.headers.cards import Cards, drop, number, text
from sunkit_fibril._world.headers.instruments import chase
from sunkit_fibril._world.headers.no_wcs import Scale
from sunkit_fibril._world.wcs import key_axes, renumber

_STANDARD_SPECTRAL = re.compile(r"(WAVE|AWAV|FREQ|WAVN|ENER)(-[A-Z0-9]{3})?")
_SPELLED_OUT = re.compile(r"WAVELENGTH|LAMBDA")


def cube_header(cards: Cards) -> Cards:
    """Repair the cards of a cube, and respell its spectral axis, rest wavelength and reference time."""
    unoriented = orientation.says_unknown(cards)
    cards = repair_header(cards)
    if unoriented:
        orientation.disclaim_north(cards)
    for axis in range(1, cards["NAXIS"] + 1):
        if _SPELLED_OUT.fullmatch(text(cards, f"CTYPE{axis}")):
            cards[f"CTYPE{axis}"] = "WAVE"
        if text(cards, f"CTYPE{axis}").startswith(("WAVE", "AWAV")):
            stated = text(cards, f"CUNIT{axis}") or text(cards, "WAVEUNIT")
            if unit := wavelength_unit(stated):
                cards[f"CUNIT{axis}"] = unit.to_string("fits")
    if chase.matches(cards) and number(cards, "WAVE_LEN") > 0:
        cards.setdefault("RESTWAV", number(cards, "WAVE_LEN") * 1e-10)
    if text(cards, "DATEREF") and not {"MJDREF", "MJDREFI"} & cards.keys():
        cards["MJDREF"] = float(Time(text(cards, "DATEREF")).mjd)
    return cards


def spectral_number(cards: Cards) -> int | None:
    """Return the FITS axis that is spectral, if the header says which and gives its values."""
    for axis in range(1, cards["NAXIS"] + 1):
        stepped = text(cards, f"CTYPE{axis}").endswith("-TAB") or {f"CDELT{axis}", f"CD{axis}_{axis}"} & cards.keys()
        if stepped and _STANDARD_SPECTRAL.fullmatch(text(cards, f"CTYPE{axis}")):
            return axis
    return None


def sky_numbers(cards: Cards, spectral: int) -> list[int]:
    """Return the FITS axes of longitude and latitude: those so named, or else the first two of some length."""
    others = [axis for axis in range(1, cards["NAXIS"] + 1) if axis != spectral]
    named = [axis for name in ("HPLN", "HPLT") for axis in others if text(cards, f"CTYPE{axis}").startswith(name)]
    return named if len(named) == 2 else sorted(sorted(others, key=lambda axis: cards[f"NAXIS{axis}"] == 1)[:2])


def standard_axes(cards: Cards, sky: list[int], scale: Scale | None) -> Cards:
    """Return the cards with the sky axes completed as an image's are, and CDELT and PC on every axis."""
    shape = cards[f"NAXIS{sky[1]}"], cards[f"NAXIS{sky[0]}"]
    image = image_header(renumber(cards, {sky[0]: 1, sky[1]: 2}), shape, scale=scale)
    kept = {key: value for key, value in cards.items() if key_axes(key) and key_axes(key)[0] not in sky}
    drop(kept, [key for key in kept if key.startswith(("CD", "PC", "CROTA")) and not key.startswith("CDELT")])
    standard = renumber(image, {1: sky[0], 2: sky[1]}) | kept
    standard |= {key: value for key, value in cards.items() if key.startswith("NAXIS")}
    every = range(1, cards["NAXIS"] + 1)
    for row in every:
        steps = np.array([_step(cards, row, column) for column in every])
        if row in sky:
            steps *= 0 if scale else axes.arcsec_per_unit({"CUNIT1": cards.get(f"CUNIT{row}", "")})[0]
        else:
            standard[f"CDELT{row}"] = float(steps[row - 1]) or 1.0
        for column in every:
            if steps[column - 1] and row != column and not (row in sky and column in sky):
                standard[f"PC{row}_{column}"] = steps[column - 1] / standard[f"CDELT{row}"]
    return standard


def _step(cards: Cards, row: int, column: int) -> float:
    if any(key.startswith(f"CD{row}_") for key in cards) and not any(key.startswith(f"PC{row}_") for key in cards):
        return number(cards, f"CD{row}_{column}", 0)
    return number(cards, f"CDELT{row}", 1) * number(cards, f"PC{row}_{column}", row == column)
