"""Stage 2: a primal-dual interior point method, with K replaced by HHᵀ + diag(ridge).

A row has one variable x in a box, or two in regression (its positive and its negative part), and
β is their sum. z = (bias, w) is carried beside β rather than computed from it, so that rounding in
Hᵀβ is one more residual for Newton's method to remove. The optimality conditions are

    Gz + ridge·β − target = λ − ξ        Gᵀβ = (total, w)        λ(x − lower) = ξ(upper − x) = 0

Steps are Mehrotra's predictor and corrector. The central path is weighted by each box's width.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from psvm_mpi.solver.low_rank.newton import Lines, NewtonSystem
from psvm_mpi.solver.problem import Problem

STEP_SHARE = 0.99  # of the way to the boundary
SHORTEST_STEP, ROUNDING = 1e-10, 1e-24
SAMPLE_ERROR = 0.3  # more than this means that the sampled rows miss a direction
SIDES = np.array([1.0, -1.0])[:, None, None]  # how the two slacks move with x


@dataclass
class Iterate:
    slacks: Array  # (x − lower, upper − x) × variables of a row × local rows
    multipliers: Array  # (λ, ξ), in the same shape
    z: Array
    iterations: int = 0


@dataclass
class Direction:
    slacks: Array
    multipliers: Array
    z: Array
    decisions: Array
    longest: float  # the step that reaches the boundary


class InteriorPoint:
    """All methods are collective unless they say otherwise."""

    def __init__(
        self, job: Job, lines: Lines, problem: Problem, ridge: Array, start: Iterate | None = None
    ) -> None:
        self._comm, self._lines, self._ridge = job.comm, lines, ridge
        self._total = problem.total(job.comm)
        self.gaps: list[float] = []
        if problem.two_sided:
            self._lower = np.stack([0 * problem.lower, problem.lower])
            self._width = np.stack([problem.upper, -problem.lower])
            self._target = problem.target - SIDES[:, 0] * problem.epsilon
        else:
            self._lower, self._width = problem.lower[None], (problem.upper - problem.lower)[None]
            self._target = problem.target[None]
        self._all_widths = 2 * self._comm.sum(self._width.sum())
        self.point = start or self._centre()
        self.decisions = lines.expand(self.point.z)  # Gz
        self._measure()

    @property
    def beta(self) -> Array:
        """Local."""
        return (self._lower + self.point.slacks[0]).sum(axis=0)

    def dual_residual(self) -> float:
        """Return ‖HHᵀβ + bias − target − λ + ξ‖, as the PSVM paper does."""
        beta, (lambdas, xis) = self.beta, self.point.multipliers
        z = np.append(self.point.z[0], self._lines.project(beta)[1:])
        residual = self._lines.expand(z) + self._ridge * beta - self._target - lambdas + xis
        return float(np.sqrt(self._comm.sum(np.vdot(residual, residual))))

    def step(self, mu_factor: float, enough: float = 0.0) -> bool:
        """Take one step, unless rounding has left none to take.

        Once the gap is small `enough`, the residuals are what is left: they need truer steps.
        """
        point = self.point
        if self.gap < enough:
            self._lines.sample_more()
        direction_to = self._linearise()

        affine = direction_to(0.0)
        length = min(1.0, affine.longest)
        second_order = affine.slacks * affine.multipliers
        predicted = (1 - length) * self.gap + length**2 * self._comm.sum(second_order.sum())
        centring = min(1.0, max((predicted / self.gap) ** 3, 1 / mu_factor))
        mu = centring * self.gap / self._all_widths * self._width
        step = direction_to(mu - second_order)
        if not step.longest > SHORTEST_STEP or self.gap < ROUNDING * self.gaps[0]:
            return False

        length = min(1.0, STEP_SHARE * step.longest)
        point.slacks += length * step.slacks
        point.multipliers += length * step.multipliers
        point.z += length * step.z
        point.iterations += 1
        self.decisions += length * step.decisions
        self._measure()
        return True

    def _centre(self) -> Iterate:
        spread = self._comm.sum(2 * np.vdot(self._width, abs(self._target))) / self._all_widths
        multipliers = np.maximum(-SIDES * self._target, 0) + (spread or 1.0)
        return Iterate(np.stack([self._width / 2] * 2), multipliers, np.zeros(len(self._lines)))

    def _linearise(self) -> Callable[[Array | float], Direction]:
        """Return the function from the slack × multiplier products aimed at to the Newton step."""
        point, beta = self.point, self.beta
        inverse_slacks = 1 / point.slacks
        stiffness = point.multipliers * inverse_slacks
        yields = 1 / (stiffness[0] + stiffness[1])
        row_yields = yields.sum(axis=0)
        damping = 1 / (1 + self._ridge * row_yields)
        D = row_yields * damping
        system = NewtonSystem(self._lines, D)
        residual = self._target - (self.decisions + self._ridge * beta)
        wanted = np.append(self._total, point.z[1:])

        def direction_to(products: Array | float) -> Direction:
            pull = products * inverse_slacks
            force = residual + pull[0] - pull[1]
            free_move = (force * yields).sum(axis=0) * damping
            right_side = self._lines.project(beta + free_move) - wanted
            z = system.solve(right_side)
            decisions = self._lines.expand(z)
            if self._lines.sampling:  # the sample's curvature along the step, against the true one
                curvature = self._comm.sum(D @ decisions**2) + z[1:] @ z[1:]
                if self._comm.any(abs(curvature - z @ right_side) > SAMPLE_ERROR * curvature):
                    self._lines.sample_more()
            moved = decisions + self._ridge * (free_move - D * decisions)
            slacks = SIDES * ((force - moved) * yields)
            multipliers = pull - point.multipliers - stiffness * slacks
            shrinking = min(
                (slacks * inverse_slacks).min(initial=-1e-9),
                (multipliers / point.multipliers).min(initial=-1e-9),
            )
            shrinking = shrinking if np.isfinite(shrinking) else -np.inf
            return Direction(slacks, multipliers, z, decisions, -1 / self._comm.min(shrinking))

        return direction_to

    def _measure(self) -> None:
        point, beta = self.point, self.beta
        linear = np.vdot(self._target, self._lower + point.slacks[0])
        local = [np.vdot(point.slacks, point.multipliers), beta.sum(), linear]
        self.gap, total, linear = self._comm.sum(np.array(local)).tolist()
        self.gaps.append(self.gap)
        self.primal_residual = float(abs(total - self._total))
        self.objective = float(point.z[1:] @ point.z[1:]) / 2 - linear
