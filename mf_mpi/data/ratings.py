"""Ratings: which columns hold them, ids as codes that all ranks share, and what looks wrong."""

import dataclasses
import re
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.csr import is_sparse
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.read_options import ReadOptions
from lowrank_io.reading.files import read_frame
from lowrank_io.reading.paths import Paths
from lowrank_io.runtime.comm import Comm
from lowrank_io.table.columns import TILE_ROWS, Numbers, as_column
from lowrank_io.table.frame import Frame, as_frame
from lowrank_io.table.inference import days, infer_type, levels, numbers, recode
from lowrank_io.table.names import listed
from mf_mpi.data.rating_columns import header_hints, rating_columns
from mf_mpi.options import RatingColumns

MAX_ID_LENGTH = 1000
# Whole numbers whose largest is this many times their mean have a long tail, as counts do.
COUNTS_TAIL = 20
SECONDS_PER_DAY = 86_400
WHOLE_FLOAT = r"-?(0|[1-9]\d*)\.(0+|\d+e\+\d\d)"


@dataclass
class Ratings:
    """This rank's rows, in input order. Repeated pairs are left in."""

    comm: Comm
    user: Array  # int32 positions in `user_ids`
    item: Array
    value: Array | None  # float32
    time: Array | None  # numbers as given; dates as seconds since 1970
    user_ids: Array  # str; the same on all ranks, ordered by length and then alphabetically
    item_ids: Array
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.user)


def as_ids(values: Any) -> Array:
    """Return ids as text: 1, 1.0 and "1" are one id, and "007" is another than "7". Local."""
    one = isinstance(values, str | bytes) or not hasattr(values, "__iter__")
    listed = [values] if one else values if hasattr(values, "dtype") else list(values)
    return as_column(listed).texts().astype(str)


def read_ratings(
    job: Job,
    paths: Paths,
    read_options: ReadOptions,
    columns: RatingColumns | None = None,
    pairs_only: bool = False,
) -> Ratings:
    """Read files of ratings; with `pairs_only`, just the ids of every row. Collective."""
    columns = columns or RatingColumns()
    frame = read_frame(job, paths, read_options, header_hints(columns))
    with job.stage("read"):
        return _from_table(job.comm, _as_table(frame), columns, pairs_only)


def as_ratings(
    job: Job,
    data: Any,
    values: Any = None,
    columns: RatingColumns | None = None,
    pairs_only: bool = False,
) -> Ratings:
    """Accept a frame, a DataFrame, a sparse matrix, rows, or pairs with `values`. Collective."""
    columns = columns or RatingColumns()
    if is_sparse(data) and data.format == "coo":  # CSR would add up a repeated pair
        data, values = np.column_stack([data.row, data.col]), data.data
    frame = as_frame(job.comm, data, values)
    frame.adopt_header(header_hints(columns))
    table = _as_table(frame)
    # A copy, since `_from_table` empties it.
    table = dataclasses.replace(table, columns=dict(table.columns))
    return _from_table(frame.comm, table, columns, pairs_only)


def _as_table(frame: Frame) -> Frame:
    """A sparse matrix is users by items; a dense one has a row for each rating."""
    X = frame.matrix
    if X is None:
        return frame
    if is_sparse(X):
        if frame.label_name:
            raise InputError(
                f"{frame.source.name} holds labelled sparse rows, not ratings. Give the columns "
                "user, item and rating."
            )
        entries = X.tocoo()
        columns = {"user": entries.row + frame.first, "item": entries.col, "rating": entries.data}
        source = dataclasses.replace(frame.source, runs=[])
        return Frame(frame.comm, {k: Numbers(v) for k, v in columns.items()}, source=source)
    if X.shape[1] > 4:
        raise InputError(
            f"{frame.source.name} is a dense array of {X.shape[1]:,} columns. Give a row of user, "
            "item and rating for each rating, or a sparse matrix of users by items."
        )
    split = {name: Numbers(X[:, j]) for j, name in enumerate(frame.matrix_names)}
    return dataclasses.replace(frame, columns=split | frame.columns, matrix=None, matrix_names=())


