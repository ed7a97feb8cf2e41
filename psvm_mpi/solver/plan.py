"""What a problem of a given size gets: its factor's rank, and its memory."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.memory import BASE_BYTES
from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.copies import row_keys
from psvm_mpi.solver.problem import Problem

# An automatic factor's rank doubles between these. Beyond the last, the p³ of stage 1 and of the
# Newton system outweighs passes over millions of rows.
FIRST_RANK, LARGEST_RANK = 256, 4096
LINEAR_RANK = 512  # a linear kernel up to this wide is factored whole
NEWTON_WIDTH = 2048
SPARSE_BYTES_PER_COLUMN = 200  # copies of w, and the rows of a rank that solves alone
SMALL_FACTOR = 4e9  # rows × p², up to which solving to the thresholds takes about a second
POOL_ROWS_PER_PIVOT, POOL_VALUES = 1.5, 2**23  # a small factor can afford more candidates
THRESHOLDS = (
    "fact_threshold", "feasible_threshold", "surrogate_gap_threshold", "mu_factor", "sv_threshold",
)  # fmt: skip
LARGEST_CACHE = 4096 * 2**20
COPIES_OF_ROWS = 3  # as read, as features, and as prepared
EXACT_BYTES_PER_ROW, BARRIER_BYTES_PER_ROW = 240, 200
STORED_BYTES_PER_VARIABLE = 400
STORED_SQUARE_BYTES, COMPUTED_SQUARES = 40, 6  # for each entry of the p × p system


def thresholds_given(options: Options) -> bool:
    """Whether the options ask for the PSVM paper's own algorithm."""
    changed = any(getattr(options, name) != getattr(Options, name) for name in THRESHOLDS)
    return changed or options.pivoting == "greedy"


@dataclass(frozen=True)
class Plan:
    options: Options
    rows: int
    width: int
    local_rows: int  # on the fullest rank
    row_bytes: float
    value_bytes: int
    work: float  # multiplications a kernel value
    memory: float  # of a rank
    packed: bool  # two copies of the rows may be held in 16 bits as well

    @classmethod
    def of(cls, job: Job, matrix: KernelMatrix, options: Options) -> Plan:
        """Collective."""
        rows = matrix.rows
        count, size = job.comm.sum(np.array([len(rows), rows.nbytes]))
        return cls(
            options, int(count), rows.width, job.comm.max(len(rows)), size / max(1, count),
            rows.dtype.itemsize, matrix.work(job.comm), job.memory, job.comm.any(matrix.step > 0),
        )  # fmt: skip

    @property
    def factored_whole(self) -> bool:
        options = self.options
        return (
            options.kernel_type == "linear" and self.width <= LINEAR_RANK and options.rank_ratio < 0
        )

    @property
    def few_features(self) -> bool:
        """Whether a linear kernel's Newton system is cheap beside its rows."""
        values = self.row_bytes / self.value_bytes
        return self.width <= max(LINEAR_RANK, min(NEWTON_WIDTH, self.rows / 4, 4 * values))

    @property
    def largest_rank(self) -> int:
        if self.options.rank_ratio > 0:
            return max(1, math.floor(self.options.rank_ratio * self.rows + 1e-9))
        return min(self.rows, self.width if self.factored_whole else LARGEST_RANK)

    @property
    def first_rank(self) -> int:
        return min(FIRST_RANK, self.largest_rank)

    def small(self, p: int) -> bool:
        return self.rows * max(p, FIRST_RANK) ** 2 <= SMALL_FACTOR

    def stores(self, p: int) -> bool:
        """Whether H is stored and solved to the thresholds, or computed as needed."""
        return self.small(p) or thresholds_given(self.options) or self.factored_whole

    def pool(self, p: int) -> float:
        """Return the number of rows that a computed factor's pivots are chosen from."""
        return max(POOL_ROWS_PER_PIVOT * p, POOL_VALUES // max(p, FIRST_RANK))

    def need(self, p: int, stored: bool) -> float:
        """Return the fullest rank's bytes, without interpreter and cache. Stage 3 has p = 0."""
        row = (COPIES_OF_ROWS + self.packed) * self.row_bytes
        squares = COMPUTED_SQUARES * self.value_bytes
        if not p and self.options.kernel_type == "linear":
            dealt = 2 * self.local_rows * self.row_bytes + SPARSE_BYTES_PER_COLUMN * self.width
            solver = STORED_SQUARE_BYTES * self.width**2 if self.few_features else dealt
            return self.local_rows * (row + self.row_bytes + EXACT_BYTES_PER_ROW) + solver
        if not p:  # the rows as they are dealt, and the unsettled ones
            row += 2 * self.row_bytes + EXACT_BYTES_PER_ROW
        elif stored:
            variables = 2 if self.options.task == "regress" else 1
            row += STORED_BYTES_PER_VARIABLE * variables + self.value_bytes * (p + 1)
            squares = STORED_SQUARE_BYTES
        else:
            row += BARRIER_BYTES_PER_ROW
        return self.local_rows * row + squares * p**2

    def require(self, job: Job, p: int, stored: bool) -> None:
        """Refuse a stage that cannot fit. Collective."""
        cache = self.cache_bytes if self.options.cache_size > 0 and not p else 0
        job.require_memory(
            self.need(p, stored) + cache,
            f"Training on {self.rows:,} rows" + (f" at rank {p:,}" if p else ""),
            "Use more ranks on more nodes, or lower --rank-ratio or --cache-size.",
        )

    @property
    def cache_bytes(self) -> int:
        if self.options.cache_size >= 0:
            return int(self.options.cache_size * 2**20)
        spare = self.memory - BASE_BYTES - self.need(0, stored=False)
        return int(min(LARGEST_CACHE, max(0.0, spare / 3)))


@dataclass(frozen=True)
class Instance:
    """One problem on this rank's rows, with all that a stage needs to work on it."""

    job: Job
    matrix: KernelMatrix
    ids: Array  # the local rows' global numbers, ascending
    problem: Problem
    plan: Plan
    checkpoint: Checkpoint

    @functools.cached_property
    def keys(self) -> Array:
        """What tells copies of a row from other rows."""
        return row_keys(self.matrix.rows, self.problem.target)
