"""`train` and `model_performance`, on rows that the tests make."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from lowrank_io.errors import InputError
from psvm_mpi import PSVMClassifier, PSVMRegressor, import_file
from tests.psvm_mpi.reference import signal, two_classes

pytestmark = pytest.mark.distributed

X, y = two_classes(600)
TABLE = pd.DataFrame(X, columns=list("abcde")).assign(label=y)


@pytest.fixture
def frames(files):
    return [
        import_file(files.write(part.to_csv(index=False))) for part in (TABLE[:400], TABLE[400:])
    ]


def test_train_scores_its_frames_and_predicts_a_frame(frames):
    train, test = frames
    svm = PSVMClassifier(disable_training_metrics=False, model_id="m1")
    svm.train(y="label", training_frame=train, validation_frame=test, hyper_param=10)
    table = svm.predict(test).to_pandas()
    assert list(table) == ["predict", "decision"] and "m1" in svm.summary()
    fitted = PSVMClassifier(hyper_param=10).fit(X[:400], y[:400])
    np.testing.assert_allclose(table["decision"], fitted.decision_function(X[400:]), atol=0.02)
    valid = svm.model_performance(valid=True)
    assert valid.accuracy() == np.mean(table["predict"] == y[400:]) > 0.8
    assert valid.auc() == pytest.approx(roc_auc_score(y[400:], table["decision"]))
    assert svm.model_performance().auc() == svm.model_performance(train).auc() != valid.auc()


@pytest.mark.parametrize("x", [["a", "c"], [0, 2]])
def test_x_chooses_the_columns(frames, x):
    svm = PSVMClassifier().train(x, "label", frames[0])
    fitted = PSVMClassifier().fit(X[:400, [0, 2]], y[:400])
    expected = fitted.decision_function(X[400:, [0, 2]])
    np.testing.assert_allclose(svm.decision_function(TABLE[400:]), expected, atol=0.02)


def test_a_regressor_trains_on_a_dataframe():
    table = TABLE.assign(label=signal(X))
    svm = PSVMRegressor().train(y="label", training_frame=table[:400])
    r2 = svm.model_performance(table[400:]).r2()
    assert r2 == pytest.approx(svm.score(table[400:], table["label"][400:]))
    assert r2 > 0.5


def test_metrics_that_were_not_stored_say_how_to_get_them(frames):
    svm = PSVMClassifier().train(y="label", training_frame=frames[0])
    with pytest.raises(InputError, match="validation_frame"):
        svm.model_performance(valid=True)
    with pytest.raises(InputError, match="disable_training_metrics=False"):
        svm.model_performance()


@pytest.mark.parametrize("gamma", [-1, 0.2])
@pytest.mark.parametrize("numbers", [X * [1, 10, 1, 1e3, 1], X, X.argsort(axis=0) / 600])
def test_categories_give_the_model_of_their_one_hot_form(numbers, gamma):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(numbers, columns=list("abcde")).assign(
        flag=rng.integers(2, size=600),
        side=np.where(X[:, 0] > 0.5, "left", "right"),
        colour=rng.choice(["red", "green", "blue"], 600, p=[0.8, 0.15, 0.05]),
    )
    decisions = [
        PSVMClassifier(gamma=gamma).fit(rows, y).decision_function(rows)
        for rows in (table, pd.get_dummies(table))
    ]
    np.testing.assert_allclose(*decisions, atol=5e-3)


@pytest.mark.distributed
def test_a_frame_has_the_calls_that_a_port_needs(files):
    frame = import_file(files.write("n,word\n" + "".join(f"{n},w{n % 3}\n" for n in range(400))))
    assert frame.head().as_data_frame()["n"].tolist() == list(range(10))
    assert frame.head(399)["word"].shape == (399, 1) and frame[["word", "n"]].names == ["word", "n"]
    parts = [part.as_data_frame()["n"] for part in frame.split_frame([0.7, 0.2], seed=1)]
    assert sorted(n for part in parts for n in part) == list(range(400))
    assert [len(part) for part in parts] == pytest.approx([280, 80, 40], abs=25)
    if frame.comm.rank == 0:  # printing is local
        lines = repr(frame).splitlines()
        assert lines[:3] == ["n  word", "0  w0", "1  w1"] and lines[-1] == "[400 rows × 2 columns]"
