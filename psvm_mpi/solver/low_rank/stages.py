"""Stages 1 and 2 as the PSVM paper has them: H stored for all rows, and solved to thresholds."""

import math

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.storage.checkpoint import by_row
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.solver.low_rank.icf import Factor
from psvm_mpi.solver.low_rank.interior_point import InteriorPoint, Iterate
from psvm_mpi.solver.low_rank.samples import GRAM_STREAM
from psvm_mpi.solver.low_rank.stored import StoredFactor
from psvm_mpi.solver.plan import Instance
from psvm_mpi.solver.solution import LowRankSolution


class Stages:
    """All methods are collective."""

    def __init__(self, instance: Instance, p: int, precise: bool = False) -> None:
        """Factor, with at most p pivots."""
        job, matrix, ids, plan = instance.job, instance.matrix, instance.ids, instance.plan
        plan.require(job, p, stored=True)
        self._job, self._ids, self._options, self._problem = (
            job,
            ids,
            plan.options,
            instance.problem,
        )
        self._checkpoint, self._saved = instance.checkpoint, instance.checkpoint.saved_rows(ids)
        self.factor = self._factor(matrix, p, self._saved.get("pivots", ids[:0]), precise)
        short = self.factor.rank < p and self.factor.trace > plan.options.fact_threshold
        if short and plan.options.rank_ratio > 0 and matrix.rows.dtype == np.float32:
            # float32 ran out of digits before either of the user's limits was reached.
            matrix = matrix.on(matrix.kernel.in_precision(matrix.rows, np.float64))
            self.factor = self._factor(matrix, p, ids[:0], precise)

    def solve(self, gap: float = 0.0, ridge: Array | float = 0.0) -> LowRankSolution:
        """Solve to the thresholds, or until the gap is that share of the objective.

        `ridge` times the residual is added to the diagonal. At 1, the multipliers are truer.
        """
        job, factor, options, saved = self._job, self.factor, self._options, self._saved
        problem, start, unit = self._problem, None, self._problem.unit(job.comm)
        if "iterate" in saved and len(saved["z"]) == factor.rank + 1:
            slacks, multipliers = np.moveaxis(saved["iterate"], 0, -1).copy()
            start = Iterate(slacks, multipliers, saved["z"], saved["iterations"])
        draws = uniform(self._ids, options.seed, GRAM_STREAM)
        G = StoredFactor(job, factor.Gt, factor.diagonal, draws)
        method = InteriorPoint(job, G, problem, factor.residual * ridge, start)
        point, first_gap = method.point, method.gap

        def reached() -> bool:
            return method.gap < gap * abs(method.objective) or (
                method.gap < unit * options.surrogate_gap_threshold
                and method.primal_residual < unit * options.feasible_threshold
                and method.dual_residual() < options.feasible_threshold
            )

        def state() -> Tree:
            iterate = np.moveaxis(np.stack([point.slacks, point.multipliers]), -1, 0)
            return by_row(self._ids, iterate=iterate) | {
                "pivots": factor.pivots, "z": point.z, "iterations": point.iterations,
            }  # fmt: skip

        with job.stage("ipm", "Interior point") as advance:
            while not (converged := reached()):
                aim = max(unit * options.surrogate_gap_threshold, gap * abs(method.objective))
                spent = point.iterations >= options.max_iterations
                if spent or not method.step(options.mu_factor, aim):
                    break
                done = math.log(first_gap / method.gap) / max(1.0, math.log(first_gap / aim))
                advance(done, f"iteration {point.iterations}, gap {method.gap:.3g}")
                self._checkpoint.offer(state)
            support, bounded = problem.support(method.beta, unit * options.sv_threshold)
            counts = job.comm.sum(np.array([len(support), support.sum(), bounded.sum()])).tolist()
            figures = {
                "icf": {
                    "rank": factor.rank,
                    "residual_trace": factor.trace,
                    "first_pivots": factor.pivots[:8].tolist(),
                    "history": factor.history[:: 1 + len(factor.history) // 256],
                },
                "ipm": {
                    "rows": counts[0],
                    "iterations": point.iterations,
                    "svs_count": counts[1],
                    "bsv_count": counts[2],
                    "surrogate_gap": method.gap,
                    "primal_residual": method.primal_residual,
                    "dual_residual": method.dual_residual(),
                    "converged": converged,
                    "gaps": method.gaps,
                },
            }
        complete = factor.exhausted or factor.trace <= options.fact_threshold
        errors = problem.target - method.decisions
        return LowRankSolution(
            factor.basis(), point.z, errors, method.beta, complete, figures, factor.residual
        )

    def _factor(self, matrix: KernelMatrix, p: int, earlier: Array, precise: bool) -> Factor:
        """Factor by way of the pivots that an `earlier` run saved."""
        factor, options = Factor(self._job, matrix, self._ids, p, precise), self._options
        with self._job.stage("icf", "Factorization") as advance:

            def after_round() -> None:
                advance(factor.rank / p, f"rank {factor.rank}, residual trace {factor.trace:.4g}")
                self._checkpoint.offer(lambda: {"pivots": max(earlier, factor.pivots, key=len)})

            factor.replay(earlier, after_round)
            seed = options.seed if options.pivoting == "random" else None
            factor.grow(p, options.fact_threshold, seed, after_round)
        return factor
