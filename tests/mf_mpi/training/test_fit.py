"""Sameness on any workers, stopping, divergence and checkpoints."""

import dataclasses

import numpy as np
import pytest

from lowrank_io.errors import InputError, Stopped
from lowrank_io.runtime.threads import Threads
from lowrank_io.storage.checkpoint_file import CheckpointFile
from mf_mpi import selection
from mf_mpi.model.metrics import evaluate
from mf_mpi.options import RankingOptions, SplitOptions
from tests.mf_mpi.helpers import (
    FACTOR_MODELS,
    Sample,
    arrays,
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


class Interrupted(CheckpointFile):
    """Stops at a given offer, as a signal would."""

    def __init__(self, comm, path, offers):
        super().__init__(comm, path)
        self._offers = offers

    def offer(self, state):
        self._offers -= 1
        self.stop_requested = self._offers == 0
        super().offer(state)


def with_checkpoint(job, path, offers=-1):
    return dataclasses.replace(job, checkpoint_file=Interrupted(job.comm, path, offers))


def held_rmse(job, model):
    return evaluate(job, model, rows(job, TEST), RankingOptions())["rmse"]


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr("mf_mpi.dsgd.rotation.RATINGS_PER_PHASE", 1)
    for module in ("data.by_user", "dsgd.grid"):
        monkeypatch.setattr(f"mf_mpi.{module}.RATINGS_PER_THREAD", 100)


@pytest.mark.parametrize("algorithm", FACTOR_MODELS)
def test_any_ranks_and_threads_give_the_same_bits(job, solo_job, algorithm, eager_threads):
    repeated = SAMPLE[np.r_[: len(SAMPLE.pairs), :50]]
    options = {"n_epochs": 6} if algorithm in ("bpr", "nmf") else {}
    alone = train(dataclasses.replace(solo_job, threads=Threads(1)), repeated, algorithm, **options)
    spread = train(dataclasses.replace(job, threads=Threads(2)), repeated, algorithm, **options)
    assert_identical(spread, alone)
    assert spread.summary["curve"] == alone.summary["curve"]


@pytest.mark.parametrize(
    ("sample", "options"),
    [
        (SAMPLE[:1], {}),
        (SAMPLE[:7], {}),
        (SAMPLE, {"blocks": 2, "n_epochs": 3}),
        (planted(12, 200), {"n_epochs": 4}),
        (planted(12, 200), {"validation": planted(14, 210, seed=1)}),
    ],
    ids=["one rating", "seven", "idle ranks", "users travel", "users travel, validated"],
)
def test_odd_shapes_give_the_same_bits(job, solo_job, sample, options):
    model = train(job, sample, **options)
    assert_identical(model, train(solo_job, sample, **options))
    assert all(np.isfinite(array).all() for array in arrays(model).values())
    assert len(model.gathered().factors.item_factors) == len(np.unique(sample.pairs[:, 1]))


def test_it_stops_by_itself_and_learns_the_held_out_ratings_last(job):
    model = train(job, TRAINING)
    held = [epoch["held_out"] is not None for epoch in model.summary["curve"]]
    assert held == sorted(held, reverse=True)
    assert 3 <= sum(held) < len(held) < 200
    assert held_rmse(job, model) < 0.45 * TEST.ratings.std()


def test_a_given_number_of_epochs_runs_exactly(job):
    assert [train(job, TRAINING, n_epochs=n).summary["epochs"] for n in (1, 2, 9)] == [1, 2, 9]


def test_the_best_validated_epoch_is_kept(job):
    noise = np.random.default_rng(0).normal(size=len(TRAINING.pairs))
    noisy, free = Sample(TRAINING.pairs, TRAINING.ratings + noise), {"rating_scale": (-99, 99)}
    model = train(job, noisy, validation=TEST, step="constant", lr_all=0.05, reg_all=0, **free)
    curve = [epoch["held_out"] for epoch in model.summary["curve"]]
    assert model.summary["kept_epoch"] == np.argmin(curve) + 1 < len(curve)
    assert held_rmse(job, model) == pytest.approx(min(curve), rel=1e-5)


def test_bpr_is_validated_against_items_that_the_user_lacks(job, solo_job):
    """If the training pairs counted as such, the loss would rise as they are learned."""
    training, test = (part[part.ratings > 3.3] for part in (TRAINING, TEST))
    model = train(job, training, "bpr", validation=test, n_epochs=40)
    assert_identical(model, train(solo_job, training, "bpr", validation=test, n_epochs=40))
    scores = dense_scores(model)
    lacked = np.ones(scores.shape, bool)
    for users, items in (training.pairs.T, test.pairs.T):
        lacked[model.users.find(users), model.items.find(items)] = False
    users, items = model.users.find(users), model.items.find(items)
    errors = scores[users, items][:, None] <= scores[users]
    assert model.summary["curve"][-1]["held_out"] == pytest.approx(
        errors[lacked[users]].mean(), abs=0.03
    )


@pytest.mark.parametrize("options", [{"step": "constant", "lr_all": 5.0}, {"lr_all": 500.0}])
def test_divergence_starts_again_with_shorter_steps(job, options):
    model = train(job, TRAINING, n_epochs=10, **options)
    assert model.summary["diverged"]
    assert held_rmse(job, model) < TEST.ratings.std()


def test_hopeless_divergence_is_an_error(job):
    with pytest.raises(InputError, match="diverges"):
        train(job, TRAINING, step="constant", lr_all=1e30)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [("svd", {}), ("svdpp", {"validation": TEST}), ("bpr", {"n_epochs": 12})],
)
def test_a_run_resumes_on_other_ranks_to_the_same_bits(job, solo_job, folder, algorithm, options):
    path, unbroken = folder / "checkpoint.h5", train(solo_job, TRAINING, algorithm, **options)

    def alone():
        with pytest.raises(Stopped):
            train(with_checkpoint(solo_job, path, 3), TRAINING, algorithm, **options)

    with pytest.raises(Stopped):
        train(with_checkpoint(job, path, 4), TRAINING, algorithm, **options)
    job.comm.on_root(alone)
    resuming = with_checkpoint(job, path)
    assert_identical(train(resuming, TRAINING, algorithm, **options), unbroken)
    assert -resuming.checkpoint_file._offers == unbroken.summary["epochs"] - 5 + 1


