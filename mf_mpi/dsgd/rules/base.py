"""What all update rules share: their rows, an epoch over the grid, and the way to `Factors`."""

import math
from abc import ABC, abstractmethod

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import hashed
from lowrank_io.runtime.memory import return_freed_memory
from mf_mpi.data.by_user import History
from mf_mpi.data.scale import Scale
from mf_mpi.dsgd.grid import END, HELD, START, Grid, build_grid
from mf_mpi.dsgd.loops import BIAS, LANES
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rows import Steps, factors_of, new_rows, packed_factors, randomize, set_steps
from mf_mpi.dsgd.schedule import Schedule
from mf_mpi.model.factors import Factors
from mf_mpi.options import Options
from mf_mpi.streams import Stream

# The arguments of every compiled loop; see mf_mpi.dsgd.loops.
type Common = tuple[Array, Array, Array, Array, Array, Array, Array, bool, tuple[int, ...]]

LARGE_ROWS_BYTES = 2**24
FEW_RATINGS = 25  # a row with so many starts at half the length


class Rule(ABC):
    """Methods that run an epoch or return a loss are collective."""

    symmetric = False  # whether users and items can change places
    loss_name = "rmse"
    offset, unit = 0.0, 1.0  # the loops learn (rating − offset) / unit
    centre = 0.0  # where the factors start
    sparsity = 0.0  # see adaptive_steps
    bias_penalties = (0.0, 0.0)  # likewise; of the users and of the items
    ceiling = math.inf  # a loss above this is divergence

    def __init__(self, job: Job, problem: Problem, options: Options) -> None:
        self.job, self.problem, self.options = job, problem, options
        self.users = new_rows(len(problem.user_counts), options.n_factors)
        self.items = new_rows(len(problem.item_counts), options.n_factors)
        if self.users.nbytes + self.items.nbytes > LARGE_ROWS_BYTES:
            return_freed_memory()  # of reading and sorting, before these rows are filled
        # All that training changes. An array named user… has this rank's users; others its slots.
        self.state = {"users": self.users, "items": self.items}

    @property
    def user_unit(self) -> float:
        """The factors of both sides share the unit, and the users take its sign (in format 1)."""
        return math.copysign(math.sqrt(abs(self.unit)), self.unit)

    @abstractmethod
    def loop(self, *common: *Common) -> None:
        """Call the compiled loop with the arguments that all have, and its own. Local."""

    @abstractmethod
    def steps(self, schedule: Schedule, bias_penalty: float) -> tuple[Steps, Steps]:
        """Return the next epoch's steps for one side, of the factors and of the biases."""

    def schedule(self) -> Schedule:
        return Schedule(anneals=self.options.adaptive, overfits=False)

    def expect(self, ratings: Scale) -> None:  # noqa: B027
        """Set the ceiling for ratings of this scale."""

    def grid(self, epoch: int) -> Grid:
        return self.problem.grid

    def probe(self, validation: History) -> Grid:
        """Return a grid whose entries are all held out."""
        problem = self.problem
        return build_grid(self.job, validation, problem.columns, validation.values, 1, problem.seed)

    def readable(self, loss: float) -> float:
        """Turn a mean loss into the figure that `loss_name` names."""
        return abs(self.unit) * math.sqrt(loss)

    def start(self, user_counts: Array, item_counts: Array) -> None:
        """Draw the first factors of the rows that have a count. Local."""
        problem, options = self.problem, self.options
        users = np.r_[problem.history.users].astype(np.int32)
        for rows, counts, codes, stream in (
            (self.users, user_counts, users, Stream.USER_START),
            (self.items, item_counts, problem.columns.own, Stream.ITEM_START),
        ):
            # In a row with few ratings, the draw would stay as noise.
            shares = counts / (counts + FEW_RATINGS) if options.adaptive else counts > 0
            key = hashed(0, problem.seed, stream)[0]
            randomize(
                rows, options.n_factors, codes, self.centre, options.init_std_dev * shares, key
            )

    def epoch(self, schedule: Schedule) -> float:
        """Learn from each rating once, and return their mean loss."""
        problem, grid = self.problem, self.grid(schedule.epoch)
        set_steps(self.users, problem.user_counts, *self.steps(schedule, self.bias_penalties[0]))
        set_steps(self.items, problem.item_counts, *self.steps(schedule, self.bias_penalties[1]))
        order = problem.order(schedule.epoch)
        return self._pass(grid, order, START, HELD if schedule.searching else END, learn=True)

    def measure(self, probe: Grid) -> float:
        return self._pass(probe, np.arange(probe.blocks), HELD, END, learn=False)

    def best_shrinkage(self, probe: Grid | None) -> float:
        """Choose the argument of `shrink` on ratings that have not been learned."""
        return 0.0

    def shrink(self, shrinkage: float) -> None:
        """Keep n / (n + shrinkage) of each row's distance from the centre. Local."""
        if not shrinkage:
            return
        problem = self.problem
        for rows, counts in ((self.users, problem.user_counts), (self.items, problem.item_counts)):
            factors = factors_of(rows, self.options.n_factors)
            factors -= self.centre
            factors *= (counts / (counts + shrinkage)).astype(np.float32)[:, None]
            factors += self.centre

    def bounded(self) -> bool:
        """Whether the rows are small enough for every product to be finite. Local."""
        with np.errstate(all="ignore"):
            return all(np.isfinite(np.vdot(rows, rows)) for rows in self.state.values())

    def factors(self) -> Factors:
        """Return the rows in the ratings' own units. They can be trained no further. Collective."""
        count, by_code = self.options.n_factors, self.problem.columns.to_codes
        self.problem.rotation.release()
        user_bias = self.users[:, BIAS] * self.unit
        return Factors(
            self.offset,
            packed_factors(self.users, count, self.user_unit),
            user_bias,
            by_code(factors_of(self.items, count) * abs(self.user_unit)),
            by_code(self.items[:, BIAS] * self.unit),
            sparsity=self.sparsity,
            user_bias_penalty=self.bias_penalties[0],
            item_bias_penalty=self.bias_penalties[1],
        )

    def adopt(self, factors: Factors) -> None:
        """The reverse of `factors`. Collective."""
        count, by_slot = self.options.n_factors, self.problem.columns.from_codes
        factors_of(self.users, count)[:] = factors.user_factors / self.user_unit
        factors_of(self.items, count)[:] = by_slot(factors.item_factors) / abs(self.user_unit)
        self.users[:, BIAS] = factors.user_bias / self.unit
        self.items[:, BIAS] = by_slot(factors.item_bias) / self.unit
        self.sparsity = factors.sparsity

    def _pass(self, grid: Grid, order: Array, first: int, last: int, learn: bool) -> float:
        """Return the mean loss of the entries between two cuts of each cell."""
        problem, shape = self.problem, (0,) * (self.items.shape[1] // LANES)
        starts, stops = grid.cuts[..., first], grid.cuts[..., last]
        losses = np.zeros(starts.shape)

        def work(rows: Array, columns: Array, items: Array, shifts: Array) -> None:
            cells, own = (starts[rows, columns], stops[rows, columns], shifts), np.empty(len(rows))
            self.loop(self.users, items, grid.entries, *cells, own, learn, shape)
            losses[rows, columns] = own

        items = grid.columns.from_columns(problem.columns, self.items)
        problem.rotation.run(grid.columns, order, items, work, changes=learn)
        if learn and items is not self.items:
            self.items[:] = problem.columns.from_columns(grid.columns, items)
        total, count = problem.history.sum_blocks(np.array([losses, stops - starts]).sum(axis=2).T)
        return float(total / max(1, count))
