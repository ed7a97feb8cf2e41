"""Finds the few cells that lie far beyond all others of their column, such as a 99999 for unknown.

Cells are wild if an empty stretch, several times as long as the range of the rest, parts them from
it. A long tail has no such gap, and beside a rare indicator the rest has no range. Only counts and
each column's outermost distinct values are used, so row order and rank count play no part.
"""

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from psvm_mpi.data.moments import Moments, column_moments
from psvm_mpi.data.scales import normalised, of_one_scale

GAP = 5  # in ranges of the rest; a smaller one would cut more long tails short
ONE_IN = 10  # at most one in so many of a column's non-zero cells is wild
OUTERMOST = 16  # distinct values that are looked at, at each end of a column
SAMPLE_ROWS = 1024


def tame_moments(comm: Comm, X: Matrix, weights: Array | None, moments: Moments) -> Moments:
    """Return X's `moments` as they would be if its wild cells were missing. Collective."""
    if normalised(moments):
        return moments
    tame = _without_wild_cells(comm, X, weights, moments)
    if tame is moments or not of_one_scale(tame):
        return tame
    # A value that other columns of the same scale reach is not wild: a bright pixel at the edge.
    wild = moments.high - moments.low > GAP * (tame.high - tame.low).max()
    return moments.with_columns(wild, tame.take(wild))


def _without_wild_cells(comm: Comm, X: Matrix, weights: Array | None, moments: Moments) -> Moments:
    suspects = _suspects(comm, X, moments)
    if not len(suspects):
        return moments
    low, high = _inside_gaps(_outermost(comm, X, suspects, moments))
    gapped = (low > moments.low[suspects]) | (high < moments.high[suspects])
    if not gapped.any():
        return moments
    columns, low, high = suspects[gapped], low[gapped], high[gapped]
    if isinstance(X, np.ndarray):
        rest = values = X.take(columns, axis=1)
        column = np.broadcast_to(np.arange(len(columns)), values.shape)
    else:
        rest = X[:, columns]
        values, column = rest.data, rest.indices
    beyond = (values < low[column]) | (values > high[column])
    counts = comm.sum(np.bincount(column[beyond], minlength=len(columns)))
    few = (counts > 0) & (counts * ONE_IN <= moments.nonzero[columns])
    if not few.any():
        return moments
    values[beyond & few[column]] = np.nan
    # A very wild cell hides those that are less so.
    tame = _without_wild_cells(comm, rest, weights, column_moments(comm, rest, weights))
    return moments.with_columns(columns, tame)


def _suspects(comm: Comm, X: Matrix, moments: Moments) -> Array:
    """Return the columns that may hold wild cells. A sample clears most of the others."""
    mean_if_indicator = moments.high * (moments.nonzero / max(1, moments.rows))
    indicator = (moments.low == 0) & np.isclose(moments.mean, mean_if_indicator, 1e-12, 0)
    varied = (moments.low < moments.high) & ~indicator
    columns = np.flatnonzero((moments.nonzero >= ONE_IN) & varied)
    if not len(columns) or moments.rows <= SAMPLE_ROWS:
        return columns
    # Whatever the sample, the innermost of its outermost values are not wild.
    ends = _outermost(comm, X[:: moments.rows // SAMPLE_ROWS], columns, moments)
    least_range = ends[:, :, -1].sum(axis=1)
    return columns[least_range * (GAP + 1) < (moments.high - moments.low)[columns]]


def _outermost(comm: Comm, X: Matrix, columns: Array, moments: Moments) -> Array:
    """Return columns × 2 × OUTERMOST: the largest distinct values of −x and of x, descending."""
    mine = np.full((len(columns), 2, OUTERMOST), -np.inf)
    mine[moments.nonzero[columns] < moments.rows, :, 0] = 0  # zeros are not visited
    if isinstance(X, np.ndarray):
        _collect_dense(np.ascontiguousarray(X), columns, mine)
    else:
        slots = np.full(X.shape[1], -1)
        slots[columns] = np.arange(len(columns))
        _collect_sparse(X.data, X.indices, slots, mine)
    if comm.size == 1:
        return mine
    ends, last = np.empty_like(mine), np.full((len(columns), 2), np.inf)
    for place in range(OUTERMOST):
        last = ends[..., place] = comm.max(
            mine.max(axis=2, initial=-np.inf, where=mine < last[..., None])
        )
    return ends


@compiled(inline="always")
def _insert(ends: Array, slot: int, side: int, value: float) -> None:
    if value > ends[slot, side, OUTERMOST - 1]:
        place = 0
        while ends[slot, side, place] > value:
            place += 1
        if ends[slot, side, place] < value:
            for later in range(OUTERMOST - 1, place, -1):
                ends[slot, side, later] = ends[slot, side, later - 1]
            ends[slot, side, place] = value


@compiled(_nrt=False)
def _collect_dense(X: Array, columns: Array, ends: Array) -> None:
    for row in range(X.shape[0]):
        values = X[row]
        for slot in range(len(columns)):
            value = values[np.uintp(columns[slot])]
            if value != 0:
                _insert(ends, slot, 0, -value)
                _insert(ends, slot, 1, value)


@compiled()
def _collect_sparse(values: Array, columns: Array, slots: Array, ends: Array) -> None:
    for at in range(len(values)):
        if slots[columns[at]] >= 0:
            _insert(ends, slots[columns[at]], 0, -values[at])
            _insert(ends, slots[columns[at]], 1, values[at])


@compiled()
def _inside_gaps(ends: Array) -> tuple[Array, Array]:
    """Return each column's widest range that a gap ends on one side or both; else all of it."""
    lows, highs = -ends[:, 0, 0], ends[:, 1, 0].copy()
    for slot in range(len(ends)):
        widest = 0.0
        for below in range(OUTERMOST):
            for above in range(0 if below else 1, OUTERMOST):
                low, high = -ends[slot, 0, below], ends[slot, 1, above]
                gap_below = low + ends[slot, 0, below - 1] if below else np.inf
                gap_above = ends[slot, 1, above - 1] - high if above else np.inf
                if high - low > widest and min(gap_below, gap_above) > GAP * (high - low):
                    lows[slot], highs[slot], widest = low, high, high - low
    return lows, highs
