"""Where stage 3 keeps the rows.

They are dealt out like cards, so that each rank has its share of every region and of every kind of
row, however the data was sorted. Where most pairs of rows are far apart, each rank then orders its
own by locality, and products skip the far tiles.
"""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import hashed
from lowrank_io.runtime.routing import Routing, placed
from psvm_mpi.kernel.definitions import evenly_spaced
from psvm_mpi.kernel.locality import MOST_COLUMNS, order_by_locality
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import allgather_rows, exchange_rows
from psvm_mpi.solver.exact.choice import WHOLE_SET

DEAL_STREAM = 7
PROBES, FAR_VALUE, FAR_SHARE = 128, 2.0**-40, 0.6


class Arrangement:
    """All methods are collective."""

    def __init__(self, comm: Comm, matrix: KernelMatrix) -> None:
        first, size = comm.span(len(matrix))
        worthwhile = size > WHOLE_SET and matrix.kernel.name not in ("linear", "precomputed")
        rows = matrix.rows
        self._dealt, self._order = Routing(Comm(), np.empty(0, int)), None
        if worthwhile and comm.size > 1:
            places = first + np.arange(len(rows))
            turns = (hashed(places // comm.size, DEAL_STREAM) % np.uint64(comm.size)).astype(int)
            self._dealt = Routing(comm, (places + turns) % comm.size)
            order, counts = self._dealt.plan
            (rows,) = exchange_rows(comm, rows.take(order), counts)
        self.local = worthwhile and _mostly_far_apart(comm, matrix)
        if self.local:
            self._order = order_by_locality(rows)
            rows = rows.take(self._order)
        self.matrix = matrix if rows is matrix.rows else matrix.on(rows)

    def forward(self, values: Array) -> Array:
        """Move values that belong to the rows as they were given."""
        values = self._dealt.to_owners(values)
        return values if self._order is None else values[self._order]

    def back(self, values: Array) -> Array:
        values = values if self._order is None else placed(values, self._order)
        return self._dealt.from_owners(values)


def _mostly_far_apart(comm: Comm, matrix: KernelMatrix) -> bool:
    if not matrix.kernel.by_distance or matrix.rows.width > MOST_COLUMNS:
        return False
    (probes,) = allgather_rows(comm, matrix.rows.take(evenly_spaced(comm, len(matrix), PROBES)))
    values = matrix.on(probes).values(probes)[:, : len(probes)]
    return comm.any(bool(np.mean(values < FAR_VALUE) > FAR_SHARE))
