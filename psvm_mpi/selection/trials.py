"""Scoring options on folds. All collective.

Whether to scale is decided once, on all rows; the scales and imputation are fitted in each fold.
"""

import dataclasses
import math
from collections.abc import Sequence

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from psvm_mpi.data.examples import Examples
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.splits import Splits, without_groups
from psvm_mpi.training.diagnosis import unfinished, useless
from psvm_mpi.training.fit import begin
from psvm_mpi.training.scaling import fit_features
from psvm_mpi.training.training_set import TrainingSet


def cross_validate(job: Job, examples: Examples, options: Options, folds: FoldOptions) -> Figures:
    """Return the means of `evaluate`'s figures, with each fold's under `folds`."""
    options, checkpoint = begin(job, examples, without_groups(examples.frame, options, folds))
    splits = Splits.of(examples, folds, options.seed)
    features, _, decided = fit_features(job, examples, options)
    options = dataclasses.replace(options, standardize=decided.standardize)
    (scores,) = score(job, checkpoint, splits, [[options]], range(splits.count), checked=True)
    return search.mean_figures(scores, summed=("rows", "confusion_matrix")) | {
        "seed": options.seed,
        "standardize": options.standardize,
        "folds": scores,
        "notes": [*examples.notes, *features.notes],
    }


def score(
    job: Job,
    checkpoint: Checkpoint,
    splits: Splits,
    batches: list[list[Options]],
    folds: Sequence[int],
    most: tuple[float, float] = (math.inf, math.inf),
    checked: bool = False,
    title: str = "Folds",
) -> list[list[Figures]]:
    """Return each trial's figures by fold. The options within a batch differ only in C.

    `most` is as in `Splits.rows`. A search is meant to meet useless trials, so it is not `checked`.
    """

    def prepare(turn: int) -> search.Scorer:
        seen, held = splits.rows(folds[turn], most)
        data = X = features_for = None

        def scores(job: Job, trials: list[Options], part: Checkpoint) -> list[Figures]:
            nonlocal data, X, features_for
            if data is None or X is None or features_for != _what_features_follow(trials[0]):
                data = TrainingSet.of(job, seen, trials[0])
                X, features_for = (
                    data.features.transform(held.frame),
                    _what_features_follow(trials[0]),
                )
            else:
                data = data.varied(trials[0])
            models = data.fit(job, [trial.hyper_param for trial in trials], part)
            for model in models:
                for warning in unfinished(model) + (useless(job, data, model) if checked else []):
                    job.progress.warn(warning)
            found = (model.metrics(job.comm, held.y, model.scores(job, X)) for model in models)
            return [{k: v for k, v in figures.items() if k != "curves"} for figures in found]

        return scores

    return search.score_folds(job, checkpoint, len(folds), batches, prepare, title)


def _what_features_follow(options: Options) -> Figures:
    return vars(options) | {"gamma": options.gamma > 0, "hyper_param": 0, "class_weight": None}
