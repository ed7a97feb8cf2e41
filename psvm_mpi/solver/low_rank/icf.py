"""Stage 1: incomplete Cholesky factorization, K ≈ HHᵀ, by row blocks.

Random pivoting takes a block of pivots a round: each row volunteers with probability
proportional to its residual diagonal d (Chen, Epperly, Tropp and Webber's randomly pivoted
Cholesky). Greedy pivoting takes the one row with the largest d, as the PSVM paper does.
With P the pivots and LLᵀ their residual block, the new columns are

    (K[:, P] − H H[P]ᵀ) L⁻ᵀ

Communication a round: an allreduce, gathers of the volunteers, and a broadcast of L.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from lowrank_io.arrays import Array, tiles
from lowrank_io.job import Job
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.keyed_random import uniform
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import Rows, allgather_rows

# Larger blocks run nearer BLAS's peak; smaller ones choose from a fresher diagonal.
SMALLEST_BLOCK, LARGEST_BLOCK = 48, 128
# A volunteer is skipped if the block's earlier pivots leave it less of its residual than this.
LEAST_SHARE_LEFT = 0.05
# A residual below this share of k(x, x) is rounding error.
NOISE = {np.dtype(np.float32): 2e-5, np.dtype(np.float64): 1e-13}
TILE_ROWS = 2048


@dataclass
class Basis:
    """What gives any row its row of H: h(x) = L⁻¹ k(points, x). The same on all ranks."""

    pivots: Array  # global numbers
    points: Rows
    inverse: Array  # L⁻¹, where LLᵀ is the pivots' own kernel

    def coefficients(self, w: Array) -> Array:
        """Return the c with Σⱼ cⱼ k(points[j], x) = h(x)·w."""
        return (w.astype(self.inverse.dtype) @ self.inverse).astype(float)


def find(ids: Array, wanted: Array) -> tuple[Array, Array]:
    """Return where in `wanted` the ascending `ids` are, and where in `ids`."""
    local = np.searchsorted(ids, wanted)
    mine = np.flatnonzero(local < len(ids))
    mine = mine[ids[local[mine]] == wanted[mine]]
    return mine, local[mine]


class Factor:
    """A factorization that can be grown. All methods are collective."""

    def __init__(
        self, job: Job, matrix: KernelMatrix, ids: Array, capacity: int, precise: bool = False
    ) -> None:
        """`ids` are the local rows' global numbers, ascending; p cannot pass `capacity`.

        BLAS rounds a row by its place in a block, and in float32 that can change a pivot. A
        `precise` factor works in float64, so the rank count cannot show in its pivots.
        """
        self._rows, noise = matrix.rows, NOISE[matrix.rows.dtype]
        if precise:
            matrix = matrix.on(matrix.kernel.in_precision(matrix.rows, np.float64))
        self._job, self._matrix, self._ids = job, matrix, ids
        # Pages are only touched as p grows. Row 0 is for the bias.
        self._Gt = np.empty((capacity + 1, len(ids)), matrix.rows.dtype)
        self._Gt[0] = 1
        self.diagonal = matrix.kernel.diagonal(matrix.rows)
        self.residual = np.maximum(self.diagonal, 0)
        self._noise = noise * self.residual
        self.pivots = np.empty(0, np.int64)  # global numbers, the same on all ranks
        self._measure()
        self.history = [(0, self.trace)]  # (p, residual trace)

    @property
    def rank(self) -> int:
        return len(self.pivots)

    @property
    def Gt(self) -> Array:
        """[1, H]ᵀ for the local rows."""
        return self._Gt[: self.rank + 1]

    @property
    def exhausted(self) -> bool:
        """Whether all that is left of the residual is rounding error."""
        return self._usable_trace <= 0

    def grow(self, p: int, trace: float, seed: int | None, after_round: Callable[[], None]) -> None:
        """Add pivots until the factor's rank is `p` or `trace` is reached; greedy with no seed."""
        attempt = 0
        while self.rank < p and self.trace > trace and not self.exhausted:
            before = self.rank
            if seed is None:
                self._add(self._largest(), np.zeros(1), 1)
            else:
                self._add(*self._volunteers(p - before, seed, attempt), p - before)
            attempt = 0 if self.rank > before else attempt + 1
            after_round()

    def replay(self, pivots: Array, after_round: Callable[[], None]) -> None:
        """Rebuild the columns of an earlier run's pivots."""
        for part in tiles(len(pivots), LARGEST_BLOCK):
            order, local = find(self._ids, pivots[part])
            self._add(local, order, part.stop - part.start, least_share=0.0)
            after_round()

    def basis(self, dtype: Any = np.float64) -> Basis:
        order, local = find(self._ids, self.pivots)
        L = self.Gt[1:].take(local, axis=1).astype(dtype, copy=False).T
        points, order, L = allgather_rows(self._job.comm, self._rows.take(local), order, L)
        order = np.argsort(order)
        L = np.tril(L[order])
        invert = lapack.get_lapack_funcs("trtri", [L])
        inverse = invert(L.T, overwrite_c=True)[0].T if len(L) else L
        return Basis(self.pivots, points.take(order), inverse)

    def _largest(self) -> Array:
        usable = self._usable()
        best = usable.argmax() if len(usable) else 0
        _, owner = self._job.comm.argmax(usable[best] if len(usable) else -1.0)
        return np.array([best] if owner == self._job.comm.rank else [], np.intp)

    def _volunteers(self, wanted: int, seed: int, attempt: int) -> tuple[Array, Array]:
        block = min(max(self.rank, SMALLEST_BLOCK), LARGEST_BLOCK, 1.25 * wanted + 8)
        draws, usable = uniform(self._ids, seed, self.rank, attempt), self._usable()
        local = np.flatnonzero(draws < usable * (block / self._usable_trace))
        return local, draws[local] / usable[local]

    def _add(
        self, local: Array, order: Array, most: int, least_share: float = LEAST_SHARE_LEFT
    ) -> None:
        """Try these rows as pivots, by ascending `order`, and take at most `most`."""
        comm, p = self._job.comm, self.rank
        floors = np.maximum(least_share * self.residual[local], self._noise[local] / 10)
        fields = self._ids[local], floors, self.Gt[1:, local].T.astype(float)
        points, order, *rest = allgather_rows(
            comm, self._matrix.rows.take(local), order[: len(local)], *fields
        )
        order = np.argsort(order, kind="stable")
        points, (ids, floors, H) = points.take(order), (field[order] for field in rest)

        step: Any = None
        if comm.rank == 0:
            block = self._matrix.on(points).values(points)[:, : len(points)] - H @ H.T
            taken, inverse = _factor_block(block, floors, most)
            step = taken, np.hstack([-inverse @ H[taken], inverse])
        taken, mixing = comm.broadcast(step)  # one rank decides, so that all agree to the bit
        pivots = ids[taken]
        explained, trace = np.zeros(len(taken)), self.trace
        if len(taken):
            explained += self._extend(self._matrix.tile(points.take(taken)), mixing, p)
        self.pivots = np.append(self.pivots, pivots)
        # If none was fit to be a pivot, their residuals were rounding error.
        self.residual[find(self._ids, pivots)[1] if len(taken) else local] = 0
        traces = np.maximum(trace - self._measure(explained).cumsum(), self.trace)
        self.history += enumerate(traces.tolist(), p + 1)

    def _extend(self, kernel_tile: Callable[[slice], Array], mixing: Array, p: int) -> Any:
        """Write the new columns; return how much of the local trace each explains. Local."""
        Ht = self._Gt[1 : 1 + p + len(mixing)]
        mixing = mixing.astype(Ht.dtype)

        def extend(tile: slice) -> Array:
            Ht[p:, tile] = kernel_tile(tile)
            Ht[p:, tile] = columns = mixing @ Ht[:, tile]
            return _subtract_squares(columns, self.residual[tile])

        size = TILE_ROWS * (16 if len(mixing) == 1 else 1)
        return sum(self._job.threads.map(extend, tiles(len(self._ids), size)))

    def _usable(self) -> Array:
        return self.residual * (self.residual > self._noise)

    def _measure(self, explained: Any = ()) -> Array:
        """Add up the traces over the ranks, and `explained` with them."""
        sums = self._job.comm.sum(np.append([self.residual.sum(), self._usable().sum()], explained))
        self.trace, self._usable_trace = sums[:2].tolist()
        return sums[2:]


