"""Compressed sparse rows: runs of entries, and where each run starts. All local."""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array, Matrix


def offsets(counts: Array) -> Array:
    """Return where each of some consecutive runs starts, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def joined_ranges(firsts: Array, sizes: Array) -> Array:
    """Return the positions of several runs, one run after another."""
    starts = offsets(sizes)
    return np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(sizes)


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def canonical_csr(X: Any) -> Matrix:
    """Return CSR with sorted, distinct indices, and leave the caller's matrix as it is."""
    from scipy import sparse

    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def matrix(values: Array, columns: Array, starts: Array, width: int) -> Matrix:
    from scipy.sparse import csr_array  # which is slow to load

    return csr_array((values, columns, starts), (len(starts) - 1, width))


def row_block(X: Matrix, rows: slice) -> Matrix:
    """Return consecutive rows, dense or CSR. scipy's slice would copy their entries twice."""
    if not is_sparse(X):
        return X[rows]
    first, stop, _ = rows.indices(X.shape[0])
    starts = X.indptr[first : stop + 1]
    entries = slice(starts[0], starts[-1])
    return matrix(X.data[entries], X.indices[entries], starts - starts[0], X.shape[1])
