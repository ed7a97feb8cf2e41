"""Stage 3: block coordinate descent on the exact kernel, until all rows meet LIBSVM's rule.

A round: workers solve sets of violators, each rank computes what their steps do to the residual
r = target − Kβ of its own rows, and one line search combines them (Hsieh, Si and Dhillon's parallel
block minimization). When most rows look settled, the rounds go on with the others alone,
recursively; the settled rows then get the net change in one pass.

Communication a round: that of `rounds`, and three allreduces of a few numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.solver.exact import choice, passes, smo
from psvm_mpi.solver.exact.cache import KernelCache
from psvm_mpi.solver.exact.rounds import Variables, Workers
from psvm_mpi.solver.problem import Problem

# Where rounding keeps the gap open, give up after this many steps, or as many a row.
MOST_STEPS, MOST_STEPS_PER_ROW = 10**8, 1000
NEIGHBOURHOODS = 64  # at once, or one a worker if those are more
# Every other round takes neighbourhoods once the free rows would fill so many working sets, and
# each support vector has had so many steps.
MANY_FREE, MANY_STEPS = 1.5, 16
CROWDED = 0.5  # of a working set; if fewer rows move, its violators were too much alike
# Rows this share of the gap clear of the bias are seldom reached again. Once all but a third are,
# they wait for the end, and get one pass in place of several.
OUT_OF_REACH = 1.0
WHOLE_STEP_FROM = 0.6  # a shorter one gains a little, but leaves no row on its bound
SKIPPED = 0.005  # of the tolerance: the most that all skipped kernel values can move a residual
ROUNDED = 0.2  # of the tolerance, left for what float32 does to the residuals

type Report = Callable[[Refinement], None]  # called often, and only where β is feasible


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
        self,
        comm: Comm,
        matrix: KernelMatrix,
        problem: Problem,
        cache_bytes: int,
        tolerance: float,
        local: bool = False,
        rough: bool = False,
        most_steps: float = np.inf,
    ) -> None:
        """`local` says that the rows are in order of locality, and that far ones may be skipped;
        `rough`, that float32 is good enough for a working set."""
        self._comm, self._problem, self.tolerance, self._local = comm, problem, tolerance, local
        self._cache_bytes, self._work = 0 if local else cache_bytes, matrix.work(comm)
        self.beta = np.zeros(len(matrix))  # always current, whichever subset is being solved
        variables = Variables(self.beta.copy(), problem.target.copy(), problem.lower, problem.upper)
        self._all = self._subset(matrix, variables, np.arange(len(matrix)), comm.sum(len(matrix)))
        self._bias = 0.0  # the latest guess
        self.gap, self.rounds, self.steps = np.inf, 0, 0
        self._report: Report = lambda _: None
        self._most_steps = min(most_steps, max(MOST_STEPS, MOST_STEPS_PER_ROW * self._all.size))
        self._most_sets = max(comm.sum(matrix.threads.count), NEIGHBOURHOODS)
        self._workers = Workers(comm, problem.epsilon, local, rough, self._work)
        self._all_costs, self._travelled = comm.sum(problem.cost.sum()), 0.0

    def move_to(self, beta: Array, report: Report) -> None:
        """Take a feasible β."""
        self._report, matrix, variables = report, self._all.matrix, self._all.variables
        change = variables.beta - beta
        self.beta[:] = variables.beta[:] = beta
        self._add_product(matrix, change, matrix, variables.residual)

    def change_cost(self, problem: Problem, report: Report) -> None:
        """Go on to a problem whose bounds are a multiple of the last one's."""
        self._report, variables, old = report, self._all.variables, self._problem
        ratio = self._comm.sum(problem.cost.sum()) / self._comm.sum(old.cost.sum())
        beta = np.where(self.beta <= old.lower, problem.lower, ratio * self.beta)
        self.beta[:] = variables.beta[:] = np.where(self.beta >= old.upper, problem.upper, beta)
        variables.residual[:] = old.target - ratio * (old.target - variables.residual)
        self._all.variables = variables._replace(lower=problem.lower, upper=problem.upper)
        self._problem = problem
        self.gap, self.rounds, self.steps = np.inf, 0, 0
        if self._local:  # what was skipped has been multiplied too
            self._all_costs, self._travelled = ratio * self._all_costs, 0.0
            variables.residual[:] = problem.target
            self._add_product(self._all.matrix, -self.beta, self._all.matrix, variables.residual)

    def run(self, report: Report, tolerance: float | None = None) -> None:
        self._report, tolerance = report, tolerance or self.tolerance
        rounded = ROUNDED * (self._all.matrix.rows.dtype == np.float32)
        self._solve(self._all, tolerance * (1 - 2 * SKIPPED * self._local - rounded))

    @property
    def converged(self) -> bool:
        return bool(self.gap < self.tolerance)

    def bias(self) -> float:
        free, highest = smo.bias_evidence(*self._all.variables, self._problem.epsilon)
        return smo.bias_from(self._comm.sum(free), self._comm.max(highest))

    def objective(self) -> float:
        problem, residual = self._problem, self._all.variables.residual
        local = problem.epsilon * abs(self.beta).sum() - self.beta @ (problem.target + residual) / 2
        return float(self._comm.sum(local))

    def _solve(self, subset: Subset, tolerance: float) -> None:
        members, crowded = np.empty(0, np.intp), False
        guessing = subset is self._all  # the bias, until a round has found it
        while True:
            slopes = smo.slopes(*subset.variables, self._problem.epsilon)
            highest = self._comm.max(slopes.max(axis=1, initial=-np.inf))
            self.gap = float(highest.sum())
            if not self.gap >= tolerance or self._given_up():
                return
            self._bias = min(max(self._bias, -highest[1]), highest[0])
            violations = np.maximum(slopes[0] - self._bias, slopes[1] + self._bias) / self.gap
            if not guessing and self._shrink(subset, violations, tolerance):
                members = members[:0]
                continue
            if subset.size <= choice.WHOLE_SET:
                sets = choice.whole_set(len(subset.index))
            elif self.rounds % 2 and self._wants_neighbourhoods(subset):
                given = violations, subset.variables.free(), self._most_sets, self.rounds
                sets = choice.neighbourhoods(self._comm, subset.matrix, *given)
            else:
                free = members[subset.variables.take(members).free()]
                sets = choice.worst_violators(
                    self._comm, slopes, highest, free, crowded, self.rounds
                )
                members = sets.members
            moved = self._round(subset, sets, tolerance)
            guessing, crowded = False, moved < CROWDED * choice.WORKING_SET
            self._report(self)

    def _wants_neighbourhoods(self, subset: Subset) -> bool:
        if self._local or not subset.matrix.kernel.by_distance:
            return self._local
        counts = np.count_nonzero(subset.variables.free()), np.count_nonzero(self.beta)
        free, support = self._comm.sum(np.array(counts))
        return free > MANY_FREE * choice.WORKING_SET and self.steps > MANY_STEPS * support

    def _round(self, subset: Subset, sets: choice.Sets, tolerance: float) -> int:
        """Returns how many rows moved."""
        comm, variables, epsilon = self._comm, subset.variables, self._problem.epsilon
        moves = self._workers.solve(subset.matrix, variables, sets, self._bias, tolerance)
        self._bias, self.rounds, self.steps = moves.bias, self.rounds + 1, self.steps + moves.steps
        rises = np.zeros(len(subset.index))  # of Kβ
        negligible = self._negligible(abs(moves.change).sum())
        subset.cache.add(moves, rises, negligible)
        mine = np.flatnonzero(moves.names % comm.size == comm.rank)
        rows, beta, change = moves.names[mine] // comm.size, moves.beta[mine], moves.change[mine]
        if sets.number > 1:
            penalty = epsilon * (abs(beta) - abs(variables.beta[rows])).sum()
            local = change @ (variables.residual[rows] - moves.bias) - penalty, change @ rises[rows]
            slope, curvature = comm.sum(np.array(local))
            if curvature > 0 and slope < WHOLE_STEP_FROM * curvature:
                length = max(0.0, slope / curvature)
                beta, rises = variables.beta[rows] + length * change, length * rises
        variables.beta[rows] = self.beta[subset.index[rows]] = beta
        variables.residual[:] -= rises
        return len(moves.names)

    def _negligible(self, distance: float) -> float:
        """Return the kernel value under which coefficients whose sizes sum to `distance` are moot.

        It falls as the distances add up, so that all the errors together stay under SKIPPED.
        """
        self._travelled += distance
        horizon = (self._all_costs + self._travelled) ** 2 / self._all_costs
        return SKIPPED * self.tolerance / horizon if self._local else 0.0

    def _shrink(self, subset: Subset, violations: Array, tolerance: float) -> bool:
        """Make headway on the unsettled rows alone, if they are few."""
        # A cache makes rounds on all rows cheaper than the passes that shrinking needs.
        if subset.size <= choice.WHOLE_SET or subset.cache.cached:
            return False
        reachable, unsettled = violations > -OUT_OF_REACH, violations > -smo.SETTLED_BY
        sizes = self._comm.sum(np.array([np.count_nonzero(reachable), np.count_nonzero(unsettled)]))
        aim = smo.SUBSET_GAP * self.gap
        if aim <= 2 * tolerance:
            aim = tolerance
        elif subset is self._all and 3 * sizes[0] <= subset.size:
            return self._descend(subset, reachable, sizes[0], tolerance)
        return 2 * sizes[1] <= subset.size and self._descend(subset, unsettled, sizes[1], aim)

    def _descend(self, subset: Subset, chosen: Array, size: int, tolerance: float) -> bool:
        """Solve `size` chosen rows alone, and update the others. Return whether any round ran."""
        before = self.rounds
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
        return self.rounds > before

    def _subset(
        self, matrix: KernelMatrix, variables: Variables, index: Array, size: int
    ) -> Subset:
        cache_bytes = self._cache_bytes if size > choice.WHOLE_SET else 0
        cache = KernelCache(self._comm, matrix, self._work, cache_bytes)
        return Subset(matrix, variables, index, size, cache)

    def _add_product(
        self, source: KernelMatrix, weights: Array, target: KernelMatrix, sums: Array
    ) -> None:
        negligible = self._negligible(self._comm.sum(abs(weights).sum()))
        given = source, weights, target, sums, negligible
        passes.add_product(self._comm, *given, lambda: self._report(self))

    def _given_up(self) -> bool:
        return max(self.steps, self.rounds * choice.WORKING_SET) > self._most_steps
