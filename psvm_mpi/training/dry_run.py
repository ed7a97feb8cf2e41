"""What training would need on some number of ranks, from a sample of the rows."""

import dataclasses
import math
from typing import Any

import numpy as np

from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.runtime.memory import BASE_BYTES
from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.weights import row_costs
from psvm_mpi.kernel.definitions import prepare
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.working_set import WORK_OF_READING
from psvm_mpi.solver.low_rank.stages import LowRank
from psvm_mpi.solver.plan import STARTING_RANK, Plan
from psvm_mpi.training.training_set import TrainingSet

SAMPLE_ROWS, SAMPLE_STREAM = 50_000, 5


def forecast(job: Job, examples: Examples, options: Options, ranks: int) -> dict[str, Any]:
    """With many classes, the solver's figures are those of the two largest. Collective."""
    comm, job = job.comm, job.subtask()
    data = TrainingSet.of(job, examples, dataclasses.replace(options, seed=max(0, options.seed)))
    y, costs, members = examples.y, row_costs(examples, options), np.ones(len(examples.y), bool)
    if examples.classes:
        largest = comm.sum(np.bincount(y, minlength=len(examples.classes))).argsort()[-2:]
        y, members = y == largest[1], np.isin(y, largest)
    count, ids = comm.sum(int(members.sum())), examples.frame.first + np.arange(len(y))
    chance = min(1.0, SAMPLE_ROWS / count)
    sample = np.flatnonzero(members & (uniform(ids, data.options.seed, SAMPLE_STREAM) < chance))

    cost = data.cost(options.hyper_param) / data.target.spread
    rows = prepare(comm, data.kernel, data.X[sample], data.rounding_weight(costs, cost))[1]
    matrix = KernelMatrix(data.kernel, rows, job.threads)
    row_bytes = comm.sum(rows.nbytes) / comm.sum(len(rows))
    local = math.ceil(examples.frame.nrows / ranks)
    plan = Plan(data.options, count, rows.width, local, row_bytes, rows.dtype.itemsize, job.memory)

    rank = min(STARTING_RANK, plan.starting_rank(refining=True))
    low_rank, checkpoint = LowRank(job, matrix, ids[sample], data.options, rank), Checkpoint()
    low_rank.grow(rank, checkpoint, {})
    problem = data.problem(y[sample], costs[sample]).scaled(cost / chance)
    prices = problem.target - low_rank.sketch(problem, checkpoint, chance).decisions
    support_vectors = comm.sum(np.count_nonzero(problem.violation(prices) > 0)) / chance
    work = matrix.work(comm)
    exact = plan.refines(support_vectors, work)
    need = BASE_BYTES + plan.need(plan.starting_rank(exact))
    return {
        "rows": examples.frame.nrows,
        "features": data.features.count,
        "ranks": ranks,
        "rank": plan.starting_rank(exact),
        "largest_rank": plan.starting_rank(exact) if exact else plan.largest_rank,
        "memory_mb": need / 2**20,
        "cache_mb": plan.cache_bytes / 2**20 * (exact and work > WORK_OF_READING),
        "available_mb": job.memory / 2**20,
        "fits": need <= job.memory,
        "support_vectors": round(support_vectors),
        "exact": exact,
    }
