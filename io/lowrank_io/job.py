"""What a trainer needs from its surroundings: ranks, threads, memory, progress and a checkpoint."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from lowrank_io.errors import InputError
from lowrank_io.options import refuse_unused
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.launcher import launched
from lowrank_io.runtime.memory import (
    BASE_BYTES,
    format_size,
    memory_per_rank,
    parse_size,
    peak_bytes,
    resident_bytes,
)
from lowrank_io.runtime.progress import Advance, Progress, Verbosity
from lowrank_io.runtime.threads import Threads, limit_polars, single_threaded_blas, threads_per_rank
from lowrank_io.shared_options import RunOptions
from lowrank_io.storage.checkpoint_file import CheckpointFile


@dataclass
class Cost:
    """What one rank spent on one stage."""

    seconds: float = 0.0
    waiting: float = 0.0  # the part of `seconds` spent inside MPI
    processor: float = 0.0  # seconds of processor time outside MPI, of all threads
    messages: int = 0
    bytes: int = 0


@dataclass
class Job:
    comm: Comm
    threads: Threads
    memory: int  # bytes that a rank may use; the same on all ranks
    progress: Progress
    checkpoint_file: CheckpointFile
    costs: dict[str, Cost] = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter)
    resident_before: int = field(default_factory=resident_bytes)  # the caller's, not the job's

    @contextmanager
    def stage(self, name: str, title: str = "") -> Iterator[Advance]:
        """Add the body's cost to stage `name`, and show its progress if it has a title. Local."""
        start, before = time.perf_counter(), dataclasses.replace(self.comm.traffic)
        processor = time.process_time()
        with (self.progress if title else Progress()).track(title) as advance:
            yield advance
        cost, after = self.costs.setdefault(name, Cost()), self.comm.traffic
        cost.seconds += time.perf_counter() - start
        cost.waiting += after.seconds - before.seconds
        cost.processor += time.process_time() - processor - (after.processor - before.processor)
        cost.messages += after.messages - before.messages
        cost.bytes += after.bytes - before.bytes

    def subtask(self, comm: Comm | None = None) -> Job:
        """Return a silent job with no checkpoint, for a fold or one rank's own work. Local."""
        comm = comm or self.comm
        quiet: dict[str, Any] = {"progress": Progress(), "checkpoint_file": CheckpointFile(comm)}
        return dataclasses.replace(self, comm=comm, started=time.perf_counter(), **quiet)

    def held(self) -> int:
        """Return the bytes that this rank has taken for the job, beyond the interpreter. Local."""
        return max(0, resident_bytes() - self.resident_before - BASE_BYTES // 2)

    def require_more(self, need: float, purpose: str, remedy: str) -> None:
        """Like `require_memory`, for arrays that come on top of what is `held`. Collective."""
        self.require_memory(self.held() + need, purpose, remedy)

    def require_memory(self, need: float, purpose: str, remedy: str) -> None:
        """Refuse work whose arrays, `need` bytes on this rank, cannot fit. Collective."""
        need = self.comm.max(float(need)) + BASE_BYTES
        if need > self.memory:
            raise InputError(
                f"{purpose} needs about {format_size(need)} a rank, and a rank has "
                f"{format_size(self.memory)}. {remedy} If more is free, say so with --memory."
            )

    def usage(self) -> dict[str, Any]:
        """Return the figures that every training summary holds. Collective."""
        costs = self.comm.allgather({name: vars(cost) for name, cost in self.costs.items()})
        names = dict.fromkeys(name for rank in costs for name in rank)
        stages = {name: [rank.get(name, vars(Cost())) for rank in costs] for name in names}
        seconds = {name: max(c["seconds"] for c in ranks) for name, ranks in stages.items()}
        return {
            "ranks": self.comm.size,
            "threads": self.threads.count,
            "resumed": self.checkpoint_file.resumed,
            "peak_memory_mb": self.comm.max(peak_bytes()) / 2**20,
            "seconds": seconds | {"total": self.comm.max(time.perf_counter() - self.started)},
            "stages": stages,
        }


@contextmanager
def start_job(
    comm: Comm, options: RunOptions | None = None, verbosity: Verbosity = Verbosity.LIBRARY
) -> Iterator[Job]:
    """Share out the node's cores and memory for the length of the body. Collective."""
    options = options or RunOptions()
    if not options.checkpoint:
        refuse_unused(options, ["checkpoint_interval"], "a run with no --checkpoint")
    threads = Threads(threads_per_rank(comm) if options.threads < 0 else options.threads)
    memory = parse_size(options.memory) if options.memory else memory_per_rank(comm)
    progress = Progress(verbosity if comm.rank == 0 else Verbosity.SILENT)
    checkpoint = CheckpointFile(comm, options.checkpoint, options.checkpoint_interval)
    if launched()[0] > 1:
        limit_polars(threads)
    with single_threaded_blas():
        yield Job(comm, threads, memory, progress, checkpoint)
