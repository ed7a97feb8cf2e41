"""From the decision values of pairs of classes, rows × pairs, to a score for each class. Local."""

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.runtime.jit import compiled

LEAST_PROBABILITY = 1e-7  # of a pair; it keeps the coupling's system regular


def sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def vote_scores(decisions: Array, classes: int) -> Array:
    """Return the votes, plus a fraction that gives ties to the first class, as LIBSVM does, and
    that within a class rises with the decision values."""
    votes, confidence = _tally(np.ascontiguousarray(decisions.T), classes)
    fraction = np.arange(classes)[::-1] + 0.5 + confidence.T / (2.5 * (1 + abs(confidence.T)))
    return votes.T + fraction / classes


@compiled()
def _tally(by_pair: Array, classes: int) -> tuple[Array, Array]:
    votes, confidence = np.zeros((2, classes, by_pair.shape[1]))
    pair = 0
    for first in range(classes):
        for second in range(first + 1, classes):
            for row, value in enumerate(by_pair[pair]):
                votes[first, row] += value < 0
                votes[second, row] += value >= 0
                confidence[first, row] -= value
                confidence[second, row] += value
            pair += 1
    return votes, confidence


def coupled(log_odds: Array, classes: int) -> Array:
    """Return the probabilities p that best fit the pairs' r, by Wu, Lin and Weng's second method:
    minimise Σ (r[j, i] p[i] − r[i, j] p[j])² with Σp = 1."""
    first, second = np.triu_indices(classes, 1)
    beats = np.zeros((len(log_odds), classes, classes))
    beats[:, second, first] = sigmoid(log_odds).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    beats[:, first, second] = 1 - beats[:, second, first]
    form = -beats * beats.transpose(0, 2, 1)
    form[:, range(classes), range(classes)] = (beats**2).sum(axis=1)
    # Adding 11ᵀ changes nothing where Σp = 1, and makes the form definite.
    p = np.linalg.solve(form + 1, np.ones((len(form), classes, 1)))[..., 0].clip(1e-300)
    return p / p.sum(axis=1, keepdims=True)
