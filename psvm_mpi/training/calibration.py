"""Platt's sigmoid for each pair of classes: log-odds = slope × decision + intercept."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.comm import Comm
from psvm_mpi.model.voting import sigmoid

MOST_ITERATIONS = 100
SMALL_STEP = 1e-9
FLAT_SLOPE = 1e-3  # keeps the decisions' order, and says next to nothing else


def pairs_of_class(classes: int) -> Array:
    """Return, for each class, the numbers of the pairs that it is in."""
    first, second = np.triu_indices(classes, 1)
    return np.array([np.flatnonzero((first == c) | (second == c)) for c in range(classes)])


def fit_sigmoids(comm: Comm, decisions: Array, codes: Array, weights: Array) -> Array:
    """Return (slopes, intercepts), by Newton's method on all pairs at once. Collective.

    `decisions` holds each local row's held-out values in the pairs of its own class.
    """
    classes = decisions.shape[1] + 1
    first, second = np.triu_indices(classes, 1)
    pair = pairs_of_class(classes)[codes].ravel()
    own, f, w = codes.repeat(classes - 1), decisions.ravel(), weights.repeat(classes - 1)
    # Platt's targets stop short of 0 and 1, so that separable classes get a finite slope.
    counts = comm.sum(np.bincount(codes, minlength=classes))
    target = np.where(own == second[pair], counts[own] + 1, 1) / (counts[own] + 2)

    def totals(*terms: Array) -> Array:
        return comm.sum(np.array([np.bincount(pair, w * t, len(first)) for t in terms], float))

    def loss(line: Array) -> Array:
        z = line[0, pair] * f + line[1, pair]
        return totals(np.logaddexp(0, z) - target * z)[0]

    line = np.zeros((2, len(first)))
    current, length = loss(line), np.ones(len(first))
    for _ in range(MOST_ITERATIONS):
        p = sigmoid(line[0, pair] * f + line[1, pair])
        error, spread = p - target, p * (1 - p)
        by_slope, by_intercept, a, b, c = totals(
            error * f, error, spread * f**2, spread * f, spread
        )
        a, c = a * (1 + 1e-9) + 1e-30, c * (1 + 1e-9) + 1e-30
        step = np.array([c * by_slope - b * by_intercept, a * by_intercept - b * by_slope])
        step *= length / (a * c - b * b)
        tried = loss(line - step)
        better = tried <= current
        line, current = np.where(better, line - step, line), np.minimum(tried, current)
        length = np.where(better, 1.0, length / 2)
        if not comm.any(bool((abs(step) > SMALL_STEP * (1 + abs(line))).any())):
            break
    # Held-out values run the wrong way where they say nothing, as with a few rows of a class. The
    # best rising line is then the flat one through the classes' shares.
    second_share, first_share = totals(target, 1 - target)
    with np.errstate(divide="ignore", invalid="ignore"):  # a fold of `cv` may lack both classes
        odds = np.nan_to_num(np.log(second_share / first_share))
    return np.where(line[0] > SMALL_STEP, line, [np.full_like(odds, FLAT_SLOPE), odds])
