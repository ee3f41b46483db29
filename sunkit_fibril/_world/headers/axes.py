"""The two sky axes, in one form: helioprojective, in arcsec, with CDELT and PC."""

import math
import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sunkit_fibril._utils.errors import ScaleError
from sunkit_fibril._world.headers import standard_wcs
from sunkit_fibril._world.headers.cards import Cards, drop, number, pair, text

# The WCSNAME of coordinates that are only offsets: they tie the image to no place on the Sun.
NO_POINTING = "Offsets from an unknown position"
MATRIX_KEYS = ("PC1_1", "PC1_2", "PC2_1", "PC2_2")
_CD_KEYS = ("CD1_1", "CD1_2", "CD2_1", "CD2_2")
GEOMETRY_KEYS = (
    *(f"{key}{axis}" for key in ("CTYPE", "CUNIT", "CRPIX", "CRVAL", "CDELT") for axis in (1, 2)),
    *MATRIX_KEYS,
)
# From a tenth of DKIST's finest pixel to a Sun four pixels across.
PIXEL_RANGE = (5e-4, 500.0)
# In degrees. The widest coronagraph sees 16.
_WIDEST_FIELD = 20
# No telescope has pixels this small in arcsec, so without a unit they are in the standard's default, degrees.
_SURELY_DEGREES = 2e-3

_ARCSEC = {"arcsec": 1.0, "arcmin": 60.0, "deg": 3600.0, "rad": 648000 / math.pi, "mas": 1e-3}
_UNIT_SPELLING = re.compile(r"(arcsec|arcmin|deg|rad|mas)(onds?|utes?|rees?|ians?|s)?(/pix(el)?)?")
_NUMERIC_KEY = re.compile(r"(CRVAL|CRPIX|CROTA)\d?|(PC|CD)\d_\d")
_OLD_TYPE = re.compile(r"SOLAR[-_ ]?([XY])|HP(LN|LT)-*")
_OTHER_FRAME = re.compile(r"(RA--|DEC-|[A-Z]L(ON|AT)|(CR|HG|HR)L[NT]|SOL[XYZ]|RA$|DEC$)")
_SUPERSEDED = re.compile(
    r"(CTYPE|CUNIT|CRPIX|CRVAL|CDELT|CNAME|NAXIS)([3-9]|\d[A-Z])|(PC|CD)\d_\d[A-Z]?|CROTA\d?"
    r"|WCSAXES[A-Z]?|WCSNAME[A-Z]|L(ON|AT)POLE[A-Z]?"
)


class FrameError(ValueError):
    """The axes are not helioprojective."""


def repair(cards: Cards) -> None:
    """Respell the types and units of the sky axes, wherever they are among a cube's. Drop placeholders for numbers."""
    for key in [key for key in cards if _NUMERIC_KEY.fullmatch(key) and math.isnan(number(cards, key))]:
        if re.search(r"\d", text(cards, key)):
            raise ValueError(f"The header has {key} = {cards[key]!r}, which is not a number; correct it.")
        # Half a pointing is none.
        drop(cards, ["CRVAL1", "CRVAL2"] if key in ("CRVAL1", "CRVAL2") and cards.get("NAXIS", 2) == 2 else [key])
    for axis in range(1, 6):
        kind, unit = text(cards, f"CTYPE{axis}"), text(cards, f"CUNIT{axis}")
        if old := _OLD_TYPE.fullmatch(kind):
            cards[f"CTYPE{axis}"] = "HPLN-TAN" if (old[1] or old[2]) in ("X", "LN") else "HPLT-TAN"
        if not unit:
            # Solar-X and Solar-Y are in arcsec by definition, and some headers give the unit as the type.
            unit = "arcsec" if old and old[1] else kind
            if kind.startswith("HPL") and 0 < _longest_step(cards, axis) < _SURELY_DEGREES:
                unit = "deg"
        if angle := _UNIT_SPELLING.fullmatch(re.sub("[-_ ]", "", unit.lower())):
            cards[f"CUNIT{axis}"] = angle[1]


