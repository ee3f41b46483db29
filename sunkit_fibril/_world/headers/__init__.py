"""Turn the headers that instruments really write into standard ones."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from astropy.io import fits

from sunkit_fibril._world.headers import (
    axes,
    dates,
    field_centre,
    no_wcs,
    observer,
    orientation,
    radius,
    standard_wcs,
    units,
)
from sunkit_fibril._world.headers.cards import Cards, as_cards
from sunkit_fibril._world.headers.instruments import chase, dkist, gong, kso

Header: TypeAlias = Mapping[str, Any] | fits.Header


def repair_header(header: Header) -> Cards:
    """
    Return the cards of an image's or a cube's header, with its known faults put right.

    Axis types, units, dates, the observer and the solar radius become standard, and the axes keep
    their numbers. Repairing twice changes nothing. `astropy.wcs.WCS` accepts the result as it is.
    """
    return _repair(header, scale=None)


def image_header(header: Header, shape: tuple[int, ...], *, scale: no_wcs.Scale | None = None) -> Cards:
    """Repair an image's header and complete its WCS, or raise `ValueError`. ``scale`` replaces the header's own."""
    cards = _repair(header, scale, NAXIS1=shape[1], NAXIS2=shape[0])
    if scale is not None:
        no_wcs.apply_scale(cards, scale)
    axes.complete(cards)
    orientation.apply_row_order(cards)
    return cards


def _repair(header: Header, scale: no_wcs.Scale | None, **lengths: int) -> Cards:
    cards = as_cards(header) | lengths
    dates.repair(cards)
    standard_wcs.respell_matrix(cards)
    if gong.matches(cards):
        gong.repair(cards, _as_first_read(header), scale)
    elif kso.matches(cards):
        kso.repair(cards, _as_first_read(header))
    elif chase.matches(cards):
        chase.repair(cards, _as_first_read(header))
    elif dkist.matches(cards):
        dkist.repair(cards)
    axes.repair(cards)
    if lengths:
        field_centre.repair(cards, _as_first_read(header))
    units.repair(cards)
    limb = radius.in_pixels(cards, _as_first_read(header)) if lengths and not axes.states_scale(cards) else math.nan
    observer.repair(cards)
    radius.set_scale(cards, limb)
    return cards


def _as_first_read(header: Header) -> Cards:
    """Return the cards as they were before sunpy resampled, rotated or cut the Map, where it remembers."""
    return as_cards(getattr(header, "original_meta", header))
