"""Checksums of a file's blocks, in a trailer that HDF5 ignores.

    the content | a CRC-32 for each block | the content's size | a CRC-32 of the two before | MAGIC

A block is checked when it is first read, so HDF5 never parses damaged bytes, and a rank that reads
a slice checks only that slice. HDF5 cuts the trailer off when it closes a file that it may write.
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
# In a superblock of version 0: the byte that is set while a writer has the file open, and the size.
OPEN_FLAG, STORED_SIZE = 20, 40


def block_count(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def block_sums(file: IO[bytes], blocks: slice, size: int) -> Array:
    file.seek(blocks.start * BLOCK_BYTES)
    lengths = (min(BLOCK_BYTES, size - n * BLOCK_BYTES) for n in range(blocks.start, blocks.stop))
    sums = np.empty(blocks.stop - blocks.start, "<u4")
    for place, block in enumerate(bytearray(file.read(length)) for length in lengths):
        if blocks.start + place == 0:
            del block[OPEN_FLAG]
        sums[place] = zlib.crc32(block)
    return sums


def trailer(sums: Array, size: int) -> bytes:
    table = sums.tobytes()
    return table + END.pack(size, zlib.crc32(table + size.to_bytes(8, "little")), MAGIC)


def is_sealed(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - END.size))
        size, _, magic = END.unpack(file.read().rjust(END.size))
        # Either half of the end tells, should the other be damaged.
        return magic == MAGIC or size + 4 * block_count(size) + END.size == file.tell() > END.size


class CheckedFile(io.RawIOBase):
    """Reads a file's content, and raises OSError at a damaged block. No trailer, no check."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0
        self._size = total = file.seek(0, os.SEEK_END)
        file.seek(max(0, total - END.size))
        size, _, magic = END.unpack(file.read().rjust(END.size))
        self._sealed = magic == MAGIC
        self._unchecked = np.full(block_count(total), self._sealed)
        if self._sealed:
            if size + 4 * block_count(size) + END.size != total:
                raise OSError("its size has changed")
            file.seek(size)
            stored = file.read()
            self._size, self._sums = size, np.frombuffer(stored[: -END.size], "<u4")
            if trailer(self._sums, size) != stored:
                raise OSError("its checksums are damaged")

    def lost_its_trailer(self) -> bool:
        """Whether the trailer is unreadable, where HDF5 would have cut it off cleanly."""
        self._file.seek(STORED_SIZE)
        return not self._sealed and int.from_bytes(self._file.read(8), "little") != self._size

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
