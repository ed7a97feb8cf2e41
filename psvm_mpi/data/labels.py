"""The columns that are not features: the label, the row weights and the id."""

import dataclasses
import difflib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.hdf5 import Tree, read_whole
from lowrank_io.table.columns import MISSING, Numbers, Text, spell
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import numbers, recode
from lowrank_io.table.names import LISTED, folded, listed
from lowrank_io.table.source import Key

MAX_CLASSES = 1000
ENOUGH_ROWS = 100  # from here on, numbers that mostly differ are no classes
# Over so many whole numbers are amounts if they leave wide gaps, or some gaps and many are rare.
MANY_NUMBERS, WIDE_GAPS, SOME_GAPS = 32, 20, 1.1  # the gaps as span / distinct values
RARE_SIZE, RARE_SHARE = 0.25, 0.1  # of the mean class size; of the classes


def label_column(frame: Frame, y: str | None) -> str:
    """Return the label column's name as the frame spells it. Collective.

    If the frame's first row turns out to be the header that holds `y`, it becomes that.
    """
    if y is None:
        if frame.label_name is None:
            raise InputError(
                f"Name the label column of {frame.source.name} with --y. Its columns are "
                f"{listed(frame.names)}."
            )
        return frame.label_name
    if isinstance(y, int) and -frame.shape[1] <= y < frame.shape[1]:
        return frame.names[y]
    if frame.find(y) is None:
        frame.adopt_header([str(y)])
    return frame.resolve(y)


def labelled_rows(
    job: Job,
    frame: Frame,
    label: str | None,
    weights_column: str | None = None,
    new_classes: bool = False,
) -> tuple[Frame, Array | None, list[str]]:
    """Drop the rows with no label or no weight; return the rest, weights and notes. Collective.

    `new_classes` says that the labels are to define a model's classes.
    """
    comm, notes, weights = frame.comm, [], None
    dropped = np.zeros(len(frame), bool) if label is None else frame.relabelled(label).missing()
    if count := comm.sum(int(dropped.sum())):
        if count == frame.nrows:
            raise InputError(f"{frame.source.name}: no row has a label in column {label!r}.")
        first = frame.first_of(dropped, frame.where)
        note = f"Left out {count:,} rows with no label (the first: {first})."
        notes.append(note + _how_to_keep(frame, label, dropped) if new_classes and label else note)
        frame = frame.take(~dropped)
    if weights_column is not None:
        name = frame.resolve(weights_column)
        frame, weights = weighted_rows(frame, label, numbers(frame, name), notes)
    return frame, weights, notes


def _how_to_keep(frame: Frame, label: str, dropped: Array) -> str:
    """`NA` may be North America. Collective."""
    written = set(frame.raw(label).take(np.flatnonzero(dropped)).texts().tolist())
    words = sorted(set(MISSING).intersection(set().union(*frame.comm.allgather(written))))
    if not words:
        return ""
    options = shlex.join(part for word in words for part in ("--relabel", word, word))
    return f" If {listed(words)} is a class, keep it with {options}."


def weighted_rows(
    frame: Frame, label: str | None, weights: Array, notes: list[str]
) -> tuple[Frame, Array]:
    """Check this rank's row weights, and drop the rows of weight zero. Collective."""
    weights = np.asarray(weights, np.float64)
    frame.refuse(
        ~(np.isfinite(weights) & (weights >= 0)),
        lambda row: f"a weight must be a number, zero or more, not {weights[row]:g}.",
    )
    if not (count := frame.comm.sum(int((weights == 0).sum()))):
        return frame, weights
    if count == frame.nrows:
        raise InputError(f"{frame.source.name}: every row has weight zero.")
    notes.append(f"Left out {count:,} rows of weight zero.")
    kept = frame.take(weights > 0)
    if label is not None:
        found = _distinct(frame, label)
        kept.source = dataclasses.replace(kept.source, labels_before=found[1] if found else ())
    return kept, weights[weights > 0]


