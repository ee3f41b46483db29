"""What astropy's WCS makes of the cards that turn, shift or distort the two sky axes."""

import math
import re

import erfa
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS, Wcsprm
from numpy.typing import NDArray

from sunkit_fibril._utils.warnings import FILTERS_LOCK, warn
from sunkit_fibril._world.headers.cards import Cards, drop, header_text, number, text

_DRAFT_MATRIX_KEY = re.compile(r"(PC|CD)(?:00(\d)00(\d)|0?(\d)_0?(\d))")
_SIP_KEY = re.compile(r"[AB]_(ORDER|\d+_\d+)")
_LOOKUP_KEYS = ("CPDIS1", "CPDIS2", "CQDIS1", "CQDIS2", "D2IMDIS1", "D2IMDIS2")
# A distortion of up to this many pixels is left out.
_NEGLIGIBLE_DISTORTION = 0.25


def respell_matrix(cards: Cards) -> None:
    """Write PC001002, PC01_02 and their CD equivalents, from drafts of the standard, as PC1_2."""
    for key in [key for key in cards if key[:2] in ("PC", "CD") and len(key) > 5]:
        if match := _DRAFT_MATRIX_KEY.fullmatch(key):
            row, column = filter(None, match.groups()[1:])
            modern = f"{match[1]}{row}_{column}"
            if modern in cards and not np.isclose(number(cards, key), number(cards, modern), rtol=1e-4, atol=1e-9):
                raise ValueError(
                    f"The header has both {key} = {cards[key]} and {modern} = {cards[modern]}, so its rotation is "
                    "unknown. sunpy leaves this when it rotates a Map: open the original file with "
                    "sunkit_fibril.read_map, and rotate that Map."
                )
            cards.setdefault(modern, cards.pop(key))


def pop_pole(cards: Cards, reference: NDArray[np.float64], projection: str) -> tuple[NDArray[np.float64], float]:
    """
    Remove LONPOLE, LATPOLE and their PV equivalents, which sunpy ignores, and return what they come to.

    ``reference`` is the (longitude, latitude) of CRVAL, in arcsec. The results are the true position of the
    reference pixel, and a further roll in degrees, in the sense of CROTA2.
    """
    longitude_axis = 2 if text(cards, "CTYPE1").startswith("HPLT") else 1
    # In the TPV projection, the PV cards are a polynomial instead.
    parameters = () if projection == "-TPV" else range(5)
    keys = {"LONPOLE": "LONPOLE", "LATPOLE": "LATPOLE"} | {f"PV{longitude_axis}_{m}": f"PV1_{m}" for m in parameters}
    stated = {name: number(cards, key) for key, name in keys.items() if math.isfinite(number(cards, key))}
    drop(cards, keys)
    projection = projection if parameters else "-TAN"
    # In the usual projection, LATPOLE has no effect and LONPOLE is 180 by default.
    if not stated or (projection == "-TAN" and stated | {"LATPOLE": 0} == {"LONPOLE": 180, "LATPOLE": 0}):
        return reference, 0.0
    header = {"CTYPE1": f"HPLN{projection}", "CTYPE2": f"HPLT{projection}"} | stated
    if parameters:
        header |= {f"PV2_{m}": number(cards, key) for m in range(10) if (key := f"PV{3 - longitude_axis}_{m}") in cards}
    header |= {"CRVAL1": reference[0] / 3600, "CRVAL2": reference[1] / 3600}
    try:
        origin, above = np.radians(Wcsprm(header_text(header).encode()).p2s([[0, 0], [0, 0.01]], 1)["world"])
    except ValueError:
        raise ValueError(f"The header's {stated} do not fit its CRVAL and its projection; correct them.") from None
    return origin * erfa.DR2AS, round(-math.degrees(erfa.pas(*origin, *above)), 8)


def pop_distortion(cards: Cards) -> None:
    """Remove the cards of a distortion, which a Map cannot hold, or raise `ValueError` if it is large."""
    if tables := [key for key in _LOOKUP_KEYS if key in cards]:
        warn(f"The distortion that {tables[0]} names is not applied, so positions are only as good as the linear WCS.")
    polynomial = {key: value for key, value in cards.items() if _SIP_KEY.fullmatch(key)}
    drop(cards, [*tables, *polynomial])
    if not all(polynomial.get(key) in range(2, 21) for key in ("A_ORDER", "B_ORDER")):
        return
    centre = {f"CRPIX{axis}": number(cards, f"CRPIX{axis}", 0) for axis in (1, 2)}
    with FILTERS_LOCK:
        wcs = WCS(fits.Header({"CTYPE1": "HPLN-TAN-SIP", "CTYPE2": "HPLT-TAN-SIP"} | centre | polynomial), fix=False)
    pixels = np.reshape(np.meshgrid(*(np.linspace(1, cards[f"NAXIS{axis}"], 9) for axis in (1, 2))), (2, -1)).T
    if (shift := np.hypot(*(wcs.pix2foc(pixels, 1) - pixels).T).max()) > _NEGLIGIBLE_DISTORTION:
        raise ValueError(
            f"The header's SIP distortion (A_ORDER, B_ORDER) moves pixels by up to {shift:.2g}, and a Map cannot hold "
            "it. Resample the image on to an undistorted WCS first, with reproject.reproject_interp."
        )
