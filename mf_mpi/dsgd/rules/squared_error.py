"""The rules that minimise the squared error of ratings."""

import math

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from mf_mpi.data.scale import Scale
from mf_mpi.dsgd import loops
from mf_mpi.dsgd.grid import Grid
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rows import Steps, factors_of, new_rows
from mf_mpi.dsgd.rules.base import Common, Rule
from mf_mpi.dsgd.schedule import Schedule
from mf_mpi.dsgd.step_sizes import adaptive_steps, bias_penalty, constant_steps
from mf_mpi.options import Options


class SquaredError(Rule):
    """r ≈ μ + b_u + b_i + p·q, or without biases p·q alone: svd, sgd and baseline."""

    symmetric = True
    # An error counts up to this many deviations, so that one outlier cannot wreck a row.
    LIMIT = 5.0
    DIVERGED = 4  # times the most that a loss could be without any training
    LEVEL = 3.2  # without biases, the deviations from p·q = 0 up to the mean, as in star ratings
    SHRINKAGES = (0, 1, 3, 10, 30, 100, 1e3, 1e6)
    floor: np.float32 | None = None
    lift: Array | None = None

    def __init__(self, job: Job, problem: Problem, options: Options) -> None:
        super().__init__(job, problem, options)
        scale, trained = problem.scale, problem.trained
        self.sparsity = problem.sparsity
        if trained:
            self.offset = trained.offset
            self.bias_penalties = trained.user_bias_penalty, trained.item_bias_penalty
        else:
            self.offset = scale.mean if options.biased else self._zero()
            if options.adaptive:
                users, items = problem.bias_variances
                self.bias_penalties = bias_penalty(users), bias_penalty(items)
        if options.adaptive:
            self.unit = math.copysign(
                scale.deviation or abs(scale.mean) or 1, scale.mean - self.offset
            )
        elif options.unit_free:
            self.unit = scale.star or abs(scale.mean) or 1
        # Without biases, the factors carry the mean. They start there and decay towards it.
        self._level = (scale.mean - self.offset) / self.unit
        self._centre_row = None
        if self._level and (options.adaptive or self.floor is not None):
            self.centre = math.sqrt(self._level / options.n_factors)
        if self._level and options.adaptive:
            self._centre_row = new_rows(1, options.n_factors)[0]
            factors_of(self._centre_row, options.n_factors)[:] = self.centre
        limit = self.LIMIT if options.adaptive else math.inf
        constants = self.offset - problem.history.origin, 1 / self.unit, limit
        self._constants = tuple(np.array(constants, np.float32))
        self.expect(scale)

    def schedule(self) -> Schedule:
        """A step moves a prediction by a row's squared length, so long rows need short steps."""
        adaptive = self.options.adaptive
        return Schedule(adaptive, overfits=True, stiffness=max(1.0, self._level * adaptive))

    def expect(self, ratings: Scale) -> None:
        untrained = (ratings.deviation**2 + (ratings.mean - self.offset) ** 2) / self.unit**2
        start = self.options.n_factors * self.options.init_std_dev**4
        variance = (self.problem.scale.deviation / self.unit) ** 2
        self.ceiling = self.DIVERGED * (untrained + max(1, start, variance))

    def _zero(self) -> float:
        """The rating that p·q = 0 stands for in a model with no biases."""
        scale = self.problem.scale
        if self.options.adaptive:
            return min(scale.low, scale.mean - self.LEVEL * scale.deviation)
        if self.options.unit_free:  # what 0 is to ratings from 1 to 5
            return scale.low - scale.star
        return 0.0 if self.floor is None else min(0.0, scale.low)

    def steps(self, schedule: Schedule, bias_penalty: float) -> tuple[Steps, Steps]:
        if self.options.adaptive:
            return adaptive_steps(self.options, schedule, self.sparsity, bias_penalty)
        return constant_steps(self.options, schedule)

    def best_shrinkage(self, probe: Grid | None) -> float:
        """Factors that carry the biases escape those biases' penalty, and so overfit weak data."""
        if self._centre_row is None or self.problem.trained:
            return 0.0
        if probe is None:
            return 0.0 if any(self.problem.bias_variances) else self.SHRINKAGES[-1]
        users, items, losses = self.users.copy(), self.items.copy(), [math.inf]
        for shrinkage in self.SHRINKAGES:
            self.shrink(shrinkage)
            losses.append(self.measure(probe))
            self.users[:], self.items[:] = users, items
            if losses[-1] > losses[-2]:
                break
        return self.SHRINKAGES[int(np.argmin(losses[1:]))]

    def loop(self, *common: *Common) -> None:
        offset, per_unit, limit = self._constants
        loops.squared_error(
            *common, offset, per_unit, limit, self._centre_row, self.floor, self.lift
        )


class NonNegative(SquaredError):
    """The same, with each step projected onto p, q ≥ 0."""

    floor = np.float32(0)

    def start(self, user_counts: Array, item_counts: Array) -> None:
        super().start(user_counts, item_counts)
        for rows in (self.users, self.items):
            factors = factors_of(rows, self.options.n_factors)
            np.abs(factors, out=factors)
