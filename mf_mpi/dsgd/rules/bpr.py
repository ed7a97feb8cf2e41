"""Bayesian personalised ranking (Rendle et al.)."""

import dataclasses

import numpy as np

from lowrank_io.arrays import Array
from mf_mpi.data.by_user import History
from mf_mpi.dsgd import loops
from mf_mpi.dsgd.columns import Columns
from mf_mpi.dsgd.grid import Grid, build_grid, draw_negatives
from mf_mpi.dsgd.rows import Steps
from mf_mpi.dsgd.rules.base import Common, Rule
from mf_mpi.dsgd.schedule import Schedule
from mf_mpi.dsgd.step_sizes import constant_steps


class PairwiseRanking(Rule):
    """BPR: b_i + p·q should be higher for a user's items than for the others.

    The other item comes from the column in hand, so the columns are drawn anew each epoch.
    """

    loss_name = "pair_error"
    SETTLED_RATINGS = 10  # see Steps

    def grid(self, epoch: int) -> Grid:
        problem = self.problem
        columns, negatives = self._draw(problem.history, epoch)
        share, seed = problem.held_share, problem.seed
        return build_grid(self.job, problem.history, columns, negatives, share, seed)

    def probe(self, validation: History) -> Grid:
        """The other item is one that the user lacks in training too. Collective."""
        marked = dataclasses.replace(validation, values=np.full_like(validation.values, np.nan))
        both = self.problem.history.merged(self.job, marked)
        (columns, negatives), held = self._draw(both, 0), np.isnan(both.values)
        return build_grid(
            self.job, both.select(held), columns, negatives[held], 1, self.problem.seed
        )

    def _draw(self, history: History, epoch: int) -> tuple[Columns, Array]:
        """Return columns, and the slot of another item for each rating."""
        comm, seed = history.comm, self.problem.seed
        columns = Columns.random(comm, history.item_count, history.blocks, seed, epoch)
        return columns, draw_negatives(self.job, history, columns, seed, epoch)

    def readable(self, loss: float) -> float:
        return loss

    def steps(self, schedule: Schedule, bias_penalty: float) -> tuple[Steps, Steps]:
        options = self.options
        if not options.adaptive:
            return constant_steps(options, schedule)
        steps = Steps(options.lr_all * schedule.pace, self.SETTLED_RATINGS, options.reg_all)
        return steps, steps if options.biased else Steps(0)

    def loop(self, *common: *Common) -> None:
        loops.pairwise_ranking(*common)
