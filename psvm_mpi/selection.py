"""Cross-validation and grid search.

Whether to scale is decided once, on all rows; the scales and imputation are fitted in each fold.
"""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import Frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.folds import assign_folds
from psvm_mpi.data.target import TargetScale, rounded
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.training.diagnosis import unfinished, useless
from psvm_mpi.training.fit import begin, train
from psvm_mpi.training.scaling import GAMMA_FACTORS, fit_features
from psvm_mpi.training.training_set import TrainingSet

DEFAULT_COSTS = (0.1, 1.0, 10.0, 100.0)  # times the automatic C
FIXED = ("task", "seed", "weights_column", "id_column", "model_id")


def cross_validate(job: Job, examples: Examples, options: Options, folds: int) -> Figures:
    """Return the means of `evaluate`'s figures, with each fold's under `folds`. Collective."""
    options, checkpoint = begin(job, examples, options)
    features, _, decided = fit_features(job, examples, options)
    notes = [*examples.notes, *features.notes]
    options = dataclasses.replace(options, standardize=decided.standardize)
    (scores,) = _score(job, checkpoint, examples, [[options]], folds, tuning=False)
    means = search.mean_figures(scores, summed=("rows", "confusion_matrix"))
    return means | {
        "seed": options.seed,
        "standardize": options.standardize,
        "folds": scores,
        "notes": notes,
    }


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
    if validation is not None:
        TrainingSet.of(job, examples, options).held_out(job, validation)
    others = dict(grid or _default_grid(job, examples, options))
    costs = sorted(others.pop("hyper_param", [options.hyper_param]))
    # The costs of one setting share its kernel, and each starts from the one before.
    settings = search.trials_of(others, FIXED)
    batches = [[{"hyper_param": cost} | setting for cost in costs] for setting in settings]
    options, checkpoint = begin(job, examples, options, grid=batches, metric=metric, folds=folds)
    settle = _scaling_of_trials(job, examples, options, grid.get("gamma", [options.gamma]))
    calibrated = {"probability": metric == "logloss"}
    tried = [[settle(calibrated | trial) for trial in batch] for batch in batches]
    scores = _score(job, checkpoint, examples, tried, folds, tuning=True)
    best, tuning = search.choose([t for batch in batches for t in batch], scores, metric)
    chosen = settle({"probability": options.probability or metric == "logloss"} | best)
    model = train(job, examples, chosen, checkpoint, validation)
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
    """A given C or gamma is kept."""
    grid = {}
    if options.hyper_param < 0:
        unit = TargetScale.of(examples).spread if options.task == "regress" else 1.0
        grid["hyper_param"] = [rounded(unit * cost) for cost in DEFAULT_COSTS]
    if options.kernel_type != "linear" and options.gamma < 0:
        gamma = fit_features(job, examples, options)[2].gamma
        grid["gamma"] = [float(f"{gamma * factor:.4g}") for factor in GAMMA_FACTORS]
    return grid


def _scaling_of_trials(
    job: Job, examples: Examples, options: Options, gammas: Sequence[float]
) -> Callable[[search.Trial], Options]:
    """Return what gives a trial its options, with one scaling for all trials of a kernel.

    The given gammas count as one, at their geometric mean.
    """
    given = [gamma for gamma in gammas if gamma > 0]
    middle = dataclasses.replace(options, gamma=statistics.geometric_mean(given) if given else -1)

    @functools.cache
    def scaling(kernel_type: str) -> str:
        asked = dataclasses.replace(middle, kernel_type=kernel_type, standardize="auto")
        return fit_features(job, examples, asked)[2].standardize

    def settle(trial: search.Trial) -> Options:
        settled = dataclasses.replace(options, **trial)
        if settled.standardize == "auto":
            settled.standardize = scaling(settled.kernel_type)
        return settled

    return settle


def _score(
    job: Job,
    checkpoint: Checkpoint,
    examples: Examples,
    batches: list[list[Options]],
    folds: int,
    tuning: bool,
) -> list[list[Figures]]:
    """The options within a batch differ only in C."""
    if not 2 <= folds <= examples.frame.nrows:
        raise InputError(
            f"--folds must be from 2 to the number of rows ({examples.frame.nrows:,}), not {folds}."
        )
    fold_of = assign_folds(job.comm, examples.strata, folds, batches[0][0].seed)

    def prepare(fold: int) -> search.Scorer:
        seen, held = examples.take(fold_of != fold), examples.take(fold_of == fold)

        def score(job: Job, trials: list[Options], part: Checkpoint) -> list[Figures]:
            data = TrainingSet.of(job, seen, trials[0])
            X = data.features.transform(held.frame)
            models = data.fit(job, [trial.hyper_param for trial in trials], part)
            for model in models:
                # A search is meant to meet useless trials, and the best is checked when refitted.
                for warning in unfinished(model) + ([] if tuning else useless(job, data, model)):
                    job.progress.warn(warning)
            scores = (model.metrics(job.comm, held.y, model.scores(job, X)) for model in models)
            return [{k: v for k, v in figures.items() if k != "curves"} for figures in scores]

        return score

    return search.score_folds(job, checkpoint, folds, batches, prepare)
