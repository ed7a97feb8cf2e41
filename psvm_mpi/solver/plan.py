"""What a problem of a given size gets: its rank, its memory, and whether it is refined."""

import math
from dataclasses import dataclass

from lowrank_io.runtime.memory import BASE_BYTES
from psvm_mpi.options import Options

STARTING_RANK = 256  # stages 1 and 2 cost its square; beyond it they save less than that
LINEAR_RANK = 512  # a linear kernel up to this wide is factored whole
SMALLEST_RANK = 16
# refine=auto skips stage 3 when rows × support vectors × multiplications a kernel value pass this.
# Below it, refining is about as quick as growing the rank.
REFINEMENT_LIMIT = 5e13
GROWTH_SHARE = 0.85  # of the free memory, for an automatic rank; the system needs the rest
LARGEST_CACHE = 4096 * 2**20
COPIES_OF_ROWS = 4  # as read, as features, as prepared, and the subsets of stage 3
VECTOR_BYTES_PER_ROW = 400  # the interior point method's, for each variable of a row
SQUARE_BYTES = 40  # for each entry of its p × p system


@dataclass(frozen=True)
class Plan:
    options: Options
    rows: int
    width: int
    local_rows: int  # on the fullest rank
    row_bytes: float
    value_bytes: int
    memory: float  # of a rank

    def need(self, rank: int) -> float:
        """Return the bytes that the fullest rank needs, without the interpreter and the cache."""
        vectors = VECTOR_BYTES_PER_ROW * (2 if self.options.task == "regress" else 1)
        row = COPIES_OF_ROWS * self.row_bytes + vectors + self.value_bytes * (rank + 1)
        return self.local_rows * row + SQUARE_BYTES * rank**2

    @property
    def largest_rank(self) -> int:
        """The rank that was asked for, or else the most that fits in memory."""
        if self.options.rank_ratio > 0:
            return max(1, math.floor(self.options.rank_ratio * self.rows + 1e-9))
        spare = GROWTH_SHARE * (self.memory - BASE_BYTES - self.need(0))
        column = self.local_rows * self.value_bytes
        root = math.sqrt(column**2 + 4 * SQUARE_BYTES * max(0.0, spare))
        return min(self.rows, max(SMALLEST_RANK, int((root - column) / (2 * SQUARE_BYTES))))

    def starting_rank(self, refining: bool) -> int:
        if self.options.rank_ratio > 0:
            return self.largest_rank
        rank = min(math.ceil(math.sqrt(self.rows)), STARTING_RANK) if refining else STARTING_RANK
        if self.options.kernel_type == "linear" and self.width <= LINEAR_RANK:
            rank = max(rank, self.width)
        return min(rank, self.largest_rank)

    @property
    def cache_bytes(self) -> int:
        if self.options.cache_size >= 0:
            return int(self.options.cache_size * 2**20)
        spare = self.memory - BASE_BYTES - self.need(self.starting_rank(refining=True))
        return int(min(LARGEST_CACHE, max(0.0, spare / 3)))

    def refines(self, support_vectors: float, work: float) -> bool:
        affordable = self.rows * support_vectors * work <= REFINEMENT_LIMIT
        return self.options.refine == "on" or (self.options.refine == "auto" and affordable)
