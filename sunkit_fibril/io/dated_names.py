"""Times of observation that stand only in the names of files."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from sunpy.map import GenericMap

from sunkit_fibril.io.sequences import read_frame

_FIELDS = {"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "b": "[A-Za-z]{3}", "%": "%"} | dict.fromkeys(
    "ymdHMS", r"\d\d"
)


def time_in_name(path: Path, pattern: str) -> datetime:
    """Return the one time in a file's name that matches a `~datetime.datetime.strptime` pattern."""
    parts = re.split("%(.)", pattern)
    if not parts[1::2] or not set(parts[1::2]) <= _FIELDS.keys() or len(set(parts[1::2])) < len(parts[1::2]):
        codes = ", ".join(f"%{code}" for code in _FIELDS if code != "%")
        raise ValueError(f"time_pattern is {pattern!r}; write it with the codes {codes}, each once at most.")
    shape = "".join(_FIELDS[part] if index % 2 else re.escape(part) for index, part in enumerate(parts))
    found = set()
    for text in re.findall(rf"(?<!\d)(?=({shape})(?!\d))", path.name):
        with suppress(ValueError):
            found.add(datetime.strptime(text, pattern))
    if len(found) != 1:
        problem = "several times; add the text that stands beside the right one" if found else "no time"
        raise ValueError(f"With time_pattern={pattern!r}, the name {path.name!r} holds {problem}.")
    time = found.pop()
    # Without a year, strptime takes 1900, for which UTC is not defined.
    return time if {"Y", "y"} & {*parts[1::2]} else time.replace(year=2001)


def read_dated_map(path: Path, time_pattern: str, **options: Any) -> GenericMap:
    """Read an image, and give it the date in its name."""
    options["date"] = time_in_name(path, time_pattern)
    return read_frame(path, **options)
