"""The commands that write data: generate and convert."""

from argparse import Namespace
from contextlib import suppress

import numpy as np

from lowrank_io.app.handlers import written
from lowrank_io.app.summary import Summary
from lowrank_io.arrays import Array, narrowed
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.storage.hdf5 import write_tree
from lowrank_io.storage.output import table_tree
from mf_mpi.cli.inputs import read
from mf_mpi.data import synthetic
from mf_mpi.data.ids import Ids
from mf_mpi.options import GenerateOptions

SHAPE = "{ratings:,} ratings of {users:,} users and {items:,} items"


def generate(job: Job, arguments: Namespace) -> Summary:
    shape = collect(GenerateOptions, arguments)
    write_tree(job.comm, arguments.output, table_tree(synthetic.generate(job, shape)))
    return written(arguments, vars(shape), SHAPE)


def convert(job: Job, arguments: Namespace) -> Summary:
    ratings = read(job, arguments)
    ids = ratings.user_ids, ratings.item_ids
    width = sum(job.comm.max(int(each.own.lengths.max(initial=0))) for each in ids)
    distinct = min(len(ratings), sum(map(len, ids)))
    job.require_more(
        (width + 8) * (len(ratings) + 8 * distinct), "Converting", "Run on more nodes."
    )
    columns = {
        "user": _storable(ratings.user_ids, ratings.user),
        "item": _storable(ratings.item_ids, ratings.item),
        "rating": ratings.value,
        "time": ratings.time,
    }
    present = {name: values for name, values in columns.items() if values is not None}
    write_tree(job.comm, arguments.output, table_tree(present))
    shape = {"users": len(ratings.user_ids), "items": len(ratings.item_ids)}
    return written(arguments, {"ratings": job.comm.sum(len(ratings))} | shape, SHAPE, ratings.notes)


def _storable(ids: Ids, codes: Array) -> Array:
    """Integers, which are read fastest, if they spell every id exactly; else UTF-8. Collective."""
    (texts, places), integers = ids.spelled(codes), np.empty(0, int)
    with suppress(ValueError, OverflowError):
        integers = narrowed(texts.astype(np.int64))
    if ids.comm.any(not np.array_equal(integers.astype(str), texts)):
        return np.strings.encode(texts.astype(str), "utf-8")[places]
    return integers.astype(f"i{ids.comm.max(integers.itemsize)}")[places]
