"""The commands that write data: generate and convert."""

from argparse import Namespace

from lowrank_io.app.handlers import written
from lowrank_io.app.summary import Summary
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.storage.convert import write_frame
from lowrank_io.storage.hdf5 import Shard, write_tree
from psvm_mpi.cli.fitting import read
from psvm_mpi.data.labels import label_column
from psvm_mpi.data.synthetic import clusters

BYTES_PER_CELL = 12


def generate(job: Job, arguments: Namespace) -> Summary:
    first, count = arguments.first_row, arguments.rows
    rows = range(first, first + count)[job.comm.block(count)]
    job.require_memory(4 * len(rows) * arguments.features, "Generating", "Run on more nodes.")
    X, y = clusters(rows, arguments.features, arguments.seed)
    write_tree(job.comm, arguments.output, {"X": Shard(X), "y": Shard(y)})
    figures = {name: getattr(arguments, name) for name in ("rows", "features", "seed")}
    return written(arguments, figures, "{rows:,} rows of {features:,} features")


def convert(job: Job, arguments: Namespace) -> Summary:
    frame = read(job, arguments, arguments.data)
    if arguments.y or frame.label_name:
        frame.label_name = label_column(frame, arguments.y)
        frame.columns[frame.label_name] = frame.relabelled(frame.label_name)
    elif frame.source.relabel:
        raise InputError("--relabel needs the label column. Name it with --y.")
    cells = 0 if frame.matrix is not None else len(frame) * len(frame.columns)
    job.require_more(BYTES_PER_CELL * cells, "Converting", "Run on more nodes.")
    write_frame(frame, arguments.output)
    figures = {"rows": frame.nrows, "columns": frame.shape[1], "label": frame.label_name}
    return written(arguments, figures, "{rows:,} rows of {columns:,} columns")
