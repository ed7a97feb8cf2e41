"""Where stage 3 keeps the rows.

Copies of a row become one. The rows are dealt out by a hash of their contents, so that copies meet
and each rank has its share of every region, however the data was sorted. Where most pairs of rows
are far apart, each rank then orders its own by locality, and products skip the far tiles.
"""

from dataclasses import replace

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.routing import Routing, placed
from psvm_mpi.kernel.definitions import evenly_spaced
from psvm_mpi.kernel.locality import MOST_COLUMNS, order_by_locality
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import allgather_rows, exchange_rows
from psvm_mpi.solver.exact.choice import WHOLE_SET
from psvm_mpi.solver.exact.copies import Copies
from psvm_mpi.solver.plan import Instance
from psvm_mpi.solver.problem import Problem

PROBES, FAR_VALUE, FAR_SHARE = 128, 2.0**-40, 0.6


class Arrangement:
    """The rows stay as they were given. All methods are collective."""

    def __init__(self, matrix: KernelMatrix) -> None:
        self.matrix, self.local = matrix, False

    def problem(self, given: Problem) -> Problem:
        lower, upper = self.summed(given.lower), self.summed(given.upper)
        return replace(given, target=self.forward(given.target), lower=lower, upper=upper)

    def forward(self, values: Array) -> Array:
        """Move values that belong to the rows as they were given, and that copies share."""
        return values

    def summed(self, values: Array) -> Array:
        """Move values that add up over copies."""
        return values

    def back(self, beta: Array, given: Problem) -> Array:
        """Return the β of the rows as they were given."""
        return beta


def arrange(instance: Instance) -> Arrangement:
    """Collective."""
    matrix = instance.matrix
    if instance.plan.rows <= WHOLE_SET or matrix.kernel.name in ("linear", "precomputed"):
        return Arrangement(matrix)
    return _Dealt(instance.job.comm, matrix, instance.keys)


class _Dealt(Arrangement):
    def __init__(self, comm: Comm, matrix: KernelMatrix, keys: Array) -> None:
        rows = matrix.rows
        # Merged before they are dealt too, or one rank might get most of the rows.
        self._own = Copies(keys)
        kept, keys = self._own.firsts, keys[self._own.firsts]
        self._dealt = Routing(comm, (keys % np.uint64(comm.size)).astype(int))
        if comm.size > 1:
            order, counts = self._dealt.plan
            rows, keys = exchange_rows(comm, rows.take(kept[order]), counts, keys[order])
            kept = np.arange(len(rows))
        self._met = Copies(keys)
        if len(self._met.firsts) < len(rows):
            rows = rows.take(kept[self._met.firsts])
        self.local, self._order = _mostly_far_apart(comm, matrix), np.arange(len(rows))
        if self.local:
            self._order = order_by_locality(rows)
            rows = rows.take(self._order)
        self.matrix = matrix if rows is matrix.rows else matrix.on(rows)

    def forward(self, values: Array) -> Array:
        return self._dealt.to_owners(values[self._own.firsts])[self._met.firsts[self._order]]

    def summed(self, values: Array) -> Array:
        return self._met.summed(self._arrived(values))[self._order]

    def back(self, beta: Array, given: Problem) -> Array:
        bounds = given.lower, given.upper
        beta = self._met.shared_out(placed(beta, self._order), *map(self._arrived, bounds))
        return self._own.shared_out(self._dealt.from_owners(beta), *bounds)

    def _arrived(self, values: Array) -> Array:
        return self._dealt.to_owners(self._own.summed(values))


def _mostly_far_apart(comm: Comm, matrix: KernelMatrix) -> bool:
    if not matrix.kernel.by_distance or matrix.rows.width > MOST_COLUMNS:
        return False
    (probes,) = allgather_rows(comm, matrix.rows.take(evenly_spaced(comm, len(matrix), PROBES)))
    values = matrix.on(probes).values(probes)[:, : len(probes)]
    return comm.any(bool(np.mean(values < FAR_VALUE) > FAR_SHARE))
