"""How much of the ratings' variance lies between users, and how much between items.

If r = μ + b_u + b_i + noise, two ratings of one user have the covariance τ² = var b_u, and the best
penalty on b_u is σ² / τ². For standardised ratings z, the method of moments gives

    τ² = Σ_u ((Σ z)² − Σ z²) / n_u  /  Σ_u (n_u − 1)

and the same for items. The sums are of integers, so no rank count changes them.
"""

import math

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.jit import compiled
from mf_mpi.data.by_user import History
from mf_mpi.data.scale import Scale

RESOLUTION = 1024  # integers a deviation
# Both estimates count as zero unless one, or their sum, is so many standard errors above it.
CHANCE = 2.0
# Of more ratings than this, only every second user's are read, and so on up to the longest stride.
ENOUGH_RATINGS = 200_000
LONGEST_STRIDE = 8
ITEMS_AT_ONCE = 2**17
COUNT, SUM, SQUARES = range(3)


def bias_variances(history: History, scale: Scale, ratings: int) -> tuple[float, float]:
    """Return τ² of the users and of the items, as shares of the variance. Collective."""
    stride = min(1 + ratings // ENOUGH_RATINGS, LONGEST_STRIDE)
    users = np.zeros((len(history.starts) - 1, 3), np.int64)
    items = np.zeros((history.item_count, 3), np.int64)
    _tally(
        history.starts, history.items, history.values, -history.users.start % stride, stride,
        scale.mean - history.origin, RESOLUTION / (scale.deviation or 1), users, items,
    )  # fmt: skip
    by_block = np.array([_terms(users[rows]) for rows in history.block_users()]).reshape(-1, 3)
    by_tile = [_terms(history.comm.sum(items[rows])) for rows in tiles(len(items), ITEMS_AT_ONCE)]
    sides = np.array([history.sum_blocks(by_block), np.sum(by_tile, axis=0)])
    products, freedom, variances = sides.T
    errors = products / np.sqrt(variances.clip(1))  # standard errors above zero
    if max(*errors, errors.sum() / math.sqrt(2)) <= CHANCE:
        return 0.0, 0.0
    # Shrunk as in James and Stein's rule, which discounts what is barely above its error.
    of_users, of_items = (1 - errors.clip(1) ** -2) * products / freedom.clip(1)
    return float(of_users), float(of_items)


def _terms(tallies: Array) -> tuple[float, float, float]:
    """Return τ²'s numerator, its denominator, and the numerator's variance if τ² is 0."""
    counts, sums, squares = tallies.compress(tallies[:, COUNT] > 1, axis=0).T.astype(np.float64)
    products = np.sum((sums**2 - squares) / counts) / RESOLUTION**2
    return products, np.sum(counts - 1), 2 * np.sum(1 - 1 / counts)


@compiled()
def _tally(
    starts: Array, items: Array, values: Array, first: int, stride: int, mean: float,
    per_unit: float, by_user: Array, by_item: Array,
) -> None:  # fmt: skip
    for user in range(first, len(by_user), stride):
        total = squares = np.int64(0)
        for n in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            z, item = np.int64(np.rint((values[n] - mean) * per_unit)), np.uint32(items[n])
            total += z
            squares += z * z
            by_item[item, COUNT] += 1
            by_item[item, SUM] += z
            by_item[item, SQUARES] += z * z
        by_user[user, COUNT] = starts[user + 1] - starts[user]
        by_user[user, SUM], by_user[user, SQUARES] = total, squares
