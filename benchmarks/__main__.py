"""Measures the product beside its peers, and prints a Markdown table."""

import argparse
import importlib
import math
import re
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.harness import Settings
from lowrank_io.aligned import cell

# Each has comparisons(settings), which yields rows and leaves all slow work to their trials.
SUITES = ("svm", "mf", "events", "reading")


def describe(system: str, figures: dict[str, Any]) -> str:
    quality = ", ".join(f"{k} {cell(v)}" for k, v in figures.items() if k != "seconds")
    seconds = f" {figures['seconds']:.3g} s" if figures["seconds"] < math.inf else ""
    return system + seconds + (f" ({quality})" if quality else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"any of {', '.join(SUITES)}; or svm_large, svm_shapes or svm_tune, which take hours"
    parser.add_argument("suites", nargs="*", default=SUITES, help=names)
    parser.add_argument("--full", action="store_true", help="add the large inputs and slow peers")
    parser.add_argument("--only", default="", help="a regular expression for 'work: input'")
    parser.add_argument("--systems", default="", help="a regular expression for systems' names")
    parser.add_argument("--scratch", type=Path, help="a folder that keeps the generated files")
    parser.add_argument("--flights", type=Path, help="vega-datasets' flights-3m.parquet")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="picks the generated shapes")
    parser.add_argument("--libmf", type=Path, help="LIBMF's mf-train binary")
    arguments = parser.parse_args()

    ratios = defaultdict(list)
    print("| Work | Input | lowrank-mpi | Beside | Ratio |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        settings = Settings(
            arguments.full, arguments.seed, scratch, arguments.libmf, arguments.flights
        )
        for suite in arguments.suites:
            for row in importlib.import_module(f"benchmarks.{suite}").comparisons(settings):
                if not re.search(arguments.only, f"{row.work}: {row.input}"):
                    continue
                if not (results := row.measure(arguments.repeats, arguments.systems)):
                    continue
                peers = {p.system: results.pop(p.system) for p in row.peers if p.system in results}
                fastest = [min(p["seconds"] for p in peers.values())] if peers else []
                ratio = [peer / ours["seconds"] for peer in fastest for ours in results.values()]
                ratios[row.work] += ratio[:1]
                sides = ("; ".join(describe(*r) for r in side.items()) for side in (results, peers))
                cells = [row.work, row.input, *sides, "; ".join(f"{r:.2f}×" for r in ratio)]
                print(f"| {' | '.join(cells)} |", flush=True)
    for work, values in ratios.items():
        if len(values) > 1:
            print(f"| {work} | geometric mean | | | {statistics.geometric_mean(values):.2f}× |")


if __name__ == "__main__":
    main()
