"""scikit-learn's conventions, and the kinds of data that estimators take."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from mf_mpi import ALS, BPR, KNN, NMF, SGD, SVD, Baseline, Frame, SVDpp, cross_validate, load
from tests.mf_mpi.helpers import FACTORS, planted

SAMPLE = planted()
TRAINING, TEST = SAMPLE.split()
SMALL = {"n_factors": FACTORS, "n_epochs": 6, "seed": 1}
ESTIMATORS = [kind(**SMALL) for kind in (SVD, ALS, SGD, SVDpp, NMF, BPR)] + [
    Baseline(seed=1),
    KNN(k=9),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: estimator.algorithm)
def test_clone_pickle_save_and_load(estimator, tmp_path):
    parameters, model = estimator.get_params(), clone(estimator)
    with pytest.raises(NotFittedError):
        model.predict(TEST.pairs)
    expected = model.fit(*TRAINING).predict(TEST.pairs)
    assert model.get_params() == parameters
    model.save(tmp_path / "model.h5")
    for other in (pickle.loads(pickle.dumps(model)), load(tmp_path / "model.h5")):
        assert type(other) is type(model)
        assert np.array_equal(other.predict(TEST.pairs), expected)
    assert np.array_equal(clone(other).fit(*TRAINING).predict(TEST.pairs), expected)


def test_grid_search_prefers_the_lower_error():
    search = GridSearchCV(SVD(**SMALL), {"reg_all": [5.0, 0.01]}, cv=2).fit(*SAMPLE)
    assert search.best_params_ == {"reg_all": 0.01}


def test_nmf_has_no_negative_factor():
    model = NMF(n_factors=FACTORS, seed=1).fit(TRAINING.pairs, TRAINING.ratings - 3)
    assert min(model.user_factors_.min(), model.item_factors_.min()) == 0


def test_bpr_learns_only_from_positive_values():
    liked = TRAINING.ratings > 3.5
    signed = BPR(**SMALL).fit(TRAINING.pairs, np.where(liked, 7, 0))
    scores = signed.predict(TRAINING.pairs)
    assert scores[liked].mean() > scores[~liked].mean() + scores.std() / 2
    with pytest.raises(ValueError, match="above 0"):
        BPR(**SMALL).fit(TRAINING.pairs, -np.ones(len(liked)))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVD(n_factors=0), "n_factors"),
        (SVD(step="adaptiv"), "Did you mean 'adaptive'"),
        (SVD(rating_scale=(5, 1)), "lower first"),
        (KNN(k=0), "k .* at least 1"),
    ],
)
def test_options_are_checked_when_fitting(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*TRAINING)


@pytest.mark.distributed
def test_every_kind_of_data_gives_one_model(comm, folder):
    sample = TRAINING[np.lexsort(TRAINING.pairs.T[::-1])]
    table = pd.DataFrame(sample.pairs, columns=["user", "item"]).assign(rating=sample.ratings)
    frame = Frame.from_local(table.iloc[comm.block(len(table))])
    expected = SVD(**SMALL).fit(*sample)
    for data in (table, sparse.csr_array((sample.ratings, sample.pairs.T)), frame):
        model = SVD(**SMALL).fit(data)
        assert np.array_equal(model.user_factors_, expected.user_factors_)
        assert np.array_equal(model.predict(TEST.pairs), expected.predict(TEST.pairs))
        predictions = model.predict(frame).to_pandas()
        assert list(predictions) == ["user", "item", "predict", "known"]
        assert np.array_equal(predictions["predict"], expected.predict(sample.pairs))
        lists = [m.recommend([7, "x"], n=3).to_pandas() for m in (model, expected)]
        pd.testing.assert_frame_equal(*lists)
        assert model.similar_items([5], n=2).to_pandas()["item"].tolist() == ["5", "5"]
        assert model.score(frame) == expected.score(*sample)
        model.update(*TEST).save(folder / "model.h5")
        for other in (load(folder / "model.h5"), pickle.loads(pickle.dumps(model))):
            assert np.array_equal(other.predict(TEST.pairs), model.predict(TEST.pairs))
    assert cross_validate(expected, frame, folds=2) == cross_validate(expected, table, folds=2)


@pytest.mark.distributed
def test_a_model_from_plain_data_predicts_on_one_rank_alone(comm):
    model = SVD(**SMALL).fit(*TRAINING)
    if comm.rank == comm.size - 1:
        assert model.predict(TEST.pairs).shape == TEST.ratings.shape
        assert len(model.recommend([1]).to_pandas()) == 10
