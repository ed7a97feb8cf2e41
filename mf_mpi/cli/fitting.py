"""The commands that train: train, update, cv and tune."""

import time
from argparse import Namespace
from typing import Any

from lowrank_io.app.handlers import planned_ranks
from lowrank_io.app.summary import Summary
from lowrank_io.job import Job
from lowrank_io.options import collect, parse_grid
from mf_mpi import describe, selection
from mf_mpi.cli.inputs import read
from mf_mpi.data.dataset import as_dataset
from mf_mpi.model.model import Model, load
from mf_mpi.options import Options, RankingOptions, SplitOptions, resolve
from mf_mpi.training.dry_run import plan
from mf_mpi.training.fit import Trainer, seeded
from mf_mpi.training.update import update as fold_in


def train(job: Job, arguments: Namespace) -> Summary:
    started, options = time.perf_counter(), seeded(job, collect(Options, arguments))
    ranks = planned_ranks(job.comm, arguments)
    if arguments.dry_run:
        return _dry_run(job, arguments, options, ranks)
    ratings = read(job, arguments)
    validation = (
        read(job, arguments, arguments.validation_frame) if arguments.validation_frame else None
    )
    with job.stage("fit"):
        data = as_dataset(job, ratings, options.blocks)
        del ratings
        model = Trainer(job, data, validation).train(job, options)
    model.summary |= job.usage()
    figures = _save(job, model, arguments, started)
    return Summary(figures, describe.model(figures))


def update(job: Job, arguments: Namespace) -> Summary:
    started, model = time.perf_counter(), load(job.comm, arguments.saved_model)
    ratings = read(job, arguments)
    with job.stage("fit"):
        model = fold_in(job, model, ratings)
    figures = _save(job, model, arguments, started)
    return Summary(figures | figures["update"], describe.update(figures))


def cv(job: Job, arguments: Namespace) -> Summary:
    options = seeded(job, collect(Options, arguments))
    folds = selection.make_folds(
        job, read(job, arguments), options, collect(SplitOptions, arguments)
    )
    figures = selection.cross_validate(job, folds, options, collect(RankingOptions, arguments))
    return Summary(figures | job.usage(), describe.folds(figures))


def tune(job: Job, arguments: Namespace) -> Summary:
    started, options = time.perf_counter(), seeded(job, collect(Options, arguments))
    search = selection.plan_search(options, parse_grid(arguments.grid, Options), arguments.metric)
    folds = selection.make_folds(
        job, read(job, arguments), options, collect(SplitOptions, arguments)
    )
    with job.stage("fit"):
        model = selection.tune(job, folds, options, search, collect(RankingOptions, arguments))
    model.summary |= job.usage()
    figures = _save(job, model, arguments, started)
    return Summary(figures | figures["tuning"], describe.model(figures))


def _save(job: Job, model: Model, arguments: Namespace, started: float) -> dict[str, Any]:
    """Write the model, and return its summary with what this run has cost."""
    with job.stage("write"):
        model.save(arguments.model, arguments.factors_only)
    figures = model.summary | job.usage() | {"model": arguments.model}
    figures["seconds"]["total"] = time.perf_counter() - started
    return figures


def _dry_run(job: Job, arguments: Namespace, options: Options, ranks: int) -> Summary:
    validated = bool(arguments.validation_frame)
    options = resolve(options, validated)
    figures = plan(job, read(job, arguments, pairs_only=True), options, ranks, validated)
    if arguments.memory:
        figures["fits"] = figures["memory_mb"] * 2**20 <= job.memory
    return Summary(figures | {"options": options.applicable()}, describe.plan(figures))