def _from_table(comm: Comm, frame: Frame, wanted: RatingColumns, pairs_only: bool) -> Ratings:
    """Takes the frame's columns away as it goes, to keep the peak of memory low."""
    names = rating_columns(frame, wanted, pairs_only)
    notes = ["Columns: " + ", ".join(f"{role} {name!r}" for role, name in names.items()) + "."]
    value = time = None
    if "rating" in names:
        value = _values(frame, names["rating"])
        empty = np.isnan(value)
        if first := frame.first_of(empty, frame.where):
            count = comm.sum(int(empty.sum()))
            if count == frame.nrows:
                raise InputError(f"{frame.source.name}: column {names['rating']!r} is empty.")
            notes.append(f"Left out {count:,} rows with no rating (the first: {first}).")
            frame, value = frame.take(~empty), value[~empty]
        del empty
        notes += _describe(comm, value, frame.nrows)
    if not frame.nrows and not pairs_only:
        raise InputError(f"{frame.source.name} holds no ratings.")
    if "time" in names:
        time = _times(frame, names["time"], insist=wanted.time is not None)
    frame.columns = {names[role]: frame.columns[names[role]] for role in ("user", "item")}
    user, user_ids = _codes(frame, names["user"], pairs_only, notes)
    item, item_ids = _codes(frame, names["item"], pairs_only, notes)
    return Ratings(comm, user, item, value, time, user_ids, item_ids, notes)


def _values(frame: Frame, name: str) -> Array:
    exact = numbers(frame, name, " If the ratings are in another column, name it with --rating.")
    with np.errstate(over="ignore"):
        value = np.ascontiguousarray(exact, np.float32)
    frame.refuse(np.isinf(value), lambda row: f"the rating {exact[row]:g} is too large.")
    return value


def _times(frame: Frame, name: str, insist: bool) -> Array | None:
    """Training needs no times, so a faulty column is an error only if the user named it."""
    frame = dataclasses.replace(frame, source=dataclasses.replace(frame.source, na_values=()))
    try:
        found = infer_type(frame, name)
        if found.kind == "date":
            time = days(frame, name, found.date_format) * SECONDS_PER_DAY
        else:
            time = numbers(frame, name)
        frame.refuse(np.isnan(time), lambda row: f"column {name!r} is empty.")
    except InputError:
        if insist:
            raise
        return None
    return time.astype(np.result_type(*frame.comm.allgather(time.dtype)), copy=False)


def _codes(frame: Frame, name: str, keep_empty: bool, notes: list[str]) -> tuple[Array, Array]:
    """Ids are taken as written, so `NA` and `0` are ids whatever means a missing rating."""
    codes, ids = levels(frame.comm, frame.columns.pop(name))
    if ids.dtype == object:
        if max(map(len, ids), default=0) > MAX_ID_LENGTH:
            frame.refuse(
                codes == len(ids) - 1,
                lambda row: f"the id in column {name!r} has over {MAX_ID_LENGTH:,} characters.",
            )
        codes, ids = _whole_floats_as_integers(codes, ids)
        notes += _note_odd_ids(frame, name, codes, ids)
    if frame.comm.any(codes.min(initial=0) < 0):
        if not keep_empty:
            frame.refuse(codes < 0, lambda row: f"column {name!r} holds no id.")
        codes, ids = codes + 1, np.append("", ids)
    return codes, ids.astype(str, copy=False)


def _whole_floats_as_integers(codes: Array, ids: Array) -> tuple[Array, Array]:
    """pandas writes 7 as 7.0 once its column has had a gap, and numpy as 7.000e+00."""
    if not all(re.fullmatch(WHOLE_FLOAT, text) and float(text) % 1 == 0 for text in ids):
        return codes, ids
    new_codes, integers = levels(Comm(), as_column([int(Decimal(text)) for text in ids]))
    return recode(codes, new_codes), integers


def _note_odd_ids(frame: Frame, name: str, codes: Array, ids: Array) -> list[str]:
    """A word or two among numeric ids is more likely a gap or a header than an id."""
    words = (code for code, text in enumerate(ids) if not (text.isascii() and text.isdecimal()))
    odd = list(islice(words, 3))
    if not 0 < len(odd) <= 2 < len(ids) - len(odd):
        return []
    first = frame.first_of(codes == odd[0], frame.where)
    return [f"The ids in {name!r} are numbers, but for {listed(ids[odd].tolist())} ({first})."]


def _describe(comm: Comm, value: Array, total: int) -> list[str]:
    if not total:
        return []
    low, high = comm.min(value.min(initial=np.inf)), comm.max(value.max(initial=-np.inf))
    tally = np.zeros(3)
    for part in (value[rows] for rows in tiles(len(value), TILE_ROWS)):
        tally += part.sum(dtype=float), np.sum(part == 0), np.sum(part != np.rint(part))
    added, zeros, fractions = comm.sum(tally)
    notes = [f"Ratings run from {low:g} to {high:g}."]
    if low == high:
        notes.append("All ratings are equal. To rank items from such data, use --algorithm bpr.")
    elif zeros > total / 2:
        notes.append(
            f"{zeros / total:.0%} of the ratings are 0. If 0 means not rated, leave them out with "
            "--na-values 0, or use --algorithm bpr."
        )
    elif low >= 0 and not fractions and high > COUNTS_TAIL * added / total:
        notes.append("The values look like counts, not ratings. --algorithm bpr suits counts.")
    return notes
