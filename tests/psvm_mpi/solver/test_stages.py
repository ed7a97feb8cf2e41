"""Each stage against a dense reference, on seeded problems."""

import numpy as np
import pytest

from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.solver.exact import cache, choice, passes
from psvm_mpi.solver.exact.descent import Refinement
from psvm_mpi.solver.low_rank import stored
from psvm_mpi.solver.low_rank.icf import Factor
from psvm_mpi.solver.low_rank.interior_point import InteriorPoint
from psvm_mpi.solver.low_rank.newton import NewtonSystem
from psvm_mpi.solver.low_rank.stored import StoredFactor
from tests.psvm_mpi.reference import (
    TASKS,
    assert_optimal,
    dense_kernel,
    local_matrix,
    objective,
    random_problem,
)

TOLERANCE = 1e-3


pytestmark = pytest.mark.distributed


def factored(job, kernel, X, rank, seed, trace=0.0, weight=np.inf):
    factor = Factor(job, *local_matrix(job, kernel, X, weight), rank)
    factor.grow(rank, trace, seed, lambda: None)
    return factor, job.comm.concatenate(factor.Gt[1:].T).astype(float)


def test_greedy_pivots_are_the_textbook_sequence(job):
    X, kernel, _ = random_problem("classify", 120, 0)
    residual, pivots = dense_kernel(kernel, X, X), []
    for _ in range(25):
        pivots.append(pivot := residual.diagonal().argmax())
        residual = residual - np.outer(residual[pivot], residual[pivot]) / residual[pivot, pivot]
    factor, _ = factored(job, kernel, X, 25, None)
    assert factor.pivots.tolist() == pivots
    assert factor.trace == pytest.approx(residual.trace())


@pytest.mark.parametrize("seed", range(4))
def test_the_factor_is_the_nystrom_approximation_on_its_pivots(job, solo_job, seed):
    X, kernel, _ = random_problem("classify", 200 + 37 * seed, seed)
    factor, H = factored(job, kernel, X, 20 + 30 * seed, seed)
    K, P = dense_kernel(kernel, X, X), factor.pivots
    assert len(set(P)) == 20 + 30 * seed
    np.testing.assert_allclose(H @ H.T, K[:, P] @ np.linalg.solve(K[P][:, P], K[P]), atol=1e-7)
    assert factor.trace == pytest.approx(np.trace(K - H @ H.T))
    assert P.tolist() == factored(solo_job, kernel, X, len(P), seed)[0].pivots.tolist()

    w = np.random.default_rng(seed).normal(size=len(P))
    basis = factor.basis()
    np.testing.assert_allclose(K[:, P] @ basis.coefficients(w), H @ w, atol=1e-6)
    again = Factor(job, *local_matrix(job, kernel, X), len(P))
    again.replay(P, lambda: None)
    np.testing.assert_allclose(again.Gt, factor.Gt, atol=1e-7)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("weight", [1, np.inf])
def test_duplicate_rows_end_the_factorization(job, seed, weight):
    X = np.random.default_rng(0).normal(size=(3, 4)).repeat(40, axis=0)
    factor, H = factored(job, Kernel(), X, 30, seed, weight=weight)
    assert factor.rank == 3
    np.testing.assert_allclose(H @ H.T, dense_kernel(Kernel(), X, X), atol=1e-5)


def test_the_trace_ends_the_factorization(job):
    X, kernel, _ = random_problem("classify", 300, 0)
    factor, _ = factored(job, kernel, X, 300, None, trace=20.0)
    assert factor.trace <= 20 < factor.history[-2][1]


