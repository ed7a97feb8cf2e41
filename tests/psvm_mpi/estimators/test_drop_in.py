"""Scripts for scikit-learn's SVMs, with only the import changed."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import psvm_mpi
from lowrank_io.errors import InputError
from tests.psvm_mpi.reference import many_classes, signal, two_classes

pytestmark = pytest.mark.filterwarnings("ignore:.*probab.*:FutureWarning")
X, y = two_classes(240)
NEW = two_classes(200, seed=1)[0]
LETTERS = np.array(list("dbca"))[many_classes(240, 4, 5)[1]]
CLUSTERS = many_classes(240, 4, 5)[0]
DATA = {
    "two classes": ("SVC", X, y),
    "four classes": ("SVC", CLUSTERS, LETTERS),
    "values": ("SVR", X, 3 * signal(X) + 10),
    "one class": ("OneClassSVM", X + 1, None),
}
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, 240)


def both(name, **parameters):
    return (getattr(module, name)(**parameters) for module in (psvm_mpi, svm))


def dense(values):
    return values.toarray() if sparse.issparse(values) else values


def assert_alike(ours, theirs, rows, error=1e-3):
    """Coefficients are compared row by row, since one of next to nothing may be in either."""
    spread = []
    for model in (ours, theirs):
        spread.append(np.zeros((model.dual_coef_.shape[0], model.shape_fit_[0])))
        spread[-1][:, model.support_] = dense(model.dual_coef_)
        assert type(model.dual_coef_) is type(theirs.dual_coef_)
        assert model.n_support_.sum() == len(model.support_)
    np.testing.assert_allclose(*spread, atol=30 * error)
    assert abs(ours.n_support_ - theirs.n_support_).max() <= 2
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=3 * error)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_) and ours.fit_status_ == 0
    call = "decision_function" if hasattr(ours, "decision_function") else "predict"
    np.testing.assert_allclose(
        getattr(ours, call)(rows), getattr(theirs, call)(rows), atol=3 * error
    )
    if call != "predict":
        assert (ours.predict(rows) == theirs.predict(rows)).all()
        assert ours.predict(rows).dtype == theirs.predict(rows).dtype


@pytest.mark.distributed
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(
    ("parameters", "form"),
    [
        ({}, np.asarray),
        ({"kernel": "poly", "coef0": 1, "gamma": "auto", "degree": 2}, sparse.csr_matrix),
        ({"kernel": "linear"}, np.asarray),
        ({"kernel": "linear"}, sparse.csr_matrix),
        ({"kernel": "sigmoid", "gamma": 0.01}, np.asarray),
    ],
)
def test_the_model_is_scikit_learns(data, parameters, form):
    name, rows, labels = DATA[data]
    ours, theirs = (
        model.fit(form(rows), labels, WEIGHTS) for model in both(name, tol=1e-6, **parameters)
    )
    assert_alike(ours, theirs, form(NEW))
    assert (dense(ours.support_vectors_) == rows[ours.support_]).all()
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    if hasattr(theirs, "coef_"):
        np.testing.assert_allclose(dense(ours.coef_), dense(theirs.coef_), atol=1e-3)
    copy = pickle.loads(pickle.dumps(ours))
    assert (copy.predict(form(NEW)) == ours.predict(form(NEW))).all()


@pytest.mark.distributed
@pytest.mark.parametrize("data", DATA)
def test_precomputed_and_callable_kernels(data):
    name, rows, labels = DATA[data]
    ours, theirs = (
        m.fit(rbf_kernel(rows), labels) for m in both(name, kernel="precomputed", tol=1e-6)
    )
    assert_alike(ours, theirs, rbf_kernel(NEW, rows))
    ours, theirs = (m.fit(rows, labels) for m in both(name, kernel=rbf_kernel, tol=1e-6))
    assert_alike(ours, theirs, NEW)


@pytest.mark.distributed
def test_a_precomputed_kernel_beyond_one_working_set():
    rows, labels = two_classes(2600)
    K, weights = rbf_kernel(rows), np.arange(2600) % 50 > 0
    ours = psvm_mpi.SVC(kernel="precomputed").fit(K, labels, weights)
    plain = svm.SVC(gamma=0.2).fit(rows[weights], labels[weights])
    np.testing.assert_allclose(ours.decision_function(K), plain.decision_function(rows), atol=5e-3)
    assert weights[ours.support_].all()
    with pytest.raises(ValueError, match="not symmetric"):
        ours.fit(K[::-1][np.argsort(rows[:, 0])], labels)


def test_a_kernel_on_words():
    def shared_letters(some, others):
        return [[len(set(a) & set(b)) for b in others] for a in some]

    words, labels = ["apple", "maple", "ample", "book", "cook", "look"], [0, 0, 0, 1, 1, 1]
    model = psvm_mpi.SVC(kernel=shared_letters).fit(words, labels)
    assert model.predict(["sample", "hook"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "parameters",
    [
        {"decision_function_shape": "ovo", "C": 5},
        {"break_ties": True, "class_weight": "balanced"},
        {
            "class_weight": {"a": 4, "c": 0.5},
            "random_state": 3,
            "cache_size": 10,
            "shrinking": False,
        },
        {"C": np.inf, "gamma": 1.0},
    ],
)
def test_the_classifiers_parameters(parameters):
    ours, theirs = (m.fit(CLUSTERS, LETTERS) for m in both("SVC", tol=1e-6, **parameters))
    assert_alike(ours, theirs, 2 * NEW)
    assert (ours.class_weight_ == theirs.class_weight_).all()


def test_max_iter_ends_a_hard_fit():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = psvm_mpi.SVC(C=1e4, max_iter=50).fit(*two_classes(3000, noise=1))
    assert model.fit_status_ == 1


@pytest.mark.parametrize("parameters", [{"gamma": 0.0}, {"kernel": "poly", "degree": 0}])
def test_a_constant_kernel_gives_the_commonest_class(parameters):
    assert (psvm_mpi.SVC(**parameters).fit(X, X[:, 0] > 1).predict(NEW) == 0).all()


@pytest.mark.distributed
@pytest.mark.parametrize("data", ["two classes", "four classes"])
def test_probabilities(data):
    """The folds are drawn otherwise, so they agree only as two of scikit-learn's seeds do."""
    ours, theirs = (m.fit(*DATA[data][1:]) for m in both("SVC", probability=True, random_state=0))
    assert abs(ours.predict_proba(NEW) - theirs.predict_proba(NEW)).mean() < 0.02
    assert (ours.predict(NEW) == theirs.predict(NEW)).all()
    assert not hasattr(psvm_mpi.SVC(), "predict_proba")


