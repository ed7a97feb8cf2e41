"""One pass over the grid, with the items rotating along a ring of workers.

The columns stand in an order that is new each epoch. Row r visits positions r, r + 1, ... and so
position c meets rows c, c − 1, ..., both around the ring. That fixes the order of the updates to
every user and item, and with it every bit of the result, whoever does the work.

A worker is a thread of a rank. It owns consecutive rows, and starts with the bundle of columns at
the same positions. With W workers a pass has W + 1 phases:

    phase 0         its own bundle, the cells on and above the diagonal
    phases 1 … W−1  each other bundle, whole, as it arrives from the next worker
    phase W         its own bundle again, the cells below the diagonal

A row stays in cache while a whole bundle passes it. Communication: a rank sends one bundle a phase
to its neighbour, and an allgather then gives every rank all items.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lowrank_io.arrays import Array, block
from lowrank_io.csr import joined_ranges, offsets
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from mf_mpi.dsgd.grid import Columns

# Takes the local rows and the columns of some cells, and works through them in that order.
Work: TypeAlias = Callable[[Array, Array], None]

# With less work than this in a phase, waking a thread costs more than it saves.
RATINGS_PER_PHASE = 10_000


class Rotation:
    def __init__(self, job: Job, blocks: int, ratings: int) -> None:
        """Plan passes over a grid that holds `ratings` in all. Collective."""
        self._job = job
        comm = job.comm
        worthwhile = min(blocks, int((ratings / RATINGS_PER_PHASE) ** 0.5)) // comm.size
        self._threads = max(1, min(comm.min(job.threads.count), worthwhile))
        ranks = [range(blocks)[block(blocks, comm.size, rank)] for rank in range(comm.size)]
        self._bundles = [
            rows[block(len(rows), self._threads, thread)]
            for rows in ranks
            for thread in range(self._threads)
        ]
        self._first_worker, self._own = comm.rank * self._threads, ranks[comm.rank]
        self._ranks, self._buffer = ranks, np.empty(0)
        self.phases = [
            [self._cells(self._first_worker + thread, phase) for thread in range(self._threads)]
            for phase in range(len(self._bundles) + 1)
        ]

    def run(self, columns: Columns, order: Array, items: Array, work: Work) -> None:
        """Work on every cell once; `order` gives the column at each position. Collective.

        `items` has one row an item, and is the same on all ranks before and after.
        """
        ring = self._ring(columns, order, items) if self._job.comm.size > 1 else None
        for phase, cells in enumerate(self.phases):
            if ring and phase:
                leaving = self._bundle(self._first_worker, phase - 1)
                ring.shift(leaving, self._bundle(self._first_worker + self._threads, phase - 1))
            self._job.threads.map(lambda part: work(part[0], order[part[1]]), cells)
        if ring:
            ring.allgather(self._ranks)

    def _ring(self, columns: Columns, order: Array, items: Array) -> "_Ring":
        if self._buffer.shape != items.shape:
            self._buffer = np.empty_like(items)
        sizes = np.diff(columns.starts)[order]
        members = columns.members[joined_ranges(columns.starts[order], sizes)]
        return _Ring(self._job.comm, items, self._buffer, members, offsets(sizes))

    def _bundle(self, worker: int, phase: int) -> range:
        return self._bundles[(worker + phase) % len(self._bundles)]

    def _cells(self, worker: int, phase: int) -> tuple[Array, Array]:
        """Return the local rows and the positions of a worker's cells in one phase, in order."""
        own, held = self._bundles[worker], self._bundle(worker, phase)
        rows, positions = np.meshgrid(
            np.arange(own.start, own.stop)[::-1], np.arange(held.start, held.stop), indexing="ij"
        )
        if phase in (0, len(self._bundles)):
            due = positions < rows if phase else positions >= rows
            rows, positions = rows[due], positions[due]
        return rows.ravel() - self._own.start, positions.ravel()


@dataclass
class _Ring:
    """Moves the items' rows between ranks, through a buffer in which bundles are contiguous."""

    comm: Comm
    items: Array
    buffer: Array
    members: Array  # the item of each row of the buffer
    starts: Array  # where each position's column starts in it

    def shift(self, leaving: range, coming: range) -> None:
        """Send some positions to the rank before, and receive others from the rank after."""
        before, after = ((self.comm.rank + step) % self.comm.size for step in (-1, 1))
        self.comm.transfer(
            {before: self._pack(leaving)}, {after: self.buffer[self._rows(coming)]}
        )()
        self._unpack(coming)

    def allgather(self, held: list[range]) -> None:
        """Give every rank the positions that each holds."""
        own = held[self.comm.rank]
        self._pack(own)
        self.comm.complete(self.buffer, np.diff(self.starts[[0, *(part.stop for part in held)]]))
        self._unpack(range(own.start))
        self._unpack(range(own.stop, held[-1].stop))

    def _rows(self, positions: range) -> slice:
        return slice(self.starts[positions.start], self.starts[positions.stop])

    def _pack(self, positions: range) -> Array:
        rows = self._rows(positions)
        return self.items.take(self.members[rows], 0, self.buffer[rows], "clip")

    def _unpack(self, positions: range) -> None:
        rows = self._rows(positions)
        _put(self.items, self.members[rows], self.buffer[rows])


@compiled()
def _put(target: Array, places: Array, rows: Array) -> None:
    for n in range(len(places)):
        place = np.uint64(places[n])
        for k in range(rows.shape[1]):
            target[place, k] = rows[n, k]
