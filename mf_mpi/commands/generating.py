"""The `generate` command."""

from argparse import Namespace

from lowrank_io.convert import check_hdf5_name
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.output import table_tree
from lowrank_io.store import write_tree
from lowrank_io.summary import Summary
from mf_mpi.generate import generate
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
