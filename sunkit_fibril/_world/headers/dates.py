"""Dates of observation, as ISO strings in UTC."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from astropy.time import Time
from dateutil import parser
from sunpy.map import GenericMap
from sunpy.time import parse_time
from sunpy.util import MetaDict
from sunpy.util.exceptions import SunpyMetadataWarning

from sunkit_fibril._utils.warnings import ignoring, warn
from sunkit_fibril._world.headers.cards import Cards, drop, number, text

# What a Map without a date reports, since sunpy needs one. It is never written to a header.
PLACEHOLDER_DATE = "1970-01-01T00:00:00.000"
DATE_KEYS = ("DATE-OBS", "DATE-BEG", "DATE-AVG", "DATE-END")

# The cards that can give each date, the best first.
_SPELLINGS = {key: (key, key.replace("-", "_"), key.replace("DATE", "MJD")) for key in DATE_KEYS}
# These are read only if those above do not give the time of the observation.
_OTHER_KEYS = ("T_OBS", "MJD_OBS", "DATEOBS", "DATE-UTC", "OBS-DATE", "OBS_DATE", "STARTOBS", "MJD", "T_REC")
_JULIAN_KEYS = ("JD-OBS", "JD_OBS", "JD_UTC", "JD", "JULDATE")
_CLOCK_KEYS = ("TIME-OBS", "TIME_OBS", "TIMEOBS", "OBS-TIME", "OBS_TIME", "UT", "UTC", "UT-OBS", "UTSTART", "UT-START")
# These may also hold an exposure or a count of seconds, so they are taken only if they look like a clock.
_VAGUE_CLOCK_KEY = re.compile(r"(UTC?|TIME|STA?RT?|BEG|OBS)([-_]?(TIME|START|BEG|UTC?))?|(T|EXP)_?START")
_TIME_SCALES = {"TAI": "tai", "IAT": "tai", "TT": "tt", "TDT": "tt", "ET": "tt", "TDB": "tdb"}
# These are within a minute of UTC, or name no time scale at all. Others, such as a time zone, are not guessed.
_LIKE_UTC = re.compile(r"(UT[C01]?|GMT|GPS|TC[GB]|M?JD|UNIVERSAL|COORDINATED)\b(?! ?[+-] ?[1-9]).*|")
_MJD_ZERO, _JD_OF_MJD_ZERO = datetime(1858, 11, 17), 2400000.5
# dateutil takes whatever a text leaves out from a default, so two defaults show what that is.
_DEFAULTS = (datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1))

# The FITS standard defined DD/MM/YY until 1999. Other dates that start with two short numbers may have any order.
_OLD_FITS = re.compile(r"\d\d/\d\d/[5-9]\d(?!\d)")
_OPEN_ORDER = re.compile(r"\d\d?[-/. ]\d\d?[-/. ]\d|\d{6}(?!\d)")
# dateutil would also find an offset in "20-15-05", and reverses the sign of "UTC+2".
_ISO_OFFSET = re.compile(r"(:\d\d|\d{4})(\.\d+)? ?[+-]\d\d(:?\d\d)?$")
# Two readings of one header may differ by this much, between time scales or between the start and the middle.
_SAME_SECONDS = 120


class _Reading(NamedTuple):
    date: str
    has_time: bool


class _HeaderWords(parser.parserinfo):
    JUMP = [*parser.parserinfo.JUMP, "_"]  # noqa: RUF012
    UTCZONE = [*parser.parserinfo.UTCZONE, "UT"]  # noqa: RUF012

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        # By default the century would depend on today's date.
        return year if century_specified or year >= 100 else year + (1900 if year >= 50 else 2000)


def repair(cards: Cards) -> None:
    """Leave a valid DATE-OBS if any card gives the date, and no date cards otherwise. Name those that give none."""
    problems: list[str] = []
    dates = {key: _read_cards(cards, spellings, problems) for key, spellings in _SPELLINGS.items()}
    readings = [reading for key in DATE_KEYS[:-1] for reading in dates[key]]
    if not any(reading.has_time for reading in readings):
        readings += _read_cards(cards, _OTHER_KEYS + _JULIAN_KEYS, problems) + dates["DATE-END"]
    # A bare number may be seconds since midnight, hours or an exposure.
    if readings and not any(reading.has_time for reading in readings) and number(cards, "TIME", 0) > 0:
        problems.insert(0, f"The time of day of DATE-OBS, TIME = {str(cards['TIME'])!r}, has an unknown meaning")
        readings = []
    pointed = any(key in cards for key in ("CRVAL1", "CRPIX1", "XCEN"))
    if problems and not readings and pointed and re.search(r"= '[^']*\d", problems[0]):
        raise ValueError(
            f"{problems[0]}, and the pointing cannot be used without it. Correct the card to the form "
            "'2017-07-13T20:15:58', or give an image its time with read_map(path, date=...)."
        )
    for problem in problems:
        warn(f"{problem}, so it is not used.")
    drop(cards, ["TIMESYS", *chain(*_SPELLINGS.values()), *(() if readings else _OTHER_KEYS + _JULIAN_KEYS)])
    for key, found in (dates | {"DATE-OBS": readings}).items():
        # A later date without its time of day would move the coordinate frame to midnight.
        timed = [reading.date for reading in found if reading.has_time]
        if timed or (found and key == "DATE-OBS"):
            cards[key] = timed[0] if timed else found[0].date


def parse_date(date: Any) -> str:
    """Check a user's ``date=``, and return it as an ISO string in UTC."""
    try:
        return str(parse_time(date).utc.isot.strip())
    except (ValueError, AttributeError):
        raise ValueError(f"date={date!r} is not one time; give one such as '2017-07-13T20:15:00'.") from None


