"""The fast path for ratings: a block of plain, unsigned numbers and short ASCII words. Local.

It takes a block only if each cell can be written back letter for letter, so no id is altered.
A general parser must keep the text to know that, which takes three times as long.
"""

import re
from collections.abc import Sequence

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.csr import offsets
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.simd import WORD_BYTES, copy_word
from lowrank_io.table.columns import Column, Numbers, Words
from lowrank_io.table.vocabulary import Vocabulary

FEED, RETURN, POINT, ZERO, SPACE = b"\n\r.0 "
MAX_DIGITS = 15  # which a float64 holds exactly
POWERS = 10.0 ** np.arange(MAX_DIGITS + 1)
SHORTEST_DECIMALS = 4  # Python writes smaller numbers with an exponent
WORD = re.compile(rb"[^:]*[A-DF-Za-df-z_][^:]*")  # neither a number nor a time
PARSED, UNFIT = -1, -2


def parse_plain_cells(
    block: bytes, separator: str, lines: int, vocabularies: Sequence[Vocabulary]
) -> list[Column] | None:
    """The first line says which columns hold words. Each column has a vocabulary."""
    first = block[: block.find(b"\n")].rstrip(b"\r").split(separator.encode())
    if len(first) != len(vocabularies):
        return None
    sizes = np.array([-(-len(cell) // 8) if WORD.fullmatch(cell) else 0 for cell in first])
    data = np.frombuffer(block + bytes(WORD_BYTES) if sizes.any() else block, np.uint8)
    while 8 * sizes.max() < WORD_BYTES:
        lengths = np.maximum(sizes, 1) * lines
        starts = offsets(lengths + WORD_BYTES // 8)  # with room for what `copy_word` writes behind
        cells = np.empty(starts[-1], np.uint64)
        decimals, padded = np.zeros(len(first), np.int64), np.zeros(len(first), bool)
        outcome = _parse(data, ord(separator), lines, cells, starts, sizes, decimals, padded)
        if outcome == UNFIT:
            return None
        if outcome == PARSED:
            break
        sizes[outcome] += 1
    else:
        return None
    columns: list[Column] = []
    for at, known in enumerate(vocabularies):
        own = cells[starts[at] :][: lengths[at]]
        if sizes[at]:
            columns.append(Words(known.number(own.reshape(lines, -1)), known))
        elif (numbers := _numbers(own.view(float), int(decimals[at]), padded[at])) is None:
            return None
        else:
            columns.append(numbers)
    return columns


def _numbers(values: Array, decimals: int, padded: bool) -> Numbers | None:
    most = max(decimals.bit_length() - 1, 0)
    if not most:
        return Numbers(values.astype(np.min_scalar_type(-int(values.max()) - 1)))
    if decimals == 1 << most:
        return Numbers(values.copy(), decimals=most)
    return Numbers(values.copy()) if most <= SHORTEST_DECIMALS and not padded else None


@compiled()
def _parse(
    data: Array, separator: int, lines: int, cells: Array, starts: Array,
    sizes: Array, decimals: Array, padded: Array,
) -> int:  # fmt: skip
    """Set bit n of `decimals` for a cell with n decimals, and `padded` for one like 1.50.

    A column's `cells` begin at its start: floats, or words of its size in uint64. Returns PARSED,
    UNFIT, or the column in which a word is longer than that.
    """
    values, width, one, at = cells.view(np.float64), len(sizes), np.uint64(1), np.uint64(0)
    for line in range(lines):
        for column in range(width):
            start, mantissa, after, size = at, 0, 0, sizes[column]
            if size:
                at += copy_word(data, at, separator, cells, starts[column] + line * size)
                if at - start > np.uint64(8 * size):
                    return column
                if at == start or data[start] == SPACE or data[at - one] == SPACE:
                    return UNFIT
            else:
                while 0 <= data[at] - ZERO <= 9:
                    mantissa = 10 * mantissa + (data[at] - ZERO)
                    at += one
                if at == start or (data[start] == ZERO and at > start + one):
                    return UNFIT
                if data[at] == POINT:
                    at += one
                    while 0 <= data[at] - ZERO <= 9:
                        mantissa = 10 * mantissa + (data[at] - ZERO)
                        at += one
                        after += 1
                    if not after:
                        return UNFIT
                    padded[column] |= data[at - one] == ZERO
                if at - start > MAX_DIGITS:
                    return UNFIT
                values[np.uintp(starts[column] + line)] = (
                    mantissa / POWERS[after] if after else mantissa
                )
                decimals[column] |= 1 << after
            if column == width - 1 and data[at] == RETURN:
                at += one
            if data[at] != (FEED if column == width - 1 else separator):
                return UNFIT
            at += one
    return PARSED
