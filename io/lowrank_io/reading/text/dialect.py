"""How a delimited file is laid out, judged from its first lines. Local."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile

from lowrank_io.errors import InputError
from lowrank_io.reading.text.file import MAX_LINE_BYTES
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.columns import MISSING, as_number
from lowrank_io.table.names import Numbered, header_names, is_header
from lowrank_io.table.source import TextForm

SEPARATORS = ("\t", ";", "|", ",")
SPOKEN = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " ", "\\s+": " ", "comma": ","}
STAND_IN = "\x1f"  # for a separator of several bytes, which the parsers do not take
SAMPLE_ROWS = 200
TITLE_ROWS = 50  # how far down a header is looked for
QUOTED = re.compile(r'(?<![^\s,;|:])"(?:[^"]|"")*+"')
# A label or none, then a pair; a clock time such as `3 10:30,a` or `3 10:30:00` is no pair.
LIBSVM_LINE = re.compile(r"[ \t]*([^\s:;\"]*[^\s:;\",][ \t]+)?(qid|\d+):[^\s:,;|]*(\s|#|$)")


@dataclass
class Dialect:
    separator: str  # a space stands for any run of spaces and tabs
    names: list[str]
    named: bool
    needed: int  # the columns after this many were empty in the sample: trailing separators
    skipped: list[int]  # the lines of a title, counted from 0
    body: int  # the line where the rows start
    first_row: list[str]
    marks: set[str]  # the decimal marks of which the sample leaves no doubt
    marked: bool  # some number in the sample has a point or a comma


def is_libsvm(line: str) -> bool:
    words = line.partition("#")[0].split()[1:]
    return bool(LIBSVM_LINE.match(line)) and sum(":" in word for word in words) >= 0.6 * len(words)


def is_one_word(line: str) -> bool:
    """Such a line may be a LIBSVM row of zeros, or a table's only cell."""
    return len(line.split()) == 1 and not re.search("[,;|:]", line)


def content_lines(text: str) -> list[str]:
    filled = (line for line in text.split("\n") if line.strip()[:1] not in "#")
    return list(islice(filled, SAMPLE_ROWS))


def holds_libsvm(lines: list[str]) -> bool:
    return sum(map(is_libsvm, lines)) >= max((len(lines) - sum(map(is_one_word, lines))) / 2, 1)


