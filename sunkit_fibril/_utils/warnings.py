"""Warnings about the science, and ways to handle warnings that are safe in threads."""

import inspect
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

# Hold this around the calls in which astropy swaps the process's warning filters: making a WCS, a table or a unit.
# Two such calls at once would leave one's filter in place for good.
FILTERS_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=FILTERS_LOCK.acquire,
        after_in_parent=FILTERS_LOCK.release,
        after_in_child=FILTERS_LOCK.release,
    )

_collected: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


class SunkitFibrilWarning(UserWarning):
    """
    A warning that a result may not mean what you expect.

    Examples
    --------
    To turn these warnings into errors:

    >>> import warnings
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> cube = sf.data.simulate_scan(shape=(16, 16)).cube
    >>> with warnings.catch_warnings(action="error", category=sf.SunkitFibrilWarning):
    ...     sf.fit_line(cube, rest_wavelength=6564.6 * u.AA)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    SunkitFibrilWarning: ... That is the difference between air and vacuum ...
    """


def warn(message: str) -> None:
    """Give a `SunkitFibrilWarning` that points at the user's line, however deep in the package it arises."""
    if (collected := _collected.get()) is not None:
        collected.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "sunkit_fibril":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SunkitFibrilWarning, stacklevel=level)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yield a list that receives the messages which this thread passes to `warn`, instead of the user."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


@contextmanager
def ignoring(category: type[Warning] = Warning, start: str = "", *, module: str = "") -> Iterator[None]:
    """
    Ignore the warnings of ``category`` that begin with ``start``, and come from modules that match ``module``.

    Unlike `warnings.catch_warnings`, this undoes only its own change, so threads may overlap. The filter holds in all
    of them, so it must be too narrow to match a `SunkitFibrilWarning`.
    """
    entry = ("ignore", re.compile(re.escape(start)), category, re.compile(module), 0)
    with FILTERS_LOCK:
        filters: Any = warnings.filters
        filters.insert(0, entry)
    try:
        yield
    finally:
        with FILTERS_LOCK, suppress(ValueError):
            filters.remove(entry)
