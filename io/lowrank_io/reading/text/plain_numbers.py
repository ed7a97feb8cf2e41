"""The fast path for ratings: a block whose every cell is a plain, unsigned number. Local.

It takes a block only if each cell can be written back letter for letter, so no id is altered.
A general parser must keep the text to know that, which takes three times as long.
"""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled
from lowrank_io.table.columns import Column, Numbers

FEED, RETURN, POINT, ZERO = b"\n\r.0"
MAX_DIGITS = 15  # which a float64 holds exactly
POWERS = 10.0 ** np.arange(MAX_DIGITS + 1)
SHORTEST_DECIMALS = 4  # Python writes smaller numbers with an exponent


def parse_plain_numbers(
    block: bytes, separator: str, lines: int, width: int
) -> list[Column] | None:
    values = np.empty((width, lines))
    decimals, padded = np.zeros(width, np.int64), np.zeros(width, bool)
    if not _parse(np.frombuffer(block, np.uint8), ord(separator), values, decimals, padded):
        return None
    columns: list[Column] = []
    for cells, used, zeros in zip(values, decimals.tolist(), padded, strict=True):
        most = max(used.bit_length() - 1, 0)
        if not most:
            columns.append(Numbers(cells.astype(np.min_scalar_type(-int(cells.max()) - 1))))
        elif used == 1 << most:
            columns.append(Numbers(cells.copy(), decimals=most))
        elif most <= SHORTEST_DECIMALS and not zeros:
            columns.append(Numbers(cells.copy()))
        else:
            return None
    return columns


@compiled()
def _parse(data: Array, separator: int, values: Array, decimals: Array, padded: Array) -> bool:
    """Set bit n of `decimals` for a cell with n decimals, and `padded` for one like 1.50."""
    width, lines = values.shape
    one, at = np.uint64(1), np.uint64(0)
    for line in range(lines):
        for column in range(width):
            start, mantissa, after = at, 0, 0
            while 0 <= data[at] - ZERO <= 9:
                mantissa = 10 * mantissa + (data[at] - ZERO)
                at += one
            if at == start or (data[start] == ZERO and at > start + one):
                return False
            if data[at] == POINT:
                at += one
                while 0 <= data[at] - ZERO <= 9:
                    mantissa = 10 * mantissa + (data[at] - ZERO)
                    at += one
                    after += 1
                if not after:
                    return False
                padded[column] |= data[at - one] == ZERO
            if at - start > MAX_DIGITS:
                return False
            values[column, line] = mantissa / POWERS[after] if after else mantissa
            decimals[column] |= 1 << after
            if column == width - 1 and data[at] == RETURN:
                at += one
            if data[at] != (FEED if column == width - 1 else separator):
                return False
            at += one
    return True
