"""La Palma cubes, which CRISPEX reads: 512 bytes of text, then bare frames."""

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
from sunkit_fibril.io.cubes.plane_order import turning_points
from sunkit_fibril.io.layers import Layers
from sunkit_fibril.io.suffixes import LA_PALMA_SUFFIXES

TRANSPOSED_NAME = re.compile(r"[._]sp(\.[^.]+)*\.[ifb]cube$|\.spcube$", re.IGNORECASE)

_HEADER_BYTES = 512
_TYPES = {"1": "u1", "2": "i2", "3": "i4", "4": "f4"}
_BYTE_ORDERS = {"l": "<", "b": ">"}
_FRAMES_EXAMINED = 600
# Frames a scan apart differ in brightness by under this share of the variance of those that are closer.
_REPEATS = 0.1
# Smaller changes of brightness may be the sky's.
_FAINTEST_LINE = 0.04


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
    """Return the frames. Those of a cube that is seen to hold scans are arranged as (scan, Stokes, wavelength)."""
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
    check_cube_size((count or (1 if stokes == 1 else frames), rows, columns))
    expected, size = _HEADER_BYTES + frames * rows * columns * dtype.itemsize, file.stat().st_size
    if size != expected:
        raise OSError(f"its header describes {expected:,} bytes, but it has {size:,}")
    data = np.memmap(file, dtype, "r", _HEADER_BYTES).reshape(frames, rows, columns)
    if count and frames % (stokes * count):
        raise WavelengthsError(
            f"It has {frames} frames, which do not divide into scans of {count} wavelengths and {stokes} Stokes "
            "parameter(s). Give the wavelengths of this cube."
        )
    # A wrong count may divide the frames too, and would mix the scans. The transposed cube records the right one.
    stated = _read_header(twin)[1][2] if (twin := _transposed_twin(file)) else _scan_length(data, stokes, count)
    if count and stated not in (0, count):
        witness = repr(str(twin)) if twin else "the brightness of its frames"
        raise WavelengthsError(f"There are {count} wavelengths, but {witness} shows that the cube has {stated}.")
    # Without a count, the frames are one series, unless they are of several Stokes parameters.
    scan = (stokes, count or stated) if count or stated else (1, 1 if stokes == 1 else frames)
    return data.reshape(-1, *scan, rows, columns), names


def _scan_length(frames: np.ndarray, stokes: int, count: int) -> int:
    """Return the number of wavelengths that the brightness of the frames shows, or 0. ``count`` is the user's."""
    rows = np.nan_to_num(frames[:_FRAMES_EXAMINED, frames.shape[1] // 2].astype(float))
    means, noise = rows.mean(axis=1), np.median(np.diff(rows, axis=0).std(axis=1)) if len(rows) > 1 else np.inf
    if not means.std() > 5 * noise / np.sqrt(rows.shape[1]):
        return 0
    # The cumulative mean normalised difference of de Cheveigne and Kawahara (2002), which ignores a slow drift.
    lags = np.arange(1, len(means) // 2 + 1)
    misfits = np.array([np.var(means[lag:] - means[:-lag]) for lag in lags])
    usual = misfits.cumsum() / lags
    repeats = (misfits < _REPEATS * usual) & (usual > (_FAINTEST_LINE * means.max()) ** 2)
    if (periods := lags[repeats & (len(frames) % lags == 0) & (lags % stokes == 0)]).size:
        # Two lines of one scan may be alike, but less so than two scans.
        period = next(lag for lag in periods if misfits[lag - 1] <= 4 * misfits[periods - 1].min())
        return count if count * stokes in periods and period % (count * stokes) == 0 else int(period) // stokes
    profile = means[: len(frames) // stokes]
    one_line = profile.min() < 0.8 * min(profile[[0, -1]]) and turning_points(profile, 0.1 * np.ptp(profile)) == 1
    return len(frames) // stokes if count and one_line else 0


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
