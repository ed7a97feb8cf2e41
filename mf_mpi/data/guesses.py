"""Checks of the columns that were taken by position. All are collective."""

from typing import NoReturn

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.table.frame import Frame
from mf_mpi.data.rating_columns import TABLE_ADVICE, Roles
from mf_mpi.data.scale import bulk, fences, sorted_sample

FEWEST_ROWS = 20  # in fewer, every user may well appear once
RATING_LEVELS = 12  # a scale of stars or points has no more
# From 1990 to 2040, and the ticks a second in which such times are counted.
UNIX_SECONDS, TICKS = (6.3e8, 2.2e9), (1, 1e3, 1e6, 1e9)
SHORTEST_LOG_SECONDS = 600


def check_ratings(frame: Frame, roles: Roles, value: Array) -> None:
    if "rating" not in roles.guessed or not frame.nrows:
        return
    sample = sorted_sample(frame.comm, value)
    low, high = bulk(sample)
    timely = any(
        UNIX_SECONDS[0] < low / ticks < high / ticks - SHORTEST_LOG_SECONDS < UNIX_SECONDS[1]
        for ticks in TICKS
    )
    if timely and len(np.unique(sample)) > min(RATING_LEVELS, len(sample) // 2 + 1):
        name = roles.names["rating"]
        _refuse(
            frame, roles, "rating", "it holds Unix times", f" If it is the time: --time {name}."
        )
    if frame.source.first_row and not frame.named:
        least, most = fences(frame.comm, value)
        first = value[: int(frame.first == 0)]
        frame.refuse(
            (first < least) | (first > most),
            lambda row: (
                f"the first line is unlike the rest, with the rating {first[row]:g}. If it is no "
                "rating, leave it out with --skip-rows 1; if it is one, say --no-header."
            ),
        )


def check_ids(frame: Frame, roles: Roles, users: Array, items: Array) -> None:
    """For training data, given as codes: a later file may well name each id once."""
    if not roles.guessed & {"user", "item"} or (total := frame.comm.sum(len(users))) < FEWEST_ROWS:
        return
    comm, codes = frame.comm, {"user": users, "item": items}
    distinct = {role: comm.max(int(rows.max(initial=0))) + 1 for role, rows in codes.items()}
    for role in codes:
        if role in roles.guessed and distinct[role] == total:
            _refuse(frame, roles, role, "no value in it repeats, as in a row number")
    few = max(distinct.values()) <= RATING_LEVELS
    if few and total > distinct["user"] * distinct["item"] and roles.spare:
        _refuse(frame, roles, "user", f"it has only {distinct['user']} values", TABLE_ADVICE)
    if frame.source.first_row and not frame.named and "rating" not in roles.names:
        # Above columns of words, a header shows only in that its words never come again.
        once = [comm.sum(np.bincount(c, minlength=distinct[r])) == 1 for r, c in codes.items()]
        alone = once[0][users] & once[1][items]
        if comm.sum(int(alone.sum())) == 1:
            frame.refuse(
                alone[: int(frame.first == 0)],
                lambda row: (
                    "the first line is unlike the rest, since neither of its ids comes again. Say "
                    "--header or --no-header."
                ),
            )


def _refuse(frame: Frame, roles: Roles, role: str, cause: str, advice: str = "") -> NoReturn:
    raise InputError(
        f"{frame.source.name}: by position, column {roles.names[role]!r} would be the {role}, but "
        f"{cause}. Name the columns with --user, --item and --rating.{advice}"
    )
