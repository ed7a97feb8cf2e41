"""Decides which training columns are numbers, dates or categories, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.table.columns import Text
from lowrank_io.table.frame import Frame
from lowrank_io.table.inference import (
    ColumnType,
    count_distinct,
    infer_type,
    levels,
    numbers,
    plain_numbers,
)
from lowrank_io.table.names import listed, position_of
from psvm_mpi.data.alignment import ENOUGH_ROWS, Layout
from psvm_mpi.options import ColumnOptions

COUNTER_SPAN = 2  # a counter from which up to half of the rows were taken is still one
MANY_ROWS = 200  # a measurement, such as an age, does not take so many values once each
# The last word of a name such as `PassengerId`, `row_no` or `Unnamed: 0`.
ID_NAME = re.compile(
    r"((?<![A-Za-z])(?i:[a-z]?id|idx|index|key|no|nr|num|number|row|serial)|[a-z](Id|ID|No)|#)\W*$"
    r"|^Unnamed: "
)
AS_CATEGORY = " For a category, name the column in --categorical-columns."


@dataclass
class Choice:
    numeric: Array  # positions in the layout, dates included
    date_formats: dict[str, str] = field(default_factory=dict)
    levels: dict[str, list[str]] = field(default_factory=dict)  # "" is the missing level
    constant: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def choose_columns(frame: Frame, layout: Layout, options: ColumnOptions) -> Choice:
    """Collective."""
    ignored = resolve_columns(frame, options.ignored_columns)
    roles = resolve_columns(frame, [layout.label, options.id_column, options.weights_column])
    if len(set(roles)) < len(roles):
        raise InputError("The label, --id-column and --weights-column must be different columns.")
    unused = {*ignored, *roles, frame.label_name}
    declared = resolve_columns(frame, options.categorical_columns)
    kept = {*declared, *resolve_columns(frame, options.keep_columns)}
    categories = [name for name in (*declared, *frame.source.categorical) if name not in unused]
    choice = Choice(np.empty(0, np.intp), notes=[f"Ignored: {listed(ignored)}."] if ignored else [])
    free_text, counters = [], []
    table = [] if frame.matrix is not None else list(frame.columns)
    table = [name for name in table if name not in unused and name not in categories]
    for name, doubtful, filling in zip(table, *_survey(frame, table), strict=True):
        found = infer_type(frame, name) if doubtful else ColumnType("number")
        if found.kind == "date":
            choice.date_formats[name] = found.date_format
        elif found.kind == "number":
            if filling and name not in kept and _is_counter(frame, name):
                counters.append(name)
        else:
            categories.append(name)
            if found.first_word and (name in kept or not _is_free_text(frame, name)):
                choice.notes.append(
                    f"Column {name!r} is mostly numbers, but is text because of "
                    f"{found.first_word}. If that means missing, name it in --na-values."
                )
    for name in (name for name in layout.names if name in categories) if categories else ():
        if name not in kept and _is_free_text(frame, name):
            free_text.append(name)
        elif (
            len(found_levels := sorted(set(level_codes(frame, name)[1]))) > 1
            or not options.ignore_const_cols
        ):
            choice.levels[name] = found_levels
        else:
            choice.constant.append(name)
    numeric = np.ones(len(layout.names), bool)
    numeric[_positions(layout, [*unused, *categories])] = False
    if numeric.sum() == len(counters) and not choice.levels:
        counters = []  # there is nothing else to learn from
    numeric[_positions(layout, counters)] = False
    choice.numeric = np.flatnonzero(numeric)
    for names, reason in ((counters, "row counters"), (free_text, "mostly distinct text")):
        if names:
            choice.notes.append(
                f"Left out as {reason}: {listed(names)}. To use one, name it in --keep-columns."
            )
    return choice


def level_codes(frame: Frame, name: str) -> tuple[Array, list[str]]:
    """Return each row's position in a list of levels that all ranks share. Collective."""
    codes, texts = levels(frame.comm, frame.column(name))
    found = texts.tolist()
    if frame.source.by_text_rules:  # pandas writes 1 as 1.0 once its column has had a gap
        found = [re.sub(r"^(-?\d+)\.0+$", r"\1", text) for text in found]
    return codes, found + [""] * frame.comm.any(codes.min(initial=0) < 0)  # which -1 indexes


def resolve_columns(frame: Frame, typed: Any) -> list[str]:
    """Accept one name, or a list of names or of positions; also `a,b`, as people type it."""
    names: list[str] = []
    for entry in [typed] if isinstance(typed, str) else () if typed is None else typed:
        if isinstance(entry, int | np.integer) and 0 <= entry < frame.shape[1]:
            names.append(frame.names[entry])
        elif entry is not None:
            parts = [entry] if frame.find(entry) else str(entry).split(",")
            names += map(frame.resolve, parts)
    return names


def _positions(layout: Layout, names: Sequence[str | None]) -> list[int]:
    found = (position_of(layout.names, name) for name in names if name)
    return [position for position in found if position is not None]


def _survey(frame: Frame, names: list[str]) -> tuple[Array, Array]:
    """Flag the columns that may be no numbers, and the whole numbers that nearly fill their range.

    Collective, with one message for all.
    """
    found = np.zeros((len(names), 4))  # other than numbers, not whole, the largest, −the smallest
    for facts, name in zip(found, names, strict=True):
        values = plain_numbers(frame, name)
        facts[0] = values is None or (
            isinstance(frame.raw(name), Text) and not frame.source.untyped
        )
        if values is None:
            facts[1] = True
            continue
        values = values.astype(float, copy=False)
        facts[1] = not np.array_equal(values, np.rint(values))
        facts[2:] = np.nan_to_num([values.max(initial=-np.inf), -values.min(initial=np.inf)])
    other, fraction, high, negated_low = frame.comm.max(found).T
    with np.errstate(over="ignore"):
        span = high + negated_low + 1
    counts = (frame.nrows <= span) & (span <= COUNTER_SPAN * frame.nrows)
    return other > 0, counts & (fraction == 0) & (frame.nrows >= ENOUGH_ROWS)


def _is_free_text(frame: Frame, name: str) -> bool:
    hashes = frame.column(name).as_text().cells.drop_nulls().hash().to_numpy()
    return frame.nrows >= ENOUGH_ROWS and count_distinct(frame.comm, hashes) > frame.nrows / 2


def _is_counter(frame: Frame, name: str) -> bool:
    """Whether whole numbers that nearly fill their range are distinct, and no measurement."""
    values = numbers(frame, name, AS_CATEGORY).astype(np.float64)
    high, negated_low = frame.comm.max(np.max([values, -values], axis=1, initial=-np.inf))
    if count_distinct(frame.comm, (values + negated_low).astype(np.int64)) < frame.nrows:
        return False
    if frame.nrows >= MANY_ROWS or ID_NAME.search(name):
        return True
    steps = np.diff(frame.comm.concatenate(values))
    in_order = bool((steps > 0).all() or (steps < 0).all())
    numbered = -negated_low <= 5 or high >= 1000  # from the start, or too high for an age
    nameless = not frame.named or name == "C1"
    return in_order + bool(numbered) + nameless >= 2
