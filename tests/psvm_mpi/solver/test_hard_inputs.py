"""Inputs on which rounding, ties or an earlier fit could change the answer."""

import numpy as np
import pytest
from sklearn.svm import SVC

from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.options import Options
from psvm_mpi.solver import plan
from psvm_mpi.solver.path import solve_path
from psvm_mpi.solver.problem import for_task
from tests.psvm_mpi.reference import dense_kernel, local_matrix, two_classes

pytestmark = pytest.mark.distributed


@pytest.mark.parametrize("wild", [1e11, 1e100])
@pytest.mark.parametrize("in_training", [0, 1, 20])
def test_wild_cells_in_training_and_in_scoring(wild, in_training):
    X, y = two_classes(600)
    X[:in_training, 3] = X[-10:, 3] = wild
    svm = PSVMClassifier(gamma=0.2, standardize="off").fit(X[:400], y[:400])
    K = dense_kernel(Kernel(gamma=0.2), X, X[:400])
    expected = SVC(kernel="precomputed").fit(K[:400], y[:400]).decision_function(K)
    assert abs(svm.decision_function(X) - expected).max() < 5e-3


@pytest.mark.parametrize("refine", ["on", "off"])
@pytest.mark.parametrize("seed", range(4))
def test_rows_on_the_boundary_of_one_class_are_inliers(refine, seed):
    X = np.random.default_rng(seed).integers(2, size=(500, 2)).astype(float)
    svm = PSVMOneClass(nu=0.05, refine=refine).fit(X)
    assert np.mean(svm.predict(X) == -1) <= 0.05
    assert svm.predict([[3.0, 3.0]]) == -1


def test_an_unrefined_trial_does_not_depend_on_the_one_before(job):
    X, y = two_classes(700, features=8)
    matrix, ids = local_matrix(job, Kernel(gamma=0.3), X, 1)
    options = Options(refine="off")
    given = job, matrix.kernel, matrix.rows, ids, for_task(options, y[ids] > 0, np.ones(len(ids)))
    after, alone = (solve_path(*given, C, options, Checkpoint())[-1] for C in ([1e-3, 10], [10]))
    assert after.figures["icf"]["rank"] == alone.figures["icf"]["rank"]
    np.testing.assert_array_equal(after.terms, alone.terms)


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "polynomial", "linear"])
@pytest.mark.parametrize("rows", [2, 60])
def test_a_few_rows_without_refinement(monkeypatch, computed, kernel, rows):
    if computed:
        monkeypatch.setattr(plan, "SMALL_FACTOR", 0)
    y = np.arange(rows) % 2
    X = np.random.default_rng(0).normal(size=(rows, 3)) + 10 * y[:, None] * (1, 1, -1) + 5
    options = {"refine": "off", "kernel_type": kernel}
    svm = PSVMClassifier(hyper_param=10, **options).fit(X, y)
    assert svm.score(X, y) == 1 and svm.summary_["converged"]
    assert PSVMRegressor(hyper_param=10, **options).fit(X, y).score(X, y) > 0.9
    assert np.mean(PSVMOneClass(nu=0.2, **options).fit(X).predict(X) == -1) <= 0.2
