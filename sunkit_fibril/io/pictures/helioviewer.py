"""The FITS header that Helioviewer and sunpy put in a JPEG 2000 file, as XML."""

import math
import re
from pathlib import Path

from lxml import etree

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.headers.cards import Cards, drop, number, typed_value

# The pixels are scaled for display, so these cards of the original FITS file are not true of them.
_VALUE_KEYS = ("BSCALE", "BZERO", "BLANK", "BUNIT", "DATAMIN", "DATAMAX")


def read_header(path: Path, shape: tuple[int, ...]) -> Cards:
    """Return the cards of a picture of ``shape``, or none if it has no header."""
    # Helioviewer does not always escape "<" and "&" in comments.
    parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True)
    box = re.search(rb"xml \s*(<[^\0]*</(meta|fits)>)", path.read_bytes())
    root = etree.fromstring(box[1], parser) if box else None
    if root is None or (header := next(root.iter("fits"), None)) is None:
        return {}
    cards: Cards = {}
    for node in header.iterchildren(etree.Element):
        if node.text and node.tag.upper() not in ("COMMENT", "HISTORY"):
            cards.setdefault(node.tag.upper(), typed_value(node.text.strip()))
    drop(cards, _VALUE_KEYS)
    # Some of sunpy's instrument classes count on these, which every FITS file gives them.
    cards.update(KEYCOMMENTS={}, COMMENT="", HISTORY="")
    if root.find("helioviewer") is not None:
        # By this card sunpy knows that some instruments' pictures have already been turned north up.
        cards["HELIOVIEWER"] = ""
    _fit_to_picture(cards, shape, path)
    return cards


def _fit_to_picture(cards: Cards, shape: tuple[int, ...], path: Path) -> None:
    """Rescale the header of a frame that has been reduced, as the format allows without decoding it."""
    stated = number(cards, "NAXIS2", shape[0]), number(cards, "NAXIS1", shape[1])
    if stated == shape:
        return
    sizes = f"{str(path)!r} has {shape[1]} x {shape[0]} pixels, but its header is for {stated[1]:g} x {stated[0]:g}"
    if not math.isclose(stated[0] * shape[1], stated[1] * shape[0], abs_tol=max(stated)):
        warn(f"{sizes}, so the header's scale and pointing are not used.")
        drop(cards, [key for key in cards if key.startswith(("CD", "CRPIX", "CRVAL", "SOLAR_R", "R_SUN", "RADIUS"))])
        return
    warn(f"{sizes}. It is taken to be that whole frame, resampled.")
    for axis, factor in ((1, stated[1] / shape[1]), (2, stated[0] / shape[0])):
        for key in {f"CDELT{axis}", f"CD1_{axis}", f"CD2_{axis}"} & cards.keys():
            cards[key] = number(cards, key) * factor
        if f"CRPIX{axis}" in cards:
            cards[f"CRPIX{axis}"] = (number(cards, f"CRPIX{axis}") - 0.5) / factor + 0.5
    drop(cards, ["SOLAR_R", "R_SUN"])
    cards.update(NAXIS1=shape[1], NAXIS2=shape[0])
