"""Counts each stage's messages, bytes and work on 2 to 32 ranks, and extrapolates to 1,024.

The ranks may outnumber the cores: processor time outside MPI is counted, not the clock.
"""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import BIN, launcher, oversubscribed
from benchmarks.scale_out import write_ratings

MEASURED, MODELLED = (2, 4, 8, 16, 32), (32, 128, 1024)
LATENCY, BANDWIDTH = 2e-6, 5e9  # seconds a hop, and bytes a second: a current cluster network
WORK = {
    "psvm-mpi": (["--rows", 200_000], [], ("read", "icf", "ipm", "refine")),
    "mf-mpi": (
        [70_000, 10_000, 10**7],
        ["--n-epochs", 20, "--blocks", 128],
        ("read", "partition", "descent", "write"),
    ),
}


def counts(costs: list[dict[str, float]]) -> list[float]:
    """The busiest rank's messages and bytes, the mean work, and rank 0's beyond the median."""
    work = [cost["processor"] for cost in costs]
    busiest = [max(cost[name] for cost in costs) for name in ("messages", "bytes")]
    return [*busiest, float(np.mean(work)), max(0.0, work[0] - float(np.median(work[1:])))]


def model(measured: Any, ranks: int) -> tuple[float, float]:
    """Return seconds of work, fitted as a + b/P, and of messages, which keep their last slope."""
    messages, size, work, serial = measured.T
    shared, fixed = np.polyfit(1 / np.array(MEASURED), work, 1)
    beyond = (ranks - MEASURED[-1]) / (MEASURED[-1] - MEASURED[-2])
    messages, size = (c[-1] + max(0, c[-1] - c[-2]) * beyond for c in (messages, size))
    computing = max(0, fixed) + max(0, shared) / ranks + serial[-1]
    return computing, messages * LATENCY * math.log2(ranks) + size / BANDWIDTH


def main() -> None:
    tables = {}
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.h5")
        for program, (shape, options, stages) in WORK.items():
            if program == "mf-mpi":
                write_ratings(data := Path(scratch, "ratings.csv"), *shape)
            else:
                oversubscribed(BIN / program, "generate", data := Path(scratch, "rows.h5"), *shape)
            train = [
                BIN / program,
                "train",
                data,
                "--model",
                saved,
                "--seed",
                0,
                *options,
                "--json",
            ]
            runs = [
                json.loads(oversubscribed(*launcher(ranks), *train))["stages"] for ranks in MEASURED
            ]
            tables |= {f"{program} {s}": np.array([counts(r[s]) for r in runs]) for s in stages}

    print("| Stage | Messages | MB | Work, s | Rank 0's extra, s |\n" + "| --- " * 5 + "|")
    for name, table in tables.items():
        columns = zip(table.T / [[1], [2**20], [1], [1]], (0, 1, 2, 2), strict=True)
        cells = (" / ".join(f"{v:,.{digits}f}" for v in values) for values, digits in columns)
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\n| Stage | {' | '.join(f'{p:,} ranks' for p in MODELLED)} |\n" + "| --- " * 4 + "|")
    for name, table in tables.items():
        cells = ("{:.2f} + {:.3f}".format(*model(table, ranks)) for ranks in MODELLED)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
