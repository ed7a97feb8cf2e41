"""Products with the rows themselves, which is all that a linear kernel needs: Kβ = X (Xᵀβ)."""

from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.threads import Threads
from psvm_mpi.kernel.rows import Rows

THREAD_FROM_VALUES = 2**18


def add_times(threads: Threads, rows: Rows, w: Array, sums: Array) -> None:
    """Add Xw to the float64 `sums`. Local."""
    threads.split(
        lambda part: _add_times(rows.arrays, w, part.start, sums[part]), len(rows), _least(rows)
    )


def transposed_times(threads: Threads, rows: Rows, v: Array) -> Array:
    """Return Xᵀv. Rows where v is zero cost nothing. Local."""
    first, *others = threads.split(
        lambda part: _transposed_times(rows.arrays, rows.width, part.start, v[part]),
        len(rows),
        _least(rows),
    )
    return sum(others, first)


def _least(rows: Rows) -> int:
    return THREAD_FROM_VALUES * len(rows) // max(1, len(rows.values))


@compiled(fastmath=REORDER)
def _add_times(rows: Any, w: Array, first: int, sums: Array) -> None:
    values, columns, starts, _ = rows
    for k in range(len(sums)):
        row, total = first + k, 0.0
        if len(starts):
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                total += values[entry] * w[np.uint32(columns[entry])]
        else:
            for column in range(len(w)):
                total += values[np.uintp(row * len(w) + column)] * w[column]
        sums[k] += total


@compiled(fastmath=REORDER)
def _transposed_times(rows: Any, width: int, first: int, v: Array) -> Array:
    values, columns, starts, _ = rows
    w = np.zeros(width)
    for k, weight in enumerate(v):
        row = first + k
        if weight and len(starts):
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                w[np.uint32(columns[entry])] += weight * values[entry]
        elif weight:
            for column in range(width):
                w[column] += weight * values[np.uintp(row * width + column)]
    return w
