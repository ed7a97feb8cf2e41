import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_svmlight_files
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from lowrank_io.errors import InputError
from psvm_mpi import Frame, PSVMClassifier, PSVMOneClass, PSVMRegressor, import_file, load
from tests.launch import public_data
from tests.psvm_mpi.reference import many_classes, signal, two_classes

X, y = two_classes(600)
TOLERANCE_1E7 = "asks for 1e-7, and the solver stops at LIBSVM's 1e-3; SVC fails it too"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": TOLERANCE_1E7,
    "check_sample_weight_equivalence_on_sparse_data": TOLERANCE_1E7,
}


@parametrize_with_checks(
    [PSVMClassifier(seed=0), PSVMRegressor(seed=0), PSVMOneClass(seed=0)],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipeline_search_clone_and_pickle():
    pipeline = make_pipeline(StandardScaler(), PSVMClassifier(seed=0))
    search = GridSearchCV(pipeline, {"psvmclassifier__hyper_param": [1e-3, 10]}, cv=2).fit(X, y)
    assert search.best_params_ == {"psvmclassifier__hyper_param": 10}
    best = search.best_estimator_
    for copy in (pickle.loads(pickle.dumps(best)), clone(best).fit(X, y)):
        assert (copy.decision_function(X) == best.decision_function(X)).all()


@pytest.mark.distributed
@pytest.mark.parametrize(
    ("svm", "data"),
    [
        (PSVMClassifier(probability=True), many_classes(200, 3)),
        (PSVMClassifier(kernel_type="linear"), many_classes(200, 4)),
        (PSVMClassifier(refine="off", class_weight={1: 2}), (sparse.csr_array(X * (X > 1)), y)),
        (PSVMRegressor(kernel_type="laplacian"), (X, signal(X))),
        (PSVMOneClass(), (pd.DataFrame({"a": X[:, 0], "b": np.where(y > 0, "é", "z")}), None)),
    ],
)
def test_a_saved_model_gives_identical_values(folder, svm, data):
    svm.set_params(seed=0).fit(*data).save(folder / "m.h5")
    loaded = load(folder / "m.h5")
    assert type(loaded) is type(svm)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(svm, method):
            assert (getattr(loaded, method)(data[0]) == getattr(svm, method)(data[0])).all()
    refitted = clone(loaded).fit(*data)
    assert refitted.summary_["svs_count"] == pytest.approx(svm.summary_["svs_count"], rel=0.05)


@pytest.mark.distributed
def test_rows_that_are_spread_unevenly_or_not_at_all(comm):
    mine = slice(0, 600 if comm.rank == comm.size - 1 else 0)
    for refine in ("on", "off"):
        spread = PSVMClassifier(refine=refine, seed=0).fit(Frame.from_local(X[mine], y[mine]))
        alone = PSVMClassifier(refine=refine, seed=0, comm=type(comm)()).fit(X, y)
        np.testing.assert_allclose(
            spread.decision_function(X), alone.decision_function(X), atol=5e-3
        )


@pytest.mark.distributed
@pytest.mark.parametrize("refine", ["on", "off"])
@pytest.mark.filterwarnings("ignore:The solver stopped")
def test_two_rows_of_huge_values_finish(refine):
    svm = PSVMClassifier(kernel_type="polynomial", gamma=0.5, refine=refine)
    assert np.isfinite(
        svm.fit([[1, 99999], [2, 99999]], [0, 1]).decision_function([[1, 99999]])
    ).all()


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), (-1.0, 1.0), ("no", "yes"), (False, True)])
def test_labels_come_back_as_given(labels):
    given = np.array(labels)[(y > 0) * 1]
    predicted = PSVMClassifier(hyper_param=10, seed=0).fit(X, given).predict(X)
    assert predicted.dtype == given.dtype
    assert np.mean(predicted == given) > 0.85


@pytest.mark.distributed
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_calibrated_and_agree_with_predict(classes):
    A, b = many_classes(2500, classes, features=2)
    svm = PSVMClassifier(probability=True, seed=0).fit(A[:500], b[:500])
    p = svm.predict_proba(A[500:])
    assert (svm.predict(A[500:]) == p.argmax(axis=1)).all()
    assert p.max(axis=1).mean() == pytest.approx(np.mean(p.argmax(axis=1) == b[500:]), abs=0.04)
    figures = svm.model_performance(Frame.from_local(A[500:], b[500:]))
    assert figures.logloss() == pytest.approx(log_loss(b[500:], p), abs=1e-6)
    if classes == 2:
        np.testing.assert_allclose(svm.decision_function(A[500:]), np.log(p[:, 1] / p[:, 0]))


