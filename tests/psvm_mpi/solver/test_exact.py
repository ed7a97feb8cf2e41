"""Whatever a route skips, LIBSVM's stopping rule holds on all rows, by a plain float64 kernel."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi.kernel import locality
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.kernel.matrix import padded
from psvm_mpi.options import Options
from psvm_mpi.solver.exact import cache, choice, descent, passes, rounds, smo
from psvm_mpi.solver.linear import coordinates
from psvm_mpi.solver.path import solve_path
from psvm_mpi.solver.plan import Plan
from psvm_mpi.solver.problem import for_task
from tests.psvm_mpi.reference import (
    TASKS,
    assert_optimal,
    dense_kernel,
    local_matrix,
    signal,
    two_classes,
)

pytestmark = pytest.mark.distributed


def solved(job, kernel, X, task, target, costs, weight=np.inf):
    """Return the last cost's figures, once each cost's β has passed the rule."""
    options = Options(task=task, kernel_type=kernel.name, nu=0.3, epsilon=0.1)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(target))
    problem = for_task(options, target if task == "regress" else target > 0, weights)
    matrix, ids = local_matrix(job, kernel, X, weight)
    path = solve_path(
        job, kernel, matrix.rows, ids, problem.take(ids), costs, options, Checkpoint()
    )
    K = dense_kernel(kernel, X, X)
    for cost, solution in zip(costs, path, strict=True):
        beta = np.zeros(len(target))
        beta[solution.terms["id"]] = solution.terms["coefficient"]
        assert_optimal(K, problem.scaled(cost), beta, 1.0001e-3)
    return solution.figures


def islands(rows, as_sparse=False):
    """Rows sorted by island, and then by their target. A one-hot column names the island."""
    X, _ = two_classes(rows, 3)
    island, target = np.arange(rows) * 8 // rows, signal(X) + np.sin(np.arange(rows)) / 2
    order = np.lexsort((target, island))
    X = np.hstack([X, 12 * np.eye(8)[island]])[order]
    return (X if as_sparse else X + 1), target[order]


@pytest.fixture
def set_counts(monkeypatch):
    """Makes the sets small, and lists how many neighbourhoods each round took."""
    for name, value in {"WORKING_SET": 64, "NEIGHBOURHOOD": 96}.items():
        monkeypatch.setattr(choice, name, value)
    counts, neighbourhoods = [], choice.neighbourhoods

    def counted(*arguments):
        sets = neighbourhoods(*arguments)
        counts.append(sets.number)
        return sets

    monkeypatch.setattr(choice, "neighbourhoods", counted)
    return counts


@pytest.mark.parametrize(
    ("task", "name", "as_sparse", "weight"),
    [
        ("classify", "gaussian", True, np.inf),
        ("regress", "gaussian", False, np.inf),
        ("one-class", "laplacian", False, 1),
    ],
)
def test_far_tiles_are_skipped_and_sets_solved_at_once(
    job, monkeypatch, set_counts, task, name, as_sparse, weight
):
    shares, near_runs = [], locality.near_runs

    def counted(*arguments):
        shares.append((near := near_runs(*arguments)).mean() if arguments[0].low.size else 0)
        return near

    monkeypatch.setattr(locality, "near_runs", counted)
    X, target = islands(2400, as_sparse)
    solved(job, Kernel(name, 1.5 if name == "gaussian" else 3.0), X, task, target, [1, 3], weight)
    assert max(set_counts) >= 8
    assert job.comm.min(min(shares, default=1)) < 0.5


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("as_sparse", [False, True])
def test_copies_of_a_row_are_solved_as_one(job, monkeypatch, task, as_sparse):
    """Some copies differ in their target, and all in their weight."""
    sizes, start = [], descent.Refinement.__init__

    def counted(self, comm, matrix, *others):
        sizes.append(comm.sum(len(matrix)))
        start(self, comm, matrix, *others)

    monkeypatch.setattr(descent.Refinement, "__init__", counted)
    rng = np.random.default_rng(0)
    distinct = rng.normal(size=(200, 12)) * (rng.random((200, 12)) < (0.3 if as_sparse else 1))
    X = distinct[(200 * rng.random(2100) ** 3).astype(int)]
    target = np.where(rng.random(2100) < 0.1, -1, 1) * (X.sum(axis=1) + 0.1)
    solved(job, Kernel(gamma=0.1), X, task, target, [0.1, 1])
    merged = {"classify": target > 0, "regress": target, "one-class": 0 * target}[task]
    assert set(sizes) == {len(np.unique(np.column_stack([X, merged]), axis=0))}


def test_a_pass_over_the_support_uses_each_value_twice(job, monkeypatch):
    monkeypatch.setattr(passes, "BATCH_POINTS", 40)
    X, _ = two_classes(300, 3)
    kernel, weights = Kernel(gamma=0.5), np.sin(np.arange(300)) * (np.arange(300) % 7 < 4)
    weights[:110] = 0  # a rank with none
    (matrix, ids), mirrored, own = local_matrix(job, kernel, X, np.inf), [], passes._add_own_product
    monkeypatch.setattr(passes, "_add_own_product", lambda *given: mirrored.append(own(*given)))
    sums = np.ones(len(ids))
    passes.add_product(job.comm, matrix, weights[ids], matrix, sums, 0.0, lambda: None)
    assert mirrored
    np.testing.assert_allclose(sums, 1 + (dense_kernel(kernel, X, X) @ weights)[ids], atol=1e-11)


@pytest.mark.parametrize("columns", [600, 60])
def test_the_cache_makes_room_or_is_given_up(job, monkeypatch, set_counts, columns):
    monkeypatch.setattr(choice, "WHOLE_SET", 64)
    monkeypatch.setattr(cache, "IDLE_ROUNDS", 1)
    monkeypatch.setattr(cache, "WORK_OF_STORING", 0)
    monkeypatch.setattr(Plan, "cache_bytes", columns * 8 * padded(-(-600 // job.comm.size)))
    dropped, in_use, keep = [], [], cache.KernelCache._keep

    def watched(self, moves):
        before = set(self._slots)
        keep(self, moves)
        dropped.extend(before - set(self._slots))
        in_use.append(self.cached)

    monkeypatch.setattr(cache.KernelCache, "_keep", watched)
    X, y = two_classes(600, 40)
    solved(job, Kernel(gamma=1 / 40), X, "classify", y, [3])
    assert (dropped and all(in_use)) if columns == 600 else not all(in_use)


def test_a_set_that_is_too_large_keeps_its_worst_violators(job, monkeypatch, set_counts):
    monkeypatch.setattr(choice, "WHOLE_SET", 10)
    monkeypatch.setattr(rounds, "smo", SimpleNamespace(**vars(smo) | {"LARGEST_SET": 24}))
    X, y = two_classes(150, 3)
    solved(job, Kernel(gamma=0.5), X, "classify", y, [1])


def test_neighbourhoods_that_interact_take_a_shorter_step(job, monkeypatch, set_counts):
    monkeypatch.setattr(choice, "APART", 0.9)
    monkeypatch.setattr(descent, "MANY_STEPS", 0)
    monkeypatch.setattr(descent, "MANY_FREE", 0)
    X, _ = two_classes(2200, 3)
    solved(job, Kernel(gamma=1.0), X, "regress", signal(X), [1])
    assert max(set_counts) > 8


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("columns", ["plain", "redundant", "sparse", "uneven"])
def test_few_linear_features_leave_nothing_to_refine(job, task, columns):
    X, _ = two_classes(1500, 6)
    target, rng = signal(X), np.random.default_rng(1)
    X = {
        "plain": X + 1,
        "redundant": (X + 1) @ rng.normal(size=(6, 40)),
        "sparse": sparse.csr_array(X * (X > 0.6)),
        "uneven": (X + 1) * np.logspace(-2, 2, 6),
    }[columns]
    figures = solved(job, Kernel("linear"), X, task, target, [0.01, 25])
    assert figures["route"] == "linear" and figures["refinement"]["steps"] == 0


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("together", [False, True])
def test_many_sparse_linear_features(job, monkeypatch, task, together):
    """The rows are sorted by target, and all have the first columns."""
    if together:
        monkeypatch.setattr(coordinates, "_quota", lambda rows: 1000)
    teams, run = set(), coordinates._Stint.run

    def counted(self, *given):
        teams.add(job.comm.size if self._stiffness.max() > 1 else 1)
        return run(self, *given)

    monkeypatch.setattr(coordinates._Stint, "run", counted)
    rng = np.random.default_rng(0)
    rare = sparse.random_array((800, 3000), density=0.01, rng=rng) / 3
    X = sparse.hstack([rng.random((800, 3)) / 3, rare], "csr")
    target = X @ rng.normal(size=3003)
    order = target.argsort()
    figures = solved(job, Kernel("linear"), X[order], task, target[order], [1, 10])
    assert figures["route"] == "linear" and figures["refinement"]["steps"] < 100
    assert job.comm.max(max(teams, default=1)) == (job.comm.size if together else 1)


def test_columns_stiffen_until_the_ranks_steps_add_up(job, monkeypatch):
    """At first they are hardly stiff, so from three ranks on the sums overshoot."""
    monkeypatch.setattr(coordinates, "_quota", lambda rows: 4000)
    monkeypatch.setattr(coordinates, "STIFF_FROM", 1e3)
    stiffness, run = [], coordinates._Stint.run

    def watched(self, *given):
        stiffness.append(self._stiffness[[0, -1]] - 1)
        return run(self, *given)

    monkeypatch.setattr(coordinates._Stint, "run", watched)
    rng = np.random.default_rng(0)
    rare = sparse.random_array((800, 3000), density=0.01, rng=rng) / 3
    X = sparse.hstack([rng.normal(size=(800, 10)) / 3, rare], "csr")
    figures = solved(job, Kernel("linear"), X, "classify", X @ rng.normal(size=3010), [10])
    frequent, of_bias = np.transpose(stiffness)
    assert figures["refinement"]["steps"] < 100 and of_bias[0] == job.comm.size - 1
    assert job.comm.size < 3 or frequent.max() > 2 * frequent[0]
