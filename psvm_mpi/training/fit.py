"""One training run: its seed and checkpoint, the fit, and the summary."""

import dataclasses
from typing import Any

from lowrank_io.job import Job
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import Frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.training.diagnosis import unfinished, useless
from psvm_mpi.training.training_set import TrainingSet


def begin(
    job: Job, examples: Examples, options: Options, **search: Any
) -> tuple[Options, Checkpoint]:
    """Fix the seed, and tie the checkpoint to this run. Collective."""
    options = dataclasses.replace(options, seed=job.checkpoint_file.choose_seed(options.seed))
    return options, Checkpoint.open(
        job.checkpoint_file, lambda: examples.identity(job, options) | search
    )


def train(
    job: Job,
    examples: Examples,
    options: Options,
    checkpoint: Checkpoint,
    validation: Frame | None = None,
) -> Model:
    """Fit one model, and complete its summary. Collective."""
    with job.stage("fit"):
        data = TrainingSet.of(job, examples, options)
        scored = {} if options.disable_training_metrics else {"training": (data.X, examples.y)}
        if validation is not None:
            scored["validation"] = data.held_out(job, validation)
        (model,) = data.fit(job, [options.hyper_param], checkpoint)
    model.remember(job.comm, data.X)
    model.summary["warnings"] = [*unfinished(model), *useless(job, data, model)]
    for warning in model.summary["warnings"]:
        job.progress.warn(warning)
    if scored:
        checkpoint.settle()
    for name, (X, y) in scored.items():
        with job.stage("score"):
            model.summary[f"{name}_metrics"] = model.metrics(job.comm, y, model.scores(job, X))
    usage = job.usage()
    usage["seconds"] = dict.fromkeys(("read", "icf", "ipm", "refine"), 0.0) | usage["seconds"]
    model.summary |= usage
    return model
