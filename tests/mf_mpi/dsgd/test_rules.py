"""Each update rule against the same epoch in plain numpy."""

import dataclasses

import numpy as np
import pytest

from lowrank_io.runtime.keyed_random import hashed
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.scale import Scale
from mf_mpi.dsgd import step_sizes
from mf_mpi.dsgd.grid import END, START
from mf_mpi.dsgd.loops import BIAS
from mf_mpi.dsgd.problem import Problem
from mf_mpi.dsgd.rows import factors_of
from mf_mpi.dsgd.rules.by_name import RULES
from mf_mpi.model.prediction import predict
from mf_mpi.options import resolve
from mf_mpi.streams import Stream
from tests.mf_mpi.helpers import options_for, planted, rows, train

SAMPLE = planted(30, 24)
RATE, PENALTY = 0.03, 0.05


def second_epoch(job, algorithm, **options):
    """Return a rule after one epoch, its course, and the ratings of the next in DSGD's order."""
    history = as_dataset(job, rows(job, SAMPLE), blocks=3).history
    problem = Problem(job, history, 1, False, Scale.measure(history))
    rule = RULES[algorithm](job, problem, resolve(options_for(algorithm, **options), False, 0, 0))
    schedule = dataclasses.replace(rule.schedule(), noise=0.5)
    rule.start(problem.user_counts, problem.item_counts)
    schedule.record(rule.epoch(schedule), None)
    grid, order = rule.grid(1), hashed(np.arange(3), 1, Stream.ORDER, 1).argsort()
    cells = [grid.cuts[row, order[(row + step) % 3]] for step in range(3) for row in range(3)]
    return rule, schedule, np.concatenate([grid.entries[cell[START] : cell[END]] for cell in cells])


def constant(job, algorithm):
    return second_epoch(job, algorithm, step="constant", lr_all=RATE, reg_all=PENALTY)


def parts(rule):
    """Return copies of P, Q and the two biases."""
    sides = rule.users, rule.items
    factors = [factors_of(side, rule.options.n_factors) for side in sides]
    return [array.astype(float) for array in (*factors, *(side[:, BIAS] for side in sides))]


def rated(entries):
    return zip(entries[:, 0], entries[:, 1], entries[:, 2].view(np.float32), strict=True)


def assert_next_epoch(rule, schedule, expected):
    loss = rule.epoch(schedule)
    for found, wanted in zip(parts(rule), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-5)
    return loss


@pytest.mark.parametrize("algorithm", ["svd", "sgd", "baseline", "nmf"])
def test_constant_steps_are_surprises(solo_job, algorithm):
    rule, schedule, entries = constant(solo_job, algorithm)
    P, Q, bu, bi = parts(rule)
    biased, floor = algorithm in ("svd", "baseline"), 0 if algorithm == "nmf" else -np.inf
    errors = []
    for u, i, r in rated(entries):
        errors.append(e := r - biased * SAMPLE.ratings.mean() - bu[u] - bi[i] - P[u] @ Q[i])
        bu[u] += biased * RATE * (e - PENALTY * bu[u])
        bi[i] += biased * RATE * (e - PENALTY * bi[i])
        P[u], Q[i] = (
            np.maximum(floor, P[u] + RATE * (e * Q[i] - PENALTY * P[u])),
            np.maximum(floor, Q[i] + RATE * (e * P[u] - PENALTY * Q[i])),
        )
    loss = assert_next_epoch(rule, schedule, (P, Q, bu, bi))
    assert loss == pytest.approx(np.mean(np.square(errors)), rel=1e-4)


@pytest.mark.parametrize("algorithm", ["svd", "nmf"])
def test_adaptive_steps_follow_the_manual(solo_job, algorithm):
    rule, schedule, entries = second_epoch(solo_job, algorithm)
    P, Q, bu, bi = parts(rule)
    biased, ratings = algorithm == "svd", SAMPLE.ratings
    counts = [np.bincount(codes) for codes in SAMPLE.pairs.T]
    sparsity = sum(np.sqrt(n).sum() for n in counts) / len(ratings)
    zero = min(ratings.min(), ratings.mean() - 3.2 * ratings.std())
    offset, floor = (ratings.mean(), -np.inf) if biased else (zero, 0)
    level = (ratings.mean() - offset) / ratings.std()
    centre, rate = (
        np.sqrt(level / P.shape[1]),
        0.2 / (1 + 1 / step_sizes.HALVING_EPOCHS / max(1, level)),
    )
    growth = (1 + step_sizes.PENALTY_EPOCHS) / (1 + 2 * step_sizes.PENALTY_EPOCHS)

    def moved(factors, bias, partner, e, n, prior):
        spectral = step_sizes.FLAT_PENALTY * sparsity + step_sizes.ROOT_PENALTY / np.sqrt(n)
        penalty = growth * (spectral * 0.5**1.5 + step_sizes.ONCE_PENALTY * 0.5 / n)
        step = rate / max(1, level) / np.sqrt(1 + n / step_sizes.SETTLED_RATINGS)
        weight = (n + (prior - 4) * 0.5) / step_sizes.BIAS_SETTLED_RATINGS
        bias_step = biased * step_sizes.BIAS_RATE * rate / (1 + weight)
        return (
            np.maximum(floor, factors + step * (e * partner - penalty * (factors - centre))),
            bias + bias_step * (e - prior * 0.5 / n * bias),
        )

    for u, i, r in rated(entries):
        e = (r - offset) / ratings.std() - bu[u] - bi[i] - P[u] @ Q[i]
        (P[u], bu[u]), (Q[i], bi[i]) = (
            moved(P[u], bu[u], Q[i], e, counts[0][u], rule.bias_penalties[0]),
            moved(Q[i], bi[i], P[u], e, counts[1][i], rule.bias_penalties[1]),
        )
    assert_next_epoch(rule, schedule, (P, Q, bu, bi))


