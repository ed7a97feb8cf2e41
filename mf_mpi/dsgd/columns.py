"""Which items form each column of the grid, and where their rows lie between passes."""

import numpy as np

from lowrank_io.arrays import Array, even_bounds
from lowrank_io.csr import offsets
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import hashed
from lowrank_io.runtime.routing import fetch, placed
from mf_mpi.data.by_user import count
from mf_mpi.streams import Stream


class Columns:
    """The items' rows are numbered column after column, and a rank holds a block of columns.

    That number is an item's slot. On one rank nothing has to travel, and the slot is the code.
    Methods that move rows are collective.
    """

    def __init__(self, comm: Comm, of_item: Array, blocks: int) -> None:
        """`of_item` is the same on all ranks. Local."""
        self.comm, self.of_item = comm, of_item.astype(np.uint16)
        self.members = np.argsort(self.of_item, kind="stable").astype(np.int32)
        self.starts = offsets(count(self.of_item, blocks))
        self.bounds = self.starts[even_bounds(blocks, comm.size)]  # each rank's first slot
        self.slots = self.own = np.arange(len(of_item), dtype=np.int32)
        if comm.size > 1:
            self.slots = placed(self.slots, self.members)
            self.own = self.members[slice(*self.bounds[comm.rank : comm.rank + 2])]

    @classmethod
    def balanced(cls, comm: Comm, item_counts: Array, blocks: int) -> Columns:
        """Give each item, most rated first, to the column that has the fewest ratings so far."""
        rarity = item_counts.max() - item_counts
        order = np.argsort(rarity.astype(np.min_scalar_type(rarity.max())), kind="stable")
        return cls(comm, _assign_greedily(order, item_counts, blocks), blocks)

    @classmethod
    def random(cls, comm: Comm, item_count: int, blocks: int, seed: int, epoch: int) -> Columns:
        draws = hashed(np.arange(item_count), seed, Stream.COLUMNS, epoch) >> np.uint64(32)
        return cls(comm, draws * np.uint64(blocks) >> np.uint64(32), blocks)

    def from_codes(self, rows: Array) -> Array:
        """Take rows that are spread evenly by code, and return those of this rank's slots."""
        bounds = even_bounds(len(self.slots), self.comm.size)
        return rows if self.comm.size == 1 else fetch(self.comm, bounds, rows, self.own)

    def to_codes(self, rows: Array) -> Array:
        wanted = self.slots[self.comm.block(len(self.slots))]
        return rows if self.comm.size == 1 else fetch(self.comm, self.bounds, rows, wanted)

    def from_columns(self, other: Columns, rows: Array) -> Array:
        if other is self or self.comm.size == 1:
            return rows
        return fetch(self.comm, other.bounds, rows, other.slots[self.own])


@compiled()
def _assign_greedily(order: Array, counts: Array, blocks: int) -> Array:
    """The columns form a heap, with the load above the column's number in one key."""
    heap, of_item = np.full(2 * blocks + 1, 2**62), np.empty(len(order), np.uint16)
    heap[:blocks] = np.arange(blocks)
    for item in order:
        of_item[item], key = heap[0] & 0xFFFF, heap[0] + ((counts[item] + 1) << 16)
        place, child = 0, 1
        while place < blocks:
            child += heap[child + 1] < heap[child]
            if heap[child] > key:
                break
            heap[place], place, child = heap[child], child, 2 * child + 1
        heap[place] = key
    return of_item
