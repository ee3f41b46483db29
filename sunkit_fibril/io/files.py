"""Any input file: whether it is there, what its format is, and errors that say what is wrong with it."""

import bz2
import gzip
import lzma
import os
import re
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sunkit_fibril._utils.errors import ScaleError

_SIGNATURES = {
    "FITS": rb"SIMPLE|\x1f\x8b|BZh|\xfd7zXZ",
    "PNG": rb"\x89PN",
    "JPEG": rb"\xff\xd8\xff",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM....\0\0\0\0",
    "WebP": rb"RIFF....WEBP",
    "Netpbm": rb"P[1-6]\s",
    "AVI video": rb"RIFF....AVI ",
    "SER video": rb"LUCAM-RECORDER",
    "MP4, HEIF or AVIF": rb"....ftyp",
    "XISF": rb"XISF",
    "HDF5 or netCDF": rb"\x89HDF|CDF[\x01\x02\x05]",
    "ASDF": rb"#ASDF",
    "NumPy": rb"\x93NUMPY",
    "IDL save": rb"SR\0[\x04\x06]",
    "MATLAB": rb"MATLAB ",
    "ZIP": rb"PK\x03\x04",
    "PDF or PostScript": rb"%PDF|%!PS",
    "HTML or XML": rb"\s*<[!?A-Za-z]",
}
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)
_DECODERS = ("astropy.io.", "PIL.", "tifffile.", "imagecodecs.", "json.")


def first_bytes(path: Path) -> bytes:
    """Return enough of a file to hold any signature."""
    with path.open("rb") as file:
        return file.read(32)


def file_format(path: Path) -> str | None:
    """Return the name of the format, or `None` if it is none that we know. Compressed files are taken for FITS."""
    start = first_bytes(path)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start, re.DOTALL)), None)


def existing_file(path: str | os.PathLike[str]) -> Path:
    """Return ``path`` as a `~pathlib.Path`, or say why it is not a file with something in it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the name of one file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"path {str(file)!r} is a folder; give one of the files in it.")
    if not file.exists():
        raise FileNotFoundError(f"path {os.fspath(path)!r} does not exist; give the name of a file on this computer.")
    if file.stat().st_size == 0:
        raise OSError(f"{str(file)!r} is empty; download or write it again.")
    return file


def expanded(path: Path) -> Any:
    """Open a file's bytes, through any compression of the whole."""
    return _OPENERS.get(first_bytes(path)[:2], open)(path, "rb")


def first_block(path: Path) -> bytes:
    """Return the first 2880 bytes of a file, after any compression, or none if they cannot be read."""
    with suppress(*_DAMAGE), expanded(path) as file:
        return file.read(2880)
    return b""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any complaint about it, and report as damage an `OSError` or whatever a decoder raises."""
    try:
        yield
    except Exception as error:
        name, cause, reported = repr(str(path)), " ".join(str(error).split()), error
        if "file" in vars(error) or name in str(error):
            pass
        elif _is_the_files_fault(error):
            reported = OSError(f"{name} is truncated or damaged ({cause}); download or write it again.")
        elif type(error) is ScaleError:
            error.args = (f"{name} has no usable plate scale: {cause} Give one, such as scale=0.1 * u.arcsec / u.pix.",)
        elif isinstance(error, ValueError):
            error.args = (f"{name}: {cause}",)
        # The innermost file is the one at fault, as in a folder or a pair.
        vars(reported)["file"] = path
        raise reported  # noqa: B904


def _is_the_files_fault(error: Exception) -> bool:
    """Tell damage from a mistake in the program and from a fault of the computer."""
    if isinstance(error, MemoryError | Warning | PermissionError | FileNotFoundError | ImportError | NameError):
        return False
    # A decoder raises any kind of error on bad bytes, and some of those have no public class.
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, _DAMAGE) or any(module.startswith(_DECODERS) for module in modules)
