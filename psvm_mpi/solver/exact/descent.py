"""Stage 3: block coordinate descent on the exact kernel, until all rows meet LIBSVM's rule.

A round: the ranks agree on a working set of violators, rank 0 solves it by SMO, and each rank
updates the residual r = target − Kβ of its own rows. When most rows look settled, the rounds go on
with the others alone, recursively; the settled rows then get the net change in one pass.

Communication a round: two allreduces, four or five gathers and a broadcast, of fixed size.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import allgather_rows
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.exact.working_set import KernelCache, choose
from psvm_mpi.solver.problem import Problem

# A larger working set needs fewer rounds, but its kernel and its SMO are serial.
WORKING_SET = 1024
WHOLE_SET = 2048  # a subset this small is its own working set
INNER_GAP, INNER_STEPS = 0.1, 4  # SMO stops at this share of the gap, or steps a member
# A row at a bound is settled if its slope is this share of the gap clear of the bias. Once half
# are, rounds leave them out until the gap is down to SUBSET_GAP of itself.
SETTLED_BY, SUBSET_GAP = 0.2, 0.05
BATCH_POINTS = 4096  # gathered at once in a pass over the rows
# Where rounding keeps the gap open, give up after this many steps, or as many a row.
MOST_STEPS, MOST_STEPS_PER_ROW = 10**8, 1000

Report: TypeAlias = Callable[["Refinement"], None]  # called often, and only where β is feasible


class Variables(NamedTuple):
    beta: Array
    residual: Array
    lower: Array
    upper: Array

    def take(self, index: Array) -> "Variables":
        return Variables(*(field.take(index) for field in self))

    def free(self, beta: Array) -> Array:
        return (beta > self.lower) & (beta < self.upper) & (beta != 0)


@dataclass
class Subset:
    """Rows whose residuals are kept up to date together."""

    matrix: KernelMatrix
    variables: Variables
    index: Array  # among all local rows
    size: int  # on all ranks
    cache: KernelCache


class Refinement:
    """Starts at β = 0. All methods are collective."""

    def __init__(
        self, comm: Comm, matrix: KernelMatrix, problem: Problem, cache_bytes: int, tolerance: float
    ) -> None:
        self._comm, self._problem, self.tolerance = comm, problem, tolerance
        self._cache_bytes, self._work = cache_bytes, matrix.work(comm)
        self.beta = np.zeros(len(matrix))  # always current, whichever subset is being solved
        variables = Variables(self.beta.copy(), problem.target.copy(), problem.lower, problem.upper)
        self._all = self._subset(matrix, variables, np.arange(len(matrix)), comm.sum(len(matrix)))
        self._bias = 0.0  # the latest guess
        self.gap, self.rounds, self.steps = np.inf, 0, 0
        self._report: Report = lambda _: None

    def start_from(self, beta: Array, report: Report) -> None:
        """Move from zero to a feasible β."""
        self._report = report
        self.beta[:] = self._all.variables.beta[:] = beta
        self._add_product(self._all.matrix, -beta, self._all.matrix, self._all.variables.residual)

    def change_cost(self, problem: Problem) -> None:
        """Go on to a problem whose bounds are a multiple of the last one's."""
        variables, old = self._all.variables, self._problem
        ratio = self._comm.sum(problem.cost.sum()) / self._comm.sum(old.cost.sum())
        beta = np.where(self.beta <= old.lower, problem.lower, ratio * self.beta)
        self.beta[:] = variables.beta[:] = np.where(self.beta >= old.upper, problem.upper, beta)
        variables.residual[:] = old.target - ratio * (old.target - variables.residual)
        self._all.variables = variables._replace(lower=problem.lower, upper=problem.upper)
        self._problem = problem
        self.gap, self.rounds, self.steps = np.inf, 0, 0

    def run(self, report: Report) -> None:
        self._report = report
        self._solve(self._all, self.tolerance)

    @property
    def converged(self) -> bool:
        return bool(self.gap < self.tolerance)

    def bias(self) -> float:
        """The mean slope of the free rows, else the middle of the range that the others leave."""
        slopes = smo.slopes(*self._all.variables, self._problem.epsilon)
        free = self._all.variables.free(self.beta)
        total, count = self._comm.sum(np.array([slopes[0, free].sum(), free.sum()]))
        ends = self._comm.max(slopes.max(axis=1, initial=-np.inf)) * (1, -1)
        ends = ends[np.isfinite(ends)]
        return float(total / count if count else ends.sum() / max(1, len(ends)))

    def objective(self) -> float:
        problem, residual = self._problem, self._all.variables.residual
        local = problem.epsilon * abs(self.beta).sum() - self.beta @ (problem.target + residual) / 2
        return float(self._comm.sum(local))

    def _solve(self, subset: Subset, tolerance: float) -> None:
        kept, fresh = np.empty(0, np.intp), True
        while True:
            slopes = smo.slopes(*subset.variables, self._problem.epsilon)
            highest = self._comm.max(slopes.max(axis=1, initial=-np.inf))
            self.gap = float(highest.sum())
            if not self.gap >= tolerance or self._given_up():
                return
            self._bias = min(max(self._bias, -highest[1]), highest[0])
            if not fresh and self._may_shrink(subset):
                slack, aim = SETTLED_BY * self.gap, SUBSET_GAP * self.gap
                unsettled = (slopes[0] > self._bias - slack) | (slopes[1] > -self._bias - slack)
                if self._descend(subset, unsettled, aim if aim > 2 * tolerance else tolerance):
                    kept = kept[:0]
                    continue
            if subset.size <= WHOLE_SET:
                self._round(subset, np.arange(len(subset.index)), 0.9 * tolerance, 64)
            else:
                members = choose(self._comm, slopes, highest, kept, WORKING_SET)
                aim = max(0.5 * tolerance, INNER_GAP * self.gap)
                kept = self._round(subset, members, aim, INNER_STEPS)
            fresh = False
            self._report(self)

    def _round(self, subset: Subset, members: Array, tolerance: float, steps: int) -> Array:
        """Solve one working set. Returns members to keep in the next, which stops a zigzag."""
        comm = self._comm
        names = members * comm.size + comm.rank
        points, names, *fields = allgather_rows(
            comm, subset.matrix.rows.take(members), names, *subset.variables.take(members)
        )
        variables = Variables(*fields)
        outcome: Any = None
        if comm.rank == 0:  # one rank decides, so that all agree to the bit
            K, limits = subset.matrix.on(points).values(points), (tolerance, steps * WORKING_SET)
            outcome = smo.optimise(K, tuple(variables), self._problem.epsilon, self._bias, *limits)
        beta, self._bias, steps = comm.broadcast(outcome)

        change = variables.beta - beta
        moved = np.flatnonzero(change)
        subset.cache.add(points.take(moved), names[moved], change[moved], subset.variables.residual)
        mine = names % comm.size == comm.rank
        subset.variables.beta[members] = self.beta[subset.index[members]] = beta[mine]
        self.rounds += 1
        self.steps += steps
        return members[variables.free(beta)[mine]][: WORKING_SET * len(members) // (2 * len(beta))]

    def _may_shrink(self, subset: Subset) -> bool:
        """A cache makes rounds on all rows cheaper than the passes that shrinking needs."""
        return subset.size > WHOLE_SET and not subset.cache.cached

    def _descend(self, subset: Subset, chosen: Array, tolerance: float) -> bool:
        """If few rows are chosen, solve them alone and then bring the others up to date."""
        size, rounds = self._comm.sum(np.count_nonzero(chosen)), self.rounds
        if 2 * size > subset.size:
            return False
        inside, outside = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        matrix, variables = subset.matrix, subset.variables
        child = self._subset(
            matrix.on(matrix.rows.take(inside)), variables.take(inside), subset.index[inside], size
        )
        self._solve(child, tolerance)
        residual = variables.residual.take(outside)
        change = variables.beta.take(inside) - child.variables.beta
        self._add_product(child.matrix, change, matrix.on(matrix.rows.take(outside)), residual)
        variables.residual[outside] = residual
        variables.beta[inside], variables.residual[inside] = (
            child.variables.beta,
            child.variables.residual,
        )
        return self.rounds > rounds

    def _subset(
        self, matrix: KernelMatrix, variables: Variables, index: Array, size: int
    ) -> Subset:
        cache_bytes = self._cache_bytes if size > WHOLE_SET else 0
        cache = KernelCache(self._comm, matrix, self._work, cache_bytes)
        return Subset(matrix, variables, index, size, cache)

    def _add_product(
        self, source: KernelMatrix, weights: Array, target: KernelMatrix, sums: Array
    ) -> None:
        moved = np.flatnonzero(weights)
        batches = -(-self._comm.sum(len(moved)) // BATCH_POINTS)
        for batch in range(batches):
            mine = moved[batch::batches]
            points, gathered = allgather_rows(self._comm, source.rows.take(mine), weights[mine])
            target.add_product(points, gathered, sums)
            self._report(self)

    def _given_up(self) -> bool:
        spent = max(self.steps, self.rounds * WORKING_SET)
        return spent > max(MOST_STEPS, MOST_STEPS_PER_ROW * self._all.size)
