"""Sequential minimal optimisation of one working set, with LIBSVM's second-order choice.

With r = target − Kβ, the objective falls at the slope upᵢ = rᵢ ∓ ε as βᵢ rises, and rises at
lowⱼ = rⱼ ± ε as βⱼ falls; a bound makes the slope infinite. β is optimal when max(up) − min(low),
the gap, is under the tolerance.
"""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled

# An index rides in the low bits of its float32 score, so that argmax is a vectorised integer max.
INDEX_MASK = 2**12 - 1  # which bounds the size of a working set
LEAST_CURVATURE = 1e-12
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


@compiled(inline="always")
def _key(score: float, index: int) -> np.int32:
    bits = np.float32(score).view(np.int32)
    ordered = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
    return np.int32((ordered & ~INDEX_MASK) | index)


@compiled(fastmath={"contract"})
def optimise(
    K: Array, variables: Any, epsilon: float, bias: float, tolerance: float, steps: int
) -> tuple[Array, float, int]:
    """Improve the β of some `Variables` until the gap is under `tolerance`, or for `steps` steps.

    `bias` is a guess; slopes are held relative to it, in K's precision.
    Returns the new β, a better bias, and the steps taken.
    """
    start, residual, lower, upper = variables
    beta, size, real = start.copy(), len(start), K.dtype.type
    r, up, low, diagonal = np.empty((4, size), K.dtype)
    for k in range(size):
        r[k], diagonal[k] = residual[k] - bias, K[k, k]
        up[k], low[k] = _slope_offsets(beta[k], lower[k], upper[k], epsilon)

    i = j = 0
    move = shift = real(0)
    for step in range(steps + 1):
        best, Ki, Kj = np.int32(-(2**31)), K[i], K[j]
        for k in range(size):
            r[k] -= move * (Ki[k] - Kj[k]) + shift
            best = max(best, _key(r[k] + up[k], k))
        bias += shift
        i = int(best & INDEX_MASK)
        top, Ki, own = r[i] + up[i], K[i], diagonal[i]

        best = widest = np.int32(0)
        for k in range(size):
            gain = max(top - (r[k] + low[k]), real(0))
            curvature = max(own + diagonal[k] - real(2) * Ki[k], real(LEAST_CURVATURE))
            score = np.float32(gain * gain / curvature).view(np.int32)
            best = max(best, np.int32((score & ~INDEX_MASK) | k))
            widest = max(widest, np.float32(gain).view(np.int32))
        j = int(best & INDEX_MASK)
        gain = top - (r[j] + low[j])
        if step == steps or not gain > 0 or np.int32(widest).view(np.float32) < tolerance:
            return beta, bias, step

        # A step stops at zero, where ε changes sign.
        ceiling = 0.0 if beta[i] < 0 else upper[i]
        floor = 0.0 if beta[j] > 0 else lower[j]
        curvature = max(own + diagonal[j] - real(2) * Ki[j], real(LEAST_CURVATURE))
        length = min(np.float64(gain) / curvature, ceiling - beta[i], beta[j] - floor)
        reach = length + CRUMB * (abs(beta[i]) + abs(beta[j]) + length)
        beta[i] = ceiling if reach >= ceiling - beta[i] else beta[i] + length
        beta[j] = floor if reach >= beta[j] - floor else beta[j] - length
        for k in (i, j):
            up[k], low[k] = _slope_offsets(beta[k], lower[k], upper[k], epsilon)
        move, shift = real(length), top - gain / real(2)
    return beta, bias, steps
