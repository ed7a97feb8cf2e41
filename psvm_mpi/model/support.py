"""A solution's coefficients in LIBSVM's layout: rows sorted by class, and a line of coefficients
against each of the other classes, in their order."""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.csr import is_sparse, offsets
from lowrank_io.runtime.comm import Comm
from lowrank_io.table.distinct import number_keys
from psvm_mpi.solver.low_rank.icf import find
from psvm_mpi.solver.solution import Solution


@dataclass
class Support:
    """The same on all ranks, but for `local`."""

    coefficients: Array
    class_sizes: Array
    local: Array  # this rank's rows that have a coefficient
    order: Array  # which sorts all ranks' by class

    @classmethod
    def of(cls, comm: Comm, ids: Array, codes: Array, solution: Solution) -> Support:
        """`codes` are the local rows' classes. Collective."""
        first, second = pairs_in(solution)
        point, count, local = rows_in(solution, ids)
        classes, pair = comm.concatenate(codes[local].astype(np.int64)), solution.terms["problem"]
        coefficients = np.zeros((second[-1], count))
        line = np.where(classes[point] == first[pair], second[pair] - 1, first[pair])
        coefficients[line, point] = solution.terms["coefficient"]
        order = np.argsort(classes, kind="stable")
        sizes = np.bincount(classes, minlength=second[-1] + 1)
        return cls(coefficients[:, order], sizes, local, order)

    def gather(self, comm: Comm, rows: Matrix) -> Matrix:
        """Return, of something that each local row has, that of the support. Collective."""
        if is_sparse(rows):
            return comm.concatenate(rows[self.local])[self.order]
        whole = np.empty((len(self.order), *rows.shape[1:]), rows.dtype)  # with no second copy
        starts, ends = offsets(comm.stack(np.int64(len(self.local)))), self.class_sizes.cumsum()
        for part, members in zip(np.split(whole, ends), np.split(self.order, ends), strict=True):
            cuts = members.searchsorted(starts)
            own = slice(*cuts[comm.rank : comm.rank + 2])
            rows.take(self.local[members[own] - starts[comm.rank]], 0, part[own], "clip")
            comm.complete(part, np.diff(cuts))
        return whole


def pairs_in(solution: Solution) -> tuple[Array, Array]:
    """Return each problem's two classes. One problem counts as one pair."""
    first, second = np.triu_indices(int(np.sqrt(2 * len(solution.biases))) + 1, 1)
    return first, second


def rows_in(solution: Solution, ids: Array) -> tuple[Array, int, Array]:
    """Number the rows that have a term. Return each term's, their count, and the local ones."""
    point, firsts = number_keys(solution.terms["id"])
    used, place = np.unique(solution.terms["id"][firsts], return_inverse=True)
    return place[point], len(used), find(ids, used)[1]
