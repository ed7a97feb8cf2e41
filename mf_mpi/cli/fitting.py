"""The commands that train: train, update, cv and tune."""

from argparse import Namespace

from lowrank_io.app.describe import folds
from lowrank_io.app.handlers import planned_ranks, save_model
from lowrank_io.app.summary import Figures, Summary
from lowrank_io.job import Job
from lowrank_io.options import collect, parse_grid
from mf_mpi import describe, selection
from mf_mpi.cli.inputs import read
from mf_mpi.data.dataset import as_dataset
from mf_mpi.model.model import Model
from mf_mpi.options import Options, RankingOptions, SplitOptions, resolve
from mf_mpi.training.dry_run import plan
from mf_mpi.training.fit import Trainer, seeded
from mf_mpi.training.update import update as fold_in


def train(job: Job, arguments: Namespace) -> Summary:
    options = seeded(job, collect(Options, arguments))
    ranks = planned_ranks(job.comm, arguments)
    if arguments.dry_run:
        return _dry_run(job, arguments, options, ranks)
    ratings = read(job, arguments)
    held = arguments.validation_frame
    validation = held and read(job, arguments, ratings.reading, paths=held)
    with job.stage("fit"):
        data = as_dataset(job, ratings, options.blocks)
        del ratings
        model = Trainer(job, data, validation).train(job, options)
    model.summary |= job.usage()
    figures = _save(job, model, arguments)
    return Summary(figures, describe.model(figures))


def update(job: Job, arguments: Namespace) -> Summary:
    model = Model.load(job.comm, arguments.saved_model)
    ratings = read(job, arguments, model.reading)
    with job.stage("fit"):
        model = fold_in(job, model, ratings)
    figures = _save(job, model, arguments)
    return Summary(figures | figures["update"], describe.update(figures))


def cv(job: Job, arguments: Namespace) -> Summary:
    options, ranking = seeded(job, collect(Options, arguments)), collect(RankingOptions, arguments)
    figures = selection.cross_validate(job, _folds(job, arguments, options), options, ranking)
    return Summary(figures | job.usage(), folds(figures, describe.FOLD_MEASURES))


def tune(job: Job, arguments: Namespace) -> Summary:
    options, ranking = seeded(job, collect(Options, arguments)), collect(RankingOptions, arguments)
    search = selection.plan_search(options, parse_grid(arguments.grid, Options), arguments.metric)
    model = selection.tune(job, _folds(job, arguments, options), options, *search, ranking)
    model.summary |= job.usage()
    figures = _save(job, model, arguments)
    return Summary(figures | figures["tuning"], describe.model(figures))


def _folds(job: Job, arguments: Namespace, options: Options) -> selection.Folds:
    split = collect(SplitOptions, arguments)
    return selection.make_folds(job, read(job, arguments), options, split)


def _save(job: Job, model: Model, arguments: Namespace) -> Figures:
    path, factors_only = arguments.model, arguments.factors_only
    return save_model(job, path, model.summary, lambda: model.save(path, factors_only))


def _dry_run(job: Job, arguments: Namespace, options: Options, ranks: int) -> Summary:
    validated = bool(arguments.validation_frame)
    options = resolve(options, validated)
    figures = plan(job, read(job, arguments, pairs_only=True), options, ranks, validated)
    if arguments.memory:
        figures["fits"] = figures["memory_mb"] * 2**20 <= job.memory
    return Summary(figures | {"options": options.applicable()}, describe.plan(figures))
