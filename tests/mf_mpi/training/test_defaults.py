"""No default depends on the ratings' units or on one of them, and none loses to their mean."""

import h5py
import numpy as np
import pytest

from mf_mpi import selection
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.scale import Scale
from mf_mpi.data.variance import bias_variances
from mf_mpi.model import ranking
from mf_mpi.model.metrics import cautions, evaluate
from mf_mpi.model.model import Model
from mf_mpi.model.prediction import predict_rows
from mf_mpi.options import RankingOptions, SplitOptions
from mf_mpi.training.update import update
from tests.mf_mpi.helpers import (
    Sample,
    assert_identical,
    options_for,
    planted,
    rows,
    sparse_stars,
    train,
)

pytestmark = pytest.mark.distributed

PLANTED = planted(80, 60, 0.4)
STARS = Sample(PLANTED.pairs, np.rint(PLANTED.ratings.astype(float)).clip(1, 5))
TRAINING, TEST = STARS.split()


def units(seed):
    """Factors and shifts: the extremes, and one drawn between them."""
    rng = np.random.default_rng(seed)
    factor, shift = 10 ** rng.uniform(-9, 9), rng.normal() * 10 ** rng.uniform(0, 4)
    return [(1e-9, -3e-9), (1e9, 0), (1, 1.7e9), (factor, factor * shift)]


def in_units(sample, factor, shift):
    return Sample(sample.pairs, sample.ratings * factor + shift)


def predicted(job, model, sample):
    return job.comm.concatenate(predict_rows(job, model, rows(job, sample))[0]).astype(float)


def scores(job, model, sample):
    return evaluate(job, model, rows(job, sample), RankingOptions())


@pytest.mark.parametrize(
    ("seed", "algorithm"), list(enumerate(["svd", "svdpp", "nmf", "sgd", "baseline", "knn"]))
)
def test_units_change_no_prediction_before_or_after_an_update(job, algorithm, seed):
    late = (TRAINING.pairs[:, 0] >= 70) | (TRAINING.pairs[:, 1] >= 57)

    def results(factor, shift):
        training = in_units(TRAINING, factor, shift)
        model = train(job, training[~late], algorithm)
        models = model, update(job, model, rows(job, training[late]))
        return (np.array([predicted(job, each, TEST) for each in models]) - shift) / factor

    expected = results(1, 0)
    for factor, shift in units(seed):
        np.testing.assert_allclose(results(factor, shift), expected, atol=1e-3)


def test_units_change_nothing_that_tune_chooses(job):
    def tuned(factor, shift):
        options, sample = options_for(), in_units(STARS, factor, shift)
        folds = selection.make_folds(job, rows(job, sample), options, SplitOptions(folds=1))
        search = selection.plan_search(options, {}, None, (0, 0))
        trials = selection.tune(job, folds, options, *search, RankingOptions()).summary["tuning"]
        return [trial["rmse"] / factor for trial in trials["trials"]]

    expected = tuned(1, 0)
    for factor, shift in units(9)[:3]:
        assert tuned(factor, shift) == pytest.approx(expected, rel=1e-4)


def test_far_ratings_keep_their_digits_in_the_file_and_in_lists(job, solo_job, folder):
    near, far = train(job, TRAINING), in_units(TRAINING, 1, 1.7e9)
    train(job, far).save(folder / "far.h5")
    model = Model.load(job.comm, folder / "far.h5")
    assert_identical(model, train(solo_job, far))
    with h5py.File(folder / "far.h5") as file:
        stored = file["ratings/value"][:].astype(float) + file["scale"].attrs["origin"]
    assert sorted(stored) == sorted(far.ratings)
    assert update(job, model, rows(job, far[:1])).summary["update"]["changed_ratings"] == 0
    lists = (
        ranking.recommend(job, each, None, ranking.Request(3)).columns() for each in (model, near)
    )
    ours, theirs = (job.comm.concatenate(columns["score"]) for columns in lists)
    np.testing.assert_allclose(ours - 1.7e9, theirs, atol=1e-4)
    liked = [
        evaluate(job, each, rows(job, in_units(TEST, 1, shift)), RankingOptions(relevant_from=low))
        for each, shift, low in ((model, 1.7e9, 1.7e9 + 4), (near, 0, 4))
    ]
    assert liked[0]["ndcg"] == pytest.approx(liked[1]["ndcg"], rel=1e-3)


@pytest.mark.parametrize("algorithm", ["svd", "nmf", "knn"])
@pytest.mark.parametrize("wild", [1e6, -1e6])
def test_one_wild_rating_costs_the_others_nothing(job, algorithm, wild):
    spoilt = Sample(TRAINING.pairs, np.append(TRAINING.ratings[:-1], wild))
    clean, model = (train(job, sample, algorithm) for sample in (TRAINING, spoilt))
    updated = update(job, clean, rows(job, spoilt[-1:]))
    assert "1 rating far from the rest" in model.summary["notes"][-1]
    for each in (model, updated):
        assert each.clip == (1, 5)
        assert scores(job, each, TEST)["rmse"] < 1.03 * scores(job, clean, TEST)["rmse"]


def test_the_variance_between_users_and_between_items(job, solo_job):
    rng = np.random.default_rng(0)
    pairs = sparse_stars(8000, 2000, 0, seed=0).pairs
    ratings = 0.5 * rng.normal(size=8000)[pairs[:, 0]] + 0.75**0.5 * rng.normal(size=len(pairs))
    found = []
    for each in (job, solo_job):
        history = as_dataset(each, rows(each, Sample(pairs, ratings))).history
        found.append(bias_variances(history, Scale.measure(history), len(pairs)))
    assert found[0] == found[1] == pytest.approx((0.25, 0), abs=0.02)


@pytest.mark.parametrize(("users", "items", "seed"), [(2500, 2000, 11), (4000, 150, 12)])
def test_little_signal_beats_the_mean_and_the_recipe_of_surprise(job, users, items, seed):
    training, test = sparse_stars(users, items, 0.2, seed).split()
    model, recipe = (train(job, training, step=step) for step in ("adaptive", "constant"))
    ours = scores(job, model, test)
    assert ours["mean_rmse"] == pytest.approx(
        np.sqrt(np.mean((test.ratings - training.ratings.mean()) ** 2))
    )
    assert ours["rmse"] < min(ours["mean_rmse"], scores(job, recipe, test)["rmse"])
    assert not model.summary["no_signal"]
    assert not cautions(ours)


@pytest.mark.parametrize("algorithm", ["svd", "svdpp", "baseline", "nmf"])
@pytest.mark.parametrize(("users", "items"), [(4, 6), (30, 20), (2000, 900)])
def test_pure_noise_gives_the_mean_and_says_so(job, algorithm, users, items):
    training, test = sparse_stars(users, items, 0, seed=5).split()
    model = train(job, training, algorithm)
    assert "no better than their mean" in job.progress.warnings[-1]
    figures = scores(job, model, test)
    assert figures["rmse"] <= (1.005 if algorithm == "nmf" else 1.0001) * figures["mean_rmse"]
    assert algorithm == "nmf" or "no better than the mean" in cautions(figures)[0]
