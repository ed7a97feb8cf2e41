"""Stage 3 for one cost after another, with its progress and checkpoints."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint, by_row
from lowrank_io.storage.hdf5 import Json
from psvm_mpi.kernel.definitions import float32_suffices
from psvm_mpi.kernel.loops import POLYNOMIAL
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.solver.exact.descent import WHOLE_SET, Refinement, Report
from psvm_mpi.solver.plan import Plan
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.solution import Solution

# Where float32 is too rough for the answer, but by less than this factor, it still does most of the
# work, and float64 finishes.
DRAFT_ERROR = 100


@dataclass
class Start:
    figures: dict[str, Any]  # of stages 1 and 2
    beta: Array  # within its bounds, but perhaps not balanced
    errors: Array  # target − f, which says where to balance it


class Refiner:
    """All methods are collective."""

    def __init__(
        self, job: Job, matrix: KernelMatrix, ids: Array, plan: Plan, start: Start
    ) -> None:
        self._job, self._matrix, self._ids, self._plan, self._start = job, matrix, ids, plan, start
        self._draft: Refinement | None = None  # the last solution, which warms the next
        self._draft_matrix = matrix

    def solve(self, problem: Problem, checkpoint: Checkpoint) -> Solution:
        comm, figures = self._job.comm, self._start.figures
        tolerance = self._plan.options.tol
        gaps: list[float] = []
        with self._job.stage("refine", "Refinement") as advance:

            def report(refinement: Refinement) -> None:
                if math.isfinite(refinement.gap):
                    gaps.append(max(refinement.gap, tolerance))
                    done = math.log(gaps[0] / gaps[-1]) / math.log(2 * gaps[0] / tolerance)
                    advance(done, f"round {refinement.rounds}, gap {refinement.gap:.3g}")
                checkpoint.offer(
                    lambda: by_row(self._ids, beta=refinement.beta) | {"figures": Json(figures)}
                )

            result = draft = self._drafted(problem, report)
            if self._draft_matrix is not self._matrix:
                result = Refinement(comm, self._matrix, problem, 0, tolerance)
                result.rounds, result.steps = draft.rounds, draft.steps
                result.start_from(draft.beta, report)
                result.run(report)
            report(result)

            support, bounded = problem.support(result.beta, 0.0)
            counts = comm.sum(np.array([support.sum(), bounded.sum()])).tolist()
            bias = result.bias()
            if problem.fill:  # one class's boundary is known to the tolerance; its rows are inliers
                bias += tolerance + max(result.gap, 0.0)
            return Solution.gather(comm, self._ids, result.beta, bounded, bias, figures | {
                "exact": result.converged,
                "converged": result.converged,
                "svs_count": counts[0],
                "bsv_count": counts[1],
                "form": "support vectors",
                "refinement": {
                    "rounds": result.rounds,
                    "steps": result.steps,
                    "gap": max(result.gap, 0.0),
                    "objective": result.objective(),
                    "gaps": gaps[:: 1 + len(gaps) // 256],
                },
            })  # fmt: skip

    def _drafted(self, problem: Problem, report: Report) -> Refinement:
        if self._draft:
            self._draft.change_cost(problem)
            self._draft.run(report)
            return self._draft
        comm, start = self._job.comm, self._start
        kernel, rows = self._matrix.kernel, self._matrix.rows
        if rows.dtype == np.float64 and kernel.kind != POLYNOMIAL and self._plan.rows > WHOLE_SET:
            weight = math.sqrt(comm.sum(problem.cost @ problem.cost)) / DRAFT_ERROR
            if float32_suffices(comm, kernel, rows, weight):
                self._draft_matrix = self._matrix.on(kernel.in_precision(rows, np.float32))
        self._draft = Refinement(
            comm, self._draft_matrix, problem, self._plan.cache_bytes, self._plan.options.tol
        )
        self._draft.start_from(problem.balanced(comm, start.beta, start.errors), report)
        self._draft.run(report)
        return self._draft
