"""The compiled loops of ALS. Row r's entries are starts[r] : starts[r + 1] of columns and weights.

Rows are independent of each other, so no split among threads or ranks changes a bit.
"""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import REORDER, compiled

ZERO, ONE = np.float32(0), np.float32(1)
# A residual this small is rounding, and dividing by it would overflow.
SOLVED = np.float32(1e-20)
INNER_LOOP = {"fastmath": REORDER, "_nrt": False}


@compiled(fastmath=REORDER)
def solve_rows(
    rows: Array, fixed: Array, starts: Array, columns: Array, weights: Array, diagonal: Array,
    spread: Array, steps: int,
) -> float:  # fmt: skip
    """Move each row x towards the solution of (D + Σ w q qᵀ) x = Σ w q, by conjugate gradients.

    q are the row's entries' rows of `fixed`, and D is `diagonal`. The preconditioner is
    D + Σ w · `spread`, where `spread` is the mean of q² in each direction. Returns the sum of
    what the rows minimise: Σ w (1 − q·x)² + xᵀDx.
    """
    width = rows.shape[1]
    residual, direction = np.empty(width, np.float32), np.empty(width, np.float32)
    product, inverse = np.empty(width, np.float32), np.empty(width, np.float32)
    loss = np.float64(0)
    for row in range(len(rows)):
        x, first, stop = rows[row], starts[row], starts[row + 1]
        mass = ZERO
        for n in range(first, stop):
            mass += weights[n]
        if not mass:
            x[:] = 0
            continue
        penalty = ZERO
        for k in range(width):
            penalty += diagonal[k] * x[k] * x[k]
            residual[k], direction[k] = -diagonal[k] * x[k], ZERO
            inverse[k] = ONE / (diagonal[k] + mass * spread[k])
        loss += penalty + _add_errors(residual, x, ONE, fixed, columns, weights, first, stop)
        before = ONE
        for _ in range(steps):
            size = ZERO
            for k in range(width):
                size += residual[k] * residual[k] * inverse[k]
            if size < SOLVED:
                break
            for k in range(width):
                direction[k] = residual[k] * inverse[k] + size / before * direction[k]
                product[k] = -diagonal[k] * direction[k]
            _add_errors(product, direction, ZERO, fixed, columns, weights, first, stop)
            curvature = ZERO
            for k in range(width):
                curvature -= direction[k] * product[k]
            for k in range(width):
                x[k] += size / curvature * direction[k]
                residual[k] += size / curvature * product[k]
            loss -= size * size / curvature
            before = size
    return float(loss)


@compiled(**INNER_LOOP)
def _add_errors(
    total: Array, x: Array, target: np.float32, fixed: Array, columns: Array, weights: Array,
    first: int, stop: int,
) -> np.float32:  # fmt: skip
    """With e = target − q·x, add Σ w e q to `total`, and return Σ w e².

    Four entries at a time share the loads of x and of `total`.
    """
    last, squares = stop - 1, ZERO
    for n in range(first, stop, 4):
        a, b = fixed[columns[n]], fixed[columns[min(n + 1, last)]]
        c, d = fixed[columns[min(n + 2, last)]], fixed[columns[min(n + 3, last)]]
        error_a = error_b = error_c = error_d = target
        for k in range(len(x)):
            error_a -= a[k] * x[k]
            error_b -= b[k] * x[k]
            error_c -= c[k] * x[k]
            error_d -= d[k] * x[k]
        pull_a = weights[n] * error_a
        pull_b = weights[n + 1] * error_b if n + 1 < stop else ZERO
        pull_c = weights[n + 2] * error_c if n + 2 < stop else ZERO
        pull_d = weights[n + 3] * error_d if n + 3 < stop else ZERO
        for k in range(len(x)):
            total[k] += pull_a * a[k] + pull_b * b[k] + pull_c * c[k] + pull_d * d[k]
        squares += pull_a * error_a + pull_b * error_b + pull_c * error_c + pull_d * error_d
    return squares


@compiled(**INNER_LOOP)
def add_neighbours(
    rows: Array, fixed: Array, starts: Array, columns: Array, weights: Array
) -> None:
    """Add Σ w q to each row."""
    for row in range(len(rows)):
        x = rows[row]
        for n in range(starts[row], starts[row + 1]):
            q, weight = fixed[columns[n]], weights[n]
            for k in range(len(x)):
                x[k] += weight * q[k]
