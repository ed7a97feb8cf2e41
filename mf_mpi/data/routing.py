"""Moving questions and rows between the ranks that own consecutive ranges of users."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm


class Routing:
    """Takes local rows to the owners of their users, and the answers back. Collective."""

    def __init__(self, comm: Comm, bounds: Array, users: Array) -> None:
        """A row whose user is −1 stays on this rank."""
        self._comm = comm
        if comm.size > 1:
            owners = np.where(users < 0, comm.rank, bounds.searchsorted(users, "right") - 1)
            self._order = owners.astype(np.min_scalar_type(comm.size)).argsort(kind="stable")
            self._sent = np.bincount(owners, minlength=comm.size)
            self._received, _ = comm.exchange(self._sent, [1] * comm.size)

    def to_owners(self, rows: Array) -> Array:
        if self._comm.size == 1:
            return rows
        return self._comm.exchange(rows[self._order], self._sent)[0]

    def from_owners(self, answers: Array) -> Array:
        """Return one answer for each delivered row to the rank and the place that it came from."""
        if self._comm.size == 1:
            return answers
        returned, _ = self._comm.exchange(answers, self._received)
        result = np.empty_like(returned)
        result[self._order] = returned
        return result


def redistribute(comm: Comm, rows: Array, bounds: Array) -> Array:
    """Move rows that are spread in rank order, so that the ranks hold `bounds`. Collective."""
    first, _ = comm.span(len(rows))
    return comm.exchange(rows, np.diff(bounds.clip(first, first + len(rows))))[0]
