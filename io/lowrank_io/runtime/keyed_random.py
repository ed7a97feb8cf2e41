"""Random numbers keyed by seed and global position, so that the rank count cannot change them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowrank_io.arrays import Array

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / φ, whose multiples spread evenly


def mixed(position: Any, key: Any) -> Any:
    """SplitMix64: 64 well-mixed bits for a uint64, or for an array. Compiled code may call it."""
    bits = position * GOLDEN + key
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def hashed(positions: ArrayLike, *key: int) -> Array:
    """Return 64 random bits for each integer position; `key` names the stream."""
    stream = np.random.SeedSequence(key).generate_state(1, np.uint64)
    return mixed(np.array(positions, np.uint64, ndmin=1), stream)


def uniform(positions: ArrayLike, *key: int) -> Array:
    """Return a float64 in [0, 1) for each integer position."""
    return (hashed(positions, *key) >> np.uint64(11)).view(np.int64) * 2.0**-53
