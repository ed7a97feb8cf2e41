"""Lists of items: the best for a user, and the nearest to an item."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.job import Job
from mf_mpi.data.routing import Routing
from mf_mpi.model.model import Model
from mf_mpi.model.neighbours import Neighbours
from mf_mpi.model.top_k import Barred, Top, top_of_product

ROWS_PER_BLOCK = 2**18  # of output, whose ids are text
NEIGHBOUR_PAIRS = 2**22  # that knn scores at once, on all ranks together


@dataclass
class Lists:
    """This rank's lists, in the order in which they were asked for."""

    names: tuple[str, str]  # of the column that asks, and of the one that answers
    askers: Array  # ids
    item_ids: Array
    top: Top
    known: Array | None = None
    origin: float = 0.0  # of the known askers' scores

    def columns(
        self, rows: slice = slice(None), spell: Callable[[Array, Array], Any] = np.take
    ) -> dict[str, Any]:
        """Return some lists as a table; `spell(ids, codes)` makes a column of ids."""
        listed = self.top.columns[rows] >= 0
        asker, place = np.nonzero(listed)
        columns = {
            self.names[0]: spell(self.askers[rows], asker),
            "rank": place + 1,
            self.names[1]: spell(self.item_ids, self.top.columns[rows][listed]),
            "score": self.top.scores[rows][listed],
        }
        if self.known is not None:
            columns["known"] = self.known[rows][asker]
            if self.origin:
                columns["score"] = columns["score"] + self.origin * columns["known"]
        return columns

    def blocks(self) -> Iterator[dict[str, Array]]:
        size = max(1, ROWS_PER_BLOCK // self.top.columns.shape[1])
        return map(self.columns, tiles(max(1, len(self.askers)), size))


def recommend(job: Job, model: Model, user_ids: Array | None, length: int) -> Lists:
    """List items for this rank's `user_ids`, or with None for all users. Collective."""
    if user_ids is None:
        own = model.own_users
        user_ids = model.users.texts[own]
        top, known = best_items(job, model, np.arange(own.start, own.stop), length)
    else:
        users = model.users.codes(user_ids)
        routing = Routing(job.comm, model.bounds, users)
        top, known = best_items(job, model, routing.to_owners(users), length)
        top = Top(routing.from_owners(top.columns), routing.from_owners(top.scores))
        known = routing.from_owners(known)
    return Lists(("user", "item"), user_ids, model.items.texts, top, known, model.origin)


def best_items(job: Job, model: Model, users: Array, length: int) -> tuple[Top, Array]:
    """List unrated items for some of this rank's users, and say which are known. Collective.

    Any other code gets the most rated items, with their numbers of ratings as scores.
    """
    length = _affordable(job, len(users), min(length, len(model.items)))
    if model.history is None:
        job.progress.warn("The model stores no ratings, so the lists may hold rated items.")
    rows = users - model.own_users.start
    known = (rows >= 0) & (rows < len(model.user_counts))
    known[known] = model.user_counts[rows[known]] > 0
    top = _personal(job, model, rows[known], length)
    if known.all():
        return top, known
    popular = np.argsort(-model.item_counts, kind="stable")[:length]
    counts, every = model.item_counts[popular], Top.empty(len(users), length)
    every.columns[:], every.scores[:] = np.where(counts, popular, -1), counts
    every.columns[known], every.scores[known] = top.columns, top.scores
    return every, known


def similar(job: Job, model: Model, item_ids: Array | None, length: int) -> Lists:
    """List the items whose factors have the largest cosines with those of each item. Collective.

    `item_ids` is the same on all ranks, or None for all items.
    """
    factors, ids = model.factors.item_factors, model.items.texts
    if not factors.shape[1]:
        raise InputError(
            f"A {model.options.algorithm} model has no item factors to compare. Train with "
            "--algorithm svd or bpr."
        )
    items = np.arange(len(ids), dtype=np.int32)
    if item_ids is not None:
        items = model.items.codes(item_ids)
        for absent in item_ids[items < 0].tolist():
            raise InputError(
                f"The model has no item {absent!r}.{did_you_mean(absent, ids.tolist())}"
            )
    items = items[job.comm.block(len(items))]
    length = _affordable(job, len(items), min(length, len(ids)))
    norms = np.linalg.norm(factors.astype(np.float64), axis=1, keepdims=True)
    directions = (factors / np.where(norms, norms, 1)).astype(np.float32)
    itself = Barred(np.arange(len(items)), np.arange(len(items)) + 1, items)
    bias = np.zeros(len(ids), np.float32)
    top = top_of_product(job.threads, directions[items], directions, bias, itself, length)
    np.clip(top.scores, -1, 1, out=top.scores)
    return Lists(("item", "neighbor"), ids[items], ids, top)


def _affordable(job: Job, lists: int, length: int) -> int:
    job.require_memory(16 * lists * length, "Making the lists", "Ask for fewer or shorter ones.")
    return length


def _personal(job: Job, model: Model, rows: Array, length: int) -> Top:
    factors, history, none = model.factors, model.history, np.zeros(len(rows), np.int64)
    rated = Barred(none, none, np.empty(0, np.int32))
    if history:
        rated = Barred(history.starts[rows], history.starts[rows + 1], history.items)
    bias = np.where(model.item_counts, factors.item_bias, -np.inf)
    if model.options.algorithm == "knn":
        return _by_neighbours(job, model, rows + model.own_users.start, bias, rated, length)
    left = factors.user_factors[rows]
    top = top_of_product(job.threads, left, factors.item_factors, bias, rated, length)
    top.scores += (factors.offset - model.origin + factors.user_bias[rows])[:, None]
    return top


def _by_neighbours(
    job: Job, model: Model, users: Array, bias: Array, rated: Barred, length: int
) -> Top:
    neighbours, top = Neighbours(job, model), Top.empty(len(users), length)
    items = np.arange(len(model.items), dtype=np.int32)
    size = max(1, NEIGHBOUR_PAIRS // (len(items) * job.comm.size))
    for rows in tiles(job.comm.max(len(users)), size):
        some = users[rows].astype(np.int32)
        scores = neighbours.estimate(some.repeat(len(items)), np.tile(items, len(some)))
        top.offer(rows, scores.reshape(-1, len(items)) + bias, 0, rated)
    return top
