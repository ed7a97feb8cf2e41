"""The commands that train: train, tune and cv."""

import time
from argparse import Namespace
from collections.abc import Callable

from lowrank_io.app.handlers import planned_ranks
from lowrank_io.app.summary import Summary
from lowrank_io.job import Job
from lowrank_io.options import collect, parse_grid
from lowrank_io.read_options import ReadOptions
from lowrank_io.reading.files import read_frame
from lowrank_io.reading.paths import Paths
from lowrank_io.table.frame import Frame
from psvm_mpi import describe, selection
from psvm_mpi.data.examples import Examples
from psvm_mpi.model.model import Model
from psvm_mpi.options import Options
from psvm_mpi.training import fit
from psvm_mpi.training.dry_run import forecast


def train(job: Job, arguments: Namespace) -> Summary:
    ranks = planned_ranks(job.comm, arguments)
    if arguments.dry_run:
        options = collect(Options, arguments)
        plan = forecast(job, _examples(job, arguments, options), options, ranks)
        return Summary(plan, describe.forecast(plan))

    def fitted(examples: Examples, options: Options, validation: Frame | None) -> Model:
        return fit.train(job, examples, *fit.begin(job, examples, options), validation)

    return _fit_and_save(job, arguments, fitted)


def tune(job: Job, arguments: Namespace) -> Summary:
    grid = parse_grid(arguments.grid, Options)

    def fitted(examples: Examples, options: Options, validation: Frame | None) -> Model:
        metric, folds = arguments.metric, arguments.folds
        return selection.tune(job, examples, options, grid, metric, folds, validation)

    return _fit_and_save(job, arguments, fitted)


def cv(job: Job, arguments: Namespace) -> Summary:
    options = collect(Options, arguments)
    examples = _examples(job, arguments, options)
    figures = selection.cross_validate(job, examples, options, arguments.folds)
    return Summary(figures, describe.folds(figures))


def _read(job: Job, arguments: Namespace, paths: Paths) -> Frame:
    names = [arguments.y] if arguments.y else []
    return read_frame(job, paths, collect(ReadOptions, arguments), names)


def _examples(job: Job, arguments: Namespace, options: Options) -> Examples:
    return Examples.of(job, _read(job, arguments, arguments.data), arguments.y, options)


def _fit_and_save(
    job: Job, arguments: Namespace, fit: Callable[[Examples, Options, Frame | None], Model]
) -> Summary:
    start, options = time.perf_counter(), collect(Options, arguments)
    examples = _examples(job, arguments, options)
    validation = arguments.validation_frame and _read(job, arguments, arguments.validation_frame)
    model = fit(examples, options, validation)
    seconds = model.summary["seconds"]
    seconds["total"] = job.comm.max(time.perf_counter() - start)
    model.save(job.comm, arguments.model)
    seconds["total"] = time.perf_counter() - start  # the file's figure cannot include its writing
    return Summary(model.summary, describe.model(model.summary))
