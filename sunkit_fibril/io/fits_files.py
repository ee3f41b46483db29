"""Open FITS files, compressed or not, with errors that say what is wrong with them."""

import gzip
import lzma
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from astropy.io import fits
from astropy.io.fits.hdu.compressed._compression import CfitsioException
from astropy.utils.exceptions import AstropyUserWarning

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, CfitsioException, fits.VerifyError)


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


def damaged(path: Path, reason: object) -> OSError:
    """Return the error for a file that cannot be read to its end."""
    return OSError(f"{str(path)!r} is truncated or damaged ({reason}); download or write it again.")


@contextmanager
def open_fits(path: Path) -> Iterator[fits.HDUList]:
    """Open a file whose extensions load on demand, without warnings about its non-standard cards."""
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore", AstropyUserWarning)
        try:
            hdus = fits.open(file, memmap=False)
        except (OSError, KeyError, TypeError, ValueError, *_DAMAGE) as error:
            raise OSError(
                f"{str(path)!r} is not a FITS file, or is truncated or damaged; check it, or download it again."
            ) from error
        try:
            with hdus:
                yield hdus
        except _DAMAGE as error:
            raise damaged(path, error) from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report as damage the assorted errors that astropy raises when data or extensions end too soon."""
    try:
        yield
    except (OSError, KeyError, IndexError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
