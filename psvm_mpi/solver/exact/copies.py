"""Rows that repeat others in features and target. One row with their summed bounds stands for
them all, and the problem stays the same. All local."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import GOLDEN, mixed
from lowrank_io.table.distinct import number_keys
from psvm_mpi.kernel.rows import Rows

ROUNDING = 1e-12  # of a sum of bounds


def row_keys(rows: Rows, target: Array) -> Array:
    """Return 64 bits for each row, which only its copies share."""
    keys = mixed(np.ascontiguousarray(target, float).view(np.uint64), GOLDEN)
    starts = np.arange(len(rows) + 1) * rows.width if rows.dense else rows.starts
    _mix_in(rows.values.view(np.uint32), starts * (rows.dtype.itemsize // 4), keys)
    if not rows.dense:
        _mix_in(rows.columns.view(np.uint32), starts, keys)
    return keys


class Copies:
    def __init__(self, keys: Array) -> None:
        self._groups, self.firsts = number_keys(keys)

    def summed(self, values: Array) -> Array:
        return np.bincount(self._groups, values, len(self.firsts)).astype(float, copy=False)

    def shared_out(self, totals: Array, lower: Array, upper: Array) -> Array:
        """Fill each row's copies to their bounds in turn, so that few become support vectors."""
        return _shared_out(self._groups, totals, lower, upper)


@compiled()
def _mix_in(words: Array, starts: Array, keys: Array) -> None:
    for row in range(len(keys)):
        total, first = np.uint64(0), np.uint64(starts[row])
        for at in range(first, np.uint64(starts[row + 1])):
            total += mixed((at - first) << np.uint64(32) | np.uint64(words[at]), keys[row])
        keys[row] = mixed(total, keys[row])


@compiled()
def _shared_out(groups: Array, totals: Array, lower: Array, upper: Array) -> Array:
    beta, left = np.zeros(len(groups)), totals.copy()
    for row, group in enumerate(groups):
        if totals[group]:
            bound = upper[row] if totals[group] > 0 else lower[row]
            rest, crumb = left[group] * np.sign(totals[group]), ROUNDING * abs(totals[group])
            if rest > crumb or abs(bound) <= crumb:
                beta[row] = bound if rest >= abs(bound) - crumb else left[group]
                left[group] -= beta[row]
    return beta
