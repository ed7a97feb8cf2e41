"""Choosing a working set, and the two ways to get its kernel values. All collective.

A working set is the ranks' `members`, which are local row numbers, in rank order.
"""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.comm import Comm
from lowrank_io.compiled import REORDER, compiled
from psvm_mpi.kernel_matrix import THREAD_FROM_VALUES, KernelMatrix, padded
from psvm_mpi.rows import share


def choose(comm: Comm, prices: Array, highest: Array, kept: Array, size: int) -> Array:
    """Return the worst violators in each direction, then the `kept` rows: at most `size` in all.

    `prices` are those of `smo.prices`, and `highest` their maxima over all ranks.
    """
    prices[:, kept] = -np.inf
    rows = prices.shape[1]
    # With many ranks, each offers a few times its share, so that the gather does not grow.
    offer = min(rows, size // 2, 1 + 2 * size // comm.size)
    best = np.argpartition(prices, -offer)[:, -offer:] if rows else np.empty((2, 0), np.intp)
    offers = comm.gather(np.hstack([prices[[[0], [1]], best], [[len(kept)]] * 2]))
    wanted = (size - int(sum(values[0, -1] for values in offers))) // 2
    offered = np.hstack([values[:, :-1] for values in offers])
    first = sum(values.shape[1] - 1 for values in offers[: comm.rank])
    chosen = np.zeros(rows, bool)
    for side in (0, 1):
        winners = np.argsort(-offered[side], kind="stable")[:wanted]
        winners = winners[offered[side, winners] + highest[1 - side] > 0] - first
        chosen[best[side, winners[(winners >= 0) & (winners < offer)]]] = True
    return np.concatenate([np.flatnonzero(chosen), kept])


class Recomputed:
    """Kernel values computed whenever they are needed: for narrow rows, quicker than memory."""

    def __init__(self, comm: Comm, matrix: KernelMatrix) -> None:
        self._comm, self._matrix = comm, matrix

    def select(self, members: Array, table: Array) -> tuple[Array | None, Array]:
        """Return the working set's kernel, on rank 0 only, and its members' `table`."""
        self._points, table = share(self._comm, self._matrix.rows.take(members), table)
        if self._comm.rank > 0:
            return None, table
        return self._matrix.on(self._points).values(self._points), table

    def add_product(self, moved: Array, weights: Array, sums: Array) -> None:
        """Add the weighted kernel lines of these members of the working set to `sums`. Local."""
        self._matrix.add_product(self._points.take(moved), weights, sums)


class Cached:
    """Each member's kernel line is computed once and kept, until `lines` of them are held."""

    def __init__(self, comm: Comm, matrix: KernelMatrix, lines: int) -> None:
        self._comm, self._matrix = comm, matrix
        self._lines = np.empty((lines, padded(len(matrix))), matrix.rows.dtype)
        self._slot_of_row = np.full(len(matrix), -1)
        self._used = 0

    def has_room(self, members: Array) -> bool:
        new = self._comm.sum(np.count_nonzero(self._slot_of_row[members] < 0))
        return self._used + new <= len(self._lines)

    def select(self, members: Array, table: Array) -> tuple[Array | None, Array]:
        comm, matrix = self._comm, self._matrix
        new = members[self._slot_of_row[members] < 0]
        points, owners = share(comm, matrix.rows.take(new), np.full(len(new), comm.rank))
        matrix.values(points, self._lines[self._used : self._used + len(points)])
        self._slot_of_row[new] = self._used + np.flatnonzero(owners == comm.rank)
        self._used += len(points)

        table = np.hstack(comm.gather(np.vstack([table, self._slot_of_row[members]])))
        self._slots = table[-1].astype(np.intp)
        block = np.empty((len(members), len(self._slots)), self._lines.dtype)
        order = np.argsort(members)
        matrix.threads.split(
            lambda part: _pick(
                self._lines, self._slots, part.start, part.stop, members, order, block
            ),
            len(self._slots),
        )
        K, _ = comm.exchange(block, [len(members)] + [0] * (comm.size - 1))
        return (K if comm.rank == 0 else None), table[:-1]

    def add_product(self, moved: Array, weights: Array, sums: Array) -> None:
        slots = self._slots[moved]
        self._matrix.threads.split(
            lambda part: _add_lines(self._lines, slots, weights, part.start, sums[part]),
            len(sums),
            THREAD_FROM_VALUES // max(1, len(moved)),
        )


@compiled()
def _pick(
    lines: Array, slots: Array, first: int, last: int, members: Array, order: Array, block: Array
) -> None:
    for start in range(first, last, 16):
        for member in order:
            for k in range(start, min(start + 16, last)):
                block[member, k] = lines[slots[k], members[member]]


@compiled(fastmath=REORDER)
def _add_lines(lines: Array, slots: Array, weights: Array, first: int, sums: Array) -> None:
    """Four lines at a time, which keeps memory busier than one."""
    whole = len(slots) // 4 * 4
    for k in range(0, whole, 4):
        a, b = lines[slots[k], first:], lines[slots[k + 1], first:]
        c, d = lines[slots[k + 2], first:], lines[slots[k + 3], first:]
        u, v, w, x = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for row in range(len(sums)):
            sums[row] += u * a[row] + v * b[row] + w * c[row] + x * d[row]
    for k in range(whole, len(slots)):
        a = lines[slots[k], first:]
        for row in range(len(sums)):
            sums[row] += weights[k] * a[row]
