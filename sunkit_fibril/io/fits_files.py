"""Open FITS files, compressed or not, with errors that say what is wrong with them."""

import bz2
import gzip
import lzma
import os
import traceback
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from astropy.io import fits
from astropy.utils.exceptions import AstropyUserWarning

from sunkit_fibril._utils.errors import ScaleError
from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.headers.cards import Cards, card_value
from sunkit_fibril.io.formats import file_format, first_bytes

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, fits.VerifyError)
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_DECODERS = ("astropy.io.", "PIL.", "tifffile.", "imagecodecs.", "json.")
# The standard's limit on the numbers of axes and of columns.
_MOST_AXES = 999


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


def _expanded(path: Path) -> Any:
    return _OPENERS.get(first_bytes(path)[:2], open)(path, "rb")


def first_block(path: Path) -> bytes:
    """Return the first 2880 bytes of a file, after any compression, or none if they cannot be read."""
    with suppress(OSError, *_DAMAGE), _expanded(path) as file:
        return file.read(2880)
    return b""


def is_zipped(path: Path) -> bool:
    """Tell whether a FITS file is compressed as a whole, so that its data cannot be mapped into memory."""
    return not first_bytes(path).startswith(b"SIMPLE")


def check_whole(path: Path, hdu: Any) -> None:
    """Refuse a file that is too short for an extension, before astropy sets aside memory for all that it promises."""
    place = hdu.fileinfo()
    # Going to the end also checks a zipped file against its checksum.
    with reading(path), _expanded(path) as file:
        if file.read(6) == b"SIMPLE" and file.seek(0, os.SEEK_END) <= place["datLoc"] + place["datSpan"] - 2880:
            raise EOFError("it ends before its data do")


def damaged(path: Path, reason: object) -> OSError:
    """Return the error for a file that cannot be read to its end."""
    return OSError(f"{str(path)!r} is truncated or damaged ({reason}); download or write it again.")


@contextmanager
def open_fits(path: Path, *, scaled: bool = True) -> Iterator[fits.HDUList]:
    """Open a file whose extensions load on demand, without warnings about its non-standard cards."""
    with ignoring(AstropyUserWarning), path.open("rb") as file:
        try:
            _check_counts(path)
            hdus = fits.open(file, memmap=False, do_not_scale_image_data=not scaled)
        except Exception as error:
            if not _is_the_files_fault(error):
                raise
            raise _not_fits(path, error) from error
        try:
            with hdus:
                yield hdus
        except _DAMAGE as error:
            raise damaged(path, error) from error


def _check_counts(path: Path) -> None:
    """Refuse the counts of axes and columns on which astropy would loop without end."""
    with _expanded(path) as file:
        while file.peek(8).startswith((b"SIMPLE", b"XTENSION")):
            header = fits.Header.fromfile(file)
            for key in ("NAXIS", "ZNAXIS", "TFIELDS"):
                if header.get(key, 0) not in range(_MOST_AXES + 1):
                    raise OSError(f"{key} is {header[key]!r}")
            if not isinstance(size := header.data_size_padded, int) or size < 0:
                raise OSError(f"a header promises {size} bytes")
            # To pass over zipped data would be to expand them once more.
            if size > path.stat().st_size or (size and is_zipped(path)):
                break
            file.seek(size, os.SEEK_CUR)


def _not_fits(path: Path, error: Exception) -> OSError:
    kind = file_format(path)
    if kind == "FITS":
        return damaged(path, " ".join(str(error).split()))
    if kind is None:
        return OSError(
            f"{str(path)!r} is not a FITS file: its format is unsupported, or it is truncated or damaged. Convert it "
            "to FITS, or download it again."
        )
    remedy = "A download may have failed." if kind.startswith("HTML") else "Convert it to FITS."
    return OSError(f"{str(path)!r} is not a FITS file but {kind}, which is unsupported here. {remedy}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report as damage the assorted errors that libraries raise when a file is corrupt or ends too soon."""
    try:
        yield
    except Exception as error:
        if not _is_the_files_fault(error):
            raise
        raise damaged(path, error) from error


def _is_the_files_fault(error: Exception) -> bool:
    """Tell damage from a mistake in the program and from a fault of the computer."""
    if isinstance(error, MemoryError | Warning | PermissionError | FileNotFoundError | ImportError | NameError):
        return False
    # A decoder raises any kind of error on bad bytes, and some of those have no public class.
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, (OSError, *_DAMAGE)) or any(module.startswith(_DECODERS) for module in modules)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about its header."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{str(path)!r}: {' '.join(str(error).split())}") from error


def needs_scale(file: Path, reason: str) -> ScaleError:
    """Return the error for a file that does not say how large its pixels are."""
    return ScaleError(
        f"{str(file)!r} has no usable plate scale: {reason} Give one, such as scale=0.1 * u.arcsec / u.pix."
    )


def image_shape(hdu: Any) -> tuple[int, ...]:
    """Return the shape of an extension's image, which is empty if it has none. Call it while `reading`."""
    shape = getattr(hdu, "shape", ()) if getattr(hdu, "is_image", False) else ()
    if not all(isinstance(length, int) and length >= 0 for length in shape):
        raise OSError(f"its shape is {shape}")
    return shape


def header_dict(header: fits.Header) -> Cards:
    """Return the cards and commentary as sunpy keeps them, without those that cannot be parsed."""
    cards: Cards = {}
    comments = {}
    for card in header.cards:
        try:
            key, value = card.keyword, card.value
        except fits.VerifyError:
            continue
        if key in ("COMMENT", "HISTORY"):
            cards[key] = f"{cards[key]}\n{card_value(value)}" if key in cards else card_value(value)
        elif key and key not in cards and isinstance(value, str | int | float):
            cards[key] = value
            comments[key] = card_value(card.comment)
    cards["KEYCOMMENTS"] = comments
    if "WAVEUNIT" not in cards and (comment := str(comments.get("WAVELNTH", ""))).startswith("["):
        cards["WAVEUNIT"] = comment[1:].partition("]")[0]
    return cards
