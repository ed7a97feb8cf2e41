"""Scoring settings of the options on folds, for `cv` and `tune`. Collective unless local."""

import functools
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lowrank_io.app.summary import Figures
from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.storage.hdf5 import Tree

type Grid = Mapping[str, Sequence[Any]]
type Trial = dict[str, Any]  # the options that it changes
type Batch = Any  # some trials, in the trainer's own terms
# Trains a batch on one fold, and returns the figures of each trial.
type Scorer = Callable[[Job, Batch, Checkpoint], list[Figures]]

LOWER_IS_BETTER = ("rmse", "mae", "logloss")


def trials_of(grid: Grid, fixed: Sequence[str]) -> list[Trial]:
    """List every combination; the last option varies fastest. Local."""
    if name := next((name for name in fixed if name in grid), None):
        raise InputError(f"--grid cannot vary {name}: give it one value.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def checked_metric(metric: str | None, known: Sequence[str]) -> str:
    """The default is the first. Local."""
    if metric is not None and metric.lower() not in known:
        raise InputError(
            f"--metric must be one of {', '.join(known)} for this data, not {metric!r}."
            + did_you_mean(metric, known)
        )
    return (metric or known[0]).lower()


def score_folds(
    job: Job,
    checkpoint: Checkpoint,
    folds: int,
    batches: Sequence[Batch],
    prepare: Callable[[int], Scorer],
    title: str = "Folds",
) -> list[list[Figures]]:
    """Return each trial's figures by fold, and repeat each warning of the fits once.

    `prepare(fold)` does the work that a fold's batches of trials have in common.
    """
    fits: list[Tree] = []

    def fit(scorer: Callable[[], Scorer], batch: Batch, part: Checkpoint) -> Tree:
        quiet = job.subtask()
        return {"figures": scorer()(quiet, batch, part), "warnings": quiet.progress.warnings}

    with job.stage("search", title) as advance:
        for fold in range(folds):
            scorer = functools.cache(functools.partial(prepare, fold))
            for number, batch in enumerate(batches):
                work = functools.partial(fit, scorer, batch)
                fits.append(checkpoint.once(f"fold-{fold}-batch-{number}", work))
                advance(len(fits) / (folds * len(batches)), f"fold {fold + 1} of {folds}")
    for warning, count in Counter(
        w for done in fits for w in dict.fromkeys(done["warnings"])
    ).items():
        job.progress.warn(f"In {count} of {len(fits)} fits: {warning}")
    scores = [figures for done in fits for figures in done["figures"]]
    trials = len(scores) // folds
    return [scores[trial::trials] for trial in range(trials)]


def mean_figures(by_fold: Sequence[Figures], summed: Sequence[str] = ()) -> Figures:
    """A fold in which a figure is undefined is left out of its mean. Local."""

    def mean(name: str) -> Any:
        values = [figures[name] for figures in by_fold]
        defined = [value for value in values if value is not None and value == value]
        if name in summed:
            return np.sum(values, axis=0).tolist()
        if isinstance(values[0], dict):
            return mean_figures(values)
        numeric = defined and isinstance(defined[0], int | float)
        return statistics.mean(defined) if numeric else values[0]

    return {name: mean(name) for name in by_fold[0]}


def choose(trials: list[Trial], scores: list[list[Figures]], metric: str) -> tuple[Trial, Figures]:
    """Return the best trial, of equals the first, and the search's summary. Local."""
    means = [mean_figures(by_fold)[metric] for by_fold in scores]
    if not (defined := [mean for mean in means if not math.isnan(mean)]):
        raise InputError(f"{metric} is undefined in every fold. Use fewer folds.")
    score = (min if metric in LOWER_IS_BETTER else max)(defined)
    best, figures = trials[means.index(score)], mean_figures(scores[means.index(score)])
    return best, {
        "metric": metric,
        "folds": len(scores[0]),
        "best": best | {metric: score},
        "score": score,
        "scores": {name: mean for name, mean in figures.items() if isinstance(mean, int | float)},
        "trials": [trial | {metric: mean} for trial, mean in zip(trials, means, strict=True)],
    }
