"""La Palma cubes, which CRISPEX reads: 512 bytes of text, then bare frames."""

import math
import os
import re
from pathlib import Path

import numpy as np
from ndcube import NDCube

from sunkit_fibril._utils.errors import ScaleError, WavelengthsError
from sunkit_fibril._utils.limits import check_cube_size
from sunkit_fibril._world.cube.make import is_air
from sunkit_fibril._world.cube.wcs import SCAN_TYPE, description, spectral_wcs
from sunkit_fibril._world.headers.cards import Cards
from sunkit_fibril._world.headers.orientation import UNORIENTED
from sunkit_fibril._world.make_map import sky_cards
from sunkit_fibril._world.maps import as_float
from sunkit_fibril._world.wcs import RelabelledWCS
from sunkit_fibril.io.cubes.options import CubeOptions
from sunkit_fibril.io.layers import Layers
from sunkit_fibril.io.suffixes import LA_PALMA_SUFFIXES

TRANSPOSED_NAME = re.compile(r"[._]sp(\.[^.]+)*\.[ifb]cube$|\.spcube$", re.IGNORECASE)

_HEADER_BYTES = 512
_TYPES = {"1": "u1", "2": "i2", "3": "i4", "4": "f4"}
_BYTE_ORDERS = {"l": "<", "b": ">"}


def matches(file: Path) -> bool:
    """Tell whether a file starts as a La Palma cube does, or else is named as one and is not FITS."""
    start = _header_text(file)
    return not start.startswith("simple") and (
        bool(re.search(r"datatype\s*=\s*\d", start)) or file.name.lower().endswith(LA_PALMA_SUFFIXES)
    )


def read_scan(file: Path, options: CubeOptions) -> NDCube:
    """Map the file into memory as (scan, Stokes, wavelength, row, column), without the axes that are chosen."""
    options.refuse("a La Palma cube", "hdu", "spectral_axis")
    data, names = _mapped(file, 0 if options.wavelengths is None else len(options.wavelengths))
    if options.wavelengths is None:
        raise WavelengthsError(
            "A La Palma cube does not record its wavelengths. Give wavelengths=, or name CRISPEX's spectfile there."
        )
    if options.scale is None:
        raise ScaleError("a La Palma cube does not record one.")
    item = options.along("scan", data.shape[0]), options.along("stokes", data.shape[1])
    cards = sky_cards(data.shape[3:], scale=options.scale) | UNORIENTED
    kept = [kind for kind, index in (("custom:stokes_index", item[1]), (SCAN_TYPE, item[0])) if index == slice(None)]
    axes: Cards = {f"{key}{axis}": 1.0 for axis in range(4, 4 + len(kept)) for key in ("CRPIX", "CDELT")}
    if isinstance(item[1], slice) and "iquv".startswith(names):
        axes |= {"CTYPE4": "STOKES", "CRVAL4": 1.0}
    wcs = spectral_wcs(cards | axes, options.wavelengths, axis=3, in_air=is_air(options.medium))
    return NDCube(data[item], RelabelledWCS(wcs, ["", "", "", *kept]) if kept else wcs, meta=description(cards))


def la_palma_layers(file: Path) -> Layers:
    """Return the frames. Those of a cube with a ``_sp`` twin are arranged as (scan, Stokes, wavelength)."""
    data = _mapped(file, 0)[0]
    shape = tuple(length for length in data.shape[:3] if length > 1)
    stack, time_axis = data.reshape(shape + data.shape[3:]), 0 if len(data) > 1 else None
    return Layers(file, shape, lambda index: (as_float(stack[index]), dict(UNORIENTED)), time_axis)


def _mapped(file: Path, count: int) -> tuple[np.ndarray, str]:
    """Return the frames as scans of ``count`` wavelengths, which is 0 if unknown, and the Stokes parameters' names."""
    dtype, (frames, rows, columns, stokes), names = _read_header(file)
    if TRANSPOSED_NAME.search(file.name) or (columns == count and frames > rows * count):
        raise ValueError(
            "It is a transposed (_sp) cube, which holds a frame of spectra for each pixel. Give the image cube that "
            "goes with it, whose name usually ends in _im."
        )
    # A wrong count may divide the frames too, and would mix the scans. The transposed cube records the right one.
    stated = _read_header(twin)[1][2] if (twin := _transposed_twin(file)) else 0
    if count and stated not in (0, count):
        raise WavelengthsError(f"There are {count} wavelengths, but {str(twin)!r} shows that the cube has {stated}.")
    # Without a count, the frames are one series, unless they are of several Stokes parameters.
    scan = (stokes, count or stated) if count or stated else (1, 1 if stokes == 1 else frames)
    if frames % math.prod(scan):
        raise WavelengthsError(
            f"It has {frames} frames, which do not divide into scans of {scan[1]} wavelengths and {stokes} Stokes "
            "parameter(s). Give the wavelengths of this cube."
        )
    check_cube_size((scan[1], rows, columns))
    expected, size = _HEADER_BYTES + frames * rows * columns * dtype.itemsize, file.stat().st_size
    if size != expected:
        raise OSError(f"its header describes {expected:,} bytes, but it has {size:,}")
    return np.memmap(file, dtype, "r", _HEADER_BYTES).reshape(-1, *scan, rows, columns), names


def _header_text(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(_HEADER_BYTES).decode("latin-1").lower()


def _read_header(file: Path) -> tuple[np.dtype, list[int], str]:
    """Return the type, the numbers of frames, rows, columns and Stokes parameters, and the names of the last."""
    fields = dict(re.findall(r"(\w+)\s*=\s*(\[[^\]]*\]|[^\s,:\0]*)", _header_text(file))[::-1])
    names = re.sub("[^a-z]", "", fields.get("stokes", "i"))
    fields = {"ns": str(len(names))} | ({"nt": "1"} if fields.get("dims") == "2" else {}) | fields
    valid = {"datatype": "[1-4]", "endian": "[lb].*"} | dict.fromkeys(["nt", "ny", "nx", "ns"], "0*[1-9][0-9]*")
    for name, pattern in valid.items():
        if not re.fullmatch(pattern, fields.get(name, "")):
            fault = f"{name}={fields[name][:20]!r}" if name in fields else f"no {name}"
            raise OSError(f"the header of {file.name} has {fault}; a La Palma cube must be of datatype 1 to 4")
    dtype = np.dtype(_BYTE_ORDERS[fields["endian"][0]] + _TYPES[fields["datatype"]])
    return dtype, [int(fields[name]) for name in ("nt", "ny", "nx", "ns")], names


def _transposed_twin(file: Path) -> Path | None:
    """Return the ``_sp`` cube of ``X_im.icube`` or of ``X.icube``, if it lies beside it."""
    stems = [re.sub(r"(?<=[._])im(?=\.|$)", "sp", file.stem), f"{file.stem}_sp", f"{file.stem}.sp"]
    twins = (file.with_name(stem + end) for stem in stems for end in (file.suffix, *LA_PALMA_SUFFIXES))
    return next((twin for twin in twins if twin.stem != file.stem and os.path.isfile(twin)), None)  # noqa: PTH113
