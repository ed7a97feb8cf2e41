"""Cross-validation and tuning. The ratings are sorted and sent to their ranks once."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.checkpoint_file import fingerprint
from mf_mpi.data.by_user import History
from mf_mpi.data.dataset import Dataset, as_dataset
from mf_mpi.data.events import Events
from mf_mpi.data.ratings import Ratings
from mf_mpi.data.times import moment, quantiles
from mf_mpi.model.metrics import (
    ERROR_METRICS,
    LIST_METRICS,
    USUAL_TOP,
    cautions,
    evaluate_fold,
    evaluate_rows,
)
from mf_mpi.model.model import Model
from mf_mpi.options import Options, RankingOptions, SplitOptions, check, resolve
from mf_mpi.streams import Stream
from mf_mpi.training.fit import Trainer

SINGLE_SPLIT_PARTS = 5  # one fold tests the last of so many parts
WINDOW = 2**16  # ratings a part that are shuffled together

# Searched for any option that the user leaves automatic. −1 is the penalty that the data chooses.
FACTOR_GRID: search.Grid = {
    "n_factors": (32, 64, 128),
    "reg_all": (-1, 0.02, 0.05, 0.1),
}
DEFAULT_GRIDS: dict[str, search.Grid] = {
    "sgd": {"n_factors": (5, 10, 20), "reg_all": (0, 0.05, 0.1)},
    "bpr": {"n_factors": (32, 64, 128), "reg_all": (0.005, 0.015, 0.03)},
    "baseline": {"reg_all": (0, 0.02, 0.1)},
    "knn": {"k": (20, 40, 80), "user_based": (True, False)},
}
LINK_WEIGHTS = (0.0, 2.0, 6.0)
# The folds and the blocks are made once.
FIXED = ("seed", "blocks")


@dataclass
class Folds:
    """Folds by time are cut from the rows as read, so that a later repeat of a pair hides nothing.

    Random ones keep each pair on one side, unless lists may repeat what a user has had.
    """

    data: Dataset
    parts: Array  # of each local rating, or each row of `timed`
    tested: range  # the part that each fold tests
    timed: Ratings | None = None
    blocks: int = -1

    def split(self, job: Job, fold: int) -> tuple[Dataset, History | Ratings]:
        """Return a fold's training and test ratings. Collective."""
        history, part = self.data.history, self.tested[fold]
        tested = self.parts == part
        learned = ~tested if self.timed is None else self.parts < part
        if not job.comm.sum(np.array([learned.sum(), tested.sum()])).all():
            cause = "ratings" if self.timed is None else "distinct timestamps"
            raise InputError(f"The data has too few {cause} for this split. Lower --folds.")
        if self.timed is not None:
            past = as_dataset(
                job, self.timed.select(learned), self.blocks, isinstance(history, Events)
            )
            return past, self.timed.select(tested)
        training = dataclasses.replace(self.data, history=history.select(learned))
        return training, history.select(tested)


def make_folds(
    job: Job, ratings: Ratings, options: Options, split: SplitOptions, events: bool = False,
    repeats: bool = False,
) -> Folds:  # fmt: skip
    """The folds do not depend on the rank count. Collective.

    With `repeats`, a random split may part the `events` of one pair.
    """
    by_time = split.split == "time" or split.test_from is not None
    if by_time and ratings.time is None:
        remedy = ratings.time_fault or "Name it with --time."
        raise InputError(f"--split time needs a column of timestamps. {remedy}")
    data = as_dataset(job, ratings, options.blocks, events)
    if split.test_from is not None:
        return Folds(data, _from_moment(job, ratings, split), range(1, 2), ratings, options.blocks)
    count = SINGLE_SPLIT_PARTS if split.folds == 1 else split.folds + by_time
    tested = range(count - split.folds, count)
    if by_time:
        return Folds(data, _periods(job, ratings, count), tested, ratings, options.blocks)
    if isinstance(log := data.history, Events) and not repeats:
        return Folds(data, _random_parts(log.summed(), count, options.seed)[log.pairs()[0]], tested)
    return Folds(data, _random_parts(data.history, count, options.seed), tested)


def cross_validate(job: Job, folds: Folds, options: Options, ranking: RankingOptions) -> Figures:
    """Return the mean figures, and each fold's under `folds`. Collective."""
    (scores,) = _score(job, Checkpoint(), folds, options, [{}], ranking)
    means = search.mean_figures(scores)
    notes = folds.data.notes + cautions(means | {"seen_share": None})
    described = {"seed": options.seed, "repeats": folds.data.repeats, "notes": notes}
    return means | {"folds": scores} | described


