"""Runs of entries in one array: the rows of a sparse matrix, or texts. Local."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled


@compiled()
def take_runs(entries: Array, starts: Array, index: Array) -> tuple[Array, Array]:
    """Return the runs that `index` names, and their starts. A negative one is empty."""
    ends = np.zeros(len(index) + 1, np.int64)
    for n, run in enumerate(index):
        ends[n + 1] = ends[n] + (starts[run + 1] - starts[run] if run >= 0 else 0)
    taken = np.empty(ends[-1], entries.dtype)
    for n, run in enumerate(index):
        source, target = np.uintp(starts[run]), np.uintp(ends[n])
        for k in range(np.uintp(ends[n + 1] - ends[n])):
            taken[target + k] = entries[source + k]
    return taken, ends
