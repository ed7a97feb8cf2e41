"""Choosing gamma, and noticing one that is far too large."""

import numpy as np

from lowrank_io.arrays import Array, Matrix, tiles
from lowrank_io.runtime.comm import Comm
from psvm_mpi.kernel.definitions import evenly_spaced
from psvm_mpi.kernel.matrix import KernelMatrix
from psvm_mpi.kernel.rows import allgather_rows

TILE_VALUES = 2**16
PROBES = 32
LONELY = 0.05  # a row whose kernel values with all other rows add up to less


def automatic_gamma(comm: Comm, X: Matrix, weights: Array | None, kernel: str) -> float:
    """Return one over a row's mean distance from the centre, in the kernel's terms. Collective.

    It is rounded, so that the rank count cannot show in it and it can be typed again.
    """
    weights = np.ones(X.shape[0]) if weights is None else weights
    weights = weights / comm.sum(weights.sum())
    power = 1 if kernel == "laplacian" else 2
    parts = list(tiles(X.shape[0], 1 + TILE_VALUES // X.shape[1]))
    dense = isinstance(X, np.ndarray)
    centre = np.zeros(X.shape[1])
    if kernel not in ("polynomial", "sigmoid"):  # which measure from the origin
        centre = comm.sum(sum((weights[p] @ X[p] for p in parts), centre) if dense else weights @ X)
    if dense:
        spread = sum((weights[p] @ abs(X[p] - centre) ** power).sum() for p in parts)
    else:
        entries = np.repeat(weights, np.diff(X.indptr))
        absent = weights.sum() - np.bincount(X.indices, entries, X.shape[1])
        spread = entries @ abs(X.data - centre[X.indices]) ** power + absent @ abs(centre) ** power
    spread = comm.sum(float(spread))
    return float(f"{1 / spread:.4g}") if spread > 1e-300 else 1.0


def nearly_diagonal(comm: Comm, matrix: KernelMatrix) -> bool:
    """Whether half of some evenly spaced rows are lonely. Collective."""
    if not matrix.kernel.by_distance or comm.sum(len(matrix)) < PROBES:
        return False
    (probes,) = allgather_rows(comm, matrix.rows.take(evenly_spaced(comm, len(matrix), PROBES)))
    values = matrix.tile(probes)
    sums = sum((values(part).sum(axis=1) for part in tiles(len(matrix), 8192)), np.zeros(PROBES))
    return bool(np.median(comm.sum(sums)) - 1 < LONELY)
