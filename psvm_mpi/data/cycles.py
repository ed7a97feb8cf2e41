"""The hour and the weekday of a date, each as a point on a circle: 23:59 is next to midnight."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.table.inference import count_distinct

MINUTES_PER_DAY, WEEK = 1440, 7
# Dates with no time get a weekday if they fill this share of their span. The weekdays of monthly
# figures, or of a few birthdays, are noise.
DAILY = 0.5


def cycles_in(comm: Comm, days: Array) -> list[str]:
    """Name the cycles that some dates, in days since 1970, go through. Collective."""
    days = days[~np.isnan(days)]
    dates, minutes = np.divmod(np.rint(days * MINUTES_PER_DAY).astype(np.int64), MINUTES_PER_DAY)
    distinct = count_distinct(comm, dates)
    timed = count_distinct(comm, minutes) > 1
    span = comm.max(dates.max(initial=-(2**40))) - comm.min(dates.min(initial=2**40)) + 1
    weekly = distinct >= WEEK and (timed or distinct >= DAILY * span)
    return [name for name, found in (("hour", timed), ("weekday", weekly)) if found]


def on_circle(days: Array, cycle: str) -> Array:
    """Return two columns; a missing date is the centre. Local."""
    turns = days % 1 if cycle == "hour" else np.floor(days) % WEEK / WEEK
    return np.nan_to_num(np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]))
