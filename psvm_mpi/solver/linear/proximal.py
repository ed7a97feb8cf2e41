"""Few features: the proximal point method on the dual, with Newton's method for each step.

Near an anchor β₀, the best β for a row with error r = target − bias − x·w is

    β = clip(β₀ + σ·cost·r), after ε's soft threshold

What is left is Gᵀβ = (total, w), with G = [1, X]: the system of the interior point method, where D
is σ·cost on the rows that are not clipped and zero on the others. Then the anchor moves to β, and σ
grows. Clipped rows are exactly on their bounds, and cost nothing in Gᵀβ while they stay there.

Communication a step: allreduces of a p-vector, of p × p, and a few of two numbers.
"""

from collections.abc import Callable

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.runtime.threads import Threads
from psvm_mpi.kernel import linear
from psvm_mpi.kernel.rows import Rows
from psvm_mpi.solver.low_rank.newton import NewtonSystem, line_search, sampled
from psvm_mpi.solver.low_rank.samples import GRAM_STREAM
from psvm_mpi.solver.plan import Instance

FIRST_SIGMA, SIGMA_FACTOR = 0.5, 2  # over the mean error
CENTRED = 0.3  # of the band of unclipped errors: how far a step may move them when σ grows
SAMPLED_ROWS, SAMPLED_ROWS_PER_COLUMN, STEPS_PER_DOUBLING = 4096, 16, 4
MOST_STEPS, GRAM_ROWS, THREAD_FROM_ROWS = 500, 2048, 2**15
DAMPING = 1e-9  # of a row's D; it keeps the bias's step finite when every row is clipped


class _Gram:
    """GᵀDG of this rank's rows. Late steps clip or free few rows, so only those are multiplied."""

    def __init__(self, threads: Threads, rows: Rows) -> None:
        self._threads, self._rows = threads, rows
        self._D, self._square = np.zeros(len(rows)), np.zeros((rows.width + 1,) * 2)

    def weighted(self, D: Array) -> Array:
        if 2 * np.count_nonzero(D != self._D) >= np.count_nonzero(D):
            self._D[:], self._square[:] = 0, 0  # which also clears the rounding
        change = D - self._D
        self._add(change, np.add)
        self._add(-change, np.subtract)
        self._D = D
        return self._square

    def _add(self, D: Array, operation: np.ufunc) -> None:
        """Take the rows where D is positive."""
        band = np.flatnonzero(D > 0)

        def part(tile: slice) -> Array:
            X = self._rows.take(band[tile]).matrix()
            G = np.column_stack([np.ones(X.shape[0]), X if self._rows.dense else X.toarray()])
            G *= np.sqrt(D[band[tile], None])
            return G.T @ G

        for square in self._threads.map(part, tiles(len(band), GRAM_ROWS)):
            operation(self._square, square, out=self._square)


