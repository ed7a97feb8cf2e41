"""Each column's weighted mean, spread and range over all ranks, missing values aside."""

import copy
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled


@dataclass
class Moments:
    """The same on all ranks. A column with no value has mean 0 and `low` above `high`."""

    mean: Array
    deviation: Array  # once the missing values are replaced by the mean
    low: Array
    high: Array
    nonzero: Array  # how many cells are not zero, whatever their weight
    rows: int

    @property
    def spread(self) -> Array:
        """What scaling divides by. The deviation alone would blow a rare indicator up."""
        return np.maximum(self.deviation, (self.high - self.low) / 4)

    def take(self, columns: Array) -> Moments:
        mean, deviation, low, high, nonzero = (values[columns] for values in self._by_column())
        return Moments(mean, deviation, low, high, nonzero, self.rows)

    def with_columns(self, columns: Array, others: Moments) -> Moments:
        """Return a copy in which those columns have other moments."""
        result = copy.deepcopy(self)
        for values, new in zip(result._by_column(), others._by_column(), strict=True):
            values[columns] = new
        return result

    def _by_column(self) -> tuple[Array, Array, Array, Array, Array]:
        return self.mean, self.deviation, self.low, self.high, self.nonzero


def column_moments(comm: Comm, X: Matrix, weights: Array | None) -> Moments:
    """Collective. Sums are taken around one value of each column, so that they do not cancel."""
    rows, width = X.shape
    weights = np.ones(rows) if weights is None else np.ascontiguousarray(weights, np.float64)
    sums = np.zeros((3, width))  # of the weight present, the offsets and their squares
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    nonzero = np.zeros(width, np.int64)
    if isinstance(X, np.ndarray):
        origin = comm.max(_first_values(X))
        origin[np.isinf(origin)] = 0
        _add_dense(X, weights, origin, sums, low, high, nonzero)
    else:
        _sparse_range(X.data, X.indices, low, high, nonzero)
        gaps = nonzero < rows
        low[gaps], high[gaps] = np.minimum(low[gaps], 0), np.maximum(high[gaps], 0)
    low, high = comm.min(low), comm.max(high)
    if not isinstance(X, np.ndarray):
        # A column far from zero has no gaps, so every row's offset is stored.
        origin = np.where(np.isfinite(low) & ((low > 0) | (high < 0)), low, 0)
        sums[0] = weights.sum()
        _add_sparse(X.data, X.indices, X.indptr, weights, origin, sums)
    present, offsets, squares = comm.sum(sums)
    total = comm.sum(float(weights.sum()))
    nonzero, rows = comm.sum(nonzero), comm.sum(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        offset = offsets / np.where(present > 0, present, 1)
        variance = np.maximum(squares - offsets * offset, 0) / (total or 1)
        return Moments(origin + offset, np.sqrt(variance), low, high, nonzero, rows)


@compiled()
def _first_values(X: Array) -> Array:
    first = np.full(X.shape[1], -np.inf)
    for column in range(X.shape[1]):
        for row in range(X.shape[0]):
            if not np.isnan(X[row, column]):
                first[column] = X[row, column]
                break
    return first


@compiled()
def _add_dense(
    X: Array, weights: Array, origin: Array, sums: Array, low: Array, high: Array, nonzero: Array
) -> None:
    present, offsets, squares = sums[0], sums[1], sums[2]
    for row in range(X.shape[0]):
        values, weight = X[row], weights[row]
        for column in range(len(values)):
            offset = values[column] - origin[column]
            known = offset == offset
            offset = offset if known else 0.0
            present[column] += weight if known else 0.0
            offsets[column] += weight * offset
            squares[column] += weight * offset * offset
        for column in range(len(values)):
            value = values[column]
            nonzero[column] += value != 0
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]


@compiled()
def _sparse_range(values: Array, columns: Array, low: Array, high: Array, nonzero: Array) -> None:
    for at in range(len(values)):
        value, column = values[at], columns[at]
        nonzero[column] += value != 0
        low[column] = value if value < low[column] else low[column]
        high[column] = value if value > high[column] else high[column]


@compiled()
def _add_sparse(
    values: Array, columns: Array, starts: Array, weights: Array, origin: Array, sums: Array
) -> None:
    for row in range(len(weights)):
        for at in range(starts[row], starts[row + 1]):
            column = columns[at]
            offset = values[at] - origin[column]
            if np.isnan(offset):
                sums[0, column] -= weights[row]
            else:
                sums[1, column] += weights[row] * offset
                sums[2, column] += weights[row] * offset * offset
