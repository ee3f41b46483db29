"""The endings by which observations are picked out of a folder, and the order in which they are taken."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

FITS_SUFFIXES = tuple(f".{name}{packing}" for name in ("fits", "fts", "fit") for packing in ("", ".gz", ".fz", ".bz2"))
IMAGE_SUFFIXES = (*FITS_SUFFIXES, ".png", ".jpg", ".jpeg", ".jp2", ".tif", ".tiff")
LA_PALMA_SUFFIXES = (".icube", ".fcube", ".bcube")
CUBE_SUFFIXES = (*FITS_SUFFIXES, *LA_PALMA_SUFFIXES)

_NUMBER = re.compile(r"([-+]?\d+(?:[.,]\d+)?)")


def sort_by_name(files: Iterable[Path]) -> list[Path]:
    """Sort files with the numbers in their names taken as numbers, so that -0.6, 0.29, 0.9 and 10 are in order."""
    parts = {file: _NUMBER.split(file.name.lower()) for file in files}
    # A hyphen that follows a letter or a digit in every name, as in frame-2 or 2017-07-13, is no minus sign.
    signed = {
        (*own[::2], place)
        for own in parts.values()
        for place in range(1, len(own), 2)
        if own[place][0] != "-" or not ("_" + "".join(own[:place]))[-1].isalnum()
    }

    def key(file: Path) -> tuple[list[Any], str]:
        own: list[Any] = list(parts[file])
        for place in range(1, len(own), 2):
            number = Decimal(own[place].replace(",", "."))
            own[place] = number if (*own[::2], place) in signed else abs(number)
        return own, file.name

    return sorted(parts, key=key)
