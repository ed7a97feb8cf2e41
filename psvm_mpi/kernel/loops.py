"""The compiled loop that evaluates kernels.

Rows are transposed, LANES at a time, into a panel that stays in the first-level cache. For each
point, the panel's products, the kernel function and the weighted sum then stay in registers, and
a zero in a sparse point costs nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import CPU_FEATURES, compiled
from lowrank_io.runtime.simd import TILE, absolute, exp2, maximum, of_width, store, transpose_tile

# Four registers of float32: enough independent work, and no spills.
MOST_LANES = 64
LANES = MOST_LANES if "+avx512f" in CPU_FEATURES else 32
# Points are skipped in runs, and a run's terms are added in the kernel's own precision before their
# sum moves to float64.
RUN_POINTS = 32
GAUSSIAN, LAPLACIAN, POLYNOMIAL, SIGMOID = range(4)
load, splat = of_width(LANES)


@compiled(inline="always")
def _add_product(kind: int, total: Any, a: Any, b: float) -> Any:
    if kind == LAPLACIAN:
        return total + (absolute(a) + abs(b) - absolute(a - b))
    return total + a * b


@compiled(inline="always")
def _finish(kind: int, degree: int, x: Any, zero: Any) -> Any:
    if kind == SIGMOID:  # one of the two is 1
        rising, falling = exp2(zero - maximum(zero, zero - x)), exp2(zero - maximum(zero, x))
        return (rising - falling) / (rising + falling)
    if kind != POLYNOMIAL:
        return exp2(x)
    power = x
    for _ in range(degree - 1):
        power = power * x
    return power


@functools.cache
def panel_loop(kind: int, dense: bool) -> Callable[..., None]:
    """Return the loop for one kind and form of rows. Testing them as it runs halves its speed."""

    @compiled()
    def evaluate(
        degree: int,
        rows: tuple[Array, Array, Array, Array],
        points: tuple[Array, Array, Array, Array],
        width: int,
        first: int,
        last: int,
        block: Array,
        add_block: bool,
        weights: Array,
        sums: Array,
        near: Array,
        run_rows: int,
        mirror: tuple[Array, Array] | None,
    ) -> None:
        """Evaluate the kernel between rows[first:last] and all points, over `width` columns.

        Both are (values, columns, starts, offsets), as in `Rows`. `block` is flat, a run for each
        point, padded to whole panels; with `add_block` it brings the products of other columns.
        With no `weights` the values go into `block`; else their weighted sum is added to `sums`.
        Unless it is empty, `near` says which runs of points count for each run of `run_rows` rows.
        A `mirror` has weights for the rows, and LANES sums for each point that they are added to.
        """
        values, columns, starts, offsets = rows
        point_values, point_columns, point_starts, point_offsets = points
        stride = len(block) // max(1, len(point_offsets))
        buffer = np.zeros((width + 4) * LANES, values.dtype)
        aligned = buffer[(64 - np.intp(buffer.ctypes.data) % 64) // buffer.itemsize :]
        scratch, row_weights, panel = aligned[:LANES], aligned[LANES:], aligned[2 * LANES :]
        zero = splat(buffer[0])

        for top in range(first, last, LANES):
            count = min(LANES, last - top)
            if len(near) and not near[:, top // run_rows].any():
                continue
            for lane in range(count):
                row = top + lane
                scratch[lane] = offsets[row]
                if dense:
                    for k in range(width):
                        panel[np.uintp(k * LANES + lane)] = values[np.uintp(row * width + k)]
                else:
                    for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                        panel[np.uintp(columns[entry] * LANES + lane)] = values[entry]
            scratch[count:] = -np.inf if kind in (GAUSSIAN, LAPLACIAN) else 0  # idle lanes
            row_offsets, total = load(scratch, 0), zero
            if mirror is not None:
                row_weights[:count], row_weights[count:LANES] = mirror[0][top : top + count], 0

            # Two points at a time, so that neither waits for its own previous addition.
            following = 0
            while following < len(point_offsets):
                p, following = following, following + 2
                q = min(p + 1, len(point_offsets) - 1)
                if len(near) and p % RUN_POINTS == 0 and not near[p // RUN_POINTS, top // run_rows]:
                    following = p + RUN_POINTS
                    continue
                at_p, at_q = p * stride + top - first, q * stride + top - first
                x, y = row_offsets + point_offsets[p], row_offsets + point_offsets[q]
                if add_block:
                    x, y = x + load(block, at_p), y + load(block, at_q)
                if dense:
                    for column in range(width):
                        a = load(panel, column * LANES)
                        x = _add_product(kind, x, a, point_values[np.uintp(p * width + column)])
                        y = _add_product(kind, y, a, point_values[np.uintp(q * width + column)])
                else:
                    i, j = np.intp(point_starts[p]), np.intp(point_starts[q])
                    while i < point_starts[p + 1] or j < point_starts[q + 1]:
                        if i < point_starts[p + 1]:
                            a = load(panel, point_columns[np.uintp(i)] * LANES)
                            x = _add_product(kind, x, a, point_values[np.uintp(i)])
                        if j < point_starts[q + 1]:
                            a = load(panel, point_columns[np.uintp(j)] * LANES)
                            y = _add_product(kind, y, a, point_values[np.uintp(j)])
                        i, j = i + 1, j + 1
                x, y = _finish(kind, degree, x, zero), _finish(kind, degree, y, zero)

                if len(weights) == 0:
                    store(block, at_p, x)
                    store(block, at_q, y)
                    continue
                total = total + x * weights[p]
                if q > p:
                    total = total + y * weights[q]
                if mirror is not None:
                    back, own = mirror[1], load(row_weights, 0)
                    x, y = load(back, p * LANES) + x * own, load(back, q * LANES) + y * own
                    store(back, p * LANES, x)
                    store(back, q * LANES, y)
                if (q + 1) % RUN_POINTS == 0 or q + 1 == len(weights):
                    store(scratch, 0, total)
                    total = zero
                    for lane in range(count):
                        sums[np.uintp(top + lane)] += scratch[lane]

            if not dense:
                for row in range(top, top + count):
                    for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                        panel[np.uintp(columns[entry] * LANES + row - top)] = 0

    return evaluate


@compiled()
def fill_upper_triangle(K: Array) -> None:
    """Complete a symmetric matrix whose diagonal tiles, of RUN_POINTS a side, are whole."""
    size, stride, whole = len(K), K.shape[1], len(K) // TILE * TILE
    for top in range(RUN_POINTS, whole, RUN_POINTS):
        for left in range(0, top, TILE):
            for row in range(top, min(top + RUN_POINTS, whole), TILE):
                transpose_tile(K, row * stride + left, left * stride + row, stride)
    for row in range(whole, size):
        for column in range(row):
            K[column, row] = K[row, column]
    K[:, size:] = 0


@compiled()
def by_differences(kind: int, rows: Any, points: Any, width: int) -> Array:
    """Return the points × rows values of a distance kernel, slowly, but with nothing to cancel."""
    values, columns, starts, offsets = rows
    point_values, point_columns, point_starts, point_offsets = points
    block, dense = np.empty((len(point_offsets), len(offsets))), len(starts) == 0
    for p in range(len(point_offsets)):
        for row in range(len(offsets)):
            i, i_end, j, j_end = row * width, (row + 1) * width, p * width, (p + 1) * width
            if not dense:
                i, i_end = starts[row], starts[row + 1]
                j, j_end = point_starts[p], point_starts[p + 1]
            distance = 0.0
            while i < i_end or j < j_end:
                in_row = dense or j == j_end or (i < i_end and columns[i] <= point_columns[j])
                in_point = dense or i == i_end or (j < j_end and point_columns[j] <= columns[i])
                step = (values[i] if in_row else 0.0) - (point_values[j] if in_point else 0.0)
                distance += abs(step) if kind == LAPLACIAN else step * step / 2
                i, j = i + in_row, j + in_point
            block[p, row] = 2.0 ** -min(distance, 500.0)  # the floor of `exp2`
    return block


@compiled()
def scatter_products(
    kind: int,
    by_column: tuple[Array, Array, Array],
    points: tuple[Array, Array, Array, Array],
    first: int,
    last: int,
    block: Array,
) -> None:
    """Set block[point, row − first] to the products over rare columns, from an inverted index."""
    values, rows, starts = by_column
    point_values, point_columns, point_starts, _ = points
    block[:] = 0
    for point in range(len(block)):
        for entry in range(point_starts[point], point_starts[point + 1]):
            column, b = point_columns[entry], point_values[entry]
            match, end = starts[column], starts[column + 1]
            above = end
            while match < above:
                middle = (match + above) // 2
                match, above = (middle + 1, above) if rows[middle] < first else (match, middle)
            while match < end and rows[match] < last:
                a = values[match]
                product = abs(a) + abs(b) - abs(a - b) if kind == LAPLACIAN else a * b
                block[point, rows[match] - first] += product
                match += 1
