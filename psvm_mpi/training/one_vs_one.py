"""Classification, one class against one.

A large pair is solved by all ranks together. Small pairs are spread over the ranks in waves:
each rank gets the rows of a few classes and solves its pairs alone.
"""

import dataclasses
import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.kernel.rows import Rows, stack
from psvm_mpi.options import Options
from psvm_mpi.solver.path import solve_path
from psvm_mpi.solver.problem import for_task
from psvm_mpi.solver.solution import Solution, pack, unpack

SMALL_PAIR_ROWS, SMALL_PAIR_BYTES = 20_000, 64 * 2**20
SMALL_PAIRS_PER_WAVE = 4  # what a rank takes at once, counted in the largest small pairs

Pair = tuple[int, int]


class Targets(NamedTuple):
    """What the solver knows of each local row, beside its features."""

    ids: Array  # global row numbers, ascending
    labels: Array  # a class's code, or the value to predict
    weights: Array

    def take(self, index: Array) -> "Targets":
        return Targets(*(field[index] for field in self))


def class_pairs(classes: int) -> list[Pair]:
    """In LIBSVM's order. A positive decision value is a vote for the second class."""
    return list(itertools.combinations(range(classes), 2))


@dataclass
class OneAgainstOne:
    kernel: Kernel
    costs: list[float]
    options: Options

    def solve(
        self, job: Job, rows: Rows, targets: Targets, classes: int, checkpoint: Checkpoint
    ) -> list[list[Solution]]:
        """Return each cost's solutions by pair. Collective."""
        if classes == 2:
            return [[s] for s in self._solve_pair(job, rows, targets, (0, 1), checkpoint)]
        sizes = job.comm.sum(np.bincount(targets.labels, minlength=classes))
        row_bytes = job.comm.sum(rows.nbytes) / sizes.sum()
        limit = min(SMALL_PAIR_ROWS, SMALL_PAIR_BYTES / row_bytes)
        loads = {(a, b): int(sizes[a] + sizes[b]) for a, b in class_pairs(classes)}
        small = {pair: load for pair, load in loads.items() if load <= limit}
        paths: dict[Pair, list[Solution]] = {}

        with job.stage("pairs", "Pairs of classes") as advance:

            def solve_small(step: Checkpoint) -> Tree:
                saved = step.saved_rows(targets.ids)
                done = unpack(saved) if saved else []
                while left := list(small.items())[len(done) // len(self.costs) :]:
                    batches = _next_wave(left, job.comm.size, SMALL_PAIRS_PER_WAVE * limit)
                    done += self._solve_wave(job, rows, targets, batches)
                    count = len(done) // len(self.costs)
                    advance(count / len(loads), f"{count:,} of {len(loads):,}")
                    step.offer(functools.partial(pack, done))
                return pack(done)

            solved = iter(unpack(checkpoint.once("small-pairs", solve_small)))
            paths |= {pair: list(itertools.islice(solved, len(self.costs))) for pair in small}
            for pair in sorted(loads.keys() - small.keys()):
                step = checkpoint.part(f"pair-{pair[0]}-{pair[1]}")
                paths[pair] = self._solve_pair(job.subtask(), rows, targets, pair, step)
                advance(len(paths) / len(loads), f"{len(paths):,} of {len(loads):,}")
        return [[paths[pair][k] for pair in loads] for k in range(len(self.costs))]

    def _solve_wave(
        self, job: Job, rows: Rows, targets: Targets, batches: list[list[Pair]]
    ) -> list[Solution]:
        wanted = [np.flatnonzero(np.isin(targets.labels, batch)) for batch in batches]
        rows = stack(job.comm.alltoall([rows.take(members) for members in wanted]))
        received = job.comm.alltoall([targets.take(members) for members in wanted])
        targets = Targets(*map(np.concatenate, zip(*received, strict=True)))
        alone = dataclasses.replace(job.subtask(Comm()), threads=Threads())
        checkpoint = Checkpoint()
        with job.comm.agree_on_errors():
            mine = job.threads.map(
                lambda pair: self._solve_pair(alone, rows, targets, pair, checkpoint),
                batches[job.comm.rank],
            )
        return [
            s for tree in job.comm.allgather(pack([*itertools.chain(*mine)])) for s in unpack(tree)
        ]

    def _solve_pair(
        self, job: Job, rows: Rows, targets: Targets, pair: Pair, checkpoint: Checkpoint
    ) -> list[Solution]:
        members = np.flatnonzero((targets.labels == pair[0]) | (targets.labels == pair[1]))
        if len(members) < len(rows):
            rows, targets = rows.take(members), targets.take(members)
        problem = for_task(self.options, targets.labels == pair[1], targets.weights)
        return solve_path(
            job, self.kernel, rows, targets.ids, problem, self.costs, self.options, checkpoint
        )


def _next_wave(pairs: list[tuple[Pair, int]], ranks: int, most_rows: float) -> list[list[Pair]]:
    """Give each rank a run of the first pairs, so that this wave and the later ones are even."""
    ends = np.cumsum([load + 1 for _, load in pairs])
    batch_rows = ends[-1] / (ranks * np.ceil(ends[-1] / (ranks * most_rows)))
    owners = np.append(0, ends[:-1]) // batch_rows
    return [[pairs[k][0] for k in np.flatnonzero(owners == rank)] for rank in range(ranks)]
