"""Cuts a rank's range of a text file into whole records.

A rank owns the records that begin in its range of bytes. It cannot see whether that range begins
inside a quoted cell, so each rank first scans its own range under both assumptions, and the results
are chained in rank order. The same scan counts the lines.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from lowrank_io.errors import InputError
from lowrank_io.reading.text.file import MAX_LINE_BYTES, TextFile, count
from lowrank_io.runtime.comm import Comm


@dataclass
class ByteRange:
    file: TextFile
    start: int
    stop: int | None  # None is the end of the file
    line: int  # the number of the first line
    separator: str | None  # after which a quote opens a cell; None if quotes mean nothing
    inside: bool = False  # the first line continues a quoted cell

    def survey(self) -> tuple[int, list[bool]]:
        """Count the lines; say whether they end inside quotes if they begin outside, and inside."""
        lines, states = 0, [False, True]
        for block in self.file.lines(self.start, self.stop):
            lines += count(block, b"\n")
            states = [self._ends(block, inside)[1] < len(block) for inside in states]
        return lines, states

    def records(self) -> Iterator[tuple[range, bytes]]:
        """Yield blocks of whole records, each after the numbers of its lines."""
        line, skipping, held = self.line, self.inside, b""
        for block in self.file.lines(self.start, self.stop):
            if skipping:
                first = self._ends(block, True)[0]
                line += count(block[: first or None], b"\n")
                block, skipping = block[first or len(block) :], not first
            block = held + block
            cut = self._ends(block, False)[1]
            block, held = block[:cut], block[cut:]
            if block:
                yield range(line, line := line + count(block, b"\n")), block
            if len(held) > MAX_LINE_BYTES:
                break
        if held and self.stop is not None:
            for block in self.file.lines(self.stop, None):
                if len(held) > MAX_LINE_BYTES:
                    break
                if first := self._ends(block, True)[0]:
                    held += block[:first]
                    yield range(line, line + count(held, b"\n")), held
                    return
                held += block
        if held:
            raise InputError(f"{self.file.path}, line {line}: a quote opens and never closes.")

    def _ends(self, block: bytes, inside: bool) -> tuple[int, int]:
        """Return where the first and the last record end, or 0 if none does."""
        if self.separator is None or b'"' not in block:
            return (0, 0) if inside else (block.find(b"\n") + 1, len(block))
        from lowrank_io.reading.text.quotes import scan

        return scan(block, self.separator, inside)[:2]


def place_ranges(comm: Comm, byte_ranges: dict[int, ByteRange]) -> None:
    """Give each range its true first line and quote state. Collective."""
    with comm.agree_on_errors():
        surveys = {
            i: byte_range.survey()
            for i, byte_range in byte_ranges.items()
            if byte_range.stop is not None
        }
    for earlier in comm.allgather(surveys)[: comm.rank]:
        for index in earlier.keys() & byte_ranges.keys():
            lines, states = earlier[index]
            byte_ranges[index].line += lines
            byte_ranges[index].inside = states[byte_ranges[index].inside]
