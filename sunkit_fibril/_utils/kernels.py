"""How Numba compiles every loop of the package, and keeps its cache on disk up to date."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Number
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted, register_jitable

_compiled: set[Callable[..., Any]] = set()


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """
    Compile a loop that Python calls, as ``@kernel`` or with more options of `numba.njit`.

    Import the kernels and constants of other files by name. Assigning one array to a slice of another takes seconds
    to compile, so use a loop.
    """
    if function is None:
        return partial(kernel, **options)
    _compiled.add(function)
    # Numba's cache watches only the function's own file. But it is filed under the function's qualified name, so
    # that name gets a digest of everything else that is compiled in.
    digest = hashlib.sha256(b"".join(_ingredients(function, set())))
    function.__qualname__ += "_" + digest.hexdigest()[:12]
    return numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)


def kernel_part(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    if function is None:
        return partial(kernel_part, **options)
    _compiled.add(function)
    return register_jitable(error_model="numpy", **options)(function)


def _ingredients(value: Any, seen: set[str]) -> Iterator[bytes]:
    """Yield the constants that compiled code can reach from ``value``, and the source files of its functions."""
    value = value.py_func if is_jitted(value) else value
    if isinstance(value, Number | np.ndarray):
        yield repr(np.asarray(value).tolist()).encode()
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif inspect.isfunction(value) and value in _compiled:
        yield value.__name__.encode()
        yield from _ingredients(tuple(cell.cell_contents for cell in value.__closure__ or ()), seen)
        yield from _ingredients(inspect.getmodule(value), seen)
    elif inspect.ismodule(value) and value.__name__ in {each.__module__ for each in _compiled} - seen:
        seen.add(value.__name__)
        yield Path(inspect.getfile(value)).read_bytes()
        yield from _ingredients(tuple(vars(value).values()), seen)
