"""From the rows that were read to ratings by user, and between ids and codes."""

from dataclasses import dataclass, field

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from mf_mpi.data.by_user import History, by_user
from mf_mpi.data.ratings import Ratings

# The rows as read, their copy sorted by user, and what arrives from the other ranks.
SORTING_BYTES_PER_RATING = 28


class Ids:
    """The ids of all users, or of all items; a code is a position. The same on all ranks."""

    def __init__(self, texts: Array) -> None:
        self.texts = texts
        self._code_of: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.texts)

    def codes(self, texts: Array) -> Array:
        """An absent id gets −1."""
        if not self._code_of:
            self._code_of = {text: code for code, text in enumerate(self.texts.tolist())}
        return np.array([self._code_of.get(text, -1) for text in texts.tolist()], np.int32)

    def extended(self, distinct: Array) -> tuple["Ids", Array]:
        """Return these ids followed by the new ones of `distinct`, and its codes among them."""
        codes = self.codes(distinct)
        new = codes < 0
        codes[new] = len(self) + np.arange(new.sum())
        return Ids(np.concatenate([self.texts, distinct[new]])), codes


@dataclass
class Dataset:
    history: History
    users: Ids
    items: Ids
    rated: bool  # False for bare pairs, whose values are then 1
    notes: list[str] = field(default_factory=list)
    repeats: int = 0


def as_dataset(job: Job, ratings: Ratings, blocks: int = -1) -> Dataset:
    """Collective."""
    job.require_memory(
        SORTING_BYTES_PER_RATING * len(ratings), "Sorting the ratings", "Run on more nodes."
    )
    with job.stage("partition"):
        shape = len(ratings.user_ids), len(ratings.item_ids)
        history = by_user(job, ratings.user, ratings.item, values_of(ratings), shape, blocks)
    return _described(history, Ids(ratings.user_ids), Ids(ratings.item_ids), ratings)


def lined_up(job: Job, ratings: Ratings, users: Ids, items: Ids, edges: Array) -> Dataset:
    """Sort more ratings by the codes and the blocks of others. New ids come last. Collective."""
    users, user_codes = users.extended(ratings.user_ids)
    items, item_codes = items.extended(ratings.item_ids)
    pairs = user_codes[ratings.user], item_codes[ratings.item]
    history = by_user(job, *pairs, values_of(ratings), (len(users), len(items)), edges)
    return _described(history, users, items, ratings)


def values_of(ratings: Ratings) -> Array:
    return np.ones(len(ratings), np.float32) if ratings.value is None else ratings.value


def _described(history: History, users: Ids, items: Ids, ratings: Ratings) -> Dataset:
    repeats = history.comm.sum(len(ratings) - len(history.items))
    note = f"{repeats:,} repeated pairs of user and item: the last rating counts."
    notes = ratings.notes + [note] * bool(repeats)
    return Dataset(history, users, items, ratings.value is not None, notes, repeats)
