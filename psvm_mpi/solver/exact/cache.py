"""Applying the kernel columns of moved rows to all rows."""

from itertools import count, repeat

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import REORDER, compiled
from psvm_mpi.kernel.matrix import THREAD_FROM_VALUES, KernelMatrix, padded
from psvm_mpi.solver.exact.rounds import Moves

# The time, in multiplications, to read a kernel value back and to store it in fresh memory.
WORK_OF_READING, WORK_OF_STORING = 40, 150
IDLE_ROUNDS = 16  # after which a row that is no longer free gives up its column
MOVED_PER_COLUMN = 3  # with more rows than that on the move, shrinking is better than a cache
FREE, NO_COLUMNS = np.iinfo(int).max, np.empty((0, 0))


class KernelCache:
    """Adds working sets' kernel columns to the residuals, and keeps them once that pays.

    Wide rows' columns are kept from the start. Narrower ones are quicker to compute twice than to
    store, so they are kept only when the same members keep moving. Only free rows are likely to
    move again, so the others' columns make room for theirs. A full cache is given up.
    """

    def __init__(self, comm: Comm, matrix: KernelMatrix, work: float, cache_bytes: int) -> None:
        """Collective."""
        self._matrix, self._work, self._capacity = matrix, work, 0
        if work > WORK_OF_READING and matrix.kernel.name != "linear":
            column_bytes = max(1, comm.max(padded(len(matrix))) * matrix.rows.dtype.itemsize)
            self._capacity = min(comm.sum(len(matrix)), cache_bytes // column_bytes)
        self._seen: set[int] = set()
        self._moves, self._full = 0, not self._capacity
        self._slots: dict[int, int] = {}  # by the rows' names
        self._names, self._idle_since = np.empty((2, self._capacity), int)  # by slot
        self._round = self._most_used = 0
        self._columns = NO_COLUMNS

    @property
    def cached(self) -> bool:
        """The same on all ranks."""
        repeats = max(1.0, self._moves / max(1, len(self._seen)))
        pays = bool(self._slots) or repeats * (self._work - WORK_OF_READING) > WORK_OF_STORING
        return pays and not self._full

    def add(self, moves: Moves, sums: Array, negligible: float) -> None:
        """Add Σⱼ change[j] · k(points[j], row) to `sums`. Local."""
        matrix = self._matrix
        if not self._full:
            self._seen.update(moves.names.tolist())
            self._moves, self._round = self._moves + len(moves.names), self._round + 1
            self._full = len(self._seen) > MOVED_PER_COLUMN * self._capacity
        if self.cached:
            self._keep(moves)
        if not self.cached:
            self._columns = NO_COLUMNS
            return matrix.add_product(moves.points, moves.change, sums, negligible)
        slots = self._slots_of(moves.names)
        passing = np.flatnonzero(slots < 0)
        matrix.add_product(moves.points.take(passing), moves.change[passing], sums, negligible)
        kept = self._columns, slots[slots >= 0], moves.change[slots >= 0]
        matrix.threads.split(
            lambda part: _add_columns(*kept, part.start, sums[part]),
            len(sums),
            THREAD_FROM_VALUES // max(1, len(slots)),
        )

    def _slots_of(self, names: Array) -> Array:
        return np.fromiter(map(self._slots.get, names.tolist(), repeat(-1)), np.intp, len(names))

    def _keep(self, moves: Moves) -> None:
        """Compute the columns of the rows that have become free."""
        matrix, slots = self._matrix, self._slots_of(moves.names)
        if self._columns is NO_COLUMNS:
            self._columns = np.empty((self._capacity, padded(len(matrix))), matrix.rows.dtype)
        self._idle_since[slots[slots >= 0]] = np.where(moves.free[slots >= 0], FREE, self._round)
        new = np.flatnonzero((slots < 0) & moves.free)
        self._evict(len(self._slots) + len(new) - self._most_used)
        room = slice(len(self._slots), len(self._slots) + len(new))
        self._most_used, self._full = max(self._most_used, room.stop), room.stop > self._capacity
        if not self._full:
            matrix.values(moves.points.take(new), self._columns[room])
            self._names[room], self._idle_since[room] = moves.names[new], FREE
            self._slots.update(zip(self._names[room].tolist(), count(room.start)))

    def _evict(self, most: int) -> None:
        """Drop the columns that have been idle longest, and move the last ones into the gaps."""
        since = self._idle_since[: len(self._slots)]
        idle = np.flatnonzero(since <= self._round - IDLE_ROUNDS)
        for gap in np.sort(idle[since[idle].argsort(kind="stable")[: max(0, most)]])[::-1].tolist():
            del self._slots[self._names[gap]]
            if gap < (last := len(self._slots)):
                self._slots[int(self._names[last])] = gap
                for by_slot in (self._columns, self._names, self._idle_since):
                    by_slot[gap] = by_slot[last]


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
