"""How the kernels are compiled: cached, mostly free of the GIL, with IEEE arithmetic as written.

Compiled code never allocates, so it needs none of numba's runtime. Callers bring scratch space.
The cache notices edits only to an entry point's own file, so its inner functions belong there too.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

_F = TypeVar("_F", bound=Callable[..., Any])
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads kernels in 0.06 s. numba's own takes 0.6 s, as it imports its compiler and scipy."""

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return self._load_overload(sig, target_context)
        except (AttributeError, TypeError, OSError):  # That call is private, and may change.
            return super().load_overload(sig, target_context)


def compiled(function: _F) -> _F:
    """For entry points. Give each the same types on every call, or it is compiled again."""
    return _cached(function, nogil=True)


def compiled_brief(function: _F) -> _F:
    """Like `compiled`, for a call so short that handing over the GIL would cost more than it."""
    return _cached(function, nogil=False)


def _cached(function: _F, nogil: bool) -> _F:
    dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        dispatcher._cache = _QuickCache(function)
    return cast(_F, dispatcher)


def inner(function: _F) -> _F:
    """For functions that only compiled code calls: they are cached as part of their caller."""
    return cast(_F, register_jitable(**_OPTIONS)(function))


def inlined(function: _F) -> _F:
    """Like `inner`, for the parts of a hot loop."""
    return cast(_F, register_jitable(forceinline=True, **_OPTIONS)(function))


def inlined_early(function: _F) -> _F:
    """Like `inner`, for a large function with one caller: each level of calls is optimised anew."""
    return cast(_F, numba.njit(inline="always", **_OPTIONS)(function))
