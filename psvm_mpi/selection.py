"""Cross-validation and grid search. Scaling and imputation are fitted inside each fold."""

import dataclasses
import math
from typing import Any

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import Frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.folds import assign_folds
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.training.fit import begin, train
from psvm_mpi.training.training_set import TrainingSet, fit_features

DEFAULT_COSTS = (0.1, 1.0, 10.0, 100.0)
DEFAULT_GAMMA_FACTORS = (0.25, 1.0, 4.0)  # times the automatic gamma
FIXED = ("task", "seed", "weights_column", "id_column", "model_id")


def cross_validate(job: Job, examples: Examples, options: Options, folds: int) -> Figures:
    """Return the means of `evaluate`'s figures, with each fold's under `folds`. Collective."""
    options, checkpoint = begin(job, examples, options)
    notes = [*examples.notes, *fit_features(job, examples, options)[0].notes]
    (scores,) = _score(job, checkpoint, examples, options, [[{}]], folds)
    means = search.mean_figures(scores, summed=("rows", "confusion_matrix"))
    return means | {"seed": options.seed, "folds": scores, "notes": notes}


def tune(
    job: Job,
    examples: Examples,
    options: Options,
    grid: search.Grid,
    metric: str | None,
    folds: int,
    validation: Frame | None = None,
) -> Model:
    """Score every combination in `grid`, and refit the best; `tuning` lists them. Collective."""
    metric = search.checked_metric(metric, _metrics(examples, options))
    if options.standardize == "auto":
        options = dataclasses.replace(options, standardize="on")
    if validation is not None:
        TrainingSet.of(job, examples, options).held_out(job, validation)
    others = dict(grid or _default_grid(job, examples, options))
    costs = sorted(others.pop("hyper_param", [options.hyper_param]))
    # The costs of one setting share its kernel, and each starts from the one before.
    settings = search.trials_of(others, FIXED)
    batches = [[{"hyper_param": cost} | setting for cost in costs] for setting in settings]
    options, checkpoint = begin(job, examples, options, grid=batches, metric=metric, folds=folds)
    tried = dataclasses.replace(options, probability=metric == "logloss")
    scores = _score(job, checkpoint, examples, tried, batches, folds)
    best, tuning = search.choose([t for batch in batches for t in batch], scores, metric)
    chosen: search.Trial = {"probability": options.probability or tried.probability} | best
    model = train(job, examples, dataclasses.replace(options, **chosen), checkpoint, validation)
    model.summary["tuning"] = tuning
    return model


def _metrics(examples: Examples, options: Options) -> list[str]:
    if options.task == "one-class":
        raise InputError("tune needs labels to score against, and --task one-class uses none.")
    if not examples.classes:
        return ["rmse", "mae", "r2"]
    ranking = ["auc", "pr_auc"] if len(examples.classes) == 2 else []
    return [*ranking, "accuracy", "precision", "recall", "f1", "mcc", "logloss"]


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
    checkpoint: Checkpoint,
    examples: Examples,
    options: Options,
    batches: list[list[search.Trial]],
    folds: int,
) -> list[list[Figures]]:
    if not 2 <= folds <= examples.frame.nrows:
        raise InputError(
            f"--folds must be from 2 to the number of rows ({examples.frame.nrows:,}), not {folds}."
        )
    fold_of = assign_folds(job.comm, examples.strata, folds, options.seed)

    def prepare(fold: int) -> search.Scorer:
        seen, held = examples.take(fold_of != fold), examples.take(fold_of == fold)

        def score(job: Job, batch: list[search.Trial], part: Checkpoint) -> list[Figures]:
            trials = [dataclasses.replace(options, **trial) for trial in batch]
            data = TrainingSet.of(job, seen, trials[0])
            X = data.features.transform(held.frame)
            models = data.fit(job, [trial.hyper_param for trial in trials], part)
            scores = (model.metrics(job.comm, held.y, model.scores(job, X)) for model in models)
            return [{k: v for k, v in figures.items() if k != "curves"} for figures in scores]

        return score

    return search.score_folds(job, checkpoint, folds, batches, prepare)
