"""The small system that Sherman-Morrison-Woodbury leaves of a Newton step.

With G = [1, H] and z = (bias, w), the step solves

    (diag(0, I) + GᵀDG) Δz = r

G and D are spread by rows; the system is the same on every rank.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm

DAMPINGS = (0, 1e2, 1e4, 1e6, 1e8, 1e11)  # times the rounding of the diagonal
SEARCH_STEPS, SEARCH_SLOPE = 60, 0.01


class NewtonSystem:
    """All methods are local."""

    def __init__(self, gram: Array) -> None:
        """Factor the system. `gram` holds GᵀDG in its lower triangle, and is overwritten."""
        diagonal, factorize = np.einsum("ii->i", gram), lapack.get_lapack_funcs("potrf", [gram])
        diagonal[1:] += 1
        # A huge D can round the identity away; a damped step is then still a good one.
        for damping in DAMPINGS:
            diagonal *= 1 + damping * np.finfo(gram.dtype).eps
            self._R, failed = factorize(gram.T, clean=False)
            if not failed:
                break

    def solve(self, r: Array) -> Array:
        return cho_solve((self._R, False), r.astype(self._R.dtype), check_finite=False).astype(
            float
        )

    def restricted(self, z: Array, size: int) -> Array:
        """Return the point nearest to z, by the system's measure, with `size` leading terms."""
        R, nearest = self._R, np.zeros(len(z))
        lost = R[:size, size:] @ z[size:].astype(R.dtype)
        nearest[:size] = z[:size] + solve_triangular(R[:size, :size], lost, check_finite=False)
        return nearest


def line_search(
    of_rows: Callable[[float], Array], total: float, z: Array, step: Array, damping: float = 0.0
) -> float:
    """Find where the objective stops falling along a step, by Newton's method inside a bracket.

    `of_rows(length)` gives how fast the rows' part falls there, and its curvature.
    """
    w, dw = z[1:], step[1:]
    length, low, high, first = 0.0, 0.0, np.inf, 0.0
    for _ in range(SEARCH_STEPS):
        slope, curvature = of_rows(length)
        slope -= total * step[0] + (w + length * dw) @ dw
        first = first or slope
        if not first > 0 or abs(slope) < SEARCH_SLOPE * first:
            break
        low, high = (length, high) if slope > 0 else (low, length)
        length += slope / (curvature + dw @ dw + damping * step[0] ** 2)
        length = length if low < length < high else (low + high) / 2
    return float(length)


def sampled(comm: Comm, D: Array, sizes: Array, draws: Array, rows: int) -> tuple[Array, float]:
    """Keep about `rows` rows, by their weight D × size in GᵀDG, and divide D by their chances.

    Also returns the weight that a row which was kept by chance stands for. Collective.
    """
    weights, certain = D * sizes, np.inf
    for _ in range(8):  # find the weight from which a row is certain to be kept
        light = weights < certain
        total, count = comm.sum(np.array([weights @ light, len(light) - light.sum()]))
        certain = total / max(1, rows - count)
    kept = np.flatnonzero(draws * certain < weights)
    result = np.zeros(len(D))
    result[kept] = D[kept] * np.maximum(1, certain / weights[kept])
    return result, certain
