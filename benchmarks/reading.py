"""Reading, per core: beside scikit-learn's LIBSVM loader and pandas, and at ten times the size."""

import os
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Comparison, Settings, Trial, timed
from lowrank_io.job import start_job
from lowrank_io.reading.files import import_file
from lowrank_io.runtime.comm import world
from lowrank_io.runtime.memory import peak_bytes
from lowrank_io.shared_options import ReadOptions
from mf_mpi.data.ratings import read_ratings

WARM_UP_ROWS = 1000


def write_libsvm(path: Path, rows: int, rng: np.random.Generator, digits: int) -> None:
    """Repeats a batch of lines: no reader gains from that."""
    lines = [
        f"{rng.choice([-1, 1]):+d} "
        + " ".join(
            f"{index}:{rng.normal():.{digits}g}"
            for index in np.sort(rng.choice(5000, rng.integers(10, 50), replace=False)) + 1
        )
        for _ in range(WARM_UP_ROWS)
    ]
    with path.open("w") as file:
        file.writelines(["\n".join(lines) + "\n"] * (rows // len(lines)))


def write_ratings(path: Path, rows: int, rng: np.random.Generator, style: str) -> None:
    import polars as pl

    table = pl.DataFrame(
        {
            "user": rng.integers(1, rows // 50, rows),
            "item": (20_000 * rng.random(rows) ** 3).astype(int),
            "rating": rng.integers(1, 6, rows),
        }
    )
    if style == "half stars and times":
        time = pl.Series(rng.integers(10**9, 17 * 10**8, rows))
        table = table.with_columns(pl.col("rating") - 0.5, timestamp=time)
    if style == "text ids":
        table = table.with_columns(pl.format("U{}", "user"), pl.format("B00{}X", "item"))
    table.write_csv(path)


def ours_libsvm(path: Path) -> int:
    return import_file(path).nrows


def ours_ratings(path: Path) -> int:
    with start_job(world()) as job:
        return job.comm.sum(len(read_ratings(job, path, ReadOptions())))


def sklearn_libsvm(path: Path) -> int:
    from sklearn.datasets import load_svmlight_file

    return len(load_svmlight_file(str(path))[1])


def pandas_ratings(path: Path) -> int:
    import pandas as pd

    return len(pd.read_csv(path))


def input_file(scratch: str, form: int | str, rows: int, seed: int) -> Path:
    """Write the file once, in a process of its own, whose memory is then not counted."""
    path = Path(scratch, f"{form}-{rows}.txt")
    if not path.exists():
        write = write_libsvm if isinstance(form, int) else write_ratings
        writer = get_context("spawn").Process(
            target=write, args=(path, rows, np.random.default_rng(seed), form)
        )
        writer.start()
        writer.join()
    return path


def trial(reader: str, scratch: str, form: int | str, rows: int, seed: int) -> dict[str, Any]:
    """A small file goes first, so that imports and compiled code are loaded on both sides."""
    if hasattr(os, "sched_setaffinity"):  # pandas would start a thread for each core
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    read = globals()[reader]
    small, path = (input_file(scratch, form, n, seed) for n in (WARM_UP_ROWS, rows))
    read(small)
    before = peak_bytes()
    seconds, found = timed(lambda: read(path))
    return {"seconds": seconds, "rows": found, "MB": (peak_bytes() - before) // 2**20}


def comparisons(settings: Settings) -> Iterator[Comparison]:
    def compare(work: str, title: str, form: int | str, rows: int) -> Comparison:
        shared = {"scratch": str(settings.scratch), "form": form, "rows": rows}
        libsvm = isinstance(form, int)
        ours, peer = (
            Trial(
                system, trial, shared | {"reader": read.__name__, "seed": settings.seed}, threads=1
            )
            for system, read in (
                ("lowrank-mpi", ours_libsvm if libsvm else ours_ratings),
                ("scikit-learn", sklearn_libsvm) if libsvm else ("pandas", pandas_ratings),
            )
        )
        return Comparison(work, f"{rows:,} {title}", ours, [peer])

    for rows in (30_000, 300_000):
        yield compare("Read LIBSVM", "rows, 6 digits", 6, rows)
    yield compare("Read LIBSVM", "rows, 17 digits", 17, 100_000)
    for rows in (1_000_000, 10_000_000):
        yield compare("Read ratings", "integers", "integers", rows)
    for style in ("half stars and times", "text ids"):
        yield compare("Read ratings", f"with {style}", style, 10**7 if settings.full else 3 * 10**6)
