"""Synthetic ratings: skewed activity and popularity, a planted low-rank signal, and noise.

No pair is repeated. Users are drawn in batches keyed by position, so any rank can make any batch.
"""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import offsets
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.jit import REORDER, compiled
from mf_mpi.options import GenerateOptions
from mf_mpi.streams import Stream

RANK = 16  # the planted factors' variances fall as 1, 1/2, 1/3, ...
MEAN = 3.5
BIAS_DEVIATION = 0.35
SIGNAL_DEVIATION = 0.6
NOISE_DEVIATION = 0.6
# The item of popularity rank j is drawn in proportion to 1 / (j + HEAD × items).
HEAD = 0.01
BATCH_USERS = 512


def generate(job: Job, shape: GenerateOptions) -> dict[str, Array]:
    """Return this rank's rows of user, item and rating. Ids count from 1. Collective."""
    if shape.ratings > shape.users * shape.items:
        raise InputError(
            f"{shape.users:,} users and {shape.items:,} items allow at most "
            f"{shape.users * shape.items:,} ratings, not {shape.ratings:,}."
        )
    need = 12 * shape.ratings / job.comm.size + 40 * shape.users + 200 * shape.items
    job.require_memory(need, "Generating the ratings", "Run on more nodes.")
    rng = np.random.default_rng([shape.seed, Stream.GENERATE])
    starts = offsets(_activity(rng, shape))
    by_popularity = rng.permutation(shape.items).astype(np.int32)
    item_rows = _planted(rng, shape.items, np.ones(RANK))
    spectrum = 1 / np.sqrt(1 + np.arange(RANK))
    spectrum *= SIGNAL_DEVIATION / np.linalg.norm(spectrum)
    batches = range(0, shape.users, BATCH_USERS)
    own = batches[job.comm.block(len(batches))]
    origin, end = starts[np.minimum([own.start, own.stop], shape.users)]
    users, items, ratings = (np.empty(end - origin, t) for t in (np.int32, np.int32, np.float32))

    def draw(first: int) -> None:
        rng = np.random.default_rng([shape.seed, Stream.GENERATE, 1 + first])
        cuts = starts[first : first + BATCH_USERS + 1]
        counts, rows = np.diff(cuts), slice(cuts[0] - origin, cuts[-1] - origin)
        user = np.arange(len(counts)).repeat(counts)
        item = by_popularity[_choose(rng, counts, shape.items)]
        signal = _signal(_planted(rng, len(counts), spectrum), item_rows, user, item)
        rating = MEAN + signal + NOISE_DEVIATION * rng.standard_normal(len(user), np.float32)
        order = rng.permutation(len(user))
        users[rows], items[rows] = user[order] + first + 1, item[order] + 1
        ratings[rows] = np.rint(2 * rating[order]).clip(1, 10) / 2

    job.threads.map(draw, own)
    return {"user": users, "item": items, "rating": ratings}


def _activity(rng: np.random.Generator, shape: GenerateOptions) -> Array:
    """Give exactly the number of ratings to the users: one each if possible, then log-normally."""
    weights = rng.lognormal(size=shape.users)
    counts = np.full(shape.users, int(shape.ratings >= shape.users))
    while left := shape.ratings - counts.sum():
        weights[counts == shape.items] = 0
        counts = np.minimum(counts + rng.multinomial(left, weights / weights.sum()), shape.items)
    return counts


def _planted(rng: np.random.Generator, count: int, deviations: Array) -> Array:
    """Return rows of a bias and factors."""
    return (rng.normal(size=(count, 1 + RANK)) * [BIAS_DEVIATION, *deviations]).astype(np.float32)


@compiled()
def _choose(rng: np.random.Generator, counts: Array, items: int) -> Array:
    """Draw distinct popularity ranks for each user."""
    chosen, owner = np.zeros(counts.sum(), np.int64), np.zeros(items, np.int64)
    place, span = 0, np.log(1 + 1 / HEAD)
    for user in range(len(counts)):
        for _ in range(counts[user]):
            item = min(int(HEAD * items * (np.exp(span * rng.random()) - 1)), items - 1)
            while owner[item] == user + 1:
                item = int(rng.random() * items)
            owner[item], chosen[place] = user + 1, item
            place += 1
    return chosen


@compiled(fastmath=REORDER)
def _signal(user_rows: Array, item_rows: Array, users: Array, items: Array) -> Array:
    signal = np.zeros(len(users), np.float32)
    for n in range(len(users)):
        p, q = user_rows[users[n]], item_rows[items[n]]
        total = p[0] + q[0]
        for k in range(1, len(p)):
            total += p[k] * q[k]
        signal[n] = total
    return signal
