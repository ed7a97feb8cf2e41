"""Classification, one class against one.

A large pair is solved by all ranks together. Small pairs are dealt out in waves: each rank gets the
rows of a few classes and solves its pairs alone.
"""

import dataclasses
import functools
import itertools
from dataclasses import dataclass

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
from psvm_mpi.solver.problem import for_task
from psvm_mpi.solver.route import solve_path
from psvm_mpi.solver.solution import Solution, pack, unpack

SMALL_PAIR_ROWS, SMALL_PAIR_BYTES = 20_000, 64 * 2**20
SMALL_PAIRS_PER_WAVE = 4  # what a rank takes at once, counted in the largest small pairs
ID, LABEL, WEIGHT = range(3)

Pair = tuple[int, int]


def class_pairs(classes: int) -> list[Pair]:
    """In LIBSVM's order. A positive decision value is a vote for the second class."""
    return list(itertools.combinations(range(classes), 2))


@dataclass
class OneAgainstOne:
    kernel: Kernel
    costs: list[float]
    options: Options

    def solve(
        self, job: Job, rows: Rows, table: Array, classes: int, checkpoint: Checkpoint
    ) -> list[list[Solution]]:
        """Return each cost's solutions by pair. `table` has ID, LABEL and WEIGHT. Collective."""
        if classes == 2:
            return [[s] for s in self._solve_pair(job, rows, table, (0, 1), checkpoint)]
        sizes = job.comm.sum(np.bincount(table[LABEL].astype(int), minlength=classes))
        row_bytes = job.comm.sum(rows.nbytes) / sizes.sum()
        limit = min(SMALL_PAIR_ROWS, SMALL_PAIR_BYTES / row_bytes)
        loads = {(a, b): int(sizes[a] + sizes[b]) for a, b in class_pairs(classes)}
        small = {pair: load for pair, load in loads.items() if load <= limit}
        paths: dict[Pair, list[Solution]] = {}

        with job.stage("pairs", "Pairs of classes") as advance:

            def deal(step: Checkpoint) -> Tree:
                saved = step.saved_rows(table[ID])
                done = unpack(saved) if saved else []
                while left := list(small.items())[len(done) // len(self.costs) :]:
                    hands = _hands(left, job.comm.size, SMALL_PAIRS_PER_WAVE * limit)
                    done += self._solve_wave(job, rows, table, hands)
                    count = len(done) // len(self.costs)
                    advance(count / len(loads), f"{count:,} of {len(loads):,}")
                    step.offer(functools.partial(pack, done))
                return pack(done)

            dealt = iter(unpack(checkpoint.once("small-pairs", deal)))
            paths |= {pair: list(itertools.islice(dealt, len(self.costs))) for pair in small}
            for pair in sorted(loads.keys() - small.keys()):
                step = checkpoint.part(f"pair-{pair[0]}-{pair[1]}")
                paths[pair] = self._solve_pair(job.subtask(), rows, table, pair, step)
                advance(len(paths) / len(loads), f"{len(paths):,} of {len(loads):,}")
        return [[paths[pair][k] for pair in loads] for k in range(len(self.costs))]

    def _solve_wave(
        self, job: Job, rows: Rows, table: Array, hands: list[list[Pair]]
    ) -> list[Solution]:
        wanted = [np.flatnonzero(np.isin(table[LABEL], hand)) for hand in hands]
        rows = stack(job.comm.alltoall([rows.take(members) for members in wanted]))
        table = np.hstack(job.comm.alltoall([table[:, members] for members in wanted]))
        alone = dataclasses.replace(job.subtask(Comm()), threads=Threads())
        checkpoint = Checkpoint()
        with job.comm.agree_on_errors():
            mine = job.threads.map(
                lambda pair: self._solve_pair(alone, rows, table, pair, checkpoint),
                hands[job.comm.rank],
            )
        return [
            s for tree in job.comm.allgather(pack([*itertools.chain(*mine)])) for s in unpack(tree)
        ]

    def _solve_pair(
        self, job: Job, rows: Rows, table: Array, pair: Pair, checkpoint: Checkpoint
    ) -> list[Solution]:
        members = np.flatnonzero((table[LABEL] == pair[0]) | (table[LABEL] == pair[1]))
        if len(members) < len(rows):
            rows, table = rows.take(members), table[:, members]
        ids, problem = (
            table[ID].astype(np.int64),
            for_task(self.options, table[LABEL] == pair[1], table[WEIGHT]),
        )
        return solve_path(
            job, self.kernel, rows, ids, problem, self.costs, self.options, checkpoint
        )


def _hands(pairs: list[tuple[Pair, int]], ranks: int, most_rows: float) -> list[list[Pair]]:
    """Give each rank a run of the first pairs, so that this wave and the later ones are even."""
    ends = np.cumsum([load + 1 for _, load in pairs])
    hand_rows = ends[-1] / (ranks * np.ceil(ends[-1] / (ranks * most_rows)))
    owners = np.append(0, ends[:-1]) // hand_rows
    return [[pairs[k][0] for k in np.flatnonzero(owners == rank)] for rank in range(ranks)]
