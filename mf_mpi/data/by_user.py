"""Ratings sorted by user, and spread over the ranks by blocks of users.

Everything starts from this form: the grid, the folds, the neighbourhood method and the model file.
A user's ratings keep the order of the input, so nothing here depends on the rank count.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lowrank_io.arrays import Array, even_bounds
from lowrank_io.csr import joined_ranges, offsets
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import GOLDEN
from lowrank_io.runtime.routing import placed
from lowrank_io.storage.checkpoint_file import fingerprint
from lowrank_io.table.columns import Numbers
from lowrank_io.table.inference import recode

# Less work than this is not worth waking a thread for.
RATINGS_PER_THREAD = 50_000
# The automatic number of blocks is this times a power of two, so 2, 3, 4 or 6 workers share evenly.
FEWEST_BLOCKS = 12
MOST_BLOCKS = 3072
# More blocks allow more ranks, and keep a block of users in cache; fewer give longer cells, which
# reuse their items more often.
RATINGS_PER_CELL = 1024
FEWEST_RATINGS_PER_CELL = 256
USERS_PER_BLOCK = 1024


@dataclass
class History:
    comm: Comm
    edges: Array  # the first user of each block, then the number of users; the same on all ranks
    item_count: int
    starts: Array  # local: where each of this rank's users begins in `items` and `values`
    items: Array
    values: Array  # float32: each rating less the origin
    origin: float = 0.0  # 0 unless the ratings lie too far from it for float32

    @property
    def blocks(self) -> int:
        return len(self.edges) - 1

    @property
    def user_count(self) -> int:
        return int(self.edges[-1])

    @functools.cached_property
    def bounds(self) -> Array:
        """The first user of each rank, then the number of users."""
        return rank_bounds(self.edges, self.comm.size)

    @property
    def users(self) -> slice:
        """This rank's users."""
        return slice(*self.bounds[self.comm.rank : self.comm.rank + 2].tolist())

    def block_users(self) -> list[slice]:
        """Return the users of each of this rank's blocks, counted from its first user."""
        own = self.comm.block(self.blocks)
        edges = (self.edges[own.start : own.stop + 1] - self.edges[own.start]).tolist()
        return list(map(slice, edges[:-1], edges[1:], strict=True))

    def user_counts(self) -> Array:
        """Local."""
        return np.diff(self.starts)

    def item_counts(self) -> Array:
        """Collective."""
        return self.comm.sum(count(self.items, self.item_count))

    def user_of_each(self) -> Array:
        """Return the user of each local rating."""
        return np.arange(self.users.start, self.users.stop, dtype=np.int32).repeat(
            self.user_counts()
        )

    def places_of(self, rows: Array) -> tuple[Array, Array]:
        """Return where some local users' ratings are, and where each user starts among those."""
        sizes = self.starts[rows + 1] - self.starts[rows]
        return joined_ranges(self.starts[rows], sizes), offsets(sizes)

    def keys(self, item_count: int = 0) -> Array:
        """Return a number for each local rating's pair, among at least so many items."""
        return self.user_of_each().astype(np.int64) * max(item_count, self.item_count) + self.items

    def among(self, other: History) -> Array:
        """Flag the ratings whose pair is in a history with the same users on this rank. Local."""
        return _among(self.starts, self.items, other.starts, other.items, self.item_count)

    def entries(self) -> dict[str, Array]:
        """Return the arrays that have an element for each rating, by their fields' names."""
        return {"items": self.items, "values": self.values}

    def with_entries(self, change: Callable[[Array], Array], **others: Any) -> Self:
        """Apply `change` to each of `entries`, and replace other fields."""
        changed: dict[str, Any] = {name: change(rows) for name, rows in self.entries().items()}
        return dataclasses.replace(self, **changed, **others)

    def select(self, kept: Array) -> Self:
        """Keep the ratings that a mask names. Every user stays where it is. Local."""
        return self.with_entries(lambda rows: rows[kept], starts=_kept_starts(self.starts, kept))

    def gathered(self) -> Self:
        """Give every rank all ranks' users, as one block. Collective."""
        counts = self.comm.concatenate(self.user_counts())
        edges, starts = np.array([0, len(counts)]), offsets(counts)
        return self.with_entries(self.comm.concatenate, comm=Comm(), edges=edges, starts=starts)

    def positive(self) -> Self:
        """Keep the ratings above 0. Local."""
        if self.values.min(initial=np.inf) > -self.origin:
            return self
        return self.select(self.values > -self.origin)

    def sum_blocks(self, figures: Array) -> Array:
        """Add up one row of figures a block, in an order that no rank count changes. Collective."""
        every = np.zeros((self.blocks, *figures.shape[1:]))
        every[self.comm.block(self.blocks)] = figures
        return self.comm.sum(every).sum(axis=0)

    def fingerprint(self) -> int:
        """Collective."""
        bits = self.items.view(np.uint32), self.values.view(f"u{self.values.itemsize}")
        return fingerprint(self.comm, _digests(self.starts, *bits))

    def merged(self, job: Job, later: History) -> History:
        """Add ratings that line up with these; they replace any of the same pair. Collective."""
        users = np.concatenate([self.user_of_each(), later.user_of_each()])
        items = np.concatenate([self.items, later.items])
        values = np.concatenate([self.values, later.values])
        shape = later.user_count, later.item_count
        return by_user(job, users, items, values, shape, later.edges, self.origin)

    def transposed(self, job: Job, blocks: int | Array = -1) -> History:
        """Return the same ratings with users and items in each other's place. Collective."""
        shape = (self.item_count, self.user_count)
        return by_user(
            job, self.items, self.user_of_each(), self.values, shape, blocks, self.origin
        )


