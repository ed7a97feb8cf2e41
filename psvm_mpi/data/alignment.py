"""Matches the columns of a frame to those that a model was trained on."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Matrix
from lowrank_io.errors import InputError
from lowrank_io.storage.hdf5 import Json, Tree
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import Numbered, no_such_column, position_of
from lowrank_io.table.source import Recorded


@dataclass
class Layout:
    names: Sequence[str]  # of the training matrix, or of every column of the training table
    named: bool
    label: str | None
    reading: Recorded  # how the training data was read, and so how later data is

    @classmethod
    def of(cls, frame: Frame, label: str | None) -> "Layout":
        names = list(frame.columns) if frame.matrix is None else frame.matrix_names
        return cls(names, frame.named, label, frame.source.recorded())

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

    def _align_matrix(self, frame: Frame) -> Frame:
        X, names = frame.matrix, frame.matrix_names
        assert X is not None
        if (first := getattr(names, "first_index", None)) is not None:
            trained_first = getattr(self.names, "first_index", None)
            wanted = first if trained_first is None else trained_first
            X = _renumbered(X, first - wanted, len(self.inputs))
            names = Numbered(X.shape[1], wanted)
        if first is None or not isinstance(self.inputs, Numbered):
            names = self._by_position(frame, X.shape[1], bool(frame.label_name))
        columns, label = frame.columns, frame.label_name
        if label and self.label:
            columns, label = {self.label: columns[label]}, self.label
        return dataclasses.replace(
            frame, columns=columns, matrix=X, matrix_names=names, label_name=label
        )

    def to_tree(self) -> Tree:
        names = vars(self.names) if isinstance(self.names, Numbered) else np.array(self.names, str)
        return vars(self) | {"names": names, "reading": Json(self.reading)}

    @classmethod
    def from_tree(cls, tree: Tree) -> "Layout":
        names = tree["names"]
        names = Numbered(**names) if isinstance(names, dict) else names.tolist()
        # Format version 1 stored only the spellings of a missing value.
        reading = tree.get("reading") or {"na_values": tree["na_values"]}
        reading = reading.value if isinstance(reading, Json) else reading
        return cls(names, bool(tree["named"]), tree["label"], reading)


def _renumbered(X: Matrix, shift: int, width: int) -> Matrix:
    """Make a LIBSVM index the column that it was in training; an unseen index 0 goes last."""
    if not shift and X.shape[1] >= width:
        return X
    width = max(width, X.shape[1] + shift) + (shift < 0)
    moved = type(X)((X.data.copy(), (X.indices + shift) % width, X.indptr), (X.shape[0], width))
    moved.sort_indices()
    return moved
