"""Feature rows in the form that the kernel loops read: dense or compressed, and cheap to slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array, Matrix
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.runs import take_runs

NO_COLUMNS = np.empty(0, np.int32)
NO_STARTS = np.empty(0, np.int64)


@dataclass
class Rows:
    """CSR arrays, or with no `starts` a flat dense matrix. See `Space.prepare` for `offsets`."""

    values: Array
    columns: Array
    starts: Array
    offsets: Array
    width: int

    @classmethod
    def of(cls, matrix: Matrix, offsets: Array) -> Rows:
        if isinstance(matrix, np.ndarray):
            return cls(matrix.reshape(-1), NO_COLUMNS, NO_STARTS, offsets, matrix.shape[1])
        columns, starts = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
        return cls(matrix.data, columns, starts, offsets, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def dense(self) -> bool:
        return not len(self.starts)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.values, self.columns, self.starts, self.offsets

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def matrix(self) -> Matrix:
        if self.dense:
            return self.values.reshape(len(self), self.width)
        return csr.matrix(self.values, self.columns, self.starts, self.width)

    def take(self, index: Array) -> Rows:
        if self.dense:
            return Rows.of(self.matrix().take(index, axis=0), self.offsets[index])
        index = np.ascontiguousarray(index, np.intp)
        values, starts = take_runs(self.values, self.starts, index)
        columns, _ = take_runs(self.columns, self.starts, index)
        return Rows(values, columns, starts, self.offsets[index], self.width)

    def by_length(self, index: Array) -> Array:
        """Put rows' numbers in the order that keeps the kernel loop's branches predictable."""
        if self.dense:
            return index
        return index[(self.starts[index + 1] - self.starts[index]).argsort(kind="stable")]

    def __getitem__(self, part: slice) -> Rows:
        if self.dense:
            return Rows.of(self.matrix()[part], self.offsets[part])
        first, last, _ = part.indices(len(self))
        starts = self.starts[first : max(first, last) + 1]
        entries = slice(starts[0], starts[-1])
        values, columns = self.values[entries], self.columns[entries]
        return Rows(values, columns, starts - starts[0], self.offsets[part], self.width)


def stack(parts: Sequence[Rows]) -> Rows:
    values, columns, _, offsets = map(np.concatenate, zip(*(p.arrays for p in parts), strict=True))
    lengths = np.concatenate([np.diff(part.starts) for part in parts])
    starts = NO_STARTS if parts[0].dense else csr.offsets(lengths)
    return Rows(values, columns, starts, offsets, parts[0].width)


def allgather_rows(comm: Comm, rows: Rows, *fields: Array) -> tuple[Any, ...]:
    """Give every rank all ranks' rows, in rank order, and then each of their fields. Collective."""
    if comm.size == 1:
        return rows, *fields
    counts, entries = comm.stack(np.array([len(rows), len(rows.values)])).T
    return _moved(
        rows, fields, lambda a: comm.concatenate(a, counts), lambda a: comm.concatenate(a, entries)
    )


def exchange_rows(comm: Comm, rows: Rows, counts: Array, *fields: Array) -> tuple[Any, ...]:
    """Send rows and their fields as `Comm.exchange` does, and return what came. Collective."""
    if comm.size == 1:
        return rows, *fields
    entries = counts * rows.width if rows.dense else np.diff(rows.starts[csr.offsets(counts)])
    return _moved(
        rows, fields, lambda a: comm.exchange(a, counts)[0], lambda a: comm.exchange(a, entries)[0]
    )


def _moved(
    rows: Rows,
    fields: Sequence[Array],
    by_row: Callable[[Array], Array],
    by_entry: Callable[[Array], Array],
) -> tuple[Any, ...]:
    fields = (rows.offsets, rows.offsets if rows.dense else np.diff(rows.starts), *fields)
    records = np.empty(len(rows), [("", field.dtype, field.shape[1:]) for field in fields])
    for name, field in zip(names := records.dtype.names or (), fields, strict=True):
        records[name] = field
    records = by_row(records)  # one message for all fields
    offsets, lengths, *arrived = (records[name].copy() for name in names)
    columns, starts = NO_COLUMNS, NO_STARTS
    if not rows.dense:
        columns, starts = by_entry(rows.columns), csr.offsets(lengths)
    return Rows(by_entry(rows.values), columns, starts, offsets, rows.width), *arrived
