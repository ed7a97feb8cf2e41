"""Judging lists against the pairs that they should hold."""

import numpy as np

from lowrank_io.arrays import Array
from mf_mpi.data.by_user import History


def judge(lists: Array, relevant: History, length: int) -> dict[str, Array]:
    """Return each list's precision, recall and NDCG. Local.

    There is one list for each local user who has a relevant pair. −1 is an empty place.
    """
    counts = relevant.user_counts()
    users, counts = np.flatnonzero(counts) + relevant.users.start, counts[counts > 0]
    hits = np.isin(users[:, None] * relevant.item_count + lists, relevant.keys()) & (lists >= 0)
    gains = 1 / np.log2(2 + np.arange(max(lists.shape[1], min(length, relevant.item_count))))
    ideal, found = gains.cumsum()[np.minimum(counts, length) - 1], hits.sum(axis=1)
    return {
        "precision": found / length,
        "recall": found / counts,
        "ndcg": (hits * gains[: hits.shape[1]]).sum(axis=1) / ideal,
    }
