"""The trainer for many rows, against dense references."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import SVC, SVR, OneClassSVM

from lowrank_io.errors import InputError
from lowrank_io.runtime.comm import Comm
from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor
from psvm_mpi.solver import plan
from psvm_mpi.solver.low_rank import computed, growth
from psvm_mpi.solver.low_rank.barrier import Barrier, first_point
from psvm_mpi.solver.low_rank.computed import ComputedFactor
from psvm_mpi.solver.low_rank.icf import Factor
from psvm_mpi.solver.low_rank.newton import NewtonSystem
from tests.psvm_mpi.reference import (
    TASKS,
    local_matrix,
    many_classes,
    objective,
    random_problem,
    signal,
    two_classes,
)

pytestmark = pytest.mark.distributed
X, y = two_classes(8000, features=4)
OPTIONS = {"refine": "off", "gamma": 0.1, "standardize": "off"}


@pytest.fixture(autouse=True)
def few_rows_are_many(monkeypatch):
    for name, value in {"SMALL_FACTOR": 0, "FIRST_RANK": 16, "POOL_VALUES": 2**15}.items():
        monkeypatch.setattr(plan, name, value)
    monkeypatch.setattr(plan, "LARGEST_RANK", 256)
    monkeypatch.setattr(computed, "SAMPLED_ROWS", 1500)
    monkeypatch.setattr(computed, "WORK_PER_PAUSE", 1e7)


def both_forms(job, kernel, A, p):
    """Return the computed factor, and the whole of [1, H] as the factorization stores it."""
    matrix, ids = local_matrix(job, kernel, A)
    factor = Factor(job, matrix, ids, p)
    factor.grow(p, 0, 0, lambda: None)
    G = ComputedFactor(job, matrix, factor.basis(), lambda: None)
    return G, job.comm.concatenate(factor.Gt.T.copy())


@pytest.mark.parametrize("width", [4, 140, 1500])
def test_products_match_the_stored_factor(job, monkeypatch, width):
    for name, value in {"GRAM_ROWS": 64, "GRAM_COLUMNS": 16, "COPIED_VALUES": 500}.items():
        monkeypatch.setattr(computed, name, value)
    monkeypatch.setattr(computed, "WORK_PER_PAUSE", 1e5)
    A, kernel, _ = random_problem("classify", 300, 0, width)
    rng, mine = np.random.default_rng(0), job.comm.block(300)
    if width == 1500:
        A = sparse.csr_array(A * 5 * (rng.random(A.shape) < 0.02))
    G, dense = both_forms(job, kernel, A, 40)
    z, D = rng.normal(size=41), rng.random(300) * (rng.random(300) < 0.7)
    np.testing.assert_allclose(G.expand(z), (dense @ z)[mine], atol=1e-8)
    np.testing.assert_allclose(G.project(D[mine]), D @ dense, atol=1e-8)

    system = NewtonSystem(G.weighted_gram(D[mine], rng.random(300)[mine], 0.5))
    matrix = np.diag([0] + [1] * 40) + dense.T * D @ dense
    np.testing.assert_allclose(system.solve(z), np.linalg.solve(matrix, z), atol=1e-7)
    nearest = np.append(np.linalg.solve(matrix[:21, :21], matrix[:21] @ z), np.zeros(20))
    np.testing.assert_allclose(system.restricted(z, 21), nearest, atol=1e-7)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(2))
def test_the_barrier_method_closes_the_true_duality_gap(job, task, seed):
    A, kernel, problem = random_problem(task, 2500, seed)
    G, dense = both_forms(job, kernel, A, 30)
    mine, draws = job.comm.block(2500), np.random.default_rng(seed).random((2, 2500))
    local, held = problem.take(mine), draws[0, mine] < 0.1
    method = Barrier(job, G, local, held, draws[1, mine], 0.1, 1e-4, first_point(job, G, local))
    while not method.converged:
        assert method.point.steps < 150
        method.step()

    z, beta, H = method.point.z, job.comm.concatenate(method.beta), dense[:, 1:]
    total, errors = problem.fill * problem.upper.sum(), problem.target - dense @ z
    assert ((problem.lower <= beta) & (beta <= problem.upper)).all()
    size = z[1:] @ z[1:] / 2 + problem.cost @ problem.violation(errors).clip(0)
    assert method.objective == pytest.approx(size)
    feasible = problem.balanced(Comm(), beta, errors)
    assert 0 <= size + total * z[0] + objective(H @ H.T, problem, feasible) < 2e-3 * size


def test_weighted_classes_are_near_libsvms():
    data = X[:5000], y[:5000], np.random.default_rng(0).uniform(0.1, 3, 5000)
    ours = PSVMClassifier(positive_weight=3, **OPTIONS).fit(*data)
    theirs = SVC(gamma=0.1, class_weight={1: 3}).fit(*data)
    assert np.mean(ours.predict(X[5000:]) == theirs.predict(X[5000:])) > 0.99
    assert ours.summary_["converged"] and ours.summary_["route"] == "low-rank alone"
    score = ours.summary_["held_out"]
    assert score["accuracy"] == pytest.approx(ours.score(X[5000:], y[5000:]), abs=0.04)
    assert "that a trial held out" in ours.summary() and 400 < score["rows"] < 600


def test_regression_is_near_libsvms():
    target = signal(X) + np.random.default_rng(0).normal(0, 0.3, len(X))
    ours = PSVMRegressor(hyper_param=1, epsilon=0.1, **OPTIONS).fit(X[:4000], target[:4000])
    theirs = SVR(gamma=0.1).fit(X[:4000], target[:4000]).score(X[6000:], target[6000:])
    assert ours.score(X[6000:], target[6000:]) > theirs - 0.01
    assert ours.summary_["held_out"]["r2"] == pytest.approx(theirs, abs=0.04)


def test_one_class_is_near_libsvms():
    ours = PSVMOneClass(nu=0.1, **OPTIONS).fit(X[:5000])
    theirs = OneClassSVM(nu=0.1, gamma=0.1).fit(X[:5000])
    assert 0.095 < np.mean(ours.predict(X[:5000]) == -1) <= 0.1
    assert np.mean(ours.predict(X[5000:]) == theirs.predict(X[5000:])) > 0.99


def test_calibrated_classes_of_sparse_rows():
    A, b = many_classes(2400, 3)
    A = sparse.hstack([A, sparse.random_array((2400, 300), density=0.005, rng=0)], format="csr")
    ours, exact = (
        PSVMClassifier(probability=True, gamma=0.1, refine=refine).fit(A[:1500], b[:1500])
        for refine in ("off", "on")
    )
    assert abs(ours.predict_proba(A[1500:]) - exact.predict_proba(A[1500:])).mean() < 0.015


def test_a_rare_class_is_learned_from_samples(monkeypatch):
    monkeypatch.setattr(growth, "TRIAL_ROWS_PER_PIVOT", 16)
    rare = np.arange(8000) % 400 == 0
    A = X + 6 * rare[:, None]
    assert PSVMClassifier(**OPTIONS).fit(A, rare).score(A, rare) == 1


def test_neither_ranks_nor_memory_change_the_model():
    ours = PSVMClassifier(**OPTIONS).fit(X, y)
    alone = PSVMClassifier(comm=Comm(), memory="420M", threads=2, **OPTIONS).fit(X, y)
    np.testing.assert_array_equal(ours.model_.machine.points, alone.model_.machine.points)
    assert abs(ours.decision_function(X) - alone.decision_function(X)).max() < 2e-3


def test_the_rank_follows_the_data():
    plain = X[:, 0] + np.random.default_rng(0).normal(size=len(X)) > 0
    simple, intricate = (
        PSVMClassifier(**OPTIONS | {"gamma": gamma}).fit(X, labels).summary_
        for labels, gamma in ((plain, 0.1), (y, 1))
    )
    assert simple["rank_limit"] == "accuracy" and simple["icf"]["rank"] <= 128
    assert intricate["rank_limit"] == "largest" and intricate["icf"]["rank"] == 256


def test_a_given_rank_is_used_or_refused():
    svm = PSVMClassifier(rank_ratio=0.0125, **OPTIONS).fit(X, y)
    assert (svm.summary_["points"], svm.summary_["rank_limit"]) == (100, "rank_ratio")
    with pytest.raises(InputError, match=r"at rank 4,000 needs about .* 420 MB.*--rank-ratio"):
        svm.set_params(rank_ratio=0.5, memory="420M").fit(X, y)
