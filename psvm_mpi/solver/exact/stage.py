"""Stage 3 for one cost after another, with its progress and checkpoints."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.storage.checkpoint import Checkpoint, by_row
from lowrank_io.storage.hdf5 import Json, Tree
from psvm_mpi.kernel.definitions import float32_suffices
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.arrangement import arrange
from psvm_mpi.solver.exact.choice import WHOLE_SET
from psvm_mpi.solver.exact.descent import Refinement, Report
from psvm_mpi.solver.plan import Instance
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.solution import Solution, after_refinement

# Where float32 is too rough for the answer, it can still do most of the work, and float64 finishes.
# A draft needs single steps to round well within its own gap, and a working set within the last.
DRAFT_GAP = 10  # times the tolerance
STEP_ROUNDING = 8  # times the largest cost: the weight that `float32_suffices` is asked about


@dataclass
class Start:
    figures: dict[str, Any]  # of stages 1 and 2
    beta: Array  # within its bounds, but perhaps not balanced
    errors: Array  # target − f, which says where to balance it

    def state(self, ids: Array, beta: Array) -> Tree:
        """Return what a checkpoint holds of a later β."""
        return by_row(ids, beta=beta) | {"figures": Json(self.figures)}


class Refiner:
    """All methods are collective."""

    def __init__(self, instance: Instance, start: Start) -> None:
        job = self._job = instance.job
        self._ids, self._plan, self._start = instance.ids, instance.plan, start
        with job.stage("refine"):
            self._arrangement = arrange(instance)
        self._matrix = self._draft_matrix = self._arrangement.matrix
        self._draft: Refinement | None = None  # the last solution, which warms the next
        self._largest_cost = 0.0  # of the rows as given

    def solve(self, problem: Problem, checkpoint: Checkpoint) -> Solution:
        comm, figures, arrangement = self._job.comm, self._start.figures, self._arrangement
        tolerance = self._plan.options.tol
        gaps: list[float] = []
        with self._job.stage("refine", "Refinement") as advance:

            def report(refinement: Refinement) -> None:
                if math.isfinite(refinement.gap):
                    gaps.append(max(refinement.gap, tolerance))
                    done = math.log(gaps[0] / gaps[-1]) / math.log(2 * gaps[0] / tolerance)
                    advance(done, f"round {refinement.rounds}, gap {refinement.gap:.3g}")
                checkpoint.offer(
                    lambda: self._start.state(self._ids, arrangement.back(refinement.beta, problem))
                )

            self._largest_cost = comm.max(problem.cost.max(initial=0))
            arranged = arrangement.problem(problem)
            result = self._started(arranged, report)
            if self._draft_matrix is self._matrix:
                result.run(report)
            else:
                result = self._finished(result, arranged, report)
            report(result)

            beta = arrangement.back(result.beta, problem)
            support, bounded = problem.support(beta, 0.0)
            counts = comm.sum(np.array([support.sum(), bounded.sum()])).tolist()
            bias = result.bias()
            if problem.fill:  # one class's boundary is known to the tolerance; its rows are inliers
                bias += tolerance + max(result.gap, 0.0)
            figures = figures | after_refinement(
                result.converged, *counts, rounds=result.rounds, steps=result.steps,
                gap=max(result.gap, 0.0), objective=result.objective(),
                gaps=gaps[:: 1 + len(gaps) // 256],
            )  # fmt: skip
            return Solution.gather(comm, self._ids, beta, bounded, bias, figures)

    def _started(self, problem: Problem, report: Report) -> Refinement:
        """Return the draft, at a feasible β."""
        if self._draft:
            self._draft.change_cost(problem, report)
            return self._draft
        comm, start = self._job.comm, self._start
        kernel, rows = self._matrix.kernel, self._matrix.rows
        if self._float32_steps(DRAFT_GAP):
            self._draft_matrix = self._matrix.on(kernel.in_precision(rows, np.float32))
        self._draft = self._refinement(self._draft_matrix, problem, self._plan.cache_bytes)
        beta, errors = self._arrangement.summed(start.beta), self._arrangement.forward(start.errors)
        self._draft.move_to(problem.balanced(comm, beta, errors), report)
        return self._draft

    def _finished(self, draft: Refinement, problem: Problem, report: Report) -> Refinement:
        draft.run(report, DRAFT_GAP * draft.tolerance)
        result = self._refinement(self._matrix, problem, 0, self._float32_steps(1))
        result.rounds, result.steps = draft.rounds, draft.steps
        result.move_to(draft.beta, report)
        result.run(report)
        return result

    def _float32_steps(self, gap: float) -> bool:
        """Whether float64 rows can take steps in float32, down to `gap` times the tolerance."""
        comm, kernel, rows = self._job.comm, self._matrix.kernel, self._matrix.rows
        if rows.dtype != np.float64 or not kernel.by_distance or self._plan.rows <= WHOLE_SET:
            return False
        weight = STEP_ROUNDING * self._largest_cost
        return float32_suffices(
            comm, kernel, rows, weight * Options.tol / (gap * self._plan.options.tol)
        )

    def _refinement(
        self, matrix: KernelMatrix, problem: Problem, cache_bytes: int, rough: bool = False
    ) -> Refinement:
        options, local = self._plan.options, self._arrangement.local
        return Refinement(
            self._job.comm,
            matrix,
            problem,
            cache_bytes,
            options.tol,
            local,
            rough,
            options.most_steps,
        )
