"""Many short texts as UTF-8 bytes and offsets, which ranks can send without Python objects.

Their order is by length and then alphabetical, which puts whole numbers in numeric order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import offsets
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import GOLDEN, mixed
from lowrank_io.runtime.runs import take_runs

WIDEST_ARRAY = 64  # bytes; numpy pads all texts to the longest, so longer ones become objects
SAMPLED, SAMPLED_PER_RANK = 2048, 32  # texts from which the ranks' ranges are chosen


@dataclass
class Texts:
    """Methods are local, unless they take a `comm`."""

    data: Array
    starts: Array

    @classmethod
    def of(cls, strings: Iterable[str]) -> Texts:
        encoded = [string.encode(errors="surrogateescape") for string in strings]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(bytearray().join(encoded), np.uint8), offsets(lengths))

    @classmethod
    def of_padded(cls, array: Array) -> Texts:
        """Take a numpy array of bytes."""
        lengths, cells = np.strings.str_len(array), _cells(array)
        return cls(cells[np.arange(array.itemsize) < lengths[:, None]], offsets(lengths))

    @classmethod
    def of_integers(cls, integers: Array) -> Texts:
        negative = integers < 0
        sizes = integers.astype(np.uint64)
        return cls(*_decimals(np.where(negative, -sizes, sizes), negative))

    @classmethod
    def joined(cls, parts: Sequence[Texts]) -> Texts:
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.data for part in parts]), offsets(lengths))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Array:
        """In bytes."""
        return np.diff(self.starts)

    @property
    def arrays(self) -> tuple[Array, Array]:
        return self.data, self.starts

    def take(self, rows: Array) -> Texts:
        """A negative row is the empty text."""
        return Texts(*take_runs(*self.arrays, rows.astype(np.int64, copy=False)))

    def item(self, row: int) -> str:
        return self.take(np.array([row])).tolist()[0]

    def replaced(self, rows: Array, others: Texts) -> Texts:
        sources = np.arange(len(self))
        sources[rows] = len(self) + np.arange(len(others))
        return Texts.joined([self, others]).take(sources) if len(others) else self

    def tolist(self) -> list[str]:
        data, ends = self.data.tobytes(), pairwise(self.starts.tolist())
        return [data[start:stop].decode(errors="surrogateescape") for start, stop in ends]

    def padded(self) -> Array:
        """Return a numpy array of bytes."""
        lengths = self.lengths
        array = np.zeros(len(self), f"S{lengths.max(initial=1)}")
        _cells(array)[np.arange(array.itemsize) < lengths[:, None]] = self.data
        return array

    def array(self) -> Array:
        """Return a numpy array of str."""
        wide = self.lengths.max(initial=0) > WIDEST_ARRAY
        if wide or self.data.max(initial=0) > 127:
            return np.array(self.tolist(), object if wide else str)
        cells = _cells(self.padded())
        return cells.astype(np.uint32).view(f"U{cells.shape[1]}").ravel()

    def made_of(self, letters: bytes) -> Array:
        """Flag the texts that have no other byte."""
        allowed = np.zeros(256, bool)
        allowed[list(letters)] = True
        return _made_of(self.arrays, allowed)

    def hashes(self) -> Array:
        return _hashes(self.arrays)

    def order(self) -> Array:
        """Sort distinct texts, by four more bytes at a time for as long as some are tied."""
        order, tied = np.arange(len(self)), np.arange(len(self))
        groups, skip = _characters(self.arrays), 0
        longest = self.lengths.max(initial=0)
        while len(tied) and skip < longest:
            rows = order[tied]
            keys = groups << 32 | _words(self.arrays, rows, skip)
            rising = keys.argsort()
            order[tied], keys, skip = rows[rising], keys[rising], skip + 4
            first = np.append(True, keys[1:] != keys[:-1])
            still = ~(first & np.append(first[1:], True))
            tied, groups = tied[still], first.cumsum()[still]
        return order

    def ranges(self, comm: Comm) -> Array:
        """Give each text a rank, so that the ranks get even and consecutive parts of the order."""
        if comm.size == 1:
            return np.zeros(len(self), np.uint8)
        stride = 1 + comm.sum(len(self)) // max(SAMPLED, SAMPLED_PER_RANK * comm.size)
        sample = self.take(np.arange(comm.rank % stride, len(self), stride)).gathered(comm)
        sample = sample.take(Index(sample).distinct)
        cuts = np.arange(1, comm.size) * len(sample) // comm.size
        ends = sample.take(np.append(sample.order(), -1)[cuts])
        return _places(self.arrays, _characters(self.arrays), ends.arrays, _characters(ends.arrays))

    def exchanged(self, comm: Comm, counts: Array) -> Texts:
        """Send runs of texts as `Comm.exchange` does."""
        if comm.size == 1:
            return self
        lengths, _ = comm.exchange(self.lengths.astype(np.int32), counts)
        data, _ = comm.exchange(self.data, np.diff(self.starts[offsets(counts)]))
        return Texts(data, offsets(lengths))

    def gathered(self, comm: Comm) -> Texts:
        """Give every rank all ranks' texts."""
        return Texts(comm.concatenate(self.data), offsets(comm.concatenate(self.lengths)))


