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
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.storage.checkpoint import Checkpoint
from mf_mpi.data.by_user import History, by_user
from mf_mpi.data.dataset import Dataset, as_dataset
from mf_mpi.data.ratings import Ratings
from mf_mpi.model.metrics import ERROR_METRICS, LIST_METRICS, USUAL_TOP, evaluate_fold
from mf_mpi.model.model import Model
from mf_mpi.options import Options, RankingOptions, SplitOptions, check
from mf_mpi.streams import Stream
from mf_mpi.training.fit import Trainer

SINGLE_SPLIT_PARTS = 5  # one fold tests the last of so many parts
WINDOW = 2**16  # ratings a part that are shuffled together
TIME_SAMPLE = 100_000  # the periods are cut at the quantiles of about this many timestamps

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
# The folds and the blocks are made once.
FIXED = ("seed", "blocks")


@dataclass
class Folds:
    data: Dataset
    parts: Array  # of each local rating
    tested: range  # the part that each fold tests
    by_time: bool

    def split(self, fold: int) -> tuple[Dataset, History]:
        """Return a fold's training and test ratings. Collective."""
        history, part = self.data.history, self.tested[fold]
        training = history.select(self.parts < part if self.by_time else self.parts != part)
        test = history.select(self.parts == part)
        if not history.comm.sum(np.array([len(training.items), len(test.items)])).all():
            cause = "distinct timestamps" if self.by_time else "ratings"
            raise InputError(f"The data has too few {cause} for this split. Lower --folds.")
        return dataclasses.replace(self.data, history=training), test


def make_folds(job: Job, ratings: Ratings, options: Options, split: SplitOptions) -> Folds:
    """Repeated pairs are removed first. The folds do not depend on the rank count. Collective."""
    by_time = split.split == "time"
    if by_time and ratings.time is None:
        raise InputError("--split time needs a column of timestamps. Name it with --time.")
    data = as_dataset(job, ratings, options.blocks)
    count = SINGLE_SPLIT_PARTS if split.folds == 1 else split.folds + by_time
    history = data.history
    if by_time:
        shape = history.user_count, history.item_count
        periods = _periods(job, ratings, count)
        parts = by_user(job, ratings.user, ratings.item, periods, shape, history.edges).values
    else:
        parts = _random_parts(history, count, options.seed)
    return Folds(data, parts.astype(np.int16), range(count - split.folds, count), by_time)


def cross_validate(job: Job, folds: Folds, options: Options, ranking: RankingOptions) -> Figures:
    """Return the mean figures, and each fold's under `folds`. Collective."""
    (scores,) = _score(job, Checkpoint(), folds, options, [{}], ranking)
    described = {"seed": options.seed, "repeats": folds.data.repeats, "notes": folds.data.notes}
    return search.mean_figures(scores) | {"folds": scores} | described


def plan_search(
    options: Options, grid: search.Grid, metric: str | None
) -> tuple[list[search.Trial], str]:
    """Check a grid and a metric, or choose them; return the trials and the metric. Local."""
    if not grid:
        usual = DEFAULT_GRIDS.get(options.algorithm, FACTOR_GRID)
        grid = {k: v for k, v in usual.items() if getattr(options, k) == getattr(Options(), k)}
    trials = search.trials_of(grid, FIXED)
    candidates = [dataclasses.replace(options, **trial) for trial in trials]
    for candidate in candidates:
        check(candidate)
    implicit = any(candidate.implicit for candidate in candidates)
    known = LIST_METRICS if implicit else ERROR_METRICS + LIST_METRICS
    return trials, search.checked_metric(metric, known)


def tune(
    job: Job, folds: Folds, options: Options, trials: list[search.Trial], metric: str,
    ranking: RankingOptions,
) -> Model:  # fmt: skip
    """Try every trial on every fold, then train the best on all ratings. Collective."""
    if metric in LIST_METRICS:
        ranking = dataclasses.replace(ranking, top=ranking.top or USUAL_TOP)

    def identity() -> dict[str, Any]:
        parts = dataclasses.replace(folds.data.history, values=folds.parts)
        data = [folds.data.history.fingerprint(), parts.fingerprint()]
        searched = {"trials": trials, "metric": metric, "data": data}
        return options.applicable() | vars(ranking) | searched

    checkpoint = Checkpoint.open(job.checkpoint_file, identity)
    scores = _score(job, checkpoint, folds, options, trials, ranking)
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
        training, test = folds.split(fold)
        trainer = Trainer(job.subtask(), training)

        def score(job: Job, batch: list[search.Trial], part: Checkpoint) -> list[Figures]:
            model = trainer.train(job, dataclasses.replace(options, **batch[0]), part)
            return [evaluate_fold(job, model, test, ranking) | {"epochs": model.summary["epochs"]}]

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
    first, total = job.comm.span(len(ratings))
    drawn = (
        np.arange(total)
        if total <= TIME_SAMPLE
        else uniform(range(TIME_SAMPLE), Stream.FOLDS) * total
    )
    rows = drawn.astype(np.int64) - first
    sample = np.sort(job.comm.concatenate(ratings.time[rows[(rows >= 0) & (rows < len(ratings))]]))
    cuts = sample[np.arange(1, count) * len(sample) // count]
    return cuts.searchsorted(ratings.time, "right").astype(np.float32)
