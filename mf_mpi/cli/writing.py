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
from mf_mpi.options import GenerateOptions

SHAPE = "{ratings:,} ratings of {users:,} users and {items:,} items"


def generate(job: Job, arguments: Namespace) -> Summary:
    shape = collect(GenerateOptions, arguments)
    write_tree(job.comm, arguments.output, table_tree(synthetic.generate(job, shape)))
    return written(arguments, vars(shape), SHAPE)


def convert(job: Job, arguments: Namespace) -> Summary:
    ratings = read(job, arguments)
    columns = {
        "user": _storable(ratings.user_ids)[ratings.user],
        "item": _storable(ratings.item_ids)[ratings.item],
        "rating": ratings.value,
        "time": ratings.time,
    }
    present = {name: values for name, values in columns.items() if values is not None}
    write_tree(job.comm, arguments.output, table_tree(present))
    ids = {"users": len(ratings.user_ids), "items": len(ratings.item_ids)}
    return written(arguments, {"ratings": job.comm.sum(len(ratings))} | ids, SHAPE, ratings.notes)


def _storable(ids: Array) -> Array:
    """Integers, which are read fastest, if they spell every id exactly; else UTF-8."""
    with suppress(ValueError, OverflowError):
        integers = ids.astype(np.int64)
        if np.array_equal(integers.astype(str), ids):
            return narrowed(integers)
    return np.strings.encode(ids, "utf-8")