def solve_proximally(
    instance: Instance, anchor: Array, pause: Callable[[Array], None]
) -> tuple[Array, Array]:
    """Return β and the errors, from any β within the bounds. Collective."""
    job, rows, problem = instance.job, instance.matrix.rows, instance.problem
    comm, threads, tolerance = job.comm, job.threads, instance.plan.options.tol
    cost, total, bounds = problem.cost, problem.total(comm), (problem.lower, problem.upper)
    sizes = 1 + instance.matrix.kernel.diagonal(rows)
    longest, mean_cost = comm.max(sizes.max(initial=1)), comm.sum(cost.sum()) / instance.plan.rows
    draws = uniform(instance.ids, instance.plan.options.seed, GRAM_STREAM)
    own_gram = _Gram(threads, rows)

    def expand(z: Array) -> Array:
        linear.add_times(threads, rows, z[1:], result := np.full(len(rows), z[0]))
        return result

    def project(v: Array) -> Array:
        return comm.sum(np.append(v.sum(), linear.transposed_times(threads, rows, v)))

    def gram(band: Array, count: int) -> Array:
        weights = np.zeros(len(rows))
        weights[band] = sampled(comm, cost[band], sizes[band], draws[band], count)[0]
        square = sigma * comm.sum(own_gram.weighted(weights))
        square[0, 0] += DAMPING * sigma * mean_cost
        return square

    def slope(length: float) -> Array:
        def sums(part: slice) -> Array:
            own = errors[part], moves[part], anchor[part], problem.lower[part], problem.upper[part]
            return _slope(*own, problem.epsilon, sigma, length)

        return comm.sum(sum(threads.split(sums, len(rows), THREAD_FROM_ROWS)))

    projected = anchor if comm.any(bool(anchor.any())) else problem.fill * problem.upper
    projection = project(projected)
    z = np.append(0, projection[1:])
    errors = problem.target - expand(z)
    z[0] = comm.sum(errors.sum()) / instance.plan.rows
    errors -= z[0]
    sigma = FIRST_SIGMA / max(tolerance, comm.sum(abs(errors).sum()) / instance.plan.rows)
    moved, steps_here = np.inf, 0
    for _ in range(MOST_STEPS):
        beta, change = np.empty(len(rows)), np.empty(len(rows))
        unclipped, violation = _step(
            errors, anchor, *bounds, problem.epsilon, sigma, projected, beta, change
        )
        projection, projected = projection + project(change), beta
        gradient = projection - np.append(total, z[1:])
        finishing = comm.max(violation) < 0.4 * tolerance
        if finishing and np.sqrt(gradient @ gradient * longest) < 0.02 * tolerance:
            break
        if not finishing and moved * sigma < CENTRED:
            anchor, sigma, moved, steps_here = beta, SIGMA_FACTOR * sigma, np.inf, 0
            pause(beta)
            continue
        count = max(SAMPLED_ROWS, SAMPLED_ROWS_PER_COLUMN * len(z))
        count <<= min(20, steps_here // STEPS_PER_DOUBLING)
        system = NewtonSystem(gram(np.flatnonzero(unclipped), count))
        direction = comm.broadcast(system.solve(gradient))  # so that all agree to the bit
        moves = expand(direction)
        length = line_search(slope, total, z, direction, DAMPING * sigma * mean_cost)
        if not length and finishing:
            break
        z += length * direction
        errors -= length * moves
        moved = max(1.0, length) * np.sqrt(comm.sum(moves @ moves) / instance.plan.rows)
        steps_here += 1
    return beta, errors


@compiled(inline="always")
def _best(
    anchor: float, error: float, lower: float, upper: float, epsilon: float, D: float
) -> tuple:
    """Return a row's β, and whether it is unclipped."""
    above, below = anchor + D * (error - epsilon), anchor + D * (error + epsilon)
    beta = min(upper, max(0.0, above)) + max(lower, min(0.0, below))
    return beta, (beta > lower) & (beta < upper) & (beta != 0)


@compiled(fastmath={"contract"})
def _step(
    errors: Array,
    anchor: Array,
    lower: Array,
    upper: Array,
    epsilon: float,
    sigma: float,
    before: Array,
    beta: Array,
    change: Array,
) -> tuple[Array, float]:
    """Fill in β and its change; return the unclipped rows, and the largest violation."""
    unclipped, violation = np.empty(len(errors), np.bool_), 0.0
    for row in range(len(errors)):
        D = sigma * max(upper[row], -lower[row])
        beta[row], unclipped[row] = _best(
            anchor[row], errors[row], lower[row], upper[row], epsilon, D
        )
        change[row] = beta[row] - before[row]
        if abs(beta[row] - anchor[row]) > violation * D:
            violation = abs(beta[row] - anchor[row]) / D
    return unclipped, violation


@compiled(fastmath=REORDER)
def _slope(
    errors: Array,
    moves: Array,
    anchor: Array,
    lower: Array,
    upper: Array,
    epsilon: float,
    sigma: float,
    length: float,
) -> Array:
    slope = curvature = 0.0
    for row in range(len(errors)):
        D, error = sigma * max(upper[row], -lower[row]), errors[row] - length * moves[row]
        beta, unclipped = _best(anchor[row], error, lower[row], upper[row], epsilon, D)
        slope += beta * moves[row]
        curvature += (D if unclipped else 0.0) * moves[row] ** 2
    return np.array([slope, curvature])
