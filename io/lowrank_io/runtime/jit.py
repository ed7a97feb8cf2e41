"""The one way to compile a loop: cached on disk, free of the GIL, safe when ranks start together.

Every use of numba's internals is here. A compiled function may use only its own file and
`SHARED_MODULES`, because the cache notices a change in no other.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from zlib import crc32

import numba
from numba.core import caching, codegen, config
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from lowrank_io.runtime.keyed_random import mixed

# Lets sums vectorise and multiplications fuse, but keeps NaN and infinity meaningful.
REORDER = {"reassoc", "contract", "nsz", "arcp"}

# What code is compiled for, and the cache is keyed by. The user may have set it.
CPU_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)
SHARED_MODULES = ("jit", "keyed_random", "simd")
_SHARED_STAMP = [crc32(Path(__file__).with_stem(name).read_bytes()) for name in SHARED_MODULES]
_locks: dict[str, IO[str]] = {}  # by cache folder, while a function there is loaded or compiled

register_jitable(mixed)


class _Cache(caching.FunctionCache):
    """numba's cache has no lock. With this one, processes load together and compile in turn."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = self._cache_file._source_stamp, _SHARED_STAMP

    def load_overload(self, *key: Any) -> Any:
        if (loaded := super().load_overload(*key)) is None and self.cache_path in _locks:
            with suppress(OSError):
                fcntl.flock(_locks[self.cache_path], fcntl.LOCK_EX)
            return super().load_overload(*key)  # another process may just have compiled it
        return loaded

    def save_overload(self, *entry: Any) -> None:
        try:
            super().save_overload(*entry)
        except OSError:  # a full disk only costs time, if the index names no stale code
            with suppress(OSError):
                os.unlink(self._cache_file._index_path)


def compiled[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Decorate a function as `numba.njit(**options)` does."""

    def decorate(function: F) -> F:
        with _enabled():
            dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # no folder is writable: compile in every run
            dispatcher._cache = _Cache(function)
        compile_unlocked = dispatcher.compile

        def compile_in_turn(signature: Any) -> Any:
            with _enabled():
                dispatcher.targetctx.refresh()  # numba's slow start, which needs no turn
                with _shared_lock(dispatcher.stats.cache_path):
                    return compile_unlocked(signature)

        dispatcher.compile = compile_in_turn
        return dispatcher

    return decorate


@contextmanager
def _enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's own code: vector loops cannot run as Python."""
    with global_compiler_lock:
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            yield
        finally:
            config.DISABLE_JIT = disabled


@contextmanager
def _shared_lock(folder: str | None) -> Iterator[None]:
    with ExitStack() as stack:
        if folder and folder not in _locks:
            with suppress(OSError):  # some cluster file systems have no locks
                _locks[folder] = stack.enter_context(
                    open(os.path.join(folder, "lowrank.lock"), "a+")
                )
                stack.callback(_locks.pop, folder)
                fcntl.flock(_locks[folder], fcntl.LOCK_SH)
        yield
