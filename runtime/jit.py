"""Compiling through numba's disk cache, and the plain loops over indices that run on the host."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import caching
from numba.core.runtime import rtsys

from .errors import InputError


class _SealedEntries(caching.IndexDataCacheFile):
    """A file for each processor: a digest, and then numba's pickle. Damaged machine code would crash every later run.

    The digest also covers what the entry is for, so one that is stale, or belongs to another function, fails it too.
    """

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = Path(self._path(key)).read_bytes()
            if content[:32] == self._seal(key, content[32:]):
                caching._cache_log("[cache] data loaded from %r", self._path(key))  # for NUMBA_DEBUG_CACHE
                return pickle.loads(content[32:])
        return None

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(self._path(key)) as file:
            file.write(self._seal(key, content) + content)
        caching._cache_log("[cache] data saved to %r", self._path(key))

    def _path(self, key: Any) -> str:
        return self._data_path(self._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:8], 16)))

    def _seal(self, key: Any, content: bytes) -> bytes:
        purpose = repr((self._index_name, self._version, self._source_stamp, key))
        return hashlib.sha256(purpose.encode() + content).digest()


class _SealedCache(caching.FunctionCache):
    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _SealedEntries(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, context: Any) -> Any:
        rtsys.initialize(context)  # numba's own method would import all of its compiler, and scipy.linalg
        return self._load_overload(sig, context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # on a full disk, the next process compiles again
            super().save_overload(sig, data)


def symbol_for(code: CodeType, variant: str) -> str:
    """All cached functions of a process share one set of symbols, so equal names need equal bodies."""
    if numba.config.DISABLE_JIT:
        raise InputError("NUMBA_DISABLE_JIT is set, but kernels exist only as compiled code: unset it, or set it to 0")
    return "native_" + hashlib.sha256((_fingerprint(code) + variant).encode()).hexdigest()[:24]


def remembered(source: CodeType, name: str, key: Any, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, through the cache of `source`'s file. With no folder for that, nothing is kept."""
    try:
        entries = _SealedCache(_function(source, name))._cache_file
    except (OSError, RuntimeError):
        return make()
    if (content := entries.load(key)) is None:
        content = make()
        with suppress(OSError):
            entries.save(key, content)
    return content


def _function(code: CodeType, name: str) -> FunctionType:
    # numba imports a cached function's module by name, and an emitted module can be loaded under any name.
    function = FunctionType(code, {"np": np, "__name__": "builtins"})
    function.__qualname__ = name
    return function


def _jitted(code: CodeType, parameters: tuple[Any, ...]) -> Any:
    compiled = numba.njit(function := _function(code, symbol_for(code, str(parameters))))
    with suppress(OSError, RuntimeError):
        compiled._cache = _SealedCache(function)
    compiled.compile(numba.int64(*parameters))
    compiled.disable_compile()
    return compiled


def _fingerprint(code: CodeType) -> str:
    constants = [_fingerprint(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return repr((code.co_code, constants, code.co_names))


READ = numba.types.Array(numba.int32, 1, "C", readonly=True)
WRITTEN = numba.int32[::1]


def index_loop(*parameters: Any) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Compiles an ordinary numba function on its first call. Its only global name is `np`."""

    def decorate(function: Any) -> Callable[..., int]:
        compiled = cache(lambda: _jitted(function.__code__, parameters))
        return lambda *args: compiled()(*args)

    return decorate
