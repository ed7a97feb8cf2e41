"""One pass over the grid, with the items rotating along a ring of workers.

The columns stand in an order that is new each epoch. Row r visits positions r, r + 1, ... and so
position c meets rows c, c − 1, ..., both around the ring. That fixes the order of the updates to
every user and item, and with it every bit of the result, whoever does the work.

A worker is a thread of a rank. It owns consecutive rows, and starts with the bundle of columns at
the same positions. With W workers a pass has W + 1 phases:

    phase 0         its own bundle, the cells on and above the diagonal
    phases 1 … W−1  each other bundle, whole, as it arrives from the next worker
    phase W         its own bundle again, the cells below the diagonal

With many items on several ranks, a bundle is worked in two halves, and one travels while the other
is in hand.
Communication: a rank receives its first bundles from the ranks that keep their columns, passes one
bundle a phase to its neighbour, and sends the last ones back.
"""

from collections import deque
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, aligned_zeros, block
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm, Messages
from mf_mpi.dsgd.columns import Columns

# Works through some cells in order. It takes their local rows and their columns, the items' rows
# that are in hand, and for each cell what to add to a slot to find its row among those.
type Work = Callable[[Array, Array, Array, Array], None]

# With less work than this in a phase, waking a thread costs more than it saves.
RATINGS_PER_PHASE = 10_000
# Fewer items travel in less time than it takes to visit the users once more for a second half.
HALVES_FROM_ITEMS = 2**15
GATHERED_ITEM_BYTES = 2**23  # items that fit are gathered for a pass that changes nothing


