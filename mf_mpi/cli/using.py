"""The commands that read a saved model."""

from argparse import Namespace
from collections.abc import Iterable

from lowrank_io.app.handlers import output_format, write_rows
from lowrank_io.app.summary import Summary
from lowrank_io.arrays import tiles
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.reading.text.file import TextFile
from lowrank_io.storage.output import ROWS_AT_ONCE
from lowrank_io.table.texts import Texts
from mf_mpi import describe
from mf_mpi.cli.inputs import load, read
from mf_mpi.data.id_spelling import as_ids
from mf_mpi.data.ids import Ids
from mf_mpi.model import metrics, ranking, single
from mf_mpi.model.model import load_reading, load_summary
from mf_mpi.model.prediction import predict_rows
from mf_mpi.options import ListOption, ListOptions, RankingOptions

FEW_USERS = 2**18  # up to so many are named to every rank, which then reads no others
NUMBERS_AT_ONCE = 2**21  # that export turns into text


def predict(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    pairs = read(job, arguments, load_reading(job.comm, arguments.saved_model), pairs_only=True)
    model = load(job, arguments, False, _few(pairs.user_ids))
    estimates, known = predict_rows(job, model, pairs)
    users, user = pairs.user_ids.spelled(pairs.user)
    items, item = pairs.item_ids.spelled(pairs.item)
    blocks = (
        {
            "user": users[user[rows]],
            "item": items[item[rows]],
            "predict": estimates[rows],
            "known": known[rows],
        }
        for rows in tiles(max(1, len(pairs)), ROWS_AT_ONCE)
    )
    return write_rows(job, arguments, blocks)


def evaluate(job: Job, arguments: Namespace) -> Summary:
    options, model = collect(RankingOptions, arguments), load(job, arguments)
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
    model = load(job, arguments, not basket, as_ids([]) if basket else users)
    items, exclude = _ids(job, arguments.items_file), _ids(job, arguments.exclude_file)
    request = ranking.Request(
        options.top, options.include_seen, ranking.allowed_items(model, items, exclude)
    )
    for name, ids in (("--items-file", items), ("--exclude-file", exclude), ("--basket", basket)):
        ranking.warn_of_strange_items(job, model, name, ids)
    if basket:
        lists = single.basket_lists(model, basket, request, options.explain, job.comm.rank == 0)
        return write_rows(job, arguments, lists.blocks())
    return _write_lists(
        job, arguments, ranking.recommend_in_batches(job, model, users, request, options.explain)
    )


def similar(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    model = load(job, arguments, False, only=as_ids([]))
    length = collect(ListOption, arguments).top
    items = as_ids(arguments.items) if arguments.items else None
    return _write_lists(job, arguments, ranking.similar_in_batches(job, model, items, length))


def export(job: Job, arguments: Namespace) -> Summary | None:
    output_format(arguments)
    only = None if arguments.side == "users" else as_ids([])
    model = load(job, arguments, False, only)
    if model.options.algorithm == "knn":
        raise InputError("A knn model has no factors to export. Train with --algorithm svd or als.")
    if model.terms and model.terms.links:
        job.progress.warn(
            "This model's lists also use links between items, which are not exported. For lists "
            "from the factors alone, train with --link-weight 0."
        )
    factors = model.factors.transposed() if arguments.side == "users" else model.factors
    ids = (model.users if arguments.side == "users" else model.items).own.array()
    bias, rows = factors.item_bias, factors.item_factors
    columns = {arguments.side.removesuffix("s"): ids, "bias": bias}
    columns |= {f"factor_{number}": column for number, column in enumerate(rows.T, 1)}
    blocks = (
        {name: column[some] for name, column in columns.items()}
        for some in tiles(max(1, len(ids)), 1 + NUMBERS_AT_ONCE // len(columns))
    )
    return write_rows(job, arguments, blocks)


def show(job: Job, arguments: Namespace) -> Summary:
    figures = load_summary(job.comm, arguments.saved_model)
    return Summary(figures, describe.model(figures, arguments.verbose, arguments.saved_model))


def _few(ids: Ids) -> Texts | None:
    return ids.gathered().own if len(ids) <= FEW_USERS else None


def _ids(job: Job, path: str | None) -> Texts | None:
    """Give every rank the ids in a file, one a line."""
    if not path:
        return None
    text = job.comm.on_root(lambda: _text(path))
    return as_ids([line.strip() for line in text.splitlines() if line.strip()])


def _text(path: str) -> str:
    file = TextFile.inspect(path, None)
    return file.text(b"".join(file.lines(0, None)))


def _write_lists(
    job: Job, arguments: Namespace, batches: Iterable[ranking.Lists]
) -> Summary | None:
    return write_rows(job, arguments, (block for lists in batches for block in lists.blocks()))
