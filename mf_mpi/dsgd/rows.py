"""Making and preparing the rows that the compiled loops update."""

import math
from typing import NamedTuple

import numpy as np

from lowrank_io.arrays import Array, aligned_zeros, tiles
from lowrank_io.runtime.jit import compiled
from lowrank_io.runtime.keyed_random import mixed
from mf_mpi.dsgd.loops import LANES, STEP

ROWS_AT_ONCE = 2048


class Steps(NamedTuple):
    """One epoch's step and penalty for a row with n ratings.

    step = rate / √(1 + n / settled), for a bias without the root
    penalty = flat + root / √n + once / n
    """

    rate: float
    settled: float = math.inf
    flat: float = 0.0
    root: float = 0.0
    once: float = 0.0


def row_width(factors: int) -> int:
    return LANES * (1 + math.ceil(factors / LANES))


def new_rows(count: int, factors: int) -> Array:
    return aligned_zeros(count, row_width(factors))


def packed_factors(rows: Array, factors: int, unit: float) -> Array:
    """Return the factors times `unit`, in the rows' own memory, which they overwrite."""
    packed = rows.reshape(-1)[: len(rows) * factors].reshape(len(rows), factors)
    for part in tiles(len(rows), ROWS_AT_ONCE):
        packed[part] = factors_of(rows[part], factors) * unit
    return packed


def factors_of(rows: Array, factors: int) -> Array:
    return rows[..., LANES : LANES + factors]


def set_steps(rows: Array, counts: Array, factor: Steps, bias: Steps) -> None:
    """Write the steps into the headers. A row whose count is zero will not move."""
    _set_steps(rows, STEP, counts, np.array([factor, bias], float))


def randomize(
    rows: Array, factors: int, codes: Array, centre: float, deviations: Array, key: np.uint64
) -> None:
    """Draw the factors of the rows whose deviation is not zero, keyed by their codes."""
    _randomize(rows, LANES, factors, codes, np.float32(centre), deviations.astype(np.float32), key)


@compiled()
def _set_steps(rows: Array, first: int, counts: Array, both: Array) -> None:
    factor = Steps(both[0, 0], both[0, 1], both[0, 2], both[0, 3], both[0, 4])
    bias = Steps(both[1, 0], both[1, 1], both[1, 2], both[1, 3], both[1, 4])
    for row in range(len(rows)):
        n = max(counts[row], 1.0)
        moves, per_rating = counts[row] > 0, 1 / n
        # A bias is a mean, whose best step falls as 1 / n. Factors need longer ones to take shape.
        rates = factor.rate / math.sqrt(1 + n / factor.settled), bias.rate / (1 + n / bias.settled)
        for part, steps in enumerate((factor, bias)):
            step = rates[part] * moves
            penalty = steps.flat + steps.root * math.sqrt(per_rating) + steps.once * per_rating
            rows[row, first + 2 * part] = step
            rows[row, first + 2 * part + 1] = max(0.0, 1 - step * penalty)


@compiled()
def _randomize(
    rows: Array, skip: int, factors: int, codes: Array, centre: np.float32, deviations: Array,
    key: np.uint64,
) -> None:  # fmt: skip
    """The sum of four uniform draws is close to normal, and vectorises."""
    quarter, to_unit = np.uint64(0xFFFF), np.float32(3**0.5 / 2**16)
    for row in range(len(rows)):
        if deviations[row]:
            drawn, scale = rows[row, skip:], deviations[row] * to_unit
            for k in range(factors):
                bits = mixed(np.uint64(np.int64(codes[row]) * factors + k), key)
                total = np.int32(-2 * 0xFFFF)
                for shift in range(0, 64, 16):
                    total += np.int32(bits >> np.uint64(shift) & quarter)
                drawn[k] = centre + scale * np.float32(total)
