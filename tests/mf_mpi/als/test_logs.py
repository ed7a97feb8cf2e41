"""Raw logs: what is summed, what is left out, what counts as events, and how they are split."""

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError
from mf_mpi import selection
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.ratings import as_ratings
from mf_mpi.model.metrics import evaluate
from mf_mpi.options import Options, RankingOptions, SplitOptions
from mf_mpi.training.choice import with_algorithm
from tests.mf_mpi.als.logs import FUTURE, LOG, PAST, WEIGHTS, fit, pairs_of, rows
from tests.mf_mpi.helpers import assert_identical, options_for

pytestmark = pytest.mark.distributed

RNG = np.random.default_rng(0)
STARS = RNG.integers(1, 6, len(LOG))
PAIRS = LOG[["user", "item"]]
AMOUNTS = PAIRS.assign(x=np.ceil(RNG.lognormal(1, 1.3, len(LOG))))


def test_repeats_add_up_and_returns_subtract(job):
    found, groups = pairs_of(fit(job, LOG, **WEIGHTS)), LOG.groupby(["user", "item"])
    assert found["values"].tolist() == groups["quantity"].sum().tolist()
    assert found["counts"].tolist() == groups["quantity"].agg(lambda v: sum(v > 0)).tolist()
    assert found["times"].tolist() == (groups["time"].max() / 86_400).tolist()


def test_a_return_of_fractions_leaves_nothing(job):
    table = pd.DataFrame({"user": [1, 1, 1, 2], "item": 5, "quantity": [0.1, 0.2, -0.3, 1]})
    assert pairs_of(fit(job, table))["values"].tolist() == [0, 1]


def test_rows_with_no_user_or_item_are_left_out_and_counted(job):
    gaps = pd.DataFrame({"user": [None, None, 9999], "item": [9999, None, None], "quantity": 1})
    model = fit(job, pd.concat([LOG[:50], gaps.astype(float), LOG[50:]]), **WEIGHTS)
    assert_identical(model, fit(job, LOG, **WEIGHTS))
    notes = " ".join(model.summary["notes"])
    assert "Left out 2 rows with no user" in notes
    assert "Left out 1 rows with no item" in notes
    with pytest.raises(InputError, match="no row has both"):
        rows(job, gaps.astype(float))


@pytest.mark.parametrize("more", [{"action": "view"}, {"a": 1, "b": 2, "c": 3}])
def test_a_log_needs_no_values(job, more):
    assert rows(job, PAIRS.assign(**more)).value is None
    with pytest.raises(InputError, match="--algorithm als"):
        as_ratings(job, PAIRS.assign(**more))


@pytest.mark.parametrize(
    ("table", "algorithm"),
    [
        (PAIRS, "als"),
        (PAIRS.assign(qty=STARS), "als"),
        (PAIRS.assign(clicks=STARS), "als"),
        (AMOUNTS, "als"),
        (AMOUNTS.drop_duplicates(list(PAIRS)), "svd"),
        (PAIRS.assign(x=STARS), "svd"),
        (PAIRS.assign(x=STARS - 3), "svd"),
        (PAIRS.assign(x=np.append(1e6, STARS[1:])), "svd"),
        (PAIRS.assign(x=RNG.choice([1, 2, 10], len(LOG), p=[0.7, 0.2, 0.1])), "svd"),
        (PAIRS.assign(x=RNG.integers(0, 101, len(LOG))), "svd"),
        (PAIRS.assign(x=RNG.uniform(-10, 10, len(LOG))), "svd"),
    ],
)
def test_amounts_become_events_aloud_and_ratings_never(job, table, algorithm):
    ratings = as_ratings(job, table)
    assert with_algorithm(job, Options(), ratings).algorithm == algorithm
    said = any("--algorithm svd" in note for note in ratings.notes)
    assert said == (algorithm == "als" and ratings.value is not None)


def folds_of(job, table, repeats=False, **split):
    options = options_for("als")
    return selection.make_folds(
        job, rows(job, table), options, SplitOptions(**split), True, repeats
    )


@pytest.mark.parametrize("include_seen", [False, True])
@pytest.mark.parametrize(
    ("first", "ticks"), [("2024-03-26", 1), ("2024-03-26T01:00+01:00", 1000), ("1711411200", 1)]
)
def test_a_split_at_a_date_is_the_split_by_hand(job, first, ticks, include_seen):
    ranking = RankingOptions(include_seen=include_seen)
    by_hand = evaluate(job, fit(job, PAST, **WEIGHTS), rows(job, FUTURE), ranking)
    folds = folds_of(job, LOG.assign(time=LOG["time"] * ticks), test_from=first)
    found = selection.cross_validate(job, folds, options_for("als", **WEIGHTS), ranking)
    assert (found["rows"], found["ndcg"]) == (len(FUTURE), by_hand["ndcg"])


@pytest.mark.parametrize(
    ("table", "split", "message"),
    [
        (LOG, {"test_from": "26/03/2024"}, "such as 2024-12-31"),
        (LOG, {"test_from": "2030-01-01"}, "no rows from"),
        (LOG, {"test_from": "2024-03-26", "folds": 3}, "--folds"),
        (LOG.assign(time=range(len(LOG))), {"test_from": "2024-03-26"}, "neither dates nor Unix"),
        (PAIRS, {"test_from": "2024-03-26"}, "--time"),
    ],
)
def test_a_date_that_cannot_split_is_refused(job, table, split, message):
    with pytest.raises(InputError, match=message):
        folds_of(job, table, **split)


@pytest.mark.parametrize("repeats", [False, True])
def test_random_folds_part_a_pairs_events_only_to_measure_repeats(job, repeats):
    training, test = folds_of(job, LOG, repeats).split(job, 0)
    assert job.comm.any(test.among(training.history).any()) == repeats
    assert job.comm.sum(len(test.items) + len(training.history.items)) == len(LOG)


def test_a_logs_notes_say_nothing_of_ratings(job):
    notes = as_dataset(job, rows(job, LOG), events=True).notes
    assert f"{LOG.duplicated(list(PAIRS)).sum():,} events repeat" in notes[1]
    assert f"{(LOG['quantity'] < 0).sum()} events have a negative value" in notes[2]
