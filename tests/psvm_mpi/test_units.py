"""No default depends on a unit or on one cell, and one option does not change another's meaning."""

import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import r2_score
from sklearn.svm import SVC, SVR

from lowrank_io.runtime.comm import Comm
from lowrank_io.table.frame import as_frame
from psvm_mpi import PSVMClassifier, PSVMOneClass, PSVMRegressor, describe, load
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.features import FeatureMap
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.trials import cross_validate
from psvm_mpi.selection.tuning import tune
from psvm_mpi.training.training_set import TrainingSet
from tests.psvm_mpi.reference import signal, two_classes

pytestmark = pytest.mark.distributed

X, y = two_classes(700)
values = signal(X)
SEEN, HELD = slice(300), slice(300, None)
UNITS = np.array([1, 30, 0.01, 500, 2])


def factor(seed):
    """The first two are the ends of the range."""
    return 10.0 ** (-9, 9, np.random.default_rng(seed).uniform(-9, 9))[min(seed, 2)]


def scaling(svm):
    return svm.summary_["options"]["standardize"]


def examples(job, A, b, **options):
    options = Options(**options)
    return Examples.of(job, as_frame(job.comm, A, b), None, options), options


def accuracy(A, b=y, **options):
    return PSVMClassifier(**options).fit(A[SEEN], b[SEEN]).score(A[HELD], b[HELD])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"kernel_type": "linear"}, {"refine": "off"}], ids=str)
def test_the_targets_unit_and_origin_change_nothing_else(seed, options):
    unit, offset = factor(seed), 1e6 * (seed - 2)
    plain = PSVMRegressor(**options).fit(X[SEEN], values[SEEN])
    moved = PSVMRegressor(**options).fit(X[SEEN], unit * (values[SEEN] + offset))
    np.testing.assert_allclose(moved.predict(X) / unit - offset, plain.predict(X), atol=0.01)
    assert moved.summary_["hyper_param"] == pytest.approx(unit * values[SEEN].std(), rel=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-4, 1e5])
def test_a_given_cost_and_epsilon_are_in_the_targets_units(unit, folder):
    expected = SVR(C=1, epsilon=0.1, gamma=0.2).fit(X[SEEN], 3 * values[SEEN]).predict(X)
    svm = PSVMRegressor(hyper_param=unit, epsilon=0.1 * unit, gamma=0.2)
    svm.fit(X[SEEN], 3 * unit * values[SEEN]).save(folder / "m.h5")
    np.testing.assert_allclose(svm.predict(X) / unit, expected, atol=0.01)
    assert (load(folder / "m.h5").predict(X) == svm.predict(X)).all()
    flags = shlex.split(describe.reproducing_options(svm.summary_))
    assert float(flags[flags.index("--hyper-param") + 1]) == unit
    assert float(flags[flags.index("--epsilon") + 1]) == 0.1 * unit


def test_cv_and_tune_give_the_same_in_any_unit(job):
    results = []
    for unit, offset in ((1, 0), (5e4, 2e5), (1e-9, 0)):
        data = examples(job, X[:120], unit * values[:120] + offset, task="regress")
        tuned = tune(job, *data, {}, None, FoldOptions(folds=2)).summary
        r2 = cross_validate(job, *data, FoldOptions(folds=2))["r2"]
        results.append([r2, tuned["hyper_param"] / unit, tuned["tuning"]["score"] / unit])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=5e-3)
    assert results[0][0] > 0.2


@pytest.mark.parametrize("wild", [99999, -1e15])
@pytest.mark.parametrize("refine", ["on", "off"])
def test_one_wild_target_costs_the_other_rows_nothing(wild, refine):
    svm = PSVMRegressor(refine=refine)
    clean = svm.fit(X[SEEN], values[SEEN]).score(X[HELD], values[HELD])
    assert svm.fit(X[SEEN], [wild, *values[1:300]]).score(X[HELD], values[HELD]) > clean - 0.02


