"""Solving a round's working sets by SMO, each on a thread of one rank.

Communication: an exchange of the members, an allreduce of three numbers, and a gather of the rows
that moved.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from psvm_mpi.kernel.locality import order_by_locality
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows, allgather_rows, exchange_rows
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.exact.choice import Sets

STEPS, WHOLE_STEPS = 4, 64  # for each member
LEAST_GAP = 0.5  # of the tolerance, for a set among other rows


class Variables(NamedTuple):
    beta: Array
    residual: Array
    lower: Array
    upper: Array

    def take(self, index: Array) -> "Variables":
        return Variables(*(field.take(index) for field in self))

    def free(self) -> Array:
        return (self.beta > self.lower) & (self.beta < self.upper) & (self.beta != 0)


class Moves(NamedTuple):
    """What the workers propose. The same on all ranks."""

    points: Rows
    names: Array  # a local row number × the number of ranks + the row's rank
    beta: Array
    change: Array
    bias: float
    steps: int


@dataclass
class Workers:
    comm: Comm
    epsilon: float
    local: bool  # products skip far tiles, so moved rows are wanted in order of locality
    rough: bool  # float32 is good enough to propose a step

    def solve(
        self, matrix: KernelMatrix, variables: Variables, sets: Sets, bias: float, tolerance: float
    ) -> Moves:
        """`bias` is a guess. Collective."""
        comm, owners = self.comm, sets.homes % self.comm.size
        order = np.argsort(owners, kind="stable")
        members = sets.members[order]
        points, homes, names, *fields = exchange_rows(
            comm, matrix.rows.take(members), np.bincount(owners, minlength=comm.size),
            sets.homes[order], members * comm.size + comm.rank, *variables.take(members),
        )  # fmt: skip
        given, mine = Variables(*fields), range(comm.rank, sets.number, comm.size)
        threads, beta = matrix.threads if len(mine) == 1 else Threads(), given.beta.copy()

        def solve_set(home: int) -> tuple[Array, Array]:
            chosen = np.flatnonzero(homes == home)
            if len(chosen) > smo.LARGEST_SET:  # on thousands of ranks, each of which offers a few
                worst = (-smo.slopes(*given.take(chosen), self.epsilon)).argsort(axis=1)
                chosen = chosen[np.unique(worst[:, : smo.LARGEST_SET // 2])]
            if self.local:
                chosen = chosen[order_by_locality(points.take(chosen))]
            own, rows = given.take(chosen), points.take(chosen)
            gap = smo.bias_evidence(*own, self.epsilon)[1].sum()
            if not gap > LEAST_GAP * tolerance:
                return chosen[:0], np.zeros(3)
            rows = matrix.kernel.in_precision(rows, np.float32) if self.rough else rows
            problem = (
                KernelMatrix(matrix.kernel, rows, threads).values(rows),
                tuple(own),
                self.epsilon,
            )
            if sets.gap_share:
                limits = max(LEAST_GAP * tolerance, sets.gap_share * gap), STEPS * len(chosen)
                beta[chosen], better, steps = smo.optimise(*problem, bias, *limits)
            else:
                limits = tolerance, WHOLE_STEPS * smo.LARGEST_SET // 2
                beta[chosen], better, steps, _ = smo.solve(*problem, bias, *limits)
            return chosen[beta[chosen] != own.beta], np.array([1, better, steps])

        results = [(members[:0], np.zeros(3)), *matrix.threads.map(solve_set, mine)]
        moved = np.concatenate([chosen for chosen, _ in results])
        solved, biases, steps = comm.sum(sum(figures for _, figures in results))
        points, names, beta, change = allgather_rows(
            comm, points.take(moved), names[moved], beta[moved], (beta - given.beta)[moved]
        )
        return Moves(points, names, beta, change, biases / solved if solved else bias, int(steps))
