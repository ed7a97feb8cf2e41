"""Choosing options by their scores on folds, and training the best. All collective."""

import dataclasses
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from lowrank_io.app import search
from lowrank_io.app.summary import Figures
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import Frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.data.target import TargetScale
from psvm_mpi.model.metrics import metrics_for
from psvm_mpi.model.model import Model
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.climb import Lattice, climb
from psvm_mpi.selection.splits import Splits, without_groups
from psvm_mpi.selection.trials import score
from psvm_mpi.solver.route import may_skip_refinement
from psvm_mpi.training.fit import begin, train
from psvm_mpi.training.scaling import fit_features
from psvm_mpi.training.training_set import TrainingSet

FIXED = ("task", "seed", "weights_column", "id_column", "model_id")
UNEVEN = 3  # the largest class over the smallest
# A climb takes as many folds as it needs to score so many rows: on a sample, and on all rows.
HELD_FOR_SAMPLE, HELD_FOR_ALL, MOST_HELD = 3000, 8000, 50_000
LARGEST_EXACT_SAMPLE = 20_000  # where the model of all rows is likely to be low-rank

Settle = Callable[[search.Trial], Options]


def tune(
    job: Job,
    examples: Examples,
    options: Options,
    grid: search.Grid,
    metric: str | None,
    folds: FoldOptions,
    validation: Frame | None = None,
) -> Model:
    """Search `grid`, or with none by climbing, and refit the best; `tuning` lists the trials."""
    if options.task == "one-class":
        raise InputError("tune needs labels to score against, and --task one-class uses none.")
    metric = search.checked_metric(metric, metrics_for(len(examples.classes or ())))
    options = without_groups(examples.frame, options, folds)
    if validation is not None:
        TrainingSet.of(job, examples, options).held_out(job, validation)
    others = dict(grid)
    costs = sorted(others.pop("hyper_param", [options.hyper_param]))
    # The costs of one setting share its kernel, and each starts from the one before.
    settings = search.trials_of(others, FIXED)
    batches = [[{"hyper_param": cost} | setting for cost in costs] for setting in settings]
    searched = {"grid": batches if grid else None, "metric": metric, **vars(folds)}
    options, checkpoint = begin(job, examples, options, **searched)
    splits = Splits.of(examples, folds, options.seed)
    calibrated = dataclasses.replace(options, probability=metric == "logloss")
    settle = _scaling_of_trials(job, examples, calibrated, grid.get("gamma", [options.gamma]))
    if grid:
        tried = [list(map(settle, batch)) for batch in batches]
        scores = score(job, checkpoint, splits, tried, range(splits.count))
        best, tuning = search.choose([t for batch in batches for t in batch], scores, metric)
    else:
        best, tuning = _climb(job, checkpoint, splits, settle, metric)
    chosen = settle({"probability": options.probability or calibrated.probability} | best)
    warnings = list(job.progress.warnings)
    model = train(job, examples, chosen, checkpoint, validation)
    model.summary["warnings"] += warnings
    model.summary["tuning"] = tuning
    return model


def _climb(
    job: Job, checkpoint: Checkpoint, splits: Splits, settle: Settle, metric: str
) -> tuple[search.Trial, Figures]:
    """A C, gamma or class weight that was given is kept."""
    examples, options, steps = splits.examples, settle({}), itertools.count()
    features, _, decided = fit_features(job, examples, options)
    unit = TargetScale.of(examples).spread if options.task == "regress" else 1.0
    sizes = job.comm.sum(np.bincount(examples.strata, minlength=len(examples.classes or "1")))
    weights = options.class_weight, options.positive_weight, options.negative_weight
    lattice = Lattice(
        unit if options.hyper_param < 0 else None,
        decided.gamma if options.gamma < 0 and "gamma" not in options.unused_by_kernel() else None,
        bool(sizes.max() > UNEVEN * sizes.min()) and weights == (None, 1, 1),
    )
    low_rank = may_skip_refinement(options, int(np.sort(sizes)[-2:].sum()), features.count)
    rows, held = splits.sizes(splits.count - 1)  # of periods, the last has the most rows

    def scoring(batches: list[list[search.Trial]], size: int) -> list[list[Figures]]:
        wanted = HELD_FOR_ALL if size == rows else HELD_FOR_SAMPLE
        folds = range(splits.count)[::-1][: math.ceil(wanted / held)]
        route = {"refine": "off"} if low_rank and size > LARGEST_EXACT_SAMPLE else {}
        tried = [[settle(route | trial) for trial in batch] for batch in batches]
        most, part = (size if size < rows else math.inf, MOST_HELD), checkpoint.part(next(steps))
        return score(job, part, splits, tried, folds, most, title=f"Trials on {size:,} rows")

    return climb(lattice, scoring, metric, rows)


def _scaling_of_trials(
    job: Job, examples: Examples, options: Options, gammas: Sequence[float]
) -> Settle:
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
