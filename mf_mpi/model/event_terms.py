"""What a model of events holds beside its factors."""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from mf_mpi.data.events import Events
from mf_mpi.data.weights import Weighting
from mf_mpi.model.top_k import Linked, Top
from mf_mpi.options import Options


@dataclass
class EventTerms:
    """The same on all ranks."""

    weighting: Weighting
    diagonal: Array  # a QᵀQ + λ I, which is diagonal for the stored factors
    trend: Array  # what each item's factors have been multiplied by
    popularity: Array  # each item's users; the recent ones, if trends count
    links: Top | None = None  # see als.links; times link_weight and their targets' trends

    def linked(self, pairs: Events, rows: Array) -> Linked | None:
        """Return what the links add to the lists of some local users."""
        return linked_to(self.links, self.weighting, pairs, rows)

    def add_links(self, scores: Array, items: Array, weights: Array) -> None:
        """Add the links of one user's items to their score of each item."""
        if self.links:
            ends = np.array([0, len(items)])
            Linked(ends[:1], ends[1:], items, weights, self.links).add(slice(1), scores[None], 0)


def linked_to(links: Top | None, weighting: Weighting, pairs: Events, rows: Array) -> Linked | None:
    if links is None:
        return None
    places, starts = pairs.places_of(rows)
    weights = weighting.weights(pairs, places) * (pairs.values[places] > 0)
    return Linked(starts[:-1], starts[1:], pairs.items[places], weights, links)


def trend_of(pairs: Events, weighting: Weighting, options: Options) -> tuple[Array, Array]:
    """Return each item's trend and its popularity. Collective."""
    popularity = weighting.recent_users(pairs, options.trend_half_life if options.trend else 0)
    trend = np.ones(pairs.item_count)
    if options.trend:
        trend = weighting.rise(pairs, popularity) ** options.trend
    return trend.astype(np.float32), popularity.astype(np.float32)
