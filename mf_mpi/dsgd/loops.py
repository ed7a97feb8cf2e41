"""The compiled update rules, written on vectors of sixteen floats.

A user or an item is one row of floats: a header of one vector, then its factors, padded with zeros
to whole vectors. The header holds the bias and this epoch's step sizes, so that a row can travel
alone. A row x with gradient g moves to KEEP · x + STEP · g.

A step waits on its error. Meanwhile the next rating's product is computed, and kept unless the
step touches one of its rows.

Every rule has the same arguments:

    users, items    this rank's users, and the items in hand
    entries         one (user, item's slot, payload) a rating, sorted by cell
    starts, stops   where the cells to work on lie in `entries`, in the order to take them
    shifts          for each of those cells, what to add to a slot to find its row of `items`
    losses          receives the loss of each
    learn           False only measures the loss
    shape           a tuple with one element a vector; as a type, it has the loops unrolled
    ...             the rule's own constants
"""

import math
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.simd import maximum, of_width, prefetch, store, total

LANES = 16
BIAS, STEP, KEEP, BIAS_STEP, BIAS_KEEP = range(5)
# Ratings between asking for a row and using it: enough to cover a miss of the second cache.
AHEAD = 8
# The loops allocate nothing, and counting references to their rows would take most of their time.
INNER_LOOP = {"fastmath": {"contract"}, "_nrt": False}

load, splat = of_width(LANES)
ZERO = np.float32(0)


@compiled(**INNER_LOOP, forceinline=True)
def _product(
    users: Array, items: Array, entry: Array, shift: np.uint64, width: int, lift: Any
) -> Any:
    p, q, products = users[entry[0]], items[shift + entry[1]], splat(ZERO)
    for k in range(LANES, width, LANES):
        p_k = load(p, k) if lift is None else load(p, k) + load(lift[entry[0]], k)
        products = products + p_k * load(q, k)
    return total(products)


@compiled(**INNER_LOOP)
def squared_error(
    users: Array, items: Array, entries: Array, starts: Array, stops: Array, shifts: Array,
    losses: Array, learn: bool, shape: tuple[int, ...], offset: Any, per_unit: Any, limit: Any,
    centre: Any, floor: Any, lift: Any,
) -> None:  # fmt: skip
    """With e = r − b_u − b_i − (p + z)·q, the gradients are e for a bias, e q and e (p + z).

    The rating r is (payload − offset) · per_unit, and |e| counts up to `limit`. Unless they are
    None, factors decay towards the row `centre` and not to zero, none falls below `floor`, and
    `lift` holds a constant row z for each user.
    """
    ratings, one, last = entries.view(np.float32), np.float32(1), np.uint64(len(entries) - 1)
    width = len(shape) * LANES
    for cell in range(len(starts)):
        loss, shift, stop = 0.0, np.uint64(shifts[cell]), np.uint64(stops[cell])
        product, known = ZERO, False
        for n in range(np.uint64(starts[cell]), stop):
            user, soon = entries[n, 0], min(n + np.uint64(AHEAD), last)
            p, q = users[user], items[shift + entries[n, 1]]
            for k in range(0, width, LANES):
                prefetch(users[entries[soon, 0]], k)
                prefetch(items[shift + entries[soon, 1]], k)
            if not known:
                product = _product(users, items, entries[n], shift, width, lift)
            p_bias, q_bias = p[BIAS], q[BIAS]
            error = (ratings[n, 2] - offset) * per_unit - p_bias - q_bias - product
            loss += error * error
            if not learn:
                continue
            error = min(max(error, -limit), limit)
            later = entries[min(n + np.uint64(1), stop - np.uint64(1))]
            product = _product(users, items, later, shift, width, lift)
            known = (later[0] != user) & (later[1] != entries[n, 1])
            p_keep, p_gain, q_keep, q_gain = p[KEEP], p[STEP] * error, q[KEEP], q[STEP] * error
            for k in range(LANES, width, LANES):
                p_k, q_k = load(p, k), load(q, k)
                whole = p_k if lift is None else p_k + load(lift[user], k)
                p_k, q_k = p_gain * q_k + p_keep * p_k, q_gain * whole + q_keep * q_k
                if centre is not None:
                    p_k = p_k + (one - p_keep) * load(centre, k)
                    q_k = q_k + (one - q_keep) * load(centre, k)
                store(p, k, p_k if floor is None else maximum(p_k, floor))
                store(q, k, q_k if floor is None else maximum(q_k, floor))
            p[BIAS] = p[BIAS_KEEP] * p_bias + p[BIAS_STEP] * error
            q[BIAS] = q[BIAS_KEEP] * q_bias + q[BIAS_STEP] * error
        losses[cell] = loss


@compiled(**INNER_LOOP, forceinline=True)
def _margin(users: Array, items: Array, entry: Array, shift: np.uint64, width: int) -> Any:
    p, q, other = users[entry[0]], items[shift + entry[1]], items[shift + entry[2]]
    products = splat(ZERO)
    for k in range(LANES, width, LANES):
        products = products + load(p, k) * (load(q, k) - load(other, k))
    return q[BIAS] - other[BIAS] + total(products)


@compiled(**INNER_LOOP)
def pairwise_ranking(
    users: Array, items: Array, entries: Array, starts: Array, stops: Array, shifts: Array,
    losses: Array, learn: bool, shape: tuple[int, ...],
) -> None:  # fmt: skip
    """The payload is the slot of an item j that the user lacks, or i's own if none was found.

    With x = b_i − b_j + p·(q_i − q_j) and e = 1 / (1 + exp(x)), the gradients of log(1 − e) are
    e (q_i − q_j), ±e p, and ±e for a bias. The loss is the number of pairs in the wrong order.
    """
    one, last = np.float32(1), np.uint64(len(entries) - 1)
    width = len(shape) * LANES
    for cell in range(len(starts)):
        loss, shift, stop = 0.0, np.uint64(shifts[cell]), np.uint64(stops[cell])
        margin, known = ZERO, False
        for n in range(np.uint64(starts[cell]), stop):
            user, i, j = entries[n, 0], entries[n, 1], entries[n, 2]
            if i == j:
                known = False
                continue
            p, q, other = users[user], items[shift + i], items[shift + j]
            soon = entries[min(n + np.uint64(AHEAD), last)]
            for k in range(0, width, LANES):
                prefetch(users[soon[0]], k)
                prefetch(items[shift + soon[1]], k)
                prefetch(items[shift + soon[2]], k)
            if not known:
                margin = _margin(users, items, entries[n], shift, width)
            loss += 0.0 if margin > 0 else 1.0
            if not learn:
                continue
            error = one / (one + math.exp(margin))
            later = entries[min(n + np.uint64(1), stop - np.uint64(1))]
            margin = _margin(users, items, later, shift, width)
            known = (later[0] != user) & (later[1] != i) & (later[1] != j)
            known &= (later[2] != i) & (later[2] != j)
            p_keep, q_keep, other_keep = p[KEEP], q[KEEP], other[KEEP]
            p_gain, q_gain, other_gain = p[STEP] * error, q[STEP] * error, other[STEP] * error
            for k in range(LANES, width, LANES):
                p_k, q_k, other_k = load(p, k), load(q, k), load(other, k)
                store(p, k, p_keep * p_k + p_gain * (q_k - other_k))
                store(q, k, q_keep * q_k + q_gain * p_k)
                store(other, k, other_keep * other_k - other_gain * p_k)
            q[BIAS] = q[BIAS_KEEP] * q[BIAS] + q[BIAS_STEP] * error
            other[BIAS] = other[BIAS_KEEP] * other[BIAS] - other[BIAS_STEP] * error
        losses[cell] = loss


@compiled(**INNER_LOOP)
def add_rows(
    users: Array, items: Array, entries: Array, starts: Array, stops: Array, shifts: Array,
    to_items: bool,
) -> None:  # fmt: skip
    """For each entry, add its item's factors to its user's, or the reverse."""
    for cell in range(len(starts)):
        for n in range(np.uint64(starts[cell]), np.uint64(stops[cell])):
            user, item = users[entries[n, 0]], items[np.uint64(shifts[cell]) + entries[n, 1]]
            target, source = (item, user) if to_items else (user, item)
            for k in range(LANES, users.shape[1], LANES):
                store(target, k, load(target, k) + load(source, k))