def test_another_runs_checkpoint_is_refused(job, folder):
    path = folder / "checkpoint.h5"
    with pytest.raises(Stopped):
        train(with_checkpoint(job, path, 2), TRAINING)
    with pytest.raises(InputError, match="the data differs"):
        train(
            with_checkpoint(job, path), Sample(TRAINING.pairs, np.append(9, TRAINING.ratings[1:]))
        )
    with pytest.raises(InputError, match=r"lr_all was 0\.2"):
        train(with_checkpoint(job, path), TRAINING, lr_all=0.1)


@pytest.mark.parametrize("offers", [5, 13, 23])
def test_tuning_resumes_where_it_stopped(job, solo_job, folder, offers):
    """Each of 4 trials makes 5 offers, and the last training 4."""
    options, path = options_for(n_epochs=4), folder / "checkpoint.h5"

    def tune(job):
        folds = selection.make_folds(job, rows(job, SAMPLE), options, SplitOptions(folds=2))
        search = selection.plan_search(options, {"reg_all": [5.0, 0.01]}, None, (120, 100))
        return selection.tune(job, folds, options, *search, RankingOptions())

    with pytest.raises(Stopped):
        tune(with_checkpoint(job, path, offers))
    resuming = with_checkpoint(job, path)
    resumed, unbroken = tune(resuming), tune(solo_job)
    assert_identical(resumed, unbroken)
    assert resumed.summary["tuning"] == unbroken.summary["tuning"]
    assert resumed.summary["tuning"]["best"] == {
        "reg_all": 0.01,
        "rmse": resumed.summary["tuning"]["score"],
    }
    assert -resuming.checkpoint_file._offers <= 24 - offers + 2


def test_what_cannot_fit_is_refused_before_it_is_allocated(job):
    sample = planted(users=2000)
    with pytest.raises(InputError, match=r"needs about .* lower --n-factors"):
        train(dataclasses.replace(job, memory=402 * 2**20), sample, n_factors=4096)
