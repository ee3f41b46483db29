"""The observer's place and the Sun's radius."""

import math
from datetime import datetime
from typing import Any

import astropy.units as u
import erfa
import numpy as np
from astropy.coordinates import SkyCoord
from numpy.typing import ArrayLike
from sunpy.coordinates import HeliographicStonyhurst
from sunpy.sun import constants

from sunkit_fibril._world.headers.cards import Cards, drop, number
from sunkit_fibril._world.headers.dates import PLACEHOLDER_DATE, reference_date

OBSERVER_KEYS = ("HGLN_OBS", "HGLT_OBS", "DSUN_OBS")
_SITE_KEYS = ("OBSGEO-X", "OBSGEO-Y", "OBSGEO-Z")
SOLAR_RADIUS = float(constants.radius.to_value(u.m))

_SOLAR_POLE = erfa.s2c(constants.get("alpha_0").to_value(u.rad), constants.get("delta_0").to_value(u.rad))
# The limb of the chromosphere is under 1% above the photosphere; a radius further out is in another unit.
_RADIUS_TOLERANCE = 0.05


def repair(cards: Cards) -> None:
    """Complete the observer (on Earth, unless the header says otherwise) and the radius in metres and arcsec."""
    # As in sunpy, the Earth's centre stands for any site that the header gives.
    drop(cards, _SITE_KEYS)
    if "DATE-OBS" not in cards:
        drop(cards, [*OBSERVER_KEYS, "CRLN_OBS", "CRLT_OBS", "RSUN_OBS", "RSUN_REF", "SOLAR_R", "RADIUS"])
        return
    cards.update(zip(OBSERVER_KEYS, _observer(cards), strict=True))
    drop(cards, ["CRLN_OBS", "CRLT_OBS", "SOLAR_R", "RADIUS"])

    distance = cards["DSUN_OBS"]
    stated, seen = number(cards, "RSUN_REF"), distance * math.sin(number(cards, "RSUN_OBS") * erfa.DAS2R)
    radii = [radius for radius in (stated, seen) if abs(radius / SOLAR_RADIUS - 1) < _RADIUS_TOLERANCE]
    # To the digits that a WCS keeps, since sunpy compares radii exactly.
    cards["RSUN_REF"] = float(f"{radii[0]:.14g}") if radii else SOLAR_RADIUS
    cards["RSUN_OBS"] = (
        number(cards, "RSUN_OBS") if seen in radii else math.asin(cards["RSUN_REF"] / distance) * erfa.DR2AS
    )


def on_earth(date: str, site: ArrayLike = (0, 0, 0)) -> tuple[float, float, float]:
    """Return the Stonyhurst longitude and latitude (deg) and the distance (m) of a geocentric ``site`` (m)."""
    # For a site, astropy would download tables of the Earth's rotation.
    moment = datetime.fromisoformat(date)
    # The bare ufuncs do not warn of years beyond the table of leap seconds, which cannot matter here.
    *utc, _ = erfa.ufunc.dtf2d(b"UTC", *moment.timetuple()[:5], moment.second + moment.microsecond / 1e6)
    terrestrial = erfa.ufunc.taitt(*erfa.ufunc.utctai(*utc)[:2])[:2]
    earth = erfa.ufunc.epv00(*terrestrial)[0]["p"] * erfa.DAU
    place = earth + erfa.c2t00b(*terrestrial, *utc, 0, 0).T @ np.asarray(site)
    ahead = np.cross(_SOLAR_POLE, earth)
    longitude = math.atan2((place - earth) @ ahead, place @ np.cross(ahead, _SOLAR_POLE))
    distance = float(np.linalg.norm(place))
    return math.degrees(longitude), math.degrees(math.asin(place @ _SOLAR_POLE / distance)), distance


def _observer(cards: Cards) -> tuple[float, float, float]:
    date = reference_date(cards)
    distance = number(cards, "DSUN_OBS")
    latitude = number(cards, "HGLT_OBS", number(cards, "CRLT_OBS"))
    if distance > 2 * SOLAR_RADIUS and abs(latitude) <= 90:
        if math.isfinite(longitude := number(cards, "HGLN_OBS")):
            return longitude, latitude, distance
        if math.isfinite(longitude := number(cards, "CRLN_OBS")):
            position = (longitude * u.deg, latitude * u.deg, distance * u.m)
            place = SkyCoord(*position, frame="heliographic_carrington", obstime=date, observer="self")
            return float(place.transform_to(HeliographicStonyhurst).lon.deg), latitude, distance
    return on_earth(date)


def frame_cards(frame: Any) -> Cards:
    """Return the date, the Sun's radius and any observer of a helioprojective frame; nothing if it has no true date."""
    if getattr(frame, "obstime", None) is None or (date := str(frame.obstime.utc.isot)) == PLACEHOLDER_DATE:
        return {}
    return {"DATE-OBS": date, "RSUN_REF": float(frame.rsun.to_value(u.m))} | observer_cards(frame.observer)


def observer_cards(place: Any) -> Cards:
    """Return the cards of an observer in Stonyhurst coordinates, or none for a name or `None`."""
    values = (place.lon.deg, place.lat.deg, place.radius.to_value(u.m)) if hasattr(place, "lon") else ()
    return dict(zip(OBSERVER_KEYS, map(float, values), strict=False))
