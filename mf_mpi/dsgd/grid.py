"""The B × B grid of cells that DSGD works through.

A row of the grid is a block of consecutive users, and a column is a set of items. A rank holds the
cells of its own rows. A cell lists its ratings in random order, the held-out ones last. Every draw
is keyed by the user and the item, so the grid does not depend on the rank count.
"""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import joined_ranges, offsets
from lowrank_io.job import Job
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import hashed, mixed
from mf_mpi.data.by_user import RATINGS_PER_THREAD, History
from mf_mpi.dsgd.columns import Columns
from mf_mpi.streams import Stream

START, HELD, END = range(3)
# Draws before giving up on a user who has nearly every item of a column.
NEGATIVE_TRIES = 8


@dataclass
class Grid:
    columns: Columns
    entries: Array  # local (user, item's slot, payload); users count from this rank's first
    # For each local row and each column: where the cell starts, its held-out part starts, it ends.
    cuts: Array

    @property
    def blocks(self) -> int:
        return self.cuts.shape[1]

    def held_out(self) -> Grid:
        """Return a grid of the held-out entries alone."""
        firsts, sizes = self.cuts[..., HELD].ravel(), np.diff(self.cuts[..., HELD:]).ravel()
        entries, starts = self.entries.take(joined_ranges(firsts, sizes), axis=0), offsets(sizes)
        cuts = np.column_stack([starts[:-1], starts[:-1], starts[1:]]).reshape(self.cuts.shape)
        return Grid(self.columns, entries, cuts)


def build_grid(
    job: Job, history: History, columns: Columns, payload: Array, held_share: float, seed: int
) -> Grid:
    """Sort the ratings into cells, with four bytes of `payload` each. Local."""
    rows = history.block_users()
    entries = np.empty((len(payload), 3), np.uint32)
    cuts = np.empty((len(rows), history.blocks, 3), np.int64)
    key, first_user = hashed(0, seed, Stream.CELLS)[0], history.users.start
    ratings = history.starts, history.items.view(np.uint32), payload.view(np.uint32)
    items = columns.of_item, columns.slots

    def fill(part: slice) -> None:
        for row in range(part.start, part.stop):
            users = rows[row].start, rows[row].stop, first_user
            _fill_row(*ratings, *users, *items, held_share, key, entries, cuts[row])

    job.threads.split(fill, len(rows), len(rows) * RATINGS_PER_THREAD // max(1, len(payload)))
    return Grid(columns, entries, cuts)


def draw_negatives(job: Job, history: History, columns: Columns, seed: int, epoch: int) -> Array:
    """For each rating, draw the slot of an item of the same column that its user lacks. Local."""
    negatives = np.empty(len(history.items), np.uint32)
    key, first_user = hashed(0, seed, Stream.NEGATIVES, epoch)[0], history.users.start
    ratings = history.starts, history.items.view(np.uint32)
    column_arrays = columns.of_item, columns.members, columns.starts, columns.slots

    def draw(part: slice) -> None:
        first, stop = np.searchsorted(history.starts, [part.start, part.stop])
        _draw_negatives(*ratings, first, stop, first_user, *column_arrays, key, negatives)

    job.threads.split(draw, len(negatives), RATINGS_PER_THREAD)
    return negatives


@compiled(inline="always")
def _pair_bits(key: np.uint64, user: int, item: int) -> np.uint64:
    return mixed(np.uint64(user) << np.uint64(32) | np.uint64(item), key)


@compiled()
def _fill_row(
    starts: Array, items: Array, payload: Array, first: int, stop: int, first_user: int,
    column_of: Array, slots: Array, held_share: float, key: np.uint64, entries: Array, cuts: Array,
) -> None:  # fmt: skip
    """A counting sort by column and held-out flag, which shuffles as it inserts (Fisher-Yates)."""
    half, held_below = np.uint64(32), np.uint64(held_share * 2.0**32)
    sizes = np.zeros((len(cuts), 2), np.uint64)
    for user in range(first, stop):
        for n in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            held = _pair_bits(key, first_user + user, items[n]) >> half < held_below
            sizes[column_of[items[n]], np.uint8(held)] += np.uint64(1)
    place = starts[first]
    for column in range(len(cuts)):
        for cut in range(END):
            cuts[column, cut] = place
            place += np.int64(sizes[column, cut])
            sizes[column, cut] = 0
        cuts[column, END] = place
    for user in range(first, stop):
        for n in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            bits = _pair_bits(key, first_user + user, items[n])
            column, part = column_of[items[n]], np.uint8(bits >> half < held_below)
            start, size = np.uint64(cuts[column, part]), sizes[column, part]
            sizes[column, part] = size + np.uint64(1)
            end, chosen = start + size, start + (np.uint32(bits) * sizes[column, part] >> half)
            for field in range(3):
                entries[end, field] = entries[chosen, field]
            entries[chosen, 0], entries[chosen, 1] = user, slots[items[n]]
            entries[chosen, 2] = payload[n]


@compiled()
def _draw_negatives(
    starts: Array, items: Array, first: int, stop: int, first_user: int,
    column_of: Array, members: Array, column_starts: Array, slots: Array, key: np.uint64,
    negatives: Array,
) -> None:  # fmt: skip
    owner = np.zeros(len(column_of), np.int32)  # one more than the latest user to have the item
    for user in range(first, stop):
        own = range(np.uint64(starts[user]), np.uint64(starts[user + 1]))
        for n in own:
            owner[items[n]] = user + 1
        for n in own:
            start, end = column_starts[column_of[items[n]]], column_starts[column_of[items[n]] + 1]
            drawn, bits = np.uint32(items[n]), key
            for _ in range(NEGATIVE_TRIES):
                bits = _pair_bits(bits, first_user + user, items[n])
                place = start + (np.int64(bits >> np.uint64(33)) * (end - start) >> 31)
                other = np.uint32(members[np.uint64(place)])
                if owner[other] != user + 1:
                    drawn = other
                    break
            negatives[n] = slots[drawn]
