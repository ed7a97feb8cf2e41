"""Stages 1 and 2 together, with their progress and checkpoints."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.storage.checkpoint import Checkpoint, by_row
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.options import Options
from psvm_mpi.solver.low_rank.icf import Factor
from psvm_mpi.solver.low_rank.interior_point import InteriorPoint, Iterate
from psvm_mpi.solver.low_rank.newton import StoredFactor
from psvm_mpi.solver.problem import Problem

# A sketch solves a sample of at least this many rows, or as many for each pivot, down to this share
# of the objective. Its margins only have to say which rows matter.
SKETCH_ROWS, SKETCH_ROWS_PER_PIVOT, SKETCH_GAP = 2048, 8, 0.1
SKETCH_STREAM, GRAM_STREAM = 1, 6
NOT_SOLVED: dict[str, Any] = {"gaps": []} | dict.fromkeys(
    (
        "rows",
        "iterations",
        "svs_count",
        "bsv_count",
        "surrogate_gap",
        "primal_residual",
        "dual_residual",
    ),
    0,
)


@dataclass
class LowRankSolution:
    z: Array  # (bias, w)
    decisions: Array  # for all local rows
    beta: Array  # for the rows that were solved
    figures: dict[str, Any]


class LowRank:
    """One factor of some rows' kernel, for any number of problems. All methods are collective."""

    def __init__(
        self, job: Job, matrix: KernelMatrix, ids: Array, options: Options, capacity: int
    ) -> None:
        self.job, self.matrix, self.ids, self.options = job, matrix, ids, options
        self.factor = Factor(job, matrix, ids, capacity)

    def grow(self, rank: int, checkpoint: Checkpoint, saved: Tree) -> None:
        """Bring the factor to `rank`, by way of the pivots that an earlier run `saved`."""
        factor, options = self.factor, self.options
        if factor.rank >= rank:
            return
        with self.job.stage("icf", "Factorization") as advance:

            def show() -> None:
                advance(
                    factor.rank / rank, f"rank {factor.rank}, residual trace {factor.trace:.4g}"
                )

            def replayed() -> None:
                show()
                checkpoint.offer(lambda: {"pivots": saved["pivots"]})

            def added() -> None:
                show()
                checkpoint.offer(lambda: {"pivots": factor.pivots})

            factor.replay(saved.get("pivots", factor.pivots)[factor.rank : rank], replayed)
            seed = options.seed if options.pivoting == "random" else None
            factor.grow(rank, options.fact_threshold, seed, added)
        kernel, rows = self.matrix.kernel, self.matrix.rows
        short = factor.rank < rank and factor.trace > options.fact_threshold
        if short and options.rank_ratio > 0 and rows.dtype == np.float32:
            # float32 ran out of digits before either of the user's limits was reached.
            self.matrix = self.matrix.on(kernel.in_precision(rows, np.float64))
            self.factor = Factor(self.job, self.matrix, self.ids, rank)
            self.grow(rank, checkpoint, {})

    def sketch(
        self, problem: Problem, checkpoint: Checkpoint, sampled: float = 1.0
    ) -> LowRankSolution:
        """Solve a sample roughly: half of it from each class, each row standing for many.

        `sampled` is the share of the data that the rows themselves are.
        """
        factor, side = self.factor, (problem.upper > 0).astype(np.intp)
        counts = self.job.comm.sum(np.bincount(side, minlength=2))
        wanted = max(SKETCH_ROWS, SKETCH_ROWS_PER_PIVOT * factor.rank) / np.count_nonzero(counts)
        chance = np.minimum(1, wanted / np.maximum(1, counts))[side]
        rows = np.flatnonzero(uniform(self.ids, self.options.seed, SKETCH_STREAM) < chance)
        G = StoredFactor(self.job, factor.Gt.take(rows, axis=1), factor.diagonal[rows])
        sample = problem.take(rows).scaled(1 / chance[rows])
        method = InteriorPoint(self.job, G, sample, (factor.residual * chance * sampled)[rows])
        solution = self._iterate(method, sample, SKETCH_GAP, checkpoint, keep_iterate=False)
        solution.decisions = StoredFactor(self.job, factor.Gt, factor.diagonal).expand(solution.z)
        return solution

    def solve(
        self,
        problem: Problem,
        checkpoint: Checkpoint,
        saved: Tree,
        gap: float = 0.0,
        ridge: bool = False,
    ) -> LowRankSolution:
        """Solve all rows to the thresholds, or until the gap is that share of the objective.

        With `ridge` the kernel's diagonal is made exact, which gives truer multipliers.
        """
        factor, start = self.factor, None
        if "iterate" in saved and len(saved["z"]) == factor.rank + 1:
            slacks, multipliers = np.moveaxis(saved["iterate"], 0, -1).copy()
            start = Iterate(slacks, multipliers, saved["z"], saved["iterations"])
        draws = uniform(self.ids, self.options.seed, GRAM_STREAM)
        G = StoredFactor(self.job, factor.Gt, factor.diagonal, draws)
        method = InteriorPoint(self.job, G, problem, factor.residual * ridge, start)
        return self._iterate(method, problem, gap, checkpoint, keep_iterate=True)

    def _iterate(
        self,
        method: InteriorPoint,
        problem: Problem,
        gap: float,
        checkpoint: Checkpoint,
        keep_iterate: bool,
    ) -> LowRankSolution:
        options, point, first_gap = self.options, method.point, method.gap
        unit = problem.unit(self.job.comm)

        def reached() -> bool:
            return method.gap < gap * abs(method.objective) or (
                method.gap < unit * options.surrogate_gap_threshold
                and method.primal_residual < unit * options.feasible_threshold
                and method.dual_residual() < options.feasible_threshold
            )

        def state() -> Tree:
            if not keep_iterate:
                return {"pivots": self.factor.pivots}
            iterate = np.moveaxis(np.stack([point.slacks, point.multipliers]), -1, 0)
            return by_row(self.ids, iterate=iterate) | {
                "pivots": self.factor.pivots, "z": point.z, "iterations": point.iterations,
            }  # fmt: skip

        with self.job.stage("ipm", "Interior point") as advance:
            while not (converged := reached()):
                aim = max(unit * options.surrogate_gap_threshold, gap * abs(method.objective))
                spent = point.iterations >= options.max_iterations
                if spent or not method.step(options.mu_factor, aim):
                    break
                done = math.log(first_gap / method.gap) / max(1.0, math.log(first_gap / aim))
                advance(done, f"iteration {point.iterations}, gap {method.gap:.3g}")
                checkpoint.offer(state)
            support, bounded = problem.support(method.beta, unit * options.sv_threshold)
            counts = self.job.comm.sum(np.array([len(support), support.sum(), bounded.sum()]))
            figures = dict(
                zip(("rows", "svs_count", "bsv_count"), counts.tolist(), strict=True)
            ) | {
                "iterations": point.iterations,
                "surrogate_gap": method.gap,
                "primal_residual": method.primal_residual,
                "dual_residual": method.dual_residual(),
                "converged": converged,
                "gaps": method.gaps,
            }
        return LowRankSolution(point.z, method.decisions, method.beta, figures)

    @property
    def complete(self) -> bool:
        """Whether more pivots would add nothing. Local."""
        return self.factor.exhausted or self.factor.trace <= self.options.fact_threshold

    def figures(self, solution: LowRankSolution | None) -> dict[str, Any]:
        """Local."""
        factor = self.factor
        icf = {
            "rank": factor.rank,
            "residual_trace": factor.trace,
            "first_pivots": factor.pivots[:8].tolist(),
            "history": factor.history[:: 1 + len(factor.history) // 256],
        }
        return {"icf": icf, "ipm": solution.figures if solution else NOT_SOLVED}
