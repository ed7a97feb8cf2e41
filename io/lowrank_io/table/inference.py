"""What a column holds, judged from all its rows. Collective, unless said otherwise."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.table.columns import Column, Numbers, Text
from lowrank_io.table.dates import DATE_LIKE, find_date_format, parse_dates
from lowrank_io.table.frame import Frame

STRAY_SHARE = 0.01  # fewer words than this among numbers are mistakes, not categories
# A number with its thousands grouped, a currency, a per cent sign, or a minus of another form.
DRESSED_NUMBER = (
    r"^[-+−(]?[$€£¥]? ?[-−]?(\d{1,3}([,.'’\s]\d{3})+([.,]\d+)?|\d+([.,]\d+)?)\s?[-%$€£¥]?\)?$"
)


@dataclass
class ColumnType:
    kind: Literal["number", "date", "text"]
    date_format: str = ""
    first_word: str = ""  # the cell that makes text of a column that is mostly numbers


def infer_type(frame: Frame, name: str) -> ColumnType:
    """A column of numbers with a few faults is a number column: `numbers` will name the fault."""
    column, source = frame.column(name, parsed=True), frame.source
    counts, words = np.zeros(4, np.int64), np.zeros(len(column), bool)
    if isinstance(column, Text):
        words = np.isnan(_with_flags(column, frame.source.marks)) & ~column.missing()
        cells = column.cells.filter(words)
        dressed, dated = (cells.str.contains(p).sum() for p in (DRESSED_NUMBER, DATE_LIKE))
        if not source.untyped:  # where "5%" is a word, and so is the version "1.2.10"
            dressed = 0
            if not (source.date_format or source.earlier.get("date_format")):
                dated = (cells.str.contains(DATE_LIKE) & cells.str.contains(r"\d{4}")).sum()
        counts[1:] = len(cells), dressed, dated
    counts[0] = len(column) - column.missing().sum()
    present, strays, dressed, dated = frame.comm.sum(counts)

    def few(count: int) -> bool:
        return count < max(STRAY_SHARE * present, 2 * (present >= 10), 1)

    if dated and few(present - dated) and (found := find_date_format(frame, name)):
        return ColumnType("date", found)
    if few(strays - dressed):
        strings = not source.untyped and frame.comm.any(isinstance(column, Text))
        if strings and (not present or _are_codes(frame, column.as_text())):
            return ColumnType("text")
        return ColumnType("number")
    if strays < present / 2:
        first_word = frame.first_of(words, lambda row: f"{_cell(column, row)} ({frame.where(row)})")
        return ColumnType("text", first_word=first_word or "")
    return ColumnType("text")


def numbers(frame: Frame, name: str, remedy: str = "", column: Column | None = None) -> Array:
    """Return a column's values, NaN where missing. A word or an infinity is an error."""
    cells = frame.column(name, parsed=True) if column is None else column
    values = _with_flags(cells, frame.source.marks)

    def fault(row: int) -> str:
        found = f"column {name!r} holds {_cell(cells, row)}"
        if np.isinf(values[row]):
            return f"{found}, which is not finite. Mend it, or name it in --na-values."
        if cells.take(slice(row, row + 1)).as_text().cells.str.contains(DRESSED_NUMBER).all():
            return (
                f"{found}. Save numbers with no thousands separator, currency or per cent sign, "
                f"or give the decimal mark with --decimal.{remedy}"
            )
        header = ""
        if frame.first + row == 0 and not frame.named:
            header = " If this line is a header, say --header."
        return (
            f"{found}, which is not a number. Mend it, or name it in --na-values if it means "
            f"missing.{remedy}{header}"
        )

    if values.dtype.kind == "f":
        faulty = np.isinf(values) if isinstance(cells, Numbers) else ~np.isfinite(values)
        frame.refuse(faulty & ~cells.missing() if faulty.any() else faulty, fault)
    else:
        frame.refuse(np.zeros(0, bool), fault)
    return values


