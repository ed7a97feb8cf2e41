"""Rows spread over the ranks, in input order: rank 0 holds the first ones."""

import dataclasses
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.aligned import table
from lowrank_io.arrays import Array, Matrix
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm, as_comm
from lowrank_io.table.columns import (
    MISSING,
    Column,
    Numbers,
    Text,
    Unusable,
    as_column,
    text_column,
)
from lowrank_io.table.from_python import Parts, fingerprint, take_apart
from lowrank_io.table.names import header_names, is_header, no_such_column, position_of
from lowrank_io.table.source import Recorded, Run, Source

ROWS_SHOWN, COLUMNS_SHOWN, CELL_WIDTH = 10, 12, 24
SPLIT_STREAM = 100


@dataclass(eq=False, repr=False)
class Frame:
    """A table of `columns`, or a `matrix` and at most a label. Making one is collective."""

    comm: Comm
    columns: dict[str, Column]
    matrix: Matrix | None = None  # dense or CSR
    matrix_names: Sequence[str] = ()
    label_name: str | None = None  # the label column that the format itself defines
    named: bool = True  # False if the names are made up, so that only positions count
    source: Source = field(default_factory=Source)
    read_rows: Array | None = None  # after `take`: which rows, as this rank first held them
    first: int = field(init=False)  # the global index of this rank's first row
    nrows: int = field(init=False)  # on all ranks

    def __post_init__(self) -> None:
        self.first, self.nrows = self.comm.span(len(self))
        if not self.source.runs:
            self.source.runs = [Run("", "row", range(self.first + 1, self.first + len(self) + 1))]

    @classmethod
    def from_local(cls, X: Any, y: Any = None, comm: Any = None) -> Frame:
        """Join each rank's own rows: an array, a sparse matrix, or a DataFrame. Collective."""
        comm = as_comm(comm)
        with comm.agree_on_errors():
            parts = take_apart(X, y)
        shapes = comm.allgather(parts.outline())
        if any(shape != shapes[0] for shape in shapes):
            raise InputError("The ranks passed rows with different columns to Frame.from_local.")
        faults = {name: c.fault for name, c in parts.columns.items() if isinstance(c, Unusable)}
        for name, fault in ChainMap(*comm.allgather(faults)).items():  # so that all ranks raise it
            parts.columns[name] = Unusable(len(parts), fault)
        if parts.matrix is not None:
            dtype = np.result_type(*comm.allgather(parts.matrix.dtype))
            parts.matrix = parts.matrix.astype(dtype, copy=False)
        return cls.from_parts(comm, parts)

    @classmethod
    def from_columns(cls, comm: Comm, columns: Mapping[str, Any]) -> Frame:
        """Join each rank's own arrays. Collective."""
        return cls(comm, {name: as_column(values) for name, values in columns.items()})

    @classmethod
    def from_parts(cls, comm: Comm, parts: Parts, source: Source | None = None) -> Frame:
        source = source or Source()
        source.categorical, source.label_dtype = parts.categorical, parts.label_dtype
        return cls(
            comm, parts.columns, parts.matrix, parts.matrix_names, parts.label_name, parts.named,
            source,
        )  # fmt: skip

    def __len__(self) -> int:
        """This rank's rows."""
        if self.matrix is not None:
            return self.matrix.shape[0]
        return len(next(iter(self.columns.values()), ()))

    def __repr__(self) -> str:
        """Local, so it shows the first rows of this rank."""
        names, shown = list(itertools.islice(self._names(), COLUMNS_SHOWN)), slice(ROWS_SHOWN)
        more = ["…"] * (self.shape[1] > len(names))
        columns = [self._cells_shown(name, shown) for name in names]
        rows = [[*row, *more] for row in zip(*columns, strict=True)]
        size = f"[{self.nrows:,} rows × {self.shape[1]:,} columns"
        size += f"; this rank's begin at row {self.first + 1:,}]" if self.first else "]"
        return f"{table([[*names, *more], *rows])}\n{size}"

    def __getitem__(self, names: str | Sequence[str]) -> Frame:
        """Return a column, or a list of them, as a frame. Collective."""
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise TypeError("A frame takes a column's name, or a list of names. See head and take.")
        columns = {name: self.raw(name) for name in map(self.resolve, names)}
        label = self.label_name if self.label_name in columns else None
        return Frame(self.comm, columns, None, (), label, True, self.source, self.read_rows)

    @property
    def shape(self) -> tuple[int, int]:
        return self.nrows, len(self.columns) + len(self.matrix_names)

    @property
    def names(self) -> list[str]:
        return list(self._names())

    def _names(self) -> Iterator[str]:
        if getattr(self.matrix_names, "first_index", None) is not None:
            return itertools.chain(self.columns, self.matrix_names)
        return itertools.chain(self.matrix_names, self.columns)

    def _cells_shown(self, name: str, rows: slice) -> list[str]:
        column = self.raw(name).take(rows)
        texts = ["…"] * len(column) if isinstance(column, Unusable) else column.texts().tolist()
        return [text if len(text) <= CELL_WIDTH else text[: CELL_WIDTH - 1] + "…" for text in texts]

    def head(self, rows: int = ROWS_SHOWN) -> Frame:
        """Return the first rows. Collective."""
        return self.take(slice(max(0, rows - self.first)))

    def split_frame(
        self, ratios: Sequence[float] = (0.75,), seed: int | None = None
    ) -> list[Frame]:
        """Split the rows at random into about these shares, and the rest. Collective."""
        if not len(ratios) or min(ratios) <= 0 or sum(ratios) >= 1:
            raise InputError(f"ratios must be above 0 and add up to less than 1, not {ratios}.")
        from lowrank_io.runtime.keyed_random import uniform

        draws = uniform(self.first + np.arange(len(self)), abs(seed or 0), SPLIT_STREAM)
        parts = np.cumsum(ratios).searchsorted(draws, "right")
        return [self.take(parts == part) for part in range(len(ratios) + 1)]

    def take(self, rows: Any) -> Frame:
        """Keep some of this rank's rows, given by indices, a mask or a slice. Collective."""
        kept = np.arange(len(self))[rows if isinstance(rows, slice) or len(rows) else slice(0)]
        return dataclasses.replace(
            self,
            columns={name: column.take(kept) for name, column in self.columns.items()},
            matrix=None if self.matrix is None else self.matrix[kept],
            read_rows=kept if self.read_rows is None else self.read_rows[kept],
        )

    def places_of(self, kept: Frame) -> Array:
        """Return where the rows that were taken from this frame stand among this rank's. Local."""
        if kept is self or kept.read_rows is None:
            return np.arange(len(self))
        if self.read_rows is None:
            return kept.read_rows
        return np.flatnonzero(np.isin(self.read_rows, kept.read_rows))

    def find(self, typed: str) -> str | None:
        """Return the column's name as the frame spells it. Local."""
        if typed in self.columns:
            return typed
        for names in (list(self.columns), self.matrix_names):
            if (position := position_of(names, str(typed))) is not None:
                return names[position]
        return None

    def resolve(self, typed: str) -> str:
        """Like `find`, but an absent column is an error. Local."""
        if (name := self.find(typed)) is None:
            raise no_such_column(self.source.name, str(typed), self.names)
        return name

    def raw(self, name: str) -> Column:
        """Return a column as it was written. Local."""
        if name in self.columns or self.matrix is None:
            return self.columns[name]
        values = self.matrix[:, [position_of(self.matrix_names, name)]]
        return Numbers((values if isinstance(values, np.ndarray) else values.toarray()).ravel())

    def column(self, name: str, parsed: bool = False) -> Column:
        """Return a column with every spelling of a missing value taken as one. Local.

        In typed data `NA` is a value, unless the cells are to be `parsed` as numbers or dates.
        """
        column, source = self.raw(name), self.source
        if not isinstance(column, Text) or not (parsed or source.by_text_rules):
            return column.without(source.na_values)
        if not source.untyped and (parsed or source.earlier.get("untyped")):
            column = Text(column.cells.str.strip_chars().replace("", None))
        values = () if parsed else source.earlier.get("values", {}).get(name, ())
        return column.without([*(w for w in MISSING if w not in values), *source.na_values])

    def relabelled(self, name: str) -> Column:
        """Return a column after --relabel, which may also rescue a value called NA. Local."""
        raw, source = self.raw(name), self.source
        if not source.relabel:
            return self.column(name) if source.untyped else raw.without(source.na_values)
        codes, distinct = raw.factorize()
        texts = raw.spell(distinct).tolist()
        typed = isinstance(raw, Text) and not source.untyped
        old, keys = (w if typed else map(source.key, w) for w in (list(source.relabel), texts))
        new = dict(zip(old, source.relabel.values(), strict=True))
        missing = {*(() if typed else MISSING), *source.na_values}
        texts = [new.get(k, "" if t in missing else t) for k, t in zip(keys, texts, strict=True)]
        return text_column([*texts, ""]).take(codes % (len(texts) + 1))

    def typed_values(self, name: str) -> Array:
        """Return a column in one type: numbers where no id is lost, else text. Collective."""
        comm, column = self.comm, self.raw(name)
        if not comm.any(isinstance(column, Text)):
            values = column.numbers()
            kinds = comm.allgather(values.dtype if len(values) else None)
            return values.astype(
                np.result_type(*[k for k in kinds if k] or [values.dtype]), copy=False
            )
        if self.source.untyped:
            cells = self.column(name).as_text()
            values = cells.numbers(self.source.marks)
            words = not (np.isfinite(values) | cells.missing()).all()
            if not comm.any(words or bool(cells.cells.str.contains(r"^(\+|0\d|-?\d{16,}$)").any())):
                return values
        return column.texts()

    def where(self, row: int) -> str:
        """Name the file and line of one of this rank's rows. Local."""
        return self.source.where(row if self.read_rows is None else self.read_rows[row])

    def first_of(self, flagged: Array, describe: Callable[[int], str]) -> str | None:
        """Describe the first flagged row of all ranks, if there is one. Collective."""
        if not self.comm.any(found := bool(flagged.any())):
            return None
        mine = describe(int(flagged.argmax())) if found else None
        return next(filter(None, self.comm.allgather(mine)), None)

    def refuse(self, flagged: Array, fault: Callable[[int], str]) -> None:
        """Raise an error that names the first flagged row, if there is one. Collective."""
        if message := self.first_of(flagged, lambda row: f"{self.where(row)}: {fault(row)}"):
            raise InputError(message[0].upper() + message[1:] if message[:4] == "row " else message)

    def read_as(self, recorded: Recorded) -> Frame:
        """Return the frame as a model reads it, given its data's `Source.recorded`. Collective.

        The frame itself changes only if its first row turns out to be that data's header.
        """
        self.adopt_header(recorded.get("form", {}).get("names", ()))
        source = dataclasses.replace(self.source)
        source.recall(recorded)
        return dataclasses.replace(self, source=source)

    def adopt_header(self, names: Sequence[str]) -> None:
        """Make the file's first row the header, in place, if it holds `names`. Collective.

        `import_file` cannot know them, and some headers look like data.
        """
        cells = self.source.first_row[: len(self.columns)]
        if self.named or not cells or not is_header(cells, names):
            return
        rows = np.arange(len(self)) if self.read_rows is None else self.read_rows
        held = sum(len(run.numbers) for run in self.source.runs)
        holds_first = self.comm.span(held)[0] == 0
        vars(self).update(vars(self.take((rows > 0) | (not holds_first))))
        renamed = [*header_names(cells, self.source.name), *list(self.columns)[len(cells) :]]
        self.columns, self.named = dict(zip(renamed, self.columns.values(), strict=True)), True

    def to_pandas(self) -> Any:
        """Give every rank the whole frame. Collective."""
        import pandas as pd

        whole = {}
        for name in self.columns:
            values = np.concatenate(self.comm.allgather(self.typed_values(name)))
            if values.dtype.kind in "OU":
                values = values.astype(object)
                values[values == ""] = None
            whole[name] = values
        columns = pd.DataFrame(whole)
        if self.matrix is None:
            return columns
        names, X = list(self.matrix_names), self.comm.concatenate(self.matrix)
        if isinstance(X, np.ndarray):
            features = pd.DataFrame(X, columns=names)
        else:
            column, X = pd.arrays.SparseArray.from_spmatrix, X.tocsc()
            features = pd.DataFrame({name: column(X[:, [j]]) for j, name in enumerate(names)})
        return pd.concat([features, columns], axis=1)[self.names]

    as_data_frame = to_pandas  # H2O's name


def as_frame(comm: Comm, X: Any, y: Any = None) -> Frame:
    """Take this rank's block of data that every rank holds whole; a frame passes. Collective."""
    if isinstance(X, Frame):
        if y is not None:
            raise InputError("A frame holds its own labels: name their column, and pass no y.")
        return X
    with comm.agree_on_errors():
        parts = take_apart(X, y)
    if comm.size > 1:
        prints = comm.allgather((parts.outline(), fingerprint(parts)))
        if any(other != prints[0] for other in prints):
            raise InputError(
                "The ranks passed different data. An array is the whole data set, the same on "
                "every rank; pass rows that are spread over the ranks as Frame.from_local(X, y)."
            )
        parts = parts.take(comm.block(len(parts)))
    return Frame.from_parts(comm, parts)
