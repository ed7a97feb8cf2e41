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
        grid, counts = self.problem.grid, self.problem.item_counts.astype(np.float32)[:, None]
        weighted, sums = self.users * self._weights, new_rows(len(self.y), self.options.n_factors)

        def spread(*cells: Array) -> None:
            cuts = grid.cuts[..., START][cells], grid.cuts[..., END][cells]
            loops.add_rows(sums, weighted, 1, grid.entries, *cuts)

        self.problem.rotation.run(grid.columns, np.arange(grid.blocks), sums, spread)
        self.y += (counts > 0) * (sums - self.PENALTY * self.y) / (counts + self.PENALTY)
        self._renew_lift()
        return loss

    def factors(self) -> Factors:
        factors, count = super().factors(), self.options.n_factors
        assert self.lift is not None
        factors.user_factors += factors_of(self.lift, count) * self.user_unit
        factors.implicit_factors = factors_of(self.y, count) * self.user_unit
        return factors

    def adopt(self, factors: Factors) -> None:
        super().adopt(factors)
        assert factors.implicit_factors is not None
        factors_of(self.y, self.options.n_factors)[:] = factors.implicit_factors / self.user_unit
        self._renew_lift()

    def _renew_lift(self) -> None:
        """Compute z from y, and keep p + z as it was. Local."""
        grid, lift, blocks = self.problem.grid, self.lift, self.problem.history.block_users()
        assert lift is not None

        def renew(row: int) -> None:
            users, cuts = blocks[row], grid.cuts[row]
            self.users[users] += lift[users]
            lift[users] = 0
            loops.add_rows(lift, self.y, 0, grid.entries, cuts[:1, START], cuts[-1:, END])
            lift[users] *= self._weights[users]
            self.users[users] -= lift[users]

        self.job.threads.map(renew, range(len(blocks)))
