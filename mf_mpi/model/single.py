"""One list, for a user or for a basket. Safe from several threads: nothing here changes the model.

Local, unless the model is spread over ranks; each then keeps a copy of all items. Only `knn` reads
the rows of other users.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.progress import Progress
from lowrank_io.runtime.threads import Threads
from lowrank_io.storage.checkpoint_file import CheckpointFile
from mf_mpi.data.events import Events
from mf_mpi.model.explanations import REASONS, strongest
from mf_mpi.model.model import Model
from mf_mpi.model.ranking import Lists, Request, best_items
from mf_mpi.model.top_k import Top

BASKET = "basket"  # its name in the column of users


@dataclass
class Basket:
    """The known items of a user who has nothing else, each taken as liked just now."""

    items: Array
    weights: Array
    parts: Array  # see Catalogue.parts
    bonus: Array

    @classmethod
    def of(cls, model: Model, ids: Any) -> Basket:
        catalogue, codes = model.catalogue, model.items.find(ids)
        catalogue.require_factors("to place a basket among")
        codes = codes[(codes >= 0) & (catalogue.bias[codes] > -np.inf)]
        items, counts = np.unique(codes, return_counts=True)
        weights: Array = np.ones(len(items))
        bonus: Array = np.zeros(len(items))
        if model.terms:
            weights = model.terms.weighting.fresh_weights(counts)
            bonus = model.options.repeat_weight * counts
        liked = 1.0 if model.options.implicit else model.scale.high - model.origin
        parts = catalogue.parts(items, weights, catalogue.targets(items, liked))
        return cls(items, weights, parts, bonus)


def top(model: Model, user: Any, basket: Any, request: Request) -> tuple[Array, Array]:
    """Return the ids and the scores of one user's list, or else of a basket's."""
    if (user is None) == (basket is None):
        raise InputError("Give either a user or a basket.")
    model = model.with_all_items
    if basket is not None:
        items, scores = _for_basket(model, Basket.of(model, basket), request)
        return model.items.texts[items], scores
    codes, comm = model.users.find(user), model.comm
    if len(codes) != 1:
        raise InputError("top takes one user. For several, use recommend.")
    code, found = int(codes[0]), (codes[:0], np.empty(0, np.float32))
    owner = max(0, int(model.bounds.searchsorted(code, "right")) - 1)
    if model.options.algorithm == "knn":
        found = _by_neighbours(model, codes[: int(comm.rank == owner)], request)
    elif comm.rank == owner:
        found = _for_user(model, code, request)
    items, scores = comm.broadcast(found, owner)
    return model.items.texts[items], scores


def basket_lists(model: Model, ids: Any, request: Request, explain: bool, shown: bool) -> Lists:
    """Return a basket's list as a table; an empty one on the ranks where it is not `shown`."""
    model = model.with_all_items
    basket, length = Basket.of(model, ids), min(request.length, len(model.items))
    items, scores = _for_basket(model, basket, request)
    rows, known = int(shown), len(basket.items) > 0
    best = Top(np.full((rows, length), -1, np.int32), np.zeros((rows, length), scores.dtype))
    best.columns[:, : len(items)], best.scores[:, : len(items)] = items, scores
    reasons = None
    if explain:
        reasons = np.full((rows, length, REASONS), -1, np.int32)
        weighted = basket.items, basket.weights, basket.parts, basket.bonus
        reasons[:, : len(items)] = strongest(model, *weighted, items)
    askers, flags = np.full(rows, BASKET), np.full(rows, known)
    return Lists(("user", "item"), askers, model.items, best, flags, reasons=reasons)


def _by_neighbours(model: Model, users: Array, request: Request) -> tuple[Array, Array]:
    job = Job(model.comm, Threads(), sys.maxsize, Progress(), CheckpointFile(model.comm))
    best, known = best_items(job, model, users, request)
    listed = best.columns >= 0
    return best.columns[listed], _with_origin(model, best.scores[listed], bool(known.any()))


def _for_user(model: Model, user: int, request: Request) -> tuple[Array, Array]:
    """Return items and their scores, for one of this rank's users or for the code −1."""
    row, factors, history = user - model.own_users.start, model.factors, model.history
    bias = request.bias(model)
    if user >= 0 and history:
        own = slice(history.starts[row], history.starts[row + 1])
        if not request.include_seen:
            bias[history.items[own]] = -np.inf
        if (terms := model.terms) and isinstance(history, Events):
            if request.include_seen:
                events = terms.weighting.events(history, own)
                bias[history.items[own]] += model.options.repeat_weight * events
            if linked := terms.linked(history, np.array([row])):
                linked.add(slice(1), bias[None], 0)
    if user < 0 or not model.knows(row):
        return _popular(model, bias, request)
    return _scan(model, factors.user_factors[row], factors.user_bias[row], bias, request)


def _for_basket(model: Model, basket: Basket, request: Request) -> tuple[Array, Array]:
    """Return items and their scores."""
    bias = request.bias(model)
    if not len(basket.items):
        return _popular(model, bias, request)
    if model.terms:
        model.terms.add_links(bias, basket.items, basket.weights)
    bias[basket.items] += basket.bonus if request.include_seen else -np.inf
    return _scan(model, model.catalogue.usual_user + basket.parts.sum(axis=0), 0, bias, request)


def _scan(
    model: Model, vector: Array, user_bias: float, bias: Array, request: Request
) -> tuple[Array, Array]:
    items, scores = model.catalogue.scanner.top(vector, bias, min(request.length, len(bias)))
    scores += np.float32(model.factors.offset - model.origin + user_bias)
    return items, _with_origin(model, scores, True)


def _with_origin(model: Model, scores: Array, known: bool) -> Array:
    return np.add(scores, model.origin, dtype=np.float64) if model.origin and known else scores


def _popular(model: Model, bias: Array, request: Request) -> tuple[Array, Array]:
    items = model.catalogue.popular(bias)[: request.length]
    return items, model.catalogue.popularity[items].astype(np.float32)
