"""The neighbourhood method, with the mean squared difference as its distance.

Comparing items, the rating of user u for the target t is the weighted mean of u's ratings of the k
items most like t. The weight of item j is 1 / (1 + mean (r_vt − r_vj)²), over the users v who rated
both, with differences counted in quarters of the rating scale. Comparing users is the same on the
transposed ratings.

No similarity matrix is kept. For a batch of targets, each rank sums over its own users, one
allreduce completes the targets' rows of that matrix, and each rank answers for its own users.
"""

import dataclasses

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.csr import offsets
from lowrank_io.job import Job
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.routing import Routing
from mf_mpi.data.by_user import History, count
from mf_mpi.model.model import Model

# The similarities in one batch. Each takes 16 bytes; more save passes over the ratings.
SIMILARITIES = 2**22
# Users who have rated less than this share of the items between them are listed for one by one.
FEW_RATED = 0.5
# Every rating of a usual scale is a whole number of these parts of its range.
PARTS = 25_200


class Neighbours:
    def __init__(self, job: Job, model: Model) -> None:
        """Collective."""
        assert model.history is not None
        self._job, self._options, self._scale = job, model.options, model.scale
        self._item_count = len(model.items)
        history = model.history.transposed(job) if model.options.user_based else model.history
        scale = model.scale
        low, high = min(scale.low, model.clip[0]), max(scale.high, model.clip[1])  # see `tamed`
        values = history.values.clip(low - scale.origin, high - scale.origin)
        self._history = dataclasses.replace(history, values=values)
        self._levels, self._star = values, scale.star or 1.0
        # Whole numbers keep equal distances equal, so that no unit's rounding picks the neighbours.
        parts = (values - np.float64(scale.low - scale.origin)) * (PARTS / 4 / self._star)
        if not job.comm.any(np.abs(parts - np.rint(parts)).max(initial=0) > 0.2):
            self._levels, self._star = np.rint(parts).astype(np.float32), PARTS / 4

    def estimate(self, users: Array, items: Array) -> Array:
        """Predict local pairs of known codes, less the origin. Collective.

        A pair with too few neighbours gets the mean.
        """
        job, history, options = self._job, self._history, self._options
        rows, targets = (items, users) if options.user_based else (users, items)
        routing = Routing.by_range(job.comm, history.bounds, rows)
        rows, targets = routing.to_owners(rows) - history.users.start, routing.to_owners(targets)
        counts = count(targets, history.item_count)
        wanted = np.flatnonzero(job.comm.sum(counts))
        order, starts = targets.argsort(kind="stable"), offsets(counts[wanted])
        estimates, k = np.empty(len(rows), np.float32), min(options.k, history.item_count)

        def answer(batch: slice) -> None:
            weights = self._similarities(history, wanted[batch])
            asked = order[starts[batch.start] : starts[batch.stop]]
            slots = wanted[batch].searchsorted(targets[asked])

            def vote(part: slice) -> None:
                estimates[asked[part]] = _vote(
                    history.starts, history.items, history.values, weights, rows[asked[part]],
                    slots[part], k, options.min_k, self._scale.mean - history.origin,
                )  # fmt: skip

            job.threads.split(vote, len(asked), 1000)

        for batch in tiles(len(wanted), max(1, SIMILARITIES // history.item_count)):
            answer(batch)
        return routing.from_owners(estimates)

    def estimate_all(self, users: Array) -> Array:
        """Like `estimate`, with a row of all items for each of some local users. Collective."""
        comm, history, width = self._job.comm, self._history, self._item_count
        if not self._options.user_based:
            rows = users - history.users.start
            owns = [slice(*history.starts[row : row + 2]) for row in rows]
            if comm.sum(sum(own.stop - own.start for own in owns)) < width * FEW_RATED:
                asked = comm.allgather([(history.items[o], history.values[o]) for o in owns])
                estimates = [[self._from_rated(*rated) for rated in rank] for rank in asked]
                return np.array(estimates[comm.rank], np.float32).reshape(-1, width)
        items = np.arange(width, dtype=np.int32)
        return self.estimate(users.repeat(width), np.tile(items, len(users))).reshape(-1, width)

    def _from_rated(self, items: Array, ratings: Array) -> Array:
        """Similarity is symmetric, so the rows of one user's items serve for all targets."""
        options, width = self._options, self._item_count
        nearest, votes = np.zeros((2, width, min(options.k, len(items))), np.float32)
        found = np.zeros(width, np.int64)
        for batch in tiles(len(items), max(1, SIMILARITIES // width)):
            weights = self._similarities(self._history, items[batch])
            _collect(weights, ratings[batch], nearest, votes, found)
        return _means(nearest, votes, found, options.min_k, self._scale.mean - self._history.origin)

    def _similarities(self, history: History, targets: Array) -> Array:
        sums = np.zeros((len(targets), history.item_count, 2))

        def compare(part: slice) -> None:
            slots = np.full(history.item_count, -1)
            slots[targets[part]] = range(part.start, part.stop)
            _compare(history.starts, history.items, self._levels, slots, sums)

        self._job.threads.split(compare, len(targets))
        return _weights(self._job.comm.sum(sums), self._star)


@compiled()
def _compare(starts: Array, items: Array, values: Array, slots: Array, sums: Array) -> None:
    """For each target that has a slot, and each item: count common users, and add up squares."""
    for user in range(len(starts) - 1):
        own = range(np.uint64(starts[user]), np.uint64(starts[user + 1]))
        for n in own:
            if slots[items[n]] >= 0:
                row, rating = sums[slots[items[n]]], np.float64(values[n])
                for other in own:
                    row[np.uint32(items[other]), 0] += 1
                    row[np.uint32(items[other]), 1] += (rating - values[other]) ** 2


@compiled()
def _weights(sums: Array, star: float) -> Array:
    weights = np.zeros(sums.shape[:2], np.float32)
    for row in range(len(sums)):
        for item in range(sums.shape[1]):
            common, squares = sums[row, item, 0], sums[row, item, 1]
            if common:
                weights[row, item] = common / (common + squares / star**2)
    return weights


@compiled()
def _vote(
    starts: Array, items: Array, values: Array, weights: Array, users: Array, slots: Array,
    k: int, min_k: int, mean: float,
) -> Array:  # fmt: skip
    estimates = np.zeros(len(users), np.float32)
    nearest, votes = np.zeros(k, np.float32), np.zeros(k, np.float32)
    for pair in range(len(users)):
        found, row = 0, weights[slots[pair]]
        for n in range(starts[users[pair]], starts[users[pair] + 1]):
            found = _admit(nearest, votes, found, row[items[n]], values[n])
        estimates[pair] = _mean(nearest, votes, found, min_k, mean)
    return estimates


@compiled(_nrt=False)
def _collect(weights: Array, ratings: Array, nearest: Array, votes: Array, found: Array) -> None:
    """Offer each rating, with its row of weights, to every target."""
    for n in range(len(ratings)):
        for target in range(len(found)):
            weight = weights[n, target]
            if weight:
                found[target] = _admit(
                    nearest[target], votes[target], found[target], weight, ratings[n]
                )


@compiled()
def _means(nearest: Array, votes: Array, found: Array, min_k: int, mean: float) -> Array:
    estimates = np.empty(len(found), np.float32)
    for target in range(len(found)):
        estimates[target] = _mean(nearest[target], votes[target], found[target], min_k, mean)
    return estimates


@compiled(_nrt=False, forceinline=True)
def _admit(nearest: Array, votes: Array, found: int, weight: float, rating: float) -> int:
    """Keep the heaviest neighbours in order, and count them. Of equals, the earlier stays."""
    k = len(nearest)
    if weight <= (nearest[k - 1] if found == k else 0):
        return found
    place = min(found, k - 1)
    while place and nearest[place - 1] < weight:
        nearest[place], votes[place] = nearest[place - 1], votes[place - 1]
        place -= 1
    nearest[place], votes[place] = weight, rating
    return min(found + 1, k)


@compiled(_nrt=False, forceinline=True)
def _mean(nearest: Array, votes: Array, found: int, min_k: int, mean: float) -> float:
    total = weighted = 0.0
    for place in range(found):
        total += nearest[place]
        weighted += np.float64(nearest[place]) * votes[place]
    return weighted / total if found >= min_k else mean
