"""Parses a block of LIBSVM lines: `label [qid:n] index:value ... [# comment]`. Local."""

import ctypes
import re
from dataclasses import dataclass

import numba
import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.reading.text.file import count
from lowrank_io.runtime.jit import compiled
from lowrank_io.table.columns import Numbers

MAX_INDEX = 2**31 - 2
MAX_SPELLINGS = 1000  # more distinct labels than this are values, whose spelling does not matter
SPACE, FEED, HASH, COLON, PLUS, MINUS, POINT, ZERO, NINE, SMALL_E = b" \n#:+-.09e"
QID = tuple(b"qid:")
POWERS = 10.0 ** np.arange(23)  # those that a float64 holds exactly
BAD_LABEL, BAD_PAIR, BAD_INDEX, REPEATED = 1, 2, 3, 4

# Plain strtod would take the decimal mark from LC_NUMERIC.
_strtod = numba.types.ExternalFunction("strtod_l", numba.float64(*[numba.uintp] * 3))
_new_locale = ctypes.CDLL(None).newlocale
_new_locale.restype = ctypes.c_size_t
C_LOCALE = np.uintp(_new_locale(0, b"C", None))


@dataclass
class SparseRows:
    labels: Numbers  # NaN where a line starts with a pair
    lengths: Array
    indices: Array  # as written, sorted within a row
    values: Array
    lines: Array


def parse_block(path: str, line: int, block: bytes) -> SparseRows:
    most_rows, most_values = count(block, b"\n"), count(block, b":")
    labels, values = np.empty(most_rows), np.empty(most_values)
    starts, lines = np.empty((2, most_rows), np.int64)
    lengths, indices = np.empty(most_rows, np.int32), np.empty(most_values, np.int32)
    data = np.frombuffer(block, np.uint8)
    rows, stored, fault, position = _parse(
        data, C_LOCALE, labels, starts, lines, lengths, indices, values
    )
    if fault:
        word = block[position:].split(None, 1)[0][:60].decode(errors="replace")
        line += block.count(b"\n", 0, position)
        raise InputError(f"{path}, line {line}: {_explain(fault, word)}")
    distinct, firsts = np.unique(labels[:rows], return_index=True)
    spellings = {
        label: re.split(rb"[\s#]", block[start : start + 64])[0].decode()
        for label, start in zip(distinct[:MAX_SPELLINGS], starts[firsts], strict=False)
        if not np.isnan(label)
    }
    column = Numbers(labels[:rows], spellings)
    return SparseRows(
        column, lengths[:rows], indices[:stored], values[:stored], lines[:rows] + line
    )


def _explain(fault: int, word: str) -> str:
    if fault == BAD_LABEL and re.fullmatch(r"[-+\d.]+(,[-+\d.]+)+", word):
        return f"{word!r} is a list of labels. Multilabel data is not supported: keep one a row."
    return {
        BAD_LABEL: f"the label {word!r} is not a number, as a LIBSVM label must be.",
        BAD_PAIR: f"expected index:value with a finite value, and found {word!r}.",
        BAD_INDEX: f"the index in {word!r} is above the limit of {MAX_INDEX:,}.",
        REPEATED: "an index is repeated.",
    }[fault]


@compiled(inline="always")
def _ends_word(byte: int) -> bool:
    return byte <= SPACE or byte == HASH


@compiled(inline="always")
def _number(data: Array, start: int, end: Array, locale: np.uintp) -> tuple[float, int]:
    """Return the word at `start` as a number, and where it ends; infinity if it is none."""
    position = start + (data[start] == MINUS or data[start] == PLUS)
    mantissa = digits = 0
    point = -1
    while True:
        byte = data[position]
        if ZERO <= byte <= NINE:
            mantissa = mantissa * 10 + (byte - ZERO)
            digits += 1
        elif byte == POINT and point < 0:
            point = digits
        else:
            break
        position += 1
    if 0 < digits <= 15 and _ends_word(byte):  # one exact division rounds correctly
        value = mantissa / POWERS[digits - point if point >= 0 else 0]
        return -value if data[start] == MINUS else value, position
    if _ends_word(data[start]) or (digits and byte | 32 != SMALL_E and not _ends_word(byte)):
        return np.inf, position
    value = _strtod(data.ctypes.data + np.uintp(start), end.ctypes.data, locale)
    position = numba.int64(end[0] - data.ctypes.data)
    return value if position > start and _ends_word(data[position]) else np.inf, position


@compiled()
def _parse(
    data: Array,
    locale: np.uintp,
    labels: Array,
    starts: Array,
    lines: Array,
    lengths: Array,
    indices: Array,
    values: Array,
) -> tuple[int, int, int, int]:
    """Fill the arrays; return the rows, the values, and any fault with its position.

    `data` ends in a line feed, which stops every inner loop.
    """
    end = np.zeros(1, np.uintp)
    rows = stored = position = line = 0
    while position < len(data):
        first, start, ordered, label = stored, -1, True, np.nan
        while data[position] != FEED and data[position] != HASH:
            if data[position] <= SPACE:
                position += 1
                continue
            word, index = position, 0
            while ZERO <= data[position] <= NINE:
                index = min(index * 10 + (data[position] - ZERO), MAX_INDEX + 1)
                position += 1
            if data[position] == COLON and position > word:
                if index > MAX_INDEX:
                    return rows, stored, BAD_INDEX, word
                values[stored], position = _number(data, position + 1, end, locale)
                if np.isinf(values[stored]):
                    return rows, stored, BAD_PAIR, word
                ordered &= stored == first or index > indices[stored - 1]
                indices[stored] = index
                stored += 1
            elif start < 0:
                label, position = _number(data, word, end, locale)
                if np.isinf(label):
                    return rows, stored, BAD_LABEL, word
            else:
                for offset in range(len(QID)):
                    if data[word + offset] != QID[offset]:
                        return rows, stored, BAD_PAIR, word
                while not _ends_word(data[position]):
                    position += 1
            start = word if start < 0 else start
        if not ordered and not _sort_row(indices[first:stored], values[first:stored]):
            return rows, stored, REPEATED, start
        if start >= 0:
            labels[rows], starts[rows], lines[rows] = label, start, line
            lengths[rows] = stored - first
            rows += 1
        while data[position] != FEED:
            position += 1
        position += 1
        line += 1
    return rows, stored, 0, 0


@compiled()
def _sort_row(indices: Array, values: Array) -> bool:
    """Shell sort, which compiles far sooner than argsort. Return whether the indices differ."""
    gap = len(indices)
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for last in range(gap, len(indices)):
            at = last
            while at >= gap and indices[at - gap] >= indices[at]:
                if indices[at - gap] == indices[at]:
                    return False
                indices[at - gap], indices[at] = indices[at], indices[at - gap]
                values[at - gap], values[at] = values[at], values[at - gap]
                at -= gap
    return True
