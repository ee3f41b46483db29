"""Open FITS files, compressed or not, and get their headers and values."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyUserWarning
from numpy.typing import NDArray

from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.headers.cards import Cards, card_value, number
from sunkit_fibril.io.files import expanded, file_format, first_block, first_bytes, reading

# The standard's limit on the numbers of axes and of columns.
_MOST_AXES = 999
# With BZERO further from zero than this many steps of BSCALE, single precision would blur the steps.
_SINGLE_PRECISION_STEPS = 2**16


def is_zipped(path: Path) -> bool:
    """Tell whether a FITS file is compressed as a whole, so that its data cannot be mapped into memory."""
    return not first_bytes(path).startswith(b"SIMPLE")


def holds_one_image(path: Path) -> bool:
    """Tell that a file starts with an image and is too short for a second. To expand it would take far longer."""
    if not (start := first_block(path)).startswith(b"SIMPLE"):
        return False
    with reading(path), ignoring(AstropyUserWarning), path.open("rb") as file:
        # The standard puts the size of the data in the first five cards.
        header = fits.Header.fromstring(start[:400])
        # The last four bytes of a gzip file give its expanded length.
        gzipped, length = file.read(2) == b"\x1f\x8b", file.seek(-4, os.SEEK_END)
        length = int.from_bytes(file.read(), "little") if gzipped else length
        return header.get("NAXIS") == 2 and (gzipped or not is_zipped(path)) and length < 2 * header.data_size


def check_whole(path: Path, hdu: Any) -> None:
    """Refuse a file that is too short for an extension, before astropy sets aside memory for all that it promises."""
    place = hdu.fileinfo()
    # Going to the end also checks a zipped file against its checksum.
    with expanded(path) as file:
        if file.read(6) == b"SIMPLE" and file.seek(0, os.SEEK_END) <= place["datLoc"] + place["datSpan"] - 2880:
            raise EOFError("it ends before its data do")


@contextmanager
def open_fits(path: Path, *, as_stored: bool = False) -> Iterator[fits.HDUList]:
    """Open a file for `reading`, without warnings about its cards. Data ``as_stored`` are unscaled memory maps."""
    with reading(path), ignoring(AstropyUserWarning), path.open("rb") as file:
        if (kind := file_format(path)) not in ("FITS", "ZIP"):
            found = f" but {kind}, which is unsupported" if kind else ": it is unsupported, truncated or damaged"
            raise OSError(f"{str(path)!r} is not a FITS file{found}. Convert it to FITS, or download it again.")
        _check_counts(path)
        with fits.open(file, memmap=None if as_stored else False, do_not_scale_image_data=as_stored) as hdus:
            yield hdus


def _check_counts(path: Path) -> None:
    """Refuse the counts of axes and columns on which astropy would loop without end."""
    with expanded(path) as file:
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


def physical_values(stored: NDArray[Any], cards: Cards) -> NDArray[Any]:
    """
    Return a copy with BSCALE, BZERO and BLANK applied, in the narrowest native type that keeps every value.

    astropy scales 16-bit integers in single precision, and reads BLANK only if it is written as an integer.
    """
    scale, zero = number(cards, "BSCALE", 1) or 1, number(cards, "BZERO", 0)
    values = stored = np.array(stored, stored.dtype.newbyteorder("="))
    kind, size = stored.dtype.kind, stored.itemsize
    blank = stored == number(cards, "BLANK") if kind in "iu" and "BLANK" in cards else np.False_
    if scale == 1 and zero == {"i": 1, "u": -1}.get(kind, np.nan) * 2 ** (8 * size - 1):
        # This is how FITS holds unsigned integers and signed bytes.
        values = (stored.view(f"u{size}") ^ 1 << (8 * size - 1)).view(f"{'u' if kind == 'i' else 'i'}{size}")
    elif (scale, zero) != (1, 0):
        single = abs(zero / scale) <= _SINGLE_PRECISION_STEPS and 1e-30 < abs(scale) < 1e30
        values = stored.astype(np.result_type(stored.dtype, np.float32) if single else np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            values *= scale
            values += zero
    if blank.any():
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        values[blank] = np.nan
    return values


def whole_header(hdus: fits.HDUList, image: Any) -> Cards:
    """Return an extension's cards, and those of an empty primary header, where archives often keep the date."""
    header = header_dict(image.header)
    if image is hdus[0] or image_shape(hdus[0]):
        return header
    shared = header_dict(hdus[0].header)
    return shared | header | {"KEYCOMMENTS": shared["KEYCOMMENTS"] | header["KEYCOMMENTS"]}
