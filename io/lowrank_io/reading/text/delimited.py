"""Parses a block of delimited records into columns. Local.

polars takes the blocks in which every line is a whole row. The csv module, which is slower, takes
the others, and can say which line is wrong.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lowrank_io.arrays import Array, narrowed
from lowrank_io.errors import InputError
from lowrank_io.reading.text.dialect import STAND_IN, Dialect, split_rows
from lowrank_io.reading.text.file import TextFile, count
from lowrank_io.reading.text.plain_cells import parse_plain_cells
from lowrank_io.runtime.threads import claim_polars
from lowrank_io.table.columns import Column, Numbers, Text, Words, as_number, text_column
from lowrank_io.table.names import folded
from lowrank_io.table.vocabulary import Vocabulary

if TYPE_CHECKING:
    import polars as pl

PLAIN_WIDTH = 5  # the most columns for which the fast path for ratings is tried


@dataclass
class Rows:
    columns: list[Column]
    lines: range | Array
    blank: list[int]  # the lines that held nothing
    headers: list[int] = field(default_factory=list)  # the lines that repeated the header


def parse_block(
    file: TextFile, dialect: Dialect, lines: range, block: bytes, vocabularies: list[Vocabulary]
) -> Rows:
    """There are PLAIN_WIDTH `vocabularies`, which serve all blocks."""
    if not block.isascii():
        block = file.text(block, lines.start).encode()
    if columns := _parse_regular(block, dialect, len(lines), vocabularies):
        rows = Rows(columns, lines[: len(columns[0])], [])
    else:
        rows = _parse_rows(file, dialect, lines.start, block)
    return _without_headers(file, dialect, rows) if dialect.named else rows


def _without_headers(file: TextFile, dialect: Dialect, rows: Rows) -> Rows:
    """Files that were joined end to end have a header each."""
    names = dialect.names[: dialect.needed]
    if len(names) < 2 or all(as_number(name) is not None for name in names):
        return rows  # such a header cannot be told from a row
    words = [position for position, name in enumerate(names) if as_number(name) is None]
    columns = [rows.columns[position] for position in words]
    if not all(isinstance(column, Text) for column in columns):
        return rows
    forms = [form for n in names for form in (n, n.lower(), n.upper(), n.title(), f"# {n}")]
    if isinstance(columns[-1], Words) and not columns[-1].has_any(forms):
        return rows
    suspects = columns[-1].as_text().cells.is_in(forms).arg_true()
    for column in columns[:-1] if len(suspects) else ():
        suspects = suspects.filter(column.as_text().cells[suspects].is_in(forms).fill_null(True))
    if not len(suspects):
        return rows
    expected = list(map(folded, names))
    texts = (column.take(suspects.to_numpy()).texts() for column in rows.columns[: len(names)])
    kept, lines = np.ones(len(rows.lines), bool), np.asarray(rows.lines)
    for row, *cells in zip(suspects, *texts, strict=True):
        found = [folded(cell.removeprefix("# ") or f"C{at + 1}") for at, cell in enumerate(cells)]
        kept[row] = found != expected
        if kept[row] and sorted(found) == sorted(expected):
            raise InputError(
                f"{file.path}, line {lines[row]}: a second header puts the columns in another "
                "order. Give the parts as separate files."
            )
    if kept.all():
        return rows
    columns = [_compact(column.as_text().cells.filter(kept)) for column in rows.columns]
    return Rows(columns, lines[kept], rows.blank, lines[~kept].tolist())


def _parse_rows(file: TextFile, dialect: Dialect, line: int, block: bytes) -> Rows:
    width = len(dialect.names)
    rows, lines, blank = [], [], []
    for start, _, cells in split_rows(block.decode(), dialect.separator):
        if not any(cells):
            blank.append(line + start)
            continue
        if len(cells) != width:
            if len(cells) < dialect.needed or any(cells[width:]):
                raise InputError(
                    f"{file.path}, line {line + start}: expected {dialect.needed} cells separated "
                    f"by {dialect.separator!r}, and found {len(cells)}. Mend the line, or give "
                    "--sep or --skip-rows."
                )
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
        lines.append(line + start)
    by_column = zip(*rows, strict=True) if rows else [()] * width
    columns = [_compact(text_column(cells).cells) for cells in by_column]
    return Rows(columns, np.array(lines, np.int64), blank)


def _parse_regular(
    block: bytes, dialect: Dialect, lines: int, vocabularies: list[Vocabulary]
) -> list[Column] | None:
    separator, width, quoted = dialect.separator, len(dialect.names), b'"' in block
    if len(separator.encode()) > 1:
        if quoted:
            return None
        block, separator = block.replace(separator.encode(), STAND_IN.encode()), STAND_IN
    if separator == " " and b"\t" in block:
        return None
    plain = width <= PLAIN_WIDTH and not quoted and "." in dialect.marks
    if plain and (columns := parse_plain_cells(block, separator, lines, vocabularies[:width])):
        return columns
    import polars as pl

    claim_polars()
    separators = count(block, separator.encode())
    if quoted:
        from lowrank_io.reading.text.quotes import scan

        *_, separators, strict = scan(block, separator)
        if not strict:
            return None
    # polars pads a short line but refuses a long one, so the right total makes every line right.
    if separators != lines * (width - 1):
        return None
    try:
        schema = dict.fromkeys(map(str, range(width)), pl.String)
        table = pl.read_csv(block, has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    spaces = any(space in block for space in (b"\t", b" ") if space != separator.encode())
    if quoted or spaces or not block.isascii():
        table = table.select(pl.all().str.strip_chars().replace("", None))
    if len(table) != lines:
        return None
    gaps = [cells.has_nulls() for cells in table]
    if separator == " " and any(gaps):
        return None
    if all(gaps) and table.select(pl.all_horizontal(pl.all().is_null()).any()).item():
        return None
    return [_compact(cells) for cells in table]


def _compact(cells: pl.Series) -> Column:
    """Keep a column as integers if they would be written back letter for letter."""
    import polars as pl

    if not len(cells) or cells.has_nulls() or not cells[0].isdecimal():
        return Text(cells)
    integers = cells.cast(pl.Int64, strict=False)
    if integers.has_nulls():
        return Text(cells)
    values = narrowed(integers.to_numpy())
    # A sign or a leading zero makes the text longer than the digits.
    powers = (10**exponent for exponent in range(1, len(str(values.max()))))
    digits = len(values) + sum(np.count_nonzero(values >= power) for power in powers)
    return Numbers(values) if digits == cells.str.len_bytes().sum() else Text(cells)
