"""The result file: one versioned multi-extension FITS file of Maps, tables, arrays and attributes."""

import io
import json
import math
import os
import re
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from astropy.table import QTable, Table
from numpy.typing import NDArray
from sunpy.map import GenericMap

from sunkit_fibril import __version__
from sunkit_fibril._utils.limits import check_image_size
from sunkit_fibril._utils.threads import thread_count
from sunkit_fibril._utils.warnings import FILTERS_LOCK
from sunkit_fibril._world.headers.cards import Cards, as_cards
from sunkit_fibril.io.atomic import atomic_write
from sunkit_fibril.io.files import existing_file, first_block
from sunkit_fibril.io.fits_files import open_fits
from sunkit_fibril.io.image_hdus import decode_map, encode_map
from sunkit_fibril.io.tables import decode_table, encode_table

# The quick-look pictures of results carry this text.
PICTURE_MARK = "sunkit_fibril quick look"

_NOTHING: Mapping[str, Any] = MappingProxyType({})
_MANIFEST = "MANIFEST"
_AS_STORED = {"disable_image_compression": True, "do_not_scale_image_data": True}
# The bytes of a gzip stream that hold its time (RFC 1952).
_GZIP_TIME = slice(4, 8)


class StoredResult(NamedTuple):
    """The content of a result file, under the names it was written with."""

    maps: dict[str, GenericMap]
    tables: dict[str, QTable]
    arrays: dict[str, NDArray[Any]]
    attributes: dict[str, Any]


def write_result(
    path: str | os.PathLike[str],
    *,
    kind: str,
    version: int,
    maps: Mapping[str, GenericMap] = _NOTHING,
    tables: Mapping[str, Table] = _NOTHING,
    arrays: Mapping[str, Any] = _NOTHING,
    attributes: Mapping[str, Any] = _NOTHING,
    overwrite: bool = False,
) -> None:
    """Write atomically. Each name, in upper case, becomes that of an extension."""
    names = [name.upper() for name in (*maps, *tables, *arrays, _MANIFEST)]
    if len(set(names)) < len(names):
        raise ValueError(f"The names of a result's parts must differ, but are {names}.")
    manifest: dict[str, Any] = {"maps": {}, "tables": {}, "arrays": {}, "attributes": dict(attributes)}
    hdus = fits.HDUList([fits.PrimaryHDU()])
    hdus[0].header.update(CREATOR=f"sunkit_fibril {__version__}", SFKIND=kind, SFFORMAT=version)
    for name, smap in maps.items():
        images, manifest["maps"][name] = encode_map(smap, name)
        hdus.extend(images)
    with FILTERS_LOCK:
        for name, table in tables.items():
            hdu, manifest["tables"][name] = encode_table(table, name)
            hdus.append(hdu)
        for name, array in arrays.items():
            # As an image without coordinates, an array would stop sunpy from opening the file.
            rows = np.atleast_1d(array)
            # Astropy writes long rows element by element.
            rows = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1]) if rows.ndim > 2 else rows
            hdu, description = encode_table(QTable({"value": rows}), name)
            manifest["arrays"][name] = description | {"shape": np.shape(array)}
            hdus.append(hdu)
    # Last, so that a file which has its manifest has everything.
    hdus.append(fits.ImageHDU(np.frombuffer(json.dumps(manifest, default=_plain).encode(), np.uint8), name=_MANIFEST))
    with atomic_write(path, overwrite=overwrite) as draft:
        # Threads share the compression. astropy swaps the warning filters in each, so they are put back afterwards.
        with FILTERS_LOCK, warnings.catch_warnings(), ThreadPoolExecutor(thread_count()) as pool:
            stored = fits.HDUList(list(pool.map(_with_checksums, hdus)))
        stored.writeto(draft, output_verify="ignore")


