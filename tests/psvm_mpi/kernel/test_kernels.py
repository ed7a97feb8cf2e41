import numpy as np
import pytest
from scipy import sparse

from lowrank_io.runtime.comm import Comm
from lowrank_io.runtime.threads import Threads
from psvm_mpi.kernel import lattice
from psvm_mpi.kernel.definitions import Kernel, prepare
from psvm_mpi.kernel.matrix import KernelMatrix
from tests.psvm_mpi.reference import dense_kernel


def zipf_rows(rng, rows, columns):
    X = np.zeros((rows, columns))
    picks = (columns ** rng.random((rows, 20))).astype(int) - 1
    np.put_along_axis(X, picks, rng.normal(size=picks.shape), axis=1)
    return sparse.csr_array(X)


def one_hot_rows(rng):
    """Six categories, whose first level most rows have."""
    return np.eye(8)[rng.choice(8, (2301, 6), p=[0.86] + [0.02] * 7)].reshape(2301, -1)


FORMS = {
    "narrow": lambda rng: rng.normal(size=(2301, 7)),
    "wide": lambda rng: rng.normal(size=(2301, 260)) / 6,
    "whole numbers": lambda rng: rng.integers(256, size=(2301, 263)) / 255 / 2,
    "mostly zero": lambda rng: rng.normal(size=(2301, 40)) * (rng.random((2301, 40)) < 0.1),
    "one-hot": one_hot_rows,
    "one-hot and sparse": lambda rng: sparse.csr_array(one_hot_rows(rng)),
    "sparse": lambda rng: zipf_rows(rng, 2301, 300),
    "sparse and wide": lambda rng: zipf_rows(rng, 2301, 1500),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["gaussian", "laplacian", "polynomial", "linear", "sigmoid"])
@pytest.mark.parametrize(("weight", "error"), [(1, 2e-5), (np.inf, 1e-12)])
def test_every_route_matches_the_definition(form, name, weight, error):
    rng = np.random.default_rng(0)
    X, kernel = FORMS[form](rng), Kernel(name, 0.05, 3, 0.5)
    rows = prepare(Comm(), kernel, X, weight)[1]
    assert rows.dtype == (np.float32 if weight == 1 else np.float64)
    matrix, chosen = KernelMatrix(kernel, rows, Threads(2)), rng.permutation(2301)[:67]
    expected = dense_kernel(kernel, X[chosen], X)
    error *= abs(expected).max()

    points, weights, sums = rows.take(chosen), rng.normal(size=67), np.ones(2301)
    matrix.add_product(points, weights, sums)
    assert abs(matrix.values(points)[:, :2301] - expected).max() < error
    assert abs(matrix.tile(points)(slice(70, 301)) - expected[:, 70:301]).max() < error
    assert abs(sums - 1 - weights @ expected).max() < 10 * error
    among = matrix.on(rows[:203]).square(Comm())
    assert abs(among[:, :203] - dense_kernel(kernel, X[:203], X[:203])).max() < error
    if matrix.can_mirror:
        row_weights, back = rng.normal(size=2301), np.zeros(67)
        matrix.add_product(points, -weights, sums, mirror=(row_weights, back))
        assert abs(sums - 1).max() < 10 * error
        assert abs(back - expected @ row_weights).max() < 10 * error
    assert abs(kernel.diagonal(rows)[chosen] - expected[range(67), chosen]).max() < error


@pytest.mark.parametrize("name", ["gaussian", "laplacian", "polynomial"])
@pytest.mark.parametrize("form", ["narrow", "sparse", "one-hot"])
def test_columns_beyond_the_training_width_count_as_in_libsvm(name, form):
    X, kernel = sparse.csr_array(FORMS[form](np.random.default_rng(1))[:50]), Kernel(name, 0.1)
    space, points = prepare(Comm(), kernel, X[:, :5], np.inf)
    values = KernelMatrix(kernel, space.prepare(X), Threads()).values(points)[:, :50]
    known = X.toarray() * (np.arange(X.shape[1]) < 5)
    np.testing.assert_allclose(values, dense_kernel(kernel, known, X), atol=1e-12)


@pytest.mark.parametrize("form", ["one-hot", "one-hot and sparse"])
def test_a_value_that_most_rows_share_is_not_stored(form):
    X = FORMS[form](np.random.default_rng(0))
    rare_levels = X.sum() - X[:, ::8].sum()
    assert len(prepare(Comm(), Kernel(), X, 1)[1].values) == 2 * rare_levels


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["gaussian", "laplacian"])
def test_a_wild_row_is_far_from_float32_points(form, name):
    X, kernel = FORMS[form](np.random.default_rng(0))[:100], Kernel(name, 0.05)
    space, points = prepare(Comm(), kernel, X, 1)
    wild = np.outer([1e4, -1e9, 1e19, -1e30, 1e38, 1e200], np.ones(X.shape[1]))
    matrix = KernelMatrix(kernel, space.prepare(wild), Threads())
    matrix.add_product(points, np.ones(100), sums := np.zeros(6))
    assert points.dtype == np.float32 and abs(sums).max() < 1e-12


def test_float64_is_chosen_where_float32_would_cancel():
    X = np.random.default_rng(0).normal(size=(100, 3))
    far_apart = X + 1e4 * (np.arange(100) % 2)[:, None]
    chosen = [
        prepare(Comm(), Kernel(), A, w)[1].dtype
        for A, w in [(X + 1e6, 1), (far_apart, 1), (X, 1e6)]
    ]
    assert chosen == [np.float32, np.float64, np.float64]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["gaussian", "laplacian"])
@pytest.mark.parametrize(("wild", "count"), [(1e11, 1), (-1e12, 5), (1e100, 5), (1e100, 70)])
def test_wild_cells_cost_no_kernel_value_its_digits(form, name, wild, count):
    X = FORMS[form](np.random.default_rng(0))[:100]
    A, kernel = X.toarray() if sparse.issparse(X) else X, Kernel(name, 0.05)
    A[:count, 2] = wild
    rows = prepare(Comm(), kernel, sparse.csr_array(A) if sparse.issparse(X) else A, 1)[1]
    matrix, expected = KernelMatrix(kernel, rows, Threads()), dense_kernel(kernel, A, A)
    sums = np.zeros(100)
    matrix.add_product(rows, np.arange(100.0), sums)
    np.testing.assert_allclose(matrix.values(rows)[:, :100], expected, atol=1e-10)
    np.testing.assert_allclose(sums, np.arange(100.0) @ expected, atol=1e-8)
    np.testing.assert_allclose(matrix.square(Comm())[:, :100], expected, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("change", ["none", "a fraction", "too large", "too long"])
def test_whole_numbers_are_multiplied_as_integers_only_if_that_is_exact(monkeypatch, change, dtype):
    monkeypatch.setattr(lattice, "PAYS", True)
    calls, multiply = [], lattice.multiply
    monkeypatch.setattr(lattice, "multiply", lambda *given: calls.append(multiply(*given)))
    X = np.random.default_rng(0).integers(256, size=(90, 300)).astype(dtype) / 255
    kernel = Kernel(gamma=0.01)
    space, rows = prepare(Comm(), kernel, X, 1)
    others = X[:20].copy()
    others[7, : 300 if change == "too long" else 1] += {
        "none": 1, "a fraction": 0.001, "too large": 200, "too long": 20,
    }[change]  # fmt: skip
    values = KernelMatrix(kernel, rows, Threads()).values(space.prepare(others))
    assert len(calls) == (change == "none")
    np.testing.assert_allclose(values[:, :90], dense_kernel(kernel, others, X), atol=1e-6)
