"""The header of one image in a FITS cube, with that image's own time, pointing and wavelength."""

from contextlib import suppress

import astropy.units as u
from astropy.time import Time
from astropy.wcs import WCS

from sunkit_fibril._world.cube.header_axes import is_time, sky_numbers, spectral_number
from sunkit_fibril._world.cube.lookup_tables import is_tabulated, look_up, tabulated_sky
from sunkit_fibril._world.headers.axes import axis_step
from sunkit_fibril._world.headers.cards import Cards, drop, number
from sunkit_fibril._world.headers.dates import replace_date
from sunkit_fibril._world.wcs import renumber


def plane_header(cards: Cards, table: WCS | None, pixels: dict[int, int], time_scale: str) -> Cards:
    """Return the cards of the image at ``pixels``, by FITS axis and counted from 0. ``table`` has any -TAB axes."""
    every, sky = range(1, cards["NAXIS"] + 1), sky_numbers(cards, None)

    def world(axis: int, place: dict[int, int]) -> u.Quantity:
        if table is not None and is_tabulated(cards, axis):
            return look_up(table, axis, place)
        return linear(axis, place) * u.Unit(cards.get(f"CUNIT{axis}", ""))

    def linear(axis: int, place: dict[int, int]) -> float:
        offsets = {each: place.get(each, 0) + 1 - number(cards, f"CRPIX{each}", 0) for each in every if each not in sky}
        return number(cards, f"CRVAL{axis}", 0) + sum(axis_step(cards, axis, each) * offsets[each] for each in offsets)

    moved = {f"CRVAL{axis}": linear(axis, pixels) for axis in sky if f"CRVAL{axis}" in cards}
    header = renumber(cards | moved, {sky[0]: 1, sky[1]: 2})
    if table is not None and is_tabulated(cards, sky[0]):
        drop(header, [key for key in header if key.startswith(("PS1_", "PS2_", "PV1_", "PV2_"))])
        header |= tabulated_sky(table, sky, pixels)
    if (spectral := spectral_number(cards)) and f"CUNIT{spectral}" in cards:
        # A unit that is not one of wavelength does not keep the image from being read.
        with suppress(ValueError):
            wavelength = world(spectral, pixels).to_value(u.AA, u.spectral())
            header.update(WAVELNTH=round(wavelength, 6), WAVEUNIT="Angstrom")
    for axis in every:
        if not (is_time(cards, axis) and {f"CDELT{axis}", f"CD{axis}_{axis}"} & cards.keys()):
            continue
        elapsed, first = (world(axis, place).to(u.s) for place in (pixels, {}))
        days = number(cards, "MJDREF", number(cards, "MJDREFI", 0) + number(cards, "MJDREFF", 0))
        starts = [(Time(days, format="mjd", scale=time_scale) + first).utc] if days > 0 else []
        # The first frame is at the start of the observation, unless the axis counts from a reference that says more.
        if "DATE-OBS" in cards and not (starts and first.value):
            starts.append(Time(cards["DATE-OBS"]))
        if starts:
            replace_date(header, (max(starts) + (elapsed - first)).isot)
    return header
