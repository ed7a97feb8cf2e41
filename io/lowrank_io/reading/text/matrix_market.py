"""MatrixMarket files, read as ratings: an entry's row is its user, and its column is its item.

After its banner, comments and sizes, such a file is a table separated by spaces, so it is read in
parallel like any other.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.reading.paths import DataFile
from lowrank_io.reading.text.file import TextFile
from lowrank_io.reading.text.reader import read_text
from lowrank_io.runtime.progress import Advance
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.columns import Column, Numbers
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import numbers
from lowrank_io.table.source import Source

MIRROR_SIGN = {"general": 0, "symmetric": 1, "skew-symmetric": -1}


def read_matrix_market(
    job: Job, files: Sequence[DataFile], source: Source, advance: Advance
) -> Frame:
    """Collective."""
    if len(files) > 1:
        raise InputError(f"{source.name}: give one MatrixMarket file at a time.")
    path = files[0].path
    preamble, sign, (height, width, entries) = job.comm.on_root(lambda: _preamble(path))
    options = ReadOptions(sep=" ", header=False, skip_rows=preamble)
    plain = dataclasses.replace(source, na_values=())
    table = read_text(job, files, options, (), plain, advance, {})
    if table.nrows != entries or len(table.columns) not in (2, 3):
        raise InputError(
            f"{path} declares {entries:,} entries, and holds {table.nrows:,} lines of "
            f"{len(table.columns)} numbers."
        )
    row, column, *values = (numbers(table, name) for name in table.columns)
    inside = (row >= 1) & (row <= height) & (column >= 1) & (column <= width)
    table.refuse(
        ~inside | (row % 1 != 0) | (column % 1 != 0),
        lambda _: f"the entry lies outside the matrix of {height:,} × {width:,}.",
    )
    table = table.take(np.repeat(np.arange(len(table)), 1 + ((row != column) & bool(sign))))
    assert table.read_rows is not None
    kept = table.read_rows
    mirrored = np.diff(kept, prepend=-1) == 0
    row, column = row[kept].astype(np.int64), column[kept].astype(np.int64)
    columns: dict[str, Column] = {
        "user": Numbers(np.where(mirrored, column, row)),
        "item": Numbers(np.where(mirrored, row, column)),
    }
    if values:
        columns["rating"] = Numbers(np.where(mirrored, sign, 1) * values[0][kept])
    table.source.na_values, table.source.form = source.na_values, source.form
    return dataclasses.replace(table, columns=columns, named=True)


def _preamble(path: str) -> tuple[int, int, list[int]]:
    """Return the lines before the entries, the sign of a mirrored entry, and the sizes."""
    file = TextFile.inspect(path, None)
    lines = (line for block in file.lines(0, None, 2**16) for line in block.split(b"\n")[:-1])
    banner = file.text(next(lines)).lower().split()
    if (
        len(banner) != 5
        or banner[2] != "coordinate"
        or banner[3] == "complex"
        or banner[4] not in MIRROR_SIGN
    ):
        raise InputError(
            f"{path} is a MatrixMarket {' '.join(banner[1:])}. Only the coordinate form, with "
            "real, integer or no values, can be read."
        )
    for number, line in enumerate(lines, 2):
        if line.strip() and not line.startswith(b"%"):
            if len(sizes := line.split()) == 3 and all(size.isdigit() for size in sizes):
                return number, MIRROR_SIGN[banner[4]], [int(size) for size in sizes]
            break
    raise InputError(f"{path} lacks the line that gives its rows, columns and entries.")
