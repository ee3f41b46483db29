"""The pixels and the header of an image in a FITS file, alone or among the planes of a cube."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.time import Time
from numpy.typing import NDArray

from sunkit_fibril._utils.limits import check_cube_size, check_image_size
from sunkit_fibril._world.cube.header_axes import cube_header, is_time, sky_numbers
from sunkit_fibril._world.cube.lookup_tables import is_tabulated, load_tables, table_wcs
from sunkit_fibril._world.cube.plane_headers import plane_header
from sunkit_fibril._world.headers import dates
from sunkit_fibril._world.headers.cards import Cards, drop, text
from sunkit_fibril._world.headers.instruments import iris
from sunkit_fibril._world.maps import disown
from sunkit_fibril.io.cubes.arrays import stored_array
from sunkit_fibril.io.fits_files import check_whole, header_dict, image_shape, is_zipped, naming, open_fits, reading
from sunkit_fibril.io.layers import Index, Layers
from sunkit_fibril.io.scaling import physical_values


def read_fits_image(file: Path, hdu: int | str | None) -> tuple[NDArray[Any], Cards] | None:
    """Return an image and its header, or `None` if the extension holds several."""
    with open_fits(file, scaled=False) as hdus:
        image = _find_image(hdus, hdu, file)
        if _long_axes(image) > 2:
            return None
        check_whole(file, image)
        with reading(file), np.errstate(all="ignore"):
            header = _header(hdus, image)
            return physical_values(image.data.squeeze(), header), header


def fits_layers(file: Path, hdu: int | str | None, start: str | None) -> Layers | None:
    """Return the planes of a cube, or `None` for one image. ``start`` replaces the time of the first frame."""
    with open_fits(file) as hdus:
        image = _find_image(hdus, hdu, file)
        if _long_axes(image) == 2:
            return None
        check_cube_size(sorted(image.shape)[-3:])
        with reading(file):
            stated = _header(hdus, image)
        if start is not None:
            dates.replace_date(stated, start)
            drop(stated, ["DATEREF", "MJDREF", "MJDREFI", "MJDREFF"])
        with naming(file):
            cards = cube_header(stated)
            with reading(file):
                tables = load_tables(cards, hdus)
                jaws = iris.matches(cards) and len(hdus) > 1 and bool(image_shape(hdus[1]))
                auxiliary = (header_dict(hdus[1].header), hdus[1].data) if jaws else None
            own = None if auxiliary is None else iris.frame_cards(cards, *auxiliary)
            table = table_wcs(cards, tables) if any(is_tabulated(cards, axis) for axis in range(1, 6)) else None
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
        with naming(file):
            header = plane_header(cards, table, pixels, scale)
        if own is not None:
            dates.replace_date(header, own[index[0]]["DATE-OBS"])
            header |= own[index[0]]
        return np.array(data if sky[0] < sky[1] else data.T, order="C"), disown(header)

    return Layers(file, tuple(cards[f"NAXIS{axis}"] for axis in numbers), read, next(iter(timed + unnamed), None))


def dated_extensions(file: Path) -> Layers | None:
    """Return the images of a file that keeps each frame in an extension with its own date, or else `None`."""
    with open_fits(file) as hdus, reading(file):
        images = {index: each for index, each in enumerate(hdus) if _long_axes(each) == 2}
        days = {
            index: text(header_dict(each.header), "DATE-OBS", "DATE_OBS", "TIME-OBS") for index, each in images.items()
        }
    frames = [index for index, day in days.items() if day]
    if not 1 < len(frames) == len({days[index] for index in frames}):
        return None
    return Layers(file, (len(frames),), lambda index: read_fits_image(file, frames[index[0]]), 0)  # type: ignore[arg-type, return-value]


def _header(hdus: fits.HDUList, image: Any) -> Cards:
    header = header_dict(image.header)
    if image is hdus[0] or image_shape(hdus[0]):
        return header
    # Archives often keep the date and the instrument in an empty primary header.
    shared = header_dict(hdus[0].header)
    return shared | header | {"KEYCOMMENTS": shared["KEYCOMMENTS"] | header["KEYCOMMENTS"]}


def _long_axes(hdu: Any) -> int:
    return sum(length > 1 for length in image_shape(hdu))


def _find_image(hdus: fits.HDUList, hdu: int | str | None, file: Path) -> Any:
    """Return the first extension with two long axes or more, having looked at headers alone."""
    try:
        candidates = hdus if hdu is None else [hdus[hdu]]
    except (KeyError, IndexError):
        raise ValueError(f"hdu={hdu!r} is not in {str(file)!r}, which has {[each.name for each in hdus]}.") from None
    with reading(file):
        image = next((each for each in candidates if _long_axes(each) >= 2), None)
    if image is None:
        raise OSError(f"{str(file)!r} holds no image, or is truncated before it; check the file, or download it again.")
    check_image_size(sorted(image.shape)[-2:])
    return image
