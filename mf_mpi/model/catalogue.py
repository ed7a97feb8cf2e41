"""What lists need to know about a model's items, worked out when it is first needed.

`bias` is collective. All that reads factors is local, and needs all items on this rank.

A user's factors are taken to solve (D + Σ w q qᵀ) p = Σ w t q over their items, with weights w and
targets t. That is how ALS finds them. For the other models it is a ridge regression, which comes
close. It gives a basket its factors, and splits any factors into a part for each item.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from mf_mpi.data.scale import Scale
from mf_mpi.model.event_terms import EventTerms
from mf_mpi.model.factors import Factors
from mf_mpi.model.top_k import Scanner
from mf_mpi.options import Options

# For gradient descent's models, D is this times an item's mean squared length.
RIDGE = 1.0
# bpr's target, in the same unit.
BPR_TARGET = 2.0


@dataclass
class Catalogue:
    comm: Comm  # over which the items are spread
    options: Options
    scale: Scale
    factors: Factors
    counts: Array
    terms: EventTerms | None

    @cached_property
    def bias(self) -> Array:
        """−∞ for an item that the model has learned nothing about."""
        join, factors = self.comm.concatenate, self.factors
        learned = join(factors.item_factors.any(axis=1)) if self.terms else self.counts > 0
        return np.where(learned, join(factors.item_bias), -np.inf)

    @property
    def popularity(self) -> Array:
        return self.terms.popularity if self.terms else self.counts

    def popular(self, bias: Array) -> Array:
        """Return the items whose bias is not −∞, the most popular first."""
        return self._by_popularity[bias[self._by_popularity] > -np.inf]

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(self.factors.item_factors)

    @cached_property
    def usual_user(self) -> Array:
        """The factors of a user with no items. Without biases, the factors carry the mean."""
        items = self.factors.item_factors
        if self.options.implicit or self.options.biased:
            return np.zeros(items.shape[1], np.float32)
        return np.average(items, 0, self.counts).astype(np.float32)

    def targets(self, items: Array, ratings: Array | float, user_bias: float = 0.0) -> Array:
        """Return what a user's own factors should add to the scores of their items.

        `ratings` are less the origin. Those of events only count as above 0 or not.
        """
        factors = self.factors
        if self.options.implicit:
            target = 1 if self.terms else BPR_TARGET * self._mean_square
            return np.full(len(items), target) * (ratings > 0)
        usual = factors.item_bias[items] + factors.item_factors[items] @ self.usual_user
        return ratings - (factors.offset - self.scale.origin + user_bias) - usual

    def parts(self, items: Array, weights: Array, targets: Array) -> Array:
        """Return a row for each item. Their sum and `usual_user` are the user's factors."""
        q = self.factors.item_factors[items].astype(np.float64)
        if self.terms:
            q, diagonal = q / self.terms.trend[items, None], self.terms.diagonal
        else:
            q, diagonal = q - self.usual_user, np.full(q.shape[1], RIDGE * self._mean_square)
        if len(items) > q.shape[1]:
            weighted = q * weights[:, None]
            parts = weighted @ np.linalg.inv(np.diag(diagonal) + q.T @ weighted)
        else:  # the same by Woodbury's identity, with a smaller system
            scaled = q / diagonal
            parts = np.linalg.inv(np.diag(1 / weights) + scaled @ q.T) @ scaled
        return (parts * targets[:, None]).astype(np.float32)

    def require_factors(self, purpose: str) -> None:
        if not self.factors.item_factors.shape[1]:
            raise InputError(
                f"A {self.options.algorithm} model has no item factors {purpose}. Train with "
                "--algorithm svd or als."
            )

    @cached_property
    def _by_popularity(self) -> Array:
        return np.argsort(-self.popularity, kind="stable")

    @cached_property
    def _mean_square(self) -> float:
        squares = np.square(self.factors.item_factors - self.usual_user, dtype=np.float64)
        return float(np.average(squares.sum(axis=1), weights=self.counts)) or 1.0
