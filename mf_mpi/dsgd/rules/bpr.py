"""Bayesian personalised ranking (Rendle et al.)."""

import dataclasses

import numpy as np

from mf_mpi.data.by_user import History
from mf_mpi.dsgd import loops
from mf_mpi.dsgd.grid import Columns, Grid, Probe, build_grid, draw_negatives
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
        problem, history = self.problem, self.problem.history
        columns = Columns.random(history.item_count, history.blocks, problem.seed, epoch)
        negatives = draw_negatives(self.job, history, columns, problem.seed, epoch)
        return build_grid(self.job, history, columns, negatives, problem.held_share, problem.seed)

    def probe(self, validation: History) -> Probe:
        """The other item is one that the user lacks in training too. Collective."""
        marked = dataclasses.replace(validation, values=np.full_like(validation.values, np.nan))
        both = self.problem.history.merged(self.job, marked)
        everything = Columns.from_labels(np.zeros(both.item_count), 1)
        negatives, held = (
            draw_negatives(self.job, both, everything, self.problem.seed, 0),
            np.isnan(both.values),
        )
        return Probe.from_history(both.select(held), negatives[held])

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
