"""Matches the columns of a frame to those that a model was trained on."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Matrix
from lowrank_io.errors import InputError
from lowrank_io.storage.hdf5 import Json, Tree
from lowrank_io.table.columns import MISSING, Text, Unusable
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import Numbered, listed, no_such_column, position_of
from lowrank_io.table.source import Recorded

ENOUGH_ROWS = 20  # with fewer, what a column holds says little about what it is
FEW_CLASSES = 20


@dataclass
class Layout:
    names: Sequence[str]  # of the training matrix, or of every column of the training table
    named: bool
    label: str | None
    reading: Recorded  # how the training data was read, and so how later data is
    classes: Sequence[str] = ()  # the values of a label that stood among a table's columns, if few
    unlike_label: Sequence[str] = ()  # its neighbours, if most of their cells were other values

    @classmethod
    def of(cls, frame: Frame, label: str | None) -> Layout:
        """Collective."""
        names = list(frame.columns) if frame.matrix is None else frame.matrix_names
        self = cls(names, frame.named, label, frame.source.recorded())
        if not frame.source.untyped:
            self.reading["values"] = _missing_words_in(frame)
        if frame.matrix is None and label and (at := self.label_position) is not None:
            self.classes = _few_values(frame, label) or ()
            neighbours = self.inputs[max(at - 1, 0) : at + 1] if self.classes else ()
            self.unlike_label = [n for n in neighbours if self._others(frame, n) > frame.nrows / 2]
        return self

    @property
    def label_position(self) -> int | None:
        """None if the label stood beside the matrix, or there was none."""
        return None if self.label is None else position_of(self.names, self.label)

    @property
    def inputs(self) -> Sequence[str]:
        if self.label_position is None:
            return self.names
        return [name for name in self.names if name != self.label]

    def align(self, frame: Frame, needed: Iterable[str]) -> Frame:
        """Give a frame's columns their training names: by name, else by position. Collective."""
        if self.named:
            frame.adopt_header(self.names)
        frame = frame.read_as(self.reading)
        if frame.matrix is not None:
            return self._align_matrix(frame)
        if frame.named and (self.named or all(map(frame.find, self.inputs[:1000]))):
            renamed = {frame.find(name): name for name in (*self.names, self.label) if name}
            renamed.pop(None, None)  # the names that the frame lacks
            if absent := [name for name in needed if name not in renamed.values()]:
                raise no_such_column(frame.source.name, absent[0], frame.names)
            if self.label and self.label not in renamed.values():
                renamed[frame.label_name] = self.label
        else:
            label = frame.label_name or (frame.named and self.label and frame.find(self.label))
            others = [name for name in frame.columns if name != label]
            names = self._by_position(frame, len(others), bool(label))
            renamed = dict(zip(others, names, strict=True))
            if not label:
                self._check_positions(frame, dict(zip(names, others, strict=True)))
            if label and self.label:
                renamed[label] = self.label
        columns = {renamed.get(name, name): column for name, column in frame.columns.items()}
        label_name = renamed.get(frame.label_name, frame.label_name) if frame.label_name else None
        return dataclasses.replace(frame, columns=columns, label_name=label_name, named=True)

    def _by_position(self, frame: Frame, width: int, label_apart: bool) -> Sequence[str]:
        inputs, last = self.inputs, len(self.names) - 1
        if width == len(inputs):
            if (
                frame.source.trailing
                and not label_apart
                and self.label_position not in (None, last)
            ):
                raise InputError(
                    f"{frame.source.name}: every line ends in a separator, so either the label or "
                    "the last column is absent. Add a header."
                )
            return inputs
        if width == len(inputs) + 1 and not label_apart and self.label:
            if self.label_position is not None:
                return self.names
            if self.label == "C1":  # as in a LIBSVM file
                return [self.label, *inputs]
        raise InputError(
            f"{frame.source.name} has {width:,} features, but the model is expecting "
            f"{len(inputs):,} features as input. Without names, columns are matched by position."
        )

    def _check_positions(self, frame: Frame, column_of: dict[str, str]) -> None:
        """A column too many or too few can make the count come out right. Collective."""
        if not self.classes or frame.nrows < ENOUGH_ROWS:
            return
        if self.label in column_of:
            shifted = _few_values(frame, column_of[self.label]) is None
            fault = "has a column too many, or lacks the label"
        else:
            found = (column_of[name] for name in self.unlike_label)
            shifted = any(
                not self._others(frame, c) and len(_few_values(frame, c) or ()) > 1 for c in found
            )
            fault = "holds the label, and lacks a feature"
        if shifted:
            raise InputError(
                f"{frame.source.name} seems not to match the model's columns by position: it "
                f"{fault}. Give it a header (--header) with the names {listed(self.inputs)}."
            )

    def _others(self, frame: Frame, name: str) -> int:
        """Count the cells that hold something other than a class. Collective."""
        if isinstance(column := frame.raw(name), Unusable):
            return 0
        return frame.comm.sum(int((~column.without(self.classes).missing()).sum()))

    def _align_matrix(self, frame: Frame) -> Frame:
        X, names, source = frame.matrix, frame.matrix_names, frame.source
        assert X is not None
        if (first := getattr(names, "first_index", None)) is not None:
            trained_first = getattr(self.names, "first_index", None)
            wanted = trained_first if source.first_index is None else source.first_index
            if wanted is None:
                wanted = first
                if first == 1 and 0 < X.shape[1] < len(self.inputs):
                    raise InputError(
                        f"{source.name} has neither index 0 nor index {len(self.inputs):,}, so "
                        "either 0 or 1 may be the model's first column. Say which with "
                        "--first-index (first_index in import_file)."
                    )
            X = _renumbered(X, first - wanted, len(self.inputs))
            names = Numbered(X.shape[1], wanted if trained_first is None else trained_first)
            source = dataclasses.replace(source, first_index=None)  # it has been applied
        if first is None or not isinstance(self.inputs, Numbered):
            names = self._by_position(frame, X.shape[1], bool(frame.label_name))
        columns, label = frame.columns, frame.label_name
        if label and self.label:
            columns, label = {self.label: columns[label]}, self.label
        return dataclasses.replace(
            frame, columns=columns, matrix=X, matrix_names=names, label_name=label, source=source
        )

    def to_tree(self) -> Tree:
        names = vars(self.names) if isinstance(self.names, Numbered) else np.array(self.names, str)
        return vars(self) | {"names": names, "reading": Json(self.reading)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Layout:
        names = tree["names"]
        names = Numbered(**names) if isinstance(names, dict) else names.tolist()
        # Format version 1 stored no more than this, and read typed data by the rules for text.
        reading = tree.get("reading") or {"na_values": tree["na_values"], "always_text": True}
        reading = reading.value if isinstance(reading, Json) else reading
        checks = tree.get("classes", ()), tree.get("unlike_label", ())
        return cls(names, bool(tree["named"]), tree["label"], reading, *checks)


def _few_values(frame: Frame, name: str) -> list[str] | None:
    """Return a column's distinct cells, or None if they are too many for classes. Collective."""
    comm, column = frame.comm, frame.raw(name)
    for part in (column.take(slice(1000)), column):  # the first spares a pass over most values
        if comm.any(len(distinct := part.factorize()[1]) > FEW_CLASSES):
            return None
    found = set().union(*comm.allgather(column.spell(distinct).tolist()))
    return sorted(found) if len(found) <= FEW_CLASSES else None


def _missing_words_in(frame: Frame) -> dict[str, list[str]]:
    """Return the values of typed columns that a text file would take for missing. Collective."""
    mine = []
    for name, column in frame.columns.items():
        if type(column) is Text:
            cells = column.cells.str.strip_chars()
            mine += [(name, word) for word in cells.filter(cells.is_in(MISSING)).unique()]
    words: dict[str, list[str]] = {}
    for name, word in sorted(set().union(*frame.comm.allgather(mine))):
        words.setdefault(name, []).append(word)
    return words


def _renumbered(X: Matrix, shift: int, width: int) -> Matrix:
    """Make a LIBSVM index the column that it was in training; an unseen index 0 goes last."""
    if not shift and X.shape[1] >= width:
        return X
    width = max(width, X.shape[1] + shift) + (shift < 0)
    moved = type(X)((X.data.copy(), (X.indices + shift) % width, X.indptr), (X.shape[0], width))
    moved.sort_indices()
    return moved
