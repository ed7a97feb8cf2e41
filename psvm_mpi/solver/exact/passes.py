"""Adding Kβ to the sums of all rows, a batch of points at a time. All collective.

Communication a batch: a gather of its points, and for a kernel's own rows an allreduce of their
sums. `pause` is called after each.
"""

from collections.abc import Callable

import numpy as np

from lowrank_io.arrays import Array, block
from lowrank_io.runtime.comm import Comm
from psvm_mpi.kernel import linear
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import allgather_rows

BATCH_POINTS = 4096
MIRRORED_FROM_BATCHES = 3


def add_product(
    comm: Comm, source: KernelMatrix, weights: Array, target: KernelMatrix, sums: Array,
    negligible: float, pause: Callable[[], None],
) -> None:  # fmt: skip
    """Add the kernel columns of the `source` rows, times their weights, to the `target` rows."""
    if source.kernel.name == "linear":
        w = comm.sum(linear.transposed_times(source.threads, source.rows, weights))
        return linear.add_times(target.threads, target.rows, w, sums)
    moved = np.flatnonzero(weights)
    moved = moved if negligible else source.rows.by_length(moved)  # else locality counts for more
    count = -(-comm.sum(len(moved)) // BATCH_POINTS)
    batches = [block(len(moved), count, batch) for batch in range(count)]
    mirrored = source is target and not negligible and count >= MIRRORED_FROM_BATCHES
    if mirrored and not comm.any(not source.can_mirror):
        return _add_own_product(comm, source, weights, batches, sums, pause)
    for batch in batches:
        mine = moved[batch]
        points, gathered = allgather_rows(comm, source.rows.take(mine), weights[mine])
        target.add_product(points, gathered, sums, negligible)
        pause()


def _add_own_product(
    comm: Comm, matrix: KernelMatrix, weights: Array, batches: list[slice], sums: Array,
    pause: Callable[[], None],
) -> None:  # fmt: skip
    """A value between two moved rows serves both, so a batch meets only the later ones."""
    order = np.argsort(weights == 0, kind="stable")
    rows, weights, added = matrix.rows.take(order), weights[order], np.zeros(len(order))
    unmoved = slice(batches[-1].stop, len(order))
    others = matrix.on(rows[unmoved])
    for batch in batches:
        points, gathered = allgather_rows(comm, rows[batch], weights[batch])
        others.add_product(points, gathered, added[unmoved])
        matrix.on(rows[batch]).add_product(points, gathered, added[batch])
        later, back = slice(batch.stop, unmoved.start), np.zeros(len(points))
        mirror = weights[later], back
        matrix.on(rows[later]).add_product(points, gathered, added[later], mirror=mirror)
        first, _ = comm.span(size := batch.stop - batch.start)
        added[batch] += comm.sum(back)[first : first + size]
        pause()
    sums[order] += added
