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
from mf_mpi.model import metrics, ranking, single
from mf_mpi.model.model import Model, load_summary
from mf_mpi.model.prediction import predict_rows
from mf_mpi.options import ListOption, ListOptions, RankingOptions

NUMBERS_AT_ONCE = 2**21  # that export turns into text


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
    test = read(job, arguments, model.reading, events=model.options.implicit)
    figures = metrics.evaluate(job, model, test, options)
    notes = test.notes_for(model.options.implicit) + metrics.cautions(figures)
    return Summary(figures | {"notes": notes}, describe.evaluation(figures, notes))


def recommend(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    options, basket = collect(ListOptions, arguments), arguments.basket
    if sum(map(bool, (arguments.users, arguments.users_file, basket))) > 1:
        raise InputError("Give only one of --users, --users-file and --basket.")
    users = _ids(job, arguments.users_file)
    users = as_ids(arguments.users) if arguments.users else users
    model = Model.load(job.comm, arguments.saved_model, with_ratings=not basket)
    items, exclude = _ids(job, arguments.items_file), _ids(job, arguments.exclude_file)
    request = ranking.Request(
        options.top, options.include_seen, ranking.allowed_items(model, items, exclude)
    )
    for name, ids in (("--items-file", items), ("--exclude-file", exclude), ("--basket", basket)):
        ranking.warn_of_strange_items(job, model, name, ids)
    if basket:
        lists = single.basket_lists(model, basket, request, options.explain, job.comm.rank == 0)
    else:
        own = None if users is None else users[job.comm.block(len(users))]
        lists = ranking.recommend(job, model, own, request, options.explain)
    return _write_lists(job, arguments, lists)


def similar(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    model = Model.load(job.comm, arguments.saved_model, with_ratings=False)
    length = collect(ListOption, arguments).top
    items = as_ids(arguments.items) if arguments.items else None
    return _write_lists(job, arguments, ranking.similar(job, model, items, length))


def export(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    model = Model.load(job.comm, arguments.saved_model, with_ratings=False)
    factors, part = model.factors, job.comm.block(len(model.items))
    if model.options.algorithm == "knn":
        raise InputError("A knn model has no factors to export. Train with --algorithm svd or als.")
    if model.terms and model.terms.links:
        job.progress.warn(
            "This model's lists also use links between items, which are not exported. For lists "
            "from the factors alone, train with --link-weight 0."
        )
    ids, bias, rows = model.items.texts[part], factors.item_bias[part], factors.item_factors[part]
    if arguments.side == "users":
        ids, bias, rows = (
            model.users.texts[model.own_users],
            factors.user_bias,
            factors.user_factors,
        )
    columns = {arguments.side.removesuffix("s"): ids, "bias": bias}
    columns |= {f"factor_{number}": column for number, column in enumerate(rows.T, 1)}
    blocks = (
        {name: column[some] for name, column in columns.items()}
        for some in tiles(max(1, len(ids)), 1 + NUMBERS_AT_ONCE // len(columns))
    )
    return write_rows(job.comm, arguments, blocks, len(ids))


def show(job: Job, arguments: Namespace) -> Summary:
    figures = load_summary(job.comm, arguments.saved_model)
    return Summary(figures, describe.model(figures, curve=arguments.verbose))


def _ids(job: Job, path: str | None) -> Array | None:
    """Give every rank the ids in a file, one a line."""
    if not path:
        return None
    text = job.comm.on_root(lambda: _text(path))
    return as_ids([line.strip() for line in text.splitlines() if line.strip()])


def _text(path: str) -> str:
    file = TextFile.inspect(path, None)
    return file.text(b"".join(file.lines(0, None)))


def _write_lists(job: Job, arguments: Namespace, lists: ranking.Lists) -> Summary | None:
    return write_rows(job.comm, arguments, lists.blocks(), int((lists.top.columns >= 0).sum()))
