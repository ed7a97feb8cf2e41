"""Stages 1 and 2 on many rows: the factor and a sample of the rows grow together.

Each trial doubles the factor's rank, solves a sample from the last trial's solution, and asks
held-out rows whether the new pivots helped. Only the last solve passes over all rows.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.solver.low_rank.barrier import Barrier, Point, first_point
from psvm_mpi.solver.low_rank.computed import ComputedFactor
from psvm_mpi.solver.low_rank.icf import Basis, Factor, find
from psvm_mpi.solver.low_rank.judge import Judge
from psvm_mpi.solver.low_rank.samples import GRAM_STREAM, Sampler
from psvm_mpi.solver.plan import Instance
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.solution import LowRankSolution

# Of the objective. The objective itself is about ten times nearer its optimum, and on noisy rows
# a narrower gap is no more accurate.
GAP = 0.04
TRIAL_ROWS_PER_PIVOT = 96
LEAST_GAIN = 0.003  # of the loss, for new pivots to have helped
PATIENT_DOUBLINGS = 2  # the first trials are cheap and noisy, so it takes two to end the growth
LONGEST_JUMP = 16  # from a sample to this many times its rows, without a sample between


@dataclass
class Trial:
    """The same on all ranks."""

    pivots: Array = field(default_factory=lambda: np.empty(0, np.int64))
    rows: float = 0
    z: Array = field(default_factory=lambda: np.empty(0))
    mu: float = 0.0
    unexplained: float = 1.0  # the share of the kernel's trace that the factor lacks
    history: list[Any] = field(default_factory=list)  # (p, estimated residual trace)
    complete: bool = False  # more pivots would add nothing
    helped: bool = True  # the later half of the pivots did
    score: dict[str, Any] = field(default_factory=dict)


class Growth:
    """All methods are collective."""

    def __init__(self, instance: Instance) -> None:
        job, ids, problem = instance.job, instance.ids, instance.problem
        self._job, self._matrix, self._ids, self._problem = job, instance.matrix, ids, problem
        self._plan, self._options = instance.plan, instance.plan.options
        self._checkpoint = instance.checkpoint
        self._sampler = Sampler(instance)
        self._held = self._sampler.held_out()
        self._basis: Basis | None = None
        self.last = Trial()

    def grow(self, largest: int, while_it_helps: bool) -> int:
        """Run the trials that lead to the `largest` rank, or to one that is enough; return it."""
        if not while_it_helps:
            self._plan.require(self._job, largest, self._plan.stores(largest))
        p, helped = self._plan.first_rank, True
        while p < largest:
            patient = helped and p < self._plan.first_rank * 2**PATIENT_DOUBLINGS
            helped = self.trial(p).helped
            if while_it_helps and (self.last.complete or not (helped or patient)):
                return p
            if self.last.complete:
                break
            p *= 2
        return largest

    def trial(self, p: int, rows: float = 0) -> Trial:
        """Solve a sample with p pivots, unless the last trial did."""
        rows = rows or TRIAL_ROWS_PER_PIVOT * p

        def work(part: Checkpoint) -> Tree:
            index, chances = self._sampler.draw(rows)
            index, chances = index[~self._held[index]], chances[~self._held[index]]
            problem = self._problem.take(index).scaled(1 / chances)
            trial, basis, method = self._solve(part, p, index, problem, GAP)
            with self._job.stage("ipm"):
                held_out = self._held_out(basis)
                trial.rows, trial.score = rows, held_out.score(trial.z)
                trial.helped = self._helped(
                    method, Judge(self._job.comm, problem, method.G), held_out
                )
            return vars(trial)

        if self.last.rows < rows:
            self.last = Trial(**self._checkpoint.once(f"rank-{p}-rows-{rows}", work))
            for name in self.last.score.keys() - {"rows"}:
                score = f"{name} {self.last.score[name]:.4f}"
                self._job.progress.note(f"rank {len(self.last.pivots)}: held-out {score}")
        return self.last

    def solve(self, p: int, gap: float = GAP, scored: bool = True) -> LowRankSolution:
        """Solve all rows with p pivots, until the gap is that share of the objective."""
        self.trial(min(p, self._plan.first_rank))
        while LONGEST_JUMP * self.last.rows < self._plan.rows:
            self.trial(p, 4 * self.last.rows)
        self._held &= scored
        comm, problem = self._job.comm, self._problem
        trial, basis, method = self._solve(self._checkpoint.part("all"), p, None, problem, gap)
        point = method.point
        support, bounded = problem.support(method.beta, 0.0)
        counts = comm.sum(np.array([support.sum(), bounded.sum()])).tolist()
        figures = {
            "icf": {
                "rank": len(basis.pivots),
                "residual_trace": trial.history[-1][1],
                "first_pivots": basis.pivots[:8].tolist(),
                "history": trial.history,
            },
            "ipm": {
                "rows": self._plan.rows,
                "iterations": point.steps,
                "svs_count": counts[0],
                "bsv_count": counts[1],
                "surrogate_gap": float(method.gap),
                "primal_residual": abs(comm.sum(float(method.beta.sum())) - problem.total(comm)),
                "dual_residual": float(np.linalg.norm(point.gradient[1:])),
                "converged": bool(method.converged),
                "gaps": point.gaps.tolist(),
            },
        }
        if scored:
            unseen = point.unseen_z if point.unseen_steps else point.z
            figures["held_out"] = self._held_out(basis).score(unseen)
        return LowRankSolution(basis, point.z, method.errors, method.beta, trial.complete, figures)

    def _solve(
        self, part: Checkpoint, p: int, index: Array | None, problem: Problem, gap: float
    ) -> tuple[Trial, Basis, Barrier]:
        """Factor, and solve the rows `index`, or with None all rows, from the last trial."""
        job, saved, method = self._job, part.saved_rows(self._ids), None

        def pause() -> None:
            part.offer(lambda: vars(method.point) if method else saved)

        whole = index is None
        with job.stage("icf", "Factorization" if whole else "") as advance:
            trial, basis = self._factor(p, advance, pause)
        with job.stage("ipm", "Interior point" if whole else "") as advance:
            ids, matrix, held = self._ids, self._matrix, self._held
            if index is not None:
                ids, matrix, held = ids[index], self._rows(index), held[index]
            G = ComputedFactor(job, matrix, basis, pause)
            if saved:
                point = Point(**saved)
            elif trial.mu:
                point = Point(np.append(trial.z, np.zeros(len(G)))[: len(G)], trial.mu)
            else:
                point = first_point(job, G, problem)
            draws = uniform(ids, self._options.seed, GRAM_STREAM).astype(np.float32)
            method = Barrier(job, G, problem, held, draws, trial.unexplained, gap, point)
            while not method.converged and method.point.steps < self._options.max_iterations:
                method.step()
                steps = method.point.steps
                advance(steps / (steps + 2), f"iteration {steps}, gap {method.gap:.3g}")
                pause()
        trial.z, trial.mu = method.point.z, method.point.mu
        return trial, basis, method

    def _factor(
        self, p: int, advance: Callable[[float, str], None], pause: Callable[[], None]
    ) -> tuple[Trial, Basis]:
        """Add pivots to the last trial's, from a pool of candidates."""
        job, last, options = self._job, self.last, self._options
        if self._basis and (last.complete or len(last.pivots) == p):
            return dataclasses.replace(last), self._basis
        self._plan.require(job, p, stored=False)
        pool = np.union1d(
            self._sampler.draw(self._plan.pool(p))[0], find(self._ids, last.pivots)[1]
        )
        factor = Factor(job, self._rows(pool), self._ids[pool], p, precise=True)
        size, rows, whole = job.comm.sum(len(pool)), self._plan.rows, factor.trace

        def after_round() -> None:
            advance(factor.rank / p, f"rank {factor.rank}")
            pause()

        factor.replay(last.pivots, after_round)
        if not last.complete:
            seed = options.seed if options.pivoting == "random" else None
            factor.grow(p, options.fact_threshold * size / rows, seed, after_round)
        self._basis = factor.basis(self._matrix.rows.dtype)
        trace = factor.trace * (rows - factor.rank) / max(1, size - factor.rank)
        history = last.history or [(0, whole * rows / size)]
        if history[-1][0] < factor.rank:
            history = [*history, (factor.rank, trace)]
        return dataclasses.replace(
            last, pivots=factor.pivots, history=history, complete=factor.rank < p,
            unexplained=history[-1][1] / (history[0][1] or math.inf),
        ), self._basis  # fmt: skip

    def _helped(self, method: Barrier, seen: Judge, held_out: Judge) -> bool:
        """Whether the later half of the pivots would lower the loss of a fit to all rows."""
        z = method.point.z
        without = method.system.restricted(z, (len(z) + 1) // 2)
        # Fitting noise adds as much to the sample's gain as it takes from the held-out rows'. A fit
        # to all rows does less of it, in proportion.
        unsampled = 1 - (seen.rows + held_out.rows) / self._plan.rows
        weight = unsampled / 2 if held_out.rows else 1.0
        loss, loss_without = (
            weight * seen.loss(point) + (1 - weight) * held_out.loss(point)
            for point in (z, without)
        )
        gain, problem = loss_without - loss, self._problem
        if problem.fill:  # a higher bias alone would lower one class's loss: judge its objective
            penalty = (without[1:] @ without[1:] - z[1:] @ z[1:]) / 2
            gain += problem.fill * (without[0] - z[0] + penalty / problem.total(self._job.comm))
        return bool(gain > LEAST_GAIN * loss)

    def _held_out(self, basis: Basis) -> Judge:
        held = np.flatnonzero(self._held)
        G = ComputedFactor(self._job, self._rows(held), basis, lambda: None)
        return Judge(self._job.comm, self._problem.take(held), G)

    def _rows(self, index: Array) -> KernelMatrix:
        return self._matrix.on(self._matrix.rows.take(index))
