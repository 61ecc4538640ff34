"""Numba compilation, with a disk cache that cannot go stale."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core.caching import InTreeCacheLocator
from numba.core.extending import _Intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that Python calls, or that allocates arrays."""
    return _compile(function, nogil=True)


def inner(function: F) -> F:
    """Compile a function that allocates nothing, and so need not count references to arrays.

    It is inlined, since a call would copy each of the index's array headers.
    """
    return _compile(function, _nrt=False, forceinline=True)


class _ByContent(InTreeCacheLocator):  # type: ignore[misc]
    """Numba by itself misses changes to the functions that a function calls in other files."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)
        self._digest = _digest(function.__module__)

    def get_cache_path(self) -> str:
        return str(platformdirs.user_cache_path("ripplekg") / "kernels" / self._digest)


def _compile(function: F, **options: bool) -> F:
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}._ByContent"
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual


@cache
def _digest(module_name: str) -> str:
    """A hash of a module's source, and of each module from which it imports a kernel or a type."""
    module = sys.modules[module_name]
    imported = {
        value.__module__
        for value in vars(module).values()
        if numba.extending.is_jitted(value)
        or isinstance(value, _Intrinsic)
        or (isinstance(value, type) and issubclass(value, tuple))
    }
    parts = [_digest(name) for name in sorted(imported - {module_name})]
    source = Path(module.__file__ or "").read_bytes()
    return hashlib.sha256(source + "".join(parts).encode()).hexdigest()[:16]
