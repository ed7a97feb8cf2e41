"""Takes arrays, sparse matrices and DataFrames apart into what a frame holds. All local."""

import dataclasses
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, Matrix
from lowrank_io.csr import canonical_csr, is_sparse, row_block
from lowrank_io.errors import InputError
from lowrank_io.table.columns import Column, Numbers, Unusable, as_column
from lowrank_io.table.names import Numbered, header_names

SAMPLED_ROWS = 512  # whose order a fingerprint sees; it sees the values of all


@dataclass
class Parts:
    """Some rows, in the fields of `Frame`."""

    columns: dict[str, Column] = field(default_factory=dict)
    matrix: Matrix | None = None
    matrix_names: Sequence[str] = ()
    label_name: str | None = None
    named: bool = True
    categorical: Sequence[str] = ()
    label_dtype: Any = None

    def __len__(self) -> int:
        if self.matrix is not None:
            return self.matrix.shape[0]
        return len(next(iter(self.columns.values()), ()))

    def outline(self) -> tuple[Any, ...]:
        """What must be equal for rows to belong to one data set."""
        return list(self.columns), self.matrix_names, isinstance(self.matrix, np.ndarray)

    def take(self, rows: slice) -> Parts:
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        matrix = None if self.matrix is None else row_block(self.matrix, rows)
        return dataclasses.replace(self, columns=columns, matrix=matrix)


def take_apart(X: Any, y: Any = None) -> Parts:
    parts = _table(X) if hasattr(X, "columns") else _matrix(X)
    if y is None:
        return parts
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 1:
        y = np.asarray(y)[:, 0]
    label = as_column(y)
    if len(label) != len(parts):
        raise InputError(f"X has {len(parts):,} rows, and y has {len(label):,}.")
    name = "y"
    while name in parts.columns:
        name += "_"
    parts.columns[name], parts.label_name = label, name
    parts.label_dtype = y.dtype if isinstance(y, np.ndarray) else None
    return parts


def _table(table: Any) -> Parts:
    labels = list(table.columns)
    named = labels != list(range(len(labels)))
    names = header_names(labels, "The DataFrame") if named else list(Numbered(len(labels)))
    series = {name: table[label] for name, label in zip(names, labels, strict=True)}
    declared = [n for n, s in series.items() if str(s.dtype).lower().startswith(("categ", "enum"))]
    columns = {name: _column(name, values) for name, values in series.items()}
    return Parts(columns, named=named, categorical=declared)


def _column(name: str, values: Any) -> Column:
    try:
        return as_column(values)
    except InputError as error:
        return Unusable(len(values), f"Column {name!r} cannot be used. {error}")


def _matrix(X: Any) -> Parts:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if not is_sparse(X):
        try:
            array = np.asarray(X)
        except ValueError:
            raise InputError("The rows are not all of one length.") from None
        # From a list, numpy would turn numbers beside text into text, and round large ids.
        inexact = array.dtype.kind in "US" or (
            isinstance(X, list | tuple) and array.dtype.kind == "f" and (abs(array) >= 2**53).any()
        )
        X = np.asarray(X, object) if inexact else array
        if X.dtype.names:
            return Parts({name: as_column(X[name]) for name in X.dtype.names})
    if X.ndim != 2:
        raise InputError(
            f"Expected a 2D array of rows and columns, not one of shape {X.shape}. Reshape your "
            "data with reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    names = Numbered(X.shape[1])
    if X.dtype.kind not in "biuf":
        columns = X.toarray().T if is_sparse(X) else X.T
        return Parts(dict(zip(names, map(as_column, columns), strict=True)), named=False)
    X = canonical_csr(X) if is_sparse(X) else X.astype(X.dtype.newbyteorder("="), copy=False)
    return Parts(matrix=X, matrix_names=names, named=False)


def fingerprint(parts: Parts) -> list[tuple[Any, ...]]:
    arrays = [
        c.values if isinstance(c, Numbers) else c.cells.hash().to_numpy()
        for c in parts.columns.values()
        if not isinstance(c, Unusable)
    ]
    if (X := parts.matrix) is not None:
        arrays += [X.data, X.indices, X.indptr] if is_sparse(X) else [X]
    return [_checksums(array) for array in arrays]


def _checksums(array: Array) -> tuple[Any, ...]:
    bits = array.view(f"u{array.itemsize}") if array.itemsize <= 8 else array
    sample = np.ascontiguousarray(bits[:: max(1, len(bits) // SAMPLED_ROWS)])
    return array.shape, bits.sum(dtype=bits.dtype).item(), zlib.crc32(sample.tobytes())
