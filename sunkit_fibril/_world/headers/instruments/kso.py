"""Kanzelhoehe Observatory: a rotation that sunpy ignores, and a radius in pixels."""

import math

from sunkit_fibril._world.headers import axes
from sunkit_fibril._world.headers.cards import Cards, drop, number, text


def matches(cards: Cards) -> bool:
    """Tell whether the header is from Kanzelhoehe."""
    origin = text(cards, "OBSVTRY", "OBSRVTRY", "TELESCOP", "ORIGIN")
    return "KANZEL" in origin or bool({"KSO", "KHPI"} & set(origin.split())) or text(cards, "INSTRUME") == "HA2"


def repair(cards: Cards, original: Cards) -> None:
    """Apply the rotation and put the limb in arcsec."""
    for axis in (1, 2):
        cards.setdefault(f"CUNIT{axis}", "arcsec")
        cards.setdefault(f"CRVAL{axis}", 0.0)
    if "WAVELNTH" in cards:
        cards.setdefault("WAVEUNIT", "Angstrom")
    angle = -number(cards, "ANGLE", -number(cards, "CROTA1", number(original, "CROTA1", 0)))
    if not {"CROTA2", "CD1_1", *axes.MATRIX_KEYS} & cards.keys():
        cards["CROTA2"] = angle
    elif angle and _rotated_without_angle_card(cards, original):
        raise ValueError(
            f"This KSO Map was rotated by sunpy, which ignores its own rotation of {angle:.2f} deg, and the header no "
            "longer says where north is. Open the file with sunkit_fibril.read_map, and rotate or cut that Map."
        )

    limb = number(cards, "RSUN_ARC", number(original, "SOLAR_R") * abs(number(original, "CDELT1")))
    if math.isfinite(limb):
        cards["RSUN_OBS"] = limb
    drop(cards, ["ANGLE", "CROTA1", "CENTER_X", "CENTER_Y"])


def _rotated_without_angle_card(cards: Cards, original: Cards) -> bool:
    """Tell whether PC comes from ``Map.rotate``, which deletes CROTA1 without having applied it."""
    stated = "CROTA1" in cards or "CROTA2" in original or {"CROTA1", "PC1_1"} <= original.keys()
    return "PC1_1" in cards and not stated