SCRIPTS = {
    "search": lambda SVC: GridSearchCV(
        make_pipeline(StandardScaler(), SVC()),
        {"svc__C": [0.01, 3], "svc__kernel": ["rbf", "linear"]},
        cv=2,
    ),
    "elimination": lambda SVC: RFE(SVC(kernel="linear"), n_features_to_select=2),
    "bagging": lambda SVC: BaggingClassifier(SVC(), n_estimators=3, random_state=0),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_scikit_learns_tools(script):
    table, new = (pd.DataFrame(rows, columns=list("abcde")) for rows in (CLUSTERS, NEW))
    ours, theirs = (SCRIPTS[script](module.SVC).fit(table, LETTERS) for module in (psvm_mpi, svm))
    assert (ours.predict(new) == theirs.predict(new)).all()


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    ours, theirs = (cross_val_score(m, rbf_kernel(X), y) for m in both("SVC", kernel="precomputed"))
    assert (ours == theirs).all()


@pytest.mark.parametrize("name", ["SVC", "SVR", "OneClassSVM"])
def test_the_checks_that_fail_are_those_that_fail_for_scikit_learn(name):
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (
            {(r["check_name"], r["status"]) for r in check_estimator(model, on_fail=None)}
            for model in both(name)
        )
    assert {check for check in ours - theirs if check[1] != "passed"} == set()
    assert len(ours) > 30


def test_libsvm_is_never_called(monkeypatch):
    for module in ("libsvm", "libsvm_sparse"):
        monkeypatch.setattr(svm._base, module, None)
    for form in (np.asarray, sparse.csr_matrix):
        model = psvm_mpi.SVC(probability=True).fit(form(X), y)
        for call in (model.predict, model.decision_function, model.predict_proba):
            assert len(call(form(NEW))) == len(NEW)


@pytest.mark.distributed
def test_ranks_that_draw_their_own_weights_are_told(comm):
    model = clone(psvm_mpi.SVC(C=2, comm=comm))
    assert model.comm is comm and model.C == 2
    if comm.size > 1:
        with pytest.raises(InputError, match="different weights"):
            model.fit(X, y, WEIGHTS + comm.rank)


@pytest.mark.distributed
@pytest.mark.parametrize("weights", [0 * WEIGHTS, np.column_stack([WEIGHTS, WEIGHTS])])
def test_bad_weights_are_an_error_on_every_rank(weights):
    with pytest.raises(ValueError, match="weights"):
        psvm_mpi.SVC().fit(X, y, weights)
