"""The frames of a time series: those that are held in one file, and those with their time in their name."""

import os
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.time import Time
from sunpy.map import GenericMap, MapSequence

from sunkit_fibril._utils.errors import PlaneError, TimesError
from sunkit_fibril._utils.validation import positive_value
from sunkit_fibril._world.headers import repair_header
from sunkit_fibril._world.headers.dates import parse_date
from sunkit_fibril.io.files import existing_file, file_format, reading
from sunkit_fibril.io.fits_files import holds_one_image
from sunkit_fibril.io.fits_images import dated_extensions
from sunkit_fibril.io.images import map_of_image, open_layers, read_map
from sunkit_fibril.io.layers import Layers, Plane

# A frame is known by the name of its file and its number, as in series.fits[7].
_FRAME_NAME = re.compile(r"(.+)\[(\d+)\]")
_FIELDS = dict.fromkeys("ymdHMS", r"\d\d") | {
    "Y": r"\d{4}",
    "j": r"\d{3}",
    "f": r"\d{1,6}",
    "b": "[A-Za-z]{3}",
    "%": "%",
}


def read_sequence(
    path: str | os.PathLike[str],
    *,
    scale: u.Quantity | None = None,
    date: Any = None,
    cadence: u.Quantity | None = None,
    hdu: int | str | None = None,
    plane: int | tuple[int, ...] | None = None,
) -> MapSequence:
    """
    Read a time series that is held in one file, and give each frame its own time and pointing.

    The file may be a FITS cube, such as an IRIS slit-jaw or SST series, a FITS file with a dated extension for each
    frame, a La Palma cube, a TIFF stack or an animated PNG. All its frames are read into memory. For a longer series,
    use `~sunkit_fibril.analysis.FrameSeries`.

    Parameters
    ----------
    path : path-like
        The file.
    scale, hdu : optional
        As for `read_map`.
    date : time-like, optional
        When the first frame was taken. It replaces the header's date.
    cadence : `~astropy.units.Quantity`, optional
        The time between frames. It is needed if the file has a date, but no time for each frame.
    plane : `int`, or `tuple` of them, optional
        The image to take at each time, if there are several. For an SST series this is ``(stokes, wavelength)``, or
        only the wavelength if there is one Stokes parameter. They are counted from 0.

    Returns
    -------
    `~sunpy.map.MapSequence`
        The frames, in the order of the file. If there is no date at all, they have none.

    Examples
    --------
    >>> import tempfile
    >>> import astropy.units as u
    >>> import numpy as np
    >>> from astropy.io import fits
    >>> import sunkit_fibril as sf
    >>> options = {"scale": 0.1 * u.arcsec / u.pix, "date": "2017-07-13 20:15", "cadence": 12 * u.s}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fits.writeto(f"{folder}/series.fits", np.ones((5, 40, 60)))
    ...     maps = sf.read_sequence(f"{folder}/series.fits", **options)
    >>> maps[4].date.isot
    '2017-07-13T20:15:48.000'
    """
    file = existing_file(path)
    layers = _series(file, hdu, date)
    if not (frames := layers.frames(plane)):
        if layers.time_axis is not None:
            raise PlaneError(
                f"{str(file)!r} holds {' x '.join(map(str, layers.shape))} images, with time along axis "
                f"{layers.time_axis}. Give plane= a number for each of the other axes, and for no more."
            )
        raise ValueError(f"{str(file)!r} holds no time series. Open an image with read_map, or a scan with read_cube.")
    images = [layers.read(index) for index in frames]
    with reading(file):
        own = [repair_header(header).get("DATE-OBS") for _, header in images]
    times: Any = [None] * len(frames)
    if (start := own[0] if date is None else parse_date(date)) is None:
        if cadence is not None:
            raise ValueError(f"{str(file)!r} has no date to count the cadence from. Give it with date=.")
    elif cadence is not None:
        times = Time(start) + np.arange(len(frames)) * positive_value(cadence, u.s, "cadence") * u.s
    elif len(set(own)) < len(own):
        raise TimesError(f"{str(file)!r} does not give each frame a time of its own. Give cadence=.")
    elif date is not None:
        times = Time(start) + (Time(own) - Time(own[0]))
    maps = [map_of_image(*image, file, scale=scale, date=time) for image, time in zip(images, times, strict=True)]
    return MapSequence(maps, sortby=None)


def frame_names(file: Path, hdu: int | str | None, plane: Plane) -> list[Path]:
    """Return a name for each frame of a series, which `read_frame` opens, or else the file's own name."""
    count = 0 if holds_one_image(file) else len(_series(existing_file(file), hdu, None).frames(plane))
    return [file.with_name(f"{file.name}[{number}]") for number in range(count)] or [file]


def split_frame_name(name: Path) -> tuple[Path, int | None]:
    """Return the file, and the number of the frame if ``name`` is one of `frame_names`."""
    match = _FRAME_NAME.fullmatch(name.name)
    return (name.with_name(match[1]), int(match[2])) if match and not os.path.lexists(name) else (name, None)


def read_frame(name: Path, *, time_pattern: str | None = None, **options: Any) -> GenericMap:
    """Read one of `frame_names` with the ``options`` of `read_map`. A ``time_pattern`` finds its date in its name."""
    file, number = split_frame_name(name)
    if time_pattern is not None:
        options["date"] = time_in_name(name, time_pattern)
    if number is None:
        return read_map(file, **options)
    if options.get("date") is not None:
        raise ValueError(f"{str(file)!r} holds a series, so one date cannot serve. Leave out date and time_pattern.")
    layers = _last_series(file, options["hdu"], existing_file(file).stat().st_mtime_ns)
    return map_of_image(*layers.read(layers.frames(options["plane"])[number]), file, scale=options["scale"], date=None)


@lru_cache(maxsize=1)
def _last_series(file: Path, hdu: int | str | None, modified: int) -> Layers:
    # Frames are read one after another, and a zipped file is then expanded only once.
    return _series(file, hdu, None)


def _series(file: Path, hdu: int | str | None, start: Any) -> Layers:
    layers = open_layers(file, hdu, start)
    if not layers.shape and hdu is None and file_format(file) == "FITS":
        return dated_extensions(file) or layers
    return layers


def time_in_name(path: Path, pattern: str) -> datetime:
    """Return the one time in a file's name that matches a `~datetime.datetime.strptime` pattern."""
    parts = re.split("%(.)", pattern)
    if not parts[1::2] or not set(parts[1::2]) <= _FIELDS.keys() or len(set(parts[1::2])) < len(parts[1::2]):
        codes = ", ".join(f"%{code}" for code in _FIELDS if code != "%")
        raise ValueError(f"time_pattern is {pattern!r}; write it with the codes {codes}, each once at most.")
    shape = "".join(_FIELDS[part] if index % 2 else re.escape(part) for index, part in enumerate(parts))
    found = set()
    for text in re.findall(rf"(?<!\d)(?=({shape})(?!\d))", path.name):
        with suppress(ValueError):
            found.add(datetime.strptime(text, pattern))
    if len(found) != 1:
        problem = "several times; add the text that stands beside the right one" if found else "no time"
        raise ValueError(f"With time_pattern={pattern!r}, the name {path.name!r} holds {problem}.")
    time = found.pop()
    # Without a year, strptime takes 1900, for which UTC is not defined.
    return time if {"Y", "y"} & {*parts[1::2]} else time.replace(year=2001)
