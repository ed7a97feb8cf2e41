"""The one way to compile a loop: cached on disk, free of the GIL, safe when ranks start together.

A compiled function may call only compiled functions of its own file, because numba's cache does not
notice a change in another.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import numba
from numba.core.compiler_lock import global_compiler_lock

F = TypeVar("F", bound=Callable[..., Any])

# Lets sums vectorise and multiplications fuse, but keeps NaN and infinity meaningful.
REORDER = {"reassoc", "contract", "nsz", "arcp"}

_locked_folders: set[str] = set()


def compiled(**options: Any) -> Callable[[F], F]:
    """Decorate a function as `numba.njit(**options)` does."""

    def decorate(function: F) -> F:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        try:
            dispatcher.enable_caching()
        except RuntimeError:  # no folder is writable: compile in every run
            return dispatcher
        compile_unlocked = dispatcher.compile

        def compile_in_turn(signature: Any) -> Any:
            with global_compiler_lock:
                dispatcher.targetctx.refresh()  # numba's slow start, which needs no turn
                with _lock(dispatcher.stats.cache_path):
                    return compile_unlocked(signature)

        dispatcher.compile = compile_in_turn
        return dispatcher

    return decorate


@contextmanager
def _lock(folder: str) -> Iterator[None]:
    """numba's cache has no lock. With this one, one process compiles and the others then load."""
    with ExitStack() as stack:
        if folder not in _locked_folders:
            _locked_folders.add(folder)
            stack.callback(_locked_folders.remove, folder)
            with suppress(OSError):  # some cluster file systems have no locks
                lock = stack.enter_context(open(os.path.join(folder, "lowrank.lock"), "a"))
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield
