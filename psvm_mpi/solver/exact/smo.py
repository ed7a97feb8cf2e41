"""Sequential minimal optimisation of one working set, with LIBSVM's second-order choice.

With r = target − Kβ, the objective falls at the slope upᵢ = rᵢ ∓ ε as βᵢ rises, and rises at
lowⱼ = rⱼ ± ε as βⱼ falls; a bound makes the slope infinite. β is optimal when max(up) − min(low),
the gap, is under the tolerance.
"""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.simd import TAGS, largest, maximum, of_width, store, tag_of, tagged

LARGEST_SET, LANES = TAGS, 16
load, splat = of_width(LANES)
LEAST_CURVATURE = 1e-12
# A row at a bound is settled if its slope is this share of the gap clear of the bias. Once enough
# are, the others are solved alone until the gap is down to SUBSET_GAP of itself.
SETTLED_BY, SUBSET_GAP = 0.2, 0.05
STEPS_BEFORE_SHRINKING, PADDING = 1, 32  # steps a row; columns
CRUMB = 1e-11  # a β this near its bound, relatively, would count as free and so set the bias


@compiled(inline="always")
def _slope_offsets(beta: float, lower: float, upper: float, epsilon: float) -> tuple[float, float]:
    up = -np.inf if beta >= upper else (epsilon if beta < 0 else -epsilon)
    low = np.inf if beta <= lower else (-epsilon if beta > 0 else epsilon)
    return up, low


@compiled()
def slopes(beta: Array, residual: Array, lower: Array, upper: Array, epsilon: float) -> Array:
    """Return up and −low, stacked."""
    result = np.empty((2, len(beta)))
    for row in range(len(beta)):
        up, low = _slope_offsets(beta[row], lower[row], upper[row], epsilon)
        result[0, row], result[1, row] = residual[row] + up, -(residual[row] + low)
    return result


@compiled()
def bias_evidence(
    beta: Array, residual: Array, lower: Array, upper: Array, epsilon: float
) -> tuple[Array, Array]:
    """Return the sum and the count of the free rows' slopes, and the largest up and −low."""
    free, highest = np.zeros(2), np.full(2, -np.inf)
    for row in range(len(beta)):
        up, low = _slope_offsets(beta[row], lower[row], upper[row], epsilon)
        highest[0] = max(highest[0], residual[row] + up)
        highest[1] = max(highest[1], -(residual[row] + low))
        if lower[row] < beta[row] < upper[row] and beta[row] != 0:
            free[0], free[1] = free[0] + residual[row] + up, free[1] + 1
    return free, highest


@compiled()
def bias_from(free: Array, highest: Array) -> float:
    """The mean slope of the free rows, else the middle of the range that the others leave."""
    if free[1]:
        return free[0] / free[1]
    total, ends = 0.0, 0
    for end in (highest[0], -highest[1]):
        if np.isfinite(end):
            total, ends = total + end, ends + 1
    return total / max(1, ends)


