"""The kernel between this rank's rows and any points, a cache-sized tile at a time.

Methods are local unless they take a `comm`.

The products come from whichever route is fastest for the rows:

    narrow rows, dense or sparse    the panel loop alone
    wide dense rows                 BLAS
    the same, of whole numbers      16-bit integers
    wide sparse rows                the panel loop, with an inverted index for rare columns
    points far from the centre      differences, since their products would cancel
    a linear kernel's product       X (Xᵀβ)
    a precomputed kernel            its table
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from psvm_mpi.kernel import lattice, linear, locality
from psvm_mpi.kernel.definitions import FAR, Kernel
from psvm_mpi.kernel.inverted import PANEL_COLUMNS, InvertedIndex
from psvm_mpi.kernel.loops import (
    LANES,
    LAPLACIAN,
    MOST_LANES,
    RUN_POINTS,
    by_differences,
    fill_upper_triangle,
    panel_loop,
    scatter_products,
)
from psvm_mpi.kernel.precomputed import Precomputed
from psvm_mpi.kernel.rows import Rows

# Dense rows this wide go through BLAS, once their panel overflows the first-level cache.
BLAS_FROM_COLUMNS, PANEL_BYTES = 128, 2**15
TILE_ROWS, TILE_POINTS, STRIP_POINTS = 2048, 512, 192
PANEL_POINT_BYTES = 2**18  # points that one call reads for each panel; they stay in cache
THREAD_FROM_VALUES = 2**18  # fewer kernel values are not worth waking a thread for
# So many products have left the cache, and come back fastest a few lines at a time.
STREAMS, STREAMED_FROM = 8, 2**21
WORK_OF_EXP, WORK_OF_INDEX = 12, 100
NO_SUMS, NO_POINTS = np.empty(0), np.empty(0, np.intp)
ALL_NEAR, RUN_ROWS = np.empty((0, 0), bool), 64


def padded(rows: int, lanes: int = LANES) -> int:
    """Whole panels, and an odd number of them: a power of two would crowd a few cache sets."""
    return (-(-rows // lanes) | 1) * lanes


def _points_at_once(points: Rows) -> int:
    """Equal batches of whole runs, which the panel loop finds in its cache."""
    batches = 1 + points.nbytes // PANEL_POINT_BYTES
    return RUN_POINTS * (1 + len(points) // (batches * RUN_POINTS))


class KernelMatrix:
    def __init__(self, kernel: Kernel, rows: Rows, threads: Threads) -> None:
        self.kernel, self.rows, self.threads = kernel, rows, threads
        self._kind, self._power = kernel.kind, kernel.power
        self._nothing = np.empty(0, rows.dtype)
        wide = rows.width >= max(BLAS_FROM_COLUMNS, PANEL_BYTES / (LANES * rows.dtype.itemsize))
        self.by_blas = rows.dense and wide and self._kind != LAPLACIAN
        self._has_far_rows = kernel.by_distance and rows.offsets.min(initial=0) < -FAR
        self._by_index = not rows.dense and rows.width > PANEL_COLUMNS
        self._two_passes = self.by_blas or self._by_index

    @property
    def can_mirror(self) -> bool:
        """The loop's idle lanes are given no weight, so their values must be finite."""
        return self.kernel.by_distance and not self._has_far_rows

    def __len__(self) -> int:
        return len(self.rows)

    def on(self, rows: Rows) -> KernelMatrix:
        """Return the same kernel on other rows."""
        return KernelMatrix(self.kernel, rows, self.threads)

    def tile(self, points: Rows) -> Callable[[slice], Array]:
        """Return a function from a slice of the rows to its points × rows kernel values."""
        panel_points = self._panel_part(points)
        self._index()

        def values(part: slice) -> Array:
            block = np.empty((len(points), padded(part.stop - part.start)), self.rows.dtype)
            self._evaluate(points, panel_points, part, block, self._nothing, NO_SUMS)
            return block[:, : part.stop - part.start]

        return values

    def values(self, points: Rows, out: Array | None = None) -> Array:
        """Return the whole points × rows matrix, padded; finite to the end of the last panel."""
        block = np.empty((len(points), padded(len(self))), self.rows.dtype) if out is None else out

        def fill(part: slice) -> None:
            own, lines, rows = points[part], block[part], slice(0, len(self))
            for batch in tiles(len(own), len(own) if self._two_passes else _points_at_once(own)):
                some = own[batch]
                self._evaluate(some, self._panel_part(some), rows, lines[batch], self._nothing)

        if len(points) and len(self):
            self._index()
            self.threads.split(fill, len(points), THREAD_FROM_VALUES // len(self))
        return block

    def square(self, comm: Comm, room: Array | None = None) -> Array:
        """Return `values(rows)`, from its lower triangle, on rank 0. It lies in `room`, if given.

        All ranks of `comm` have the same rows, and share the work. Collective.
        """
        size, stride = len(self), padded(len(self), MOST_LANES)  # ranks may differ in processor
        if isinstance(self.kernel, Precomputed):  # each rank knows its own rows' values
            return comm.sum(self.values(self.rows))
        if room is None:
            room = np.empty(size * stride, self.rows.dtype)
        K = room[: size * stride].reshape(size, stride)
        cuts = [int(size * math.sqrt(rank / comm.size)) for rank in range(comm.size + 1)]
        first, stop = cuts[comm.rank : comm.rank + 2]

        def fill(tile: slice) -> None:
            own = slice(first + tile.start, first + tile.stop)
            points, part = self.rows[own], slice(0, min(size, -(-own.stop // RUN_ROWS) * RUN_ROWS))
            run_ends = RUN_POINTS + np.arange(own.start, own.stop, RUN_POINTS)
            near = run_ends[:, None] > np.arange(0, part.stop, RUN_ROWS)
            given = part, K[own], self._nothing, NO_SUMS, near
            self._evaluate(points, self._panel_part(points), *given)

        self._index()
        in_strips = self.threads.count > 1 or self._two_passes
        strips = list(tiles(stop - first, STRIP_POINTS if in_strips else 1 + size))
        self.threads.map(fill, strips[::-1])  # the longest first
        if comm.rank:
            comm.transfer([(0, K[first:stop])], [])()
            return K[:0]
        shares = [(rank, K[cuts[rank] : cuts[rank + 1]]) for rank in range(1, comm.size)]
        comm.transfer([], shares)()
        fill_upper_triangle(K)
        return K

    def work(self, comm: Comm) -> float:
        """Return the time of one kernel value, in dense multiplications. Collective."""
        values, rows = comm.sum(np.array([len(self.rows.values), len(self)]))
        slower = (1 if self.rows.dense else 1.5) * (3 if self._kind == LAPLACIAN else 1)
        return WORK_OF_EXP + slower * values / max(1, rows) + WORK_OF_INDEX * self._by_index

    def add_product(
        self, points: Rows, weights: Array, sums: Array, negligible: float = 0.0,
        mirror: tuple[Array, Array] | None = None,
    ) -> None:  # fmt: skip
        """Add Σⱼ weights[j] · k(points[j], row) to each row's entry of the float64 `sums`.

        Tiles whose values are all `negligible` are skipped, which needs rows and points in order.
        A `mirror` has weights for the rows and sums for the points, and gets the reverse product.
        """
        if not len(points) or not len(self):
            return
        if self.kernel.name == "linear":
            w = linear.transposed_times(self.threads, points, weights)
            return linear.add_times(self.threads, self.rows, w, sums)
        weights = weights.astype(self.rows.dtype)
        two_passes = self._two_passes
        size = TILE_POINTS if two_passes or mirror else _points_at_once(points)
        batches = list(tiles(len(points), size))
        parts = [points[batch] for batch in batches]
        panel_parts = [self._panel_part(some) for some in parts]
        row_weights = mirror[0].astype(self.rows.dtype) if mirror else self._nothing
        self._index()
        boxes = self._boxes if negligible and not two_passes else None

        def near(some: Rows) -> Array:
            taxicab, runs = self._kind == LAPLACIAN, locality.boxes(some, RUN_POINTS)
            return locality.near_runs(boxes, runs, taxicab, -math.log2(negligible))

        nears = self.threads.map(near, parts) if boxes else None

        def add(own: slice) -> Array:
            count, back = own.stop - own.start, np.zeros(len(points) if mirror else 0)
            step = TILE_ROWS if two_passes or mirror else max(1, count)
            buffer = np.empty(size * padded(TILE_ROWS) * two_passes, self.rows.dtype)
            for tile in tiles(count, step):
                part = slice(own.start + tile.start, own.start + tile.stop)
                stride = padded(tile.stop - tile.start) * two_passes
                for k, (batch, some) in enumerate(zip(batches, parts, strict=True)):
                    block = buffer[: len(some) * stride].reshape(len(some), stride)
                    given = some, panel_parts[k], part, block, weights[batch], sums
                    if mirror:
                        lanes = np.zeros(len(some) * LANES, self.rows.dtype)
                        self._evaluate(*given, mirror=(row_weights, lanes))
                        back[batch] += lanes.reshape(-1, LANES) @ np.ones(LANES)
                    else:
                        self._evaluate(*given, nears[k] if nears else ALL_NEAR)
            return back

        if nears:  # the work is uneven, so threads take small parts in turn
            turns = 8 * self.threads.count - 7
            self.threads.map(
                add, tiles(len(self), RUN_ROWS * (1 + len(self) // (turns * RUN_ROWS)))
            )
            return
        backs = self.threads.split(add, len(self), THREAD_FROM_VALUES // len(points))
        if mirror:
            mirror[1][:] += sum(backs)

    @functools.cached_property
    def _boxes(self) -> locality.Boxes:
        return locality.boxes(self.rows, RUN_ROWS)

    def _evaluate(
        self,
        points: Rows,
        panel_points: Rows,
        part: slice,
        block: Array,
        weights: Array,
        sums: Array = NO_SUMS,
        near: Array = ALL_NEAR,
        mirror: tuple[Array, Array] | None = None,
    ) -> None:
        if isinstance(self.kernel, Precomputed):
            return self.kernel.evaluate(points, self.rows[part], block, weights, sums[part])
        far = np.flatnonzero(points.offsets < -FAR) if self._has_far_rows else NO_POINTS
        if len(far):
            rows = self.rows[part]
            exact = by_differences(self._kind, rows.arrays, points.take(far).arrays, rows.width)
            if len(weights):
                sums[part] += weights[far] @ exact
                weights = np.where(points.offsets < -FAR, 0, weights)
        if self.by_blas:
            count = part.stop - part.start
            if self._packed and (whole := lattice.packed(points, self.step)):
                lattice.multiply(whole, self._packed, part, block)
            else:
                with np.errstate(over="ignore", invalid="ignore"):  # the loop makes those values 0
                    np.matmul(points.matrix(), self.rows.matrix()[part].T, out=block[:, :count])
            block[:, count:] = 0
        elif self._by_index:
            by_column = self._inverted.by_column
            scatter_products(self._kind, by_column, points.arrays, part.start, part.stop, block)
        strips = [(panel_points, block)]
        if self.by_blas and not len(weights) and not len(near) and block.size > STREAMED_FROM:
            strips = [(panel_points[some], block[some]) for some in tiles(len(points), STREAMS)]
        for some, lines in strips:
            panel_loop(self._kind, points.dense)(
                self._power, self._panel_rows.arrays, some.arrays, some.width, part.start,
                part.stop, lines.reshape(-1), self._two_passes, weights, sums,
                near, RUN_ROWS, mirror,
            )  # fmt: skip
        if len(far) and not len(weights):
            block[far, : len(rows)] = exact

    def _panel_part(self, rows: Rows) -> Rows:
        """Keep the columns that the panel loop handles."""
        if self.by_blas:
            return Rows(self._nothing, rows.columns, rows.starts, rows.offsets, 0)
        return self._inverted.frequent_part(rows) if self._by_index else rows

    def _index(self) -> None:
        """Build what the loops read, once, before the threads start."""
        _ = self._panel_rows, self._packed

    @functools.cached_property
    def _panel_rows(self) -> Rows:
        return self._panel_part(self.rows)

    @functools.cached_property
    def _inverted(self) -> InvertedIndex:
        return InvertedIndex(self.rows)

    @functools.cached_property
    def _packed(self) -> lattice.Packed | None:
        return lattice.packed(self.rows, self.step)

    @functools.cached_property
    def step(self) -> float:
        """What the rows' values seem to be whole multiples of, if that is of use; else 0."""
        return lattice.step_of(self.rows.values) if self.by_blas and lattice.PAYS else 0.0
