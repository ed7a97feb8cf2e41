"""Lists, metrics, folds, updates and the model file, against brute force."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from mf_mpi import selection
from mf_mpi.data.id_spelling import as_ids
from mf_mpi.data.ratings import as_ratings
from mf_mpi.data.synthetic import generate
from mf_mpi.model import ranking
from mf_mpi.model.metrics import evaluate
from mf_mpi.model.model import Model
from mf_mpi.model.prediction import predict_rows
from mf_mpi.options import GenerateOptions, RankingOptions, SplitOptions
from mf_mpi.training.update import update
from tests.mf_mpi.helpers import (
    FACTOR_MODELS,
    Sample,
    assert_identical,
    dense_scores,
    options_for,
    planted,
    rows,
    train,
)

pytestmark = pytest.mark.distributed

SAMPLE = planted()
TRAINING, TEST = SAMPLE.split()
FORMAT_1 = Path(__file__).parent.with_name("format-1.h5")


def whole(job, lists):
    return {k: np.concatenate(job.comm.allgather(v)) for k, v in lists.columns().items()}


def predicted(job, model, pairs):
    asked = as_ratings(job, pairs, pairs_only=True)
    return [job.comm.concatenate(column) for column in predict_rows(job, model, asked)]


def best_unrated(model, length):
    scores = dense_scores(model)
    scores[tuple(TRAINING.pairs.T)] = -np.inf
    return np.argsort(-scores, axis=1, kind="stable")[:, :length], -np.sort(-scores)[:, :length]


@pytest.mark.parametrize("algorithm", ["svd", "bpr", "baseline"])
def test_top_lists_equal_brute_force(job, algorithm, monkeypatch):
    monkeypatch.setattr("mf_mpi.model.top_k.TILE_ROWS", 7)
    monkeypatch.setattr("mf_mpi.model.top_k.TILE_COLUMNS", 70)
    model = train(job, TRAINING, algorithm, n_epochs=5)
    found, (items, scores) = (
        whole(job, ranking.recommend(job, model, None, ranking.Request(6))),
        best_unrated(model, 6),
    )
    assert np.array_equal(found["user"].astype(int), np.arange(120).repeat(6))
    assert np.array_equal(found["rank"], np.tile(np.arange(1, 7), 120))
    assert np.array_equal(found["item"].astype(int), items.ravel())
    np.testing.assert_allclose(found["score"], scores.ravel(), atol=1e-5)


@pytest.mark.parametrize("algorithm", ["svd", "knn"])
def test_lists_come_in_the_order_asked_and_hold_every_unrated_item(job, algorithm):
    model, asked = train(job, TRAINING, algorithm), np.array(["119", "nobody", "0", "57", "0"])
    found = whole(job, ranking.recommend(job, model, as_ids(asked), ranking.Request(10**9)))
    firsts = np.flatnonzero(found["rank"] == 1)
    assert found["user"][firsts].tolist() == asked.tolist()
    assert found["known"][firsts].tolist() == [True, False, True, True, True]
    lists = np.split(found["item"].astype(int), firsts[1:])
    assert set(lists[0]) == set(range(100)) - set(TRAINING.pairs[TRAINING.pairs[:, 0] == 119, 1])
    assert np.array_equal(lists[1], np.argsort(-np.bincount(TRAINING.pairs[:, 1]), kind="stable"))
    estimates = predicted(job, model, np.column_stack([np.full(len(lists[0]), 119), lists[0]]))[0]
    assert np.all(np.diff(estimates) <= 1e-6)


def test_similar_items_have_the_largest_cosines(job):
    model = train(job, TRAINING, n_epochs=8)
    factors = model.gathered().factors.item_factors.astype(float)
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)
    cosines = factors @ factors.T - 9 * np.eye(100)
    found = whole(job, ranking.similar(job, model, as_ids(["42", "3"]), 4))
    assert np.array_equal(
        found["neighbor"].astype(int), np.argsort(-cosines[[42, 3]])[:, :4].ravel()
    )
    np.testing.assert_allclose(
        found["score"], -np.sort(-cosines[[42, 3]])[:, :4].ravel(), atol=1e-5
    )


@pytest.mark.parametrize("relevant_from", [None, 3.5])
def test_metrics_equal_their_definitions(job, relevant_from):
    model = train(job, TRAINING, n_epochs=8)
    test = Sample(np.vstack([TEST.pairs, [5, 777]]), np.append(TEST.ratings, 4))
    found = evaluate(
        job, model, rows(job, test), RankingOptions(top=5, relevant_from=relevant_from)
    )
    errors = predicted(job, model, test.pairs)[0] - test.ratings
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert found["known"]["mae"] == pytest.approx(np.abs(errors[:-1]).mean())
    assert found["unknown"]["rmse"] == pytest.approx(abs(errors[-1]))
    assert found["unknown_share"] == 1 / len(errors)
    relevant, each = test.pairs[test.ratings >= (relevant_from or -9)], []
    gains, lists = 1 / np.log2(np.arange(2, 7)), best_unrated(model, 5)[0]
    for user in np.unique(relevant[:, 0]):
        wanted = relevant[relevant[:, 0] == user, 1]
        hits = np.isin(lists[user], wanted)
        each.append(
            [hits.mean(), hits.sum() / len(wanted), hits @ gains / gains[: len(wanted)].sum()]
        )
    assert [found["precision"], found["recall"], found["ndcg"]] == pytest.approx(np.mean(each, 0))


def test_folds_are_equal_disjoint_and_the_same_on_any_ranks(job, solo_job, monkeypatch):
    monkeypatch.setattr("mf_mpi.selection.WINDOW", 100)
    options, twice = options_for(n_epochs=3), SAMPLE[np.r_[: len(SAMPLE.pairs), :900]]
    results = []
    for each in (job, solo_job):
        folds = selection.make_folds(each, rows(each, twice), options, SplitOptions(folds=3))
        results.append(selection.cross_validate(each, folds, options, RankingOptions(top=3)))
    assert results[0] == results[1]
    sizes = [fold["rows"] for fold in results[0]["folds"]]
    assert (sum(sizes), results[0]["repeats"]) == (len(SAMPLE.pairs), 900)
    assert max(sizes) - min(sizes) <= 1


def test_a_split_by_time_trains_only_on_the_past(job):
    times = np.arange(len(SAMPLE.pairs))
    ratings = as_ratings(job, np.column_stack([SAMPLE.pairs, times, times]))
    folds = selection.make_folds(job, ratings, options_for(), SplitOptions(folds=3, split="time"))
    for fold in range(3):
        training, test = folds.split(job, fold)
        past, next_period = map(job.comm.concatenate, (training.history.values, test.value))
        assert sorted([*past, *next_period]) == list(range(len(times) * (fold + 2) // 4))
        assert past.max() < next_period.min()


@pytest.mark.parametrize("algorithm", [*FACTOR_MODELS, "knn"])
def test_an_update_moves_only_what_is_new_and_only_once(job, solo_job, algorithm):
    user, item = TRAINING.pairs.T
    late = (user >= 110) | ((item >= 97) & (user < 60)) | ((user == 3) & (item < 50))
    old, options = TRAINING[~late & (item < 97)], {} if algorithm == "knn" else {"n_epochs": 10}
    news = TRAINING[late | ((user == 80) & (item < 97))]  # user 80's are known already
    before = train(job, old, algorithm, **options)
    after = update(job, before, rows(job, news))
    alone = update(solo_job, train(solo_job, old, algorithm, **options), rows(solo_job, news))
    assert_identical(after, alone)
    assert_identical(update(job, after, rows(job, news)), after)
    change = after.summary["update"]
    assert (change["new_users"], change["new_items"]) == (10, 3)
    assert change["changed_ratings"] == late.sum()
    assert np.array_equal(dense_scores(after)[60:110, :97], dense_scores(before)[60:110])
    found = whole(job, ranking.recommend(job, after, None, ranking.Request(100)))
    listed = set(zip(found["user"].astype(int), found["item"].astype(int), strict=True))
    assert not listed & set(map(tuple, news.pairs))
    if algorithm in ("svd", "svdpp", "nmf"):
        fresh = TEST[(TEST.pairs[:, 0] >= 110) | (TEST.pairs[:, 1] >= 97)]
        errors = [evaluate(job, m, rows(job, fresh), RankingOptions()) for m in (after, before)]
        assert errors[0]["rmse"] < 0.9 * errors[1]["rmse"]


def test_an_update_replaces_a_rating(job):
    model = train(job, TRAINING, n_epochs=10)
    changed = Sample(TRAINING.pairs[:1], TRAINING.ratings[:1] + 20)
    updated = update(job, model, rows(job, changed))
    assert updated.summary["ratings"] == model.summary["ratings"]
    assert predicted(job, updated, changed.pairs)[0] > predicted(job, model, changed.pairs)[0]


@pytest.mark.parametrize("algorithm", ["svdpp", "baseline", "knn"])
def test_a_saved_model_loads_on_any_ranks(job, solo_job, folder, algorithm):
    model = train(job, TRAINING, algorithm)
    model.save(folder / "model.h5")
    for each in (job, solo_job):
        loaded = Model.load(each.comm, folder / "model.h5")
        assert_identical(loaded, model)
        assert np.array_equal(
            predicted(each, loaded, TEST.pairs), predicted(job, model, TEST.pairs)
        )


def test_a_file_of_format_1_still_works(job):
    """It was trained on planted(12, 10, 0.7)."""
    model, sample = Model.load(job.comm, FORMAT_1), planted(12, 10, 0.7)
    with h5py.File(FORMAT_1) as file:
        users, items = (file[f"{side}/factors"][:] for side in ("users", "items"))
        scores = file.attrs["offset"] + file["users/bias"][:][:, None] + file["items/bias"][:]
    expected = (scores + users @ items.T)[tuple(sample.pairs.T)].clip(*model.clip)
    np.testing.assert_allclose(predicted(job, model, sample.pairs)[0], expected, rtol=1e-5)
    assert len(
        whole(job, ranking.recommend(job, model, None, ranking.Request(10)))["item"]
    ) == 120 - len(expected)
    assert update(job, model, rows(job, sample)).summary["update"]["changed_ratings"] == 0
    assert len(update(job, model, rows(job, planted(14, 10))).users) == 14


@pytest.mark.parametrize("shape", [(1500, 400, 30_000), (9, 7, 63), (700, 50, 100)])
def test_generated_ratings_are_distinct_and_the_same_on_any_ranks(job, solo_job, shape):
    options = GenerateOptions(users=shape[0], items=shape[1], ratings=shape[2], seed=3)
    alone = generate(solo_job, options)
    for name, column in generate(job, options).items():
        assert np.array_equal(job.comm.concatenate(column), alone[name])
    assert len(set(zip(alone["user"], alone["item"], strict=True))) == shape[2]
    assert alone["user"].max() <= shape[0]
    assert alone["item"].max() <= shape[1]
