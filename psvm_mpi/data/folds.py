"""Stratified folds that do not depend on the rank count."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.keyed_random import uniform

FOLD_STREAM = 4


def assign_folds(comm: Comm, strata: Array, folds: int, seed: int) -> Array:
    """Return each local row's fold. Collective.

    The rows are lined up by stratum, and each run of `folds` rows gets the folds in random order.
    """
    counts = np.array(
        comm.allgather(np.bincount(strata, minlength=comm.max(strata.max(initial=0)) + 1))
    )
    totals, mine = counts.sum(axis=0), counts[comm.rank]
    starts = totals.cumsum() - totals + counts[: comm.rank].sum(axis=0)
    place = np.empty(len(strata), np.int64)
    place[np.argsort(strata, kind="stable")] = np.arange(len(strata))
    place += (starts - (mine.cumsum() - mine))[strata]

    runs, run = np.unique(place // folds, return_inverse=True)
    seats = runs[:, None] * folds + np.arange(folds)
    order = uniform(seats.ravel(), seed, FOLD_STREAM).reshape(seats.shape).argsort(axis=1)
    return order[run, place % folds]