class Rotation:
    def __init__(self, job: Job, blocks: int, ratings: int, items: int) -> None:
        """Plan passes over a grid that holds `ratings` in all. Collective."""
        self._job = job
        comm = job.comm
        worthwhile = min(blocks, int((ratings / RATINGS_PER_PHASE) ** 0.5)) // comm.size
        self._threads = max(1, min(comm.min(job.threads.count), worthwhile))
        ranks = _parts(range(blocks), comm.size)
        self._bundles = [bundle for rows in ranks for bundle in _parts(rows, self._threads)]
        self._ranks = [rank for rank, rows in enumerate(ranks) for _ in rows]  # by row or column
        self._split = 2 if comm.size > 1 and items >= HALVES_FROM_ITEMS else 1
        self._halves = [_parts(bundle, self._split) for bundle in self._bundles]
        self._workers = range(comm.rank * self._threads, (comm.rank + 1) * self._threads)
        self._own, self._room = ranks[comm.rank], np.empty((0, 0), np.float32)
        self.steps = [
            [self._cells(worker, phase, half) for worker in self._workers]
            for phase in range(len(self._bundles) + 1)
            for half in range(self._split)
        ]
        self._all_at_once = [
            [
                tuple(map(np.concatenate, zip(*cells, strict=True)))
                for cells in zip(*self.steps, strict=True)
            ]
        ]

    def run(self, columns: Columns, order: Array, items: Array, work: Work, changes: bool) -> None:
        """Work on every cell once; `order` gives the column at each position. Collective.

        `items` has a row for each of this rank's slots, and gets what the work `changes`.
        """
        comm, ring = self._job.comm, None
        steps: list[list[Any]] = self.steps
        rows, shifts = items, np.zeros(len(order), int)
        if (
            not changes
            and len(columns.slots) * items.shape[1] * items.itemsize <= GATHERED_ITEM_BYTES
        ):
            rows, steps = self._gathered(columns, items), self._all_at_once
        elif comm.size > 1:
            ring = self._ring(columns, order, items)
            rows, shifts = ring.room, ring.shifts
        for step, cells in enumerate(steps):
            self._job.threads.map(lambda c: work(c[0], order[c[1]], rows, shifts[c[1]]), cells)
            if ring:
                ring.wait()
                phase, half = divmod(step, self._split)
                if phase < len(self._bundles):
                    ends = self._workers.start, self._workers.stop
                    ring.shift(half, *(self._half(worker, phase, half) for worker in ends))
                if self._split == 1:
                    ring.wait()
        if ring and changes:
            ring.hand_back()

    def release(self) -> None:
        """Free the room in which the items travel."""
        self._room = np.empty((0, 0), np.float32)

    def _room_for(self, rows: int, width: int) -> Array:
        if len(self._room) < rows:
            self.release()
            self._room = aligned_zeros(rows + rows // 16, width)
        return self._room[:rows]

    def _gathered(self, columns: Columns, items: Array) -> Array:
        comm, bounds = self._job.comm, columns.bounds
        if comm.size == 1:
            return items
        room = self._room_for(bounds[-1], items.shape[1])
        room[bounds[comm.rank] : bounds[comm.rank + 1]] = items
        comm.complete(room, bounds[1:] - bounds[:-1])
        return room

    def _ring(self, columns: Columns, order: Array, items: Array) -> _Ring:
        slots, positions = columns.starts.tolist(), order.tolist()
        starts = [0, *accumulate(slots[column + 1] - slots[column] for column in positions)]
        halves = [half for worker in self._workers for half in self._halves[worker]]
        size = max(starts[h.stop] - starts[h.start] for pair in self._halves for h in pair)
        room = self._room_for(size * (len(halves) + 1), items.shape[1])
        first_slots = [slots[column] for column in positions]
        ring = _Ring(self._job.comm, room, starts, first_slots, size, halves, self._split)
        first = slots[self._own.start]
        kept = [
            (self._ranks[position], items[slots[column] - first : slots[column + 1] - first])
            for position, column in enumerate(positions)
            if column in self._own
        ]
        ring.take_over(kept, {position: self._ranks[positions[position]] for position in self._own})
        return ring

    def _half(self, worker: int, phase: int, half: int) -> range:
        return self._halves[(worker + phase) % len(self._bundles)][half]

    def _cells(self, worker: int, phase: int, half: int) -> tuple[Array, Array]:
        """Return the local rows and the positions of a worker's cells in one step, in order."""
        own, held = self._bundles[worker], self._half(worker, phase, half)
        rows, positions = np.meshgrid(
            np.arange(own.start, own.stop)[::-1], np.arange(held.start, held.stop), indexing="ij"
        )
        if phase in (0, len(self._bundles)):
            due = positions < rows if phase else positions >= rows
            rows, positions = rows[due], positions[due]
        return rows.ravel() - self._own.start, positions.ravel()


def _parts(whole: range, count: int) -> list[range]:
    return [whole[block(len(whole), count, part)] for part in range(count)]


class _Ring:
    """The halves of bundles that a rank has in hand, and one that arrives, each in `size` rows.

    A pass over small data takes a millisecond, so this works on lists, which are quicker to start.
    """

    def __init__(
        self, comm: Comm, room: Array, starts: list[int], slots: list[int], size: int,
        halves: list[range], split: int,
    ) -> None:  # fmt: skip
        """`starts` counts the items before each position, and `slots` has each one's first slot.

        A worker begins with `split` of the `halves`: two, or one whole bundle.
        """
        self._comm, self.room, self._starts, self._slots = comm, room, starts, slots
        self._first_rows, self.shifts = [0] * len(slots), np.zeros(len(slots), int)  # by position
        # Where each worker's first half starts in the room, and each one's second.
        self._held = [
            deque(size * n for n in range(half, len(halves), split)) for half in range(split)
        ]
        self._spare = size * len(halves)
        for number, positions in enumerate(halves):
            self._place(positions, size * number)
        self.wait: Callable[[], None] = lambda: None

    def take_over(self, kept: Messages, keepers: dict[int, int]) -> None:
        """Send the columns `kept` here to the ranks that start them, and receive some positions."""
        self._kept, self._keepers = kept, keepers
        self._comm.transfer(kept, self._in_hand())()

    def shift(self, half: int, leaving: range, coming: range) -> None:
        """Start to send some positions to the rank before, and to receive others from the next."""
        comm, held = self._comm, self._held[half]
        before, after = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        held.append(self._spare)
        self._spare = held.popleft()  # free once this transfer has ended
        self._place(coming, held[-1])
        self.wait = comm.transfer(
            [(before, self._rows(leaving.start, leaving.stop, self._spare))],
            [(after, self._rows(coming.start, coming.stop, held[-1]))],
        )

    def hand_back(self) -> None:
        self._comm.transfer(self._in_hand(), self._kept)()

    def _place(self, positions: range, first_row: int) -> None:
        for position in positions:
            row = first_row + self._starts[position] - self._starts[positions.start]
            self._first_rows[position], self.shifts[position] = row, row - self._slots[position]

    def _rows(self, first: int, stop: int, first_row: int) -> Array:
        return self.room[first_row : first_row + self._starts[stop] - self._starts[first]]

    def _in_hand(self) -> Messages:
        return [(r, self._rows(p, p + 1, self._first_rows[p])) for p, r in self._keepers.items()]
