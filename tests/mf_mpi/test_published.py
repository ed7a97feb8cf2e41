"""Accuracy on public data, with no options unless the published figure names some."""

import functools

import numpy as np
import pytest

from mf_mpi import BPR, KNN, NMF, SGD, SVD, Baseline, SVDpp, cross_validate, import_file
from tests.launch import public_data
from tests.mf_mpi.helpers import Sample, rmse


@functools.cache
def ratings(name):
    return import_file(public_data(f"ratings/{name}"))


def shuffled(name):
    table = ratings(name).to_pandas().to_numpy()
    table = table[np.random.default_rng(0).permutation(len(table))]
    return Sample(table[:, :2].astype(int), table[:, 2].astype(np.float32))


@pytest.mark.parametrize(
    ("estimator", "published", "tolerance"),
    [
        (SGD(seed=1), 0.985, 0.01),
        (KNN(seed=1), 1.004, 0.007),
        (SVD(step="constant", seed=1), 0.957, 0.007),
    ],
)
def test_the_three_way_comparison(estimator, published, tolerance):
    found = cross_validate(estimator, ratings("ml-100k.data"), folds=2)["rmse"]
    assert found == pytest.approx(published, abs=tolerance)


@pytest.mark.parametrize(
    ("kind", "name", "limit"),
    [
        (SVD, "ml-100k.data", 0.908),
        (SVD, "ml-1m.txt.gz", 0.850),
        # The figures of Surprise's README.
        (SVDpp, "ml-100k.data", 0.919),
        (SVDpp, "ml-1m.txt.gz", 0.862),
        (NMF, "ml-100k.data", 0.963),
        (Baseline, "ml-100k.data", 0.944),
        (Baseline, "ml-1m.txt.gz", 0.909),
        (KNN, "ml-100k.data", 0.980 + 0.005),
    ],
)
def test_five_folds(kind, name, limit):
    assert cross_validate(kind(seed=1), ratings(name))["rmse"] <= limit


@pytest.mark.parametrize("name", ["ml-latest-small.csv", "movietweetings.dat"])
def test_the_defaults_beat_surprises_on_sparse_data(name):
    ours, theirs = (
        cross_validate(SVD(step=step, seed=1), ratings(name))["rmse"]
        for step in ("adaptive", "constant")
    )
    assert ours <= 0.975 * theirs


def test_bpr_beats_popularity_on_any_grid():
    training, test = shuffled("lastfm.dat").split()
    one, many = (BPR(blocks=blocks, seed=1).fit(training.pairs) for blocks in (1, 64))
    strangers = test.pairs + np.array([10**6, 0])
    with pytest.warns(UserWarning, match="does not know"):
        popularity = one.score(strangers)
    assert many.score(test.pairs) == pytest.approx(one.score(test.pairs), rel=0.03)
    assert many.score(test.pairs) > 2 * popularity


def test_updates_come_close_to_retraining():
    training, test = shuffled("ml-1m.txt.gz").split()
    retrained = SVD(seed=1).fit(*training)
    new, tested = training.pairs[:, 0] % 10 == 0, test[test.pairs[:, 0] % 10 == 0]
    folded = SVD(seed=1).fit(*training[~new]).update(*training[new])
    assert rmse(folded, tested) <= 1.01 * rmse(retrained, tested)

    late = np.flatnonzero(new)[: new.sum() // 2]
    model = SVD(seed=1).fit(*training[np.delete(np.arange(len(new)), late)])
    before = rmse(model, tested)
    for day in np.array_split(late, 30):
        model.update(*training[day])
    assert rmse(model, tested) <= min(before, 1.02 * rmse(retrained, tested))
