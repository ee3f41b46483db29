"""Solar rotation: how the view of the Sun changes between two images."""

from datetime import datetime

import astropy.units as u
from astropy.coordinates import angular_separation
from sunpy.sun.constants import sidereal_rotation_rate

from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.headers.dates import reference_date

#: The rotation as seen from the Earth, whose mean motion Stonyhurst longitudes follow.
SYNODIC_RATE = sidereal_rotation_rate - 360 * u.deg / u.year


def seconds_between(first: Cards, second: Cards) -> float:
    """Return how much later the second of two repaired headers is."""
    start, end = (datetime.fromisoformat(reference_date(cards)) for cards in (first, second))
    return (end - start).total_seconds()


def change_of_view(first: Cards, second: Cards) -> u.Quantity:
    """Return the angle between the directions from which two repaired headers see the same piece of the Sun."""
    turned = SYNODIC_RATE * seconds_between(first, second) * u.s
    return angular_separation(
        first["HGLN_OBS"] * u.deg,
        first["HGLT_OBS"] * u.deg,
        second["HGLN_OBS"] * u.deg - turned,
        second["HGLT_OBS"] * u.deg,
    ).to(u.deg)