def split_rows(text: str, separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each record's first line (from 0), the line after its last, and its stripped cells."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    delimiter = separator if len(separator.encode()) == 1 else STAND_IN
    text = text.replace(separator, delimiter).replace("\r\n", "\n").replace("\r", " ")
    lines: Iterator[str] = io.StringIO(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        if delimiter != separator:
            cells = [cell.replace(delimiter, separator) for cell in cells]
        yield start, reader.line_num, [cell.strip() for cell in cells]
        start = reader.line_num


def find_separator(text: str) -> str:
    """Narrow the choice to what most lines hold; clevercsv decides if several remain."""
    bare = QUOTED.sub('""', text) if '"' in text else text
    lines = [line.strip(" \r") for line in islice(filter(str.strip, bare.split("\n")), SAMPLE_ROWS)]

    def common(separator: str) -> bool:
        held = [separator in line for line in lines]
        return sum(held) > len(held) / 2 or all(held[-2:])

    if common("::"):
        return "::"
    found = [separator for separator in SEPARATORS if common(separator)]
    body = "\n".join(lines[len(lines) // 2 :])
    if len(found) > 1 and not re.search(r"(?<!\d),|,(?!\d)|,\d+,", body):
        found = [separator for separator in found if separator != ","]  # decimal commas
    if len(found) > 1:
        steady = [s for s in found if len({line.count(s) for line in body.split("\n")}) == 1]
        everywhere = [s for s in steady if all(s in line for line in lines)]
        found = everywhere or steady or found
    if len(found) > 1:
        import clevercsv

        dialect = clevercsv.Detector().detect("\n".join(lines)[:20_000], delimiters=found)
        if dialect and dialect.delimiter in found:
            return dialect.delimiter
    if found in ([], [","]) and common(" ") and re.fullmatch(r"(\s*-?\d+(,\d+)?\s)+", body + " "):
        return " "
    return found[0] if found else " " if common(" ") else ","


def find_dialect(
    text: str, path: str, options: ReadOptions, names: Sequence[str], earlier: TextForm
) -> Dialect | None:
    """Return None if the text holds no row."""
    separator = SPOKEN.get(options.sep, options.sep) if options.sep else find_separator(text)
    filled = (row for row in split_rows(text, separator) if any(row[2]))
    if not (records := list(islice(filled, SAMPLE_ROWS))):
        return None
    rows = [cells for *_, cells in records]

    def place(row: int) -> str:
        return f"{path}, line {options.skip_rows + records[row][0] + 1}"

    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    for cells in takewhile(
        lambda cells: cells[0].startswith("#"), rows
    ):  # as numpy writes a header
        cells[:1] = [] if cells[0] == "#" and len(cells) > width else [cells[0].removeprefix("# ")]
    header = None if options.header is False else _named_header(rows, width, names, earlier.names)
    first = header if header is not None else _after_title(rows, width)
    if header is None and options.header:
        header = first
    elif header is None and options.header is None and _heads(rows[first:]):
        if earlier.header is False:  # a row with a number is data, as it was then
            doubtful = not any(map(_is_number, rows[first]))
        else:
            header, doubtful = first, _holds_data(rows[first:])
        if doubtful:
            raise InputError(
                f"{place(first)} may be a header or a row of data. Say --header or --no-header."
            )
    if header is None and any(_is_number(cell) for row in rows[:first] for cell in row):
        first = 0  # not a title but a faulty row, which the parser will name
    if (
        header is None
        and first
        and len(rows[first - 1]) == width
        and not _is_number(rows[first][0])
    ):
        if options.header is None and earlier.header is not False:
            raise InputError(
                f"{place(first - 1)} may be a title or a row with empty cells. Say --skip-rows "
                f"{options.skip_rows + records[first][0]} or --no-header."
            )
        first = next(index for index, row in enumerate(rows) if len(row) == width)
    body = rows[first + (header is not None) :]
    if header is None:
        found = list(Numbered(width))
        needed = max(_used(row[:width]) for row in body)
    else:
        cells = rows[header]
        keyed = len({row[0] for row in body}) == len(body) and all(row[-1] for row in body)
        if len(cells) == width - 1 and keyed:
            cells = ["", *cells]  # R names no column for its row names
        found = header_names(cells, place(first))
        needed = _used(cells)
    return Dialect(
        separator,
        found,
        header is not None,
        needed,
        [line for start, stop, _ in records[:first] for line in range(start, stop)],
        records[first][0] if header is None else records[first][1],
        rows[first] if header is None and options.header is None else [],
        *_decimal_marks(body),
    )


def _used(cells: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)


def _is_number(cell: str) -> bool:
    return as_number(cell.replace(",", ".")) is not None


def _named_header(rows: list[list[str]], width: int, *known: Sequence[str]) -> int | None:
    """The header is the row that holds the names, unless a row of data comes before it."""
    for index, row in enumerate(rows[:TITLE_ROWS]):
        cells = [cell for cell in row if cell]
        fits = len(cells) > width / 2 and len(row) <= width + 1
        if fits and any(is_header(cells, names) for names in known):
            # Below the top, a name that comes again in its column is a value, such as a class.
            pairs = (
                pair for other in rows if other != row for pair in zip(row, other, strict=False)
            )
            if not index or not any(name and name == cell for name, cell in pairs):
                return index
        if len(row) == width and sum(map(_is_number, cells)) > width / 2:
            break
    return None


def _after_title(rows: list[list[str]], width: int) -> int:
    """A title's rows have another width than the table, or are words padded with separators."""
    for index, row in enumerate(rows[:TITLE_ROWS]):
        used, below = _used(row), rows[index + 1 :]
        padded = used == 1 < width and not _is_number(row[0]) and width > 2
        labelled = used == 2 and width > 4 and _heads(below)
        fits = used <= width <= len(row) or (len(row) == width - 1 and not _heads(below))
        if fits and not (padded or labelled):
            return index
    return 0


def _heads(rows: list[list[str]]) -> bool:
    """Tell whether the first row is a header: it has words above the columns of numbers."""
    top, words, fractional = rows[0] if rows else [], 0, False
    counted: list[str] = []
    # Joined files repeat their header, whose first cell may have a mark.
    rows = [top, *(row for row in rows[1:] if len(top) < 2 or row[1:] != top[1:])]
    if len(rows) < 2:
        return False
    for position, cell in enumerate(top):
        cells = (row[position] for row in rows[1:] if position < len(row))
        below = [value for value in cells if value and value not in MISSING]
        if not cell or cell in MISSING:
            continue
        if sum(map(_is_number, below)) <= 0.9 * len(below):
            if cell in below:
                return False
        else:
            words += not _is_number(cell)
            counted += [cell] * _is_number(cell)
            fractional |= _is_number(cell) and not any(value.isdecimal() for value in below)
    if words > len(counted):
        return True
    # Columns that are named 0, 1, 2 ..., as pandas names them.
    enough = 2 if fractional and len(top) > 3 else 6
    second = [cell for cell in rows[1] if _is_number(cell)][:enough]
    return len(counted) >= enough and _counts_up(counted) and not _counts_up(second)


def _holds_data(rows: list[list[str]]) -> bool:
    """Tell whether a supposed header has a number that lies among those of its column."""
    numbered = {at: cell for at, cell in enumerate(rows[0]) if _is_number(cell)}
    if len(numbered) > 1 and _counts_up(list(numbered.values())):
        return False
    for at, cell in numbered.items():
        cells = [cell, *(row[at] for row in rows[1:] if at < len(row) and row != rows[0])]
        top, *below = (float(cell.replace(",", ".")) for cell in filter(_is_number, cells))
        if below and min(below) <= top <= max(below):
            return True
    return False


def _counts_up(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def _decimal_marks(rows: list[list[str]]) -> tuple[set[str], bool]:
    """1,5 and 0,125 can only be decimals, but 1,250 may be a thousand and more."""
    marked = {cell for row in rows for cell in row if "." in cell or "," in cell}
    numbers = list(filter(_is_number, marked))
    certain = (cell for cell in numbers if not re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", cell))
    return {"." if "." in cell else "," for cell in certain}, bool(numbers)
