"""Numba compilation, with a disk cache that cannot go stale."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import platformdirs

from ripplekg.compiled.numba_adapter import compiled, is_compiled

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that Python calls, or that allocates arrays."""
    return _compile(function, is_inner=False)


def inner(function: F) -> F:
    """Compile a function that allocates nothing, and so need not count references to arrays.

    It is inlined, since a call would copy each of the index's array headers.
    """
    return _compile(function, is_inner=True)


def _compile(function: F, is_inner: bool) -> F:
    """Numba's own cache misses changes to the functions that a function calls in other files."""
    folder = platformdirs.user_cache_path("ripplekg") / "kernels" / _digest(function.__module__)
    return cast(F, compiled(function, folder, is_inner))


@cache
def _digest(module_name: str) -> str:
    """Hash a module's name and source, and each module whose kernels or types it imports."""
    module = sys.modules[module_name]
    imported = {
        value.__module__
        for value in vars(module).values()
        if is_compiled(value) or (isinstance(value, type) and issubclass(value, tuple))
    }
    parts = [module_name, *map(_digest, sorted(imported - {module_name}))]
    source = Path(module.__file__ or "").read_bytes()
    return hashlib.sha256(source + "".join(parts).encode()).hexdigest()[:16]
