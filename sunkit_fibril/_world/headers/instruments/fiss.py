"""FISS, whose cards look like a standard WCS but are not one."""

import re

import numpy as np

from sunkit_fibril._world.headers.cards import Cards, number, text
from sunkit_fibril._world.headers.orientation import UNORIENTED
from sunkit_fibril._world.headers.scale import Scale

# No card holds the scale. This is the one that the instrument's own package, fisspy, uses for both cameras.
_ARCSEC_PER_PIXEL = 0.16
_KEPT = ("EXPTIME", "OBSERVER", "TARGET", "CCDNAME", "STRTIME", "ENDTIME", "TEL_XPOS", "TEL_YPOS")


def wavelengths(cards: Cards, count: int) -> np.ndarray | None:
    """Return the wavelengths in Angstrom. CRPIX1 counts from 0, and camera B's CDELT1 is negative."""
    # One of fisspy's routines spells the step CRDELT1.
    step = number(cards, "CDELT1", number(cards, "CRDELT1"))
    values = number(cards, "CRVAL1") + (np.arange(count) - number(cards, "CRPIX1")) * step
    return values if np.isfinite(values).all() else None


def sky_cards(cards: Cards, scale: Scale | None) -> Cards:
    """Return the header of a raster image. The telescope's pointing is nominal, and the roll is not recorded."""
    sky = {key: cards[key] for key in _KEPT if key in cards}
    sky.update(TELESCOP="GST", INSTRUME="FISS", CUNIT1="arcsec", CUNIT2="arcsec")
    across, along = scale or (_ARCSEC_PER_PIXEL, _ARCSEC_PER_PIXEL)
    # A raster is a mirror image of the sky, which fisspy's alignment also undoes by reversing x.
    sky.update(CDELT1=-across, CDELT2=along)
    sky.update(CRVAL1=number(cards, "TEL_XPOS", 0), CRVAL2=number(cards, "TEL_YPOS", 0))
    if start := text(cards, "STRTIME") or text(cards, "DATE"):
        sky["DATE-OBS"] = re.sub(r"^(\d{4})\.(\d\d)\.(\d\d)-", r"\1-\2-\3T", start)
    return sky | UNORIENTED
