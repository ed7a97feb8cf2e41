"""The three stages, for one set of rows: factor, solve, refine."""

import math
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.store import Json, Tree
from psvm_mpi.approximate import solve_approximately
from psvm_mpi.bookmark import Bookmark, by_row
from psvm_mpi.kernel_loops import POLYNOMIAL
from psvm_mpi.kernel_matrix import KernelMatrix
from psvm_mpi.kernels import Kernel
from psvm_mpi.low_rank import LowRank
from psvm_mpi.options import Options
from psvm_mpi.plan import Plan
from psvm_mpi.problem import Problem
from psvm_mpi.refinement import TOLERANCE, Refinement
from psvm_mpi.rows import Rows
from psvm_mpi.solution import Solution, pack, unpack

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
    mark: Bookmark,
) -> list[Solution]:
    """Solve `problem` with its bounds times each of `costs`, on one factor. Collective."""
    solver = _Solver(job, KernelMatrix(kernel, rows, job.threads), ids, options)

    def solve(cost: float) -> Tree:
        return mark.once(f"C-{cost}", lambda step: pack([solver.solve(problem, cost, step)]))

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
        capacity = rank if always_refined else plan.largest_rank
        self._low_rank = LowRank(job, matrix, ids, options, capacity)
        self._last: tuple[Refinement, float, dict[str, Any]] | None = None

    def solve(self, base: Problem, cost: float, mark: Bookmark) -> Solution:
        job, low_rank, plan = self._job, self._low_rank, self._plan
        problem, saved = base.scaled(cost), mark.saved(self._ids)
        if self._last:
            refinement, last_cost, figures = self._last
            refinement.change_cost(problem, cost / last_cost)
            return self._refine(refinement, problem, cost, figures, mark)
        start = saved.get("beta")
        if start is not None:
            return self._refine(self._new(problem), problem, cost, saved["figures"], mark, start)
        if plan.options.refine == "off":
            return self._approximate(problem, mark, saved)

        low_rank.grow(plan.starting_rank(refining=True), mark, saved)
        room = job.comm.sum(np.array([problem.upper.sum(), problem.lower.sum()]))
        if not room[0] or not (room[1] or 0 < problem.fill < 1):  # only one β is feasible
            return self._refine(self._new(problem), problem, cost, low_rank.figures(None), mark)
        solution = low_rank.sketch(problem, mark)
        prices = problem.target - solution.decisions
        violation = problem.violation(prices)
        support_vectors = job.comm.sum(np.count_nonzero(violation > 0))
        if not plan.refines(support_vectors, self._work):
            return self._approximate(problem, mark, saved)

        likely = None
        doubt = job.comm.sum(problem.cost @ low_rank.factor.residual) / plan.rows / TRUSTED_RESIDUAL
        slow = support_vectors * self._work > WORTH_SOLVING * low_rank.factor.rank**2
        if doubt < 1 and (slow or self._matrix.kernel.kind == POLYNOMIAL):
            gap = START_GAP * max(doubt, 1e-4)
            solution = low_rank.solve(problem, mark, saved, gap, ridge=True)
            start = self._rounded(problem, solution.beta, 1.5 * math.sqrt(gap))
            prices = problem.target - solution.decisions
        else:
            scale = job.comm.sum(abs(violation).sum()) / plan.rows
            likely = violation > -LIKELY_WITHIN * scale
        figures = low_rank.figures(solution)
        return self._refine(self._new(problem), problem, cost, figures, mark, start, prices, likely)

    def _approximate(self, problem: Problem, mark: Bookmark, saved: Tree) -> Solution:
        return solve_approximately(self._low_rank, self._plan, problem, mark, saved)

    def _new(self, problem: Problem) -> Refinement:
        return Refinement(self._job.comm, self._matrix, problem, self._plan.cache_bytes)

    def _rounded(self, problem: Problem, beta: Array, share: float) -> Array:
        """Move each β that is within `share` of zero or of its bound there."""
        size, cost = abs(beta), problem.cost
        largest = self._job.comm.max(size.max(initial=0))
        beta = np.where(size > (1 - share) * cost, np.sign(beta) * cost, beta)
        return beta * (size > share * np.minimum(cost, largest))

    def _refine(
        self,
        refinement: Refinement,
        problem: Problem,
        cost: float,
        figures: dict[str, Any],
        mark: Bookmark,
        start: Array | None = None,
        prices: Array | None = None,
        likely: Array | None = None,
    ) -> Solution:
        comm, beta = self._job.comm, refinement.beta
        gaps: list[float] = []
        with self._job.stage("refine", "refinement") as advance:

            def on_progress() -> None:
                gap = min(max(refinement.gap, TOLERANCE), 1e3)
                if len(gaps) <= refinement.rounds and math.isfinite(refinement.gap):
                    gaps.append(gap)
                done = math.log(max([*gaps[:1], gap]) / gap) / math.log(2 / TOLERANCE)
                advance(done, f"round {refinement.rounds}, gap {refinement.gap:.3g}")
                mark.offer(lambda: by_row(self._ids, beta=beta) | {"figures": Json(figures)})

            refinement.on_progress = on_progress
            if not self._last:
                start = 0 * beta if start is None else start
                prices = problem.target if prices is None else prices
                refinement.start_from(problem.balanced(comm, start, prices))
            refinement.run(likely)
            on_progress()

            self._last = refinement, cost, figures
            support, bounded = problem.support(beta, 0.0)
            counts = comm.sum(np.array([support.sum(), bounded.sum()])).tolist()
            return Solution.gather(comm, self._ids, beta, bounded, refinement.bias(), figures | {
                "exact": refinement.converged,
                "converged": refinement.converged,
                "svs_count": counts[0],
                "bsv_count": counts[1],
                "form": "support vectors",
                "refinement": {
                    "rounds": refinement.rounds,
                    "steps": refinement.steps,
                    "gap": max(refinement.gap, 0.0),
                    "objective": refinement.objective(),
                    "gaps": gaps[:: 1 + len(gaps) // 256],
                },
            })  # fmt: skip
