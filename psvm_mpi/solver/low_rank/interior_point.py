"""Stage 2: a primal-dual interior point method, with K replaced by HHᵀ + diag(ridge).

A row has one variable x in a box, or two in regression (its positive and its negative part), and
β is their sum. z = (bias, w) is carried beside β rather than computed from it, so that rounding in
Hᵀβ is one more residual for Newton's method to remove. The optimality conditions are

    Gz + ridge·β − target = λ − ξ        Gᵀβ = (total, w)        λ(x − lower) = ξ(upper − x) = 0

With s = x − lower, t = upper − x, and μ in place of 0 on the right, Newton's equations are

    GΔz + ridge·Δβ − Δλ + Δξ = target − Gz − ridge·β + λ − ξ
    λΔx + sΔλ = μ − λs        −ξΔx + tΔξ = μ − ξt        GᵀΔβ − (0, Δw) = (total, w) − Gᵀβ

The second and third give Δλ and Δξ from Δx, which leaves the first as

    Δx = θ (ρ − GΔz − ridge·Δβ)      θ = 1 / (λ/s + ξ/t)      ρ = target − Gz − ridge·β + μ/s − μ/t

Summed over a row's variables, Δβ = v − D GΔz, with D = Σθ / (1 + ridge·Σθ), the D of the PSVM
paper, and v = Σθρ / (1 + ridge·Σθ). The last equation is then a system of only p + 1 unknowns:

    (diag(0, I) + GᵀDG) Δz = Gᵀ(β + v) − (total, w)

Steps are Mehrotra's predictor and corrector. The central path is weighted by each box's width.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from psvm_mpi.solver.low_rank.newton import NewtonSystem
from psvm_mpi.solver.low_rank.stored import StoredFactor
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
        self,
        job: Job,
        G: StoredFactor,
        problem: Problem,
        ridge: Array,
        start: Iterate | None = None,
    ) -> None:
        self._comm, self._G, self._ridge = job.comm, G, ridge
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
        self.decisions = G.expand(self.point.z)  # Gz
        self._measure()

    @property
    def beta(self) -> Array:
        """Local."""
        return (self._lower + self.point.slacks[0]).sum(axis=0)

    def dual_residual(self) -> float:
        """Return ‖HHᵀβ + bias − target − λ + ξ‖, as the PSVM paper does."""
        beta, (lambdas, xis) = self.beta, self.point.multipliers
        z = np.append(self.point.z[0], self._G.project(beta)[1:])
        residual = self._G.expand(z) + self._ridge * beta - self._target - lambdas + xis
        return float(np.sqrt(self._comm.sum(np.vdot(residual, residual))))

    def step(self, mu_factor: float, enough: float = 0.0) -> bool:
        """Take one step, unless rounding has left none to take.

        Once the gap is small `enough`, the residuals are what is left: they need truer steps.
        """
        point = self.point
        if self.gap < enough:
            self._G.sample_more()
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
        return Iterate(np.stack([self._width / 2] * 2), multipliers, np.zeros(len(self._G)))

    def _linearise(self) -> Callable[[Array | float], Direction]:
        """Return the function from the slack × multiplier products aimed at to the Newton step."""
        point, beta = self.point, self.beta
        inverse_slacks = 1 / point.slacks
        ratios = point.multipliers * inverse_slacks
        theta = 1 / (ratios[0] + ratios[1])
        row_theta = theta.sum(axis=0)
        damping = 1 / (1 + self._ridge * row_theta)
        D = row_theta * damping
        system = NewtonSystem(self._G.weighted_gram(D))
        residual = self._target - (self.decisions + self._ridge * beta)
        wanted = np.append(self._total, point.z[1:])

        def direction_to(products: Array | float) -> Direction:
            barrier = products * inverse_slacks
            rho = residual + barrier[0] - barrier[1]
            v = (rho * theta).sum(axis=0) * damping
            right_side = self._G.project(beta + v) - wanted
            z = system.solve(right_side)
            decisions = self._G.expand(z)
            if self._G.sampling:  # the sample's curvature along the step, against the true one
                curvature = self._comm.sum(D @ decisions**2) + z[1:] @ z[1:]
                if self._comm.any(abs(curvature - z @ right_side) > SAMPLE_ERROR * curvature):
                    self._G.sample_more()
            moved = decisions + self._ridge * (v - D * decisions)
            slacks = SIDES * ((rho - moved) * theta)
            multipliers = barrier - point.multipliers - ratios * slacks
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