@compiled(fastmath=REORDER)
def _factor_block(block: Array, floors: Array, most: int) -> tuple[Array, Array]:
    """Cholesky in order, skipping rows whose residual is under their floor: the rows, and L⁻¹."""
    size = len(block)
    lower, inverse = np.zeros((size, size)), np.zeros((size, size))
    taken, count = np.empty(size, np.intp), 0
    for row in range(size):
        left = block[row, row]
        for k in range(count):
            value = block[row, taken[k]]
            for j in range(k):
                value -= lower[count, j] * lower[k, j]
            lower[count, k] = value / lower[k, k]
            left -= lower[count, k] ** 2
        if left > floors[row] and count < most:
            lower[count, count] = root = np.sqrt(left)
            inverse[count, count] = 1 / root
            for k in range(count):
                for j in range(k + 1):
                    inverse[count, j] -= lower[count, k] / root * inverse[k, j]
            taken[count] = row
            count += 1
    return taken[:count], inverse[:count, :count]


@compiled(fastmath=REORDER)
def _subtract_squares(columns: Array, residual: Array) -> Array:
    totals = np.empty(len(columns))
    for k in range(len(columns)):
        total = 0.0
        for row in range(len(residual)):
            square = np.float64(columns[k, row]) ** 2
            residual[row] -= square
            total += square
        totals[k] = total
    for row in range(len(residual)):
        residual[row] = max(residual[row], 0.0)
    return totals
