"""The update rules. Each says how rows start, what an epoch does to them, and what they mean."""

import math
from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.keyed_random import hashed
from mf_mpi import loops
from mf_mpi.course import Course
from mf_mpi.factors import Factors
from mf_mpi.grid import END, HELD, START, Columns, Grid, Probe, build_grid, draw_negatives
from mf_mpi.history import History
from mf_mpi.loops import BIAS, LANES
from mf_mpi.options import Options
from mf_mpi.problem import Problem, Scale, sparsity
from mf_mpi.rows import Steps, factors_of, new_rows, randomize, set_steps
from mf_mpi.steps import adaptive_steps, constant_steps
from mf_mpi.streams import Stream

# The arguments of every compiled loop; see mf_mpi.loops.
Common: TypeAlias = tuple[Array, Array, Array, Array, Array, Array, bool, tuple[int, ...]]

FEW_RATINGS = 25  # a row with so many starts at half the length


class Rule(ABC):
    """Methods that run an epoch or return a loss are collective."""

    symmetric = False  # whether users and items can change places
    loss_name = "rmse"
    offset, unit = 0.0, 1.0  # the loops learn (rating − offset) / unit
    centre = 0.0  # where the factors start
    sparsity = 0.0  # see adaptive_steps
    ceiling = math.inf  # a loss above this is divergence

    def __init__(self, job: Job, problem: Problem, options: Options) -> None:
        self.job, self.problem, self.options = job, problem, options
        self.users = new_rows(len(problem.user_counts), options.n_factors)
        self.items = new_rows(len(problem.item_counts), options.n_factors)
        # All that training changes. An array named user… has this rank's users; others all items.
        self.state = {"users": self.users, "items": self.items}

    @abstractmethod
    def loop(self, *common: *Common) -> None:
        """Call the compiled loop with the arguments that all have, and its own. Local."""

    @abstractmethod
    def steps(self, course: Course) -> tuple[Steps, Steps]:
        """Return the next epoch's steps, of the factors and of the biases."""

    def course(self) -> Course:
        return Course(anneals=self.options.adaptive, overfits=False)

    def expect(self, ratings: Scale) -> None:  # noqa: B027
        """Set the ceiling for ratings of this scale."""

    def grid(self, epoch: int) -> Grid:
        return self.problem.grid

    def probe(self, validation: History) -> Probe:
        return Probe.from_history(validation, validation.values)

    def readable(self, loss: float) -> float:
        """Turn a mean loss into the figure that `loss_name` names."""
        return abs(self.unit) * math.sqrt(loss)

    def start(self, user_counts: Array, item_counts: Array) -> None:
        """Draw the first factors of the rows that have a count. Local."""
        problem, options = self.problem, self.options
        for rows, counts, first, stream in (
            (self.users, user_counts, problem.history.users.start, Stream.USER_START),
            (self.items, item_counts, 0, Stream.ITEM_START),
        ):
            # In a row with few ratings, the draw would stay as noise.
            shares = counts / (counts + FEW_RATINGS) if options.adaptive else counts > 0
            key = hashed(0, problem.seed, stream)[0]
            randomize(
                rows, options.n_factors, first, self.centre, options.init_std_dev * shares, key
            )

    def epoch(self, course: Course) -> float:
        """Learn from each rating once, and return their mean loss."""
        problem, grid, steps = self.problem, self.grid(course.epoch), self.steps(course)
        set_steps(self.users, problem.user_counts, *steps)
        set_steps(self.items, problem.item_counts, *steps)
        starts, stops = grid.cuts[..., START], grid.cuts[..., HELD if course.searching else END]
        losses = np.zeros(starts.shape)

        def work(*cells: Array) -> None:
            losses[cells] = self._run(grid.entries, starts[cells], stops[cells], True)

        order = hashed(np.arange(grid.blocks), problem.seed, Stream.ORDER, course.epoch).argsort()
        problem.rotation.run(grid.columns, order, self.items, work)
        return self._mean(losses.sum(axis=1), (stops - starts).sum(axis=1))

    def measure(self, probe: Probe) -> float:
        starts, stops = probe.starts[:-1], probe.starts[1:]
        return self._mean(self._run(probe.entries, starts, stops, False), stops - starts)

    def bounded(self) -> bool:
        """Whether the rows are small enough for every product to be finite. Local."""
        with np.errstate(all="ignore"):
            return all(np.isfinite(np.vdot(rows, rows)) for rows in self.state.values())

    def factors(self) -> Factors:
        """Return the rows in the ratings' own units. Local."""
        count, root = self.options.n_factors, math.sqrt(abs(self.unit))
        return Factors(
            self.offset,
            factors_of(self.users, count) * (self.unit / root),
            self.users[:, BIAS] * self.unit,
            factors_of(self.items, count) * root,
            self.items[:, BIAS] * self.unit,
            sparsity=self.sparsity,
        )

    def adopt(self, factors: Factors) -> None:
        """The reverse of `factors`. Local."""
        count, root = self.options.n_factors, math.sqrt(abs(self.unit))
        factors_of(self.users, count)[:] = factors.user_factors * (root / self.unit)
        factors_of(self.items, count)[:] = factors.item_factors / root
        self.users[:, BIAS] = factors.user_bias / self.unit
        self.items[:, BIAS] = factors.item_bias / self.unit
        self.sparsity = factors.sparsity

    def _run(self, entries: Array, starts: Array, stops: Array, learn: bool) -> Array:
        losses, shape = np.empty(len(starts)), (0,) * (self.items.shape[1] // LANES)
        self.loop(self.users, self.items, entries, starts, stops, losses, learn, shape)
        return losses

    def _mean(self, losses: Array, counts: Array) -> float:
        total, count = self.problem.history.sum_blocks(np.stack([losses, counts], axis=1))
        return float(total / max(1, count))


class SquaredError(Rule):
    """r ≈ μ + b_u + b_i + p·q, or without biases p·q alone: svd, sgd and baseline."""

    symmetric = True
    # An error counts up to this many deviations, so that one outlier cannot wreck a row.
    LIMIT = 5.0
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
        self.ceiling = 4 * (
            untrained + max(1, start, (self.problem.scale.deviation / self.unit) ** 2)
        )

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
        root = math.sqrt(abs(self.unit))
        factors.user_factors += factors_of(self.lift, count) * (self.unit / root)
        factors.implicit_factors = factors_of(self.y, count) * (self.unit / root)
        return factors

    def adopt(self, factors: Factors) -> None:
        super().adopt(factors)
        assert factors.implicit_factors is not None
        root = math.sqrt(abs(self.unit))
        factors_of(self.y, self.options.n_factors)[:] = factors.implicit_factors * (
            root / self.unit
        )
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
        everything = Columns.from_labels(np.zeros(validation.item_count), 1)
        negatives = draw_negatives(self.job, validation, everything, self.problem.seed, 0)
        return Probe.from_history(validation, negatives)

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