def _longest_step(cards: Cards, axis: int) -> float:
    return max(abs(number(cards, key, 0)) for key in (f"CDELT{axis}", f"CD{axis}_1", f"CD{axis}_2"))


def states_scale(cards: Cards) -> bool:
    """Tell whether CDELT, a CD matrix or a PC matrix that is more than a rotation gives the size of a pixel."""
    if all(_longest_step(cards, axis) for axis in (1, 2)):
        return True
    if {"CDELT1", "CDELT2"} & cards.keys():
        return False
    # CDELT is 1 by default, and astropy writes a CD matrix as PC.
    return bool({*MATRIX_KEYS} & cards.keys()) and not math.isclose(pixel_area(linear_part(cards)), 1, rel_tol=0.05)


def complete(cards: Cards) -> None:
    """Rewrite axes 1 and 2 in the one form and drop all others, or raise `ScaleError` or `FrameError`."""
    if in_other_frame(cards):
        raise FrameError(
            f"its axes are {text(cards, 'CTYPE1')!r} and {text(cards, 'CTYPE2')!r}, but sizes and angles on the sky "
            "need helioprojective ones. Reproject it first, with Map.reproject_to and a helioprojective WCS."
        )
    matrix = sky_matrix(cards)
    if (field := (np.hypot(*matrix) * pair(cards, "NAXIS")).max() / 3600) > _WIDEST_FIELD:
        raise ScaleError(f"its pixels would make it {field:.0f} degrees wide, so their unit is probably wrong.")
    arcsec = arcsec_per_unit(cards)
    steps = pair(cards, "CDELT") * arcsec
    reference = pair(cards, "CRVAL", 0) * arcsec
    types = [text(cards, "CTYPE1"), text(cards, "CTYPE2")]
    if types[0].startswith("HPLT"):
        matrix, reference, steps = matrix[::-1], reference[::-1], np.full(2, np.nan)
    projection = types[0][4:8] if re.match(r"HPL[NT]-[A-Z]{3}", types[0]) else "-TAN"
    reference, roll = standard_wcs.pop_pole(cards, reference, projection)
    matrix = rotation(roll) @ matrix
    standard_wcs.pop_distortion(cards)
    if not math.isclose(abs(steps[0] * steps[1]), pixel_area(matrix), rel_tol=1e-3):
        # PC is no pure rotation, so CDELT alone would misstate Map.scale.
        steps = np.hypot(*matrix)
    reference[0] = math.remainder(reference[0], 360 * 3600)

    if not {"DATE-OBS", "CRVAL1"} <= cards.keys():
        cards["WCSNAME"] = NO_POINTING
    drop(cards, [key for key in cards if _SUPERSEDED.fullmatch(key)])
    for axis, name in ((1, "HPLN"), (2, "HPLT")):
        cards[f"CTYPE{axis}"] = name + projection
        cards[f"CUNIT{axis}"] = "arcsec"
        cards[f"CRPIX{axis}"] = number(cards, f"CRPIX{axis}", (cards[f"NAXIS{axis}"] + 1) / 2)
        cards[f"CRVAL{axis}"] = float(reference[axis - 1])
        cards[f"CDELT{axis}"] = float(steps[axis - 1])
    cards.update(zip(MATRIX_KEYS, (matrix / steps[:, None]).ravel().tolist(), strict=True))
    cards["NAXIS"] = 2


def in_other_frame(cards: Cards) -> bool:
    """Tell whether the axes are heliographic, equatorial or the like."""
    return any(_OTHER_FRAME.match(text(cards, f"CTYPE{axis}")) for axis in (1, 2))


def has_pointing(cards: Cards) -> bool:
    """Tell whether a completed header says where on the Sun the image is."""
    return cards.get("WCSNAME") != NO_POINTING


def arcsec_per_unit(cards: Cards) -> NDArray[np.float64]:
    """Return the size of each axis's unit, or NaN where it is not an angle."""
    return np.array([_ARCSEC.get(cards.get(f"CUNIT{axis}", ""), math.nan) for axis in (1, 2)])


