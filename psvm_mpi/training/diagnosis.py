"""What a user must hear about a trained model: that it is unfinished, or useless."""

import numpy as np

from lowrank_io.job import Job
from lowrank_io.runtime.keyed_random import uniform
from psvm_mpi.model.model import Model
from psvm_mpi.training.training_set import TrainingSet

# The first sample clears nearly every model; only a suspect one is scored on the second.
SAMPLE_ROWS, SAMPLE_STREAM = (32, 2048), 6


def unfinished(model: Model) -> list[str]:
    """Local."""
    if model.summary["converged"]:
        return []
    refined = "refinement" in model.summary
    remedy = "Use --standardize on, or lower -C" if refined else "Raise --max-iterations"
    return [f"The solver stopped before it reached its tolerance. {remedy}."]


def useless(job: Job, data: TrainingSet, model: Model) -> list[str]:
    """Collective."""
    if data.target.constant:
        return [f"Column {model.label!r} holds one value, so the model always predicts it."]
    if not model.summary["svs_count"]:
        remedy = "Lower --sv-threshold"
        if model.task == "regress":
            remedy = (
                f"Lower --epsilon, or leave it out: the target's spread is {data.target.spread:g}"
            )
        return [f"The model has no support vectors, so it predicts one value. {remedy}."]
    if model.classes and (only := _only_class(job, data, model)) is not None:
        return [
            f"The model predicts {model.classes.texts[only]!r} for every training row that was "
            "tried. Raise -C, give --class-weight balanced, or run tune."
        ]
    return []


def _only_class(job: Job, data: TrainingSet, model: Model) -> int | None:
    """Score about as many rows of each class, since a rare one is the likeliest to be lost."""
    codes = data.examples.y
    sizes = job.comm.sum(np.bincount(codes, minlength=len(model.classes or ())))
    draws = uniform(data.examples.frame.first + np.arange(len(codes)), 0, SAMPLE_STREAM)
    for rows in SAMPLE_ROWS:
        sample = np.flatnonzero(draws * sizes[codes] < rows / len(sizes))
        predicted = model.codes(model.scores(job, data.X[sample]))
        counts = job.comm.sum(np.bincount(predicted, minlength=len(sizes)))
        if np.count_nonzero(counts) > 1:
            return None
    return int(counts.argmax())