@compiled(fastmath={"contract"})
def optimise(
    K: Array, variables: Any, epsilon: float, bias: float, tolerance: float, steps: int
) -> tuple[Array, float, int]:
    """Improve the β of some `Variables` until the gap is under `tolerance`, or for `steps` steps.

    `bias` is a guess; slopes are held relative to it, in K's precision.
    Returns the new β, a better bias, and the steps taken.
    """
    start, residual, lower, upper = variables
    # K's padding counts as rows that cannot move, so that the vector loops have no remainder.
    beta, size, real = start.copy(), -(-len(start) // LANES) * LANES, K.dtype.type
    r, up, low, diagonal = np.zeros((4, size), K.dtype)
    up[:], low[:] = -np.inf, np.inf
    for k in range(len(beta)):
        r[k], diagonal[k] = residual[k] - bias, K[k, k]
        up[k], low[k] = _slope_offsets(beta[k], lower[k], upper[k], epsilon)

    i = j = 0
    move = shift = real(0)
    flat, width, zero = K.reshape(-1), K.shape[1], splat(real(0))
    for step in range(steps + 1):
        best = splat(real(-np.inf))
        for k in range(0, size, LANES):
            fall = move * (load(flat, i * width + k) - load(flat, j * width + k)) + shift
            now = load(r, k) - fall
            store(r, k, now)
            best = maximum(best, tagged(now + load(up, k), k))
        bias += shift
        i = min(tag_of(largest(best)), len(beta) - 1)
        top, own = r[i] + up[i], diagonal[i]

        best = widest = zero
        for k in range(0, size, LANES):
            gains = maximum(zero, top - (load(r, k) + load(low, k)))
            curvatures = own + load(diagonal, k) - real(2) * load(flat, i * width + k)
            scores = gains * gains / maximum(splat(real(LEAST_CURVATURE)), curvatures)
            best, widest = maximum(best, tagged(scores, k)), maximum(widest, gains)
        j = tag_of(largest(best))
        gain = top - (r[j] + low[j])
        if step == steps or not gain > 0 or largest(widest) < tolerance:
            return beta, bias, step

        # A step stops at zero, where ε changes sign.
        ceiling = 0.0 if beta[i] < 0 else upper[i]
        floor = 0.0 if beta[j] > 0 else lower[j]
        curvature = max(own + diagonal[j] - real(2) * K[i, j], real(LEAST_CURVATURE))
        length = min(np.float64(gain) / curvature, ceiling - beta[i], beta[j] - floor)
        reach = length + CRUMB * (abs(beta[i]) + abs(beta[j]) + length)
        beta[i] = ceiling if reach >= ceiling - beta[i] else beta[i] + length
        beta[j] = floor if reach >= beta[j] - floor else beta[j] - length
        for k in (i, j):
            up[k], low[k] = _slope_offsets(beta[k], lower[k], upper[k], epsilon)
        move, shift = real(length), top - gain / real(2)
    return beta, bias, steps


@compiled(fastmath={"contract"})
def solve(
    K: Array, variables: Any, epsilon: float, bias: float, tolerance: float, steps: int
) -> tuple[Array, float, int, Array]:
    """As `optimise`, for long runs: leave settled rows out, and judge the gap in float64.

    Returns the new β, a better bias, the steps taken, and the new residual.
    """
    start, first_residual, lower, upper = variables
    beta, residual, size, taken = start.copy(), first_residual.copy(), len(start), 0
    members, block, aim, most = np.arange(size), K, 0.9 * tolerance, STEPS_BEFORE_SHRINKING * size
    while True:
        some = beta[members], residual[members], lower[members], upper[members]
        new, bias, count = optimise(block, some, epsilon, bias, aim, min(most, steps - taken))
        for member, row in enumerate(members):
            change = new[member] - beta[row]
            if change:
                beta[row] = new[member]
                for k in range(size):
                    residual[k] -= change * K[row, k]
        stuck, taken = taken > 0 and not count, taken + max(1, count)
        both = slopes(beta, residual, lower, upper, epsilon)
        top, bottom = both[0].max(), -both[1].max()
        if not top - bottom >= tolerance or taken >= steps or stuck:
            return beta, bias, taken, residual

        bias, slack = min(max(bias, bottom), top), SETTLED_BY * (top - bottom)
        members = np.flatnonzero((both[0] > bias - slack) | (both[1] > -bias - slack))
        most = STEPS_BEFORE_SHRINKING * size + taken // 2
        if 4 * len(members) > 3 * size:
            members, block, aim = np.arange(size), K, 0.9 * tolerance
        else:
            block, aim = _square(K, members), max(0.9 * tolerance, SUBSET_GAP * (top - bottom))


@compiled()
def _square(K: Array, members: Array) -> Array:
    block = np.zeros((len(members), -(-len(members) // PADDING) * PADDING), K.dtype)
    for i, row in enumerate(members):
        for j in range(len(members)):
            block[i, j] = K[row, np.uintp(members[j])]
    return block


@compiled()
def solve_pairs(
    blocks: tuple[Array, Array, Array],
    costs: tuple[Array, Array],
    pairs: Array,
    tolerance: float,
    steps: tuple[int, int],
    betas: Array,
    outcomes: Array,
) -> None:
    """Solve pairs of a negative class among some rows and a positive one among others.

    `blocks` are the kernel of the first rows, of the second, and between them. A pair gives the
    start and stop of each class. It may take steps[0], and steps[1] for each row. Their β go into
    `betas`, one after another.
    """
    negatives, positives, between = blocks
    widest = (pairs[:, 1] - pairs[:, 0] + pairs[:, 3] - pairs[:, 2]).max()
    buffer, done = np.zeros(widest * (widest + 2 * PADDING), between.dtype), 0
    for number in range(len(pairs)):
        a, a_stop, b, b_stop = pairs[number]
        split, size = a_stop - a, a_stop - a + b_stop - b
        width = (-(-size // PADDING) | 1) * PADDING
        K = buffer[: size * width].reshape(size, width)
        _copy(negatives, a, a, split, split, K, 0, 0)
        _copy(between, a, b, split, size - split, K, 0, split)
        _copy(positives, b, b, size - split, size - split, K, split, split)
        for left in range(0, split, 16):
            for i in range(split, size):
                for j in range(left, min(left + 16, split)):
                    K[np.uintp(i), np.uintp(j)] = K[np.uintp(j), np.uintp(i)]

        target, lower, upper = np.ones(size), np.zeros(size), np.zeros(size)
        for k in range(split):
            target[k], lower[k] = -1.0, -costs[0][a + k]
        for k in range(size - split):
            upper[split + k] = costs[1][b + k]
        variables = np.zeros(size), target, lower, upper
        beta, taken, residual = variables[0], 0, target
        if size:  # a fold may lack both classes
            most = steps[0] + steps[1] * size
            beta, _, taken, residual = solve(K, variables, 0.0, 0.0, tolerance, most)
        free, highest = bias_evidence(beta, residual, lower, upper, 0.0)
        outcome = outcomes[number]
        outcome["bias"], outcome["gap"] = bias_from(free, highest), highest[0] + highest[1]
        outcome["steps"], outcome["objective"] = taken, 0.0
        for k in range(size):
            betas[done + k] = beta[k]
            outcome["objective"] -= beta[k] * (target[k] + residual[k]) / 2
        done += size


@compiled(inline="always")
def _copy(
    source: Array, top: int, left: int, rows: int, columns: int, K: Array, i: int, j: int
) -> None:
    for row in range(rows):
        origin, goal = source[top + row, left:], K[i + row, j:]
        for column in range(columns):
            goal[column] = origin[column]
