"""The header of one image in a FITS cube, with that image's own time, pointing and wavelength."""

from contextlib import suppress

import astropy.units as u
import numpy as np
from astropy.time import Time
from astropy.wcs import WCS

from sunkit_fibril._world.cube.header_axes import axis_step, is_time, sky_numbers, spectral_number
from sunkit_fibril._world.cube.lookup_tables import is_tabulated
from sunkit_fibril._world.cube.wcs import fit_sky, tangent_plane
from sunkit_fibril._world.headers.cards import Cards, drop, number
from sunkit_fibril._world.headers.dates import replace_date
from sunkit_fibril._world.wcs import renumber


def plane_header(cards: Cards, table: WCS | None, pixels: dict[int, int], time_scale: str) -> Cards:
    """Return the cards of the image at ``pixels``, by FITS axis and counted from 0. ``table`` has any -TAB axes."""
    every, sky = range(1, cards["NAXIS"] + 1), sky_numbers(cards, None)
    mesh = np.reshape(np.meshgrid(*(np.linspace(0, cards[f"NAXIS{axis}"] - 1, 3) for axis in sky)), (2, -1))

    def world(axis: int, place: dict[int, int]) -> u.Quantity:
        if table is not None and is_tabulated(cards, axis):
            at = place | dict(zip(sky, mesh, strict=True))
            values = table.pixel_to_world_values(*np.broadcast_arrays(*(at.get(each, 0) for each in every)))
            return values[axis - 1] * table.wcs.cunit[axis - 1]
        return linear(axis, place) * u.Unit(cards.get(f"CUNIT{axis}", ""))

    def linear(axis: int, place: dict[int, int]) -> float:
        offsets = {each: place.get(each, 0) + 1 - number(cards, f"CRPIX{each}", 0) for each in every if each not in sky}
        return number(cards, f"CRVAL{axis}", 0) + sum(axis_step(cards, axis, each) * offsets[each] for each in offsets)

    moved = {f"CRVAL{axis}": linear(axis, pixels) for axis in sky if f"CRVAL{axis}" in cards}
    header = renumber(cards | moved, {sky[0]: 1, sky[1]: 2})
    if is_tabulated(cards, sky[0]):
        degrees = np.array([world(axis, pixels).to_value(u.deg) for axis in sky])
        drop(header, [key for key in header if key.startswith(("PS1_", "PS2_", "PV1_", "PV2_"))])
        header |= fit_sky(mesh, degrees, tangent_plane(degrees))[0]
    if (spectral := spectral_number(cards)) and f"CUNIT{spectral}" in cards:
        # A unit that is not one of wavelength does not keep the image from being read.
        with suppress(ValueError):
            wavelength = world(spectral, pixels).mean().to_value(u.AA, u.spectral())
            header.update(WAVELNTH=round(wavelength, 6), WAVEUNIT="Angstrom")
    for axis in (
        axis for axis in every if is_time(cards, axis) and {f"CDELT{axis}", f"CD{axis}_{axis}"} & cards.keys()
    ):
        elapsed, first = (world(axis, place).mean().to(u.s) for place in (pixels, {}))
        if (days := number(cards, "MJDREF", number(cards, "MJDREFI", 0) + number(cards, "MJDREFF", 0))) > 0:
            replace_date(header, (Time(days, format="mjd", scale=time_scale) + elapsed).utc.isot)
        elif "DATE-OBS" in cards:
            # Without a reference, the start of the observation is the time of the first frame.
            replace_date(header, (Time(cards["DATE-OBS"]) + (elapsed - first)).isot)
    return header
