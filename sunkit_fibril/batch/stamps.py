"""Record inside a result file what it was made from, so that a rerun can tell whether it still holds."""

import hashlib
import os
import pickle
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.units import Quantity

from sunkit_fibril.io.cubes.read import files_read
from sunkit_fibril.io.fits_files import open_fits
from sunkit_fibril.io.sequences import split_frame_name

_EXTENSION = "BATCH"


class Stamp(NamedTuple):
    """An input's path, and a digest of its bytes, the options, the model and the version of the method."""

    source: Path
    digest: str


def make_stamp(source: Path, recipe: str, version: int) -> Stamp:
    """Return the stamp that a result made now from ``source`` would carry."""
    file, frame = split_frame_name(source)
    if frame is not None:
        return Stamp(source, digest([_series_digest(file, file.stat().st_mtime_ns), frame, recipe, version]))
    return Stamp(source, digest([*map(file_digest, files_read(source)), recipe, version]))


def append_stamp(result: Path, stamp: Stamp) -> None:
    """Add ``stamp`` as the file's last extension, so that a file cut short loses it."""
    hdu = fits.ImageHDU(name=_EXTENSION)
    hdu.header.update(SOURCE=quote_from_bytes(os.fsencode(stamp.source)), DIGEST=stamp.digest)
    hdu.header["CRC"] = f"{zlib.crc32(result.read_bytes()):08x}"
    hdu.add_checksum(when="FITS checksum")
    with result.open("ab") as file:
        file.write(hdu.header.tostring().encode("ascii"))


def is_untouched(result: Path, stamp: Stamp) -> bool:
    """Tell whether a file is just as it was when it got this stamp. Opening it would take far longer."""
    content = result.read_bytes()
    start = content.rfind(b"XTENSION= ")
    cards, crc = content[start:], zlib.crc32(memoryview(content)[:start])
    # CHECKSUM makes the ones' complement sum of an extension zero.
    whole = len(cards) % 2880 == 0 and int.from_bytes(cards) % (2**32 - 1) == 0
    return whole and all(f"'{text}'".encode() in cards for text in (stamp.digest, f"{crc:08x}"))


def read_stamp(result: Path) -> Stamp | None:
    """Return a file's stamp, or None if it is anything but a whole result of a batch run."""
    try:
        with open_fits(result) as hdus:
            header = hdus[_EXTENSION].header
            return Stamp(Path(os.fsdecode(unquote_to_bytes(header["SOURCE"]))), header["DIGEST"])
    except OSError:
        return None


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=1)
def _series_digest(path: Path, modified: int) -> str:
    return file_digest(path)


def digest(value: object) -> str:
    """Return a SHA-256 that differs whenever the options in ``value`` do."""
    return hashlib.sha256(repr(_plain(value)).encode()).hexdigest()


def _plain(value: object) -> object:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case Mapping():
            return sorted((key, _plain(item)) for key, item in value.items())
        case list() | tuple():
            return [_plain(item) for item in value]
        case Quantity():
            return [_plain(np.asarray(value)), str(value.unit)]
        case np.ndarray() if type(value) is np.ndarray and not value.dtype.hasobject:
            return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        case SkyCoord():
            return [repr(value.frame.replicate_without_data()), _plain(value.cartesian.xyz)]
    # Equal objects may pickle differently, which repeats work; different ones never pickle alike.
    return hashlib.sha256(pickle.dumps(value)).hexdigest()