def replace_date(cards: Cards, date: str) -> None:
    """Make ``date``, an ISO string in UTC, the only date of the observation."""
    drop(cards, ["TIMESYS", "T_OBS", "TIME", *_CLOCK_KEYS, *chain(*_SPELLINGS.values())])
    cards["DATE-OBS"] = date


def reference_date(cards: Cards) -> str:
    """Return the date that sunpy gives the coordinate frame."""
    return str(cards.get("DATE-AVG", cards["DATE-OBS"]))


def _read_cards(cards: Cards, keys: tuple[str, ...], problems: list[str]) -> list[_Reading]:
    """Return the dates in those of ``keys`` that hold one, and add the others to ``problems``."""
    readings, system = [], text(cards, "TIMESYS")
    for key in keys:
        # Java adds the name of the zone in brackets, after the offset.
        stated, named = re.sub(r"(Z|[+-]\d\d:\d\d)\[.*\]$", r"\1", text(cards, key)), f"{key} = {str(cards.get(key))!r}"
        try:
            if key.startswith("MJD") or key in _JULIAN_KEYS:
                days = number(cards, key, 0) - (_JD_OF_MJD_ZERO if key in _JULIAN_KEYS else 0)
                stated = (_MJD_ZERO + timedelta(milliseconds=round(days * 864e5))).isoformat() if days > 0 else ""
            if not stated:
                continue
            reading = _read(stated, system)
            if reading.date == PLACEHOLDER_DATE:
                continue
            day = stated.removesuffix("Z").removesuffix(".000").removesuffix("T00:00:00")
            # A whole Julian day is noon.
            day = day.removesuffix("T12:00:00") if key in _JULIAN_KEYS else day
            lacks_time = (day != stated or not reading.has_time) and ":" not in day
            if lacks_time and not key.endswith(("AVG", "END")) and (clock_key := _clock_key(cards)):
                named += f" with {clock_key} = {str(cards[clock_key])!r}"
                clock = cards[clock_key]
                hours = isinstance(clock, float) and 0 <= clock < 24
                reading = _read(f"{day} {timedelta(hours=clock) if hours else text(cards, clock_key)}", system)
            readings.append(reading)
        except (ValueError, OverflowError) as error:
            problems.append(f"The date {named} {error if isinstance(error, _AmbiguousError) else 'cannot be read'}")
    return readings


def _clock_key(cards: Cards) -> str | None:
    """Return the card that holds the time of day, if any does."""
    keys = [key for key in _CLOCK_KEYS if re.search(r"\d", text(cards, key))]
    vague = (key.upper() for key in cards if _VAGUE_CLOCK_KEY.fullmatch(key.upper()))
    return next(iter(keys + [key for key in vague if re.match(r"\d\d?:\d\d|\d{6}$", text(cards, key))]), None)


class _AmbiguousError(ValueError):
    pass


@lru_cache(maxsize=256)
def _read(stated: str, system: str) -> _Reading:
    """Return the one moment that ``stated`` can mean in the time scale ``system``, or raise `ValueError`."""
    orders = [(bool(_OLD_FITS.match(stated)), False)]
    if _OPEN_ORDER.match(stated) and not _OLD_FITS.match(stated):
        orders += [(True, False), (False, True)]

    def zone(name: str | None, offset: int | None) -> timezone | None:
        if name in _TIME_SCALES and offset is None:
            return timezone(timedelta(0), name)
        if (name and offset != 0) or (offset and not _ISO_OFFSET.search(stated)):
            raise ValueError(stated)
        return None if offset is None else timezone(timedelta(seconds=offset))

    # datetime, which later steps use, has no leap seconds.
    spelling = re.sub(r"(?<=:59):60(\.\d*)?", ":59.999", stated)
    moments = [parser.parse(spelling, _HeaderWords(*order), default=_DEFAULTS[0], tzinfos=zone) for order in orders]
    moment, other = moments[0], parser.parse(spelling, _HeaderWords(*orders[0]), default=_DEFAULTS[1], tzinfos=zone)
    if moment.date() != other.date() or not 1800 < moment.year < 2200:
        raise ValueError(stated)
    if len(days := sorted({str(each.date()) for each in moments})) > 1:
        raise _AmbiguousError(f"is ambiguous: it may mean {' or '.join(days)}")
    if moment.tzinfo is None and system not in _TIME_SCALES and not _LIKE_UTC.fullmatch(system):
        raise _AmbiguousError(f"is in the unknown time system TIMESYS = {system!r}")
    scale = _TIME_SCALES.get(moment.tzname() or "", _TIME_SCALES.get(system))
    has_time = moment.hour == other.hour
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    if scale and has_time:
        return _read(Time(moment, scale=scale, precision=6).utc.isot, "UTC")
    digits = "microseconds" if moment.microsecond % 1000 else "milliseconds"
    return _Reading(moment.isoformat(timespec=digits), has_time)


def with_true_date(smap: GenericMap) -> GenericMap | None:
    """Return the Map, with its date respelled if sunpy misreads it, or `None` if it has no date."""
    # sunpy's instrument classes read dates by themselves, and take the clock's time for one that they cannot read.
    meta, theirs = MetaDict(smap.meta), None
    # A new Map, since one remembers the time of the clock that it once took.
    with suppress(ValueError), ignoring(SunpyMetadataWarning):
        date = type(smap)(smap.data, smap.meta).date.unix
        theirs = date if abs(date - time.time()) > _SAME_SECONDS else None
    repair(meta)
    if "DATE-OBS" not in meta:
        return None if theirs is None else smap
    agree = theirs is not None and abs(theirs - Time(meta["DATE-OBS"]).unix) < _SAME_SECONDS
    return smap if agree else type(smap)(smap.data, meta)
