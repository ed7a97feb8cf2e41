"""Products of wide rows whose values are whole multiples of one step, as pixels and counts are.

In 16-bit integers they are exact, and an x86 processor does twice as many at once. All local.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, aligned_zeros
from lowrank_io.runtime.jit import CPU_FEATURES, REORDER, compiled
from lowrank_io.runtime.simd import add_pair_products, as_floats, of_width, total
from psvm_mpi.kernel.rows import Rows

PAYS = "+avx512vnni" in CPU_FEATURES or ("+avx2" in CPU_FEATURES and "+avx512f" not in CPU_FEATURES)
WORDS = 16 if "+avx512f" in CPU_FEATURES else 8  # in a register; each holds two integers
FROM_COLUMNS, SAMPLE = 128, 4096
LARGEST, LONGEST = 2**15 - 1, 2.1e9  # a multiple; a row's sum of their squares
ROUNDING = 2.0**-21  # what float32 may have done to the values, relatively
TILE_BYTES = 2**17  # of rows, which stay in the second cache
load, splat = of_width(WORDS)


@dataclass
class Packed:
    words: Array  # a line for each row, in whole registers
    step: float


def step_of(values: Array) -> float:
    """Return the step that a sample of the values has, or 0."""
    sample = abs(values[:: len(values) // SAMPLE | 1].astype(float))
    sample = sample[sample > 0]
    if not len(sample) or not sample.max() <= LARGEST * sample.min() < np.inf:
        return 0.0
    multiples = np.rint(sample / sample.min())
    step = sample @ multiples / (multiples @ multiples)
    return step if abs(sample - step * multiples).max() <= ROUNDING * sample.max() else 0.0


def packed(rows: Rows, step: float) -> Packed | None:
    """Return dense float32 rows as multiples of `step`, unless they are not, or could overflow."""
    if not step or rows.dtype != np.float32:
        return None
    columns = -(-rows.width // (2 * WORDS)) * 2 * WORDS
    multiples = aligned_zeros(len(rows), columns, np.int16)
    whole = _round(rows.matrix(), step, multiples)
    return Packed(multiples.view(np.int32), step) if whole else None


def multiply(points: Packed, rows: Packed, part: slice, block: Array) -> None:
    """Set block[point, k] to the product with the k-th row of `part`."""
    _multiply(points.words, rows.words[part], np.float32(points.step * rows.step), block)


@compiled(fastmath=REORDER)
def _round(X: Array, step: float, multiples: Array) -> bool:
    per_step, largest = np.float32(1 / step), np.float32(LARGEST)
    for row in range(len(X)):
        values, wholes, errors, squares = X[row], multiples[row], np.float32(0), np.float32(0)
        for k in range(len(values)):
            multiple = np.rint(min(max(values[k] * per_step, -largest), largest))
            wholes[k] = np.int16(np.int32(multiple))
            errors += (values[k] * per_step - multiple) ** 2
            squares += multiple * multiple
        if not (errors <= ROUNDING**2 * squares and squares <= LONGEST):
            return False
    return True


@compiled()
def _multiply(points: Array, rows: Array, scale: np.float32, block: Array) -> None:
    """Three points by three rows at a time, whose sums fill the registers."""
    words, zero = rows.shape[1], splat(np.int32(0))
    size, last = 3 * (1 + TILE_BYTES // (12 * words)), len(points) - 1
    for first in range(0, len(rows), size):
        stop = min(first + size, len(rows))
        for p in range(0, len(points), 3):
            some = p, min(p + 1, last), min(p + 2, last)
            for r in range(first, stop, 3):
                others = r, min(r + 1, stop - 1), min(r + 2, stop - 1)
                a = b = c = (zero, zero, zero)
                for k in range(0, words, WORDS):
                    held = _three(rows, others, k)
                    x, y, z = _three(points, some, k)
                    a, b, c = _added(a, x, held), _added(b, y, held), _added(c, z, held)
                _put(block, some[0], others, a, scale)
                _put(block, some[1], others, b, scale)
                _put(block, some[2], others, c, scale)


@compiled(_nrt=False, forceinline=True)
def _three(lines: Array, which: Any, k: int) -> Any:
    width = lines.shape[1]
    return (
        load(lines, which[0] * width + k),
        load(lines, which[1] * width + k),
        load(lines, which[2] * width + k),
    )


@compiled(_nrt=False, forceinline=True)
def _added(sums: Any, x: Any, rows: Any) -> Any:
    return (
        add_pair_products(sums[0], x, rows[0]),
        add_pair_products(sums[1], x, rows[1]),
        add_pair_products(sums[2], x, rows[2]),
    )


@compiled(_nrt=False, forceinline=True)
def _put(block: Array, point: int, rows: Any, sums: Any, scale: np.float32) -> None:
    for k in range(3):
        block[np.uintp(point), np.uintp(rows[k])] = scale * total(as_floats(sums[k]))
