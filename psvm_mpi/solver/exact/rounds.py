"""Solving a round's working sets by SMO, each on a thread of one rank.

Communication, for one set: a gather of its members to all ranks, and a broadcast of their β. For
many: an exchange of the members, an allreduce of three numbers, and a gather of those that moved.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from psvm_mpi.kernel.locality import order_by_locality
from psvm_mpi.kernel.loops import MOST_LANES
from psvm_mpi.kernel.matrix import KernelMatrix, padded
from psvm_mpi.kernel.rows import Rows, allgather_rows, exchange_rows
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.exact.choice import WHOLE_SET, Sets

STEPS, WHOLE_STEPS = 16, 64  # for each member
LEAST_GAP = 0.5  # of the tolerance, for a set among other rows
SHARED_FROM_WORK = 64  # multiplications a value, from which all ranks compute one set's kernel


class Variables(NamedTuple):
    beta: Array
    residual: Array
    lower: Array
    upper: Array

    def take(self, index: Array) -> Variables:
        return Variables(*(field.take(index) for field in self))

    def free(self) -> Array:
        return (self.beta > self.lower) & (self.beta < self.upper) & (self.beta != 0)


class Moves(NamedTuple):
    """What the workers propose. The same on all ranks."""

    points: Rows
    names: Array  # a local row number × the number of ranks + the row's rank
    beta: Array
    change: Array
    free: Array  # whether β is now neither zero nor on a bound
    bias: float
    steps: int


class Aim(NamedTuple):
    bias: float  # a guess
    tolerance: float
    gap_share: float  # as in `Sets`


@dataclass
class Workers:
    comm: Comm
    epsilon: float
    local: bool  # products skip far tiles, so moved rows are wanted in order of locality
    rough: bool  # float32 is good enough to propose a step
    work: float  # multiplications a kernel value
    _room: Array = field(default_factory=lambda: np.empty(0))  # for one set's kernel, each round

    def solve(
        self, matrix: KernelMatrix, variables: Variables, sets: Sets, bias: float, tolerance: float
    ) -> Moves:
        """Collective."""
        comm, members, aim = self.comm, sets.members, Aim(bias, tolerance, sets.gap_share)
        if sets.number == 1:
            return self._solve_one(matrix, variables, members, aim)
        owners = sets.homes % comm.size
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=comm.size)
        members = members[order]
        points, homes, names, *fields = exchange_rows(
            comm, matrix.rows.take(members), counts,
            sets.homes[order], members * comm.size + comm.rank, *variables.take(members),
        )  # fmt: skip
        given, mine = Variables(*fields), range(comm.rank, sets.number, comm.size)
        threads, beta = matrix.threads if len(mine) == 1 else Threads(), given.beta.copy()

        def solve_set(home: int) -> tuple[Array, Array]:
            chosen = self._arranged(points, given, np.flatnonzero(homes == home))
            own = given.take(chosen)
            if not self._unsolved(own, aim):
                return chosen[:0], np.zeros(3)
            rows = self._stepping(matrix, points.take(chosen))
            K = KernelMatrix(matrix.kernel, rows, threads).square(Comm())
            beta[chosen], better, steps = self._improved(K, own, aim)
            return chosen[beta[chosen] != own.beta], np.array([1, better, steps])

        results = [(members[:0], np.zeros(3)), *matrix.threads.map(solve_set, mine)]
        moved = np.concatenate([chosen for chosen, _ in results])
        solved, biases, steps = comm.sum(sum(figures for _, figures in results))
        outcome = names, beta, beta - given.beta, given._replace(beta=beta).free()
        gathered = allgather_rows(comm, points.take(moved), *(part[moved] for part in outcome))
        return Moves._make((*gathered, biases / solved if solved else bias, int(steps)))

    def _solve_one(
        self, matrix: KernelMatrix, variables: Variables, members: Array, aim: Aim
    ) -> Moves:
        comm = self.comm
        points, names, *fields = allgather_rows(
            comm,
            matrix.rows.take(members),
            members * comm.size + comm.rank,
            *variables.take(members),
        )
        chosen = self._arranged(points, Variables(*fields), np.arange(len(names)))
        given = Variables(*fields).take(chosen)
        result = given.beta, aim.bias, 0
        if self._unsolved(given, aim):
            K = self._kernel_on_root(matrix, points, chosen)
            result = comm.broadcast(self._improved(K, given, aim) if comm.rank == 0 else result)
        beta, bias, steps = result
        moved = np.flatnonzero(beta != given.beta)
        change, free = (beta - given.beta)[moved], given._replace(beta=beta).free()[moved]
        rows = chosen[moved]
        return Moves(points.take(rows), names[rows], beta[moved], change, free, bias, steps)

    def _kernel_on_root(self, matrix: KernelMatrix, points: Rows, chosen: Array) -> Array:
        """Return one set's kernel, which only rank 0 may use. Collective."""
        shared = matrix.kernel.name == "precomputed" or self.work > SHARED_FROM_WORK
        if not shared and self.comm.rank:
            return np.empty((0, 0))
        rows = self._stepping(matrix, points.take(chosen))
        largest = max(len(rows), WHOLE_SET)  # pages that are not used cost nothing
        if len(self._room) < (size := largest * padded(largest, MOST_LANES)):
            self._room = np.empty(size, rows.dtype)
        return matrix.on(rows).square(self.comm if shared else Comm(), self._room)

    def _arranged(self, points: Rows, given: Variables, chosen: Array) -> Array:
        if len(chosen) > smo.LARGEST_SET:  # on thousands of ranks, each of which offers a few
            worst = (-smo.slopes(*given.take(chosen), self.epsilon)).argsort(axis=1)
            chosen = chosen[np.unique(worst[:, : smo.LARGEST_SET // 2])]
        if self.local:
            return chosen[order_by_locality(points.take(chosen))]
        return points.by_length(chosen)

    def _stepping(self, matrix: KernelMatrix, rows: Rows) -> Rows:
        return matrix.kernel.in_precision(rows, np.float32) if self.rough else rows

    def _gap(self, own: Variables) -> float:
        return smo.bias_evidence(*own, self.epsilon)[1].sum()

    def _unsolved(self, own: Variables, aim: Aim) -> bool:
        return self._gap(own) > LEAST_GAP * aim.tolerance

    def _improved(self, K: Array, own: Variables, aim: Aim) -> tuple[Array, float, int]:
        """Return a set's new β, a better bias, and the steps taken. Local."""
        problem = K, tuple(own), self.epsilon, aim.bias
        if not aim.gap_share:
            return smo.solve(*problem, aim.tolerance, WHOLE_STEPS * smo.LARGEST_SET // 2)[:3]
        gap = max(LEAST_GAP * aim.tolerance, aim.gap_share * self._gap(own))
        return smo.optimise(*problem, gap, STEPS * len(own.beta))
