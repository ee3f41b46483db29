"""Write a file so that it is either complete or absent, whatever interrupts the writing."""

import hashlib
import os
import platform
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from sunkit_fibril._utils.errors import OutputExistsError

# A draft is named after its destination, and after the machine and the process that are writing it.
_DRAFT_NAME = re.compile(r"\.partial-[0-9a-f]{16}-(?P<machine>[0-9a-f]{8})(?:-(?P<process>\d+)-)?")
_PREFIX_LENGTH = len(".partial--") + 16
_ABANDONED_SECONDS = 24 * 3600
# A lock is held while files are checked and renamed, never while they are computed.
_LOCK_SECONDS = 10


def check_writable(path: str | os.PathLike[str], *, overwrite: bool) -> Path:
    """Return ``path`` as a `~pathlib.Path`, or raise the error that writing to it would."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"path {str(path)!r} is a folder; give the name of a file in it.")
    if path.exists() and not overwrite:
        raise OutputExistsError(f"path {str(path)!r} already exists; choose another name or pass overwrite=True.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder of path {str(path)!r} does not exist; create it first.")
    return path


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, overwrite: bool, keep_suffix: bool = True) -> Iterator[Path]:
    """
    Yield a draft beside ``path`` to write, and move it into place on success.

    The draft is hidden, and by default keeps the suffix so that writers can tell the format from it. An
    exception removes it. A process killed outright never damages ``path``, but leaves the draft until
    ``path`` is next written. A draft is itself written in place, so a file can be built in several steps.
    """
    path = check_writable(path, overwrite=overwrite)
    if _DRAFT_NAME.match(path.name):
        yield path
        return
    writer = f"{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    temporary = Path(f"{_draft_prefix(path)}{writer}{''.join(path.suffixes[-2:])[-16:] if keep_suffix else ''}")
    try:
        try:
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        except OutputExistsError:
            raise
        except OSError as error:
            message = f"Could not write {str(path)!r}: {error.strerror or error}. Check the free space and permissions."
            raise (OSError(error.errno, message) if error.errno else OSError(message)) from error
        with nullcontext() if overwrite else locked(path):
            check_writable(path, overwrite=overwrite)
            temporary.replace(path.resolve())
        remove_drafts([path])
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Make writers of ``path`` take turns, on any file system. The lock of a killed writer is taken over."""
    lock = Path(f"{_draft_prefix(path)}lock")
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        with suppress(FileExistsError):
            lock.touch(exist_ok=time.monotonic() > deadline)
            break
        time.sleep(0.01)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def remove_drafts(paths: Iterable[Path]) -> None:
    """Remove what killed processes have left of their attempts to write ``paths``, but not the work of living ones."""
    prefixes = {_draft_prefix(path) for path in paths}
    for folder in {prefix.parent for prefix in prefixes}:
        for draft in folder.glob(".partial-*-*"):
            with suppress(OSError):
                if draft.with_name(draft.name[:_PREFIX_LENGTH]) in prefixes and _is_abandoned(draft):
                    draft.unlink()


def _is_abandoned(draft: Path) -> bool:
    import psutil

    writer = _DRAFT_NAME.match(draft.name)
    if writer and writer["machine"] == _machine() and not psutil.pid_exists(int(writer["process"] or 0)):
        return True
    return time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS


def _machine() -> str:
    return hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:8]


def _draft_prefix(path: Path) -> Path:
    destination = path.resolve()
    return destination.with_name(f".partial-{hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:16]}-")


def protect_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, also through a link or where the file system ignores case."""

    def identity(path: Path) -> tuple[int, int] | str:
        with suppress(OSError):
            # Some network drives number every file 0.
            status = path.stat()
            return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()
        return os.path.realpath(path)

    sources = {identity(path): path for path in inputs}
    for output in outputs:
        if source := sources.get(identity(output)):
            raise ValueError(f"The output {output} is the input itself, {source}. Give another name.")
