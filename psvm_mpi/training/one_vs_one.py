"""Classification, one class against one.

A large pair is solved by all ranks together. Small pairs are spread over the ranks in waves: each
rank gets the rows of a few classes and solves its pairs alone, the smallest a band at a time.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable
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
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows, stack
from psvm_mpi.options import Options
from psvm_mpi.solver.exact.bands import Band, bands_of, pair_number, solve_bands
from psvm_mpi.solver.path import solve_path
from psvm_mpi.solver.problem import for_task
from psvm_mpi.solver.route import EXACT, stages_asked
from psvm_mpi.solver.solution import Solution, pack, unpack

SMALL_PAIR_ROWS, SMALL_PAIR_BYTES = 20_000, 64 * 2**20
# A pair with this share of all the work would keep the other ranks waiting, if it has so many rows.
DOMINANT, SHARED_PAIR_ROWS = 0.25, 6000
SMALL_PAIRS_PER_WAVE = 4  # what a rank takes at once, counted in the largest small pairs
BAND_LOAD = 0.25  # of its rows: neighbouring tasks share bands
LINEAR_CLASS = 512  # rows; the linear solver takes longer to start than SMO on smaller classes
KEPT_BLOCKS = 1 / 8  # of a rank's memory

Pair = tuple[int, int]
Path = list[Solution]  # one for each cost


class Targets(NamedTuple):
    """What the solver knows of each local row, beside its features."""

    ids: Array  # global row numbers, ascending
    labels: Array  # a class's code, or the value to predict
    weights: Array

    def take(self, index: Array) -> Targets:
        return Targets(*(field[index] for field in self))


class Task(NamedTuple):
    """The pairs that one thread solves in one go: of a class in `first` and a later in `second`."""

    first: tuple[int, ...]
    second: tuple[int, ...]
    banded: bool
    load: float


@dataclass
class OneAgainstOne:
    kernel: Kernel
    costs: list[float]
    options: Options
    classes: int

    def solve(self, job: Job, rows: Rows, targets: Targets, checkpoint: Checkpoint) -> Path:
        """Collective."""
        if self.classes == 2:
            return self._solve_pair(job, rows, targets, (0, 1), checkpoint)
        sizes = job.comm.sum(np.bincount(targets.labels, minlength=self.classes))
        row_bytes = job.comm.sum(rows.nbytes) / sizes.sum()
        limit = min(SMALL_PAIR_ROWS, SMALL_PAIR_BYTES / row_bytes)
        movable = job.comm.size == 1 or self.kernel.name != "precomputed"
        tasks = self._tasks(sizes, rows.width, movable)
        dominant = max(SHARED_PAIR_ROWS, math.sqrt(DOMINANT * sum(t.load**2 for t in tasks)))
        limit = min(limit, dominant) if movable else -1
        small = [task for task in tasks if task.banded or task.load <= limit]
        large = [task for task in tasks if not task.banded and task.load > limit]

        with job.stage("pairs", "Pairs of classes") as advance:

            def solve_small(step: Checkpoint) -> Tree:
                saved = step.saved_rows(targets.ids)
                paths, done = ([unpack(saved["path"])], saved["done"]) if saved else ([], 0)
                while left := small[done:]:
                    batches = _next_wave(left, job.comm.size, SMALL_PAIRS_PER_WAVE * limit)
                    paths += self._solve_wave(job, rows, targets, batches)
                    done += sum(map(len, batches))
                    advance(done / len(tasks), "")
                    step.offer(lambda: {"path": pack(_joined(paths)), "done": done})  # noqa: B023
                return pack(_joined(paths))

            paths = [unpack(checkpoint.once("small-pairs", solve_small))] if small else []
            for done, ((a,), (b,), *_) in enumerate(large, 1 + len(small)):
                step = checkpoint.part(f"pair-{a}-{b}")
                paths.append(self._solve_pair(job.subtask(), rows, targets, (a, b), step))
                advance(done / len(tasks), "")
        return _joined(paths)

    def _tasks(self, sizes: Array, width: int, movable: bool) -> list[Task]:
        exact_alone = movable and self.options.refine != "off" and not stages_asked(self.options)
        # SMO crawls on a linear kernel whose rows outnumber its features.
        largest = max(width, LINEAR_CLASS) if self.kernel.name == "linear" else sizes.max()
        bands = [tuple(band) for band in bands_of(sizes, largest)] if exact_alone else []
        tasks = [
            Task(first, second, True, BAND_LOAD * sizes[[*first, *second]].sum())
            for first, second in itertools.combinations_with_replacement(bands, 2)
            if first[0] < second[-1]
        ]
        others = sorted(set(range(self.classes)).difference(*bands))
        pairs = {(min(a, b), max(a, b)) for a in others for b in range(self.classes) if a != b}
        return tasks + [Task((a,), (b,), False, sizes[a] + sizes[b]) for a, b in sorted(pairs)]

    def _solve_wave(
        self, job: Job, rows: Rows, targets: Targets, batches: list[list[Task]]
    ) -> list[Path]:
        classes = [
            [code for task in batch for code in task.first + task.second] for batch in batches
        ]
        wanted = [np.flatnonzero(np.isin(targets.labels, codes)) for codes in classes]
        rows = stack(job.comm.alltoall([rows.take(members) for members in wanted]))
        received = job.comm.alltoall([targets.take(members) for members in wanted])
        targets = Targets(*map(np.concatenate, zip(*received, strict=True)))
        with job.comm.agree_on_errors():
            mine = self._solve_alone(job, rows, targets, batches[job.comm.rank])
        return job.comm.allgather(_joined(mine))

    def _solve_alone(self, job: Job, rows: Rows, targets: Targets, tasks: list[Task]) -> list[Path]:
        """Local."""
        alone = dataclasses.replace(job.subtask(Comm()), threads=Threads())

        def take(codes: tuple[int, ...]) -> Band:
            members = np.flatnonzero(np.isin(targets.labels, codes))
            members = members[np.argsort(targets.labels[members], kind="stable")]
            matrix = KernelMatrix(self.kernel, rows.take(members), alone.threads)
            return Band(matrix, codes, *targets.take(members))

        used = sorted({codes for task in tasks if task.banded for codes in task[:2]})
        bands = dict(zip(used, job.threads.map(take, used), strict=True))
        sizes = np.cumsum([len(band.ids) ** 2 * rows.dtype.itemsize for band in bands.values()])
        kept = np.count_nonzero(sizes < KEPT_BLOCKS * job.memory)
        job.threads.map(Band.keep_block, list(bands.values())[:kept])

        def solve(task: Task) -> Path:
            path: Path = []
            pairs = [(task.first[0], task.second[0])]
            if task.banded:
                given = self.classes, self.costs, self.options.tol, EXACT
                path, pairs = solve_bands(bands[task.first], bands[task.second], *given)
            others = (self._solve_pair(alone, rows, targets, pair, Checkpoint()) for pair in pairs)
            return _joined([path, *others])

        return job.threads.map(solve, tasks)

    def _solve_pair(
        self, job: Job, rows: Rows, targets: Targets, pair: Pair, checkpoint: Checkpoint
    ) -> Path:
        members = np.flatnonzero((targets.labels == pair[0]) | (targets.labels == pair[1]))
        if len(members) < len(rows):
            rows, targets = rows.take(members), targets.take(members)
        problem = for_task(self.options, targets.labels == pair[1], targets.weights)
        path = solve_path(
            job, self.kernel, rows, targets.ids, problem, self.costs, self.options, checkpoint
        )
        for solution in path:
            number = pair_number(*pair, self.classes)
            solution.terms["problem"] = solution.biases["problem"] = number
        return path


def _joined(paths: Iterable[Path]) -> Path:
    """An empty path holds no pair."""
    return [Solution.joined(parts) for parts in zip(*filter(None, paths), strict=True)]


def _next_wave(tasks: list[Task], ranks: int, most_rows: float) -> list[list[Task]]:
    """Give each rank a run of the first tasks, so that this wave and the later ones are even."""
    ends = np.cumsum([task.load + 1 for task in tasks])
    batch_rows = ends[-1] / (ranks * np.ceil(ends[-1] / (ranks * most_rows)))
    owners = np.append(0, ends[:-1]) // batch_rows
    return [[tasks[k] for k in np.flatnonzero(owners == rank)] for rank in range(ranks)]
