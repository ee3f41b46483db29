"""The size of a pixel where the WCS lacks it: from the user, or from the limb's radius in pixels, as BBSO gives it."""

import math

import astropy.units as u
import numpy as np

from sunkit_fibril._utils.validation import to_value
from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.headers import axes
from sunkit_fibril._world.headers.cards import Cards, drop, number, text

# Arcsec along a row, then along a column.
Scale = tuple[float, float]
_RADIUS_KEYS = ("SOLAR_R", "R_SUN", "RADIUS")
_FRAME_KEYS = ("NAXIS1", "NAXIS2", "CRPIX1", "CRPIX2")


def parse_scale(scale: u.Quantity) -> Scale:
    """Check a user's plate scale: one or two angles, a pixel or plain."""
    example = "0.1 * u.arcsec / u.pix, or [0.1, 0.2] * u.arcsec / u.pix for (x, y)"
    arcsec = to_value(scale, u.arcsec / u.pix, "scale", example=example, equivalencies=[(u.arcsec, u.arcsec / u.pix)])
    low, high = axes.PIXEL_RANGE
    if np.shape(arcsec) not in ((), (1,), (2,)) or not np.all((arcsec >= low) & (arcsec <= high)):
        raise ValueError(
            f"scale={scale} must be one or two sizes from {low} to {high} arcsec a pixel, such as {example}."
        )
    x, y = np.broadcast_to(arcsec, 2)
    return float(x), float(y)


def apply_scale(cards: Cards, scale: Scale) -> None:
    """Set the pixel size, keep any rotation or mirroring, and keep the pointing only if it can be trusted."""
    # Old pipelines write a scale that they do not know as 0.
    drop(cards, [key for key in ("CDELT1", "CDELT2") if not number(cards, key, 0)])
    matrix = axes.linear_part(cards)
    arcsec = axes.arcsec_per_unit(cards)
    foreign = axes.in_other_frame(cards) or text(cards, "CTYPE1").endswith("-TAB")
    if foreign or not axes.pixel_area(matrix) > 0:
        matrix = np.eye(2)
        drop(cards, ["CTYPE1", "CTYPE2", "LONPOLE", "LATPOLE"])
    # Numbers with no unit are arcsec if that makes them agree with the user.
    arcsec = np.nan_to_num(arcsec, nan=1.0)
    matrix *= arcsec[:, None]
    sides = np.hypot(*matrix)
    agrees = not foreign and axes.states_scale(cards) and np.allclose(sides, scale, rtol=0.05, atol=0)
    only_scale_missing = not foreign and "CUNIT1" in cards and "CRVAL1" in cards and not axes.states_scale(cards)
    if agrees or only_scale_missing:
        for axis in (1, 2):
            if f"CRVAL{axis}" in cards:
                cards[f"CRVAL{axis}"] = number(cards, f"CRVAL{axis}", 0) * arcsec[axis - 1]
        if agrees and "RSUN_OBS" in cards and all(abs(number(cards, f"CRVAL{i}")) < sides.max() for i in (1, 2)):
            # The reference is disk centre, so this keeps the limb on the same pixels.
            cards["RSUN_OBS"] *= float(np.mean(scale / sides))
    else:
        if not foreign and "DATE-OBS" in cards and (number(cards, "CRVAL1", 0) or number(cards, "CRVAL2", 0)):
            warn(
                f"scale is {scale[0]:.4g} arcsec a pixel, but the header has {sides[0]:.4g}, so its pointing cannot be "
                "trusted either, and is dropped. To keep it, correct CDELT instead."
            )
        drop(cards, ["CRVAL1", "CRVAL2", "CRPIX1", "CRPIX2"])
    axes.set_matrix(cards, matrix / sides * scale)


def radius_in_pixels(cards: Cards, original: Cards) -> float | None:
    """Return the stated radius of the limb, if it still fits the image."""
    radius = next((number(cards, key) for key in _RADIUS_KEYS if number(cards, key) > 0), 0)
    # sunpy leaves the radius as it is when it resamples a Map.
    unchanged = all(cards.get(key) == original[key] for key in _FRAME_KEYS if key in original)
    sides = cards["NAXIS1"], cards["NAXIS2"]
    fits = unchanged and 0.25 * min(sides) < radius < 0.55 * max(sides)
    return radius if fits and not axes.in_other_frame(cards) else None


def apply_radius(cards: Cards, radius: float) -> None:
    """Write the scale that puts the limb ``radius`` pixels from disk centre."""
    limb = number(cards, "RSUN_OBS")
    # A radius that equals the ephemeris's is in arcsec, and tells nothing of the pixels.
    if not abs(radius / limb - 1) > 0.005:
        return
    for axis, name in ((1, "CENTER_X"), (2, "CENTER_Y")):
        arcsec = axes.arcsec_per_unit(cards)[axis - 1]
        if math.isnan(arcsec):
            cards[f"CUNIT{axis}"], arcsec = "arcsec", 1.0
        cards[f"CDELT{axis}"] = float(limb / radius / arcsec)
        if name in cards and not {f"CRPIX{axis}", f"CRVAL{axis}"} & cards.keys():
            cards.update({f"CRPIX{axis}": cards[name], f"CRVAL{axis}": 0.0})
