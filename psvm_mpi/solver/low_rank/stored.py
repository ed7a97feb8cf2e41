"""Products with G = [1, H], where each rank stores its rows of H.

Communication: one p-vector allreduce for Gᵀv, and one p × p allreduce for GᵀDG.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.job import Job
from lowrank_io.runtime.jit import REORDER, compiled
from psvm_mpi.solver.low_rank.newton import sampled

# Rows left out of GᵀDG add up to less than this beside the identity, and beside the bias's entry.
NEGLIGIBLE = 1e-2
# Rows that go through float32 add up to less than this, so their rounding is small beside it too.
FLOAT32_TOTAL = 1e7
THREAD_FROM_VALUES = 2**19
# Fewer sampled rows are quicker to multiply, but need more iterations.
SAMPLED_ROWS, SAMPLED_ROWS_PER_COLUMN = 8192, 24


class StoredFactor:
    """On many rows GᵀDG comes from a sample. Later steps remove the error."""

    def __init__(
        self, job: Job, Gt: Array, squared_norms: Array, draws: Array | None = None
    ) -> None:
        """`squared_norms` bounds each row of H; uniform `draws` allow sampling. Collective."""
        self._job, self._Gt, self._sizes, self._draws = job, Gt, squared_norms, draws
        self._rows = job.comm.sum(Gt.shape[1])
        self._sample_size = max(SAMPLED_ROWS, SAMPLED_ROWS_PER_COLUMN * len(Gt))

    @property
    def sampling(self) -> bool:
        return self._draws is not None and 3 * self._sample_size < self._rows

    def sample_more(self) -> None:
        self._sample_size *= 4

    def __len__(self) -> int:
        return len(self._Gt)

    def expand(self, z: Array) -> Array:
        """Return Gz. Local."""
        result = np.zeros(self._Gt.shape[1])
        self._split(lambda part: _combine(self._Gt, z, part.start, result[part]))
        return result

    def project(self, v: Array) -> Array:
        """Return Gᵀv. Collective."""
        return self._job.comm.sum(sum(self._split(lambda p: _dots(self._Gt, v[p], p.start))))

    def weighted_gram(self, D: Array) -> Array:
        """Return GᵀDG, to the accuracy that a Newton step needs. Collective."""
        if self.sampling and self._draws is not None:
            D = sampled(self._job.comm, D, self._sizes + 1, self._draws, self._sample_size)[0]
        load, total = D * self._sizes * self._rows, self._job.comm.sum(D.sum())
        heavy = load > FLOAT32_TOTAL
        counted = (load > NEGLIGIBLE) | (D * self._rows > NEGLIGIBLE * min(1.0, total))
        groups = (
            (np.flatnonzero(counted & ~heavy), self._Gt.dtype),
            (np.flatnonzero(heavy), float),
        )
        size = max(1024, 8 * len(self))

        def product(part: int) -> Array:
            gram = np.zeros((len(self), len(self)))
            for rows, dtype in groups:
                rows = np.array_split(rows, parts)[part] if parts > 1 else rows
                buffer = np.empty(len(self) * min(size, len(rows)), dtype)
                for tile in tiles(len(rows), size):
                    scaled = buffer[: len(self) * (tile.stop - tile.start)].reshape(len(self), -1)
                    _take_scaled(self._Gt, rows[tile], np.sqrt(D[rows[tile]], dtype=dtype), scaled)
                    gram += scaled @ scaled.T
            return gram

        parts = self._job.threads.count if self._Gt.size > THREAD_FROM_VALUES // 4 else 1
        return self._job.comm.sum(sum(self._job.threads.map(product, range(parts))))

    def _split(self, work: Callable[[slice], Any]) -> list[Any]:
        return self._job.threads.split(work, self._Gt.shape[1], THREAD_FROM_VALUES // len(self))


@compiled(fastmath=REORDER)
def _combine(Gt: Array, z: Array, first: int, result: Array) -> None:
    for start in range(0, len(result), 2048):
        part = result[start : start + 2048]
        for k in range(len(Gt)):
            column, weight = Gt[k, first + start :], z[k]
            for row in range(len(part)):
                part[row] += weight * column[row]


@compiled(fastmath=REORDER)
def _dots(Gt: Array, v: Array, first: int) -> Array:
    dots = np.zeros(len(Gt))
    for start in range(0, len(v), 4096):
        part = v[start : start + 4096]
        for k in range(len(Gt)):
            column, total = Gt[k, first + start :], 0.0
            for row in range(len(part)):
                total += column[row] * part[row]
            dots[k] += total
    return dots


@compiled()
def _take_scaled(Gt: Array, rows: Array, scales: Array, result: Array) -> None:
    consecutive = rows[-1] - rows[0] == len(rows) - 1
    for k in range(len(Gt)):
        if consecutive:
            column = Gt[k, rows[0] :]
            for j in range(len(rows)):
                result[k, j] = column[j] * scales[j]
        else:
            for j in range(len(rows)):
                result[k, j] = Gt[k, np.uintp(rows[j])] * scales[j]
