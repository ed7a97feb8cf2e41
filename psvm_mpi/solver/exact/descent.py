"""Stage 3: block coordinate descent on the exact kernel, until all rows meet LIBSVM's rule.

A round: the ranks agree on a working set of violators, rank 0 solves it by SMO, and each rank
updates the residual r = target − Kβ of its own rows. When most rows look settled, the rounds go on
with the others alone, recursively; the settled rows then get the net change in one pass.

Communication a round: two allreduces, four or five gathers and a broadcast, of fixed size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import allgather_rows
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.exact.working_set import KernelLines, choose
from psvm_mpi.solver.problem import Problem

# A larger working set needs fewer rounds, but its kernel and its SMO are serial.
WORKING_SET = 1024
WHOLE_SET = 2048  # a subset this small is its own working set
INNER_GAP, INNER_STEPS = 0.1, 4  # SMO stops at this share of the gap, or steps a member
# A row at a bound is settled if its price is this share of the gap clear of the bias. Once half
# are, rounds leave them out until the gap is down to SUBSET_GAP of itself.
SETTLED_BY, SUBSET_GAP = 0.2, 0.05
BATCH_POINTS = 4096  # gathered at once in a pass over the rows
# Where rounding keeps the gap open, give up after this many steps, or as many a row.
MOST_STEPS, MOST_STEPS_PER_ROW = 10**8, 1000

BETA, RESIDUAL, LOWER, UPPER = range(4)
Report: TypeAlias = Callable[["Refinement"], None]  # called often, and only where β is feasible


@dataclass
class Subset:
    """Rows whose residuals are kept up to date together."""

    matrix: KernelMatrix
    table: Array  # lines BETA, RESIDUAL, LOWER, UPPER
    index: Array  # among all local rows
    size: int  # on all ranks
    kernel_lines: KernelLines


class Refinement:
    """Starts at β = 0. All methods are collective."""

    def __init__(
        self, comm: Comm, matrix: KernelMatrix, problem: Problem, cache_bytes: int, tolerance: float
    ) -> None:
        self._comm, self._problem, self.tolerance = comm, problem, tolerance
        self._cache_bytes, self._work = cache_bytes, matrix.work(comm)
        self.beta = np.zeros(len(matrix))  # always current, whichever subset is being solved
        table = np.stack([self.beta, problem.target, problem.lower, problem.upper])
        self._all = self._subset(matrix, table, np.arange(len(matrix)), comm.sum(len(matrix)))
        self._level = 0.0  # the latest guess at the bias
        self.gap, self.rounds, self.steps = np.inf, 0, 0
        self._report: Report = lambda _: None

    def start_from(self, beta: Array, report: Report) -> None:
        """Move from zero to a feasible β."""
        self._report = report
        self.beta[:] = self._all.table[BETA] = beta
        self._add_product(self._all.matrix, -beta, self._all.matrix, self._all.table[RESIDUAL])

    def change_cost(self, problem: Problem) -> None:
        """Go on to a problem whose bounds are a multiple of the last one's."""
        table, old = self._all.table, self._problem
        ratio = self._comm.sum(problem.cost.sum()) / self._comm.sum(old.cost.sum())
        beta = np.where(self.beta <= old.lower, problem.lower, ratio * self.beta)
        self.beta[:] = table[BETA] = np.where(self.beta >= old.upper, problem.upper, beta)
        table[RESIDUAL] = old.target - ratio * (old.target - table[RESIDUAL])
        table[LOWER], table[UPPER], self._problem = problem.lower, problem.upper, problem
        self.gap, self.rounds, self.steps = np.inf, 0, 0

    def run(self, report: Report, likely: Array | None = None) -> None:
        """Solve, beginning with the rows that are `likely` to be support vectors."""
        self._report = report
        if likely is not None and self._may_shrink(self._all):
            self._descend(self._all, likely, SUBSET_GAP * 2)
        self._solve(self._all, self.tolerance)

    @property
    def converged(self) -> bool:
        return bool(self.gap < self.tolerance)

    def bias(self) -> float:
        """The mean price of the free rows, else the middle of the range that the others leave."""
        prices = smo.prices(self._all.table, self._problem.epsilon)
        free = _free(self.beta, self._all.table)
        total, count = self._comm.sum(np.array([prices[0, free].sum(), free.sum()]))
        ends = self._comm.max(prices.max(axis=1, initial=-np.inf)) * (1, -1)
        ends = ends[np.isfinite(ends)]
        return float(total / count if count else ends.sum() / max(1, len(ends)))

    def objective(self) -> float:
        problem, residual = self._problem, self._all.table[RESIDUAL]
        local = problem.epsilon * abs(self.beta).sum() - self.beta @ (problem.target + residual) / 2
        return float(self._comm.sum(local))

    def _solve(self, subset: Subset, tolerance: float) -> None:
        kept, fresh = np.empty(0, np.intp), True
        while True:
            prices = smo.prices(subset.table, self._problem.epsilon)
            highest = self._comm.max(prices.max(axis=1, initial=-np.inf))
            self.gap = float(highest.sum())
            if not self.gap >= tolerance or self._given_up():
                return
            self._level = min(max(self._level, -highest[1]), highest[0])
            if not fresh and self._may_shrink(subset):
                slack, aim = SETTLED_BY * self.gap, SUBSET_GAP * self.gap
                unsettled = (prices[0] > self._level - slack) | (prices[1] > -self._level - slack)
                if self._descend(subset, unsettled, aim if aim > 2 * tolerance else tolerance):
                    kept = kept[:0]
                    continue
            if subset.size <= WHOLE_SET:
                self._round(subset, np.arange(len(subset.index)), 0.9 * tolerance, 64)
            else:
                members = choose(self._comm, prices, highest, kept, WORKING_SET)
                aim = max(0.5 * tolerance, INNER_GAP * self.gap)
                kept = self._round(subset, members, aim, INNER_STEPS)
            fresh = False
            self._report(self)

    def _round(self, subset: Subset, members: Array, tolerance: float, steps: int) -> Array:
        """Solve one working set. Returns members to keep in the next, which stops a zigzag."""
        comm = self._comm
        names = members * comm.size + comm.rank
        points, table = allgather_rows(
            comm,
            subset.matrix.rows.take(members),
            np.vstack([subset.table.take(members, 1), names]),
        )
        outcome: Any = None
        if comm.rank == 0:  # one rank decides, so that all agree to the bit
            K, limits = subset.matrix.on(points).values(points), (tolerance, steps * WORKING_SET)
            outcome = smo.optimise(K, table, self._problem.epsilon, self._level, *limits)
        beta, self._level, steps = comm.broadcast(outcome)

        change = table[BETA] - beta
        moved = np.flatnonzero(change)
        names, residual = table[-1].astype(np.int64), subset.table[RESIDUAL]
        subset.kernel_lines.add(points.take(moved), names[moved], change[moved], residual)
        mine = names % comm.size == comm.rank
        subset.table[BETA, members] = self.beta[subset.index[members]] = beta[mine]
        self.rounds += 1
        self.steps += steps
        return members[_free(beta, table)[mine]][: WORKING_SET * len(members) // (2 * len(beta))]

    def _may_shrink(self, subset: Subset) -> bool:
        """A cache makes rounds on all rows cheaper than the passes that shrinking needs."""
        return subset.size > WHOLE_SET and not subset.kernel_lines.cached

    def _descend(self, subset: Subset, chosen: Array, tolerance: float) -> bool:
        """If few rows are chosen, solve them alone and then bring the others up to date."""
        size, rounds = self._comm.sum(np.count_nonzero(chosen)), self.rounds
        if 2 * size > subset.size:
            return False
        inside, outside = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        matrix, table = subset.matrix, subset.table
        child = self._subset(
            matrix.on(matrix.rows.take(inside)), table.take(inside, 1), subset.index[inside], size
        )
        self._solve(child, tolerance)
        residual = table[RESIDUAL].take(outside)
        change = table[BETA].take(inside) - child.table[BETA]
        self._add_product(child.matrix, change, matrix.on(matrix.rows.take(outside)), residual)
        table[RESIDUAL][outside] = residual
        table[BETA][inside], table[RESIDUAL][inside] = child.table[BETA], child.table[RESIDUAL]
        return self.rounds > rounds

    def _subset(self, matrix: KernelMatrix, table: Array, index: Array, size: int) -> Subset:
        cache_bytes = self._cache_bytes * (size > WHOLE_SET)
        kernel_lines = KernelLines(self._comm, matrix, self._work, cache_bytes)
        return Subset(matrix, table, index, size, kernel_lines)

    def _add_product(
        self, source: KernelMatrix, weights: Array, target: KernelMatrix, sums: Array
    ) -> None:
        moved = np.flatnonzero(weights)
        batches = -(-self._comm.sum(len(moved)) // BATCH_POINTS)
        for batch in range(batches):
            mine = moved[batch::batches]
            target.add_product(
                *allgather_rows(self._comm, source.rows.take(mine), weights[mine]), sums
            )
            self._report(self)

    def _given_up(self) -> bool:
        spent = max(self.steps, self.rounds * WORKING_SET)
        return spent > max(MOST_STEPS, MOST_STEPS_PER_ROW * self._all.size)


def _free(beta: Array, table: Array) -> Array:
    return (beta > table[LOWER]) & (beta < table[UPPER]) & (beta != 0)
