"""Ids are text, and mean the same in every file, option and call. All local."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.table.columns import Column, Numbers, as_column
from lowrank_io.table.texts import Texts

# pandas writes 7 as 7.0 once its column has had a gap, numpy as 7.000e+00, and R 100000 as 1e+05.
FLOAT = re.compile(r"-?(?:(?:0|[1-9]\d*)\.0+|\d(?:\.(?P<decimals>\d+))?[eE]\+(?P<power>\d\d))")
ROUNDED_POWER = 11  # from here on, spreadsheets round a number and write it with an exponent
DIGITS = b"0123456789"
LOST = "has lost digits as a floating-point number. Keep ids as text or integers from their source."


def as_ids(values: Any) -> Texts:
    """Return ids as text: 1, 1.0 and "1" are one id, and "007" is another than "7"."""
    if isinstance(values, Texts):
        return values
    cells = as_cells(values)
    column = as_column(cells)
    texts, lost = Texts.of(column.texts().tolist()), rounded(column)
    if isinstance(cells, list):
        lost = np.array([isinstance(cell, float) and abs(cell) >= 2**53 for cell in cells])
    rows, integers = written_as_floats(texts)
    for row in [*np.flatnonzero(lost), *rows[integers.lengths == 0]]:
        raise InputError(f"The id {texts.item(row)} {LOST}")
    return texts.replaced(rows, integers)


def as_cells(values: Any) -> Any:
    one = isinstance(values, str | bytes) or not hasattr(values, "__iter__")
    return [values] if one else values if hasattr(values, "dtype") else list(values)


def rounded(column: Column) -> Array:
    """Flag the floats that are too large for their type to hold every whole number."""
    if not isinstance(column, Numbers) or column.values.dtype.kind != "f":
        return np.zeros(0, bool)
    return np.abs(column.values) >= 2.0 ** (np.finfo(column.values.dtype).nmant + 1)


def written_as_floats(texts: Texts) -> tuple[Array, Texts]:
    """Return the rows of whole numbers, and those as integers. One that lost digits is empty."""
    found: dict[int, str] = {}
    rows = np.flatnonzero(texts.made_of(DIGITS + b"+-.eE") & ~texts.made_of(DIGITS + b"-"))
    for row, text in zip(rows.tolist(), texts.take(rows).tolist(), strict=True):
        if match := FLOAT.fullmatch(text):
            number, power = Decimal(text), int(match["power"] or 0)
            if number != int(number):
                continue
            integer = str(int(number))
            abridged = power > len(match["decimals"] or "")
            # R abridges a number only if that is shorter, and then loses nothing.
            lost = abridged and (power >= ROUNDED_POWER or len(text) >= len(integer))
            found[row] = "" if lost or abs(number) >= 2**53 else integer
    return np.array(list(found), int), Texts.of(found.values())
