"""SolarSoft's XCEN and YCEN, which give the middle of the field in arcsec."""

import numpy as np

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.headers import axes
from sunkit_fibril._world.headers.cards import Cards, drop, number, pair, text

KEYS = ("XCEN", "YCEN")
# The header of a whole disk gives its radius. CRPIX then comes from the limb, and stays true when the image is cut.
_DISK_KEYS = {"R_SUN", "SOLAR_R", "RADIUS", "RSUN"}


def repair(cards: Cards, original: Cards) -> None:
    """Make them the pointing, unless the WCS has one. Then remove them, since sunpy does not keep them up to date."""
    centre = np.array([number(cards, key) for key in KEYS])
    drop(cards, KEYS)
    if not np.isfinite(centre).all() or axes.in_other_frame(cards):
        return
    for key in ("CUNIT1", "CUNIT2"):
        cards[key] = cards.get(key) or "arcsec"
    # Zeros in all four cards are as likely to be left over from a template as they are to mean disk centre.
    if pair(cards, "CRVAL", 0).any() or not centre.any():
        return
    middle = (pair(original, "NAXIS", pair(cards, "NAXIS", 0)) + 1) / 2
    reference = pair(original, "CRPIX", middle)
    centre = centre[::-1] if text(cards, "CTYPE1").startswith("HPLT") else centre
    arcsec = np.nan_to_num(axes.arcsec_per_unit(cards), nan=1)
    if np.isin(reference, (0, 1)).all() or np.abs(reference - middle).max() <= 1:
        # The reference pixel has followed any cut or resampling, and the first middle keeps its distance from it.
        steps = pair(original, "CDELT", 1) / pair(cards, "CDELT", 1) if pair(cards, "CDELT", 1).all() else 1
        pixel = pair(cards, "CRPIX", middle) + (middle - reference) * steps
        cards["CRPIX1"], cards["CRPIX2"] = pixel.tolist()
        cards["CRVAL1"], cards["CRVAL2"] = (centre / arcsec).tolist()
    elif "CRVAL1" not in cards or not _DISK_KEYS & original.keys():
        # CRPIX is disk centre, if that puts the middle where XCEN does.
        matrix = axes.linear_part(original) * arcsec[:, None]
        if (apart := np.abs(matrix @ (middle - reference) - centre).max()) < max(2 * np.abs(matrix).max(), 1):
            cards.update(CRVAL1=0.0, CRVAL2=0.0)
        elif "CRVAL1" in cards:
            raise ValueError(
                f"The header has two pointings, {apart:.0f} arcsec apart: CRVAL = 0 at CRPIX, and XCEN and YCEN. If "
                "the image was cut from a whole disk, delete XCEN and YCEN. Otherwise correct CRVAL and CRPIX."
            )
        else:
            warn("XCEN and YCEN do not agree with CRPIX, and there is no CRVAL, so the image gets no pointing.")
