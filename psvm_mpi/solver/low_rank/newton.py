"""Products with the factor, and the small system that Sherman-Morrison-Woodbury leaves.

With G = [1, H] and z = (bias, w), a Newton step of the interior point method solves

    (diag(0, I) + GᵀDG) Δz = r

G and D hold this rank's rows; the system is the same on every rank.
When rows far outnumber columns, GᵀDG is estimated from rows sampled by their weight in it. The
step is then inexact, and later steps remove its error.
Communication: one p × p allreduce to factor, and one p-vector allreduce for each Gᵀv.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from lowrank_io.arrays import Array, tiles
from lowrank_io.job import Job
from lowrank_io.runtime.jit import REORDER, compiled

# Rows left out of GᵀDG add up to less than this beside the identity, and beside the bias's entry.
NEGLIGIBLE = 1e-2
# Rows that go through float32 add up to less than this, so their rounding is small beside it too.
FLOAT32_TOTAL = 1e7
THREAD_FROM_VALUES = 2**19
# Fewer sampled rows are quicker to multiply, but need more iterations.
SAMPLED_ROWS, SAMPLED_ROWS_PER_COLUMN = 8192, 24


class StoredFactor:
    """G = [1, H] for the local rows, held as its transpose."""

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
        D = self._sampled(D) if self.sampling else D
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

    def _sampled(self, D: Array) -> Array:
        """Keep a row with a chance that grows with its weight, and divide its D by that chance."""
        weights, certain = D * (self._sizes + 1), np.inf
        for _ in range(8):  # find the weight from which a row is certain to be kept
            light = weights < certain
            total, count = self._job.comm.sum(np.array([weights @ light, (~light).sum()]))
            certain = total / max(1, self._sample_size - count)
        chance = np.minimum(1, weights / certain)
        return np.where(self._draws < chance, D / chance, 0)

    def _split(self, work: Callable[[slice], Any]) -> list[Any]:
        return self._job.threads.split(work, self._Gt.shape[1], THREAD_FROM_VALUES // len(self))


class NewtonSystem:
    def __init__(self, G: StoredFactor, D: Array) -> None:
        """Factor diag(0, I) + GᵀDG. Collective."""
        core = G.weighted_gram(D)
        diagonal = np.einsum("ii->i", core)
        diagonal[1:] += 1
        # A huge D can round the identity away; a damped step is then still a good one.
        for damping in (0, 1e-14, 1e-11, 1e-8, 1e-5):
            diagonal *= 1 + damping
            self._factor, failed = lapack.dpotrf(core.T, clean=False)
            if not failed:
                break

    def solve(self, r: Array) -> Array:
        """Local."""
        return lapack.dpotrs(self._factor, r)[0]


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
