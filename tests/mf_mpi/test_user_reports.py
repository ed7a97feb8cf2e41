"""What goes wrong for users of other recommenders."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from mf_mpi import NMF, SVD, cross_validate, import_file, load
from tests.mf_mpi.helpers import FACTORS, Sample, planted, rmse

SAMPLE = planted()
TRAINING, TEST = SAMPLE.split()


def svd(**options):
    return SVD(**{"n_factors": FACTORS, "seed": 1} | options)


@pytest.fixture(scope="module")
def model():
    return svd().fit(*TRAINING)


def test_an_id_is_its_text(model):
    assert len({model.predict([[user, 2]])[0] for user in (1, "1", 1.0)}) == 1
    zeros = svd().fit([["007", "a"], ["7", "a"]], [1, 5])
    assert zeros.user_ids_.tolist() == ["7", "007"]


def test_an_unknown_id_gets_the_mean_and_the_known_bias(model):
    with pytest.warns(UserWarning, match="3 of 3 rows .* does not know"):
        found = model.predict([["new", 4], [9, "new"], ["new", "new"]])
    biases = np.array([model.item_bias_[4], model.user_bias_[9], 0])
    np.testing.assert_allclose(found, TRAINING.ratings.mean() + biases, rtol=1e-6)


@pytest.mark.parametrize(
    ("factor", "shift"), [(1000, 0), (0.01, 0), (0.2, 0), (-1, 0), (1, -10), (1, 5), (1e12, 0)]
)
def test_the_scale_of_the_ratings_does_not_matter(model, factor, shift):
    training, test = (Sample(s.pairs, s.ratings * factor + shift) for s in (TRAINING, TEST))
    tolerance = 0.005 if factor > 0 else 0.05  # the mirror image starts from other factors
    relative = rmse(svd().fit(*training), test) / abs(factor)
    assert relative == pytest.approx(rmse(model, TEST), rel=tolerance)


@pytest.mark.parametrize("estimator", [NMF(n_factors=FACTORS, seed=1), svd(biased=False)])
@pytest.mark.parametrize("factor", [1000, 0.01, -1])
def test_models_without_biases_suit_any_scale(estimator, factor):
    training, test = (Sample(s.pairs, s.ratings * factor) for s in (TRAINING, TEST))
    assert rmse(estimator.fit(*training), test) < 0.6 * test.ratings.std()


def test_few_users_with_negative_ratings_fold_in_more():
    training, test = (Sample(s.pairs, -s.ratings) for s in planted(24, 200).split())
    late, test = training.pairs[:, 0] >= 20, test[test.pairs[:, 0] >= 20]
    model = svd(biased=False).fit(*training[~late]).update(*training[late])
    assert rmse(model, test) < test.ratings.std()


def test_an_empty_rating_is_left_out_and_counted(tmp_path):
    (tmp_path / "r.csv").write_text("user,item,rating\na,x,4\na,y,\nb,x,NaN\nb,y,2\n")
    summary = svd().fit(import_file(tmp_path / "r.csv")).summary_
    assert summary["ratings"] == 2
    assert any("2 rows with no rating" in note and "line 3" in note for note in summary["notes"])


def test_lists_for_many_users_take_bounded_memory():
    users, items = 135_000, 4_600
    rng = np.random.default_rng(0)
    pairs = np.column_stack([np.arange(3 * users) % users, rng.integers(items, size=3 * users)])
    model = svd(n_epochs=2).fit(pairs, rng.integers(1, 6, len(pairs)))
    model.recommend([0])
    tracemalloc.start()
    lists = model.recommend()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20
    assert lists.nrows == 10 * users
    for user in rng.integers(users, size=20):
        scores = model.item_bias_ + model.item_factors_ @ model.user_factors_[user]
        scores[pairs[user::users, 1]] = -np.inf
        found = lists.take(slice(10 * user, 10 * user + 10)).to_pandas()["item"].astype(int)
        assert found.tolist() == np.argsort(-scores)[:10].tolist()


def test_lists_are_ranked_on_unclipped_scores(model):
    narrow = svd(rating_scale=(1, 2)).fit(*TRAINING)
    assert narrow.predict(TEST.pairs).max() == 2
    pd.testing.assert_frame_equal(narrow.recommend().to_pandas(), model.recommend().to_pandas())


def test_a_new_user_with_five_ratings_is_folded_in():
    late = TRAINING.pairs[:, 0] >= 90
    model = svd().fit(*TRAINING[~late])
    five = pd.Series(TRAINING.pairs[:, 0]).groupby(TRAINING.pairs[:, 0]).cumcount().to_numpy() < 5
    test = TEST[TEST.pairs[:, 0] >= 90]
    with pytest.warns(UserWarning, match="does not know"):
        before = rmse(model, test)
    assert rmse(model.update(*TRAINING[late & five]), test) < 0.85 * before


def test_the_last_of_a_repeated_pair_counts_before_any_split():
    pairs = np.vstack([SAMPLE.pairs, SAMPLE.pairs])
    twice = cross_validate(svd(), pairs, np.append(-SAMPLE.ratings, SAMPLE.ratings), folds=2)
    assert twice["rmse"] == cross_validate(svd(), *SAMPLE, folds=2)["rmse"]
    assert any(f"{len(SAMPLE.pairs):,} repeated" in note for note in twice["notes"])


def test_columns_are_found_by_name(model):
    users, items = TRAINING.pairs.T
    other = svd().fit(pd.DataFrame({"rating": TRAINING.ratings, "movieId": items, "userId": users}))
    assert np.array_equal(other.item_factors_, model.item_factors_)
    assert "user 'userId', item 'movieId'" in other.summary_["notes"][0]


def test_a_user_whose_ratings_are_all_zero():
    ratings = np.where(TRAINING.pairs[:, 0] == 4, 0, TRAINING.ratings)
    assert (
        abs(svd().fit(TRAINING.pairs, ratings).predict(TEST.pairs[TEST.pairs[:, 0] == 4])).max() < 1
    )


@pytest.mark.parametrize("estimator", [svd(), NMF(n_factors=FACTORS)])
@pytest.mark.parametrize("value", [0, 3])
def test_equal_ratings_predict_themselves_and_suggest_als(estimator, value):
    estimator.fit(TRAINING.pairs, np.full(len(TRAINING.pairs), value))
    assert np.all(estimator.predict(TEST.pairs) == value)
    assert any("--algorithm als" in note for note in estimator.summary_["notes"])


def test_one_seed_gives_the_same_bits_on_any_threads():
    sample = planted(1500, 700)
    one, three = (svd(n_epochs=3, threads=count).fit(*sample) for count in (1, 3))
    assert one.user_factors_.tobytes() == three.user_factors_.tobytes()


def test_the_factors_are_plain_arrays(model, tmp_path):
    model.save(tmp_path / "model.h5", factors_only=True)
    saved, (users, items) = load(tmp_path / "model.h5"), TEST.pairs.T
    assert saved.user_ids_.tolist() == [str(user) for user in range(120)]
    scores = saved.global_mean_ + saved.user_bias_[users] + saved.item_bias_[items]
    scores += np.sum(saved.user_factors_[users] * saved.item_factors_[items], axis=1)
    scores = scores.clip(TRAINING.ratings.min(), TRAINING.ratings.max())
    np.testing.assert_allclose(scores, model.predict(TEST.pairs), atol=1e-5)
