"""The ratings of one training, laid out once for any number of runs with other options."""

import functools

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import hashed
from mf_mpi.data.by_user import History
from mf_mpi.data.scale import Scale
from mf_mpi.data.variance import bias_variances
from mf_mpi.dsgd.columns import Columns
from mf_mpi.dsgd.grid import Grid, build_grid
from mf_mpi.dsgd.rotation import Rotation
from mf_mpi.model.factors import Factors
from mf_mpi.streams import Stream

# More held-out ratings give a steadier signal to stop on, but are learned only late.
HELD_SHARE = 0.05
HELD_RATINGS = (500, 200_000)
MOST_HELD_SHARE = 0.2
FEWEST_TO_HOLD_OUT = 200
ORDERS_AT_ONCE = 12  # an epoch drives the code that draws them out of the cache


class Problem:
    def __init__(
        self, job: Job, history: History, seed: int, hold_out: bool, scale: Scale,
        item_counts: Array | None = None, trained: Factors | None = None,
    ) -> None:  # fmt: skip
        """`trained` is the model that the ratings are folded into, if any. Collective."""
        self.trained = trained
        self.job, self.history, self.seed, self.scale = job, history, seed, scale
        item_counts = history.item_counts() if item_counts is None else item_counts
        self.columns = Columns.balanced(job.comm, item_counts, history.blocks)
        # Of this rank's rows. One whose count is set to zero stays as it is.
        self.user_counts = history.user_counts().astype(np.float64)
        self.item_counts = item_counts[self.columns.own].astype(np.float64)
        self.ratings, self.sparsity = int(item_counts.sum()), sparsity(history, item_counts)
        self.rotation = Rotation(job, history.blocks, self.ratings, len(item_counts))
        held = np.clip(HELD_SHARE * self.ratings, *HELD_RATINGS)
        enough = hold_out and self.ratings >= FEWEST_TO_HOLD_OUT
        self.held_share = min(float(held) / self.ratings, MOST_HELD_SHARE) if enough else 0.0
        self._orders: dict[int, Array] = {}

    def order(self, epoch: int) -> Array:
        """Return the column at each position. Local."""
        if epoch not in self._orders:
            columns, epochs = np.arange(self.history.blocks), range(epoch, epoch + ORDERS_AT_ONCE)
            self._orders = {
                e: hashed(columns, self.seed, Stream.ORDER, e).argsort() for e in epochs
            }
        return self._orders[epoch]

    @functools.cached_property
    def bias_variances(self) -> tuple[float, float]:
        """Of the users and of the items. Collective."""
        return bias_variances(self.history, self.scale, self.ratings)

    @functools.cached_property
    def grid(self) -> Grid:
        """The grid whose payload is the rating. Local."""
        history = self.history
        return build_grid(
            self.job, history, self.columns, history.values, self.held_share, self.seed
        )


def sparsity(history: History, item_counts: Array) -> float:
    """Return the ratings' mean 1/√n, of their users plus of their items. Collective."""
    roots = np.sqrt(history.user_counts())
    users = history.sum_blocks(np.array([roots[rows].sum() for rows in history.block_users()]))
    return float((users + np.sqrt(item_counts).sum()) / item_counts.sum())
