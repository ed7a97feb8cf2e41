"""Trains a recommender with many ids on more and more ranks, and counts what each rank needs.

The ranks may outnumber the cores: memory, bytes and processor time outside MPI are counted, not
the clock. Each is the busiest rank's, less that of the same command on a tiny file.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import BIN, launcher, oversubscribed
from lowrank_io.arrays import tiles
from lowrank_io.runtime.keyed_random import hashed

STAGES = ("read", "fit", "write")  # all of the command; `fit` holds `descent`, and so the rotation
START_UP = 2000, 1000, 20_000


def write_ratings(path: Path, users: int, items: int, ratings: int) -> None:
    """Write CSV with text ids, in no order. Every id occurs, and some items are popular."""
    with path.open("wb") as file:
        for part in tiles(ratings, 2**22):
            rng = np.random.default_rng([0, part.start])
            place = np.arange(part.start, part.stop) * 2_654_435_761 % ratings  # a permutation
            user = np.where(place < users, place, rng.integers(users, size=len(place)))
            drawn = (items * rng.random(len(place)) ** 3).astype(int)
            item = np.where(ratings - place <= items, ratings - place - 1, drawn)
            taste = (hashed(user, 1) % 3 + hashed(item, 2) % 2).astype(int)
            table = {
                "user": user,
                "item": item,
                "rating": 1 + taste + rng.integers(2, size=len(user)),
            }
            named = pl.DataFrame(table).with_columns(
                pl.format("U{}", "user"), pl.format("B00{}X", "item")
            )
            named.write_csv(file, include_header=not part.start)


def train(data: Path, ranks: int, *options: Any) -> dict[str, Any]:
    words = [BIN / "mf-mpi", "train", data, "--model", data.with_suffix(".h5"), "--json", *options]
    return json.loads(oversubscribed(*launcher(ranks), *words))


def needs(summary: dict[str, Any]) -> Any:
    """Return the peak in MB, the processor's seconds, and the MB that move outside the descent."""
    stages = summary["stages"]

    def each(figure: str, names: tuple[str, ...]) -> Any:
        return np.sum([[cost[figure] for cost in stages[name]] for name in names], axis=0)

    moved = each("bytes", STAGES) - each("bytes", ("descent",))
    return np.array(
        [summary["peak_memory_mb"], each("processor", STAGES).max(), moved.max() / 2**20]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[1_500_000, 900_000, 6_000_000])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 4, 16, 32])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--scratch", type=Path, help="a folder that keeps the generated file")
    arguments = parser.parse_args()
    print("| Ranks | Peak, MB | Estimate | Beyond start-up | Processor, s | Other traffic, MB |")
    print("| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        folder, options = arguments.scratch or Path(temporary), ["--n-epochs", arguments.epochs]
        data, tiny = (folder / f"{shape[2]}.csv" for shape in (arguments.shape, START_UP))
        for path, shape in ((data, arguments.shape), (tiny, START_UP)):
            if not path.exists():
                write_ratings(path, *shape)
        train(tiny, 2, *options)  # compiles
        for ranks in arguments.ranks:
            start_up, whole = (needs(train(path, ranks, *options)) for path in (tiny, data))
            estimate = train(data, 2, "--dry-run", "--ranks", ranks, *options)["memory_mb"]
            memory, seconds, moved = whole - start_up
            cells = (
                f"{whole[0]:,.0f} | {estimate:,.0f} | {memory:,.0f} | {seconds:.2f} | {moved:,.1f}"
            )
            print(f"| {ranks} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
