"""Lists of wavelengths, as typed, in text files, and in the IDL save files that go with La Palma cubes."""

import os
import re
from pathlib import Path
from unicodedata import normalize

import astropy.units as u
import numpy as np

from sunkit_fibril._utils.errors import describe
from sunkit_fibril._utils.warnings import ignoring
from sunkit_fibril._world.cube.wavelength_units import unit_in_text, wavelength_unit
from sunkit_fibril.io.files import existing_file, file_format, reading

MAX_LIST_BYTES = 2**22

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?")
_COMMENT = re.compile(r"[#%!].*|^\s*;.*")
# What programs and spreadsheets, in any language, write in place of a number.
_NO_NUMBER = re.compile(
    r"(?:^|[\s,;\[\"'])(#(?:N/?[AVD]|[^\W_a-z][^\sa-z,;]*[!?])|(?i:[-+]?(?:nan|inf(?:inity)?)|n/?a|null|none|Err:\d+))"
    r"[\s\"']*(?:$|[,;\]]|\s[-+.\d])"
)
# Brackets and quotes, and what Python and IDL print or type around an array.
_WRAPPING = re.compile(r"^\s*\w+ *= *(?=\[)|(np\.)?(array|float\d\d)\(|<Quantity|\* *u\.|[][(){}<>\"'$]")
# CRISPEX's spectfile, its form before version 1.6, and the file that SSTRED writes beside a cube.
_IDL_NAMES = ("spect_pos", "ll", "lambda")


def read_wavelengths(path: str | os.PathLike[str]) -> u.Quantity:
    """Return the wavelengths in a file. They are dimensionless if it states no unit."""
    file = existing_file(path)
    if file.stat().st_size > MAX_LIST_BYTES:
        raise ValueError(f"{str(file)!r} is too large for a list of wavelengths: the limit is 4 MB.")
    from bs4 import UnicodeDammit

    with reading(file):
        if file_format(file) == "IDL save":
            return _read_idl(file)
        text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
        return parse_wavelengths(text or "")


def parse_wavelengths(text: str) -> u.Quantity:
    """Return the numbers in ``text``, with the unit that stands beside them or above them, if any."""
    rows: list[list[float]] = []
    heading, units = [], set()
    for number, line in enumerate(normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").splitlines(), 1):
        if (gap := _NO_NUMBER.search(line)) and not _COMMENT.search(line[: gap.start(1)]):
            raise ValueError(f"line {number} holds {gap[1]!r} in place of a wavelength.")
        words = re.findall(rf"{_NUMBER.pattern}|[^\s,;]+", _WRAPPING.sub(" ", _COMMENT.sub("", line)))
        others = [word for word in words if not _NUMBER.fullmatch(word)]
        unknown = [word for word in others if wavelength_unit(word) is None]
        if not rows and (not words or words[0] in others):
            heading.append(line)
        elif unknown:
            raise ValueError(f"line {number} holds {unknown[0][:20]!r}, which is neither a number nor a unit.")
        else:
            units |= {wavelength_unit(word) for word in others}
            if row := [float(word.lower().replace("d", "e")) for word in words if word not in others]:
                rows.append(row)
    if len(units) > 1:
        raise ValueError("its wavelengths are in several units.")
    values = _one_list(rows)
    # Under a heading, a line that ends with one more such number is a spoiled first value, and no heading.
    last = re.fullmatch(rf"[^\d#%!;]*?({_NUMBER.pattern})\s*", heading[-1]) if len(heading) > 1 else None
    if last and abs(float(last[1].lower().replace("d", "e")) - values[0]) < np.ptp(values) / 2 and "." in last[1]:
        raise ValueError(f"line {len(heading)} holds {last[0][:20]!r}, which is neither a heading nor a number.")
    return values * (units.pop() if units else unit_in_text("\n".join(heading)) or u.one)


def _one_list(rows: list[list[float]]) -> np.ndarray:
    """Join rows that are one list, wrapped or numbered, and refuse a table."""
    if not rows:
        raise ValueError("it holds no numbers, so it is not a list of wavelengths.")
    numbered = rows[0][0] in (0, 1) and all(row[:-1] == [rows[0][0] + index] for index, row in enumerate(rows))
    if numbered and len(rows) > 1:
        return np.array([row[1] for row in rows])
    values = np.concatenate(rows)
    steps = np.diff(values)
    ordered = (steps > 0).all() or (steps < 0).all()
    # A decimal comma, a count or a column of intensities puts numbers of another size among the wavelengths.
    uneven = values.min() >= 0 and values.max() > 300 and values.min() < values.max() / 3 and not ordered
    if uneven or (len(rows) > 1 and max(map(len, rows)) > 1 and not ordered):
        raise ValueError("it has several columns, or decimal commas. Give the wavelengths alone, with a decimal point.")
    return values


def _read_idl(file: Path) -> u.Quantity:
    from scipy.io import readsav

    _check_records(file)
    problem = None
    # SciPy raises a bare Exception and leaves the file open, which Python warns of as the exception is freed.
    with ignoring(ResourceWarning), ignoring(module="scipy|sunkit_fibril"):
        try:
            saved = readsav(str(file), python_dict=True)
        except Exception as error:
            problem = describe(error)
    if problem:
        raise OSError(problem[:100])
    name = next((name for name in _IDL_NAMES if name in saved), None)
    stored = np.atleast_1d(np.squeeze(saved.get(name, "")))
    if stored.ndim != 1 or stored.dtype.kind not in "iuf" or not stored.size:
        raise ValueError(f"{str(file)!r} has no list of wavelengths called SPECT_POS. It holds {sorted(saved)}.")
    # By way of their shortest decimals, numbers in single precision become those that were typed.
    values = stored.astype(str).astype(float)
    label = saved.get("xtitle_label", saved.get("xtitle"))
    unit = unit_in_text(label.decode("latin-1")) if isinstance(label, bytes) else None
    return values * (unit or (u.nm if name == "lambda" and values.max() < 2000 else u.one))


def _check_records(file: Path) -> None:
    """Follow the chain of records, since SciPy would go round for ever in one that points back."""
    content, place = file.read_bytes(), 4
    end_marker = (6).to_bytes(4)
    while content[place : place + 4] != end_marker:
        following = int.from_bytes(content[place + 8 : place + 12] + content[place + 4 : place + 8])
        if not place < following < len(content):
            raise OSError("its records do not follow one another")
        place = following
