"""Which stages a problem gets: factor, solve, refine. A stage runs only where it pays."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.inference import count_distinct
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.kernel.loops import POLYNOMIAL
from psvm_mpi.kernel.matrix import WORK_OF_EXP
from psvm_mpi.options import Options
from psvm_mpi.solver.low_rank.samples import Sampler
from psvm_mpi.solver.low_rank.stages import Stages
from psvm_mpi.solver.plan import FIRST_RANK, Instance, Plan, thresholds_given

EXACT, BOTH, LOW_RANK, LINEAR = "exact alone", "low-rank, then exact", "low-rank alone", "linear"

# The work of one exact pass is rows × support vectors × multiplications a kernel value.
# refine=auto skips stage 3 where it passes this.
REFINEMENT_LIMIT = 5e13
# A low-rank start saves stage 3 from moving many rows to their bounds by trial and error. It needs
# this share of support vectors, and a factor whose roughness (C × the residual diagonal) is under
# the first of these figures while the work of a pass is over the second.
MANY_SUPPORT_VECTORS = 0.2
SMOOTH, SMOOTH_FROM_WORK = 0.15, 5e10
ROUGH, ROUGH_FROM_WORK = 0.6, 5e11
SUPPORT_VECTORS_PER_PIVOT, LARGEST_START = 80, 2048  # keep a rough start to a fifth of a pass
PILOT_ROWS, PILOT_GAP = 3072, 0.1


@dataclass(frozen=True)
class Route:
    name: str
    refined: bool
    start_rank: int = 0  # of the factor that stage 3 starts from

    @property
    def by_linear_solver(self) -> bool:
        return self.name == LINEAR and not self.start_rank


@dataclass(frozen=True)
class Pilot:
    """What a rough solution of a few thousand rows says of all of them."""

    support_share: float
    roughness: float
    complete: bool  # FIRST_RANK pivots are enough


def stages_asked(options: Options) -> bool:
    """Whether an option is given that only stages 1 and 2 use."""
    limited = options.max_iterations != Options.max_iterations
    return options.rank_ratio > 0 or limited or thresholds_given(options)


def may_skip_refinement(options: Options, rows: int, features: int) -> bool:
    """Whether refine=auto would, were half of the rows support vectors."""
    factored = options.kernel_type != "linear" and Kernel(options.kernel_type).factorable
    work = rows**2 / 2 * (WORK_OF_EXP + features)
    return options.refine == "auto" and factored and work > REFINEMENT_LIMIT


def choose_route(instance: Instance, warm: bool = False) -> Route:
    """`warm` says that an exact solution for another cost is at hand. Collective.

    The instance's rows may be a sample, whose costs stand for all the rows of its plan.
    """
    plan = instance.plan
    comm, problem, options = instance.job.comm, instance.problem, plan.options
    upper, lower = comm.sum(np.array([problem.upper.sum(), problem.lower.sum()]))
    if not upper or not (lower or 0 < problem.fill < 1):  # only one β is feasible
        return Route(EXACT, refined=True)
    if not instance.matrix.kernel.factorable:
        return Route(EXACT, refined=True)
    linear = options.kernel_type == "linear" and options.refine != "off"
    linear = linear and (plan.few_features or not instance.matrix.rows.dense)
    if linear and not stages_asked(options):
        return Route(LINEAR, refined=True)
    pilot = functools.cache(lambda: run_pilot(instance))
    most_work = plan.rows**2 * plan.work

    refined = options.refine == "on"
    if options.refine == "auto":
        refined = most_work <= REFINEMENT_LIMIT
        refined = refined or most_work * pilot().support_share <= REFINEMENT_LIMIT
    if plan.factored_whole:
        return Route(LINEAR, refined, plan.largest_rank)
    if not refined:
        return Route(LOW_RANK, refined)
    if warm:
        return Route(EXACT, refined)
    if options.rank_ratio > 0:
        return Route(BOTH, refined, plan.largest_rank)
    if stages_asked(options):
        return Route(BOTH, refined, min(plan.first_rank, math.ceil(math.sqrt(plan.rows))))
    if instance.matrix.kernel.kind == POLYNOMIAL:  # SMO is slow on it at any size
        return (
            Route(BOTH, refined, plan.first_rank)
            if pilot().roughness < ROUGH
            else Route(EXACT, refined)
        )

    most_work *= min(1, comm.sum(problem.cost.sum()) / plan.rows)  # a small C needs few trials
    if most_work > SMOOTH_FROM_WORK:  # stage 3 merges copies
        most_work *= (count_distinct(comm, instance.keys) / comm.sum(len(instance.ids))) ** 2
    if most_work > SMOOTH_FROM_WORK and pilot().support_share > MANY_SUPPORT_VECTORS:
        work, roughness = most_work * pilot().support_share, pilot().roughness
        if roughness < SMOOTH and work > SMOOTH_FROM_WORK:
            return Route(BOTH, refined, plan.first_rank)
        if roughness < ROUGH and work > ROUGH_FROM_WORK:
            affordable = plan.rows * pilot().support_share / SUPPORT_VECTORS_PER_PIVOT
            p = max(FIRST_RANK, 2 ** int(math.log2(affordable)))
            return Route(BOTH, refined, min(p, LARGEST_START, plan.largest_rank))
    return Route(EXACT, refined)


def run_pilot(instance: Instance) -> Pilot:
    """Collective."""
    job, comm = instance.job, instance.job.comm
    with job.stage("route"):
        share = comm.sum(len(instance.ids)) / instance.plan.rows  # under 1 in a dry run
        index, chances = Sampler(instance).draw(PILOT_ROWS)
        matrix = instance.matrix.on(instance.matrix.rows.take(index))
        problem = instance.problem.take(index).scaled(1 / chances)
        quiet = dataclasses.replace(job.subtask(), costs={})
        plan = Plan.of(quiet, matrix, Options(seed=instance.plan.options.seed))
        sample = Instance(quiet, matrix, instance.ids[index], problem, plan, Checkpoint())
        stages = Stages(sample, min(FIRST_RANK, 1 + plan.rows // 4))
        solution = stages.solve(PILOT_GAP, ridge=chances * share)
        support = (problem.violation(solution.errors) > 0) @ (1 / chances)
        local = [(1 / chances).sum(), support, problem.cost @ stages.factor.residual]
        rows, support, costly = comm.sum(np.array(local)).tolist()
    return Pilot(support / rows, costly * share / rows, solution.complete)
