"""Scoring low-rank solutions on some rows: to choose the factor's rank, and to report."""

from typing import Any

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.solver.low_rank.computed import ComputedFactor
from psvm_mpi.solver.problem import Problem


class Judge:
    """`problem` and G hold the same rows. All methods are collective."""

    def __init__(self, comm: Comm, problem: Problem, G: ComputedFactor) -> None:
        self._comm, self._problem, self._G = comm, problem, G
        self.rows = comm.sum(len(problem.target))

    def score(self, z: Array) -> dict[str, Any]:
        """Return the figure that `evaluate` would, or nothing if there are too few rows."""
        problem, f = self._problem, self._G.expand(z)
        if self.rows < 2:
            return {}
        if problem.two_sided:
            spread = self._mean((problem.target - self._mean(problem.target)) ** 2)
            score = {"r2": 1 - self._mean((problem.target - f) ** 2) / (spread or 1.0)}
        elif problem.fill:
            score = {"outlier_share": self._mean(f < 0)}
        else:
            positive = self._mean(problem.target > 0)
            score = {"accuracy": self._mean((f > 0) == (problem.target > 0))}
            score["majority_accuracy"] = max(positive, 1 - positive)
        return {"rows": self.rows} | score

    def loss(self, z: Array) -> float:
        """Return the hinge or ε-insensitive loss, averaged by the rows' costs."""
        problem = self._problem
        losses = problem.violation(problem.target - self._G.expand(z)).clip(0)
        return self._mean(problem.cost * losses) / (self._mean(problem.cost) or 1.0)

    def _mean(self, values: Array) -> float:
        return self._comm.sum(float(values.sum())) / max(1, self.rows)