class Index:
    """A hash table of texts. Of equal ones it holds the first. Local."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._slots = np.full(2 ** (2 * len(texts)).bit_length(), -1, np.int32)
        self.firsts = _probe(texts.arrays, self._slots, texts.arrays, True)

    @property
    def distinct(self) -> Array:
        """The rows that repeat no earlier one."""
        return np.flatnonzero(self.firsts == np.arange(len(self.firsts)))

    def rows_of(self, asked: Texts) -> Array:
        """An absent text gets −1."""
        return _probe(self._texts.arrays, self._slots, asked.arrays, False)


def _cells(array: Array) -> Array:
    return array.view(np.uint8).reshape(len(array), array.itemsize)


@compiled()
def _decimals(sizes: Array, negative: Array) -> tuple[Array, Array]:
    starts, ten = np.zeros(len(sizes) + 1, np.int64), np.uint64(10)
    for n, size in enumerate(sizes):
        digits = 1
        while size >= ten:
            size, digits = size // ten, digits + 1
        starts[n + 1] = starts[n] + negative[n] + digits
    data = np.full(starts[-1], ord("-"), np.uint8)
    for n, size in enumerate(sizes):
        for at in range(starts[n + 1] - 1, starts[n] + negative[n] - 1, -1):
            data[at], size = ord("0") + np.uint8(size % ten), size // ten
    return data, starts


@compiled()
def _made_of(texts: Any, allowed: Array) -> Array:
    data, starts = texts
    flags = np.ones(len(starts) - 1, np.bool_)
    for row in range(len(flags)):
        for at in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            flags[row] &= allowed[data[at]]
    return flags


@compiled()
def _characters(texts: Any) -> Array:
    data, starts = texts
    counts = np.zeros(len(starts) - 1, np.int64)
    for row in range(len(counts)):
        for at in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            counts[row] += data[at] & 0xC0 != 0x80
    return counts


@compiled()
def _words(texts: Any, rows: Array, skip: int) -> Array:
    """Return four bytes of each text as a number that sorts as they do."""
    data, starts = texts
    words = np.zeros(len(rows), np.int64)
    for n, row in enumerate(rows):
        for at in range(starts[row] + skip, starts[row] + skip + 4):
            words[n] = words[n] << 8 | (data[at] if at < starts[row + 1] else 0)
    return words


@compiled(_nrt=False, forceinline=True)
def _difference(texts: Any, row: int, others: Any, other: int) -> Any:
    """Negative if the first text comes before the second alphabetically, and zero if equal."""
    (data, starts), (other_data, other_starts) = texts, others
    size, other_size = starts[row + 1] - starts[row], other_starts[other + 1] - other_starts[other]
    for k in range(min(size, other_size)):
        a, b = data[np.uintp(starts[row] + k)], other_data[np.uintp(other_starts[other] + k)]
        if a != b:
            return np.int64(a) - np.int64(b)
    return size - other_size


@compiled()
def _places(texts: Any, sizes: Array, ends: Any, end_sizes: Array) -> Array:
    """Count the sorted `ends` that each text is not before."""
    places = np.empty(len(sizes), np.int32)
    for row in range(len(sizes)):
        low, high = 0, len(end_sizes)
        while low < high:
            middle = (low + high) // 2
            before = (sizes[row] - end_sizes[middle] or _difference(texts, row, ends, middle)) < 0
            low, high = (low, middle) if before else (middle + 1, high)
        places[row] = low
    return places


@compiled()
def _hashes(texts: Any) -> Array:
    data, starts = texts
    hashes = np.empty(len(starts) - 1, np.uint64)
    for row in range(len(hashes)):
        bits = GOLDEN
        for at in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            bits = (bits ^ np.uint64(data[at])) * GOLDEN
        hashes[row] = mixed(bits ^ bits >> np.uint64(32), GOLDEN)
    return hashes


@compiled()
def _probe(texts: Any, slots: Array, asked: Any, insert: bool) -> Array:
    hashes, mask = _hashes(asked), np.uint64(len(slots) - 1)
    rows = np.empty(len(hashes), np.int32)
    for n in range(len(rows)):
        slot = hashes[n] & mask
        while slots[slot] >= 0 and _difference(texts, slots[slot], asked, n):
            slot = (slot + np.uint64(1)) & mask
        if insert and slots[slot] < 0:
            slots[slot] = n
        rows[n] = slots[slot]
    return rows