def plain_numbers(frame: Frame, name: str) -> Array | None:
    """Return what `numbers` would, or None if this rank has a cell that it would refuse. Local.

    One message then tells the ranks about any number of columns.
    """
    cells = frame.column(name, parsed=True)
    values = _with_flags(cells, frame.source.marks)
    return values if (np.isfinite(values) | cells.missing()).all() else None


def days(frame: Frame, name: str, date_format: str) -> Array:
    """Return dates as days since 1970, NaN where missing. `date_format` is tried first."""
    column = frame.column(name, parsed=True).as_text()
    chosen = find_date_format(frame, name, date_format) or date_format
    values = parse_dates(column, chosen)
    frame.refuse(
        np.isnan(values) & ~column.missing(),
        lambda row: (
            f"column {name!r} holds {_cell(column, row)}, which is not a date like the others "
            f"({chosen}). Mend it, or give --date-format."
        ),
    )
    return values


def levels(comm: Comm, column: Column) -> tuple[Array, Array]:
    """Return int32 codes, -1 where missing, and all ranks' distinct texts, which they index.

    Texts are ordered by length, then alphabetically, which puts whole numbers in numeric order.
    """
    codes, distinct = column.factorize()
    whole = distinct.dtype.kind in "iu" and distinct.dtype != np.uint64
    if not comm.any(not whole or distinct.min(initial=0) < 0):
        everyone = _unique(comm.concatenate(distinct.astype(np.int64)))
        texts, recoded = Numbers(everyone).spell(everyone), everyone.searchsorted(distinct)
    else:
        mine = column.spell(distinct).tolist()
        ordered = sorted(sorted(set().union(*comm.allgather(mine))), key=len)
        code_of = {text: code for code, text in enumerate(ordered)}
        texts, recoded = np.array(ordered, object), np.array([code_of[t] for t in mine], int)
    return recode(codes, recoded), texts


def recode(codes: Array, new_codes: Array) -> Array:
    """Replace each code, in place, by its new one; -1 stays. Local."""
    if not np.array_equal(new_codes, np.arange(len(new_codes))):
        table = np.append(new_codes, -1).astype(np.int32)
        for part in np.array_split(codes, len(codes) // 2**18 + 1):
            table.take(part, out=part, mode="wrap")
    return codes


def count_distinct(comm: Comm, keys: Array) -> int:
    """Count all ranks' distinct 64-bit integers, with no rank holding them all."""
    keys = _unique(keys).astype(np.uint64)
    owners = (keys % np.uint64(comm.size)).astype(np.intp)
    mine, _ = comm.exchange(keys[owners.argsort()], np.bincount(owners, minlength=comm.size))
    return comm.sum(len(_unique(mine)))


def _are_codes(frame: Frame, column: Text) -> bool:
    """Tell whether strings would lose something as numbers: "007", or "1.1" beside "1.10"."""
    comm, cells = frame.comm, column.cells.drop_nulls().str.replace(r"\.0+$", "").unique()
    if comm.any(bool(cells.str.contains(r"^0\d").any())):
        return True
    values = _with_flags(Text(cells), frame.source.marks)
    read = ~np.isnan(values)
    spellings = count_distinct(comm, cells.hash().to_numpy()[read])
    return count_distinct(comm, values[read].view(np.int64)) < spellings


def _unique(integers: Array) -> Array:
    """Several times as fast as `np.unique`, which hashes."""
    ordered = np.sort(integers)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _with_flags(column: Column, marks: str) -> Array:
    """Numbers, with true and false as 1 and 0, as they are in a typed file."""
    values = column.numbers(marks)
    if isinstance(column, Text) and np.isnan(values).sum() > column.cells.null_count():
        lowered = column.cells.str.to_lowercase().fill_null("")
        for word, value in (("false", 0.0), ("true", 1.0)):
            values = np.where((lowered == word).to_numpy(), value, values)
    return values


def _cell(column: Column, row: int) -> str:
    return repr(str(column.take(slice(row, row + 1)).texts()[0])[:60])
