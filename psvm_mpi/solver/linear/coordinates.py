"""Many sparse features: dual coordinate descent (Hsieh et al. 2008), on blocks of unsettled rows.

The bias is the multiplier of an augmented Lagrangian, which acts as one more column. All ranks
screen their rows, and rank 0 solves a random block of the unsettled ones (Yu et al. 2010). Ranks
that each kept to their own rows would stall: every topic is a direction in which they cancel.

Communication a block: its rows, there and back, and a broadcast of w.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.keyed_random import uniform
from psvm_mpi.kernel import linear
from psvm_mpi.kernel.rows import Rows, exchange_rows
from psvm_mpi.solver.exact import smo
from psvm_mpi.solver.plan import LINEAR_BLOCK_BYTES, Instance
from psvm_mpi.solver.problem import Problem

PENALTY = 0.02  # on Σβ, beside a row's mean squared length
SETTLED_BY, SUBSET_GAP = 0.5, 0.1  # shares of the largest violation, as in stage 3
MOST_BLOCKS, MOST_EPOCHS, BLOCK_STREAM = 100, 200, 10  # epochs for each block


def solve_by_coordinates(
    instance: Instance, start: Array, pause: Callable[[Array], None]
) -> tuple[Array, Array]:
    """Return β and the errors, from any β within the bounds. Collective."""
    job, rows, problem, plan = instance.job, instance.matrix.rows, instance.problem, instance.plan
    comm, aim, bias = job.comm, 0.4 * plan.options.tol, 0.0
    beta = problem.balanced(comm, start, problem.target).copy()
    sizes, rng = instance.matrix.kernel.diagonal(rows), np.random.default_rng(plan.options.seed)
    penalty = PENALTY * (comm.sum(sizes.sum()) / plan.rows or 1.0)
    # The last entry of w is Σβ − total.
    w = comm.sum(np.append(linear.transposed_times(job.threads, rows, beta), beta.sum()))
    w[-1] -= problem.total(comm)
    blocks = 0.0
    while True:
        errors = problem.target - bias - penalty * w[-1]
        linear.add_times(job.threads, rows, -w[:-1], errors)
        violations = smo.slopes(beta, errors, problem.lower, problem.upper, problem.epsilon)
        violations = violations.max(axis=0)
        worst = max(comm.max(violations.max(initial=0)), abs(penalty * w[-1]))
        if worst < 1.2 * aim or blocks > MOST_BLOCKS:
            return beta, errors
        chosen = violations > -SETTLED_BY * worst
        share = min(1.0, LINEAR_BLOCK_BYTES / (1 + comm.sum(chosen.sum()) * plan.row_bytes))
        chosen &= uniform(instance.ids, BLOCK_STREAM, int(rng.integers(2**31))) < share
        members, blocks = np.flatnonzero(chosen), blocks + share
        some = rows if chosen.all() else rows.take(members)
        counts = len(members) * (np.arange(comm.size) == 0)
        fields = beta, sizes, problem.target, problem.lower, problem.upper
        some, block_beta, block_sizes, target, lower, upper = exchange_rows(
            comm, some, counts, *(field[members] for field in fields)
        )
        if comm.rank == 0:
            goal = aim if share == 1 else max(aim, SUBSET_GAP * worst)
            block = Problem(target, lower, upper, epsilon=problem.epsilon)
            bias = _solve_block(
                some,
                block,
                block_sizes,
                penalty,
                goal,
                share == 1,
                rng.spawn(1)[0],
                block_beta,
                w,
                bias,
            )
        w, bias = comm.broadcast((w, bias))
        bias += share * penalty * w[-1] if share < 1 else 0
        senders = comm.stack(np.int64(len(members))) * (comm.rank == 0)
        beta[members] = comm.exchange(block_beta, senders)[0]
        pause(beta)


def _solve_block(
    rows: Rows,
    problem: Problem,
    sizes: Array,
    penalty: float,
    aim: float,
    whole: bool,
    rng: np.random.Generator,
    beta: Array,
    w: Array,
    bias: float,
) -> float:
    """Improve β and w in place, leaving settled rows out for a while; return the bias. Local.

    Only a block with all the unsettled rows, a `whole` one, can be asked to balance Σβ alone.
    """
    fixed = problem.target, problem.lower, problem.upper, sizes + penalty, problem.epsilon, penalty
    everyone = active = np.arange(len(rows))
    slack, goal = np.inf, np.inf
    for _ in range(MOST_EPOCHS):
        order = rng.permutation(active)
        worst, unsettled = _sweep(rows.arrays, fixed, order, bias, slack, beta, w)
        if whole:
            bias += penalty * w[-1]
            worst = max(worst, abs(penalty * w[-1]))
        if active is everyone and worst < aim:
            break
        goal = max(aim, SUBSET_GAP * worst) if active is everyone else goal
        active, slack = everyone if worst < goal else order[unsettled], SETTLED_BY * worst
    return bias


@compiled(fastmath=REORDER)
def _sweep(
    rows: Any, fixed: Any, order: Array, bias: float, slack: float, beta: Array, w: Array
) -> tuple[float, Array]:
    """Step on each row in turn; return the largest violation, and which rows are unsettled."""
    values, columns, starts, _ = rows
    target, lower, upper, curvatures, epsilon, penalty = fixed
    worst, unsettled = 0.0, np.empty(len(order), np.bool_)
    for place, row in enumerate(order):
        entries = range(np.uintp(starts[row]), np.uintp(starts[row + 1]))
        error, old = target[row] - bias - penalty * w[-1], beta[row]
        for entry in entries:
            error -= values[entry] * w[np.uint32(columns[entry])]
        up = error + (epsilon if old < 0 else -epsilon) if old < upper[row] else -np.inf
        down = (epsilon if old > 0 else -epsilon) - error if old > lower[row] else -np.inf
        violation = max(up, down)
        worst, unsettled[place] = max(worst, violation), violation > -slack
        if violation > 0:
            above = old + (error - epsilon) / curvatures[row]
            below = old + (error + epsilon) / curvatures[row]
            beta[row] = min(upper[row], max(0.0, above)) + max(lower[row], min(0.0, below))
            change = beta[row] - old
            w[-1] += change
            for entry in entries:
                w[np.uint32(columns[entry])] += change * values[entry]
    return worst, unsettled
