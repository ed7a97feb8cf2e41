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
from typing import TypeAlias

import numpy as np

from lowrank_io.arrays import Array, block
from lowrank_io.job import Job
from mf_mpi.grid import Columns

# Takes the local rows and the columns of some cells, and works through them in that order.
Work: TypeAlias = Callable[[Array, Array], None]

# With less work than this in a phase, waking a thread costs more than it saves.
RATINGS_A_PHASE = 10_000


class Rotation:
    def __init__(self, job: Job, blocks: int, ratings: int) -> None:
        """Plan passes over a grid that holds `ratings` in all. Collective."""
        self._job = job
        comm = job.comm
        worthwhile = min(blocks, int((ratings / RATINGS_A_PHASE) ** 0.5)) // comm.size
        self._threads = max(1, min(comm.min(job.threads.count), worthwhile))
        ranks = [range(blocks)[block(blocks, comm.size, rank)] for rank in range(comm.size)]
        self._bundles = [
            rows[block(len(rows), self._threads, thread)]
            for rows in ranks
            for thread in range(self._threads)
        ]
        self._first_worker, self._own = comm.rank * self._threads, ranks[comm.rank]
        self.phases = [
            [self._cells(self._first_worker + thread, phase) for thread in range(self._threads)]
            for phase in range(len(self._bundles) + 1)
        ]

    def run(self, columns: Columns, order: Array, items: Array, work: Work) -> None:
        """Work on every cell once; `order` gives the column at each position. Collective.

        `items` has one row an item, and is the same on all ranks before and after.
        """
        comm = self._job.comm

        def members(positions: range) -> Array:
            spans = (
                slice(columns.starts[c], columns.starts[c + 1])
                for c in order[positions.start : positions.stop]
            )
            return np.concatenate([columns.members[:0], *(columns.members[s] for s in spans)])

        for phase, cells in enumerate(self.phases):
            if phase and comm.size > 1:
                leaving = members(self._bundle(self._first_worker, phase - 1))
                coming = members(self._bundle(self._first_worker + self._threads, phase - 1))
                outgoing = items.take(leaving, axis=0)
                incoming = np.empty((len(coming), items.shape[1]), items.dtype)
                before, after = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
                comm.transfer({before: outgoing}, {after: incoming})()
                items[coming] = incoming
            self._job.threads.map(lambda part: work(part[0], order[part[1]]), cells)
        if comm.size > 1:
            finished = items.take(members(self._own), axis=0)
            items[members(range(len(order)))] = comm.concatenate(finished)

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
