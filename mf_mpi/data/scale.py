"""The distribution of the ratings: where they lie, and which of them are wild."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.jit import REORDER, compiled
from mf_mpi.data.by_user import History

SAMPLE = 2000
# The bulk is the ratings without this share at each end, and at least one from ten ratings on.
TAIL = 0.01
# A rating is wild if it lies so many widths of the bulk outside it. Long tails stay mostly within.
WILD_WIDTHS = 10
# So many widths of the bulk from zero, float32 has lost six of its 24 bits to the distance.
FAR_WIDTHS = 64


@dataclass
class Scale:
    """The training ratings' distribution, in their own units."""

    mean: float
    deviation: float
    low: float
    high: float
    origin: float = 0.0  # see History

    @classmethod
    def measure(cls, history: History) -> Scale:
        """Collective."""
        values, starts, origin = history.values, history.starts, history.origin
        low, high = extremes(history.comm, values)
        parts = (values[starts[rows.start] : starts[rows.stop]] for rows in history.block_users())
        moments = np.array([_moments(part, low) for part in parts]).reshape(-1, 3)
        count, first, second = history.sum_blocks(moments).tolist()
        variance = max(0.0, second / count - (first / count) ** 2)
        mean = low + first / count
        return cls(origin + mean, math.sqrt(variance), origin + low, origin + high, origin)

    @property
    def star(self) -> float:
        """What one star would be if the ratings ran from 1 to 5."""
        return (self.high - self.low) / 4


def extremes(comm: Comm, values: Array) -> tuple[float, float]:
    """Collective."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (np.inf, -np.inf)
    return comm.min(low), comm.max(high)


def sampled(comm: Comm, values: Array) -> Array:
    """Return evenly spaced values of all ranks. Collective."""
    first, total = comm.span(len(values))
    stride = 1 + total // SAMPLE
    return comm.concatenate(values[-first % stride :: stride].astype(np.float64))


def sorted_sample(comm: Comm, values: Array) -> Array:
    """Collective."""
    return np.sort(sampled(comm, values))


def bulk(sample: Array) -> tuple[float, float]:
    """Return the range of a sorted sample without its tails."""
    tail = math.ceil(TAIL * len(sample)) if len(sample) >= 10 else 0
    return float(sample[tail]), float(sample[-1 - tail])


def fences(comm: Comm, values: Array) -> tuple[float, float]:
    """Return the range outside which a rating is wild. Collective."""
    low, high = bulk(sorted_sample(comm, values))
    reach = WILD_WIDTHS * (high - low) or math.inf  # nearly all are equal: the rest is the signal
    return low - reach, high + reach


def origin_of(comm: Comm, values: Array) -> float:
    """Return 0, or a middle rating if float32 would lose the ratings' differences. Collective."""
    sample = sorted_sample(comm, values)
    if not len(sample):
        return 0.0
    (low, high), middle = bulk(sample), float(sample[len(sample) // 2])
    if low == high and not comm.any(bool((values != values.astype(np.float32)).any())):
        return 0.0
    return middle if abs(middle) > FAR_WIDTHS * (high - low) else 0.0


def tamed(history: History) -> tuple[History, int]:
    """Move wild ratings to the nearest end of the others, and count them. Collective.

    One of them would otherwise decide the mean and the deviation, and so every step and penalty.
    """
    comm, values = history.comm, history.values
    (least, most), (low, high) = fences(comm, values), extremes(comm, values)
    if least <= low and high <= most:
        return history, 0
    tame = values[(values >= least) & (values <= most)]
    clipped = values.clip(*extremes(comm, tame))
    return dataclasses.replace(history, values=clipped), comm.sum(len(values) - len(tame))


@compiled(fastmath=REORDER)
def _moments(values: Array, origin: float) -> tuple[float, float, float]:
    first = second = 0.0
    for n in range(len(values)):
        first += values[n] - origin
        second += (values[n] - origin) ** 2
    return float(len(values)), first, second
