"""The commands that train: train, tune and cv."""

import math
from argparse import Namespace

from lowrank_io.app.describe import folds
from lowrank_io.app.handlers import planned_ranks, save_model
from lowrank_io.app.summary import Summary
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.options import collect, parse_grid, refuse_unused
from lowrank_io.reading.files import read_frame
from lowrank_io.reading.paths import Paths
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.frame import Frame
from psvm_mpi import describe
from psvm_mpi.data.examples import Examples
from psvm_mpi.model.model import Model
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection import tuning
from psvm_mpi.selection.trials import cross_validate
from psvm_mpi.training import fit
from psvm_mpi.training.dry_run import SAMPLE_BYTES, forecast


def train(job: Job, arguments: Namespace) -> Summary:
    ranks = planned_ranks(job.comm, arguments)
    examples, options = _inputs(job, arguments)
    if arguments.dry_run:
        plan = forecast(job, examples, options, ranks)
        return Summary(plan, describe.forecast(plan))
    validation = arguments.validation_frame and read(job, arguments, arguments.validation_frame)
    model = fit.train(job, examples, *fit.begin(job, examples, options), validation)
    return _saved(job, arguments, model)


def tune(job: Job, arguments: Namespace) -> Summary:
    grid = parse_grid(arguments.grid, Options)
    if unused := collect(Options, arguments).unused_by_task() & grid.keys():
        raise InputError(f"--grid {min(unused)} does not apply to --task {arguments.task}.")
    inputs = _inputs(job, arguments, one_kernel="kernel_type" not in grid)
    validation = arguments.validation_frame and read(job, arguments, arguments.validation_frame)
    model = tuning.tune(
        job, *inputs, grid, arguments.metric, collect(FoldOptions, arguments), validation
    )
    return _saved(job, arguments, model)


def cv(job: Job, arguments: Namespace) -> Summary:
    figures = cross_validate(job, *_inputs(job, arguments), collect(FoldOptions, arguments))
    return Summary(
        figures | job.usage(), folds(figures, describe.SCORES, describe.verdict(figures))
    )


def read(job: Job, arguments: Namespace, paths: Paths) -> Frame:
    sample = SAMPLE_BYTES if getattr(arguments, "dry_run", False) else math.inf
    names = [arguments.y] if arguments.y else []
    return read_frame(job, paths, collect(ReadOptions, arguments), names, sample_bytes=sample)


def _inputs(job: Job, arguments: Namespace, one_kernel: bool = True) -> tuple[Examples, Options]:
    options = collect(Options, arguments)
    refuse_unused(options, options.unused_by_task(), f"--task {options.task}")
    if one_kernel:  # estimators allow these, since scikit-learn's searches cross all parameters
        refuse_unused(options, options.unused_by_kernel(), f"the {options.kernel_type} kernel")
    examples = Examples.of(job, read(job, arguments, arguments.data), arguments.y, options)
    examples.refuse_amounts(options)  # whoever picks an estimator has named the task
    return examples, options


def _saved(job: Job, arguments: Namespace, model: Model) -> Summary:
    path = arguments.model
    figures = save_model(job, path, model.summary, lambda: model.save(job.comm, path))
    return Summary(figures, describe.model(figures, arguments.verbose, path, arguments.data))
