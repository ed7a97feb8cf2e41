"""The `convert` command."""

from argparse import Namespace
from contextlib import suppress

import numpy as np

from lowrank_io.app.summary import Summary
from lowrank_io.arrays import Array, narrowed
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.read_options import RatingColumns, ReadOptions
from lowrank_io.storage.convert import check_hdf5_name
from lowrank_io.storage.hdf5 import write_tree
from lowrank_io.storage.output import table_tree
from mf_mpi.data.ratings import read_ratings


def run(job: Job, arguments: Namespace) -> Summary:
    check_hdf5_name(arguments.output)
    options, wanted = collect(ReadOptions, arguments), collect(RatingColumns, arguments)
    ratings = read_ratings(job, arguments.data, options, wanted)
    columns = {
        "user": _storable(ratings.user_ids)[ratings.user],
        "item": _storable(ratings.item_ids)[ratings.item],
        "rating": ratings.value,
        "time": ratings.time,
    }
    present = {name: values for name, values in columns.items() if values is not None}
    write_tree(job.comm, arguments.output, table_tree(present))
    total, users, items = job.comm.sum(len(ratings)), len(ratings.user_ids), len(ratings.item_ids)
    wrote = f"Wrote {total:,} ratings of {users:,} users and {items:,} items to {arguments.output}."
    return Summary(
        {"ratings": total, "users": users, "items": items}, "\n".join([*ratings.notes, wrote])
    )


def _storable(ids: Array) -> Array:
    """Integers, which are read fastest, if they spell every id exactly; else UTF-8."""
    with suppress(ValueError, OverflowError):
        integers = ids.astype(np.int64)
        if np.array_equal(integers.astype(str), ids):
            return narrowed(integers)
    return np.strings.encode(ids, "utf-8")
