"""Ordering rows so that neighbours lie together, and finding the runs of rows that are far apart.

A distance kernel between two runs of prepared rows is at most 2 ^ −(the distance between their
boxes), which is half the squared Euclidean one, or the taxicab one. All local.
"""

from typing import Any, NamedTuple

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import REORDER, compiled
from psvm_mpi.kernel.rows import Rows

MOST_COLUMNS = 128  # boxes in more dimensions are seldom apart
LEAF_ROWS, SAMPLED_ROWS = 16, 64


class Boxes(NamedTuple):
    """Columns × runs."""

    low: Array
    high: Array


def order_by_locality(rows: Rows) -> Array:
    """Return the rows' numbers along a k-d tree, whose nodes halve their widest column."""
    return _k_d_order(rows.arrays, rows.width)


def boxes(rows: Rows, run: int) -> Boxes:
    return Boxes(*_boxes(rows.arrays, rows.width, run))


@compiled(inline="always")
def _cell(rows: Any, width: int, row: int, column: int) -> float:
    values, columns, starts, _ = rows
    if not len(starts):
        return values[np.uintp(row * width + column)]
    value = 0.0
    for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
        value = values[entry] if columns[entry] == column else value
    return value


@compiled()
def _bound(rows: Any, members: Array, low: Array, high: Array, filled: Array) -> None:
    """Set each column's range among the members."""
    values, columns, starts, _ = rows
    width, low[:], high[:], filled[:] = len(low), np.inf, -np.inf, 0
    for row in members:
        if len(starts):
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                column, value = np.uintp(columns[entry]), values[entry]
                low[column], high[column] = min(low[column], value), max(high[column], value)
                filled[column] += 1
        else:
            cells = values[row * width :]
            for k in range(width):
                low[k], high[k] = min(low[k], cells[k]), max(high[k], cells[k])
    for k in range(width if len(starts) else 0):
        if filled[k] < len(members):
            low[k], high[k] = min(low[k], 0), max(high[k], 0)


@compiled()
def _k_d_order(rows: Any, width: int) -> Array:
    order, filled = np.arange(len(rows[3])), np.empty(width, np.int32)
    low, high = np.empty((2, width), rows[0].dtype)
    nodes = [(0, len(order))]
    while nodes:
        first, last = nodes.pop()
        if last - first <= LEAF_ROWS:
            continue
        sample = order[first : last : 1 + (last - first) // SAMPLED_ROWS].copy()
        _bound(rows, sample, low, high, filled)
        column = (high - low).argmax()
        middle, split = (low[column] + high[column]) / 2, first
        for place in range(first, last):
            row = order[place]
            order[place], order[split] = order[split], row
            split += _cell(rows, width, row, column) < middle
        split = split if first < split < last else (first + last) // 2
        nodes.append((first, split))
        nodes.append((split, last))
    return order


@compiled()
def _boxes(rows: Any, width: int, run: int) -> tuple[Array, Array]:
    members, filled = np.arange(len(rows[3])), np.empty(width, np.int32)
    runs = -(-len(members) // run)
    lows, highs = np.empty((runs, width), rows[0].dtype), np.empty((runs, width), rows[0].dtype)
    for k in range(runs):
        _bound(rows, members[k * run : (k + 1) * run], lows[k], highs[k], filled)
    return lows.T.copy(), highs.T.copy()


@compiled(fastmath=REORDER)
def near_runs(rows: Any, points: Any, taxicab: bool, reach: float) -> Array:
    """Return whether each of the points' `Boxes` is within `reach` of each of the rows'."""
    near = np.empty((points.low.shape[1], rows.low.shape[1]), np.bool_)
    distances, real = np.empty(near.shape[1], rows.low.dtype), rows.low.dtype.type
    for run in range(len(near)):
        distances[:] = 0
        for column in range(len(rows.low)):
            low, high = points.low[column, run], points.high[column, run]
            lows, highs = rows.low[column], rows.high[column]
            for k in range(len(distances)):
                gap = max(lows[k] - high, low - highs[k], real(0))
                distances[k] += gap if taxicab else gap * gap / real(2)
        for k in range(len(distances)):
            near[run, k] = distances[k] < reach
    return near
