"""Stage 2 on many rows: the interior point method in its barrier form.

On the central path of `interior_point`, a variable with box [l, u] and error r = target − Gz is

    x = (l + u)/2 + (u − l)/2 · t        t = r / (2μ + √(r² + 4μ²))

So β follows from z and μ, and the whole iterate is p + 2 numbers. It carries over to more rows or
more pivots, and no row can shorten a step. What is left to solve is Gᵀβ = (total, w), with steps

    (diag(0, I) + GᵀDG) Δz = Gᵀβ − (total, w)        D = dβ/dr

GᵀDG comes from a sample and is kept for several steps, as the preconditioner of conjugate
directions with an exact line search. Rows that are clearly at a bound are folded: t is stretched
and clipped to ±1, so their β stays put, and their part of Gᵀβ is not computed again.

Communication a step: a p-vector allreduce, and a few of two numbers.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.jit import REORDER, compiled
from psvm_mpi.solver.low_rank.computed import ComputedFactor
from psvm_mpi.solver.low_rank.newton import NewtonSystem, line_search
from psvm_mpi.solver.problem import Problem

STRETCH = 1.2  # a row is folded once |t| passes its inverse, which is 11 μ from the margin
FIRST_MU = 0.3  # of the mean error
CENTRED = 1e-3  # the share of the objective that Newton's method may still promise
NEARLY_CENTRED = 0.1  # the share of the gap that it may promise when μ is lowered
STEP_GAIN = 5  # what a step divides the promise by; held-out rows join one step from the end
MU_FACTOR = 3  # the most that μ is divided by at once
# The system is kept for about as long as it took to make, within these steps.
FEWEST_KEPT_STEPS, MOST_KEPT_STEPS = 6, 24
THREAD_FROM_ROWS = 2**15


@dataclass
class Point:
    """All that is needed to go on. The same on all ranks."""

    z: Array
    mu: float
    steps: int = 0
    centred: bool = False
    # Where the system was made.
    system_z: Array = field(default_factory=lambda: np.empty(0))
    system_mu: float = 0.0
    system_step: int = 0
    # z, and the step, when the held-out rows joined.
    unseen_z: Array = field(default_factory=lambda: np.empty(0))
    unseen_steps: int = 0
    # The last step, for the next one to be conjugate to.
    direction: Array = field(default_factory=lambda: np.empty(0))
    gradient: Array = field(default_factory=lambda: np.empty(0))
    decrement: float = 0.0
    gaps: Array = field(default_factory=lambda: np.empty(0))


def first_point(job: Job, G: ComputedFactor, problem: Problem) -> Point:
    """Start from even multipliers, with the mean error at zero. Collective."""
    z = G.project(problem.fill * problem.upper)
    z[0] = 0
    errors, cost = problem.target - G.expand(z), problem.cost
    weights = cost / job.comm.sum(cost.sum())
    z[0] = job.comm.sum(weights @ errors)
    return Point(z, FIRST_MU * (job.comm.sum(weights @ abs(errors - z[0])) + 1e-6 * abs(z[0])) or 1)


class Barrier:
    """Follows the path until the gap is `aim` of the objective. All methods are collective.

    The rows that are `held` out join only when the others are all but solved.
    """

    def __init__(
        self,
        job: Job,
        G: ComputedFactor,
        problem: Problem,
        held: Array,
        draws: Array,
        unexplained: float,
        aim: float,
        point: Point,
    ) -> None:
        self._job, self.G, self._aim, self.point = job, G, aim, point
        self._whole, self._held, self._draws, self._unexplained = problem, held, draws, unexplained
        self._holding = job.comm.any(bool(held.any()))
        passes = 2 * job.comm.sum(len(held)) * G.work
        self._kept_steps = np.clip(4 * len(G) ** 2 / passes, FEWEST_KEPT_STEPS, MOST_KEPT_STEPS)
        self._system: NewtonSystem | None = None
        self._take_problem(point.steps)
        self.errors = problem.target - G.expand(point.z)
        self._projected_beta, self._projection = np.zeros(len(held)), np.zeros(len(G))
        self._measure()

    @property
    def converged(self) -> bool:
        return self.point.centred and self.gap <= self._aim * self.objective

    @property
    def system(self) -> NewtonSystem:
        if self._system is None:
            point, errors = self.point, self.errors
            if point.system_step != point.steps:  # the run was resumed
                errors = self._whole.target - self.G.expand(point.system_z)
            problem = self._problem_at(point.system_step)
            D = _weights(errors, problem.lower, problem.upper, problem.epsilon, point.system_mu)
            self._system = NewtonSystem(self.G.weighted_gram(D, self._draws, self._unexplained))
        return self._system

    def step(self) -> None:
        """`point` is only ever replaced by one from which a resumed run would do the same."""
        point = self.point
        stale = point.steps >= point.system_step + self._kept_steps
        if stale or not point.system_mu / 2 < point.mu <= point.system_mu:
            self._system = None
            self.point = point = replace(
                point, system_z=point.z, system_mu=point.mu, system_step=point.steps, decrement=0.0
            )
        self._projection += self.G.project(self.beta - self._projected_beta)
        self._projected_beta = self.beta
        gradient = self._projection - np.append(self._total, point.z[1:])
        direction = newton = self.system.solve(gradient)
        decrement = float(gradient @ newton)
        if point.decrement > 0:  # Polak and Ribière's rule
            carried = newton @ (gradient - point.gradient) / point.decrement
            direction = newton + max(0.0, carried) * point.direction

        moves = self.G.expand(direction)
        length = self._line_search(direction, moves)
        self.errors -= length * moves
        self.point = replace(
            point, z=point.z + length * direction, steps=point.steps + 1, direction=direction,
            gradient=gradient, decrement=decrement,
        )  # fmt: skip
        self._measure()
        self._move_on(promised=max(1.0, length) * decrement / 2)

    def _move_on(self, promised: float) -> None:
        """Near the path, lower μ if the gap is too wide, or else let the held-out rows join."""
        point, wanted = self.point, self._aim * self.objective
        point.gaps = np.append(point.gaps, self.gap)
        enough = min(CENTRED * self.objective, NEARLY_CENTRED * wanted)
        point.centred, waiting = bool(promised <= enough), self._holding and not point.unseen_steps
        if self.gap > wanted and promised < NEARLY_CENTRED * self.gap:
            point.mu *= max(1 / MU_FACTOR, 0.9 * np.sqrt(wanted / self.gap))  # gap grows as μ²
        elif waiting and self.gap <= wanted and promised <= STEP_GAIN * enough:
            point.unseen_z, point.unseen_steps = point.z, point.steps
            self._take_problem(point.steps)
        else:
            return
        point.centred, point.decrement = False, 0.0
        self._measure()

    def _problem_at(self, step: int) -> Problem:
        joined = not self._holding or 0 < self.point.unseen_steps <= step
        return self._whole if joined else self._whole.scaled(~self._held)

    def _take_problem(self, step: int) -> None:
        self._problem = self._problem_at(step)
        self._total = self._problem.total(self._job.comm)

    def _line_search(self, direction: Array, moves: Array) -> float:
        problem, job = self._problem, self._job

        def slope(length: float) -> Array:
            def sums(part: slice) -> Array:
                bounds = problem.lower[part], problem.upper[part], problem.epsilon
                return _slope(self.errors[part], moves[part], length, *bounds, self.point.mu)

            return job.comm.sum(sum(job.threads.split(sums, len(moves), THREAD_FROM_ROWS)))

        return line_search(slope, self._total, self.point.z, direction)

    def _measure(self) -> None:
        problem, point = self._problem, self.point
        self.beta = np.empty(len(self.errors))
        bounds = problem.lower, problem.upper, problem.epsilon
        loss, self.gap = self._job.comm.sum(_centre(self.errors, *bounds, point.mu, self.beta))
        self.objective = loss + point.z[1:] @ point.z[1:] / 2


@compiled(inline="always")
def _on_path(error: float, lower: float, upper: float, epsilon: float, mu: float) -> tuple:
    """Return a row's β, from its positive and its negative part, and its D before folding."""
    above, below = error - epsilon, -error - epsilon
    above_root, below_root = np.sqrt(above**2 + 4 * mu**2), np.sqrt(below**2 + 4 * mu**2)
    above_scale, below_scale = STRETCH / (above_root + 2 * mu), STRETCH / (below_root + 2 * mu)
    up, down = (min(1.0, max(-1.0, above * above_scale)), min(1.0, max(-1.0, below * below_scale)))
    D = mu * (upper * above_scale / above_root - lower * below_scale / below_root)
    return (upper * (1 + up) + lower * (1 + down)) / 2, D