def test_newton_system_matches_a_dense_solve(job):
    rng, mine = np.random.default_rng(0), job.comm.block(3000)
    G = np.column_stack([np.ones(3000), rng.normal(size=(3000, 12)) / 4]).astype(np.float32)
    D, z = 10 ** rng.uniform(-8, 6, 3000), rng.normal(size=13)
    stored_G = StoredFactor(job, G[mine].T.copy(), np.ones(3000)[mine])
    G = G.astype(float)
    expected = np.linalg.solve(np.diag([0] + [1] * 12) + G.T * D @ G, z)
    np.testing.assert_allclose(
        NewtonSystem(stored_G.weighted_gram(D[mine])).solve(z), expected, rtol=1e-5
    )
    np.testing.assert_allclose(stored_G.expand(z), (G @ z)[mine])
    np.testing.assert_allclose(stored_G.project(D[mine]), D @ G)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("ridge", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_interior_point_meets_the_optimality_conditions(job, task, ridge, seed):
    X, kernel, problem = random_problem(task, 250, seed)
    factor, H = factored(job, kernel, X, 30, seed)
    stored_G, mine = StoredFactor(job, factor.Gt, factor.diagonal), job.comm.block(250)
    method = InteriorPoint(job, stored_G, problem.take(mine), factor.residual * ridge)
    while method.gap > 1e-9:
        assert method.step(10)
    assert method.point.iterations < 30
    assert max(method.primal_residual, method.dual_residual()) < 1e-5

    beta = job.comm.concatenate(method.beta)
    for end in (problem.lower, problem.upper, 0):
        beta = np.where(abs(beta - end) < 1e-8, end, beta)
    K = H @ H.T + ridge * np.diag(1 - (H * H).sum(axis=1))
    assert_optimal(K, problem, beta, 1e-3)


def test_a_sampled_gram_matrix_leads_to_the_same_solution(job, monkeypatch):
    monkeypatch.setattr(stored, "SAMPLED_ROWS", 500)
    X, kernel, problem = random_problem("classify", 6000, 0)
    factor, mine = factored(job, kernel, X, 12, 0)[0], job.comm.block(6000)
    solutions = []
    for draws in (None, np.random.default_rng(0).random(6000)[mine]):
        stored_G = StoredFactor(job, factor.Gt, factor.diagonal, draws)
        assert stored_G.sampling == (draws is not None)
        method = InteriorPoint(job, stored_G, problem.take(mine), 0 * factor.residual)
        while method.gap > 1e-7:
            assert method.step(10)
        solutions.append(method.point.z)
    np.testing.assert_allclose(*solutions, atol=1e-4)


@pytest.fixture
def small_working_sets(monkeypatch):
    """So that a few hundred rows need many rounds, and subsets within subsets."""
    monkeypatch.setattr(choice, "WORKING_SET", 32)
    monkeypatch.setattr(choice, "WHOLE_SET", 48)
    monkeypatch.setattr(choice, "NEIGHBOURHOOD", 48)
    monkeypatch.setattr(passes, "BATCH_POINTS", 100)
    monkeypatch.setattr(cache, "WORK_OF_READING", 0)
    monkeypatch.setattr(cache, "WORK_OF_STORING", 20)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("seed", "cache_bytes"), [(0, 0), (1, 0), (2, 10**8), (3, 10**5)])
def test_refinement_meets_libsvms_rule_on_all_rows(
    job, small_working_sets, task, seed, cache_bytes
):
    X, kernel, problem = random_problem(task, 400, seed)
    matrix, mine = local_matrix(job, kernel, X, weight=[1, np.inf][seed % 2])
    local, K = problem.take(mine), dense_kernel(kernel, X, X)
    solver = Refinement(job.comm, matrix, local, cache_bytes, TOLERANCE)
    solver.move_to(local.balanced(job.comm, np.zeros(len(mine)), np.sin(mine)), lambda _: None)
    solver.run(lambda _: None)
    for cost in (1, 3):
        if cost > 1:
            solver.change_cost(local.scaled(cost), lambda _: None)
            solver.run(lambda _: None)
        beta = job.comm.concatenate(solver.beta)
        assert solver.converged
        assert_optimal(K, problem.scaled(cost), beta, 1.1 * TOLERANCE)
        assert solver.objective() == pytest.approx(objective(K, problem, beta), rel=1e-5)
        free = (beta != 0) & (abs(beta) < cost * problem.cost)
        errors = problem.target - problem.epsilon * np.sign(beta) - K @ beta - solver.bias()
        assert abs(errors[free]).max() < 1.1 * TOLERANCE
