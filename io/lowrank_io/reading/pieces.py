"""For every format's reader: splitting the files among ranks, and joining the pieces."""

from collections.abc import Callable, Sequence

import numpy as np

from lowrank_io.arrays import Matrix
from lowrank_io.errors import InputError
from lowrank_io.reading.paths import DataFile
from lowrank_io.runtime.comm import Comm
from lowrank_io.table.columns import Column, join, text_column
from lowrank_io.table.names import folded, listed

REMEDY = "Run on more nodes, or read fewer rows."


def inspect_all[T, R](comm: Comm, inspect: Callable[[T], R], files: Sequence[T]) -> list[R]:
    """Give every rank `inspect(file)` for every file, each opened by one rank. Collective."""
    with comm.agree_on_errors():
        mine = [inspect(file) for file in files[comm.block(len(files))]]
    return [result for results in comm.allgather(mine) for result in results]


def split_files(comm: Comm, sizes: Sequence[int]) -> dict[int, range]:
    """Lay the files end to end, and return this rank's range of each one that it reads. Local."""
    mine, ranges, offset = comm.block(sum(sizes)), {}, 0
    for index, size in enumerate(sizes):
        if part := range(max(mine.start - offset, 0), min(mine.stop - offset, size)):
            ranges[index] = part
        offset += size
    return ranges


def common_names(files: Sequence[DataFile], names: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return each file's names, then its folders' keys, as the first file spells them."""
    full = [
        [*own, *(key for key in file.partitions if key not in own)]
        for file, own in zip(files, names, strict=True)
    ]
    spelling = {folded(name): name for name in full[0]}
    for index, (file, own) in enumerate(zip(files, full, strict=True)):
        if sorted(own) != sorted(full[0]):
            full[index] = [spelling.get(folded(name), name) for name in own]
        if sorted(full[index]) != sorted(full[0]):
            differing = sorted(set(full[index]) ^ set(full[0]))
            raise InputError(
                f"{files[0].path} and {file.path} do not have the same columns: only one has "
                f"{listed(differing)}."
            )
    return full


def with_partitions(
    file: DataFile, names: Sequence[str], columns: Sequence[Column], rows: int
) -> dict[str, Column]:
    """Name a piece's columns, and add those that its `key=value` folders stand for."""
    values = {folded(key): value for key, value in file.partitions.items()}
    everywhere = np.zeros(rows if len(names) > len(columns) else 0, np.intp)
    added = [text_column([values[folded(n)]]).take(everywhere) for n in names[len(columns) :]]
    return dict(zip(names, [*columns, *added], strict=True))


def join_columns(names: Sequence[str], pieces: list[dict[str, Column]]) -> dict[str, Column]:
    """Empties the pieces, so that only one column at a time is held twice."""
    return {name: join([piece.pop(name) for piece in pieces]) for name in names}


def stack(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if isinstance(matrices[0], np.ndarray):
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack(matrices, format="csr")
