"""Logs of events, sorted by user. The values of a repeated pair add up: a return is negative."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import offsets
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.routing import Routing
from lowrank_io.storage.checkpoint_file import fingerprint
from mf_mpi.data.by_user import History, count, rank_bounds, user_edges

# A sum that is this share of its terms is the rounding of a purchase and its return.
CANCELLED = 1e-6


@dataclass(kw_only=True)
class Events(History):
    """An entry is one line of a log or, once `summed`, all lines of its pair."""

    counts: Array  # how many of the entry's lines have a value above 0
    times: Array | None = None  # of its latest line, in days; NaN if unknown

    @classmethod
    def of(cls, history: History) -> Events:
        """Take each rating for one event."""
        if isinstance(history, Events):
            return history
        values = history.values + np.float32(history.origin)
        shape = history.comm, history.edges, history.item_count, history.starts
        return cls(*shape, history.items, values, counts=(values > 0).astype(np.int32))

    def plain(self) -> History:
        """Forget the counts and the times."""
        return History(self.comm, self.edges, self.item_count, self.starts, self.items, self.values)

    def entries(self) -> dict[str, Array]:
        times = {} if self.times is None else {"times": self.times}
        return super().entries() | {"counts": self.counts} | times

    def fingerprint(self) -> int:
        times = [] if self.times is None else [self.times]
        return super().fingerprint() ^ fingerprint(self.comm, *times)

    def pairs(self) -> tuple[Array, Array]:
        """Number the pairs as they first appear. Return each entry's, and each user's first."""
        return _number_pairs(self.starts, self.items, self.item_count)

    def summed(self) -> Events:
        """Join the entries of each pair. Local."""
        pairs, starts = self.pairs()
        size = int(starts[-1])
        if size == len(pairs):
            return self
        items, times = np.empty(size, np.int32), None
        items[pairs] = self.items
        values = np.bincount(pairs, self.values)
        values[abs(values) < CANCELLED * np.bincount(pairs, abs(self.values))] = 0
        if self.times is not None:
            times = np.full(size, np.nan)
            np.fmax.at(times, pairs, self.times)
        return dataclasses.replace(
            self, starts=starts, items=items, values=values.astype(np.float32), times=times,
            counts=np.bincount(pairs, self.counts).astype(np.int32),
        )  # fmt: skip

    def followed_by(self, later: Events) -> Events:
        """Append to each user's entries those of a log that lines up with this. Collective."""
        users = np.concatenate([self.user_of_each(), later.user_of_each()])
        more = later.entries()
        entries = {
            name: np.concatenate([rows, more[name]]) for name, rows in self.entries().items()
        }
        return _sorted(self.comm, users, entries, later.edges, later.item_count)


def events_by_user(
    job: Job, users: Array, items: Array, values: Array, times: Array | None,
    shape: tuple[int, int], blocks: int | Array = -1,
) -> Events:  # fmt: skip
    """Like `by_user`, but every line is kept. Collective."""
    edges = user_edges(job.comm, users, shape, blocks)
    entries = {"items": items, "values": values, "counts": (values > 0).astype(np.int32)}
    if times is not None:
        entries["times"] = times
    return _sorted(job.comm, users, entries, edges, shape[1])


def _sorted(
    comm: Comm, users: Array, entries: dict[str, Array], edges: Array, item_count: int
) -> Events:
    bounds = rank_bounds(edges, comm.size)
    routing, (first, stop) = (
        Routing.by_range(comm, bounds, users),
        bounds[comm.rank : comm.rank + 2],
    )
    rows = (routing.to_owners(users) - first).astype(np.int32)
    starts = offsets(count(rows, stop - first))
    order = _stable_order(rows, starts[:-1].copy())
    moved = {name: routing.to_owners(column).take(order) for name, column in entries.items()}
    items, values, counts = moved["items"], moved["values"], moved["counts"]
    return Events(
        comm, edges, item_count, starts, items, values, counts=counts, times=moved.get("times")
    )


@compiled()
def _stable_order(rows: Array, cursors: Array) -> Array:
    order = np.empty(len(rows), np.int64)
    for n in range(len(rows)):
        order[cursors[rows[n]]] = n
        cursors[rows[n]] += 1
    return order


@compiled()
def _number_pairs(starts: Array, items: Array, item_count: int) -> tuple[Array, Array]:
    pairs, firsts = np.empty(len(items), np.int64), np.zeros(len(starts), np.int64)
    latest, found = np.full(item_count, -1), 0  # the latest pair that holds each item
    for user in range(len(starts) - 1):
        for n in range(starts[user], starts[user + 1]):
            if latest[items[n]] < firsts[user]:
                latest[items[n]] = found
                found += 1
            pairs[n] = latest[items[n]]
        firsts[user + 1] = found
    return pairs, firsts