def test_calibration_survives_a_class_of_one_row():
    p = PSVMClassifier(probability=True).fit(X[:30], [2, *(y[1:30] > 0)]).predict_proba(X)
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_weights_count_as_repeated_and_absent_rows():
    counts = np.random.default_rng(0).integers(3, size=600)
    weighted = PSVMClassifier(seed=0).fit(X, y, counts)
    repeated = PSVMClassifier(seed=0).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=5e-3
    )
    with pytest.raises(InputError, match="class '1' has weight zero"):
        PSVMClassifier().fit(X, y, y < 0)


def test_a_linear_model_is_one_weight_vector():
    svm = PSVMClassifier(kernel_type="linear", standardize="off").fit(X, y)
    (w,), (bias,) = svm.model_.machine.points, svm.model_.machine.biases
    np.testing.assert_allclose(svm.decision_function(X), X @ w + bias)


@pytest.mark.filterwarnings("ignore:The solver stopped")
@pytest.mark.parametrize(
    ("option", "figure", "change"),
    [
        ({"rank_ratio": 0.05}, "rank", -1),
        ({"fact_threshold": 200}, "rank", -1),
        ({"max_iterations": 3}, "iterations", -1),
        ({"mu_factor": 2}, "iterations", 1),
        ({"surrogate_gap_threshold": 1}, "iterations", -1),
        ({"surrogate_gap_threshold": 1e9, "feasible_threshold": 1e9}, "dual_residual", 1),
        ({"feasible_threshold": 1e-10}, "dual_residual", -1),
        ({"sv_threshold": 0.5}, "svs_count", -1),
        ({"hyper_param": 100}, "bsv_count", -1),
        ({"positive_weight": 20}, "rho", 1),
        ({"negative_weight": 20}, "rho", -1),
        ({"gamma": 1}, "residual_trace", 1),
    ],
)
def test_each_solver_option_takes_effect(option, figure, change):
    def measured(**options):
        svm = PSVMClassifier(refine="off", rank_ratio=0.1, gamma=0.1, pivoting="greedy", seed=0)
        summary = svm.set_params(**options).fit(X, y).summary_
        return (summary | summary["icf"] | summary["ipm"])[figure]

    assert np.sign(measured(**option) - measured()) == change


@pytest.mark.parametrize(
    "option",
    [
        {"hyper_param": 0}, {"gamma": 0}, {"gamma": np.nan}, {"rank_ratio": 1.5}, {"seed": -2},
        {"positive_weight": -1}, {"negative_weight": 0}, {"sv_threshold": -1}, {"mu_factor": 1},
        {"fact_threshold": -1}, {"feasible_threshold": 0}, {"surrogate_gap_threshold": 0},
        {"max_iterations": 0}, {"max_iterations": 2.5}, {"kernel_type": "rbf"}, {"degree": 0},
        {"class_weight": {7: 1}}, {"class_weight": {1: -1}}, {"class_weight": "even"},
    ],
)  # fmt: skip
def test_an_option_out_of_range_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        PSVMClassifier(**option).fit(X, y)


def test_the_factor_reaches_a_threshold_beyond_float32():
    svm = PSVMClassifier(refine="off", rank_ratio=1, gamma=0.1).fit(X[:, :2], y)
    assert svm.summary_["icf"]["residual_trace"] <= 1e-5


def test_a_nearly_diagonal_kernel_warns():
    with pytest.warns(UserWarning, match="nearly diagonal"):
        PSVMClassifier(gamma=0.2).fit(100 * X, y)


def test_estimators_are_silent_unless_asked(capsys):
    PSVMClassifier().fit(X, y)
    assert capsys.readouterr() == ("", "")
    PSVMClassifier(verbose=1).fit(X, y)
    assert "Refinement: done" in capsys.readouterr().err


def test_a_million_rows_are_scored_in_bounded_memory():
    svm = PSVMClassifier(seed=0).fit(*two_classes(4000, 3, noise=2))
    rows = np.random.default_rng(0).normal(size=(10**6, 3))
    svm.predict(rows[:10])
    tracemalloc.start()
    svm.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert svm.summary_["svs_count"] > 2000
    assert peak < 4 * rows.nbytes


@pytest.mark.parametrize("name", ["splice", "svmguide1"])
def test_no_options_match_the_better_of_raw_and_standardised_svc(name):
    files = [public_data(f"svm/{name}{ending}") for ending in ("", ".t")]
    A, b, A_test, b_test = load_svmlight_files(files)
    peers = SVC(), make_pipeline(StandardScaler(), SVC())
    best = max(peer.fit(A.toarray(), b).score(A_test.toarray(), b_test) for peer in peers)
    ours = PSVMClassifier().fit(import_file(files[0])).model_performance(import_file(files[1]))
    assert ours.accuracy() > best - 0.01
