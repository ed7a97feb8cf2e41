"""From the rows that were read to ratings by user."""

from dataclasses import dataclass, field

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.routing import Routing
from mf_mpi.data.by_user import History, by_user
from mf_mpi.data.events import events_by_user
from mf_mpi.data.ids import Ids
from mf_mpi.data.rating_columns import Reading
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.times import in_days

# The rows as read, their copy sorted by user, and what arrives from the other ranks.
SORTING_BYTES_PER_RATING = 28
SORTING_BYTES_PER_EVENT = 80


@dataclass
class Dataset:
    history: History  # `Events` for a log, whose pairs may repeat
    users: Ids
    items: Ids
    rated: bool  # False for bare pairs, whose values are then 1
    notes: list[str] = field(default_factory=list)
    repeats: int = 0
    reading: Reading = field(default_factory=Reading)


def as_dataset(job: Job, ratings: Ratings, blocks: int = -1, events: bool = False) -> Dataset:
    """Collective."""
    each = SORTING_BYTES_PER_EVENT if events else SORTING_BYTES_PER_RATING
    job.require_memory(each * len(ratings), "Sorting the ratings", "Run on more nodes.")
    with job.stage("partition"):
        coded = ratings.user, ratings.item, ratings.user_ids, ratings.item_ids
        if events:
            return _logged(job, ratings, *coded, blocks)
        return _sorted(job, ratings, *coded, blocks, ratings.origin)


def lined_up(
    job: Job, ratings: Ratings, users: Ids, items: Ids, edges: Array, origin: float,
    events: bool = False,
) -> Dataset:  # fmt: skip
    """Sort more ratings by the codes, blocks and origin of others. New ids are last. Collective."""
    each = SORTING_BYTES_PER_EVENT if events else SORTING_BYTES_PER_RATING
    job.require_more(each * len(ratings), "Sorting the ratings", "Run on more nodes.")
    users, user = users.extended(ratings.user_ids, ratings.user)
    items, item = items.extended(ratings.item_ids, ratings.item)
    coded = user, item, users, items
    if events and not origin:
        return _logged(job, ratings, *coded, edges)
    return _sorted(job, ratings, *coded, edges, origin)


def _logged(
    job: Job, ratings: Ratings, user: Array, item: Array, users: Ids, items: Ids,
    blocks: int | Array,
) -> Dataset:  # fmt: skip
    times = None if ratings.time is None else in_days(job.comm, ratings.time)
    values, shape = _stored_values(ratings, 0.0), (len(users), len(items))
    log = events_by_user(job, user, item, values, times, shape, blocks)
    notes = ratings.notes_for(events=True)
    pairs = int(log.pairs()[1][-1])
    if repeats := job.comm.sum(len(log.items) - pairs):
        notes.append(f"{repeats:,} events repeat a pair of user and item, and are added to it.")
    if returns := job.comm.sum(int(np.count_nonzero(values < 0))):
        notes.append(f"{returns:,} events have a negative value, and subtract from their pair.")
    return Dataset(log, users, items, ratings.value is not None, notes, repeats, ratings.reading)


def _sorted(
    job: Job, ratings: Ratings, user: Array, item: Array, users: Ids, items: Ids,
    blocks: int | Array, origin: float,
) -> Dataset:  # fmt: skip
    values, shape = _stored_values(ratings, origin), (len(users), len(items))
    history = by_user(job, user, item, values, shape, blocks, origin)
    repeats, notes = job.comm.sum(len(ratings) - len(history.items)), ratings.notes
    if repeats:
        if ratings.time_fault and ratings.value is not None:
            raise InputError(f"Of a repeated pair the latest rating counts. {ratings.time_fault}")
        winner = "last"
        if ratings.time is not None:
            winner = "latest"
            if job.comm.any(not (kept := ~_outdated(history, user, item, ratings.time)).all()):
                rows = user[kept], item[kept], values[kept]
                history = by_user(job, *rows, shape, history.edges, origin)
        notes = [
            *notes,
            f"{repeats:,} repeated pairs of user and item: the {winner} rating counts.",
        ]
    return Dataset(
        history, users, items, ratings.value is not None, notes, repeats, ratings.reading
    )


def _stored_values(ratings: Ratings, origin: float) -> Array:
    value = np.ones(len(ratings), np.float32) if ratings.value is None else ratings.value
    if origin:
        value = np.subtract(value, origin, dtype=np.float64)
    return value.astype(np.float32, copy=False)


def _outdated(history: History, user: Array, item: Array, time: Array) -> Array:
    """Flag the rows that are older than an earlier line of their pair. Collective.

    The last line of the others is then the latest. A row with no time is older than any with one.
    """
    routing = Routing.by_range(history.comm, history.bounds, user)
    pairs = routing.to_owners(user.astype(np.int64) * history.item_count + item)
    order, outdated = pairs.argsort(kind="stable"), np.empty(len(pairs), bool)
    times = routing.to_owners(time)[order]
    if times.dtype.kind == "f":
        times[np.isnan(times)] = -np.inf
    outdated[order] = _below_running_maximum(pairs[order], times)
    return routing.from_owners(outdated)


@compiled()
def _below_running_maximum(groups: Array, values: Array) -> Array:
    below, largest = np.zeros(len(groups), np.bool_), 0
    for n in range(len(groups)):
        if groups[n] == groups[largest] and values[n] < values[largest]:
            below[n] = True
        else:
            largest = n
    return below
