"""Which options of a model's training file also fit a later file. Local.

They describe one file, and a later one may have been saved in another way.
"""

import dataclasses
import zlib
from itertools import islice

from lowrank_io.reading.text.dialect import (
    SAMPLE_ROWS,
    SPOKEN,
    find_separator,
    is_libsvm,
    split_rows,
)
from lowrank_io.reading.text.file import TextFile
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.names import is_header
from lowrank_io.table.source import TextForm


def fitting_options(file: TextFile, options: ReadOptions, earlier: TextForm) -> ReadOptions:
    """Add the earlier separator and skipped rows to `options`, where the file bears them out."""
    skip_rows = options.skip_rows or earlier.skip_rows
    if not (earlier.sep or earlier.skip_rows):
        return options
    above = file.first_lines(skip_rows)
    below = file.text(file.head(len(above)))
    text = below if below.strip() else file.text(above)
    separator = find_separator(text)
    if earlier.sep and not options.sep:
        widths, detected = _widths(text, earlier.sep), _widths(text, separator)
        nearer = abs(widths[-1] - earlier.width) <= abs(detected[-1] - earlier.width)
        if nearer and widths[-1] > 1 and len(set(widths[len(widths) // 2 :])) == 1:
            options = dataclasses.replace(options, sep=earlier.sep)
    separator = SPOKEN.get(options.sep, options.sep) if options.sep else separator
    if not below.strip() or options.skip_rows:
        return options
    first = next(cells for *_, cells in split_rows(below.lstrip(), separator))
    title = file.text(above)
    if is_libsvm(below.lstrip().partition("\n")[0]):
        holds_rows = any(map(is_libsvm, title.split("\n")))
    else:
        holds_rows = bool(set(_widths(title, separator)) & set(_widths(below, separator)))
    same = zlib.crc32(above) == earlier.skipped_checksum
    fits = same or is_header(first, earlier.names) or not holds_rows
    return dataclasses.replace(options, skip_rows=skip_rows) if fits else options


def _widths(text: str, separator: str) -> list[int]:
    rows = (cells for *_, cells in split_rows(text, separator) if any(cells))
    return [len(cells) for cells in islice(rows, SAMPLE_ROWS)] or [0]
