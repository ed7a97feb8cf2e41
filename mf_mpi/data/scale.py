"""The distribution of the ratings."""

import math
from dataclasses import dataclass

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import REORDER, compiled
from mf_mpi.data.by_user import History


@dataclass
class Scale:
    """The training ratings' distribution."""

    mean: float
    deviation: float
    low: float
    high: float

    @classmethod
    def measure(cls, history: History) -> "Scale":
        """Collective."""
        comm, values, starts = history.comm, history.values, history.starts
        low = comm.min(float(values.min(initial=np.inf)))
        high = comm.max(float(values.max(initial=-np.inf)))
        parts = (values[starts[rows.start] : starts[rows.stop]] for rows in history.block_users())
        moments = np.array([_moments(part, low) for part in parts]).reshape(-1, 3)
        count, first, second = history.sum_blocks(moments).tolist()
        variance = max(0.0, second / count - (first / count) ** 2)
        return cls(low + first / count, math.sqrt(variance), low, high)


@compiled(fastmath=REORDER)
def _moments(values: Array, origin: float) -> tuple[float, float, float]:
    first = second = 0.0
    for n in range(len(values)):
        first += values[n] - origin
        second += (values[n] - origin) ** 2
    return float(len(values)), first, second
