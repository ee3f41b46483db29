"""GONG H-alpha: no CDELT, so the scale follows from the limb's radius, which sunpy's operations leave stale."""

import math

import erfa
import numpy as np
from numpy.typing import NDArray

from sunkit_fibril._world.headers import axes, observer
from sunkit_fibril._world.headers.cards import Cards, drop, number, pair, text
from sunkit_fibril._world.headers.scale import Scale

# Without IMTYPE, sunpy reads the standard cards and not these, which are in the pixels of the archive's file.
_SUPERSEDED = ("IMTYPE", "FNDLMBXC", "FNDLMBYC", "FNDLMBMI", "FNDLMBMA", "FNDLMBAN", "WCSNAME")


def matches(cards: Cards) -> bool:
    """Tell whether the header is that of a GONG H-alpha image, not yet repaired."""
    return text(cards, "TELESCOP").endswith("GONG") and text(cards, "IMTYPE").startswith("H-ALPHA")


def repair(cards: Cards, original: Cards, scale: Scale | None) -> None:
    """Write the WCS, the wavelength's unit and the site."""
    if "DATE-OBS" in cards and "DSUN_OBS" not in cards:
        longitude, latitude = (math.radians(number(cards, key)) for key in ("SITE-LON", "SITE-LAT"))
        site = erfa.gd2gc(erfa.WGS84, longitude, latitude, 0) if math.isfinite(longitude + latitude) else np.zeros(3)
        cards.update(zip(observer.OBSERVER_KEYS, observer.on_earth(cards["DATE-OBS"], site), strict=True))
    cards["RSUN_OBS"] = number(cards, "SOLAR-R")
    if math.isnan(cards["RSUN_OBS"]):
        cards["RSUN_OBS"] = observer.SOLAR_RADIUS / number(cards, "DSUN_OBS") * erfa.DR2AS
    # A header with units is a user's own repair, which sunpy's operations keep up to date.
    if not {"CDELT1", "CUNIT1"} <= cards.keys():
        try:
            steps = tuple(_steps(cards, original))
        except axes.ScaleError:
            if scale is None:
                raise
            steps = scale
        # sunpy takes a GONG Map's reference position, which it writes when shifting one, to be in degrees.
        cards.update({key: number(cards, key, 0) * 3600 for key in ("CRVAL1", "CRVAL2")})
        cards.update(CUNIT1="arcsec", CUNIT2="arcsec", CDELT1=float(steps[0]), CDELT2=float(steps[1]))
    cards.update(CTYPE1="HPLN-TAN", CTYPE2="HPLT-TAN", WAVEUNIT="Angstrom")
    cards.setdefault("DETECTOR", f"GONG {text(cards, 'SITENAME')}".strip())
    drop(cards, _SUPERSEDED)


def _steps(cards: Cards, original: Cards) -> NDArray[np.float64]:
    """Return the arcsec a pixel along x and y, if sunpy has not changed the Map."""
    radius = np.array([number(cards, key, number(cards, "RADIUS")) for key in ("FNDLMBMI", "FNDLMBMA")])
    size, centre = pair(cards, "NAXIS"), pair(cards, "CRPIX")
    if not (0 < radius.min() <= radius.max() < 1e5 and cards["RSUN_OBS"] > 0 and np.isfinite(centre).all()):
        raise axes.ScaleError("its GONG header does not give the limb (CRPIX, SOLAR-R, FNDLMBMI and FNDLMBMA).")
    first_centre = [number(original, "FNDLMBXC", number(original, "CRPIX1"))]
    first_centre += [number(original, "FNDLMBYC", number(original, "CRPIX2"))]
    unchanged = np.allclose(centre, first_centre) and (size > 2 * radius).all()
    if not unchanged or {"PC1_1", "CDELT1"} & cards.keys():
        # A binned cutout can have exactly the header of an unbinned one.
        raise axes.ScaleError(
            "it is a GONG image that sunpy has resampled, cut or rotated, and its header no longer tells the size of a "
            "pixel. Open the original file with sunkit_fibril.read_map, and change that Map."
        )
    return cards["RSUN_OBS"] / radius
