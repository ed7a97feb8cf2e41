"""The commands that train: train, update, cv and tune."""

from argparse import Namespace
from collections.abc import Container

from lowrank_io.app.describe import folds
from lowrank_io.app.handlers import planned_ranks, save_model
from lowrank_io.app.summary import Figures, Summary
from lowrank_io.job import Job
from lowrank_io.options import collect, parse_grid
from mf_mpi import describe, selection
from mf_mpi.cli.inputs import load, read
from mf_mpi.data.dataset import as_dataset
from mf_mpi.data.ratings import Ratings
from mf_mpi.model.model import Model
from mf_mpi.options import Options, RankingOptions, SplitOptions, resolve
from mf_mpi.training.choice import with_algorithm
from mf_mpi.training.dry_run import plan
from mf_mpi.training.fit import Trainer, seeded
from mf_mpi.training.update import update as fold_in


def train(job: Job, arguments: Namespace) -> Summary:
    options = seeded(job, collect(Options, arguments))
    ranks = planned_ranks(job.comm, arguments)
    if arguments.dry_run:
        return _dry_run(job, arguments, options, ranks)
    ratings, options = _training_data(job, arguments, options)
    held = arguments.validation_frame
    validation = held and read(job, arguments, ratings.reading, paths=held, events=options.implicit)
    with job.stage("fit"):
        data = as_dataset(job, ratings, options.blocks, options.implicit)
        del ratings
        model = Trainer(job, data, validation).train(job, options)
    model.summary |= job.usage()
    figures = _save(job, model, arguments)
    return Summary(
        figures, describe.model(figures, arguments.verbose, arguments.model, arguments.data)
    )


def update(job: Job, arguments: Namespace) -> Summary:
    model = load(job, arguments)
    ratings = read(job, arguments, model.reading, events=model.options.implicit)
    with job.stage("fit"):
        model = fold_in(job, model, ratings)
    figures = _save(job, model, arguments)
    return Summary(figures | figures["update"], describe.update(figures))


def cv(job: Job, arguments: Namespace) -> Summary:
    options, ranking = seeded(job, collect(Options, arguments)), collect(RankingOptions, arguments)
    ratings, options = _training_data(job, arguments, options)
    parts = _folds(job, arguments, ratings, options, options.implicit)
    del ratings
    figures = selection.cross_validate(job, parts, options, ranking)
    shown = figures | {"notes": describe.beside_popular(figures) + figures["notes"]}
    return Summary(
        figures | job.usage(), folds(shown, describe.FOLD_MEASURES, describe.verdict(figures))
    )


def tune(job: Job, arguments: Namespace) -> Summary:
    options, ranking = seeded(job, collect(Options, arguments)), collect(RankingOptions, arguments)
    grid = parse_grid(arguments.grid, Options)
    ratings, options = _training_data(job, arguments, options, grid)
    trials, metric = selection.plan_search(options, grid, arguments.metric, ratings.shape)
    parts = _folds(job, arguments, ratings, options, selection.all_implicit(options, trials))
    del ratings
    model = selection.tune(job, parts, options, trials, metric, ranking)
    model.summary |= job.usage()
    figures = _save(job, model, arguments)
    return Summary(figures | figures["tuning"], describe.model(figures, arguments.verbose))


def _training_data(
    job: Job, arguments: Namespace, options: Options, grid: Container[str] = ()
) -> tuple[Ratings, Options]:
    ratings = read(job, arguments, events=options.implicit)
    return ratings, options if "algorithm" in grid else with_algorithm(job, options, ratings)


def _folds(
    job: Job, arguments: Namespace, ratings: Ratings, options: Options, events: bool
) -> selection.Folds:
    split = collect(SplitOptions, arguments)
    return selection.make_folds(job, ratings, options, split, events, arguments.include_seen)


def _save(job: Job, model: Model, arguments: Namespace) -> Figures:
    path, factors_only = arguments.model, arguments.factors_only
    return save_model(job, path, model.summary, lambda: model.save(path, factors_only))


def _dry_run(job: Job, arguments: Namespace, options: Options, ranks: int) -> Summary:
    validated = bool(arguments.validation_frame)
    ratings, options = _training_data(job, arguments, options)
    options = resolve(options, validated, *ratings.shape)
    figures = plan(job, ratings, options, ranks, validated)
    if arguments.memory:
        figures["fits"] = figures["memory_mb"] * 2**20 <= job.memory
    return Summary(figures | {"options": options.applicable()}, describe.plan(figures))
