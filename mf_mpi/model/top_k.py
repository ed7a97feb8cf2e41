"""The largest entries in each row of a matrix that is only ever held a tile at a time."""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.threads import Threads

# A tile of scores is scanned while it is still in the second cache.
TILE_ROWS, TILE_COLUMNS = 192, 1024
# Scores are compared with a list's last in groups, which vectorises; few groups hold a better one.
GROUP = 64


@dataclass
class Top:
    """One list a row, best first, ties to the lower column. A short list ends in column −1."""

    columns: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, length: int) -> "Top":
        shape = rows, length
        return cls(np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32))

    def offer(self, rows: slice, tile: Array, first_column: int, barred: "Barred") -> None:
        """Enter some rows' scores for consecutive columns. The tile is overwritten."""
        spans = barred.starts[rows], barred.stops[rows]
        _offer(tile, first_column, *spans, barred.columns, self.columns[rows], self.scores[rows])


@dataclass
class Barred:
    """Row r may not list columns[starts[r] : stops[r]]."""

    starts: Array
    stops: Array
    columns: Array


def top_of_product(
    threads: Threads, left: Array, right: Array, bias: Array, barred: Barred, length: int
) -> Top:
    """List the best of left · rightᵀ + bias, where a column whose bias is −∞ is never listed."""
    top = Top.empty(len(left), length)
    right = np.column_stack([right, bias])
    panels = [(part.start, right[part].T.copy()) for part in tiles(len(right), TILE_COLUMNS)]

    def work(part: slice) -> None:
        memory = np.empty(TILE_ROWS * TILE_COLUMNS, np.float32)
        padded = np.ones((TILE_ROWS, right.shape[1]), np.float32)
        for start in range(part.start, part.stop, TILE_ROWS):
            rows = slice(start, min(start + TILE_ROWS, part.stop))
            count = rows.stop - start
            padded[:count, :-1] = left[rows]
            for first, panel in panels:
                tile = memory[: count * panel.shape[1]].reshape(count, -1)
                with np.errstate(invalid="ignore"):  # BLAS multiplies its zero padding by −∞
                    top.offer(rows, np.matmul(padded[:count], panel, out=tile), first, barred)

    threads.split(work, len(left), TILE_ROWS)
    return top


@compiled()
def _offer(
    tile: Array, first: int, starts: Array, stops: Array, barred: Array, columns: Array,
    scores: Array,
) -> None:  # fmt: skip
    width, last = tile.shape[1], scores.shape[1] - 1
    for row in range(len(tile)):
        offered, best, listed = tile[row], scores[row], columns[row]
        for n in range(np.uint64(starts[row]), np.uint64(stops[row])):
            if np.uint64(barred[n] - first) < np.uint64(width):
                offered[barred[n] - first] = -np.inf
        for start in range(0, width, GROUP):
            if start + GROUP <= width:
                bar, better = best[last], False
                for k in range(GROUP):
                    better |= offered[np.uint64(start + k)] > bar
                if not better:
                    continue
            for column in range(np.uint64(start), np.uint64(min(start + GROUP, width))):
                if offered[column] > best[last]:
                    place = last
                    while place and best[place - 1] < offered[column]:
                        best[place], listed[place] = best[place - 1], listed[place - 1]
                        place -= 1
                    best[place], listed[place] = offered[column], first + np.int64(column)
