"""Lists of items: the best for a user, and the nearest to an item."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.job import Job
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.routing import Routing, fetch
from lowrank_io.table.texts import Texts
from mf_mpi.data.events import Events
from mf_mpi.data.ids import Ids
from mf_mpi.model.explanations import REASONS, explain_users
from mf_mpi.model.model import Model
from mf_mpi.model.neighbours import Neighbours
from mf_mpi.model.top_k import TILE_ROWS, Seen, Top, empty_heaps, top_of_product

PLACES_AT_ONCE = 2**21  # in the lists that a command makes before it writes them
BYTES_PER_PLACE = 32
ROWS_PER_BLOCK = 2**18  # of output, whose ids are text
NEIGHBOUR_PAIRS = 2**22  # that knn scores at once, on all ranks together


@dataclass
class Request:
    """What the lists may hold."""

    length: int
    include_seen: bool = False
    allowed: Array | None = None  # a flag for each item; None is all

    def bias(self, model: Model) -> Array:
        """Return a copy of the items' biases, with −∞ for those that no list may hold."""
        bias = model.catalogue.bias
        return bias.copy() if self.allowed is None else np.where(self.allowed, bias, -np.inf)


def allowed_items(model: Model, items: Any, exclude: Any) -> Array | None:
    """Flag the `items` that are not in `exclude`. Unknown ids are ignored. Collective."""
    if items is None and exclude is None:
        return None
    allowed = np.full(len(model.items) + 1, items is None)  # the last is for the code −1
    for ids, flag in ((items, True), (exclude, False)):
        if ids is not None:
            allowed[model.items.find(ids)] = flag
    return allowed[:-1]


def warn_of_strange_items(job: Job, model: Model, name: str, ids: Any) -> None:
    """A filter or a basket of which nothing is known is likely spelled otherwise. Collective."""
    if ids is not None and len(codes := model.items.find(ids)) and (codes < 0).all():
        job.progress.warn(
            f"The model knows none of the items in {name}. Check how they are spelled: it has item "
            f"{model.items.first()!r}."
        )


