"""Numbers the short words of a column as its blocks are read, so that each is held once. Local."""

import functools
import threading
from collections.abc import Callable

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import GOLDEN
from lowrank_io.runtime.simd import prefetch

FIRST_WORDS, SLOTS_PER_WORD = 2**10, 4
AHEAD = 12  # words whose places are on their way from memory


class Vocabulary:
    """A word is a row of uint64: its bytes, padded with zeros. Threads may share one."""

    def __init__(self) -> None:
        self._words, self._count = np.zeros((0, 1), np.uint64), 0
        self._slots, self._lock = np.empty(0, np.int32), threading.Lock()

    def __getstate__(self) -> Array:
        return self._words[: self._count]

    def __setstate__(self, words: Array) -> None:
        Vocabulary.__init__(self)
        self.number(words)

    def number(self, words: Array) -> Array:
        """Return each word's int32 code; a new word gets the next."""
        codes, done = np.empty(len(words), np.int32), 0
        with self._lock:
            if (wider := self._words.shape[1] - words.shape[1]) > 0:
                words = np.pad(words, ((0, 0), (0, wider)))
            while done < len(words):
                if self._count == len(self._words) or wider < 0:
                    self._grow(words.shape[1])
                    wider = 0
                done, self._count = _numbering(words.shape[1])(
                    words, done, codes, self._words, self._count, self._slots
                )
        return codes

    def distinct(self, codes: Array) -> tuple[Array, Array]:
        """Return new codes, and the words that they index as numpy's bytes: those that occur."""
        with self._lock:
            words = self._words[: self._count]
        used = _occurring(np.ascontiguousarray(codes), len(words))
        codes = codes.copy() if used.all() else (used.cumsum(dtype=np.int32) - 1)[codes]
        return codes, words[used].view(f"S{8 * words.shape[1]}").ravel()

    def code_of(self, text: str) -> int:
        """Return −1 for a text that is no known word."""
        with self._lock:
            known, code = self._words[: self._count], np.empty(1, np.int32)
            if not len(known) or len(word := text.encode()) > known[0].nbytes:
                return -1
            words = np.array([word], f"S{known[0].nbytes}").view(np.uint64)[None]
            found, _ = _numbering(known.shape[1])(words, 0, code, known, len(known), self._slots)
        return int(code[0]) if found else -1

    def _grow(self, width: int) -> None:
        known = self._words[: self._count]
        room = max(FIRST_WORDS, 2 ** self._count.bit_length())
        self._words = np.zeros((room, width), np.uint64)
        self._words[: len(known), : known.shape[1]] = known
        self._slots = np.full(SLOTS_PER_WORD * room, -1, np.int32)
        _numbering(width)(
            self._words[: len(known)],
            0,
            np.empty(len(known), np.int32),
            self._words,
            0,
            self._slots,
        )


@compiled()
def _occurring(codes: Array, count: int) -> Array:
    used = np.zeros(count, np.bool_)
    for code in codes:
        used[np.uint32(code)] = True
    return used


@functools.cache
def _numbering(width: int) -> Callable[..., tuple[int, int]]:
    """Return the loop for words of one width, which is faster than one for any."""

    @compiled()
    def number(
        words: Array, start: int, codes: Array, known: Array, count: int, slots: Array
    ) -> tuple[int, int]:
        """Go on from `start` until `known` is full; return the words done and the codes given."""
        last, given, flat = np.uint64(len(slots) - 1), words.ravel(), known.ravel()
        for row in range(start, len(words)):
            bits = np.uint64(0)
            for k in range(width):
                bits = (bits ^ bits >> np.uint64(32) ^ given[np.uintp(row * width + k)]) * GOLDEN
            codes[np.uintp(row)] = (bits ^ bits >> np.uint64(32)) * GOLDEN >> np.uint64(32) & last
        for row in range(start, len(words)):  # `codes` hold the first slots to try
            if row + 2 * AHEAD < len(words):
                prefetch(slots, codes[np.uintp(row + 2 * AHEAD)])
                prefetch(flat, width * slots[np.uintp(codes[np.uintp(row + AHEAD)])])
            slot = np.uint64(codes[np.uintp(row)])
            code = slots[slot]
            while code >= 0:
                differences = np.uint64(0)
                for k in range(width):
                    differences |= (
                        given[np.uintp(row * width + k)] ^ flat[np.uintp(code * width + k)]
                    )
                if not differences:
                    break
                slot = (slot + np.uint64(1)) & last
                code = slots[slot]
            if code < 0:
                if count == len(known):
                    return row, count
                for k in range(width):
                    known[count, k] = words[row, k]
                code = slots[slot] = count
                count += 1
            codes[np.uintp(row)] = code
        return len(words), count

    return number
