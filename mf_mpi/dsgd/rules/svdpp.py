"""SVD++ (Koren)."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from mf_mpi.dsgd import loops
from mf_mpi.dsgd.grid import END, START
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rows import factors_of, new_rows
from mf_mpi.dsgd.rules.squared_error import SquaredError
from mf_mpi.dsgd.schedule import Schedule
from mf_mpi.model.factors import Factors
from mf_mpi.options import Options


class ImplicitFactors(SquaredError):
    """SVD++: r ≈ μ + b_u + b_i + (p + z)·q, where z = Σ y_j / √n over the user's n items.

    z stands still during an epoch. Afterwards each y_j takes over what its users' p have in common,
    and each p gives up what its z gains, so that no prediction changes, only the penalty:

        y_j ← y_j + (Σ_u p_u / √n_u − PENALTY · y_j) / (n_j + PENALTY)
    """

    symmetric = False
    PENALTY = 1.0  # on y, against 1 on each p; a tenth or ten times as much changes little

    def __init__(self, job: Job, problem: Problem, options: Options) -> None:
        super().__init__(job, problem, options)
        self.lift = self.state["user_lift"] = new_rows(len(self.users), options.n_factors)
        self.y = self.state["implicit"] = new_rows(len(self.items), options.n_factors)
        counts = np.maximum(1, problem.history.user_counts())
        self._weights = (counts**-0.5).astype(np.float32)[:, None]

    def epoch(self, schedule: Schedule) -> float:
        loss = super().epoch(schedule)
        counts = self.problem.item_counts.astype(np.float32)[:, None]
        sums = new_rows(len(self.y), self.options.n_factors)
        self._add(self.users * self._weights, sums, to_items=True)
        self.y += (counts > 0) * (sums - self.PENALTY * self.y) / (counts + self.PENALTY)
        self._renew_lift()
        return loss

    def factors(self) -> Factors:
        assert self.lift is not None
        self.users += self.lift
        factors, y = super().factors(), factors_of(self.y, self.options.n_factors)
        factors.implicit_factors = self.problem.columns.to_codes(y * self.user_unit)
        return factors

    def adopt(self, factors: Factors) -> None:
        super().adopt(factors)
        assert factors.implicit_factors is not None
        y = self.problem.columns.from_codes(factors.implicit_factors)
        factors_of(self.y, self.options.n_factors)[:] = y / self.user_unit
        self._renew_lift()

    def _renew_lift(self) -> None:
        """Compute z from y, and keep p + z as it was."""
        assert self.lift is not None
        self.users += self.lift
        self.lift[:] = 0
        self._add(self.lift, self.y, to_items=False)
        self.lift *= self._weights
        self.users -= self.lift

    def _add(self, users: Array, items: Array, to_items: bool) -> None:
        """For each rating, add its item's row to its user's, or the reverse."""
        grid = self.problem.grid

        def work(rows: Array, columns: Array, held: Array, shifts: Array) -> None:
            cuts = grid.cuts[rows, columns, START], grid.cuts[rows, columns, END]
            loops.add_rows(users, held, grid.entries, *cuts, shifts, to_items)

        self.problem.rotation.run(grid.columns, np.arange(grid.blocks), items, work, to_items)
