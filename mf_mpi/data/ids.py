"""Ids are text, and mean the same in every file, option and call."""

import re
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.table.columns import Column, Numbers, as_column, text_column
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import levels, recode
from lowrank_io.table.names import listed

MAX_ID_LENGTH = 1000
# pandas writes 7 as 7.0 once its column has had a gap, numpy as 7.000e+00, and R 100000 as 1e+05.
FLOAT = re.compile(r"-?(?:(?:0|[1-9]\d*)\.0+|\d(?:\.(?P<decimals>\d+))?[eE]\+(?P<power>\d\d))")
ROUNDED_POWER = 11  # from here on, spreadsheets round a number and write it with an exponent
PLAIN = (str, int, np.str_, np.int32, np.int64)  # types that `str` spells as ids
LOST = "has lost digits as a floating-point number. Keep ids as text or integers from their source."


class Ids:
    """The ids of all users, or of all items; a code is a position. The same on all ranks."""

    def __init__(self, texts: Array) -> None:
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    def codes(self, texts: Array) -> Array:
        """An absent id gets −1."""
        code_of = self._code_of
        return np.array([code_of.get(text, -1) for text in texts.tolist()], np.int32)

    def find(self, values: Any) -> Array:
        """Return `codes(as_ids(values))`, sooner for ids that are spelled as here."""
        cells = _cells(values)
        plain = cells.tolist() if isinstance(cells, np.ndarray) else cells
        code_of = self._code_of
        codes = [code_of.get(str(cell), -1) if type(cell) in PLAIN else -1 for cell in plain]
        return self.codes(as_ids(cells)) if -1 in codes else np.array(codes, np.int32)

    @cached_property
    def _code_of(self) -> dict[str, int]:
        own = self.texts.tolist()
        code_of = {text: code for code, text in enumerate(own)}
        for code, integer in _integers(own).items():  # a model of format 1 may hold "1.0"
            code_of.setdefault(integer or own[code], code)
        return code_of

    def extended(self, distinct: Array) -> tuple["Ids", Array]:
        """Return these ids followed by the new ones of `distinct`, and its codes among them."""
        codes = self.codes(distinct)
        new = codes < 0
        codes[new] = len(self) + np.arange(new.sum())
        return Ids(np.concatenate([self.texts, distinct[new]])), codes


def as_ids(values: Any) -> Array:
    """Return ids as text: 1, 1.0 and "1" are one id, and "007" is another than "7". Local."""
    cells = _cells(values)
    column = as_column(cells)
    texts, rounded = column.texts().tolist(), _rounded(column)
    if isinstance(cells, list):
        rounded = np.array([isinstance(cell, float) and abs(cell) >= 2**53 for cell in cells])
    for row in np.flatnonzero(rounded).tolist():
        raise InputError(f"The id {texts[row]} {LOST}")
    for row, integer in _integers(texts).items():
        if integer is None:
            raise InputError(f"The id {texts[row]} {LOST}")
        texts[row] = integer
    return np.array(texts, str)


def id_codes(frame: Frame, name: str, notes: list[str]) -> tuple[Array, Array]:
    """Take a column from the frame; return its codes, −1 where empty, and its ids. Collective.

    Ids are taken as written, so `NA` and `0` are ids whatever means a missing rating.
    """
    column = frame.columns.pop(name)
    rounded = _rounded(column)
    codes, ids = levels(frame.comm, column)
    del column

    def lost(row: int) -> str:
        return f"the id {ids[codes[row]]} in column {name!r} {LOST}"

    frame.refuse(rounded, lost)
    if ids.dtype != object:
        return codes, ids
    if max(map(len, ids), default=0) > MAX_ID_LENGTH:
        frame.refuse(
            codes == len(ids) - 1,
            lambda row: f"the id in column {name!r} has over {MAX_ID_LENGTH:,} characters.",
        )
    if integers := _integers(ids.tolist()):
        frame.refuse(np.isin(codes, [code for code, text in integers.items() if not text]), lost)
        ids[list(integers)] = list(integers.values())
        new_codes, ids = levels(Comm(), text_column(ids))
        codes = recode(codes, new_codes)
    notes += _note_odd_ids(frame, name, codes, ids)
    return codes, ids.astype(str)


def _cells(values: Any) -> Any:
    one = isinstance(values, str | bytes) or not hasattr(values, "__iter__")
    return [values] if one else values if hasattr(values, "dtype") else list(values)


def _rounded(column: Column) -> Array:
    """Flag the floats that are too large for their type to hold every whole number."""
    if not isinstance(column, Numbers) or column.values.dtype.kind != "f":
        return np.zeros(0, bool)
    return np.abs(column.values) >= 2.0 ** (np.finfo(column.values.dtype).nmant + 1)


def _integers(texts: list[str]) -> dict[int, str | None]:
    """Find the whole numbers that are written as floats. None is one that has lost digits."""
    found: dict[int, str | None] = {}
    for position, text in enumerate(texts):
        if ("." in text or "+" in text) and (match := FLOAT.fullmatch(text)):
            number, power = Decimal(text), int(match["power"] or 0)
            if number != int(number):
                continue
            integer = str(int(number))
            abridged = power > len(match["decimals"] or "")
            # R abridges a number only if that is shorter, and then loses nothing.
            lost = abridged and (power >= ROUNDED_POWER or len(text) >= len(integer))
            found[position] = None if lost or abs(number) >= 2**53 else integer
    return found


def _note_odd_ids(frame: Frame, name: str, codes: Array, ids: Array) -> list[str]:
    """A word or two among numeric ids is more likely a gap or a header than an id."""
    words = (code for code, text in enumerate(ids) if not (text.isascii() and text.isdecimal()))
    odd = list(islice(words, 3))
    if not 0 < len(odd) <= 2 < len(ids) - len(odd):
        return []
    first = frame.first_of(codes == odd[0], frame.where)
    return [f"The ids in {name!r} are numbers, but for {listed(ids[odd].tolist())} ({first})."]