@dataclass(eq=False)
class Classes:
    """The same on all ranks: in order, but for a chosen positive class, which is last."""

    values: Array  # in the type that the labels came in
    texts: list[str]  # as they were first written

    def __len__(self) -> int:
        return len(self.texts)

    @classmethod
    def fit(cls, frame: Frame, label: str, positive_class: object = None) -> Classes:
        """Collective."""
        found = _distinct(frame, label)
        texts = found[1] if found else []
        # Typed text is not read again: "1.1" and "1.10" are two classes.
        key_of = str if _is_typed_text(frame, label) else frame.source.key
        keys = [key_of(text) for text in texts]
        spelling = dict(zip(reversed(keys), reversed(texts), strict=True))
        numeric = not any(isinstance(key, str) for key in spelling)
        fractions = numeric and len(spelling) > 2 and any(float(k) % 1 != 0 for k in spelling)
        scattered = numeric and len(spelling) > max(frame.nrows, ENOUGH_ROWS) / 2
        if not found or fractions or scattered:
            raise InputError(
                f"Unknown label type: column {label!r} looks continuous, or has too many values "
                "to be classes. To predict a number, use --task regress (PSVMRegressor)."
            )
        before = frame.source.labels_before
        if emptied := [text for text in before if key_of(text) not in spelling]:
            raise InputError(f"Every row of class {listed(emptied)} has weight zero.")
        if len(spelling) < 2:
            raise InputError(
                f"{frame.source.name}: column {label!r} holds only one class "
                f"({listed(texts) or 'or none'}), and a classifier needs two."
            )
        order = sorted(spelling, key=spelling.__getitem__)
        as_numbers = dict(zip(keys, map(frame.source.key, texts), strict=True))
        if not any(isinstance(number, str) for number in as_numbers.values()):
            order.sort(key=as_numbers.__getitem__)
        if positive_class is not None:
            if (positive := key_of(spell(positive_class))) not in spelling:
                raise InputError(
                    f"positive_class (--positive-class) is {positive_class!r}, and the classes are "
                    f"{listed([spelling[key] for key in order])}."
                )
            order.sort(key=lambda key: key == positive)
        texts = [spelling[key] for key in order]
        return cls(_native(frame, label, order if numeric else texts, texts), texts)

    def encode(self, frame: Frame, label: str, count_unseen: bool = False) -> Array:
        """Return the position of each of this rank's rows' class, as int32. Collective.

        With `count_unseen`, a label that is no class gets the position after the last.
        """
        if not (found := _distinct(frame, label)):
            raise InputError(f"Column {label!r} has over {MAX_CLASSES:,} different labels.")
        codes, texts = found
        frame.refuse(codes < 0, lambda row: f"column {label!r} holds no label.")
        spellings = self.values.tolist(), map(frame.source.key, self.texts)
        code_of = {key: code for keys in spellings for code, key in enumerate(keys)}
        if _is_typed_text(frame, label) and self.values.dtype.kind in "OU":
            code_of = {}
        as_written = {text: code for code, text in enumerate(self.texts)}
        known = np.array(
            [as_written.get(t, code_of.get(frame.source.key(t), len(self))) for t in texts]
        )
        unseen = sorted(texts[at] for at in np.flatnonzero(known == len(self)))
        if unseen and not count_unseen:
            raise InputError(
                f"{frame.source.name} has the labels {listed(sorted(texts))}, and the model knows "
                f"{listed(self.texts)}. If they are the same classes, say so: "
                f"{self._relabelling(unseen[:LISTED])}. To count their rows as errors, give "
                "--count-unseen-labels."
            )
        return recode(codes, known)

    def kept_in(self, frame: Frame) -> Frame:
        """Return the frame in which a class that is called NA is not missing. Local."""
        if not (kept := {text: text for text in self.texts if text in MISSING}):
            return frame
        source = dataclasses.replace(frame.source, relabel=kept | frame.source.relabel)
        return dataclasses.replace(frame, source=source)

    def look_like_amounts(self, sizes: Array) -> bool:
        """Whether these are prices or counts, rather than numbers given to classes. Local."""
        if self.values.dtype.kind not in "iuf" or len(self) <= MANY_NUMBERS:
            return False
        gaps = np.ptp(self.values.astype(float)) / len(self)
        rare = np.mean(sizes <= max(1, RARE_SIZE * sizes.mean()))
        return bool(gaps > WIDE_GAPS or (gaps > SOME_GAPS and rare > RARE_SHARE))

    def to_tree(self) -> Tree:
        texts = np.array(self.texts, str)
        return {"values": self.values, "texts": texts, "objects": self.values.dtype == object}

    @classmethod
    def from_tree(cls, tree: Tree) -> Classes:
        tree = read_whole(tree)
        values = tree["values"].astype(object) if tree.get("objects") else tree["values"]
        return cls(values, tree["texts"].tolist())

    def _relabelling(self, unseen: list[str]) -> str:
        known = {folded(text): text for text in self.texts}

        def suggestion(text: str) -> str:
            close = difflib.get_close_matches(folded(text), known, n=1, cutoff=0.7)
            return shlex.join(["--relabel", text, known[close[0]] if close else "CLASS"])

        return " ".join(map(suggestion, unseen))


def numeric_target(frame: Frame, label: str) -> Array:
    """Return this rank's labels as float64. Collective."""
    values = numbers(frame, label, column=frame.relabelled(label)).astype(np.float64)
    frame.refuse(np.isnan(values), lambda row: f"column {label!r} holds no label.")
    return values


def id_values(frame: Frame, id_column: str) -> Array:
    """Return this rank's ids as they were written. Collective."""
    column = frame.raw(frame.resolve(id_column))
    integers = isinstance(column, Numbers) and column.values.dtype.kind == "i"
    return column.texts() if frame.comm.any(not integers) else column.numbers().astype(np.int64)


def _distinct(frame: Frame, label: str) -> tuple[Array, list[str]] | None:
    """Return codes into all ranks' spellings, in input order; None if there are too many."""
    column = frame.relabelled(label)
    codes, distinct = column.factorize()
    if frame.comm.any(len(distinct) > MAX_CLASSES):
        return None
    mine = column.spell(distinct).tolist()
    texts = list(dict.fromkeys(text for texts in frame.comm.allgather(mine) for text in texts))
    if len(texts) > MAX_CLASSES:
        return None
    return recode(codes, np.array([texts.index(text) for text in mine])), texts


def _is_typed_text(frame: Frame, label: str) -> bool:
    """Collective."""
    column = frame.raw(label)
    return frame.comm.any(not frame.source.untyped and isinstance(column, Text) and len(column) > 0)


def _native(frame: Frame, label: str, keys: Sequence[Key], texts: list[str]) -> Array:
    """A text file's labels are numbers if they all look it; typed labels keep their type."""
    column = frame.raw(label)
    mine = np.dtype(str) if isinstance(column, Text) else column.values.dtype
    types = [dtype for dtype in frame.comm.allgather(mine if len(column) else None) if dtype]
    if frame.source.untyped or frame.source.relabel:
        return np.array(keys)
    if any(dtype.kind == "U" for dtype in types):
        return np.array(texts, object if frame.source.label_dtype == np.dtype(object) else str)
    dtype = np.result_type(*types)
    return np.array([text == "True" for text in texts] if dtype.kind == "b" else keys, dtype)