def sky_matrix(cards: Cards) -> NDArray[np.float64]:
    """Return the arcsec along each world axis (row) for a step along each pixel axis (column)."""
    if text(cards, "CTYPE1").endswith("-TAB"):
        raise ScaleError("its coordinates are in a separate table (CTYPE1 ends in -TAB).")
    if not states_scale(cards):
        raise ScaleError("its header has no CDELT1 and CDELT2 other than 0, nor a CD matrix.")
    matrix = linear_part(cards) * arcsec_per_unit(cards)[:, None]
    if np.isnan(matrix).any():
        raise ScaleError(f"CUNIT1 and CUNIT2 are {cards.get('CUNIT1')!r} and {cards.get('CUNIT2')!r}, not angles.")
    sides = np.hypot(*matrix)
    if matrix.any() and not PIXEL_RANGE[0] <= sides.min() <= sides.max() <= PIXEL_RANGE[1]:
        raise ScaleError(f"its header makes a pixel {sides[0]:.4g} by {sides[1]:.4g} arcsec.")
    if pixel_area(matrix) <= 0.05 * sides.prod():
        raise ScaleError("its PC or CD matrix is singular, or nearly so.")
    return matrix


def linear_part(cards: Cards) -> NDArray[np.float64]:
    """Return `sky_matrix` in the header's own units, in which a missing CDELT is 1."""
    matrix = np.array([[axis_step(cards, row, column) for column in (1, 2)] for row in (1, 2)], float)
    if any(key in cards for key in (*MATRIX_KEYS, *_CD_KEYS)):
        return matrix
    roll = number(cards, "CROTA2", number(cards, "CROTA", number(cards, "CROTA1", 0)))
    # The standard has CROTA on the latitude axis, but sunpy reads CROTA2 whichever axis that is.
    if text(cards, "CTYPE1").startswith("HPLT") and number(cards, "CROTA1", 0):
        roll = -number(cards, "CROTA1")
    units = np.nan_to_num(arcsec_per_unit(cards), nan=1.0)[:, None]
    return rotation(roll) @ (matrix * units) / units


def axis_step(cards: Cards, row: int, column: int) -> float:
    """Return the change along world axis ``row`` for a step along pixel axis ``column``, from CDELT and PC, or CD."""
    if {key[:4] for key in cards} & {f"CD{row}_", f"PC{row}_"} == {f"CD{row}_"}:
        return number(cards, f"CD{row}_{column}", 0)
    return number(cards, f"CDELT{row}", 1) * number(cards, f"PC{row}_{column}", row == column)


def set_matrix(cards: Cards, matrix: NDArray[np.float64]) -> None:
    """Make ``matrix``, in arcsec, the header's `sky_matrix`."""
    steps = np.hypot(*matrix)
    cards.update(CUNIT1="arcsec", CUNIT2="arcsec", CDELT1=float(steps[0]), CDELT2=float(steps[1]))
    cards.update(zip(MATRIX_KEYS, (matrix / steps[:, None]).ravel().tolist(), strict=True))
    drop(cards, ["CROTA", "CROTA1", "CROTA2", *_CD_KEYS])


def rotation(degrees: float) -> NDArray[np.float64]:
    """Return the matrix that CROTA2 stands for."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def pixel_area(matrix: NDArray[np.float64]) -> float:
    """Return the absolute determinant."""
    return float(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]))


def linear_position(cards: Cards, x: ArrayLike, y: ArrayLike) -> NDArray[np.float64]:
    """Return the arcsec west and north in a completed header. Over the disk, projections differ by 0.01 arcsec."""
    x, y = np.subtract(x, cards["CRPIX1"] - 1.0), np.subtract(y, cards["CRPIX2"] - 1.0)
    return np.array(
        [cards[f"CRVAL{i}"] + cards[f"CDELT{i}"] * (cards[f"PC{i}_1"] * x + cards[f"PC{i}_2"] * y) for i in (1, 2)]
    )
