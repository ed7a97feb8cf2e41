"""A score never flatters."""

import numpy as np
import pandas as pd
import pytest

from lowrank_io.errors import InputError
from mf_mpi import selection
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.ratings import as_ratings
from mf_mpi.model.metrics import cautions, evaluate
from mf_mpi.options import RankingOptions, SplitOptions
from mf_mpi.training.fit import Trainer
from tests.mf_mpi.helpers import Sample, options_for, planted, rows, train

pytestmark = pytest.mark.distributed

TRAINING, TEST = planted().split()


@pytest.mark.parametrize("algorithm", ["bpr", "svd"])
def test_a_split_by_time_with_repeats_is_the_split_by_hand(job, algorithm):
    rng, sample = np.random.default_rng(0), planted(70, 60, 0.2)
    drawn = sample[rng.integers(len(sample.pairs), size=2000)]
    log = pd.DataFrame(drawn.pairs, columns=["user", "item"])
    log = log.assign(rating=drawn.ratings + rng.random(2000), time=rng.permutation(2000))
    log.loc[log["time"] > 1980, "user"] = 99
    options, lists = options_for(algorithm, n_epochs=5), RankingOptions(top=10)
    folds = selection.make_folds(
        job, as_ratings(job, log), options, SplitOptions(folds=1, split="time")
    )
    found = selection.cross_validate(job, folds, options, lists)
    past, future = (as_ratings(job, log[(log["time"] < 1600) == early]) for early in (True, False))
    model = Trainer(job, as_dataset(job, past)).train(job, options)
    expected = evaluate(job, model, future, lists)
    assert {name: found[name] for name in expected} == expected


def test_pairs_of_value_0_are_no_hits_for_bpr(job):
    model = train(job, TRAINING, "bpr", n_epochs=5)
    marked = Sample(TEST.pairs, (TEST.ratings > 3).astype(float))
    every, positive = (
        evaluate(job, model, rows(job, test), RankingOptions())
        for test in (marked, marked[marked.ratings > 0])
    )
    assert (every["ndcg"], every["precision"]) == (positive["ndcg"], positive["precision"])
    with pytest.raises(InputError, match="No test rating is above 0"):
        evaluate(job, model, rows(job, marked[marked.ratings == 0]), RankingOptions())


def test_scores_on_the_training_data_are_explained(job):
    model = train(job, TRAINING, n_epochs=8)
    figures = evaluate(job, model, rows(job, TRAINING), RankingOptions(top=5))
    assert (figures["ndcg"], figures["lists"]) == (None, 0)
    assert "100% of these pairs are in the training data" in job.progress.warnings[-1]
    assert "flatters" in cautions(figures)[0]
    assert evaluate(job, model, rows(job, TEST), RankingOptions())["seen_share"] == 0