def by_user(
    job: Job, users: Array, items: Array, values: Array, shape: tuple[int, int],
    blocks: int | Array = -1, origin: float = 0.0,
) -> History:  # fmt: skip
    """Sort local (user, item, value) rows, and send them to their owners. Collective.

    Of a repeated pair the last counts. `shape` is the number of users and of items. `blocks` is
    their number, −1 for automatic, or the edges of another history to line up with.
    """
    comm, threads = job.comm, job.threads
    present, users = _present(comm, users, shape[0])
    parts = threads.split(lambda rows: rows, len(users), RATINGS_PER_THREAD)
    counts = np.array(threads.map(lambda rows: count(users[rows], len(present)), parts))
    local_counts = counts.sum(axis=0)
    starts = offsets(local_counts)
    cursors = starts[:-1] + counts.cumsum(axis=0) - counts
    pairs, bits = np.empty((len(users), 2), np.int32), values.view(np.int32)

    def scatter(part: int) -> None:
        rows = parts[part]
        _scatter(users[rows], items[rows], bits[rows], cursors[part], pairs)

    threads.map(scatter, range(len(parts)))
    edges = _edges(comm, present, local_counts, shape, blocks)
    bounds = rank_bounds(edges, comm.size)
    (first, stop), cuts = bounds[comm.rank : comm.rank + 2], present.searchsorted(bounds)
    pairs, _ = comm.exchange(pairs, np.diff(starts[cuts]))
    # A run is one sender's ratings of one user.
    run_users, sizes = _exchanged(comm, present, local_counts, cuts)
    order = run_users.argsort(kind="stable")
    runs = offsets(count(run_users - first, stop - first)), offsets(sizes)[order], sizes[order]
    merged = np.empty(len(pairs), np.int32), np.empty(len(pairs), np.float32)
    history = History(comm, edges, shape[1], offsets(runs[2])[runs[0]], *merged, origin)

    def merge(part: slice) -> int:
        cuts = np.searchsorted(history.starts, [part.start, part.stop])
        out = history.starts, history.items, history.values.view(np.int32)
        return _merge(pairs, runs, cuts[0], cuts[1], shape[1], *out)

    repeats = sum(threads.split(merge, len(pairs), RATINGS_PER_THREAD))
    pairs = pairs[:0].copy()
    return history.select(history.items >= 0) if repeats else history


def user_edges(comm: Comm, users: Array, shape: tuple[int, int], blocks: int | Array) -> Array:
    """Return the edges that `by_user` would give. Collective."""
    present, users = _present(comm, users, shape[0])
    return _edges(comm, present, count(users, len(present)), shape, blocks)


def _present(comm: Comm, users: Array, user_count: int) -> tuple[Array, Array]:
    """Return rising codes, among which are all of `users`, and their places there. Local."""
    if comm.size == 1 or user_count <= len(users):
        return np.arange(user_count, dtype=np.int32), users
    places, present = Numbers(users).factorize()
    order = present.argsort(kind="stable")
    return present[order].astype(np.int32), recode(places, placed(np.arange(len(order)), order))


def _edges(
    comm: Comm, present: Array, counts: Array, shape: tuple[int, int], blocks: int | Array
) -> Array:
    if isinstance(blocks, np.ndarray):
        return np.append(blocks[:-1], shape[0])
    own, cuts = comm.block(shape[0]), present.searchsorted(even_bounds(shape[0], comm.size))
    present, counts = _exchanged(comm, present, counts, cuts)
    counts = np.bincount(present - own.start, counts, own.stop - own.start).astype(np.int64)
    return balanced_edges(comm, counts, shape[1], blocks)


