"""Reads HDF5, Parquet and numpy files, each rank taking its own range of rows."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from lowrank_io.arrays import block
from lowrank_io.errors import InputError
from lowrank_io.job import Job
from lowrank_io.reading.paths import DataFile
from lowrank_io.reading.pieces import (
    REMEDY,
    common_names,
    inspect_all,
    join_columns,
    split_files,
    stack,
    with_partitions,
)
from lowrank_io.reading.stored import Stored
from lowrank_io.table.frame import Frame
from lowrank_io.table.from_python import Parts
from lowrank_io.table.source import Run, Source

SAMPLED_RUNS = 32


def read_binary(
    job: Job,
    files: Sequence[DataFile],
    opener: Callable[[str], AbstractContextManager[Stored]],
    source: Source,
) -> Frame:
    """Collective."""

    def inspect(file: DataFile) -> tuple[int, int, Parts, dict[str, Any]]:
        with opener(file.path) as stored:
            recorded = stored.attributes.get("reading", {})
            return stored.rows, stored.size, stored.read(slice(0, 0)), recorded

    comm = job.comm
    lengths, sizes, outlines, recorded = zip(*inspect_all(comm, inspect, files), strict=True)
    first = outlines[0]
    for file, outline in zip(files, outlines, strict=True):
        if outline.outline()[1:] != first.outline()[1:]:
            raise InputError(
                f"{files[0].path} and {file.path} do not have the same columns: X differs in its "
                f"form or width ({len(first.matrix_names):,} and {len(outline.matrix_names):,})."
            )
    if first.matrix is not None:
        files = [DataFile(file.path) for file in files]  # a matrix takes no columns from folders
    names = common_names(files, [list(outline.columns) for outline in outlines])
    share = min(1.0, source.sample_bytes / max(1, sum(sizes)))
    copies = 1 + (len(files) > 1)
    job.require_more(copies * share * sum(sizes) / comm.size, f"Reading {source.name}", REMEDY)
    runs = list(split_files(comm, lengths).items())
    if share < 1:
        runs = [(index, run) for index, rows in runs for run in _spread(rows, share, sum(lengths))]
        source.share = comm.sum(sum(len(run) for _, run in runs)) / sum(lengths)
    pieces, matrices = [], []
    with comm.agree_on_errors():
        for index, rows in runs:
            with opener(files[index].path) as stored:
                parts = stored.read(slice(rows.start, rows.stop))
            columns = list(parts.columns.values())
            pieces.append(with_partitions(files[index], names[index], columns, len(rows)))
            matrices.append(parts.matrix)
            source.runs.append(Run(files[index].path, "row", range(rows.start + 1, rows.stop + 1)))
    if not pieces:
        pieces = [with_partitions(files[0], names[0], list(first.columns.values()), 0)]
    whole = dataclasses.replace(first, columns=join_columns(names[0], pieces))
    if first.matrix is not None:
        dtype = np.result_type(*(outline.matrix.dtype for outline in outlines))
        whole.matrix = stack(matrices or [first.matrix]).astype(dtype, copy=False)
    source.inherit(recorded[0])
    return Frame.from_parts(comm, whole, source)


def _spread(rows: range, share: float, all_rows: int) -> list[range]:
    """Return that share of some rows, in runs from all over them: a file may be sorted."""
    count = math.ceil(SAMPLED_RUNS * len(rows) / all_rows)
    parts = (rows[block(len(rows), count, part)] for part in range(count))
    return [part[: math.ceil(share * len(part))] for part in parts]
