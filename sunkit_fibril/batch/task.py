"""Bring one input's result file and picture up to date."""

import itertools
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sunkit_fibril._utils.errors import OutputExistsError, SpoiledDiskError, describe, remedies
from sunkit_fibril._utils.warnings import collecting
from sunkit_fibril.batch.naming import picture_path
from sunkit_fibril.batch.products import METHOD_VERSIONS
from sunkit_fibril.batch.stamps import Stamp, append_stamp, is_untouched, make_stamp, read_stamp
from sunkit_fibril.io.atomic import atomic_write, locked
from sunkit_fibril.io.results import is_damaged_result, write_result
from sunkit_fibril.io.sequences import split_frame_name
from sunkit_fibril.visualization._saving import render_plot

# The most bytes that a file's name can have on the common file systems, less room for an ending such as ".old99".
_LONGEST_NAME = 255 - 6


@dataclass(frozen=True)
class Job:
    """What to do with every file. ``recipe`` is the digest of the options and weights that decide a result."""

    product: str
    read: Callable[[Path], Any]
    analyse: Callable[[Any], Any]
    read_result: Callable[[Path], Any]
    recipe: str
    plot: bool
    overwrite: bool
    uses_torch: bool = False
    #: As in `trace_files`.
    contents: str = "all"


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    kept: bool = False
    set_aside: Path | None = None
    failure: str | None = None
    #: The header that the result of a spoiled full disk would have had. To refuse one is no failure.
    skipped: dict[str, Any] | None = None
    remedies: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def is_up_to_date(source: Path, target: Path, job: Job) -> bool:
    """Tell, from their bytes alone, that a result and its picture need no work. In any doubt, `process` decides."""
    with suppress(OSError, ValueError):
        if not job.overwrite and target.exists() and (not job.plot or picture_path(target, job.product).exists()):
            return is_untouched(target, make_stamp(source, job.recipe, METHOD_VERSIONS[job.product]))
    return False


def process(source: Path, target: Path, job: Job) -> Outcome:
    """Run ``job`` on one file. A failure and the science warnings are returned, since a worker's would go unseen."""
    with collecting() as messages:
        try:
            outcome = _process(source, target, job)
        except Exception as error:
            outcome = Outcome(failure=describe(error), remedies=remedies(error))
    return replace(outcome, warnings=tuple(messages))


def _process(source: Path, target: Path, job: Job) -> Outcome:
    if (excess := len(os.fsencode(target.name)) - _LONGEST_NAME) > 0:
        raise ValueError(f"The name of its result would be too long. Shorten that of the input by {excess} characters.")
    stamp = make_stamp(source, job.recipe, METHOD_VERSIONS[job.product])
    picture = picture_path(target, job.product)
    if target.exists() and not job.overwrite:
        with locked(target):
            current = _is_current(target, stamp)
        if current:
            if job.plot and not picture.exists():
                _save_picture(job.read_result(target), picture, target, stamp)
            return Outcome(kept=True)

    try:
        result = job.analyse(job.read(source))
    except SpoiledDiskError as error:
        return Outcome(skipped=error.cards, set_aside=_withdraw(target, picture, stamp))
    target.parent.mkdir(parents=True, exist_ok=True)
    earlier = None
    # Under a name that ends in .gz the result would be compressed, and could not take the stamp.
    with ExitStack() as until_replaced, atomic_write(target, overwrite=True, keep_suffix=False) as draft:
        _write(result, draft, job.contents)
        append_stamp(draft, stamp)
        until_replaced.enter_context(locked(target))
        # The old picture goes first, so that it can never stand beside the new result.
        if job.overwrite:
            picture.unlink(missing_ok=True)
        # Another run may have written the result meanwhile.
        elif not _is_current(target, stamp):
            _set_aside(picture)
            earlier = _set_aside(target)
    if job.plot:
        _save_picture(result, picture, target, stamp)
    return Outcome(set_aside=earlier)


def _write(result: Any, path: Path, contents: str) -> None:
    if contents == "catalog":
        header = {"mask": {key.upper(): value for key, value in result.mask.meta.items()}}
        write_result(path, kind="FibrilCatalog", version=1, tables={"catalog": result.catalog}, attributes=header)
    else:
        result.write(path, **{"keep_image": False} if contents == "no-image" else {})


def _withdraw(target: Path, picture: Path, stamp: Stamp) -> Path | None:
    """Rename an earlier result of a frame that is now refused, so that it does not enter the user's statistics."""
    if not target.exists():
        return None
    with locked(target):
        if not ((stored := read_stamp(target)) and stored.source == stamp.source):
            return None
        _set_aside(picture)
        return _set_aside(target)


def _save_picture(result: Any, picture: Path, target: Path, stamp: Stamp) -> None:
    png = render_plot(result)
    with locked(target):
        # A run with other options may have replaced the result meanwhile.
        if (stored := read_stamp(target)) and stored.digest == stamp.digest:
            with atomic_write(picture, overwrite=True) as draft:
                draft.write_bytes(png)


def _is_current(target: Path, stamp: Stamp) -> bool:
    """Return whether ``target`` still holds. Raise if it is not this input's to replace."""
    if not target.exists() or is_damaged_result(target):
        return False
    remedy = "Choose another output, or pass overwrite=True to replace it."
    stored = read_stamp(target)
    if stored is None:
        raise OutputExistsError(f"{target} exists, and is not the result of an earlier run. {remedy}")
    if stored.digest == stamp.digest:
        return True
    old, new = (split_frame_name(each.source)[0] for each in (stored, stamp))
    if old.exists() and not old.samefile(new):
        raise OutputExistsError(f"{target} is the result of another input, {stored.source}. {remedy}")
    return False


def _set_aside(path: Path) -> Path | None:
    if not path.exists():
        return None
    names = (path.with_name(f"{path.name}.old{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
