"""Predicting ratings for pairs that any rank may hold."""

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.job import Job
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.routing import Routing, fetch
from lowrank_io.table.columns import Numbers
from mf_mpi.data.by_user import RATINGS_PER_THREAD
from mf_mpi.data.ratings import Ratings
from mf_mpi.model.model import Model
from mf_mpi.model.neighbours import Neighbours

BYTES_PER_PAIR = 32
PAIRS_AT_ONCE = 2**17  # whose items a rank fetches


def predict_rows(job: Job, model: Model, pairs: Ratings) -> tuple[Array, Array]:
    """Like `predict`, for rows as they were read, and warns if most are unknown. Collective."""
    estimates, known = predict(job, model, *model.codes(pairs))
    warn_of_unknown(job, model, *job.comm.sum(np.array([np.count_nonzero(~known), len(known)])))
    return estimates, known


def warn_of_unknown(job: Job, model: Model, unknown: int, rows: int) -> None:
    """Collective."""
    if unknown > rows / 2:
        job.progress.warn(
            f"{unknown:,} of {rows:,} rows have a user or an item that the model does not know, "
            "and get only the mean and the biases. Check the order of the columns, and how the "
            f"ids are spelled: the model has user {model.users.first()!r} and item "
            f"{model.items.first()!r}."
        )


def predict(job: Job, model: Model, users: Array, items: Array) -> tuple[Array, Array]:
    """Return each local pair's prediction and whether it is known; −1 is no code. Collective."""
    job.require_more(BYTES_PER_PAIR * len(users), "Predicting", "Run on more nodes, or in parts.")
    factors, routing = model.factors, Routing.by_range(job.comm, model.bounds, users)
    users, items = routing.to_owners(users), routing.to_owners(items)
    estimates, known = np.empty(len(users), np.float32), np.empty(len(users), bool)
    origin = model.origin
    fallback = 0.0 if model.options.implicit else model.scale.mean - origin

    def score(batch: slice) -> None:
        places, rows = items[batch], [factors.item_bias, factors.item_factors]
        if job.comm.size > 1:
            places, wanted = Numbers(places.clip(0)).factorize()
            rows = [fetch(job.comm, model.items.bounds, own, wanted) for own in rows]
        job.threads.split(
            lambda part: _score(
                users[batch][part], items[batch][part], model.own_users.start,
                factors.offset - origin, fallback,
                model.user_counts, factors.user_bias, factors.user_factors,
                model.item_counts, places[part], rows[0], rows[1],
                estimates[batch][part], known[batch][part],
            ),
            len(places), RATINGS_PER_THREAD,
        )  # fmt: skip

    for batch in tiles(job.comm.max(len(users)), PAIRS_AT_ONCE):
        score(batch)
    if model.options.algorithm == "knn":
        estimates[known] = Neighbours(job, model).estimate(users[known], items[known])
    if origin:
        estimates = np.add(estimates, origin, dtype=np.float64)
    if not model.options.implicit:
        estimates.clip(*model.clip, out=estimates)
    return routing.from_owners(estimates), routing.from_owners(known)


@compiled(fastmath=REORDER)
def _score(
    users: Array, items: Array, first_user: int, offset: float, fallback: float,
    user_counts: Array, user_bias: Array, user_factors: Array,
    item_counts: Array, places: Array, item_bias: Array, item_factors: Array,
    estimates: Array, known: Array,
) -> None:  # fmt: skip
    for n in range(len(users)):
        user, item = users[n] - first_user, items[n]
        has_user = user >= 0 and user_counts[user] > 0
        has_item = item >= 0 and item_counts[item] > 0
        known[n] = has_user and has_item
        estimate = offset if known[n] else fallback
        if has_user:
            estimate += user_bias[user]
        if has_item:
            estimate += item_bias[places[n]]
        if known[n]:
            product = np.float32(0)
            for k in range(user_factors.shape[1]):
                product += user_factors[user, k] * item_factors[places[n], k]
            estimate += float(product)
        estimates[n] = estimate