def test_a_skewed_target_scores_as_a_standardised_one_does():
    skewed = 1e5 * np.exp(X[:, 0] + X[:, 1] / 2)
    spread = skewed[SEEN].std()
    theirs = spread * SVR().fit(X[SEEN], skewed[SEEN] / spread).predict(X[HELD])
    ours = PSVMRegressor().fit(X[SEEN], skewed[SEEN]).score(X[HELD], skewed[HELD])
    assert ours > r2_score(skewed[HELD], theirs) - 0.02


@pytest.mark.parametrize("value", [0, 0.1, 1e9])
@pytest.mark.filterwarnings("ignore:Column 'y' holds")
def test_a_constant_target_is_predicted(value):
    svm = PSVMRegressor().fit(X[:50], np.full(50, value))
    assert "holds one value" in svm.summary_["warnings"][0]
    np.testing.assert_allclose(svm.predict(X), value, rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "linear", "polynomial"])
def test_a_columns_unit_does_not_decide_the_accuracy(kernel):
    options = {"kernel_type": kernel, "coef0": 1.0}
    A, b = two_classes(5000)
    plain = accuracy(A, b, **options)
    for seed in range(4):
        one = np.where(np.arange(5) == seed, factor(seed), 1)
        for changed in (A * one, A * factor(seed), (A + 1e4) * factor(seed)):
            assert accuracy(changed, b, **options) == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("units", [1, UNITS], ids=["alike", "unlike"])
@pytest.mark.parametrize("wild", [[99999], [-999] * 12, [1e12, -99999, 500]], ids=len)
def test_wild_cells_do_not_flatten_their_column(form, units, wild):
    A = X * units
    A[20:30, 1] = np.nan
    clean = accuracy(form(A))
    A[: len(wild), 1] = np.multiply(wild, np.broadcast_to(units, 5)[1])
    svm = PSVMClassifier().fit(form(A[SEEN]), y[SEEN])
    assert svm.score(form(A[HELD]), y[HELD]) > clean - 0.03
    assert svm.model_.features.mean[1] == pytest.approx(np.nanmean(A[len(wild) : 300, 1]))
    assert "far beyond all others in 'C2'" in svm.summary()

    alone = PSVMClassifier(comm=Comm()).fit(form(A[SEEN][::-1]), y[SEEN][::-1])
    assert alone.summary_["gamma"] == svm.summary_["gamma"]
    np.testing.assert_allclose(alone.decision_function(A), svm.decision_function(A), atol=0.01)


