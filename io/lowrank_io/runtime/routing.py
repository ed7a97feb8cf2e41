"""Moving rows to the ranks that own them, and answers back."""

import functools
import math

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.runtime.comm import Comm

FETCHED_BYTES = 2**22  # at a time
GATHERED_BYTES = 2**21  # so few arrive whole sooner than the asking would take


class Routing:
    """All methods are collective. Rows arrive by sender, and in each sender's order."""

    def __init__(self, comm: Comm, owners: Array) -> None:
        """`owners` has a rank for each local row."""
        self._comm, self._rows = comm, len(owners)
        if comm.size > 1:
            self._order = owners.astype(np.min_scalar_type(comm.size)).argsort(kind="stable")
            self._sent = np.bincount(owners, minlength=comm.size)

    @classmethod
    def by_range(cls, comm: Comm, bounds: Array, numbers: Array) -> Routing:
        """Rank r owns the numbers from bounds[r] to bounds[r + 1]. A row of −1 stays here."""
        if comm.size == 1:
            return cls(comm, numbers)
        return cls(
            comm, np.where(numbers < 0, comm.rank, bounds.searchsorted(numbers, "right") - 1)
        )

    @functools.cached_property
    def received(self) -> Array:
        """How many rows come from each rank."""
        return self._comm.exchange(self._sent, [1] * self._comm.size)[0]

    @property
    def plan(self) -> tuple[Array, Array]:
        """The order in which rows leave, and how many go to each rank."""
        if self._comm.size == 1:
            return np.arange(self._rows), np.array([self._rows])
        return self._order, self._sent

    def to_owners(self, rows: Array) -> Array:
        if self._comm.size == 1:
            return rows
        arrived, self.received = self._comm.exchange(rows.take(self._order, axis=0), self._sent)
        return arrived

    def from_owners(self, answers: Array) -> Array:
        """Return one answer for each delivered row to the rank and the place that it came from."""
        if self._comm.size == 1:
            return answers
        return placed(self._comm.exchange(answers, self.received)[0], self._order)


def fetch(comm: Comm, bounds: Array, rows: Array, wanted: Array) -> Array:
    """Return the `wanted` ones of rows that the ranks hold between `bounds`. Collective."""
    if comm.size == 1:
        return rows[wanted]
    row_bytes = max(8, rows.itemsize * math.prod(rows.shape[1:]))
    if bounds[-1] * row_bytes <= GATHERED_BYTES:
        return comm.concatenate(rows, np.diff(bounds)).take(wanted, axis=0)
    result = np.empty((len(wanted), *rows.shape[1:]), rows.dtype)
    for part in tiles(comm.max(len(wanted)), 1 + FETCHED_BYTES // row_bytes):
        routing = Routing.by_range(comm, bounds, wanted[part])
        asked = routing.to_owners(wanted[part]) - bounds[comm.rank]
        result[part] = routing.from_owners(rows.take(asked, axis=0))
    return result


def placed(values: Array, places: Array) -> Array:
    """Undo `values = original[places]`."""
    result = np.empty_like(values)
    result[places] = values
    return result


def redistribute(comm: Comm, rows: Array, bounds: Array) -> Array:
    """Move rows that are spread in rank order, so that the ranks hold `bounds`. Collective."""
    first, _ = comm.span(len(rows))
    return comm.exchange(rows, np.diff(bounds.clip(first, first + len(rows))))[0]
