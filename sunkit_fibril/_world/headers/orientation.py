"""Images that are stored upside down, or in which the direction of north is not known."""

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril._world.headers.axes import NO_POINTING
from sunkit_fibril._world.headers.cards import Cards, number, text

ORIENTED_KEY = "ORIENTED"
#: Marks coordinates as the image's own, so that nothing is aligned with them or measured from solar west.
UNORIENTED: Cards = {ORIENTED_KEY: False, "WCSNAME": NO_POINTING}
# The FITS axis of a Map that counts the exposures of a slit that stands still. Its arcsec are only placeholders.
TIME_AXIS_KEY = "TIMEAXIS"


def apply_row_order(cards: Cards) -> None:
    """Let y fall with the row in a completed header whose first row is the top one, unless its WCS already turns y."""
    if "".join(filter(str.isalpha, str(cards.pop("ROWORDER", "")))).upper() != "TOPDOWN":
        return
    if not (cards["PC1_2"] or cards["PC2_1"]):
        cards["CDELT2"], cards["PC2_2"] = -abs(cards["CDELT2"]), abs(cards["PC2_2"])
    elif cards["CDELT1"] * cards["CDELT2"] * (cards["PC1_1"] * cards["PC2_2"] - cards["PC1_2"] * cards["PC2_1"]) > 0:
        warn("ROWORDER = 'TOP-DOWN' is not used, because the header's rotation already says where north is.")


def says_unknown(cards: Cards) -> bool:
    """Tell whether the SST's pipeline did not know the orientation. It then writes a pointing error of 120 arcsec."""
    comment = str(cards.get("KEYCOMMENTS", {}).get("CSYER1", "")).lower()
    if "orientation" in comment:
        return "unknown" in comment
    return number(cards, "CSYER1") == 120 and text(cards, "CTYPE1").endswith("-TAB")