def _exchanged(comm: Comm, users: Array, counts: Array, cuts: Array) -> tuple[Array, Array]:
    """Send users and their counts of ratings, those between two cuts to each rank."""
    if comm.size == 1:
        return users, counts
    both, _ = comm.exchange(np.stack([users, counts], axis=1, dtype=np.int32), np.diff(cuts))
    return both[:, 0].copy(), both[:, 1].astype(np.int64)


def automatic_blocks(ratings: int, users: int, items: int) -> int:
    """Choose the side of the grid from the data alone."""
    for_cache = min(2 * users / USERS_PER_BLOCK, math.sqrt(ratings / FEWEST_RATINGS_PER_CELL))
    wanted = min(max(math.sqrt(ratings / RATINGS_PER_CELL), for_cache), MOST_BLOCKS, items / 8)
    if wanted < FEWEST_BLOCKS:
        return max(1, min(FEWEST_BLOCKS, items // 8))
    return FEWEST_BLOCKS << int(math.log2(wanted / FEWEST_BLOCKS))


def rank_bounds(edges: Array, ranks: int) -> Array:
    """Return the first user of each rank, then the number of users."""
    return edges[even_bounds(len(edges) - 1, ranks)]


def balanced_edges(comm: Comm, user_counts: Array, items: int, blocks: int) -> Array:
    """Cut users that are spread in rank order into blocks with equal numbers of ratings.

    −1 blocks is automatic. Collective.
    """
    starts, users = offsets(user_counts), comm.sum(len(user_counts))
    before, ratings = comm.span(int(starts[-1]))
    if blocks < 0:
        blocks = automatic_blocks(ratings, users, items)
    blocks = max(1, min(blocks, items // 2))  # bpr compares the items of a column
    edges = comm.sum(starts[:-1].searchsorted(even_bounds(ratings, blocks) - before))
    edges[-1] = users
    return edges


@compiled()
def count(codes: Array, size: int) -> Array:
    """numpy's bincount, without its 64-bit copy of the codes."""
    counts = np.zeros(size, np.int64)
    for code in codes:
        counts[np.uint32(code)] += 1
    return counts


@compiled()
def _scatter(users: Array, items: Array, bits: Array, cursors: Array, pairs: Array) -> None:
    for n in range(len(users)):
        user = np.uint32(users[n])
        place = np.uint64(cursors[user])
        pairs[place, 0], pairs[place, 1] = items[n], bits[n]
        cursors[user] += 1


@compiled()
def _merge(
    pairs: Array, runs: Any, first: int, stop: int, item_count: int,
    starts: Array, items: Array, bits: Array,
) -> int:  # fmt: skip
    """Join each user's runs. A rating that a later one replaces gets item −1; count those."""
    latest = np.zeros(item_count, np.int64)  # one past the item's latest place
    repeats, (first_runs, run_starts, run_sizes) = 0, runs
    for user in range(first, stop):
        start = place = starts[user]
        for run in range(first_runs[user], first_runs[user + 1]):
            for n in range(run_starts[run], run_starts[run] + run_sizes[run]):
                item = np.uint32(pairs[np.uint64(n), 0])
                if latest[item] > start:
                    items[latest[item] - 1] = -1
                    repeats += 1
                items[np.uint64(place)], bits[np.uint64(place)] = item, pairs[np.uint64(n), 1]
                place += 1
                latest[item] = place
    return repeats


@compiled()
def _digests(starts: Array, items: Array, bits: Array) -> Array:
    """Hash each user's ratings, in their order."""
    digests = np.zeros(len(starts) - 1, np.uint64)
    for user in range(len(digests)):
        digest, half = np.uint64(1), np.uint64(32)
        for n in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            digest ^= digest >> half ^ (np.uint64(bits[n]) << half | np.uint64(items[n]))
            digest *= GOLDEN
        digests[user] = digest
    return digests


@compiled()
def _kept_starts(starts: Array, kept: Array) -> Array:
    result = np.zeros_like(starts)
    for user in range(len(starts) - 1):
        result[user + 1] = result[user]
        for n in range(starts[user], starts[user + 1]):
            result[user + 1] += kept[n]
    return result


@compiled()
def _among(starts: Array, items: Array, other_starts: Array, others: Array, size: int) -> Array:
    """Either side may have more users, or more items, than the other."""
    found, holder = np.zeros(len(items), np.bool_), np.full(size, -1)
    for user in range(min(len(starts), len(other_starts)) - 1):
        if starts[user] < starts[user + 1]:
            for item in others[other_starts[user] : other_starts[user + 1]]:
                if item < size:
                    holder[item] = user
            for n in range(starts[user], starts[user + 1]):
                found[n] = holder[items[n]] == user
    return found
