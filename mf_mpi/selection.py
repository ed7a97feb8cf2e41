"""Cross-validation and tuning. The ratings are sorted and sent to their ranks once."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import uniform
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree
from mf_mpi.data.by_user import History, by_user
from mf_mpi.data.dataset import Dataset, as_dataset
from mf_mpi.data.ratings import Ratings
from mf_mpi.model.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER, USUAL_TOP, evaluate_fold
from mf_mpi.model.model import Model
from mf_mpi.options import Options, RankingOptions, SplitOptions, check
from mf_mpi.streams import Stream
from mf_mpi.training.fit import Trainer

T = TypeVar("T")

SINGLE_SPLIT_PARTS = 5  # one fold tests the last of so many parts
WINDOW = 2**16  # ratings a part that are shuffled together
TIME_SAMPLE = 100_000  # the periods are cut at the quantiles of about this many timestamps

# Searched for any option that the user leaves automatic. −1 is the penalty that the data chooses.
FACTOR_GRID: dict[str, Sequence[Any]] = {
    "n_factors": (32, 64, 128),
    "reg_all": (-1, 0.02, 0.05, 0.1),
}
DEFAULT_GRIDS: dict[str, dict[str, Sequence[Any]]] = {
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


def cross_validate(
    job: Job, folds: Folds, options: Options, ranking: RankingOptions
) -> dict[str, Any]:
    """Return the mean figures, and each fold's under `folds`. Collective."""
    results, quiet = [], job.subtask()
    with job.stage("fit", "Cross-validating") as advance:
        for fold in range(len(folds.tested)):
            training, test = folds.split(fold)
            model = Trainer(quiet, training).train(quiet, options)
            results.append(evaluate_fold(quiet, model, test, ranking))
            results[-1]["epochs"] = model.summary["epochs"]
            if model.summary.get("diverged"):
                job.progress.warn(
                    f"Fold {fold + 1} diverged, and started again with shorter steps."
                )
            advance((fold + 1) / len(folds.tested), f"fold {fold + 1}")
    data = folds.data
    return _mean(results) | {
        "folds": results, "seed": options.seed, "repeats": data.repeats, "notes": data.notes
    }  # fmt: skip


@dataclass
class Search:
    trials: list[dict[str, Any]]
    metric: str


def plan_search(options: Options, grid: Mapping[str, Sequence[Any]], metric: str | None) -> Search:
    """Check a grid and a metric, or choose them. Local."""
    for name in FIXED:
        if name in grid:
            raise InputError(f"{name} cannot be tuned: give one value with --{name}.")
    if not grid:
        usual = DEFAULT_GRIDS.get(options.algorithm, FACTOR_GRID)
        grid = {k: v for k, v in usual.items() if getattr(options, k) == getattr(Options(), k)}
    trials = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    candidates = [dataclasses.replace(options, **trial) for trial in trials]
    for candidate in candidates:
        check(candidate)
    implicit = any(candidate.implicit for candidate in candidates)
    allowed = HIGHER_IS_BETTER if implicit else LOWER_IS_BETTER + HIGHER_IS_BETTER
    if metric is not None and metric not in allowed:
        raise InputError(f"--metric must be one of {', '.join(allowed)}, not {metric!r}.")
    return Search(trials, metric or allowed[0])


def tune(
    job: Job, folds: Folds, options: Options, search: Search, ranking: RankingOptions
) -> Model:
    """Try every combination on every fold, then train the best on all ratings. Collective."""
    trials, metric = search.trials, search.metric
    if metric in HIGHER_IS_BETTER:
        ranking = dataclasses.replace(ranking, top=ranking.top or USUAL_TOP)

    def identity() -> dict[str, Any]:
        parts = dataclasses.replace(folds.data.history, values=folds.parts)
        data = [folds.data.history.fingerprint(), parts.fingerprint()]
        return options.applicable() | vars(ranking) | vars(search) | {"data": data}

    checkpoint = _SearchCheckpoint(job, identity)
    scores, total = checkpoint.scores, len(folds.tested) * len(trials)
    quiet = dataclasses.replace(job.subtask(), checkpoint=checkpoint)
    with job.stage("tune", "Tuning") as advance:
        for fold in range(len(scores) // len(trials), len(folds.tested)):
            training, test = folds.split(fold)
            trainer = Trainer(quiet, training)
            for trial in trials[len(scores) % len(trials) :]:
                model = trainer.train(quiet, dataclasses.replace(options, **trial))
                checkpoint.record(evaluate_fold(quiet, model, test, ranking)[metric])
                tried = "".join(f", {name} {value}" for name, value in trial.items())
                advance(len(scores) / total, f"fold {fold + 1}{tried}: {metric} {scores[-1]:.4g}")
            del training, test, trainer, model
    means = np.reshape(scores, (-1, len(trials))).mean(axis=0)
    best = int(means.argmin() if metric in LOWER_IS_BETTER else means.argmax())
    final = dataclasses.replace(job, checkpoint=checkpoint)
    model = Trainer(final, folds.data).train(final, dataclasses.replace(options, **trials[best]))
    model.summary["tuning"] = {
        "metric": metric,
        "best": trials[best],
        "score": float(means[best]),
        "trials": [
            trial | {metric: float(mean)} for trial, mean in zip(trials, means, strict=True)
        ],
    }
    return model


class _SearchCheckpoint(Checkpoint):
    """A training's view of the checkpoint of a search, which also holds the scores so far."""

    def __init__(self, job: Job, identity: Callable[[], dict[str, Any]]) -> None:
        super().__init__(job.comm)
        self._whole = job.checkpoint
        stored = self._whole.resume(identity, lambda state: (state["scores"], "training" in state))
        self.scores: list[float] = stored[0] if stored else []
        self._interrupted = stored is not None and stored[1]

    def record(self, score: float) -> None:
        self.scores.append(score)
        self._whole.offer(lambda: {"scores": self.scores})

    def resume(self, identity: Callable[[], dict[str, Any]], read: Callable[[Tree], T]) -> T | None:
        if not self._interrupted:
            return None
        self._interrupted = False
        return self._whole.read_state(lambda state: read(state["training"]))

    def offer(self, state: Callable[[], Tree]) -> None:
        self._whole.offer(lambda: {"scores": self.scores, "training": state()})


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


def _mean(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def mean(values: list[Any]) -> Any:
        values = [value for value in values if value is not None]
        if values and isinstance(values[0], dict):
            return _mean(values)
        return statistics.mean(values) if values else None

    return {name: mean([result[name] for result in results]) for name in results[0]}