@dataclass
class Lists:
    """This rank's lists, in the order in which they were asked for."""

    names: tuple[str, str]  # of the column that asks, and of the one that answers
    askers: Array  # ids
    items: Ids
    top: Top
    known: Array | None = None
    origin: float = 0.0  # of the known askers' scores
    reasons: Array | None = None  # for each place of each list, the past items behind it, or −1

    def __post_init__(self) -> None:
        """Fetch the ids of the listed items. Collective."""
        self._listed = self.items.spelled(self.top.columns)
        self._reasons = None if self.reasons is None else self.items.spelled(self.reasons)

    def columns(
        self, rows: slice = slice(None), spell: Callable[[Array, Array], Any] = np.take
    ) -> dict[str, Any]:
        """Return some lists as a table; `spell(ids, codes)` makes a column of ids."""
        listed = self.top.columns[rows] >= 0
        asker, place = np.nonzero(listed)
        columns = {
            self.names[0]: spell(self.askers[rows], asker),
            "rank": place + 1,
            self.names[1]: spell(self._listed[0], self._listed[1][rows][listed]),
            "score": self.top.scores[rows][listed],
        }
        if self.known is not None:
            columns["known"] = self.known[rows][asker]
            if self.origin:
                columns["score"] = columns["score"] + self.origin * columns["known"]
        if self._reasons:
            ids, places = self._reasons
            for number, column in enumerate(places[rows][listed].T, 1):
                columns[f"because_{number}"] = spell(ids, column)
        return columns

    def blocks(self) -> Iterator[dict[str, Array]]:
        size = max(1, ROWS_PER_BLOCK // self.top.columns.shape[1])
        return map(self.columns, tiles(max(1, len(self.askers)), size))


def recommend(
    job: Job, model: Model, user_ids: Texts | None, request: Request, explain: bool = False
) -> Lists:
    """List items for `user_ids`, the same on all ranks, or for all users. Collective."""
    return next(recommend_in_batches(job, model, user_ids, request, explain, sys.maxsize))


def recommend_in_batches(
    job: Job, model: Model, user_ids: Texts | None, request: Request, explain: bool,
    places: int = PLACES_AT_ONCE,
) -> Iterator[Lists]:  # fmt: skip
    """Making each batch is collective."""
    if user_ids is None:
        user_ids = model.users.take(codes := np.r_[model.own_users])
    else:
        codes = model.users.codes(user_ids := user_ids.take(np.r_[job.comm.block(len(user_ids))]))
    for batch in _batches(job, len(codes), min(request.length, len(model.items)), places):
        routing, reasons = Routing.by_range(job.comm, model.bounds, codes[batch]), None
        users = routing.to_owners(codes[batch])
        top, known = best_items(job, model, users, request)
        if explain:
            reasons = np.full((*top.columns.shape, REASONS), -1, np.int32)
            whole = model.with_all_items
            reasons[known] = explain_users(job, whole, users[known], top.columns[known])
            reasons = routing.from_owners(reasons)
        top = Top(routing.from_owners(top.columns), routing.from_owners(top.scores))
        askers, known = user_ids.take(np.arange(len(codes))[batch]), routing.from_owners(known)
        yield Lists(
            ("user", "item"), askers.array(), model.items, top, known, model.origin, reasons
        )


def best_items(job: Job, model: Model, users: Array, request: Request) -> tuple[Top, Array]:
    """List items for some of this rank's users, and say which are known. Collective.

    Any other code gets the most popular items, with their popularity as scores.
    """
    length = _affordable(job, model, len(users), min(request.length, len(model.items)))
    if model.history is None and not request.include_seen:
        job.progress.warn("The model stores no ratings, so the lists may hold rated items.")
    rows = users - model.own_users.start
    known = (rows >= 0) & (rows < len(model.user_counts))
    known[known] = model.knows(rows[known])
    top = _personal(job, model, rows[known], request, length)
    if known.all():
        return top, known
    every, catalogue = Top.empty(len(users), length), model.catalogue
    popular = _first_unseen(model, users[~known], catalogue.popular(request.bias(model)), request)
    every.columns[~known], every.scores[~known] = popular, catalogue.popularity[popular]
    every.columns[known], every.scores[known] = top.columns, top.scores
    return every, known


def most_popular(job: Job, model: Model, users: Array, request: Request) -> Array:
    """List the items with the most users, which any model should beat. Collective."""
    counts = model.item_counts
    if model.options.implicit and model.history:
        counts = model.history.positive().item_counts()
    order = np.argsort(-counts, kind="stable")
    return _first_unseen(model, users, order[counts[order] > 0], request)


def similar(job: Job, model: Model, item_ids: Texts | None, length: int) -> Lists:
    """List the items whose factors have the largest cosines with those of each item. Collective.

    `item_ids` is the same on all ranks, or None for all items.
    """
    return next(similar_in_batches(job, model, item_ids, length, sys.maxsize))


def similar_in_batches(
    job: Job, model: Model, item_ids: Texts | None, length: int, places: int = PLACES_AT_ONCE
) -> Iterator[Lists]:
    """Making each batch is collective."""
    factors, ids = model.factors.item_factors, model.items
    model.catalogue.require_factors("to compare")
    items = np.arange(len(ids), dtype=np.int32)
    if item_ids is not None:
        items = model.items.codes(item_ids)
        for absent in item_ids.take(np.flatnonzero(items < 0)).tolist():
            hint = max(job.comm.allgather(did_you_mean(absent, ids.own.tolist())))
            raise InputError(f"The model has no item {absent!r}.{hint}")
    items = items[job.comm.block(len(items))]
    job.require_more(factors.nbytes, "Comparing the items", "Run on more nodes.")
    norms = np.sqrt(np.einsum("ij,ij->i", factors, factors, dtype=np.float64))[:, None]
    directions = np.divide(factors, np.where(norms, norms, 1), out=np.empty_like(factors))
    bias, length = np.zeros(len(ids), np.float32), min(length, len(ids))
    for some in (items[batch] for batch in _batches(job, len(items), length, places)):
        _affordable(job, model, len(some), length)
        itself = Seen(np.arange(len(some)), np.arange(len(some)) + 1, some)
        left = fetch(job.comm, ids.bounds, directions, some)
        top = top_of_product(job.threads, left, directions, bias, itself, length, comm=job.comm)
        np.clip(top.scores, -1, 1, out=top.scores)
        yield Lists(("item", "neighbor"), ids.take(some).array(), ids, top)


def _affordable(job: Job, model: Model, lists: int, length: int) -> int:
    need = lists * (BYTES_PER_PLACE * length + model.factors.item_factors[:1].nbytes)
    job.require_more(need, "Making the lists", "Ask for fewer or shorter ones.")
    return length


def _batches(job: Job, lists: int, length: int, places: int) -> Iterator[slice]:
    """As many on every rank, and at least one. A list's factors count as so many places."""
    return tiles(
        max(1, job.comm.max(lists)), TILE_ROWS * (1 + places // (length + 16) // TILE_ROWS)
    )


def _seen(model: Model, users: Array, request: Request) -> Seen:
    """Return what some users may not get again; those of other ranks, and −1, have had nothing."""
    seen, history = Seen.nothing(len(users)), model.history
    if history and not request.include_seen:
        rows = users - model.own_users.start
        own = (rows >= 0) & (rows < len(model.user_counts))
        seen.starts[own], seen.stops[own] = history.starts[rows[own]], history.starts[rows[own] + 1]
        seen.columns = history.items
    return seen


def _personal(job: Job, model: Model, rows: Array, request: Request, length: int) -> Top:
    factors, users, bias = model.factors, rows + model.own_users.start, request.bias(model)
    seen, linked = _seen(model, users, request), None
    if model.terms and isinstance(history := model.history, Events):
        linked = model.terms.linked(history, rows)
        if request.include_seen:
            places, starts = history.places_of(rows)
            bonus = model.options.repeat_weight * model.terms.weighting.events(history, places)
            seen = Seen(starts[:-1], starts[1:], history.items[places], bonus)
    if model.options.algorithm == "knn":
        return _by_neighbours(job, model, users, bias, seen, length)
    left = factors.user_factors[rows]
    top = top_of_product(
        job.threads, left, factors.item_factors, bias, seen, length, linked, job.comm
    )
    top.scores += (factors.offset - model.origin + factors.user_bias[rows])[:, None]
    return top


def _by_neighbours(
    job: Job, model: Model, users: Array, bias: Array, seen: Seen, length: int
) -> Top:
    neighbours, top = Neighbours(job, model), Top.empty(len(users), length)
    size = max(1, NEIGHBOUR_PAIRS // (len(bias) * job.comm.size))
    for rows in tiles(job.comm.max(len(users)), size):
        scores = neighbours.estimate_all(users[rows].astype(np.int32)) + bias
        heaps = empty_heaps(len(scores), length)
        seen.offer(rows, scores, 0, heaps)
        top.fill(rows, heaps)
    return top


def _first_unseen(model: Model, users: Array, order: Array, request: Request) -> Array:
    seen = _seen(model, users, request)
    lists = np.full((len(users), min(request.length, len(model.items))), -1, np.int32)
    _skip_seen(order, seen.starts, seen.stops, seen.columns, len(model.items), lists)
    return lists


@compiled()
def _skip_seen(
    order: Array, starts: Array, stops: Array, seen: Array, item_count: int, lists: Array
) -> None:
    holder = np.full(item_count, -1)
    for row in range(len(lists)):
        for item in seen[starts[row] : stops[row]]:
            holder[item] = row
        place = 0
        for item in order:
            if place == lists.shape[1]:
                break
            if holder[item] != row:
                lists[row, place] = item
                place += 1