def test_svdpp(solo_job):
    rule, schedule, entries = constant(solo_job, "svdpp")
    P, Q, bu, bi = parts(rule)
    Y, has = factors_of(rule.y, P.shape[1]).astype(float), np.zeros((len(P), len(Q)))
    has[tuple(SAMPLE.pairs.T)] = 1
    N = has / np.sqrt(has.sum(axis=1, keepdims=True))
    Z = N @ Y
    assert np.abs(Z).mean() > 1e-3
    for u, i, r in rated(entries):
        e = r - SAMPLE.ratings.mean() - bu[u] - bi[i] - (P[u] + Z[u]) @ Q[i]
        bu[u] += RATE * (e - PENALTY * bu[u])
        bi[i] += RATE * (e - PENALTY * bi[i])
        P[u], Q[i] = (
            P[u] + RATE * (e * Q[i] - PENALTY * P[u]),
            Q[i] + RATE * (e * (P[u] + Z[u]) - PENALTY * Q[i]),
        )
    Y += (N.T @ P - rule.PENALTY * Y) / (has.sum(axis=0)[:, None] + rule.PENALTY)
    assert_next_epoch(rule, schedule, (P + Z - N @ Y, Q, bu, bi))
    factors = rule.factors()
    np.testing.assert_allclose(factors.implicit_factors, Y, atol=2e-5)
    np.testing.assert_allclose(factors.user_factors, P + Z, atol=2e-5)


def test_bpr(solo_job):
    rule, schedule, entries = constant(solo_job, "bpr")
    P, Q, bu, b = parts(rule)
    for u, i, j in entries[entries[:, 1] != entries[:, 2]]:
        e = 1 / (1 + np.exp(b[i] - b[j] + P[u] @ (Q[i] - Q[j])))
        b[[i, j]] += RATE * (np.array([e, -e]) - PENALTY * b[[i, j]])
        P[u], Q[i], Q[j] = (
            P[u] + RATE * (e * (Q[i] - Q[j]) - PENALTY * P[u]),
            Q[i] + RATE * (e * P[u] - PENALTY * Q[i]),
            Q[j] + RATE * (-e * P[u] - PENALTY * Q[j]),
        )
    assert_next_epoch(rule, schedule, (P, Q, bu, b))


@pytest.mark.distributed
@pytest.mark.parametrize("user_based", [True, False])
def test_knn(job, user_based, monkeypatch):
    monkeypatch.setattr("mf_mpi.model.neighbours.SIMILARITIES", 200)
    model = train(job, SAMPLE, "knn", k=4, min_k=2, user_based=user_based)
    table = np.full((30, 24), np.nan)
    table[tuple(SAMPLE.pairs.T)] = SAMPLE.ratings
    R = table if user_based else table.T
    squares = (R[:, None] - R) ** 2 / (np.ptp(SAMPLE.ratings) / 4) ** 2
    common = np.isfinite(squares).sum(axis=2)
    weights = (common > 0) / (1 + np.nansum(squares, axis=2) / np.maximum(1, common))
    expected = np.full(R.shape, SAMPLE.ratings.mean())
    for a, b in np.ndindex(R.shape):
        voters = np.flatnonzero(np.isfinite(R[:, b]) & (weights[a] > 0))
        voters = voters[np.argsort(-weights[a, voters])[:4]]
        if len(voters) >= 2:
            expected[a, b] = np.average(R[voters, b], weights=weights[a, voters])
    users, items = np.indices(table.shape, np.int32).reshape(2, -1)[:, job.comm.block(table.size)]
    found = job.comm.concatenate(predict(job, model, users, items)[0]).reshape(table.shape)
    np.testing.assert_allclose(found, expected if user_based else expected.T, rtol=1e-5)
