"""Finds where records end when quoted cells may hold line breaks."""

from typing import NamedTuple

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled

QUOTE, SPACE, TAB, RETURN, FEED = b'" \t\r\n'


class Scan(NamedTuple):
    first_end: int  # 0 if no record ends in the block
    last_end: int
    separators: int  # outside quotes
    strict: bool  # every quote wraps a whole cell or is doubled, and no cell holds a line break


def scan(block: bytes, separator: str, inside: bool = False) -> Scan:
    """A quote opens a cell only at its start, so that 5'10" is plain text."""
    return Scan(*_scan(np.frombuffer(block, np.uint8), separator.encode()[-1], inside))


@compiled()
def _scan(data: Array, separator: int, inside: bool) -> tuple[int, int, int, bool]:
    first_end = last_end = separators = 0
    strict, may_open, closed, previous = True, not inside, False, FEED
    for position in range(len(data)):
        byte = data[position]
        if inside:
            inside = byte != QUOTE
            may_open = closed = not inside  # a doubled quote closes and opens again
            strict &= byte != FEED
        elif byte == QUOTE:
            inside = may_open
            strict &= may_open and (previous in (separator, FEED, QUOTE))
        elif byte in (separator, FEED) or (separator == SPACE and byte == TAB):
            may_open, closed = True, False
            if byte == FEED:
                last_end = position + 1
                first_end = first_end or last_end
            else:
                separators += 1
        else:
            strict &= not closed or byte == RETURN
            may_open, closed = may_open and byte == SPACE and not closed, False
        previous = byte
    return first_end, last_end, separators, strict
