"""A text file, compressed or not, as blocks of whole lines from any byte onwards. Local."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import IO, Any

import numpy as np

from lowrank_io.errors import InputError

BLOCK_BYTES = 2**21
HEAD_BYTES = 2**16
HEAD_LINES = 20
MAX_LINE_BYTES = 2**26  # a row of five million numbers
ENCODINGS = ("utf-8", "windows-1252", "utf-16", "utf-16le", "utf-16be")
OPENERS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError, OSError)
NON_ASCII_CELL = re.compile(rb'[\x80-\xff][^\n\t,;|:"]*')  # from its first such byte


def count(block: bytes, character: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == character[0]))


def _decode(data: bytes, allowed: tuple[str, ...]) -> tuple[str, str | None]:
    """Return the text and its encoding, which is None if none of those allowed fits."""
    from bs4 import UnicodeDammit

    result = UnicodeDammit(data, allowed)
    fits = result.original_encoding in allowed and not result.contains_replacement_characters
    return result.unicode_markup or "", result.original_encoding if fits else None


def _only_member(path: str) -> str | None:
    """Return the name of the one table in a zip archive. An .npz file is a zip archive too."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        # macOS adds a hidden file for each one.
        members = [m for m in archive.infolist() if os.path.basename(m.filename)[:1] not in "."]
        if len(members) == 1 and not members[0].filename.endswith(".npy"):
            try:
                archive.open(members[0].filename).close()
            except RuntimeError as error:  # a password, or a method such as Deflate64
                raise InputError(f"{path} is a zip archive ({error}). Unpack it first.") from None
            return members[0].filename
    return None


def check_encoding(typed: str | None) -> str | None:
    names = {codecs.lookup(name).name: name for name in ENCODINGS}
    names |= {"utf-8-sig": "utf-8", "iso8859-1": "windows-1252"}
    try:
        return None if typed is None else names[codecs.lookup(typed).name]
    except LookupError:
        raise InputError(
            f"encoding (--encoding) must be utf-8, utf-16 or windows-1252, not {typed!r}."
        ) from None


@dataclass
class TextFile:
    """Offsets count uncompressed bytes; in a UTF-16 file, the bytes of its UTF-8 form."""

    path: str
    encoding: str | None = None  # as the user gave it
    wide: str | None = None  # the UTF-16 codec, if the file needs one
    mark: int = 0  # the bytes of a UTF-8 byte-order mark, which offsets do not count
    bare_returns: bool = False  # lines end in CR alone

    @classmethod
    def inspect(cls, path: str, encoding: str | None, earlier: str | None = None) -> TextFile:
        """`earlier` was given for another file, and counts only where the bytes tell nothing."""
        file = cls(path, encoding)
        start = file.first_bytes()
        if b"\0" in start and earlier in ENCODINGS[2:]:
            encoding = encoding or earlier
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            file.wide, file.encoding = "utf-16", "utf-8"
        elif encoding in ENCODINGS[2:]:
            file.wide, file.encoding = "utf-16le" if encoding == "utf-16" else encoding, "utf-8"
        elif b"\0" in start:
            raise InputError(
                f"{path} holds NUL bytes: it is neither text nor a format that can be read. If it "
                "is UTF-16 with no byte-order mark, give --encoding utf-16."
            )
        file.mark = len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8)
        file.bare_returns = b"\r" in start[:-1] and b"\n" not in start
        return file

    @property
    def opener(self) -> Callable[..., Any]:
        with open(self.path, "rb") as file:
            start = file.read(10)
        if start.startswith(b"PK\x03\x04") and (member := _only_member(self.path)):
            return lambda path, _: zipfile.Path(path, member).open("rb")
        return next((OPENERS[magic] for magic in OPENERS if re.match(magic, start)), open)

    @property
    def streamed(self) -> bool:
        """Whether an offset can be reached only by reading up to it."""
        return bool(self.wide) or self.opener is not open

    def first_bytes(self) -> bytes:
        with self._open() as stream:
            return stream.read(HEAD_BYTES)

    def size(self) -> int:
        return sum(map(len, self._bytes(0))) if self.streamed else os.path.getsize(self.path)

    def first_lines(self, lines: int) -> bytes:
        each = (line for block in self.lines(0, None) for line in block.split(b"\n")[:-1])
        return b"".join(line + b"\n" for line in islice(each, lines))

    def head(self, start: int) -> bytes:
        """Return the first lines."""
        head = b""
        for block in self.lines(start, None, HEAD_BYTES):
            head += block
            if len(head) >= HEAD_BYTES // 2 and count(head, b"\n") >= HEAD_LINES:
                break
        return head

    def text(self, block: bytes, line: int | None = None) -> str:
        """Decode whole lines, of which the first is `line`.

        A cell's text must not depend on the block that it falls in, so a block that is partly
        UTF-8 is decoded cell by cell.
        """
        if block.isascii():
            return block.decode()
        allowed = (self.encoding,) if self.encoding else ENCODINGS[:2]
        text, encoding = _decode(block, allowed)
        if encoding == allowed[0] or (encoding and block.decode(errors="ignore").isascii()):
            return text.replace("\ufeff", "")  # files that were joined keep their marks
        decode = cache(partial(_decode, allowed=allowed))

        def as_utf8(cell: re.Match[bytes]) -> bytes:
            text, encoding = decode(cell[0])
            if encoding is None:
                before = block.count(b"\n", 0, cell.start())
                place = f"{self.path}, line {line + before}," if line else self.path
                raise InputError(f"{place} is not {' or '.join(allowed)} text. Save it as UTF-8.")
            return text.encode()

        return NON_ASCII_CELL.sub(as_utf8, block).decode()

    def lines(self, start: int, stop: int | None, size: int | None = None) -> Iterator[bytes]:
        """Yield blocks of the lines that begin in [start, stop); each ends in a line feed."""
        position = max(start - 1, 0)  # of the first held byte
        held: list[bytes] = []
        midline = start > 0  # the first line began before `start`
        for block in self._bytes(position, size):
            if midline:
                cut = block.find(b"\n") + 1
                position += cut or len(block)
                block, midline = block[cut or len(block) :], not cut
            if stop is not None and position >= stop:
                return
            pending = sum(map(len, held))
            last = -1 if stop is None else block.find(b"\n", max(stop - 1 - position - pending, 0))
            cut = (last if last >= 0 else block.rfind(b"\n")) + 1
            if cut:
                yield b"".join([*held, memoryview(block)[:cut]])
                position += pending + cut
                held = []
            elif pending > MAX_LINE_BYTES:
                raise InputError(
                    f"{self.path}: the line that starts at byte {position:,} is longer than the "
                    f"limit of {MAX_LINE_BYTES // 2**20} MB."
                )
            if last >= 0:
                return
            held.append(block[cut:])
        if any(held):
            yield b"".join([*held, b"\n"])

    def _bytes(self, start: int, size: int | None = None) -> Iterator[bytes]:
        with self._open() as stream:
            if self.wide:
                text = io.TextIOWrapper(stream, self.wide, newline="")
                blocks = iter(lambda: text.read(size or BLOCK_BYTES).encode(), b"")
            else:
                stream.seek(self.mark + start)
                blocks, start = iter(lambda: stream.read(size or BLOCK_BYTES), b""), 0
            for block in blocks:
                block, start = block[start:], max(start - len(block), 0)
                yield block.replace(b"\r", b"\n") if self.bare_returns else block

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener(self.path, "rb") as stream:
                yield stream
        except DAMAGE as error:
            if getattr(error, "filename", None):
                raise
            raise InputError(f"{self.path} is truncated or damaged ({error}).") from error
