"""La Palma cubes, which CRISPEX reads: 512 bytes of text, then bare frames."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import astropy.units as u
import numpy as np
from ndcube import NDCube

from sunkit_fibril._utils.errors import WavelengthsError
from sunkit_fibril._utils.limits import check_cube_size, check_image_size
from sunkit_fibril._world.cube.make import Medium, is_air
from sunkit_fibril._world.cube.wcs import SCAN_TYPE, description, spectral_wcs
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.headers.orientation import disclaim_north
from sunkit_fibril._world.make_map import sky_cards
from sunkit_fibril._world.maps import as_float
from sunkit_fibril._world.wcs import RelabelledWCS
from sunkit_fibril.io.cubes.selection import checked_index
from sunkit_fibril.io.fits_files import damaged, needs_scale
from sunkit_fibril.io.layers import Layers
from sunkit_fibril.io.suffixes import LA_PALMA_SUFFIXES

TRANSPOSED_NAME = re.compile(r"[._]sp(\.[^.]+)*\.[ifb]cube$|\.spcube$", re.IGNORECASE)

_HEADER_BYTES = 512
_TYPES = {"1": "u1", "2": "i2", "3": "i4", "4": "f4"}
_BYTE_ORDERS = {"l": "<", "b": ">"}


@dataclass(frozen=True)
class _Header:
    dtype: np.dtype
    frames: int
    rows: int
    columns: int
    stokes: int
    stokes_names: str


def matches(file: Path) -> bool:
    """Tell whether a file starts as a La Palma cube does, or else is named as one and is not FITS."""
    start = _header_text(file)
    return not start.startswith("simple") and (
        bool(re.search(r"datatype\s*=\s*\d", start)) or file.name.lower().endswith(LA_PALMA_SUFFIXES)
    )


def read_la_palma(
    file: Path,
    wavelengths: np.ndarray | None,
    scale: u.Quantity | None,
    medium: Medium,
    scan: int | None,
    stokes: int | None,
) -> NDCube:
    """Map the file into memory as (scan, Stokes, wavelength, row, column), without the axes that are chosen."""
    header = _read_header(file)
    check_image_size((header.rows, header.columns))
    shape = _shape(file, header, wavelengths)
    assert wavelengths is not None
    check_cube_size(shape[2:])
    frames = _mapped(file, header)
    if scale is None:
        raise needs_scale(file, "a La Palma cube does not record one.")
    item = checked_index("scan", scan, shape[0]), checked_index("stokes", stokes, shape[1])
    data = frames.reshape(shape)[item]

    cards = sky_cards(shape[3:], scale=scale)
    disclaim_north(cards)
    kept = [
        kind for kind, index in zip((SCAN_TYPE, "custom:stokes_index"), item, strict=True) if isinstance(index, slice)
    ][::-1]
    axes: Cards = {f"{key}{axis}": 1.0 for axis in range(4, 4 + len(kept)) for key in ("CRPIX", "CDELT")}
    if isinstance(item[1], slice) and "iquv".startswith(header.stokes_names):
        axes |= {"CTYPE4": "STOKES", "CRVAL4": 1.0}
    wcs = spectral_wcs(cards | axes, wavelengths, axis=3, in_air=is_air(medium))
    return NDCube(data, RelabelledWCS(wcs, ["", "", "", *kept]) if kept else wcs, meta=description(cards))


def la_palma_layers(file: Path) -> Layers:
    """Return the frames. Those of a cube with a ``_sp`` twin are arranged as (scan, Stokes, wavelength)."""
    header = _read_header(file)
    if TRANSPOSED_NAME.search(file.name):
        _shape(file, header, None)
    check_image_size((header.rows, header.columns))
    twin, frames = transposed_twin(file), _mapped(file, header)
    lengths = _shape(file, header, np.ones(_read_header(twin).columns))[:3] if twin else (header.frames,)
    shape = tuple(length for length in lengths if length > 1)
    cards: Cards = {}
    disclaim_north(cards)
    stack = frames.reshape(*shape, header.rows, header.columns)
    is_series = lengths[0] > 1 and (twin is not None or header.stokes == 1)
    return Layers(file, shape, lambda index: (as_float(stack[index]), dict(cards)), 0 if is_series else None)


def _mapped(file: Path, header: _Header) -> np.memmap:
    shape = header.frames, header.rows, header.columns
    expected, size = _HEADER_BYTES + math.prod(shape) * header.dtype.itemsize, file.stat().st_size
    if size != expected:
        raise damaged(file, f"its header describes {expected:,} bytes, but it has {size:,}")
    return np.memmap(file, header.dtype, "r", _HEADER_BYTES, shape)


def _header_text(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(_HEADER_BYTES).decode("latin-1").lower()


def _read_header(file: Path) -> _Header:
    fields = dict(re.findall(r"(\w+)\s*=\s*(\[[^\]]*\]|[^\s,:\0]*)", _header_text(file))[::-1])
    names = re.sub("[^a-z]", "", fields.get("stokes", "i"))
    fields = {"ns": str(len(names))} | ({"nt": "1"} if fields.get("dims") == "2" else {}) | fields
    valid = {"datatype": "[1-4]", "endian": "[lb].*"} | dict.fromkeys(["nt", "ny", "nx", "ns"], "0*[1-9][0-9]*")
    for name, pattern in valid.items():
        if not re.fullmatch(pattern, fields.get(name, "")):
            fault = f"{name}={fields[name][:20]!r}" if name in fields else f"no {name}"
            raise OSError(
                f"{str(file)!r} is damaged, or is not a La Palma cube of datatype 1 to 4: its header has {fault}."
            )
    dtype = np.dtype(_BYTE_ORDERS[fields["endian"][0]] + _TYPES[fields["datatype"]])
    frames, rows, columns, stokes = (int(fields[name]) for name in ("nt", "ny", "nx", "ns"))
    return _Header(dtype, frames, rows, columns, stokes, names)


def _shape(file: Path, header: _Header, wavelengths: np.ndarray | None) -> tuple[int, ...]:
    count = 0 if wavelengths is None else len(wavelengths)
    if TRANSPOSED_NAME.search(file.name) or (header.columns == count and header.frames > header.rows * count):
        raise ValueError(
            f"{str(file)!r} is a transposed (_sp) cube, which holds a frame of spectra for each pixel. Give the image "
            "cube that goes with it, whose name usually ends in _im."
        )
    if not count:
        raise WavelengthsError(
            f"{str(file)!r} is a La Palma cube, which does not record its wavelengths. Give them with wavelengths=, "
            "or name CRISPEX's spectfile there."
        )
    scans, remainder = divmod(header.frames, header.stokes * count)
    if remainder:
        raise WavelengthsError(
            f"{str(file)!r} has {header.frames} frames, which do not divide into scans of {count} wavelengths and "
            f"{header.stokes} Stokes parameter(s). Give the wavelengths of this cube."
        )
    # A wrong count may divide too, and would mix the scans. The transposed cube records the right one.
    if (twin := transposed_twin(file)) and (stated := _read_header(twin).columns) != count:
        raise WavelengthsError(f"There are {count} wavelengths, but {str(twin)!r} shows that the cube has {stated}.")
    return scans, header.stokes, count, header.rows, header.columns


def transposed_twin(file: Path) -> Path | None:
    """Return the ``_sp`` cube of ``X_im.icube`` or of ``X.icube``, if it lies beside it."""
    stems = [re.sub(r"(?<=[._])im(?=\.|$)", "sp", file.stem), f"{file.stem}_sp", f"{file.stem}.sp"]
    twins = (file.with_name(stem + end) for stem in stems for end in (file.suffix, *LA_PALMA_SUFFIXES))
    return next((twin for twin in twins if twin.stem != file.stem and os.path.isfile(twin)), None)  # noqa: PTH113
