"""Cross-validation and grid search. Scaling and imputation are fitted inside each fold."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.job import Job
from lowrank_io.storage.hdf5 import Tree
from lowrank_io.table.frame import Frame
from psvm_mpi.bookmark import Bookmark
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.folds import assign_folds
from psvm_mpi.model.metrics import LOWER_IS_BETTER
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.training.fit import begin, train
from psvm_mpi.training.training_set import TrainingSet, fit_features

DEFAULT_COSTS = (0.1, 1.0, 10.0, 100.0)
DEFAULT_GAMMA_FACTORS = (0.25, 1.0, 4.0)  # times the automatic gamma
Figures = dict[str, Any]


def cross_validate(job: Job, examples: Examples, options: Options, folds: int) -> Figures:
    """Return the means of `evaluate`'s figures, with each fold's under `folds`. Collective."""
    options, mark = begin(job, examples, options)
    (scores,) = _score(job, examples, [options], [options.hyper_param], folds, mark)
    return _means(scores) | {"seed": options.seed, "folds": scores}


def tune(
    job: Job,
    examples: Examples,
    options: Options,
    grid: dict[str, list[Any]],
    metric: str | None,
    folds: int,
    validation: Frame | None = None,
) -> Model:
    """Score every combination in `grid`, and refit the best; `tuning` lists them. Collective."""
    if fixed := {"task", "seed", "weights_column", "id_column", "model_id"} & grid.keys():
        raise InputError(f"--grid cannot vary {min(fixed)}.")
    metric = _checked_metric(examples, options, metric)
    if options.standardize == "auto":
        options = dataclasses.replace(options, standardize="on")
    if validation is not None:
        TrainingSet.of(job, examples, options).held_out(job, validation)
    grid = grid or _default_grid(job, examples, options)
    options, mark = begin(job, examples, options, grid=grid, metric=metric, folds=folds)

    costs = sorted(grid.get("hyper_param", [options.hyper_param]))
    others = {name: values for name, values in grid.items() if name != "hyper_param"}
    settings = [dict(zip(others, v, strict=True)) for v in itertools.product(*others.values())]
    calibrated = dataclasses.replace(options, probability=metric == "logloss")
    variants = [dataclasses.replace(calibrated, **setting) for setting in settings]
    with job.stage("search"):
        scores = _score(job, examples, variants, costs, folds, mark.part("search"))
    trials = [
        {"hyper_param": cost, **setting, metric: _means(by_fold)[metric]}
        for (setting, cost), by_fold in zip(itertools.product(settings, costs), scores, strict=True)
    ]
    if all(math.isnan(trial[metric]) for trial in trials):
        raise InputError(
            f"No fold has rows of both classes, so {metric} is undefined. Use fewer folds."
        )
    best = (min if metric in LOWER_IS_BETTER else max)(trials, key=lambda trial: trial[metric])
    chosen = {name: value for name, value in best.items() if name != metric}
    options = dataclasses.replace(
        options, probability=options.probability or calibrated.probability
    )
    model = train(job, examples, dataclasses.replace(options, **chosen), mark, validation)
    model.summary["tuning"] = {"metric": metric, "folds": folds, "best": best, "trials": trials}
    return model


def _checked_metric(examples: Examples, options: Options, metric: str | None) -> str:
    if options.task == "one-class":
        raise InputError("tune needs labels to score against, and --task one-class uses none.")
    known = ["rmse", "mae", "r2"]
    if examples.classes:
        known = ["auc", "pr_auc"] * (len(examples.classes) == 2)
        known += ["accuracy", "precision", "recall", "f1", "mcc", "logloss"]
    if metric is not None and metric.lower() not in known:
        raise InputError(
            f"--metric must be one of {', '.join(known)} for this data, not {metric!r}."
            + did_you_mean(metric, known)
        )
    return (metric or known[0]).lower()


def _default_grid(job: Job, examples: Examples, options: Options) -> dict[str, list[Any]]:
    unit = 1.0
    if options.task == "regress":  # C is in the target's units
        rows = examples.frame.nrows
        centred = examples.y - job.comm.sum(examples.y.sum()) / rows
        unit = float(f"{math.sqrt(job.comm.sum(centred @ centred) / rows):.1g}") or 1.0
    grid = {"hyper_param": [float(f"{unit * cost:.4g}") for cost in DEFAULT_COSTS]}
    if options.kernel_type != "linear" and options.gamma < 0:
        gamma = fit_features(job, examples, options)[2].gamma
        grid["gamma"] = [float(f"{gamma * factor:.3g}") for factor in DEFAULT_GAMMA_FACTORS]
    return grid


def _score(
    job: Job,
    examples: Examples,
    variants: list[Options],
    costs: list[float],
    folds: int,
    mark: Bookmark,
) -> list[list[Figures]]:
    """Return each fold's figures, for each variant and, within it, each cost."""
    if not 2 <= folds <= examples.frame.nrows:
        raise InputError(
            f"--folds must be from 2 to the number of rows ({examples.frame.nrows:,}), not {folds}."
        )
    fold_of = assign_folds(job.comm, examples.strata, folds, variants[0].seed)

    def score(options: Options, fold: int, step: Bookmark) -> Tree:
        quiet, held = job.subtask(), examples.take(fold_of == fold)
        data = TrainingSet.of(quiet, examples.take(fold_of != fold), options)
        X = data.features.transform(held.frame)
        figures = [
            model.metrics(job.comm, held.y, model.scores(quiet, X))
            for model in data.fit(quiet, costs, step)
        ]
        return {"figures": [{k: v for k, v in f.items() if k != "curves"} for f in figures]}

    scores: list[list[Figures]] = []
    with job.progress.track("Folds") as advance:
        for number, options in enumerate(variants):
            by_fold = []
            for fold in range(folds):
                done = mark.once(f"trial-{number}-{fold}", functools.partial(score, options, fold))
                by_fold.append(done["figures"])
                count = number * folds + fold + 1
                advance(count / (len(variants) * folds), f"{count} of {len(variants) * folds}")
            scores += map(list, zip(*by_fold, strict=True))
    return scores


def _means(by_fold: list[Figures]) -> Figures:
    """Counts are added up. A fold in which a figure is undefined is left out of its mean."""
    means = dict(by_fold[0])
    for name, value in means.items():
        values = [figures[name] for figures in by_fold]
        if name in ("rows", "confusion_matrix"):
            means[name] = np.sum(values, axis=0).tolist()
        elif isinstance(value, float):
            defined = [v for v in values if not math.isnan(v)]
            means[name] = sum(defined) / len(defined) if defined else math.nan
    return means
