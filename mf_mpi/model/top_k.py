"""The largest scores of a user: for many users a tile at a time, and for one in a single scan.

While it is made, a list is a heap of keys with the worst on top. A key is an integer that sorts as
the score does, and among equal scores puts the lower column first.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import REORDER, compiled
from lowrank_io.runtime.simd import largest, maximum, of_width
from lowrank_io.runtime.threads import Threads

# A tile of scores is scanned while it is still in the second cache.
TILE_ROWS, TILE_COLUMNS = 192, 1024
PASSING_TILES = 32  # of columns, that a rank holds at a time
# Scores are compared with a list's last in groups, as one vector; few groups hold a better one.
GROUP = 32
load, _ = of_width(GROUP)
EMPTY = -0x7F800001 << 32  # the key of −∞ in column −1
# Covers the rounding of a float32 dot product, as a share of the two lengths' product.
ROUNDING = 1e-4


@dataclass
class Top:
    """One list a row, best first, ties to the lower column. A short list ends in column −1."""

    columns: Array
    scores: Array

    @classmethod
    def empty(cls, rows: int, length: int) -> Top:
        shape = rows, length
        return cls(np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32))

    def fill(self, rows: slice, heaps: Array) -> None:
        heaps.sort()
        _unpack(heaps, self.columns[rows], self.scores[rows])


@dataclass
class Seen:
    """Row r has had columns[starts[r] : stops[r]]. They are barred, unless they get a bonus."""

    starts: Array
    stops: Array
    columns: Array
    bonus: Array | None = None  # for each of `columns`

    @classmethod
    def nothing(cls, rows: int) -> Seen:
        return cls(np.zeros(rows, np.int64), np.zeros(rows, np.int64), np.empty(0, np.int32))

    def offer(self, rows: slice, tile: Array, first_column: int, heaps: Array) -> None:
        """Enter some rows' scores for consecutive columns. The tile is overwritten."""
        spans = self.starts[rows], self.stops[rows]
        scores = np.ascontiguousarray(tile, np.float32)
        _offer(scores, first_column, *spans, self.columns, self.bonus, heaps)


@dataclass
class Linked:
    """Row r gains the row of `links` of each of columns[starts[r] : stops[r]], times its weight."""

    starts: Array
    stops: Array
    columns: Array
    weights: Array
    links: Top  # each row in the order of its columns

    def add(self, rows: slice, tile: Array, first_column: int) -> None:
        own = self.starts[rows], self.stops[rows], self.columns, self.weights
        _add_links(tile, first_column, *own, self.links.columns, self.links.scores)


def empty_heaps(rows: int, length: int) -> Array:
    return np.full((rows, length), EMPTY, np.int64)


def top_of_product(
    threads: Threads, left: Array, right: Array, bias: Array, seen: Seen, length: int,
    linked: Linked | None = None, comm: Comm | None = None,
) -> Top:  # fmt: skip
    """List the best of left · rightᵀ + bias, where a column whose bias is −∞ is never listed.

    With a `comm`, over which `right` is spread evenly, its rows pass by every rank. Collective.
    """
    comm, top, heaps = comm or Comm(), Top.empty(len(left), length), empty_heaps(len(left), length)

    def work(passing: Array, first: int, rows: slice) -> None:
        count = rows.stop - rows.start
        memory = np.empty(count * TILE_COLUMNS, np.float32)
        padded = np.ones((count, passing.shape[1]), np.float32)
        padded[:, :-1] = left[rows]
        with np.errstate(invalid="ignore"):  # BLAS multiplies its zero padding by −∞
            for part in tiles(len(passing), TILE_COLUMNS):
                tile = memory[: count * (part.stop - part.start)].reshape(count, -1)
                np.matmul(padded, passing[part].T, out=tile)
                if linked:
                    linked.add(rows, tile, first + part.start)
                seen.offer(rows, tile, first + part.start, heaps[rows])
        if first + len(passing) == len(bias):
            top.fill(rows, heaps[rows])

    own = comm.block(len(bias)).start
    for part in tiles(len(bias), PASSING_TILES * TILE_COLUMNS):
        mine = right[max(0, part.start - own) : max(0, part.stop - own)]
        passing = np.column_stack([comm.concatenate(mine), bias[part]])
        threads.map(partial(work, passing, part.start), tiles(len(left), TILE_ROWS))
    return top


def top_of_rows(starts: Array, columns: Array, scores: Array, length: int) -> Top:
    """List the largest entries above 0 of sparse rows, whose columns may be in any order."""
    top, heaps = Top.empty(len(starts) - 1, length), empty_heaps(len(starts) - 1, length)
    _offer_sparse(starts.astype(np.int64), columns.astype(np.int32), scores, heaps)
    top.fill(slice(None), heaps)
    return top


class Scanner:
    """Lists for one vector at a time. A scan's cost is the memory that it reads, so it reads a copy
    in bytes, and scores exactly only the rows that the copy's error leaves in doubt.
    """

    def __init__(self, rows: Array) -> None:
        self._rows = np.ascontiguousarray(rows, np.float32)
        self._rounded = _round_rows(self._rows)

    def top(self, vector: Array, bias: Array, length: int) -> tuple[Array, Array]:
        """Return the columns and scores of the best of rows · vector + bias. Changes nothing."""
        return _scan(vector, self._rows, *self._rounded, bias, length)


