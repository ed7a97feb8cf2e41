"""Many sparse features: dual coordinate descent (Hsieh et al. 2008), by all ranks at once.

Each rank steps through some rows with a copy of w, and the changes are added up, as in CoCoA+
(Ma et al. 2015). All would make the same correction along a frequent column, so each takes such a
column to be as many times stiffer as there are ranks. Rare columns stay as they are, which is the
gain. A line search keeps the sum safe.

Ranks that kept to their own rows would stall: every topic is a direction in which they cancel. So
for each stint of a few epochs, the unsettled rows are dealt out anew. The bias is the multiplier of
an augmented Lagrangian, which acts as one more column.

Communication a stint: its rows, and an allreduce of w for every few times its size in work.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from lowrank_io.arrays import Array, block
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.routing import Routing
from psvm_mpi.kernel import linear
from psvm_mpi.kernel.rows import Rows, exchange_rows
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.plan import Instance
from psvm_mpi.solver.problem import Problem

PENALTY = 0.02  # on Σβ, beside a row's mean squared length
SETTLED_BY, STINT_GAP = 0.5, 0.02  # shares of the largest violation
MOST_STINTS, STINT_EPOCHS = 1000, 16
# A rank's quota between two allreduces, in non-zero values: for each column, and at the least.
VALUES_PER_COLUMN, LEAST_VALUES = 10, 2**17
STIFF_FROM = 1.5  # a column's sum of squares in a quota, beside a row's, that makes it half stiff
# A shortened step leaves no row on its bound. If over this share are, all columns get stiffer.
WHOLE_STEP_FROM, OFTEN_SHORTENED, STIFFENING = 0.55, 1 / 3, 3


def solve_by_coordinates(
    instance: Instance, start: Array, pause: Callable[[Array], None]
) -> tuple[Array, Array]:
    """Return β and the errors, from any β within the bounds. Collective."""
    job, rows, problem, plan = instance.job, instance.matrix.rows, instance.problem, instance.plan
    comm, aim, bias = job.comm, 0.4 * plan.options.tol, 0.0
    beta = problem.balanced(comm, start, problem.target).copy()
    rng = np.random.default_rng([plan.options.seed, comm.rank])
    # The last column holds `ones` in every row, and its weight is that times Σβ − total.
    squares = comm.sum(_column_squares(rows.arrays, rows.width))
    ones = np.sqrt(PENALTY * (squares.sum() / plan.rows or 1.0))
    shares = squares / (squares.sum() or 1.0)
    w = comm.sum(np.append(linear.transposed_times(job.threads, rows, beta), ones * beta.sum()))
    w[-1] -= ones * problem.total(comm)
    for _ in range(MOST_STINTS):
        errors = problem.target - bias - ones * w[-1]
        linear.add_times(job.threads, rows, -w[:-1], errors)
        violations = smo.slopes(beta, errors, problem.lower, problem.upper, problem.epsilon)
        violations = violations.max(axis=0)
        worst = comm.max(violations.max(initial=abs(ones * w[-1])))
        if worst < 1.2 * aim:
            break
        members = np.flatnonzero(violations > -SETTLED_BY * worst)
        # With under half a quota each, ranks would lose more in adding up w than they gain.
        values = comm.sum(np.diff(rows.starts)[members].sum())
        takers = max(1, min(comm.size, 2 * values // _quota(rows)))
        dealt = Routing(comm, rng.integers(takers, size=len(members)))
        order, counts = dealt.plan
        sent, fields = members[order], (beta, problem.target, problem.lower, problem.upper)
        some, own, target, lower, upper = exchange_rows(
            comm, rows.take(sent), counts, *(field[sent] for field in fields)
        )
        if takers > 1 or comm.rank == 0:
            part = Problem(target, lower, upper, epsilon=problem.epsilon)
            stint = _Stint(comm if takers > 1 else Comm(), some, part, own, ones, shares)
            w, bias = stint.run(w, bias, max(aim, STINT_GAP * worst), rng)
            if sum(stint.shortened) > OFTEN_SHORTENED * len(stint.shortened):
                shares *= STIFFENING
        if takers == 1:
            w, bias = comm.broadcast((w, bias))
        beta[members] = dealt.from_owners(own)
        pause(beta)
    return beta, errors


def _quota(rows: Rows) -> int:
    return max(LEAST_VALUES, VALUES_PER_COLUMN * rows.width)


class _Stint:
    """Columns are multiplied by the root of their stiffness, and w is divided by it. Collective."""

    def __init__(
        self, comm: Comm, rows: Rows, problem: Problem, beta: Array, ones: float, shares: Array
    ) -> None:
        """It changes `rows` and `beta`. `shares` are the columns', of a row's squared length."""
        self._comm, self._problem, self._beta = comm, problem, beta
        self.shortened: list[bool] = []  # for each turn
        count, values, takers = comm.sum(np.array([len(rows), len(rows.values), len(rows) > 0]))
        self._rows_a_turn = max(1, takers * _quota(rows) * count / max(1, values))
        load = shares * min(self._rows_a_turn, count) / max(1, takers)
        # The bias's column is wholly stiff: if it overshot, the multiplier would swing ever wider.
        self._stiffness = 1 + max(0, takers - 1) * np.append(load / (STIFF_FROM + load), 1)
        self._roots = np.sqrt(self._stiffness)
        self._rows, self._ones = rows.arrays, ones * self._roots[-1]
        curvatures = _stiffen(self._rows, self._roots, self._ones)
        bounds = problem.lower, problem.upper
        self._fixed = problem.target, *bounds, curvatures, problem.epsilon, self._ones

    def run(self, w: Array, bias: float, aim: float, rng: Generator) -> tuple[Array, float]:
        """Return the new w and bias. Rows drop out as they settle."""
        self._w, self._bias = w / self._roots, bias
        active, worst = np.arange(len(self._beta)), np.inf
        for _ in range(STINT_EPOCHS):
            order, violations = rng.permutation(active), np.empty(len(active))
            self._epoch(order, violations)
            self._bias += (imbalance := self._ones * self._w[-1])
            active = order[violations > -SETTLED_BY * worst]
            if (worst := self._comm.max(violations.max(initial=abs(imbalance)))) < aim:
                break
        return self._w * self._roots, self._bias

    def _epoch(self, order: Array, violations: Array) -> None:
        if self._comm.size == 1:
            return self._sweep(order, self._w, violations)
        turns = max(1, round(self._comm.sum(len(order)) / self._rows_a_turn))
        for turn in range(turns):
            part = block(len(order), turns, turn)
            self._turn(order[part], violations[part])

    def _turn(self, order: Array, violations: Array) -> None:
        """Let all ranks step at once, and add up their changes."""
        before, w = self._beta[order], self._w.copy()
        self._sweep(order, w, violations)
        change, after = self._comm.sum(w - self._w), self._beta[order]
        step = change / self._stiffness
        gain = (after - before) @ (self._problem.target[order] - self._bias)
        gain -= self._problem.epsilon * (abs(after) - abs(before)).sum()
        own = self._comm.block(len(w))
        local = gain - change[own] @ self._w[own], change[own] @ step[own]
        slope, curvature = self._comm.sum(np.array(local))
        self.shortened.append(slope < WHOLE_STEP_FROM * curvature and curvature > 0)
        if self.shortened[-1]:
            length = max(0.0, slope / curvature)
            self._beta[order], step = before + length * (after - before), length * step
        self._w += step

    def _sweep(self, order: Array, w: Array, violations: Array) -> None:
        _sweep(self._rows, self._fixed, order, self._bias, self._beta, w, violations)


@compiled()
def _column_squares(rows: Any, width: int) -> Array:
    values, columns, _, _ = rows
    squares = np.zeros(width)
    for entry in range(len(values)):
        squares[np.uint32(columns[entry])] += np.float64(values[entry]) ** 2
    return squares


@compiled(fastmath=REORDER)
def _stiffen(rows: Any, roots: Array, ones: float) -> Array:
    """Multiply the values by their columns' `roots`; return the rows' new squared lengths."""
    values, columns, starts, _ = rows
    lengths = np.empty(len(starts) - 1)
    for row in range(len(lengths)):
        total = ones * ones
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            values[entry] = value = values[entry] * roots[np.uint32(columns[entry])]
            total += value * value
        lengths[row] = total
    return lengths


@compiled(fastmath=REORDER)
def _sweep(
    rows: Any, fixed: Any, order: Array, bias: float, beta: Array, w: Array, violations: Array
) -> None:
    """Step on each row in turn, and note how far it was from optimal."""
    values, columns, starts, _ = rows
    target, lower, upper, curvatures, epsilon, ones = fixed
    for place, row in enumerate(order):
        entries = range(np.uintp(starts[row]), np.uintp(starts[row + 1]))
        error, old = target[row] - bias - ones * w[-1], beta[row]
        for entry in entries:
            error -= values[entry] * w[np.uint32(columns[entry])]
        up = error + (epsilon if old < 0 else -epsilon) if old < upper[row] else -np.inf
        down = (epsilon if old > 0 else -epsilon) - error if old > lower[row] else -np.inf
        violations[place] = max(up, down)
        if violations[place] > 0:
            above = old + (error - epsilon) / curvatures[row]
            below = old + (error + epsilon) / curvatures[row]
            beta[row] = min(upper[row], max(0.0, above)) + max(lower[row], min(0.0, below))
            change = beta[row] - old
            w[-1] += change * ones
            for entry in entries:
                w[np.uint32(columns[entry])] += change * values[entry]
