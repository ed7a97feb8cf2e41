"""The `generate` command."""

from argparse import Namespace

from lowrank_io.app.summary import Summary
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.storage.convert import check_hdf5_name
from lowrank_io.storage.hdf5 import write_tree
from lowrank_io.storage.output import table_tree
from mf_mpi.data.synthetic import generate
from mf_mpi.options import GenerateOptions


def run(job: Job, arguments: Namespace) -> Summary:
    check_hdf5_name(arguments.output)
    shape = collect(GenerateOptions, arguments)
    write_tree(job.comm, arguments.output, table_tree(generate(job, shape)))
    return Summary(
        vars(shape),
        f"Wrote {shape.ratings:,} ratings of {shape.users:,} users and {shape.items:,} items to "
        f"{arguments.output}.",
    )
