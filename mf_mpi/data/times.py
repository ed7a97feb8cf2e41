"""Times: their unit, a date among them, and their quantiles."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import uniform
from mf_mpi.streams import Stream

SECONDS_PER_DAY = 86_400
# From 1973 on. Each thousandfold is the same in milliseconds, microseconds or nanoseconds.
FIRST_UNIX_SECOND = 1e8
SAMPLE = 100_000  # quantiles are those of about this many times


def quantiles(comm: Comm, times: Array, shares: Sequence[float] | Array) -> Array:
    """Return the times that so many shares of the known ones precede, or NaN. Collective."""
    first, total = comm.span(len(times))
    drawn = np.arange(total) if total <= SAMPLE else uniform(range(SAMPLE), Stream.FOLDS) * total
    rows = drawn.astype(np.int64) - first
    sample = np.sort(comm.concatenate(times[rows[(rows >= 0) & (rows < len(times))]]))
    sample = sample[~np.isnan(sample)]
    if not len(sample):
        return np.full(len(shares), np.nan)
    return sample[(np.asarray(shares) * len(sample) + 1e-9).astype(int)]


def ticks_per_day(comm: Comm, times: Array) -> float:
    """Know Unix times by their size. Smaller numbers count as days. Collective."""
    middle = float(quantiles(comm, times, [0.5])[0])
    if not middle >= FIRST_UNIX_SECOND:
        return 1
    return SECONDS_PER_DAY * 1000 ** int(math.log10(middle / FIRST_UNIX_SECOND) // 3)


def in_days(comm: Comm, times: Array) -> Array:
    """Collective."""
    return times.astype(np.float64) / ticks_per_day(comm, times)


def moment(comm: Comm, text: str, times: Array) -> float:
    """Read `--test-from` in the unit of `times`. Collective."""
    ticks, date = ticks_per_day(comm, times), None
    try:
        if "-" in text[1:]:
            date = datetime.fromisoformat(text)
        elif math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    if date is None:
        raise InputError(
            "--test-from must be a date such as 2024-12-31, with a time of day or not, or a number "
            f"as in the column of times, not {text!r}."
        )
    if ticks == 1:
        raise InputError("The times are neither dates nor Unix times. Give --test-from a number.")
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() * (ticks / SECONDS_PER_DAY)
