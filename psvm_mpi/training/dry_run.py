"""What training would need on some number of ranks, from a sample of the rows."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.memory import BASE_BYTES
from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi.data.examples import Examples
from psvm_mpi.kernel.definitions import Kernel, prepare
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.cache import WORK_OF_READING
from psvm_mpi.solver.plan import Instance, Plan
from psvm_mpi.solver.route import LINEAR, choose_route, run_pilot
from psvm_mpi.training.training_set import CALIBRATION_FOLDS, TrainingSet

SAMPLE_BYTES = 2**25
TIMED_ROWS, TIMED_POINTS, TIMED_SQUARE = 4096, 512, 768
# What fits typically take: passes over rows × support vectors in stage 3, of which a low-rank start
# saves one; passes over rows × p and multiples of p³ with a computed factor; multiples of
# rows × p² with a stored one.
EXACT_PASSES, COMPUTED_PASSES, COMPUTED_CUBES, STORED_SQUARES = 3, 8, 12, 12
LINEAR_PRODUCTS = 25  # X (Xᵀβ)


def forecast(job: Job, examples: Examples, options: Options, ranks: int) -> dict[str, Any]:
    """With many classes, the solver's figures are those of the two largest. Collective."""
    comm, job, share = job.comm, job.subtask(), examples.frame.source.share
    if not Kernel(options.kernel_type).factorable:
        raise InputError(f"--dry-run cannot judge a {options.kernel_type} kernel from a sample.")
    data = TrainingSet.of(job, examples, dataclasses.replace(options, seed=max(0, options.seed)))
    y, costs, members = examples.y, examples.costs(options), np.arange(len(examples.y))
    sizes = np.array([examples.frame.nrows, 0])
    if examples.classes:
        sizes = comm.sum(np.bincount(y, minlength=len(examples.classes)))
        largest = sizes.argsort()[-2:]
        y, members = y == largest[1], np.flatnonzero(np.isin(y, largest))

    cost = data.cost(options.hyper_param) / data.target.spread
    weight = data.rounding_weight(costs, cost) / math.sqrt(share)
    rows = prepare(comm, data.kernel, data.X[members], weight)[1]
    matrix, ids = KernelMatrix(data.kernel, rows, job.threads), examples.frame.first + members
    sample = Plan.of(job, matrix, data.options)
    problem = data.problem(y[members], costs[members]).scaled(cost / share)
    all_rows = round(examples.frame.nrows / share)
    plan = dataclasses.replace(
        sample, rows=round(sample.rows / share), local_rows=math.ceil(all_rows / ranks)
    )
    instance = Instance(job, matrix, ids, problem, plan, Checkpoint())
    route, pilot = choose_route(instance), run_pilot(instance)
    support_vectors, p = round(pilot.support_share * plan.rows), route.start_rank
    if not route.refined:
        p = plan.first_rank if pilot.complete and options.rank_ratio < 0 else plan.largest_rank
    need = max(plan.need(p, plan.stores(p)), plan.need(0, False) if route.refined else 0)

    seconds = _seconds(job, matrix, plan, p, support_vectors if route.refined else 0)
    if route.name == LINEAR and not p:
        seconds = _linear_seconds(job, matrix, plan)
    pair_rows = np.add.outer(sizes, sizes)[np.triu_indices(len(sizes), 1)] / sample.rows
    seconds *= (pair_rows ** (2 if route.refined and route.name != LINEAR else 1)).sum() / (
        ranks * job.threads.count
    )
    if options.probability:
        seconds *= CALIBRATION_FOLDS  # the fit, and the folds' smaller ones
    return {
        "rows": all_rows,
        "sampled_rows": examples.frame.nrows,
        "features": data.features.count,
        "ranks": ranks,
        "threads": job.threads.count,
        "route": route.name,
        "rank": min(p, plan.first_rank) if options.rank_ratio < 0 and not route.refined else p,
        "largest_rank": p,
        "memory_mb": (BASE_BYTES + need) / 2**20,
        "cache_mb": plan.cache_bytes / 2**20
        if route.refined and route.name != LINEAR and plan.work > WORK_OF_READING
        else 0,
        "available_mb": job.memory / 2**20,
        "fits": BASE_BYTES + need <= job.memory,
        "support_vectors": support_vectors,
        "exact": route.refined,
        "fit_seconds": float(seconds),
    }


def _seconds(job: Job, matrix: KernelMatrix, plan: Plan, p: int, support_vectors: float) -> float:
    """Return one core's time for a factor of rank p, and for refining. Collective."""
    rows, points = matrix.on(matrix.rows[:TIMED_ROWS]), matrix.rows[:TIMED_POINTS]
    square = np.ones((TIMED_SQUARE, TIMED_SQUARE), matrix.rows.dtype)
    product = _timed(lambda: rows.add_product(points, np.ones(len(points)), np.zeros(len(rows))))
    value = job.comm.sum(product) / job.comm.sum(len(rows) * len(points))
    multiplication = job.comm.max(_timed(lambda: square @ square.T.copy())) / TIMED_SQUARE**3
    seconds = (EXACT_PASSES - bool(p)) * plan.rows * support_vectors * value
    if plan.stores(p):
        return seconds + plan.rows * p * (value + STORED_SQUARES * p * multiplication)
    return seconds + p * (
        COMPUTED_PASSES * plan.rows * value + COMPUTED_CUBES * p**2 * multiplication
    )


def _linear_seconds(job: Job, matrix: KernelMatrix, plan: Plan) -> float:
    """Return one core's time for the solvers of the linear kernel. Collective."""
    rows = matrix.on(matrix.rows[:TIMED_ROWS])
    product = _timed(lambda: rows.add_product(rows.rows, np.ones(len(rows)), np.zeros(len(rows))))
    return LINEAR_PRODUCTS * plan.rows * job.comm.sum(product) / job.comm.sum(len(rows))


def _timed(work: Callable[[], object]) -> float:
    """Return the processor time of a second call, when the code is loaded."""
    work()
    start = time.process_time()
    work()
    return time.process_time() - start
