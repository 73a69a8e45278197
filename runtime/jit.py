"""Compiling through numba's disk cache, and the plain loops over indices that run on the host."""

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import caching


def jitted(decorator: Any, signature: Any, code: CodeType, names: dict[str, Any], variant: str = "") -> Any:
    """Compiles through numba's disk cache. A damaged entry is replaced; with no usable folder, nothing is kept."""
    # numba imports a cached function's module by name, and an emitted module can be loaded under any name.
    function = FunctionType(code, {**names, "__name__": "builtins"})
    # The name becomes a symbol, which all cached functions of a process share: equal names need equal bodies.
    function.__qualname__ = "native_" + hashlib.sha256((fingerprint(code) + variant).encode()).hexdigest()[:24]
    try:
        try:
            return decorator(signature, cache=True)(function)
        except (EOFError, pickle.UnpicklingError):
            caching.FunctionCache(function).flush()
            return decorator(signature, cache=True)(function)
    except (OSError, RuntimeError):
        return decorator(signature, cache=False)(function)


def fingerprint(code: CodeType) -> str:
    constants = [fingerprint(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return repr((code.co_code, constants, code.co_names))


READ = numba.types.Array(numba.int32, 1, "C", readonly=True)
WRITTEN = numba.int32[::1]


def index_loop(*parameters: Any) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Compiles an ordinary numba function on its first call. Its only global name is `np`."""

    def decorate(function: Any) -> Callable[..., int]:
        compiled = cache(
            lambda: jitted(numba.njit, numba.int64(*parameters), function.__code__, {"np": np}, str(parameters))
        )
        return lambda *args: compiled()(*args)

    return decorate
