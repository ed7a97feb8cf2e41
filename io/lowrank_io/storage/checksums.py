"""Checksums of a file's blocks, in a trailer that HDF5 ignores.

    the content | a CRC-32 for each block | the content's size | a CRC-32 of the two before | MAGIC

A block is checked when it is first read, so HDF5 never parses damaged bytes, and a rank that reads
a slice checks only that slice.
"""

import io
import os
import struct
import zlib
from typing import IO, Any

import numpy as np

from lowrank_io.arrays import Array

BLOCK_BYTES = 2**17
MAGIC = b"lowrank1"
END = struct.Struct("<QI8s")


def block_count(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def block_sums(file: IO[bytes], blocks: slice, size: int) -> Array:
    file.seek(blocks.start * BLOCK_BYTES)
    lengths = (min(BLOCK_BYTES, size - n * BLOCK_BYTES) for n in range(blocks.start, blocks.stop))
    return np.array([zlib.crc32(file.read(length)) for length in lengths], "<u4")


def trailer(sums: Array, size: int) -> bytes:
    table = sums.tobytes()
    return table + END.pack(size, zlib.crc32(table + size.to_bytes(8, "little")), MAGIC)


class CheckedFile(io.RawIOBase):
    """Reads a file's content, and raises OSError at a damaged block. No trailer, no check."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0
        self._size = total = file.seek(0, os.SEEK_END)
        file.seek(max(0, total - END.size))
        size, _, magic = END.unpack(file.read().rjust(END.size))
        self.sealed = magic == MAGIC
        self._unchecked = np.full(block_count(total), self.sealed)
        if self.sealed:
            if size + 4 * block_count(size) + END.size != total:
                raise OSError("its size has changed")
            file.seek(size)
            stored = file.read()
            self._size, self._sums = size, np.frombuffer(stored[: -END.size], "<u4")
            if trailer(self._sums, size) != stored:
                raise OSError("its checksums are damaged")

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._size - self._position)]
        first, stop = self._position // BLOCK_BYTES, block_count(self._position + len(view))
        for block in (first + np.flatnonzero(self._unchecked[first:stop])).tolist():
            if block_sums(self._file, slice(block, block + 1), self._size)[0] != self._sums[block]:
                raise OSError(f"a checksum fails from byte {block * BLOCK_BYTES:,} on")
            self._unchecked[block] = False
        self._file.seek(self._position)
        count = self._file.readinto(view)  # type: ignore[attr-defined]
        self._position += count
        return count
