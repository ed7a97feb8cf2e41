"""Which algorithm `auto` stands for."""

import dataclasses

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from mf_mpi.data.by_user import by_user
from mf_mpi.data.guesses import RATING_LEVELS
from mf_mpi.data.rating_columns import stem
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.scale import sorted_sample
from mf_mpi.options import Options, check

# Columns of these names never hold ratings, and those of the next seldom.
QUANTITY_NAMES = ("quantity", "qty")
COUNT_NAMES = ("count", "plays", "playcount", "clicks", "views", "units", "amount")
# Amounts have a long tail: their 99th percentile is so many times their median. No scale of stars
# or points has that and more than RATING_LEVELS levels.
LONG_TAIL = 6
REPEATED_SHARE = 0.02


def with_algorithm(job: Job, options: Options, ratings: Ratings) -> Options:
    """Choose the algorithm unless it is given. A reason goes into the notes. Collective."""
    if options.algorithm != "auto":
        return options
    events = dataclasses.replace(options, algorithm="als")
    chosen = dataclasses.replace(options, algorithm="svd")
    unused = vars(options).keys() - events.applicable()
    suited = all(getattr(options, name) == getattr(Options(), name) for name in unused)
    if ratings.value is None:
        chosen = events
    elif suited and (reason := _why_amounts(job, ratings)):
        note = (
            f"The values are taken as amounts of events, not as ratings, since {reason}. To "
            "predict them as ratings, give --algorithm svd."
        )
        job.progress.note(note)
        ratings.notes.append(note)
        chosen = events
    check(chosen)
    return chosen


def _why_amounts(job: Job, ratings: Ratings) -> str:
    assert ratings.value is not None
    name = ratings.roles.names["rating"]
    if stem(name) in QUANTITY_NAMES:
        return f"their column is named {name!r}"
    sample = sorted_sample(job.comm, ratings.value)
    sample = sample[sample > 0]
    if stem(name) in COUNT_NAMES:
        reason = f"their column is named {name!r}"
    elif len(np.unique(sample)) > RATING_LEVELS and _long_tailed(sample):
        reason = "they have a long tail"
    else:
        return ""
    zeros = np.zeros(len(ratings), np.float32)
    pairs = len(by_user(job, ratings.user, ratings.item, zeros, ratings.shape).items)
    repeated = 1 - job.comm.sum(pairs) / job.comm.sum(len(ratings))
    if repeated < REPEATED_SHARE:
        return ""
    return f"{reason} and {repeated:.0%} of the rows repeat a pair"


def _long_tailed(sample: Array) -> bool:
    median, high = np.quantile(sample, [0.5, 0.99], method="lower")
    return bool(high >= LONG_TAIL * median)
