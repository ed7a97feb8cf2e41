"""The dual problem that classification, regression and one-class learning share.

    minimise ½ βᵀKβ − targetᵀβ + ε‖β‖₁    with    Σβ = total,    lower ≤ β ≤ upper

The decision function is f(x) = Σⱼ βⱼ k(xⱼ, x) + bias. Arrays hold this rank's rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.options import Options

BISECTIONS = 24


@dataclass(frozen=True)
class Problem:
    target: Array
    lower: Array
    upper: Array
    fill: float = 0.0  # total, as a share of the sum of the upper bounds
    epsilon: float = 0.0
    two_sided: bool = False  # a row's β may take either sign

    def take(self, index: Array) -> Problem:
        target, lower, upper = self.target[index], self.lower[index], self.upper[index]
        return replace(self, target=target, lower=lower, upper=upper)

    def scaled(self, factor: Array | float) -> Problem:
        """Return the problem with every row's cost multiplied."""
        return replace(self, lower=self.lower * factor, upper=self.upper * factor)

    @property
    def cost(self) -> Array:
        """The largest |β| that each row may have."""
        return np.maximum(self.upper, -self.lower)

    def total(self, comm: Comm) -> float:
        """Collective."""
        return self.fill * comm.sum(self.upper.sum()) if self.fill else 0.0

    def unit(self, comm: Comm) -> float:
        """Return min(1, the mean cost), which thresholds on β are multiples of. Collective."""
        costs, rows = comm.sum(np.array([self.cost.sum(), len(self.upper)]))
        return float(min(1.0, costs / rows))

    def support(self, beta: Array, threshold: float) -> tuple[Array, Array]:
        """Return which rows are support vectors, and which of those are at their bound."""
        support = abs(beta) > threshold
        return support, support & (abs(beta) >= self.cost - threshold)

    def violation(self, errors: Array) -> Array:
        """Return how much each row would gain by leaving β = 0, given target − f."""
        return (
            np.where(self.two_sided, abs(errors), errors * np.sign(self.upper + self.lower))
            - self.epsilon
        )

    def balanced(self, comm: Comm, beta: Array, errors: Array) -> Array:
        """Make Σβ the total by moving the free rows, then those that gain most. Collective."""
        shortfall = self.total(comm) - comm.sum(beta.sum())
        if abs(shortfall) <= 1e-13 * comm.sum(abs(beta).sum()):
            return beta
        bound = self.upper if shortfall > 0 else self.lower
        room, amount = abs(bound - beta), abs(shortfall)
        high = comm.max(abs(errors).max(initial=0)) * 4 + 1e-300
        free = (beta != 0) & (abs(beta) < self.cost)
        priority, low = np.where(free, high / 2, np.sign(shortfall) * errors), -high
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            enough = comm.sum(room @ (priority > middle)) >= amount
            low, high = (middle, high) if enough else (low, middle)
        filled, tied = priority > high, (priority > low) & (priority <= high)
        used, left = comm.sum(np.array([room @ filled, room @ tied]))
        share = np.where(filled, 1.0, tied * (amount - used) / (left or 1.0))
        return np.where(share > 1 - 1e-9, bound, beta + share * (share > 1e-9) * (bound - beta))


def for_task(options: Options, y: Array, weights: Array) -> Problem:
    """Return the problem at C = 1. In classification y marks the positive rows, and β is ±α."""
    if options.task == "regress":
        return Problem(y.astype(float), -weights, weights, epsilon=options.epsilon, two_sided=True)
    if options.task == "one-class":
        return Problem(np.zeros_like(weights), np.zeros_like(weights), weights, options.nu)
    return Problem(np.where(y, 1.0, -1.0), np.where(y, 0.0, -weights), np.where(y, weights, 0.0))