def plan_search(
    options: Options, grid: search.Grid, metric: str | None, shape: tuple[int, int]
) -> tuple[list[search.Trial], str]:
    """Check a grid and a metric, or choose them; return the trials and the metric. Local.

    `shape` is the number of users and of items.
    """
    if not grid:
        usual = DEFAULT_GRIDS.get(options.algorithm, FACTOR_GRID)
        if options.algorithm == "als":  # each trial chooses its own weights
            width = resolve(options, False, *shape).n_factors
            usual = {"n_factors": (max(1, width // 2), width), "link_weight": LINK_WEIGHTS}
        grid = {k: v for k, v in usual.items() if getattr(options, k) == getattr(Options(), k)}
    if "auto" in grid.get("algorithm", ()):
        raise InputError("--grid cannot try the algorithm auto: name each one.")
    trials = search.trials_of(grid, FIXED)
    candidates = [dataclasses.replace(options, **trial) for trial in trials]
    for candidate in candidates:
        check(candidate)
    implicit = any(candidate.implicit for candidate in candidates)
    known = LIST_METRICS if implicit else ERROR_METRICS + LIST_METRICS
    return trials, search.checked_metric(metric, known)


def all_implicit(options: Options, trials: list[search.Trial]) -> bool:
    """Say whether every trial takes the data as events. Local."""
    return all(dataclasses.replace(options, **trial).implicit for trial in trials)


def tune(
    job: Job, folds: Folds, options: Options, trials: list[search.Trial], metric: str,
    ranking: RankingOptions,
) -> Model:  # fmt: skip
    """Try every trial on every fold, then train the best on all ratings. Collective."""
    if metric in LIST_METRICS:
        ranking = dataclasses.replace(ranking, top=ranking.top or USUAL_TOP)

    def identity() -> dict[str, Any]:
        data = [folds.data.history.fingerprint(), fingerprint(job.comm, folds.parts)]
        searched = {"trials": trials, "metric": metric, "data": data}
        return options.applicable() | vars(ranking) | searched

    checkpoint = Checkpoint.open(job.checkpoint_file, identity)
    scores = _score(job, checkpoint, folds, options, trials, ranking)
    if all(figures[metric] is None for figures in scores[0]):
        raise InputError("Every test pair is a training pair too. Give --include-seen.")
    best, tuning = search.choose(trials, scores, metric)
    with job.stage("fit"):
        model = Trainer(job, folds.data).train(
            job, dataclasses.replace(options, **best), checkpoint
        )
    model.summary["tuning"] = tuning
    return model


def _score(
    job: Job, checkpoint: Checkpoint, folds: Folds, options: Options, trials: list[search.Trial],
    ranking: RankingOptions,
) -> list[list[Figures]]:  # fmt: skip
    def prepare(fold: int) -> search.Scorer:
        training, test = folds.split(job.subtask(), fold)
        trainer = Trainer(job.subtask(), training, forecast=folds.timed is not None)

        def score(job: Job, batch: list[search.Trial], part: Checkpoint) -> list[Figures]:
            model = trainer.train(job, dataclasses.replace(options, **batch[0]), part)
            if isinstance(test, Ratings):
                figures = evaluate_rows(job, model, test, ranking)
            else:
                figures = evaluate_fold(job, model, test, ranking)
            return [figures | {"epochs": model.summary["epochs"]}]

        return score

    return search.score_folds(job, checkpoint, len(folds.tested), [[t] for t in trials], prepare)


def _random_parts(history: History, parts: int, seed: int) -> Array:
    """Assign the ratings to equal parts at random, a window of global positions at a time."""
    first, total = history.comm.span(len(history.items))
    stop, windows = first + len(history.items), [np.empty(0, np.int16)]
    for window in tiles(total, parts * WINDOW):
        if window.start < stop and window.stop > first:
            rng = np.random.default_rng([seed, Stream.FOLDS, window.start])
            labels = np.resize(np.arange(parts, dtype=np.int16), window.stop - window.start)
            windows.append(
                rng.permutation(labels)[max(0, first - window.start) : stop - window.start]
            )
    return np.concatenate(windows)


def _periods(job: Job, ratings: Ratings, count: int) -> Array:
    assert ratings.time is not None
    cuts = quantiles(job.comm, ratings.time, np.arange(1, count) / count)
    periods = cuts.searchsorted(ratings.time, "right").astype(np.int16)
    periods[np.isnan(ratings.time)] = 0  # as for repeats, a row with no time is the oldest
    return periods


def _from_moment(job: Job, ratings: Ratings, split: SplitOptions) -> Array:
    """Put the rows from `test_from` on into part 1."""
    assert ratings.time is not None and split.test_from is not None
    if split.folds not in (1, SplitOptions().folds):
        raise InputError("--test-from makes a single split, so it takes no --folds.")
    later = ratings.time >= moment(job.comm, split.test_from, ratings.time)
    for side, rows in (("before", ~later), ("from", later)):
        if not job.comm.any(bool(rows.any())):
            raise InputError(f"The data has no rows {side} --test-from {split.test_from}.")
    return later.astype(np.int16)
