"""The pixels and the header of an image in a FITS file, alone or among the planes of a cube."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.time import Time
from numpy.typing import NDArray

from sunkit_fibril._utils.limits import check_cube_size, check_image_size
from sunkit_fibril._world.cube.header_axes import cube_header, is_time, sky_numbers
from sunkit_fibril._world.cube.lookup_tables import is_tabulated, table_wcs
from sunkit_fibril._world.cube.plane_headers import plane_header
from sunkit_fibril._world.headers import dates
from sunkit_fibril._world.headers.cards import Cards, drop, text
from sunkit_fibril._world.headers.instruments import iris
from sunkit_fibril._world.maps import disown
from sunkit_fibril.io.cubes.arrays import stored_array
from sunkit_fibril.io.files import reading
from sunkit_fibril.io.fits_files import (
    check_whole,
    header_dict,
    image_shape,
    is_zipped,
    open_fits,
    physical_values,
    whole_header,
)
from sunkit_fibril.io.layers import Index, Layers

_DATE_KEYS = (*dates.DATE_KEYS, "DATE_OBS", "TIME-OBS", "T_OBS", "MJD-OBS", "JD")
_SAME_IN_A_SERIES = ("NAXIS1", "NAXIS2", "BUNIT", "WAVELNTH")


def read_fits_image(file: Path, hdu: int | str | None) -> Any:
    """Return an image and its header, or `None` if the extension holds several."""
    with open_fits(file, as_stored=True) as hdus, np.errstate(all="ignore"):
        if _long_axes(image := _find_image(hdus, hdu, file)) > 2:
            return None
        check_whole(file, image)
        return physical_values(image.data.squeeze(), header := whole_header(hdus, image)), header


def fits_layers(file: Path, hdu: int | str | None, start: str | None) -> Layers | None:
    """Return the planes of a cube, or `None` for one image. ``start`` replaces the time of the first frame."""
    with open_fits(file) as hdus:
        image = _find_image(hdus, hdu, file)
        if _long_axes(image) == 2:
            return None
        check_cube_size(sorted(image.shape)[-3:])
        stated = whole_header(hdus, image)
        if start is not None:
            dates.replace_date(stated, start)
            drop(stated, ["DATEREF", "MJDREF", "MJDREFI", "MJDREFF"])
        cards, own = cube_header(stated), None
        if iris.matches(cards) and len(hdus) > 1 and image_shape(hdus[1]):
            own = iris.frame_cards(cards, header_dict(hdus[1].header), hdus[1].data)
        table = table_wcs(cards, hdus) if any(is_tabulated(cards, axis) for axis in range(1, 6)) else None
        array = stored_array(file, hdus, hdus.index(image))
    if len(sky := sky_numbers(cards, None)) < 2:
        raise ValueError(f"{str(file)!r} holds spectra along a slit, not images. Open it with read_cube.")
    numbers = [axis for axis in range(array.ndim, 0, -1) if axis not in sky and cards[f"NAXIS{axis}"] > 1]
    timed = [place for place, axis in enumerate(numbers) if is_time(cards, axis)]
    unnamed = [place for place, axis in enumerate(numbers) if not text(cards, f"CTYPE{axis}")]
    scales = [*(text(cards, f"CTYPE{numbers[place]}")[:3] for place in timed), text(stated, "TIMESYS")]
    scale = next((name.lower() for name in scales if name.lower() in Time.SCALES), "utc")
    # A zipped file would be expanded again from its start for each plane.
    source = cache(lambda: array[(slice(None),) * array.ndim] if is_zipped(file) else array)

    def read(index: Index) -> tuple[NDArray[Any], Cards]:
        pixels = dict(zip(numbers, index, strict=True))
        data = source()[tuple(slice(None) if axis in sky else pixels.get(axis, 0) for axis in range(array.ndim, 0, -1))]
        with reading(file):
            header = plane_header(cards, table, pixels, scale)
        if own is not None:
            dates.replace_date(header, own[index[0]]["DATE-OBS"])
            header |= own[index[0]]
        return np.array(data if sky[0] < sky[1] else data.T, order="C"), disown(header)

    return Layers(file, tuple(cards[f"NAXIS{axis}"] for axis in numbers), read, next(iter(timed + unnamed), None))


def dated_extensions(file: Path) -> Layers | None:
    """Return the images of a file that keeps each frame in an extension with its own date, or else `None`."""
    with open_fits(file) as hdus:
        headers = {index: header_dict(each.header) for index, each in enumerate(hdus) if _long_axes(each) == 2}
    kinds = {
        index: {key: text(cards, key) for key in _SAME_IN_A_SERIES if key in cards}
        | ({"EXTNAME": re.sub(r"\d", "", text(cards, "EXTNAME"))} if index else {})
        for index, cards in headers.items()
    }
    first = next(iter(kinds.values()))
    days = {index: text(headers[index], *_DATE_KEYS) for index, kind in kinds.items() if first.items() <= kind.items()}
    frames = [index for index, day in days.items() if day]
    if len({days[index] for index in frames}) < 2:
        return None
    return Layers(file, (len(frames),), lambda index: read_fits_image(file, frames[index[0]]), 0)


def _long_axes(hdu: Any) -> int:
    return sum(length > 1 for length in image_shape(hdu))


def _find_image(hdus: fits.HDUList, hdu: int | str | None, file: Path) -> Any:
    """Return the first extension with two long axes or more, having looked at headers alone."""
    try:
        candidates = hdus if hdu is None else [hdus[hdu]]
    except (KeyError, IndexError):
        raise ValueError(f"hdu={hdu!r} is not in {str(file)!r}, which has {[each.name for each in hdus]}.") from None
    image = next((each for each in candidates if _long_axes(each) >= 2), None)
    if image is None:
        raise OSError(f"{str(file)!r} holds no image, or is truncated before it; check the file, or download it again.")
    check_image_size(sorted(image.shape)[-2:])
    return image
