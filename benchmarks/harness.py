"""Runs systems side by side: each trial in a fresh process, interleaved, reported as medians."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CORES = 2
BIN = Path(sys.executable).parent
# Pinning OpenBLAS to an older processor would slow some systems and not others.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
ISOLATE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
LIMIT, LEAST_LIMIT = "BENCHMARK_LIMIT", 2.0  # seconds after which `timed` ends its process
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


@dataclass(frozen=True)
class Settings:
    full: bool
    seed: int  # picks the shapes of generated inputs
    scratch: Path
    libmf: Path | None
    flights: Path | None


@dataclass
class Trial:
    """One system's run. `function` returns `seconds` and any figures of quality, on every rank."""

    system: str
    function: Callable[..., dict[str, Any]]  # at the top level of a module
    arguments: dict[str, Any] = field(default_factory=dict)  # JSON values
    ranks: int = 0  # 0 is a plain process
    threads: int | None = None  # a rank; by default the cores are shared out
    repeats: int | None = None  # fewer, for a system that takes minutes
    isolated: bool = False  # in a network namespace with nothing but loopback

    def run(self, limit: float = 0.0) -> dict[str, Any]:
        threads = str(self.threads or CORES // max(1, self.ranks))
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        environment[LIMIT] = str(limit)
        if self.ranks > CORES:  # MPICH would spin
            environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
        target = f"{self.function.__module__}:{self.function.__name__}"
        call = [sys.executable, "-m", "benchmarks.worker", target, json.dumps(self.arguments)]
        result = subprocess.run(
            [*ISOLATE * self.isolated, *launcher(self.ranks), *call],
            env=environment | dict.fromkeys(THREAD_VARIABLES, threads),
            capture_output=True,
            text=True,
        )
        if result.returncode == -signal.SIGALRM:
            return {"seconds": limit, "finished": False}
        if result.returncode:
            raise RuntimeError(f"{self.system} failed:\n{result.stderr}")
        return json.loads(result.stdout.splitlines()[-1])


@dataclass
class Comparison:
    """The ratio is the fastest peer's time over ours; one `work` also gets a geometric mean."""

    work: str
    input: str
    ours: Trial
    peers: list[Trial]
    patience: float = 0.0  # if given, a peer is stopped at so many times our time
    also: list[Trial] = field(default_factory=list)  # other ways to run ours

    def measure(self, repeats: int, systems: str = "") -> dict[str, dict[str, Any]]:
        """Return the median time of each system that matches, with its last run's quality."""
        trials = [t for t in (self.ours, *self.also, *self.peers) if re.search(systems, t.system)]
        runs: dict[str, list[dict[str, Any]]] = {trial.system: [] for trial in trials}
        for repeat in range(repeats):
            limit = 0.0
            for trial in trials:
                if repeat < (trial.repeats or repeats):
                    runs[trial.system].append(figures := trial.run(limit * (trial in self.peers)))
                    if self.patience and trial is self.ours:
                        limit = max(LEAST_LIMIT, self.patience * figures["seconds"])
                    elif limit and trial in self.peers:  # only the fastest peer counts
                        limit = min(limit, figures["seconds"])
        return {
            system: results[-1] | {"seconds": statistics.median(r["seconds"] for r in results)}
            for system, results in runs.items()
        }


def launcher(ranks: int) -> list[str]:
    return [str(BIN / "mpiexec"), "-n", str(ranks)] if ranks else []


def oversubscribed(*words: Any) -> str:
    """Run one of our commands with a thread a rank, on any number of cores; return its output."""
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMP_NUM_THREADS": "1"}
    return subprocess.check_output([*map(str, words), "--quiet"], env=environment, text=True)


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    signal.setitimer(signal.ITIMER_REAL, float(os.environ.get(LIMIT, 0)))
    start = time.perf_counter()
    result = work()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return time.perf_counter() - start, result


def timed_command(words: list[Any], ranks: int = 0) -> tuple[float, str]:
    """Time a whole command from a plain-process trial, and return its standard output."""
    environment = dict(os.environ)
    if ranks:
        environment |= dict.fromkeys(THREAD_VARIABLES, str(max(1, CORES // ranks)))
    call = [*launcher(ranks), *map(str, words)]
    return timed(lambda: subprocess.check_output(call, env=environment, text=True))
