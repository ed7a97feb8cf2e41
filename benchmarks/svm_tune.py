"""`tune` with no options beside an exhaustive grid, on raw public tables.

The grid runs the first of its five equal folds, and is charged five times that. Its best cells
there are trained on all rows, and the best of those on the test rows counts.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import CORES, Comparison, Settings, Trial, timed
from benchmarks.svm_data import svm_file
from benchmarks.svm_trials import OURS, Figures
from lowrank_io.job import Job, start_job
from lowrank_io.runtime.comm import world
from lowrank_io.storage.checkpoint import Checkpoint
from lowrank_io.table.frame import as_frame
from psvm_mpi.data.examples import Examples
from psvm_mpi.model.model import Model
from psvm_mpi.options import FoldOptions, Options
from psvm_mpi.selection.splits import Splits
from psvm_mpi.selection.trials import score
from psvm_mpi.selection.tuning import tune
from psvm_mpi.training.training_set import TrainingSet

COSTS, GAMMAS = 2.0 ** np.arange(-1, 8), 2.0 ** np.arange(-3, 6)  # times the automatic ones
REFITTED, FLIGHTS_HELD = 5, 200_000
MEASURES = ("auc", "accuracy", "r2")  # the first that a table has is the one to tune for
TABLES = ("letter", "adult", "elevation", "covertype")


def comparisons(settings: Settings) -> Iterator[Comparison]:
    for name in TABLES if "LOWRANK_DATA" in os.environ else ():
        ours, peer = (
            Trial(s, f, {"name": name}, CORES) for s, f in ((OURS, tuned), ("grid", grid))
        )
        yield Comparison("Tune", name, ours, [peer])
    if settings.flights:
        given = {"name": str(settings.flights)}
        ours = Trial(OURS, tuned, given, CORES)
        yield Comparison(
            "Tune, large", "flights", ours, [Trial("gradient boosting", boosting, given)]
        )


def tables(name: str) -> tuple[Any, Any]:
    """Return the rows to learn from and to score, with the label `y`."""
    if name == "adult":
        names = [*(f"x{number}" for number in range(14)), "y"]
        read = {"names": names, "skipinitialspace": True, "comment": "|"}
        parts = (pd.read_csv(svm_file(f"adult.{part}.gz"), **read) for part in ("data", "test"))
        seen, held = (part.assign(y=part["y"].str.rstrip(".")) for part in parts)
        return seen, held
    if name == "letter":
        table, sizes = (
            pd.read_csv(svm_file("letter.csv")).rename(columns={"Letter": "y"}),
            (16_000, 4000),
        )
    elif name in ("covertype", "elevation"):  # the second is a regression on the same table
        table = pd.read_csv(svm_file("covtype.data.xz"), header=None).add_prefix("x")
        table = table.rename(columns={"x54" if name == "covertype" else "x0": "y"})
        sizes = 100_000 if name == "covertype" else 15_000, 20_000
    else:
        table = pd.read_parquet(name)
        table["y"] = table.pop("delay") > 0
        sizes = len(table) - FLIGHTS_HELD, FLIGHTS_HELD
    table = table.sample(sum(sizes), random_state=0)
    return table[: sizes[0]], table[sizes[0] :]


@contextmanager
def loaded(name: str) -> Iterator[tuple[Job, Examples, Options, Callable[[Model], Figures]]]:
    """Yield all that a search needs, after a small one has loaded the code."""
    options = Options(task="regress" if name == "elevation" else "classify")
    with start_job(world()) as job:
        seen, held = (as_frame(job.comm, table) for table in tables(name))
        examples = Examples.of(job, seen, "y", options)
        few = examples.take(examples.numbers < 5000)
        tune(job, few, options, {"hyper_param": [1.0]}, None, FoldOptions(folds=2))

        def tested(model: Model) -> Figures:
            figures = model.evaluate(job, held)
            chosen = {name: model.summary[name] for name in ("hyper_param", "gamma")}
            return {name: figures[name] for name in MEASURES if figures.get(name)} | chosen

        yield job, examples, options, tested


def tuned(name: str) -> Figures:
    with loaded(name) as (job, examples, options, tested):
        seconds, model = timed(lambda: tune(job, examples, options, {}, None, FoldOptions()))
        return {"seconds": seconds, "trials": len(model.summary["tuning"]["trials"])} | tested(
            model
        )


def grid(name: str) -> Figures:
    with loaded(name) as (job, examples, options, tested):
        data, splits = TrainingSet.of(job, examples, options), Splits.of(examples, FoldOptions(), 0)
        batches = [
            [replace(data.options, gamma=gamma, hyper_param=C) for C in data.cost(-1) * COSTS]
            for gamma in data.options.gamma * GAMMAS
        ]
        seconds, scores = timed(lambda: score(job, Checkpoint(), splits, batches, [0]))
        measure = next(name for name in MEASURES if scores[0][0].get(name))
        cells = [cell for batch in batches for cell in batch]
        best = [cells[at] for at in np.argsort([-s[0][measure] for s in scores])[:REFITTED]]
        found = [tested(*data.varied(c).fit(job, [c.hyper_param], Checkpoint())) for c in best]
        return {"seconds": splits.count * seconds} | max(found, key=lambda f: f[measure])


def boosting(name: str) -> Figures:
    """scikit-learn's, with no options, and with the calendar's columns made by hand."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score

    seen, held = tables(name)
    table = pd.concat([seen, held])
    y, date = table.pop("y"), table.pop("date").dt
    table = table.assign(
        hour=date.hour + date.minute / 60, weekday=date.weekday, day=date.dayofyear
    )
    table = table.astype({"origin": "category", "destination": "category"})
    model, rows = HistGradientBoostingClassifier(random_state=0), len(seen)
    seconds, _ = timed(lambda: model.fit(table[:rows], y[:rows]))
    auc = roc_auc_score(y[rows:], model.decision_function(table[rows:]))
    return {"seconds": seconds, "accuracy": model.score(table[rows:], y[rows:]), "auc": auc}
