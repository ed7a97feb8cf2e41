import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from psvm_mpi.data.folds import assign_folds
from psvm_mpi.model import metrics
from psvm_mpi.model.voting import coupled, vote_scores
from psvm_mpi.training.calibration import fit_sigmoids

pytestmark = pytest.mark.distributed


def exactly(value):
    return pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize("classes", [2, 5])
def test_class_metrics(comm, classes):
    rng, mine = np.random.default_rng(0), comm.block(500)
    actual, odds = rng.integers(classes, size=500), rng.dirichlet(np.ones(classes), 500)
    said = np.where(rng.random(500) < 0.6, actual, odds.argmax(axis=1))
    figures = metrics.class_metrics(comm, actual[mine], said[mine], classes)
    average = "binary" if classes == 2 else "macro"
    scores = reference.precision_recall_fscore_support(actual, said, average=average)[:3]
    assert [figures[name] for name in ("precision", "recall", "f1")] == exactly(scores)
    assert figures["accuracy"] == exactly(reference.accuracy_score(actual, said))
    assert figures["mcc"] == exactly(reference.matthews_corrcoef(actual, said))
    assert figures["confusion_matrix"] == reference.confusion_matrix(actual, said).tolist()
    assert metrics.log_loss(comm, actual[mine], odds[mine]) == exactly(
        reference.log_loss(actual, odds)
    )


@pytest.mark.parametrize(("rows", "decimals"), [(2, 9), (900, 9), (900, 1), (900, -2)])
def test_ranking_metrics_with_and_without_ties(comm, rows, decimals):
    positive, mine = np.arange(rows) >= rows * 0.4, comm.block(rows)
    scores = np.random.default_rng(0).normal(positive).round(decimals)
    figures = metrics.ranking_metrics(comm, positive[mine], scores[mine])
    assert figures["auc"] == exactly(reference.roc_auc_score(positive, scores))
    assert figures["pr_auc"] == exactly(reference.average_precision_score(positive, scores))
    curves = figures["curves"]
    area = np.trapezoid([0, *curves["recall"]], [0, *curves["false_positive_rate"]])
    assert area == pytest.approx(figures["auc"], abs=2e-3)


def test_regression_metrics(comm):
    actual, noise = np.random.default_rng(0).normal(size=(2, 300)) + np.array([[1e6], [0]])
    said, mine = actual + noise / 2, comm.block(300)
    assert metrics.regression_metrics(comm, actual[mine], said[mine]) == exactly({
        "rmse": reference.root_mean_squared_error(actual, said),
        "mae": reference.mean_absolute_error(actual, said),
        "r2": reference.r2_score(actual, said),
        "mean_rmse": actual.std(),
    })  # fmt: skip


def test_folds_are_stratified_whatever_the_rank_count(comm, solo_job):
    strata = np.random.default_rng(0).choice(3, 400, p=[0.8, 0.15, 0.05])
    folds = comm.concatenate(assign_folds(comm, strata[comm.block(400)], 5, 7))
    assert (folds == assign_folds(solo_job.comm, strata, 5, 7)).all()
    assert (folds != assign_folds(solo_job.comm, strata, 5, 8)).mean() > 0.6
    assert np.bincount(folds).tolist() == [80] * 5
    assert all(np.ptp(np.bincount(folds[strata == s], minlength=5)) <= 2 for s in range(3))


def test_sigmoid_is_the_weighted_logistic_fit_to_platts_targets(comm):
    rng, mine = np.random.default_rng(0), comm.block(300)
    codes, weights = rng.integers(2, size=300), rng.uniform(0.5, 3, 300)
    f, count = rng.normal(codes)[:, None], np.bincount(codes)[codes]
    own = (count + 1) / (count + 2)
    expected = LogisticRegression(alpha=1e-12, tol=1e-12).fit(
        np.vstack([f, f]),
        np.append(codes, 1 - codes),
        np.append(weights * own, weights * (1 - own)),
    )
    line = fit_sigmoids(comm, f[mine], codes[mine], weights[mine]).ravel()
    assert line == pytest.approx([expected.coef_[0, 0], expected.intercept_[0]], abs=1e-5)


def test_coupling_recovers_consistent_probabilities():
    p, (first, second) = np.random.default_rng(0).dirichlet(np.ones(4), 20), np.triu_indices(4, 1)
    np.testing.assert_allclose(coupled(np.log(p[:, second] / p[:, first]), 4), p, atol=1e-10)


def test_tied_votes_go_to_the_first_class():
    assert vote_scores(np.array([[-0.1, 9.0, -0.1], [1.0, 1.0, 1.0]]), 3).argmax(1).tolist() == [
        0,
        2,
    ]
