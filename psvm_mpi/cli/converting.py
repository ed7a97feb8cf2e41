"""The `convert` command."""

from argparse import Namespace

from lowrank_io.app.summary import Summary
from lowrank_io.job import Job
from lowrank_io.options import collect
from lowrank_io.read_options import ReadOptions
from lowrank_io.reading.files import read_frame
from lowrank_io.storage.convert import check_hdf5_name, write_frame
from psvm_mpi.data.labels import label_column, relabelled


def run(job: Job, arguments: Namespace) -> Summary:
    check_hdf5_name(arguments.output)
    y = arguments.y
    frame = read_frame(job, arguments.data, collect(ReadOptions, arguments), [y] if y else ())
    if y or frame.label_name:
        frame.label_name = label_column(frame, y)
        frame.columns[frame.label_name] = relabelled(frame, frame.label_name)
    write_frame(frame, arguments.output)
    rows, columns = frame.shape
    return Summary(
        {"rows": rows, "columns": columns, "label": frame.label_name},
        f"Wrote {rows:,} rows and {columns:,} columns to {arguments.output}.",
    )