@compiled()
def _push(heap: Array, score: np.float32, column: int | np.int64) -> np.float32:
    """Replace the worst entry by a better, and return the score of the one that is now worst."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))  # −0 becomes 0
    key = (bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | (0xFFFFFFFF - np.int64(column))
    if key < heap[0]:
        return _score(heap[0])
    place, child, last = 0, 1, len(heap) - 1
    while child <= last:
        child += heap[np.uint64(min(child + 1, last))] < heap[np.uint64(child)]
        if heap[np.uint64(child)] >= key:
            break
        heap[np.uint64(place)] = heap[np.uint64(child)]
        place, child = child, 2 * child + 1
    heap[np.uint64(place)] = key
    return _score(heap[0])


@compiled()
def _score(key: int) -> np.float32:
    bits = key >> 32
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@compiled()
def _unpack(keys: Array, columns: Array, scores: Array) -> None:
    """The keys rise."""
    for row in range(len(keys)):
        for place in range(keys.shape[1]):
            key = keys[row, keys.shape[1] - 1 - place]
            columns[row, place], scores[row, place] = np.int32(~key), _score(key)


@compiled(_nrt=False)
def _offer(
    tile: Array, first: int, starts: Array, stops: Array, seen: Array, bonus: Array | None,
    heaps: Array,
) -> None:  # fmt: skip
    width = tile.shape[1]
    for row in range(len(tile)):
        offered, heap = tile[row], heaps[row]
        for n in range(np.uint64(starts[row]), np.uint64(stops[row])):
            if np.uint64(seen[n] - first) < np.uint64(width):
                offered[seen[n] - first] += -np.inf if bonus is None else bonus[n]
        bar = _score(heap[0])
        for start in range(0, width, GROUP):
            if start + GROUP <= width and largest(maximum(bar, load(offered, start))) == bar:
                continue
            for column in range(np.uint64(start), np.uint64(min(start + GROUP, width))):
                if offered[column] > bar:
                    bar = _push(heap, offered[column], first + np.int64(column))


@compiled(_nrt=False)
def _offer_sparse(starts: Array, columns: Array, scores: Array, heaps: Array) -> None:
    for row in range(len(heaps)):
        for n in range(starts[row], starts[row + 1]):
            if scores[n] > 0:
                _push(heaps[row], scores[n], np.int64(columns[n]))


@compiled(_nrt=False)
def _add_links(
    tile: Array, first: int, starts: Array, stops: Array, own: Array, weights: Array,
    targets: Array, strengths: Array,
) -> None:  # fmt: skip
    """Each row of `targets` rises."""
    for row in range(len(tile)):
        for n in range(starts[row], stops[row]):
            linked, stop = targets[own[n]], first + tile.shape[1]
            link = np.searchsorted(linked, first)
            while link < len(linked) and linked[link] < stop:
                tile[row, linked[link] - first] += weights[n] * strengths[own[n], link]
                link += 1


@compiled(fastmath=REORDER)
def _round_rows(rows: Array) -> tuple[Array, Array, Array]:
    """Return the rows as multiples of a step each, the steps, and the lengths of the errors."""
    rounded = np.zeros(rows.shape, np.int8)
    steps, errors = np.zeros(len(rows), np.float32), np.zeros(len(rows), np.float32)
    for row in range(len(rows)):
        highest = squares = missed = 0.0
        for value in rows[row]:
            highest, squares = max(highest, abs(value)), squares + np.float64(value) ** 2
        steps[row] = highest / 127
        for k in range(rows.shape[1]):
            rounded[row, k] = np.rint(rows[row, k] / steps[row]) if steps[row] else 0
            missed += (rows[row, k] - np.float64(steps[row]) * rounded[row, k]) ** 2
        errors[row] = np.sqrt(missed) + ROUNDING * np.sqrt(squares)
    return rounded, steps, errors


@compiled(fastmath=REORDER)
def _scan(
    vector: Array, rows: Array, rounded: Array, steps: Array, errors: Array, bias: Array,
    length: int,
) -> tuple[Array, Array]:  # fmt: skip
    heaps, bar = np.full((1, length), EMPTY, np.int64), np.float32(-np.inf)
    heap, size = heaps[0], np.float32(np.sqrt(np.sum(vector.astype(np.float64) ** 2)))
    for row in range(len(rows)):
        if bias[row] == -np.inf:
            continue
        rough = np.float32(0)
        for k in range(len(vector)):
            rough += vector[k] * np.float32(rounded[row, k])
        if rough * steps[row] + size * errors[row] + bias[row] >= bar:
            score = np.float32(0)
            for k in range(len(vector)):
                score += vector[k] * rows[row, k]
            if score + bias[row] > bar:
                bar = _push(heap, score + bias[row], row)
    heap.sort()
    columns, scores = np.empty((1, length), np.int32), np.empty((1, length), np.float32)
    _unpack(heaps, columns, scores)
    listed = np.sum(columns >= 0)
    return columns[0, :listed], scores[0, :listed]
