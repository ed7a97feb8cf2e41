"""Products with G = [1, H], where a rank's rows of H = K(rows, pivots) L⁻ᵀ are never stored.

    Gz = bias + K (L⁻ᵀ w)        Gᵀv = (Σv, L⁻¹ (Kᵀ v))

Communication: one p-vector allreduce for Gᵀv, and one p × p allreduce for GᵀDG.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lowrank_io.arrays import Array, block, tiles
from lowrank_io.job import Job
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.solver.low_rank.icf import Basis
from psvm_mpi.solver.low_rank.newton import sampled

# GᵀDG only preconditions. More sampled rows cost p² each, and save steps.
SAMPLED_ROWS, SAMPLED_ROWS_PER_PIVOT = 8192, 4
# What the sample misses is made up on the diagonal: this share of one sampled row's weight, times
# the share of the kernel that the factor lacks. Without it, rare categories overshoot.
RIDGE = 0.5
WORK_PER_PAUSE = 1e11  # multiplications; a few seconds
COPIED_VALUES = 2**21  # of rows, at once
GRAM_ROWS, GRAM_COLUMNS = 2048, 256


class ComputedFactor:
    """All methods are collective, and call `pause` every few seconds."""

    def __init__(
        self, job: Job, matrix: KernelMatrix, basis: Basis, pause: Callable[[], None]
    ) -> None:
        self._job, self._matrix, self._basis, self._pause = job, matrix, basis, pause
        self._pivots = matrix.on(basis.points)
        self.work = matrix.work(job.comm)
        work = job.comm.max(len(matrix)) * len(basis.pivots) * self.work
        count = max(1, math.ceil(work / WORK_PER_PAUSE))
        parts = (block(len(matrix), count, part) for part in range(count))
        self._parts = [(part, matrix.on(matrix.rows[part])) for part in parts]

    def __len__(self) -> int:
        return 1 + len(self._basis.pivots)

    def expand(self, z: Array) -> Array:
        """Return Gz for the local rows."""
        c = np.trim_zeros(self._basis.coefficients(z[1:]), "b")
        result = np.full(len(self._matrix), z[0])
        for part, matrix in self._pausing():
            matrix.add_product(self._basis.points[: len(c)], c, result[part])
        return result

    def project(self, v: Array) -> Array:
        """Return Gᵀv. Rows where v is zero cost nothing."""
        sums, inverse = np.zeros(len(self)), self._basis.inverse
        for part, matrix in self._pausing():
            rows, used = matrix.rows, np.flatnonzero(v[part])
            for tile in tiles(len(used), 1 + COPIED_VALUES * len(rows) // max(1, len(rows.values))):
                self._pivots.add_product(rows.take(used[tile]), v[part][used[tile]], sums[1:])
        sums[0] = v.sum()
        sums = self._job.comm.sum(sums)
        # Not in float32: these sums are large, and cancel.
        for tile in tiles(len(inverse), GRAM_COLUMNS):
            tile = slice(len(inverse) - tile.stop, len(inverse) - tile.start)
            sums[1:][tile] = inverse[tile, : tile.stop] @ sums[1:][: tile.stop]
        return sums

    def weighted_gram(self, D: Array, draws: Array, unexplained: float) -> Array:
        """Estimate the lower triangle of GᵀDG from a sample, which uniform `draws` decide."""
        matrix, threads, inverse = self._matrix, self._job.threads, self._basis.inverse
        sizes = matrix.kernel.diagonal(matrix.rows).clip(0) + 1e-300
        count = max(SAMPLED_ROWS, SAMPLED_ROWS_PER_PIVOT * len(self))
        D, stands_for = sampled(self._job.comm, D, sizes, draws, count)
        rows, gram = np.flatnonzero(D), np.zeros((len(self), len(self)), inverse.dtype)

        def add(tile: Array) -> None:
            K = matrix.on(matrix.rows.take(tile)).values(self._basis.points)[:, : len(tile)]
            scaled = np.empty((len(self), len(tile)), inverse.dtype)  # (√D G)ᵀ
            scaled[0] = np.sqrt(D[tile])
            K *= scaled[0]

            def solve(part: slice) -> None:
                np.matmul(inverse[part, : part.stop], K[: part.stop], out=scaled[1:][part])

            def multiply(part: slice) -> None:
                gram[part, : part.stop] += scaled[part] @ scaled[: part.stop].T

            threads.map(solve, tiles(len(inverse), GRAM_COLUMNS))
            threads.map(multiply, tiles(len(gram), GRAM_COLUMNS))

        for tile in np.array_split(rows, 1 + self._job.comm.max(len(rows)) // GRAM_ROWS):
            add(tile)
            self._pause()
        gram = self._job.comm.sum(gram)
        np.einsum("ii->i", gram)[1:] += RIDGE * stands_for * unexplained
        return gram

    def _pausing(self) -> Iterator[tuple[slice, KernelMatrix]]:
        for number, part in enumerate(self._parts):
            if number:
                self._pause()
            yield part
