"""Scores do not mislead, labels mean what they were given as, and useless models are called so."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, precision_score, roc_auc_score
from sklearn.model_selection import cross_val_score

from lowrank_io.errors import InputError
from lowrank_io.table.frame import as_frame
from psvm_mpi import PSVMClassifier, PSVMRegressor, load
from psvm_mpi.data.examples import Examples
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.trials import cross_validate
from psvm_mpi.selection.tuning import tune
from tests.psvm_mpi.reference import many_classes, signal, two_classes

pytestmark = pytest.mark.distributed

X, y = two_classes(300)
CODES = (y > 0) * 1


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (np.array(["fraud", "ok"]), "fraud"),
        (np.array(["2", "10"]), None),
        (np.array(["2", "10"], object), "2"),
        (np.array([0, 1]), 0),
        (np.array(["1.1", "1.10"]), "1.1"),
        (np.array(["true", "True"]), None),
        (np.array(["NA", "0.5"]), None),
    ],
    ids=str,
)
def test_two_classes_are_in_scikit_learns_order(comm, folder, labels, positive):
    b, svm = labels[CODES], PSVMClassifier(positive_class=positive)
    assert cross_val_score(svm, X, b, scoring="roc_auc", cv=2).min() > 0.8
    svm.set_params(probability=True).fit(X, b).save(folder / "m.h5")
    for copy in (svm, load(folder / "m.h5"), pickle.loads(pickle.dumps(svm))):
        assert copy.classes_.tolist() == np.unique(b).tolist()
        assert copy.predict(X).dtype == b.dtype
        assert roc_auc_score(b, copy.predict_proba(X)[:, 1]) > 0.9
        assert (copy.classes_[(copy.decision_function(X) > 0) * 1] == copy.predict(X)).all()
    if positive is not None:
        figures = svm.model_performance(as_frame(comm, X, b))
        assert figures.precision() == precision_score(b, svm.predict(X), pos_label=positive)


def test_more_classes_are_in_scikit_learns_order():
    A, codes = many_classes(200, 3)
    b = np.array(["2", "10", "9"])[codes]
    svm = PSVMClassifier(probability=True, positive_class="2").fit(A, b)
    assert svm.classes_.tolist() == ["10", "2", "9"]
    for scores in (svm.decision_function(A), svm.predict_proba(A)):
        assert (svm.classes_[scores.argmax(axis=1)] == svm.predict(A)).all()


def test_a_typed_label_column_is_not_read_again():
    table = pd.DataFrame(X).assign(kind=np.array(["1.1", "1.10", "NA"])[np.arange(300) % 3])
    svm = PSVMClassifier(class_weight={"1.10": 1000}).train(y="kind", training_frame=table)
    assert svm.classes_.tolist() == ["1.1", "1.10", "NA"]
    assert np.mean(svm.predict(table) == "1.10") > 0.5
    assert svm.model_performance(table)["rows"] == 300
    with pytest.raises(InputError, match=r"--relabel 1\.100"):
        svm.model_performance(table.assign(kind="1.100"))


def test_calibration_never_reverses_the_order():
    rows = [[-1, -1], [1, 1]]
    svm = PSVMClassifier(probability=True).fit(rows, ["low", "high"])
    assert svm.predict(rows).tolist() == ["low", "high"]
    for seed in range(3):  # labels of no meaning, whose held-out decisions run either way
        b = np.random.default_rng(seed).integers(3, size=24)
        assert (PSVMClassifier(probability=True).fit(X[:24], b).model_.sigmoids[0] > 0).all()


@pytest.mark.filterwarnings("ignore:The model")
def test_a_useless_model_is_called_so():
    rare = np.arange(300) % 30 == 0
    (one_class,) = PSVMClassifier().fit(X, rare).summary_["warnings"]
    assert "predicts 'False' for every" in one_class and "--class-weight" in one_class
    assert not PSVMClassifier(class_weight="balanced").fit(X, rare).summary_["warnings"]
    (empty,) = PSVMRegressor(epsilon=0.1).fit(X, signal(X) / 1000).summary_["warnings"]
    assert "no support vectors" in empty and "--epsilon" in empty


def test_cv_and_tune_say_what_train_says(job):
    options = Options(hyper_param=1e-4, refine="off", max_iterations=2)
    frame = as_frame(job.comm, np.column_stack([X, np.ones(300)]), X[:, 0] > 1)
    examples, warnings = Examples.of(job, frame, None, options), job.progress.warnings
    assert (
        "constant: 'C6'" in cross_validate(job, examples, options, FoldOptions(folds=2))["notes"][0]
    )
    assert any(w.startswith("In 2 of 2 fits: The solver stopped") for w in warnings)
    warnings.clear()
    cross_validate(job, examples, Options(hyper_param=1e-4), FoldOptions(folds=2))
    assert any(w.startswith("In 2 of 2 fits: The model predicts") for w in warnings)
    tuned = tune(job, examples, options, {"gamma": [0.1, 0.2]}, None, FoldOptions(folds=2))
    assert "constant: 'C6'" in tuned.summary["notes"][0]
    assert any(w.startswith("In 4 of 4 fits: The solver stopped") for w in warnings)


def test_whole_number_prices_are_no_classes(job):
    rng = np.random.default_rng(0)

    def check(labels, **given):
        frame, options = as_frame(job.comm, np.zeros((3000, 1)), labels), Options(**given)
        Examples.of(job, frame, None, options).refuse_amounts(options)

    thousands = rng.lognormal(5, 0.5, 3000).astype(int)
    for prices in (thousands, 1000 * thousands, 5000 * rng.integers(20, 80, 3000)):
        with pytest.raises(InputError, match=r"--task regress.*--categorical-columns"):
            check(prices)
        check(prices, categorical_columns=["y"])
    long_tail = np.append(np.arange(200), rng.zipf(1.5, 2800) % 200)
    for classes in (np.arange(3000) % 26, 7 * (np.arange(3000) % 100), long_tail):
        check(classes)


def test_a_class_that_is_called_na(files):
    text = "a,region\n" + "".join(
        f"{n % 3 + n / 99},{['EU', 'AS', 'NA'][n % 3]}\n" for n in range(30)
    )
    dropped = PSVMClassifier().fit(files.read(text), "region")
    assert "keep it with --relabel NA NA" in dropped.summary()
    kept = PSVMClassifier().fit(files.read(text, relabel=[("NA", "NA")]), "region")
    typed = PSVMClassifier().train(
        y="region", training_frame=pd.read_csv(files.write(text), keep_default_na=False)
    )
    for svm in (kept, typed):
        figures = svm.model_performance(files.read(text))
        assert (figures["rows"], figures["accuracy"]) == (30, 1)


def test_levels_are_matched_or_counted(job):
    sex, code = np.array(["male", "female"])[CODES], np.array(["01", "02", "x"])[np.arange(300) % 3]
    table = pd.DataFrame({"a": X[:, 0], "sex": sex, "code": code})
    model = PSVMClassifier().fit(table, y).model_
    table = table[code != "x"]

    def scores(rows):
        return model.scores_of(job, as_frame(job.comm, rows))

    respelled = table.assign(sex=table["sex"].str.title(), code=table["code"].astype(int))
    assert (scores(respelled) == scores(table)).all() and not job.progress.warnings
    scores(table.assign(sex=["m"] * 7 + ["male"] * 193))
    (warning,) = job.progress.warnings
    assert "'sex' has 1 level(s) that training never saw, in 7 of 200 rows: 'm'" in warning


@pytest.mark.parametrize("classes", [2, 3])
def test_unseen_labels_can_count_as_errors(comm, classes):
    A, b = many_classes(200, classes + 2)
    svm = PSVMClassifier(probability=True).fit(A[b < classes], b[b < classes])
    with pytest.raises(InputError, match="--count-unseen-labels"):
        svm.model_performance(as_frame(comm, A, b))
    figures = svm.set_params(count_unseen_labels=True).model_performance(as_frame(comm, A, b))
    assert figures["accuracy"] == accuracy_score(b, svm.predict(A))
    assert figures["unseen"] == sum(figures["confusion_matrix"][-1]) == (b >= classes).sum()
    assert "(unseen)" in repr(figures)


def test_h2os_other_ways_to_pass_data(comm):
    frame = as_frame(comm, X, y)
    assert PSVMClassifier().train(x="C2", training_frame=frame).model_.features.names == ["C2"]
    with pytest.raises(TypeError, match=r"\.train\(x=.*training_frame="):
        PSVMClassifier(training_frame=frame)


def test_one_rank_can_load_alone(comm, folder):
    svm = PSVMClassifier().fit(X, y)
    svm.save(folder / "m.h5")
    if comm.rank == 0:
        assert (load(folder / "m.h5").predict(X) == svm.predict(X)).all()
    assert comm.sum(1) == comm.size
