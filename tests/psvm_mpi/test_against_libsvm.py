"""Whole fits beside scikit-learn's wrappers of LIBSVM."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.svm import SVC, SVR, OneClassSVM

from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor
from psvm_mpi.kernel.definitions import Kernel
from psvm_mpi.options import Options
from psvm_mpi.solver import route
from psvm_mpi.solver.exact import bands
from psvm_mpi.solver.problem import for_task
from psvm_mpi.training import one_vs_one
from tests.launch import public_data
from tests.psvm_mpi.reference import assert_optimal, dense_kernel, many_classes, signal, two_classes

KERNELS = {"gaussian": "rbf", "polynomial": "poly", "linear": "linear"}
SHARED = {"gamma": 0.2, "degree": 2, "coef0": 1.0}
WEIGHTS = np.random.default_rng(1).uniform(0.1, 3, 2500)


def assert_same_classifier(ours, theirs, X_test):
    assert ours.summary_["exact"]
    assert np.mean(ours.predict(X_test) == theirs.predict(X_test)) >= 0.998
    if len(theirs.classes_) == 2:
        beta, points = theirs.dual_coef_[0], theirs.support_vectors_
        objective = (
            beta @ (theirs.decision_function(points) - theirs.intercept_) / 2 - abs(beta).sum()
        )
        assert ours.summary_["refinement"]["objective"] == pytest.approx(objective, rel=1e-3)


@pytest.mark.distributed
@pytest.mark.parametrize("kernel", KERNELS)
class TestEachKernel:
    def test_two_classes(self, kernel):
        X, y = two_classes(4000)
        data = X[:2500], y[:2500], WEIGHTS
        ours = PSVMClassifier(kernel_type=kernel, positive_weight=1.5, seed=0, **SHARED).fit(*data)
        theirs = SVC(kernel=KERNELS[kernel], class_weight={1: 1.5}, **SHARED).fit(*data)
        assert_same_classifier(ours, theirs, X[2500:])

    def test_many_classes(self, kernel):
        X, y = many_classes(2600, 5)
        data, options = (X[:600], y[:600], WEIGHTS[:600]), SHARED | {"class_weight": "balanced"}
        ours = PSVMClassifier(kernel_type=kernel, seed=0, **options).fit(*data)
        assert_same_classifier(ours, SVC(kernel=KERNELS[kernel], **options).fit(*data), X[600:])

    def test_regression(self, kernel):
        X, _ = two_classes(3000)
        data = X[:2200], signal(X[:2200]), WEIGHTS[:2200]
        ours = PSVMRegressor(kernel_type=kernel, hyper_param=1, epsilon=0.2, **SHARED).fit(*data)
        theirs = SVR(kernel=KERNELS[kernel], epsilon=0.2, **SHARED).fit(*data)
        assert abs(ours.predict(X[2200:]) - theirs.predict(X[2200:])).max() < 1e-2 * data[1].std()

    def test_one_class(self, kernel):
        X = two_classes(4000)[0] + 2
        data = X[:2500], None, WEIGHTS
        ours = PSVMOneClass(kernel_type=kernel, nu=0.2, seed=0, **SHARED).fit(*data)
        theirs = OneClassSVM(kernel=KERNELS[kernel], nu=0.2, **SHARED).fit(*data)
        expected = theirs.decision_function(X[2500:])
        assert abs(ours.decision_function(X[2500:]) - expected).max() < 1e-3 * expected.std()
        assert np.mean(ours.predict(X[2500:]) == theirs.predict(X[2500:])) >= 0.995


def test_laplacian():
    X, y = two_classes(1500)
    K = dense_kernel(Kernel("laplacian", 0.3), X, X[:800])
    ours = PSVMClassifier(kernel_type="laplacian", gamma=0.3, seed=0).fit(X[:800], y[:800])
    expected = SVC(kernel="precomputed").fit(K[:800], y[:800]).decision_function(K[800:])
    assert abs(ours.decision_function(X[800:]) - expected).max() < 5e-3


@pytest.mark.distributed
def test_sorted_rows_and_a_start_from_the_multipliers(monkeypatch):
    monkeypatch.setattr(route, "SMOOTH_FROM_WORK", 0)
    X, y = two_classes(5000)
    order = np.argsort(y[:3000])
    ours = PSVMClassifier(gamma=0.1, seed=0).fit(X[order], y[order])
    assert ours.summary_["ipm"]["rows"] == 3000
    assert_same_classifier(ours, SVC(gamma=0.1).fit(X[:3000], y[:3000]), X[3000:])


@pytest.mark.distributed
@pytest.mark.parametrize(
    "limits",
    [
        {"LARGEST_CLASS": 0},
        {"LARGEST_CLASS": 100, "BAND_ROWS": 0},
        {"BAND_ROWS": 230},
        {"STEPS": (60, 0)},  # which some pairs need more than
    ],
)
def test_bands_large_pairs_and_several_waves(monkeypatch, limits):
    monkeypatch.setattr(one_vs_one, "SMALL_PAIR_ROWS", 200)
    monkeypatch.setattr(one_vs_one, "SMALL_PAIRS_PER_WAVE", 1)
    for name, value in limits.items():
        monkeypatch.setattr(bands, name, value)
    X, y = many_classes(2600, 6)
    ours, theirs = (m.fit(X[:600], y[:600]) for m in (PSVMClassifier(gamma=0.2), SVC(gamma=0.2)))
    assert_same_classifier(ours, theirs, X[600:])
    assert ours.summary_["problems"] == 15
    assert ours.summary_["svs_count"] == pytest.approx(len(theirs.support_), abs=3)
    np.testing.assert_allclose(ours.model_.machine.biases, -theirs.intercept_, atol=3e-3)


@pytest.mark.distributed
@pytest.mark.parametrize("width", [400, 100_000])
def test_wide_rows_through_the_cache(width):
    X, y = two_classes(3200, 10)
    if width == 400:
        X = np.tile(X, 40) / 40**0.5
    else:
        rare = sparse.random_array((3200, width), density=140 / width, rng=np.random.default_rng(0))
        X = sparse.csr_matrix(sparse.hstack([X, rare / 5]))
    ours = PSVMClassifier(gamma=0.1, seed=0).fit(X[:2200], y[:2200])
    gram = X @ X[:2200].T if width == 400 else (X @ X[:2200].T).toarray()
    norms = (X * X if width == 400 else X.multiply(X)) @ np.ones(X.shape[1])
    K = np.exp(-0.1 * (norms[:, None] + norms[:2200] - 2 * gram))
    expected = SVC(kernel="precomputed").fit(K[:2200], y[:2200]).decision_function(K[2200:])
    assert abs(ours.decision_function(X[2200:]) - expected).max() < 5e-3
    assert sparse.issparse(ours.model_.machine.points) == (width > 400)


@pytest.mark.parametrize(("C", "offset"), [(1e5, 0), (1e-5, 0), (1, 1e6)])
def test_extreme_costs_and_offsets(C, offset):
    X, y = two_classes(2400, noise=0.1)
    ours = PSVMClassifier(hyper_param=C, gamma=0.2, seed=0).fit(X[:400] + offset, y[:400])
    theirs = SVC(C=C, gamma=0.2).fit(X[:400], y[:400])
    assert np.mean(ours.predict(X[400:] + offset) == theirs.predict(X[400:])) >= 0.998
    assert ours.summary_["exact"]


def test_a_sparse_public_set():
    X, y = load_svmlight_file(public_data("svm/w8a.gz"))
    X, y = X[::4].toarray(), y[::4]
    ours = PSVMClassifier(gamma=0.05, hyper_param=10, seed=0).fit(X[::2], y[::2])
    assert_same_classifier(ours, SVC(gamma=0.05, C=10).fit(X[::2], y[::2]), X[1::2])


def test_letters_26_classes():
    X = pd.read_csv(public_data("svm/letter.csv"))
    y, X = X.pop("Letter").to_numpy(), X.to_numpy() / 2.3
    ours = PSVMClassifier(gamma=0.25, hyper_param=10, seed=0).fit(X[:8000], y[:8000])
    assert_same_classifier(ours, SVC(gamma=0.25, C=10).fit(X[:8000], y[:8000]), X[18000:])


@pytest.mark.distributed
def test_a_large_cost_is_drafted_in_float32_and_finished_in_float64():
    X, y = two_classes(4000, noise=0.1)
    ours = PSVMClassifier(hyper_param=1000, gamma=0.2, seed=0).fit(X[:2300], y[:2300])
    machine, beta = ours.model_.machine, np.zeros(2300)
    beta[machine.numbers] = machine.coefficients[0]
    problem = for_task(Options(), y[:2300] > 0, np.full(2300, 1000.0))
    assert_optimal(dense_kernel(machine.kernel, X[:2300], X[:2300]), problem, beta, 1.0001e-3)
