"""A model from stages 1 and 2 alone: choosing its rank, and the points to write it on."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.rows import allgather_rows
from psvm_mpi.solver.low_rank.stages import LowRank, LowRankSolution
from psvm_mpi.solver.plan import Plan
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.solution import Solution

HELD_OUT_SHARE, HELD_OUT_ROWS = 0.1, 50_000
HELD_OUT_COST = 1e-9  # leaves a row out of the solution without copying H
TRIAL_GAP = 1e-3  # of the objective: enough to tell two ranks apart
LEAST_GAIN = 0.01  # of the held-out loss, for the rank to double again
JUDGED_ROWS = 2000  # on which the two forms are compared
MOST_SUPPORT_VECTORS = 200_000  # more are too slow to score, and to hold on every rank
HELD_OUT_STREAM, JUDGED_STREAM = 2, 3


def solve_approximately(
    low_rank: LowRank, plan: Plan, problem: Problem, checkpoint: Checkpoint, saved: Tree
) -> Solution:
    """Collective."""
    reason = "rank_ratio"
    if low_rank.options.rank_ratio > 0:
        low_rank.grow(plan.largest_rank, checkpoint, saved)
    else:
        reason = _grow_while_it_helps(low_rank, plan, problem, checkpoint, saved)
    solution = low_rank.solve(problem, checkpoint, saved)

    comm, threshold = low_rank.job.comm, low_rank.options.sv_threshold
    support, bounded = problem.support(solution.beta, threshold * problem.unit(comm))
    with low_rank.job.stage("ipm"):
        form, coefficients, bias = _better_form(low_rank, plan, problem, solution, support)
    if problem.fill:  # the rows on the boundary are inliers
        bias += low_rank.options.tol
    figures = low_rank.figures(solution) | {
        "exact": False,
        "converged": solution.figures["converged"],
        "svs_count": solution.figures["svs_count"],
        "bsv_count": solution.figures["bsv_count"],
        "form": form,
        "rank_limit": "trace" if low_rank.complete else reason,
    }
    return Solution.gather(comm, low_rank.ids, coefficients, bounded, bias, figures)


def _grow_while_it_helps(
    low_rank: LowRank, plan: Plan, problem: Problem, checkpoint: Checkpoint, saved: Tree
) -> str:
    """Double the rank until the held-out loss stops falling; return what ended it."""
    draws = uniform(low_rank.ids, low_rank.options.seed, HELD_OUT_STREAM)
    held = draws < min(HELD_OUT_SHARE, HELD_OUT_ROWS / plan.rows)
    rest = problem.scaled(np.where(held, HELD_OUT_COST, 1.0))

    def trial(step: Checkpoint) -> Tree:
        state = step.saved_rows(low_rank.ids) or {"pivots": pivots}
        low_rank.grow(rank, step, state)
        decisions = low_rank.solve(rest, step, state, TRIAL_GAP).decisions
        loss = _loss(low_rank.job.comm, problem.take(held), decisions[held])
        return {"loss": loss, "pivots": low_rank.factor.pivots}

    rank, best, pivots = plan.starting_rank(refining=False), np.inf, low_rank.factor.pivots
    while rank < plan.largest_rank:
        result = checkpoint.once(f"rank-{rank}", trial)
        pivots = result["pivots"]
        low_rank.job.progress.note(f"rank {len(pivots)}: held-out loss {result['loss']:.4g}")
        if len(pivots) < rank or result["loss"] >= (1 - LEAST_GAIN) * best:
            low_rank.grow(len(pivots), checkpoint, {"pivots": pivots})
            return "accuracy"
        rank, best = min(2 * rank, plan.largest_rank), result["loss"]
    low_rank.grow(rank, checkpoint, saved or {"pivots": pivots})
    return "memory"


def _better_form(
    low_rank: LowRank, plan: Plan, problem: Problem, solution: LowRankSolution, support: Array
) -> tuple[str, Array, float]:
    """On the pivots, the model is the function that was trained. On the support vectors, as in
    H2O, the exact kernel is used with multipliers meant for another: better or much worse."""
    comm, matrix = low_rank.job.comm, low_rank.matrix
    on_pivots = "pivots", low_rank.factor.pivot_coefficients(solution.z[1:]), solution.z[0]
    count = solution.figures["svs_count"]
    if not 0 < count <= MOST_SUPPORT_VECTORS or low_rank.complete:
        return on_pivots

    beta = solution.beta * support
    draws = uniform(low_rank.ids, low_rank.options.seed, JUDGED_STREAM)
    judged = draws < JUDGED_ROWS / plan.rows
    anchors = support & (draws < JUDGED_ROWS / count)
    sample = np.flatnonzero(judged | anchors)
    points, owners = allgather_rows(comm, matrix.rows.take(sample), np.full(len(sample), comm.rank))
    sums = np.zeros(len(points))
    matrix.on(points).add_product(matrix.rows.take(np.flatnonzero(support)), beta[support], sums)
    exact = np.zeros(len(beta))
    exact[sample] = comm.sum(sums)[owners == comm.rank]

    errors = (problem.target - problem.epsilon * np.sign(beta) - exact)[anchors]
    total, anchor_count = comm.sum(np.array([errors.sum(), len(errors)]))
    bias = total / max(1, anchor_count)
    # A training row's own term flatters this form, and leaving it out is too harsh: count half.
    as_if_new = exact + bias - beta * low_rank.factor.residual / 2
    losses = [_loss(comm, problem.take(judged), f[judged]) for f in (solution.decisions, as_if_new)]
    return ("support vectors", beta, bias) if losses[1] < losses[0] else on_pivots


def _loss(comm: Comm, problem: Problem, decisions: Array) -> float:
    """The weighted mean absolute error, error rate, or distance of the outliers' share from ν."""
    if problem.two_sided:
        errors = abs(problem.target - decisions)
    elif problem.fill:
        errors = (decisions < 0) - problem.fill
    else:
        errors = (decisions > 0) != (problem.target > 0)
    total, weight = comm.sum(np.array([problem.cost @ errors, problem.cost.sum()]))
    return float(abs(total) / (weight or 1.0))
