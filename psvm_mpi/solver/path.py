"""Solving one set of rows for one cost after another, each by its route."""

import functools
import math
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.definitions import Kernel, evenly_spaced
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows, allgather_rows
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.stage import Refiner, Start
from psvm_mpi.solver.linear.coordinates import solve_by_coordinates
from psvm_mpi.solver.linear.proximal import solve_proximally
from psvm_mpi.solver.low_rank.approximate import solve_approximately
from psvm_mpi.solver.low_rank.growth import Growth
from psvm_mpi.solver.low_rank.stages import Stages
from psvm_mpi.solver.plan import Instance, Plan, thresholds_given
from psvm_mpi.solver.problem import Problem
from psvm_mpi.solver.route import Route, choose_route
from psvm_mpi.solver.solution import Solution, pack, unpack, without_factor

START_GAP = 2e-3  # of the objective; a stored factor gets less, by its roughness
DENSITY_ROWS = 512


def solve_path(
    job: Job,
    kernel: Kernel,
    rows: Rows,
    ids: Array,
    problem: Problem,
    costs: list[float],
    options: Options,
    checkpoint: Checkpoint,
) -> list[Solution]:
    """Solve `problem` with its bounds times each of `costs`. Collective.

    An exact solution starts the next; an approximate one owes nothing to those before it.
    """
    matrix = KernelMatrix(kernel, rows, job.threads)
    plan, refiner = Plan.of(job, matrix, options), None

    def solve(cost: float, part: Checkpoint) -> Tree:
        nonlocal refiner
        instance = Instance(job, matrix, ids, problem.scaled(cost), plan, part)
        route = choose_route(instance, warm=bool(refiner))
        if not route.refined:
            solution = solve_approximately(instance)
            solution.figures["route"] = route.name
            return pack([solution])
        if not refiner or route.by_linear_solver:
            plan.require(job, 0, stored=False)
            refiner = Refiner(instance, _start(instance, route))
        return pack([refiner.solve(instance.problem, part)])

    return [unpack(checkpoint.once(f"C-{c}", functools.partial(solve, c)))[0] for c in costs]


def _start(instance: Instance, route: Route) -> Start:
    """Return where stage 3 begins: at its checkpoint, at zero, or after stages 1 and 2."""
    problem, plan, p = instance.problem, instance.plan, route.start_rank
    saved = instance.checkpoint.saved_rows(instance.ids)
    if "beta" in saved or not p:
        figures = saved.get("figures") or _without_factor(instance, route)
        errors = _sparseness(instance) if problem.fill else problem.target
        start = Start(figures, saved.get("beta", np.zeros(len(instance.ids))), errors)
        return _linear(instance, start) if route.by_linear_solver else start
    if plan.stores(p):
        stages = Stages(instance, p)
        roughness = instance.job.comm.sum(problem.cost @ stages.factor.residual) / plan.rows
        gap = START_GAP * np.clip(roughness, 5e-5, 0.5)
        solution = stages.solve(0.0 if thresholds_given(plan.options) else gap, ridge=1.0)
        beta = _rounded(instance, solution.beta, solution.errors, 1.5 * math.sqrt(gap))
    else:
        growth = Growth(instance)
        growth.grow(p, while_it_helps=False)
        solution = growth.solve(p, START_GAP, scored=False)
        beta = solution.beta
    return Start(solution.figures | {"route": route.name}, beta, solution.errors)


def _without_factor(instance: Instance, route: Route) -> dict[str, Any]:
    diagonal = instance.matrix.kernel.diagonal(instance.matrix.rows)
    return without_factor(route.name, instance.job.comm.sum(float(diagonal.sum())))


def _sparseness(instance: Instance) -> Array:
    """Return minus each row's kernel sum over a sample: one class's support has the highest."""
    comm, matrix = instance.job.comm, instance.matrix
    sample = evenly_spaced(comm, len(matrix), DENSITY_ROWS)
    points, weights = allgather_rows(comm, matrix.rows.take(sample), instance.problem.upper[sample])
    matrix.add_product(points, -weights, sums := np.zeros(len(matrix)))
    return sums - comm.sum(sums.sum()) / instance.plan.rows


def _linear(instance: Instance, start: Start) -> Start:
    """Solve a linear kernel; stage 3 then only has to check."""
    solve = solve_proximally if instance.plan.few_features else solve_by_coordinates

    def pause(beta: Array) -> None:
        instance.checkpoint.offer(lambda: start.state(instance.ids, beta))

    with instance.job.stage("linear", "Linear solver"):
        return Start(start.figures, *solve(instance, start.beta, pause))


def _rounded(instance: Instance, beta: Array, errors: Array, share: float) -> Array:
    """Move each β that is within `share` of zero or of its bound there."""
    size, cost = abs(beta), instance.problem.cost
    # Where no β comes near its bound, small is measured against the largest.
    largest = instance.job.comm.max(size.max(initial=0))
    inside = instance.problem.violation(errors) < -instance.plan.options.tol
    unit = np.where(inside, cost, np.minimum(cost, largest))
    beta = np.where(size > (1 - share) * cost, np.sign(beta) * cost, beta)
    return beta * (size > share * unit)
