"""The one way in for files: any format, any number of them, as a frame spread over the ranks."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowrank_io.errors import InputError, did_you_mean
from lowrank_io.job import Job, start_job
from lowrank_io.options import collect
from lowrank_io.reading import stored
from lowrank_io.reading.binary import read_binary
from lowrank_io.reading.formats import check_options, find_format
from lowrank_io.reading.paths import Paths, as_list, expand
from lowrank_io.reading.pieces import inspect_all
from lowrank_io.reading.text.matrix_market import read_matrix_market
from lowrank_io.reading.text.reader import read_text
from lowrank_io.runtime.comm import as_comm
from lowrank_io.runtime.failure import abort_on_failure
from lowrank_io.shared_options import ReadOptions
from lowrank_io.storage.atomic import keep_private
from lowrank_io.table.frame import Frame
from lowrank_io.table.source import Recorded, Source

OPENERS = {
    "HDF5": stored.open_hdf5,
    "Parquet": stored.open_parquet,
    "npy": stored.open_npy,
    "npz": stored.open_npz,
}


def import_file(path: Paths, comm: Any = None, **read_options: Any) -> Frame:
    """Read files, folders or globs; the keywords are those of `ReadOptions`. Collective."""
    known = [field.name for field in dataclasses.fields(ReadOptions)]
    for name in read_options.keys() - known:
        raise InputError(f"import_file has no option {name!r}.{did_you_mean(name, known)}")
    options, comm = collect(ReadOptions, ReadOptions(**read_options)), as_comm(comm)
    with abort_on_failure(comm), start_job(comm) as job:
        check_options(comm, options, [path])
        return read_frame(job, path, options)


def read_frame(
    job: Job,
    paths: Paths,
    options: ReadOptions,
    names: Sequence[str] = (),
    recorded: Recorded | None = None,
    sample_bytes: float = math.inf,
) -> Frame:
    """Read one data set. The row that holds `names` is a text file's header. Collective.

    `recorded` is a model's `Source.recorded`: the files are then read as its data was.
    Of rows that would take more than `sample_bytes`, evenly spread runs are read; the frame's
    `source.share` says how many.
    """
    comm, typed = job.comm, as_list(paths)
    files = comm.on_root(lambda: expand(typed))
    form = (recorded or {}).get("form", {})
    as_table = bool(options.sep or options.skip_rows or form.get("skip_rows"))
    formats = inspect_all(comm, lambda file: find_format(file.path, as_table), files)
    if comm.rank == 0:
        keep_private(file.path for file in files)
    for file, found in zip(files, formats, strict=True):
        if found != formats[0]:
            raise InputError(
                f"{files[0].path} is {formats[0]} and {file.path} is {found}. The files of one "
                "data set must be of one format."
            )
    source = _source(typed, options)
    source.sample_bytes = sample_bytes
    with job.stage("read", f"Reading {source.name}") as advance:
        if formats[0] == "text":
            frame = read_text(job, files, options, names, source, advance, recorded or {})
        elif formats[0] == "MatrixMarket":
            frame = read_matrix_market(job, files, source, advance)
        else:
            frame = read_binary(job, files, OPENERS[formats[0]], source)
    frame.source.recall(recorded or {})
    return frame


def _source(paths: list[str], options: ReadOptions) -> Source:
    missing: Any = () if options.na_values is None else options.na_values
    relabel: Any = options.relabel or ()
    return Source(
        paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""),
        na_values=[str(v).strip() for v in ([missing] if np.isscalar(missing) else missing)],
        relabel={str(old).strip(): str(new).strip() for old, new in dict(relabel).items()},
        marks=options.decimal or ".",
        decimal=options.decimal,
        first_index=options.first_index,
        date_format=options.date_format,
    )
