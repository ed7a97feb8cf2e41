"""Ratings: which columns hold them, ids as codes that all ranks share, and what looks wrong."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.csr import is_sparse
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.reading.files import read_frame
from lowrank_io.reading.paths import Paths
from lowrank_io.reading.pieces import REMEDY
from lowrank_io.runtime.comm import Comm
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.columns import MISSING, TILE_ROWS, Numbers
from lowrank_io.table.frame import Frame, as_frame
from lowrank_io.table.inference import days, infer_type, numbers
from mf_mpi.data.guesses import check_ids, check_ratings
from mf_mpi.data.ids import Ids, id_codes
from mf_mpi.data.rating_columns import (
    EVENTS_ADVICE,
    TABLE_ADVICE,
    Reading,
    Roles,
    header_hints,
    rating_columns,
)
from mf_mpi.data.scale import extremes, origin_of
from mf_mpi.data.times import SECONDS_PER_DAY
from mf_mpi.options import RatingColumns

# Whole numbers whose largest is this many times their mean have a long tail, as counts do.
COUNTS_TAIL = 20
BYTES_PER_ROW = 28  # while ids are numbered, beside the columns as they were read
MOST_EMPTY_SHARE = 0.1  # of a column that is taken for the users or the items by its position


@dataclass
class Ratings:
    """This rank's rows, in input order. Repeated pairs are left in."""

    comm: Comm
    user: Array  # int32 positions in `user_ids`; −1 is an empty cell, among pairs to predict
    item: Array
    value: Array | None  # float32, or float64 if there is an origin
    time: Array | None  # numbers as given; dates as seconds since 1970; NaN where empty
    user_ids: Ids  # ordered by length and then alphabetically
    item_ids: Ids
    notes: list[str] = field(default_factory=list)
    origin: float = 0.0  # see History
    time_fault: str = ""  # why a column that is named as times could not be read
    roles: Roles = field(default_factory=Roles)
    reading: Reading = field(default_factory=Reading)
    rating_notes: list[str] = field(default_factory=list)  # the `notes` that do not suit events

    def __len__(self) -> int:
        return len(self.user)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    def notes_for(self, events: bool) -> list[str]:
        return [note for note in self.notes if not (events and note in self.rating_notes)]

    def select(self, kept: Array) -> Ratings:
        """Keep the rows that a mask names, and only their ids. Collective."""
        user_ids, user = self.user_ids.used_by(self.user[kept])
        item_ids, item = self.item_ids.used_by(self.item[kept])
        value, time = (None if rows is None else rows[kept] for rows in (self.value, self.time))
        return Ratings(self.comm, user, item, value, time, user_ids, item_ids, origin=self.origin)


def read_ratings(
    job: Job,
    paths: Paths,
    read_options: ReadOptions,
    columns: RatingColumns | None = None,
    pairs_only: bool = False,
    earlier: Reading | None = None,
    events: bool = False,
) -> Ratings:
    """Read files of ratings; with `pairs_only`, just the ids of every row. Collective.

    `earlier` is how the training data was read, if this is later data. `events` need no values.
    """
    columns = columns or RatingColumns()
    hints, recorded = header_hints(columns, earlier), earlier.source if earlier else None
    frame = read_frame(job, paths, read_options, hints, recorded)
    job.require_more(BYTES_PER_ROW * len(frame), f"Reading {frame.source.name}", REMEDY)
    with job.stage("read"):
        return _from_table(job, _as_table(frame), columns, pairs_only, earlier, events)


def as_ratings(
    job: Job,
    data: Any,
    values: Any = None,
    columns: RatingColumns | None = None,
    pairs_only: bool = False,
    earlier: Reading | None = None,
    events: bool = False,
) -> Ratings:
    """Accept a frame, a DataFrame, a sparse matrix, rows, or pairs with `values`. Collective."""
    columns = columns or RatingColumns()
    if is_sparse(data) and data.format == "coo":  # CSR would add up a repeated pair
        data, values = np.column_stack([data.row, data.col]), data.data
    frame = as_frame(job.comm, _from_surprise(data), values)
    frame.adopt_header(header_hints(columns, earlier))
    table = _as_table(frame.read_as(earlier.source) if earlier else frame)
    # A copy, since `_from_table` empties it.
    table = dataclasses.replace(table, columns=dict(table.columns))
    return _from_table(job, table, columns, pairs_only, earlier, events)


def _from_surprise(data: Any) -> Any:
    """Return the rows of Surprise's `Dataset` or `Trainset`; other data passes."""
    if hasattr(data, "raw_ratings"):
        return [row[:3] for row in data.raw_ratings]
    if hasattr(data, "all_ratings"):
        return [(data.to_raw_uid(u), data.to_raw_iid(i), r) for u, i, r in data.all_ratings()]
    if hasattr(data, "folds_files"):
        raise InputError("Give one file of Surprise's folds at a time, as import_file(path).")
    return data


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
            f"{frame.source.name} is a dense array of {X.shape[1]:,} columns.{TABLE_ADVICE}"
        )
    split = {name: Numbers(X[:, j]) for j, name in enumerate(frame.matrix_names)}
    return dataclasses.replace(frame, columns=split | frame.columns, matrix=None, matrix_names=())


