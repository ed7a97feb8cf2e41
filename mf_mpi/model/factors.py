"""What every algorithm learns."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.arrays import Array


@dataclass
class Factors:
    """A known pair scores offset + user_bias + item_bias + user_factors · item_factors.

    All are in the ratings' own units. A rank holds its own users, and its block of the items.
    """

    offset: float
    user_factors: Array
    user_bias: Array
    item_factors: Array
    item_bias: Array
    # SVD++'s y. Their sum over a user's items is already part of `user_factors`.
    implicit_factors: Array | None = None
    # What the steps and penalties were set from, for folding in more ratings.
    noise: float = 1.0
    sparsity: float = 0.0
    damping: float = 1.0
    # Times σ² / n. A file of format 1 has none, and was trained with these.
    user_bias_penalty: float = 4.0
    item_bias_penalty: float = 4.0

    @classmethod
    def flat(cls, offset: float, users: int, items: int) -> Factors:
        """Score every pair alike."""
        shapes = (users, 0), users, (items, 0), items
        user_factors, user_bias, item_factors, item_bias = (np.zeros(s, np.float32) for s in shapes)
        return cls(offset, user_factors, user_bias, item_factors, item_bias)

    def user_arrays(self) -> dict[str, Array]:
        return {"user_factors": self.user_factors, "user_bias": self.user_bias}

    def item_arrays(self) -> dict[str, Array]:
        names = "item_factors", "item_bias", "implicit_factors"
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def with_users(self, change: Callable[[Array], Array]) -> Factors:
        """Apply `change` to each array that has a row for each user."""
        return self._changed(self.user_arrays(), change)

    def with_items(self, change: Callable[[Array], Array]) -> Factors:
        return self._changed(self.item_arrays(), change)

    def transposed(self) -> Factors:
        return dataclasses.replace(
            self,
            user_factors=self.item_factors,
            user_bias=self.item_bias,
            item_factors=self.user_factors,
            item_bias=self.user_bias,
            user_bias_penalty=self.item_bias_penalty,
            item_bias_penalty=self.user_bias_penalty,
        )

    def _changed(self, arrays: dict[str, Array], change: Callable[[Array], Array]) -> Factors:
        changed: dict[str, Any] = {name: change(array) for name, array in arrays.items()}
        return dataclasses.replace(self, **changed)
