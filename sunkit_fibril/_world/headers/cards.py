"""Headers as plain dictionaries with upper-case keys, which are far quicker than `astropy.io.fits.Header`."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from astropy.io import fits

Cards = dict[str, Any]

_COMMENTARY = {"", "COMMENT", "HISTORY", "KEYCOMMENTS"}
_UNPRINTABLE = re.compile(r"[^ -~]")


def as_cards(header: Mapping[str, Any] | fits.Header) -> Cards:
    """Copy the cards that have a value, without commentary."""
    cards = {}
    for key, value in header.items():
        key = key.upper()
        if key not in _COMMENTARY and isinstance(value, str | int | float | np.number | np.bool_):
            cards[key] = value
    return cards


def number(cards: Cards, key: str, default: float = math.nan) -> float:
    """Return a card as a number, or ``default`` if it is missing, not finite or not numeric."""
    try:
        value = float(cards[key])
    except (KeyError, ValueError):
        return default
    return value if math.isfinite(value) else default


def text(cards: Cards, *keys: str) -> str:
    """Return the cards' values in upper case, joined by spaces."""
    return " ".join(str(cards[key]).strip() for key in keys if key in cards).upper()


def drop(cards: Cards, keys: Iterable[str]) -> None:
    """Remove those of ``keys`` that are there."""
    for key in keys:
        cards.pop(key, None)


def typed_value(stated: str) -> str | int | float:
    """Return the number that the text of a card's value stands for, or else the text."""
    with suppress(ValueError):
        # Python would also take "20170713_201558" for a number.
        if "_" not in stated:
            return int(stated) if stated.lstrip("+-").isdecimal() else float(stated)
    return stated


def card_value(value: Any) -> str | int | float | bool:
    """Return ``value`` in a form that FITS can hold; other characters become backslash escapes."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def header_text(cards: Mapping[str, Any]) -> str:
    """Return the cards as FITS text for wcslib. `astropy.io.fits` would round the numbers to fit 20 characters."""
    return "".join(f"{key:8}= {_fits_value(value)}".ljust(80)[:80] for key, value in cards.items())


def _fits_value(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''")[:66] + "'"
    return str(value) if isinstance(value, int) else f"{value:.17E}"


def pair(cards: Cards, key: str, default: Any = math.nan) -> np.ndarray:
    """Return the numbers of a card for axes 1 and 2, with a ``default`` for both or for each."""
    values = np.array([number(cards, f"{key}{axis}") for axis in (1, 2)])
    return np.where(np.isnan(values), default, values)
