"""Reading what a command's arguments name."""

from argparse import Namespace
from typing import Any

from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.read_options import ReadOptions
from mf_mpi.data.ratings import Ratings, read_ratings
from mf_mpi.options import RatingColumns


def read(job: Job, arguments: Namespace, paths: Any = None, pairs_only: bool = False) -> Ratings:
    """Read `paths`, by default the command's data."""
    options, columns = collect(ReadOptions, arguments), collect(RatingColumns, arguments)
    return read_ratings(job, paths or arguments.data, options, columns, pairs_only)