def _from_table(
    job: Job, frame: Frame, wanted: RatingColumns, pairs_only: bool, earlier: Reading | None,
    events: bool,
) -> Ratings:  # fmt: skip
    """Takes the frame's columns away as it goes, to keep the peak of memory low."""
    comm, roles = frame.comm, rating_columns(frame, wanted, pairs_only, earlier, events)
    names = roles.names
    if events and "rating" in roles.guessed and infer_type(frame, names["rating"]).kind != "number":
        del names["rating"]
    reading = Reading(names, list(frame.columns), frame.named, frame.source.recorded())
    notes = ["Columns: " + ", ".join(f"{role} {name!r}" for role, name in names.items()) + "."]
    value = time = None
    origin, time_fault, rating_notes = 0.0, "", []
    if "rating" in names:
        value = _values(frame, names["rating"], "rating" in roles.guessed)
        empty = np.isnan(value)
        if first := frame.first_of(empty, frame.where):
            count = comm.sum(int(empty.sum()))
            if count == frame.nrows:
                raise InputError(f"{frame.source.name}: column {names['rating']!r} is empty.")
            notes.append(f"Left out {count:,} rows with no rating (the first: {first}).")
            frame, value = frame.take(~empty), value[~empty]
        del empty
        check_ratings(frame, roles, value)
        origin = origin_of(comm, value)
        value = np.ascontiguousarray(value, np.float64 if origin else np.float32)
        rating_notes = _describe(comm, value, frame.nrows)
        notes += rating_notes
    if not frame.nrows and not pairs_only:
        raise InputError(f"{frame.source.name} holds no ratings.")
    if "time" in names:
        try:
            time = _times(frame, names["time"])
        except InputError as error:  # most commands need no times
            if "time" in roles.given:
                raise
            if "time" not in roles.guessed and frame.named:
                time_fault = str(error)
                notes.append(f"The times are not used. {error}")
    frame.columns = {names[role]: frame.columns[names[role]] for role in ("user", "item")}
    user, user_ids = id_codes(job, frame, names["user"], notes)
    item, item_ids = id_codes(job, frame, names["item"], notes)
    ratings = Ratings(comm, user, item, value, time, user_ids, item_ids, origin=origin)
    if not pairs_only and comm.any(min(user.min(initial=0), item.min(initial=0)) < 0):
        ratings = ratings.select(_identified(frame, roles, ratings, notes))
    if not earlier and not pairs_only:
        check_ids(frame, roles, ratings.user, ratings.item)
    return dataclasses.replace(
        ratings, notes=notes, time_fault=time_fault, roles=roles, reading=reading,
        rating_notes=rating_notes,
    )  # fmt: skip


def _identified(frame: Frame, roles: Roles, ratings: Ratings, notes: list[str]) -> Array:
    """Flag the rows that have a user and an item, and count the others in `notes`."""
    kept = np.ones(len(ratings), bool)
    for role, codes in (("user", ratings.user), ("item", ratings.item)):
        empty, name = kept & (codes < 0), roles.names[role]
        if first := frame.first_of(empty, frame.where):
            count, total = frame.comm.sum(np.array([empty.sum(), len(empty)]))
            if role in roles.guessed and count > MOST_EMPTY_SHARE * total:
                raise InputError(
                    f"{first}: column {name!r} holds no id, as in {count / total:.0%} of the "
                    f"rows. If it is the {role} all the same, name it with --{role}." + TABLE_ADVICE
                )
            notes.append(f"Left out {count:,} rows with no {role} (the first: {first}).")
            kept &= ~empty
    if not frame.comm.any(bool(kept.any())):
        raise InputError(f"{frame.source.name}: no row has both a user and an item.")
    return kept


def _values(frame: Frame, name: str, guessed: bool) -> Array:
    remedy = " If the ratings are in another column, name it with --rating; --relabel renames one."
    if guessed:
        remedy += EVENTS_ADVICE
    column = frame.relabelled(name).without(MISSING) if frame.source.relabel else frame.column(name)
    exact = numbers(frame, name, remedy, column)
    largest = np.finfo(np.float32).max
    huge = (exact > largest) | (exact < -largest) if exact.dtype.kind == "f" else np.zeros(0, bool)
    frame.refuse(huge, lambda row: f"the rating {exact[row]:g} is too large.")
    return exact


def _times(frame: Frame, name: str) -> Array | None:
    frame = dataclasses.replace(frame, source=dataclasses.replace(frame.source, na_values=()))
    found = infer_type(frame, name)
    if found.kind == "date":
        time = days(frame, name, found.date_format) * SECONDS_PER_DAY
    else:
        time = numbers(frame, name)
    if not frame.comm.any(not np.isnan(time).all()):
        return None
    return time.astype(np.result_type(*frame.comm.allgather(time.dtype)), copy=False)


def _describe(comm: Comm, value: Array, total: int) -> list[str]:
    if not total:
        return []
    low, high = extremes(comm, value)
    tally = np.zeros(3)
    for part in (value[rows] for rows in tiles(len(value), TILE_ROWS)):
        tally += part.sum(dtype=float), *map(np.count_nonzero, (part == 0, part != np.rint(part)))
    added, zeros, fractions = comm.sum(tally)
    digits = 6 if value.dtype == np.float32 else 15
    notes = [f"Ratings run from {low:.{digits}g} to {high:.{digits}g}."]
    if low == high:
        notes.append("All ratings are equal. To rank items from such data, use --algorithm als.")
    elif zeros > total / 2:
        notes.append(
            f"{zeros / total:.0%} of the ratings are 0. If 0 means not rated, leave them out with "
            "--na-values 0, or use --algorithm als."
        )
    elif low >= 0 and not fractions and high > COUNTS_TAIL * added / total:
        notes.append("The values look like counts, not ratings. --algorithm als suits counts.")
    return notes
