"""The ratings that the factorization benchmarks use, split and written once for all systems."""

import fcntl
import os
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lowrank_io.arrays import Array
from lowrank_io.job import start_job
from lowrank_io.runtime.comm import Comm
from lowrank_io.shared_options import ReadOptions
from mf_mpi.data.ratings import read_ratings
from mf_mpi.data.synthetic import generate
from mf_mpi.options import GenerateOptions

PUBLIC = {
    "ml-100k": "ml-100k.data",
    "ml-1m": "ml-1m.txt.gz",
    "ml-latest-small": "ml-latest-small.csv",
    "movietweetings": "movietweetings.dat",
    "lastfm": "lastfm.dat",
}
PARTS = 10


@dataclass
class Rows:
    pairs: Array
    ratings: Array


@dataclass
class Data:
    """A public set by its name, or generated ratings of some shape. Fields are JSON values."""

    name: str
    scratch: str
    shape: dict[str, int] | None = None

    def cached(self, suffix: str, write: Callable[[Path], Any]) -> Path:
        """Return a file that is made on first use, by one process."""
        path = Path(self.scratch, "".join(filter(str.isalnum, self.name)) + suffix)
        with open(f"{path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write(path)
        return path

    def splits(self, folds: int = 1) -> Iterator[tuple[Rows, Rows]]:
        """Yield training and test rows: one 90/10 split, or so many folds."""
        stored = np.load(self.cached(".npz", self._write))
        pairs, ratings = stored["pairs"], stored["ratings"]
        for fold in range(folds):
            tested = np.arange(len(pairs)) % (folds if folds > 1 else PARTS) == fold
            yield Rows(pairs[~tested], ratings[~tested]), Rows(pairs[tested], ratings[tested])

    def text(self, test: bool = False) -> Path:
        """Return one side of the single split as lines of user, item and rating."""

        def write(path: Path) -> None:
            import polars as pl

            rows = next(self.splits())[test]
            table = pl.DataFrame({"u": rows.pairs[:, 0], "i": rows.pairs[:, 1], "r": rows.ratings})
            table.write_csv(path, separator=" ", include_header=False)

        return self.cached(".test.txt" if test else ".train.txt", write)

    def _write(self, path: Path) -> None:
        with start_job(Comm()) as job:
            if self.shape:
                users, items, ratings = generate(job, GenerateOptions(**self.shape)).values()
            else:
                read = read_ratings(job, public_path(self.name), ReadOptions())
                users, items, ratings = read.user, read.item, read.value
        order = np.random.default_rng(0).permutation(len(users))
        np.savez(path, pairs=np.column_stack([users, items])[order], ratings=ratings[order])


def public_path(name: str) -> str:
    return os.path.join(os.environ["LOWRANK_DATA"], "ratings", PUBLIC[name])


def fresh_shape(ratings: int, seed: int) -> dict[str, int]:
    """Draw the numbers of users and items around those of MovieLens at this size."""
    users, items = np.random.default_rng(seed).uniform(0.7, 1.4, 2)
    return {
        "users": int(users * ratings / 140),
        "items": int(items * 3.3 * ratings**0.5),
        "ratings": ratings,
        "seed": seed,
    }


def means(results: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: statistics.mean(result[key] for result in results) for key in results[0]}


def rmse(predictions: Any, rows: Rows) -> float:
    return float(np.sqrt(np.mean((np.asarray(predictions, float) - rows.ratings) ** 2)))


def ndcg(users: Array, lists: Array, test: Rows) -> float:
    """Judge one full list a user; users with no test pair do not count."""
    width = int(max(lists.max(), test.pairs.max())) + 1
    keys = test.pairs[:, 0].astype(np.int64) * width + test.pairs[:, 1]
    hits = np.isin(users[:, None].astype(np.int64) * width + lists, keys)
    relevant = np.bincount(test.pairs[:, 0], minlength=users.max() + 1)[users]
    gains = 1 / np.log2(2 + np.arange(lists.shape[1]))
    ideal = gains.cumsum()[np.minimum(relevant, len(gains)) - 1]
    return float((hits @ gains / ideal)[relevant > 0].mean())