def test_wild_cells_spare_raw_columns_and_a_linear_model(folder):
    A = X.copy()
    A[0, 1] = 99999
    raw = PSVMClassifier(standardize="off").fit(A[SEEN], y[SEEN])
    assert raw.summary_["gamma"] == pytest.approx(0.2, rel=0.1)
    assert 99999 in raw.model_.machine.points
    linear = PSVMClassifier(kernel_type="linear").fit(A[SEEN], y[SEEN])
    assert linear.score(A[HELD], y[HELD]) > accuracy(X, kernel_type="linear") - 0.02
    linear.save(folder / "m.h5")
    assert (load(folder / "m.h5").decision_function(A) == linear.decision_function(A)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_sample_of_many_rows_hides_no_wild_cell(job, form):
    A = two_classes(5000)[0]
    A[:, 4] = A[:, 4] > 0
    A[1, 0], A[:400, 2], A[4999, 4] = 60, -999, 9
    features, _ = FeatureMap.fit(job, as_frame(job.comm, form(A)), Options(), None)
    assert features.clipped == ["C1", "C3", "C5"]


def test_rare_indicators_and_long_tails_are_not_wild():
    rng = np.random.default_rng(0)
    rare = 1000.0 * (np.arange(700) % 100 == 0)
    amounts = rng.lognormal(8, 1, 700) * (rng.random(700) < 0.1)
    A = np.column_stack([rare, amounts, rng.lognormal(0, 1.5, 700), rng.choice([0, 1, 100], 700)])
    svm = PSVMClassifier().fit(A, rare > 0)
    assert not svm.model_.features.clipped
    assert (svm.predict(A) == (rare > 0)).all()


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_to_one_class_a_constant_column_counts(unit):
    table = pd.DataFrame({"temp": unit * X[:200, 0], "errors": 0})
    new = pd.DataFrame({"temp": 0.3 * unit, "errors": [0, 500]})
    assert PSVMOneClass(nu=0.1).fit(table).predict(new).tolist() == [1, -1]


def word_weights(lengths=60):
    rng = np.random.default_rng(0)
    topics = rng.lognormal(0, 0.35, (2, 1500)) / np.arange(1, 1501)
    counts = rng.poisson(lengths * (topics / topics.sum(axis=1, keepdims=True))[(y > 0) * 1])
    return sparse.csr_matrix(TfidfTransformer().fit_transform(counts))


def test_word_weights_give_libsvms_linear_model():
    A = word_weights()
    ours = PSVMClassifier(kernel_type="linear").fit(A[SEEN], y[SEEN])
    theirs = SVC(kernel="linear").fit(A[SEEN], y[SEEN])
    np.testing.assert_allclose(ours.decision_function(A), theirs.decision_function(A), atol=0.01)


def test_only_columns_of_one_scale_stay_as_they_are():
    rng = np.random.default_rng(0)
    pixels, flags = load_digits().data[:700], rng.random((700, 40)) < 0.1
    tails = rng.lognormal(0, np.linspace(0.1, 1.5, 5), (700, 5))
    uneven = word_weights(np.where(np.arange(700) % 20, 20_000, 1)[:, None])
    for A in (pixels, flags, word_weights(), uneven, tails / tails.std(axis=0), 1e9 * X):
        assert scaling(PSVMClassifier().fit(A, y)) == "off"
    for extra in (40 + 12 * X[:, 0], 1e-3 * X[:, 0], 1e4 * tails[:, 0] * flags[:, 0]):
        assert scaling(PSVMClassifier().fit(np.column_stack([flags, extra]), y)) == "on"
    assert (
        scaling(PSVMClassifier().fit(pd.DataFrame({"a": 50 * X[:, 0], "b": y.astype(str)}), y))
        == "on"
    )


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "polynomial"])
@pytest.mark.parametrize("units", [1, 1e9, UNITS, [0.2, 0.5, 1, 0.6, 0.7]], ids=str)
def test_the_printed_gamma_alone_gives_the_same_model(kernel, units):
    A = X[SEEN] * units
    first = PSVMClassifier(kernel_type=kernel, coef0=1).fit(A, y[SEEN])
    gamma = float(first.summary().partition("gamma ")[2].partition(",")[0])
    again = PSVMClassifier(kernel_type=kernel, coef0=1, gamma=gamma).fit(A, y[SEEN])
    assert (again.decision_function(A) == first.decision_function(A)).all()


def test_a_gamma_applies_to_the_columns_that_it_suits():
    A = X[SEEN] * UNITS
    raw, scaled = (PSVMClassifier(gamma=gamma).fit(A, y[SEEN]) for gamma in (1e-5, 0.1))
    assert "raw, as they were given" in raw.summary() and "scaled, each" in scaled.summary()
    expected = SVC(gamma=1e-5).fit(A, y[SEEN]).decision_function(A)
    np.testing.assert_allclose(raw.decision_function(A), expected, atol=0.01)


@pytest.mark.parametrize(
    ("units", "grid", "expected"),
    [
        (1, {}, "off"),
        ([0.2, 0.5, 1, 0.6, 0.7], {}, "on"),
        (UNITS, {"gamma": [1e-6, 1e-5, 1e-2]}, "off"),
        (UNITS, {"gamma": [1e-4, 0.1, 1]}, "on"),
    ],
)
def test_tune_decides_once_as_train_would(job, monkeypatch, units, grid, expected):
    A, seen, fit = X[:100] * units, set(), TrainingSet.fit

    def spy(data, *arguments):
        seen.add(data.options.standardize)
        return fit(data, *arguments)

    monkeypatch.setattr(TrainingSet, "fit", spy)
    tuned = tune(
        job, *examples(job, A, y[:100], hyper_param=10), grid, None, FoldOptions(folds=2)
    ).summary
    assert seen == {expected} and tuned["hyper_param"] == 10
    for trial in () if grid else tuned["tuning"]["trials"]:
        assert (
            scaling(PSVMClassifier(hyper_param=10, gamma=trial["gamma"]).fit(A, y[:100]))
            == expected
        )
