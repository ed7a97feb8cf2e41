"""A kernel whose values are given: each rank has those of its own rows with all training rows.

To the solver, a row is one number: its own column among those values.
"""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from psvm_mpi.kernel.definitions import Kernel, evenly_spaced
from psvm_mpi.kernel.rows import Rows

PROBES, ASYMMETRY = 64, 0.05  # beyond this share of the values' size, SMO need never end
TURNED_ROWS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Precomputed(Kernel):
    name: str = "precomputed"
    table: Array  # columns × local rows, so that a point's values lie together
    places: Array  # of each column's row in the table, or −1 if another rank has it

    @classmethod
    def of(cls, comm: Comm, X: Array, columns: Array) -> tuple[Precomputed, Rows]:
        """Row i of X has its value with itself in columns[i]. Collective."""
        probes = evenly_spaced(comm, len(X), PROBES)
        some = comm.concatenate(X[np.ix_(probes, comm.concatenate(columns[probes]))]).astype(float)
        if np.linalg.norm(some - some.T) > ASYMMETRY * np.linalg.norm(some):
            raise InputError(
                "The precomputed kernel is not symmetric. Its columns must be in its rows' order."
            )
        places, table = np.full(X.shape[1], -1), X
        places[columns] = np.arange(len(X))
        if not np.array_equal(places, np.arange(len(places))):
            table = np.empty(X.shape[::-1], X.dtype)
            for part in tiles(len(X), TURNED_ROWS):
                table[:, part] = X[part].T
        rows = Rows.of(columns[:, None].astype(float), np.zeros(len(X)))
        return cls(table=np.ascontiguousarray(table), places=places), rows

    def diagonal(self, rows: Rows) -> Array:
        columns = rows.values.astype(np.intp)
        return self.table[columns, self.places[columns]].astype(float)

    def evaluate(self, points: Rows, rows: Rows, block: Array, weights: Array, sums: Array) -> None:
        """As the panel loop does. The values of other ranks' rows are zero. Local."""
        places = self.places[rows.values.astype(np.intp)]
        _look_up(self.table, points.values.astype(np.intp), places, block, weights, sums)


@compiled()
def _look_up(
    table: Array, columns: Array, places: Array, block: Array, weights: Array, sums: Array
) -> None:
    block[:] = 0
    for point, column in enumerate(columns):
        values = table[column]
        for row, place in enumerate(places):
            if len(weights):
                sums[row] += weights[point] * values[np.uintp(place)]
            elif place >= 0:
                block[point, row] = values[np.uintp(place)]
