"""Reading what a command's arguments name."""

from argparse import Namespace
from typing import Any

from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.shared_options import ReadOptions
from lowrank_io.table.texts import Texts
from mf_mpi.data.rating_columns import Reading
from mf_mpi.data.ratings import Ratings, read_ratings
from mf_mpi.model.model import Model, loaded_bytes
from mf_mpi.options import RatingColumns


def read(
    job: Job, arguments: Namespace, earlier: Reading | None = None, *, paths: Any = None,
    pairs_only: bool = False, events: bool = False,
) -> Ratings:  # fmt: skip
    """Read `paths`, by default the command's data. `earlier` is how the training data was read."""
    options, columns = collect(ReadOptions, arguments), collect(RatingColumns, arguments)
    if paths:  # the options describe the training data, and carry over as they would from a model
        options, columns = ReadOptions(), RatingColumns()
    return read_ratings(job, paths or arguments.data, options, columns, pairs_only, earlier, events)


def load(
    job: Job, arguments: Namespace, with_ratings: bool = True, only: Texts | None = None
) -> Model:
    """Read the command's model, if it fits; see `Model.load`."""
    path = arguments.saved_model
    need = loaded_bytes(job.comm, path, with_ratings, only)
    job.require_more(need, f"Reading {path}", "Run on more nodes.")
    return Model.load(job.comm, path, with_ratings, only)
