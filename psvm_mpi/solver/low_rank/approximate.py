"""A model from stages 1 and 2 alone, and the points to write it on."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import uniform
from psvm_mpi.kernel.rows import allgather_rows
from psvm_mpi.solver.low_rank.growth import Growth
from psvm_mpi.solver.low_rank.icf import find
from psvm_mpi.solver.low_rank.stages import Stages
from psvm_mpi.solver.plan import Instance
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.solution import LowRankSolution, Solution

JUDGED_ROWS, JUDGED_STREAM = 2000, 3  # on which the two forms are compared
MOST_SUPPORT_VECTORS = 200_000  # more are too slow to score, and to hold on every rank
BISECTIONS = 50
BOUNDARY_ROUNDING = 1e-5  # of one class's bias


def solve_approximately(instance: Instance) -> Solution:
    """Collective."""
    comm, problem, options = instance.job.comm, instance.problem, instance.plan.options
    growth, p = Growth(instance), instance.plan.largest_rank
    if not instance.plan.factored_whole:
        p = growth.grow(p, while_it_helps=options.rank_ratio < 0)
    reason = "accuracy" if p < instance.plan.largest_rank else "largest"
    reason = "rank_ratio" if options.rank_ratio > 0 else reason
    if stored := instance.plan.stores(p):
        score = growth.trial(p).score
        solution = Stages(instance, p, precise=instance.plan.small(p)).solve()
        solution.figures["held_out"] = score
    else:
        solution = growth.solve(p)

    basis, ipm = solution.basis, solution.figures["ipm"]
    support, bounded = problem.support(solution.beta, options.sv_threshold * problem.unit(comm))
    form, coefficients, bias = "pivots", np.zeros(len(instance.ids)), solution.z[0]
    order, local = find(instance.ids, basis.pivots)
    coefficients[local] = basis.coefficients(solution.z[1:])[order]
    with instance.job.stage("ipm"):
        if problem.fill:
            bias += _outliers_error(comm, problem, solution.errors)
        sparse = stored and 0 < ipm["svs_count"] <= MOST_SUPPORT_VECTORS and not solution.complete
        if sparse and (better := _bias_if_better(instance, solution, support)) is not None:
            form, coefficients, bias = "support vectors", solution.beta * support, better
    if problem.fill:  # the rows on the boundary are inliers
        bias += options.tol + BOUNDARY_ROUNDING * abs(bias)
    figures = solution.figures | {
        "exact": False,
        "converged": ipm["converged"],
        "svs_count": ipm["svs_count"],
        "bsv_count": ipm["bsv_count"],
        "form": form,
        "rank_limit": "trace" if solution.complete else reason,
    }
    return Solution.gather(comm, instance.ids, coefficients, bounded, bias, figures)


def _outliers_error(comm: Comm, problem: Problem, errors: Array) -> float:
    """Return the least error that at most ν of the rows' weight exceeds: the best bias for w."""
    low, high = comm.min(errors.min(initial=np.inf)), comm.max(errors.max(initial=-np.inf))
    total = problem.total(comm)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        too_many = comm.sum(problem.upper @ (errors > middle)) > total
        low, high = (middle, high) if too_many else (low, middle)
    return high


def _bias_if_better(instance: Instance, solution: LowRankSolution, support: Array) -> float | None:
    """Return the bias of the model on the support vectors, if that form does better.

    On the pivots, the model is the function that was trained. On the support vectors, as in H2O,
    the exact kernel is used with multipliers meant for another: better or much worse.
    """
    comm, matrix, problem = instance.job.comm, instance.matrix, instance.problem
    beta = solution.beta * support
    draws = uniform(instance.ids, instance.plan.options.seed, JUDGED_STREAM)
    judged = draws < JUDGED_ROWS / instance.plan.rows
    anchors = support & (draws < JUDGED_ROWS / solution.figures["ipm"]["svs_count"])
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
    as_if_new = exact + bias - beta * solution.residual_diagonal / 2
    theirs, ours = (
        _loss(comm, problem.take(judged), f[judged])
        for f in (problem.target - solution.errors, as_if_new)
    )
    return bias if ours < theirs else None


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
