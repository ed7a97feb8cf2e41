"""The commands that read a saved model."""

from argparse import Namespace

from lowrank_io.app.handlers import output_format, write_rows
from lowrank_io.app.summary import Summary
from lowrank_io.arrays import Array, tiles
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.reading.text.file import TextFile
from lowrank_io.storage.output import ROWS_AT_ONCE
from mf_mpi import describe
from mf_mpi.cli.inputs import read
from mf_mpi.data.ids import as_ids
from mf_mpi.model import metrics, ranking
from mf_mpi.model.model import Model, load_summary
from mf_mpi.model.prediction import predict_rows
from mf_mpi.options import RankingOptions


def predict(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    model = Model.load(job.comm, arguments.saved_model, with_ratings=False)
    pairs = read(job, arguments, model.reading, pairs_only=True)
    estimates, known = predict_rows(job, model, pairs)
    blocks = (
        {
            "user": pairs.user_ids[pairs.user[rows]],
            "item": pairs.item_ids[pairs.item[rows]],
            "predict": estimates[rows],
            "known": known[rows],
        }
        for rows in tiles(max(1, len(pairs)), ROWS_AT_ONCE)
    )
    return write_rows(job.comm, arguments, blocks, len(pairs))


def evaluate(job: Job, arguments: Namespace) -> Summary:
    options, model = collect(RankingOptions, arguments), Model.load(job.comm, arguments.saved_model)
    test = read(job, arguments, model.reading)
    figures = metrics.evaluate(job, model, test, options)
    notes = test.notes + metrics.cautions(figures)
    return Summary(figures | {"notes": notes}, describe.evaluation(figures, notes))


def recommend(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    users = _users(job, arguments)
    model = Model.load(job.comm, arguments.saved_model)
    return _write_lists(job, arguments, ranking.recommend(job, model, users, arguments.top))


def similar(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    model = Model.load(job.comm, arguments.saved_model, with_ratings=False)
    items = as_ids(arguments.items) if arguments.items else None
    return _write_lists(job, arguments, ranking.similar(job, model, items, arguments.top))


def show(job: Job, arguments: Namespace) -> Summary:
    figures = load_summary(job.comm, arguments.saved_model)
    return Summary(figures, describe.model(figures, curve=arguments.verbose))


def _users(job: Job, arguments: Namespace) -> Array | None:
    """Return this rank's block of the users that were asked for; None is all users."""
    users, path = arguments.users, arguments.users_file
    if users and path:
        raise InputError("Give --users or --users-file, not both.")
    if path:
        text = job.comm.on_root(lambda: _text(path))
        users = [line.strip() for line in text.splitlines() if line.strip()]
    return None if users is None else as_ids(users)[job.comm.block(len(users))]


def _text(path: str) -> str:
    file = TextFile.inspect(path, None)
    return file.text(b"".join(file.lines(0, None)))


def _write_lists(job: Job, arguments: Namespace, lists: ranking.Lists) -> Summary | None:
    return write_rows(job.comm, arguments, lists.blocks(), int((lists.top.columns >= 0).sum()))
