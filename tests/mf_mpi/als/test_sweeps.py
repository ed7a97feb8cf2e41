"""ALS against its equations, on any ranks, through checkpoints, and night after night."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError, Stopped
from lowrank_io.runtime.threads import Threads
from mf_mpi import selection
from mf_mpi.als.search import SETTINGS
from mf_mpi.model.metrics import evaluate
from mf_mpi.model.model import Model
from mf_mpi.options import RankingOptions, SplitOptions
from mf_mpi.training.update import update
from tests.mf_mpi.als.logs import DAY, FUTURE, LOG, PAST, START, WEIGHTS, fit, pairs_of, rows, shop
from tests.mf_mpi.helpers import assert_identical, dense_scores, options_for
from tests.mf_mpi.training.test_fit import with_checkpoint

pytestmark = pytest.mark.distributed


def ndcg(job, model, test=FUTURE, **ranking):
    return evaluate(job, model, rows(job, test), RankingOptions(**ranking))["ndcg"]


def test_both_sides_solve_the_manuals_equations(job):
    settings = WEIGHTS | {"n_epochs": 150, "smoothing": 0.0, "n_factors": 5}
    model = fit(job, LOG, **settings).gathered()
    pairs = pairs_of(model).query("values > 0").reset_index()
    sizes = pairs["values"] / pairs["counts"]
    ages = (np.sort(pairs["times"])[int(0.999 * len(pairs))] - pairs["times"]).clip(0)
    w = np.log2(1 + pairs["counts"]) * sizes**0.25 * 2 ** (-ages / 60)
    W = np.zeros((len(model.users), len(model.items)))
    W[model.users.find(pairs["user"]), model.items.find(pairs["item"])] = w / w.mean()
    P, Q = model.factors.user_factors, model.factors.item_factors / model.terms.trend[:, None]
    for moving, fixed, weights in ((P, Q, W), (Q, P, W.T)):
        shared = 0.2 * fixed.T @ fixed + 2 * np.eye(5)
        exact = [np.linalg.solve(shared + fixed.T * row @ fixed, row @ fixed) for row in weights]
        np.testing.assert_allclose(moving, exact, atol=3e-3)
    scores = P @ Q.T
    loss = np.sum(W * (1 - scores) ** 2 + 0.2 * scores**2) + 2 * (np.sum(P**2) + np.sum(Q**2))
    curve = [epoch["training"] for epoch in model.summary["curve"]]
    assert curve[-1] == pytest.approx(loss / len(pairs), rel=1e-3)
    assert np.all(np.diff(curve[:10]) < 0)


@pytest.mark.parametrize("columns", [["user", "item"], list(LOG)], ids=["pairs", "log"])
def test_ranks_and_threads_change_no_bit(job, solo_job, columns):
    spread = fit(dataclasses.replace(job, threads=Threads(3)), LOG[columns])
    alone = fit(dataclasses.replace(solo_job, threads=Threads(1)), LOG[columns])
    assert_identical(spread, alone)
    assert spread.summary["weight_trials"] == alone.summary["weight_trials"] != []
    chosen = {name: getattr(alone.options, name) for name in SETTINGS}
    again = fit(job, LOG[columns], **chosen)
    assert again.summary["weight_trials"] == []
    assert_identical(again, alone)


def test_held_out_events_say_whether_time_counts(job):
    model = fit(job, PAST)
    figures = evaluate(job, model, rows(job, FUTURE), RankingOptions())
    assert model.options.trend > 0
    assert figures["ndcg"] > 1.1 * ndcg(job, fit(job, PAST.drop(columns="time")))
    assert figures["ndcg"] > 1.5 * figures["popular_ndcg"]
    assert fit(job, shop(seasons=0)).options.trend == 0


def test_links_are_tried_on_a_large_catalogue_as_lists_will_use_them(job, monkeypatch):
    weights = {name: value for name, value in WEIGHTS.items() if name != "link_weight"}
    past, known = PAST[PAST["quantity"] > 0], FUTURE[FUTURE["item"].isin(PAST["item"])]
    assert fit(job, past, validation=FUTURE, **weights).summary["weight_trials"] == []
    monkeypatch.setattr("mf_mpi.options.ALS_LINKED_ITEMS", range(100))
    trials = fit(job, past, validation=FUTURE, **weights).summary["weight_trials"]
    assert [trial["link_weight"] for trial in trials] == [0, 5]
    for trial in trials:
        model = fit(job, past, link_weight=trial["link_weight"], **weights)
        found = evaluate(job, model, rows(job, known), RankingOptions(top=20))["known"]["ndcg"]
        assert found == pytest.approx(trial["ndcg"], abs=1e-6)


def test_a_validation_frame_chooses_the_weights(job):
    model = fit(job, PAST[PAST["quantity"] > 0], validation=FUTURE)
    tried = [t["ndcg"] for t in model.summary["weight_trials"] if t["varied"] == "n_epochs"]
    known = FUTURE[FUTURE["item"].isin(PAST["item"])]
    found = evaluate(job, model, rows(job, known), RankingOptions(top=20))["known"]["ndcg"]
    assert min(abs(found - score) for score in tried) < 1e-6


@pytest.mark.parametrize(("unit", "ticks"), [(1e-9, 1000), (1e9, 10**9)])
def test_no_unit_changes_the_scores(job, unit, ticks):
    other = LOG.assign(quantity=LOG["quantity"] * unit, time=LOG["time"] * ticks)
    scores = (dense_scores(fit(job, table, **WEIGHTS)) for table in (LOG, other))
    np.testing.assert_allclose(*scores, atol=2e-3)


def test_one_wild_date_or_amount_spoils_nothing(job):
    wild = pd.DataFrame({"user": 1, "item": [1, 2], "quantity": [1, 1e12], "time": [4e9, START]})
    assert ndcg(job, fit(job, pd.concat([PAST, wild]))) > 0.9 * ndcg(job, fit(job, PAST))


@pytest.mark.parametrize("lines", [1, 2, 40])
def test_a_tiny_log_trains(job, lines):
    scores = dense_scores(fit(job, LOG[LOG["quantity"] > 0][:lines], n_factors=-1))
    assert np.isfinite(scores).all()
    assert scores.max() > 0.01


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LOG.assign(quantity=-1), {}, "sum to over 0"),
        (LOG.drop(columns="time"), {"half_life": 7.0}, "--time"),
    ],
)
def test_refusals(job, table, options, message):
    with pytest.raises(InputError, match=message):
        fit(job, table, **options)


def test_a_run_resumes_on_other_ranks_to_the_same_bits(job, solo_job, folder):
    path, unbroken = folder / "checkpoint.h5", fit(solo_job, LOG)
    trials = len(unbroken.summary["weight_trials"])

    def alone():  # through the rest of the search, and two sweeps
        with pytest.raises(Stopped):
            fit(with_checkpoint(solo_job, path, trials), LOG)

    with pytest.raises(Stopped):
        fit(with_checkpoint(job, path, 4), LOG)
    job.comm.on_root(alone)
    with pytest.raises(InputError, match="the data differs"):
        fit(with_checkpoint(job, path), LOG.assign(time=LOG["time"][::-1].to_numpy()))
    resuming = with_checkpoint(job, path)
    resumed = fit(resuming, LOG)
    assert_identical(resumed, unbroken)
    assert resumed.summary["weight_trials"] == unbroken.summary["weight_trials"]
    assert -resuming.checkpoint_file._offers == unbroken.summary["epochs"] - 2 + 1


def test_tuning_resumes_to_the_same_bits(job, solo_job, folder):
    options, path = options_for("als", n_factors=-1), folder / "checkpoint.h5"

    def tune(job):
        ratings = rows(job, LOG[["user", "item"]])
        folds = selection.make_folds(job, ratings, options, SplitOptions(folds=1), events=True)
        search = selection.plan_search(options, {}, None, ratings.shape)
        return selection.tune(job, folds, options, *search, RankingOptions())

    with pytest.raises(Stopped):
        tune(with_checkpoint(job, path, 20))
    resumed, unbroken = tune(with_checkpoint(job, path)), tune(solo_job)
    assert_identical(resumed, unbroken)
    assert resumed.summary["tuning"] == unbroken.summary["tuning"]
    assert resumed.summary["tuning"]["metric"] == "ndcg"


def test_nightly_updates_gain_what_retraining_does(job, solo_job, folder):
    days = (PAST["time"] - START) // DAY
    old, new = PAST[(days < 60) & (PAST["item"] != 7) & (PAST["user"] != 3)], PAST[days >= 60]
    stale, retrained = fit(job, old, **WEIGHTS), fit(job, pd.concat([old, new]), **WEIGHTS)
    stale.save(folder / "model.h5")
    model, alone = Model.load(job.comm, folder / "model.h5"), fit(solo_job, old, **WEIGHTS)
    for _, night in new.groupby(days // 3):
        model = update(job, model, rows(job, night))
        alone = update(solo_job, alone, rows(solo_job, night))
    assert_identical(model, alone)
    assert np.array_equal(model.terms.links.columns, alone.terms.links.columns)
    assert np.array_equal(model.terms.links.scores, alone.terms.links.scores)
    pd.testing.assert_frame_equal(pairs_of(model), pairs_of(retrained))
    before, after, best = (ndcg(job, m, include_seen=True) for m in (stale, model, retrained))
    assert after - before > 0.75 * (best - before) > 0.02
    assert model.gathered().factors.item_factors[model.items.find(7)].any()


def test_a_night_that_is_sent_twice_counts_once(job):
    once = update(job, fit(job, PAST, **WEIGHTS), rows(job, FUTURE))
    twice = update(job, once, rows(job, FUTURE))
    assert_identical(once, twice)
    assert f"Left out {len(FUTURE):,} events" in twice.summary["update"]["notes"][-1]
    untimed = update(job, once, rows(job, FUTURE.drop(columns="time")))
    assert pairs_of(untimed)["values"].sum() == LOG["quantity"].sum() + FUTURE["quantity"].sum()
