"""The rows to learn from, with their labels and weights checked."""

import dataclasses
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.comm import Comm
from lowrank_io.storage.checkpoint_file import fingerprint
from lowrank_io.table.columns import as_number, spell
from lowrank_io.table.frame import Frame
from lowrank_io.table.names import listed
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.data.labels import Classes, label_column, labelled_rows, numeric_target, weighted_rows
from psvm_mpi.options import Options

BY_CLASS = "class_weight (--class-weight)"


@dataclass
class Examples:
    frame: Frame
    label: str | None
    classes: Classes | None
    y: Array  # class codes or values; zeros for one class
    weights: Array | None
    notes: list[str]
    numbers: Array  # each local row's place in the data as it was given, counted from 0
    given_rows: int

    @classmethod
    def of(
        cls, job: Job, frame: Frame, y: str | None, options: Options, weights: Array | None = None
    ) -> Examples:
        """`weights` has one for each local row, in place of a weights column. Collective."""
        one_class = options.task == "one-class"
        label = frame.label_name if one_class and y is None else label_column(frame, y)
        needed, given = None if one_class else label, frame
        if weights is None:
            frame, weights, notes = labelled_rows(
                job, frame, needed, options.weights_column, options.task == "classify"
            )
        else:
            frame, weights = weighted_rows(frame, needed, weights, notes := [])
        if frame.nrows < 2:
            count = "1 sample" if frame.nrows else "no rows"
            raise InputError(f"{frame.source.name} has {count}, and training needs at least two.")
        rest = weights, notes, given.first + given.places_of(frame), given.nrows
        if needed is None:
            return cls(frame, label, None, np.zeros(len(frame), np.int32), *rest)
        if options.task == "regress":
            return cls(frame, label, None, numeric_target(frame, needed), *rest)
        classes = Classes.fit(frame, needed, options.positive_class)
        return cls(frame, label, classes, classes.encode(frame, needed), *rest)

    def refuse_amounts(self, options: Options) -> None:
        """Refuse classes that look like a regression's target, unless declared. Collective."""
        typed = (
            n for names in options.categorical_columns or () for n in (names, *names.split(","))
        )
        if not self.classes or self.label in map(self.frame.find, typed):
            return
        if self.classes.look_like_amounts(self._class_sizes(len(self.classes))):
            raise InputError(
                f"Column {self.label!r} holds {len(self.classes):,} different numbers, which look "
                "like amounts. To predict a number, use --task regress. If they are classes, name "
                "the column in --categorical-columns."
            )

    def costs(self, options: Options) -> Array:
        """Return what each row's error costs, as a multiple of C. Collective."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        if self.classes is None:
            return weights
        count = len(self.classes)
        if options.class_weight == "balanced":
            sizes = self._class_sizes(count)
            factors = sizes.sum() / (count * np.maximum(sizes, 1))
        else:
            factors = _named_factors(options.class_weight or {}, self.classes)
        if count == 2:
            factors *= options.negative_weight, options.positive_weight
        elif (options.negative_weight, options.positive_weight) != (1, 1):
            raise InputError(
                "positive_weight and negative_weight are for two classes, and the data has "
                f"{count}. Use {BY_CLASS}."
            )
        return weights * factors[self.y]

    def _class_sizes(self, count: int) -> Array:
        return self.frame.comm.sum(np.bincount(self.y, minlength=count))

    @property
    def strata(self) -> Array:
        return self.y if self.classes else np.zeros(len(self.y), np.int32)

    def take(self, rows: Array) -> Examples:
        """Collective."""
        weights = None if self.weights is None else self.weights[rows]
        return dataclasses.replace(
            self,
            frame=self.frame.take(rows),
            y=self.y[rows],
            weights=weights,
            numbers=self.numbers[rows],
        )

    def identity(self, job: Job, options: Options) -> dict[str, Any]:
        """Return what a checkpoint must match. Collective."""
        # Without the means and scales, whose last bits depend on the rank count.
        features, _ = FeatureMap.fit(job, self.frame, options, self.label)
        X = dataclasses.replace(features, mean=0 * features.mean).transform(self.frame)
        arrays = [X] if isinstance(X, np.ndarray) else [
            X.data, X.indices.astype(np.int32), np.diff(X.indptr).astype(np.int32)
        ]  # fmt: skip
        arrays += [self.y] if self.weights is None else [self.y, self.weights]
        return options.stored() | {"cache_size": None, "data": fingerprint(job.comm, *arrays)}


def own_weights(comm: Comm, weights: Array | None) -> Array | None:
    """Return this rank's block of the weights that every rank holds whole. Collective."""
    if len(set(comm.allgather(weights is None or zlib.crc32(weights.tobytes())))) > 1:
        raise InputError("The ranks passed different weights. If they are drawn, give a seed.")
    return None if weights is None else weights[comm.block(len(weights))]


def checked_weights(weights: Any, rows: int) -> Array | None:
    if weights is None:
        return None
    weights = np.asarray(weights, float)
    if weights.shape not in ((), (rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}, and X has {rows:,} rows.")
    return np.broadcast_to(weights, rows)


def _named_factors(given: Any, classes: Classes) -> Array:
    if isinstance(given, str):
        entries = (entry.rpartition("=") for entry in given.split(","))
        given = {name.strip(): as_number(value) for name, _, value in entries}
    if not isinstance(given, Mapping) or "" in given:
        raise InputError(f"{BY_CLASS} must be `balanced`, or CLASS=X,CLASS=X (in Python, a dict).")
    factors = np.ones(len(classes))
    for name, factor in given.items():
        text, number = spell(name), as_number(spell(name))
        matches = [
            t == text or (number is not None and as_number(t) == number) for t in classes.texts
        ]
        if not any(matches):
            raise InputError(
                f"{BY_CLASS} names {text!r}, and the classes are {listed(classes.texts)}."
            )
        if not (isinstance(factor, Real) and 0 < float(factor) < np.inf):
            raise InputError(f"{BY_CLASS} for class {text!r} must be a number above 0.")
        code = classes.texts.index(text) if text in classes.texts else matches.index(True)
        factors[code] = factor
    return factors
