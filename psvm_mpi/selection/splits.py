"""Which rows each fold trains on and is scored on. Nothing depends on the rank count."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import days, infer_type, numbers
from psvm_mpi.data.column_roles import level_codes, resolve_columns
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.folds import FOLD_STREAM, assign_folds
from psvm_mpi.kernel.definitions import evenly_spaced
from psvm_mpi.options import FoldOptions, Options

SAMPLE_STREAM = 10
TIMED_ROWS = 2**17  # whose times set the periods
LEAST_CLASS = 20  # rows that a sample keeps of a rare class


@dataclass
class Splits:
    """All methods are collective."""

    examples: Examples
    parts: Array  # of each local row
    count: int  # of folds
    ordered: bool  # the parts are periods, and one more than the folds
    seed: int

    @classmethod
    def of(cls, examples: Examples, options: FoldOptions, seed: int) -> Splits:
        frame, count = examples.frame, options.folds
        if not 2 <= count <= frame.nrows:
            raise InputError(
                f"--folds must be from 2 to the number of rows ({frame.nrows:,}), not {count}."
            )
        if options.group_column and options.order_by:
            raise InputError("Give only one of --group-column and --order-by.")
        if options.group_column:
            parts = _by_group(frame, frame.resolve(options.group_column), count, seed)
        elif options.order_by:
            parts = _by_period(frame, frame.resolve(options.order_by), count + 1)
        else:
            parts = assign_folds(frame.comm, examples.strata, count, seed)
        return cls(examples, parts, count, bool(options.order_by), seed)

    def sizes(self, fold: int) -> tuple[int, int]:
        """Return how many rows a fold trains on, and how many it scores."""
        seen, held = self.examples.frame.comm.sum(np.sum(self._flags(fold), axis=1)).tolist()
        return seen, held

    def rows(
        self, fold: int, most: tuple[float, float] = (np.inf, np.inf)
    ) -> tuple[Examples, Examples]:
        """Return a fold's rows to train on and to score: all, or samples of about `most`."""
        examples, (seen, held), sizes = self.examples, self._flags(fold), self.sizes(fold)
        draws = uniform(examples.numbers, self.seed, SAMPLE_STREAM)
        classes = np.bincount(examples.strata[seen], minlength=len(examples.classes or "1"))
        chances = np.maximum(
            most[0] / sizes[0], LEAST_CLASS / examples.frame.comm.sum(classes).clip(1)
        )
        seen, held = seen & (draws < chances[examples.strata]), held & (draws < most[1] / sizes[1])
        return examples.take(seen), examples.take(held)

    def _flags(self, fold: int) -> tuple[Array, Array]:
        if self.ordered:
            return self.parts <= fold, self.parts == fold + 1
        return self.parts != fold, self.parts == fold


def without_groups(frame: Frame, options: Options, folds: FoldOptions) -> Options:
    """Leave the group column out of the features, unless it is out already. Local."""
    if not folds.group_column:
        return options
    ignored = resolve_columns(frame, options.ignored_columns)
    ignored = list(dict.fromkeys([*ignored, frame.resolve(folds.group_column)]))
    return dataclasses.replace(options, ignored_columns=ignored)


def _by_group(frame: Frame, name: str, count: int, seed: int) -> Array:
    """Deal the groups out from the largest down, to and fro, which keeps the folds about even."""
    codes, groups = level_codes(frame, name)
    frame.refuse(codes < 0, lambda _: f"column {name!r} names no group.")
    sizes = frame.comm.sum(np.bincount(codes, minlength=len(groups)))
    if len(groups) < count:
        raise InputError(
            f"Column {name!r} has {len(groups):,} group(s), too few for --folds {count}."
        )
    order = np.lexsort((uniform(np.arange(len(groups)), seed, FOLD_STREAM), -sizes))
    turn = order.argsort() % (2 * count)
    return np.minimum(turn, 2 * count - 1 - turn)[codes]


def _by_period(frame: Frame, name: str, count: int) -> Array:
    """Cut the times into periods of about as many rows. Equal times stay together."""
    found = infer_type(frame, name)
    times = days(frame, name, found.date_format) if found.kind == "date" else numbers(frame, name)
    frame.refuse(np.isnan(times), lambda _: f"column {name!r} holds no time.")
    sample = frame.comm.concatenate(
        times[evenly_spaced(frame.comm, len(times), TIMED_ROWS)].astype(float)
    )
    distinct, rows = np.unique(sample, return_counts=True)
    if len(distinct) < count:
        raise InputError(
            f"Column {name!r} has {len(distinct):,} different time(s), and {count - 1} folds need "
            f"{count}. Lower --folds."
        )
    steps = np.arange(1, count)
    cuts = (rows.cumsum() - rows / 2).searchsorted(len(sample) * steps / count)
    cuts = np.maximum.accumulate(cuts - steps).clip(0, len(distinct) - count) + steps  # none empty
    return distinct[cuts].searchsorted(times, "right")
