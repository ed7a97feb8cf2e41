"""Applying the kernel columns of moved rows to all rows."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import REORDER, compiled
from psvm_mpi.kernel.matrix import THREAD_FROM_VALUES, KernelMatrix, padded
from psvm_mpi.solver.exact.rounds import Moves

# The time, in multiplications, to read a kernel value back and to store it in fresh memory.
WORK_OF_READING, WORK_OF_STORING = 40, 250


class KernelCache:
    """Adds working sets' kernel columns to the residuals, and keeps them once that pays.

    Wide rows' columns are kept from the start. Narrower ones are quicker to compute twice than to
    store, so they are kept only when the same members keep moving. A full cache is given up.
    """

    def __init__(self, comm: Comm, matrix: KernelMatrix, work: float, cache_bytes: int) -> None:
        """Collective."""
        self._matrix, self._work, self._capacity = matrix, work, 0
        if work > WORK_OF_READING and matrix.kernel.name != "linear":
            column_bytes = max(1, comm.max(padded(len(matrix))) * matrix.rows.dtype.itemsize)
            self._capacity = min(comm.sum(len(matrix)), cache_bytes // column_bytes)
        self._seen: set[int] = set()
        self._moves, self._full = 0, not self._capacity
        self._slots: dict[int, int] = {}
        self._columns: Array | None = None

    @property
    def cached(self) -> bool:
        """The same on all ranks."""
        repeats = max(1.0, self._moves / max(1, len(self._seen)))
        pays = (
            self._columns is not None or repeats * (self._work - WORK_OF_READING) > WORK_OF_STORING
        )
        return pays and not self._full

    def add(self, moves: Moves, sums: Array, negligible: float) -> None:
        """Add Σⱼ change[j] · k(points[j], row) to `sums`. Local."""
        matrix, slots = self._matrix, self._slots
        if not self._full:
            keys = moves.names.tolist()
            # A row whose first step ends on its bound seldom moves again.
            kept = np.array([key in self._seen for key in keys], bool) | ~moves.bounded
            new = np.flatnonzero(kept & np.array([key not in slots for key in keys], bool))
            self._seen.update(keys)
            self._moves += len(keys)
            self._full = max(len(slots) + len(new), len(self._seen) // 3) > self._capacity
        if not self.cached:
            self._columns = None
            return matrix.add_product(moves.points, moves.change, sums, negligible)
        passing = np.flatnonzero(~kept)
        matrix.add_product(moves.points.take(passing), moves.change[passing], sums, negligible)
        if self._columns is None:
            self._columns = np.empty((self._capacity, padded(len(matrix))), matrix.rows.dtype)
        columns, used = self._columns, len(slots)
        matrix.values(moves.points.take(new), columns[used : used + len(new)])
        slots.update(zip(moves.names[new].tolist(), range(used, used + len(new)), strict=True))
        keys, weights = moves.names[kept].tolist(), moves.change[kept]
        wanted = np.array([slots[key] for key in keys], np.intp)
        matrix.threads.split(
            lambda part: _add_columns(columns, wanted, weights, part.start, sums[part]),
            len(sums),
            THREAD_FROM_VALUES // max(1, len(keys)),
        )


@compiled(fastmath=REORDER)
def _add_columns(columns: Array, slots: Array, weights: Array, first: int, sums: Array) -> None:
    """Four columns at a time, which keeps memory busier than one."""
    whole = len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b = columns[slots[k], first:], columns[slots[k + 1], first:]
        c, d = columns[slots[k + 2], first:], columns[slots[k + 3], first:]
        u, v, w, x = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for row in range(len(sums)):
            sums[row] += u * a[row] + v * b[row] + w * c[row] + x * d[row]
    for k in range(whole, len(slots)):
        a = columns[slots[k], first:]
        for row in range(len(sums)):
            sums[row] += weights[k] * a[row]
