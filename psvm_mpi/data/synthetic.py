"""Synthetic two-class data: overlapping Gaussian clusters, several to a class."""

import numpy as np

from lowrank_io.arrays import Array

CLUSTERS = 16
# Distance of a cluster's centre from the origin, in deviations. At this overlap over half of the
# rows become support vectors.
SPREAD = 2.0
# Rows are drawn in batches keyed by position, so any rank can make any range of them.
BATCH_ROWS = 4096


def clusters(rows: range, features: int, seed: int) -> tuple[Array, Array]:
    """Return the given rows of the endless data set that `seed` names, and their labels, ±1."""
    centres = np.random.default_rng([seed, 0]).normal(size=(CLUSTERS, features))
    centres *= SPREAD / np.sqrt(features)
    X = np.empty((len(rows), features), np.float32)
    y = np.empty(len(rows), np.int8)
    for first in range(rows.start - rows.start % BATCH_ROWS, rows.stop, BATCH_ROWS):
        rng = np.random.default_rng([seed, 1 + first // BATCH_ROWS])
        cluster = rng.integers(CLUSTERS, size=BATCH_ROWS)
        points = centres[cluster] + rng.standard_normal((BATCH_ROWS, features), np.float32)
        start, stop = max(first, rows.start), min(first + BATCH_ROWS, rows.stop)
        kept, target = (
            slice(start - first, stop - first),
            slice(start - rows.start, stop - rows.start),
        )
        X[target], y[target] = points[kept], 2 * (cluster[kept] % 2) - 1
    return X, y
