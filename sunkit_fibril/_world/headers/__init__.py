"""Turn the headers that instruments really write into standard ones."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from astropy.io import fits

from sunkit_fibril._world.headers import axes, dates, field_centre, observer, orientation, standard_wcs, units
from sunkit_fibril._world.headers.cards import Cards, as_cards
from sunkit_fibril._world.headers.instruments import chase, gong, kso
from sunkit_fibril._world.headers.scale import Scale, apply_radius, apply_scale, radius_in_pixels

Header: TypeAlias = Mapping[str, Any] | fits.Header


def repair_header(header: Header, scale: Scale | None = None, **lengths: int) -> Cards:
    """
    Return the cards of an image's or a cube's header, with its known faults put right.

    Axis types, units, dates, the observer and the solar radius become standard, and the axes keep their numbers.
    Repairing twice changes nothing. `astropy.wcs.WCS` accepts the result as it is. Only an image has ``lengths``.
    """
    cards = as_cards(header) | lengths
    # The cards as they were before sunpy resampled, rotated or cut the Map, where it remembers.
    original = as_cards(getattr(header, "original_meta", header))
    dates.repair(cards)
    standard_wcs.respell_matrix(cards)
    if gong.matches(cards):
        gong.repair(cards, original, scale)
    elif kso.matches(cards):
        kso.repair(cards, original)
    elif chase.matches(cards):
        chase.repair(cards, original)
    axes.repair(cards)
    if lengths:
        field_centre.repair(cards, original)
    units.repair(cards)
    limb = radius_in_pixels(cards, original) if lengths and not axes.states_scale(cards) else None
    observer.repair(cards)
    if limb:
        apply_radius(cards, limb)
    return cards


def image_header(header: Header, shape: tuple[int, ...], *, scale: Scale | None = None) -> Cards:
    """Repair an image's header and complete its WCS, or raise `ValueError`. ``scale`` replaces the header's own."""
    cards = repair_header(header, scale, NAXIS1=shape[1], NAXIS2=shape[0])
    if scale is not None:
        apply_scale(cards, scale)
    axes.complete(cards)
    orientation.apply_row_order(cards)
    return cards
