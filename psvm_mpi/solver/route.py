"""The three stages, for one set of rows: factor, solve, refine."""

import math

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.kernel.loops import POLYNOMIAL
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.stage import Refiner, Start
from psvm_mpi.solver.low_rank.approximate import solve_approximately
from psvm_mpi.solver.low_rank.stages import LowRank
from psvm_mpi.solver.plan import Plan
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.solution import Solution, pack, unpack

# A row is a likely support vector within this share of the mean distance from the low-rank margin.
LIKELY_WITHIN = 0.25
# Low-rank multipliers are a good start if C × the residual diagonal is under this, and worth a
# solve on all rows if one pass of stage 3 costs this many times rank² multiplications a row.
TRUSTED_RESIDUAL, WORTH_SOLVING = 0.5, 30
START_GAP = 1e-3  # of the objective, at TRUSTED_RESIDUAL; less for a better factor


def solve_path(
    job: Job,
    kernel: Kernel,
    rows: Rows,
    ids: Array,
    problem: Problem,
    costs: list[float],
    options: Options,
    checkpoint: Checkpoint,
) -> list[Solution]:
    """Solve `problem` with its bounds times each of `costs`, on one factor. Collective."""
    solver = _Solver(job, KernelMatrix(kernel, rows, job.threads), ids, options)

    def solve(cost: float) -> Tree:
        return checkpoint.once(
            f"C-{cost}", lambda step: pack([solver.solve(problem.scaled(cost), step)])
        )

    return [unpack(solve(cost))[0] for cost in costs]


class _Solver:
    def __init__(self, job: Job, matrix: KernelMatrix, ids: Array, options: Options) -> None:
        self._job, self._matrix, self._ids = job, matrix, ids
        rows = matrix.rows
        count, size = job.comm.sum(np.array([len(rows), rows.nbytes]))
        self._plan = plan = Plan(
            options, int(count), rows.width, job.comm.max(len(rows)), size / max(1, count),
            rows.dtype.itemsize, job.memory,
        )  # fmt: skip
        rank = plan.starting_rank(refining=options.refine != "off")
        job.require_memory(
            plan.need(rank) + (plan.cache_bytes if options.cache_size > 0 else 0),
            f"Training on {count:,} rows at rank {rank:,}",
            "Use more ranks on more nodes, or lower --rank-ratio or --cache-size.",
        )
        self._work = matrix.work(job.comm)
        always_refined = plan.refines(plan.rows, self._work)
        self._capacity = rank if always_refined else plan.largest_rank
        self._refiner: Refiner | None = None

    def solve(self, problem: Problem, checkpoint: Checkpoint) -> Solution:
        """A problem after the first must differ from it only by a factor on all bounds."""
        if not self._refiner:
            # A factor that grew for one cost would change the next one's model.
            options = self._plan.options
            self._low_rank = LowRank(self._job, self._matrix, self._ids, options, self._capacity)
            saved = checkpoint.saved_rows(self._ids)
            if (start := self._start(problem, checkpoint, saved)) is None:
                return solve_approximately(self._low_rank, self._plan, problem, checkpoint, saved)
            self._refiner = Refiner(self._job, self._matrix, self._ids, self._plan, start)
        return self._refiner.solve(problem, checkpoint)

    def _start(self, problem: Problem, checkpoint: Checkpoint, saved: Tree) -> Start | None:
        """Run stages 1 and 2 as far as refinement gains from them; None if there is to be none."""
        comm, low_rank, plan = self._job.comm, self._low_rank, self._plan
        zero = np.zeros(len(self._ids))
        if "beta" in saved:
            return Start(saved["figures"], saved["beta"], problem.target)
        room = comm.sum(np.array([problem.upper.sum(), problem.lower.sum()]))
        if not room[0] or not (room[1] or 0 < problem.fill < 1):  # only one β is feasible
            return Start(low_rank.figures(None), zero, problem.target)
        if plan.options.refine == "off":
            return None

        low_rank.grow(plan.starting_rank(refining=True), checkpoint, saved)
        solution = low_rank.sketch(problem, checkpoint)
        errors = problem.target - solution.decisions
        violation = problem.violation(errors)
        support_vectors = comm.sum(np.count_nonzero(violation > 0))
        if not plan.refines(support_vectors, self._work):
            return None

        roughness = comm.sum(problem.cost @ low_rank.factor.residual) / plan.rows / TRUSTED_RESIDUAL
        slow = support_vectors * self._work > WORTH_SOLVING * low_rank.factor.rank**2
        if roughness >= 1 or not (slow or self._matrix.kernel.kind == POLYNOMIAL):
            likely = violation > -LIKELY_WITHIN * comm.sum(abs(violation).sum()) / plan.rows
            return Start(low_rank.figures(solution), zero, errors, likely)
        gap = START_GAP * max(roughness, 1e-4)
        solution = low_rank.solve(problem, checkpoint, saved, gap, ridge=True)
        errors = problem.target - solution.decisions
        beta = self._rounded(problem, solution.beta, errors, 1.5 * math.sqrt(gap))
        return Start(low_rank.figures(solution), beta, errors)

    def _rounded(self, problem: Problem, beta: Array, errors: Array, share: float) -> Array:
        """Move each β that is within `share` of zero or of its bound there."""
        size, cost = abs(beta), problem.cost
        # Where no β comes near its bound, small is measured against the largest.
        largest = self._job.comm.max(size.max(initial=0))
        inside = problem.violation(errors) < -self._plan.options.tol
        unit = np.where(inside, cost, np.minimum(cost, largest))
        beta = np.where(size > (1 - share) * cost, np.sign(beta) * cost, beta)
        return beta * (size > share * unit)
