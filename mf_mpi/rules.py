"""The update rules. Each names its compiled loop and its steps."""

import dataclasses
import math

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from mf_mpi import loops
from mf_mpi.course import Course
from mf_mpi.factors import Factors
from mf_mpi.grid import END, START, Columns, Grid, Probe, build_grid, draw_negatives
from mf_mpi.history import History
from mf_mpi.options import Options
from mf_mpi.problem import Problem, Scale, sparsity
from mf_mpi.rows import Steps, factors_of, new_rows
from mf_mpi.rule import Common, Rule
from mf_mpi.steps import adaptive_steps, constant_steps


class SquaredError(Rule):
    """r ≈ μ + b_u + b_i + p·q, or without biases p·q alone: svd, sgd and baseline."""

    symmetric = True
    # An error counts up to this many deviations, so that one outlier cannot wreck a row.
    LIMIT = 5.0
    DIVERGED = 4  # times the most that a loss could be without any training
    floor: np.float32 | None = None
    lift: Array | None = None

    def __init__(self, job: Job, problem: Problem, options: Options) -> None:
        super().__init__(job, problem, options)
        scale = problem.scale
        self.sparsity = sparsity(problem.history, problem.item_counts)
        self.offset = scale.mean if options.biased else self.origin()
        if options.adaptive:
            self.unit = math.copysign(
                scale.deviation or abs(scale.mean) or 1, scale.mean - self.offset
            )
        # Without biases, the factors carry the mean. They start there and decay towards it.
        self._level = (scale.mean - self.offset) / self.unit
        self._centre_row = None
        if self._level and (options.adaptive or self.floor is not None):
            self.centre = math.sqrt(self._level / options.n_factors)
        if self._level and options.adaptive:
            self._centre_row = new_rows(1, options.n_factors)[0]
            factors_of(self._centre_row, options.n_factors)[:] = self.centre
        self.expect(scale)

    def course(self) -> Course:
        """A step moves a prediction by a row's squared length, so long rows need short steps."""
        adaptive = self.options.adaptive
        return Course(adaptive, overfits=True, stiffness=max(1.0, self._level * adaptive))

    def expect(self, ratings: Scale) -> None:
        untrained = (ratings.deviation**2 + (ratings.mean - self.offset) ** 2) / self.unit**2
        start = self.options.n_factors * self.options.init_std_dev**4
        variance = (self.problem.scale.deviation / self.unit) ** 2
        self.ceiling = self.DIVERGED * (untrained + max(1, start, variance))

    def origin(self) -> float:
        """The rating that p·q = 0 stands for in a model with no biases."""
        return 0.0

    def steps(self, course: Course) -> tuple[Steps, Steps]:
        if self.options.adaptive:
            return adaptive_steps(self.options, course, self.sparsity)
        return constant_steps(self.options, course)

    def loop(self, *common: *Common) -> None:
        limit = self.LIMIT if self.options.adaptive else math.inf
        offset, per_unit, limit32 = np.array([self.offset, 1 / self.unit, limit], np.float32)
        loops.squared_error(
            *common, offset, per_unit, limit32, self._centre_row, self.floor, self.lift
        )


class NonNegative(SquaredError):
    """The same, with each step projected onto p, q ≥ 0."""

    floor = np.float32(0)

    def origin(self) -> float:
        return min(0.0, self.problem.scale.low)

    def start(self, user_counts: Array, item_counts: Array) -> None:
        super().start(user_counts, item_counts)
        for rows in (self.users, self.items):
            factors = factors_of(rows, self.options.n_factors)
            np.abs(factors, out=factors)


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

    def epoch(self, course: Course) -> float:
        loss = super().epoch(course)
        grid, counts = self.problem.grid, self.problem.item_counts.astype(np.float32)[:, None]
        shares, sums = self.users * self._weights, new_rows(len(self.y), self.options.n_factors)

        def spread(*cells: Array) -> None:
            cuts = grid.cuts[..., START][cells], grid.cuts[..., END][cells]
            loops.add_rows(sums, shares, 1, grid.entries, *cuts)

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


class PairwiseRanking(Rule):
    """BPR: b_i + p·q should be higher for a user's items than for the others.

    The other item comes from the column in hand, so the columns are dealt anew each epoch.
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
        marked = dataclasses.replace(validation, values=np.zeros_like(validation.values))
        both = self.problem.history.merged(self.job, marked)
        everything = Columns.from_labels(np.zeros(both.item_count), 1)
        negatives, held = (
            draw_negatives(self.job, both, everything, self.problem.seed, 0),
            both.values == 0,
        )
        return Probe.from_history(both.select(held), negatives[held])

    def readable(self, loss: float) -> float:
        return loss

    def steps(self, course: Course) -> tuple[Steps, Steps]:
        options = self.options
        if not options.adaptive:
            return constant_steps(options, course)
        steps = Steps(options.lr_all * course.pace, self.SETTLED_RATINGS, options.reg_all)
        return steps, steps if options.biased else Steps(0)

    def loop(self, *common: *Common) -> None:
        loops.pairwise_ranking(*common)


RULES: dict[str, type[Rule]] = {
    "svd": SquaredError,
    "sgd": SquaredError,
    "baseline": SquaredError,
    "nmf": NonNegative,
    "svdpp": ImplicitFactors,
    "bpr": PairwiseRanking,
}
