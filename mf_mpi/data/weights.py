"""How much each pair of a log counts, and which items are on the rise.

    weight = log₂(1 + n) · (v / n / typical)^value_power · 2^(−age / half_life) / mean

for a pair of n events whose values sum to v. `typical` and `mean` take out the units. Terms are
rounded to multiples of 2⁻²⁴ before they are summed, so no rank count changes a sum.
"""

from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from mf_mpi.data.events import Events
from mf_mpi.data.times import quantiles
from mf_mpi.options import Options

# The present is the time that this share of the pairs precede: a few wild dates do not move it.
PRESENT = 0.999
# An old pair keeps this share of its weight, so that a user who comes back is still known.
LEAST_RECENCY = 1 / 64
# No value counts as further than this factor from the typical one.
VALUE_RANGE = 1000
# An item's recent users count beside so many that it is expected to have had.
PRIOR_USERS, PRIOR_SHARE_OF_MEAN = 0.5, 0.1
UNIT = 2**24
ALL = slice(None)


@dataclass
class Weighting:
    """The same on all ranks."""

    value_power: float
    half_life: float  # in days; 0 is none
    now: float = 0.0
    typical: float = 1.0
    mean: float = 1.0
    tallied: bool = False  # no pair repeats, so the values stand for the numbers of events

    @classmethod
    def measure(cls, pairs: Events, options: Options) -> tuple[Weighting, Array]:
        """Also return the weights of the `pairs`, which are summed and positive. Collective."""
        comm, weighting = pairs.comm, cls(options.value_power, options.half_life)
        total = comm.sum(len(pairs.items))
        if pairs.times is not None:
            weighting.now = float(quantiles(comm, pairs.times, [PRESENT])[0])
        logs = _fixed(np.log(pairs.values.astype(np.float64) / pairs.counts))
        weighting.typical = float(np.exp(comm.sum(int(logs.sum())) / UNIT / total))
        weighting.tallied = not comm.any(bool((pairs.counts > 1).any()))
        weights = weighting.weights(pairs)
        weighting.mean = comm.sum(int(_fixed(weights).sum())) / UNIT / total
        return weighting, weights / np.float32(weighting.mean)

    def events(self, pairs: Events, rows: slice | Array = ALL) -> Array:
        """Return how often each pair has happened; never, unless its values sum above 0. Local."""
        events = self._sizes(pairs, rows) if self.tallied else pairs.counts[rows]
        return (events * (pairs.values[rows] > 0)).astype(np.float32)

    def fresh_weights(self, counts: Array) -> Array:
        """Return the weights of pairs whose events are recent, and of typical values. Local."""
        return np.log2(1 + counts, dtype=np.float32) / np.float32(self.mean)

    def weights(self, pairs: Events, rows: slice | Array = ALL) -> Array:
        """Local."""
        weights = self.fresh_weights(pairs.counts[rows])
        if self.value_power:
            weights *= self._sizes(pairs, rows) ** self.value_power
        if self.half_life and pairs.times is not None:
            weights *= self._recency(pairs.times[rows], self.half_life).clip(LEAST_RECENCY)
        return weights

    def recent_users(self, pairs: Events, half_life: float) -> Array:
        """Count each item's users, each by how recent they are. Collective."""
        if not half_life or pairs.times is None:
            return pairs.item_counts().astype(np.float64)
        recency = _fixed(self._recency(pairs.times, half_life))
        return (
            pairs.comm.sum(np.bincount(pairs.items, recency, pairs.item_count).astype(float)) / UNIT
        )

    def rise(self, pairs: Events, recent: Array) -> Array:
        """Return each item's share of `recent` users over its share in training. Collective."""
        usual = self.recent_users(pairs, self.half_life)
        prior = PRIOR_USERS + PRIOR_SHARE_OF_MEAN * recent.sum() / np.count_nonzero(usual)
        return (recent + prior) / (usual * recent.sum() / usual.sum() + prior)

    def _sizes(self, pairs: Events, rows: slice | Array) -> Array:
        sizes = pairs.values[rows] / (self.typical * np.maximum(pairs.counts[rows], 1))
        return sizes.clip(1 / VALUE_RANGE, VALUE_RANGE)

    def _recency(self, times: Array, half_life: float) -> Array:
        """A pair with no time is older than any with one."""
        return np.nan_to_num(np.exp2(np.minimum(times - self.now, 0) / half_life))


def _fixed(terms: Array) -> Array:
    return np.rint(terms.astype(np.float64) * UNIT).astype(np.int64)