def read_result(path: str | os.PathLike[str], *, kind: str, version: int) -> StoredResult:
    """Read a file of this ``kind``, written in this ``version`` of its format or an earlier one."""
    with open_fits(file := existing_file(path)) as hdus:
        _check_kind(as_cards(hdus[0].header), kind, version)
        _verify_checksums(file)
        manifest, arrays = _read_manifest(hdus), {}
        maps = {name: decode_map(hdus, name, entry) for name, entry in manifest["maps"].items()}
        with FILTERS_LOCK:
            tables = {name: decode_table(hdus[name], entry) for name, entry in manifest["tables"].items()}
            for name, entry in manifest["arrays"].items():
                column = decode_table(hdus[name], entry)["value"]
                arrays[name] = (np.asarray(column) if column.unit is None else column).reshape(entry["shape"])
        return StoredResult(maps, tables, arrays, manifest["attributes"])


def peek_header(path: Path) -> Cards:
    """Return the header of a result's mask, without reading any pixels or checksums."""
    with open_fits(path) as hdus:
        # A file that holds no Maps keeps the header among its attributes.
        return as_cards(hdus["mask"].header) if "mask" in hdus else _read_manifest(hdus)["attributes"]["mask"]


def peek_catalog(path: Path) -> QTable:
    """Return a result's catalog, without reading any pixels or checksums."""
    with open_fits(path) as hdus, FILTERS_LOCK:
        return decode_table(hdus["catalog"], _read_manifest(hdus)["tables"]["catalog"])


def is_result(path: Path) -> bool:
    """Tell from its first bytes whether a file is a result or the picture of one, whatever its name."""
    start = first_block(path)
    return any(mark in start for mark in (b"SFKIND  =", b"SFFORMAT=", PICTURE_MARK.encode()))


def kind_of_result(path: Path) -> str | None:
    """Return the kind of result that a file's first bytes name, if any."""
    found = re.search(rb"SFKIND  = '(\w+)", first_block(path))
    return found[1].decode() if found else None


def is_damaged_result(path: Path) -> bool:
    """Tell whether a file was a result, but has been cut short or fails its checksums."""
    if not is_result(path):
        return path.stat().st_size == 0
    try:
        with open_fits(path) as hdus:
            _verify_checksums(path)
            _read_manifest(hdus)
            # astropy passes over a last extension that is cut short, or whose header it cannot read.
            last = hdus[-1].fileinfo()
            return last["datLoc"] + last["datSpan"] != path.stat().st_size
    except (OSError, ValueError):
        return True


def _with_checksums(hdu: Any) -> Any:
    """Return an extension as it is stored. The times that astropy and gzip record are left out, for equal files."""
    if not isinstance(hdu, fits.PrimaryHDU):
        fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(buffer := io.BytesIO(), output_verify="ignore")
        buffer.seek(0)
        hdu = fits.open(buffer, **_AS_STORED)[1]
    if hdu.header.get("ZCMPTYPE") == "GZIP_1":
        for tile in hdu.data["COMPRESSED_DATA"]:
            tile[_GZIP_TIME] = 0
    hdu.add_checksum(when="FITS checksum")
    return hdu


def _verify_checksums(path: Path) -> None:
    """Raise `OSError` if an extension differs from its checksums. Those that have none pass."""
    with fits.open(path, **_AS_STORED) as hdus:
        if not all(hdu.verify_checksum() and hdu.verify_datasum() for hdu in hdus):
            raise OSError("it fails its checksums; if you edited it, save it with checksum=True")


def _check_kind(header: Cards, kind: str, version: int) -> None:
    if not isinstance(header.get("SFFORMAT"), int):
        raise ValueError("It is not a sunkit_fibril result file. Open an observation with read_map or read_cube.")
    if header.get("SFKIND") != kind:
        raise ValueError(f"It holds a {header.get('SFKIND')!r} result, not a {kind!r} one; read it with its own class.")
    if header["SFFORMAT"] > version:
        raise ValueError(
            f"It is in version {header['SFFORMAT']} of the format, from {header.get('CREATOR')}, which is newer than "
            f"the version {version} known here; upgrade sunkit_fibril."
        )


def _read_manifest(hdus: fits.HDUList) -> dict[str, Any]:
    if _MANIFEST not in hdus:
        raise OSError("its last extension is missing")
    check_image_size(hdus[_MANIFEST].shape)
    return dict(json.loads(hdus[_MANIFEST].data.tobytes()))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or type(value) is np.ndarray:
        return value.tolist()
    raise TypeError(f"A result file cannot hold {value!r} as an attribute; use numbers, text, lists and dicts.")
