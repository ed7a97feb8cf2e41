"""Turns a frame's columns into the numbers that the kernel sees, the same way in every file.

The output holds the numeric columns, as (x − shift) / divisor with the training mean for a missing
x, and clipped where training met wild cells; then one column for each level of each category;
then two for each date's hour or weekday; then any LIBSVM features unseen in training.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lowrank_io import csr
from lowrank_io.arrays import Array, Matrix, narrowed
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.reading.pieces import REMEDY
from lowrank_io.runtime.jit import compiled
from lowrank_io.storage.hdf5 import Json, Tree, read_whole
from lowrank_io.table.columns import numbers_among
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import days, numbers, plain_numbers
from lowrank_io.table.names import Numbered, listed, position_of
from psvm_mpi.data.alignment import Layout
from psvm_mpi.data.column_roles import AS_CATEGORY, choose_columns, level_codes
from psvm_mpi.data.cycles import cycles_in, on_circle
from psvm_mpi.data.moments import Moments, column_moments
from psvm_mpi.data.scales import one_hot
from psvm_mpi.data.wild_cells import tame_moments
from psvm_mpi.options import ColumnOptions

MAX_DENSE_LEVELS = 256  # more one-hot columns than this are cheaper as a sparse matrix
BYTES_PER_COLUMN = 128  # of statistics, while fitting
LARGEST = 1e150  # whose square is still finite
CLIP_MARGIN = 0.5  # of the other cells' range: a wild cell stays the most extreme, but not by much


@dataclass(eq=False)
class FeatureMap:
    """The same on all ranks."""

    layout: Layout
    numeric: Array  # positions in the layout
    date_formats: dict[str, str]
    levels: dict[str, list[str]]
    mean: Array = field(default_factory=lambda: np.empty(0))
    shift: Array = field(default_factory=lambda: np.empty(0))  # empty if nothing is subtracted
    divisor: Array = field(default_factory=lambda: np.empty(0))  # empty if nothing is divided
    floor: Array = field(default_factory=lambda: np.empty(0))  # empty if nothing is clipped
    ceiling: Array = field(default_factory=lambda: np.empty(0))
    notes: list[str] = field(default_factory=list)
    cycles: dict[str, list[str]] = field(default_factory=dict)  # of date columns
    complete: bool = False  # a missing value is an error

    @classmethod
    def unchanged(cls, frame: Frame) -> FeatureMap:
        """Return the map that takes a frame's matrix as it is. Collective."""
        width = len(frame.matrix_names)
        return cls(Layout.of(frame, None), np.arange(width), {}, {}, np.zeros(width), complete=True)

    @classmethod
    def fit(
        cls,
        job: Job,
        frame: Frame,
        options: ColumnOptions,
        label: str | None,
        weights: Array | None = None,
    ) -> tuple[FeatureMap, Moments]:
        """Learn the columns' types and levels from the training rows. Collective.

        Returns a map that does not scale, and its numeric columns' moments without wild cells.
        """
        if not frame.nrows:
            raise InputError(f"{frame.source.name} has no rows.")
        layout = Layout.of(frame, label)
        width = len(layout.names)
        job.require_memory(
            BYTES_PER_COLUMN * width, f"Data with {width:,} columns", "Number the features densely."
        )
        choice = choose_columns(frame, layout, options)
        self = cls(layout, choice.numeric, choice.date_formats, choice.levels, notes=choice.notes)
        job.require_more(self.bytes_for(frame), f"Preparing {frame.source.name}", REMEDY)
        X = self._numbers(frame)
        dense, moments = isinstance(X, np.ndarray), column_moments(frame.comm, X, weights)
        if max(-moments.low.min(initial=0), moments.high.max(initial=0)) > LARGEST:
            self._refuse_extremes(frame, X)
        whole, moments = moments, tame_moments(frame.comm, X, weights, moments)
        used = (
            moments.low < moments.high if options.ignore_const_cols else np.ones(X.shape[1], bool)
        )
        if not dense:  # an absent feature costs nothing, and counts if a scored row has it
            used |= (moments.low == 0) & (moments.high == 0)
        for name in self.date_formats:
            if found := cycles_in(frame.comm, X[:, self._place(name)]):
                self.cycles[name], used[self._place(name)] = found, True
                self.notes.append(f"Column {name!r} also gives its {' and '.join(found)}.")
        if constant := choice.constant + [layout.names[p] for p in self.numeric[~used]]:
            self.notes.append(f"Left out as constant: {listed(constant)}.")
        self.numeric, self.mean = self.numeric[used], moments.mean[used]
        if not self.width:
            raise InputError(
                " ".join([f"{frame.source.name} has 0 feature(s) to learn from.", *self.notes])
            )
        whole, moments = whole.take(used), moments.take(used)
        below, above = whole.low < moments.low, whole.high > moments.high
        if below.any() or above.any():
            margin = CLIP_MARGIN * (moments.high - moments.low)
            self.floor = np.where(below, moments.low - margin, -np.inf)
            self.ceiling = np.where(above, moments.high + margin, np.inf)
        return self, moments

    def scaled(self, moments: Moments, how: str, centre: Array) -> FeatureMap:
        """Return the map under a value of `standardize` other than auto. Local.

        `centre` flags the columns that lose their mean.
        """
        if how == "off":
            return self
        spread = moments.spread
        divisor = np.full_like(spread, spread.max(initial=0))
        if how == "on":  # one-hot columns count as the category would
            divisor = np.where(one_hot(moments), moments.high - moments.low, spread)
        # A constant column has no unit of its own, and must not count for less than the others.
        unit = 1.0 if how == "on" else min(1.0, spread.max(initial=0) or 1.0)
        shift = np.where(centre, self.mean, 0) if np.any(centre) else self.shift
        return dataclasses.replace(self, shift=shift, divisor=np.where(spread > 0, divisor, unit))

    def unclipped(self) -> FeatureMap:
        return dataclasses.replace(self, floor=np.empty(0), ceiling=np.empty(0))

    @property
    def clipped(self) -> list[str]:
        """The columns in which training met wild cells, if they are clipped."""
        columns = np.flatnonzero(np.isfinite(self.floor) | np.isfinite(self.ceiling))
        return [self.layout.names[position] for position in self.numeric[columns]]

    @property
    def names(self) -> Sequence[str]:
        """The input columns in use."""
        names = self.layout.names
        if isinstance(names, Numbered) and len(self.numeric) == len(names):
            return names
        categories = (position_of(names, name) or 0 for name in self.levels)
        return [names[position] for position in sorted([*self.numeric.tolist(), *categories])]

    @property
    def count(self) -> int:
        return len(self.numeric) + len(self.levels)

    @property
    def width(self) -> int:
        levels, cycles = (sum(map(len, named.values())) for named in (self.levels, self.cycles))
        return len(self.numeric) + levels + 2 * cycles

    def inputs_of_outputs(self) -> Array:
        """Return the position in the layout of the column that each output comes from."""
        names = [name for name, levels in self.levels.items() for _ in levels]
        names += [name for name, cycles in self.cycles.items() for _ in 2 * cycles]
        positions = {name: position_of(self.layout.names, name) for name in set(names)}
        return np.append(self.numeric, [positions[name] for name in names]).astype(np.intp)

    def bytes_for(self, frame: Frame) -> int:
        """Estimate the memory that `transform` takes on this rank."""
        X, levels = frame.matrix, self.width - len(self.numeric)
        cells = len(frame) * (levels if levels <= MAX_DENSE_LEVELS else 3 * len(self.levels))
        if X is None or isinstance(X, np.ndarray) or len(self.shift):
            size = 8 if X is None else max(4, X.dtype.itemsize)
            return 2 * size * (cells + len(frame) * len(self.numeric))
        return 24 * (cells + X.nnz)

    def align(self, frame: Frame) -> Frame:
        """Give a frame's columns, its label too, the names they had in training. Collective."""
        return self.layout.align(frame, self.names if frame.matrix is None else ())

    def transform(self, frame: Frame, warn: Callable[[str], None] | None = None) -> Matrix:
        """Return this rank's rows: the frame's own matrix if nothing changes. Collective.

        `warn` is told of levels that training never saw.
        """
        frame = self.align(frame)
        X = self._numbers(frame)
        values = X if isinstance(X, np.ndarray) else X.data
        with np.errstate(over="ignore", invalid="ignore"):
            flat = values.reshape(-1)
            suspect = not np.isfinite(flat @ flat)
        if frame.comm.any(suspect):
            self._refuse_extremes(frame, X)
        circles = [
            on_circle(X[:, self._place(name)], cycle)
            for name, cycles in self.cycles.items()
            for cycle in cycles
        ]
        X = self._rescaled(X, suspect)
        blocks = [X, *self._one_hot(frame, warn), *circles]
        inputs = len(self.layout.names)
        if frame.matrix is not None and frame.matrix.shape[1] > inputs:
            blocks.append(frame.matrix[:, inputs:])
        if len(blocks) == 1:
            return X
        if all(isinstance(block, np.ndarray) for block in blocks):
            return np.hstack(blocks, dtype=X.dtype)
        from scipy import sparse

        return sparse.hstack([sparse.csr_array(b) for b in blocks], format="csr", dtype=X.dtype)

    def affine(self) -> tuple[Array, Array, Array]:
        """Return each output column's LIBSVM index, shift and divisor.

        Data that had no LIBSVM indices is numbered from 1, without the label.
        """
        if others := [*self.levels, *self.date_formats]:
            raise InputError(
                f"The model reads categories or dates ({listed(others)}), and LIBSVM reads only "
                "numbers. Train on numeric columns to export a model."
            )
        if self.clipped:
            raise InputError(
                f"The model clips wild cells in {listed(self.clipped)}, and LIBSVM cannot. Mend "
                "them, or train with --standardize off."
            )
        first = getattr(self.layout.names, "first_index", None)
        indices = self.without_label(self.numeric) + (1 if first is None else first)
        shift = self.shift if len(self.shift) else np.zeros(self.width)
        return indices, shift, self.divisor if len(self.divisor) else np.ones(self.width)

    def to_tree(self) -> Tree:
        return vars(self) | {
            "layout": self.layout.to_tree(),
            "date_formats": Json(self.date_formats),
            "levels": Json(self.levels),
            "cycles": Json(self.cycles),
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> FeatureMap:
        tree = read_whole(tree)
        plain = {name: v.value if isinstance(v, Json) else v for name, v in tree.items()}
        plain["layout"] = Layout.from_tree(tree["layout"])
        return cls(**plain)

    def _place(self, name: str) -> int:
        """Return a numeric column's place in the output."""
        return int(self.numeric.searchsorted(position_of(self.layout.names, name) or 0))

    def without_label(self, positions: Array) -> Array:
        """Turn positions in the layout into positions among its inputs."""
        label = self.layout.label_position
        return positions if label is None else positions - (positions > label)

    def _numbers(self, frame: Frame) -> Matrix:
        """Return the numeric columns of an aligned frame as floats, NaN where missing."""
        X = frame.matrix
        if X is None:
            X = np.empty((len(self.numeric), len(frame)))
            names = [self.layout.names[position] for position in self.numeric]
            suspect = np.ones(len(names), np.int8)
            for at, name in enumerate(names):
                if (
                    name not in self.date_formats
                    and (plain := plain_numbers(frame, name)) is not None
                ):
                    X[at], suspect[at] = plain, False
            for at in np.flatnonzero(frame.comm.max(suspect)).tolist():
                if (name := names[at]) in self.date_formats:
                    X[at] = days(frame, name, self.date_formats[name])
                else:
                    X[at] = numbers(frame, name, AS_CATEGORY)
            return np.ascontiguousarray(X.T)
        if len(self.numeric) < X.shape[1]:
            lacks_label = X.shape[1] < len(self.layout.names)
            if X.shape[1] > len(self.layout.names):  # scipy's choosing costs memory for each column
                X = X[:, : len(self.layout.names)]
            X = X[:, self.without_label(self.numeric) if lacks_label else self.numeric]
        dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
        dense = isinstance(X, np.ndarray)
        X = np.ascontiguousarray(X, dtype) if dense else X.astype(dtype, copy=False)
        if codes := numbers_among(frame.source.na_values):
            X = X.copy()
            values = np.asarray(X if dense else X.data)
            values[np.isin(values, np.array(codes, dtype))] = np.nan
        return X

    def _refuse_extremes(self, frame: Frame, X: Matrix) -> None:
        if self.complete:
            missing = np.isnan(X.sum(axis=1))
            frame.refuse(missing, lambda _: "a value of the precomputed kernel is missing.")
        extreme = abs(X) > np.float64(LARGEST)

        def fault(row: int) -> str:
            column = extreme[[row]].nonzero()[1][0]
            return (
                f"column {self.layout.names[self.numeric[column]]!r} holds {X[row, column]:g}, "
                "which is infinite or too large. Mend it, or name it in --na-values."
            )

        frame.refuse(extreme.sum(axis=1) > 0, fault)

    def _rescaled(self, X: Matrix, gaps: bool) -> Matrix:
        if not (gaps or len(self.divisor) or len(self.floor)):
            return X
        if not isinstance(X, np.ndarray):
            if not len(self.shift):
                values = (
                    np.where(np.isnan(X.data), self.mean[X.indices], X.data) if gaps else X.data
                )
                if len(self.floor):
                    values = values.clip(self.floor[X.indices], self.ceiling[X.indices])
                values = values / self.divisor[X.indices] if len(self.divisor) else values
                return type(X)((values.astype(X.dtype, copy=False), X.indices, X.indptr), X.shape)
            X = X.toarray()  # the model was trained on dense rows of this width
        width = X.shape[1]
        shift = self.shift if len(self.shift) else np.zeros(width)
        divisor = self.divisor if len(self.divisor) else np.ones(width)
        floor = self.floor if len(self.floor) else np.full(width, -np.inf)
        ceiling = self.ceiling if len(self.ceiling) else np.full(width, np.inf)
        result = np.empty_like(X)
        _rescale(X, self.mean, floor, ceiling, shift, divisor, result)
        return result

    def _one_hot(self, frame: Frame, warn: Callable[[str], None] | None) -> list[Matrix]:
        """An unseen level sets no column."""
        if not self.levels:
            return []
        hot, width = np.empty((len(frame), len(self.levels)), np.int32), 0
        for index, (name, known) in enumerate(self.levels.items()):
            if frame.matrix is not None and isinstance(self.layout.inputs, Numbered):
                name = frame.matrix_names[position_of(self.layout.inputs, name) or 0]
            codes, found = level_codes(frame, name)
            positions = _matched(found, known)
            hot[:, index] = np.where(positions < 0, -1, width + positions)[codes]
            if warn and (unseen := [found[at] for at in np.flatnonzero(positions < 0)]):
                rows = frame.comm.sum(int((hot[:, index] < 0).sum()))
                warn(
                    f"Column {name!r} has {len(unseen):,} level(s) that training never saw, in "
                    f"{rows:,} of {frame.nrows:,} rows: {listed(sorted(unseen))}. They count as "
                    f"none of {listed(known)}."
                )
            width += len(known)
        seen = hot >= 0
        if width <= MAX_DENSE_LEVELS:
            block = np.zeros((len(frame), width), np.uint8)
            block[seen.nonzero()[0], hot[seen]] = 1
            return [block]
        starts = narrowed(csr.offsets(seen.sum(axis=1)))
        return [csr.matrix(np.ones(starts[-1]), hot[seen], starts, width)]


def _matched(found: list[str], known: list[str]) -> Array:
    """Return each level's position among the known ones, or -1.

    Another case or spacing, or other leading zeros, match if only one level fits.
    """

    def loosely(level: str) -> str:
        return re.sub(r"^0+(?=\d+$)", "", level.strip()).casefold()

    exact = {level: position for position, level in enumerate(known)}
    loose: dict[str, int] = {}
    if not exact.keys() >= set(found):
        for position, key in enumerate(map(loosely, known)):
            loose[key] = -1 if key in loose else position
    return np.array([exact[v] if v in exact else loose.get(loosely(v), -1) for v in found], int)


@compiled()
def _rescale(
    X: Array, mean: Array, floor: Array, ceiling: Array, shift: Array, divisor: Array, result: Array
) -> None:
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            value = mean[column] if np.isnan(X[row, column]) else X[row, column]
            value = min(max(value, floor[column]), ceiling[column])
            result[row, column] = (value - shift[column]) / divisor[column]
