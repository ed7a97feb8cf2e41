"""H2O's published behaviour, and its calls."""

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError
from psvm_mpi import PSVMClassifier, import_file
from tests.launch import public_data

pytestmark = pytest.mark.distributed


def on_splice(**options):
    svm = PSVMClassifier(refine="off", pivoting="greedy", seed=0, **options)
    train, test = (import_file(public_data(f"svm/{name}")) for name in ("splice", "splice.t"))
    return svm.train(y="C1", training_frame=train, validation_frame=test)


def test_the_manuals_example_stage_by_stage():
    summary = on_splice(gamma=0.01, rank_ratio=0.1).summary_
    assert summary["icf"]["first_pivots"][:4] == [0, 256, 842, 384]
    assert summary["icf"]["residual_trace"] == pytest.approx(536.245, abs=1e-3)
    assert summary["ipm"]["svs_count"] == pytest.approx(662, abs=3)
    assert summary["ipm"]["bsv_count"] == pytest.approx(612, abs=3)
    assert summary["converged"] and not summary["exact"]


@pytest.mark.parametrize(
    ("gamma", "C", "ratio", "theirs"),
    [
        (0.01, 1, 0.1, 0.8644),
        (1 / 60, 1, 0.031, 0.8611),
        (1 / 60, 1, -1, 0.8611),
        (0.01, 100, 0.1, 0.6345),
    ],
)
def test_unrefined_accuracy(gamma, C, ratio, theirs):
    svm = on_splice(gamma=gamma, hyper_param=C, rank_ratio=ratio)
    assert svm.model_performance(valid=True).accuracy() >= theirs - 0.005


def test_h2os_workflow():
    splice = import_file(public_data("svm/splice"))
    svm = PSVMClassifier(gamma=0.01, rank_ratio=0.1, disable_training_metrics=False, model_id="m1")
    svm.train(y="C1", training_frame=splice)
    assert svm.model_performance().auc() == svm.model_performance(splice).auc() > 0.97
    table = svm.predict(splice).to_pandas()
    assert list(table) == ["predict", "decision"]
    assert ((table["predict"] == 1) == (table["decision"] > 0)).all() and len(table) == 1000
    assert "m1" in svm.summary()
    with pytest.raises(InputError, match="validation_frame"):
        svm.model_performance(valid=True)


def test_svmguide1():
    svm = PSVMClassifier(gamma=0.01, rank_ratio=0.1, seed=0)
    svm.train(y="C1", training_frame=import_file(public_data("svm/svmguide1")))
    assert svm.model_performance(import_file(public_data("svm/svmguide1.t"))).accuracy() >= 0.95


def test_prostate_with_a_category_and_one_hot():
    table = pd.read_csv(public_data("svm/prostate_cat_replaced.csv"))
    decisions = [
        PSVMClassifier(gamma=0.4, seed=0)
        .train(x=list(data.columns[2:]), y="CAPSULE", training_frame=data)
        .decision_function(data)
        for data in (table, pd.get_dummies(table, dtype=float))
    ]
    np.testing.assert_allclose(*decisions, atol=2e-3)
