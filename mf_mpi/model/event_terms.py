"""What a model of events holds beside its factors."""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from mf_mpi.data.events import Events
from mf_mpi.data.weights import Weighting
from mf_mpi.options import Options


@dataclass
class EventTerms:
    """The same on all ranks."""

    weighting: Weighting
    diagonal: Array  # a QᵀQ + λ I, which is diagonal for the stored factors
    trend: Array  # what each item's factors have been multiplied by
    popularity: Array  # each item's users; the recent ones, if trends count


def trend_of(pairs: Events, weighting: Weighting, options: Options) -> tuple[Array, Array]:
    """Return each item's trend and its popularity. Collective."""
    popularity = weighting.recent_users(pairs, options.trend_half_life if options.trend else 0)
    trend = np.ones(pairs.item_count)
    if options.trend:
        trend = weighting.rise(pairs, popularity) ** options.trend
    return trend.astype(np.float32), popularity.astype(np.float32)
