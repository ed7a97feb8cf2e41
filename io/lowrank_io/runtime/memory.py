"""How much memory a rank may use, and how much it has used."""

import ctypes
import os
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm

# The interpreter with numpy, numba, polars and MPI loaded.
BASE_BYTES = 400 * 2**20
UNITS = "KMGT"


def parse_size(text: str) -> int:
    """Read a size as Slurm writes it: `4G`, `512M`, or a bare number of megabytes."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([KMGT])(?:I?B)?)?", text.strip().upper())
    if not match or not float(match[1]):
        raise InputError(f"memory (--memory) must be a size such as 4G or 512M, not {text!r}.")
    return int(float(match[1]) * 1024 ** (1 + UNITS.index(match[2] or "M")))


def format_size(size: float) -> str:
    return f"{size / 2**30:,.1f} GB" if size >= 2**30 else f"{size / 2**20:,.0f} MB"


def memory_per_rank(comm: Comm) -> int:
    """Return the smallest share that any rank has of its node's or job's memory. Collective."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = {"node": physical, **dict(cgroup_limits())}
    per_node, per_core, cores = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if given := per_node or per_core * cores:  # not every site uses cgroups
        limits["node"] = min(physical, given * 2**20)
    neighbours = comm.allgather_on_node(set(limits))
    shares = (size // sum(group in n for n in neighbours) for group, size in limits.items())
    return comm.min(min(shares))


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[tuple[str, int]]:
    """Yield each control group (version 1 or 2) that limits this process, with its bytes."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                yield str(group), int((root / controllers / group / name).read_text())


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def resident_bytes() -> int:
    """Return the memory that this process holds now, or where the system does not say, its most."""
    if sys.platform != "linux":
        return peak_bytes()
    with open("/proc/self/statm", "rb", buffering=0) as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()


def keep_freed_memory(size: int) -> None:
    """Have glibc reuse freed arrays of up to `size` bytes, where it would fetch fresh pages.

    Freeing one such block raises its thresholds: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(size)


def return_freed_memory() -> None:
    """Give the system the gaps that freed arrays have left in glibc's heap."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
