"""Whether columns are of one scale already, judged by their moments. Local."""

import numpy as np

from lowrank_io.arrays import Array
from psvm_mpi.data.moments import Moments

ALIKE = 2  # columns whose deviations, or whose ranges, are within this factor are of one scale
# Pixels and word weights are many columns with many zeros, and a rare one's range says little.
MANY_COLUMNS, MANY_ZEROS = 32, 1 / 3
ALIKE_IF_COMMON, ALIKE_IF_RARE = 8, 1000  # factors on the median range
UNIT_ROWS = 0.8, 1.001  # the mean squared length of normalised rows, of which a few are empty
# A linear kernel has no gamma to take up the unit, so C = 1 suits only sizes near 1.
LEAST_TOTAL_VARIANCE, MOST_DEVIATION = 0.1, 8
WHOLE = 1e-9  # the rounding in a sum of shares
FAR_OFF = 10  # spreads from the origin, where a kernel on products sees little but the offset


def of_one_scale(moments: Moments) -> bool:
    varied = moments.take(moments.low < moments.high)
    ranges, filled = varied.high - varied.low, varied.nonzero / varied.rows
    if len(ranges) < 2 or _alike(varied.deviation) or _alike(ranges):
        return True
    median = np.median(ranges)
    if (ranges[filled > 0.5] < median / ALIKE_IF_COMMON).any():
        return False
    if normalised(varied):
        return True
    if len(ranges) < MANY_COLUMNS or filled.mean() > 1 - MANY_ZEROS:
        return False
    dominant = np.average(ranges, weights=(varied.deviation / varied.deviation.max()) ** 2)
    return bool(dominant <= ALIKE_IF_COMMON * median and ranges.min() >= median / ALIKE_IF_RARE)


def one_hot(moments: Moments) -> Array:
    """Flag the runs of two-valued columns of which each row has one set: a category's levels."""
    ranges, flags = moments.high - moments.low, np.zeros(len(moments.mean), bool)
    with np.errstate(all="ignore"):
        shares = (moments.mean - moments.low) / ranges
        # Only a column of two values reaches this variance (Bhatia and Davis).
        binary = np.isclose((moments.deviation / ranges) ** 2, shares * (1 - shares), 1e-6, 0)
    columns = np.flatnonzero(binary)
    totals, free = np.append(0, shares[columns].cumsum()), 0
    stops = totals.searchsorted(totals[:-1] + 1 - WHOLE).clip(max=len(columns))
    for start in np.flatnonzero(abs(totals[stops] - totals[:-1] - 1) < WHOLE):
        stop = stops[start]
        if start >= free and columns[stop - 1] - columns[start] == stop - 1 - start:
            flags[columns[start:stop]], free = True, stop
    return flags


def normalised(moments: Moments) -> bool:
    """Whether wide rows have length 1, as TF-IDF's do."""
    squares = moments.mean @ moments.mean + moments.deviation @ moments.deviation
    return len(moments.mean) >= MANY_COLUMNS and UNIT_ROWS[0] < squares < UNIT_ROWS[1]


def near_unit_size(moments: Moments) -> bool:
    deviation = moments.deviation
    return bool(deviation @ deviation >= LEAST_TOTAL_VARIANCE and deviation.max() <= MOST_DEVIATION)


def far_from_origin(moments: Moments) -> bool:
    return bool(abs(moments.mean).max() > FAR_OFF * moments.spread.max())


def like_indicators(moments: Moments) -> bool:
    """Whether the columns are of one scale with a category's levels, which are 0 or 1."""
    return _alike(np.append((moments.high - moments.low)[moments.low < moments.high], 1))


def _alike(sizes: Array) -> bool:
    return bool(sizes.max() <= ALIKE * sizes.min())
