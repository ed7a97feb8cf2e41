"""Threads inside a rank.

BLAS runs on one thread, and callers cut their work into parts for a pool. numpy and the compiled
loops release the GIL, and no library's idle threads spin against another's.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import ThreadpoolController

from lowrank_io.arrays import block
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm

_polars_process: dict[str, int] = {}


def allowed_cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def threads_per_rank(comm: Comm) -> int:
    """Return OMP_NUM_THREADS, else this rank's cores over the ranks sharing them. Collective."""
    cores = allowed_cores()
    neighbours = comm.allgather_on_node(cores)
    sharers = sum(bool(cores & other) for other in neighbours)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    # Where Slurm does not bind, the mask shows more than the job was given.
    given = int(os.environ.get("SLURM_CPUS_ON_NODE", sys.maxsize)) // len(neighbours)
    return max(1, int(asked) if asked.isdecimal() else min(len(cores) // sharers, given))


def limit_polars(threads: Threads) -> None:
    """polars would start a thread for each core of the node. This holds until it has started."""
    os.environ.setdefault("POLARS_MAX_THREADS", str(threads.count))


def claim_polars() -> None:
    """Refuse to use polars in a fork of a process that has used it, where it would hang."""
    if _polars_process.setdefault("id", os.getpid()) != os.getpid():
        raise InputError(
            "Text cannot be handled in a forked process once its parent has handled some. Start "
            "the pool with multiprocessing.get_context('spawn') or 'forkserver', or use threads."
        )


def single_threaded_blas() -> AbstractContextManager[Any]:
    return _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


@functools.cache
def _controller(scipy_loaded: bool) -> ThreadpoolController:
    """Finding the libraries takes milliseconds: do it again only once scipy brings its own BLAS."""
    return ThreadpoolController()


@functools.cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """One pool a process: threads do not survive a fork."""
    return ThreadPoolExecutor(workers, thread_name_prefix="lowrank")


class Threads:
    """Runs local work on `count` threads, the caller's among them. Calls must not nest."""

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def map[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Return work(item) for each item, in order. Threads take the next item as they finish."""
        if self.count == 1:
            return list(map(work, items))
        pending = list(enumerate(items))[::-1]
        results: list[Any] = [None] * len(pending)

        def drain() -> None:
            while True:
                try:
                    position, item = pending.pop()
                except IndexError:
                    return
                results[position] = work(item)

        helpers = [
            _pool(self.count - 1, os.getpid()).submit(drain)
            for _ in range(min(self.count, len(pending)) - 1)
        ]
        try:
            drain()
        finally:
            pending.clear()
            if helpers:
                wait(helpers)
        for helper in helpers:
            helper.result()
        return results

    def split[R](self, work: Callable[[slice], R], rows: int, at_least: int = 1) -> list[R]:
        """Run `work` on one block of rows a thread, with `at_least` rows in a block."""
        parts = min(self.count, rows // max(1, at_least))
        if parts <= 1:
            return [work(slice(0, rows))]
        return self.map(work, (block(rows, parts, part) for part in range(parts)))
