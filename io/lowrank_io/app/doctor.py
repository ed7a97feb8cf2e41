"""The `doctor` command: what the ranks run on, how fast it is, and what is wrong with it."""

import os
import socket
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from lowrank_io import __version__
from lowrank_io.aligned import table
from lowrank_io.app.summary import Summary
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm, library_version
from lowrank_io.runtime.launcher import launcher_name
from lowrank_io.runtime.memory import format_size
from lowrank_io.runtime.threads import allowed_cores

Figures = dict[str, Any]

MATRIX_SIZE, LARGE_MESSAGE_BYTES = 1024, 2**22
SECONDS_PER_MEASUREMENT = 0.2
# Beyond these, a cluster's network or a node is not doing what it can.
SLOW_LATENCY_US, SLOW_BANDWIDTH_MB, SLOW_SHARE = 100, 200, 0.6


def run(job: Job, arguments: Namespace) -> Summary:
    figures = measure(job)
    figures["problems"] = problems = list(diagnose(figures))
    nodes, blas = figures["ranks_per_node"], figures["blas"]
    lines = [
        ("Version", f"lowrank-mpi {__version__}, Python {sys.version.split()[0]}"),
        ("MPI", figures["mpi"] or "none"),
        ("Launcher", figures["launcher"] or "none"),
        ("Ranks", job.comm.size),
        ("Nodes", f"{len(nodes)}, with ranks a node: {_span(list(nodes.values()))}"),
        ("Threads a rank", _span(figures["threads"])),
        ("Cores a rank may use", f"{_span(figures['cores'])}; {figures['binding']}"),
        ("Memory a rank", format_size(job.memory)),
        ("BLAS", f"{blas}; {_span([round(r) for r in figures['gflops']])} GFLOP/s a rank, float32"),
    ]
    if job.comm.size > 1:
        speeds = f"{figures['latency_us']:.1f} µs latency, {figures['bandwidth_mb']:,.0f} MB/s"
        lines.append(("Allreduce", speeds))
    verdict = "\n".join(f"Problem: {problem}" for problem in problems) or "No problem found."
    return Summary(figures, f"{table(lines)}\n\n{verdict}")


def measure(job: Job) -> Figures:
    """Collective."""
    comm, cores, threads = job.comm, allowed_cores(), job.threads
    neighbours = comm.allgather_on_node((cores, threads.count))
    demand = sum(count for other, count in neighbours if other & cores)
    supply = len(set().union(*(other for other, _ in neighbours if other & cores)))
    A = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    seconds = _seconds(comm, lambda: threads.split(lambda part: A[part] @ A, MATRIX_SIZE))
    blas: Figures = next((lib for lib in threadpool_info() if lib["user_api"] == "blas"), {})
    figures = {
        "version": __version__,
        "mpi": library_version(),
        "mpi_from_wheel": any(Path(sys.prefix, "lib").glob("libmpi.*"))
        and "MPI4PY_LIBMPI" not in os.environ,
        "launcher": launcher_name(),
        "ranks": comm.size,
        "ranks_per_node": dict(Counter(comm.allgather(socket.gethostname()))),
        "threads": comm.allgather(threads.count),
        "cores": comm.allgather(len(cores)),
        "binding": "bound" if comm.any(len(cores) < (os.cpu_count() or 1)) else "not bound",
        "threads_per_core": comm.max(demand / supply),
        "memory_mb": job.memory / 2**20,
        "blas": " ".join(
            str(blas[k]) for k in ("internal_api", "version", "architecture") if k in blas
        ),
        "blas_pinned": os.environ.get("OPENBLAS_CORETYPE"),
        "gflops": comm.allgather(2 * MATRIX_SIZE**3 / seconds / 1e9),
        "can_cache": not comm.any(not _can_cache()),
        "latency_us": None,
        "bandwidth_mb": None,
    }
    if comm.size > 1:
        large = np.ones(LARGE_MESSAGE_BYTES // 8)
        figures["latency_us"] = comm.max(_seconds(comm, lambda: comm.sum(1.0))) * 1e6
        seconds = comm.max(_seconds(comm, lambda: comm.sum(large)))
        figures["bandwidth_mb"] = LARGE_MESSAGE_BYTES / 2**20 / seconds
    return figures


def diagnose(figures: Figures) -> Iterator[str]:
    if not figures["mpi"]:
        yield (
            "No MPI library can be loaded, so only one process can run. Load the site's MPI "
            "module, or install lowrank-mpi[mpich]."
        )
    if figures["mpi_from_wheel"] and len(figures["ranks_per_node"]) > 1:
        yield (
            "The MPI library comes from a wheel, and may not use the site's fast network. "
            "Uninstall the wheel, or name the site's library in MPI4PY_LIBMPI."
        )
    if figures["threads_per_core"] > 1:
        yield (
            f"{figures['threads_per_core']:.3g} threads share each core. Start fewer ranks, give "
            "them more cores (--cpus-per-task, --bind-to none), or lower OMP_NUM_THREADS."
        )
    if figures["blas_pinned"]:
        yield f"OPENBLAS_CORETYPE pins BLAS to {figures['blas_pinned']}, which can halve its speed."
    rates = figures["gflops"]
    if min(rates) < SLOW_SHARE * max(rates):
        yield (
            f"Rank {rates.index(min(rates))} computes at {min(rates) / max(rates):.0%} of the "
            "fastest, and all ranks wait for the slowest. Look for other work on its node."
        )
    if figures["ranks"] > 1 and (
        figures["latency_us"] > SLOW_LATENCY_US or figures["bandwidth_mb"] < SLOW_BANDWIDTH_MB
    ):
        yield "Allreduce is slow: MPI may be using TCP, or ranks may be sharing cores."
    if not figures["can_cache"]:
        yield "No folder can hold compiled code, so every run compiles again. Set NUMBA_CACHE_DIR."


def _seconds(comm: Comm, work: Callable[[], Any]) -> float:
    """Return this rank's median time, with all ranks at work together."""
    times: list[float] = []
    while comm.any(sum(times[1:]) < SECONDS_PER_MEASUREMENT and len(times) < 1000):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def _can_cache() -> bool:
    from lowrank_io.runtime.jit import compiled

    return bool(compiled()(_span).stats.cache_path)  # type: ignore[attr-defined]


def _span(values: list[int]) -> str:
    return f"{min(values)}" if min(values) == max(values) else f"{min(values)} to {max(values)}"
