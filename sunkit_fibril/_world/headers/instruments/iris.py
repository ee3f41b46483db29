"""The slit-jaw series of IRIS, whose second extension has a row of times and pointings for each frame."""

import numpy as np
from astropy.time import Time, TimeDelta
from scipy.interpolate import make_interp_spline

from sunkit_fibril._world.headers.cards import Cards, number, text
from sunkit_fibril._world.headers.dates import parse_date

# The card of a frame, and the card of the extension that gives its column.
_COLUMNS = {"CRVAL1": "XCENIX", "CRVAL2": "YCENIX", "EXPTIME": "EXPTIMES", "TIME": "TIME"}
_COLUMNS |= {f"PC{i}_{j}": f"PC{i}_{j}IX" for i in (1, 2) for j in (1, 2)}


def matches(cards: Cards) -> bool:
    """Tell whether the header is that of a slit-jaw series."""
    return text(cards, "TELESCOP", "INSTRUME") == "IRIS SJI" and cards["NAXIS"] == 3 and "STARTOBS" in cards


def frame_cards(cards: Cards, columns: Cards, table: np.ndarray) -> list[Cards]:
    """Return what differs from frame to frame. ``columns`` is the header of the ``table``."""
    if table.ndim != 2 or not all(columns.get(name) in range(table.shape[1]) for name in _COLUMNS.values()):
        raise ValueError("Its table of times and pointings lacks a column; get the whole file.")
    values = {key: table[:, columns[name]] for key, name in _COLUMNS.items()}
    count, span = cards["NAXIS3"], np.ptp(values["TIME"])
    # A thinned series keeps the whole table, and its cadence then shows that the frames still span all of it.
    if count != len(table) and not np.isclose(number(cards, "CDELT3") * (count - 1), span, rtol=0.1):
        raise ValueError(f"It has {count} frames, but times and pointings for {len(table)}; get the whole file.")
    rows = np.linspace(0, len(table) - 1, count).round()
    # The row of an exposure that was lost holds zeros.
    taken = np.flatnonzero(values["EXPTIME"] > 0)
    seconds = values.pop("TIME")
    seconds = make_interp_spline(taken, seconds[taken], k=1)(rows)
    values = {key: np.interp(rows, taken, column[taken]) for key, column in values.items()}
    times = (Time(parse_date(cards["STARTOBS"])) + TimeDelta(seconds, format="sec")).isot
    shared = {f"CRPIX{axis}": (cards[f"NAXIS{axis}"] + 1) / 2 for axis in (1, 2)}
    shared |= {"WAVELNTH": number(cards, "TWAVE1"), "WAVEUNIT": "Angstrom"}
    return [
        shared | {"DATE-OBS": time} | {key: float(column[frame]) for key, column in values.items()}
        for frame, time in enumerate(times)
    ]