@compiled(fastmath=REORDER)
def _centre(
    errors: Array, lower: Array, upper: Array, epsilon: float, mu: float, beta: Array
) -> Array:
    """Fill in β; return the loss, and the gap between it and β's estimate of it."""
    loss = estimate = 0.0
    for row in range(len(errors)):
        error = errors[row]
        beta[row] = _on_path(error, lower[row], upper[row], epsilon, mu)[0]
        loss += upper[row] * max(error - epsilon, 0.0) + lower[row] * min(error + epsilon, 0.0)
        estimate += beta[row] * error - epsilon * abs(beta[row])
    return np.array([loss, loss - estimate])


@compiled(fastmath=REORDER)
def _weights(errors: Array, lower: Array, upper: Array, epsilon: float, mu: float) -> Array:
    D = np.empty(len(errors))
    for row in range(len(errors)):
        D[row] = _on_path(errors[row], lower[row], upper[row], epsilon, mu)[1]
    return D


@compiled(fastmath=REORDER)
def _slope(
    errors: Array,
    moves: Array,
    length: float,
    lower: Array,
    upper: Array,
    epsilon: float,
    mu: float,
) -> Array:
    """Return how fast the rows' part of the objective falls at `length`, and its curvature."""
    slope = curvature = 0.0
    for row in range(len(errors)):
        beta, D = _on_path(errors[row] - length * moves[row], lower[row], upper[row], epsilon, mu)
        slope += beta * moves[row]
        curvature += D * moves[row] ** 2
    return np.array([slope, curvature])
