"""Tell the axes of a FITS cube apart, and put their cards in standard form."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from astropy.time import Time

from sunkit_fibril._world.cube.wavelength_units import wavelength_unit
from sunkit_fibril._world.headers import axes, image_header, orientation, repair_header
from sunkit_fibril._world.headers.cards import Cards, drop, number, text
from sunkit_fibril._world.headers.instruments import chase
from sunkit_fibril._world.headers.scale import Scale
from sunkit_fibril._world.wcs import build_wcs, key_axes, renumber

_STANDARD_SPECTRAL = re.compile(r"(WAVE|AWAV|FREQ|WAVN|ENER)(-[A-Z0-9]{3})?")
_SPELLED_OUT = re.compile(r"WAVELENGTH|LAMBDA")
_VELOCITY = re.compile(r"(VOPT|VRAD|VELO|ZOPT|BETA)(-[A-Z0-9]{3})?")
_TIME = re.compile(r"(TIME|UTC?|UT1|TAI|TT|TDB|GPS|MJD|JD)(-+TAB)?")
# The steps of the sparsest rasters are some tens of pixels of their slits.
_MOST_STRETCH = 300
_SECONDS = {"SEC": "s", "SECS": "s", "SECOND": "s", "SECONDS": "s", "MINUTES": "min", "HOURS": "h", "DAYS": "d"}


def cube_header(cards: Cards) -> Cards:
    """Repair the cards of a cube, and respell its spectral axis, rest wavelength and reference time."""
    cards = repair_header(cards) | (orientation.UNORIENTED if orientation.says_unknown(cards) else {})
    for axis in range(1, cards["NAXIS"] + 1):
        if _SPELLED_OUT.fullmatch(text(cards, f"CTYPE{axis}")):
            cards[f"CTYPE{axis}"] = "WAVE"
        elif _VELOCITY.fullmatch(text(cards, f"CTYPE{axis}")):
            _convert_velocities(cards, axis)
        elif is_time(cards, axis):
            stated = text(cards, f"CUNIT{axis}") or text(cards, "TIMEUNIT") or "s"
            cards |= {f"CTYPE{axis}": text(cards, f"CTYPE{axis}"), f"CUNIT{axis}": _SECONDS.get(stated, stated.lower())}
        # The SST's pipeline leaves these on the wrong axes when it transposes a cube.
        if axis < 3 and text(cards, f"PS{axis}_2").startswith("HPL") and text(cards, "CTYPE4").startswith("HPL"):
            del cards[f"PS{axis}_2"]
        if text(cards, f"CTYPE{axis}") == "STOKES":
            drop(cards, [f"CUNIT{axis}"])
        if text(cards, f"CTYPE{axis}").startswith(("WAVE", "AWAV")):
            stated = text(cards, f"CUNIT{axis}") or text(cards, "WAVEUNIT")
            if unit := wavelength_unit(stated):
                cards[f"CUNIT{axis}"] = unit.to_string("fits")
    if chase.matches(cards) and number(cards, "WAVE_LEN") > 0:
        cards.setdefault("RESTWAV", number(cards, "WAVE_LEN") * 1e-10)
    if text(cards, "DATEREF") > "1859" and not {"MJDREF", "MJDREFI"} & cards.keys():
        cards["MJDREF"] = float(Time(text(cards, "DATEREF")).mjd)
    return cards


def _convert_velocities(cards: Cards, axis: int) -> None:
    """Rewrite an axis of Doppler velocities as one of wavelengths, if its unit and a rest wavelength are given."""
    own = {key: value for key, value in cards.items() if key in ("RESTWAV", "RESTFRQ") or key_axes(key) == [axis]}
    unit = text(cards, f"CUNIT{axis}").lower().replace("sec", "s")
    # RESTWAV is in metres, and a velocity without a unit is more often in km/s than in the standard's m/s.
    if not 0 <= number(own, "RESTWAV", 0) < 1 or not (unit or text(own, f"CTYPE{axis}")[:4] in ("ZOPT", "BETA")):
        return
    with suppress(ValueError):
        wcs = build_wcs(renumber(own, {axis: 1}) | {"CDELT1": 1.0, "CUNIT1": unit}).wcs
        wcs.sptr("WAVE-???")
        steps = [key for key in cards if key.startswith(f"CD{axis}_") or key == f"CDELT{axis}"]
        cards |= {key: number(cards, key) * wcs.cdelt[0] for key in steps}
        cards |= {f"CTYPE{axis}": wcs.ctype[0], f"CUNIT{axis}": "m", f"CRVAL{axis}": wcs.crval[0]}


def is_time(cards: Cards, axis: int) -> bool:
    """Tell whether a FITS axis is named as time."""
    return bool(_TIME.fullmatch(text(cards, f"CTYPE{axis}")))


def is_spectral(cards: Cards, axis: int) -> bool:
    """Tell whether a FITS axis is named as spectral, whether or not its values can be used."""
    return any(kind.fullmatch(text(cards, f"CTYPE{axis}")) for kind in (_STANDARD_SPECTRAL, _VELOCITY))


def spectral_number(cards: Cards) -> int | None:
    """Return the FITS axis that is spectral, if the header says which and gives its values."""
    for axis in range(1, cards["NAXIS"] + 1):
        stepped = any(number(cards, key, 0) for key in (f"CDELT{axis}", f"CD{axis}_{axis}"))
        stepped |= text(cards, f"CTYPE{axis}").endswith("-TAB") or (
            cards[f"NAXIS{axis}"] == 1 and f"CDELT{axis}" in cards
        )
        if stepped and _STANDARD_SPECTRAL.fullmatch(text(cards, f"CTYPE{axis}")):
            return axis
    return None


def sky_numbers(cards: Cards, spectral: int | None) -> list[int]:
    """Return the FITS axes of longitude and latitude: those so named, or else up to two that are nothing else."""
    others = [axis for axis in range(1, cards["NAXIS"] + 1) if axis != spectral]
    named = [axis for name in ("HPLN", "HPLT") for axis in others if text(cards, f"CTYPE{axis}").startswith(name)]
    others = [axis for axis in others if not (is_time(cards, axis) or is_spectral(cards, axis))]
    others = [axis for axis in others if text(cards, f"CTYPE{axis}") != "STOKES"]
    # Colours and Stokes parameters make the shortest axes.
    others.sort(key=lambda axis: (cards[f"NAXIS{axis}"] == 1, cards[f"NAXIS{axis}"] <= 4))
    return named if len(named) == 2 else sorted(others[:2])


def add_missing_axes(cards: Cards, spectral: int) -> None:
    """Add the axes of length 1 that a file leaves out, until there are two on the sky, as even a lone slit needs."""

    def add(**values: Any) -> None:
        cards["NAXIS"] += 1
        cards.update({f"{key}{cards['NAXIS']}": value for key, value in (values | {"NAXIS": 1}).items()})

    # IDL leaves out the last axes if their length is 1, but the coordinates still count on them.
    while any(re.match("HPL|.*-TAB$", text(cards, f"CTYPE{axis}")) for axis in range(cards["NAXIS"] + 1, 6)):
        add()
    drop(cards, [key for key in cards if not all(0 < axis <= cards["NAXIS"] for axis in key_axes(key))])
    still = [axis for axis in sky_numbers(cards, spectral) if number(cards, f"CDELT{axis}") == 0]
    if len(still) == 1:
        # IRIS writes a slit that stands still as a raster with steps of zero.
        drop(cards, [key for key in cards if still[0] in key_axes(key) or key.startswith(("PC", "CROTA"))])
        steps = {"CTYPE": "TIME", "CUNIT": "s", "CRPIX": 1.0, "CDELT": number(cards, "STEPT_AV", 1)}
        cards.update({f"{key}{still[0]}": value for key, value in steps.items()})
    while len(sky := sky_numbers(cards, spectral)) < 2:
        slit = {key: cards[f"{key}{axis}"] for axis in sky for key in ("CUNIT", "CDELT") if f"{key}{axis}" in cards}
        if sky:
            cards[f"CTYPE{sky[0]}"] = "HPLT-TAN"
            add(CTYPE="HPLN-TAN", **slit)
        else:
            add(CUNIT="arcsec", CDELT=1.0)
        cards |= orientation.UNORIENTED


def standard_axes(cards: Cards, sky: list[int], scale: Scale | None) -> Cards:
    """Return the cards with the sky axes completed as an image's are, and CDELT and PC on every axis."""
    units = np.nan_to_num(axes.arcsec_per_unit(plane := renumber(cards, {sky[0]: 1, sky[1]: 2})), nan=1)
    sides = np.hypot(
        *(np.array([[axes.axis_step(cards, row, column) for column in sky] for row in sky]) * units[:, None])
    )
    if 0 < _MOST_STRETCH * sides.min() < sides.max() and not text(cards, f"CTYPE{sky[0]}").endswith("-TAB"):
        raise ValueError(
            f"Its PC matrix contradicts its axis types, and makes a pixel {sides[0]:.3g} by {sides[1]:.3g}. Some DKIST "
            "ViSP files name the wrong axis as the spectral one. Get a newer calibration, or use make_cube."
        )
    shape = cards[f"NAXIS{sky[1]}"], cards[f"NAXIS{sky[0]}"]
    image = image_header(plane | {"NAXIS1": shape[1], "NAXIS2": shape[0]}, shape, scale=scale)
    kept = {key: value for key, value in cards.items() if key_axes(key) and key_axes(key)[0] not in sky}
    drop(kept, [key for key in kept if key.startswith(("CD", "PC", "CROTA")) and not key.startswith("CDELT")])
    standard = renumber(image, {1: sky[0], 2: sky[1]}) | kept
    standard |= {key: value for key, value in cards.items() if key.startswith("NAXIS")}
    every = range(1, cards["NAXIS"] + 1)
    for row in every:
        steps = np.array([axes.axis_step(cards, row, column) for column in every])
        if row in sky:
            steps *= 0 if scale else axes.arcsec_per_unit({"CUNIT1": cards.get(f"CUNIT{row}", "")})[0]
        else:
            standard[f"CDELT{row}"] = float(steps[row - 1]) or 1.0
        for column in every:
            if steps[column - 1] and row != column and not (row in sky and column in sky):
                standard[f"PC{row}_{column}"] = steps[column - 1] / standard[f"CDELT{row}"]
    return standard
